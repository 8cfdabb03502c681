"""The pointwise, reduction and scan kernels that large tensors select, on both sides of each threshold."""

import math
import types

import numpy as np
import pytest

import ctensor
from tests.cuda import mock_driver
from tests.cuda.support import HAS_GPU, IS_EXHAUSTIVE, get_script_output, requires_mock_driver
from tests.cuda.test_kernels import assert_matches_cpu


def select_dtypes(names, exhaustive_names):
    """Return dtype names. Each compiles its own kernels, which is slow on the mock driver."""
    return names.split() + exhaustive_names.split() * (IS_EXHAUSTIVE or HAS_GPU)


def make_integers(dtype_name, *shape):
    """Return values whose sums are exact in any order."""
    values = np.random.default_rng(math.prod(shape)).integers(-60, 60, shape)
    return ctensor.from_numpy(values).to(getattr(ctensor, dtype_name))


@pytest.mark.parametrize("dtype_name", ["uint8", "bfloat16", "float32"])
def test_vectors_combine_dense_strided_and_broadcast_inputs(dtype_name):
    def add_views(x):
        dense = x[:, :, :96]
        others = (x[0, 0, :96], x[:, :, :1], x[:, :1, 96:], x[:, :, 1:97], x[:, :, ::2], x[:, ::-1, :95:-1], x[1, 2, 3])
        return (*(dense + other for other in others), others[1] + dense, x[..., :95] + x[..., 2:97])

    assert_matches_cpu(add_views, make_integers(dtype_name, 5, 9, 192))


@pytest.mark.parametrize("dtype_name", ["uint8", "float32"])
def test_last_vector_is_partial(dtype_name):
    """The mock driver aligns the end of an allocation, so only a view has an aligned start and a partial vector."""

    def add_to_prefixes(x):
        for length in (1, 3, 17, 4097, 4111):
            x[:length] += x.flip(0)[:length]
        return x

    assert_matches_cpu(add_to_prefixes, make_integers(dtype_name, 4112))


def test_vectors_convert_between_widths():
    x = make_integers("float32", 70, 72)
    assert_matches_cpu(lambda x: (x[:, :64].bfloat16(), x[:, :64].double(), x > x[0], x.where(x > x[0], x[:, :1])), x)


TRANSPOSED_SHAPES = [(64, 64), (65, 129), (2, 2100), (3, 1500), (1500, 3), (9, 600), (600, 9), (7, 25, 27), (520, 17)]


@pytest.mark.parametrize("dtype_name", ["uint8", "bfloat16", "float32", "float64", "complex128"])
def test_tiles_transpose_every_shape(dtype_name):
    for shape in TRANSPOSED_SHAPES:
        assert_matches_cpu(lambda x: x.mT.contiguous(), make_integers(dtype_name, *shape))


def test_tiles_permute_any_dimension():
    x = make_integers("float32", 2, 33, 3, 41)
    for order in [(0, 2, 3, 1), (3, 2, 0, 1), (0, 3, 2, 1), (3, 0, 1, 2)]:
        assert_matches_cpu(
            lambda x, order=order: (x.permute(order).contiguous(), x[:, ::-1].permute(order).contiguous()), x
        )
    x = make_integers("float32", 24, 2, 2, 2, 2, 2, 24)  # more than SMALL_RANK dimensions
    assert_matches_cpu(lambda x: x.permute(*range(6, -1, -1)).contiguous(), x)


def test_tiles_combine_transposed_dense_and_broadcast_inputs():
    def combine_views(x):
        mask = (x > 0).T
        return (
            x + x.T,
            x.clone().add_(x.T),
            x.addcmul(x.T, x.T[::-1], value=2),
            x.addcmul(x.T, x[:, :1]),
            x.where(mask, x[0]),
        )

    assert_matches_cpu(combine_views, make_integers("float32", 70, 70))


def test_tiles_of_different_wide_dtypes_fit_in_shared_memory():
    operands = [make_integers(name, 70, 70) for name in ("int64", "float64", "complex64")]
    expected = ctensor.addcmul(*[x.T for x in operands], value=2, out=ctensor.empty(70, 70, dtype=ctensor.complex128))
    actual = ctensor.addcmul(*[x.cuda().T for x in operands], value=2, out=ctensor.empty_like(expected, device="cuda"))
    assert actual.cpu().equal(expected)


