"""Random numbers on the GPU."""

import math

import numpy as np
import pytest

import ctensor
from ctensor import cuda
from tests.cuda.support import requires_two_gpus

SAMPLE_COUNT = 20_000


def test_philox_matches_known_answer():
    """Random123's known answer for Philox 4x32-10, with a key and a counter of zero."""
    cuda.manual_seed(0)
    words = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert ctensor.rand(4, device="cuda").tolist() == [(word >> 8) / 2**24 for word in words]


def compute_normal_cdf(x):
    return (1 + ctensor.erf(x / math.sqrt(2))) / 2


@pytest.mark.parametrize("dtype", [ctensor.float32, ctensor.float64])
@pytest.mark.parametrize(
    ("fill", "cdf"),
    [
        (lambda x: x.uniform_(-2, 6), lambda x: (x + 2) / 8),
        (lambda x: x.normal_(1, 3), lambda x: compute_normal_cdf((x - 1) / 3)),
        (lambda x: x.exponential_(2), lambda x: 1 - (-2 * x).exp()),
        (lambda x: x.random_(-(2**20), 2**20), lambda x: x / 2**21 + 0.5),
    ],
)
def test_samples_follow_distribution(fill, cdf, dtype):
    """Kolmogorov-Smirnov test, and no correlation between adjacent elements or successive calls."""
    samples, next_samples = (
        cdf(fill(ctensor.empty(SAMPLE_COUNT, dtype=dtype, device="cuda")).cpu()).numpy() for _ in "ab"
    )
    assert abs(np.sort(samples) - np.arange(SAMPLE_COUNT) / SAMPLE_COUNT).max() < 2 / math.sqrt(SAMPLE_COUNT)
    for other_samples in (next_samples, np.roll(samples, 1), np.roll(samples, 4)):
        assert abs(np.corrcoef(samples, other_samples)[0, 1]) < 4 / math.sqrt(SAMPLE_COUNT)


@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16])
def test_reduced_precision_rand_stays_below_one(dtype):
    samples = ctensor.rand(SAMPLE_COUNT, dtype=dtype, device="cuda").cpu()
    assert 0 <= samples.min() < 0.01 < 0.99 < samples.max() < 1


def test_discrete_samples_follow_weights():
    weights = ctensor.tensor([0.1, 0.0, 0.6, 0.3], device="cuda")
    frequencies = weights.multinomial(SAMPLE_COUNT, True).bincount() / SAMPLE_COUNT
    assert frequencies.tolist() == pytest.approx(weights.tolist(), abs=0.015)
    assert weights.expand(SAMPLE_COUNT, 4).bernoulli().mean(0).tolist() == pytest.approx(weights.tolist(), abs=0.015)
    assert sorted(weights.multinomial(3).tolist()) == [0, 2, 3]
    order = ctensor.randperm(1000, device="cuda").tolist()
    assert sorted(order) == list(range(1000)) != order
    assert abs(np.corrcoef(order, range(1000))[0, 1]) < 0.13


def test_seed_and_state_reproduce_samples():
    def draw_samples(**generator):
        return ctensor.randn(5, device="cuda", **generator).tolist()

    cpu_state = ctensor.get_rng_state()
    cuda.manual_seed(7)
    first_samples, state, second_samples = draw_samples(), cuda.get_rng_state(), draw_samples()
    cuda.set_rng_state(state)
    assert first_samples != second_samples == draw_samples()
    assert ctensor.equal(ctensor.get_rng_state(), cpu_state)
    assert draw_samples(generator=ctensor.Generator("cuda").manual_seed(7)) == first_samples
    ctensor.manual_seed(7)
    assert (draw_samples(), cuda.initial_seed()) == (first_samples, 7)
    with pytest.raises(RuntimeError, match="generator"):
        draw_samples(generator=ctensor.Generator())


@requires_two_gpus
def test_each_device_has_its_own_generator():
    cuda.manual_seed_all(3)
    assert ctensor.rand(5, device="cuda:0").tolist() == ctensor.rand(5, device="cuda:1").tolist()
