"""Convert the launch of a pointwise operator, a copy or a short reduction to a deferred value."""

from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT
from libc.string cimport memcpy, memset

from ctensor._backend cimport MAX_OPERANDS, READ
from ctensor._core cimport DEFERRED, INLINE_BUFFER_BYTES, READ_BY_GRAPH, UNALLOCATED, allocate_heap_storage, materialize
from ctensor._dtype cimport FLOATING, Scalar, get_dtype, is_float8, itemsizes, read_scalar, store_scalar
from ctensor._fusion.values cimport (
    COPY, NO_OPERATOR, POINTWISE, Input, LoopNest, add_input, get_value, init_value, make_dense_map,
)
from ctensor._kernels.fused cimport MAX_FUSED_DIMS
from ctensor._runtime.pointwise cimport get_pointwise_op
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CPU

from ctensor._spec.reductions import REDUCTION_IDS

cdef enum:
    MIN_SNAPSHOT_RATIO = 16  # of the bytes of a result, to those of an input that is copied so that it can be deferred
    MAX_SHORT_REDUCTION_SIZE = 4

cdef int ADD = get_pointwise_op("_add").id, DIVIDE = get_pointwise_op("true_divide").id
cdef int SQUARE = get_pointwise_op("_square").id, SQRT = get_pointwise_op("sqrt").id
cdef int SUM = REDUCTION_IDS["sum"], MEAN = REDUCTION_IDS["mean"], NORM = REDUCTION_IDS["norm"]
cdef dict COMBINING_OPERATORS = {
    SUM: ADD, MEAN: ADD, NORM: ADD, REDUCTION_IDS["prod"]: get_pointwise_op("mul").id,
    REDUCTION_IDS["amax"]: get_pointwise_op("maximum").id, REDUCTION_IDS["amin"]: get_pointwise_op("minimum").id,
}


cdef bint may_be_written_externally(Storage storage) noexcept:
    """Return whether the memory of `storage` may be written without a later call of `prepare_overwrite`."""
    if storage.fusion_state == DEFERRED:
        return False
    if storage.is_external or storage.is_address_exposed:
        return True
    if storage.fusion_state == READ_BY_GRAPH and (<Value>storage.value).writer_count:
        return True
    if storage.backend.device_type != DEVICE_CPU:  # every export of its memory exposes the address
        return False
    # A GPU writes to pinned memory. An export refers to the owner, or leaves no trace if the buffer is inline.
    return (storage.block is not None or <size_t>(storage.data - storage.inline_buffer) < INLINE_BUFFER_BYTES
            or storage.owner is not None and _Py_REFCNT(<PyObject*>storage.owner) > 1)


