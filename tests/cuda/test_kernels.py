"""Sizes and layouts on both sides of the kernels' thresholds, and numerical edge cases."""

import math

import numpy as np
import pytest

import ctensor
from tests.cuda.support import HAS_GPU, requires_gpu
from tests.support.layouts import (
    get_edge_values,
    make_broadcastable_shape,
    make_random_shape,
    randomize_layout,
    wrap_array,
)
from tests.support.reference import ALL_DTYPES, make_random_array, make_tensor, to_numpy

MAX_NUMEL = 3_000_000 if HAS_GPU else 30_000
parametrize_seeds = pytest.mark.parametrize("seed", range(12))


def copy_to_gpu_with_layout(tensor):
    """Copy `tensor` to the GPU with the same strides and storage offset."""
    base = ctensor.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).cuda()
    return base.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def assert_matches_cpu(function, *tensors, tolerance=0):
    actual, expected = function(*map(copy_to_gpu_with_layout, tensors)), function(*tensors)
    for actual_tensor, expected_tensor in (
        zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
    ):
        assert (actual_tensor.dtype, actual_tensor.shape, actual_tensor.is_cuda) == (
            expected_tensor.dtype,
            expected_tensor.shape,
            True,
        )
        if tolerance:
            np.testing.assert_allclose(
                to_numpy(actual_tensor), to_numpy(expected_tensor), rtol=tolerance, atol=tolerance
            )
        else:
            np.testing.assert_array_equal(to_numpy(actual_tensor), to_numpy(expected_tensor))


def make_strided_tensor(rng, shape, dtype):
    return wrap_array(randomize_layout(rng, make_random_array(rng, shape, dtype)))


@parametrize_seeds
def test_pointwise_matches_cpu_in_random_layouts(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = make_random_shape(rng, MAX_NUMEL), ["float32", "bfloat16", "int8"][seed % 3]
    a, b = make_strided_tensor(rng, shape, dtype), make_strided_tensor(rng, make_broadcastable_shape(rng, shape), dtype)
    assert_matches_cpu(lambda a, b: (a + b, a + 3, a.contiguous(), a.add_(b)), a, b)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "complex128"])
def test_vector_loads_match_cpu_at_every_alignment(dtype):
    base = make_tensor(ctensor, make_random_array(np.random.default_rng(0), (4200,), dtype))
    for start in range(9):
        assert_matches_cpu(
            lambda x, offset=start: (
                x[offset : offset + 4097] + x[8:4105],
                x[offset:].clone(),
                x.clone()[offset:].add_(1),
            ),
            base,
        )


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_vectorized_broadcast_matches_cpu_at_every_row_alignment(dtype):
    base = make_tensor(ctensor, make_random_array(np.random.default_rng(0), (5, 9, 72), dtype))
    for start, stop, row_length in [(0, 64, 72), (8, 72, 72), (1, 65, 72), (0, 60, 72), (0, 64, 66), (0, 64, 68)]:
        x = base.as_strided((5, 9, row_length), (9 * row_length, row_length, 1))[..., start:stop]
        assert_matches_cpu(lambda x: (x + x[0, 0], x * x[:, :, :1], x - x[:, :1], x + 2, x.contiguous()), x)


def test_high_rank_tensor_matches_cpu():
    x = ctensor.arange(2.0**10).view([2] * 10).permute(*range(0, 10, 2), *range(1, 10, 2)).permute(*range(9, -1, -1))
    assert_matches_cpu(lambda x: (x.contiguous(), x.sum((0, 2, 4, 7))), x)


@parametrize_seeds
def test_reductions_match_cpu_in_random_layouts(seed):
    rng = np.random.default_rng(seed)
    shape = make_random_shape(rng, MAX_NUMEL)
    dims, dim = [index for index in range(len(shape)) if rng.random() < 0.6] or None, int(rng.integers(len(shape)))
    assert_matches_cpu(
        lambda x: (x.sum(dims), x.amax(dim), x.argmin(dim), x.cumsum(dim)), make_strided_tensor(rng, shape, "int64")
    )
    assert_matches_cpu(
        lambda x: (x.var(dims, correction=0), x.softmax(dim)),
        make_strided_tensor(rng, shape, "float32"),
        tolerance=1e-4,
    )


@pytest.mark.parametrize("shape", [(70001,), (20011, 3), (3, 20011), (40, 4000)])
def test_split_reductions_match_cpu(shape):
    x = ctensor.randn(shape) + 1000
    for dim in range(len(shape)):
        assert_matches_cpu(
            lambda x, reduced_dim=dim: (
                x.sum(reduced_dim),
                x.var(reduced_dim),
                x.argmax(reduced_dim),
                x.cumsum(reduced_dim),
            ),
            x,
            tolerance=1e-5,
        )


@pytest.mark.parametrize("dtype", ["int8", "int64", "bfloat16", "float32", "complex64"])
def test_index_add_accumulates_duplicate_indices(dtype):
    index = ctensor.randint(0, 37, (3001,))
    target = make_tensor(ctensor, np.zeros(37)).to(getattr(ctensor, dtype))
    assert_matches_cpu(lambda out, index: out.index_add(0, index, out.new_ones(3001)), target, index)


