"""Bounds on the temporary memory of operators, and their results at input sizes that trigger chunking."""

import itertools
import threading

import numpy as np
import pytest
import torch

import ctensor
from ctensor._ops.chunking import CHUNK_SIZE
from tests.support.memory import measure_reserved_bytes
from tests.support.reference import assert_results_close, make_random_array, make_tensor, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
NUMEL = 8_000_000


@pytest.fixture(scope="module")
def random_bytes():
    return ctensor.from_numpy(np.random.default_rng(0).integers(0, 200, NUMEL, np.uint8))


@pytest.mark.parametrize(
    ("dtype", "expression", "bytes_per_element"),
    [
        ("uint8", "x.random_(9)", 0),
        ("uint8", "x[::2].random_(9)", 0),
        ("uint8", "ctensor.randint_like(x, 9)", 1),
        ("bool", "x.bernoulli_(0.5)", 0),
        ("uint8", "x.geometric_(0.5)", 0),
        ("float16", "x.fill_(0.5).bernoulli()", 2),
        ("float16", "x.uniform_()", 0),
        ("bfloat16", "x.normal_()", 0),
        ("float16", "x.exponential_()", 0),
        ("uint8", "x.cumsum(0)", 8),
        ("uint8", "x.cumsum(0, dtype=x.dtype)", 1),
        ("bfloat16", "x.view(1000, -1).cumprod(0)", 2),
        ("uint8", "x.cummax(0)", 11),
        ("uint8", "x.median()", 0),
        ("float32", "x.median()", 2),
        ("float16", "x.kthvalue(12345)", 0),
        ("uint8", "x.topk(5)", 0),
        ("float32", "x.topk(5000)", 0),
        ("uint8", "x.sort()", 9),
        ("uint8", "x.mode()", 2),
        ("uint8", "x.view(1000, -1).mode(0)", 0),
        ("uint8", "x.unique_consecutive()", 3),
        ("uint8", "x.unique(return_inverse=True)", 9),
        ("float16", "x.unique(return_counts=True)", 8),
        ("float16", "x.erfinv()", 5),
        ("float16", "x.frexp()", 12),
        ("float16", "x.logaddexp2(x)", 3),
        ("float16", "x.histc(10)", 0),
        ("float16", "x.norm(3)", 0),
        ("bfloat16", "x.view(1000, -1).logsumexp(1)", 0),
        ("float16", "ctensor.nn.functional.dropout(x)", 3),
        ("uint8", "x.dot(x)", 0),
        ("uint8", "x[x > 9]", 2),
        ("uint8", "x.__setitem__(x > 9, 0)", 1),
        ("uint8", "ctensor.linspace(0, 9, len(x), dtype=x.dtype)", 1),
        ("uint8", "x.masked_scatter_(x > 9, x)", 3),
        ("uint8", "ctensor.isin(x, x[:9])", 1),
        ("uint8", "ctensor.trapezoid(x)", 0),
        ("uint8", "ctensor.searchsorted(x, 3)", 0),
        ("uint8", "ctensor.searchsorted(x, 300)", 0),
        ("int32", "ctensor.bucketize(2.5, x)", 0),
        ("bfloat16", "ctensor.searchsorted(x, 2.5)", 0),
        ("float32", "ctensor.searchsorted(x, ctensor.ones(9).double())", 0),
        ("float32", "ctensor.searchsorted(x[::2], 2.5)", 0),
    ],
)
def test_operator_memory_usage_is_bounded(random_bytes, dtype, expression, bytes_per_element):
    variables = {"ctensor": ctensor, "x": random_bytes.to(getattr(ctensor, dtype), copy=True)}
    assert measure_reserved_bytes(lambda: eval(expression, variables)) < (bytes_per_element + 0.9) * NUMEL


RANDOM_FILLS = {
    "random": ("uint8", lambda x: x.random_(3, 200)),
    "random_full_range": ("int32", lambda x: x.random_()),
    "bernoulli": ("bool", lambda x: x.bernoulli_(x.new_ones(x.shape, dtype=float).cumsum(-1) / x.shape[-1])),
    "bernoulli_of_itself": ("float16", lambda x: x.uniform_().bernoulli_(x)),
    "uniform": ("bfloat16", lambda x: x.uniform_(-1, 3)),
    "normal": ("float16", lambda x: x.normal_()),
    "geometric": ("int16", lambda x: x.geometric_(0.2)),
    "exponential": ("float32", lambda x: x.exponential_()),
    "cauchy": ("float32", lambda x: x.cauchy_()),
    "log_normal": ("float32", lambda x: x.log_normal_()),
}


