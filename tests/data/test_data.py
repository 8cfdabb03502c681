"""Datasets and the DataLoader, compared with PyTorch's."""

import collections
import copy
import gc
import io
import itertools
import os
import pickle
import threading
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.utils.data

import ctensor as ct
from ctensor.utils import data as data_utils
from ctensor.utils.data import table
from ctensor.utils.data.collate import pin_batch
from tests.support.reference import assert_matches_torch

ROWS = np.random.default_rng(0).random((53, 2, 3))


def make_tensor_dataset(library, rows):
    return library.utils.data.TensorDataset(rows, library.arange(len(rows)))


def make_sharded_dataset(library, rows):
    return library.utils.data.ConcatDataset(
        [make_tensor_dataset(library, shard.clone()) for shard in rows.split([7, 0, 1, 45])]
    )


class EagerBatchSampler:
    """A batch sampler that draws its order in `iter`, and not at the first `next`."""

    def __init__(self, library):
        self.library = library

    def __iter__(self):
        return iter(self.library.randperm(6).view(3, 2).tolist())

    def __len__(self):
        return 3


DATASETS = {
    "tensors": make_tensor_dataset,
    "strided": lambda library, rows: make_tensor_dataset(library, rows.transpose(1, 2)[::2, 1:]),
    "split": lambda library, rows: library.utils.data.random_split(make_tensor_dataset(library, rows), [0.7, 0.3])[0],
    "shards": make_sharded_dataset,
    "nested": lambda library, rows: (
        library.utils.data.Subset(make_sharded_dataset(library, rows), [-1, 3, 3, 20])
        + library.utils.data.Subset(make_tensor_dataset(library, rows), range(50, 9, -2))
    ),
    "mixed dtype shards": lambda library, rows: (
        make_tensor_dataset(library, rows) + make_tensor_dataset(library, rows.float())
    ),
    "list": lambda library, rows: [
        {"x": row.numpy(), "y": (i, i / 2, np.int8(i)), "id": str(i)} for i, row in enumerate(rows)
    ],
}
SAMPLING_OPTIONS = {
    "in order": lambda library, dataset: {"batch_size": 5},
    "shuffled": lambda library, dataset: {"batch_size": 8, "shuffle": True, "drop_last": True},
    "explicit generator": lambda library, dataset: {
        "batch_size": 4,
        "shuffle": True,
        "generator": library.Generator().manual_seed(3),
    },
    "unbatched": lambda library, dataset: {"batch_size": None, "shuffle": True},
    "oversampled": lambda library, dataset: {
        "batch_size": 7,
        "sampler": library.utils.data.RandomSampler(dataset, num_samples=120),
    },
    "with replacement": lambda library, dataset: {
        "batch_size": 7,
        "sampler": library.utils.data.RandomSampler(dataset, True, 70),
    },
    "subset": lambda library, dataset: {
        "batch_size": 2,
        "sampler": library.utils.data.SubsetRandomSampler([4, 9, 2, 0, 11]),
    },
    "weighted": lambda library, dataset: {
        "batch_size": 6,
        "sampler": library.utils.data.WeightedRandomSampler([1, 5, 0, 2], 20),
    },
    "distributed": lambda library, dataset: {
        "batch_size": 3,
        "sampler": library.utils.data.DistributedSampler(dataset, 4, 3, seed=2),
    },
    "list of batches": lambda library, dataset: {"batch_sampler": [[3, 1], [0], [2, 2, -1]]},
    "eager": lambda library, dataset: {"batch_sampler": EagerBatchSampler(library)},
}


def convert_to_nested_lists(value):
    if isinstance(value, dict):
        return [list(value), *map(convert_to_nested_lists, value.values())]
    return [type(value).__name__, *map(convert_to_nested_lists, value)] if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("sampling_name", SAMPLING_OPTIONS)
@pytest.mark.parametrize("dataset_name", DATASETS)
def test_loader_epochs_match_pytorch(dataset_name, sampling_name):
    def compute_results(library, rows):
        samples = DATASETS[dataset_name](library, rows)
        loader = library.utils.data.DataLoader(samples, **SAMPLING_OPTIONS[sampling_name](library, samples))
        return len(loader), convert_to_nested_lists([list(loader), list(loader)]), library.rand(1)

    assert_matches_torch(compute_results, ROWS)


