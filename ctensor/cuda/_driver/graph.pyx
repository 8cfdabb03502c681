"""The capture of streams into a graph, and its replay.

Captured work does not run, so it leaves the blocks' own stream tracking alone. The capture notes each block that it
uses, orders its own streams, and keeps the block alive. Each replay then counts as a use of all those blocks.
"""

cimport cython

cimport ctensor._core as _core  # the build does not see a dependency in `from ctensor cimport _core`
from ctensor._backend cimport Block
from ctensor._shape cimport Index
from ctensor.cuda._driver cimport driver
from ctensor.cuda._driver.allocator cimport DeviceBlock
from ctensor.cuda._driver.deferred_errors cimport check_deferred_errors
from ctensor.cuda._driver.driver cimport (
    OUT_OF_MEMORY, Context, DriverCall, Handle, RawEvent, RawStream, api, record_event,
)
from ctensor.cuda._driver.pinned_memory cimport PinnedBlock

import os
import threading

from ctensor.cuda._driver import bindings
from ctensor.cuda._driver.bindings import make_capture_error

cdef enum:
    INSTANTIATE_FLAGS = 1 | 8  # free libraries' allocation nodes on each launch, and keep the streams' priorities
    VERBOSE_DOT = 1

cdef bint is_launch_blocking = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"

ctypedef int (*DestroyFunction)(Handle handle) noexcept nogil

# Destructors also run while the interpreter exits, when the Python bindings cannot be imported.
cdef DestroyFunction destroy_graph, destroy_executable


cdef int load_destroy_functions() except -1:
    global destroy_graph, destroy_executable
    destroy_graph = <DestroyFunction><size_t>bindings.get_function_address("cuGraphDestroy")
    destroy_executable = <DestroyFunction><size_t>bindings.get_function_address("cuGraphExecDestroy")
    return 0


@cython.final
cdef class BlockUse:
    """The uses of one block in one capture."""

    cdef set slots
    cdef object last_use_sequence
    cdef bint is_allocated_in_capture


