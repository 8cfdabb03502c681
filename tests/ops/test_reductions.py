"""Reductions, scans and softmax."""

import itertools
import math

import numpy as np
import pytest

import ctensor
from tests.ops.helpers import make_derivative_function
from tests.support.layouts import get_edge_values, make_random_shape, randomize_layout, wrap_array
from tests.support.reference import (
    ALL_DTYPES,
    COMPLEX_DTYPES,
    FLOAT_DTYPES,
    TORCH_DTYPES,
    assert_both_raise,
    assert_matches_torch,
    make_random_array,
    to_numpy,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

REAL_DTYPES = [dtype for dtype in TORCH_DTYPES if dtype not in COMPLEX_DTYPES]
SUPPORTED_DTYPES = (
    dict.fromkeys(["sum", "prod", "all", "any", "cumsum", "logsumexp"], TORCH_DTYPES)
    | dict.fromkeys(["mean", "var", "std"], FLOAT_DTYPES + COMPLEX_DTYPES)
    | dict.fromkeys(["amax", "amin", "max", "min"], REAL_DTYPES)
    | dict.fromkeys(["argmax", "argmin"], REAL_DTYPES[1:])
    | dict.fromkeys(["softmax", "log_softmax"], FLOAT_DTYPES)
)
SHAPE_PRESERVING_OPERATORS = ["cumsum", "softmax", "log_softmax"]
MULTI_DIM_OPERATORS = ["sum", "all", "any", "logsumexp", "mean", "var", "std", "amax", "amin"]


def make_reduction_calls(name):
    options = [{"dim": 0}, {"dim": 1}, {"dim": -1}]
    if name not in SHAPE_PRESERVING_OPERATORS:
        options += [{"dim": 1, "keepdim": True}] + [{}] * (name != "logsumexp")
    if name in MULTI_DIM_OPERATORS:
        options += [{"dim": (2, 0)}, {"dim": [0, 1], "keepdim": True}]
    return [lambda library, x, kwargs=kwargs: getattr(library, name)(x, **kwargs) for kwargs in options]


@pytest.mark.parametrize("name", SUPPORTED_DTYPES)
def test_reduction_matches_pytorch_for_every_dtype_and_dim(name):
    rng = np.random.default_rng(0)
    for dtype, function in itertools.product(SUPPORTED_DTYPES[name], make_reduction_calls(name)):
        assert_matches_torch(
            function, make_random_array(rng, (3, 2, 4), dtype), tolerance=1e-5 if "int" in dtype else None
        )


@pytest.mark.parametrize("name", SUPPORTED_DTYPES)
@pytest.mark.each_instruction_set
def test_reduction_matches_pytorch_for_special_values(name):
    special_values = [np.nan, np.inf, -np.inf, -0.0, 1.0]
    array = np.array(list(itertools.product(special_values, repeat=3)), "float32")
    assert_matches_torch(lambda library, x: [getattr(x, name)(1), getattr(x.T.contiguous(), name)(0)], array)


@pytest.mark.parametrize("name", SUPPORTED_DTYPES)
def test_reduction_matches_pytorch_for_empty_and_0d_input(name):
    assert_matches_torch(lambda library: [getattr(library.ones(0, 3), name)(1), getattr(library.tensor(2.0), name)(0)])
    if "max" in name.replace("softmax", "") or "min" in name:
        assert_both_raise(lambda library: getattr(library.ones(0, 3), name)(0))
    else:
        assert_matches_torch(lambda library: getattr(library.ones(0, 3), name)(0))


@pytest.mark.parametrize("name", SUPPORTED_DTYPES)
def test_reduction_writes_to_out(name):
    def compute_results(library, x):
        def make_empty(like):
            return like.new_empty(0)

        result = getattr(library, name)(x, 1)
        out = tuple(map(make_empty, result)) if isinstance(result, tuple) else make_empty(result)
        getattr(library, name)(x, 1, out=out)
        return out

    assert_matches_torch(compute_results, make_random_array(np.random.default_rng(0), (3, 4)))


@pytest.mark.parametrize("name", [name for name in SUPPORTED_DTYPES if name not in ("all", "any", "argmax", "argmin")])
def test_reduction_derivatives_match_pytorch(name):
    rng = np.random.default_rng(0)
    arrays = [
        make_random_array(rng, (3, 2, 4), dtype)
        for dtype in ("float64", "complex128")
        if dtype in SUPPORTED_DTYPES[name]
    ]
    if name in ("prod", "amax", "amin", "max", "min"):  # add an input with zeros and ties
        arrays.append(rng.integers(0, 4, (3, 2, 4)).astype(float))
    for array, function in itertools.product(arrays, make_reduction_calls(name)):

        def get_first_output(library, x, function=function):
            result = function(library, x)
            return result[0] if isinstance(result, tuple) else result

        assert_matches_torch(make_derivative_function(get_first_output), array, tolerance=1e-8)


@pytest.mark.parametrize(
    "function",
    [
        lambda library, x: [
            x.sum(dtype=library.float64),
            x.sum(0, dtype=library.int8),
            x.prod(1, dtype=library.bool),
            x.sum(dtype=library.cfloat),
        ],
        lambda library, x: [
            x.long().mean(dtype=library.float32),
            x.cumsum(0, dtype=library.int32),
            x.long().softmax(0, library.float64),
        ],
        lambda library, x: [x.var(False), x.std(0, False, True), x.var(1, correction=2.5), x.var(0, correction=9)],
        lambda library, x: [x.sum(()), x.all(()), x.sum(axis=1, keepdims=True), x.argmax(keepdim=True)],
        lambda library, x: [x.sum_to_size(4), x.sum_to_size(3, 1), x.sum_to_size(()), x.sum_to_size(3, 4)],
        lambda library, x: [x.max(x[0]), library.min(x, other=x[0]), x.max(0).values, x.min(1).indices],
        lambda library, x: [x.cumsum_(1), x, x.int().cumsum_(0)],
        lambda library, x: [(x * 1e4).softmax(0), (x * 1e4).log_softmax(1), (x * 1e4).logsumexp(1)],
    ],
)
def test_reduction_options_match_pytorch(function):
    assert_matches_torch(function, 3 * make_random_array(np.random.default_rng(0), (3, 4)))


@pytest.mark.parametrize(
    "function",
    [
        lambda library: library.ones(2).sum(1),
        lambda library: library.ones(2, 2).sum((0, -2)),
        lambda library: library.ones(2, 2).sum(True),
        lambda library: library.ones(2, 2).any(True),
        lambda library: library.ones(2, 2).argmax(True),
        lambda library: library.ones(2).long().mean(),
        lambda library: library.ones(2).long().var(),
        lambda library: library.ones(2).long().softmax(0),
        lambda library: library.ones(2).cfloat().amax(),
        lambda library: library.ones(0).max(),
        lambda library: library.ones(2).max(library.ones(2), keepdim=True),
        lambda library: library.ones(2).max(other=library.ones(2), dim=0),
        lambda library: library.ones(2).var(0, "no"),
        lambda library: library.ones(2).var(unbiased=True, correction=1),
        lambda library: library.ones(2).long().cumsum_(0, dtype=library.float32),
        lambda library: library.ones(2, 3).sum_to_size(2),
    ],
)
def test_reductions_reject_invalid_input(function):
    assert_both_raise(function)


@pytest.mark.parametrize(
    "make_indices", [lambda: ctensor.zeros(1, dtype=ctensor.int64).expand(3), lambda: wrap_array(np.zeros(1, np.int64))]
)
def test_invalid_second_out_leaves_the_first_unchanged(make_indices):
    values_out = ctensor.zeros(3)
    with pytest.raises(RuntimeError):
        ctensor.max(ctensor.ones(3, 2), 1, out=(values_out, make_indices()))
    assert values_out.tolist() == [0, 0, 0]


def test_reductions_accept_calls_unsupported_by_pytorch():
    x = ctensor.tensor([[1, 2], [3, 4]])
    assert x.prod((0, 1)).item() == 24
    assert (x > 2).argmax().item() == 2
    assert ctensor.argmax(x, 0, out=ctensor.empty(2)).tolist() == [1.0, 1.0]


@pytest.mark.parametrize("seed", range(90))
@pytest.mark.each_instruction_set
def test_reductions_match_numpy_for_any_layout(seed):
    rng = np.random.default_rng(seed)
    dtype = ALL_DTYPES[seed % len(ALL_DTYPES)]
    shape = make_random_shape(rng, rng.choice([100, 5_000, 300_000]))
    array = rng.integers(0, 120, shape).astype(make_random_array(rng, 1, dtype).dtype)
    if dtype in FLOAT_DTYPES and rng.random() < 0.5:
        array.flat[rng.integers(array.size, size=2)] = np.nan
    array = randomize_layout(rng, array)
    if rng.random() < 0.2:
        array = np.broadcast_to(array[(slice(None),) * rng.integers(len(shape)) + (slice(1),)], shape)
    x, upcast_array = wrap_array(array), array.astype(complex if dtype in COMPLEX_DTYPES else float)
    dims = tuple(int(d) for d in rng.permutation(len(shape))[: rng.integers(len(shape)) + 1])

    def assert_close(actual, expected):
        actual = to_numpy(actual)
        expected = np.asarray(expected).astype(actual.dtype)
        tolerance = {"bfloat16": 1e-2, "float16": 1e-3}.get(dtype, 1e-6) if actual.dtype.kind in "fc" else 0
        np.testing.assert_allclose(actual, expected, tolerance, strict=True, err_msg=f"{shape} {array.strides} {dims}")

    assert_close(x.sum(dims), upcast_array.sum(dims))
    assert_close(x.cumsum(dims[0]), upcast_array.cumsum(dims[0]))
    assert_close(x.all(dims), upcast_array.all(dims))
    assert_close(x.any(dims), upcast_array.any(dims))
    if dtype in FLOAT_DTYPES + COMPLEX_DTYPES:
        assert_close(x.mean(dims), upcast_array.mean(dims))
        assert_close(x.var(dims, correction=0), upcast_array.var(dims))
    if dtype in FLOAT_DTYPES:
        powers = np.exp(upcast_array / 16)
        assert_close((x.double() / 16).softmax(dims[0]), powers / powers.sum(dims[0], keepdims=True))
    if dtype not in COMPLEX_DTYPES:
        for name in ("max", "min"):
            assert_close(getattr(x, f"a{name}")(dims), getattr(upcast_array, name)(dims))
            assert_close(getattr(x, name)(dims[0]).values, getattr(upcast_array, name)(dims[0]))
            for dim in (dims[0], None):
                assert_close(getattr(x, f"arg{name}")(dim), getattr(upcast_array, f"arg{name}")(dim))


@pytest.mark.parametrize("dtype", [dtype for dtype in ALL_DTYPES if "int" in dtype])
def test_reductions_match_numpy_for_extreme_integers(dtype):
    array = np.random.default_rng(0).choice(get_edge_values(dtype), (70, 130))
    accumulator_dtype = "uint64" if dtype == "uint64" else "int64"
    for dim, x in itertools.product((0, 1), (array, array | 1)):
        for name in ("sum", "prod", "cumsum"):
            expected = getattr(x, name)(dim, dtype=accumulator_dtype)
            np.testing.assert_array_equal(getattr(wrap_array(x), name)(dim).numpy(), expected, strict=True)
        for name in ("amax", "amin", "argmax", "argmin"):
            np.testing.assert_array_equal(getattr(wrap_array(x), name)(dim).numpy(), getattr(np, name)(x, dim))


@pytest.mark.parametrize("shape", [(2_000_000,), (700_000, 3), (3, 700_000), (50_000, 40), (300, 5, 1000)])
def test_sums_and_variances_are_accurate_along_every_axis(shape):
    array = 1000.1 + np.random.default_rng(0).random(shape, np.float32)
    float64_array = array.astype(float)
    for dims in [*range(len(shape)), tuple({0, len(shape) - 1})]:
        for name in ("sum", "mean"):
            np.testing.assert_allclose(
                getattr(wrap_array(array), name)(dims).numpy(), getattr(float64_array, name)(dims), 5e-7
            )
        np.testing.assert_allclose(wrap_array(array).var(dims).numpy(), float64_array.var(dims, ddof=1), 2e-7)
    np.testing.assert_allclose(wrap_array(array).cumsum(0).numpy(), float64_array.cumsum(0), 2e-7)


@pytest.mark.parametrize("shape", [(1_000_000, 1), (100_000, 9)])
def test_constant_input_accumulates_no_rounding_error(shape):
    for dtype in ("float32", "float64"):
        x = wrap_array(np.full(shape, 0.1, dtype))
        np.testing.assert_allclose(x.mean(0).numpy(), x[0].numpy(), 32 * np.finfo(dtype).eps)
        assert x.var(0).tolist() == [0] * shape[1]


def test_half_precision_accumulates_in_float32():
    for dtype in (ctensor.float16, ctensor.bfloat16):
        assert ctensor.ones(1 << 15, 2, dtype=dtype).sum(0).tolist() == [1 << 15] * 2
        assert ctensor.full((100_000,), 4096, dtype=dtype).mean().item() == 4096


def test_reductions_support_64_dimensions():
    array = np.arange(1 << 10).reshape((2,) * 10 + (1,) * 54).T
    dims = tuple(range(1, 64, 2))
    assert wrap_array(array).sum(dims).flatten().tolist() == array.sum(dims).ravel().tolist()
    assert wrap_array(array).amax().item() == math.prod(array.shape) - 1


def test_nanmean_gradient_is_zero_for_all_nan_row():
    x = ctensor.tensor([[np.nan, np.nan], [1, np.nan]], requires_grad=True)
    x.nanmean(1).sum().backward()
    assert x.grad.tolist() == [[0, 0], [1, 0]]