@pytest.mark.skip_asan  # PyTorch forks while its threads allocate, which deadlocks the allocator of AddressSanitizer
@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}, {"worker_init_fn": int}], ids=str)
@pytest.mark.parametrize("sampling_name", ["shuffled", "explicit generator", "unbatched", "weighted", "eager"])
@pytest.mark.parametrize("dataset_name", ["nested", "list"])
def test_loader_with_workers_matches_pytorch(dataset_name, sampling_name, options):
    def compute_results(library, rows):
        samples = DATASETS[dataset_name](library, rows)
        loader = library.utils.data.DataLoader(
            samples, num_workers=2, **SAMPLING_OPTIONS[sampling_name](library, samples), **options
        )
        iterator = iter(loader)
        interleaved_results = library.rand(1), next(iterator), library.rand(1), len(iterator)
        return convert_to_nested_lists([interleaved_results, list(loader), list(loader)]), library.rand(1)

    assert_matches_torch(compute_results, ROWS)


@pytest.mark.parametrize("dataset_name", ["tensors", "strided", "split", "shards", "nested"])
def test_tensor_datasets_bypass_getitem(dataset_name, monkeypatch):
    samples = DATASETS[dataset_name](ct, ct.tensor(ROWS))
    monkeypatch.setattr(data_utils.TensorDataset, "__getitem__", None)
    assert sum(len(x) for x, _ in data_utils.DataLoader(samples, 4, shuffle=True)) == len(samples)


@pytest.mark.parametrize(
    "expression",
    [
        "DataLoader(dataset, sampler=BatchSampler(RandomSampler(dataset), 5, True))",
        "DataLoader(dataset, 2, sampler=[slice(0, 3), slice(4, 7), 1, 2])",
        "DataLoader(Subset(dataset, [[0, 1], [5, 3]]), 2)",
        "DataLoader(dataset, batch_sampler=[iter([3, 1]), {2}])",
        "DataLoader({'a': 1, 'b': 2, 0.5: 3}, 2, sampler=SubsetRandomSampler(['a', 'b', 0.5]))",
        "SubsetRandomSampler([0.5, 1.5])",
    ],
)
def test_loader_accepts_non_integer_keys(expression):
    assert_matches_torch(
        lambda library, rows: list(
            eval(expression, vars(library.utils.data) | {"dataset": make_tensor_dataset(library, rows)})
        ),
        ROWS,
    )


