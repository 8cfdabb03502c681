"""The fast path for datasets that consist only of tensors: a batch is one gather for each field."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._io.page_cache import load_enclosing_huge_pages, load_extents, release_extent
from ctensor.cpu.resource_limits import get_memory_limit
from ctensor.utils.data.columns import Column, gather_rows
from ctensor.utils.data.fields import Field, list_fields, map_fields, resolve_fields
from ctensor.utils.data.sampler import convert_to_indices

PAGE_BYTES = 4096
PROBE_SAMPLE_COUNT = 24
LOAD_CHUNK_BYTES = 64 << 20  # the bytes to read sequentially between checks for the end of the epoch
MIN_PREFETCH_BYTES = 1 << 20  # a few page faults read a smaller column
MAX_PREFETCH_BYTES, MAX_PREFETCH_SAMPLE_COUNT = 32 << 20, 4096  # of one group of batches
MAX_GROUP_BATCH_COUNT = 256  # of a group that needs no prefetch

AllocateFunction: TypeAlias = Callable[[tuple[int, ...], DType], Tensor]
Extent: TypeAlias = tuple[Any, int, int]  # the owner, the address and the byte count of some memory


def has_only_tensors(dataset: Any) -> bool:
    """Return whether indexing `dataset` only indexes tensors, and so runs no user code."""
    fields = resolve_fields(dataset)
    return fields is not None and all(
        type(tensor) is Tensor for field in list_fields(fields) for tensor in field.shards
    )


class Table:
    """The fields of a tensor dataset as columns. Its methods take sample indices, as contiguous int64 vectors."""

    def __init__(self, fields: Any) -> None:
        self._fields: list[Field] = list_fields(fields)
        self._structure = map_fields(Field.create_column, fields)
        self._columns: list[Column] = list_fields(self._structure)

    @classmethod
    def from_dataset(cls, dataset: Any) -> "Table | None":
        """Return the table of `dataset`, or None if its samples must be fetched one by one."""
        fields = resolve_fields(dataset)
        return cls(fields) if fields is not None and all(map(Field.can_gather, list_fields(fields))) else None

    def __len__(self) -> int:
        return self._fields[0].count_samples()

    def gather(self, indices: Tensor, allocate: AllocateFunction | None = None) -> Any:
        """Return the batch of `indices`. `allocate(shape, dtype)` provides its contiguous CPU tensors."""
        return gather_rows(self._structure, _reject_keys, allocate, indices)

    def create_gather_function(
        self, fallback: Callable[[Any], Any], allocate: AllocateFunction | None = None
    ) -> Callable[[Any], Any]:
        """Return the function that converts an item of `split_batches` to a batch."""
        return functools.partial(gather_rows, self._structure, fallback, allocate)

    def gather_batch(self, fallback: Callable[[Any], Any], keys: Any) -> Any:
        """Return the batch for the sampler's `keys`, or `fallback(keys)` if they are not integers."""
        if (indices := convert_to_indices(keys)) is None:
            return fallback(keys)
        for column in _find_cold_columns(self._paged_columns, indices) if self._is_large else ():
            column.request_samples(indices)  # a page fault would read the surrounding pages too
        return self.gather(indices)

    def get_record_lengths(self, indices: Tensor) -> Tensor | None:
        """Return the lengths of the samples `indices` in the first ragged field, or None if there is none."""
        return next((column.get_record_lengths(indices) for column in self._columns if column.is_ragged), None)

    @functools.cached_property
    def _paged_columns(self) -> list[Column]:
        """Return the columns in external memory, including those of the offsets of ragged fields."""
        offset_fields = [field.get_offset_field() for field in self._fields if field.offsets is not None]
        columns = [field.create_column() for field in offset_fields if field.can_gather()] + self._columns
        return [column for column in columns if column.external_bytes]

    @functools.cached_property
    def _all_extents(self) -> list[Extent]:
        return _merge_extents(column.find_all_extents() for column in self._paged_columns)

    @functools.cached_property
    def mapped_bytes(self) -> int:
        """Return the number of bytes of external memory, which may be mapped files, that the samples span."""
        return sum(nbytes for _, _, nbytes in self._all_extents)

    @functools.cached_property
    def _is_large(self) -> bool:
        """Return whether the mapped files are too large to stay in the page cache."""
        return self.mapped_bytes > get_memory_limit() // 2

    @property
    def sample_bytes(self) -> int:
        """Return the mean number of mapped bytes by which consecutive samples advance."""
        return max(sum(column.external_bytes // max(column.row_count, 1) for column in self._paged_columns), 1)

    def _find_extents(self, start: int, stop: int) -> list[Extent]:
        return _merge_extents(column.find_extents(start, stop) for column in self._paged_columns)

    def load_range(self, start: int, stop: int) -> None:
        """Read the samples in [start, stop) from the disk and map them. Wait for that without the GIL."""
        load_extents(self._find_extents(start, stop))

    def release_range(self, start: int, stop: int) -> None:
        """Remove the samples in [start, stop) from the resident set, and if the table is large, from the page cache."""
        for extent in self._find_extents(start, stop):
            release_extent(*extent, self._is_large)

    def split_batches(self, chunks: Iterator[tuple[Any, int]], sample_count: int | None) -> Iterator[Any]:
        """Yield the indices of each batch in the `(indices, batch_size)` pairs, or its keys if they are a list.

        It also advises the operating system of the pages that later batches will read. `sample_count` is the length of
        the epoch, if it is known.
        """
        return itertools.chain.from_iterable(self._iterate_batch_groups(chunks, sample_count))

    def _iterate_batch_groups(
        self, chunks: Iterator[tuple[Any, int]], sample_count: int | None
    ) -> Iterator[Iterable[Any]]:
        prefetcher = None
        try:
            for indices, batch_size in chunks:
                if isinstance(indices, list):
                    yield [indices]
                elif len(indices):
                    prefetcher = prefetcher or self._start_prefetch(indices, sample_count)
                    yield from prefetcher.iterate_groups(indices, batch_size)
        finally:
            if prefetcher is not None:
                prefetcher.stop()

    def _start_prefetch(self, indices: Tensor, sample_count: int | None) -> "_Prefetcher":
        """Read non-resident columns sequentially, if they fit in memory and the epoch uses most of them.

        Sequential reads are much faster than random ones. Otherwise read only the samples of the coming batches.
        """
        columns = [column for column in self._columns if column.external_bytes >= MIN_PREFETCH_BYTES]
        # The probe can miss a partly resident file, and the kernel calls every page of another user's file resident.
        max_bytes = sum(column.external_bytes for column in columns)
        if max_bytes > LOAD_CHUNK_BYTES and max_bytes > (limit := get_memory_limit()) and self.mapped_bytes > limit:
            return _Prefetcher(columns)
        if not (columns := _find_cold_columns(columns, indices)):
            return _Prefetcher([])
        extents = _merge_extents(column.find_all_extents() for column in columns)
        nbytes = sum(nbytes for _, _, nbytes in extents)
        sample_bytes = sum(max(column.get_row_bytes(), PAGE_BYTES) for column in columns)
        if nbytes > get_memory_limit() // 2 or (sample_count or 0) * sample_bytes * 4 < nbytes:
            return _Prefetcher(columns)
        return _Prefetcher(columns, extents)


class _Prefetcher:
    """Read the non-resident `columns` ahead of one epoch: sample by sample, or all of `extents` on a thread."""

    def __init__(self, columns: list[Column], extents: list[Extent] | None = None) -> None:
        self._columns, self._is_stopped = columns, False
        sample_bytes = sum(column.get_row_bytes() for column in columns)
        self._max_group_size = min(MAX_PREFETCH_BYTES // max(sample_bytes, 1), MAX_PREFETCH_SAMPLE_COUNT)
        self._thread = None
        if extents is not None:
            self._thread = threading.Thread(target=self._load, args=[extents], name="DataLoader-readahead", daemon=True)
            self._thread.start()

    def iterate_groups(self, indices: Tensor, batch_size: int) -> Iterator[Iterable[Tensor]]:
        """Yield the batches of `indices` in groups, and request each group's successor."""
        batch_count = max(self._max_group_size // batch_size, 1) if self._columns else MAX_GROUP_BATCH_COUNT
        group_size = batch_count * batch_size
        for start in range(0, len(indices), group_size):
            group = indices[start : start + group_size]
            if self._thread is None:
                for column in self._columns:
                    column.request_samples(indices[start + group_size * (start > 0) : start + 2 * group_size])
            is_ahead = self._thread and self._thread.is_alive() and _find_cold_columns(self._columns, group)
            yield map(self._load_batch, group.split(batch_size)) if is_ahead else group.split(batch_size)

    def _load_batch(self, indices: Tensor) -> Tensor:
        """Read the parts of a batch that the thread has not reached, in the huge pages that it would use."""
        for column in self._columns:
            for extent in column.find_cold_extents(indices):
                load_enclosing_huge_pages(*extent)
        return indices

    def _load(self, extents: list[Extent]) -> None:
        pending_extents, pending_bytes = [], 0  # small shards are requested together
        for owner, address, nbytes in extents:
            for chunk_start in range(address - address % LOAD_CHUNK_BYTES, address + nbytes, LOAD_CHUNK_BYTES):
                if self._is_stopped:
                    return
                start, end = max(chunk_start, address), min(chunk_start + LOAD_CHUNK_BYTES, address + nbytes)
                pending_extents.append((owner, start, end - start))
                if (pending_bytes := pending_bytes + end - start) >= LOAD_CHUNK_BYTES // 2:
                    load_extents(pending_extents)
                    pending_extents, pending_bytes = [], 0
        load_extents(pending_extents)

    def stop(self) -> None:
        self._is_stopped = True


def _find_cold_columns(columns: list[Column], indices: Tensor) -> list[Column]:
    """Return the columns in which one of a few of the samples `indices` is not resident."""
    probe_indices = indices[:: len(indices) // PROBE_SAMPLE_COUNT + 1].contiguous()
    return [column for column in columns if column.find_cold_extents(probe_indices)]


def _reject_keys(keys: Any) -> None:
    raise TypeError(f"indices must be a tensor, but got {type(keys).__name__}")


def _merge_extents(extent_lists: Iterable[list[Extent]]) -> list[Extent]:
    """Return the union of the extents, without overlap. Each owner's are in the order of their addresses."""
    extents_by_owner: dict[int, list[Extent]] = {}
    for extent in itertools.chain.from_iterable(extent_lists):
        extents_by_owner.setdefault(id(extent[0]), []).append(extent)
    merged: list[Extent] = []
    for extents in extents_by_owner.values():
        end = 0
        for owner, address, nbytes in sorted(extents, key=lambda extent: extent[1]):
            start = merged.pop()[1] if end and address <= end + PAGE_BYTES else address
            end = max(end, address + nbytes)
            merged.append((owner, start, end - start))
    return merged
