"""Decide for each launch whether to defer it, to fuse it with its deferred inputs, or to compute those first."""

cimport cython
from cpython.object cimport PyObject

from ctensor cimport _core
from ctensor._backend cimport WRITE, Access, Backend, Kernel, OperandInfo, TensorIterator, get_kernel
from ctensor._core cimport DEFERRED, READ_BY_GRAPH, UNALLOCATED, Fuser, Storage, allocate_heap_storage
from ctensor._dtype cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATING, get_dtype
from ctensor._fusion cimport values as graph
from ctensor._fusion.lifetimes cimport (
    count_allocation, defer_value, find_pending_values, start_region, store_visible_values,
)
from ctensor._fusion.plan cimport create_plan_with_destination
from ctensor._fusion.products cimport create_product, is_product_kernel
from ctensor._fusion.recording cimport (
    fills_storage, get_access_map, get_stable_value, record_operator, record_short_reduction,
)
from ctensor._fusion.schedule cimport prepare_overwrite, run_plan, store_values
from ctensor._fusion.values cimport NO_OPERATOR, AccessMap, Value, detach_value, find_live_values, move_memory
from ctensor._kernels.pointwise cimport PointwiseParams
from ctensor._kernels.reduce cimport ReduceParams
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CPU, DEVICE_CUDA, DEVICE_META, MODE_FUSION, exchange_mode, get_modes

import sys
from typing import Any

from ctensor._spec.pointwise import POINTWISE
from ctensor._spec.reductions import REDUCTIONS

cdef enum:
    MIN_CPU_BYTES = 1 << 17  # a smaller result stays in the cache, so deferring it costs more than it saves

cdef Kernel COPY = get_kernel("copy.copy"), POINTWISE_KERNEL = get_kernel("pointwise.pointwise")
cdef Kernel REDUCE = get_kernel("reduce.reduce"), FUSED = get_kernel("fused.fused")
cdef frozenset DIVIDING_OPERATORS = frozenset([i for i, spec in enumerate(POINTWISE) if spec.checks_zero_divisor])
cdef frozenset FUSED_REDUCTIONS = frozenset([i for i, spec in enumerate(REDUCTIONS) if spec.algorithm == "reduce"])


cdef inline bint has_state(const OperandInfo* operand, _core.FusionState state) noexcept:
    return operand.storage != NULL and (<Storage>operand.storage).fusion_state == state


cdef bint reads_deferred_value(const TensorIterator* iterator) noexcept:
    cdef int k
    for k in range(1, iterator.operand_count):
        if has_state(&iterator.operands[k], DEFERRED):
            return True
    return False


cdef bint try_run_fused(Backend backend, const TensorIterator* iterator, int op_id, int compute_dtype_id,
                        int reduction_id, double divisor) except -1:
    """Run a launch that cannot be deferred now, in one kernel with its deferred inputs."""
    cdef const OperandInfo* output = &iterator.operands[0]
    if not reads_deferred_value(iterator):
        return False
    fuser.prepare_access(<Storage>output.storage, WRITE)
    cdef Value root = record_operator(
        backend, iterator, op_id, compute_dtype_id, output.dtype_id if reduction_id < 0 else compute_dtype_id, False
    )
    if root is None:
        return False
    cdef AccessMap map = get_access_map(iterator, output)
    plan = create_plan_with_destination(root, <Storage>output.storage, &map, output.dtype_id)
    plan.reduction_id, plan.divisor = reduction_id, divisor
    return run_plan(plan, [])


cdef bint try_launch_elementwise(Backend backend, const TensorIterator* iterator, int op_id,
                                 int compute_dtype_id) except -1:
    cdef const OperandInfo* output = &iterator.operands[0]
    cdef bint is_fill = op_id == NO_OPERATOR and iterator.operands[1].storage == NULL
    cdef Value value
    if is_fill or op_id in DIVIDING_OPERATORS and get_dtype(compute_dtype_id).category < FLOATING:
        return False  # a fill allocates at its own line, and only an eager kernel reports a zero divisor
    if get_modes(MODE_FUSION) and (<Storage>output.storage).data == NULL and fills_storage(iterator):
        value = record_operator(backend, iterator, op_id, compute_dtype_id, output.dtype_id, True)
        if value is not None and (has_state(output, UNALLOCATED) or has_state(output, DEFERRED)):
            defer_value(value, <Storage>output.storage)
            return True
        value = None
    return try_run_fused(backend, iterator, op_id, compute_dtype_id, -1, 1)


cdef bint try_launch_reduction(Backend backend, const ReduceParams* params) except -1:
    cdef const TensorIterator* iterator = params.iterator
    if params.reduction_id not in FUSED_REDUCTIONS or not reads_deferred_value(iterator):
        return False
    if get_modes(MODE_FUSION) and has_state(&iterator.operands[0], UNALLOCATED):
        value = record_short_reduction(backend, iterator, params.reduction_id, params.compute_dtype_id, params.divisor)
        if value is not None:
            defer_value(value, <Storage>iterator.operands[0].storage)
            return True
    return try_run_fused(backend, iterator, NO_OPERATOR, params.compute_dtype_id, params.reduction_id, params.divisor)


