"""Positions within samplers and iterable datasets, from which a new iterator can continue.

A position refers to the iterator only if that has a `state_dict`, so an abandoned epoch is still freed at once.
"""

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeAlias

from ctensor._runtime.generator import Generator
from ctensor.utils.data.checksum import compute_checksum
from ctensor.utils.data.lazy_initialization import InitializationMonitor
from ctensor.utils.data.sampler import ChunkSampler, iterate_once
from ctensor.utils.data.variables import (
    Variables,
    decode_value,
    encode_value,
    get_generator_state,
    is_stateful,
    set_generator_state,
)

State: TypeAlias = dict[str, Any]
END = object()  # the default value for `next`
_PROBE_BITS = 3  # an item is a probe if its index has at most this many significant bits, so few are, and one is recent


class EndFlag(list[bool]):
    """A flag that becomes true when iteration reaches the iterator that `create_iterator` returns."""

    def create_iterator(self) -> Iterator[Any]:
        return iter(functools.partial(self.append, True), None)


class ChunkPosition:
    """The position in one epoch of a `ChunkSampler`. A task has `task_size` items of a chunk."""

    def __init__(self, task_size: int) -> None:
        self.generator: Generator | None = None
        self.chunk_index = self._chunk_start = 0
        self._generator_state: bytes | None = None  # before the current chunk was drawn
        self._task_size, self._is_exhausted = task_size, False
        self._countdown = itertools.repeat(True, sys.maxsize)

    def count_tasks(self, tasks: Iterable[Any]) -> Iterator[Any]:
        """Return `tasks`, counted with no Python call for each."""
        return itertools.compress(tasks, self._countdown)

    def iterate_chunks(self, sampler: ChunkSampler[Any], state: State | None) -> Iterator[Any]:
        """Return the chunks after `state`. The caller must preserve the generators if there is a state."""
        if state is None:
            return self._record_chunks(sampler)
        self._countdown = itertools.repeat(True, sys.maxsize - state["task_count"])
        self._is_exhausted = state["is_exhausted"]
        if self._is_exhausted:
            return iter(())
        if not state["task_count"]:
            return self._record_chunks(sampler)
        self.chunk_index, self._chunk_start = state["chunk_index"], state["chunk_start"]
        chunks = self._record_chunks(sampler, state["generator"])
        return itertools.chain([next(chunks)[state["task_count"] * self._task_size - self._chunk_start :]], chunks)

    def _record_chunks(self, sampler: ChunkSampler[Any], generator_state: bytes | None = None) -> Iterator[Any]:
        generator = self.generator = sampler.create_generator()
        if generator is not None and generator_state is not None:
            set_generator_state(generator, generator_state)
        chunks = sampler.iterate_chunks(generator, self.chunk_index)
        while True:
            self._generator_state = generator and get_generator_state(generator)
            if (chunk := next(chunks, None)) is None:
                self._is_exhausted = True
                return
            yield chunk
            self.chunk_index += 1
            self._chunk_start += len(chunk)

    def capture(self) -> State:
        return {
            "task_count": sys.maxsize - operator.length_hint(self._countdown),
            "is_exhausted": self._is_exhausted,
            "chunk_index": self.chunk_index,
            "chunk_start": self._chunk_start,
            "generator": self._generator_state,
        }


