"""Pinned host memory blocks, which track the copies that may still be using them."""

cimport cython
from libc.string cimport memcpy
from posix.mman cimport MS_ASYNC, msync

from ctensor.cuda._driver cimport driver
from ctensor.cuda._driver.deferred_errors cimport check_deferred_errors
from ctensor.cuda._driver.driver cimport OUT_OF_MEMORY, DriverCall, api

import collections
import os

from ctensor.cuda._driver import bindings
from ctensor.cuda._driver.bindings import format_mebibytes

cdef enum:
    PORTABLE = 1  # pinned for every device
    PAGE_BYTES = 4096
    MAX_CACHED_BYTES = 1 << 30  # the total size of the pinned free lists at which a new allocation empties them
    MAX_IN_FLIGHT_BYTES = 64 << 20  # limit per size class on free blocks with pending copies, after which one is reused

# Pinning and unpinning are slow, and unpinning synchronizes the device, so freed blocks are cached for reuse.
# Each capacity has a free list of (address, event, context).
cdef object pinned_free_lists = collections.defaultdict(collections.deque)
cdef Index cached_bytes = 0
cdef dict pinned_capacities = {}  # of every pinned allocation, by address
cdef list small_read_buffers = []  # pinned blocks that no thread is reading through
cdef bint is_pinned_memory_mapped = True


def _check_pinned_memory_after_fork() -> None:
    """The driver may exclude pinned memory from a child process, where an access to it would crash."""
    global is_pinned_memory_mapped
    for address, capacity in pinned_capacities.items():
        if msync(<void*>(<size_t>address & ~(<size_t>SYSTEM_PAGE_BYTES - 1)), capacity, MS_ASYNC):
            is_pinned_memory_mapped = False


SYSTEM_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
os.register_at_fork(after_in_child=_check_pinned_memory_after_fork)


@cython.final
@cython.no_gc
cdef class PinnedBlock(Block):
    def __dealloc__(self):
        global cached_bytes
        if self.data and not driver.is_forked:
            pinned_free_lists[self.capacity].append((<size_t>self.data, self.event, self.context))
            cached_bytes += self.capacity

    cdef bint wait_for_copies(self) except -1:
        """Wait for the block's pending copies, and return whether there were any."""
        cdef RawEvent event = self.event
        if event is None:
            return False
        event.synchronize()
        if self.event is event:  # else another thread has enqueued a copy meanwhile
            self.event = None
        return True

    cdef int prepare_access(self) except -1:
        if not is_pinned_memory_mapped:
            raise RuntimeError(
                "pinned memory cannot be used in a forked process; pin the tensor after it leaves the worker, as "
                "DataLoader(pin_memory=True) does, or use multiprocessing's 'spawn' or 'forkserver' method"
            )
        if self.wait_for_copies():
            check_deferred_errors(True)  # the copy may have read values that were computed from a bad index
        return 0


def empty_pinned_cache() -> None:
    """Free every cached pinned block."""
    global cached_bytes
    cdef Context context
    cdef DriverCall call
    cdef char* data
    small_read_buffers.clear()
    for capacity, blocks in list(pinned_free_lists.items()):
        while blocks:
            address, event, context = blocks.pop()
            cached_bytes -= capacity
            if event is not None:
                event.synchronize()
            data = <char*><size_t>address
            del pinned_capacities[address]
            context.begin_call(&call, True)
            context.end_call(&call, api.free_pinned(data))


cdef bint try_allocate_pinned(Context context, char** data, size_t nbytes) except -1:
    cdef DriverCall call
    context.begin_call(&call, True)
    cdef int status = api.allocate_pinned(data, nbytes, PORTABLE)
    context.end_call(&call, 0 if status == OUT_OF_MEMORY else status)
    if status == 0:
        pinned_capacities[<size_t>data[0]] = nbytes
    return status != OUT_OF_MEMORY


cdef PinnedBlock allocate_pinned_host_block(Context context, Index nbytes):
    global cached_bytes
    if driver.is_forked:
        raise RuntimeError(bindings.FORK_ERROR_MESSAGE)
    cdef PinnedBlock block = PinnedBlock.__new__(PinnedBlock)
    granularity = max(1 << (<object>nbytes).bit_length() >> 3, PAGE_BYTES)  # 4 size classes per doubling
    block.context, block.capacity = context, min(-(-max(<object>nbytes, 1) // granularity) * granularity, 2**63 - 1)
    blocks = pinned_free_lists[block.capacity]
    if blocks:
        entry = blocks.popleft()  # before the query, during which other threads run
        is_ready = entry[1] is None or (<RawEvent>entry[1]).query()
        if is_ready or len(blocks) + 1 >= min(max(MAX_IN_FLIGHT_BYTES // block.capacity, 2), 64):
            address, block.event, block.context = entry
            block.data = <char*><size_t>address
            cached_bytes -= block.capacity
            if is_ready:
                block.event = None
            return block
        blocks.appendleft(entry)
    if cached_bytes > MAX_CACHED_BYTES and not context.captures:
        empty_pinned_cache()
    if not try_allocate_pinned(context, &block.data, block.capacity):
        empty_pinned_cache()
        context.trim_pool()  # the page tables of pinned memory are on the device
        if not try_allocate_pinned(context, &block.data, block.capacity):
            block.data = NULL
            raise bindings.OutOfMemoryError(f"cannot allocate {format_mebibytes(nbytes)} of pinned host memory")
    return block


cdef int read_small(RawStream stream, char* target, const char* source, Index nbytes) except -1:
    """Copy at most SMALL_READ_BYTES to pageable memory, with one copy and one wait."""
    cdef DriverCall call
    cdef PinnedBlock buffer = (
        small_read_buffers.pop() if small_read_buffers else allocate_pinned_host_block(stream.context, SMALL_READ_BYTES)
    )
    buffer.wait_for_copies()
    stream.context.begin_call(&call, True)
    cdef int status = api.download(buffer.data, source, nbytes, stream.handle)
    stream.context.end_launch(call.thread_state)  # a thread that resizes a tensor waits for launches, not for the GPU
    call.thread_state = NULL
    stream.context.begin_blocking()
    with nogil:
        status = status or api.synchronize_stream(stream.handle)
    stream.context.end_blocking()
    stream.context.end_call(&call, status)
    memcpy(target, buffer.data, nbytes)
    small_read_buffers.append(buffer)
    return check_deferred_errors(True)
