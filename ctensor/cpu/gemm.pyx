"""Block a matrix product for the caches, pack its operands, and call the kernels. gemm.pxd documents the interface.

A block of the right operand is packed into panels that stay in the L2 cache. PANEL_ROWS rows of the left operand stay
in the L1 cache while the kernel multiplies them by every panel, so the result is written along its rows.
"""

from ctensor._dtype cimport BFLOAT16, DTYPE_COUNT, FLOAT16, FLOAT32, FLOAT64, itemsizes
from ctensor._shape cimport abs_index, ceil_div, round_up
from ctensor.cpu.epilogue cimport apply_epilogue_to_block
from ctensor.cpu.gemm_table cimport BLOCK_DEPTH, PANEL_ROWS, GemmBlock, GemmKernels, gemm_table
from ctensor.cpu.kernel_table cimport kernel_table
from ctensor.cpu.tiling cimport BUFFER_BYTES, TileBuffer, copy_tile, get_thread_local, make_tile

cdef extern from "<unistd.h>" nogil:
    """
    #ifdef _SC_LEVEL2_CACHE_SIZE
    #define get_l2_cache_bytes() sysconf(_SC_LEVEL2_CACHE_SIZE)
    #else
    #define get_l2_cache_bytes() 0
    #endif
    """
    Index get_l2_cache_bytes()

cdef enum:
    PACKED = DTYPE_COUNT  # added to the dtype_id of a packed Tile, whose `step` is the stride of its panels
    MAX_AXPY_K = 1 << 15  # beyond this, the sequential sums of GEMM_AXPY would lose accuracy
    AXPY_DEPTH = 768
    DOT_DEPTH = 4096
    DOT_WIDTH = 256
    MIN_SHORT_DOT_COUNT = 48  # fewer inner products of under 16 terms do not repay the setup of GEMM_DOT
    FEW_ROWS = 12  # up to this many rows, packing the right operand would cost more than it saves
    MAX_BLOCK_WIDTH = 1024
    MAX_STREAMING_PANELS = 4
    L1_ALIASING_PITCH = 4096  # two tiles of rows that are multiples of this apart do not fit the ways of the L1 cache
    STRIP_ROWS = 48  # left rows that are converted or prefetched together: whole tiles and whole cache lines
    EPILOGUE_ROWS = 5 * STRIP_ROWS  # of a column-major result, whose runs are as long as this
    RIGHT_BYTES = 512 << 10
    ACCUMULATOR_BYTES = 384 << 10

cdef struct Scratch:
    char right[RIGHT_BYTES]  # for GEMM_DOT, it holds the converted left operand instead
    char left[STRIP_ROWS * BLOCK_DEPTH * 8]
    char accumulator[ACCUMULATOR_BYTES]
    char bias[MAX_BLOCK_WIDTH * 8]

