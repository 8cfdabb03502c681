"""Contexts, streams and events, called through function pointers at 1/50 of the cost of cuda-python's Python API.

Other libraries share the primary context and change the current context, so every call makes this one current
and then restores the previous one. The GIL is released in every call that enqueues, allocates or waits.

While any library captures a graph in the default mode, the driver prohibits allocations, frees, queries and waits in
every thread, and such a call invalidates the capture. They are made in the relaxed mode, which permits them.
"""

cimport cython
from cpython.list cimport PyList_GET_ITEM

from ctensor cimport _memory_guard
from ctensor._core cimport flush_deferred_values
from ctensor._memory_guard cimport enter_nogil_section, exit_nogil_wait
from ctensor._thread_state cimport get_thread_state

import itertools
import os
import threading

from ctensor.cuda._driver import bindings
from ctensor.cuda._driver.bindings import make_capture_error

cdef extern from "Python.h":
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* thread_state)

cdef enum:
    LEGACY_STREAM = 1
    NON_BLOCKING = 1
    BLOCKING_SYNC = 1
    DISABLE_TIMING = 2
    STREAMS_PER_PRIORITY = 31
    RELAXED_CAPTURE_MODE = 2
    MAX_FREE_EVENTS = 256
    MAX_CACHED_BYTES = 128 << 20

DRIVER_FUNCTION_NAMES = """
    cuCtxGetCurrent cuCtxSetCurrent cuCtxSynchronize cuLaunchKernel cuMemAllocFromPoolAsync cuMemFreeAsync
    cuMemHostAlloc cuMemFreeHost cuMemcpyHtoDAsync cuMemcpyDtoHAsync cuMemcpyPeerAsync cuMemsetD8Async
    cuStreamSynchronize cuStreamQuery cuStreamWaitEvent cuEventCreate cuEventDestroy cuEventRecord cuEventQuery
    cuEventSynchronize cuEventElapsedTime cuThreadExchangeStreamCaptureMode cuStreamIsCapturing cuGraphLaunch
""".split()

trim_callbacks = []  # each is called with a context before its pool is trimmed, and frees cached memory
cdef list contexts = []

cdef DriverApi api
cdef bint is_forked = False
cdef bint has_changed_stream = False  # until then, a launch skips several thread-local lookups
cdef uint64_t event_sequence = 0  # the number of user events recorded so far


cdef int load_driver_api() except -1:
    cdef size_t i
    assert len(DRIVER_FUNCTION_NAMES) * sizeof(size_t) == sizeof(DriverApi)
    for i, name in enumerate(DRIVER_FUNCTION_NAMES):
        (<size_t*>&api)[i] = bindings.get_function_address(name)
    return 0


cdef inline int enter_relaxed_mode() noexcept:
    """Set the thread's capture mode, and return the previous one, or -1 after driver shutdown."""
    cdef int mode = RELAXED_CAPTURE_MODE
    return -1 if api.exchange_capture_mode(&mode) else mode


cdef inline void restore_capture_mode(int mode) noexcept:
    if mode != -1:
        api.exchange_capture_mode(&mode)


def _mark_forked() -> None:
    global is_forked
    is_forked = True


os.register_at_fork(after_in_child=_mark_forked)


