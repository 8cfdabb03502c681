"""The CPU's Fourier transforms, on every path: radices, Bluestein's algorithm, long signals and layouts."""

import numpy as np
import pytest

import ctensor
from tests.support.reference import assert_matches_torch, make_random_array

pytestmark = pytest.mark.each_instruction_set

LENGTHS = [1, 2, 3, 8, 15, 28, 32, 77, 199, 211, 422, 1000, 1009, 5005, 8192, 10007, 20014]


def assert_transform_is_accurate(name, signal, n, dim):
    actual = getattr(ctensor.fft, name)(signal, n, dim, "ortho")
    values = signal.numpy()
    expected = getattr(np.fft, name)(values.astype(np.result_type(values, float)), n, dim, "ortho")
    assert actual.is_contiguous()
    assert actual.shape == expected.shape
    error = np.linalg.norm((actual.numpy() - expected).ravel())
    assert error <= 6 * np.finfo(values.dtype).eps * np.linalg.norm(expected.ravel())


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(
    ("name", "dtypes"),
    [
        ("fft", ["float32", "complex128"]),
        ("ifft", ["complex64", "float64"]),
        ("rfft", ["float32", "float64"]),
        ("irfft", ["complex64", "complex128"]),
    ],
)
def test_transform_is_accurate_in_every_layout(name, dtypes, length):
    rng = np.random.default_rng(length)
    for dtype in dtypes:
        for count in (1, 19) if length < 2000 else (2,):
            rows = ctensor.tensor(make_random_array(rng, (2, count, length + 3), dtype))
            assert_transform_is_accurate(name, rows[..., 1:], length, -1)
            assert_transform_is_accurate(name, rows[0, :, ::3], length, -1)
            assert_transform_is_accurate(name, rows.mT.contiguous(), length, 1)


@pytest.mark.parametrize("length", [9, 16, 211, 4096, 10007])
def test_rfft_gives_real_zero_frequency(length):
    signals = ctensor.tensor(make_random_array(np.random.default_rng(0), (2, length)))
    assert not ctensor.fft.rfft(signals)[:, 0].imag.any()


def test_fft_keeps_nan_within_its_signal():
    signals = ctensor.ones(11, 60)
    signals[4, 7] = np.nan
    assert ctensor.fft.fft(signals).isnan().any(1).tolist() == [row == 4 for row in range(11)]


@pytest.mark.parametrize("shape", [(200, 211), (5, 40000)])
def test_fft_is_bitwise_independent_of_thread_count(shape):
    signals, results = ctensor.tensor(make_random_array(np.random.default_rng(0), shape)), set()
    for thread_count in (1, 2, 5):
        ctensor.set_num_threads(thread_count)
        results.add(ctensor.fft.irfft2(ctensor.fft.rfft2(signals)).numpy().tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(("n_fft", "sample_count"), [(16, 200), (15, 200), (256, 300)])
@pytest.mark.parametrize("onesided", [False, True])
def test_stft_with_strided_window_matches_pytorch(n_fft, sample_count, onesided):
    def compute_spectra(library, signal, window):
        return library.stft(signal, n_fft, n_fft // 2, window=window[::2], onesided=onesided, return_complex=True)

    rng = np.random.default_rng(0)
    arrays = make_random_array(rng, (sample_count,), "float64"), make_random_array(rng, (2 * n_fft,), "float64")
    assert_matches_torch(compute_spectra, *arrays)
