"""Choose the two dimensions that the tiles of a fused kernel span, and classify the operands' layouts in them."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport memcpy

from ctensor._dtype cimport BFLOAT16, FLOAT16, FLOAT32, itemsizes
from ctensor._kernels.fused cimport (
    MAX_FUSED_DIMS, MAX_FUSED_OPERANDS, MAX_INSTRUCTIONS, OPCODE_CAST, OPCODE_LOAD, Instruction, get_program_size,
)
from ctensor._shape cimport abs_index
from ctensor.cpu.allocator cimport allocate_block, free_block
from ctensor.cpu.fused_tiles cimport (
    COLUMN, FULL, IS_ALIASED, IS_COLUMN_REDUCTION, IS_CONTIGUOUS, IS_DENSE, IS_EXACT, IS_NONTEMPORAL, LONG_ROWS,
    MEDIUM_ROWS, ROW, SHORT_ROWS,
)
from ctensor.cpu.kernel_table cimport kernel_table
from ctensor.cpu.tiling cimport NONTEMPORAL_MIN_BYTES, copy_tile, make_tile

cdef enum:
    LONG_ROW_LENGTH = 64
    MIN_PACKED_REUSE = 8  # the number of reads of each element that justifies a contiguous copy of an input
    MIN_PACKED_NUMEL = 4096
    MAX_PACKED_BYTES = 16 << 20


cdef inline Index get_instruction_cost(const FusedProgram* program, const Instruction* instruction) noexcept:
    cdef Index cost = 1
    cdef int dtype_id = instruction.dtype_id
    if instruction.opcode >= 0:
        dtype_id = program.instructions[instruction.arguments[0]].dtype_id
        cost = kernel_table.pointwise[instruction.opcode][dtype_id].cost
    return cost * max(itemsizes[dtype_id] // 4, 1)


cdef void compute_dim_masks(const LoopNest* nest, const FusedProgram* program, unsigned char* masks) noexcept:
    """Set a bit for each dimension in which each value varies."""
    cdef const Instruction* instruction
    cdef int i, k
    for i in range(program.instruction_count):
        instruction = &program.instructions[i]
        masks[i] = 0
        if instruction.opcode == OPCODE_LOAD:
            for k in range(nest.ndim):
                masks[i] |= (nest.strides[instruction.arguments[0]][k] != 0) << k
        else:
            for k in range(1 if instruction.opcode == OPCODE_CAST else instruction.argument_count):
                masks[i] |= masks[instruction.arguments[k]]


cdef inline Index count_distinct_elements(const LoopNest* nest, int k) noexcept:
    cdef Index count = 1
    cdef int d
    for d in range(nest.ndim):
        count *= nest.sizes[d] if nest.strides[k][d] else 1
    return count


cdef inline bint can_pack(const LoopNest* nest, const NestInfo* info, int k, Index element_count) noexcept:
    return (info.numel >= MIN_PACKED_NUMEL and element_count <= info.numel // MIN_PACKED_REUSE
            and element_count <= MAX_PACKED_BYTES // itemsizes[nest.dtype_ids[k]])


cdef double estimate_tile_cost(const LoopNest* nest, const FusedProgram* program, const unsigned char* masks,
                               const double* weights, int first, int second) noexcept:
    """Estimate the cost of one point, with tiles that span the dimensions `first` and `second`."""
    cdef double width = nest.sizes[first], height = nest.sizes[second], fraction
    cdef double cost = 400 / min(width * height, 4096.0) + 0.001 * (MAX_FUSED_DIMS * first + second)
    cdef bint is_short = width < MIN_INNER_LENGTH
    cdef Index step, pitch, itemsize
    cdef int k
    if not is_short:
        cost += (48 if second > (first == 0) else 16) / width  # rows that are far apart defeat the prefetcher
        if program.reduction_id >= 0 and nest.strides[0][first] == 0 and nest.strides[0][second] != 0:
            cost += 32 / width  # each row ends with a reduction across the SIMD lanes
    elif program.reduction_id >= 0 and nest.strides[0][first] == 0 and nest.strides[0][second] != 0:
        cost += 2  # the values are transposed
    for k in range(nest.operand_count):
        step, pitch, itemsize = nest.strides[k][first], nest.strides[k][second], itemsizes[nest.dtype_ids[k]]
        if step != 0 and step != itemsize:
            cost += weights[k] * (2 if abs_index(pitch) == itemsize or abs_index(step) <= 4 * itemsize else 8)
        elif is_short and pitch != 0 and pitch != nest.sizes[first] * step:
            cost += (1 + 8 / width) * (weights[k] if k < program.output_count else 1)
    for k in range(program.instruction_count):
        if program.instructions[k].opcode != OPCODE_LOAD:
            fraction = 1 if masks[k] >> first & 1 else 1 / width
            fraction *= 1 if masks[k] >> second & 1 else 1 / min(height, 8.0)
            cost += 0.3 * fraction * get_instruction_cost(program, &program.instructions[k])
    return cost


cdef void move_dim(LoopNest* nest, int source, int target) noexcept:
    """Move a dimension to a lower index, and keep the order of the others."""
    cdef int d, k
    for d in range(source, target, -1):
        nest.sizes[d - 1], nest.sizes[d] = nest.sizes[d], nest.sizes[d - 1]
        for k in range(nest.operand_count):
            nest.strides[k][d - 1], nest.strides[k][d] = nest.strides[k][d], nest.strides[k][d - 1]


cdef void choose_tile_dims(LoopNest* nest, const NestInfo* info, const FusedProgram* program) noexcept:
    """Move the cheapest pair of dimensions to the front. Tiles of a reduction span a reduced one, if there is one."""
    cdef unsigned char masks[<int>MAX_INSTRUCTIONS]
    cdef double weights[<int>MAX_FUSED_OPERANDS]  # how often a strided access to each operand is paid for
    cdef double cost, best_cost = 1e300
    cdef int k, first, second, best_first = 0, best_second = 1
    cdef Index element_count
    compute_dim_masks(nest, program, masks)
    for k in range(nest.operand_count):
        element_count = count_distinct_elements(nest, k)
        weights[k] = 1
        if k < program.output_count or can_pack(nest, info, k, element_count):
            weights[k] = <double>element_count / info.numel
    for first in range(nest.ndim):
        for second in range(nest.ndim):
            if first != second and not (program.reduction_id >= 0 and nest.strides[0][first]
                                        and nest.strides[0][second]):
                cost = estimate_tile_cost(nest, program, masks, weights, first, second)
                if cost < best_cost:
                    best_cost, best_first, best_second = cost, first, second
    move_dim(nest, best_first, 0)
    move_dim(nest, best_second + (best_second < best_first), 1)


cdef void init_loop_nest(LoopNest* nest, NestInfo* info, const OperandInfo* operands,
                         const FusedParams* params) noexcept:
    """Drop dimensions of size 1, and coalesce the others. Unless there is a producer, also reorder them."""
    cdef const FusedProgram* program = params.program
    cdef bint can_coalesce
    cdef int d, k, ndim = 0
    nest.operand_count, info.numel, info.cost = program.output_count + program.input_count, 1, program.output_count
    for k in range(nest.operand_count):
        nest.data[k], nest.dtype_ids[k] = operands[k].data, operands[k].dtype_id
    for k in range(program.instruction_count):
        info.cost += get_instruction_cost(program, &program.instructions[k])
    for d in range(params.ndim):
        if params.sizes[d] == 1:
            continue
        info.numel *= params.sizes[d]
        can_coalesce = ndim > 0
        for k in range(nest.operand_count):
            nest.strides[k][ndim] = operands[k].strides[d]
            can_coalesce = can_coalesce and nest.strides[k][ndim] == nest.strides[k][ndim - 1] * nest.sizes[ndim - 1]
        if can_coalesce:
            nest.sizes[ndim - 1] *= params.sizes[d]
        else:
            nest.sizes[ndim], ndim = params.sizes[d], ndim + 1
    nest.ndim = ndim
    if ndim > 1 and params.producer == NULL:
        choose_tile_dims(nest, info, program)
    for d in range(ndim, 2):
        nest.ndim, nest.sizes[d] = 2, 1
        for k in range(nest.operand_count):
            nest.strides[k][d] = 0


@cython.final
cdef class PackedInput:
    cdef char* data
    cdef Index nbytes

    def __dealloc__(self):
        if self.data != NULL:
            free_block(self.data, self.nbytes)


cdef void pack_input(const LoopNest* nest, int k, int d, char* out, const Index* out_strides, char* data) noexcept:
    cdef const Index* strides = nest.strides[k]
    cdef Index i, size = nest.sizes[d] if strides[d] else 1
    if d == 1:
        copy_tile(make_tile(out, nest.dtype_ids[k], out_strides[0], out_strides[1]),
                  make_tile(data, nest.dtype_ids[k], strides[0], strides[1]), nest.sizes[0], size)
    else:
        for i in range(size):
            pack_input(nest, k, d - 1, out + i * out_strides[d], out_strides, data + i * strides[d])


cdef list pack_broadcast_inputs(LoopNest* nest, const NestInfo* info, int output_count):
    """Replace each small input that is strided and read many times by a contiguous copy. Return their owners."""
    cdef Index strides[<int>MAX_FUSED_DIMS]
    cdef PackedInput packed
    cdef Index nbytes
    cdef list owners = None
    cdef int k, d
    for k in range(output_count, nest.operand_count):
        nbytes = itemsizes[nest.dtype_ids[k]]
        if nest.strides[k][0] in (0, nbytes) or not can_pack(nest, info, k, count_distinct_elements(nest, k)):
            continue
        for d in range(nest.ndim):
            strides[d] = nbytes if nest.strides[k][d] else 0
            nbytes *= nest.sizes[d] if strides[d] else 1
        packed = PackedInput()
        packed.data, packed.nbytes = allocate_block(nbytes), nbytes
        owners = [packed, *(owners or ())]
        pack_input(nest, k, nest.ndim - 1, packed.data, strides, nest.data[k])
        nest.data[k] = packed.data
        memcpy(nest.strides[k], strides, nest.ndim * sizeof(Index))
    return owners


cdef inline int classify_rows(const LoopNest* nest) noexcept:
    cdef Index width = nest.sizes[0]
    if width >= LONG_ROW_LENGTH or nest.sizes[1] == 1:
        return LONG_ROWS
    return MEDIUM_ROWS if width >= MIN_INNER_LENGTH or width % 8 == 0 else SHORT_ROWS


cdef int classify_operand(const LoopNest* nest, NestInfo* info, const FusedParams* params, int k) noexcept:
    cdef Index step = nest.strides[k][0], pitch = nest.strides[k][1], itemsize = itemsizes[nest.dtype_ids[k]]
    cdef int other, layout, output_count = params.program.output_count, has_reduction = params.program.reduction_id >= 0
    if k < has_reduction:  # its values go to a buffer
        has_wide_rows = 2 * nest.sizes[0] > WIDE_ROW_LENGTH
        return FULL | IS_CONTIGUOUS | IS_DENSE | IS_COLUMN_REDUCTION * (step != 0 and pitch == 0 and has_wide_rows)
    layout = ROW * (step != 0) | COLUMN * (pitch != 0)
    if k < output_count or (layout and nest.sizes[1] == 1):
        layout = FULL
    if (pitch if layout == COLUMN else step) == itemsize:
        layout |= IS_CONTIGUOUS
        if nest.sizes[0] < LONG_ROW_LENGTH and pitch == nest.sizes[0] * step:
            layout |= IS_DENSE
    elif 0 < abs_index(pitch) < abs_index(step):
        info.is_transposed = True
    for other in range(output_count if k < output_count else has_reduction,
                       nest.operand_count if k < output_count else output_count):
        if nest.data[other] == nest.data[k]:
            layout |= IS_ALIASED
    if (k < output_count and layout & (IS_CONTIGUOUS | IS_ALIASED) == IS_CONTIGUOUS and params.producer == NULL
            and nest.sizes[0] * itemsize >= 256 and info.numel >= NONTEMPORAL_MIN_BYTES // itemsize):
        layout |= IS_NONTEMPORAL
    return layout


cdef void mark_exact_scalars(const LoopNest* nest, const FusedProgram* program, char* layouts) noexcept:
    cdef bint is_exact
    cdef unsigned dtype_mask = 0
    cdef float narrow_value, round_trip_value
    cdef int k, d, dtype_id
    for k in range(program.instruction_count):
        dtype_mask |= 1 << program.instructions[k].dtype_id
    if dtype_mask >> <int>FLOAT16 & 1 == dtype_mask >> <int>BFLOAT16 & 1:
        return
    dtype_id = FLOAT16 if dtype_mask >> <int>FLOAT16 & 1 else BFLOAT16
    for k in range(program.output_count, nest.operand_count):
        is_exact = nest.dtype_ids[k] == FLOAT32
        for d in range(nest.ndim):
            is_exact &= nest.strides[k][d] == 0
        if is_exact:
            kernel_table.cast[dtype_id][<int>FLOAT32](1, <char*>&narrow_value, nest.data[k])
            kernel_table.cast[<int>FLOAT32][dtype_id](1, <char*>&round_trip_value, <char*>&narrow_value)
            layouts[k] |= IS_EXACT * (round_trip_value == (<float*>nest.data[k])[0])


cdef bytes create_plan_key(const LoopNest* nest, NestInfo* info, const FusedParams* params):
    """Return the bytes of the program, each operand's layout, and the class of the rows. Complete `info`."""
    cdef const FusedProgram* program = params.program
    cdef Index program_size = get_program_size(program)
    cdef bytes key = PyBytes_FromStringAndSize(NULL, program_size + nest.operand_count + 1)
    cdef char* layouts = PyBytes_AS_STRING(key) + program_size
    cdef unsigned char masks[<int>MAX_INSTRUCTIONS]
    cdef int k
    memcpy(PyBytes_AS_STRING(key), program, program_size)
    info.is_transposed = info.has_row_values = info.is_nontemporal = False
    for k in range(nest.operand_count):
        layouts[k] = classify_operand(nest, info, params, k)
        info.has_row_values |= layouts[k] & (FULL | IS_CONTIGUOUS) == ROW
        info.is_nontemporal |= layouts[k] & IS_NONTEMPORAL != 0
    if params.producer == NULL or info.numel > 1:  # otherwise the scalar may be yet to be written
        mark_exact_scalars(nest, program, layouts)
    layouts[nest.operand_count] = classify_rows(nest)
    if nest.sizes[1] > 1:
        compute_dim_masks(nest, program, masks)
        for k in range(program.instruction_count):
            info.has_row_values |= program.instructions[k].opcode != OPCODE_LOAD and masks[k] & FULL == ROW
    return key
