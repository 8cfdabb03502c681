"""Check the operands of one recurrent layer, and launch its kernels. Nothing here records a gradient."""

cimport cython
from libcpp.vector cimport vector

from ctensor._backend cimport READ, READ_WRITE, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_tensor, get_geometry, new_tensor
from ctensor._dtype cimport FLOAT32, FLOAT64, DType, get_dtype
from ctensor._kernels.recurrent cimport (
    CELL, GATES, GRAD_INPUT_TERMS, HIDDEN, RECURRENT_OPERAND_COUNT, SEQUENCE, RecurrentParams,
)
from ctensor._ops.matmul.gemm cimport TRANSPOSE_RIGHT, UNROUNDED, run_gemm
from ctensor._ops.nn.operands cimport make_flat_operand
from ctensor._ops.shape.views cimport narrow_tensor
from ctensor._runtime.autograd_graph cimport should_record_grad
from ctensor._runtime.copy cimport clone_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.tensor_iterator cimport check_same_device, is_cpu_tensor
from ctensor._shape cimport Geometry, Index, as_list, have_same_sizes, set_contiguous_strides

from typing import Any

from ctensor._layout import contiguous_format
from ctensor._spec.recurrent_cells import CELLS

cdef Kernel FORWARD = get_kernel("recurrent.forward"), BACKWARD = get_kernel("recurrent.backward")

cdef enum:
    WEIGHT_COUNT = 5  # weight_ih, weight_hh, bias_ih, bias_hh and weight_hr; the last three may be None
    SAVED_COUNT = 3  # gates, previous_hidden and auxiliary
    CHUNK_ELEMENTS = 1 << 20  # of the input's linear terms
    MIN_CHUNK_ROWS = 2048  # each chunk packs the weights again, which costs about as much as 20 rows
    MIN_CHUNK_STEPS = 4


cdef Tensor allocate_resized(Tensor like, DType dtype, Index width):
    """Allocate a contiguous tensor with the shape of `like`, except that the last size is `width`."""
    cdef Geometry geometry
    get_geometry(like, &geometry)
    geometry.sizes[like.ndim - 1] = width
    set_contiguous_strides(&geometry)
    return allocate_tensor(dtype, &geometry, like.storage.backend)


cdef Tensor view_as_matrix(Tensor tensor, DType dtype, Index row_count, Index width):
    cdef Geometry geometry
    tensor = make_flat_operand(tensor, dtype, row_count * width)
    geometry.ndim, geometry.offset = 2, tensor.offset
    geometry.sizes[:2], geometry.strides[:2] = [row_count, width], [width, 1]
    return new_tensor(tensor.storage, dtype, &geometry)


