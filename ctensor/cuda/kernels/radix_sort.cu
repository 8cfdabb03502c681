// Stable sort of long rows, one byte of the key at a time from the least significant. Each pass counts the digits of
// every tile, scans the counts, and moves the tiles' elements. No block waits for another.
//
// The first pass over integers also finds the range of the keys, and the passes above that range return at once. The
// passes alternate between the result and a scratch buffer, starting so that the last one writes the result.
#include "sort_keys.cuh"

constexpr int DIGIT_COUNT = 256;
constexpr int MAX_UNSCANNED_TILES = 16;  // with so few tiles in a row, each block sums the counts itself

// The tile's values and indices must fit in 48 KiB of shared memory.
constexpr int get_tile_length(int itemsize) { return DIGIT_COUNT * (itemsize == 8 ? 12 : 16); }

struct RadixSortArgs {
    void *values, *scratch_values;
    Index* indices;  // may be null. Before the last pass it holds 32-bit columns, as `scratch_columns` does.
    unsigned* scratch_columns;
    const void* input;
    const Index* source_indices;  // what to return in place of each element's column, or null
    unsigned* counts;  // [row][digit][tile], or [row][tile][digit] up to MAX_UNSCANNED_TILES
    unsigned* totals;  // [row][digit]
    unsigned long long* key_bounds;  // null, or the maxima of MAX_KEY - key and of key, which start as 0
    Index length;
    unsigned tile_count;  // in each row
    int pass;
    bool descending;
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"
#include "prefix_sum.cuh"

static_assert(BLOCK_THREADS == DIGIT_COUNT);
constexpr int TILE_LENGTH = get_tile_length(sizeof(Element)), TILE_ITEMS = TILE_LENGTH / BLOCK_THREADS;
constexpr int WARP_COUNT = BLOCK_THREADS / WARP_SIZE;

struct Pass {
    KeyWord base = 0;  // subtracted from each key. It leaves the first digit as it is.
    int shift, later_pass_count;  // the count is negative if this pass is not needed
    KeyWord inversion;

    CT_INLINE Pass(const RadixSortArgs& args, bool are_bounds_known) {
        shift = 8 * args.pass, inversion = args.descending ? MAX_KEY : 0;
        int pass_count = sizeof(Key);
        if (!HAS_NAN && args.key_bounds && are_bounds_known) {
            base = (MAX_KEY - args.key_bounds[0]) / DIGIT_COUNT * DIGIT_COUNT;
            pass_count = (71 - __clzll((args.key_bounds[1] - base) | 1)) / 8;
        }
        later_pass_count = pass_count - 1 - args.pass;
    }

    CT_INLINE unsigned get_digit(Element value) const {
        return ((compute_ascending_key(value) ^ inversion) - base) >> shift & (DIGIT_COUNT - 1);
    }

    CT_INLINE bool writes_scratch() const { return later_pass_count % 2; }

    CT_INLINE const Element* get_source(const RadixSortArgs& args) const {
        return static_cast<const Element*>(!shift ? args.input : writes_scratch() ? args.values : args.scratch_values);
    }
};

struct Tile {
    Index row, row_start;
    unsigned index, first_column, length;

