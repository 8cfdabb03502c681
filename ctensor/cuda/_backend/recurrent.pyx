"""Launch the time steps of a recurrent layer: one matrix product and one kernel each, or two with a projection."""

from ctensor._backend cimport Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport itemsizes
from ctensor._kernels.matmul cimport GemmShape, MatmulParams
from ctensor._kernels.recurrent cimport (
    AUXILIARY, BIAS_HH, CELL, GATES, GRAD_HIDDEN_TERMS, GRAD_INPUT_TERMS, GRAD_PROJECTED, HIDDEN, PREVIOUS_HIDDEN,
    RECURRENT_OPERAND_COUNT, SEQUENCE, UNPROJECTED, WEIGHT_HH, WEIGHT_HR, RecurrentParams, RowRange, get_batch_size,
    get_operand_pitch, get_step_rows,
)
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.dot_products cimport try_dot_products
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block
from ctensor.cuda._driver.driver cimport Context
from ctensor.cuda._jit.launcher cimport DeviceKernel, make_loop_config
from ctensor.cuda._libraries.cublas cimport try_gemm

import re

from ctensor._spec.recurrent_cells import CELLS, parse_assignments
from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "recurrent.cu":
    cdef struct RecurrentStepArgs:
        const void* hidden_terms
        const void* bias_hh
        void* gates
        void* sequence
        void* hidden
        void* cell
        void* previous_hidden
        void* auxiliary
        void* grad_input_terms
        void* grad_hidden_terms
        void* unprojected
        void* grad_projected
        void* next_operand
        Index row_count, width, sequence_pitch
        bint is_saving

cdef struct Direction:
    const RecurrentParams* params
    const OperandInfo* operands
    char* hidden_terms  # scratch, with a row for each sequence
    char* unprojected  # likewise
    # With weights of reduced precision, the products read these copies of their left operands. Otherwise they are NULL.
    char* rounded_hidden  # as wide as the hidden state
    char* rounded_terms  # as wide as the gates
    int dtype_id, weight_dtype_id

# The variables that recurrent.cu declares, since it reads them.
_RESULT_PATTERN = re.compile(r"\w+\d|output|cell|auxiliary|grad_previous_\w+")


def _generate_statements(source: str) -> str:
    statements = [
        f"{'' if _RESULT_PATTERN.fullmatch(variable) else 'const T '}{variable} = {expression};"
        for variable, expression in parse_assignments(source)
    ]
    return re.sub(r"([a-z])(\d)", r"\1[\2]", " ".join(statements))


def _generate_cell_definitions(values: dict[str, int]) -> list[str]:
    spec = CELLS[values["CELL_ID"]]
    return [
        f"constexpr int GATE_COUNT = {spec.gate_count};",
        f"constexpr bool HAS_CELL_STATE = {spec.has_cell_state:d}, IS_INTERPOLATING = {spec.is_interpolating:d};",
        "#undef CT_FORWARD_EQUATIONS",
        "#undef CT_BACKWARD_EQUATIONS",
        f"#define CT_FORWARD_EQUATIONS {_generate_statements(spec.forward)}",
        f"#define CT_BACKWARD_EQUATIONS {_generate_statements(spec.backward)}",
    ]


TEMPLATE = KernelTemplate(
    "recurrent.cu", "T Weight", "CELL_ID", generate_definitions=_generate_cell_definitions, fuse_multiply_add=True
)
cdef DeviceKernel ROUND_INITIAL_HIDDEN = DeviceKernel(TEMPLATE, "round_initial_hidden")
cdef DeviceKernel RUN_CELLS = DeviceKernel(TEMPLATE, "run_cells")
cdef DeviceKernel DIFFERENTIATE_CELLS = DeviceKernel(TEMPLATE, "differentiate_cells")
cdef DeviceKernel STORE_PROJECTION = DeviceKernel(TEMPLATE, "store_projection")
cdef DeviceKernel SUM_PROJECTION_GRAD = DeviceKernel(TEMPLATE, "sum_projection_grad")


