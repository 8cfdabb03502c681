"""Divide matrix multiplications among the threads of the pool. NumPy's BLAS runs those that have no vector kernel."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport COMPLEX64, DTYPE_COUNT, FLOAT32, check_arithmetic_dtype, get_dtype, itemsizes
from ctensor._kernels.matmul cimport GemmShape, MatmulParams
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.epilogue cimport BoundEpilogue, apply_epilogue_to_block, apply_epilogue_to_result
from ctensor.cpu.gemm cimport GEMM_AXPY, GEMM_DOT, GemmPlan, offset_tile, plan_gemm, run_gemm_block
from ctensor.cpu.gemm_table cimport PANEL_ROWS, GemmBlock, gemm_table
from ctensor.cpu.kernel_table cimport Tile, kernel_table
from ctensor.cpu.thread_pool cimport PARALLEL_COST, parallel_for
from ctensor.cpu.tiling cimport (
    TileCursor, TileGrid, advance_cursor, ensure_second_dim, make_tile, partition_into_tiles, seek_tile,
)

import numpy as np

from ctensor.cpu.thread_pool import get_num_threads

cdef enum:
    BLAS_SERIAL_WORK = 1 << 16  # BLAS starts no threads below this many multiplications
    BASELINE_BLAS_WORK = 1 << 18  # above this many multiplications, BLAS is faster than the baseline kernels
    TINY_COMPLEX_WORK = 256  # up to this many multiplications, a call of BLAS costs more than a scalar loop
    MIN_TINY_BATCH_SIZE = 4  # the matrices that the scalar loops multiply at a time
    MAX_BLOCKS_PER_THREAD = 4
    # Each block reads its part of both operands again, which costs as much as this many more rows and columns.
    ROW_OVERHEAD = 10
    COLUMN_OVERHEAD = 6
    AXPY_COLUMN_OVERHEAD = 256  # narrow blocks would read the right operand in short runs
    TILE_SETUP_CYCLES = 120  # for each matrix, in a register tile; packing its right operand doubles that
    EPILOGUE_NUMEL = 4096  # smaller matrices share a call of the epilogue

ctypedef void (*UfuncLoop)(char** operands, const Index* sizes, const Index* steps, void* data) noexcept nogil

cdef struct BlasLoop:
    UfuncLoop loop
    void* data

cdef struct Partition:
    # One dimension of the result, divided into `part_count` parts of whole panels.
    Index size, panel_size, panel_count, part_count

cdef struct MatmulTask:
    TileGrid grid  # over the batch, one matrix at a time
    Index batch_size
    GemmPlan plan
    Partition rows, columns

cdef BlasLoop blas_loops[DTYPE_COUNT]


cdef int load_blas_loops() except -1:
    """Store the inner loops of np.matmul, which call NumPy's BLAS and do not need the GIL."""
    cdef cnp.ufunc matmul = np.matmul
    cdef int dtype_id, i
    for dtype_id in range(FLOAT32, DTYPE_COUNT):
        i = np.matmul.types.index("{0}{0}->{0}".format(np.dtype(get_dtype(dtype_id).name).char))
        blas_loops[dtype_id].loop = <UfuncLoop><void*>matmul.functions[i]
        blas_loops[dtype_id].data = matmul.data[i] if matmul.data else NULL
    return 0


cnp.import_array()
cnp.import_umath()
load_blas_loops()


cdef inline void select_matrices(GemmPlan* plan, const Tile* operands) noexcept nogil:
    plan.out.data = operands[0].data
    plan.left.data, plan.right.data = operands[1 + plan.is_transposed].data, operands[2 - plan.is_transposed].data
    plan.addend.data = operands[3 if plan.beta else 0].data


cdef void scale_and_add(const GemmPlan* plan, floating* out) noexcept nogil:
    """Replace the contiguous product `out` with alpha * out + beta * addend."""
    cdef floating alpha = plan.alpha, beta = plan.beta
    cdef Index i, j
    for i in range(plan.m):
        for j in range(plan.n):
            out[j] = alpha * out[j] + (beta * (<floating*>offset_tile(plan.addend, i, j).data)[0] if beta else 0)
        out += plan.n


cdef void run_blas_range(void* context, Index begin, Index end) noexcept nogil:
    cdef const MatmulTask* task = <MatmulTask*>context
    cdef GemmPlan plan = task.plan
    cdef Index sizes[4]
    cdef Index steps[9]
    cdef char* operands[3]
    cdef TileCursor cursor
    sizes[:] = [1, plan.m, plan.k, plan.n]
    steps[:] = [0, 0, 0, plan.left.pitch, plan.left.step, plan.right.pitch, plan.right.step, plan.out.pitch,
                plan.out.step]
    seek_tile(&cursor, &task.grid, begin)
    for _ in range(begin, end):
        select_matrices(&plan, cursor.tiles)
        operands[:] = [plan.left.data, plan.right.data, plan.out.data]
        blas_loops[plan.out.dtype_id].loop(operands, sizes, steps, blas_loops[plan.out.dtype_id].data)
        if plan.alpha != 1 or plan.beta != 0:
            if plan.out.dtype_id == FLOAT32:
                scale_and_add(&plan, <float*>plan.out.data)
            else:
                scale_and_add(&plan, <double*>plan.out.data)
        advance_cursor(&cursor, &task.grid)


