// The prefix sum across a block, from which sorting, selection and compaction compute their output positions.
#include "collectives.cuh"

CT_INLINE unsigned get_lane_index() { return threadIdx.x % WARP_SIZE; }
CT_INLINE unsigned get_lower_lanes() { return (1u << get_lane_index()) - 1; }

// Return the sum of `value` over the preceding threads, and set `total` to the sum over the block. Every thread of the
// block, whose size is a multiple of WARP_SIZE, must make the call. The call is also a barrier.
template <class V>
CT_INLINE V sum_preceding_threads(V value, V& total) {
    __shared__ V warp_sums[1024 / WARP_SIZE];
    const V sum = warp_inclusive_scan(value, Sum());
    if (get_lane_index() == WARP_SIZE - 1) warp_sums[threadIdx.x / WARP_SIZE] = sum;
    __syncthreads();
    V preceding_sum = sum - value;
    total = 0;
#pragma unroll 4
    for (unsigned warp = 0; warp < blockDim.x / WARP_SIZE; warp++) {
        if (warp == threadIdx.x / WARP_SIZE) preceding_sum += total;
        total += warp_sums[warp];
    }
    __syncthreads();  // the next call overwrites `warp_sums`
    return preceding_sum;
}