@pytest.mark.parametrize("fill_name", RANDOM_FILLS)
@pytest.mark.parametrize(
    "make_view",
    [
        lambda x: x[: 2 * CHUNK_SIZE + 5],
        lambda x: x[:300_300].view(300, 1001).t(),
        lambda x: x[:600_600].view(3, 200, 1001).permute(1, 2, 0)[:, ::2],
        lambda x: x.view(2, -1)[:, 1::2],
    ],
)
def test_chunked_random_fill_matches_pytorch_stream(fill_name, make_view):
    dtype, fill_tensor = RANDOM_FILLS[fill_name]
    results = []
    for library in (ctensor, torch):
        base = library.zeros(8 * CHUNK_SIZE + 8, dtype=getattr(library, dtype))
        fill_tensor(make_view(base))
        results.append((base, library.rand(3)))
    assert_results_close(*results)


def test_chunked_bernoulli_reads_overlapping_probabilities_first():
    data = ctensor.arange(3 * CHUNK_SIZE + 1).remainder(2).float()
    expected = data[:-1].clone()
    assert data[1:].bernoulli_(data[:-1]).equal(expected)


def test_chunked_random_fill_zeroes_gradient():
    leaf = ctensor.ones(3 * CHUNK_SIZE, dtype=ctensor.float16, requires_grad=True)
    leaf.clone().exponential_().sum().backward()
    assert not leaf.grad.any()


SCAN_SHAPES = [((9001,), 0), ((700, 7), 1), ((3, 5000), 1), ((5000, 3), 0), ((40, 9, 5), 1), ((2, 19, 1100), 1)]


@pytest.mark.parametrize(("shape", "dim"), SCAN_SHAPES)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "uint64", "float16", "bfloat16"])
def test_narrow_scan_matches_numpy(shape, dim, dtype):
    array = make_random_array(np.random.default_rng(0), shape, dtype)
    tensor = make_tensor(ctensor, array)
    for name, ufunc in (("cummax", np.maximum), ("cummin", np.minimum)):
        extrema, indices = getattr(tensor, name)(dim)
        np.testing.assert_array_equal(to_numpy(extrema), ufunc.accumulate(to_numpy(tensor), dim))
        assert_results_close(indices, getattr(torch.tensor(array.astype(float)), name)(dim).indices)
    actual = to_numpy(tensor.cumsum(dim, dtype=tensor.dtype))
    if "float" in dtype:
        tolerance = ctensor.finfo(tensor.dtype).eps
        np.testing.assert_allclose(actual, array.astype(float).cumsum(dim), rtol=tolerance, atol=1e-4)
    else:
        np.testing.assert_array_equal(actual, array.cumsum(dim, dtype=dtype))
        np.testing.assert_array_equal(to_numpy(tensor.cumsum(dim)), array.cumsum(dim))
        odd_values = array | True
        product = make_tensor(ctensor, odd_values).cumprod(dim, dtype=tensor.dtype)
        np.testing.assert_array_equal(to_numpy(product), odd_values.cumprod(dim, dtype=dtype))


