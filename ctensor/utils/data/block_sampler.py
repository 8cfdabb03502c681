"""Samplers that shuffle within a bounded window, so that their memory does not grow with the dataset."""

import heapq
import itertools
import operator
from collections.abc import Iterator, Sized
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ctensor._core import Tensor
from ctensor._ops.creation.factories import as_tensor
from ctensor._ops.creation.ranges import arange
from ctensor._ops.random.primitives import randperm
from ctensor._runtime.generator import Generator
from ctensor.utils.data.dataset import Dataset
from ctensor.utils.data.distributed import resolve_replica
from ctensor.utils.data.file_check import check_mapped_files
from ctensor.utils.data.sampler import ChunkSampler, check_positive, convert_to_indices, count_batches
from ctensor.utils.data.table import Table

Item = TypeVar("Item", covariant=True)

_BLOCK_BYTES = 8 << 20  # mostly whole huge pages, which take far less CPU time to read and to map
_MAX_BLOCK_SIZE = 1 << 15
_UNKNOWN_SAMPLE_BYTES = 4096
_BLOCKS_PER_WINDOW = 32
_BATCHES_PER_WINDOW = 100
_RECORDS_PER_WINDOW = 8192  # for each rank, without a batch size
_FEISTEL_ROUND_COUNT = 8


def _derive_key(*values: object) -> int:
    import hashlib  # it loads OpenSSL, which takes milliseconds

    return int.from_bytes(hashlib.blake2b(" ".join(map(str, values)).encode(), digest_size=8).digest())


def permute_indices(indices: NDArray[np.int64], size: int, seed: int) -> NDArray[np.int64]:
    """Return the elements at `indices` of a pseudorandom permutation of `range(size)`, without storing it.

    A Feistel network permutes the integers below a power of two. Applying it again to results that are out of range
    (cycle walking) restricts it to `range(size)`.
    """
    bit_count = max((size - 1).bit_length(), 6)  # a narrower network reaches too few permutations
    keys = [np.uint64(_derive_key(seed, "round", index)) for index in range(_FEISTEL_ROUND_COUNT)]
    result, remaining = indices.astype(np.uint64), np.arange(len(indices))
    while len(remaining):
        left_bits, right_bits = bit_count // 2, bit_count - bit_count // 2
        left, right = result[remaining] >> right_bits, result[remaining] & ((1 << right_bits) - 1)
        for key in keys:
            mixed = (right + key) * 0xBF58476D1CE4E5B9
            mixed = (mixed ^ (mixed >> 31)) * 0x94D049BB133111EB
            left, right, left_bits, right_bits = right, left ^ (mixed >> (64 - left_bits)), right_bits, left_bits
        result[remaining] = values = (left << right_bits) | right
        remaining = remaining[values >= size]
    return result.astype(np.int64)


