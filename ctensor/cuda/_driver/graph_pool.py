"""The private memory pools of CUDA graphs.

A graph replays with the addresses that it was captured with, so memory that a tensor frees stays in the pool. Only a
later allocation in a capture into the same pool reuses it. A segment is released when no graph or tensor refers to it.
"""

import bisect
import weakref
from typing import Any

from ctensor.cuda._driver.allocator import allocate_segment, wrap_pool_range

_ALIGNMENT = 512
# Small blocks have their own segments, so that one that lives long does not split a large free range.
_MAX_SMALL_BYTES, _SMALL_SEGMENT_BYTES = 1 << 20, 2 << 20


class PoolRange:
    """A part of a segment, which is either free or the memory of one block."""

    def __init__(self, pool: "GraphPool", segment: Any, offset: int, size: int, is_small: bool) -> None:
        self._pool_ref = weakref.ref(pool)
        self.segment, self.offset, self.size, self.is_small = segment, offset, size, is_small
        self.slots: set[int] = set()  # of the streams that have used the memory in the current capture

    @property
    def pool(self) -> "GraphPool | None":
        return self._pool_ref()

    def release(self) -> None:
        """Return the range to its pool. A destructor calls this, possibly in the middle of an allocation."""
        if (pool := self.pool) is not None:
            del pool.block_refs[self]
            pool.released_ranges.append(self)


class GraphPool:
    """The segments of the graphs that share one pool handle, on one device."""

    def __init__(self) -> None:
        self.segments: list[Any] = []
        self.block_refs: dict[PoolRange, Any] = {}  # weak references to the live blocks
        self.released_ranges: list[PoolRange] = []  # not yet merged into the free ranges
        self.is_capturing = False
        self._free_ranges: list[PoolRange] = []  # in ascending order of size
        self._ranges_by_start: dict[tuple[Any, int], PoolRange] = {}  # the free ones, by segment and offset
        self._ranges_by_end: dict[tuple[Any, int], PoolRange] = {}

    def allocate_block(self, nbytes: int, stream: Any) -> Any:
        """Return a block in the smallest free range that no other stream has used in this capture."""
        while self.released_ranges:
            self._add_free_range(self.released_ranges.pop())
        size = -(-max(nbytes, 1) // _ALIGNMENT) * _ALIGNMENT
        is_small, slots = size <= _MAX_SMALL_BYTES, {stream.slot}
        for found in self._free_ranges[bisect.bisect_left(self._free_ranges, size, key=_get_size) :]:
            if found.is_small == is_small and found.slots <= slots:
                self._remove_free_range(found)
                break
        else:
            segment_bytes = _SMALL_SEGMENT_BYTES if is_small else size
            self.segments.append(allocate_segment(stream.context, segment_bytes))
            found = PoolRange(self, self.segments[-1], 0, segment_bytes, is_small)
        used = PoolRange(self, found.segment, found.offset, size, is_small)
        used.slots = slots
        found.offset, found.size = found.offset + size, found.size - size
        if found.size:
            self._add_free_range(found)
        block = wrap_pool_range(used, nbytes, stream)
        self.block_refs[used] = weakref.ref(block)
        return block

    def begin_capture(self) -> None:
        """Let every stream reuse the free memory, since the replays of one pool's graphs never overlap."""
        if self.is_capturing:
            raise RuntimeError("pool must not be in use by another capture, but got the pool of one in progress")
        self.is_capturing = True
        free_ranges = self._free_ranges
        self._free_ranges, self._ranges_by_start, self._ranges_by_end = [], {}, {}
        for pool_range in (*self.block_refs, *self.released_ranges, *free_ranges):
            pool_range.slots = set()
        self.released_ranges += free_ranges

    def _add_free_range(self, freed: PoolRange) -> None:
        """Add `freed`, merged with those neighbors that leave it usable by the same streams."""
        before = self._ranges_by_end.get((freed.segment, freed.offset))
        after = self._ranges_by_start.get((freed.segment, freed.offset + freed.size))
        for neighbor in (before, after):
            if neighbor is not None and (len(neighbor.slots | freed.slots) <= 1 or neighbor.slots == freed.slots):
                self._remove_free_range(neighbor)
                freed.offset, freed.size = min(freed.offset, neighbor.offset), freed.size + neighbor.size
                freed.slots = freed.slots | neighbor.slots
        bisect.insort(self._free_ranges, freed, key=_get_size)
        self._ranges_by_start[freed.segment, freed.offset] = freed
        self._ranges_by_end[freed.segment, freed.offset + freed.size] = freed

    def _remove_free_range(self, free: PoolRange) -> None:
        self._free_ranges.remove(free)
        del self._ranges_by_start[free.segment, free.offset], self._ranges_by_end[free.segment, free.offset + free.size]


def _get_size(pool_range: PoolRange) -> int:
    return pool_range.size
