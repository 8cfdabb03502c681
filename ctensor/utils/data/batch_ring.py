"""Transfer of batches from a worker to the main process through a ring of reused shared memory.

A batch is pickled with protocol 5, and its large buffers are placed in one slot of the worker's ring. A slot is an
anonymous memory file, so the kernel frees it with its last user, and its descriptor travels only when it is new or
has grown. The worker writes to a slot again only after the main process has released it.

The main process either copies a buffer out of the slot, or leases the slot to the batch, whose tensors then use it
directly. The number of leases is bounded, so a program that keeps its batches holds ordinary memory.
"""

import collections
import io
import itertools
import os
import pickle
import weakref
from typing import Any, NamedTuple

import numpy as np

from ctensor._core import Tensor
from ctensor._io.mmap import MemoryMap, create_memory_file
from ctensor._ops.creation.factories import as_tensor
from ctensor._ops.shape.concatenate import stack

_ALIGNMENT = 64
_MIN_SLOT_BYTES = 1 << 20  # pages that are never written take no memory
_MIN_SHARED_BYTES = 16 << 10  # smaller buffers and pickles go through the socket
_MIN_LEASED_BYTES = 128 << 10
_MAX_SLOT_TO_BUFFER_RATIO = 16  # a buffer that is smaller than this fraction of its slot must not keep the slot alive
_MAX_LEASES_PER_WORKER = 4
_MAX_LEASES_PER_PROCESS = 64


class EncodedBatch(NamedTuple):
    """A batch's pickle and the location of its buffers."""

    payload: Any  # the pickle as bytes, or if it is large, the slice of the slot that holds it
    extents: list[tuple[int, int]]  # the offset and byte count of each buffer
    slot_id: int | None
    capacity: int
    has_descriptor: bool


def _restore_strides(data: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], requires_grad: bool) -> Tensor:
    return data.as_strided(shape, strides).detach().requires_grad_(requires_grad)


class _BatchPickler(pickle.Pickler):
    """A pickler that, as in PyTorch, preserves permuted and expanded strides and makes arrays writable."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.flags.writeable:
            return value.copy("K").__reduce_ex__(5)
        if not isinstance(value, Tensor):
            return NotImplemented
        if not value.is_leaf:
            raise RuntimeError(
                "a DataLoader worker cannot return a non-leaf tensor that requires grad, because autograd does not "
                "cross process boundaries; call detach() on it, or use num_workers=0"
            )
        if type(value) is Tensor and not value.is_contiguous() and not vars(value):
            shape, strides = tuple(value.shape), value.stride()
            span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
            if min(strides) >= 0 and span <= value.numel():  # permuted or expanded, so the storage span is no larger
                return _restore_strides, (value.detach().as_strided((span,), (1,)), shape, strides, value.requires_grad)
        return NotImplemented


class _Slot:
    """The worker's handle on a growable memory file."""

    def __init__(self, slot_id: int) -> None:
        self.id, self.descriptor = slot_id, create_memory_file()
        self.capacity = self.sent_capacity = self.used_bytes = 0

    def allocate(self, nbytes: int) -> tuple[int, Tensor]:
        """Return the offset of `nbytes` unused bytes, and a uint8 vector over them."""
        offset = self.used_bytes + -self.used_bytes % _ALIGNMENT
        if offset + nbytes > self.capacity:
            # Earlier allocations keep the previous mapping, which covers the same pages of the file.
            capacity = max(2 * (offset + nbytes), _MIN_SLOT_BYTES)
            os.ftruncate(self.descriptor, capacity)
            self._mapping, self.capacity = MemoryMap(self.descriptor, 0, capacity, True), capacity
        self.used_bytes = offset + nbytes
        return offset, self._mapping.view_bytes(offset, nbytes)