@cython.final
cdef class Context:
    """The primary context, memory pool and streams of one GPU. It is never released."""

    def __cinit__(self, device_index: int):
        bindings.check_device_supported(device_index)
        load_driver_api()
        self.device_index = device_index
        self.multiprocessor_count = bindings.get_device_attribute(device_index, "MULTIPROCESSOR_COUNT")
        major = bindings.get_device_attribute(device_index, "COMPUTE_CAPABILITY_MAJOR")
        minor = bindings.get_device_attribute(device_index, "COMPUTE_CAPABILITY_MINOR")
        self.capability = 10 * major + minor
        device = bindings.call_driver("cuDeviceGet", device_index)
        self.handle = <Handle><size_t>int(bindings.call_driver("cuDevicePrimaryCtxRetain", device))
        self.pool = <Handle><size_t>self.call_in_context(bindings.create_pool, device_index)
        self.total_bytes = bindings.call_driver("cuDeviceTotalMem", device)
        self.max_cached_bytes = 0 if os.environ.get("CTENSOR_NO_CUDA_MEMORY_CACHING") == "1" else MAX_CACHED_BYTES
        self.captures, self.deferred_blocks, self.postponed_blocks, self.free_events = [], [], [], []
        self.streams = [create_raw_stream(self, 0, LEGACY_STREAM, 0)] + [None] * (MAX_STREAMS - 1)
        handle = self.call_in_context(bindings.call_driver, "cuStreamCreate", NON_BLOCKING)
        self.streams[UTILITY_SLOT] = create_raw_stream(self, UTILITY_SLOT, int(handle), 0)
        self.slot_cycles = [
            itertools.cycle(range(first, first + STREAMS_PER_PRIORITY)) for first in (1, 1 + STREAMS_PER_PRIORITY)
        ]
        self.pending_peers = bindings.find_peers(device_index)
        contexts.append(self)
        for context in contexts:
            context.grant_peer_access()

    def grant_peer_access(self) -> None:
        """Map the pool on each peer that any library has initialized. cuCtxEnablePeerAccess does not cover pools."""
        for peer_index in list(self.pending_peers):
            if bindings.is_context_active(peer_index) and peer_index in self.pending_peers:
                self.pending_peers.remove(peer_index)
                self.call_with_trim(bindings.grant_pool_access, <size_t>self.pool, peer_index)

    cdef Handle push_current(self) except? NULL:
        """Make this context current, and return the previous context for `pop_current`."""
        cdef Handle previous_context = NULL
        cdef int status
        if is_forked:
            raise RuntimeError(bindings.FORK_ERROR_MESSAGE)
        status = api.get_context(&previous_context)
        if status == 0 and previous_context != self.handle:
            status = api.set_context(self.handle)
        if status and status != DEINITIALIZED:
            raise bindings.make_error(status)
        return previous_context

    cdef int pop_current(self, Handle previous_context, int status) except -1:
        """Restore `previous_context`, and raise if `status` is an error. Errors after driver shutdown are ignored."""
        # Other libraries treat a null context as device 0, so only that context may stay current, saving two calls.
        if previous_context != self.handle and (previous_context != NULL or self.device_index):
            api.set_context(previous_context)
        if status and status != DEINITIALIZED and status != NOT_READY:
            raise bindings.make_error(status)
        return status

    cdef void begin_blocking(self) noexcept:
        """Let other threads run until `end_blocking`, while this one holds raw pointers for work not yet enqueued."""
        self.blocked_thread_counts[self.get_current_slot()] += 1
        enter_nogil_section()

    cdef void end_blocking(self) noexcept:
        self.blocked_thread_counts[self.get_current_slot()] -= 1
        exit_nogil_wait()

    cdef PyThreadState* begin_launch(self) noexcept:
        """Release the GIL until `end_launch`, because a launch blocks while the stream's queue is full."""
        if _memory_guard.kernel_waiter_count:
            return NULL
        _memory_guard.nogil_kernel_count += 1
        self.begin_blocking()
        return PyEval_SaveThread()

    cdef void end_launch(self, PyThreadState* thread_state) noexcept:
        if thread_state != NULL:
            PyEval_RestoreThread(thread_state)
            self.end_blocking()
            _memory_guard.nogil_kernel_count -= 1

    cdef int begin_call(self, DriverCall* call, bint is_relaxed) except -1:
        """Make the context current and release the GIL until `end_call`. `is_relaxed` selects that capture mode."""
        call.previous_context = self.push_current()
        call.previous_capture_mode = enter_relaxed_mode() if is_relaxed else -1
        call.thread_state = self.begin_launch()
        return 0

    cdef int end_call(self, DriverCall* call, int status) except -1:
        self.end_launch(call.thread_state)
        restore_capture_mode(call.previous_capture_mode)
        return self.pop_current(call.previous_context, status)

    cdef int synchronize_nogil(self, SyncFunction function, Handle handle) except -1:
        """Call `function` on a stream or event `handle` without the GIL. NULL synchronizes the whole context."""
        cdef Handle previous_context = self.push_current()
        cdef int status, previous_mode = enter_relaxed_mode()
        self.begin_blocking()
        with nogil:
            status = function(handle) if function else api.synchronize_context()
        self.end_blocking()
        restore_capture_mode(previous_mode)
        return self.pop_current(previous_context, status)

    cpdef bint is_capturing(self) noexcept:
        """Return whether the current stream is being captured into a graph."""
        return (<RawStream>PyList_GET_ITEM(self.streams, self.get_current_slot())).capture is not None

    cpdef int keep_alive(self, object resource) except -1:
        """Make the graph that the current stream is being captured into, if any, hold `resource`."""
        if self.is_capturing():
            self.get_current_stream().capture.resources[id(resource)] = resource
        return 0

    def call_in_context(self, function: object, *args: object) -> object:
        """Call `function` with this context current, in the relaxed capture mode."""
        cdef Handle previous_context = self.push_current()
        cdef int previous_mode = enter_relaxed_mode()
        try:
            return function(*args)
        finally:
            restore_capture_mode(previous_mode)
            self.pop_current(previous_context, 0)

    def call_with_trim(self, function: object, *args: object) -> object:
        """Call a function that allocates outside the pool. If it runs out of memory, trim the pool and retry."""
        try:
            return self.call_in_context(function, *args)
        except bindings.OutOfMemoryError:
            self.trim_pool()
        return self.call_in_context(function, *args)

    cdef int release_deferred_blocks(self) except -1:
        """Free the blocks after all the context's work so far, without making the host or a working stream wait.

        Another library's stream cannot be waited for by itself, since its handle may have been destroyed. Recording
        the whole context invalidates every capture in it, so this runs only when the memory is needed.
        """
        if not self.deferred_blocks or self.captures:
            return 0
        cdef RawEvent event = RawEvent(self)
        cdef Py_ssize_t byte_count = self.deferred_bytes
        blocks = list(self.deferred_blocks)
        self.call_in_context(bindings.call_driver, "cuCtxRecordEvent", <size_t>self.handle, <size_t>event.handle)
        (<RawStream>self.streams[UTILITY_SLOT]).wait_event(event)
        drop_deferred_blocks(self, blocks, byte_count)
        return 0

    cdef int zero_memory(self, char* data, size_t nbytes) except -1:
        cdef DriverCall call
        cdef Handle stream = self.get_current_stream_handle()
        self.begin_call(&call, False)
        return self.end_call(&call, api.memset_async(data, 0, nbytes, stream))

    cdef int get_current_slot(self) noexcept:
        return get_thread_state().stream_slots[self.device_index] if has_changed_stream else 0

    cdef Handle get_current_stream_handle(self) noexcept:
        return (<RawStream>PyList_GET_ITEM(self.streams, self.get_current_slot())).handle

    cpdef RawStream get_current_stream(self):
        return self.streams[self.get_current_slot()]

    def enqueue_deferred_values(self) -> None:
        """Launch the operators that this thread's compiled functions have deferred, each on its current stream."""
        flush_deferred_values()

    def get_default_stream(self) -> RawStream:
        return self.streams[0]

    def get_pooled_stream(self, high_priority: bool) -> RawStream:
        """Return a stream from a fixed pool, round-robin as in PyTorch. Streams are never destroyed."""
        slot = next(self.slot_cycles[high_priority])
        if self.streams[slot] is None:
            priority = -1 if high_priority else 0
            handle = self.call_with_trim(bindings.call_driver, "cuStreamCreateWithPriority", NON_BLOCKING, priority)
            if self.streams[slot] is None:
                self.streams[slot] = create_raw_stream(self, slot, int(handle), priority)
        return self.streams[slot]

    def synchronize(self) -> None:
        """Wait for the work of every library. In another thread's capture, wait only for ctensor's streams."""
        cdef Py_ssize_t byte_count = self.deferred_bytes
        if self.captures:
            if self.is_capturing() or any([capture.thread_id == threading.get_ident() for capture in self.captures]):
                raise make_capture_error("synchronizing the device")
            return self.synchronize_streams()
        blocks = list(self.deferred_blocks)
        self.synchronize_nogil(NULL, NULL)
        if blocks:
            drop_deferred_blocks(self, blocks, byte_count)
        self.retry_postponed_frees()

    def synchronize_streams(self) -> None:
        """Wait for the work on ctensor's streams. Unlike a wait for the context, this invalidates no capture."""
        cdef RawStream stream
        for stream in self.streams:
            if stream is not None:
                (stream if stream.capture is None else stream.capture_entry_event).synchronize()

    def retry_postponed_frees(self) -> None:
        if self.postponed_blocks:
            _blocks, self.postponed_blocks = self.postponed_blocks, []

    def get_reserved_bytes(self) -> int:
        return self.call_in_context(bindings.get_reserved_bytes, <size_t>self.pool)

    def get_peak_reserved_bytes(self) -> int:
        return self.call_in_context(bindings.get_peak_reserved_bytes, <size_t>self.pool)

    def reset_peak_reserved_bytes(self) -> None:
        self.call_in_context(bindings.reset_peak_reserved_bytes, <size_t>self.pool)

    def get_memory_info(self) -> tuple[int, int]:
        return tuple(self.call_in_context(bindings.call_driver, "cuMemGetInfo"))

    def trim_pool(self) -> None:
        """Release the pool's cached memory. The pool observes completed frees only after a synchronization."""
        self.release_deferred_blocks()
        self.retry_postponed_frees()
        for callback in reversed(trim_callbacks):  # the allocator's is last, since the others free blocks
            callback(self)
        self.synchronize_streams()
        self.call_in_context(bindings.call_driver, "cuMemPoolTrimTo", <size_t>self.pool, 0)


