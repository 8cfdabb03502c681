"""Edge cases and argument checks of operators that have no dedicated test module."""

import itertools
import math

import numpy as np
import pytest

import ctensor
from tests.support.reference import assert_both_raise, assert_matches_torch


def test_renorm_with_infinite_maxnorm_has_identity_gradient():
    assert_matches_torch(
        lambda library, x: library.autograd.grad(x.requires_grad_().renorm(2, 0, math.inf).sum(), x), np.eye(2)
    )


def test_gradient_matches_pytorch_next_to_a_huge_sample():
    assert_matches_torch(
        lambda library, x: library.gradient(x, dim=1), np.array([[1, 2, math.inf, 4, 5], [1, 2, 1e30, 4, 5]])
    )


def test_combinations_match_itertools_without_a_cartesian_product():
    for numel, r in [*itertools.product(range(5), range(1, 5)), (40, 39)]:
        expected = list(map(list, itertools.combinations(range(numel), r)))
        assert ctensor.combinations(ctensor.arange(numel), r).tolist() == expected


def test_put_supports_strides_and_writes_nothing_on_error():
    x = assert_matches_torch(
        lambda library, x: x.T.put_(library.tensor([1, -1]), x.new_tensor([7, 8])), np.zeros((2, 3))
    )
    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        x.put_(ctensor.tensor([0, 6]), x.new_ones(2))
    assert x.sum() == 15


def test_cholesky_solve_passes_gradcheck():
    inputs = (
        ctensor.ones(2, 1).double().requires_grad_(),
        ctensor.tensor([[2.0, 0], [1, 3]]).double().requires_grad_(),
    )
    assert ctensor.autograd.gradcheck(ctensor.cholesky_solve, inputs)


@pytest.mark.parametrize(
    "function",
    [
        lambda library: library.ones(3).select_scatter(library.ones(1), 0, 0),
        lambda library: library.ones(3).put(library.tensor([0]), library.ones(2)),
        lambda library: library.combinations(library.ones(2, 2)),
        lambda library: library.vander(library.ones(2), -1),
        lambda library: library.ones(2).renorm(2, 0, 1),
        lambda library: library.ones(2).long().frexp(),
        lambda library: library.polygamma(-1, library.ones(2)),
        lambda library: library.gradient(library.ones(2), edge_order=2),
        lambda library: library.gradient(library.ones(2, 2), dim=[0, 0]),
        lambda library: library.tensor([math.nan]).histogram(2),
        lambda library: library.ones(2).histogram(0),
        lambda library: library.ones(2).histogram(2, range=()),
        lambda library: library.gradient(library.ones(3), spacing=np.ones(2)),
        lambda library: library.ones(2).cov(aweights=library.tensor([1, math.nan])),
        lambda library: library.hann_window(-1),
        lambda library: library.hann_window(3, dtype=library.int32),
        lambda library: library.ones(4).stft(8, center=False, window=library.ones(8), return_complex=True),
        lambda library: library.ones(9).stft(8, window=library.ones(8)),
        lambda library: library.ones(2, requires_grad=True).apply_(abs),
        lambda library: library.ones(2, requires_grad=True).histogram(2).hist.sum().backward(),
    ],
)
def test_operators_reject_invalid_arguments(function):
    assert_both_raise(function)
