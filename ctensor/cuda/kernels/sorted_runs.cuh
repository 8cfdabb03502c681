// Runs of equal keys in a sorted vector. To reduce them without atomics, runs are split at the boundaries of tiles:
// one kernel reduces the part of each tile that continues a run, and another finishes each run from those.
#pragma once

// A long run costs a thread about `tile_length + count / tile_length` steps.
constexpr Index choose_tile_length(Index count) {
    Index tile_length = 32;
    while (16 * tile_length * tile_length < count) tile_length *= 2;
    return tile_length;
}

#ifdef __CUDACC_RTC__
// Return the end of the run that includes `start`, or `limit` if that is less. Steps double, so short runs are cheap.
CT_INLINE Index find_run_end(const Index* sorted_keys, Index start, Index limit) {
    const Index key = sorted_keys[start];
    Index low = start + 1, step = 1;
    while (low + step <= limit && sorted_keys[low + step - 1] == key) low += step, step *= 2;
    while (step /= 2) {
        if (low + step <= limit && sorted_keys[low + step - 1] == key) low += step;
    }
    return low;
}
#endif
