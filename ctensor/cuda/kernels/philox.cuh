// Philox 4x32-10 (Salmon et al., 2011). The key is the seed, and the counter is the offset in the tensor and the
// index of the call, so the values depend on neither the grid nor the device.
#pragma once

// The random state of one call. In a graph, the key is read from device memory, which is set before each replay.
struct PhiloxState {
    unsigned long seed, call_index;
    const unsigned long* replay_key;  // null, or the seed and the index that `call_index` is relative to
};

#ifdef __CUDACC_RTC__
struct PhiloxKey {
    unsigned long seed, call_index;
};

CT_INLINE PhiloxKey load_philox_key(const PhiloxState& state) {
    if (!state.replay_key) return {state.seed, state.call_index};
    return {state.replay_key[0], state.replay_key[1] + state.call_index};
}

struct PhiloxOutput {
    unsigned words[4];
    CT_INLINE uint64_t get_uint64(int j) const { return uint64_t(words[2 * j]) << 32 | words[2 * j + 1]; }
};

CT_INLINE PhiloxOutput run_philox(uint64_t key, uint64_t low, uint64_t high) {
    unsigned a = low, b = low >> 32, c = high, d = high >> 32, key0 = key, key1 = key >> 32;
#pragma unroll
    for (int round = 0; round < 10; round++) {
        const uint64_t product0 = uint64_t(a) * 0xd2511f53u, product1 = uint64_t(c) * 0xcd9e8d57u;
        a = unsigned(product1 >> 32) ^ b ^ key0, b = product1;
        c = unsigned(product0 >> 32) ^ d ^ key1, d = product0;
        key0 += 0x9e3779b9u, key1 += 0xbb67ae85u;
    }
    return {{a, b, c, d}};
}
#endif