cdef int multiply_by_weight(Context context, const Direction* direction, void* out, const void* left,
                            const void* rounded_left, int weight, bint transposes, Index row_count,
                            double beta) except -1:
    """Compute out = left @ weight + beta * out, for contiguous matrices. `weight` is the index of an operand."""
    cdef const RecurrentParams* params = direction.params
    cdef TensorIterator batch
    cdef Index itemsize = itemsizes[direction.weight_dtype_id], width = get_operand_pitch(params, weight)
    cdef Index height = params.gate_count * params.hidden_size if weight == WEIGHT_HH else params.output_size
    cdef GemmShape shape
    cdef int k
    shape.m, shape.n, shape.k = row_count, height if transposes else width, width if transposes else height
    shape.left[:] = [shape.k * itemsize, itemsize]
    shape.right[transposes], shape.right[not transposes] = width * itemsize, itemsize
    if width == 1:  # either way, the weight is a contiguous vector
        shape.right[:] = [shape.n * itemsize, itemsize]
    shape.addend[:] = [shape.n * itemsizes[direction.dtype_id], itemsizes[direction.dtype_id]]
    batch.ndim, batch.operand_count, batch.sizes[0] = 1, 4, 1
    for k in range(4):
        batch.operands[k].dtype_id = direction.weight_dtype_id if k in (1, 2) else direction.dtype_id
        batch.operands[k].strides[0] = 0
    batch.operands[0].data = batch.operands[3].data = <char*>out
    batch.operands[1].data = <char*>(left if rounded_left == NULL else rounded_left)
    batch.operands[2].data = direction.operands[weight].data
    cdef MatmulParams matmul = MatmulParams(&batch, &shape, 1, beta, False, NULL)
    if not (try_dot_products(context, &matmul) or try_gemm(context, &matmul)):
        raise RuntimeError("the weights must be aligned to the size of their elements")
    return 0


cdef inline char* get_rows(const Direction* direction, int operand, Index start) noexcept:
    cdef char* data = direction.operands[operand].data
    if data == NULL:
        return NULL
    return data + start * get_operand_pitch(direction.params, operand) * itemsizes[direction.dtype_id]


cdef RecurrentStepArgs make_step_args(const Direction* direction, RowRange rows) noexcept:
    return RecurrentStepArgs(
        direction.hidden_terms, get_rows(direction, BIAS_HH, 0), get_rows(direction, GATES, rows.start),
        get_rows(direction, SEQUENCE, rows.start), get_rows(direction, HIDDEN, 0), get_rows(direction, CELL, 0),
        get_rows(direction, PREVIOUS_HIDDEN, rows.start), get_rows(direction, AUXILIARY, rows.start),
        get_rows(direction, GRAD_INPUT_TERMS, rows.start), get_rows(direction, GRAD_HIDDEN_TERMS, rows.start),
        get_rows(direction, UNPROJECTED, rows.start), get_rows(direction, GRAD_PROJECTED, rows.start),
        direction.rounded_hidden, rows.count, direction.params.output_size,
        get_operand_pitch(direction.params, SEQUENCE), get_rows(direction, PREVIOUS_HIDDEN, 0) != NULL,
    )


cdef int launch_step_kernel(DeviceKernel kernel, Context context, const Direction* direction,
                            RecurrentStepArgs* args) except -1:
    return kernel.launch(context, [direction.dtype_id, direction.weight_dtype_id, direction.params.cell_id],
                         make_loop_config(args.row_count * args.width), args)


