"""`linalg` on a GPU: each library routine that a shape selects, the errors, and the number of launches and waits.

Results are checked by their defining equations, in double precision on the CPU, since signs and phases are arbitrary.
"""

import importlib
import math

import numpy as np
import pytest

import ctensor
from ctensor import linalg
from tests.cuda import mock_driver
from tests.cuda.support import IS_EXHAUSTIVE, delay_stream, requires_mock_driver, requires_two_gpus
from tests.support.reference import to_numpy

# Each dtype compiles its own element-wise kernels.
DTYPES = ["float32", "complex64", *(["float64", "complex128"] if IS_EXHAUSTIVE else [])]
# One matrix, a batched call, a call per matrix, and matrices beyond the batched Jacobi routines' size.
SQUARE_SHAPES = [(5, 5), (1, 1), (2, 3, 4, 4), (2, 40, 40), (3, 35, 35), (0, 3, 3), (2, 0, 0)]
SHAPES = [*SQUARE_SHAPES, (6, 3), (3, 6), (3, 5, 2), (3, 2, 5), (3, 40, 4), (3, 4, 40), (50, 34), (2, 3, 0), (0, 3)]
parametrize_dtypes = pytest.mark.parametrize("dtype", DTYPES)


def make_array(shape, dtype="float32", seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag if "complex" in dtype else real).astype(dtype)


def make_well_conditioned(shape, dtype="float32"):
    """The rows are reversed, so that pivoting has to swap them."""
    size = shape[-1]
    return (make_array(shape, dtype) / math.sqrt(max(size, 1)) + 4 * np.eye(size)[::-1]).astype(dtype)


def make_positive_definite(shape, dtype="float32"):
    A = make_well_conditioned(shape, dtype)
    return A @ A.conj().mT


def upload_array(array):
    return ctensor.tensor(array, device="cuda")


def download_arrays(*tensors):
    assert all(tensor.is_cuda and tensor.is_contiguous() for tensor in tensors)
    arrays = [to_numpy(tensor).astype(complex if tensor.is_complex() else float) for tensor in tensors]
    return arrays if len(arrays) > 1 else arrays[0]


def assert_close(actual, expected, dtype="float32"):
    assert actual.shape == expected.shape
    tolerance = 1000 * np.finfo(dtype).eps * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_orthonormal_columns(Q, dtype="float32"):
    gram = Q.conj().mT @ Q
    assert_close(gram, np.broadcast_to(np.eye(Q.shape[-1]), gram.shape), dtype)


@parametrize_dtypes
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_factorizations_reproduce_matrix(shape, dtype):
    A = make_array(shape, dtype)
    matrices, rank = upload_array(A), min(shape[-2:])
    P, L, U = download_arrays(*linalg.lu(matrices))
    assert_close(P @ L @ U, A, dtype)
    for mode, inner_size in (("reduced", rank), ("complete", shape[-2])):
        Q, R = download_arrays(*linalg.qr(matrices, mode))
        assert Q.shape[-1] == inner_size and not np.tril(R, -1).any()
        assert_close(Q @ R, A, dtype)
        assert_orthonormal_columns(Q, dtype)
    packed, scales = matrices.geqrf()
    assert_close(download_arrays(packed.ormqr(scales, packed.triu())), A, dtype)
    assert_close(download_arrays(matrices), A, dtype)


