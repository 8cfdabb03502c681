"""Apply an update rule to many tensors, or compute their total norm, with one launch for each device and dtype.

Nothing here records autograd history.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from ctensor._backend cimport READ, READ_WRITE, WRITE, Backend, Kernel, OperandInfo, get_kernel
from ctensor._core cimport (
    Tensor, allocate_tensor, get_data_address, get_geometry, get_version_counter, is_sparse, make_alias,
    materialize, prepare_data_access, propagate_write,
)
from ctensor._dtype cimport FLOAT32, FLOAT64, FLOATING, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.multi_tensor cimport (
    FIRST_TENSOR_OPERAND, FLAG_OPERAND, MAX_RULE_SCALARS, NormParams, UpdateParams,
)
from ctensor._runtime.copy cimport (
    allocate_as, clone_no_grad, copy_elements, ensure_on_device_no_grad, make_contiguous_no_grad,
)
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.memory_overlap cimport check_no_internal_overlap, check_writable, get_byte_range, may_overlap
from ctensor._runtime.tensor_iterator cimport check_same_device, is_cpu_tensor, is_meta_tensor
from ctensor._shape cimport Geometry, Index, have_same_sizes, have_same_strides, is_dense
from ctensor._thread_state cimport DEVICE_CPU

from typing import Any

from ctensor._runtime.pytorch_objects import raise_not_tensor
from ctensor._spec.update_rules import UPDATE_RULES

cdef Kernel UPDATE = get_kernel("multi_tensor.update"), NORM = get_kernel("multi_tensor.norm")

ctypedef pair[size_t, pair[size_t, Index]] ByteRange  # the first byte, the end, and the index of the operand


@cython.final
cdef class Rule:
    """An UpdateRule's operands, in C fields. A row holds one tensor for each of `names`."""

    cdef int rule_id
    cdef tuple names, scalar_names
    cdef Index first_state, tensor_count, row_length

    def __cinit__(self, rule_id: int):
        spec = UPDATE_RULES[rule_id]
        self.rule_id, self.scalar_names = rule_id, spec.scalars
        self.names = spec.tensors + spec.state + ("step",) * spec.counts_steps
        self.first_state, self.tensor_count = len(spec.tensors), len(spec.tensors + spec.state)
        self.row_length = len(self.names)

    cdef inline bint is_written(self, Index column) noexcept:
        return column == 0 or column >= self.first_state


cdef dict RULES = {spec.name: Rule(rule_id) for rule_id, spec in enumerate(UPDATE_RULES)}


@cython.final
cdef class OperandArray:
    """Uninitialized operands, and the number of real elements in each row of them."""

    cdef OperandInfo* operands
    cdef vector[Index] numels

    def __cinit__(self, operand_count: Index):
        self.operands = <OperandInfo*>PyMem_Malloc(operand_count * sizeof(OperandInfo))
        if self.operands == NULL:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.operands)


cdef inline Tensor require_tensor(str name, object value):
    if not isinstance(value, Tensor):
        raise_not_tensor(name, name, value)
    return <Tensor>value


cdef inline Tensor make_operand(str name, object value):
    """Return an alias of the tensor `value`, whose geometry and storage no other thread can replace."""
    cdef Tensor tensor = require_tensor(name, value)
    if tensor.storage.data == NULL and tensor.storage.block is not None and is_sparse(tensor):
        raise NotImplementedError(f"{name} must have the strided layout, but got sparse_coo")
    materialize(tensor.storage, READ)  # overlap is detected from addresses
    return make_alias(tensor)


cdef inline bint has_dense_layout(Tensor tensor) noexcept:
    cdef Geometry geometry
    if tensor.contiguous:
        return True
    get_geometry(tensor, &geometry)
    return is_dense(&geometry)


cdef inline bint has_layout(Tensor tensor, Tensor like) noexcept:
    return tensor.contiguous and like.contiguous or have_same_strides(like.ndim, like.sizes, tensor.strides,
                                                                      like.strides)


cdef inline Index count_real_elements(Tensor tensor) noexcept:
    return tensor.numel << tensor.dtype.is_complex


cdef inline int check_floating(str name, Tensor tensor) except -1:
    if tensor.dtype.category < FLOATING:
        raise RuntimeError(f"{name} must have a floating-point or complex dtype, but got {tensor.dtype}")
    return check_arithmetic_dtype(tensor.dtype.id)