cdef int drop_deferred_blocks(Context context, list blocks, Py_ssize_t byte_count) except -1:
    """Remove `blocks` from the deferred ones. Each is freed when the caller drops `blocks`."""
    block_ids = {id(block) for block in blocks}
    context.deferred_blocks[:] = [block for block in context.deferred_blocks if id(block) not in block_ids]
    context.deferred_bytes = max(context.deferred_bytes - byte_count, 0)
    return 0


cdef RawStream create_raw_stream(Context context, int slot, size_t handle, int priority):
    cdef RawStream stream = RawStream.__new__(RawStream)
    stream.context, stream.slot, stream.handle, stream.priority = context, slot, <Handle>handle, priority
    return stream


@cython.final
cdef class RawStream:
    """A CUstream handle, and the events of other streams that it has waited for."""

    @property
    def address(self) -> int:
        return <size_t>self.handle

    def make_current(self) -> None:
        global has_changed_stream
        has_changed_stream = True
        get_thread_state().stream_slots[self.context.device_index] = self.slot

    cpdef int wait_event(self, RawEvent event) except -1:
        """Make future work on this stream wait for `event`, which may belong to another device."""
        cdef DriverCall call
        if event.capture is not self.capture:
            if event.capture is None:
                raise make_capture_error("waiting for work from outside the capture")
            if not event.capture.is_active:
                raise RuntimeError("the event was recorded in a CUDA graph capture that has ended; record it again")
            if self.capture is not None or self.slot == 0 or event.context is not self.context:
                raise make_capture_error("making the default stream, another device or another capture wait for it")
            self.enter_capture(event.capture)
        self.context.begin_call(&call, False)
        return self.context.end_call(&call, api.stream_wait_event(self.handle, event.handle, 0))

    def enter_capture(self, capture: object) -> None:
        """Note that the stream's next call starts `capture`, or joins it."""
        self.capture_entry_event = record_event(self)
        self.capture = capture
        capture.streams.append(self)

    def exit_capture(self) -> None:
        self.capture = self.capture_entry_event = None

    def wait_user_event(self, event: RawEvent) -> None:
        """Wait for `event`, and record which uses of blocks it covers."""
        self.wait_event(event)
        if event.capture is not None:
            sequences, slots = event.capture.waited_sequences, (self.slot, event.slot)
            sequences[slots] = max(sequences.get(slots, 0), event.sequence_number)
        elif event.context is self.context:
            self.waited_sequences[event.slot] = max(self.waited_sequences[event.slot], event.sequence_number)

    cpdef int wait_stream(self, RawStream other) except -1:
        """Make future work on this stream wait for the work already submitted to `other`."""
        return 0 if other is self else self.wait_event(record_event(other))

    cpdef int synchronize(self) except -1:
        if self.capture is not None:
            raise make_capture_error("waiting for the stream")
        return self.context.synchronize_nogil(api.synchronize_stream, self.handle)

    def query(self) -> bool:
        cdef DriverCall call
        if self.capture is not None:
            raise make_capture_error("querying the stream")
        self.context.begin_call(&call, True)
        return self.context.end_call(&call, api.query_stream(self.handle)) != NOT_READY


