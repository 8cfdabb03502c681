"""Basic and advanced indexing, compared with PyTorch and NumPy."""

import operator
import random

import numpy as np
import pytest
import torch

import ctensor
from tests.support.reference import (
    ALL_DTYPES,
    TORCH_DTYPES,
    assert_both_raise,
    assert_matches_torch,
    assert_results_close,
    make_random_array,
    make_tensor,
    to_numpy,
)


def generate_key(python_rng, rng, shape, steps, integers=True):
    """Return a random key, possibly invalid, with ndarrays as its advanced indices."""
    items, dim, index_shape = [], 0, [python_rng.randint(1, 3) for _ in range(python_rng.randint(1, 2))]
    while dim < len(shape) and python_rng.random() < 0.85:
        size, item_kind = shape[dim], python_rng.randrange(0 if integers else 1, 8)
        dim += item_kind < 6
        if item_kind == 0:
            items.append(python_rng.randint(-size, size))
        elif item_kind < 3:
            items.append(
                slice(
                    *[python_rng.choice([None, python_rng.randint(-5, 5)]) for _ in range(2)], python_rng.choice(steps)
                )
            )
        elif item_kind < 5 and size:
            items.append(rng.integers(-size, size, [python_rng.choice([n, n, 1]) for n in index_shape]))
        elif item_kind < 6:
            mask_ndim = python_rng.randint(1, min(2, len(shape) - dim + 1))
            items.append(rng.random(shape[dim - 1 : dim - 1 + mask_ndim]) < 0.6)
            dim += mask_ndim - 1
        elif item_kind == 6:
            items.append(python_rng.choice([None, None, None, True]))
        elif len(shape) - dim > 1 and not any(item is ... for item in items):
            items.append(...)
            dim = len(shape) - 1
    return tuple(items)


def generate_case(seed, steps, integers=True):
    python_rng, rng = random.Random(seed), np.random.default_rng(seed)
    shape = [python_rng.choice([0, *[1, 2, 3, 4] * 5]) for _ in range(python_rng.randint(0, 4))]
    return python_rng, rng, shape, generate_key(python_rng, rng, shape, steps, integers)


def check_against_pytorch(seed):
    python_rng, rng, shape, key = generate_case(seed, [None, 1, 2, 3])
    dtype = python_rng.choice(TORCH_DTYPES)
    array, order = make_random_array(rng, shape, dtype), python_rng.sample(range(len(shape)), len(shape))

    def prepare_inputs(library):
        x = make_tensor(library, array.transpose(order)).contiguous().permute(np.argsort(order).tolist())
        return x, tuple(make_tensor(library, item) if isinstance(item, np.ndarray) else item for item in key)

    (actual, ctensor_key), (expected, torch_key) = prepare_inputs(ctensor), prepare_inputs(torch)
    try:
        expected_selection = expected[torch_key]
    except IndexError:
        with pytest.raises(IndexError):
            actual[ctensor_key]
        return
    assert_results_close(actual[ctensor_key], expected_selection)
    flat_indices = torch.arange(expected.numel()).view(expected.shape)[torch_key]
    is_unique = flat_indices.unique().numel() == flat_indices.numel()
    new_values = make_random_array(
        rng, expected_selection.shape[python_rng.randint(0, expected_selection.ndim) :] if is_unique else (), dtype
    )
    actual[ctensor_key], expected[torch_key] = make_tensor(ctensor, new_values), make_tensor(torch, new_values)
    assert_results_close(actual, expected)


def test_random_keys_match_pytorch():
    for seed in range(2000):
        check_against_pytorch(seed)


def check_against_numpy(seed):
    # Integers are excluded: next to an array index, NumPy treats them as advanced indices and PyTorch does not.
    _, rng, shape, key = generate_case(seed, [None, 2, -1, -2, -3], integers=False)
    array = make_random_array(rng, shape, "int32")
    x = make_tensor(ctensor, array)
    try:
        expected_selection = array[key]
    except IndexError:
        with pytest.raises(IndexError):
            x[key]
        return
    np.testing.assert_array_equal(to_numpy(x[key]), expected_selection, strict=True)
    x[key] = array[key] = make_random_array(rng, expected_selection.shape, "int32")
    np.testing.assert_array_equal(to_numpy(x), array)


def test_random_keys_with_negative_steps_and_ndarrays_match_numpy():
    for seed in range(2000):
        check_against_numpy(seed)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64", "complex128"])