class WindowSampler(ChunkSampler[Item]):
    """Divide the indices into blocks, order the blocks randomly, and make a chunk of each window of that order."""

    block_size: int

    def __init__(self, shuffle: bool, seed: int, num_replicas: int | None, rank: int | None, drop_last: bool) -> None:
        self.num_replicas, self.rank = resolve_replica(type(self).__name__, num_replicas, rank)
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, operator.index(seed), drop_last, 0

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which together with `seed` determines the order."""
        self.epoch = operator.index(epoch)

    def count_source_samples(self) -> int:
        raise NotImplementedError

    def get_window(self, window_index: int) -> range:
        """Return a window's offsets into the order of the blocks. The range is empty after the last window."""
        raise NotImplementedError

    def create_generator(self) -> Generator:
        return Generator().manual_seed(_derive_key(self.seed, self.epoch))

    def _find_runs(self, seed: int, window: range) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the first index and the length of each run of consecutive indices, which wrap at the dataset's end."""
        size, block_size = self.count_source_samples(), self.block_size
        blocks = np.arange(window.start // block_size, (window.stop - 1) // block_size + 1)
        starts = np.maximum(blocks * block_size, window.start)
        lengths = np.minimum((blocks + 1) * block_size, window.stop) - starts
        if self.shuffle:
            # An incomplete block stays last. The rotation changes its samples, and all block boundaries, every epoch.
            full_blocks = blocks[blocks < size // block_size]
            permuted_blocks = permute_indices(full_blocks, size // block_size, seed)
            starts[: len(full_blocks)] += (permuted_blocks - full_blocks) * block_size
            starts += _derive_key(seed, "rotation") % size
        return starts % size, lengths

    def get_window_ranges(self, generator: Any, window_index: int) -> list[tuple[int, int]]:
        """Return the `(start, stop)` pairs of the indices in a window, in ascending order."""
        if not (window := self.get_window(window_index)):
            return []
        size, (starts, lengths) = self.count_source_samples(), self._find_runs(generator.initial_seed(), window)
        runs = list(zip(starts.tolist(), (starts + lengths).tolist(), strict=True))
        wrapped_runs = [(0, stop - size) for _, stop in runs if stop > size]
        return sorted(wrapped_runs + [(start, min(stop, size)) for start, stop in runs])

    def _iterate_windows(self, generator: Any, first_index: int) -> Iterator[tuple[Tensor, Generator]]:
        """Yield each window's shuffled indices, and the window's own generator."""
        seed = generator.initial_seed()
        for window in itertools.takewhile(bool, map(self.get_window, itertools.count(first_index))):
            starts, lengths = self._find_runs(seed, window)
            array = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(len(window))
            array[array >= self.count_source_samples()] -= self.count_source_samples()
            indices = as_tensor(array, device="cpu")
            window_generator = Generator().manual_seed(_derive_key(seed, "window", window.start))
            if self.shuffle:
                indices = indices.take(randperm(len(window), generator=window_generator, device="cpu"))
            yield indices, window_generator


class BlockShuffleSampler(WindowSampler[int]):
    """Shuffle a dataset that is larger than memory. Call `set_epoch` before each epoch to reshuffle.

    Blocks of `block_size` consecutive samples are visited in a random order, and each window of at most `window_size`
    samples of that order is shuffled. By default a block has about 8 MiB, and a window has 32 blocks. For mapped
    tensors, a DataLoader reads the next window from disk in advance, and releases the finished ones.

    Process `rank` of `num_replicas` gets blocks of its own; None uses the process group's. `seed` must be the same in
    every process. The partitions have equal sizes, for which a few samples repeat or, with `drop_last`, are omitted.

    Example:
        >>> sampler = ctensor.utils.data.BlockShuffleSampler(range(12), block_size=2, window_size=4)
        >>> sorted(sampler) == list(range(12))
        True
    """

    def __init__(
        self,
        data_source: Sized,
        block_size: int | None = None,
        window_size: int | None = None,
        *,
        seed: int = 0,
        num_replicas: int | None = 1,
        rank: int | None = 0,
        drop_last: bool = False,
    ) -> None:
        super().__init__(True, seed, num_replicas, rank, drop_last)
        for name, value in {"block_size": block_size, "window_size": window_size}.items():
            if value is not None:
                check_positive("BlockShuffleSampler", name, value)
        if block_size is None:
            table = Table.from_dataset(data_source)
            sample_bytes = _UNKNOWN_SAMPLE_BYTES if table is None else table.sample_bytes
            max_block_size = min(_MAX_BLOCK_SIZE, (window_size or 1 << 62) // _BLOCKS_PER_WINDOW)
            block_size = max(min(_BLOCK_BYTES // sample_bytes, max_block_size), 1)
        self.data_source, self.block_size = data_source, int(block_size)
        self.window_size = int(window_size or self.block_size * _BLOCKS_PER_WINDOW)
        _check_window_size(self)

    def count_source_samples(self) -> int:
        return len(self.data_source)

    def get_window(self, window_index: int) -> range:
        sample_count, size = len(self), len(self.data_source)
        if window_index >= (window_count := count_batches(sample_count, self.window_size, False)):
            return range(0)
        # The partitions are spread evenly, so they overlap by at most one sample each, or leave out at most one.
        partition_start = size * self.rank // self.num_replicas
        start, stop = (sample_count * index // window_count for index in (window_index, window_index + 1))
        return range(partition_start + start, partition_start + stop)

    def iterate_chunks(self, generator: Generator | None, first_index: int) -> Iterator[Tensor]:
        return map(operator.itemgetter(0), self._iterate_windows(generator, first_index))

    def __len__(self) -> int:
        return count_batches(len(self.data_source), self.num_replicas, self.drop_last)


def _check_window_size(sampler: Any) -> None:
    if sampler.window_size < sampler.block_size:
        raise ValueError(
            f"{type(sampler).__name__}: window_size must be at least block_size={sampler.block_size}, "
            f"but got {sampler.window_size}"
        )


class LengthGroupedBatchSampler(WindowSampler[list[int]]):
    """Yield batches of records of similar length, which need little padding. Call `set_epoch` to reshuffle.

    `lengths` is a dataset with a ragged field, or a vector of lengths. Each window of `window_size` random records is
    sorted by length and split into batches, which are shuffled. A batch has at most `batch_size` records, and at most
    `max_elements` elements after padding; at least one of the two is required. For a file that is larger than memory,
    a `block_size` above 1 fills the windows with runs of consecutive records, as in `BlockShuffleSampler`.

    Each of `num_replicas` processes gets the same number of batches, with similar lengths at each step. Batches are
    split to achieve that, and repeated only if none can be. `drop_last` omits the records of incomplete steps instead.

    Example:
        >>> list(ctensor.utils.data.LengthGroupedBatchSampler([9, 2, 8, 1, 3], max_elements=18, shuffle=False))
        [[0, 2], [4, 1, 3]]
    """

    yields_batches = True

    def __init__(
        self,
        lengths: Any,
        batch_size: int | None = None,
        *,
        max_elements: int | None = None,
        window_size: int | None = None,
        block_size: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        num_replicas: int | None = 1,
        rank: int | None = 0,
        drop_last: bool = False,
    ) -> None:
        super().__init__(shuffle, seed, num_replicas, rank, drop_last)
        owner = "LengthGroupedBatchSampler"
        check_positive(owner, "block_size", block_size)
        for name, value in {"batch_size": batch_size, "max_elements": max_elements, "window_size": window_size}.items():
            if value is not None:
                check_positive(owner, name, value)
        if batch_size is None and max_elements is None:
            raise ValueError(f"{owner}: batch_size or max_elements must be given, but got None for both")
        if drop_last and max_elements is not None:
            raise ValueError(f"{owner}: max_elements must be None with drop_last, but got {max_elements}")
        self.lengths: Any = lengths if isinstance(lengths, Dataset) else convert_to_indices(lengths)
        if self.lengths is None or (isinstance(lengths, Dataset) and not _has_record_lengths(lengths)):
            raise TypeError(
                f"{owner}: lengths must be a vector of integers or a dataset with a RaggedDataset field, "
                f"but got {type(lengths).__name__}"
            )
        self.batch_size, self.max_elements, self.block_size = batch_size, max_elements, int(block_size)
        if window_size is None:
            rank_window_size = _RECORDS_PER_WINDOW if batch_size is None else batch_size * _BATCHES_PER_WINDOW
            window_size = max(rank_window_size * self.num_replicas, self.block_size * _BLOCKS_PER_WINDOW)
        step_size = (batch_size or 1) * self.num_replicas
        self.window_size = int(count_batches(window_size, step_size, False) * step_size)
        _check_window_size(self)
        self._batch_counts: dict[tuple[Any, ...], int] = {}

    def count_source_samples(self) -> int:
        return len(self.lengths)

    def get_window(self, window_index: int) -> range:
        size = len(self.lengths)
        if self.drop_last:
            size -= size % ((self.batch_size or 1) * self.num_replicas)
        return range(window_index * self.window_size, min((window_index + 1) * self.window_size, size))

    def iterate_chunks(self, generator: Generator | None, first_index: int) -> Iterator[list[Tensor]]:
        check_mapped_files(self.lengths)  # `len` reads them before a loader starts its epoch
        table: Any = Table.from_dataset(self.lengths) if isinstance(self.lengths, Dataset) else None
        for indices, window_generator in self._iterate_windows(generator, first_index):
            lengths = self.lengths.take(indices) if table is None else table.get_record_lengths(indices)
            lengths, order = lengths.sort(descending=True, stable=True)
            indices = indices.take(order)
            batches = self._split_window(lengths.tolist(), indices)[self.rank :: self.num_replicas]
            if self.shuffle:
                steps = randperm(len(batches), generator=window_generator, device="cpu").tolist()
                batches = [batches[step] for step in steps]
            yield [indices[start:stop] for start, stop in batches]

    def _split_window(self, lengths: list[int], indices: Tensor) -> list[tuple[int, int]]:
        """Return the `(start, stop)` pair of each batch of all ranks, for `lengths` in descending order."""
        for offset in (0, -1):
            if lengths[offset] < 0 or lengths[offset] > (self.max_elements or lengths[0]):
                constraint = "non-negative" if lengths[offset] < 0 else f"at most max_elements={self.max_elements}"
                raise ValueError(
                    f"LengthGroupedBatchSampler: the length of record {indices[offset].item()} must be {constraint}, "
                    f"but got {lengths[offset]}"
                )
        heap, start = [], 0  # of (negative size, start), so that the largest batch is first
        while start < len(lengths):
            size = min(self.batch_size or len(lengths), len(lengths) - start)
            if self.max_elements is not None:
                size = min(size, self.max_elements // max(lengths[start], 1))
            heap.append((-size, start))
            start += size
        heapq.heapify(heap)
        while len(heap) % self.num_replicas and (size := -heap[0][0]) > 1:
            start = heapq.heapreplace(heap, (-(size // 2), heap[0][1]))[1]
            heapq.heappush(heap, (size // 2 - size, start + size // 2))
        batches = sorted((start, start - negative_size) for negative_size, start in heap)
        return batches + list(itertools.islice(itertools.cycle(batches), -len(batches) % self.num_replicas))

    def iterate_items(self, chunk: Any) -> Iterator[list[int]]:
        return map(Tensor.tolist, chunk)

    def get_options(self) -> dict[str, Any]:
        return super().get_options() | {"sample_count": len(self.lengths)}

    def __len__(self) -> int:
        """Count the batches. With `max_elements` that depends on the epoch, and takes a pass over the lengths."""
        if self.max_elements is None:
            return count_batches(len(self.lengths), (self.batch_size or 1) * self.num_replicas, self.drop_last)
        key = (self.epoch, *self.get_options().values())
        if key not in self._batch_counts:
            self._batch_counts = {key: sum(map(len, self.iterate_chunks(self.create_generator(), 0)))}
        return self._batch_counts[key]


def _has_record_lengths(dataset: Any) -> bool:
    table = Table.from_dataset(dataset)
    return table is not None and table.get_record_lengths(arange(0, device="cpu")) is not None
