"""The `_ex` variants on matrices that fail, the matrix exponential, and the inverse short-time Fourier transform."""

import numpy as np
import pytest

import ctensor
from tests.support.reference import assert_matches_torch

MATRICES = np.array([[[4.0, 2, 0], [2, 5, 1], [0, 1, 3]], [[1, 2, 0], [2, 4, 0], [0, 0, 1]], np.zeros((3, 3))])


@pytest.mark.parametrize(
    "function",
    [
        lambda T, A, **options: T.linalg.cholesky_ex(A, **options),
        lambda T, A, **options: T.linalg.cholesky_ex(A, upper=True, **options),
        lambda T, A, **options: T.linalg.inv_ex(A, **options),
        lambda T, A, **options: T.linalg.solve_ex(A, A.new_ones(3), **options),
        lambda T, A, **options: T.linalg.solve_ex(A, A.new_ones(2, 3), left=False, **options),
    ],
)
def test_ex_variant_reports_failures_and_computes_the_other_matrices(function):
    assert_matches_torch(lambda T, A: (function(T, A)[0][0], function(T, A).info, function(T, A[1]).info), MATRICES)
    with pytest.raises(ctensor.linalg.LinAlgError):
        function(ctensor, ctensor.tensor(MATRICES), check_errors=True)


def test_matrix_exp_of_rotation_generator_is_rotation():
    angles = np.array([0, 1e-3, 0.99, 7, 300])[:, None, None]
    generator = np.array([[0, -1], [1, 0]])
    expected = np.cos(angles) * np.eye(2) + np.sin(angles) * generator
    np.testing.assert_allclose(ctensor.matrix_exp(ctensor.tensor(angles * generator)).numpy(), expected, atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_matrix_exp_and_its_gradient_match_torch(dtype):
    def compute_value_and_grad(T, A):
        result = A.requires_grad_().matrix_exp()
        return result, T.autograd.grad(result, A, A.detach().cos())

    A = np.random.default_rng(0).normal(size=(3, 4, 4)) * np.array([0.01, 0.4, 1.5])[:, None, None]
    assert_matches_torch(compute_value_and_grad, A.astype(dtype))


def test_matrix_exp_confines_nan_to_its_matrix():
    result = ctensor.tensor([[[0, 0], [0, np.inf]], [[0.0, 9], [0, 0]]]).matrix_exp()
    assert result[0].isnan().all() and result[1].tolist() == [[1, 9], [0, 1]]


@pytest.mark.parametrize(
    "options", [{}, {"hop_length": 3, "normalized": True}, {"center": False}, {"onesided": False}, {"win_length": 11}]
)
def test_istft_inverts_stft(options):
    signal = ctensor.tensor(np.random.default_rng(0).normal(size=(2, 64)))
    options = options | {"window": ctensor.hamming_window(options.get("win_length", 16), dtype=ctensor.float64)}
    spectra = signal.stft(16, return_complex=True, **options)
    np.testing.assert_allclose(spectra.istft(16, length=64, **options).numpy(), signal.numpy(), atol=1e-12)


def test_istft_rejects_window_that_leaves_gaps():
    with pytest.raises(RuntimeError, match="overlap add"):
        ctensor.ones(5, 4, dtype=ctensor.complex64).istft(8, 8, window=ctensor.hann_window(8))