def test_large_selections_match_numpy(dtype):
    rng = np.random.default_rng(0)
    array = make_random_array(rng, (700, 301), dtype)
    x, rows = make_tensor(ctensor, array), rng.integers(-301, 301, 900)
    ctensor.set_num_threads(3)
    for key in (rows, np.s_[:, rows], (rows, rows[::-1]), rng.random(array.shape) < 0.3, np.s_[::-2, rows]):
        np.testing.assert_array_equal(to_numpy(x[key]), array[key])
        x[key] = array[key] = make_random_array(rng, array[key].shape, dtype)
        np.testing.assert_array_equal(to_numpy(x), array)
    np.testing.assert_array_equal(to_numpy(x.nonzero()), np.argwhere(array))


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_accumulation_counts_every_occurrence(dtype):
    array, index = np.ones((3, 2), np.int64), np.array([0, 2, 0, 0])
    x = make_tensor(ctensor, array).to(getattr(ctensor, dtype))
    x.index_put_((make_tensor(ctensor, index),), x.new_ones(2), accumulate=True)
    np.add.at(array, index, 1)
    assert x.tolist() == (array > 0 if dtype == "bool" else array).tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda library, x: (x[[0, 1], [1, 2]], x[[]], x[range(2)], x[[True, False]], x[(0, 1),], x[np.int8(1)]),
        lambda library, x: (
            x[True],
            x[False],
            x[0, 0, 0][True],
            x[..., False],
            x[library.tensor(True)],
            x[library.tensor(1)],
        ),
        lambda library, x: (x[0, :, [1, 2]], x[library.tensor(1) :], x[: 10**30], x[:: 2**40], x[None], x[...], x[()]),
        lambda library, x: (
            x.index_select(1, library.tensor([2, 0])),
            x.index_select(-1, library.tensor(1)),
            x.masked_select(x[0] > 0),
        ),
        lambda library, x: ((x > 0).nonzero(), (x > 0).nonzero(as_tuple=True), x[0, 0, 0].nonzero(), x[:0].nonzero()),
        lambda library, x: (x.index_put((library.tensor([1, 1]),), library.tensor(2.0), accumulate=True), x),
        lambda library, x: (x.__setitem__(0, library.ones(1, 1, 4).double()), x.__setitem__(x < 0, True), x),
        lambda library, x: (x.__setitem__(None, 2), x),
    ],
)
def test_indexing_variants_match_pytorch(function):
    assert_matches_torch(function, make_random_array(np.random.default_rng(0), (2, 3, 4)))


@pytest.mark.parametrize(
    "function",
    [
        lambda library, x: x[2],
        lambda library, x: x[0, 0, 0],
        lambda library, x: x[0, 0][0],
        lambda library, x: x[1.0],
        lambda library, x: x[::0],
        lambda library, x: x[1.0:],
        lambda library, x: x[library.ones(1)],
        lambda library, x: x[library.tensor([-3])],
        lambda library, x: x[library.tensor([-(2**63)])],
        lambda library, x: x[library.ones(3).bool()],
        lambda library, x: x[[0, 1], [0, 1, 2]],
        lambda library, x: x.__setitem__(0, library.ones(2)),
        lambda library, x: x.__setitem__([0], library.ones(2)),
        lambda library, x: x.__setitem__(0, "a"),
        lambda library, x: operator.delitem(x, 0),
        lambda library, x: x[0].index_select(0, library.tensor([-1])),
        lambda library, x: x.masked_select(x),
    ],
)
def test_invalid_indices_raise_as_in_pytorch(function):
    assert_both_raise(lambda library: function(library, library.ones(2, 3)))


@pytest.mark.parametrize(
    ("key", "value"),
    [([0, 1, 9], 7), ([0, 1], [1, 2, 3]), (np.s_[:2], [1, "a"]), (np.s_[:], 1000), ([0], 1000), (2**70, 1)],
)
def test_failed_setitem_leaves_tensor_unchanged(key, value):
    x = ctensor.arange(4, dtype=ctensor.int8)
    with pytest.raises((IndexError, RuntimeError, TypeError, ValueError)):
        x[key] = value
    assert (x.tolist(), x._version) == ([0, 1, 2, 3], 0)


def test_setitem_reads_overlapping_values_and_indices_before_writing():
    x = ctensor.tensor([2, 0, 3, 1])
    x[x] = x
    assert x.tolist() == [0, 1, 2, 3]
    x[[3, 2, 1, 0]] = x
    assert x.tolist() == [3, 2, 1, 0]
    mask = ctensor.tensor([True, False, False])
    mask[mask[::-1]] = True
    assert mask.tolist() == [True, False, True]


def test_setitem_accepts_lists_ndarrays_and_other_dtypes():
    x = ctensor.zeros(4, 2)
    x[0], x[1], x[[2]], x[[3]] = [1, 2], np.array([3, 4]), np.array([5, 6]), ctensor.tensor([7, 8])
    assert x.flatten().tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "uint32", "uint64"])
def test_index_accepts_any_integer_dtype(dtype):
    x, index = ctensor.arange(5) * 10, make_tensor(ctensor, np.array([4, 1], dtype))
    assert x[index].tolist() == x.index_select(0, index).tolist() == [40, 10]
    with pytest.raises(IndexError, match=str(np.iinfo(dtype).max)):
        x[np.array([np.iinfo(dtype).max], dtype)]


def test_index_rejects_uint8_tensor_and_accepts_uint8_ndarray():
    x, index = ctensor.tensor([5, 6]), np.array([1, 1], np.uint8)
    assert x[index].tolist() == [6, 6]
    with pytest.raises(IndexError, match=r"\.bool\(\).*\.long\(\)"):
        x[make_tensor(ctensor, index)]