@parametrize_dtypes
@pytest.mark.parametrize("driver", [None, "gesvd"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_svd_reproduces_matrix(shape, driver, dtype):
    A, rank = make_array(shape, dtype), min(shape[-2:])
    for full_matrices in (False, True):
        U, S, Vh = download_arrays(*linalg.svd(upload_array(A), full_matrices, driver=driver))
        assert [U.shape, S.shape, Vh.shape] == [factor.shape for factor in np.linalg.svd(A, full_matrices)]
        assert_close(U[..., :rank] * S[..., None, :] @ Vh[..., :rank, :], A, dtype)
        assert_orthonormal_columns(U, dtype)
        assert_orthonormal_columns(Vh.mT, dtype)
    assert_close(download_arrays(linalg.svdvals(upload_array(A), driver=driver)), np.linalg.svdvals(A), dtype)


@parametrize_dtypes
@pytest.mark.parametrize("shape", SQUARE_SHAPES, ids=str)
def test_eigenvectors_satisfy_their_equation(shape, dtype):
    A = make_array(shape, dtype)
    values, V = download_arrays(*linalg.eig(upload_array(A)))
    assert_close(A @ V, V * values[..., None, :], dtype)
    assert_close(np.linalg.norm(V, axis=-2), np.ones(shape[:-1]), dtype)
    assert_close(np.sort(abs(download_arrays(linalg.eigvals(upload_array(A))))), np.sort(abs(values)), dtype)
    hermitian = A + A.conj().mT
    for triangle, mask in (("L", np.tri(shape[-1], dtype=bool)), ("U", np.tri(shape[-1], dtype=bool).T)):
        matrices = upload_array(np.where(mask, hermitian, np.nan))
        values, V = download_arrays(*linalg.eigh(matrices, triangle))
        assert_close(hermitian @ V, V * values[..., None, :], dtype)
        assert_orthonormal_columns(V, dtype)
        assert_close(download_arrays(linalg.eigvalsh(matrices, triangle)), np.linalg.eigvalsh(hermitian), dtype)


@parametrize_dtypes
@pytest.mark.parametrize("shape", SQUARE_SHAPES, ids=str)
def test_square_matrix_functions_match_numpy(shape, dtype):
    A, positive = make_well_conditioned(shape, dtype) / 4, make_positive_definite(shape, dtype)
    assert_close(download_arrays(linalg.inv(upload_array(A))), np.linalg.inv(A), dtype)
    assert_close(download_arrays(linalg.det(upload_array(A))), np.linalg.det(A), dtype)
    for actual, expected in zip(download_arrays(*linalg.slogdet(upload_array(A))), np.linalg.slogdet(A), strict=True):
        assert_close(actual, expected, dtype)
    for upper, mask in ((False, np.tri(shape[-1], dtype=bool)), (True, np.tri(shape[-1], dtype=bool).T)):
        factor = linalg.cholesky(upload_array(np.where(mask, positive, np.nan)), upper=upper)
        assert_close(download_arrays(factor), np.linalg.cholesky(positive, upper=upper), dtype)


@parametrize_dtypes
@pytest.mark.parametrize(
    ("shape", "rhs_shape"),
    [
        *[((4, 4), (4, 3)), ((4, 4), (2, 3, 4, 2)), ((1, 1, 4, 4), (3, 4, 1)), ((3, 4, 4), (4, 2))],
        *[((2, 1, 4, 4), (3, 4, 2)), ((2, 40, 40), (2, 40, 3)), ((4, 4), (2, 4, 0)), ((0, 0), (2, 0, 3))],
    ],
    ids=str,
)
def test_solvers_broadcast(shape, rhs_shape, dtype):
    A, B = make_well_conditioned(shape, dtype), make_array(rhs_shape, dtype, 1)
    expected = np.linalg.solve(A, B)
    assert_close(download_arrays(linalg.solve(upload_array(A), upload_array(B))), expected, dtype)
    assert_close(download_arrays(linalg.lu_solve(*linalg.lu_factor(upload_array(A)), upload_array(B))), expected, dtype)
    A = A[..., ::-1, :].copy()
    for upper, matrices in ((True, upload_array(A)), (False, upload_array(A)), (True, upload_array(A.mT.copy()).mT)):
        expected = np.linalg.solve(np.triu(A) if upper else np.tril(A), B)
        assert_close(download_arrays(linalg.solve_triangular(matrices, upload_array(B), upper=upper)), expected, dtype)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_library_routines_accept_remaining_dtypes(dtype):
    for shape in ((3, 3), (2, 3, 3)):
        A = make_well_conditioned(shape, dtype)
        assert_close(download_arrays(linalg.inv(upload_array(A))), np.linalg.inv(A), dtype)
        assert_close(np.matmul(*download_arrays(*linalg.qr(upload_array(A)))), A, dtype)


@pytest.mark.parametrize("shape", [(6, 6), (7, 5, 5)], ids=str)
def test_ldl_solve_inverts_ldl_factor(shape):
    A, B = make_array(shape), make_array((shape[-1], 2), seed=1)
    A = (A + A.mT) * (1 - np.eye(shape[-1], dtype="f"))  # a zero diagonal requires blocks of order 2
    LD, pivots = linalg.ldl_factor(upload_array(A))
    assert (pivots < 0).any()
    assert_close(download_arrays(linalg.ldl_solve(LD, pivots, upload_array(B))), np.linalg.solve(A.astype(float), B))


@pytest.mark.parametrize("shape", [(4, 4), (3, 4, 4), (5, 3)], ids=str)
def test_lu_without_pivoting_keeps_row_order(shape):
    A = make_array(shape) + 6 * np.eye(*shape[-2:], dtype="f")
    A[..., 1, 0] = 9
    P, L, U = download_arrays(*linalg.lu(upload_array(A), pivot=False))
    assert P.shape == (0,)
    assert_close(L @ U, A)
    assert (to_numpy(linalg.lu_factor(upload_array(A), pivot=False).pivots) == np.arange(1, shape[-1] + 1)).all()


@pytest.mark.parametrize("shape", [(9, 4), (2, 3, 7), (4, 4)], ids=str)
@pytest.mark.parametrize("is_rank_deficient", [False, True])
def test_lstsq_gives_minimum_norm_solution(shape, is_rank_deficient):
    A, B = make_array(shape), make_array((*shape[:-1], 2), seed=1)
    if is_rank_deficient:
        A[..., 1, :], A[..., :, 1] = 0, 0
    result = linalg.lstsq(upload_array(A), upload_array(B))
    assert_close(download_arrays(result.solution), np.linalg.pinv(A.astype(float), 1e-6) @ B)
    assert result.residuals.numel() == 2 * (shape[-2] > shape[-1]) and result.rank.numel() == 0


def test_lstsq_keeps_small_columns_by_default():
    scales = np.float32([1, 1e-7])
    A = make_array((9, 2)) * scales
    assert_close(
        download_arrays(linalg.lstsq(upload_array(A), upload_array(A @ (1 / scales))).solution) * scales, np.ones(2)
    )


@pytest.mark.parametrize("scale", [1e-30, 1e30, 0])
def test_jacobi_routines_accept_extreme_scales(scale):
    A = make_positive_definite((2, 3, 3))
    expected = np.linalg.eigvalsh(A) * bool(scale)
    assert_close(download_arrays(linalg.eigvalsh(upload_array(A * scale))) / (scale or 1), expected)
    assert_close(download_arrays(linalg.svdvals(upload_array(A * scale))) / (scale or 1), expected[:, ::-1])


FAILING_MATRICES = np.float32([[[4, 2, 0], [2, 5, 1], [0, 1, 3]], [[1, 2, 0], [2, 4, 0], [0, 0, 1]], np.zeros((3, 3))])
STATUS_FUNCTIONS = {
    "cholesky_ex": linalg.cholesky_ex,
    "inv_ex": linalg.inv_ex,
    "lu_factor_ex": linalg.lu_factor_ex,
    "ldl_factor_ex": linalg.ldl_factor_ex,
    "solve_ex": lambda A, **options: linalg.solve_ex(A, A.new_ones(3), **options),
}


@pytest.mark.parametrize("name", STATUS_FUNCTIONS)
@pytest.mark.parametrize("index", [slice(None), 1], ids=["batch", "one matrix"])
def test_ex_variant_reports_failures_as_on_cpu(name, index):
    function, A = STATUS_FUNCTIONS[name], FAILING_MATRICES[index]
    actual, expected = function(upload_array(A)), function(ctensor.tensor(A))
    assert actual.info.dtype == ctensor.int32 and actual.info.tolist() == expected.info.tolist()
    if A.ndim == 3:
        assert_close(download_arrays(actual[0])[0], to_numpy(expected[0])[0])
    with pytest.raises(RuntimeError) as cpu_error:
        function(ctensor.tensor(A), check_errors=True)
    with pytest.raises(RuntimeError) as error:
        function(upload_array(A), check_errors=True)
    assert (error.type, str(error.value)) == (cpu_error.type, str(cpu_error.value))


@pytest.mark.parametrize("function", [linalg.svd, linalg.eig, linalg.eigh, linalg.pinv, linalg.cholesky])
@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)], ids=str)
def test_decomposition_rejects_nan(function, shape):
    A = make_positive_definite(shape)
    A[..., 2, 1] = np.nan
    with pytest.raises(linalg.LinAlgError):
        function(upload_array(A))