cdef Value get_stable_value(Storage storage, Py_ssize_t result_bytes):
    """Return a value with the present contents of `storage`, which can be read later, or None if that is too costly."""
    if not may_be_written_externally(storage):
        return get_value(storage)
    if (storage.backend.device_type != DEVICE_CPU or storage.block is not None
            or storage.byte_count > max(result_bytes // MIN_SNAPSHOT_RATIO, INLINE_BUFFER_BYTES)):
        return None
    snapshot = allocate_heap_storage(storage.byte_count, storage.backend)
    memcpy(snapshot.data, storage.data, storage.byte_count)
    return get_value(snapshot)


cdef AccessMap get_access_map(const TensorIterator* iterator, const OperandInfo* operand) noexcept:
    cdef AccessMap map
    cdef int d
    memset(&map, 0, sizeof(map))
    map.offset = 0 if operand.storage == NULL else operand.byte_offset
    for d in range(iterator.ndim):
        map.strides[d] = operand.strides[d] if iterator.sizes[d] > 1 else 0
    return map


cdef bint fills_storage(const TensorIterator* iterator) noexcept:
    """Return whether the loops write the bytes of the output's storage in order, and all of them."""
    cdef const OperandInfo* output = &iterator.operands[0]
    cdef Index extent = itemsizes[output.dtype_id]
    cdef int d
    for d in range(iterator.ndim):
        if iterator.sizes[d] > 1 and output.strides[d] != extent:
            return False
        extent *= iterator.sizes[d]
    return extent == (<Storage>output.storage).byte_count


cdef bint is_scalar(const TensorIterator* iterator, const OperandInfo* operand) noexcept:
    cdef int d
    for d in range(iterator.ndim):
        if operand.strides[d] and iterator.sizes[d] > 1:
            return False
    return operand.is_cpu


cdef int read_scalar_operand(const OperandInfo* operand, Input* input) except -1:
    cdef const char* data = operand.data
    cdef Storage storage
    if operand.storage != NULL:
        storage = <Storage>operand.storage
        if storage.block is not None:
            storage.block.prepare_access()
        data = storage.data + operand.byte_offset
    memset(input, 0, sizeof(Input))
    input.dtype_id = operand.dtype_id
    memcpy(&input.scalar, data, itemsizes[operand.dtype_id])
    return 0


cdef Value init_operator_value(Value value, int op_id, int compute_dtype_id, Backend backend, int dtype_id,
                               const LoopNest* loops):
    init_value(value, COPY if op_id == NO_OPERATOR else POINTWISE, backend, dtype_id, loops)
    value.op_id, value.compute_dtype_id = op_id, compute_dtype_id
    return value


cdef Value record_operator(Backend backend, const TensorIterator* iterator, int op_id, int compute_dtype_id,
                           int dtype_id, bint is_deferred):
    """Return the value that `op_id`, or a copy, gives at each point of `iterator`, or None if it cannot be fused.

    Unless `is_deferred`, the value must be computed at once, and so may read any memory.
    """
    cdef Input inputs[<int>MAX_OPERANDS]
    cdef const OperandInfo* operand
    cdef LoopNest loops
    cdef Index result_bytes = itemsizes[dtype_id]
    cdef Value input_value
    cdef int d, k
    if iterator.ndim > MAX_FUSED_DIMS or is_float8(dtype_id) or is_float8(iterator.operands[0].dtype_id):
        return None
    loops.ndim = iterator.ndim
    for d in range(iterator.ndim):
        loops.sizes[d] = iterator.sizes[d]
        result_bytes *= iterator.sizes[d]
    for k in range(1, iterator.operand_count):
        operand = &iterator.operands[k]
        if is_float8(operand.dtype_id) or operand.storage == NULL and not is_scalar(iterator, operand):
            return None
        if operand.storage != NULL and (
            (<Storage>operand.storage).fusion_state == UNALLOCATED or is_scalar(iterator, operand)
        ):
            materialize(<Storage>operand.storage, READ)
        if is_scalar(iterator, operand):
            read_scalar_operand(operand, &inputs[k])
    # From here on, no other thread runs: only a GPU's allocator lets one, and a snapshot is on the CPU.
    cdef Value value = Value.__new__(Value)
    for k in range(1, iterator.operand_count):
        operand = &iterator.operands[k]
        if not is_scalar(iterator, operand):
            storage = <Storage>operand.storage
            input_value = get_stable_value(storage, result_bytes) if is_deferred else get_value(storage)
            if input_value is None:
                return None
            inputs[k].value, inputs[k].dtype_id = <PyObject*>input_value, operand.dtype_id
            inputs[k].map = get_access_map(iterator, operand)
        add_input(value, &inputs[k])
    return init_operator_value(value, op_id, compute_dtype_id, backend, dtype_id, &loops)


# Short reductions

cdef Value apply_operator(Value like, int op_id, int dtype_id, const Input* a, const Input* b):
    """Return the result of `op_id` in the loops and the compute dtype of `like`. `b` is NULL for a unary operator."""
    cdef Value value = Value.__new__(Value)
    add_input(value, a)
    if b != NULL:
        add_input(value, b)
    return init_operator_value(value, op_id, like.compute_dtype_id, like.backend, dtype_id, &like.loops)


cdef Input make_identity_input(Value value) noexcept:
    cdef Input input
    input.value, input.dtype_id = <PyObject*>value, value.dtype_id
    input.map = make_dense_map(&value.loops, itemsizes[value.dtype_id])
    return input


cdef Value record_short_reduction(Backend backend, const TensorIterator* iterator, int reduction_id,
                                  int compute_dtype_id, double divisor):
    """Return a reduction of a few deferred elements as pointwise operators on slices, or None for any other one.

    So a sum over coordinates or colors does not end a chain.
    """
    cdef const OperandInfo* output = &iterator.operands[0]
    cdef const OperandInfo* source = &iterator.operands[1]
    cdef Value like = Value.__new__(Value), total = None, term
    cdef Index extent = itemsizes[output.dtype_id], size = 0, stride = 0, i
    cdef Input element, left, right
    cdef int d
    if reduction_id not in COMBINING_OPERATORS or iterator.ndim > MAX_FUSED_DIMS or is_float8(source.dtype_id):
        return None
    memset(&element, 0, sizeof(element))
    for d in range(iterator.ndim):
        if output.strides[d] == 0:
            if size:
                return None
            size, stride = iterator.sizes[d], source.strides[d]
    for _ in range(iterator.ndim):  # the kept dimensions, in the output's order
        for d in range(iterator.ndim):
            if output.strides[d] == extent and iterator.sizes[d] > 1:
                like.loops.sizes[like.loops.ndim] = iterator.sizes[d]
                element.map.strides[like.loops.ndim] = source.strides[d]
                like.loops.ndim += 1
                extent *= iterator.sizes[d]
    if not (1 < size <= MAX_SHORT_REDUCTION_SIZE and like.loops.ndim
            and extent == (<Storage>output.storage).byte_count):
        return None
    like.backend, like.compute_dtype_id = backend, compute_dtype_id
    source_value = get_value(<Storage>source.storage)
    element.value, element.dtype_id = <PyObject*>source_value, source.dtype_id
    for i in range(size):
        element.map.offset = source.byte_offset + i * stride
        term = apply_operator(like, SQUARE if reduction_id == NORM else NO_OPERATOR, compute_dtype_id, &element, NULL)
        if total is not None:
            left, right = make_identity_input(total), make_identity_input(term)
            term = apply_operator(like, COMBINING_OPERATORS[reduction_id], compute_dtype_id, &left, &right)
        total = term
    left = make_identity_input(total)
    if reduction_id != MEAN and not (reduction_id == SUM and get_dtype(compute_dtype_id).category >= FLOATING):
        return apply_operator(like, SQRT if reduction_id == NORM else NO_OPERATOR, output.dtype_id, &left, NULL)
    cdef Scalar scalar
    read_scalar(divisor if reduction_id == MEAN else 0.0, &scalar)  # adding 0 turns a sum of -0.0 into 0.0
    memset(&right, 0, sizeof(right))
    right.dtype_id = compute_dtype_id
    store_scalar(&scalar, compute_dtype_id, <char*>&right.scalar)
    return apply_operator(like, DIVIDE if reduction_id == MEAN else ADD, output.dtype_id, &left, &right)
