"""The Philox random engine of a GPU."""

cimport cython
from libc.stdint cimport int64_t

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport FLOAT64, INT64, itemsizes
from ctensor._kernels.random cimport RandomParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.sort cimport run_sort
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block, allocate_persistent_block
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_launch_config, make_loop_config

import itertools
import struct

from ctensor.cuda._driver.bindings import make_capture_error
from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "random.cu":
    cdef struct RandomArgs:
        void* out
        Index count
        PhiloxState philox
        double low, high, mean, standard_deviation
        uint64_t first, span

TEMPLATE = KernelTemplate("random.cu", "Element T")
cdef DeviceKernel UNIFORM = DeviceKernel(TEMPLATE, "uniform"), NORMAL = DeviceKernel(TEMPLATE, "normal")
cdef DeviceKernel INTEGERS = DeviceKernel(TEMPLATE, "integers"), STORE_KEY = DeviceKernel(TEMPLATE, "store_key")
cdef object STATE_FORMAT = struct.Struct("=QQ")  # seed, call_count
# A state that is saved in a capture is relative to each replay, so its call count is tagged with that capture.
cdef uint64_t CAPTURED_BIT = 1ULL << 63
cdef object capture_tags = itertools.count()


@cython.final
cdef class CapturedDraws:
    """The calls of one engine in one graph. Each replay continues from the engine's state, as eager calls would."""

    cdef Philox engine
    cdef DeviceBlock replay_key  # None until the first call
    cdef uint64_t call_count, tag

    def __cinit__(self, engine: Philox):
        self.engine, self.tag = engine, CAPTURED_BIT | next(capture_tags) % 2**31 << 32

    def prepare_replay(self) -> None:
        if self.replay_key is None:
            return
        cdef PhiloxState state = PhiloxState(self.engine.seed, self.engine.call_count, NULL)
        self.engine.call_count += self.call_count
        store_philox_key(self.engine.context, state, self.replay_key.data)


cdef CapturedDraws get_captured_draws(Philox engine):
    """Return the engine's calls in the current stream's capture, or None outside a capture."""
    if not engine.context.is_capturing():
        return None
    states = engine.context.get_current_stream().capture.replay_states
    if engine not in states:
        states[engine] = CapturedDraws(engine)
    return states[engine]


@cython.final
cdef class Philox(RandomEngine):
    def __cinit__(self, context: Context):
        self.context = context

    cdef int set_seed(self, uint64_t seed) except -1:
        if self.context.is_capturing():
            raise make_capture_error("creating or seeding a generator; do that before the capture, or between replays")
        self.seed, self.call_count = seed, 0

    cdef bytes get_state(self):
        cdef CapturedDraws draws = get_captured_draws(self)
        return STATE_FORMAT.pack(self.seed, self.call_count if draws is None else draws.tag | draws.call_count)

    cdef int set_state(self, bytes state) except -1:
        cdef CapturedDraws draws = get_captured_draws(self)
        cdef uint64_t seed, call_count
        seed, call_count = STATE_FORMAT.unpack(state)
        if draws is not None:
            if call_count >> 32 != draws.tag >> 32:
                raise make_capture_error("restoring a generator to a state from outside the capture")
            draws.call_count = call_count - draws.tag
        elif call_count & CAPTURED_BIT:
            raise RuntimeError("new_state was saved during a CUDA graph capture, and is valid only in that capture")
        else:
            self.seed, self.call_count = seed, call_count

    cdef PhiloxState advance(self) except *:
        """Return the state of this call. Its index is the high half of every counter that the kernel uses."""
        cdef CapturedDraws draws = get_captured_draws(self)
        if draws is None:
            self.call_count += 1
            return PhiloxState(self.seed, self.call_count - 1, NULL)
        if draws.replay_key is None:
            draws.replay_key = allocate_persistent_block(self.context, 2 * sizeof(uint64_t))
        draws.replay_key.prepare_access()
        draws.call_count += 1
        return PhiloxState(0, draws.call_count - 1, <const uint64_t*>draws.replay_key.data)


cdef int store_philox_key(Context context, PhiloxState state, char* target) except -1:
    """Enqueue a write of the seed and the call index of `state`, as two uint64 values, to device memory."""
    cdef RandomArgs args
    args.out, args.philox = target, state
    return STORE_KEY.launch(context, [INT64, FLOAT64], make_launch_config(1, 1, 0), &args)


cdef int fill_random(DeviceKernel kernel, Context context, const RandomParams* params, char* out,
                     int dtype_id) except -1:
    cdef Philox engine = <Philox>params.engine
    cdef RandomArgs args = RandomArgs(
        out, params.count, engine.advance(), params.low, params.high, params.mean, params.std,
        params.first, params.span,
    )
    cdef Index counter_count = ceil_div(params.count, 16 // itemsizes[dtype_id])
    cdef int compute_dtype_id = FLOAT64 if dtype_id == INT64 else dtype_id
    return kernel.launch(context, [dtype_id, compute_dtype_id], make_loop_config(counter_count), &args)


cdef int launch_uniform(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return fill_random(UNIFORM, get_context(backend), <RandomParams*>parameters, operands[0].data, operands[0].dtype_id)


cdef int launch_normal(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return fill_random(NORMAL, get_context(backend), <RandomParams*>parameters, operands[0].data, operands[0].dtype_id)


cdef int launch_integers(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return fill_random(INTEGERS, get_context(backend), <RandomParams*>parameters, operands[0].data, INT64)


cdef int launch_permutation(Backend backend, OperandInfo* operands, void* parameters) except -1:
    """Write the argsort of random 64-bit keys, among which ties are negligibly rare."""
    cdef RandomParams* params = <RandomParams*>parameters
    cdef Context context = get_context(backend)
    cdef DeviceBlock keys = allocate_device_block(context, 2 * params.count * sizeof(int64_t))
    params.first, params.span = 0, 0
    fill_random(INTEGERS, context, params, keys.data, INT64)
    cdef char* sorted_keys = keys.data + params.count * sizeof(int64_t)
    return run_sort(context, sorted_keys, <Index*>operands[0].data, keys.data, INT64, 1, params.count, False)


register_kernel("random.uniform", DEVICE_CUDA, launch_uniform)
register_kernel("random.normal", DEVICE_CUDA, launch_normal)
register_kernel("random.integers", DEVICE_CUDA, launch_integers)
register_kernel("random.permutation", DEVICE_CUDA, launch_permutation)