cdef list get_batch(list batches, Tensor tensor):
    """Return the list in `batches` whose first tensor has the device and dtype of `tensor`, or append an empty one."""
    cdef list batch
    for batch in batches:
        if (<Tensor>batch[0]).dtype is tensor.dtype and (<Tensor>batch[0]).storage.backend is tensor.storage.backend:
            return batch
    batches.append([])
    return batches[-1]


cdef bint check_row(Rule rule, list operands, Index start) except -1:
    """Check the row that begins at `start`, and return whether its tensors are dense with equal strides."""
    cdef Tensor tensor, first = operands[start]
    cdef DType dtype
    cdef Index column
    cdef bint is_uniform = has_dense_layout(first)
    check_floating(rule.names[0], first)
    for column in range(rule.tensor_count):
        tensor = operands[start + column]
        dtype = first.dtype if column < rule.first_state else get_dtype(first.dtype.compute_id)
        if tensor.dtype is not dtype or tensor.ndim != first.ndim or not have_same_sizes(
                first.ndim, first.sizes, tensor.sizes):
            raise RuntimeError(f"{rule.names[column]} must have dtype {dtype} and shape {list(first.shape)}, "
                               f"but got {tensor.dtype} and {list(tensor.shape)}")
        check_same_device(first, tensor)
        if rule.is_written(column):
            check_writable(tensor)
            check_no_internal_overlap(tensor)
        is_uniform &= has_layout(tensor, first)
    if rule.row_length > rule.tensor_count:
        tensor = operands[start + rule.tensor_count]
        if not is_valid_step(tensor, first, False):
            raise RuntimeError(f"step must be one number on the CPU, or one float32 on {first.device}, "
                               f"but got {tensor.numel} of {tensor.dtype} on {tensor.device}")
        check_writable(tensor)
    return is_uniform


cdef inline bint is_valid_step(Tensor step, Tensor param, bint requires_device) noexcept:
    if is_cpu_tensor(step):
        return step.numel == 1 and (is_cpu_tensor(param) or not requires_device)
    return step.numel == 1 and step.dtype.id == FLOAT32 and step.storage.backend is param.storage.backend