    CT_INLINE Tile(const RadixSortArgs& args) : row(blockIdx.x / args.tile_count), index(blockIdx.x % args.tile_count) {
        row_start = row * args.length, first_column = index * TILE_LENGTH;
        length = min_index(TILE_LENGTH, args.length - first_column);
    }
};

CT_INLINE unsigned& get_count(const RadixSortArgs& args, Index row, unsigned tile, unsigned digit) {
    const bool is_scanned = args.tile_count > MAX_UNSCANNED_TILES;
    const unsigned offset = is_scanned ? digit * args.tile_count + tile : tile * DIGIT_COUNT + digit;
    return args.counts[row * DIGIT_COUNT * args.tile_count + offset];
}

// Element j of a thread is at `first + j * STRIDE` of the tile. Return the distance from `first` to the tile's end.
template <int STRIDE, class E>
CT_INLINE int load_tile(E (&items)[TILE_ITEMS], const E* source, const Tile& tile, unsigned first) {
    const int count = tile.length - first;
    source += tile.row_start + tile.first_column + first;
#pragma unroll
    for (int j = 0; j < TILE_ITEMS; j++) items[j] = j * STRIDE < count ? source[j * STRIDE] : E();
    return count;
}

CT_INLINE void count_digits(const RadixSortArgs& args) {
    __shared__ unsigned counts[DIGIT_COUNT + 1];  // the last takes the padding, which avoids a branch
    const Pass pass(args, args.pass > 0);
    const Tile tile(args);
    if (pass.later_pass_count < 0) return;
    Element values[TILE_ITEMS];
    const int count = load_tile<BLOCK_THREADS>(values, pass.get_source(args), tile, threadIdx.x);
    counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll
    for (int j = 0; j < TILE_ITEMS; j++) {
        const unsigned digit = pass.get_digit(values[j]);
        atomicAdd(&counts[j * BLOCK_THREADS < count ? digit : DIGIT_COUNT], 1u);
    }
    __syncthreads();
    get_count(args, tile.row, tile.index, threadIdx.x) = counts[threadIdx.x];
    if (HAS_NAN || !args.key_bounds || args.pass) return;
    const auto get_maximum = [](KeyWord a, KeyWord b) { return a > b ? a : b; };
#pragma unroll
    for (int side = 0; side < 2; side++) {
        KeyWord bound = 0;
#pragma unroll
        for (int j = 0; j < TILE_ITEMS; j++) {
            if (j * BLOCK_THREADS < count) bound = get_maximum(bound, compute_key(values[j], args.descending == side));
        }
        bound = block_all_reduce(bound, get_maximum);
        if (threadIdx.x == 0) atomicMax(args.key_bounds + side, static_cast<unsigned long long>(bound));
    }
}

// A block replaces the counts of one digit in one row by their exclusive prefix sums.
CT_INLINE void scan_counts(const RadixSortArgs& args) {
    if (Pass(args, true).later_pass_count < 0) return;
    unsigned* counts = args.counts + Index(blockIdx.x) * args.tile_count;
    const unsigned tiles_per_thread = (args.tile_count + blockDim.x - 1) / blockDim.x;
    const unsigned begin = threadIdx.x * tiles_per_thread, end = min_index(begin + tiles_per_thread, args.tile_count);
    unsigned sum = 0, total;
    for (unsigned tile = begin; tile < end; tile++) sum += counts[tile];
    sum = sum_preceding_threads(sum, total);
    for (unsigned tile = begin; tile < end; tile++) {
        const unsigned count = counts[tile];
        counts[tile] = sum, sum += count;
    }
    if (threadIdx.x == 0) args.totals[blockIdx.x] = total;
}

// Return the lanes that have this lane's `digit`. Eight ballots are faster than __match_any_sync on distinct values.
CT_INLINE unsigned match_digit(unsigned digit) {
    unsigned peers = FULL_WARP;
#pragma unroll
    for (unsigned bit = 1; bit < DIGIT_COUNT; bit *= 2) {
        unsigned lanes;
#ifdef __CUDA_ARCH__  // NVRTC takes twice the instructions for the C++ form
        asm volatile("{ .reg .pred p; and.b32 %0, %1, %2; setp.ne.u32 p, %0, 0;"
                     "  vote.sync.ballot.b32 %0, p, 0xffffffff; @!p not.b32 %0, %0; }"
                     : "=&r"(lanes) : "r"(digit), "r"(bit));
#else
        lanes = __ballot_sync(FULL_WARP, digit & bit) ^ (digit & bit ? 0 : FULL_WARP);
#endif
        peers &= lanes;
    }
    return peers;
}

// Sort the tile by digit in shared memory, so that each digit's elements are written to adjacent addresses.
CT_INLINE void move_tiles(const RadixSortArgs& args) {
    __shared__ Element sorted_values[TILE_LENGTH];
    __shared__ unsigned sorted_columns[TILE_LENGTH], warp_counts[WARP_COUNT][DIGIT_COUNT], shifts[DIGIT_COUNT];
    const Pass pass(args, true);
    const Tile tile(args);
    if (pass.later_pass_count < 0) return;
    const unsigned warp = threadIdx.x / WARP_SIZE, first = warp * WARP_SIZE * TILE_ITEMS + get_lane_index();
    unsigned* const result_columns = reinterpret_cast<unsigned*>(args.indices);
    Element values[TILE_ITEMS];
    const int count = load_tile<WARP_SIZE>(values, pass.get_source(args), tile, first);

    // Thread d finds how many elements with digit d the row has, and how many of them are in earlier tiles.
    unsigned row_total = 0, earlier_count = 0;
    if (args.tile_count > MAX_UNSCANNED_TILES) {
        row_total = args.totals[tile.row * DIGIT_COUNT + threadIdx.x];
        earlier_count = get_count(args, tile.row, tile.index, threadIdx.x);
    } else {
#pragma unroll 4
        for (unsigned other = 0; other < args.tile_count; other++) {
            const unsigned other_count = get_count(args, tile.row, other, threadIdx.x);
            row_total += other_count, earlier_count += other < tile.index ? other_count : 0;
        }
    }
#pragma unroll
    for (int w = 0; w < WARP_COUNT; w++) warp_counts[w][threadIdx.x] = 0;
    __syncthreads();

    // Rank each element among those of its warp with its digit. The padding has the last digit, so it stays last.
    unsigned slots[TILE_ITEMS];
#pragma unroll
    for (int j = 0; j < TILE_ITEMS; j++) {
        const unsigned digit = pass.get_digit(values[j]) | (j * WARP_SIZE < count ? 0 : DIGIT_COUNT - 1);
        const unsigned peers = match_digit(digit), leader = WARP_SIZE - 1 - __clz(peers);
        const unsigned lower_peer_count = __popc(peers & get_lower_lanes());
        unsigned rank = 0;
        if (get_lane_index() == leader) rank = atomicAdd(&warp_counts[warp][digit], lower_peer_count + 1);
        slots[j] = (__shfl_sync(FULL_WARP, rank, leader) + lower_peer_count) * DIGIT_COUNT + digit;
        __syncwarp();
    }
    __syncthreads();

    unsigned tile_total = 0;
#pragma unroll
    for (int w = 0; w < WARP_COUNT; w++) tile_total += warp_counts[w][threadIdx.x];
    unsigned long long totals = uint64_t(row_total) << 32 | tile_total;
    const auto starts = sum_preceding_threads(totals, totals);
    unsigned slot = starts;
    shifts[threadIdx.x] = unsigned(starts >> 32) + earlier_count - slot;  // from a slot to its column in the target
#pragma unroll
    for (int w = 0; w < WARP_COUNT; w++) {
        const unsigned warp_count = warp_counts[w][threadIdx.x];
        warp_counts[w][threadIdx.x] = slot, slot += warp_count;
    }
    __syncthreads();

#pragma unroll
    for (int j = 0; j < TILE_ITEMS; j++) {
        slots[j] = warp_counts[warp][slots[j] % DIGIT_COUNT] + slots[j] / DIGIT_COUNT;
        sorted_values[slots[j]] = values[j];
    }
    if (args.indices) {
        unsigned columns[TILE_ITEMS];
        if (args.pass) {
            load_tile<WARP_SIZE>(columns, pass.writes_scratch() ? result_columns : args.scratch_columns, tile, first);
        } else {
#pragma unroll
            for (int j = 0; j < TILE_ITEMS; j++) columns[j] = tile.first_column + first + j * WARP_SIZE;
        }
#pragma unroll
        for (int j = 0; j < TILE_ITEMS; j++) sorted_columns[slots[j]] = columns[j];
    }
    __syncthreads();

    Element* target = static_cast<Element*>(pass.writes_scratch() ? args.scratch_values : args.values) + tile.row_start;
    const auto write_tile = [&](auto write_column) {
        const unsigned last_column = args.length - 1;  // only another stream's write to the input could exceed it
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < tile.length; i += BLOCK_THREADS) {
            const Element value = sorted_values[i];
            const unsigned column = shifts[pass.get_digit(value)] + i;
            const unsigned target_column = column < last_column ? column : last_column;
            target[target_column] = value;
            write_column(tile.row_start + target_column, sorted_columns[i]);
        }
    };
    if (!args.indices) {
        write_tile([](Index, unsigned) {});
    } else if (pass.later_pass_count) {
        unsigned* columns = pass.writes_scratch() ? args.scratch_columns : result_columns;
        write_tile([&](Index position, unsigned column) { columns[position] = column; });
    } else {
        write_tile([&](Index position, unsigned column) {
            args.indices[position] = args.source_indices ? args.source_indices[tile.row_start + column] : column;
        });
    }
}
#endif