DISTRIBUTIONS = {
    "normal": lambda rng, length: rng.standard_normal(length) * 30,
    "constant": lambda rng, length: np.ones(length),
    "few_values": lambda rng, length: rng.integers(0, 3, length),
    "mostly_ties": lambda rng, length: np.where(rng.random(length) < 0.9, 7, rng.standard_normal(length) * 50),
    "ascending": lambda rng, length: np.linspace(0, 120, length),
    "cluster": lambda rng, length: np.append(1 + rng.random(length - 2) * 1e-4, [-1e30, 1e30]),
    "nonfinite": lambda rng, length: rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1], length),
    "any_bits": lambda rng, length: rng.integers(-(2**63), 2**63, length),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int32", "int64", "uint64", "float16", "float32", "float64"]
)
def test_selection_in_long_rows_matches_stable_sort(distribution, dtype):
    rng, length = np.random.default_rng(0), 100_003
    array = np.stack([DISTRIBUTIONS[distribution](rng, length) for _ in range(2)]).astype(dtype)
    tensor = ctensor.from_numpy(array)
    ascending_order = array.argsort(kind="stable")
    descending_order = length - 1 - array[:, ::-1].argsort(kind="stable")[:, ::-1]
    for k in (1, 7, 24, 25, 3000, length // 4, length // 2, length):
        for result, expected in (
            (tensor.topk(k), descending_order[:, :k]),
            (tensor.topk(k, largest=False), ascending_order[:, :k]),
            (tensor.kthvalue(k, keepdim=True), ascending_order[:, k - 1 : k]),
        ):
            np.testing.assert_array_equal(result.indices.numpy(), expected)
            np.testing.assert_array_equal(result.values.numpy(), np.take_along_axis(array, expected, 1))


@pytest.mark.parametrize("dtype", [ctensor.uint8, ctensor.int64], ids=str)
def test_selection_returns_valid_indices_while_another_thread_writes(dtype):
    tensor, stop_event = ctensor.zeros(400_000, dtype=dtype), threading.Event()

    def overwrite_tensor():
        while not stop_event.is_set():
            tensor.random_().zero_()

    writer = threading.Thread(target=overwrite_tensor)
    writer.start()
    try:
        indices = ctensor.cat([tensor.topk(k).indices for k in (30, 5000, 90_000) * 5])
    finally:
        stop_event.set()
        writer.join()
    assert 0 <= indices.amin() <= indices.amax() < len(tensor)


def test_nanmedian_of_long_rows_matches_pytorch():
    rng = np.random.default_rng(0)
    array = np.where(rng.random((3, 50_000)) < [[0], [0.3], [1]], np.nan, rng.standard_normal((3, 50_000)))
    for compute_median in (lambda x: x.nanmedian(), lambda x: x.nanmedian(1).values, lambda x: x.median(1).values):
        assert_results_close(compute_median(ctensor.tensor(array)), compute_median(torch.tensor(array)), 0)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64", "float16", "float32"])
@pytest.mark.parametrize("length", [50, 32**4 - 1, 32**4, 200_001])
def test_searchsorted_of_few_values_matches_numpy(side, dtype, length):
    array = np.linspace(1, 250, length).astype(dtype)
    tensor, float64_array = ctensor.from_numpy(array), array.astype(float)
    for scalar in (-1, 0, 1, 7, 100.5, 250, 300, 2**40, 2**63, float("nan"), float("-inf"), True):
        expected = np.searchsorted(float64_array, float(scalar), side)
        assert ctensor.searchsorted(tensor, scalar, side=side).item() == expected
    queries = np.array([[-5, 1, 3.25], [249.999, 250, np.nan]])
    expected = np.searchsorted(float64_array, queries, side)
    reversed_order = ctensor.arange(length - 1, -1, -1)
    for sequence, sorter in ((tensor, None), (tensor.expand(2, -1), None), (tensor.flip(0), reversed_order)):
        actual = ctensor.searchsorted(sequence, ctensor.from_numpy(queries), side=side, sorter=sorter)
        np.testing.assert_array_equal(actual.numpy(), expected)


@pytest.mark.parametrize("length", [10, 200_000])
def test_searchsorted_rejects_sorter_out_of_range(length):
    with pytest.raises(RuntimeError, match=r"out of (range|bounds)"):
        ctensor.searchsorted(ctensor.zeros(length), -1.0, sorter=ctensor.arange(1, length + 1))


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize(("shape", "dim"), [((300_000,), 0), ((2, 150_000), 1), ((3, 50, 2000), 1)])
def test_chunked_mode_and_unique_match_pytorch(dtype, shape, dim):
    array = np.random.default_rng(0).integers(0, 9, shape).astype(dtype)
    actual, expected = ctensor.tensor(array), torch.tensor(array)
    modes, indices = actual.mode(dim, keepdim=True)
    assert_results_close(modes, expected.mode(dim, keepdim=True).values)
    last_indices = shape[dim] - 1 - np.flip(array == modes.numpy(), dim).argmax(dim, keepdims=True)
    np.testing.assert_array_equal(indices.numpy(), last_indices)
    for name, return_inverse in itertools.product(("unique", "unique_consecutive"), (False, True)):
        options = {"return_inverse": return_inverse, "return_counts": True}
        assert_results_close(getattr(actual, name)(**options), getattr(expected, name)(**options))


def test_chunked_counting_matches_numpy():
    rng = np.random.default_rng(0)
    array, weights = rng.integers(0, 100, 3 * CHUNK_SIZE + 6, np.uint8), rng.random(3 * CHUNK_SIZE + 6)
    tensor = ctensor.from_numpy(array)
    is_absent = ctensor.isin(tensor.view(2, -1).t(), tensor[:300:7].short(), invert=True)
    np.testing.assert_array_equal(is_absent.numpy(), ~np.isin(array.reshape(2, -1).T, array[:300:7]))
    np.testing.assert_array_equal(tensor.float().histc(8, 0, 64).numpy(), np.histogram(array, 8, (0, 64))[0])
    np.testing.assert_allclose(tensor.bincount(ctensor.from_numpy(weights)).numpy(), np.bincount(array, weights))


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dim", [0, -1, 1, (0, 1), (0, 1, 2)])
@pytest.mark.parametrize("p", [None, 0, 1, 2, 3, -1, np.inf], ids=lambda p: "logsumexp" if p is None else f"norm{p}")
def test_chunked_reduction_matches_float32(p, dim, keepdim):
    x = ctensor.from_numpy(np.random.default_rng(0).normal(size=(3, 1001, 90))).bfloat16()
    x[0, :700] = -np.inf if p is None else 0
    actual, expected = (
        tensor.logsumexp(dim, keepdim) if p is None else tensor.norm(p, dim, keepdim) for tensor in (x, x.float())
    )
    assert (actual.dtype, actual.shape, actual.is_contiguous()) == (x.dtype, expected.shape, True)
    np.testing.assert_allclose(actual.float().numpy(), expected.numpy(), rtol=2**-8, atol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "bfloat16"])
