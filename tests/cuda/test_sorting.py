"""Sorting and selection, on both sides of each kernel's thresholds, compared with the CPU's stable sort."""

import math

import numpy as np
import pytest

import ctensor
from ctensor._ops.sorting.sort import sort_values
from tests.cuda.support import HAS_GPU
from tests.support.layouts import get_edge_values
from tests.support.reference import make_tensor

LONG_LENGTH = 3_000_001 if HAS_GPU else 66_001  # its counts need a scan, and its selection several blocks


def make_values(shape, dtype="float32", seed=0):
    """Return random values, of which a third are ties at zeros of both signs, NaN, infinities and the limits."""
    rng = np.random.default_rng(seed)
    values = make_tensor(ctensor, rng.normal(0, 40, shape)).to(getattr(ctensor, dtype))
    edge_values = make_tensor(ctensor, rng.choice(get_edge_values("float32" if dtype == "bfloat16" else dtype), shape))
    return values.where(make_tensor(ctensor, rng.random(shape) < 0.67), edge_values.to(values.dtype))


def assert_same_bits(function, *tensors):
    for actual, expected in zip(function(*(x.cuda() for x in tensors)), function(*tensors), strict=True):
        assert (actual.dtype, actual.shape, actual.is_cuda) == (expected.dtype, expected.shape, True)
        actual_bytes, expected_bytes = (x.cpu().reshape(-1).view(ctensor.uint8).numpy() for x in (actual, expected))
        np.testing.assert_array_equal(actual_bytes, expected_bytes)


@pytest.mark.parametrize("shape", [(), (700, 1), (300, 3), (70, 16), (70, 17), (9, 512), (5, 513), (2, 1024), (8192,)])
def test_sort_of_short_rows_is_stable(shape):
    assert_same_bits(lambda x: (*x.sort(), *x.sort(descending=True), *x.sort(0)), make_values(shape))


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float16", "int64", "float64"])
def test_sort_of_short_rows_orders_each_key_width(dtype):
    assert_same_bits(lambda x: (*x.sort(), *x.view(-1, 7).sort(descending=True)), make_values((2, 1050), dtype))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 8193), "float32"), ((8200,), "float64"), ((2, 2 * LONG_LENGTH), "int8"), ((9000,), "int64")],
)
def test_sort_of_long_rows_is_stable(shape, dtype):
    assert_same_bits(lambda x: x.sort(descending=dtype == "float32"), make_values(shape, dtype))


@pytest.mark.parametrize(("low", "high"), [(7, 8), (-3, 3), (255, 513), (-(2**40) - 70000, -(2**40))])
def test_sort_of_integers_in_narrow_range_skips_no_digit(low, high):
    x = make_tensor(ctensor, np.random.default_rng(0).integers(low, high, 8200))
    assert_same_bits(lambda x: (*x.sort(descending=low < 0), sort_values(x)), x)


@pytest.mark.parametrize(("shape", "k"), [((3, 900), 5), ((3, 1025), 1), ((2, 5000), 700), ((LONG_LENGTH,), 50)])
def test_topk_and_kthvalue_break_ties_by_index(shape, k):
    x = make_values(shape)
    assert_same_bits(lambda x: (*x.topk(k), *x.topk(k, largest=False), *x.kthvalue(shape[-1] // 2)), x)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_topk_of_many_elements_is_sorted(dtype):
    assert_same_bits(lambda x: x.topk(8200), make_values((9000,), dtype))


@pytest.mark.parametrize("length", [1, 6, 1500, LONG_LENGTH])
def test_median_handles_nan_in_each_row(length):
    x = make_tensor(ctensor, np.random.default_rng(0).normal(size=(3, length))).float()
    x[1, 1::3], x[2] = math.nan, math.nan
    assert_same_bits(lambda x: (*x.median(1), *x.nanmedian(1, keepdim=True), x[0].median(), x[1].nanmedian()), x)


@pytest.mark.parametrize("length", [5, 1500])
@pytest.mark.parametrize("q", [0.3, [0.0, 1.0], [0.1, 0.5, 0.9]])
def test_quantile_and_its_gradient_match_cpu(length, q):
    x = make_tensor(ctensor, np.random.default_rng(0).normal(size=(3, length))).float()
    x[1, 1::3] = math.nan
    results = []
    for source in (x.clone().requires_grad_(), x.cuda().requires_grad_()):
        quantiles = q if isinstance(q, float) else source.new_tensor(q)
        result = source.nanquantile(quantiles, 1)
        gradient = ctensor.autograd.grad(result.sum(), source)[0]
        results.append([result, gradient, source.quantile(quantiles, 1, interpolation="nearest")])
    ctensor.testing.assert_close(*results, equal_nan=True, check_device=False)


def test_operators_on_top_of_sort_match_cpu():
    x = make_tensor(ctensor, np.random.default_rng(0).integers(-50, 50, 8200))
    assert_same_bits(lambda x: x.unique(return_inverse=True, return_counts=True), x)
    assert_same_bits(lambda x: x.unique(return_inverse=True, return_counts=True), x[:300] << 20)
    assert_same_bits(lambda x: (*(x // 30).unique_consecutive(return_counts=True), *x[:90].view(3, -1).mode()), x)
    assert ctensor.randperm(1000, device="cuda").sort().values.tolist() == list(range(1000))


@pytest.mark.parametrize("length", [0, 1, 2, 7, 64, 100])
def test_searchsorted_matches_cpu(length):
    rows, values = make_values((2, length)).sort().values, make_values((2, 90), seed=1)
    assert_same_bits(lambda *args: [ctensor.searchsorted(*args, right=right) for right in (False, True)], rows, values)
