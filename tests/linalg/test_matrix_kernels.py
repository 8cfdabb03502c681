"""The CPU's matrix routines, on every path: groups of small matrices, single matrices, and blocked algorithms."""

import multiprocessing

import numpy as np
import pytest
import threadpoolctl
import torch

import ctensor
from ctensor import linalg
from tests.support.reference import make_random_array

pytestmark = pytest.mark.each_instruction_set

DTYPES = ["float32", "float64", "complex64", "complex128"]
SQUARE_SHAPES = [(1, 1), (9, 2, 2), (11, 3, 3), (7, 7), (9, 18, 18), (2, 33, 33), (130, 130)]
SHAPES = [*SQUARE_SHAPES, (11, 5, 3), (11, 3, 5), (9, 20, 4), (4, 20), (50, 35), (35, 50), (150, 40), (40, 150)]


def make_matrices(shape, dtype):
    return ctensor.tensor(make_random_array(np.random.default_rng(shape[-1]), shape, dtype))


def assert_close(actual, expected, scale=None):
    """Allow the rounding error of a backward stable algorithm, relative to each matrix's `scale`."""
    scale = expected.abs().amax((-2, -1), True) if scale is None else scale
    tolerance = 30 * ctensor.finfo(actual.dtype).eps * max(actual.shape[-2:]) ** 0.5
    assert ((actual - expected).abs() <= tolerance * scale).all()


def assert_orthonormal(Q):
    assert_close(Q.mH @ Q, ctensor.eye(Q.shape[-1]))


def assert_solves(A, X, B):
    assert_close(A @ X, B, A.abs().sum(-1, True).amax(-2, True) * X.abs().amax((-2, -1), True))


def assert_svd_is_accurate(A):
    U, S, Vh = linalg.svd(A)
    rank = S.shape[-1]
    assert_close(U[..., :rank] * S.unsqueeze(-2) @ Vh[..., :rank, :], A, S[..., :1, None])
    assert_close(linalg.svdvals(A).unsqueeze(-2), S.unsqueeze(-2))
    assert (S.diff() <= 0).all()
    assert_orthonormal(U)
    assert_orthonormal(Vh)


def assert_eigh_is_accurate(A):
    unread = ctensor.full_like(A, np.nan).triu(1)
    for matrices, triangle in ((A + unread, "L"), (A + unread.mT, "U")):
        values, V = linalg.eigh(matrices, triangle)
        assert_close(V * values.unsqueeze(-2) @ V.mH, A, values.abs().amax(-1)[..., None, None])
        assert_close(linalg.eigvalsh(matrices, triangle).unsqueeze(-2), values.unsqueeze(-2))
        assert (values.diff() >= 0).all()
        assert_orthonormal(V)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_factors_reproduce_the_matrix(shape, dtype):
    A = make_matrices(shape, dtype)
    P, L, U = linalg.lu(A)
    assert_close(P @ L @ U, A, U.abs().max())
    Q, R = linalg.qr(A, "complete")
    assert_close(Q @ R, A)
    assert_orthonormal(Q)
    assert_close(ctensor.ormqr(*ctensor.geqrf(A), A, transpose=True), R)
    assert_svd_is_accurate(A)
    B = A @ make_matrices((shape[-1], 2), dtype)
    assert_solves(A, linalg.lstsq(A, B).solution, B)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SQUARE_SHAPES)
def test_square_routines_have_small_residuals(shape, dtype):
    A, size = make_matrices(shape, dtype), shape[-1]
    hermitian = A + A.mH
    assert_eigh_is_accurate(hermitian)
    assert_solves(A, linalg.inv(A), ctensor.eye(size))
    positive_definite = A @ A.mH + ctensor.eye(size)
    L = linalg.cholesky(positive_definite)
    assert_close(L @ L.mH, positive_definite)
    for B in (A, A[..., :1], make_matrices((3, 1, size, 2), dtype)):
        assert_solves(A, linalg.solve(A, B), B)
        assert_solves(A.mH, linalg.lu_solve(*linalg.lu_factor(A), B, adjoint=True), B)
        assert_solves(hermitian, linalg.ldl_solve(*linalg.ldl_factor(hermitian, hermitian=True), B, hermitian=True), B)
        for triangle, upper in ((L, False), (L.mT, True), (L.mT.contiguous(), True), (L.mT.contiguous().mT, False)):
            assert_solves(triangle, linalg.solve_triangular(triangle, B, upper=upper), B)


