"""The tasks of one epoch: the items of a loader's batch sampler, or of its sampler if it has none."""

import contextlib
import itertools
from collections.abc import Iterator, Sized
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.creation.ranges import arange
from ctensor._ops.random.primitives import default_generator
from ctensor._ops.shape.concatenate import cat
from ctensor.utils.data.block_sampler import WindowSampler
from ctensor.utils.data.lazy_initialization import InitializationMonitor
from ctensor.utils.data.positions import ChunkPosition, IterablePosition, ResumableIterator, State
from ctensor.utils.data.readahead import can_read_ahead, read_windows_ahead
from ctensor.utils.data.sampler import (
    POSITIONAL_TYPES,
    BatchSampler,
    ChunkSampler,
    SubsetRandomSampler,
    convert_to_indices,
    iterate_batches,
)
from ctensor.utils.data.table import Table
from ctensor.utils.data.variables import SAMPLER_CHILDREN, Variables, get_global_variables, is_stateful


class TaskSource:
    """The sampler that determines a loader's order, and the grouping of its items into tasks."""

    def __init__(self, sampler: Any, batch_sampler: Any) -> None:
        self.sampler = sampler if batch_sampler is None else batch_sampler
        self.batch_size: int | None = None
        self.drop_last, self._sample_count_source = False, sampler
        if type(batch_sampler) is BatchSampler:
            self.sampler, self.batch_size = batch_sampler.sampler, batch_sampler.batch_size
            self.drop_last = batch_sampler.drop_last
        iter_method = getattr(type(self.sampler), "__iter__", None)
        self.has_chunks = iter_method is ChunkSampler.__iter__ and not is_stateful(self.sampler)

    def find_variables(self) -> Variables:
        """Return the variables that the order depends on."""
        variables = Variables()
        variables.add_attributes("sampler", self.sampler, SAMPLER_CHILDREN)
        if self.has_chunks:
            if getattr(self.sampler, "generator", False) is None:
                variables.add_generator("ctensor", default_generator)
        elif not isinstance(self.sampler, (*POSITIONAL_TYPES, range)):
            variables.update(get_global_variables())
        return variables

    def get_configuration(self) -> State:
        """Return the options that must not change between saving and loading a position."""
        configuration = {"sampler": type(self.sampler).__name__, "batch_size": self.batch_size}
        configuration["drop_last"] = self.drop_last
        options = self.sampler.get_options() if self.has_chunks else {}
        options["has_generator"] = getattr(self.sampler, "generator", None) is not None and self.has_chunks
        return configuration | {f"sampler.{name}": value for name, value in options.items()}

    def create_position(self) -> ChunkPosition | IterablePosition:
        return ChunkPosition(self.batch_size or 1) if self.has_chunks else IterablePosition(self.sampler)

    def iterate_tasks(
        self,
        position: Any,
        state: State | None,
        dataset: Any,
        table: Table | None,
        may_be_stale: bool,
        monitor: InitializationMonitor,
    ) -> Iterator[Any]:
        """Return the tasks after `state`, and keep `position` current. For a `table`, indices are tensors."""
        if self.has_chunks:
            return position.count_tasks(self._iterate_chunk_tasks(position, state, dataset, table))
        variables = self.find_variables()
        tasks = ResumableIterator(position, self._group_items, variables, monitor, may_be_stale=may_be_stale)
        if state is not None:
            tasks.resume(state)
        elif self.batch_size is None:  # as in PyTorch, a BatchSampler starts its sampler on the first `next`
            tasks.open()
        return tasks if table is None else table.split_batches(map(_convert_batch_keys, tasks), self._count_samples())

    def _count_samples(self) -> int | None:
        return len(self._sample_count_source) if isinstance(self._sample_count_source, Sized) else None

    def _group_items(self, items: Iterator[Any]) -> Iterator[Any]:
        return items if self.batch_size is None else iterate_batches(items, self.batch_size, self.drop_last)

    def _iterate_chunk_tasks(
        self, position: ChunkPosition, state: State | None, dataset: Any, table: Table | None
    ) -> Iterator[Any]:
        sampler, is_read_ahead = self.sampler, False
        with contextlib.nullcontext() if state is None else self.find_variables().preserve():
            chunks = position.iterate_chunks(sampler, state)
        if isinstance(sampler, WindowSampler):
            mapped_table = Table.from_dataset(dataset) if table is None else table
            if mapped_table is not None and (is_read_ahead := can_read_ahead(sampler, mapped_table)):
                chunks = read_windows_ahead(chunks, position, sampler, mapped_table)

        if table is None:
            return self._group_items(itertools.chain.from_iterable(map(sampler.iterate_items, chunks)))
        pairs: Iterator[tuple[Any, int]]
        if self.batch_size is None and sampler.yields_batches:
            pairs = ((batch, len(batch)) for chunk in chunks for batch in chunk)
        elif self.batch_size is not None and (index_chunks := _convert_chunks(sampler, chunks)) is not None:
            pairs = _align_chunks_to_batches(index_chunks, self.batch_size, self.drop_last)
        else:
            items = itertools.chain.from_iterable(map(sampler.iterate_items, chunks))
            pairs = map(_convert_batch_keys, self._group_items(items))
        if is_read_ahead:
            return itertools.chain.from_iterable(itertools.starmap(_split_indices, pairs))
        return table.split_batches(pairs, self._count_samples())


def _convert_chunks(sampler: ChunkSampler[Any], chunks: Iterator[Any]) -> Iterator[Tensor] | None:
    """Return the indices that `chunks` stand for, or None if the sampler's items are not integers."""
    if not isinstance(sampler, SubsetRandomSampler):
        return None if sampler.yields_batches else chunks
    indices = convert_to_indices(sampler.indices)
    return None if indices is None else map(indices.take, chunks)


def _convert_batch_keys(keys: Any) -> tuple[Any, int]:
    indices = convert_to_indices(keys)
    return (list(keys), 1) if indices is None else (indices, max(len(indices), 1))


def _split_indices(indices: Any, batch_size: int) -> Iterator[Any]:
    if isinstance(indices, list):
        return iter([indices])
    starts = range(0, len(indices), batch_size)
    return map(indices.__getitem__, map(slice, starts, itertools.count(batch_size, batch_size)))


def _align_chunks_to_batches(
    chunks: Iterator[Tensor], batch_size: int, drop_last: bool
) -> Iterator[tuple[Tensor, int]]:
    """Yield `(indices, batch_size)` pairs, where `indices` covers any number of whole batches."""
    remainder = arange(0, device="cpu")
    for chunk in chunks:
        chunk = cat([remainder, chunk]) if len(remainder) else chunk.contiguous()
        full_batch_end = len(chunk) // batch_size * batch_size
        remainder = chunk[full_batch_end:]
        yield chunk[:full_batch_end], batch_size
    if len(remainder) and not drop_last:
        yield remainder, batch_size