@cython.final
cdef class Capture:
    """A capture in progress, which then holds what the graph's replays need."""

    cdef readonly Context context
    cdef readonly bint is_active
    cdef readonly object thread_id, pool
    cdef readonly list streams  # the origin first
    cdef readonly dict resources  # by id: the objects that live as long as the graph
    cdef readonly dict replay_states  # objects whose `prepare_replay` runs before each replay
    cdef readonly dict waited_sequences  # as in RawStream, by the slots of the waiting and the recording stream
    cdef dict block_uses  # by PoolRange for the blocks of `pool`, which are not kept alive, and otherwise by block
    cdef list device_blocks, pinned_blocks
    cdef bint is_relaxed

    def __cinit__(self):
        self.streams, self.resources, self.replay_states, self.waited_sequences = [], {}, {}, {}
        self.block_uses, self.device_blocks, self.pinned_blocks = {}, [], []

    def begin(self, stream: RawStream, pool: object, mode: str) -> None:
        if stream.slot == 0:
            raise RuntimeError(
                "CUDA graphs must be captured on a non-default stream; use cuda.graph(), or make a cuda.Stream current"
            )
        if stream.capture is not None:
            raise make_capture_error("beginning another capture")
        self.context, self.pool, self.thread_id = stream.context, pool, threading.get_ident()
        self.is_relaxed = mode == "relaxed"
        load_destroy_functions()
        pool.begin_capture()
        self.is_active = True
        self.context.captures.append(self)
        try:
            stream.enter_capture(self)
            self.context.call_in_context(bindings.begin_capture, stream.address, mode)
        except BaseException:
            self.finish()
            raise

    def can_end_in_this_thread(self) -> bool:
        return self.is_relaxed or self.thread_id == threading.get_ident()

    def end(self) -> int:
        """Join the forked streams, and return the CUgraph. The capture is over even if this raises."""
        cdef RawStream stream, origin = self.streams[0]
        try:
            try:
                for stream in self.streams[1:]:
                    origin.wait_stream(stream)
            except bindings.AcceleratorError:
                pass  # the capture is invalid, which ending it reports
            return int(self.context.call_in_context(bindings.call_driver, "cuStreamEndCapture", origin.address))
        finally:
            self.finish()

    cdef int finish(self) except -1:
        cdef PinnedBlock pinned
        for stream in self.streams:
            stream.exit_capture()
        self.is_active = self.pool.is_capturing = False
        self.context.captures.remove(self)
        self.block_uses.clear()
        self.device_blocks = [block for block in self.resources.values() if type(block) is DeviceBlock]
        self.pinned_blocks = [block for block in self.resources.values() if type(block) is PinnedBlock]
        for pinned in self.pinned_blocks:
            if pinned.event is not None and pinned.event.capture is self:
                pinned.event = None
        self.context.retry_postponed_frees()
        return 0

    cdef void release(self) noexcept:
        """Drop the graph's memory and resources. Captured events may still refer to this object."""
        self.resources, self.replay_states, self.device_blocks, self.pinned_blocks, self.pool = {}, {}, [], [], None

    def allocate_block(self, nbytes: int, stream: RawStream) -> DeviceBlock:
        cdef DeviceBlock block = self.pool.allocate_block(nbytes, stream)
        self.add_block_use(block, stream).is_allocated_in_capture = True
        return block

    cdef object get_block_key(self, DeviceBlock block):
        return block.pool_range if block.pool_range is not None and block.pool_range.pool is self.pool else block

    cdef BlockUse add_block_use(self, DeviceBlock block, RawStream stream):
        cdef BlockUse use = BlockUse.__new__(BlockUse)
        key = self.get_block_key(block)
        if key is block:
            self.resources[id(block)], use.slots = block, set()
        else:
            use.slots = key.slots  # the pool reuses the range only on a stream that needs no wait for them
        use.slots.add(stream.slot)
        use.last_use_sequence = driver.event_sequence
        self.block_uses[key] = use
        return use

    def try_use_block(self, block: DeviceBlock, stream: RawStream) -> bool:
        """Record a use of `block` on `stream`, and return False if that use is not part of this capture.

        As outside a capture, a stream's first use of a block waits for the earlier ones. That may fork the stream.
        """
        cdef BlockUse use = self.block_uses.get(self.get_block_key(block))
        if stream.capture is not self:
            if use is None or stream.capture is not None:
                return False
            if stream.slot == 0 or threading.get_ident() != self.thread_id:
                if use.is_allocated_in_capture:
                    raise make_capture_error("using a tensor outside the capture that computes it, before a replay")
                return False
        if use is None:
            self.add_block_use(block, stream)
            return True
        if stream.slot not in use.slots:
            for slot in list(use.slots):
                if self.waited_sequences.get((stream.slot, slot), 0) <= use.last_use_sequence:
                    stream.wait_stream(self.context.streams[slot])
            use.slots.add(stream.slot)
        use.last_use_sequence = driver.event_sequence
        return True

    def record_transfer(self, target_block: Block | None, target: int, source_block: Block | None, source: int,
                        nbytes: Index, blocking: bool) -> None:
        """Capture a copy between the device and pinned memory, which each replay reads or writes anew."""
        cdef bint is_upload = type(target_block) is DeviceBlock
        other_block = source_block if is_upload else target_block
        if type(other_block) is DeviceBlock:
            raise make_capture_error("copying between GPUs")
        if not is_upload and (blocking or other_block is None):
            raise make_capture_error("reading a tensor to the host; copy it to pinned memory with non_blocking=True")
        if other_block is None:
            raise make_capture_error(
                "copying from the CPU, unless the tensor is pinned and needs no conversion; copy it before the capture"
            )
        cdef PinnedBlock pinned = other_block
        cdef RawStream stream = self.context.get_current_stream()
        cdef RawEvent event = pinned.event
        cdef DriverCall call
        if event is not None and event.capture is None:
            event.synchronize()
        elif event is not None:
            stream.wait_event(event)
        self.resources[id(pinned)] = pinned
        cdef size_t target_address = target, source_address = source
        self.context.begin_call(&call, False)
        self.context.end_call(&call, (api.upload if is_upload else api.download)(
            <char*>target_address, <char*>source_address, nbytes, stream.handle
        ))
        if not is_upload:  # an access by the host raises until the capture ends
            pinned.event = record_event(stream)

    cdef int prepare_replay(self, RawStream stream) except -1:
        cdef DeviceBlock block
        cdef PinnedBlock pinned
        for block in self.device_blocks:
            block.prepare_replay(stream)
        for block_ref in list(self.pool.block_refs.values()):
            if (block := block_ref()) is not None:
                block.prepare_replay(stream)
        for block in self.pool.segments:  # last, since a block that is freed meanwhile passes its uses to its segment
            block.prepare_replay(stream)
        for pinned in self.pinned_blocks:
            if pinned.event is not None:
                stream.wait_event(pinned.event)
        for state in self.replay_states.values():
            state.prepare_replay()
        return 0


