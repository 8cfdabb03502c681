// The parts of dense linear algebra that cuSOLVER and cuBLAS lack, as _kernels/linalg.pxd describes them.

struct PointerArgs {
    char** out;
    char* first;
    Index stride, count;
};

struct RowOrderArgs {
    Index* order;
    const int* pivots;
    Index batch_size, row_count, pivot_count;
    ErrorReporter errors;
};

struct ReflectionArgs {
    void* matrices;
    const void *reflections, *scales;
    Index batch_size, row_count, column_count, reflection_count;
    Index reflection_stride;  // in elements, between the matrices of `reflections`
    int group_size;           // the threads that share a column: a power of two up to WARP_SIZE
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"

// The batched routines take an array with the address of each matrix.
CT_INLINE void fill_pointers(const PointerArgs& args) {
    CT_KERNEL_LOOP(item, args.count) args.out[item] = args.first + item * args.stride;
}

// Each thread traces one position back through the swaps, so no thread depends on another.
CT_INLINE void compute_row_order(const RowOrderArgs& args) {
    CT_KERNEL_LOOP(item, args.batch_size * args.row_count) {
        const int* pivots = args.pivots + item / args.row_count * args.pivot_count;
        Index row = item % args.row_count;
        for (Index j = args.pivot_count - 1; j >= 0; j--) {
            const Index other = Index(pivots[j]) - 1;
            if (other < 0 || other >= args.row_count) report_error(args.errors, BAD_VALUE, other + 1, args.row_count);
            else row = row == j ? other : row == other ? j : row;
        }
        args.order[item] = row;
    }
}

template <class V>
CT_INLINE V conjugate(V value) {
    if constexpr (is_complex<V>) return conj(value);
    else return value;
}

// A group applies the reflections to one column, the last one first. An element is only ever accessed by one thread.
CT_INLINE void apply_reflections(const ReflectionArgs& args) {
    const Index column_count = args.batch_size * args.column_count;
    CT_KERNEL_LOOP(item, ceil_div(column_count * args.group_size, WARP_SIZE) * WARP_SIZE) {
        const Index lane = item % args.group_size, column_index = min_index(item / args.group_size, column_count - 1);
        const Index matrix = column_index / args.column_count;
        const Index end = item / args.group_size < column_count ? args.row_count : 0;  // whole warps must shuffle
        T* column = static_cast<T*>(args.matrices) + column_index * args.row_count;
        const T* reflections = static_cast<const T*>(args.reflections) + matrix * args.reflection_stride;
        for (Index j = args.reflection_count - 1; j >= 0; j--) {
            const T* vector = reflections + j * args.row_count;
            const Index start = j + ((lane - j) & (args.group_size - 1));
            T total = 0;
            for (Index i = start; i < end; i += args.group_size) {
                total = total + (i == j ? column[i] : conjugate(vector[i]) * column[i]);
            }
            total = warp_all_reduce(total, Sum(), args.group_size);
            total = total * static_cast<const T*>(args.scales)[matrix * args.reflection_count + j];
            for (Index i = start; i < end; i += args.group_size) {
                column[i] = column[i] - (i == j ? total : vector[i] * total);
            }
        }
    }
}
#endif
