"""The graph of deferred values.

A value is the contents of one storage at one time, and never changes. An in-place operator on a deferred storage gives
it a new value, and a write to memory first computes the live values that read it.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF, Py_XDECREF, Py_XINCREF
from libc.string cimport memset

from ctensor._backend cimport READ, WRITE, Kernel, TensorIterator, get_kernel
from ctensor._core cimport DEFERRED, NOT_IN_GRAPH, READ_BY_GRAPH, UNALLOCATED
from ctensor._dtype cimport itemsizes
from ctensor._kernels.pointwise cimport PointwiseParams
from ctensor._runtime.launch cimport launch_iterator
from ctensor._thread_state cimport DEVICE_CPU

from ctensor._spec.pointwise import POINTWISE as POINTWISE_SPECS

cdef Kernel COPY_KERNEL = get_kernel("copy.copy"), POINTWISE_KERNEL = get_kernel("pointwise.pointwise")
cdef tuple OPERATOR_COSTS = tuple([spec.cost for spec in POINTWISE_SPECS])

cdef Index last_sequence_number = 0
cdef Index traversal_mark = 0
cdef PyObject* last_live_value = NULL  # the end of a list in the order of sequence numbers


@cython.no_gc
@cython.freelist(64)
cdef class Value:
    """The contents of a storage: its memory, or the operator call that gives them."""

    def __dealloc__(self):
        if self.memory is not None and self.memory.value == <void*>self:
            self.memory.fusion_state, self.memory.value = NOT_IN_GRAPH, NULL
        release_inputs(self)

    cdef int run(self, Storage result, const Epilogue* epilogue) except -1:
        """Compute the value into `result`, with the kernel of an eager call. Its inputs must be stored.

        The caller holds references to them, because another thread may commit this value meanwhile.
        """
        cdef TensorIterator iterator
        cdef Input output
        cdef int d, k
        iterator.ndim, iterator.operand_count = self.loops.ndim, 1 + self.input_count
        for d in range(self.loops.ndim):
            iterator.sizes[d] = self.loops.sizes[d]
        output.dtype_id, output.map = self.dtype_id, make_dense_map(&self.loops, itemsizes[self.dtype_id])
        set_input_operand(iterator.operands, &output, result, iterator.ndim)
        iterator.operands[0].access = WRITE
        for k in range(self.input_count):
            memory = None if self.inputs[k].value == NULL else (<Value>self.inputs[k].value).memory
            set_input_operand(&iterator.operands[k + 1], &self.inputs[k], memory, iterator.ndim)
        if self.kind == COPY:
            return launch_iterator(COPY_KERNEL, self.backend, &iterator, &iterator)
        cdef PointwiseParams params = PointwiseParams(&iterator, self.op_id, self.compute_dtype_id)
        return launch_iterator(POINTWISE_KERNEL, self.backend, &iterator, &params)


cdef void release_inputs(Value value) noexcept:
    while value.input_count:  # a destructor may run any code
        value.input_count -= 1
        Py_XDECREF(value.inputs[value.input_count].value)


cdef list get_input_values(Value value):
    return [<Value>input.value for input in value.inputs[:value.input_count] if input.value != NULL]


cdef Value find_newest_deferred_value(list values, Value newer_value):
    """Return the newest deferred one of `values` that is older than `newer_value`, or None if there is none."""
    cdef Value value, newest = None
    for value in values:
        if (value.kind != STORED and value.sequence_number < newer_value.sequence_number
                and (newest is None or value.sequence_number > newest.sequence_number)):
            newest = value
    return newest


cdef Value get_value(Storage storage):
    """Return the value of `storage`, which must not be UNALLOCATED."""
    global last_sequence_number
    if storage.fusion_state != NOT_IN_GRAPH:
        return <Value>storage.value
    cdef Value value = Value.__new__(Value)
    last_sequence_number += 1
    value.kind, value.sequence_number, value.backend = STORED, last_sequence_number, storage.backend
    value.memory, value.byte_count = storage, storage.byte_count
    storage.fusion_state, storage.value = READ_BY_GRAPH, <void*>value
    return value


cdef void init_value(Value value, ValueKind kind, Backend backend, int dtype_id, const LoopNest* loops) noexcept:
    """Initialize a deferred value, after its inputs have been created."""
    global last_sequence_number
    last_sequence_number += 1
    value.kind, value.sequence_number, value.backend = kind, last_sequence_number, backend
    value.dtype_id, value.loops, value.numel = dtype_id, loops[0], count_points(loops)
    value.byte_count = value.numel * itemsizes[dtype_id]


cdef void add_input(Value value, const Input* input) noexcept:
    Py_XINCREF(input.value)
    value.inputs[value.input_count] = input[0]
    value.input_count += 1


cdef void set_input_operand(OperandInfo* operand, const Input* input, Storage memory, int ndim) noexcept:
    """Describe `input` to a kernel. `memory` holds its value, or is None for a scalar."""
    cdef int d
    operand.access, operand.dtype_id, operand.byte_offset = READ, input.dtype_id, input.map.offset
    if memory is None:
        operand.storage = NULL
        operand.data, operand.is_cpu = <char*>&input.scalar, True
    else:
        operand.storage, operand.is_cpu = <PyObject*>memory, memory.backend.device_type == DEVICE_CPU
    for d in range(ndim):
        operand.strides[d] = input.map.strides[d]


cdef AccessMap make_dense_map(const LoopNest* loops, Index itemsize) noexcept:
    cdef AccessMap map
    cdef int d
    memset(&map, 0, sizeof(map))
    for d in range(loops.ndim):
        map.strides[d], itemsize = itemsize if loops.sizes[d] > 1 else 0, itemsize * loops.sizes[d]
    return map


# Live values

cdef void attach_value(Value value, Storage storage) noexcept:
    """Make the newest value the contents of `storage`, which has no memory."""
    global last_live_value
    _replaced_value_ref = <object>storage.value if storage.fusion_state == DEFERRED else None
    if storage.fusion_state == DEFERRED:
        detach_value(storage)
    Py_INCREF(value)
    storage.fusion_state, storage.value = DEFERRED, <void*>value
    value.target, value.thread_id = <PyObject*>storage, PyThread_get_thread_ident()
    if value.backend.device_type != DEVICE_CPU:
        value.stream_slot = get_current_stream_slot(value.backend)[0]
    value.previous_live = last_live_value
    if last_live_value != NULL:
        (<Value>last_live_value).next_live = <PyObject*>value
    last_live_value = <PyObject*>value


cdef void detach_value(Storage storage) noexcept:
    """Make a DEFERRED storage UNALLOCATED."""
    global last_live_value
    cdef Value value = <Value>storage.value
    if value.previous_live != NULL:
        (<Value>value.previous_live).next_live = value.next_live
    if value.next_live != NULL:
        (<Value>value.next_live).previous_live = value.previous_live
    else:
        last_live_value = value.previous_live
    storage.fusion_state, storage.value = UNALLOCATED, NULL
    value.target = NULL
    Py_XDECREF(<PyObject*>value)


cdef void commit_value(Value value, Storage memory) noexcept:
    """Record that the new storage `memory` holds `value`, and move it to the value's target, if there is one.

    Threads that need one value each compute it, and the first to finish commits it.
    """
    if value.kind == STORED:
        return
    cdef Storage storage = memory
    if value.target != NULL:
        storage = <Storage>value.target
        detach_value(storage)
        move_memory(storage, memory)
    value.kind, value.memory = STORED, storage
    storage.fusion_state, storage.value = READ_BY_GRAPH, <void*>value
    release_inputs(value)


cdef list find_live_values(Index after_sequence_number, unsigned long thread_id):
    """Return the live values that are newer than `after_sequence_number`, newest first. Thread 0 means any thread."""
    cdef list values = []
    cdef PyObject* value = last_live_value
    while value != NULL and (<Value>value).sequence_number > after_sequence_number:
        if thread_id == 0 or (<Value>value).thread_id == thread_id:
            values.append(<Value>value)
        value = (<Value>value).previous_live
    return values


# Traversals. None runs Python code, so they share one mark.

cdef inline void start_traversal() noexcept:
    global traversal_mark
    traversal_mark += 1


cdef inline void set_visit_result(Value value, bint result) noexcept:
    value.visit_mark, value.visit_result = traversal_mark, result


cdef bint can_reach(Value value, Index min_sequence_number) noexcept:
    cdef int k
    if value.visit_mark != traversal_mark:
        set_visit_result(value, False)
        for k in range(value.input_count if value.sequence_number > min_sequence_number else 0):
            if value.inputs[k].value != NULL and can_reach(<Value>value.inputs[k].value, min_sequence_number):
                value.visit_result = True
                break
    return value.visit_result


cdef list find_readers(Value value, list candidates, list barriers):
    """Return those `candidates` that are `value` or depend on it, other than through one of `barriers`."""
    cdef list readers = []
    start_traversal()
    for barrier in barriers:
        set_visit_result(<Value>barrier, False)
    set_visit_result(value, True)
    for candidate in candidates:
        if can_reach(<Value>candidate, value.sequence_number):
            readers.append(candidate)
    return readers


cdef void mark_graph(Value value, Index first_mark, Index min_bytes, bint* is_shared) noexcept:
    cdef int k
    if value.visit_mark >= first_mark:
        is_shared[0] |= value.visit_mark == first_mark and value.byte_count >= min_bytes
        return
    value.visit_mark = traversal_mark
    for k in range(value.input_count):
        if value.inputs[k].value != NULL:
            mark_graph(<Value>value.inputs[k].value, first_mark, min_bytes, is_shared)


cdef bint have_common_input(Value a, Value b) noexcept:
    """Return whether two deferred values of one size both read or compute a value that is not much smaller."""
    cdef bint is_shared = False
    start_traversal()
    mark_graph(a, traversal_mark, 0, &is_shared)
    start_traversal()
    is_shared = False
    mark_graph(b, traversal_mark - 1, a.numel, &is_shared)
    return is_shared


cdef inline Index count_unused_bytes(Value value) noexcept:
    return value.byte_count if value.kind == STORED and value.memory.tensor_count == 0 else 0


cdef void add_graph_size(Value value, GraphSize* size) noexcept:
    cdef int k
    if value.visit_mark == traversal_mark:
        return
    value.visit_mark = traversal_mark
    if not is_inlinable(value):
        size.operand_count += 1
        size.cost += 1
        size.input_bytes += value.byte_count
        size.retained_bytes += count_unused_bytes(value)
        for k in range(value.input_count):
            size.retained_bytes += count_unused_bytes(<Value>value.inputs[k].value)
        return
    size.value_count += 1
    size.cost += <Index>OPERATOR_COSTS[value.op_id] if value.kind == POINTWISE else 0
    for k in range(value.input_count):
        if value.inputs[k].value == NULL:
            size.operand_count += 1
        else:
            add_graph_size(<Value>value.inputs[k].value, size)


cdef GraphSize measure_graph(Value value) noexcept:
    cdef GraphSize size = GraphSize(0, 0, 0, 0, 0)
    start_traversal()
    add_graph_size(value, &size)
    return size