@cython.final
@cython.no_gc
cdef class RawGraph:
    """A CUgraph, its CUgraphExec, and the capture that keeps their memory alive."""

    cdef readonly Capture capture
    cdef readonly size_t graph_handle, executable_handle
    cdef Context context
    cdef object replay_lock  # keeps a replay's state, such as its random key, together with its launch

    def __cinit__(self, capture: Capture):
        self.capture, self.context, self.replay_lock = capture, capture.context, threading.Lock()
        self.graph_handle = capture.end()

    def __dealloc__(self):
        cdef DriverCall call
        if driver.is_forked or self.context is None:
            return
        self.context.begin_call(&call, True)
        if self.executable_handle:
            destroy_executable(<Handle>self.executable_handle)  # a launch that is in flight completes
        if self.graph_handle:
            destroy_graph(<Handle>self.graph_handle)
        self.context.end_call(&call, 0)
        self.capture.release()

    def instantiate(self, keep_graph: bool) -> None:
        previous_handle = self.executable_handle
        self.executable_handle = int(self.context.call_with_trim(
            bindings.call_driver, "cuGraphInstantiate", self.graph_handle, INSTANTIATE_FLAGS
        ))
        if previous_handle:
            self.context.call_in_context(bindings.call_driver, "cuGraphExecDestroy", previous_handle)
        if not keep_graph:
            previous_handle, self.graph_handle = self.graph_handle, 0
            self.context.call_in_context(bindings.call_driver, "cuGraphDestroy", previous_handle)

    def write_dot_file(self, path: bytes) -> None:
        self.context.call_in_context(bindings.call_driver, "cuGraphDebugDotPrint", self.graph_handle, path, VERBOSE_DOT)

    def replay(self) -> None:
        """Launch the graph on its device's current stream."""
        cdef RawStream stream = self.context.get_current_stream()
        cdef PinnedBlock pinned
        if stream.capture is not None:
            raise make_capture_error("replaying a graph")
        if _core.fuser is not None:
            _core.fuser.flush_all_threads()  # the graph may overwrite the inputs of deferred values
        check_deferred_errors(False)
        with self.replay_lock:
            self.context.begin_blocking()
            try:
                self.capture.prepare_replay(stream)
                if not self.try_launch(stream):
                    self.context.trim_pool()  # the first launch allocates outside the pool
                    if not self.try_launch(stream):
                        raise bindings.make_error(OUT_OF_MEMORY)
                if self.capture.pinned_blocks:
                    event = record_event(stream)
                    for pinned in self.capture.pinned_blocks:
                        pinned.event = event
            finally:
                self.context.end_blocking()
        if is_launch_blocking:
            stream.synchronize()
            check_deferred_errors(False)

    cdef bint try_launch(self, RawStream stream) except -1:
        cdef DriverCall call
        self.context.begin_call(&call, False)
        cdef int status = api.launch_graph(<Handle>self.executable_handle, stream.handle)
        self.context.end_call(&call, 0 if status == OUT_OF_MEMORY else status)
        return status != OUT_OF_MEMORY
