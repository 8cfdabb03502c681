"""The CPU's specialized loops agree with NumPy on both sides of the sizes that select them."""

import itertools

import numpy as np
import pytest
import torch

import ctensor
from tests.support.reference import TORCH_DTYPES, assert_matches_torch, make_random_array

WORD_DTYPES = ["uint8", "int16", "float32", "float64"]


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", WORD_DTYPES)
def test_copy_of_narrow_rows_matches_numpy(dtype):
    rng = np.random.default_rng(0)
    for height, width in itertools.product([17, 48, 49, 301], [2, 3, 4, 5, 8, 15, 16, 17]):
        array = rng.integers(0, 250, (2, height, width)).astype(dtype)
        tensor = ctensor.tensor(array)
        for row_step, column_step, start in itertools.product([1, -1, 2, -3], [1, -1, 2], [0, 1]):
            key = np.s_[:, ::row_step, start::column_step]
            np.testing.assert_array_equal(tensor[key].contiguous().numpy(), array[key])


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", WORD_DTYPES)
def test_column_broadcast_writes_only_the_target(dtype):
    for height, width, margin in itertools.product([2, 9, 47, 70], [2, 3, 7, 8, 9, 31, 32, 33, 100], [0, 1]):
        column = np.arange(1, height + 1).astype(dtype)[:, None]
        expected = np.zeros((height + 2, width + margin), dtype)
        actual = ctensor.tensor(expected)
        expected[1:-1, :width], actual[1:-1, :width] = column, ctensor.tensor(column)
        np.testing.assert_array_equal(actual.numpy(), expected)


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", WORD_DTYPES)
def test_indexing_of_narrow_rows_matches_numpy(dtype):
    rng = np.random.default_rng(1)
    for width in range(1, 34):
        expected = rng.integers(0, 250, (90, width + 1)).astype(dtype)
        actual, indices = ctensor.tensor(expected), rng.integers(0, 90, 60)
        rows = actual[ctensor.tensor(indices), :width]
        np.testing.assert_array_equal(rows.numpy(), expected[indices, :width])
        expected[indices[::-1], :width], actual[ctensor.tensor(indices).flip(0), :width] = rows.numpy(), rows
        np.testing.assert_array_equal(actual.numpy(), expected)


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", ["int64", "float32", "uint8"])
def test_topk_of_filtered_rows_matches_stable_sort(dtype):
    rng = np.random.default_rng(0)
    for k, length in [(25, 149), (25, 150), (33, 200), (100, 3000), (256, 1536), (257, 1600), (256, 70_001)]:
        limit = 2**63 - 1 if dtype == "int64" else 255
        rows = rng.integers(-limit if dtype != "uint8" else 0, limit, (4, length)).astype(dtype)
        rows[1].sort()
        rows[2], rows[3] = rows[1, ::-1], 7
        expected = np.argsort(rows, 1, kind="stable")[:, :k]
        np.testing.assert_array_equal(ctensor.tensor(rows).topk(k, largest=False).indices.numpy(), expected)
        np.testing.assert_array_equal(ctensor.tensor(rows).kthvalue(k).indices.numpy(), expected[:, -1])
        np.testing.assert_array_equal(ctensor.tensor(rows).topk(k).values.numpy(), np.sort(rows)[:, : -k - 1 : -1])


@pytest.mark.parametrize("shape", [(3, 5000), (5000, 3), (7, 40, 50)])
def test_gather_checks_every_tile_of_indices(shape):
    rng = np.random.default_rng(0)
    array = rng.random(shape[::-1]).T
    for dim, size in enumerate(shape):
        indices = rng.integers(0, size, shape)
        actual = ctensor.from_numpy(array).gather(dim, ctensor.tensor(indices))
        np.testing.assert_array_equal(actual.numpy(), np.take_along_axis(array, indices, dim))
        for invalid_index in (size, -1):
            indices.flat[-1] = invalid_index
            with pytest.raises(RuntimeError, match=f"index {invalid_index} is out of bounds for dimension {dim}"):
                ctensor.from_numpy(array).gather(dim, ctensor.tensor(indices))