@cython.final
@cython.no_gc
cdef class RawEvent:
    """A CUevent handle."""

    def __cinit__(self, context: Context, enable_timing: bool = False, blocking: bool = False):
        cdef DriverCall call
        cdef unsigned int flags = (0 if enable_timing else DISABLE_TIMING) | (BLOCKING_SYNC if blocking else 0)
        self.context, self.is_reusable = context, flags == DISABLE_TIMING
        if context.free_events and self.is_reusable:
            self.handle = <Handle><size_t>context.free_events.pop()
            return
        context.begin_call(&call, False)
        context.end_call(&call, api.create_event(&self.handle, flags))

    def __dealloc__(self):
        cdef DriverCall call
        if not self.handle or is_forked:
            return
        if self.is_reusable and self.capture is None and len(self.context.free_events) < MAX_FREE_EVENTS:
            self.context.free_events.append(<size_t>self.handle)
            return
        self.context.begin_call(&call, False)
        api.destroy_event(self.handle)
        self.context.end_call(&call, 0)

    @property
    def address(self) -> int:
        return <size_t>self.handle

    cdef int record_on(self, Handle stream_handle) except -1:
        cdef DriverCall call
        self.context.begin_call(&call, False)
        return self.context.end_call(&call, api.record_event(self.handle, stream_handle))

    def record(self, stream: RawStream) -> None:
        """Record a user event. It covers all earlier uses of blocks, unless another thread is blocked inside one."""
        global event_sequence
        event_sequence += 1
        cdef uint64_t sequence_number = 0 if self.context.blocked_thread_counts[stream.slot] else event_sequence
        self.record_on(stream.handle)
        self.slot, self.sequence_number, self.capture = stream.slot, sequence_number, stream.capture

    cpdef bint query(self) except -1:
        cdef DriverCall call
        check_not_captured(self)
        self.context.begin_call(&call, True)
        return self.context.end_call(&call, api.query_event(self.handle)) != NOT_READY

    cpdef int synchronize(self) except -1:
        check_not_captured(self)
        return self.context.synchronize_nogil(api.synchronize_event, self.handle)

    def get_elapsed_milliseconds(self, end: RawEvent) -> float:
        cdef Handle previous_context = self.context.push_current()
        cdef float milliseconds = 0
        cdef int previous_mode = enter_relaxed_mode()
        cdef int status = api.get_elapsed_time(&milliseconds, self.handle, end.handle)
        restore_capture_mode(previous_mode)
        self.context.pop_current(previous_context, status)
        return milliseconds


cdef int check_not_captured(RawEvent event) except -1:
    if event.capture is not None:
        raise make_capture_error("waiting for or querying an event or a copy that was captured")
    return 0


cdef RawEvent record_event(RawStream stream):
    cdef RawEvent event = RawEvent.__new__(RawEvent, stream.context)
    event.record_on(stream.handle)
    event.capture = stream.capture
    return event


cdef RawEvent record_uncaptured_work(RawStream stream):
    """Return an event that covers the work that `stream` really runs, even while it is being captured."""
    return record_event(stream) if stream.capture is None else stream.capture_entry_event
