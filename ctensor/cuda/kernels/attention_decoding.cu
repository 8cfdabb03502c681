// Attention of a few queries to many keys, which reads each key and value once for ROWS queries.
//
// A block takes one split of the keys of a head, and each run of `lane_count` threads takes every nth key of that.
// With one split, the block stores the result. With several, `merge_splits` follows.
#include "attention.cuh"

// Merge `count` partial results of one column, which are `stride` apart, and whose maximum and sum are adjacent.
CT_INLINE void merge_column(const T* values, Index value_stride, const T* statistics, Index statistics_stride,
                            int count, T& maximum, T& sum, T& value) {
    maximum = -INFINITY, sum = value = 0;
#pragma unroll 4
    for (int i = 0; i < count; i++) {
        if (statistics[i * statistics_stride] > maximum) maximum = statistics[i * statistics_stride];
    }
#pragma unroll 4
    for (int i = 0; i < count; i++) {
        const T factor = exponentiate(statistics[i * statistics_stride] - get_shift(maximum));
        sum += factor * statistics[i * statistics_stride + 1], value += factor * values[i * value_stride];
    }
}

CT_INLINE void store_result(const AttentionArgs& args, const RowIndex& row, Index column, T maximum, T sum, T value) {
    const HeadMatrices& result = args.operands[RESULT_MATRIX];
    store_element(result, get_row(result, row), column, value * invert_sum(sum));
    if (column == 0) store_statistics(args, get_row_id(args, row), maximum, sum);
}

CT_INLINE T* get_partial_results(const AttentionArgs& args, const RowIndex& row) {
    const Index index = get_row_id(args, row) - args.first_row_id;
    return static_cast<T*>(args.partial_results) + index * args.split_count * (args.value_size + 2);
}

CT_INLINE void decode(const AttentionArgs& args) {
    __shared__ T shared_values[BLOCK_THREADS * CHUNK_WIDTH], shared_statistics[BLOCK_THREADS * 2];
    const int row_count = args.group_size * args.query_count, tile_count = (row_count + ROWS - 1) / ROWS;
    const int run = threadIdx.x / args.lane_count, run_count = BLOCK_THREADS / args.lane_count;
    const int width = get_column_step(args), split = blockIdx.y;
    const Index begin = split * args.split_key_count, end = min_index(begin + args.split_key_count, args.key_count);
    // The tiles of a head are adjacent blocks, so all but one of them find the keys in the L2 cache.
    for (Index task = blockIdx.x; task < args.head_count * tile_count; task += gridDim.x) {
        const int first_row = task % tile_count * ROWS;
        const RowIndex head = make_row_index(args, task / tile_count, 0, 0);
        RowIndex rows[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int index = min_index(first_row + r, row_count - 1);
            rows[r] = head;
            rows[r].group = index / int(args.query_count), rows[r].position = index % int(args.query_count);
        }
#pragma unroll 1
        for (Index first_column = 0; first_column < args.value_size; first_column += width) {
            PartialResult results[ROWS];
            attend_to_keys<ROWS, IS_SIMPLE ? 4 : 1, IS_SIMPLE>(args, rows, first_column + get_lane_column(args), begin,
                                                               end, run_count, run, results);
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                CT_FOR_CHUNK(j) shared_values[threadIdx.x * CHUNK_WIDTH + j] = results[r].values[j];
                if (get_lane_column(args) == 0) {
                    shared_statistics[2 * run] = results[r].maximum, shared_statistics[2 * run + 1] = results[r].sum;
                }
                __syncthreads();
                const Index column = first_column + threadIdx.x;
                if (threadIdx.x < width && column < args.value_size && first_row + r < row_count) {
                    T maximum, sum, value;
                    merge_column(shared_values + threadIdx.x, width, shared_statistics, 2, run_count, maximum, sum,
                                 value);
                    if (args.split_count == 1) {
                        store_result(args, rows[r], column, maximum, sum, value);
                    } else {
                        T* partial = get_partial_results(args, rows[r]) + split * (args.value_size + 2);
                        partial[column] = value;
                        if (column == 0) partial[args.value_size] = maximum, partial[args.value_size + 1] = sum;
                    }
                }
                __syncthreads();  // the next row overwrites the shared memory
            }
        }
    }
}

CT_INLINE void merge_splits(const AttentionArgs& args) {
    CT_KERNEL_LOOP(i, args.head_count * args.group_size * args.query_count * args.value_size) {
        const RowIndex row = unravel_row(args, i / args.value_size, args.group_size, args.query_count);
        const Index column = i % args.value_size, stride = args.value_size + 2;
        const T* partials = get_partial_results(args, row);
        T maximum, sum, value;
        merge_column(partials + column, stride, partials + args.value_size, stride, args.split_count, maximum, sum,
                     value);
        store_result(args, row, column, maximum, sum, value);
    }
}