class IterablePosition:
    """The position in one epoch of a user's sampler or iterable dataset."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_source_stateful = source, is_stateful(source)
        self.stateful_iterator: Any = None
        self.item_count = self.error_count = 0
        self.is_open, self.end_flag = False, EndFlag()
        # For a replay: the variables before `iter`, and those that had changed by the first `next`.
        self.open_values: State = {}
        self.first_values: State = {}
        self.checksum = 0  # of all items
        self.probe: tuple[int, State, int] | None = None  # an item's index, the variables before it, and its checksum

    def capture(self) -> State:
        source_state = None
        try:
            source_state = encode_value(self.source.state_dict()) if self.is_source_stateful else None
        except AttributeError:
            if self.item_count:  # before that, the attribute may be one that `__iter__` creates
                raise
        iterator = self.stateful_iterator
        needs_replay = not (self.end_flag or self.is_source_stateful or iterator is not None)
        return {
            "item_count": self.item_count,
            "error_count": self.error_count,
            "is_open": self.is_open,
            "is_exhausted": bool(self.end_flag),
            "source": source_state,
            "iterator": None if iterator is None else encode_value(iterator.state_dict()),
            "open_values": self.open_values if needs_replay else None,
            "first_values": self.first_values if needs_replay else None,
            "checksum": self.checksum if needs_replay else None,
            "probe": self.probe if needs_replay else None,
        }


class ResumableIterator:
    """An iterator over `group_fn(iter(position.source))` that updates `position`, and continues after an error.

    It calls `iter` in `open`, in `resume` or on the first `next`. After a state was loaded, `may_be_stale` covers a
    source that continues from the end of the saved epoch: if it yields nothing, it is started once more. So is one in
    whose first item `monitor` detects a lazy initialization.
    """

    def __init__(
        self,
        position: IterablePosition,
        group_fn: Callable[[Iterator[Any]], Iterator[Any]],
        variables: Variables,
        monitor: InitializationMonitor,
        *,
        may_be_stale: bool,
    ) -> None:
        self._position, self._group_fn, self._variables, self._monitor = position, group_fn, variables, monitor
        self._may_be_stale = may_be_stale and position.is_source_stateful
        self._items: Iterator[Any] = iter(())

    def open(self) -> None:
        position = self._position
        position.open_values, position.is_open = self._variables.capture(), True
        position.end_flag.clear()
        self._monitor.begin_step()
        iterator = iter(position.source)
        if self._monitor.end_step(keeps_watching=True):
            self._variables.restore(position.open_values)
            iterator = iter(position.source)
        position.stateful_iterator = iterator if iterator is not position.source and is_stateful(iterator) else None
        samples = itertools.chain(map(next, itertools.repeat(iterator)), position.end_flag.create_iterator())
        self._items = self._group_fn(samples)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        position, index = self._position, self._position.item_count
        is_replayable = not position.is_source_stateful and position.stateful_iterator is None
        is_probe = is_replayable and index > 0 and index < (index & -index) << _PROBE_BITS
        probe_values = self._variables.capture() if is_probe else None
        try:
            item = self._get_later_item() if index else self._get_first_item()
        except StopIteration:
            raise
        except Exception:
            position.error_count += 1
            raise
        position.item_count += 1
        if is_replayable:
            checksum = compute_checksum(item)
            position.checksum = hash((position.checksum, checksum))
            if probe_values is not None:
                position.probe = index, probe_values, checksum
        return item

    def _get_first_item(self) -> Any:
        position = self._position
        if not position.is_open:
            self.open()
        elif not position.error_count:
            values = self._variables.capture().items()
            position.first_values = {name: value for name, value in values if value != position.open_values.get(name)}
        self._monitor.begin_step()
        item = next(self._items, END)
        if self._monitor.end_step():
            self._variables.restore(position.open_values)
            self.open()
            self._variables.restore(position.first_values)
            item = next(self._items, END)
        if item is END and self._may_be_stale:
            self._may_be_stale = False
            self._variables.restore(position.open_values | position.first_values)
            self.open()
            item = next(self._items, END)
        if item is END:
            raise StopIteration
        return item

    def _get_later_item(self) -> Any:
        if not self._monitor.pending_objects:
            return next(self._items)
        self._monitor.begin_step()
        item = next(self._items)
        self._monitor.end_unrepeatable_step()
        return item

    def resume(self, state: State) -> None:
        """Continue from the result of `IterablePosition.capture`, and leave the variables unchanged."""
        position, monitor = self._position, self._monitor
        with self._variables.preserve():
            if state["source"] is not None:
                position.source.load_state_dict(decode_value(state["source"]))
            self._monitor = InitializationMonitor(self._variables.restore(state["open_values"] or {}))
            if state["iterator"] is not None or (state["is_open"] and not state["is_exhausted"]):
                self.open()
            if state["iterator"] is not None:
                position.stateful_iterator.load_state_dict(decode_value(state["iterator"]))
            if state["open_values"] is not None:
                self._variables.restore(state["first_values"])
                self._replay(state)
        self._monitor = monitor
        position.item_count, position.error_count = state["item_count"], state["error_count"]
        if state["is_exhausted"]:
            self._items, self._may_be_stale, position.is_open = iterate_once(()), False, True
            position.end_flag.append(True)

    def _replay(self, state: State) -> None:
        """Consume the items, and the errors, that the saved iterator had produced. Raise if they differ.

        If other code drew from a generator between the items, they differ harmlessly, provided that an item depends
        only on its own draws. Repeating the probe item's draws tests that. A shuffle buffer, for example, fails.
        """
        position, name = self._position, type(self._position.source).__name__
        probe: Any = state["probe"] or (None, {}, None)
        probe_index, probe_values, probe_checksum = probe
        shares_generator, early_values = False, {}
        while position.item_count < state["item_count"] or position.error_count < state["error_count"]:
            if position.item_count == 1:
                early_values = self._variables.capture()
            if position.item_count == probe_index:
                values = self._variables.capture().items()
                shares_generator = any(value not in (early_values[key], probe_values.get(key)) for key, value in values)
                self._variables.restore(probe_values)
            try:
                item = next(self, END)
            except Exception:
                if position.error_count > state["error_count"]:
                    raise
                continue
            if item is END:
                raise RuntimeError(
                    f"DataLoader: {name} must yield the {state['item_count']} items that the loaded state has "
                    f"consumed, but got {position.item_count}"
                )
        is_probe_equal = position.probe is not None and position.probe[2] == probe_checksum
        if position.checksum != state["checksum"] and not (shares_generator and is_probe_equal):
            raise RuntimeError(
                f"DataLoader: cannot resume, because {name} yields a different order or different values when it is "
                f"read again; define state_dict and load_state_dict in {name}"
            )
        position.checksum = state["checksum"]


def load_finished_state(source: Any, state: State, variables: Variables) -> None:
    """Give `source` the state that it had after an epoch, from the result of `IterablePosition.capture`."""
    iterator = ResumableIterator(
        IterablePosition(source), iter, variables, InitializationMonitor([]), may_be_stale=False
    )
    iterator.resume(state | {"is_exhausted": True, "open_values": None})