@cython.final
cdef class RecurrentLayer:
    """The validated sizes of one call of a layer, in one or both directions.

    `input` is [steps, batch, features], or [rows, features] with the `batch_sizes` of its steps. The states are
    [directions, batch, size]. A cell has `batch_sizes` (), an input [batch, features] and states [batch, size].
    `weights` has five entries for each direction: weight_ih, weight_hh, bias_ih, bias_hh and weight_hr.

    The results have the compute dtype. With `allows_mixed`, the operands may be any mix of dtypes that compute in it.
    """

    cdef RecurrentParams params
    cdef vector[Index] row_offsets
    cdef Index input_size, batch_size, row_count
    cdef DType dtype
    cdef readonly DType product_dtype  # of the operands of the matrix products, which on a GPU is that of the weights
    cdef readonly object spec
    cdef readonly bint requires_grad
    cdef bint has_auxiliary, allows_mixed, is_cell

    def __init__(self, cell_id: Index, input: Tensor, hidden: Tensor, cell: Tensor | None, weights: list,
                 batch_sizes: Any, allows_mixed: bool):
        cdef RecurrentParams* params = &self.params
        cdef Tensor weight_hh = weights[1], weight_hr = weights[4]
        cdef bint is_cell = batch_sizes == ()
        cdef int i, input_ndim = 3 if batch_sizes is None else 2
        self.spec, self.dtype = CELLS[cell_id], get_dtype(input.dtype.compute_id)
        self.allows_mixed, self.is_cell = allows_mixed, is_cell
        params.cell_id, params.direction_count = cell_id, 1 + (len(weights) > WEIGHT_COUNT)
        params.gate_count, params.is_interpolating = self.spec.gate_count, self.spec.is_interpolating
        if input.ndim != input_ndim:
            raise RuntimeError(f"input must have {input_ndim} dimensions, but got shape {list(input.shape)}")
        if weight_hh is None or weight_hh.ndim != 2:
            raise RuntimeError(f"weight_hh must be a matrix, but got {getattr(weight_hh, 'shape', None)}")
        self.input_size, params.output_size = input.sizes[input.ndim - 1], weight_hh.sizes[1]
        params.hidden_size = params.output_size if weight_hr is None else weight_hh.sizes[0] // params.gate_count
        self.set_row_offsets(input, [input.sizes[0]] if is_cell else batch_sizes)

        cdef Index gate_width = params.gate_count * params.hidden_size
        for i in range(0, WEIGHT_COUNT * params.direction_count, WEIGHT_COUNT):
            self.check_operand("weight_ih", weights[i], input, 2, [gate_width, self.input_size])
            self.check_operand("weight_hh", weights[i + 1], input, 2, [gate_width, params.output_size])
            if weights[i + 2] is not None:
                self.check_operand("bias_ih", weights[i + 2], input, 1, &gate_width)
            if weights[i + 3] is not None:
                self.check_operand("bias_hh", weights[i + 3], input, 1, &gate_width)
            if weight_hr is not None or weights[i + 4] is not None:
                self.check_operand("weight_hr", weights[i + 4], input, 2, [params.output_size, params.hidden_size])
        cdef Index[3] state_sizes = [params.direction_count, self.batch_size, params.output_size]
        self.check_operand("the hidden state", hidden, input, 3 - is_cell, &state_sizes[is_cell])
        self.has_auxiliary, state_sizes[2] = params.is_interpolating, params.hidden_size
        if self.spec.has_cell_state:
            self.check_operand("the cell state", cell, input, 3 - is_cell, &state_sizes[is_cell])
            self.has_auxiliary = True
        for tensor in (input, hidden, cell, *weights):
            self.requires_grad |= tensor is not None and should_record_grad(tensor)
        self.product_dtype = self.dtype
        if not is_cpu_tensor(input) and len({weight.dtype for weight in weights if weight is not None}) == 1:
            self.product_dtype = weight_hh.dtype

    cdef int check_operand(self, str name, Tensor tensor, Tensor input, int ndim, const Index* sizes) except -1:
        if tensor is None:
            raise TypeError(f"{name} must be a tensor, but got None")
        if tensor.ndim != ndim or not have_same_sizes(ndim, tensor.sizes, sizes):
            raise RuntimeError(f"{name} must have shape {as_list(ndim, sizes)}, but got {list(tensor.shape)}")
        if tensor.dtype is not input.dtype and not (self.allows_mixed and tensor.dtype.compute_id == self.dtype.id):
            raise RuntimeError(f"{name} must have the dtype of input, {input.dtype}, but got {tensor.dtype}")
        return check_same_device(input, tensor)

    cdef int set_row_offsets(self, Tensor input, list batch_sizes) except -1:
        cdef Index step, count, step_count = input.sizes[0] if batch_sizes is None else len(batch_sizes)
        if step_count == 0:
            raise RuntimeError("the sequence length must be larger than 0, but got 0")
        cdef Index previous_count = input.sizes[1] if batch_sizes is None else batch_sizes[0]
        self.batch_size, self.row_count = previous_count, 0
        self.row_offsets.resize(step_count + 1)
        for step in range(step_count):
            if batch_sizes is not None:
                count = batch_sizes[step]
                if not min(input.sizes[0], 1) <= count <= min(previous_count, input.sizes[0]):
                    raise RuntimeError(
                        f"batch_sizes must be in [1, {input.sizes[0]}] and must not increase, but got {batch_sizes}"
                    )
                previous_count = count
            self.row_count += previous_count
            self.row_offsets[step + 1] = self.row_count
        if batch_sizes is not None and self.row_count != input.sizes[0]:
            raise RuntimeError(f"batch_sizes must sum to the {input.sizes[0]} rows of input, but got {self.row_count}")
        self.params.step_count = step_count
        self.params.row_offsets[0] = self.params.row_offsets[1] = self.row_offsets.data()
        return 0

    @property
    def batch_sizes(self) -> list:
        return [self.row_offsets[step + 1] - self.row_offsets[step] for step in range(self.params.step_count)]

    cdef int launch_layer(self, Kernel kernel, RecurrentParams params, list tensors) except -1:
        """Launch `kernel` on `tensors`, its operands. The directions share the sequence and the states.

        The gates hold only the rows of the steps in `params`.
        """
        cdef OperandInfo operands[2 * <int>RECURRENT_OPERAND_COUNT]
        cdef int k, operand, count = len(tensors)
        for k in range(count):
            operand = k % RECURRENT_OPERAND_COUNT
            set_operand(&operands[k], tensors[k], (
                READ_WRITE if operand in (HIDDEN, CELL) or (operand == GATES and kernel is FORWARD)
                else READ if operand < (SEQUENCE if kernel is FORWARD else GRAD_INPUT_TERMS) else WRITE
            ))
            if operand == GATES:
                operands[k].byte_offset -= (params.row_offsets[k // RECURRENT_OPERAND_COUNT][0] * params.gate_count
                                            * params.hidden_size * self.dtype.itemsize)
        if params.direction_count == 2:
            k = RECURRENT_OPERAND_COUNT
            operands[k + SEQUENCE].byte_offset += params.output_size * self.dtype.itemsize
            operands[k + HIDDEN].byte_offset += self.batch_size * params.output_size * self.dtype.itemsize
            operands[k + CELL].byte_offset += self.batch_size * params.hidden_size * self.dtype.itemsize
        return launch(kernel, (<Tensor>tensors[<int>GATES]).storage.backend, operands, count, &params)

    cdef Tensor prepare_operand(self, Tensor tensor, Index numel):
        return None if tensor is None else make_flat_operand(tensor, self.dtype, numel)

    cdef Tensor prepare_weight(self, Tensor weight, Index numel):
        if weight is None:
            return None
        is_cpu_operand = is_cpu_tensor(weight) and weight.dtype.compute_id == self.dtype.id
        return make_flat_operand(weight, weight.dtype if is_cpu_operand else self.product_dtype, numel)

    @property
    def can_use_kernel(self) -> bool:
        return (self.dtype.id in (FLOAT32, FLOAT64)
                and min(self.row_count, self.params.hidden_size, self.params.output_size, self.input_size) > 0)

    def run_forward(self, input: Tensor, hidden: Tensor, cell: Tensor | None, weights: list) -> tuple:
        """Return the output, the final states, and for each direction the three tensors that `run_backward` needs.

        If nothing is saved, a long sequence runs chunk by chunk, which bounds the memory of the input's linear terms.
        """
        cdef RecurrentParams params = self.params
        cdef Index hidden_size = params.hidden_size, output_size = params.output_size
        cdef Index gate_width = params.gate_count * hidden_size, chunk, start = 0, chunk_count = 1, first_row
        cdef Tensor bias, previous_hidden = None, auxiliary = None
        cdef DType input_dtype = input.dtype if (<Tensor>weights[0]).dtype is input.dtype else self.product_dtype
        cdef Tensor rows = view_as_matrix(input, input_dtype, self.row_count, self.input_size)
        cdef Tensor output = allocate_resized(input, self.dtype, params.direction_count * output_size)
        cdef list tensors = [], saved = []
        cdef int i
        hidden = clone_no_grad(hidden, self.dtype, contiguous_format)
        cell = None if cell is None else clone_no_grad(cell, self.dtype, contiguous_format)
        for i in range(0, WEIGHT_COUNT * params.direction_count, WEIGHT_COUNT):
            if self.requires_grad:
                previous_hidden = allocate_resized(rows, self.dtype, output_size)
                auxiliary = allocate_resized(rows, self.dtype, hidden_size) if self.has_auxiliary else None
            tensors += [
                self.prepare_weight(weights[i + 1], gate_width * output_size),
                self.prepare_operand(weights[i + 3], gate_width),
                self.prepare_weight(weights[i + 4], output_size * hidden_size),
                output, hidden, cell, None, previous_hidden, auxiliary, None, None, None, None,
            ]
        if not self.requires_grad:
            chunk_count = self.row_count // max(CHUNK_ELEMENTS // gate_width, MIN_CHUNK_ROWS)
            chunk_count = max(min(chunk_count, params.step_count // MIN_CHUNK_STEPS), 1)
        for chunk in range(chunk_count):
            params.step_count = (self.params.step_count - start) // (chunk_count - chunk)
            params.row_offsets[0] = params.row_offsets[1] = &self.row_offsets[start]
            start += params.step_count
            if params.direction_count == 2:
                params.row_offsets[1] = &self.row_offsets[self.params.step_count - start]
            for i in range(params.direction_count):
                first_row, bias = params.row_offsets[i][0], weights[WEIGHT_COUNT * i + 2]
                tensors[RECURRENT_OPERAND_COUNT * i + GATES] = run_gemm(
                    narrow_tensor(rows, 0, first_row, params.row_offsets[i][params.step_count] - first_row),
                    weights[WEIGHT_COUNT * i], TRANSPOSE_RIGHT | UNROUNDED,
                    None if bias is None else make_flat_operand(bias, input_dtype, gate_width))
            self.launch_layer(FORWARD, params, tensors)
        for i in range(GATES, RECURRENT_OPERAND_COUNT * params.direction_count, RECURRENT_OPERAND_COUNT):
            saved += tensors[i:i + SAVED_COUNT]
        return output, hidden, cell, saved

    cdef Tensor copy_state_grad(self, Tensor grad, Tensor like, Index size):
        """Return a copy of `grad` that the kernel may update, or zeros on the device of `like`."""
        if grad is None:
            grad = like.new_zeros((self.params.direction_count, self.batch_size, size)[self.is_cell:])
        else:
            grad = clone_no_grad(grad, self.dtype, contiguous_format)
        return make_flat_operand(grad, self.dtype, self.params.direction_count * self.batch_size * size)

    def run_backward(self, grad_output: Tensor | None, grad_hidden: Tensor | None, grad_cell: Tensor | None,
                     weights: tuple, saved: tuple, can_overwrite_gates: tuple, needs_hidden_grad: bool) -> tuple:
        """Return the gradients of the initial states, and for each direction the last four operands of the kernel."""
        cdef RecurrentParams params = self.params
        cdef Index hidden_size = params.hidden_size, output_size = params.output_size
        cdef Index gate_width = params.gate_count * hidden_size
        cdef Tensor gates, grad_terms, weight_hr
        cdef list tensors = [], results = []
        cdef int i
        params.needs_hidden_grad = needs_hidden_grad
        grad_output = self.prepare_operand(grad_output, self.row_count * params.direction_count * output_size)
        grad_hidden = self.copy_state_grad(grad_hidden, saved[0], output_size)
        grad_cell = self.copy_state_grad(grad_cell, saved[0], hidden_size) if self.spec.has_cell_state else None
        for i in range(params.direction_count):
            gates = view_as_matrix(saved[SAVED_COUNT * i], self.dtype, self.row_count, gate_width)
            weight_hr = self.prepare_weight(weights[WEIGHT_COUNT * i + 4], output_size * hidden_size)
            grad_terms = gates if can_overwrite_gates[i] else allocate_resized(gates, self.dtype, gate_width)
            results.append([
                grad_terms, allocate_resized(gates, self.dtype, gate_width) if params.is_interpolating else grad_terms,
                None if weight_hr is None else allocate_resized(gates, self.dtype, hidden_size),
                None if weight_hr is None else allocate_resized(gates, self.dtype, output_size),
            ])
            tensors += [
                self.prepare_weight(weights[WEIGHT_COUNT * i + 1], gate_width * output_size), None, weight_hr,
                grad_output, grad_hidden, grad_cell, gates,
                self.prepare_operand(saved[SAVED_COUNT * i + 1], self.row_count * output_size),
                self.prepare_operand(saved[SAVED_COUNT * i + 2], self.row_count * hidden_size), *results[i],
            ]
        self.launch_layer(BACKWARD, params, tensors)
        return grad_hidden, grad_cell, results
