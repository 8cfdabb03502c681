"""The gamma, Poisson and binomial samplers on the GPU."""

import numpy as np
import pytest
import scipy.stats

import ctensor

SAMPLE_COUNT = 5000


@pytest.mark.parametrize(
    ("sampler", "parameters", "reference"),
    [
        *(("_standard_gamma", [a], scipy.stats.gamma(a)) for a in (0.3, 7.0)),
        *(("poisson", [rate], scipy.stats.poisson(rate)) for rate in (2.5, 40.0)),
        *(("binomial", [n, p], scipy.stats.binom(n, p)) for n, p in ((12.0, 0.2), (300.0, 0.7))),
    ],
)
def test_samples_follow_distribution(sampler, parameters, reference):
    ctensor.manual_seed(0)
    arguments = [ctensor.full((SAMPLE_COUNT,), value, device="cuda") for value in parameters]
    samples, next_samples = (getattr(ctensor, sampler)(*arguments).cpu().numpy() for _ in range(2))
    quantiles = reference.ppf(np.linspace(0.02, 0.98, 25))
    bound = 4 / SAMPLE_COUNT**0.5
    np.testing.assert_allclose((samples[:, None] <= quantiles).mean(0), reference.cdf(quantiles), atol=bound / 2)
    assert abs(np.corrcoef([samples[1:], samples[:-1], next_samples[1:]])[0, 1:]).max() < bound