def test_lu_solve_reports_bad_pivots():
    A = upload_array(make_well_conditioned((3, 3)))
    with pytest.raises(RuntimeError, match=r"pivots must be in \[1, 3\], but got 4"):
        linalg.lu_solve(A, upload_array(np.int32([1, 4, 3])), A).tolist()


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize("function", [linalg.solve, linalg.lstsq, ctensor.cholesky_solve])
def test_operands_on_different_devices_raise(function, devices):
    with pytest.raises(RuntimeError, match="same device"):
        function(*(ctensor.ones(2, 2, device=device) for device in devices))


@requires_two_gpus
def test_routine_runs_on_device_of_its_operands():
    A = make_well_conditioned((3, 3))
    result = linalg.inv(ctensor.tensor(A, device="cuda:1"))
    assert result.device == ctensor.device("cuda:1")
    assert_close(download_arrays(result), np.linalg.inv(A))


@pytest.mark.parametrize("shape", [(3, 3), (4, 3, 3)], ids=str)
def test_routine_follows_work_of_other_stream(shape, stream_order):
    A = make_well_conditioned(shape)
    halves = upload_array(A / 2)
    delay_stream()
    matrices = halves + halves
    with ctensor.cuda.Stream():
        inverses = linalg.inv_ex(matrices).inverse
    assert_close(download_arrays(inverses), np.linalg.inv(A))