def test_loader_preserves_getitem_overrides_and_gradients():
    class DoubledDataset(data_utils.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    loader = data_utils.DataLoader(data_utils.Subset(DoubledDataset(ct.arange(4)), [3, 1]), 2)
    assert next(iter(loader)).tolist() == [6, 2]
    weights = ct.ones(3, requires_grad=True)
    next(iter(data_utils.DataLoader(data_utils.TensorDataset(weights), 2)))[0].sum().backward()
    assert weights.grad.tolist() == [1, 1, 0]


@pytest.mark.parametrize("fits_in_memory", [True, False])
def test_loader_yields_every_row_of_uncached_mapped_file(tmp_path, monkeypatch, fits_in_memory):
    with open(tmp_path / "rows", "wb") as file:
        file.write(np.arange(20_000).repeat(16).tobytes())
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if not fits_in_memory:
        monkeypatch.setattr(table, "get_memory_limit", lambda: 0)
    rows = ct.from_file(tmp_path / "rows", dtype=ct.int64, shape=(-1, 16))
    received_indices = ct.cat(
        [x[:, -1] for (x,) in data_utils.DataLoader(data_utils.TensorDataset(rows), 300, shuffle=True)]
    ).tolist()
    assert sorted(received_indices) == list(range(20_000)) != received_indices


def test_distributed_partitions_cover_the_dataset(monkeypatch):
    for drop_last, total_size in ((False, 12), (True, 9)):
        partitions = [list(data_utils.DistributedSampler(range(10), 3, rank, drop_last=drop_last)) for rank in range(3)]
        assert [len(partition) for partition in partitions] == [total_size // 3] * 3
        assert len(set().union(*partitions)) == min(total_size, 10)
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("RANK", "1")
    actual, expected = data_utils.DistributedSampler(range(10)), torch.utils.data.DistributedSampler(range(10), 3, 1)
    for sampler in (actual, expected):
        sampler.set_epoch(5)
    assert list(actual) == list(expected)


def test_collate_keeps_container_types():
    Point = collections.namedtuple("Point", "x y")
    batch = data_utils.default_collate([collections.OrderedDict(p=Point(i, True)) for i in range(2)])
    assert (type(batch), type(batch["p"]), batch["p"].y.dtype) == (collections.OrderedDict, Point, ct.bool)
    with pytest.raises(RuntimeError, match=r"lengths \[1, 2\]"):
        data_utils.default_collate([[1], [1, 2]])
    with pytest.raises(TypeError, match="NoneType"):
        data_utils.default_collate([None])


class CountingStream(data_utils.IterableDataset):
    def __iter__(self):
        worker_info = data_utils.get_worker_info()
        return iter(range(10) if worker_info is None else range(worker_info.id, 10, worker_info.num_workers))


def test_streams_are_partitioned_among_workers():
    batches = [batch.tolist() for batch in data_utils.DataLoader(CountingStream() + CountingStream(), 8)]
    assert batches[1] == [8, 9, 0, 1, 2, 3, 4, 5]
    batches = [batch.tolist() for batch in data_utils.DataLoader(CountingStream(), 2, num_workers=3)]
    assert batches == [[0, 3], [1, 4], [2, 5], [6, 9], [7], [8]]


class RandomDataset(data_utils.Dataset):
    owner = None

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return ct.rand(()), self.owner


def test_workers_have_their_own_dataset_and_random_stream():
    def set_owner(worker_id):
        data_utils.get_worker_info().dataset.owner = worker_id

    def run_epoch():
        ct.manual_seed(1)
        return [
            (x.tolist(), y.tolist())
            for x, y in data_utils.DataLoader(RandomDataset(), 2, num_workers=2, worker_init_fn=set_owner)
        ]

    first_epoch = run_epoch()
    assert first_epoch == run_epoch()
    assert [owners for _, owners in first_epoch] == [[0, 0], [1, 1]] * 3
    assert len({value for values, _ in first_epoch for value in values}) == 12


class FailingDataset(RandomDataset):
    def __getitem__(self, index):
        if index == 7:
            raise KeyError("sample seven")
        return index


@pytest.mark.parametrize("num_workers", [0, 2])
def test_dataset_error_propagates_to_caller(num_workers):
    thread_count, received_indices = threading.active_count(), []
    with pytest.raises(KeyError, match="sample seven"):
        for batch in data_utils.DataLoader(FailingDataset(), 2, num_workers=num_workers):
            received_indices += batch.tolist()
    assert (received_indices, threading.active_count()) == ([0, 1, 2, 3, 4, 5], thread_count)
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        list(data_utils.DataLoader(data_utils.TensorDataset(ct.ones(3)), sampler=[0, 9], num_workers=num_workers))


class FailingStream(data_utils.IterableDataset):
    def __iter__(self):
        return map(FailingDataset().__getitem__, range(12))


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("dataset_class", [FailingDataset, FailingStream])
def test_epoch_continues_after_error(dataset_class, num_workers):
    batches, received_batches = iter(data_utils.DataLoader(dataset_class(), 2, num_workers=num_workers)), []
    with pytest.raises(KeyError):
        received_batches.extend(batches)
    assert ct.cat([*received_batches, *batches]).tolist() == [0, 1, 2, 3, 4, 5, 8, 9, 10, 11]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_stop_iteration_from_collate_fn_raises_runtime_error(num_workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(data_utils.DataLoader([0], num_workers=num_workers, collate_fn=lambda batch: next(iter(()))))


def test_worker_init_error_ends_epoch():
    batches = iter(data_utils.DataLoader(CountingStream(), num_workers=2, worker_init_fn=lambda worker: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == []


class ClosingDataset(data_utils.Dataset):
    __slots__ = ("file",)

    def __init__(self):
        self.file = io.BytesIO(b"ab")

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.file.getvalue()[index]

    def __del__(self):
        self.file.close()


def test_worker_dataset_copy_keeps_slots_and_open_files():
    loader = data_utils.DataLoader(ClosingDataset(), 2, num_workers=1)
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == [[97, 98]]
        gc.collect()


def test_workers_share_a_mapped_array(tmp_path):
    rows = np.memmap(tmp_path / "rows", "f4", "w+", shape=(2, 2))
    assert all(data_utils.DataLoader(rows, num_workers=2, collate_fn=lambda batch: np.shares_memory(batch[0], rows)))


def test_abandoned_iterator_leaks_no_threads_or_memory():
    loader = data_utils.DataLoader(data_utils.TensorDataset(ct.ones(1000, 100)), 10, shuffle=True, num_workers=2)
    gc.collect()
    initial_usage = threading.active_count(), ct.cpu.memory_allocated()
    for _ in range(5):
        next(iter(loader))
        iter(loader)
    assert (threading.active_count(), ct.cpu.memory_allocated()) == initial_usage


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"num_workers": -1},
        {"prefetch_factor": 2},
        {"shuffle": True, "sampler": [0]},
        {"batch_size": 2, "batch_sampler": [[0]]},
        {"batch_size": None, "drop_last": True},
        {"timeout": -1},
        {"persistent_workers": True},
        {"multiprocessing_context": "fork"},
        {"multiprocessing_context": "thread", "num_workers": 1},
    ],
)
def test_loader_rejects_conflicting_options(options):
    for library in (torch, ct):
        with pytest.raises(ValueError):
            library.utils.data.DataLoader([0], **options)


@pytest.mark.parametrize("name", ["dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "drop_last"])
def test_loader_rejects_assignment_of_fixed_option(name):
    loader = data_utils.DataLoader(range(4), 2)
    for candidate in (loader, copy.copy(loader), pickle.loads(pickle.dumps(loader))):
        with pytest.raises(ValueError, match=f"{name} attribute should not be set"):
            setattr(candidate, name, 1)


def test_loader_validates_assigned_options():
    loader = data_utils.DataLoader(range(4), 2, shuffle=True)
    for name, value in {"num_workers": -1, "timeout": -1, "prefetch_factor": 0, "generator": ct.Generator()}.items():
        with pytest.raises(ValueError, match=name):
            setattr(loader, name, value)
    loader.sampler.generator = loader.generator = ct.Generator().manual_seed(1)
    expected = data_utils.DataLoader(range(4), 2, shuffle=True, generator=ct.Generator().manual_seed(1))
    assert ct.cat(list(loader)).equal(ct.cat(list(expected)))


def test_loader_subclass_sets_attributes_before_init():
    class ShuffledLoader(data_utils.DataLoader):
        def __init__(self):
            self.batch_size = 2
            super().__init__(range(4), self.batch_size, shuffle=True)
            self.shuffle = True

    assert sorted(ct.cat(list(ShuffledLoader())).tolist()) == [0, 1, 2, 3]


def test_loader_pickled_by_0_1_1_yields_the_same_batches():
    loaders = pickle.loads((Path(__file__).parents[1] / "io" / "fixtures" / "0.1.1-loaders.pickle").read_bytes())
    shuffled_loader = loaders["shuffled"]
    expected = torch.utils.data.DataLoader(range(6), 2, True, generator=torch.Generator().manual_seed(5))
    assert [batch.tolist() for batch in shuffled_loader] == [batch.tolist() for batch in expected]
    assert (shuffled_loader.num_workers, shuffled_loader.prefetch_factor, shuffled_loader.multiprocessing_context) == (
        2,
        3,
        None,
    )
    assert [batch.tolist() for (batch,) in loaders["tensors"]] == [[4, 1], [3]]
    assert [batch.tolist() for batch in loaders["iterable"]] == [[1, 2], [3]]
    assert list(loaders["unbatched"]) == [1, 2]
    with pytest.raises(ValueError, match="batch_size"):
        shuffled_loader.batch_size = 1


@pytest.mark.parametrize("indices", [pd.Series([4, 5, 2], index=[1, 2, 0]), {1: 4, 2: 5, 0: 2}, pd.Index([2, 4, 5])])
def test_loader_looks_up_indices_by_subscript(indices):
    def compute_results(library, rows):
        data_module, dataset = library.utils.data, make_tensor_dataset(library, rows)
        subset_loader = data_module.DataLoader(data_module.Subset(dataset, indices), 2)
        return list(subset_loader), list(
            data_module.DataLoader(dataset, 2, sampler=data_module.SubsetRandomSampler(indices))
        )

    assert_matches_torch(compute_results, ROWS)


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("batch_size", [None, 2])
def test_loader_starts_self_iterating_dataset_once(batch_size, num_workers):
    class Countdown(data_utils.IterableDataset):
        def __iter__(self):
            self.remaining = 5
            return self

        def __next__(self):
            self.remaining -= 1
            if self.remaining == -1:
                raise StopIteration
            return self.remaining

    batches = itertools.islice(data_utils.DataLoader(Countdown(), batch_size, num_workers=num_workers), 9)
    assert np.hstack([np.asarray(batch) for batch in batches]).tolist() == [4, 3, 2, 1, 0]


class ListSubclass(list):
    def __init__(self, items, tag):
        super().__init__(items)
        self.tag = tag


class FrozenSequence(collections.abc.Sequence):
    def __init__(self, items):
        self._items = list(items)

    def __getitem__(self, index):
        return self._items[index]

    def __len__(self):
        return len(self._items)


class KeywordMapping(collections.abc.Mapping):
    def __init__(self, **fields):
        self._fields = fields

    def __getitem__(self, key):
        return self._fields[key]

    def __iter__(self):
        return iter(self._fields)

    def __len__(self):
        return len(self._fields)


def describe_structure(value):
    if isinstance(value, collections.abc.Mapping):
        return type(value), {key: describe_structure(item) for key, item in value.items()}
    if isinstance(value, collections.abc.Sequence) and not isinstance(value, str | bytes):
        return type(value), getattr(value, "tag", None), [describe_structure(item) for item in value]
    return (str(value.dtype).rpartition(".")[2], value.tolist()) if hasattr(value, "dim") else repr(value)


@pytest.mark.parametrize(
    "sample",
    [
        ListSubclass([np.int8(1), 2.5], "tag"),
        FrozenSequence([np.ones(2), "text"]),
        KeywordMapping(label=np.float64(1)),
        collections.deque([1, np.zeros(())], maxlen=2),
        collections.UserList([True, b"bytes"]),
        collections.UserDict(inner=collections.defaultdict(list, label=np.bool_(True))),
        types.MappingProxyType({"pair": (1, type("Float", (float,), {})(0.1))}),
        type("Pair", (tuple,), {})([1, 2]),
        range(2),
    ],
    ids=lambda sample: type(sample).__name__,
)
def test_collate_and_convert_preserve_container_types_as_pytorch_does(sample):
    actual, expected = (
        [
            describe_structure(data_module.default_collate([sample, sample])),
            describe_structure(data_module.default_convert(sample)),
        ]
        for data_module in (data_utils, torch.utils.data)
    )
    assert actual == expected


def test_loader_warns_that_pin_memory_device_is_ignored():
    loader = ct.utils.data.DataLoader(range(2), 2, pin_memory=True, pin_memory_device="cuda:1")
    with pytest.warns(UserWarning) as caught_warnings:
        assert [batch.tolist() for batch in loader] == [[0, 1]]
    assert "pin_memory_device is deprecated" in str(caught_warnings[0].message) and loader.pin_memory_device == "cuda:1"


def test_pin_batch_preserves_container_types():
    pinnable_object = types.SimpleNamespace(pin_memory=lambda: "pinned")
    batch = pin_batch(
        (ListSubclass([pinnable_object], "tag"), types.MappingProxyType({"key": pinnable_object}), "text")
    )
    expected = ListSubclass(["pinned"], "tag"), types.MappingProxyType({"key": "pinned"}), "text"
    assert describe_structure(batch) == describe_structure(expected)
