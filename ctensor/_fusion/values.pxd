from cpython.object cimport PyObject

from ctensor._backend cimport MAX_OPERANDS, Backend, OperandInfo
from ctensor._core cimport Storage
from ctensor._kernels.epilogue cimport Epilogue
from ctensor._kernels.fused cimport MAX_FUSED_DIMS
from ctensor._runtime.tensor_iterator cimport ScalarBuffer
from ctensor._shape cimport Index
from ctensor._thread_state cimport get_thread_state

cdef enum:
    MAX_VALUE_INPUTS = MAX_OPERANDS - 1
    NO_OPERATOR = -1  # the `op_id` of a copy

cdef enum ValueKind:
    STORED  # it is in `memory`
    COPY  # its input, converted to its dtype
    POINTWISE
    PRODUCT  # a matrix product or a convolution

cdef struct LoopNest:
    # Dimension 0 is innermost. There is at least one dimension.
    int ndim
    Index sizes[<int>MAX_FUSED_DIMS]

cdef struct AccessMap:
    # The byte of a value that each point of a loop nest accesses. Unused strides are 0.
    Index offset
    Index strides[<int>MAX_FUSED_DIMS]

cdef struct Input:
    PyObject* value  # NULL for a scalar
    int dtype_id
    AccessMap map
    ScalarBuffer scalar

cdef struct GraphSize:
    # The totals over a deferred value and the deferred values that it reads.
    int value_count, operand_count
    Index cost  # of one element, relative to an addition
    Index input_bytes  # of the storages and the products that they read
    Index retained_bytes  # of the memory that only the graph keeps alive


cdef class Value:
    cdef ValueKind kind
    cdef Index sequence_number  # greater than those of its inputs
    cdef Backend backend
    cdef Storage memory  # of a STORED value
    cdef Index numel, byte_count
    cdef int writer_count  # the threads that wait to overwrite `memory`

    # A deferred value is dense in the order of `loops`.
    cdef LoopNest loops
    cdef int dtype_id, compute_dtype_id, op_id, input_count
    cdef Input inputs[<int>MAX_VALUE_INPUTS]  # with strong references

    # A deferred value is live while it is the contents of a storage, `target`, which holds a reference to it.
    cdef PyObject* target
    cdef PyObject* previous_live
    cdef PyObject* next_live
    cdef unsigned long thread_id
    cdef unsigned char stream_slot  # on a GPU, the stream that was current
    cdef Index saved_count  # the tensors on `target` that autograd has saved
    cdef double evaluation_count  # the elements that kernels have computed without storing them
    cdef bint must_store, has_failed

    cdef Index visit_mark
    cdef bint visit_result

    cdef int run(self, Storage result, const Epilogue* epilogue) except -1


cdef inline bint is_inlinable(Value value) noexcept:
    return value.kind == COPY or value.kind == POINTWISE

cdef inline Index count_points(const LoopNest* loops) noexcept:
    cdef Index count = 1
    cdef int d
    for d in range(loops.ndim):
        count *= loops.sizes[d]
    return count

cdef inline unsigned char* get_current_stream_slot(Backend backend) noexcept:
    return &get_thread_state().stream_slots[backend.device.device_index]

cdef inline void move_memory(Storage target, Storage source) noexcept:
    target.data, target.owner, target.block = source.data, source.owner, source.block
    source.data = NULL

cdef Index last_sequence_number

cdef list get_input_values(Value value)
cdef Value get_value(Storage storage)
cdef void init_value(Value value, ValueKind kind, Backend backend, int dtype_id, const LoopNest* loops) noexcept
cdef void add_input(Value value, const Input* input) noexcept
cdef void set_input_operand(OperandInfo* operand, const Input* input, Storage memory, int ndim) noexcept
cdef AccessMap make_dense_map(const LoopNest* loops, Index itemsize) noexcept
cdef void attach_value(Value value, Storage storage) noexcept
cdef void detach_value(Storage storage) noexcept
cdef void commit_value(Value value, Storage memory) noexcept
cdef list find_live_values(Index after_sequence_number, unsigned long thread_id)
cdef Value find_newest_deferred_value(list values, Value newer_value)
cdef list find_readers(Value value, list candidates, list barriers)
cdef bint have_common_input(Value a, Value b) noexcept
cdef GraphSize measure_graph(Value value) noexcept
