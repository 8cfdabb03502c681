"""Translate a plan to the program and the operands of `fused.fused`, and launch it."""

cimport cython
from cpython.object cimport PyObject

from ctensor._backend cimport WRITE, Kernel, get_kernel
from ctensor._dtype cimport BOOL
from ctensor._fusion.plan cimport POINTWISE_OPS, Use
from ctensor._fusion.values cimport NO_OPERATOR, LoopNest, Value, set_input_operand
from ctensor._kernels.epilogue cimport Epilogue
from ctensor._kernels.fused cimport OPCODE_CAST, OPCODE_LOAD, FusedParams, Instruction, get_program_size
from ctensor._runtime.launch cimport launch
from ctensor._runtime.pointwise cimport PointwiseOp
from ctensor._thread_state cimport MODE_PROFILER, get_modes, thread_objects

cdef Kernel FUSED = get_kernel("fused.fused")


cdef int append_instruction(FusedProgram* program, int opcode, int dtype_id, int argument_count,
                            const int* arguments) noexcept:
    cdef Instruction* instruction = &program.instructions[program.instruction_count]
    cdef int k
    instruction.opcode, instruction.dtype_id, instruction.argument_count = opcode, dtype_id, argument_count
    for k in range(argument_count):
        instruction.arguments[k] = arguments[k]
    program.instruction_count += 1
    return program.instruction_count - 1


cdef int emit_cast(FusedProgram* program, int argument, int dtype_id) noexcept:
    cdef const Instruction* instruction
    cdef int i
    if program.instructions[argument].dtype_id == dtype_id:
        return argument
    for i in range(argument + 1, program.instruction_count):
        instruction = &program.instructions[i]
        if (instruction.opcode == OPCODE_CAST and instruction.arguments[0] == argument
                and instruction.dtype_id == dtype_id):
            return i
    return append_instruction(program, OPCODE_CAST, dtype_id, 1, &argument)


cdef int emit_use(FusedKernel kernel, int use_index) except -1:
    """Return the instruction that gives the value of a use. Each operator rounds its result as an eager call does."""
    cdef const Use* use = &kernel.plan.uses[use_index]
    cdef FusedProgram* program = &kernel.program
    cdef int arguments[4]
    cdef int k, result
    cdef PointwiseOp op
    if kernel.use_instructions[use_index] >= 0:
        return kernel.use_instructions[use_index]
    if not use.is_inlined:
        arguments[0] = program.output_count + kernel.inputs.size()
        kernel.inputs.push_back(use.input)
        result = append_instruction(program, OPCODE_LOAD, use.input.dtype_id, 1, arguments)
    elif (<Value>use.input.value).op_id == NO_OPERATOR:
        result = emit_use(kernel, use.input_uses[0])
    else:
        op, compute_dtype_id = POINTWISE_OPS[(<Value>use.input.value).op_id], (<Value>use.input.value).compute_dtype_id
        for k in range(op.arity):
            arguments[k] = emit_cast(
                program, emit_use(kernel, use.input_uses[k]), BOOL if k == op.condition else compute_dtype_id
            )
        result = append_instruction(program, op.id, op.result_dtype_ids[<int>compute_dtype_id], op.arity, arguments)
    kernel.use_instructions[use_index] = emit_cast(program, result, use.input.dtype_id)
    return kernel.use_instructions[use_index]


cdef FusedKernel create_kernel(Plan plan):
    cdef FusedKernel kernel = FusedKernel.__new__(FusedKernel)
    cdef size_t i
    kernel.plan, kernel.results, kernel.end_row = plan, [], get_row_count(plan)
    kernel.program.reduction_id, kernel.program.output_count = plan.reduction_id, plan.outputs.size()
    kernel.use_instructions.assign(plan.uses.size(), -1)
    for i in range(plan.outputs.size()):
        kernel.program.results[i] = emit_use(kernel, plan.outputs[i].use_index)
    kernel.program.input_count = kernel.inputs.size()
    return kernel


cdef int run_product(void* context, const Epilogue* epilogue) except -1:
    return (<FusedKernel>context).plan.product.run((<FusedKernel>context).product_result, epilogue)


cdef void set_operands(FusedKernel kernel, list stages) noexcept:
    cdef Plan plan = kernel.plan
    cdef int ndim = plan.loops.ndim
    cdef OperandInfo* operand = kernel.operands.data()
    cdef FusedKernel stage
    cdef Storage memory
    cdef Input output
    cdef Index missing_bytes
    cdef size_t i
    for i in range(plan.outputs.size()):
        output.dtype_id, output.map = plan.outputs[i].dtype_id, plan.outputs[i].map
        set_input_operand(operand, &output, kernel.results[i], ndim)
        operand.access = WRITE
        operand.byte_offset += 0 if kernel.is_stage else kernel.first_row * operand.strides[ndim - 1]
        operand += 1
    for i in range(kernel.inputs.size()):
        memory, missing_bytes = None, 0
        if kernel.inputs[i].value == <PyObject*>plan.product and kernel.product_result is not None:
            memory = kernel.product_result
        elif kernel.inputs[i].value != NULL:
            memory = (<Value>kernel.inputs[i].value).memory
            for stage in stages:
                if kernel.inputs[i].value == <PyObject*>stage.plan.root and stage.is_stage:
                    memory, missing_bytes = stage.results[0], stage.first_row * get_row_bytes(stage.plan)
        set_input_operand(operand, &kernel.inputs[i], memory, ndim)
        operand.byte_offset += kernel.first_row * operand.strides[ndim - 1] - missing_bytes
        operand += 1


@cython.final
@cython.no_gc
cdef class FusedKernel:
    """A program and its operands."""

    cdef int run(self, list stages) except -1:
        """Compute the rows from `first_row` to `end_row`. Each input is stored, or is in one of `stages`."""
        cdef const LoopNest* loops = &self.plan.loops
        cdef FusedParams params
        cdef int d
        backend = self.plan.root.backend
        params.program, params.ndim, params.divisor = &self.program, loops.ndim, self.plan.divisor
        for d in range(loops.ndim - 1):
            params.sizes[d] = loops.sizes[d]
        params.sizes[loops.ndim - 1] = self.end_row - self.first_row
        params.producer = NULL
        params.producer_context = <void*>self
        if self.product_result is not None:
            params.producer = run_product
        self.operands.resize(self.program.output_count + self.program.input_count)
        set_operands(self, stages)
        if not get_modes(MODE_PROFILER):
            return launch(FUSED, backend, self.operands.data(), self.operands.size(), &params)
        event = thread_objects.profiler.begin_fused_kernel(
            (<char*>&self.program)[:get_program_size(&self.program)],
            None if self.product_result is None else self.plan.product.get_name(),
            backend,
        )
        try:
            return launch(FUSED, backend, self.operands.data(), self.operands.size(), &params)
        finally:
            if event is not None:
                event.end()
