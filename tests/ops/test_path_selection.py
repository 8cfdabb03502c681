"""Operators that select an algorithm by size or by value range agree with a reference on both sides of the limit."""

import numpy as np
import pytest
import torch

import ctensor


def run_in_both(function, *arrays):
    return [function(library, *map(library.tensor, arrays)) for library in (ctensor, torch)]


def assert_equal_to_torch(function, *arrays):
    np.testing.assert_array_equal(*(result.numpy() for result in run_in_both(function, *arrays)), strict=True)


@pytest.mark.parametrize("bits", [3, 14, 25, 60])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_integer_convolution_is_exact(name, bits):
    rng = np.random.default_rng(bits)
    input, weight = (rng.integers(-(1 << bits), 1 << bits, shape) for shape in [(2, 16, 12, 12), (16, 16, 3, 3)])
    assert_equal_to_torch(lambda library, *operands: getattr(library, name)(*operands, padding=1), input, weight >> 8)


def test_narrow_integer_convolution_wraps():
    input = np.random.default_rng(0).integers(-128, 128, (1, 4, 9)).astype("int8")
    assert_equal_to_torch(lambda library, x: library.conv1d(x, x[:, :, :3]), input)


@pytest.mark.parametrize("bits", [5, 45, 53, 58])
@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
def test_integer_pooling_is_exact(name, bits):
    input = np.random.default_rng(bits).integers(-(1 << bits), 1 << bits, (2, 3, 5, 6))
    assert_equal_to_torch(lambda library, x: getattr(library.nn.functional, name)(x, 3, 2, 1), input)


@pytest.mark.parametrize("length", [5, 3000])
def test_isin_matches_numpy(length):
    rng = np.random.default_rng(0)
    elements, candidates = rng.integers(0, 4 * length, (3, length)).astype("float32"), rng.permutation(2 * length)
    elements[0, 0] = np.nan
    actual = ctensor.isin(ctensor.tensor(elements).T, ctensor.tensor(candidates[:length]))
    np.testing.assert_array_equal(actual.numpy(), np.isin(elements.T, candidates[:length]))


@pytest.mark.parametrize("scale", [1, 290, 5000])
def test_logcumsumexp_matches_numpy(scale):
    array = np.random.default_rng(0).uniform(-scale, scale, (4, 50)).astype("float32")
    expected = np.logaddexp.accumulate(array.astype("float64"), 1)
    np.testing.assert_allclose(ctensor.tensor(array).logcumsumexp(1).numpy(), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ldexp_matches_numpy_beyond_the_exponent_range(dtype):
    limits, exponents = np.finfo(dtype), np.arange(-2300, 2300, 7)
    array = np.array([[0], [limits.smallest_subnormal], [1.5], [limits.max], [np.inf]], dtype)
    with np.errstate(over="ignore"):
        expected = np.ldexp(array, exponents)
    np.testing.assert_array_equal(ctensor.tensor(array).ldexp(ctensor.tensor(exponents)).numpy(), expected)


@pytest.mark.parametrize("length", [1, 2, 7, 8, 600, 70_001, 70_002])
def test_numpy_median_matches_numpy(length):
    array = np.random.default_rng(0).integers(0, 999, (length, 3)).astype("float32")
    array[-1, 1] = np.nan
    np.testing.assert_array_equal(np.median(ctensor.tensor(array), 0), np.median(array, 0), strict=True)


@pytest.mark.parametrize("row_count", [3, 9000])
def test_assignment_through_mask_matches_numpy(row_count):
    rng = np.random.default_rng(0)
    array, mask = rng.random((row_count, 4)), rng.random((row_count, 4)) < 0.5
    tensor = ctensor.tensor(array)
    array[mask], tensor[ctensor.tensor(mask)] = 2, 2
    array[mask[:, 0]], tensor[ctensor.tensor(mask[:, 0])] = True, True
    np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize("index_count", [4, 4000])
def test_embedding_renorm_rescales_each_row_once(index_count):
    rng = np.random.default_rng(0)
    weight, indices = rng.random((50, 20)) * rng.random((50, 1)), rng.integers(0, 30, index_count)
    actual, expected = run_in_both(lambda library, *args: library.embedding_renorm_(*args, 1.0, 2), weight, indices)
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-12)


@pytest.mark.parametrize("length", [511, 512, 513, 300_001])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("name", ["hann_window", "bartlett_window", "kaiser_window"])
def test_window_matches_torch(name, periodic, length):
    actual, expected = run_in_both(lambda library: getattr(library, name)(length, periodic, dtype=library.float64))
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-13)


@pytest.mark.parametrize("index", [0, 5, 39])
@pytest.mark.parametrize(("left", "right"), [(0.0, -0.0), (np.nan, np.nan), (1.0, 2.0)])
def test_equal_compares_values_at_any_index(left, right, index):
    a, b = ctensor.ones(40), ctensor.ones(40)
    a[index], b[index] = left, right
    assert a.equal(b) is a.view(5, 8).T.equal(b.view(5, 8).T) is (left == right)


def test_vector_indexing_wraps_and_checks_indices():
    vector, indices = ctensor.arange(20.0)[::2], ctensor.arange(-10, 10).repeat(3, 100)
    np.testing.assert_array_equal(vector[indices].numpy(), vector.numpy()[indices.numpy()])
    indices[-1, -1] = -11
    with pytest.raises(IndexError, match="index -11 is out of bounds"):
        vector[indices]


def test_affine_grid_is_unaffected_by_writes_to_earlier_results():
    theta, size = np.random.default_rng(0).random((2, 2, 3)), (2, 1, 3, 4)
    ctensor.nn.functional.affine_grid(ctensor.tensor(theta), size, True).zero_()
    actual, expected = run_in_both(lambda library, x: library.nn.functional.affine_grid(x, size, True), theta)
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-14)


def test_histogramdd_excludes_outliers_in_any_coordinate():
    points = np.random.default_rng(0).integers(-2, 7, (500, 3)).astype("float64")
    points[:2, 1] = np.nan, np.inf
    tensor, edges = ctensor.tensor(points), [ctensor.arange(5.0).double()] * 3
    for weights in (None, np.arange(500.0)):
        actual = ctensor.histogramdd(tensor, edges, weight=None if weights is None else ctensor.tensor(weights)).hist
        np.testing.assert_array_equal(actual.numpy(), np.histogramdd(points, [range(5)] * 3, weights=weights)[0])
