"""RaggedDataset, and the gather over any nesting of datasets."""

import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest

import ctensor as ct
from ctensor.utils import data as data_utils
from ctensor.utils.data import ConcatDataset, DataLoader, RaggedDataset, StackDataset, Subset, TensorDataset, ragged
from ctensor.utils.data.table import Table

OFFSETS = np.array([2, 5, 5, 6, 30, 31, 38])


def pad_with_numpy(records, padding_value):
    padded = np.full((len(records), max(map(len, records)), *records[0].shape[1:]), padding_value, records[0].dtype)
    for row, record in zip(padded, records, strict=True):
        row[: len(record)] = record
    return padded, np.array([len(record) for record in records])


def describe_batch(batch):
    if isinstance(batch, dict):
        return [(key, describe_batch(value)) for key, value in batch.items()]
    if isinstance(batch, list | tuple):
        return type(batch), [describe_batch(item) for item in batch]
    return batch.dtype, batch.shape, batch.tolist()


def collate_in_user_code(samples):
    return data_utils.default_collate(samples)


VALUES = {
    "vector": lambda: np.arange(40, dtype=np.int16),
    "reversed": lambda: np.arange(80.0)[::-2],
    "matrix": lambda: np.arange(120, dtype=np.float32).reshape(40, 3),
    "columns": lambda: np.arange(400).reshape(40, 10)[:, 2:5],
    "transposed": lambda: np.arange(240, dtype=np.complex128).reshape(3, 40, 2).transpose(1, 2, 0),
    "expanded": lambda: np.broadcast_to(np.arange(40, dtype=np.int8)[:, None], (40, 700)),
    "empty rows": lambda: np.zeros((40, 0)),
}


@pytest.mark.parametrize("offset_dtype", [np.int64, np.int32, np.uint32, np.uint64, np.uint8])
@pytest.mark.parametrize("values_name", VALUES)
def test_ragged_batches_match_numpy(values_name, offset_dtype):
    values, batches = VALUES[values_name](), [[3, 0, 1, -1], [1], [5, 5], [2]]
    dataset = RaggedDataset(values, OFFSETS.astype(offset_dtype).repeat(2)[::2], padding_value=-7)
    records = [values[start:end] for start, end in itertools.pairwise(OFFSETS)]
    assert [record.tolist() for record in dataset] == [record.tolist() for record in records]
    assert dataset.get_lengths().tolist() == np.diff(OFFSETS).tolist()
    for actual_batches in (
        DataLoader(dataset, batch_sampler=batches),
        DataLoader(dataset, batch_sampler=batches, collate_fn=collate_in_user_code),
        [dataset[indices] for indices in batches],
    ):
        for actual, indices in zip(actual_batches, batches, strict=True):
            expected = tuple(map(ct.tensor, pad_with_numpy([records[index] for index in indices], -7)))
            assert describe_batch(actual) == describe_batch(expected)


def test_ragged_gather_of_large_batch_matches_numpy():
    rng = np.random.default_rng(0)
    offsets = np.concatenate([[0], rng.integers(0, 3000, 300).cumsum()])
    values = rng.random(offsets[-1], np.float32)
    padded, lengths = next(iter(DataLoader(RaggedDataset(values, offsets, float("nan")), 300)))
    expected_padded, expected_lengths = pad_with_numpy(np.split(values, offsets[1:-1]), np.nan)
    np.testing.assert_array_equal(padded.numpy(), expected_padded)
    assert lengths.tolist() == expected_lengths.tolist()


def test_ragged_indexing_shares_memory_and_accepts_slices():
    values = ct.arange(40)
    dataset = RaggedDataset(values, OFFSETS)
    assert dataset[ct.tensor(0)].data_ptr() == values[2:].data_ptr()
    assert describe_batch(dataset[4:0:-2]) == describe_batch(dataset[ct.tensor([4, 2])])
    assert [part.shape for part in dataset[:0]] == [(0, 0), (0,)]
    assert describe_batch(pickle.loads(pickle.dumps(dataset))[:]) == describe_batch(dataset[:])
    assert list(DataLoader(RaggedDataset(values, [0]), 2)) == []
    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        dataset[6]
    with pytest.raises(IndexError, match="index -7 is out of bounds"):
        list(DataLoader(dataset, batch_sampler=[[-7]]))


@pytest.mark.parametrize("options", [{}, {"worker_init_fn": int}, {"collate_fn": collate_in_user_code}], ids=str)
def test_ragged_batches_are_equal_with_workers(options):
    dataset = StackDataset(tokens=RaggedDataset(ct.arange(40), OFFSETS, -1), label=ct.arange(6))
    actual = list(DataLoader(dataset, 4, num_workers=2, **options))
    assert describe_batch(actual) == describe_batch(list(DataLoader(dataset, 4)))


