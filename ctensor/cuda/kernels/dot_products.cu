// A matrix product as one dot product per output, which a group of threads sums WIDTH elements at a time.

constexpr int MAX_OUTPUT_DIMS = 5;

// The operands are the output, the left matrix, the right matrix and the addend. Strides are in bytes.
struct DotProductArgs {
    char* data[4];
    void* partial_sums;  // [output_count, split_count], if the inner dimension is split between groups
    Index sizes[MAX_OUTPUT_DIMS], strides[MAX_OUTPUT_DIMS][4];  // innermost first
    Index left_step, right_step;                                // from one vector of WIDTH elements to the next
    Index output_count, vector_count, split_count;
    double alpha, beta;
    int ndim, group_shift;  // a group has 2 ** group_shift threads
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"

struct OperandAddresses {
    char* data[4];
};

CT_INLINE OperandAddresses compute_addresses(const DotProductArgs& args, Index index) {
    OperandAddresses addresses = {{args.data[0], args.data[1], args.data[2], args.data[3]}};
    for (int d = 0; d < args.ndim; d++) {
        const Index quotient = d + 1 < args.ndim ? index / args.sizes[d] : 0;
#pragma unroll
        for (int k = 0; k < 4; k++) addresses.data[k] += (index - quotient * args.sizes[d]) * args.strides[d][k];
        index = quotient;
    }
    return addresses;
}

CT_INLINE void store_output(const DotProductArgs& args, const OperandAddresses& addresses, T sum) {
    sum *= T(args.alpha);
    if (args.beta != 0) {
        const char* addend = addresses.data[3];
        sum += T(args.beta) * (addend == addresses.data[0] ? cast<T>(*reinterpret_cast<const Output*>(addend))
                                                           : cast<T>(*reinterpret_cast<const Element*>(addend)));
    }
    *reinterpret_cast<Output*>(addresses.data[0]) = cast<Output>(sum);
}

// Sum the vectors `first`, `first + step` and so on.
CT_INLINE T sum_products(const DotProductArgs& args, const OperandAddresses& addresses, Index first, Index step) {
    const char *left = addresses.data[1] + first * args.left_step, *right = addresses.data[2] + first * args.right_step;
    const Index left_step = step * args.left_step, right_step = step * args.right_step;
    constexpr int UNROLL = WIDTH == 1 ? 8 : 4;
    using Elements = Vector<Element, WIDTH>;
    T sums[UNROLL] = {};
    for (Index i = first; i < args.vector_count; i += UNROLL * step) {
        Elements left_values[UNROLL] = {}, right_values[UNROLL] = {};  // all the loads are issued before any use
#pragma unroll
        for (int u = 0; u < UNROLL; u++, left += left_step, right += right_step) {
            if (i + u * step >= args.vector_count) continue;
            left_values[u] = *reinterpret_cast<const Elements*>(left);
            right_values[u] = *reinterpret_cast<const Elements*>(right);
        }
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
#pragma unroll
            for (int j = 0; j < WIDTH; j++) sums[u] += cast<T>(left_values[u][j]) * cast<T>(right_values[u][j]);
        }
    }
#pragma unroll
    for (int u = 1; u < UNROLL; u++) sums[0] += sums[u];
    return sums[0];
}

// The grid's second dimension splits the inner dimension.
CT_INLINE void compute_dot_products(const DotProductArgs& args) {
    const int group_size = 1 << args.group_shift, lane = threadIdx.x & (group_size - 1);
    const int group_count = blockDim.x >> args.group_shift;
    for (Index start = Index(blockIdx.x) * group_count; start < args.output_count;
         start += Index(gridDim.x) * group_count) {
        const Index index = start + (threadIdx.x >> args.group_shift);
        const bool is_active = index < args.output_count;
        const OperandAddresses addresses = compute_addresses(args, is_active ? index : 0);
        const Index first = is_active ? blockIdx.y * group_size + lane : args.vector_count;
        const T sum = group_all_reduce(sum_products(args, addresses, first, gridDim.y * group_size), Sum(), group_size);
        if (!is_active || lane) continue;
        if (gridDim.y == 1) store_output(args, addresses, sum);
        else static_cast<T*>(args.partial_sums)[index * gridDim.y + blockIdx.y] = sum;
    }
}

// One block per output.
CT_INLINE void merge_dot_products(const DotProductArgs& args) {
    const T* partial_sums = static_cast<const T*>(args.partial_sums) + blockIdx.x * args.split_count;
    T sum = 0;
    for (int i = threadIdx.x; i < args.split_count; i += blockDim.x) sum += partial_sums[i];
    sum = block_all_reduce(sum, Sum());
    if (threadIdx.x == 0) store_output(args, compute_addresses(args, blockIdx.x), sum);
}
#endif
