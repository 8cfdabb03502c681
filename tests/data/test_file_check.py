"""A loader reports a mapped file that was truncated or replaced, and its workers read the right file."""

import os
import types

import numpy as np
import pytest

import ctensor as ct
from ctensor._io.ipc import transport
from ctensor.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    LengthGroupedBatchSampler,
    RaggedDataset,
    Subset,
    TensorDataset,
    open_shards,
)

VALUES = np.arange(20_000)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "values.npy", VALUES)
    os.utime(tmp_path / "values.npy", (0, 0))  # a rewrite within one clock tick would keep the time
    return tmp_path / "values.npy"


class UserDataset(Dataset):
    def __init__(self, values):
        self.parts = {"values": [values], "self": self}

    def __getitem__(self, index):
        return self.parts["values"][0][index]

    def __len__(self):
        return len(self.parts["values"][0])


def map_values(path, **options):
    return ct.from_file(path, dtype=ct.int64, offset=128, **options)


def truncate_file(path):
    os.truncate(path, 5000)


def replace_file(path):
    np.save(path.with_name("new.npy"), VALUES + 1)
    os.replace(path.with_name("new.npy"), path)


def rewrite_file(path):
    np.save(path, VALUES + 1)


DATASETS = {
    "shards": open_shards,
    "loaded": lambda path: TensorDataset(ct.load(path, mmap=True)),
    "ragged": lambda path: RaggedDataset(ct.zeros(len(VALUES)), map_values(path)),
    "user": lambda path: Subset(UserDataset(map_values(path)), range(100)),
    "one of many": lambda path: ConcatDataset([ct.arange(2)] * 50 + [map_values(path)] + [ct.arange(2)] * 50),
    "list of rows": lambda path: list(map_values(path).view(200, 100)),
}


@pytest.mark.parametrize("change_file", [truncate_file, replace_file, rewrite_file])
@pytest.mark.parametrize("dataset_name", DATASETS)
def test_loader_names_changed_file(path, dataset_name, change_file):
    loader = DataLoader(DATASETS[dataset_name](path), 50)
    next(iter(loader))
    change_file(path)
    with pytest.raises(
        RuntimeError, match=r"values\.npy' was " + ("trunc" if change_file is truncate_file else "repl")
    ):
        iter(loader)


@pytest.mark.parametrize("convert", [ct.from_numpy, UserDataset])
def test_loader_names_truncated_numpy_memory_map(path, convert):
    loader = DataLoader(convert(np.load(path, mmap_mode="c")), 50)
    next(iter(loader))
    truncate_file(path)
    with pytest.raises(RuntimeError, match=r"values\.npy' was truncated"):
        iter(loader)


def test_loader_accepts_appended_moved_and_deleted_file(path):
    loader = DataLoader(map_values(path), len(VALUES))
    with open(path, "ab") as file:
        file.write(bytes(64))
    assert next(iter(loader)).tolist() == VALUES.tolist()
    path = path.rename(path.with_name("moved.npy"))
    assert next(iter(loader)).tolist() == VALUES.tolist()
    with open(path, "r+b") as file:
        path.unlink()
        assert next(iter(loader)).tolist() == VALUES.tolist()
        file.truncate(0)
    with pytest.raises(RuntimeError, match=r"moved\.npy.* was truncated"):
        iter(loader)


def test_loader_accepts_writes_to_shared_mapping(path):
    loader = DataLoader(map_values(path, shared=True, readonly=True), 2)
    map_values(path, shared=True)[0] = -1
    assert next(iter(loader)).tolist() == [-1, 1]


@pytest.mark.parametrize("change_file", [truncate_file, replace_file])
def test_persistent_workers_name_changed_file(path, change_file):
    dataset = UserDataset(map_values(path))
    loader = DataLoader(dataset, 2, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    assert next(iter(loader)).tolist() == [0, 1]
    change_file(path)
    with pytest.raises(RuntimeError, match=r"values\.npy' was"):
        next(iter(loader))


@pytest.mark.parametrize("shared", [False, True])
def test_spawned_worker_names_file_replaced_while_it_starts(path, shared):
    class ReplaceOnUnpickling:
        def __reduce__(self):
            return os.replace, (path.with_name("new.npy"), path)

    np.save(path.with_name("new.npy"), VALUES + 1)
    dataset = TensorDataset(map_values(path, shared=shared))
    dataset.__dict__ = {"trigger": ReplaceOnUnpickling(), **vars(dataset)}
    with pytest.raises(RuntimeError, match=r"worker cannot map .*values\.npy.*replaced"):
        next(iter(DataLoader(dataset, num_workers=1, collate_fn=list, multiprocessing_context="spawn")))


def test_spawned_worker_maps_only_unmodified_files_by_path(path, monkeypatch):
    deleted_path = path.with_name("deleted.npy")
    np.save(deleted_path, VALUES)
    tensors = types.SimpleNamespace(
        loaded=ct.load(path, mmap=True),
        readonly=map_values(path, readonly=True),
        shared=map_values(path, shared=True),
        written=map_values(path),
        written_by_numpy=map_values(path),
        deleted=map_values(deleted_path),
    )
    tensors.written[1] = -1
    tensors.written_by_numpy.numpy()[1] = -2
    deleted_path.unlink()
    copied_storages = {}
    reduce_storage = transport._Snapshot.reduce_storage

    def record_copies(snapshot, storage):
        result = reduce_storage(snapshot, storage)
        copied_storages.update(snapshot._offsets)
        return result

    monkeypatch.setattr(transport._Snapshot, "reduce_storage", record_copies)
    dataset = TensorDataset(*vars(tensors).values())
    loader = DataLoader(dataset, sampler=[1], num_workers=1, worker_init_fn=int, multiprocessing_context="spawn")
    assert [field.item() for field in next(iter(loader))] == [1, 1, 1, -1, -2, 1]
    copied_names = [name for name, tensor in vars(tensors).items() if tensor.untyped_storage() in copied_storages]
    assert copied_names == ["written", "written_by_numpy", "deleted"]


@pytest.mark.parametrize("read_lengths", [len, list])
@pytest.mark.parametrize("is_ragged", [False, True])
def test_length_sampler_reports_truncated_file(read_lengths, is_ragged, path):
    lengths = RaggedDataset(ct.as_tensor(VALUES), map_values(path)) if is_ragged else map_values(path)
    sampler = LengthGroupedBatchSampler(lengths, max_elements=len(VALUES))
    truncate_file(path)
    with pytest.raises(RuntimeError, match=r"values\.npy' was truncated"):
        read_lengths(sampler)