@pytest.mark.parametrize("shape", [(1, 1), (300, 200), (20_000, 1), (30, 1, 40, 50)])
@pytest.mark.parametrize("density", [0, 0.01, 1])
def test_coordinates_match_numpy(shape, density):
    rng = np.random.default_rng(0)
    mask = rng.random(shape) < density
    np.testing.assert_array_equal(ctensor.tensor(mask).nonzero().numpy(), np.argwhere(mask))
    indices = rng.permutation(np.flatnonzero(mask))
    coordinates = ctensor.unravel_index(ctensor.tensor(indices), shape)
    np.testing.assert_array_equal([item.numpy() for item in coordinates], np.unravel_index(indices, shape))


@pytest.mark.parametrize("dtype", [dtype for dtype in TORCH_DTYPES if "complex" not in dtype])
@pytest.mark.parametrize("name", ["cummax", "cummin"])
def test_cumulative_extremum_of_rows_matches_torch(name, dtype):
    array = make_random_array(np.random.default_rng(0), (3, 40), dtype)
    if "float" in dtype:
        array[0, 0] = array[1, 7] = array[1, 20] = np.nan
    assert_matches_torch(lambda library, tensor: tuple(getattr(tensor, name)(1)), array, tolerance=0)


@pytest.mark.parametrize("name", ["tril_indices", "triu_indices"])
def test_triangle_indices_match_torch(name):
    for arguments in itertools.product([0, 1, 4, 7], [0, 1, 5], [-9, -4, -1, 0, 1, 4, 5, 9]):
        assert getattr(ctensor, name)(*arguments).tolist() == getattr(torch, name)(*arguments).tolist()


@pytest.mark.parametrize("shape", [(130, 390), (70, 60, 2, 2), (65, 2048), (65, 2050)])
def test_group_norm_of_tiny_planes_matches_torch(shape):
    def compute_results(library, input, weight, grad):
        leaves = input.requires_grad_(), weight.requires_grad_()
        result = library.nn.functional.group_norm(input, 2, weight, weight)
        return result, *library.autograd.grad(result, leaves, grad)

    rng = np.random.default_rng(0)
    assert_matches_torch(compute_results, rng.random(shape), rng.random(shape[1]), rng.random(shape))


def test_equal_finds_a_difference_anywhere_in_a_large_tensor():
    tensor = ctensor.zeros(300, 300)
    assert tensor.equal(tensor.clone())
    for index in (0, -1):
        other = tensor.clone()
        other[index, index] = 1
        assert not tensor.equal(other)


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("p", [1, np.inf])
def test_cdist_kernel_matches_numpy(p, dtype):
    rng = np.random.default_rng(0)
    for point_count, other_count, feature_count in [(1, 1, 1), (5, 7, 3), (40, 33, 19)]:
        points = rng.random((2, 1, point_count, feature_count)).astype(dtype)
        others = rng.random((3, other_count, feature_count)).astype(dtype)
        points[1, 0, 0, -1], others[2, -1, 0] = np.nan, np.inf
        expected = np.linalg.norm(points[..., None, :] - others[:, None], p, -1)
        actual = ctensor.cdist(ctensor.tensor(points), ctensor.tensor(others), p)
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-5)


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_frexp_matches_numpy_for_every_exponent(dtype):
    limits = np.finfo(dtype)
    powers = np.ldexp(np.ones((), dtype), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    array = np.concatenate([powers, powers * -1.75, [0, -0.0, np.inf, -np.inf, np.nan, limits.max]]).astype(dtype)
    for actual, expected in zip(ctensor.tensor(array).frexp(), np.frexp(array), strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


@pytest.mark.parametrize("row_bytes", [1, 4, 8, 12, 31, 32, 33, 64, 100, 256, 257])
def test_loader_gathers_short_rows(row_bytes):
    array = np.random.default_rng(0).integers(0, 256, (50, row_bytes + 3), np.uint8)[::-1, :row_bytes]
    dataset, batch = ctensor.utils.data.TensorDataset(ctensor.from_numpy(array)), [*range(49, -51, -3)]
    ((actual,),) = ctensor.utils.data.DataLoader(dataset, batch_sampler=[batch])
    np.testing.assert_array_equal(actual.numpy(), array[batch])
    with pytest.raises(IndexError, match="index 50 is out of bounds"):
        list(ctensor.utils.data.DataLoader(dataset, batch_sampler=[[0, 50]]))
