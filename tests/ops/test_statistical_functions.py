"""Bessel, normal and incomplete gamma functions, against SciPy over their whole range."""

import numpy as np
import pytest
import scipy.special

import ctensor
from tests.support.reference import assert_both_raise, assert_matches_torch

EDGE_VALUES = [0.0, -0.0, 1, -1, 1e-30, np.inf, -np.inf, np.nan]


def assert_relatively_close(actual, expected, dtype, float64_tolerance):
    tolerance = 1e-6 if dtype == "float32" else float64_tolerance
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(actual.numpy(), expected.astype(dtype), tolerance, np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["i0", "i0e", "i1", "i1e", "erfcx", "log_ndtr"])
def test_special_function_matches_scipy_in_the_tails(name, dtype):
    magnitudes = np.concatenate([np.linspace(0, 40, 801), np.logspace(-30, 2.8 if name in ("i0", "i1") else 30, 200)])
    values = np.concatenate([magnitudes, -magnitudes, EDGE_VALUES]).astype(dtype)
    expected = getattr(scipy.special, name)(values.astype(float))
    if name in ("i0", "i1"):  # SciPy gives NaN
        expected[np.isinf(values)] = [np.inf, np.inf if name == "i0" else -np.inf]
    assert_relatively_close(getattr(ctensor.special, name)(ctensor.tensor(values)), expected, dtype, 5e-13)


def test_ndtri_matches_scipy_for_every_float32_exponent():
    values = np.concatenate([np.logspace(-45, 0, 500), 1 - np.logspace(-8, 0, 200), EDGE_VALUES]).astype("float32")
    expected = scipy.special.ndtri(values.astype(float))
    assert_relatively_close(ctensor.special.ndtri(ctensor.tensor(values)), expected, "float32", 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma_matches_scipy(name, dtype):
    rng = np.random.default_rng(0)
    concentrations = (10 ** rng.uniform(-8, 4, 2000)).astype(dtype)
    values = abs(concentrations + 4 * rng.standard_normal(2000) * np.sqrt(concentrations + 1)).astype(dtype)
    actual = getattr(ctensor.special, name)(ctensor.tensor(concentrations), ctensor.tensor(values))
    expected = getattr(scipy.special, name)(concentrations.astype(float), values.astype(float))
    assert_relatively_close(actual, expected, dtype, 2e-11)


@pytest.mark.parametrize("name", ["igamma", "igammac"])
def test_incomplete_gamma_matches_pytorch_for_edge_values(name):
    values = np.array([0, 1, -1, 1e300, np.inf])
    assert_matches_torch(lambda library, x: getattr(library, name)(x[:, None], x), values)
    assert_both_raise(lambda library: getattr(library, name)(library.tensor(1), library.tensor(2)))
    assert_both_raise(
        lambda library: getattr(library, name)(library.ones((), requires_grad=True), library.ones(())).backward()
    )


def test_tail_derivatives_do_not_cancel():
    values = ctensor.tensor([-1e4, -30, 0, 9, 11, 1e4], requires_grad=True)
    exact_values = values.detach().double().numpy()
    (grad,) = ctensor.autograd.grad(ctensor.special.log_ndtr(values).sum(), values)
    np.testing.assert_allclose(grad, (2 / np.pi) ** 0.5 / scipy.special.erfcx(-exact_values / 2**0.5), 1e-4)
    (grad,) = ctensor.autograd.grad(ctensor.special.erfcx(values)[2:].sum(), values)
    expected = 2 * exact_values[2:] * scipy.special.erfcx(exact_values[2:]) - 2 / np.pi**0.5
    np.testing.assert_allclose(grad[2:], expected, 1e-4)


def test_mvlgamma_rejects_dimension_below_one():
    assert_both_raise(lambda library: library.ones(2).mvlgamma(0), "p must be")