class RingWriter:
    """The worker's side of the ring. It creates a slot whenever none is free."""

    def __init__(self) -> None:
        self._slot_ids = itertools.count()
        self._free_slots: list[_Slot] = []
        self._sent_slots: dict[int, _Slot] = {}
        self._current_slot: _Slot | None = None
        # The current batch's tensors that are already in the slot, by address. Holding them keeps the address unique.
        self._stacked_tensors: dict[int, tuple[int, Tensor]] = {}

    def start_batch(self, released_slots: list[tuple[int, bool]]) -> None:
        """Take back the slots from `RingReader.collect_released_slots`, and drop what a failed batch has written."""
        for slot_id, is_reusable in released_slots:
            slot = self._sent_slots.pop(slot_id)
            if is_reusable:
                self._free_slots.append(slot)
            else:
                os.close(slot.descriptor)
        if self._current_slot is not None:
            self._free_slots.append(self._current_slot)
        self._current_slot = None
        self._stacked_tensors.clear()

    def _allocate(self, nbytes: int) -> tuple[int, Tensor]:
        if self._current_slot is None:
            self._current_slot = self._free_slots.pop() if self._free_slots else _Slot(next(self._slot_ids))
            self._current_slot.used_bytes = 0
        return self._current_slot.allocate(nbytes)

    def stack(self, samples: list[Any]) -> Tensor:
        """Return `ctensor.stack(samples)`. Large uniform samples are stacked in the slot, which saves one copy."""
        first_sample = samples[0]
        if type(first_sample) not in (Tensor, np.ndarray, np.memmap) or first_sample.nbytes < _MIN_SHARED_BYTES:
            return stack(samples)
        if any(
            type(row) is not type(first_sample) or row.dtype != first_sample.dtype or row.shape != first_sample.shape
            for row in samples
        ):
            return stack(samples)
        rows = samples if type(first_sample) is Tensor else [as_tensor(row, device="cpu") for row in samples]
        if any(row.requires_grad or not row.is_cpu for row in rows):
            return stack(samples)
        offset, memory = self._allocate(len(rows) * first_sample.nbytes)
        self._stacked_tensors[memory.data_ptr()] = offset, memory
        result = memory.view(rows[0].dtype).view(len(rows), *first_sample.shape)
        for index, row in enumerate(rows):
            result[index].copy_(row)
        return result

    def _store(self, buffer: memoryview) -> tuple[int, int]:
        """Return the extent of `buffer` in the current slot, and copy it there unless `stack` has placed it."""
        address = np.frombuffer(buffer, np.uint8).__array_interface__["data"][0] if self._stacked_tensors else None
        if address in self._stacked_tensors:
            return self._stacked_tensors[address][0], buffer.nbytes
        offset, memory = self._allocate(buffer.nbytes)
        memoryview(memory)[:] = buffer
        return offset, buffer.nbytes

    def encode(self, batch: Any) -> tuple[EncodedBatch, int | None]:
        """Return the encoded batch, and the slot's descriptor if the main process must map it."""
        extents = []

        def store_if_large(buffer: pickle.PickleBuffer) -> bool:
            is_in_band = buffer.raw().nbytes < _MIN_SHARED_BYTES
            if not is_in_band:
                extents.append(self._store(buffer.raw()))
            return is_in_band

        stream = io.BytesIO()
        _BatchPickler(stream, 5, buffer_callback=store_if_large).dump(batch)
        payload: Any = stream.getvalue()
        if len(payload) >= _MIN_SHARED_BYTES:
            offset, nbytes = self._store(memoryview(payload))
            payload = slice(offset, offset + nbytes)
        if (slot := self._current_slot) is None:
            return EncodedBatch(payload, extents, None, 0, False), None
        has_grown, slot.sent_capacity = slot.sent_capacity != slot.capacity, slot.capacity
        self._sent_slots[slot.id], self._current_slot = slot, None
        return EncodedBatch(payload, extents, slot.id, slot.capacity, has_grown), slot.descriptor if has_grown else None


# A lease is a vector over a slot. Every buffer that a batch uses in place is a view of it, and so keeps it alive.
_live_leases: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
_fork_count = 0


def _count_fork() -> None:
    global _fork_count
    _fork_count += 1


os.register_at_fork(before=_count_fork)


class RingReader:
    """The main process's side of one worker's ring."""

    def __init__(self) -> None:
        self._mappings: dict[int, MemoryMap] = {}
        self._leases: dict[int, tuple[weakref.ref[Tensor], int]] = {}  # slot id to lease and initial `_fork_count`
        self._released_slots: list[tuple[int, bool]] = []

    def register(self, batch: EncodedBatch, received_mappings: collections.deque[MemoryMap]) -> None:
        """Record the mapping that came with `batch`, if any. Call this for every batch, in the order of arrival."""
        if batch.slot_id is not None and batch.has_descriptor:
            self._mappings[batch.slot_id] = received_mappings.popleft()

    def discard(self, batch: EncodedBatch) -> None:
        if batch.slot_id is not None:
            self._released_slots.append((batch.slot_id, True))

    def decode(self, batch: EncodedBatch) -> Any:
        if batch.slot_id is None:
            return pickle.loads(batch.payload)
        mapping = self._mappings[batch.slot_id]
        lease = mapping.view_bytes(0, batch.capacity)
        can_lease = len(self._leases) < _MAX_LEASES_PER_WORKER and len(_live_leases) < _MAX_LEASES_PER_PROCESS
        self._leases[batch.slot_id], _live_leases[id(lease)] = (weakref.ref(lease), _fork_count), lease
        min_leased_bytes = max(_MIN_LEASED_BYTES, batch.capacity // _MAX_SLOT_TO_BUFFER_RATIO)
        memory = memoryview(lease)

        def get_buffer(offset: int, nbytes: int) -> memoryview:
            if can_lease and nbytes >= min_leased_bytes:
                return memory[offset : offset + nbytes]
            return memoryview(mapping.view_bytes(offset, nbytes).clone())

        payload = memory[batch.payload] if isinstance(batch.payload, slice) else batch.payload
        return pickle.loads(payload, buffers=itertools.starmap(get_buffer, batch.extents))

    def collect_released_slots(self) -> list[tuple[int, bool]]:
        """Return each slot that no batch uses any longer, and whether the worker may write to it again."""
        for slot_id, (lease, fork_count) in list(self._leases.items()):
            if lease() is None:
                del self._leases[slot_id]
                is_reusable = fork_count == _fork_count  # a child forked during the lease may still use the batch
                if not is_reusable:
                    del self._mappings[slot_id]
                self._released_slots.append((slot_id, is_reusable))
        released_slots, self._released_slots = self._released_slots, []
        return released_slots

    def close(self) -> None:
        """Unmap the slots. Those that are leased stay mapped until their batches are freed."""
        self._mappings.clear()
