"""Cases that the OpInfo samples do not cover: large sizes, singular matrices, accuracy, memory and errors."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch

import ctensor
from ctensor import fft, linalg
from ctensor.autograd import gradcheck, gradgradcheck
from tests.support.reference import assert_both_raise, assert_matches_torch, make_random_array, make_tensor


def make_random_equation(rng):
    sizes = {label: int(rng.integers(1, 4)) for label in "abcdE"}
    terms, shapes = [], []
    for _ in range(rng.integers(1, 5)):
        operand_sizes = {label: 1 if rng.random() < 0.15 else size for label, size in sizes.items()}
        labels, batch_shape = rng.choice(list(sizes), rng.integers(0, 4)), [(), (2,), (3, 1)][rng.integers(3)]
        terms.append("..." + "".join(labels))
        shapes.append((*batch_shape, *(operand_sizes[label] for label in labels)))
    used_labels = sorted(set("".join(terms)) - {"."})
    output = (
        "->" + "".join(rng.permutation(used_labels)[: rng.integers(0, len(used_labels) + 1)]) + "..." * rng.integers(2)
    )
    return ",".join(terms) + output * (rng.random() < 0.8), shapes


def test_einsum_matches_pytorch_for_random_equations():
    rng = np.random.default_rng(0)
    for _ in range(400):
        equation, shapes = make_random_equation(rng)
        assert_matches_torch(
            lambda library, *operands, equation=equation: library.einsum(equation, *operands),
            *(make_random_array(rng, shape, "float64") for shape in shapes),
        )


@pytest.mark.parametrize("dtype", ["int16", "float16", "float32", "complex128"])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ijk,...xijk->...xjk", [(2, 6, 8, 9), (2, 3, 6, 8, 9)]),
        ("bij,bj->bi", [(64, 3, 4), (64, 4)]),
        ("abij,abjk->abik", [(1, 70, 2, 3), (2, 70, 3, 4)]),
    ],
)
def test_einsum_matches_pytorch_for_many_tiny_matrices(equation, shapes, dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-9, 10, shape).astype(dtype) for shape in shapes]

    def compute_results(library, a, b):
        if dtype == "int16":
            return library.einsum(equation, a, b)
        result = library.einsum(equation, a.requires_grad_(), b.requires_grad_())
        return result, library.autograd.grad(
            result, (a, b), result.detach().remainder(3) if dtype[0] == "f" else result
        )

    assert_matches_torch(compute_results, *arrays)


def test_einsum_and_multi_dot_avoid_a_huge_intermediate():
    tall_matrix = ctensor.ones(1_000_000, 1).double().expand(-1, 2)
    vector = tall_matrix[:, 0]
    assert ctensor.einsum("ij,kj,k->i", tall_matrix, tall_matrix, vector).unique().tolist() == [2e6]
    assert ctensor.einsum("i,k,k,i->", vector, vector, vector, vector).item() == 1e12
    assert linalg.multi_dot([tall_matrix, tall_matrix.T, vector]).unique().tolist() == [2e6]


def test_einsum_promotes_and_views():
    x = ctensor.arange(4).view(2, 2)
    assert ctensor.einsum("ij,jk", x, x.double()).equal((x @ x).double())
    ctensor.einsum("ii->i", [x]).zero_()
    assert x.tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("dim", [None, 2, (1, 2), 0, (0, 2)])
@pytest.mark.parametrize("keepdim", [False, True])
def test_vector_norm_is_accurate_for_large_tensors(dtype, dim, keepdim):
    x = make_random_array(np.random.default_rng(0), (3, 11, 4100), dtype)
    expected = np.sqrt((abs(x).astype(float) ** 2).sum(dim, keepdims=keepdim))
    actual = linalg.vector_norm(make_tensor(ctensor, x), 2, dim, keepdim).numpy()
    np.testing.assert_allclose(actual, expected.astype(actual.dtype), rtol=1e-6, strict=True)


def test_norms_are_accurate_and_do_not_overflow_in_half_precision():
    assert ctensor.full((4_000_000,), 0.1).norm().item() == pytest.approx(200, rel=2e-6)
    assert ctensor.full((4,), 3e4).half().norm().item() == 6e4
    assert ctensor.full((8,), 1e3).half().norm(3).item() == 2e3


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, -1])
def test_norm_gradient_at_zeros_matches_pytorch(p):
    def compute_gradients(library, x):
        return library.autograd.grad(x.requires_grad_().norm(p, 1).sum(), x)

    assert_matches_torch(compute_gradients, np.array([[0.0, 0], [0, 2], [1, -3]]))


@pytest.mark.parametrize("mode", ["use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"])
def test_cdist_is_accurate_for_close_points_far_from_the_origin(mode):
    rng = np.random.default_rng(0)
    points = (1000 * rng.integers(1, 4, (2, 1100, 1)) + rng.standard_normal((2, 1100, 3))).astype("float32")
    weights = make_random_array(rng, (2, 1100, 1100))
    x, torch_x = make_tensor(ctensor, points).requires_grad_(), make_tensor(torch, points).double().requires_grad_()
    actual = ctensor.cdist(x, x, compute_mode=mode)
    expected = torch.cdist(torch_x, torch_x, compute_mode="donot_use_mm_for_euclid_dist")
    np.testing.assert_allclose(actual.numpy(force=True), expected.numpy(force=True), rtol=1e-5)
    actual.backward(make_tensor(ctensor, weights))
    expected.backward(make_tensor(torch, weights).double())
    np.testing.assert_allclose(x.grad.numpy(), torch_x.grad.numpy(), atol=0.02)


def test_cdist_nonfinite_point_does_not_affect_others():
    points = make_random_array(np.random.default_rng(0), (30, 2))
    points[3, 0], points[7, 1] = np.nan, np.inf
    actual = ctensor.cdist(ctensor.zeros(1, 2), make_tensor(ctensor, points))
    np.testing.assert_allclose(actual[0].numpy(), np.hypot(*points.T), rtol=1e-5)


@pytest.mark.parametrize("p", [1.5, 2])
@pytest.mark.parametrize("mode", ["use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"])
def test_cdist_passes_gradgradcheck(p, mode):
    points = [ctensor.randn(point_count, 2, dtype=float, requires_grad=True) for point_count in (3, 4)]
    assert gradgradcheck(lambda a, b: ctensor.cdist(a, b, p, mode), points)


SINGULAR_MATRICES = [
    np.arange(1.0, 10).reshape(3, 3),
    np.ones((3, 3)),
    np.zeros((2, 2)),
    np.zeros((1, 1)),
    np.array([[[1.0, 2], [2, 4]], [[1, 2], [3, 4]]]),
    np.array([[1, 1j, 2], [2j, -2, 4j], [3, 1 - 1j, 0]]),
]


@pytest.mark.parametrize("matrix", SINGULAR_MATRICES)
def test_det_is_differentiable_at_singular_matrices(matrix):
    A = make_tensor(ctensor, matrix).requires_grad_()
    assert gradcheck(linalg.det, [A])
    assert gradgradcheck(linalg.det, [A])


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 0)])
@pytest.mark.parametrize(
    "name",
    [
        "inv",
        "det",
        "slogdet",
        "cholesky",
        "pinv",
        "svd",
        "svdvals",
        "eig",
        "eigvals",
        "eigh",
        "eigvalsh",
        "qr",
        "matrix_rank",
        "cond",
    ],
)
def test_empty_matrices_match_pytorch(name, shape):
    assert_matches_torch(lambda library, A: getattr(library.linalg, name)(A), np.zeros(shape))


def test_singular_matrices_match_pytorch():
    A = np.array([[[1.0, 2], [2, 4]], [[1, 2], [3, 4]]])
    assert_matches_torch(
        lambda library, A: (library.linalg.cond(A, 1), A.slogdet(), A.logdet(), library.linalg.matrix_rank(A)), A
    )
    assert_matches_torch(lambda library, A: library.linalg.lstsq(A, A.mT + 1, driver="gelsd"), A)


def test_residuals_of_lstsq_have_a_gradient():
    system = [ctensor.randn(4, column_count, dtype=float, requires_grad=True) for column_count in (2, 3)]
    assert gradcheck(lambda A, B: linalg.lstsq(A, B, driver="gels").residuals, system)


def test_result_fields_match_pytorch():
    for name in ("svd", "eig", "eigh", "qr", "slogdet"):
        result = getattr(linalg, name)(ctensor.eye(2))
        expected = getattr(torch.linalg, name)(torch.eye(2))
        assert (type(result).__name__, result._fields) == (type(expected).__name__, expected.__match_args__)
    assert pickle.loads(pickle.dumps(linalg.svd)) is linalg.svd


@pytest.mark.parametrize(
    "function",
    [
        lambda library: library.linalg.inv(library.zeros(2, 2)),
        lambda library: library.linalg.solve(library.ones(2, 2), library.ones(2)),
        lambda library: library.linalg.cholesky(-library.eye(2)),
        lambda library: library.linalg.cholesky(library.full((2, 2), np.nan)),
        lambda library: library.linalg.svd(library.full((3, 3), np.nan)),
    ],
)
def test_failures_raise_linalg_error(function):
    for library in (torch, ctensor):
        with pytest.raises(library.linalg.LinAlgError):
            function(library)


def test_solve_triangular_raises_for_singular_matrix():
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        linalg.solve_triangular(ctensor.zeros(2, 2), ctensor.ones(2, 1), upper=True)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("nonfinite_value", [np.nan, np.inf])
@pytest.mark.parametrize("size", [3, 70])
def test_solve_triangular_propagates_nonfinite_only_to_dependent_rows(upper, nonfinite_value, size):
    def compute_results(library, A, B):
        return library.linalg.solve_triangular(A, B, upper=upper)[slice(1, None) if upper else slice(-1)]

    rng, last_row = np.random.default_rng(0), 0 if upper else -1
    for operand_index in range(2):
        system = (
            make_random_array(rng, (size, size), "float64") + size * np.eye(size),
            make_random_array(rng, (size, 2), "float64"),
        )
        system[operand_index][last_row, 1] = nonfinite_value
        assert assert_matches_torch(compute_results, *system).isfinite().all()


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "svdvals", "eigvalsh"])
def test_result_is_resizable_as_out(name):
    assert_matches_torch(
        lambda library: (function := getattr(library.linalg, name))(
            library.eye(3).expand(2, 3, 3), out=function(library.eye(2)).resize_(0)
        )
    )


@pytest.mark.parametrize("function", [linalg.svd, linalg.pinv, linalg.matrix_rank, linalg.eig, linalg.eigvals])
def test_iterative_routines_reject_infinity(function):
    with pytest.raises(linalg.LinAlgError):
        function(ctensor.tensor([[np.inf, 1], [1, 2]]))


def differentiate_phase_dependent_loss(library, name):
    A = library.tensor([[2, 1j], [-1j, 3]], requires_grad=True)
    getattr(library.linalg, name)(A)[-1].imag.sum().backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda library: library.einsum("ij", library.ones(2)),
        lambda library: library.einsum("i,i", library.ones(2)),
        lambda library: library.einsum("i,i", library.ones(2), library.ones(3)),
        lambda library: library.einsum("ii", library.ones(1, 3)),
        lambda library: library.einsum("i->ii", library.ones(2)),
        lambda library: library.einsum("i->j", library.ones(2)),
        lambda library: library.einsum("i$", library.ones(2, 2)),
        lambda library: library.einsum("......", library.ones(2)),
        lambda library: library.einsum(library.ones(2), [52]),
        lambda library: library.tensordot(library.ones(2), library.ones(3), 1),
        lambda library: library.tensordot(library.ones(2, 2), library.ones(2, 2), ([0, 0], [0, 1])),
        lambda library: library.inner(library.ones(2, 1), library.ones(2, 3)),
        lambda library: library.outer(library.ones(2, 2), library.ones(2)),
        lambda library: library.linalg.cross(library.ones(2), library.ones(2)),
        lambda library: library.addbmm(library.ones(1), library.ones(2, 1, 3), library.ones(3, 2, 1)),
        lambda library: library.cov(library.ones(2, 2), fweights=library.tensor([1, -1])),
        lambda library: library.cov(library.ones(2, 2), aweights=library.zeros(2)),
        lambda library: library.cdist(library.ones(2, 2), library.ones(2, 3)),
        lambda library: library.norm(library.arange(3)),
        lambda library: library.norm(library.ones(0), np.inf),
        lambda library: library.norm(library.ones(2), dtype=library.half),
        lambda library: library.linalg.norm(library.ones(2, 2, 2), 2),
        lambda library: library.linalg.matrix_norm(library.ones(2, 2), 3),
        lambda library: library.linalg.inv(library.ones(2, 3)),
        lambda library: library.linalg.inv(library.eye(2).half()),
        lambda library: library.linalg.det(library.eye(2).long()),
        lambda library: library.linalg.solve(library.eye(2), library.ones(3)),
        lambda library: library.linalg.solve(library.eye(2), library.ones(2).double()),
        lambda library: library.linalg.eigh(library.eye(2), "X"),
        lambda library: library.linalg.multi_dot([library.eye(2)]),
        lambda library: library.linalg.qr(library.ones(3, 2, requires_grad=True), "complete").Q.sum().backward(),
        *(
            lambda library, name=name: differentiate_phase_dependent_loss(library, name)
            for name in ("svd", "eig", "eigh")
        ),
        lambda library: library.fft.fft(library.ones(2), 0),
        lambda library: library.fft.fft(library.ones(2), norm="none"),
        lambda library: library.fft.fft(library.ones(())),
        lambda library: library.fft.rfft(library.ones(2).cfloat()),
        lambda library: library.fft.irfft(library.ones(1)),
        lambda library: library.fft.fftn(library.ones(2, 2), dim=(0, -2)),
        lambda library: library.fft.fftn(library.ones(2), (2, 2)),
        lambda library: library.fft.fftfreq(3, dtype=library.long),
        lambda library: library.fft.fftfreq(3, layout=library.sparse_coo),
        lambda library: library.fft.rfftfreq(3, 1j),
        lambda library: library.linalg.multi_dot([library.eye(2), 3]),
        lambda library: library.linalg.lstsq(library.eye(2), library.eye(2), driver=""),
        lambda library: library.linalg.lstsq(library.eye(2), library.eye(2), driver=3),
    ],
)
def test_invalid_arguments_raise(function):
    assert_both_raise(function)


def test_rfft_does_not_copy_input():
    signal = ctensor.randn(64, 4096, dtype=float).T
    fft.rfft(signal)
    tracemalloc.start()
    fft.rfft(signal)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < signal.nbytes // 4


def test_fft_accepts_empty_batch_or_signal():
    assert fft.rfft(ctensor.ones(0, 4)).shape == (0, 3)
    assert fft.irfft(ctensor.ones(0), 2).tolist() == [0, 0]


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("norm", ["backward", "forward", "ortho"])
def test_long_float32_fft_matches_pytorch(name, norm):
    signal = make_random_array(np.random.default_rng(0), (3, 300))
    assert_matches_torch(lambda library, x: getattr(library.fft, name)(x, norm=norm), signal, tolerance=2e-5)


def test_slogdet_gives_a_real_sign_zero_gradient():
    matrix = ctensor.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    ctensor.linalg.slogdet(matrix).sign.backward()
    assert matrix.grad.tolist() == [[0, 0], [0, 0]]
