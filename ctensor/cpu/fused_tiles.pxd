cimport cython
from libc.stdint cimport uint64_t
from libcpp.vector cimport vector

from ctensor._kernels.fused cimport MAX_FUSED_DIMS, MAX_FUSED_OPERANDS
from ctensor._shape cimport Index

cdef enum:  # the shape of a value in a tile: a bit for each of dimensions 0 and 1 in which it varies
    UNIFORM = 0
    ROW = 1
    COLUMN = 2
    FULL = 3

cdef enum:  # an operand's layout is its shape and these flags
    IS_CONTIGUOUS = 4  # along its first varying dimension
    IS_DENSE = 8  # each row follows the previous one; set only if rows are not long
    IS_ALIASED = 16  # an output and an input that overlap
    IS_NONTEMPORAL = 32
    IS_EXACT = 64  # a float32 scalar that the program's only 16-bit floating-point dtype represents exactly
    IS_COLUMN_REDUCTION = 128  # the result of a reduction along dimension 1, but not along dimension 0

cdef enum:  # a loop runs once for a tile, and operands are made dense for it, unless rows are long enough
    SHORT_ROWS = 0
    MEDIUM_ROWS = 1  # long enough for a generated function
    LONG_ROWS = 2

cdef enum:
    STEP_LOOP = 0
    STEP_CAST = 1
    STEP_GENERATED = 2
    STEP_COPY = 3
    STEP_FILL = 4  # repeat a uniform value over the capacity of a buffer, which then serves tiles of any size
    STEP_NONTEMPORAL = 5
    STEP_CONSTANT = 6

cdef enum:  # a step's dependencies have these bits, and one for each operand
    FIRST_TILE_BIT = 62
    EVERY_TILE_BIT = 63

ctypedef void (*GeneratedFunction)(Index width, Index height, char* const* data, const Index* pitches) noexcept nogil

cdef struct Slot:
    int operand, shape, dtype_id
    Index itemsize, offset

cdef struct Step:
    int kind, code, shape, slot_count
    uint64_t dependencies
    const void* function
    const Slot* slots

cdef struct LoopNest:
    # It has at least two dimensions, and tiles span the first two.
    int ndim, operand_count
    Index sizes[<int>MAX_FUSED_DIMS]
    char* data[<int>MAX_FUSED_OPERANDS]
    int dtype_ids[<int>MAX_FUSED_OPERANDS]
    Index strides[<int>MAX_FUSED_OPERANDS][<int>MAX_FUSED_DIMS]

cdef struct Evaluation:
    # What all threads share during one launch.
    LoopNest nest
    const Step* steps
    GeneratedFunction column_sum  # or NULL
    int step_count
    uint64_t launch_id
    Index capacity  # the maximum number of elements in a tile
    Index uniform_bytes, buffer_bytes
    Index workspace_bytes  # further scratch memory for each thread
    bint is_out_of_memory

cdef struct TileState:
    # One thread's scratch memory, and the tile for which its buffers were computed.
    uint64_t launch_id, changed_mask
    Index width, height
    bint sums_columns  # whether the last step is replaced by `column_sum`, which writes one row to operand 0
    char* uniforms
    char* buffers
    char* workspace
    char* data[<int>MAX_FUSED_OPERANDS]

cdef struct Rectangle:
    # A part of dimensions 0 and 1, of any size.
    Index width, height
    char* data[<int>MAX_FUSED_OPERANDS]
    Index pitches[<int>MAX_FUSED_OPERANDS]


@cython.final
cdef class NativeSchedule:
    cdef vector[Step] steps
    cdef vector[Slot] slots
    cdef Index uniform_bytes, bytes_per_element
    cdef GeneratedFunction column_sum
    cdef readonly bint is_compiled


cdef void init_evaluation(Evaluation* evaluation, NativeSchedule schedule, Index min_capacity,
                          Index max_capacity) noexcept
cdef TileState* get_tile_state(Evaluation* evaluation) noexcept nogil
cdef void evaluate_rectangle(const Evaluation* evaluation, TileState* state, const Rectangle* rectangle) noexcept nogil


cdef inline void locate_rectangle(Rectangle* rectangle, const LoopNest* nest, const Index* indices) noexcept nogil:
    cdef char* data
    cdef int k, d
    for k in range(nest.operand_count):
        data = nest.data[k] + indices[0] * nest.strides[k][0] + indices[1] * nest.strides[k][1]
        for d in range(2, nest.ndim):
            data += indices[d] * nest.strides[k][d]
        rectangle.data[k], rectangle.pitches[k] = data, nest.strides[k][1]