def test_ragged_batch_propagates_gradients():
    values = ct.ones(40, requires_grad=True)
    next(iter(DataLoader(RaggedDataset(values, OFFSETS), 2)))[0].sum().backward()
    assert values.grad.nonzero().view(-1).tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    "offsets, message",
    [
        ([0, 1, 2, 3, 5, 4], "start=5 and end=4 for record 4"),
        ([0, 1, 2, 1], "start=2 and end=1 for record 2"),
        ([-1, 2], "start=-1 and end=2 for record 0"),
        ([0, 3, 11], "<= 10, the length of values, but got start=3 and end=11 for record 1"),
        (np.array([0, 2**63], np.uint64), "for record 0"),
        ([0.0, 1.0], "integers, but got ctensor.float32"),
        ([[0, 1]], r"shape \[1, 2\]"),
        (np.zeros(0, np.int64), "non-empty"),
    ],
)
def test_ragged_rejects_invalid_offsets(offsets, message, monkeypatch):
    monkeypatch.setattr(ragged, "_CHECK_CHUNK_SIZE", 2)
    with pytest.raises(ValueError, match=message):
        RaggedDataset(ct.arange(10), offsets)


@pytest.mark.parametrize("dtype, padding_value", [(ct.uint16, -1), (ct.int8, 200), (ct.int64, 0.5), (ct.float32, "0")])
def test_ragged_rejects_unrepresentable_padding_value(dtype, padding_value):
    with pytest.raises(ValueError, match="padding_value must be"):
        RaggedDataset(ct.zeros(3, dtype=dtype), [0, 3], padding_value)


@pytest.mark.parametrize("new_offset", [-1, 41, 2**62, -(2**63)])
def test_ragged_reports_offsets_changed_after_construction(new_offset):
    offsets = ct.tensor(OFFSETS)
    dataset = RaggedDataset(ct.arange(40), offsets)
    iterator = iter(DataLoader(dataset, 2))
    next(iterator)
    offsets[3] = new_offset
    for read_record in (lambda: next(iterator), lambda: dataset[2]):
        with pytest.raises(ValueError, match="for record 2"):
            read_record()


def test_collate_rejects_different_padding_values():
    dataset = RaggedDataset(ct.arange(3), [0, 3], 0) + RaggedDataset(ct.arange(3), [0, 1], 1)
    with pytest.raises(RuntimeError, match="same dtype, trailing sizes and padding_value"):
        list(DataLoader(dataset, 2))


RECORDS = [[1, 2], [], [3, 4, 5], [6], [7, 8]]


@pytest.mark.parametrize("create_type", [pa.list_, pa.large_list])
def test_ragged_views_arrow_column(create_type):
    array = pa.array([None, [None], *RECORDS, [None]], create_type(pa.uint16()))[2:-1]
    chunked_array = pa.chunked_array([array[:2], array[:0], pa.array(RECORDS[2:], array.type)])
    for dataset in (RaggedDataset(array), RaggedDataset(chunked_array)):
        assert [record.tolist() for record in dataset] == RECORDS
        padded, lengths = next(iter(DataLoader(dataset, batch_sampler=[[4, 1, 2]])))
        assert (padded.tolist(), lengths.tolist()) == ([[7, 8, 0], [0, 0, 0], [3, 4, 5]], [2, 0, 3])
        assert dataset[0].readonly
        assert dataset[0].data_ptr() == array.values.buffers()[1].address + 2
    assert len(RaggedDataset(pa.chunked_array([], array.type))) == 0
    array = pa.array(RECORDS, array.type)[1:]
    assert [record.tolist() for record in RaggedDataset(array.values, array.offsets)] == RECORDS[1:]


def test_ragged_views_arrow_fixed_size_lists_as_trailing_dimensions():
    points = pa.FixedSizeListArray.from_arrays(pa.array(np.arange(14.0))[2:], 2)[1:]
    array = pa.ListArray.from_arrays([0, 2, 5], points)
    assert [record.tolist() for record in RaggedDataset(array)] == array.to_pylist()


@pytest.mark.parametrize(
    "chunk",
    [
        pa.array([[1], [], None], pa.list_(pa.int64())),
        pa.array([[None], [1], [], [None, 2]])[1:],
        pa.array([[[1, 2]], [], [[3, None]]], pa.list_(pa.list_(pa.int64(), 2))),
    ],
)
def test_ragged_rejects_arrow_null_by_record(chunk):
    with pytest.raises(ValueError, match="no nulls, but got one in record 4"):
        RaggedDataset(pa.chunked_array([chunk[:2], chunk]))


