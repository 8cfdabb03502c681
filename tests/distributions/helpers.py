"""Compare a computation on distributions, and its gradients, between ctensor and PyTorch."""

import torch

import ctensor
from tests.distributions.cases import Parameters
from tests.support.reference import assert_results_close


def run_computation(library, compute, dtype="float64", with_grads=True):
    """Return the result of `compute(distributions, parameters)` and its gradients, or "not implemented"."""
    library.manual_seed(0)
    parameters = Parameters(library, dtype)
    try:
        result = compute(library.distributions, parameters)
    except NotImplementedError:
        return "not implemented"
    if not (with_grads and getattr(result, "requires_grad", False) and result.isfinite().all()):
        return [result]
    loss = (result * parameters.make_constant(parameters.rng.uniform(1, 2, tuple(result.shape)))).sum()
    grads = library.autograd.grad(loss, parameters.leaves, allow_unused=True)
    return [result, *(leaf * 0 if grad is None else grad for leaf, grad in zip(parameters.leaves, grads, strict=True))]


def assert_computation_matches(compute, tolerance=1e-9, **options):
    actual, expected = (run_computation(library, compute, **options) for library in (ctensor, torch))
    if isinstance(expected[0], torch.Tensor) and expected[0].dtype == torch.float32:
        tolerance = max(tolerance, 2e-5)
    assert_results_close(actual, expected, tolerance)
