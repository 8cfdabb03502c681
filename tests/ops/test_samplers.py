"""The gamma, Dirichlet, Poisson and binomial samplers, and their reparameterization gradients."""

import numpy as np
import pytest
import scipy.special

import ctensor
from tests.support.reference import assert_both_raise, assert_matches_torch

SAMPLERS = {
    "gamma": lambda library, magnitudes, _: library._standard_gamma(magnitudes),
    "dirichlet": lambda library, magnitudes, _: library._sample_dirichlet(magnitudes),
    "poisson": lambda library, magnitudes, _: library.poisson(magnitudes),
    "binomial": lambda library, magnitudes, probs: library.binomial(magnitudes.round(), probs),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler_matches_pytorch_values_and_generator_state(name, dtype):
    def draw_samples(library, magnitudes, probs):
        library.manual_seed(1)
        library.rand(1), library.randn(1)  # leaves an odd word count and a cached normal value
        return [SAMPLERS[name](library, magnitudes.T, probs.T), library.randn(3), library.rand(3)]

    rng = np.random.default_rng(0)
    magnitudes, probs = 10 ** rng.uniform(-2, 5, (5, 1000)), rng.random((5, 1000))
    magnitudes[0, 0], probs[1, :2] = 0, [0, 1]
    assert_matches_torch(draw_samples, magnitudes.astype(dtype), probs.astype(dtype), tolerance=1e-6)


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler_uses_only_the_given_generator(name):
    function = getattr(ctensor, {"gamma": "_standard_gamma", "dirichlet": "_sample_dirichlet"}.get(name, name))
    arguments = [ctensor.full((9,), 20.0), ctensor.full((9,), 0.5)][: 1 + (name == "binomial")]
    state = ctensor.get_rng_state()
    first, second = (function(*arguments, generator=ctensor.Generator().manual_seed(3)) for _ in range(2))
    assert first.equal(second) and ctensor.get_rng_state().equal(state)


def test_samplers_terminate_for_nonfinite_parameters():
    values = ctensor.tensor([np.nan, np.inf])
    np.testing.assert_array_equal(ctensor._standard_gamma(values), values)
    np.testing.assert_array_equal(ctensor.binomial(values, ctensor.tensor(0.5)), values)
    assert ctensor.binomial(ctensor.tensor(3.0), values[0]).isnan() and ctensor.poisson(values[1]).isinf()


def test_samplers_reject_invalid_parameters():
    assert_both_raise(lambda library: library.poisson(library.tensor([1, -1.0])), "non-negative")
    assert_both_raise(lambda library: library.poisson(library.tensor([1])), "floating-point")
    assert_both_raise(lambda library: library.binomial(library.tensor([1]), library.ones(1)), "floating-point")
    assert_both_raise(lambda library: library.binomial(library.ones(1).double(), library.ones(1)), "dtype of count")


def differentiate_quantile(quantile_function, concentrations):
    step = 1e-5 * concentrations / np.sqrt(1 + concentrations)
    return (quantile_function(concentrations + step) - quantile_function(concentrations - step)) / (2 * step)


def test_gamma_gradient_is_the_derivative_of_the_quantile():
    ctensor.manual_seed(0)
    concentrations = ctensor.logspace(-1, 4, 500, dtype=ctensor.float64, requires_grad=True)
    samples = ctensor._standard_gamma(concentrations)
    samples.sum().backward()
    a = concentrations.detach().numpy()
    levels = scipy.special.gammainc(a, samples.detach().numpy())
    expected = differentiate_quantile(lambda a: scipy.special.gammaincinv(a, levels), a)
    np.testing.assert_allclose(concentrations.grad, expected, 1e-6)


def test_dirichlet_gradient_is_the_derivative_of_the_beta_quantile():
    ctensor.manual_seed(0)
    a, b = 10 ** np.random.default_rng(0).uniform(-0.3, 3.5, (2, 500))
    concentrations = ctensor.tensor(np.stack([a, b], -1), requires_grad=True)
    samples = ctensor._sample_dirichlet(concentrations)[:, 0]
    samples.sum().backward()
    levels = scipy.special.betainc(a, b, samples.detach().numpy())
    expected = [
        differentiate_quantile(lambda a: scipy.special.betaincinv(a, b, levels), a),
        differentiate_quantile(lambda b: scipy.special.betaincinv(a, b, levels), b),
    ]
    np.testing.assert_allclose(concentrations.grad.T, expected, 1e-5, 1e-10)


def test_float32_sample_gradients_match_float64():
    """The vectorized float32 loops must agree wherever they converge, and defer to the scalar code elsewhere."""
    rng = np.random.default_rng(0)
    a, b = (10 ** rng.uniform(-3, 5, (2, 20001))).astype("float32")
    gamma_values = np.where(rng.random(len(a)) < 0.5, rng.gamma(a), 10 ** rng.uniform(-30, 4, len(a)))
    beta_values = np.where(rng.random(len(a)) < 0.5, rng.beta(a, b), rng.random(len(a)))
    a[:3], gamma_values[2:6], beta_values[2:6] = [0, -1, np.nan], [0, -1, np.nan, 1], [0, -1, np.nan, 1]
    for function, arrays in [
        (ctensor._standard_gamma_grad, (a, gamma_values)),
        (ctensor._dirichlet_grad, (beta_values, a, a + b)),
    ]:
        tensors = [ctensor.tensor(array, dtype=ctensor.float32) for array in arrays]
        actual = function(*tensors)
        np.testing.assert_allclose(actual, function(*(tensor.double() for tensor in tensors)), 3e-6, 1e-37)
        assert actual[7:].equal(function(*(tensor[7:] for tensor in tensors)))
