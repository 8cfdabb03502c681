"""The functions of `ctensor.autograd.functional`."""

import numpy as np
import pytest
import torch

import ctensor
from ctensor.autograd import functional
from tests.support.reference import assert_matches_torch, make_random_array


def compute_outputs(x, y):
    return x.sin() * y.sum(), (x * x).sum(), y.detach()


def compute_loss(x, y):
    return (x.exp() * y).sum() ** 2


@pytest.mark.parametrize(
    "function",
    [
        lambda module, x, y: (
            module.jacobian(compute_outputs, (x, y)),
            module.jacobian(lambda x: x.T @ x, x),
            module.jacobian(compute_loss, (x, x)),
        ),
        lambda module, x, y: (module.hessian(compute_loss, (x, y)), module.hessian(lambda x: x.sum(), x)),
        lambda module, x, y: (
            module.vjp(compute_outputs, (x, y), (x, y[0], y)),
            module.vjp(compute_loss, (x, y)),
            module.jvp(compute_outputs, (x, y), (x, y)),
        ),
        lambda module, x, y: (module.hvp(compute_loss, (x, y), (x, y)), module.vhp(lambda y: compute_loss(x, y), y, y)),
        lambda module, x, y: module.jacobian(lambda y: module.hessian(lambda y: (y**4).sum(), y, create_graph=True), y),
    ],
)
def test_functional_derivatives_match_pytorch(function):
    rng = np.random.default_rng(0)
    modules = {torch: torch.autograd.functional, ctensor: functional}
    assert_matches_torch(
        lambda library, x, y: function(modules[library], x, y),
        make_random_array(rng, (2, 3), "float64"),
        make_random_array(rng, 3, "float64"),
    )


def test_functional_derivatives_validate_arguments():
    x = ctensor.ones(2)
    with ctensor.no_grad():
        assert functional.jacobian(ctensor.square, x).tolist() == [[2, 0], [0, 2]]
    with pytest.raises(RuntimeError, match="strict"):
        functional.jacobian(lambda x, _: x * 2, (x, x), strict=True)
    with pytest.raises(RuntimeError, match="shapes"):
        functional.vjp(ctensor.square, x, x[:1])
    with pytest.raises(RuntimeError, match="one element"):
        functional.hessian(ctensor.square, x)
    assert not x.requires_grad
