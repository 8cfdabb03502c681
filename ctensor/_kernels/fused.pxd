"""A chain of pointwise operators and casts, and the reduction that ends it, as one kernel.

fused.fused evaluates a program at each point of a loop nest, in which dimension 0 is innermost and no size is 0. The
operands are the outputs, and then the inputs, with byte strides that may be 0 or, in an input, negative. An input is
either disjoint from every output, or overlaps one fully. On a GPU, an operand with `is_cpu` is a single scalar.

With a reduction, operand 0 has stride 0 along the reduced dimensions, as in reduce.pxd. It receives the finalized
result in its own dtype. Every other output has the dtype of its value, and a distinct element for each point.

The bits of a result depend neither on the number of threads, nor on whether a compiled kernel is ready.
"""

from libc.stdint cimport int16_t, uint8_t

from ctensor._kernels.epilogue cimport Epilogue
from ctensor._shape cimport Index

cdef enum:
    MAX_FUSED_DIMS = 8
    MAX_FUSED_OPERANDS = 48  # outputs, tensors and scalars
    MAX_FUSED_OUTPUTS = 8
    MAX_INSTRUCTIONS = 192

cdef enum:  # an opcode that is not negative is an index into POINTWISE
    OPCODE_LOAD = -1  # the element of the operand `arguments[0]`, whose dtype is `dtype_id`
    OPCODE_CAST = -2  # the value `arguments[0]`, converted as copy.copy does

cdef struct Instruction:
    # Instruction i defines value i, from earlier values. The arguments of a pointwise operator have one dtype, apart
    # from a `condition`, which is bool. That is a compute dtype, so never float16 or bfloat16. No dtype is float8.
    int16_t opcode
    uint8_t dtype_id  # of the value
    uint8_t argument_count
    uint8_t arguments[4]  # unused ones are 0

cdef struct FusedProgram:
    # What code is generated from. It has no sizes and no scalar values, and unused fields are 0, so that its bytes, up
    # to the last instruction, are a cache key.
    int16_t reduction_id  # of a "reduce" algorithm in REDUCTIONS, or -1. Its compute dtype is that of `results[0]`.
    uint8_t output_count, input_count
    int instruction_count
    uint8_t results[<int>MAX_FUSED_OUTPUTS]  # the value that each output receives
    Instruction instructions[<int>MAX_INSTRUCTIONS]

# Launch the kernel that writes an input of the program, and have it apply `epilogue`.
ctypedef int (*ProducerFunction)(void* context, const Epilogue* epilogue) except -1

cdef struct FusedParams:
    const FusedProgram* program
    int ndim
    Index sizes[<int>MAX_FUSED_DIMS]
    double divisor  # of the reduction
    # On the CPU only, and otherwise NULL. The kernel then calls `producer` once, and runs the program as its epilogue.
    # There is no reduction, and the dimensions are in the memory order of the producer's result, so the n-th point of
    # the loop nest is the n-th element of that result.
    ProducerFunction producer
    void* producer_context

cdef inline Index get_program_size(const FusedProgram* program) noexcept nogil:
    return <char*>&program.instructions[program.instruction_count] - <char*>program
