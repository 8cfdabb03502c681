"""BlockShuffleSampler, LengthGroupedBatchSampler, and the readahead of their windows."""

import collections
import itertools
import pickle
import random
import threading

import numpy as np
import pytest

import ctensor as ct
from ctensor.utils.data import (
    BlockShuffleSampler,
    DataLoader,
    LengthGroupedBatchSampler,
    RaggedDataset,
    RaggedWriter,
    Subset,
    TensorDataset,
)
from ctensor.utils.data.block_sampler import permute_indices
from ctensor.utils.data.table import Table


@pytest.mark.parametrize("size", [1, 2, 3, 63, 64, 65, 1000, 4097])
def test_permute_indices_is_a_bijection(size):
    assert sorted(permute_indices(np.arange(size), size, 7)) == list(range(size))


def test_permute_indices_is_uniform_over_seeds():
    counts = collections.Counter(tuple(permute_indices(np.arange(100), 100, seed)[:2] // 25) for seed in range(480))
    assert sum((counts[cell] - 30) ** 2 / 30 for cell in itertools.product(range(4), repeat=2)) < 38  # p = 0.001


def test_block_shuffle_partitions_cover_the_dataset_equally():
    rng = random.Random(0)
    for _ in range(60):
        size, block_size, replica_count = rng.randrange(200), rng.randint(1, 12), rng.randint(1, 5)
        window_size, drop_last = block_size + rng.randrange(40), rng.random() < 0.5
        options = {"seed": rng.randrange(-9, 9), "num_replicas": replica_count, "drop_last": drop_last}
        samplers = [
            BlockShuffleSampler(range(size), block_size, window_size, rank=rank, **options)
            for rank in range(replica_count)
        ]
        partitions = [list(sampler) for sampler in samplers]
        expected_size = size // replica_count if drop_last else -(-size // replica_count)
        assert {*map(len, partitions), *map(len, samplers)} == {expected_size}
        indices = set(itertools.chain(*partitions))
        assert indices <= set(range(size)) and len(indices) == min(size, expected_size * replica_count)


def test_block_shuffle_windows_are_shuffled_runs():
    sampler = BlockShuffleSampler(range(100_000), 100, 1000)
    indices, generator = list(sampler), sampler.create_generator()
    for window_index in range(100):
        window = indices[window_index * 1000 : (window_index + 1) * 1000]
        ranges = sampler.get_window_ranges(generator, window_index)
        assert len(ranges) <= 11 and sorted(window) == [index for bounds in ranges for index in range(*bounds)]
    assert np.mean(np.diff(indices) == 1) < 0.01
    assert abs(np.corrcoef(indices, np.arange(100_000))[0, 1]) < 0.1


def test_block_shuffle_order_depends_only_on_seed_and_epoch():
    def get_order(seed, epoch):
        sampler = BlockShuffleSampler(range(50), 4, 16, seed=seed)
        sampler.set_epoch(epoch)
        return tuple(pickle.loads(pickle.dumps(sampler)))

    rng_state = ct.get_rng_state().tolist()
    assert len({get_order(*arguments) for arguments in [(0, 0), (0, 0), (0, 1), (1, 0), (2**32, 0)]}) == 4
    assert ct.get_rng_state().tolist() == rng_state


def test_block_shuffle_memory_does_not_depend_on_dataset_size():
    indices = list(itertools.islice(BlockShuffleSampler(range(2**62), 8, 64), 128))
    assert len(set(indices)) == 128 and min(indices) >= 0 and 2**60 < max(indices) < 2**62


def test_block_shuffle_default_block_size_follows_mapped_row_size(tmp_path):
    sampler = BlockShuffleSampler(TensorDataset(ct.from_file(tmp_path / "rows.bin", shared=True, shape=(10, 1024))))
    assert (sampler.block_size, sampler.window_size) == (2048, 2048 * 32)


@pytest.mark.parametrize("options", [{}, {"collate_fn": list, "num_workers": 1, "multiprocessing_context": "fork"}])
def test_loader_loads_windows_before_use_and_releases_them(options, tmp_path, monkeypatch):
    path, loaded, released = tmp_path / "rows.bin", [], []
    np.arange(400, dtype=np.int32).repeat(2048).tofile(path)
    dataset = TensorDataset(ct.from_file(path, shape=(-1, 2048), dtype=ct.int32, readonly=True))
    for name, indices in {"load_range": loaded, "release_range": released}.items():

        def record_range(table, start, stop, indices=indices, method=getattr(Table, name)):  # noqa: B008
            method(table, start, stop)
            indices.extend(range(start, stop))

        monkeypatch.setattr(Table, name, record_range)
    sampler, rows = BlockShuffleSampler(dataset, 8, 80), []
    for batch in DataLoader(dataset, 3, sampler=sampler, **options):
        batch_rows = [row[-1].item() for (row,) in batch] if options else batch[0][:, -1].tolist()
        assert set(batch_rows) <= set(loaded) - set(released) and len(loaded) - len(released) <= 192
        rows += batch_rows
    assert rows == list(sampler) and sorted(loaded) == list(range(400)) and sorted(released) == sorted(rows[:320])
    assert not any(thread.name.startswith("DataLoader-readahead_") for thread in threading.enumerate())


def test_length_groups_cover_the_dataset_with_equal_batch_counts():
    rng = random.Random(0)
    for _ in range(80):
        lengths, replica_count = [rng.randrange(20) for _ in range(rng.randrange(90))], rng.randint(1, 4)
        batch_size, max_elements = rng.choice([(3, None), (None, 19), (None, 70), (5, 40), (1, None)])
        drop_last = max_elements is None and rng.random() < 0.5
        options = {"max_elements": max_elements, "window_size": rng.randint(4, 50), "block_size": rng.randint(1, 4)}
        options |= {"num_replicas": replica_count, "drop_last": drop_last, "shuffle": rng.random() < 0.8}
        samplers = [
            LengthGroupedBatchSampler(lengths, batch_size, rank=rank, **options) for rank in range(replica_count)
        ]
        partitions = [list(sampler) for sampler in samplers]
        assert len({*map(len, partitions), *map(len, samplers)}) == 1
        batches = list(itertools.chain(*partitions))
        for batch in batches:
            assert (batch_size if drop_last else 1) <= len(batch) <= (batch_size or 70)
            assert len(batch) * max(lengths[index] for index in batch) <= (max_elements or 60)
        counts = collections.Counter(itertools.chain(*batches))
        assert len(counts) == len(lengths) - (len(lengths) % (batch_size * replica_count) if drop_last else 0)
        assert all(counts[index] == 1 for batch in batches if len(batch) > 1 for index in batch)


def test_length_groups_need_little_padding_and_are_shuffled():
    lengths = ct.randint(1, 200, (3000,), generator=ct.Generator().manual_seed(0))
    offsets = ct.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    dataset = Subset(RaggedDataset(ct.arange(offsets[-1].item()), offsets), range(2999, -1, -1))
    sampler = LengthGroupedBatchSampler(dataset, 8)
    assert list(sampler) == list(LengthGroupedBatchSampler(lengths.flip(0), 8))
    batches = [padded for padded, _ in DataLoader(dataset, batch_sampler=sampler)]
    assert [batch[:, 0].tolist() for batch in batches] == [offsets[2999 - ct.tensor(row)].tolist() for row in sampler]
    assert sum(batch.numel() for batch in batches) < 1.02 * lengths.sum()
    assert 0.4 < np.mean(np.diff([batch.shape[1] for batch in batches]) > 0) < 0.6
    first_epoch = set(map(frozenset, sampler))
    sampler.set_epoch(1)
    assert not first_epoch & set(map(frozenset, sampler))


def test_length_groups_of_mapped_blocks_are_read_ahead_and_resume(tmp_path, monkeypatch):
    with RaggedWriter(tmp_path / "records.npy", ct.int32) as writer:
        for index in range(200):
            writer.append(np.full(1000 + index * 37 % 900, index))
    dataset, loaded_ranges = RaggedDataset.from_files(tmp_path / "records.npy"), []
    monkeypatch.setattr(Table, "load_range", lambda table, start, stop: loaded_ranges.append(range(start, stop)))
    sampler = LengthGroupedBatchSampler(dataset, max_elements=9000, block_size=10, window_size=50)
    loader = DataLoader(dataset, batch_sampler=sampler)
    batches = list(itertools.islice(loader, 20))
    loader.load_state_dict(loader.state_dict())
    assert [padded[:, 0].tolist() for padded, _ in batches + list(loader)] == list(sampler)
    assert set(itertools.chain(*loaded_ranges)) == set(range(200))


@pytest.mark.parametrize(
    "create_sampler, error, message",
    [
        (lambda: BlockShuffleSampler(range(9), 0), ValueError, "block_size must be a positive integer"),
        (lambda: BlockShuffleSampler(range(9), 4, 3), ValueError, "window_size must be at least block_size=4"),
        (lambda: BlockShuffleSampler(range(9), rank=1), ValueError, r"rank must be in \[0, 1\)"),
        (lambda: LengthGroupedBatchSampler([1]), ValueError, "batch_size or max_elements"),
        (lambda: LengthGroupedBatchSampler([1.5], 2), TypeError, "vector of integers"),
        (lambda: LengthGroupedBatchSampler(TensorDataset(ct.ones(2)), 2), TypeError, "RaggedDataset field"),
        (lambda: LengthGroupedBatchSampler([1], max_elements=2, drop_last=True), ValueError, "None with drop_last"),
        (lambda: LengthGroupedBatchSampler([1, 9], max_elements=8), ValueError, "record 1 must be at most"),
        (lambda: LengthGroupedBatchSampler([1, 2, -1], 2), ValueError, "record 2 must be non-negative"),
    ],
)
def test_sampler_rejects_invalid_arguments(create_sampler, error, message):
    with pytest.raises(error, match=message):
        list(create_sampler())