def test_chunked_dot_wraps_or_rounds_once(dtype):
    integers = np.random.default_rng(0).integers(0, 5, 6 * CHUNK_SIZE + 2)
    x = ctensor.from_numpy(integers).to(getattr(ctensor, dtype))
    actual, expected = x[::2].dot(x[1::2]), ctensor.tensor(integers[::2] @ integers[1::2]).to(x.dtype)
    assert (actual.dtype, actual.item()) == (x.dtype, expected.item())


@pytest.mark.parametrize("is_transposed", [False, True])
def test_chunked_masked_scatter_reads_overlapping_operands_first(is_transposed):
    expected = np.random.default_rng(0).random((700, 700)) < 0.5
    x = ctensor.tensor(expected)
    x, expected = (x.T, expected.T) if is_transposed else (x, expected)
    x.masked_scatter_(x.T, x)
    mask = expected.T.copy()
    expected[mask] = expected.flatten()[: mask.sum()]
    np.testing.assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_chunked_dropout_matches_pytorch(is_transposed):
    results = []
    for library in (ctensor, torch):
        library.manual_seed(0)
        x = library.ones(700, 600)
        results.append(library.nn.functional.dropout(x.T if is_transposed else x, 0.5).numpy())
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn"])
@pytest.mark.parametrize("density", [0, 0.5])
def test_chunked_mask_indexing_matches_numpy(density, dtype):
    generator = np.random.default_rng(0)
    array, mask = generator.integers(0, 9, (600, 700)).T, generator.random((700, 600)) < density
    x, index = ctensor.tensor(array).to(getattr(ctensor, dtype)), ctensor.tensor(mask)
    np.testing.assert_array_equal(x[index].long().numpy(), array[mask])
    with pytest.raises(RuntimeError):
        x[index] = x[0, :2]
    for value in (array[mask][::-1].copy(), 3):
        x[index] = array[mask] = value
        np.testing.assert_array_equal(x.long().numpy(), array)


def test_chunked_mask_indexing_records_gradients():
    x = ctensor.ones(3 * CHUNK_SIZE, dtype=ctensor.float16, requires_grad=True)
    mask, result = ctensor.arange(len(x)) % 3 == 0, x * 2
    result[mask] = x[mask] * 5
    result.backward(ctensor.ones_like(x))
    assert ctensor.equal(x.grad, (2 + 3 * mask).half())


def test_chunked_integer_linspace_is_exact():
    steps = 2 * CHUNK_SIZE + 7
    expected = np.trunc((-100 * (steps - 1) + 211 * np.arange(steps)) / (steps - 1))
    np.testing.assert_array_equal(ctensor.linspace(-100, 111, steps, dtype=ctensor.int8).numpy(), expected)