cdef int run_forward_step(Context context, const Direction* direction, RowRange rows) except -1:
    cdef RecurrentStepArgs args = make_step_args(direction, rows), cell_args = args
    multiply_by_weight(context, direction, direction.hidden_terms, args.hidden, direction.rounded_hidden, WEIGHT_HH,
                       True, rows.count, 0)
    if direction.operands[<int>WEIGHT_HR].data == NULL:
        return launch_step_kernel(RUN_CELLS, context, direction, &args)
    cell_args.sequence = direction.unprojected
    cell_args.hidden = NULL
    cell_args.next_operand = direction.rounded_terms
    cell_args.width = cell_args.sequence_pitch = direction.params.hidden_size
    launch_step_kernel(RUN_CELLS, context, direction, &cell_args)
    multiply_by_weight(context, direction, direction.hidden_terms, direction.unprojected, direction.rounded_terms,
                       WEIGHT_HR, True, rows.count, 0)
    return launch_step_kernel(STORE_PROJECTION, context, direction, &args)


cdef int run_backward_step(Context context, const Direction* direction, RowRange rows, bint is_last) except -1:
    cdef RecurrentStepArgs args = make_step_args(direction, rows)
    if direction.operands[<int>WEIGHT_HR].data != NULL:
        launch_step_kernel(SUM_PROJECTION_GRAD, context, direction, &args)
        multiply_by_weight(context, direction, direction.unprojected, args.grad_projected, direction.rounded_hidden,
                           WEIGHT_HR, False, rows.count, 0)
        args.hidden, args.sequence, args.width = direction.unprojected, NULL, direction.params.hidden_size
    args.next_operand = direction.rounded_terms
    launch_step_kernel(DIFFERENTIATE_CELLS, context, direction, &args)
    if is_last and not direction.params.needs_hidden_grad:
        return 0
    return multiply_by_weight(context, direction, get_rows(direction, HIDDEN, 0), args.grad_hidden_terms,
                              direction.rounded_terms, WEIGHT_HH, False, rows.count, direction.params.is_interpolating)


cdef int run_layer(Context context, const OperandInfo* operands, const RecurrentParams* params,
                   bint is_backward) except -1:
    cdef int i, dtype_id = operands[<int>GATES].dtype_id
    cdef Index step, column_bytes = get_batch_size(params) * itemsizes[dtype_id]
    # A projection's result also passes through `hidden_terms`.
    cdef DeviceBlock hidden_terms = allocate_device_block(
        context, max(params.gate_count * params.hidden_size, params.output_size) * column_bytes)
    cdef DeviceBlock unprojected = allocate_device_block(context, params.hidden_size * column_bytes)
    cdef DeviceBlock rounded_hidden, rounded_terms
    cdef Direction direction = Direction(params, operands, hidden_terms.data, unprojected.data, NULL, NULL, dtype_id,
                                         operands[<int>WEIGHT_HH].dtype_id)
    cdef RecurrentStepArgs args
    if direction.weight_dtype_id != dtype_id:
        column_bytes = get_batch_size(params) * itemsizes[direction.weight_dtype_id]
        rounded_hidden = allocate_device_block(context, params.output_size * column_bytes)
        rounded_terms = allocate_device_block(context, params.gate_count * params.hidden_size * column_bytes)
        direction.rounded_hidden, direction.rounded_terms = rounded_hidden.data, rounded_terms.data
    for i in range(params.direction_count):
        direction.operands = operands + i * RECURRENT_OPERAND_COUNT
        if direction.rounded_hidden != NULL and not is_backward:
            args = make_step_args(&direction, RowRange(0, get_batch_size(params)))
            launch_step_kernel(ROUND_INITIAL_HIDDEN, context, &direction, &args)
        for step in range(params.step_count):
            if is_backward:
                run_backward_step(context, &direction, get_step_rows(params, i, step, True),
                                  step == params.step_count - 1)
            else:
                run_forward_step(context, &direction, get_step_rows(params, i, step, False))
    return 0


cdef int launch_forward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_layer(get_context(backend), operands, <RecurrentParams*>parameters, False)


cdef int launch_backward(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_layer(get_context(backend), operands, <RecurrentParams*>parameters, True)


register_kernel("recurrent.forward", DEVICE_CUDA, launch_forward)
register_kernel("recurrent.backward", DEVICE_CUDA, launch_backward)