cdef int mark_overlapping_rows(Rule rule, list operands, vector[char]& is_separate) except -1:
    """Set `is_separate` for the rows of each cluster of overlapping operands that includes a written one."""
    cdef vector[ByteRange] ranges
    cdef Tensor tensor
    cdef char* first
    cdef char* end
    cdef Index index
    ranges.reserve(len(operands))
    for index in range(len(operands)):
        tensor = operands[index]
        if tensor.numel and not is_meta_tensor(tensor):
            first = get_data_address(tensor)
            end = first + tensor.numel * tensor.dtype.itemsize
            if not tensor.contiguous:
                get_byte_range(tensor, &first, &end)
            ranges.push_back(ByteRange(<size_t>first, pair[size_t, Index](<size_t>end, index)))
    sort(ranges.begin(), ranges.end())
    cdef size_t k, cluster_end, start = 0, stop = 0
    cdef bint has_write
    while start < ranges.size():
        cluster_end, has_write = ranges[start].second.first, False
        while stop < ranges.size() and ranges[stop].first < cluster_end:
            cluster_end = max(cluster_end, ranges[stop].second.first)
            has_write |= rule.is_written(ranges[stop].second.second % rule.row_length)
            stop += 1
        if has_write and stop - start > 1:
            for k in range(start, stop):
                is_separate[ranges[k].second.second // rule.row_length] = True
        start = stop
    return 0


cdef Tensor read_scalar_operand(str name, object value, Backend backend, double* number):
    """Return `value` as a tensor on `backend` if it is on a GPU and so is the kernel. Otherwise store its number."""
    cdef Tensor tensor
    number[0] = 0
    if not isinstance(value, Tensor):
        number[0] = value
        return None
    tensor = make_operand(name, value)
    if tensor.numel != 1:
        raise ValueError(f"{name} must be a number or a tensor with one element, but got shape {list(tensor.shape)}")
    if backend.device_type == DEVICE_CPU or is_cpu_tensor(tensor):
        number[0] = float(tensor)
        return None
    if tensor.dtype.id != FLOAT64:
        tensor = make_contiguous_no_grad(tensor, get_dtype(FLOAT32))
    return ensure_on_device_no_grad(tensor, backend)


cdef double increment_cpu_step(Tensor step) except? -1:
    cdef float* count
    if step.dtype.id != FLOAT32:
        return float(step.add_(1))
    count = <float*>prepare_data_access(step)
    count[0] += 1
    return count[0]


cdef int launch_rows(Rule rule, list rows, dict scalars, Tensor flag) except -1:
    """Count a step in each of the concatenated `rows`, and update them. They meet the conditions of UpdateParams."""
    cdef Tensor tensor, first = rows[0]
    cdef Backend backend = first.storage.backend
    cdef OperandArray array = OperandArray.__new__(OperandArray, FIRST_TENSOR_OPERAND + len(rows))
    cdef OperandInfo* operand = array.operands + <int>FIRST_TENSOR_OPERAND
    cdef UpdateParams params
    cdef vector[double] steps
    cdef Index index, row_index, column
    cdef list scalar_tensors = [], device_steps = []
    for index in range(MAX_RULE_SCALARS):
        tensor = None
        if index < len(rule.scalar_names):
            name = rule.scalar_names[index]
            tensor = read_scalar_operand(name, scalars[name], backend, &params.scalars[index])
            scalar_tensors.append(tensor)
        set_operand(&array.operands[index], tensor, READ)
    set_operand(&array.operands[<int>FLAG_OPERAND], flag, READ_WRITE)
    params.rule_id, params.dtype_id = rule.rule_id, first.dtype.real.id
    params.row_count, params.row_length = len(rows) // rule.row_length, rule.row_length
    steps.resize(params.row_count)
    for row_index in range(params.row_count):
        array.numels.push_back(count_real_elements(rows[row_index * rule.row_length]))
        for column in range(rule.row_length):
            tensor = rows[row_index * rule.row_length + column]
            if column == rule.tensor_count and is_cpu_tensor(tensor):
                steps[row_index], tensor = increment_cpu_step(tensor), None
            elif column == rule.tensor_count:
                device_steps.append(tensor)
            set_operand(operand, tensor, READ_WRITE if rule.is_written(column) else READ)
            operand += 1
    if device_steps:
        launch_rows(RULES["count_step"], device_steps, scalars, None)
    params.numels, params.steps = array.numels.data(), steps.data()
    return launch(UPDATE, backend, array.operands, FIRST_TENSOR_OPERAND + len(rows), &params)


cdef int launch_separate_row(Rule rule, list row, dict scalars, Tensor flag) except -1:
    """Update one row, through copies of the tensors that have another layout or overlap an earlier one."""
    cdef list buffers = list(row)
    cdef Index column, other
    cdef bint needs_copy
    if not has_dense_layout(row[0]):
        buffers[0] = clone_no_grad(row[0], (<Tensor>row[0]).dtype)
    for column in range(1, rule.tensor_count):
        needs_copy = not has_layout(row[column], buffers[0])
        for other in range(column):
            needs_copy |= may_overlap(row[column], buffers[other])
        if needs_copy:
            buffers[column] = allocate_as(buffers[0], (<Tensor>row[column]).dtype, None)
            copy_elements(buffers[column], row[column])
    launch_rows(rule, buffers, scalars, flag)
    for column in range(rule.tensor_count):
        if rule.is_written(column) and buffers[column] is not row[column]:
            copy_elements(row[column], buffers[column])
    return 0


def apply_rule(name: str, rows: list, scalars: dict, flag: Tensor | None = None) -> None:
    """Apply the rule `name` of `_spec.update_rules` in place. `rows` concatenates the operands of each update.

    `scalars` has numbers or one-element tensors. A step count on the CPU advances even if the rule is skipped. `flag`
    receives the result of `checks_finite`. Rows that share memory are updated one after another, in order.
    """
    cdef Rule rule = RULES[name]
    cdef Index index, start, column, length = rule.row_length
    cdef list batch, batches = []
    cdef list operands = [make_operand(rule.names[index % length], rows[index]) for index in range(len(rows))]
    cdef vector[char] is_separate
    for index in range(len(operands) // length):
        is_separate.push_back(not check_row(rule, operands, index * length))
    mark_overlapping_rows(rule, operands, is_separate)
    for index in range(len(operands) // length):
        start = index * length
        batch = None if is_separate[index] else get_batch(batches, operands[start])
        for column in range(length):
            get_version_counter(operands[start + column])[0] += rule.is_written(column)
            if batch is not None:
                batch.append(operands[start + column])
    for batch in batches:
        launch_rows(rule, batch, scalars, flag)
    for index in range(len(operands) // length):
        if is_separate[index]:
            launch_separate_row(rule, operands[index * length:(index + 1) * length], scalars, flag)
    for index in range(len(operands)):
        if (<Tensor>operands[index]).storage.conjugates is not None and rule.is_written(index % length):
            propagate_write(<Tensor>operands[index])


def collect_rows(name: str, params: Any, state: Any, steps_on_device: bool) -> tuple[list, list]:
    """Return the rows of the optimizer rule `name` for the `params` that have a gradient, and those that are not ready.

    A parameter is not ready if its gradient is sparse, or if its entry in `state` lacks a tensor, has one of another
    dtype than the parameter's compute dtype, or with `steps_on_device` has its step count on another device.
    """
    cdef Rule rule = RULES[name]
    cdef list rows = [], pending_params = []
    cdef Tensor param, tensor
    cdef Index column, start
    cdef bint is_ready
    for value in params:
        param = require_tensor("param", value)
        if param.gradient is None:
            continue
        start, is_ready = len(rows), not is_sparse(param.gradient)
        rows.append(param)
        rows.append(param.gradient)
        param_state = state[param] if is_ready and rule.row_length > 2 else None
        for column in range(2, rule.row_length if is_ready else 0):
            value = param_state.get(rule.names[column])
            if not isinstance(value, Tensor):
                is_ready = False
                break
            tensor = <Tensor>value
            if column < rule.tensor_count:
                is_ready &= tensor.dtype.id == param.dtype.compute_id and not is_sparse(tensor)
            else:
                is_ready &= is_valid_step(tensor, param, steps_on_device)
            rows.append(tensor)
        if not is_ready:
            del rows[start:]
            pending_params.append(param)
    return rows, pending_params


def collect_grads(params: Any) -> list:
    """Return the gradients of those `params` that have one."""
    return [grad for param in params if (grad := require_tensor("param", param).gradient) is not None]


def clear_grads(params: Any) -> None:
    """Set the `grad` of each of `params` to None."""
    for param in params:
        require_tensor("param", param).gradient = None


cdef Tensor launch_norm(list tensors, double order, int result_dtype_id):
    """Return the norm of `tensors`, which are dense and have one device and dtype."""
    cdef Tensor tensor = tensors[0]
    cdef OperandArray array = OperandArray.__new__(OperandArray, 1 + len(tensors))
    cdef Geometry geometry
    geometry.ndim = 0
    cdef Tensor result = allocate_tensor(get_dtype(result_dtype_id), &geometry, tensor.storage.backend)
    set_operand(array.operands, result, WRITE)
    for tensor in tensors:
        array.numels.push_back(count_real_elements(tensor))
        set_operand(array.operands + array.numels.size(), tensor, READ)
    cdef NormParams params = NormParams(tensor.dtype.real.id, len(tensors), array.numels.data(), order)
    launch(NORM, result.storage.backend, array.operands, 1 + len(tensors), &params)
    return result


def compute_total_norm(tensors: list, order: float) -> Tensor:
    """Return the norm of all elements of `tensors`, on the first one's device, as float64 if any is and else float32.

    `tensors` must not be empty, and `order` must not be 0.
    """
    cdef list batch, batches = []
    cdef Tensor tensor
    cdef int result_dtype_id = FLOAT32
    for value in tensors:
        tensor = make_operand("each of tensors", value)
        check_floating("each of tensors", tensor)
        if tensor.dtype.is_complex and order != 2:
            tensor = tensor.abs()
        if not has_dense_layout(tensor):
            tensor = clone_no_grad(tensor, tensor.dtype)
        if tensor.dtype.real.id == FLOAT64:
            result_dtype_id = FLOAT64
        if tensor.numel:
            get_batch(batches, tensor).append(tensor)
    if not batches:
        return make_alias(tensors[0]).new_zeros((), dtype=get_dtype(result_dtype_id))
    cdef Backend backend = (<Tensor>tensors[0]).storage.backend
    if len(batches) > 1:
        batches = [[ensure_on_device_no_grad(launch_norm(batch, order, FLOAT64), backend) for batch in batches]]
    return ensure_on_device_no_grad(launch_norm(batches[0], order, result_dtype_id), backend)
