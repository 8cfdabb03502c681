// The reduction of bags of embedding rows, and the gradients of embeddings. The weight's gradient sums each run of
// equal sorted indices without atomics, so it is deterministic.
#include "sorted_runs.cuh"

struct EmbeddingGradientArgs {
    void* grad_weight;
    const void* grad;
    void* tile_sums;  // for each tile, the sum of the part of a run that continues from the tile before it
    const Index* sorted_indices;
    const Index* order;    // the position of each sorted index
    const Index* bag_ids;  // for each position, the row of `grad` or -1; if null, the position is the row
    const void* scales;    // for each position, or null
    Index index_count, row_count, row_length, padding_index, tile_length;
    bool scale_by_frequency;
};

struct BagArgs {
    void* out;
    Index *sizes, *bag_ids, *argmax;
    const char* weight;
    const Index *indices, *offsets;
    const void* scales;
    Index index_count, row_count, row_length, row_stride, padding_index, bag_count, offset_count;
    bool is_mean, is_max;
    ErrorReporter errors;
};

struct BagDotArgs {
    void* out;
    const void* grad;
    const Index *indices, *bag_ids;
    const char* weight;
    Index index_count, row_length, row_stride;
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"

CT_INLINE bool has_gradient(const EmbeddingGradientArgs& args, Index index) {
    return uint64_t(index) < uint64_t(args.row_count) && index != args.padding_index;
}

CT_INLINE T get_scale(const void* scales, Index position) {
    return scales ? static_cast<const T*>(scales)[position] : T(1);
}

template <class E>
CT_INLINE void add_row(Vector<T, WIDTH>& sums, const E* address, T scale) {
    const Vector<T, WIDTH> values = load_vector<T, WIDTH>(address);
#pragma unroll
    for (int j = 0; j < WIDTH; j++) sums[j] = multiply_add(values[j], scale, sums[j]);
}

CT_INLINE Vector<T, WIDTH> sum_gradients(const EmbeddingGradientArgs& args, Index begin, Index end, Index column) {
    Vector<T, WIDTH> sums = {};
#pragma unroll 4
    for (Index i = begin; i < end; i++) {
        const Index position = args.order[i], row = args.bag_ids ? args.bag_ids[position] : position;
        if (row < 0) continue;
        add_row(sums, static_cast<const Element*>(args.grad) + row * args.row_length + column,
                get_scale(args.scales, position));
    }
    return sums;
}

CT_INLINE void sum_tile_heads(const EmbeddingGradientArgs& args) {
    const Index vectors_per_row = args.row_length / WIDTH;
    CT_KERNEL_LOOP(i, (ceil_div(args.index_count, args.tile_length) - 1) * vectors_per_row) {
        const Index tile = 1 + i / vectors_per_row, column = i % vectors_per_row * WIDTH;
        const Index start = tile * args.tile_length, index = args.sorted_indices[start];
        if (index != args.sorted_indices[start - 1] || !has_gradient(args, index)) continue;
        const Index tile_end = min_index(start + args.tile_length, args.index_count);
        const Index end = find_run_end(args.sorted_indices, start, tile_end);
        T* out = static_cast<T*>(args.tile_sums) + tile * args.row_length + column;
        store_vector(out, sum_gradients(args, start, end, column));
    }
}

CT_INLINE void sum_runs(const EmbeddingGradientArgs& args) {
    const Index vectors_per_row = args.row_length / WIDTH;
    CT_KERNEL_LOOP(i, args.index_count * vectors_per_row) {
        const Index start = i / vectors_per_row, column = i % vectors_per_row * WIDTH;
        const Index index = args.sorted_indices[start];
        if ((start && index == args.sorted_indices[start - 1]) || !has_gradient(args, index)) continue;
        const Index end = find_run_end(args.sorted_indices, start, args.index_count);
        const Index next_tile = start / args.tile_length + 1;
        Vector<T, WIDTH> sums = sum_gradients(args, start, min_index(end, next_tile * args.tile_length), column);
#pragma unroll 4
        for (Index tile = next_tile; tile < ceil_div(end, args.tile_length); tile++) {
            add_row(sums, static_cast<const T*>(args.tile_sums) + tile * args.row_length + column, T(1));
        }
        Output* out = static_cast<Output*>(args.grad_weight) + index * args.row_length + column;
        Vector<T, WIDTH> values = load_vector<T, WIDTH>(out);
#pragma unroll
        for (int j = 0; j < WIDTH; j++) values[j] += args.scale_by_frequency ? sums[j] / T(end - start) : sums[j];
        store_vector(out, values);
    }
}

// One thread reduces WIDTH columns of a bag. A bag with invalid offsets is empty, and an invalid index is skipped.
CT_INLINE void reduce_bags(const BagArgs& args) {
    const Index vectors_per_row = args.row_length / WIDTH;
    CT_KERNEL_LOOP(item, args.bag_count * vectors_per_row) {
        const Index bag = item / vectors_per_row, column = item % vectors_per_row * WIDTH, start = args.offsets[bag];
        Index end = bag + 1 < args.offset_count ? args.offsets[bag + 1] : args.index_count, size = 0;
        const bool is_start_valid = start >= 0 && start <= (bag ? args.index_count : 0);
        if (!is_start_valid || end < start || end > args.index_count) {
            report_bad_index(args.errors, is_start_valid ? end : start, args.index_count);
            end = start;
        }
        Vector<T, WIDTH> results = {};
        Vector<Index, WIDTH> rows = {};
        for (Index i = start; i < end; i++) {
            const Index row = args.indices[i];
            if (uint64_t(row) >= uint64_t(args.row_count) || row == args.padding_index) continue;
            if (args.bag_ids && column == 0) args.bag_ids[i] = bag;
            const Element* address = reinterpret_cast<const Element*>(args.weight + row * args.row_stride) + column;
            if (args.is_max) {
                const Vector<T, WIDTH> values = load_vector<T, WIDTH>(address);
#pragma unroll
                for (int j = 0; j < WIDTH; j++) {
                    if (size == 0 || values[j] > results[j]) results[j] = values[j], rows[j] = row;
                }
            } else {
                add_row(results, address, get_scale(args.scales, i));
            }
            size++;
        }
        if (column == 0) args.sizes[bag] = size;
#pragma unroll
        for (int j = 0; j < WIDTH; j++) {
            if (args.is_mean && size) results[j] /= T(size);
            if (args.argmax) args.argmax[bag * args.row_length + column + j] = rows[j];
        }
        store_vector(static_cast<Element*>(args.out) + bag * args.row_length + column, results);
    }
}

// One warp computes each dot product. An index that has a bag is valid.
CT_INLINE void compute_bag_dots(const BagDotArgs& args) {
    CT_KERNEL_LOOP(item, args.index_count * WARP_SIZE) {
        const Index i = item / WARP_SIZE, lane = item % WARP_SIZE, bag = args.bag_ids[i];
        T total = 0;
        if (bag >= 0) {
            const Element* grad = static_cast<const Element*>(args.grad) + bag * args.row_length;
            const Element* row = reinterpret_cast<const Element*>(args.weight + args.indices[i] * args.row_stride);
            for (Index j = lane; j < args.row_length; j += WARP_SIZE) total += cast<T>(grad[j]) * cast<T>(row[j]);
        }
        total = warp_all_reduce(total, Sum());
        if (lane == 0) static_cast<T*>(args.out)[i] = total;
    }
}
#endif