@pytest.mark.parametrize("dtype", ["int32", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"])
def test_matmul_matches_cpu_in_every_layout(dtype):
    rng = np.random.default_rng(1)
    for _ in range(25):
        m, k, n = map(int, rng.choice([1, 2, 7, 16], 3))
        left_shape, right_shape = (
            [*make_broadcastable_shape(rng, (2, 3))[rng.integers(3) :], *matrix_shape]
            for matrix_shape in ((m, k), (k, n))
        )
        operands = [
            wrap_array(
                randomize_layout(
                    rng, make_random_array(rng, shape, "int8").astype(make_random_array(rng, (), dtype).dtype)
                )
            )
            for shape in (left_shape, right_shape)
        ]
        assert_matches_cpu(ctensor.matmul, *operands, tolerance=1e-6 if "complex" in dtype else 0)


@pytest.mark.parametrize("dtype_name", ["int8", "int32", "int64"])
@pytest.mark.parametrize(
    ("batch_shape", "m", "k", "n"),
    [
        ((), 1, 5000, 1),
        ((), 3, 257, 2),
        ((2, 3), 2, 700, 5),
        ((), 40, 300, 1),
        ((), 1, 300, 40),
        ((2,), 70, 19, 65),
        ((), 17, 200, 16),
    ],
)
def test_integer_matmul_split_along_k_matches_numpy(dtype_name, batch_shape, m, k, n):
    rng = np.random.default_rng(0)
    left, right = (
        rng.choice(get_edge_values(dtype_name), shape) for shape in [(*batch_shape, m, k), (*batch_shape, k, n)]
    )
    np.testing.assert_array_equal(
        (wrap_array(left).cuda() @ wrap_array(right).cuda()).numpy(), left @ right, strict=True
    )


def test_variance_overflows_to_infinity():
    x = ctensor.tensor([[1e200, -1e200, 3e200], [1, math.inf, 2]], dtype=ctensor.float64, device="cuda")
    np.testing.assert_array_equal(x.var(1).numpy(), [math.inf, math.nan])


def test_matmul_keeps_float32_precision():
    """TF32 has 10 mantissa bits, so a TF32 matmul would round 1 + 2**-20 to 1."""
    x = ctensor.full((128, 128), 1 + 2.0**-20, device="cuda")
    assert ctensor.equal(x @ ctensor.eye(128, device="cuda"), x)


def test_bmm_matches_cpu_beyond_cublas_batch_limit():
    assert_matches_cpu(ctensor.bmm, ctensor.randn(70000, 1, 2), ctensor.randn(70000, 2, 1), tolerance=1e-5)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_casts_match_cpu_on_edge_values(dtype):
    source = make_tensor(ctensor, get_edge_values("float32"))
    source = source[source.abs() < 2.0**63] if dtype == "uint64" else source  # larger values are platform-dependent
    assert_matches_cpu(lambda x: (converted := x.to(getattr(ctensor, dtype)), converted.to(ctensor.complex64)), source)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
@pytest.mark.parametrize("name", ["mul", "floor_divide", "remainder", "maximum"])
def test_arithmetic_matches_cpu_on_edge_values(name, dtype):
    x = make_tensor(ctensor, get_edge_values(dtype))
    assert_matches_cpu(getattr(ctensor, name), x[:, None], x if x.is_floating_point() else x[x != 0])


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "sin", "tan", "tanh", "asin", "acos", "acosh", "atanh"])
def test_complex_functions_match_cpu_on_branch_cuts(name):
    component_values = ctensor.tensor([-30, -2, -0.5, -0.0, 0.0, 0.5, 2, 30], dtype=ctensor.float64)
    assert_matches_cpu(
        getattr(ctensor, name), ctensor.complex(component_values[:, None], component_values), tolerance=1e-12
    )


def test_index_assignment_matches_cpu():
    def assign_by_index(x, index):
        x = x.clone()
        x[index] = 7
        x[:, index.cpu()] = ctensor.tensor(2.0)
        x[x < 0] = x[x < 0] * 2
        x[1, ::2] = [1, 2, 3]
        return x, x[index.cpu()], x[ctensor.tensor(1)]

    assert_matches_cpu(assign_by_index, ctensor.randn(5, 6), ctensor.tensor([3, -1]))


@pytest.mark.parametrize("dtype", [ctensor.float32, ctensor.float64])
def test_complex_scatter_does_not_tear_elements(dtype):
    component_values = ctensor.arange(MAX_NUMEL, dtype=dtype, device="cuda")
    values = ctensor.complex(component_values, component_values)
    target = values.new_zeros(7)
    target[component_values.long() % 7] = values
    assert ctensor.equal(target.real, target.imag)
    assert (target.real % 7).tolist() == list(range(7))


@requires_gpu
@pytest.mark.exclusive_gpu
def test_kernels_support_more_than_2_to_32_elements():
    numel = 2**32 + 5
    if ctensor.cuda.mem_get_info()[0] < 3 * numel:
        pytest.skip("requires 13 GB of free GPU memory")
    x = ctensor.ones(numel, dtype=ctensor.uint8, device="cuda")
    x[-1] = 3
    assert x[5:].view(2**16, -1)[:, -8:].sum(1)[-2:].tolist() == [
        8,
        10,
    ]  # the view has few elements, but needs 64-bit offsets
    x += 1
    assert (x.sum().item(), x.argmax().item()) == (2 * numel + 2, numel - 1)
    matrix = x[5:].view(2**16, -1)
    assert (matrix + matrix[0])[-1, -2:].tolist() == [4, 6]
    assert matrix.T.contiguous()[-2:, -1].tolist() == [2, 4]
    assert matrix.sum(0)[-2:].tolist() == [2**17, 2**17 + 2]
    assert x.cumsum(0, dtype=ctensor.uint8)[-2:].tolist() == [8, 12]
    assert x[ctensor.tensor([numel - 1, 0], device="cuda")].tolist() == [4, 2]
