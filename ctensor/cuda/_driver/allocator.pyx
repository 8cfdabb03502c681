"""Device memory blocks, which track the asynchronous work that may still be using them.

A small block that one stream has used goes to that stream's cache when it is freed, so an operator's allocations and
frees make no driver call. The driver's pool serves the others.
"""

cimport cython
from libcpp.vector cimport vector

from ctensor.cuda._driver cimport driver
from ctensor.cuda._driver.driver cimport (
    MAX_STREAMS, OUT_OF_MEMORY, UTILITY_SLOT, DriverCall, Handle, RawEvent, api, record_uncaptured_work,
)

from ctensor.cuda._driver import bindings
from ctensor.cuda._driver.bindings import format_mebibytes
from ctensor.cuda._driver.driver import trim_callbacks

cdef extern from *:
    int count_leading_zeros "__builtin_clzl"(unsigned long value) noexcept nogil

cdef enum:
    STREAM_CAPTURE_IMPLICIT = 906
    SIZE_UNIT = 512
    MAX_CLASS_BYTES = 8 << 20  # the size of the last class
    SIZE_CLASS_COUNT = 97
    MAX_DEFERRED_BYTES = 256 << 20
    MIN_DEFERRED_CHARGE = 64 << 10  # bounds the number of deferred blocks
    EXTERNAL_DEFERRED_CHARGE = 16 << 20  # for another library's memory, whose size is unknown


cdef inline int get_size_class(size_t nbytes) noexcept:
    """Return the class of 1 to MAX_CLASS_BYTES bytes: one for each SIZE_UNIT up to 16, then 8 for each doubling."""
    cdef size_t last_unit = (nbytes - 1) // SIZE_UNIT
    cdef int shift = 60 - count_leading_zeros(last_unit | 8)
    return 8 * shift + (last_unit >> shift) + 1