cdef void run_blas_batch(void* context, Index begin, Index end) noexcept nogil:
    run_blas_range(context, 0, (<MatmulTask*>context).batch_size)


cdef inline bint has_tiny_matrices(const MatmulTask* task) noexcept nogil:
    """Return whether scalar loops, which take about k + 5 cycles for each result, are the fastest method."""
    cdef const GemmPlan* plan = &task.plan
    if task.grid.iterator.sizes[0] < MIN_TINY_BATCH_SIZE:
        return False
    if plan.dtype_id >= COMPLEX64:
        return <double>plan.m * plan.n * plan.k <= TINY_COMPLEX_WORK
    return (plan.left.dtype_id == plan.dtype_id and plan.beta in (0, 1)
            and <double>plan.m * plan.n * (plan.k + 5) <= TILE_SETUP_CYCLES << plan.packs_right)


cdef void multiply_tiny_matrices(const GemmPlan* plan, const Tile* operands, Index count) noexcept nogil:
    cdef GemmBlock block
    block.m, block.n, block.k, block.alpha = plan.m, plan.n, plan.k, plan.alpha
    block.out, block.left, block.right, block.addend = plan.out, plan.left, plan.right, plan.addend
    if plan.beta == 0:
        block.addend.data = NULL
    gemm_table.kernels[plan.dtype_id].multiply_tiny(&block, count, [
        operands[0].step, operands[1 + plan.is_transposed].step, operands[2 - plan.is_transposed].step,
        operands[3].step if plan.beta else 0,
    ])


cdef void run_matrices(void* context, Index begin, Index end) noexcept nogil:
    cdef const MatmulTask* task = <MatmulTask*>context
    cdef GemmPlan plan = task.plan
    cdef TileCursor cursor
    cdef Index count, max_count = end - begin
    cdef int k
    cdef bint is_tiny = has_tiny_matrices(task)
    cdef bint shares_epilogue = plan.epilogue != NULL and plan.m * plan.n < EPILOGUE_NUMEL
    if shares_epilogue:
        plan.epilogue = NULL
        max_count = ceil_div(EPILOGUE_NUMEL, plan.m * plan.n)
    while begin < end:
        seek_tile(&cursor, &task.grid, begin)
        out = cursor.tiles[0]
        count = min(end - begin, task.grid.iterator.sizes[0] - cursor.indices[0], max_count)
        if is_tiny:
            select_matrices(&plan, cursor.tiles)
            multiply_tiny_matrices(&plan, cursor.tiles, count)
        for _ in range(0 if is_tiny else count):
            select_matrices(&plan, cursor.tiles)
            run_gemm_block(&plan, 0, plan.m, 0, plan.n)
            for k in range(task.grid.iterator.operand_count):
                cursor.tiles[k].data += cursor.tiles[k].step
        if shares_epilogue:
            apply_epilogue_to_block(task.plan.epilogue, out.data, 3, [plan.n, plan.m, count],
                                    [plan.out.step, plan.out.pitch, out.step])
        begin += count


