"""Fourier transforms through cuFFT, compared with the CPU's."""

import random

import pytest

import ctensor
from ctensor import fft
from ctensor.cuda._libraries import cufft
from tests.cuda import mock_driver
from tests.cuda.support import requires_mock_driver


def assert_matches_cpu(function, input):
    """Compare the result and the gradient, and check that the input is unchanged."""
    results = []
    for leaf in (input.cuda().requires_grad_(), input.clone().requires_grad_()):
        result = function(leaf)
        grad = ctensor.randn(result.shape, dtype=result.dtype, generator=ctensor.Generator().manual_seed(0))
        results.append([result, *ctensor.autograd.grad(result, leaf, grad.to(leaf.device))])
        assert leaf.cpu().equal(input)
    tolerance = 1e-11 if input.dtype.to_real().itemsize == 8 else 1e-3
    ctensor.testing.assert_close(*results, check_device=False, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"])
def test_transform_matches_cpu_for_random_dims_sizes_and_strides(name):
    rng = random.Random(name)
    ctensor.manual_seed(0)
    for _ in range(20):
        shape = [rng.randint(2, 5) for _ in range(rng.randint(1, 5))]
        dims = rng.sample(range(len(shape)), rng.randint(1, len(shape)))
        sizes, norm = rng.choice([None, [rng.randint(1, 6) for _ in dims]]), rng.choice([None, "forward", "ortho"])
        order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.5 else list(range(len(shape)))
        dtype = ctensor.float64 if name in ("rfftn", "ihfftn") or rng.random() < 0.2 else ctensor.complex128
        input = ctensor.randn(shape, dtype=dtype).permute(order)
        assert_matches_cpu(lambda x: getattr(fft, name)(x, sizes, dims, norm), input)  # noqa: B023


@pytest.mark.parametrize("length", [1, 2, 127, 1000])
def test_float32_round_trip_matches_cpu_at_an_odd_offset(length):
    assert_matches_cpu(lambda x: fft.irfft(fft.rfft(x[1:]) * 1j, length), ctensor.randn(length + 1))


def test_transform_accepts_empty_batch_or_signal():
    assert fft.rfft(ctensor.ones(0, 4, device="cuda")).shape == (0, 3)
    assert fft.irfft(ctensor.ones(0, device="cuda"), 2).tolist() == [0, 0]


def test_float16_is_accepted_only_for_a_real_result():
    input = ctensor.arange(5.0)
    ctensor.testing.assert_close(fft.irfft(input.half().cuda()).cpu(), fft.irfft(input).half())
    with pytest.raises(RuntimeError, match="float16"):
        fft.rfft(input.half().cuda())


def test_istft_inverts_stft():
    signal, window = ctensor.randn(2, 200, device="cuda"), ctensor.hann_window(32, device="cuda")
    spectrum = ctensor.stft(signal, 32, window=window, return_complex=True)
    ctensor.testing.assert_close(ctensor.istft(spectrum, 32, window=window, length=200), signal)


def test_istft_raises_for_a_window_that_misses_samples():
    spectrum = ctensor.ones(5, 4, dtype=ctensor.complex64, device="cuda")
    with pytest.raises(RuntimeError, match="window overlap add min"):
        ctensor.istft(spectrum, 8, window=ctensor.zeros(8, device="cuda")).cpu()


@requires_mock_driver
def test_transforms_and_gradients_do_not_wait_for_the_device():
    signal = ctensor.ones(3, 64, device="cuda", requires_grad=True)
    ctensor.istft(ctensor.stft(signal, 16, return_complex=True), 16).sum().backward()
    sync_count = mock_driver.get_host_sync_count()
    ctensor.istft(ctensor.stft(signal, 16, return_complex=True), 16).sum().backward()
    launch_count = mock_driver.get_launch_count()
    fft.rfft2(signal)
    assert (mock_driver.get_host_sync_count(), mock_driver.get_launch_count()) == (sync_count, launch_count + 1)


@requires_mock_driver
def test_evicted_plans_are_destroyed_after_their_work(monkeypatch):
    monkeypatch.setattr(cufft, "MAX_PLAN_COUNT", 3)
    for cache in cufft.plan_caches.values():
        cache.plans.clear()
    with ctensor.cuda.Stream():
        results = [fft.rfft(ctensor.ones(length, device="cuda")) for length in range(1, 9)]
    from tests.cuda.mock_driver.libraries.cufft import plans

    assert sum(plan.device_index == 0 for plan in plans.values()) == 3
    assert [result[0].item() for result in results] == pytest.approx(range(1, 9))