cdef inline size_t get_class_bytes(int size_class) noexcept:
    cdef int shift = max((size_class - 1) // 8 - 1, 0)
    return <size_t>(size_class - 8 * shift) * SIZE_UNIT << shift


@cython.final
cdef class BlockCache:
    """The freed memory that one stream may reuse without a wait."""

    cdef vector[vector[size_t]] free_lists  # addresses, by size class
    cdef Index byte_count

    def __cinit__(self):
        self.free_lists.resize(SIZE_CLASS_COUNT)


cdef inline BlockCache get_block_cache(RawStream stream):
    if stream.block_cache is None:
        stream.block_cache = BlockCache.__new__(BlockCache)
    return <BlockCache>stream.block_cache


cdef bint can_enqueue_frees(RawStream stream) except -1:
    """Return False if any library is capturing `stream`, or a blocking stream that the legacy stream would wait for."""
    if stream.capture is not None:
        return False
    cdef int capture_status = 0
    cdef Handle previous_context = stream.context.push_current()
    cdef int status = api.get_capture_status(stream.handle, &capture_status)
    stream.context.pop_current(previous_context, 0)
    return capture_status == 0 and status != STREAM_CAPTURE_IMPLICIT


cdef int enqueue_free(RawStream stream, char* data) except -1:
    cdef DriverCall call
    stream.context.begin_call(&call, True)
    api.free(data, stream.handle)  # fails after a device fault, which other calls report
    return stream.context.end_call(&call, 0)


cdef int shrink_block_cache(RawStream stream, Index max_bytes) except -1:
    """Return cached memory to the pool, largest blocks first, since small calls gain the most from the cache."""
    cdef BlockCache cache = get_block_cache(stream)
    cdef int size_class = SIZE_CLASS_COUNT - 1
    cdef size_t address
    if cache.byte_count <= max_bytes or not can_enqueue_frees(stream):
        return 0
    while cache.byte_count > max_bytes and size_class:
        if cache.free_lists[size_class].empty():
            size_class -= 1
            continue
        address = cache.free_lists[size_class].back()
        cache.free_lists[size_class].pop_back()
        cache.byte_count -= get_class_bytes(size_class)
        enqueue_free(stream, <char*>address)
    return 0


def empty_block_caches(context: Context) -> None:
    for stream in context.streams:
        if stream is not None:
            shrink_block_cache(stream, 0)


trim_callbacks.insert(0, empty_block_caches)


cdef DeviceBlock take_memory(DeviceBlock block):
    """Return a block that takes over the memory of `block`, which is being destroyed."""
    cdef DeviceBlock successor = DeviceBlock.__new__(DeviceBlock)
    successor.context, successor.data, successor.external_owner = block.context, block.data, block.external_owner
    successor.stream_mask, successor.last_slot = block.stream_mask, block.last_slot
    return successor


cdef int defer_block(DeviceBlock block) except -1:
    """Keep the memory until `Context.release_deferred_blocks`, or until the device is synchronized."""
    cdef DeviceBlock successor = take_memory(block)
    successor.last_slot = UTILITY_SLOT  # that stream will wait for the whole context
    successor.stream_mask = <uint64_t>1 << UTILITY_SLOT
    block.context.deferred_blocks.append(successor)
    block.context.deferred_bytes += (
        max(block.nbytes, MIN_DEFERRED_CHARGE) if block.external_owner is None else EXTERNAL_DEFERRED_CHARGE
    )
    return 0


@cython.final
@cython.no_gc
cdef class DeviceBlock(Block):
    """Device memory. The pool orders allocation and free on one stream each; this class orders all other streams."""

    def __dealloc__(self):
        if self.stream_mask and not driver.is_forked:
            self.free_memory()

    cdef int free_memory(self) except -1:
        cdef RawStream stream, last_stream = <RawStream>self.context.streams[self.last_slot]
        cdef DeviceBlock segment
        cdef BlockCache cache
        self.context.allocated_bytes -= self.nbytes
        if self.pool_range is not None:  # a replay, or the segment's free, waits for this block's streams
            segment = self.pool_range.segment
            segment.stream_mask |= self.stream_mask
            segment.last_use_sequence = driver.event_sequence
            segment.used_by_external_stream |= self.used_by_external_stream
            self.pool_range.release()
            return 0
        if self.used_by_external_stream:
            return defer_block(self)
        if not self.size_class or self.stream_mask & (self.stream_mask - 1):
            streams = self.get_streams()
            for stream in streams:
                if not can_enqueue_frees(stream):
                    self.context.postponed_blocks.append(take_memory(self))
                    return 0
            for stream in streams:
                if self.external_owner is None:
                    last_stream.wait_stream(stream)
                else:  # the owner may reuse the memory immediately, on any stream
                    stream.synchronize()
        if not self.size_class:
            return enqueue_free(last_stream, self.data) if self.external_owner is None else 0
        cache = get_block_cache(last_stream)
        cache.free_lists[self.size_class].push_back(<size_t>self.data)
        cache.byte_count += get_class_bytes(self.size_class)
        if cache.byte_count > self.context.max_cached_bytes:
            shrink_block_cache(last_stream, self.context.max_cached_bytes)
        return 0

    cdef list get_streams(self):
        cdef int slot
        return [self.context.streams[slot] for slot in range(MAX_STREAMS) if self.stream_mask >> slot & 1]

    cdef int wait_for_prior_uses(self, RawStream stream) except -1:
        """Make `stream` wait for all prior uses of the block, unless it already does."""
        cdef RawStream prior_stream
        for prior_stream in self.get_streams():
            if prior_stream is not stream and stream.waited_sequences[prior_stream.slot] <= self.last_use_sequence:
                stream.wait_event(record_uncaptured_work(prior_stream))
        self.stream_mask |= <uint64_t>1 << stream.slot
        self.stale_stream_mask &= ~(<uint64_t>1 << stream.slot)
        return 0

    cdef int prepare_access(self) except -1:
        """Return 1 if the access has made the current stream join a capture, and otherwise 0."""
        cdef int slot = self.context.get_current_slot()
        cdef bint was_capturing
        if self.context.captures:
            was_capturing = self.context.is_capturing()
            if self.prepare_access_in_capture(self.context.get_current_stream()):
                return not was_capturing
        if not (self.stream_mask & ~self.stale_stream_mask) >> slot & 1:
            self.wait_for_prior_uses(self.context.get_current_stream())
        self.last_slot, self.last_use_sequence = slot, driver.event_sequence
        return 0

    cdef int prepare_access_in_capture(self, RawStream stream) except -1:
        """Return 1 if a capture records the use of the block on `stream`, and 0 if that use runs at once."""
        self.context.begin_blocking()
        try:
            for capture in list(self.context.captures):
                if capture.try_use_block(self, stream):
                    return 1
            return 0
        finally:
            self.context.end_blocking()

    cdef int prepare_replay(self, RawStream stream) except -1:
        """Order a replay on `stream` after every prior use, and before the next use by any other stream."""
        cdef uint64_t own_mask = <uint64_t>1 << stream.slot, covered_mask = 0
        cdef RawStream prior_stream
        cdef int slot
        if self.stream_mask != own_mask:
            for slot in range(MAX_STREAMS):  # a blocked thread may have yet to enqueue its use
                covered_mask |= <uint64_t>(self.context.blocked_thread_counts[slot] == 0) << slot
            covered_mask &= self.stream_mask
            if self.is_exported:  # a consumer's uses are not tracked
                self.last_use_sequence = driver.event_sequence
            for prior_stream in self.get_streams():
                if (prior_stream is not stream and prior_stream.capture is None
                        and stream.waited_sequences[prior_stream.slot] <= self.last_use_sequence):
                    event = RawEvent(self.context)
                    event.record(prior_stream)  # as a user event, which also covers the graph's other blocks
                    stream.wait_user_event(event)
            self.wait_for_prior_uses(stream)
            if not self.is_exported:
                self.stream_mask = self.stream_mask & ~covered_mask | own_mask
            self.stale_stream_mask = self.stream_mask & ~own_mask
        self.last_slot, self.last_use_sequence = stream.slot, driver.event_sequence
        return 0

    def export_to_stream(self, stream_handle: object) -> int:
        """Make a consumer's stream wait for the block's pending work, and return its handle.

        A `stream_handle` of None selects the current stream, and -1 disables the wait.
        """
        cdef RawStream stream
        cdef RawEvent event
        cdef DriverCall call
        self.is_exported = True
        if self.context.pending_peers:
            self.context.grant_peer_access()
        stream_handle = self.context.get_current_stream().address if stream_handle is None else stream_handle
        for stream in self.context.streams:
            if stream is not None and stream.address == stream_handle:
                if not (self.context.captures and self.prepare_access_in_capture(stream)):
                    self.last_use_sequence = driver.event_sequence  # the consumer's own work is not tracked
                    self.wait_for_prior_uses(stream)
                return stream_handle
        self.used_by_external_stream = True
        if stream_handle == -1:
            return stream_handle
        if self.context.captures:  # raises for a block that has no values yet
            self.prepare_access_in_capture(self.context.streams[0])
        cdef Handle consumer = <Handle><size_t>stream_handle
        for stream in self.get_streams():
            event = record_uncaptured_work(stream)
            self.context.begin_call(&call, False)
            self.context.end_call(&call, api.stream_wait_event(consumer, event.handle, 0))
        return stream_handle


cdef inline DeviceBlock init_stream_tracking(DeviceBlock block, RawStream stream, Index nbytes):
    cdef Context context = stream.context
    block.context, block.last_slot, block.last_use_sequence = context, stream.slot, driver.event_sequence
    block.stream_mask, block.nbytes = <uint64_t>1 << stream.slot, nbytes
    context.allocated_bytes += nbytes
    context.peak_allocated_bytes = max(context.peak_allocated_bytes, context.allocated_bytes)
    return block


cdef bint try_allocate(RawStream stream, char** data, size_t nbytes) except -1:
    cdef DriverCall call
    stream.context.begin_call(&call, True)
    cdef int status = api.allocate(data, nbytes, stream.context.pool, stream.handle)
    stream.context.end_call(&call, 0 if status == OUT_OF_MEMORY else status)
    return status != OUT_OF_MEMORY


cdef int reclaim_freed_blocks(Context context) except -1:
    """Free the postponed blocks, and the deferred ones if they have reached MAX_DEFERRED_BYTES."""
    if context.postponed_blocks:
        context.retry_postponed_frees()
    if context.deferred_bytes >= MAX_DEFERRED_BYTES:
        context.release_deferred_blocks()
    return 0


cdef int allocate_from_pool(RawStream stream, char** data, size_t nbytes) except -1:
    cdef Context context = stream.context
    reclaim_freed_blocks(context)
    if nbytes <= <size_t>context.total_bytes:  # for more, the pool would first reserve all the device's memory
        if try_allocate(stream, data, nbytes):
            return 0
        context.trim_pool()
        if try_allocate(stream, data, nbytes):
            return 0
        context.trim_pool()  # the pool keeps what it reserved for the failed attempt
    free, total = context.get_memory_info()
    raise bindings.OutOfMemoryError(
        f"CUDA out of memory: tried to allocate {format_mebibytes(nbytes)} on cuda:{context.device_index}, "
        f"which has {format_mebibytes(free)} free of {format_mebibytes(total)}; "
        f"tensors hold {format_mebibytes(context.allocated_bytes)}, "
        f"of {format_mebibytes(context.get_reserved_bytes())} that ctensor has reserved"
    )


cdef DeviceBlock allocate_device_block(Context context, Index nbytes):
    cdef RawStream stream = context.get_current_stream()
    if stream.capture is not None:
        context.begin_blocking()
        try:
            return stream.capture.allocate_block(nbytes, stream)
        finally:
            context.end_blocking()
    cdef DeviceBlock block = DeviceBlock.__new__(DeviceBlock)
    cdef size_t size = (<size_t>max(nbytes, 1) + 3) & ~<size_t>3  # atomic updates access whole 4-byte words
    cdef BlockCache cache
    if size <= MAX_CLASS_BYTES and context.max_cached_bytes and not driver.is_forked:
        block.size_class, cache = get_size_class(size), get_block_cache(stream)
        size = get_class_bytes(block.size_class)
        if not cache.free_lists[block.size_class].empty():
            block.data = <char*>cache.free_lists[block.size_class].back()
            cache.free_lists[block.size_class].pop_back()
            cache.byte_count -= size
            return init_stream_tracking(block, stream, nbytes)
    allocate_from_pool(stream, &block.data, size)
    return init_stream_tracking(block, stream, nbytes)


cdef DeviceBlock allocate_persistent_block(Context context, Index nbytes):
    """Allocate memory that is kept between operators, and so must not come from a graph's private pool.

    Call `prepare_access` before each use. Like NVIDIA's libraries' own memory, it is not counted as allocated.
    """
    cdef RawStream stream = context.streams[UTILITY_SLOT] if context.is_capturing() else context.get_current_stream()
    cdef DeviceBlock block = DeviceBlock.__new__(DeviceBlock)
    allocate_from_pool(stream, &block.data, (<size_t>max(nbytes, 1) + 3) & ~<size_t>3)
    init_stream_tracking(block, stream, 0)
    if stream.slot == UTILITY_SLOT:  # a capture cannot wait for another stream, and the driver validates its addresses
        stream.synchronize()
    return block


def allocate_segment(context: Context, nbytes: int) -> DeviceBlock:
    """Allocate memory for a graph's private pool."""
    return allocate_persistent_block(context, min(nbytes, 2**63 - 1))


def wrap_pool_range(pool_range: object, nbytes: int, stream: RawStream) -> DeviceBlock:
    """Return the block for a range of a segment. It follows the uses of the blocks that had that memory before."""
    cdef DeviceBlock block = DeviceBlock.__new__(DeviceBlock), segment = pool_range.segment
    block.data, block.pool_range = segment.data + <Index>pool_range.offset, pool_range
    init_stream_tracking(block, stream, nbytes)
    block.stream_mask, block.last_slot = segment.stream_mask, segment.last_slot
    return block


cdef DeviceBlock wrap_external_device_block(Context context, object external_owner, object stream_handle):
    """Wrap another library's memory. The current stream first waits for `stream_handle`, unless that is None."""
    cdef DeviceBlock block = DeviceBlock.__new__(DeviceBlock)
    cdef RawStream stream = context.get_current_stream()
    cdef RawEvent event
    reclaim_freed_blocks(context)  # a loop that only imports and exports never allocates
    if stream.capture is not None:  # only replays use the block, and they wait for the default stream
        if stream_handle == stream.address:
            stream_handle = None
        stream = context.streams[0]
    if stream_handle is not None and stream_handle != stream.address:
        event = RawEvent(context)
        event.record_on(<Handle><size_t>stream_handle)
        stream.wait_event(event)
    block.external_owner, block.is_exported = external_owner, True
    return init_stream_tracking(block, stream, 0)
