// The distances between all pairs of rows, and their gradient, as _kernels/distance.pxd describes them.

struct PdistArgs {
    void* out;
    const void *points, *distances, *grad;
    Index point_count, feature_count;
    double p;
    int group_size;  // the threads that share a distance: a power of two up to WARP_SIZE
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"

CT_INLINE Index get_pair_index(Index i, Index j, Index point_count) {
    return i * point_count - i * (i + 1) / 2 + j - i - 1;
}

// Groups cover the square of pairs, and those on or below its diagonal read nothing. Whole warps enter the loop.
CT_INLINE void compute_pdist(const PdistArgs& args) {
    const T* points = static_cast<const T*>(args.points);
    const T p = args.p;
    const Index count = args.point_count, length = args.feature_count;
    CT_KERNEL_LOOP(item, ceil_div(count * count * args.group_size, WARP_SIZE) * WARP_SIZE) {
        const Index lane = item % args.group_size, group = item / args.group_size, i = group / count, j = group % count;
        T total = 0;
        for (Index k = lane; i < j && k < length; k += args.group_size) {
            const T magnitude = abs(points[i * length + k] - points[j * length + k]);
            if (is_infinite(p)) total = max_propagate_nan(total, magnitude);
            else total += p == 2 ? magnitude * magnitude : p != 1 && magnitude > 0 ? pow(magnitude, p) : magnitude;
        }
        total = is_infinite(p) ? warp_all_reduce(total, Max(), args.group_size)
                               : warp_all_reduce(total, Sum(), args.group_size);
        if (i >= j || lane) continue;
        if (p != 0 && p != 1 && !is_infinite(p)) total = p == 2 ? sqrt(total) : pow(total, 1 / p);
        static_cast<T*>(args.out)[get_pair_index(i, j, count)] = total;
    }
}

CT_INLINE void compute_pdist_gradient(const PdistArgs& args) {
    const T* points = static_cast<const T*>(args.points);
    const T p = args.p;
    CT_KERNEL_LOOP(item, args.point_count * args.feature_count) {
        const Index i = item / args.feature_count, k = item % args.feature_count;
        T total = 0;
        for (Index j = 0; j < args.point_count; j++) {
            const T difference = points[item] - points[j * args.feature_count + k];
            if (j == i || difference == 0) continue;
            const Index pair = i < j ? get_pair_index(i, j, args.point_count) : get_pair_index(j, i, args.point_count);
            const T distance = static_cast<const T*>(args.distances)[pair], ratio = abs(difference) / distance;
            if (distance == 0) continue;
            const T derivative =
                p == 1 ? T(1) : p == 2 ? ratio : is_infinite(p) ? T(abs(difference) == distance) : pow(ratio, p - 1);
            total += std::copysign(derivative, difference) * static_cast<const T*>(args.grad)[pair];
        }
        static_cast<T*>(args.out)[item] = total;
    }
}
#endif
