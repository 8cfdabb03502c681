"""Matmul kernels and triangular solves at the sizes where they switch algorithms."""

import numpy as np
import pytest

import ctensor
from tests.support.reference import (
    FLOAT_DTYPES,
    assert_matches_torch,
    make_random_array,
    make_tensor,
)


@pytest.mark.parametrize("dtype", ["int32", "int64", *FLOAT_DTYPES])
@pytest.mark.each_instruction_set
def test_small_m_gemm_with_transposed_operand_matches_pytorch(dtype):
    rng = np.random.default_rng(7)
    for m, n, k in [(1, 9, 70), (2, 2, 64), (3, 7, 65), (7, 33, 1030), (12, 130, 2100), (13, 5, 96), (4, 3, 2)]:
        x, w = make_random_array(rng, (m, k), dtype), make_random_array(rng, (n, k + 3), dtype)
        tolerance = {"float16": 2e-2, "bfloat16": 0.1, "float32": 1e-3}.get(dtype)
        assert_matches_torch(
            lambda _, a, b: (a @ b[:, 3:].T, a[None].expand(2, -1, -1) @ b[:, :-3].T), x, w, tolerance=tolerance
        )
        assert_matches_torch(
            lambda _, a, b: a.expand(3, -1, -1) @ b[:, 3:].repeat(3, 1, 1).mT, x, w, tolerance=tolerance
        )


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64", "complex64", "complex128"])
@pytest.mark.each_instruction_set
def test_batch_of_tiny_products_is_exact(dtype):
    rng = np.random.default_rng(9)
    for count, m, n, k in [(4, 1, 1, 1), (5, 2, 2, 2), (7, 3, 3, 3), (1001, 3, 1, 4), (6, 1, 1, 70), (9, 5, 1, 16)]:
        a, b, c = (rng.integers(-9, 10, (count, *shape)).astype(dtype) for shape in [(m, k), (k, n), (m, n)])
        if a.dtype.kind == "c":
            a.imag, b.imag = rng.integers(-9, 10, a.shape), rng.integers(-9, 10, b.shape)
        x, y, z = map(ctensor.tensor, (a, b, c))
        for left, right in [(x, y), (x.mT.contiguous().mT, y), (x, y.mT.contiguous().mT)]:
            np.testing.assert_array_equal((left @ right).numpy(), a @ b)
            np.testing.assert_array_equal((left[0] @ right).numpy(), a[0] @ b)
            for addend, beta, alpha in [(z, 1, 1), (z[0, 0], 1, 2), (z, 0, 3), (z[:, :, :1], 2, 1)]:
                actual = ctensor.baddbmm(addend, left, right, beta=beta, alpha=alpha)
                np.testing.assert_array_equal(actual.numpy(), beta * addend.numpy() + alpha * (a @ b))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.each_instruction_set
def test_matrix_vector_product_of_short_rows_is_exact(dtype):
    rng = np.random.default_rng(11)
    for row_count, k in [(48, 2), (301, 3), (77, 8), (1000, 15), (5, 17), (63, 48)]:
        a, b, c = (rng.integers(-9, 10, shape).astype(dtype) for shape in [(row_count, k + 1), k, row_count])
        a[:, k] = np.nan
        matrix, vector, addend = ctensor.tensor(a)[:, :k], ctensor.tensor(b), ctensor.tensor(c)
        np.testing.assert_array_equal((matrix @ vector).numpy(), a[:, :k] @ b)
        np.testing.assert_array_equal((vector @ matrix.contiguous().T).numpy(), a[:, :k] @ b)
        for beta in (1, 2):
            actual = ctensor.addmv(addend, matrix, vector, beta=beta, alpha=3)
            np.testing.assert_array_equal(actual.numpy(), beta * c + 3 * (a[:, :k] @ b))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.each_instruction_set
def test_linear_of_short_sequence_is_exact(dtype):
    rng = np.random.default_rng(10)
    for m, n, k in [(13, 100, 40), (16, 96, 300), (21, 150, 17), (40, 250, 513), (64, 500, 512)]:
        x, w, b = (rng.integers(-2, 3, shape) for shape in [(m, k), (n, k), n])
        input, weight, bias = (ctensor.tensor(array).to(getattr(ctensor, dtype)) for array in (x, w, b))
        assert ctensor.equal(input @ weight.T, ctensor.tensor(x @ w.T).to(input.dtype))
        assert ctensor.equal(ctensor.addmm(bias, input, weight.T), ctensor.tensor(x @ w.T + b).to(input.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("size", [1, 24, 25, 101])
@pytest.mark.each_instruction_set
def test_solve_triangular_matches_pytorch_at_block_boundaries(size, dtype):
    rng = np.random.default_rng(size)
    A = make_random_array(rng, (2, 1, size, size), dtype) / size + np.eye(size, dtype=dtype)
    for upper, is_unitriangular, width in [(True, False, 1), (False, False, 5), (True, True, 40), (False, True, 0)]:
        options = {"upper": upper, "unitriangular": is_unitriangular}
        B = make_random_array(rng, (3, size, width), dtype)
        assert_matches_torch(
            lambda library, a, b, options=options: library.linalg.solve_triangular(a, b, **options), A, B
        )
        assert_matches_torch(
            lambda library, a, b, options=options: library.linalg.solve_triangular(
                a[0, 0], b[0].mT, left=False, **options
            ),
            A,
            B,
        )


@pytest.mark.each_instruction_set
def test_bfloat16_matmul_is_exact_for_any_layout():
    rng = np.random.default_rng(8)
    for m, n, k in [(1, 2, 2), (1, 17, 34), (5, 3, 130), (13, 2, 6), (50, 70, 600), (400, 16, 18), (20, 5, 7)]:
        x, w = (
            make_tensor(ctensor, make_random_array(rng, (2, rows + 1, k + 1), "int8")).bfloat16() for rows in (m, n)
        )
        for a, b in [(x[0, 1:, 1:], w[0, 1:, 1:].T), (x[:, :m, :k].clone(), w[:, :n, :k].mT.contiguous())]:
            for left, right in [
                (a, b),
                (a.clone(), b.clone()),
                (a[..., 0, :], b),
                (a.mT.contiguous().mT, b[..., ::-1]),
            ]:
                assert (left @ right).equal(
                    (left.float() @ right.float()).bfloat16()
                )  # sums of small integers are exact