def test_index_protocol_requires_0d_integer_tensor():
    assert "abc"[ctensor.tensor(1)] == "b"
    assert np.ones((3, 2))[ctensor.tensor([1])].shape == (1, 2)
    for value in ([1], 1.0, True):
        with pytest.raises(TypeError):
            operator.index(ctensor.tensor(value))


def test_setitem_with_grad_rejects_expanded_target():
    with pytest.raises(RuntimeError, match="single memory location"):
        ctensor.zeros(1).expand(3)[[0, 1]] = ctensor.ones(2, requires_grad=True)


def test_advanced_indexing_returns_contiguous_result():
    assert ctensor.ones(2, 3, 4).permute(2, 1, 0)[[0, 1]].is_contiguous()


@pytest.mark.parametrize("key", [[0.5], ([5], [])])
def test_invalid_indices_raise_where_pytorch_accepts_them(key):
    with pytest.raises(IndexError):
        ctensor.ones(2, 3)[key]


@pytest.mark.parametrize("shape", [(3, 70001), (70001, 3), (300, 1100), (40, 50, 60)])
def test_large_scatter_preserves_order_for_any_thread_count(shape):
    rng = np.random.default_rng(0)
    for dim, size in enumerate(shape):
        index, source = rng.integers(0, size, shape), rng.standard_normal(shape).astype("f")
        coordinates = tuple(index if d == dim else grid for d, grid in enumerate(np.indices(shape)))
        sums, last_written = np.zeros(shape, "f"), np.zeros(shape, "f")
        np.add.at(sums, coordinates, source)
        last_written[coordinates] = source
        for thread_count in (1, 3):
            ctensor.set_num_threads(thread_count)
            arguments = dim, ctensor.tensor(index), ctensor.tensor(source)
            np.testing.assert_array_equal(ctensor.zeros(shape).scatter_add_(*arguments).numpy(), sums)
            np.testing.assert_array_equal(ctensor.zeros(shape).scatter_(*arguments).numpy(), last_written)


def test_index_put_rejects_complex_values_for_real_target():
    assert_both_raise(lambda library: library.zeros(2).__setitem__([0], library.tensor([1j])), "imaginary")


def test_assignment_through_meta_mask_records_history():
    x, values = ctensor.empty(3, 4, device="meta"), ctensor.ones(5, device="meta", requires_grad=True)
    x[x > 0] = 1
    assert x._version == 1
    x[x > 0] = values
    assert (x._version, x.requires_grad) == (2, True)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@pytest.mark.parametrize("row_bytes", [48, 2048, 3152, 70_000])
@pytest.mark.each_instruction_set
def test_index_gathers_rows_of_table_larger_than_cache(dtype, row_bytes):
    rng, row_count = np.random.default_rng(row_bytes), (40 << 20) // row_bytes
    table = np.zeros((row_count, row_bytes), np.uint8)
    for index_count in (2, 4, 7, 130):
        indices = np.r_[0, row_count - 1, rng.integers(row_count, size=index_count - 2)]
        table[indices] = rng.integers(64, size=(index_count, row_bytes), dtype=np.uint8)
        for array in table.view(dtype), table.view(dtype)[:, ::2]:
            np.testing.assert_array_equal(ctensor.from_numpy(array)[ctensor.tensor(indices)].numpy(), array[indices])


@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16])
def test_masked_assignment_keeps_bits_of_unselected_nan(dtype):
    bits = ctensor.tensor([0x7F81, 0x7C01, 0x7FFF, 1], dtype=ctensor.int16)
    bits.view(dtype)[ctensor.tensor([False, False, False, True])] = 0
    assert bits.tolist() == [0x7F81, 0x7C01, 0x7FFF, 0]


@pytest.mark.parametrize("name", ["scatter", "scatter_add"])
@pytest.mark.parametrize(
    ("shape", "index_shape", "dim"),
    [
        ((3001, 200), (3001, 150), 1),
        ((3, 300, 401), (3, 500, 400), -2),
        ((700, 401), (700, 401), 0),
        ((700, 401), (5, 9), 1),
    ],
)
def test_large_scatter_matches_pytorch(name, shape, index_shape, dim):
    rng = np.random.default_rng(0)
    arrays = (
        rng.integers(9, size=shape[::-1]).T,
        rng.integers(shape[dim], size=index_shape),
        rng.integers(9, size=index_shape),
    )
    actual, expected = (
        getattr(library, name)(library.from_numpy(arrays[0]), dim, *map(library.from_numpy, arrays[1:]))
        for library in (ctensor, torch)
    )
    assert actual.is_contiguous() and np.array_equal(actual.numpy(), expected.numpy())
    arrays[1][-1] = shape[dim]
    with pytest.raises(RuntimeError, match="out of bounds"):
        getattr(ctensor, name)(ctensor.from_numpy(arrays[0]), dim, *map(ctensor.from_numpy, arrays[1:]))
