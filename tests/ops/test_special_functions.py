"""Special functions and exponent operators at extreme values."""

import math

import numpy as np
import pytest
import scipy.special

import ctensor
from tests.support.reference import assert_matches_torch

EDGE_VALUES = [0.0, -0.0, 1, -1, 2, -2, math.inf, -math.inf, math.nan]


def assert_close(actual, expected, rtol=1e-13):
    np.testing.assert_allclose(actual.numpy(), expected, rtol=rtol)


def test_inverse_error_functions_are_accurate_in_the_tails():
    small_values = np.logspace(-300, -0.01, 500)
    values = np.concatenate(
        [small_values, -small_values, 1 - np.logspace(-16, -0.01, 500), np.linspace(-1, 1, 501), EDGE_VALUES]
    )
    assert_close(ctensor.erfinv(ctensor.tensor(values)), scipy.special.erfinv(values))
    assert_close(ctensor.special.ndtri(ctensor.tensor(values)), scipy.special.ndtri(values))
    assert_close(ctensor.special.entr(ctensor.tensor(values)), scipy.special.entr(values))
    assert_close(ctensor.special.ndtr(ctensor.tensor(values * 30)), scipy.special.ndtr(values * 30), 1e-12)


def test_xlog1py_matches_pytorch_for_edge_values():
    assert_matches_torch(lambda library, x: library.special.xlog1py(x[:, None], x), np.array(EDGE_VALUES))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_frexp_and_ldexp_are_exact(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    values = np.frombuffer(rng.bytes(8000), dtype)
    values = np.concatenate(
        [values[~np.isnan(values)], np.array([*EDGE_VALUES, limits.max, limits.smallest_subnormal], dtype)]
    )
    mantissa, exponent = ctensor.frexp(ctensor.tensor(values))
    np.testing.assert_equal((mantissa.numpy(), exponent.numpy()), np.frexp(values))
    np.testing.assert_array_equal(ctensor.ldexp(mantissa, exponent), values)


def test_ldexp_scales_complex_numbers_beyond_float32_range():
    assert_matches_torch(lambda _, x, n: x.ldexp(n), np.array([1 + 2j]), np.array([200, -200]))


def test_logcumsumexp_matches_numpy_for_any_length_and_magnitude():
    rng = np.random.default_rng(0)
    for length in range(1, 40):
        values = np.where(rng.random(length) < 0.2, -np.inf, rng.standard_normal(length) * 1000)
        assert_close(ctensor.tensor(values).logcumsumexp(0), np.logaddexp.accumulate(values))
