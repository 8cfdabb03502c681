// Sample one category from each row of weights, with one block for each row. The order of the categories in a
// cumulative distribution is arbitrary, so the block first chooses among the threads' sums of interleaved categories,
// and then among the categories of that thread. A row may have as many categories as the block's size squared.

struct CategoricalArgs {
    Index* samples;
    const void* weights;
    const double* uniforms;  // two in [0, 1) for each row
    Index row_count, category_count;
    ErrorReporter errors;
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"
#include "prefix_sum.cuh"

constexpr int BLOCK_THREADS = 1024;

// Return the thread in whose share of the block's total `weight` the `fraction` falls, or -1 if no weight is positive.
CT_INLINE int choose_thread(double weight, double fraction) {
    double total;
    const double start = sum_preceding_threads(weight, total);
    const int candidate = weight > 0 && start <= fraction * total ? threadIdx.x : -1;
    return block_all_reduce(candidate, Max());
}

CT_INLINE void sample_row(const CategoricalArgs& args, Index row) {
    const Element* weights = static_cast<const Element*>(args.weights) + row * args.category_count;
    const unsigned count = args.category_count;
    double max_weight = 0, sum = 0;
    if constexpr (sizeof(Element) == 8) {  // only float64 weights can overflow the sums
        for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
            max_weight = Max()(max_weight, cast<double>(weights[i]));
        }
        max_weight = block_all_reduce(max_weight, Max());
    }
    const auto scale_weight = [&](T weight) { return sizeof(Element) == 8 ? weight / max_weight : double(weight); };
    bool is_valid = true;
#pragma unroll 8
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
        const T weight = cast<T>(weights[i]);
        is_valid &= weight >= 0 && weight < INFINITY, sum += scale_weight(weight);
    }
    const int owner = choose_thread(sum, args.uniforms[2 * row]);
    Index sample = 0;
    if (__syncthreads_and(is_valid) && owner >= 0) {
        const unsigned i = owner + threadIdx.x * blockDim.x;
        const double weight = i < count ? scale_weight(cast<T>(weights[i])) : 0;
        sample = owner + Index(blockDim.x) * Max()(choose_thread(weight, args.uniforms[2 * row + 1]), 0);
    } else if (threadIdx.x == 0) {
        report_error(args.errors, BAD_VALUE, row, 0);
    }
    if (threadIdx.x == 0) args.samples[row] = sample;
}

CT_INLINE void sample_categories(const CategoricalArgs& args) {
    for (Index row = blockIdx.x; row < args.row_count; row += gridDim.x) sample_row(args, row);
}
#endif