def test_tiles_add_a_wide_cpu_scalar():
    scalar, x = ctensor.tensor(0.5, dtype=ctensor.float64), make_integers("float32", 70, 70)
    assert_matches_cpu(lambda x: ctensor.add(x.T, scalar, out=ctensor.empty_like(x)), x)


def test_tiles_report_only_real_zero_divisors():
    x = ctensor.arange(1, 4901, device="cuda").view(70, 70)
    assert ctensor.equal((x // x.T).cpu(), x.cpu() // x.cpu().T)
    x[69, 3] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        (x // x.T).cpu()


@pytest.mark.parametrize("dtype_name", select_dtypes("bfloat16 float32", "int8 float64"))
@pytest.mark.parametrize("shape", [(300, 16), (41, 131), (5, 1030), (2, 9001), (700, 8), (70, 200), (4100, 4)])
def test_reductions_of_rows_and_columns_match_cpu(dtype_name, shape):
    def reduce_each_dim(x):
        return tuple(result for dim in (0, 1) for result in (x.sum(dim), *x.max(dim)))

    x = make_integers(dtype_name, *shape)
    assert_matches_cpu(reduce_each_dim, x)
    assert_matches_cpu(reduce_each_dim, x[:, 1:])


@pytest.mark.parametrize("shape", [(6, 5, 14, 12), (6, 5, 13, 13), (90, 2, 32, 32)])
def test_reductions_of_several_dimensions_match_cpu(shape):
    x = make_integers("float32", *shape) + 1000
    assert_matches_cpu(lambda x: (x.var((0, 2, 3)), x.var(1), x.sum((0, 2)), x.view(-1)[3:].std()), x, tolerance=1e-6)


def test_complex_elements_need_only_the_alignment_of_their_parts():
    parts = make_integers("float32", 8400).cuda()
    interface = {"shape": (4199,), "typestr": "<c8", "data": (parts.data_ptr() + 4, False), "version": 2}
    x = ctensor.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
    expected = ctensor.complex(parts[1:-1:2].cpu(), parts[2::2].cpu())
    for function in (
        ctensor.sum,
        ctensor.neg,
        lambda x: x.cumsum(0),
        lambda x: ctensor.stack([x, x], 1),
        lambda x: ctensor.nn.functional.pad(x[None], (2, 3), "reflect"),
    ):
        assert ctensor.equal(function(x).cpu(), function(expected))


def test_arg_reduction_returns_first_extreme_of_unaligned_rows():
    x = ctensor.full((6, 1001), -math.inf)
    x[1, [0, 500]], x[2, [999, 1000]], x[3, [1, 700]], x[4, [600, 1000]], x[4, 2] = 1, 2, math.nan, math.nan, math.inf
    assert x.cuda().argmax(1).tolist() == [0, 0, 999, 1, 600, 0]


@pytest.mark.parametrize("dtype_name", select_dtypes("int8", "bool uint8 int64 float32"))
def test_extrema_of_constant_tensor_are_not_the_identity(dtype_name):
    for x in [make_integers(dtype_name, 60).amin().repeat(37), make_integers(dtype_name, 60).amax().repeat(37)]:
        assert_matches_cpu(lambda x: (x.amin(), x.amax(), x.cummax(0).values, x.cummin(0).values), x)


@pytest.mark.parametrize("dtype_name", select_dtypes("bfloat16 float32", "int64 complex64"))
@pytest.mark.parametrize(
    "shape", [(304, 3), (70, 16), (9, 131), (8, 131), (8, 1030), (2, 4099), (2, 34002), (2, 150, 3)]
)
def test_cumsum_matches_cpu(dtype_name, shape):
    x = make_integers(dtype_name, *shape)
    assert_matches_cpu(lambda x: (x.cumsum(1), x.view(-1)[1:9000].cumsum(0), x[:, 1:].cumsum(1)), x)


@pytest.mark.parametrize("tile_count", [32, 33, 70, *[1058] * (IS_EXHAUSTIVE or HAS_GPU)])
def test_scan_of_long_row_combines_every_level_of_tiles(tile_count):
    x = make_integers("complex128", tile_count * 1024 - 5)
    assert_matches_cpu(lambda x: x.cumsum(0), x)


def test_random_values_do_not_depend_on_alignment():
    x = ctensor.zeros(2, 32, device="cuda")
    for view in (x[0, :23], x[1, 1:24]):
        view.normal_(generator=ctensor.Generator("cuda").manual_seed(1))
    assert x[0].tolist() == x[1].roll(-1).tolist()
    assert x.count_nonzero().item() == 46


def test_other_scans_match_cpu():
    x = make_integers("float32", 140, 140) + ctensor.arange(140) + ctensor.arange(140)[:, None]
    x[100, 7] = math.nan
    signs = make_integers("int64", 11000) | 1
    assert_matches_cpu(lambda x: (*x.cummax(0), *x.cummax(1), *x.view(-1).cummax(0), *x.cummin(1)), x)
    assert_matches_cpu(lambda x: x.cumprod(0), signs)


@requires_mock_driver
@pytest.mark.parametrize(("name", "shape"), [("sum", (30000,)), ("sum", (1024, 96)), ("cumsum", (40000,))])
def test_moderate_reduction_is_one_launch(name, shape):
    x = ctensor.ones(shape, device="cuda")
    launch_count = mock_driver.get_launch_count()
    getattr(x, name)(0)
    assert mock_driver.get_launch_count() == launch_count + 1


@pytest.mark.parametrize("shape", [(3, 70), (9000,), (200, 3)])
def test_logcumsumexp_matches_cpu(shape):
    x = make_integers("float32", *shape) * 20
    x.view(-1)[:2], x.view(-1)[-3] = -math.inf, math.inf
    assert_matches_cpu(lambda x: (x.logcumsumexp(0), x.logcumsumexp(-1)), x, tolerance=1e-6)


@pytest.mark.parametrize("dtype_name", ["uint8", "bfloat16", "float32", "complex128"])
def test_cat_and_stack_match_cpu_in_every_layout(dtype_name):
    def concatenate_views(x):
        views = [x[:, :8, :8], x[:, 1:9, 1:9], x[:, :8, 8:].mT, x[::-1, ::2, ::2], x[0, 0, 0].expand(20, 8, 8)]
        stacks = [ctensor.stack(views, dim) for dim in range(4)]
        mixed = ctensor.cat([x, x[:, :0], x.new_zeros(0), x[:, :3] == 0, x[:, 5:]], 1)
        return (*stacks, mixed, ctensor.cat([x.view(4, 5, 4, 4, 4, 4)[:, :, :3, :3, :3, :3]] * 2, 1))

    assert_matches_cpu(concatenate_views, make_integers(dtype_name, 20, 16, 16))


@requires_mock_driver
@pytest.mark.parametrize(("tensor_count", "expected_count"), [(3, 1), (32, 1), (256, 1), (600, 3)])
def test_stack_copies_many_tensors_in_one_launch(tensor_count, expected_count):
    x = make_integers("float32", tensor_count, 3).cuda()
    launch_count = mock_driver.get_launch_count()
    result = ctensor.stack(x.unbind(), 1)
    assert mock_driver.get_launch_count() == launch_count + expected_count
    assert ctensor.equal(result.cpu(), x.cpu().T)


OVERFLOW_SCRIPT = """
import numpy as np
from tests.cuda import mock_driver
mock_driver.build.KERNEL_FLAGS.append("-fsanitize=signed-integer-overflow")  # which makes an overflow trap
names = "add mul gcd lcm fmod floor_divide"
functions = {name: getattr(ctensor, name) for name in names.split()} | {
    "pow": lambda a, b: a.pow(b.clamp(0, 70)), "neg": lambda a, b: (-a).abs(), "matmul": lambda a, b: b @ b,
    "prod": lambda a, b: b.prod(), "cumsum": lambda a, b: b.cumsum(0, dtype=b.dtype),
}
for dtype_name in DTYPE_NAMES:
    limits = np.iinfo(dtype_name)
    x = ctensor.from_numpy(np.array([limits.min, limits.min + 1, -1, 3, limits.max // 2 + 1, limits.max], dtype_name))
    for name, function in functions.items():
        assert ctensor.equal(function(x[:, None], x), function(x.cuda()[:, None], x.cuda()).cpu()), (name, dtype_name)
"""


def test_signed_arithmetic_wraps_without_undefined_overflow():
    get_script_output(f"DTYPE_NAMES = {['int16', 'int32', 'int64'] if IS_EXHAUSTIVE else ['int64']}{OVERFLOW_SCRIPT}")