cdef Index right_block_bytes = min(max(get_l2_cache_bytes() // 2 or 256 << 10, 128 << 10), RIGHT_BYTES)
cdef double zeros[32]  # as wide as any panel


cdef inline Tile get_zero_tile(int dtype_id) noexcept nogil:
    return make_tile(<char*>zeros, dtype_id, 0, 0)


cdef inline int get_compute_dtype_id(int dtype_id) noexcept nogil:
    return FLOAT32 if dtype_id == FLOAT16 or dtype_id == BFLOAT16 else dtype_id


cdef inline bint has_contiguous_rows(Tile tile) noexcept nogil:
    return tile.step == itemsizes[tile.dtype_id]


cdef Index get_packed_nbytes(int dtype_id, Index k, Index n) noexcept nogil:
    return k * round_up(n * itemsizes[get_compute_dtype_id(dtype_id)], gemm_table.panel_bytes)


cdef Tile pack_right(char* buffer, Tile right, Index k, Index n) noexcept nogil:
    gemm_table.kernels[right.dtype_id].pack_right(buffer, gemm_table.panel_bytes, k * gemm_table.panel_bytes, &right, n,
                                                  k)
    return make_tile(buffer, PACKED + get_compute_dtype_id(right.dtype_id), k * gemm_table.panel_bytes,
                     gemm_table.panel_bytes)


cdef Tile offset_packed(Tile packed, Index row, Index column) noexcept nogil:
    return offset_tile(packed, row, column * itemsizes[packed.dtype_id - PACKED] // gemm_table.panel_bytes)


cdef void convert_tile(Tile out, Tile source, Index width, Index height) noexcept nogil:
    """Copy a tile whose rows fit a TileBuffer, in parts that `copy_tile` can convert."""
    cdef Index row = 0, part_height = height if out.dtype_id == source.dtype_id else BUFFER_BYTES // (4 * width)
    while row < height:
        copy_tile(offset_tile(out, row, 0), offset_tile(source, row, 0), width, min(part_height, height - row))
        row += part_height


cdef void store_strip(Tile out, Tile source, Index width, Index height) noexcept nogil:
    """Copy at most STRIP_ROWS rows of the accumulator to `out`. The packing kernel is the fastest transposition."""
    cdef TileBuffer buffer
    cdef Tile part, transposed = make_tile(buffer.bytes, source.dtype_id, source.step, STRIP_ROWS * source.step)
    cdef Index column
    if height < 8 or has_contiguous_rows(out):
        convert_tile(out, source, width, height)
        return
    if out.dtype_id == source.dtype_id and out.pitch == source.step and (
            height * source.step % kernel_table.vector_bytes == 0):  # the packing kernel writes whole vectors
        part = transpose_tile(source)
        gemm_table.kernels[out.dtype_id].pack_right(out.data, out.step, gemm_table.panel_bytes, &part, height, width)
        return
    for column in range(0, width, 32):
        part = transpose_tile(offset_tile(source, 0, column))
        gemm_table.kernels[source.dtype_id].pack_right(buffer.bytes, transposed.pitch, gemm_table.panel_bytes, &part,
                                                       height, min(width - column, 32))
        copy_tile(transpose_tile(offset_tile(out, 0, column)), transposed, height, min(width - column, 32))


cdef void load_addend(Tile out, Tile addend, double beta, Index width, Index height) noexcept nogil:
    """Store beta * addend in `out`, which has contiguous rows in the compute dtype."""
    cdef Index i, j
    if out.data != addend.data and (beta == 1 or addend.dtype_id != out.dtype_id or addend.step != out.step):
        convert_tile(out, addend, width, height)
        addend = out
    for i in range(height if beta != 1 else 0):
        row, addend_row = out.data + i * out.pitch, addend.data + i * addend.pitch
        if out.dtype_id == FLOAT32:
            for j in range(width):
                (<float*>row)[j] = (<float*>addend_row)[j] * <float>beta
        else:
            for j in range(width):
                (<double*>row)[j] = (<double*>addend_row)[j] * beta


cdef inline void transpose_plan(GemmPlan* plan) noexcept nogil:
    plan.m, plan.n, plan.is_transposed = plan.n, plan.m, True
    plan.left, plan.right = transpose_tile(plan.right), transpose_tile(plan.left)
    plan.out, plan.addend = transpose_tile(plan.out), transpose_tile(plan.addend)
    normalize_unit_strides(plan)


cdef inline void normalize_unit_strides(GemmPlan* plan) noexcept nogil:
    """Make the rows contiguous if they have one element."""
    if plan.n == 1:
        plan.out.step, plan.right.step = itemsizes[plan.out.dtype_id], itemsizes[plan.right.dtype_id]
        plan.addend.step = itemsizes[plan.addend.dtype_id]
    if plan.k == 1:
        plan.left.step = itemsizes[plan.left.dtype_id]


cdef inline bint can_use_dot(Index m, Index n, Index k, Tile right) noexcept nogil:
    cdef bint has_short_dots = (m == 1 and n >= MIN_SHORT_DOT_COUNT and k > 1
                                and (right.dtype_id == FLOAT32 or right.dtype_id == FLOAT64))
    return (m <= FEW_ROWS and (has_short_dots or k >= (16 if m == 1 else 64))
            and right.pitch == itemsizes[right.dtype_id])


cdef inline bint should_transpose(const GemmPlan* plan) noexcept nogil:
    cdef Index m = plan.m, n = plan.n, k = plan.k
    if m > n == 1 and can_use_dot(n, m, k, transpose_tile(plan.left)):
        return True
    if m > n and k >= 16:  # few columns become few rows
        if n == 1 or can_use_dot(3 * n, m, k, transpose_tile(plan.left)):
            return True
        if n <= FEW_ROWS < m and plan.left.step > 512 and has_contiguous_rows(transpose_tile(plan.left)):
            return True
    if can_use_dot(m, n, k, plan.right):
        return False
    if not has_contiguous_rows(plan.out):
        return has_contiguous_rows(transpose_tile(plan.out))
    # Transposing a small left operand and the result costs less than transposing a large right operand.
    return ((m > FEW_ROWS or m * itemsizes[plan.dtype_id] >= kernel_table.vector_bytes)
            and 2.0 * m * (k + n) < <double>k * n and has_contiguous_rows(transpose_tile(plan.right)) and n > 1)


cdef inline bint is_kernel_operand(const GemmPlan* plan, Tile tile) noexcept nogil:
    return tile.dtype_id == plan.dtype_id and tile.step == itemsizes[plan.dtype_id]


cdef inline bint can_add_in_kernel(const GemmPlan* plan) noexcept nogil:
    return plan.beta == 0 or (plan.beta == 1 and is_kernel_operand(plan, plan.addend))


cdef inline bint can_read_left_in_place(const GemmPlan* plan) noexcept nogil:
    if plan.uses_pairs or plan.method == GEMM_DOT or plan.method == GEMM_AXPY:
        return plan.left.dtype_id == (BFLOAT16 if plan.uses_pairs else plan.dtype_id) and has_contiguous_rows(plan.left)
    return plan.left.dtype_id == plan.dtype_id


cdef void plan_gemm(GemmPlan* plan) noexcept nogil:
    cdef bint is_packed = plan.right.dtype_id >= PACKED
    plan.dtype_id, plan.is_transposed, plan.packs_right = get_compute_dtype_id(plan.left.dtype_id), False, False
    plan.epilogue = NULL
    if plan.beta == 0:
        plan.addend = plan.out
    if not is_packed:
        normalize_unit_strides(plan)
        if should_transpose(plan):
            transpose_plan(plan)
    plan.uses_pairs = (plan.left.dtype_id == BFLOAT16 and plan.right.dtype_id == BFLOAT16 and plan.k % 2 == 0
                       and gemm_table.bfloat16_pairs.multiply != NULL)
    if not is_packed and can_use_dot(plan.m, plan.n, plan.k, plan.right):
        plan.method, plan.block_depth, plan.block_width = GEMM_DOT, DOT_DEPTH, DOT_WIDTH
        plan.uses_pairs &= has_contiguous_rows(plan.left)
        return
    cdef bint has_distant_rows = not is_packed and abs_index(plan.right.pitch) > 512
    if (plan.m <= FEW_ROWS and not is_packed and (has_distant_rows or plan.right.dtype_id != plan.dtype_id)
            and plan.k <= MAX_AXPY_K and has_contiguous_rows(plan.right) and plan.dtype_id >= FLOAT32):
        plan.method, plan.block_depth, plan.block_width = GEMM_AXPY, AXPY_DEPTH, MAX_BLOCK_WIDTH
        plan.uses_pairs = False
        return
    cdef Index itemsize = itemsizes[plan.dtype_id], max_depth = BLOCK_DEPTH << plan.uses_pairs
    cdef Index tail_bytes = plan.n * itemsize & (gemm_table.panel_bytes - 1)
    cdef bint has_ragged_tail = tail_bytes & (tail_bytes - 1) and tail_bytes & (kernel_table.vector_bytes - 1)
    if not is_packed:
        # Without padding, such a tail would take several narrow kernels.
        plan.packs_right = not is_kernel_operand(plan, plan.right) or (
            plan.m > FEW_ROWS and (has_distant_rows or (has_ragged_tail and plan.k >= 32)))
    plan.method, plan.block_depth, plan.block_width = GEMM_BLOCKED, plan.k, MAX_BLOCK_WIDTH
    if plan.k > max_depth:
        plan.block_depth = round_up(ceil_div(plan.k, ceil_div(plan.k, max_depth)), 16)
    cdef Index column_bytes = plan.block_depth * itemsize >> plan.uses_pairs
    if column_bytes * MAX_BLOCK_WIDTH > right_block_bytes:
        plan.block_width = right_block_bytes // column_bytes & -PACKED_COLUMN_ALIGNMENT
    if (plan.k <= max_depth and plan.n <= plan.block_width and plan.m <= 2 * STRIP_ROWS and not plan.uses_pairs
            and not (plan.packs_right and get_packed_nbytes(plan.dtype_id, plan.k, plan.n) > BUFFER_BYTES)
            and can_read_left_in_place(plan) and is_kernel_operand(plan, plan.out) and can_add_in_kernel(plan)):
        plan.method = GEMM_DIRECT


cdef inline void set_prefetch(GemmBlock* block, Tile tile, Index width, Index height) noexcept nogil:
    if not has_contiguous_rows(tile):
        tile, width, height = transpose_tile(tile), height, width
    block.prefetch_data, block.prefetch_pitch, block.prefetch_row_bytes = tile.data, tile.pitch, width * tile.step
    block.prefetch_row_count = height if width > 0 and has_contiguous_rows(tile) else 0


cdef inline Index get_left_lookahead(const GemmPlan* plan, Index width) noexcept nogil:
    """Return the distance at which the register tiles prefetch `left`, or 0 if it is prefetched between them.

    With few panels, there would be so many cache lines between two tiles that the core would wait for most of them.
    """
    if (width * itemsizes[plan.dtype_id] > MAX_STREAMING_PANELS * gemm_table.panel_bytes or plan.dtype_id < FLOAT32
            or not can_read_left_in_place(plan) or not has_contiguous_rows(plan.left)
            or plan.left.pitch % L1_ALIASING_PITCH == 0):
        return 0
    return min(ceil_div(BLOCK_DEPTH * 3 // 4, plan.block_depth) * PANEL_ROWS, <Index>STRIP_ROWS) * plan.left.pitch


cdef inline const GemmKernels* get_kernels(const GemmPlan* plan, int dtype_id) noexcept nogil:
    return &gemm_table.bfloat16_pairs if plan.uses_pairs else &gemm_table.kernels[dtype_id]


cdef inline void load_right(GemmBlock* block, const GemmPlan* plan, char* buffer, Index start, Index depth,
                            Index column) noexcept nogil:
    """Point `block` at `depth` rows of the right operand, and pack them if necessary."""
    block.is_right_padded = plan.packs_right or plan.right.dtype_id >= PACKED
    if plan.right.dtype_id >= PACKED:
        block.right, block.right_panel_stride = offset_packed(plan.right, start, column), plan.right.step
        return
    block.right, block.right_panel_stride = offset_tile(plan.right, start, column), gemm_table.panel_bytes
    if plan.packs_right:
        block.right_panel_stride = block.k * gemm_table.panel_bytes
        get_kernels(plan, plan.right.dtype_id).pack_right(buffer, gemm_table.panel_bytes, block.right_panel_stride,
                                                          &block.right, block.n, depth)
        block.right.data, block.right.pitch = buffer, gemm_table.panel_bytes


cdef inline void load_left(GemmBlock* block, const GemmPlan* plan, Scratch* scratch, Tile left,
                           Index depth) noexcept nogil:
    """Point `block` at `left`, or at a copy that the kernel can read."""
    cdef Index itemsize = itemsizes[plan.dtype_id]
    cdef int dtype_id = BFLOAT16 if plan.uses_pairs else plan.dtype_id
    if can_read_left_in_place(plan):
        block.left = left
    elif plan.method == GEMM_BLOCKED and not has_contiguous_rows(left):  # the copy is column-major
        left = transpose_tile(left)
        block.left = make_tile(scratch.left, plan.dtype_id, STRIP_ROWS * itemsize, itemsize)
        get_kernels(plan, left.dtype_id).pack_right(scratch.left, block.left.step, gemm_table.panel_bytes, &left,
                                                    block.m, depth)
        return
    else:
        block.left = make_tile(&scratch.right[0] if plan.method == GEMM_DOT else &scratch.left[0], dtype_id,
                               itemsizes[dtype_id], round_up(block.k * itemsize, 64))
        convert_tile(block.left, left, depth, block.m)
    block.left.step <<= plan.uses_pairs


cdef inline void finish_tile(const GemmPlan* plan, Tile out, Index width, Index height) noexcept nogil:
    if plan.epilogue != NULL:
        apply_epilogue_to_block(plan.epilogue, out.data, 2, [width, height], [out.step, out.pitch])


cdef void multiply_block(const GemmPlan* plan, Scratch* scratch, Index row, Index row_count, Index column,
                         Index width) noexcept nogil:
    """Compute a block of at most `block_width` columns. If it accumulates in scratch memory, it must fit there."""
    cdef Index itemsize = itemsizes[plan.dtype_id], start = 0, depth, offset, finished_rows = 0
    cdef Tile out = offset_tile(plan.out, row, column), addend = offset_tile(plan.addend, row, column), left
    cdef Tile accumulator = out
    cdef bint adds_in_kernel = can_add_in_kernel(plan)
    cdef GemmBlock block
    if not is_kernel_operand(plan, out):
        accumulator = make_tile(scratch.accumulator, plan.dtype_id, itemsize, round_up(width * itemsize, 64))
    if not adds_in_kernel and addend.pitch == 0:
        load_addend(make_tile(scratch.bias, plan.dtype_id, itemsize, 0), addend, plan.beta, width, 1)
        addend, adds_in_kernel = make_tile(scratch.bias, plan.dtype_id, itemsize, 0), True
    # Scratch rows have room for whole vectors, which need no copy of the tail.
    cdef bint pads_rows = accumulator.data != out.data and not (adds_in_kernel and plan.beta)
    block.alpha, block.should_prefetch = plan.alpha, True
    block.left_lookahead = get_left_lookahead(plan, width)
    while start < plan.k:
        depth = min(plan.block_depth, plan.k - start)
        block.k, left, offset = depth >> plan.uses_pairs, offset_tile(plan.left, row, start), 0
        block.n = width
        load_right(&block, plan, scratch.right, start, depth, column)
        if pads_rows and block.is_right_padded:
            block.n = round_up(width, kernel_table.vector_bytes // itemsize)
        while offset < row_count:
            block.m = min(row_count - offset, STRIP_ROWS)
            # With a single pass over k, each strip reuses the same scratch rows.
            block.out = offset_tile(accumulator, offset if accumulator.data == out.data or depth < plan.k else 0, 0)
            block.addend = block.out
            if start == 0 and adds_in_kernel:
                block.addend = offset_tile(addend, offset, 0) if plan.beta else get_zero_tile(plan.dtype_id)
            elif start == 0:
                load_addend(block.out, offset_tile(addend, offset, 0), plan.beta, width, block.m)
            load_left(&block, plan, scratch, offset_tile(left, offset, 0), depth)
            if plan.method == GEMM_DOT:
                get_kernels(plan, plan.right.dtype_id).dot(&block)
            elif plan.method == GEMM_AXPY:
                gemm_table.kernels[plan.right.dtype_id].axpy(&block)
            else:
                set_prefetch(&block, offset_tile(left, offset + block.m, 0), depth,
                             0 if block.left_lookahead else min(row_count - offset - block.m, STRIP_ROWS))
                get_kernels(plan, plan.dtype_id).multiply(&block)
            if accumulator.data != out.data and start + depth == plan.k:
                store_strip(offset_tile(out, offset, 0), block.out, width, block.m)
            offset += block.m
            if start + depth == plan.k and (
                    has_contiguous_rows(out) or offset == row_count or offset == finished_rows + EPILOGUE_ROWS):
                finish_tile(plan, offset_tile(out, finished_rows, 0), width, offset - finished_rows)
                finished_rows = offset
        start += depth


cdef void multiply_blocks(const GemmPlan* plan, Index row, Index row_count, Index column,
                          Index column_count) noexcept nogil:
    cdef Scratch* scratch = get_thread_local[Scratch]()
    cdef Index width = column_count, height = row_count, row_offset, column_offset = 0
    if width > plan.block_width:
        width = round_up(ceil_div(width, ceil_div(width, plan.block_width)),
                         gemm_table.panel_bytes // itemsizes[plan.dtype_id])
    if plan.k > plan.block_depth and not is_kernel_operand(plan, plan.out):
        height = ACCUMULATOR_BYTES // round_up(width * itemsizes[plan.dtype_id], 64) // STRIP_ROWS * STRIP_ROWS
        height = ceil_div(row_count, ceil_div(row_count, height) * STRIP_ROWS) * STRIP_ROWS
    while column_offset < column_count:
        row_offset = 0
        while row_offset < row_count:
            multiply_block(plan, scratch, row + row_offset, min(height, row_count - row_offset), column + column_offset,
                           min(width, column_count - column_offset))
            row_offset += height
        column_offset += width


cdef void run_gemm_block(const GemmPlan* plan, Index row, Index row_count, Index column,
                         Index column_count) noexcept nogil:
    cdef GemmBlock block
    cdef TileBuffer buffer
    if plan.method != GEMM_DIRECT:
        multiply_blocks(plan, row, row_count, column, column_count)
        return
    block.m, block.n, block.k, block.alpha = row_count, column_count, plan.k, plan.alpha
    block.out = offset_tile(plan.out, row, column)
    block.addend = offset_tile(plan.addend, row, column) if plan.beta else get_zero_tile(plan.dtype_id)
    block.left = offset_tile(plan.left, row, 0)
    block.should_prefetch, block.left_lookahead = False, 0
    load_right(&block, plan, buffer.bytes, 0, plan.k, column)
    gemm_table.kernels[plan.dtype_id].multiply(&block)
    finish_tile(plan, block.out, column_count, row_count)


cdef void gemm_add(Tile out, Tile left, Tile right, Index m, Index n, Index k, double alpha, Tile addend,
                   double beta) noexcept nogil:
    cdef GemmPlan plan
    if m == 0 or n == 0:
        return
    if k == 0:  # an empty sum equals one product of zeros
        k, alpha = 1, 1
        left = right = get_zero_tile(get_compute_dtype_id(left.dtype_id))
    plan.m, plan.n, plan.k, plan.alpha, plan.beta = m, n, k, alpha, beta
    plan.out, plan.left, plan.right, plan.addend = out, left, right, addend
    plan_gemm(&plan)
    run_gemm_block(&plan, 0, plan.m, 0, plan.n)