@pytest.mark.parametrize("values", [pa.array([1]), pa.array([["a"]]), pa.array([[True]]), pa.table({}), ct.ones(2)])
def test_ragged_rejects_unsupported_column(values):
    with pytest.raises(TypeError, match="values must be"):
        RaggedDataset(values)


def create_random_dataset(rng, kind, depth):
    """Return a random nesting of subsets and concatenations, whose samples have the structure `kind`."""
    choice = rng.integers(3) if depth else 0
    if choice == 1:
        return ConcatDataset([create_random_dataset(rng, kind, depth - 1) for _ in range(rng.integers(1, 4))])
    if choice == 2:
        dataset = create_random_dataset(rng, kind, depth - 1)
        length = len(dataset)
        selections = [
            rng.integers(-length, length, 7).tolist() if length else [],
            range(length)[rng.integers(3) : rng.integers(30) : rng.integers(1, 4)],
            range(length)[::-2],
            range(-min(length, 2), 0),
        ]
        return Subset(dataset, selections[rng.integers(4)])
    length = int(rng.integers(9))
    if kind == "windows":
        return ct.tensor(rng.integers(99, size=length + 4)).unfold(0, 4, 1)[:length]
    if kind == "ragged":
        return RaggedDataset(rng.random((20, 2)), np.sort(rng.integers(21, size=length + 1)), 5)
    parts = [create_random_dataset(rng, name, max(depth - 1, 0)) for name in ("windows", "ragged")]
    length = min(map(len, parts))
    windows, records = (Subset(part, range(length)) for part in parts)
    return StackDataset(x=StackDataset(windows, records), y=TensorDataset(ct.tensor(rng.random(length))))


@pytest.mark.parametrize("kind", ["windows", "ragged", "stack"])
def test_table_matches_samples_of_any_nesting(kind):
    rng = np.random.default_rng(0)
    for _ in range(150):
        dataset = create_random_dataset(rng, kind, 4)
        table = Table.from_dataset(dataset)
        assert len(table) == len(dataset)
        if len(dataset):
            indices = rng.integers(-len(dataset), len(dataset), 12)
            expected = data_utils.default_collate([dataset[index] for index in indices.tolist()])
            assert describe_batch(table.gather(ct.tensor(indices))) == describe_batch(expected)


def test_table_stores_no_index_for_ranges_of_a_huge_dataset():
    huge_dataset = ct.arange(2).expand(2**50, 2)
    dataset = Subset(ct.tensor([[5, 6]]), [0]) + Subset(huge_dataset, range(3, 2**49))
    assert next(iter(DataLoader(dataset, batch_sampler=[[2**48, 0]]))).tolist() == [[0, 1], [5, 6]]


def test_table_gathers_into_allocated_tensors():
    table, buffers = Table.from_dataset(StackDataset(ct.arange(6), RaggedDataset(ct.arange(40), OFFSETS))), []

    def allocate_tensor(shape, dtype):
        buffers.append(ct.empty(shape, dtype=dtype))
        return buffers[-1]

    labels, (padded, lengths) = table.gather(ct.tensor([2, 0]), allocate_tensor)
    assert {id(labels), id(padded), id(lengths)} == set(map(id, buffers))
    assert (labels.tolist(), padded.tolist(), lengths.tolist()) == ([2, 0], [[5, 0, 0], [2, 3, 4]], [1, 3])
    assert table.get_record_lengths(ct.tensor([3, 1])).tolist() == [24, 0]
    with pytest.raises(ValueError, match="allocate must return"):
        table.gather(ct.tensor([2, 0]), lambda shape, dtype: ct.empty(1, dtype=dtype))


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.complex128])
def test_gather_of_widely_spread_rows_matches_numpy(dtype):
    rng = np.random.default_rng(0)
    values = np.frombuffer(rng.bytes(24 << 20), np.uint8).view(dtype)
    for row_bytes, batch_size in [(16, 999), (400, 130), (2048, 4), (2064, 67), (9008, 11), (700_000, 5), (4096, 2)]:
        windows = np.lib.stride_tricks.sliding_window_view(values, row_bytes // values.itemsize)
        indices = np.concatenate([[0, len(windows) - 1], rng.integers(len(windows), size=batch_size - 2)])
        batch = Table.from_dataset(ct.from_numpy(windows)).gather(ct.tensor(indices))
        assert batch.numpy().tobytes() == windows[indices].tobytes()
