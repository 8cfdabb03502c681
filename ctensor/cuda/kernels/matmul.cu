// Matrix multiplication for the cases that cuBLAS does not support: integer dtypes and arbitrary strides.
// With split-K, each split writes a T to `partial_sums`, indexed [output][split].

constexpr int TILE_SIZE = 64, TILE_DEPTH = 16;

struct MatmulArgs {
    void* partial_sums;
    Index k_size, left_stride, right_stride, split_count;
    int group_size;  // of multiply_vectors: the adjacent threads that share an output and a split
    StridedIterator<RANK> iterator;  // over the outputs: the columns, the rows, and then the batch
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"
#include "iterator.cuh"

// Integers wrap around, and float32 accumulates in float64.
using Accumulator = std::conditional_t<std::is_same_v<T, float>, double, decltype(to_wrapping(T()))>;

CT_INLINE Accumulator load_input(const MatmulArgs& args, int operand, Index offset, Index k) {
    const Index stride = operand == 1 ? args.left_stride : args.right_stride;
    return cast<Accumulator>(get_element<Element>(args.iterator, operand, offset + k * stride));
}

CT_INLINE void store_total(const MatmulArgs& args, Index output, Index offset, Index split, Accumulator total) {
    if (args.split_count == 1) get_element<Output>(args.iterator, 0, offset) = cast<Output>(total);
    else static_cast<T*>(args.partial_sums)[output * args.split_count + split] = cast<T>(total);
}

// For a result with few rows or columns. The splits of an output are interleaved along k, `group_size` terms at a time.
CT_INLINE void multiply_vectors(const MatmulArgs& args) {
    const Iterator& iterator = args.iterator;
    const Index thread = Index(blockIdx.x) * BLOCK_THREADS + threadIdx.x;
    const Index group = thread >> (31 - __clz(args.group_size));
    const Index split = group / iterator.numel, output = group - split * iterator.numel;
    const Index rank = thread & (args.group_size - 1), end = split < args.split_count ? args.k_size : 0;
    const Offsets offsets = compute_offsets(iterator, output);
    Accumulator total = 0;
#pragma unroll 4
    for (Index k = split * args.group_size + rank; k < end; k += args.split_count * args.group_size) {
        total = total + load_input(args, 1, offsets.bytes[1], k) * load_input(args, 2, offsets.bytes[2], k);
    }
    total = warp_all_reduce(total, Sum(), args.group_size);
    if (rank == 0 && split < args.split_count) store_total(args, output, offsets.bytes[0], split, total);
}

// A block computes a tile of the result from tiles of the operands in shared memory, and a thread 4 x 4 elements of it.
// The splits of a tile are interleaved along k, TILE_DEPTH terms at a time.
CT_INLINE void multiply_tiles(const MatmulArgs& args) {
    constexpr int THREADS_PER_SIDE = 16, ITEMS = TILE_SIZE / THREADS_PER_SIDE;
    __shared__ Accumulator tiles[2][TILE_DEPTH][TILE_SIZE + 1];
    const Iterator& iterator = args.iterator;
    const IteratorDim &columns = iterator.dims[0], &rows = iterator.dims[RANK > 1];
    const unsigned column_tile_count = ceil_div(columns.size, TILE_SIZE);
    const unsigned row_tile_count = ceil_div(rows.size, TILE_SIZE);
    const Index first_column = Index(blockIdx.x % column_tile_count) * TILE_SIZE;
    const Index first_row = Index(blockIdx.x / column_tile_count % row_tile_count) * TILE_SIZE;
    const Index matrix = blockIdx.x / column_tile_count / row_tile_count;
    const Offsets origins = compute_offsets(iterator, matrix, 2, iterator.ndim);
    const int x = threadIdx.x % THREADS_PER_SIDE, y = threadIdx.x / THREADS_PER_SIDE;

    const auto load_tile = [&](int operand, const IteratorDim& dim, Index first, Index first_k) {
        const bool is_dense_along_k = (operand == 1 ? args.left_stride : args.right_stride) == sizeof(Element);
        const int depth = is_dense_along_k ? x : y;
#pragma unroll
        for (int j = 0; j < ITEMS; j++) {
            const int position = (is_dense_along_k ? y : x) + j * THREADS_PER_SIDE;
            const Index offset = origins.bytes[operand] + (first + position) * dim.strides[operand];
            const bool is_inside = first + position < dim.size && first_k + depth < args.k_size;
            tiles[operand - 1][depth][position] = is_inside ? load_input(args, operand, offset, first_k + depth) : 0;
        }
    };
    Accumulator totals[ITEMS][ITEMS] = {};
    for (Index first_k = blockIdx.y * TILE_DEPTH; first_k < args.k_size; first_k += args.split_count * TILE_DEPTH) {
        load_tile(1, rows, first_row, first_k), load_tile(2, columns, first_column, first_k);
        __syncthreads();
#pragma unroll 2
        for (int depth = 0; depth < TILE_DEPTH; depth++) {
#pragma unroll
            for (int i = 0; i < ITEMS * ITEMS; i++) {
                Accumulator& total = totals[i / ITEMS][i % ITEMS];
                total = total + tiles[0][depth][y + i / ITEMS * THREADS_PER_SIDE]
                              * tiles[1][depth][x + i % ITEMS * THREADS_PER_SIDE];
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < ITEMS * ITEMS; i++) {
        const Index row = first_row + y + i / ITEMS * THREADS_PER_SIDE;
        const Index column = first_column + x + i % ITEMS * THREADS_PER_SIDE;
        if (row >= rows.size || column >= columns.size) continue;
        const Index offset = origins.bytes[0] + row * rows.strides[0] + column * columns.strides[0];
        store_total(args, (matrix * rows.size + row) * columns.size + column, offset, blockIdx.y,
                    totals[i / ITEMS][i % ITEMS]);
    }
}
#endif
