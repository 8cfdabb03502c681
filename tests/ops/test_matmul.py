"""Matrix products."""

import math

import numpy as np
import pytest

import ctensor
from tests.ops.helpers import make_derivative_function
from tests.support.layouts import get_edge_values, make_broadcastable_shape, randomize_layout, wrap_array
from tests.support.reference import (
    ALL_DTYPES,
    TORCH_DTYPES,
    assert_both_raise,
    assert_matches_torch,
    make_random_array,
    to_numpy,
)

SHAPES = [
    ((4,), (4,)),
    ((4,), (4, 3)),
    ((3, 4), (4,)),
    ((3, 4), (4, 5)),
    ((1, 1), (1, 1)),
    ((4,), (2, 4, 3)),
    ((4,), (5, 2, 4, 3)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (3, 4, 2)),
    ((0,), (0,)),
    ((3, 0), (0, 2)),
    ((2, 3, 0), (0,)),
    ((0, 3, 4), (4, 2)),
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_matmul_matches_pytorch_for_every_rank_and_dtype(shapes):
    rng = np.random.default_rng(0)
    for dtype in TORCH_DTYPES[1:]:
        assert_matches_torch(lambda _, a, b: a @ b, *(make_random_array(rng, shape, dtype) for shape in shapes))


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_matmul_derivatives_match_pytorch(shapes, dtype):
    rng = np.random.default_rng(0)
    assert_matches_torch(
        make_derivative_function(lambda _, a, b: a @ b), *(make_random_array(rng, shape, dtype) for shape in shapes)
    )


@pytest.mark.parametrize("seed", range(140))
@pytest.mark.each_instruction_set
def test_matmul_matches_numpy_for_any_layout(seed):
    """Small integers make every order of summation exact."""
    rng = np.random.default_rng(seed)
    dtype = make_random_array(rng, 1, ALL_DTYPES[1 + seed % (len(ALL_DTYPES) - 1)]).dtype
    m, k, n = rng.choice([1, 1, 2, 3, 5, 6, 8, 13, 17, 31, 49, 65, 130, 257, 530], 3)
    batch = tuple(rng.integers(1, 5, rng.integers(3))) if m * k * n < 1_000_000 else ()
    shapes = [matrix_shape if rng.random() < 0.85 else (k,) for matrix_shape in [(m, k), (k, n)]]
    shapes = [make_broadcastable_shape(rng, batch) + shape if len(shape) == 2 else shape for shape in shapes]
    a, b = (randomize_layout(rng, rng.integers(0, 4, shape).astype(dtype)) for shape in shapes)
    if rng.random() < 0.2:
        a = np.broadcast_to(a[:1], a.shape)
    expected = np.asarray(a.real.astype(float) @ b.real.astype(float)).astype(int).astype(dtype)
    actual = to_numpy(wrap_array(a) @ wrap_array(b))
    np.testing.assert_array_equal(actual, expected.astype(actual.dtype), strict=True)


@pytest.mark.parametrize("dtype", [dtype for dtype in ALL_DTYPES if "int" in dtype])
def test_integer_matmul_wraps_on_overflow(dtype):
    a, b = np.random.default_rng(0).choice(get_edge_values(dtype), (2, 19, 19))
    np.testing.assert_array_equal((wrap_array(a) @ wrap_array(b)).numpy(), a @ b, strict=True)


@pytest.mark.parametrize("size", [3, 200])
def test_matmul_propagates_nan_and_infinity_through_zeros(size):
    a, b = np.zeros((2, size, size), "float32")
    a[0, 1], b[2, 2] = np.nan, np.inf
    assert_matches_torch(lambda _, a, b: a @ b, a, b)


@pytest.mark.parametrize(
    "function",
    [
        lambda library, a, b: [a.mm(b), a.mv(b[0]), a[0].dot(b[1]), library.bmm(a.unsqueeze(0), b.unsqueeze(0))],
        lambda library, a, b: [library.mm(a, b, out=a.new_empty(0)), library.matmul(a, b[0], out=a.new_empty(3))],
        lambda library, a, b: [
            library.addmm(a[0], a, b),
            a.addmm(a, b, beta=2, alpha=-3),
            a.clone().addmm_(a, b, beta=2.5),
        ],
    ],
)
@pytest.mark.parametrize("dtype", ["int32", "float32", "complex128"])
def test_mm_mv_dot_bmm_and_addmm_match_pytorch(function, dtype):
    assert_matches_torch(function, *make_random_array(np.random.default_rng(0), (2, 3, 3), dtype))


@pytest.mark.parametrize(("beta", "alpha"), [(1, 1), (0, 2), (0.5, 0)])
def test_addmm_derivatives_match_pytorch(beta, alpha):
    rng = np.random.default_rng(0)
    arrays = [make_random_array(rng, shape, "float64") for shape in [(2,), (3, 4), (4, 2)]]
    assert_matches_torch(
        make_derivative_function(lambda library, *operands: library.addmm(*operands, beta=beta, alpha=alpha)), *arrays
    )


def test_addmm_ignores_a_term_whose_scale_is_zero():
    ones, nans = np.ones((2, 2)), np.full((2, 2), math.nan)
    assert_matches_torch(
        lambda library, x, nan: [library.addmm(nan, x, x, beta=0), library.addmm(x, nan, x, alpha=0)], ones, nans
    )


def test_addmm_rounds_half_precision_once():
    assert_matches_torch(lambda library, x: library.addmm(x, x, x, alpha=1e-3), np.full((2, 2), 300, "float16"))


def test_mm_out_may_alias_an_operand():
    array = np.arange(9.0).reshape(3, 3)
    x = ctensor.tensor(array)
    assert ctensor.mm(x, x, out=x).tolist() == (array @ array).tolist()


def test_matmul_accepts_ndarray_operands():
    array = np.arange(4.0).reshape(2, 2)
    for result in (array @ wrap_array(array), wrap_array(array) @ array):
        assert isinstance(result, ctensor.Tensor)
        assert result.tolist() == (array @ array).tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda library: library.ones(2, 3) @ library.ones(2, 3),
        lambda library: library.ones(2, 3, 3) @ library.ones(4, 3, 3),
        lambda library: library.ones(2) @ library.tensor(1.0),
        lambda library: library.ones(2) @ 2,
        lambda library: library.ones(2) @ library.ones(2).double(),
        lambda library: library.ones(2, 2).bool() @ library.ones(2, 2).bool(),
        lambda library: library.ones(2).mm(library.ones(2, 2)),
        lambda library: library.ones(1, 2, 2).bmm(library.ones(3, 2, 2)),
        lambda library: library.ones(2, 2).dot(library.ones(2)),
        lambda library: library.addr(library.ones(1, 1).long(), library.arange(1), library.arange(1), beta=1.5),
        lambda library: library.addmm(library.ones(3), *library.ones(2, 2, 2)),
        lambda library: library.addmm(library.ones(2).double(), *library.ones(2, 2, 2)),
        lambda library: library.addmm(*library.ones(3, 2, 2), alpha=library.tensor(2.0, requires_grad=True)),
    ],
)
def test_matmul_operators_reject_invalid_input(function):
    assert_both_raise(function)