def make_degenerate_matrices(size, dtype):
    rng, limits = np.random.default_rng(size), np.finfo(dtype)
    dense, indices = make_random_array(rng, (size, size), dtype), np.arange(size)
    grades = np.logspace(0, np.log10(limits.tiny) / 2, size)
    matrices = [
        np.zeros_like(dense), np.ones_like(dense), np.eye(size), np.eye(size)[::-1], np.eye(size, k=1),
        np.diag(abs(indices - size // 2)) + np.eye(size, k=1), np.outer(dense[0], dense[-1]),
        dense * np.outer(grades, grades), dense * grades[::-1], dense * (indices % 2 == indices[:, None] % 2),
        dense * (limits.max / 16 / size), dense * (limits.tiny / limits.eps), 1 / (1 + indices + indices[:, None]),
    ]  # fmt: skip
    return ctensor.tensor(np.array(matrices, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1, 2, 3, 6, 21, 30])
def test_decompositions_converge_for_degenerate_and_extreme_matrices(size, dtype):
    batch = make_degenerate_matrices(size, dtype)
    for A in (batch, *batch):
        assert_svd_is_accurate(A)
        assert_eigh_is_accurate(A + A.mH)
        Q, R = linalg.qr(A)
        assert_close(Q @ R, A)
        assert_orthonormal(Q)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_svd_converges_for_sparse_matrices_of_mixed_magnitudes(dtype):
    rng, shape = np.random.default_rng(1), (2000, 6, 6)
    values = make_random_array(rng, shape, dtype) * (rng.random(shape) < 0.4) * 10.0 ** rng.integers(-18, 18, shape)
    assert_svd_is_accurate(ctensor.tensor(values.astype(dtype)))


def test_svdvals_of_graded_bidiagonal_matrix_are_relatively_accurate():
    diagonal = np.logspace(0, -20, 6)
    A = np.diag(diagonal) + np.diag(diagonal[:-1], 1)
    np.testing.assert_allclose(linalg.svdvals(ctensor.tensor(A).float()), np.linalg.svdvals(A), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(2, 2), (9, 3, 3), (5, 5), (5, 4), (4, 5), (9, 3), (3, 9), (40, 40)])
def test_singular_vectors_and_qr_have_lapack_signs(shape, dtype):
    A = make_matrices(shape, dtype)
    np.testing.assert_allclose(linalg.svd(A).U, np.linalg.svd(A.numpy()).U, atol=1e-9)
    np.testing.assert_allclose(linalg.qr(A).Q, np.linalg.qr(A.numpy()).Q, atol=1e-9)


def test_determinant_does_not_overflow_midway():
    A = ctensor.tensor([1e300, -1e300, 1e-300, 1e-299], dtype=float).diag()
    assert linalg.det(A).item() == pytest.approx(-10)
    assert linalg.slogdet(A[:2, :2]).logabsdet.item() == pytest.approx(600 * np.log(10))


@pytest.mark.parametrize("A", [[[0, 1], [0, np.nan]], [[0, 0], [0, np.inf]]])
def test_determinant_is_nan_despite_a_zero_pivot(A):
    A = ctensor.tensor(A)
    assert linalg.det(A).isnan() and linalg.slogdet(A).logabsdet.isnan()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_singular_integer_matrices_get_exact_zero_pivots_as_often_as_in_torch(dtype):
    rng = np.random.default_rng(0)
    rows = rng.integers(-9, 10, (1000, 2, 3))
    values = np.concatenate([rows, rng.integers(-3, 4, (1000, 1, 2)) @ rows], 1).astype(dtype)
    for array in (values, values.mT.copy()):
        A, B = ctensor.tensor(array, requires_grad=True), torch.tensor(array)
        assert (linalg.det(A) == 0).sum().item() > 0.98 * (torch.linalg.det(B) == 0).sum().item()
        assert (linalg.inv_ex(A).info != 0).sum().item() > 0.98 * (torch.linalg.inv_ex(B).info != 0).sum().item()
        linalg.det(A).sum().backward()
        cofactors = np.cross(np.roll(array, -1, 1), np.roll(array, -2, 1))
        np.testing.assert_allclose(A.grad, cofactors, atol=0.02)


def test_errors_name_the_first_failing_matrix_and_element():
    A = ctensor.eye(3).repeat(2, 2, 1, 1)
    A[1, :, 1, 1] = 0
    for function in (linalg.inv, lambda A: linalg.solve(A, A), lambda A: linalg.solve(A, A[0, 0])):
        with pytest.raises(linalg.LinAlgError, match="singular in batch element 2: diagonal element 2 "):
            function(A)
    with pytest.raises(linalg.LinAlgError, match=r"order 2 is not positive-definite$"):
        linalg.cholesky(A[1, 0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_failure_does_not_affect_other_matrices_of_a_group(dtype):
    A = make_matrices((11, 4, 4), dtype)
    expected = linalg.inv(A)
    A[5, 3] = A[5, 1]
    A[7, 0, 0] = np.nan
    inverse, info = linalg.inv_ex(A)
    assert info.tolist() == [4 * (index == 5) for index in range(11)]
    assert inverse[5].isnan().all()
    others = [index for index in range(11) if index not in (5, 7)]
    assert inverse[others].equal(expected[others])


@pytest.mark.parametrize("size", [3, 40])
def test_eigh_of_nan_raises_without_output(size, capfd):
    with pytest.raises(linalg.LinAlgError, match="did not converge"):
        linalg.eigh(ctensor.full((size, size), np.nan))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("shape", [(300, 5, 5), (5, 60, 60), (290, 290)])
@pytest.mark.parametrize("name", ["inv", "cholesky", "qr", "eigh", "svd"])
def test_results_are_bitwise_independent_of_thread_count(name, shape):
    A, results = make_matrices(shape, "float32") + 4 * shape[-1] * ctensor.eye(shape[-1]), set()
    for thread_count in (1, 2, 5):
        ctensor.set_num_threads(thread_count)
        result = getattr(linalg, name)(A)
        results.add(b"".join(factor.numpy().tobytes() for factor in result))
    assert len(results) == 1


@pytest.mark.parametrize("name", ["eigh", "svd", "eig", "ldl_factor"])
def test_results_are_bitwise_independent_of_openblas_thread_count(name):
    controller = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
    A, results = make_matrices((260, 260), "float32"), set()
    for thread_count in (1, 2):
        with controller.limit(limits=thread_count):
            results.add(getattr(linalg, name)(A)[name != "ldl_factor"].numpy().tobytes())
            assert all(library["num_threads"] == thread_count for library in controller.info())
    assert len(results) == 1


@pytest.mark.skip_tsan
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_svd_runs_after_fork():
    A = make_matrices((150, 150), "float32")
    assert_svd_is_accurate(A)
    child = multiprocessing.get_context("fork").Process(target=assert_svd_is_accurate, args=(A,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