cdef inline Index get_part_start(const Partition* partition, Index part) noexcept nogil:
    cdef Index quotient = partition.panel_count // partition.part_count
    cdef Index remainder = partition.panel_count % partition.part_count
    return min((part * quotient + part * remainder // partition.part_count) * partition.panel_size, partition.size)


cdef void run_blocks(void* context, Index begin, Index end) noexcept nogil:
    cdef const MatmulTask* task = <MatmulTask*>context
    cdef GemmPlan plan = task.plan
    cdef TileCursor cursor
    cdef Index index, row_part, column_part, row, column
    for index in range(begin, end):
        column_part, row_part = index % task.columns.part_count, index // task.columns.part_count
        seek_tile(&cursor, &task.grid, row_part // task.rows.part_count)
        select_matrices(&plan, cursor.tiles)
        row_part %= task.rows.part_count
        row, column = get_part_start(&task.rows, row_part), get_part_start(&task.columns, column_part)
        run_gemm_block(&plan, row, get_part_start(&task.rows, row_part + 1) - row, column,
                       get_part_start(&task.columns, column_part + 1) - column)


cdef void choose_partition(MatmulTask* task, Index thread_count) noexcept:
    """Divide each matrix into the blocks that the slowest thread finishes soonest."""
    cdef Partition* rows = &task.rows
    cdef Partition* columns = &task.columns
    cdef Index row_parts = 1, column_parts, round_count, block_count, height, width
    cdef double duration, best_duration = INFINITY
    rows.size, rows.panel_size = task.plan.m, task.plan.m if task.plan.method in (GEMM_DOT, GEMM_AXPY) else PANEL_ROWS
    columns.size, columns.panel_size = task.plan.n, gemm_table.panel_bytes // itemsizes[task.plan.dtype_id]
    rows.panel_count = ceil_div(rows.size, rows.panel_size)
    columns.panel_count = ceil_div(columns.size, columns.panel_size)
    cdef Index column_overhead = AXPY_COLUMN_OVERHEAD if task.plan.method == GEMM_AXPY else COLUMN_OVERHEAD
    cdef Index min_column_parts = ceil_div(columns.size, task.plan.block_width)
    while row_parts <= min(rows.panel_count, MAX_BLOCKS_PER_THREAD * thread_count):
        height = min(ceil_div(rows.panel_count, row_parts) * rows.panel_size, rows.size)
        block_count = task.batch_size * row_parts
        round_count = ceil_div(block_count * min_column_parts, thread_count)
        for round_count in range(round_count, round_count + MAX_BLOCKS_PER_THREAD):
            column_parts = min(round_count * thread_count // block_count, columns.panel_count)
            width = min(ceil_div(columns.panel_count, column_parts) * columns.panel_size, columns.size)
            # The fraction favors small blocks, which can be stolen from a thread that is delayed.
            duration = ((ceil_div(block_count * column_parts, thread_count) + 0.125)
                        * (height + ROW_OVERHEAD) * (width + column_overhead))
            if duration < best_duration:
                best_duration, rows.part_count, columns.part_count = duration, row_parts, column_parts
        row_parts += 1 + row_parts // 8


cdef inline Tile make_matrix(const OperandInfo* operand, const Index* strides) noexcept:
    return make_tile(operand.data, operand.dtype_id, strides[1], strides[0])


cdef inline Index estimate_cost(const GemmPlan* plan) noexcept:
    return <Index>min(<double>plan.m * plan.n * plan.k / 4 + (<double>plan.m + plan.n) * plan.k + 100, 1e15)


cdef int multiply_batch(const GemmPlan* problem, TensorIterator* batch, const Epilogue* epilogue) except -1:
    cdef MatmulTask task
    cdef Index cost = estimate_cost(problem)
    cdef BoundEpilogue bound = BoundEpilogue(epilogue, problem.out.data, itemsizes[problem.out.dtype_id])
    task.plan = problem[0]
    plan_gemm(&task.plan)
    if epilogue != NULL:
        task.plan.epilogue = &bound
    if cost < PARALLEL_COST and batch.ndim == 1 and batch.sizes[0] == 1:
        run_gemm_block(&task.plan, 0, task.plan.m, 0, task.plan.n)
        return 0
    ensure_second_dim(batch)
    task.batch_size = partition_into_tiles(&task.grid, batch, 1, 1)
    cdef Index thread_count = get_num_threads() if cost >= PARALLEL_COST else 1
    if thread_count == 1:
        parallel_for(run_matrices, &task, task.batch_size, cost)
        return 0
    choose_partition(&task, thread_count)
    cdef Index block_count = task.rows.part_count * task.columns.part_count
    parallel_for(run_blocks, &task, task.batch_size * block_count, ceil_div(cost, block_count))
    return 0


cdef int launch_matmul(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef const MatmulParams* params = <MatmulParams*>parameters
    cdef const GemmShape* shape = params.shape
    cdef MatmulTask task
    cdef GemmPlan* plan = &task.plan
    cdef int dtype_id = operands[1].dtype_id
    check_arithmetic_dtype(dtype_id)
    plan.m, plan.n, plan.k, plan.alpha, plan.beta = shape.m, shape.n, shape.k, params.alpha, params.beta
    plan.out = make_tile(operands[0].data, operands[0].dtype_id, itemsizes[operands[0].dtype_id],
                         shape.n * itemsizes[operands[0].dtype_id])
    plan.left, plan.right = make_matrix(&operands[1], shape.left), make_matrix(&operands[2], shape.right)
    plan.addend, plan.is_transposed = make_matrix(&operands[3], shape.addend) if params.beta else plan.out, False
    cdef double multiply_count = <double>shape.m * shape.n * shape.k
    cdef bint uses_blas = dtype_id >= COMPLEX64 or (
        dtype_id >= FLOAT32 and kernel_table.vector_bytes == 16 and multiply_count > BASELINE_BLAS_WORK)
    if not uses_blas:
        return multiply_batch(plan, params.batch, params.epilogue)
    ensure_second_dim(params.batch)
    task.batch_size = partition_into_tiles(&task.grid, params.batch, 1, 1)
    plan.dtype_id = dtype_id
    plan.epilogue = NULL
    if dtype_id >= COMPLEX64 and has_tiny_matrices(&task):
        parallel_for(run_matrices, &task, task.batch_size, 12 * <Index>multiply_count)
    elif multiply_count < BLAS_SERIAL_WORK:
        parallel_for(run_blas_range, &task, task.batch_size, 4 * estimate_cost(plan))
    else:
        parallel_for(run_blas_batch, &task, 1, estimate_cost(plan) * task.batch_size)
    apply_epilogue_to_result(params.epilogue, task.batch_size * shape.m * shape.n)
    return 0


register_kernel("matmul.matmul", DEVICE_CPU, launch_matmul)
