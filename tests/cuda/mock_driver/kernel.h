// The interface between the mock driver and a kernel compiled for the host.
#pragma once

struct Dimensions {
    unsigned x, y, z;
};

struct ThreadCoordinates {
    Dimensions thread, block, threads, blocks;
    char *dynamic_shared;
};

struct Kernel {
    void (*call)(const void *arguments);
    unsigned long argument_size;
    unsigned max_threads, static_shared_bytes;  // from the cubin
    ThreadCoordinates *coordinates;
    char *shared_begin, *shared_end;
};

// Waits for the block's threads. Returns the number of them whose `predicate` is true.
extern "C" int mock_barrier(int line, bool predicate = false);

// Waits for the lanes in `mask`. Returns the `value` of the lane `source_lane`, or for BALLOT the mask of the lanes
// whose value is nonzero. For ALL_GATHER it returns the mask of the lanes that took part, whose values
// `mock_get_lane_value` gives until this lane's next exchange.
constexpr int BALLOT = -1, ALL_GATHER = -2;
extern "C" unsigned long mock_exchange_in_warp(unsigned mask, unsigned long value, int source_lane);
extern "C" unsigned long mock_get_lane_value(int lane);
extern "C" unsigned mock_get_lane();