cdef bint try_defer_product(Kernel kernel, Backend backend, const OperandInfo* operands, int operand_count,
                            const void* parameters) except -1:
    """Defer a floating-point product whose inputs are stored, and whose result has no memory."""
    cdef Storage result = None
    cdef list input_values = [None] * operand_count
    cdef int k
    for k in range(operand_count):
        if operands[k].storage != NULL and operands[k].dtype_id not in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64):
            return False
        if operands[k].access & WRITE and operands[k].storage != NULL:
            if not has_state(&operands[k], UNALLOCATED):
                return False
            result = <Storage>operands[k].storage
    for k in range(operand_count):
        if operands[k].storage != NULL and operands[k].storage != <PyObject*>result:
            input_values[k] = get_stable_value(<Storage>operands[k].storage, result.byte_count)
            if input_values[k] is None:
                return False
    defer_value(create_product(kernel, backend, operands, operand_count, parameters, input_values), result)
    return True


@cython.final
cdef class GraphFuser(Fuser):
    """The entry points through which the lower layers reach the graph."""

    cdef int prepare_access(self, Storage storage, Access access) except -1:
        while storage.fusion_state == DEFERRED or storage.fusion_state == UNALLOCATED:
            if storage.fusion_state == DEFERRED:
                store_values([<Value>storage.value])
                continue
            count_allocation(storage.byte_count)
            memory = allocate_heap_storage(storage.byte_count, storage.backend)
            if storage.fusion_state == UNALLOCATED:  # another thread may have run
                move_memory(storage, memory)
                storage.fusion_state = _core.NOT_IN_GRAPH
        if storage.fusion_state == READ_BY_GRAPH and access & WRITE:
            prepare_overwrite(<Value>storage.value)
        return 0

    cdef bint try_launch(self, Kernel kernel, Backend backend, OperandInfo* operands, int operand_count,
                         void* parameters) except -1:
        cdef const PointwiseParams* pointwise = <PointwiseParams*>parameters
        cdef bint is_launched = False
        cdef int k
        if kernel is FUSED:
            return False
        if kernel is POINTWISE_KERNEL:
            is_launched = try_launch_elementwise(
                backend, pointwise.iterator, pointwise.op_id, pointwise.compute_dtype_id
            )
        elif kernel is COPY:
            is_launched = try_launch_elementwise(backend, <TensorIterator*>parameters, NO_OPERATOR, operands.dtype_id)
        elif kernel is REDUCE:
            is_launched = try_launch_reduction(backend, <ReduceParams*>parameters)
        if is_launched:
            return True
        for k in range(operand_count):
            if operands[k].storage != NULL and not operands[k].access & WRITE:
                self.prepare_access(<Storage>operands[k].storage, operands[k].access)
        if (backend.device_type == DEVICE_CPU and get_modes(MODE_FUSION) and is_product_kernel(kernel)
                and try_defer_product(kernel, backend, operands, operand_count, parameters)):
            return True
        for k in range(operand_count):
            if operands[k].storage != NULL and operands[k].access & WRITE:
                self.prepare_access(<Storage>operands[k].storage, operands[k].access)
        return False

    cdef void detach(self, Storage storage) noexcept:
        detach_value(storage)

    cdef int flush(self) except -1:
        return store_values(find_pending_values(0))

    def flush_all_threads(self) -> None:
        """Compute every deferred value, before memory is written without a launch."""
        store_values(find_live_values(0, 0))

    def count_saved_tensor(self, storage: Storage) -> None:
        """Record that autograd has saved one more tensor on the deferred `storage`."""
        (<Value>storage.value).saved_count += 1

    def begin_region(self) -> int:
        """Return the token that `end_region` takes."""
        return start_region()

    def end_region(self, token: Index) -> None:
        """Compute the values that this thread has deferred since `begin_region`, and that a program can still see."""
        store_visible_values(token)


def call_fused(function: Any, args: tuple, kwargs: dict) -> Any:
    """Call `function` with fusion enabled. The outermost such call computes what is still deferred."""
    if exchange_mode(MODE_FUSION, True):
        return function(*args, **kwargs)
    cdef Index token = start_region()
    try:
        result = function(*args, **kwargs)  # Cython leaks a value that is being returned when `finally` raises
    finally:
        exchange_mode(MODE_FUSION, False)
        if graph.last_sequence_number != token:
            store_visible_values(token)
    return result


def set_min_cpu_bytes(byte_count: Index) -> Index:
    """Set the size from which a result on the CPU is deferred, and return the previous one. Tests lower it."""
    byte_count, fuser.min_bytes[<int>DEVICE_CPU] = fuser.min_bytes[<int>DEVICE_CPU], byte_count
    return byte_count


cdef GraphFuser fuser = GraphFuser()
fuser.min_bytes[<int>DEVICE_CPU], fuser.min_bytes[<int>DEVICE_CUDA] = MIN_CPU_BYTES, 1
fuser.min_bytes[<int>DEVICE_META] = sys.maxsize
_core.fuser = fuser