def differentiate_solvers(A):
    factor = linalg.cholesky_ex(A).L
    terms = [
        linalg.solve_triangular(factor, A, upper=False),
        linalg.solve_ex(A, A + 1).result,
        linalg.inv_ex(A).inverse,
        linalg.lu_solve(*linalg.lu_factor_ex(A)[:2], A + 1),
        linalg.lu(A).U,
        linalg.slogdet(A).logabsdet,
        linalg.qr(A).R.square(),
    ]
    return ctensor.autograd.grad(sum(term.sum() for term in terms), A)[0]


@pytest.mark.parametrize("shape", [(3, 3), (4, 3, 3)], ids=str)
def test_unchecked_solvers_and_their_gradients_can_be_captured(shape):
    A, graph = upload_array(make_positive_definite(shape)).requires_grad_(), ctensor.cuda.CUDAGraph()
    differentiate_solvers(A)
    with ctensor.cuda.graph(graph):
        grad = differentiate_solvers(A)
    A.detach().mul_(2)
    graph.replay()
    assert_close(to_numpy(grad), to_numpy(differentiate_solvers(A.detach().cpu().requires_grad_())))


@pytest.mark.parametrize(
    "function",
    [linalg.inv, linalg.pinv, linalg.cholesky, lambda A: linalg.qr(A).R.square(), lambda A: linalg.eigh(A)[1].square()],
)
def test_results_and_gradients_do_not_use_tf32(function, monkeypatch):
    def compute_gradient():
        result = function(A)
        return result.detach(), *ctensor.autograd.grad(result, A, weights)

    A, weights = (
        upload_array(make_positive_definite((16, 16))).requires_grad_(),
        upload_array(make_array((16, 16), seed=1)),
    )
    expected = compute_gradient()
    monkeypatch.setattr(ctensor.backends.cuda.matmul, "allow_tf32", True)
    ctensor.testing.assert_close(compute_gradient(), expected, rtol=1e-6, atol=1e-6)


@requires_mock_driver
@pytest.mark.parametrize(
    "function", [linalg.inv, linalg.det, linalg.cholesky, linalg.lu, linalg.qr, linalg.svd, linalg.eigh, linalg.pinv]
)
def test_batch_of_small_matrices_takes_few_launches(function):
    A = upload_array(make_positive_definite((300, 3, 3)))
    launch_count = mock_driver.get_launch_count()
    function(A)
    assert mock_driver.get_launch_count() - launch_count < 40


def test_batch_beyond_limit_of_one_call_is_divided():
    values = np.arange(1, 70_001, dtype="f").reshape(-1, 1, 1)
    result = linalg.solve_triangular(upload_array(values), upload_array(values * values), upper=True)
    np.testing.assert_allclose(download_arrays(result), values, rtol=1e-6)


@requires_mock_driver
@pytest.mark.parametrize("function", [linalg.svd, linalg.eigh])
def test_matrices_that_jacobi_method_fails_on_use_qr_iteration(function, monkeypatch):
    factorizations = importlib.import_module("tests.cuda.mock_driver.libraries.factorizations")
    A = upload_array(make_positive_definite((3, 3, 3)) * np.float32([1, -1, 1])[:, None, None])
    expected = download_arrays(*function(A))
    monkeypatch.setattr(factorizations, "failing_methods", {"jacobi"})
    for actual_factor, expected_factor in zip(download_arrays(*function(A)), expected, strict=True):
        assert_close(actual_factor, expected_factor)
    factorizations.failing_methods.add("qr")
    with pytest.raises(linalg.LinAlgError, match="did not converge"):
        function(A)
