// Reductions and scans across the threads of a one-dimensional block whose size is a multiple of WARP_SIZE. Every
// thread of the warp, or for groups wider than a warp of the block, must make the call. With a commutative `combine`,
// all the threads of a group receive the same bits.

constexpr unsigned FULL_WARP = 0xffffffff;

struct Sum {
    template <class V> CT_INLINE V operator()(V a, V b) const { return a + b; }
};

struct Max {
    template <class V> CT_INLINE V operator()(V a, V b) const { return max_propagate_nan(a, b); }
};

// Apply `shuffle` to each word of `value`, which may be of any trivially copyable type.
template <class V, class Shuffle>
CT_INLINE V shuffle_words(V value, Shuffle shuffle) {
    using Word = std::conditional_t<sizeof(V) % 8 == 0, unsigned long long, unsigned>;
    constexpr int WORD_COUNT = (sizeof(V) + sizeof(Word) - 1) / sizeof(Word);
    Word words[WORD_COUNT] = {};
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (int j = 0; j < WORD_COUNT; j++) words[j] = shuffle(words[j]);
    memcpy(&value, words, sizeof value);
    return value;
}

// Return the `value` of the lane whose index is this lane's xor `lane_mask`.
template <class V>
CT_INLINE V shuffle_xor(V value, int lane_mask) {
    return shuffle_words(value, [=](auto word) { return __shfl_xor_sync(FULL_WARP, word, lane_mask); });
}

// Return the `value` of the lane `distance` before this one, or this lane's if there is none.
template <class V>
CT_INLINE V shuffle_up(V value, int distance) {
    return shuffle_words(value, [=](auto word) { return __shfl_up_sync(FULL_WARP, word, distance); });
}

template <class V>
CT_INLINE V shuffle_from(V value, int lane) {
    return shuffle_words(value, [=](auto word) { return __shfl_sync(FULL_WARP, word, lane); });
}

// Scan each run of `width` lanes, a power of two. The first argument of `combine` is from the lower lanes.
template <class V, class Combine>
CT_INLINE V warp_inclusive_scan(V value, Combine combine, int width = WARP_SIZE) {
#pragma unroll
    for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
        if (distance >= width) break;
        const V lower = shuffle_up(value, distance);
        if ((threadIdx.x & (width - 1)) >= distance) value = combine(lower, value);
    }
    return value;
}

// Reduce each run of `width` lanes, a power of two.
template <class V, class Combine>
CT_INLINE V warp_all_reduce(V value, Combine combine, int width = WARP_SIZE) {
#pragma unroll
    for (int lane_mask = WARP_SIZE / 2; lane_mask; lane_mask /= 2) {
        if (lane_mask < width) value = combine(value, shuffle_xor(value, lane_mask));
    }
    return value;
}

// Reduce each run of `group_size` threads: a power of two up to WARP_SIZE, or a multiple that divides the block size.
template <class V, class Combine>
CT_INLINE V group_all_reduce(V value, Combine combine, int group_size) {
    __shared__ V warp_results[1024 / WARP_SIZE];
    value = warp_all_reduce(value, combine, group_size);
    if (group_size <= WARP_SIZE) return value;
    if (threadIdx.x % WARP_SIZE == 0) warp_results[threadIdx.x / WARP_SIZE] = value;
    __syncthreads();
    const int warp_count = group_size / WARP_SIZE, first_warp = threadIdx.x / group_size * warp_count;
    value = warp_results[first_warp];
    for (int warp = 1; warp < warp_count; warp++) value = combine(value, warp_results[first_warp + warp]);
    __syncthreads();  // the next call overwrites `warp_results`
    return value;
}

template <class V, class Combine>
CT_INLINE V block_all_reduce(V value, Combine combine) {
    return group_all_reduce(value, combine, blockDim.x);
}
