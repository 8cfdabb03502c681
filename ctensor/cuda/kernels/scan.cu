// Inclusive scans along the middle of three contiguous dimensions. `out` may be `input`. The order of the operations
// depends only on the layout, so a result is the same on every run.

constexpr int SCAN_VECTORS = 4;  // that a thread of scan_rows holds, of WIDTH elements each
constexpr int BATCH_LENGTH = 8;  // the elements of a column that a thread has in flight

struct RowScanArgs {
    void* out;
    const void* input;
    // Null if a group of threads scans a whole row. Otherwise each tile has a block, and these words, initially zero,
    // are a counter of the blocks that have started, and then 2 * tiles_per_row slots for each row.
    unsigned long* workspace;
    Index row_count, length, tiles_per_row;
    int group_size;
    bool is_aligned;  // whether both arrays are aligned to a vector
};

struct ColumnScanArgs {
    void* out;
    const void* input;
    void* totals;  // a T for each chunk, indexed [matrix][column][chunk]: its total, and then the total up to its end
    Index length, inner, chunk_length, chunks_per_column, chunk_count;
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"

constexpr int WARP_COUNT = BLOCK_THREADS / WARP_SIZE;
// A block has no loads in flight while it waits for earlier tiles, so several must be resident.
constexpr int MIN_BLOCKS = sizeof(T) <= 8 && SPEC_ID >= 0 ? 4 : 1;

// Return `packed`, but make the compiler unpack it again instead of keeping the wider values in registers.
template <class Word, int N>
CT_INLINE Vector<Word, N> keep_packed(Vector<Word, N> packed) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<Word, unsigned>) {
#pragma unroll
        for (int j = 0; j < N; j++) asm("" : "+r"(packed[j]));
    }
#endif
    return packed;
}

// Scan N values of each lane at once, which hides the latency of the shuffles.
template <int N>
CT_INLINE Vector<T, N> scan_lanes(Vector<T, N> values, int lane_count) {
    return warp_inclusive_scan(values, [](Vector<T, N> lower, Vector<T, N> upper) {
#pragma unroll
        for (int k = 0; k < N; k++) upper[k] = combine(lower[k], upper[k]);
        return upper;
    }, lane_count);
}

// The totals that the tiles of one row publish to each other. Level 0 has a slot for each tile, and each higher level a
// slot for every WARP_SIZE of the level below. A tile's prefix combines fewer than WARP_SIZE slots of each level, so
// unlike a decoupled look-back, it does not depend on timing. A tile waits only for earlier ones, which have started.
struct TileTotals {
    // Each word of a slot has 32 bits of the total and a flag, so that no fence is needed.
    static constexpr int WORD_COUNT = (sizeof(T) + 3) / 4;
    volatile unsigned long* words;
    unsigned slot_count;

    CT_INLINE volatile unsigned long* get_slot(int level, unsigned index) const {
        return words + Index(slot_count - (slot_count >> level) + index) * WORD_COUNT;
    }

    CT_INLINE void write_slot(int level, unsigned index, T total) const {
        unsigned bits[WORD_COUNT] = {};
        memcpy(bits, &total, sizeof total);
#pragma unroll
        for (int j = 0; j < WORD_COUNT; j++) get_slot(level, index)[j] = 1ul << 32 | bits[j];
    }

    CT_INLINE T wait_for_slot(int level, unsigned index) const {
        unsigned bits[WORD_COUNT];
        for (unsigned is_ready = 0; !is_ready;) {
            is_ready = 1;
#pragma unroll
            for (int j = 0; j < WORD_COUNT; j++) {
                const unsigned long word = get_slot(level, index)[j];
                bits[j] = word, is_ready &= word >> 32;
            }
        }
        T total;
        memcpy(&total, bits, sizeof total);
        return total;
    }

    // Combine the slots before `index` in its run of WARP_SIZE. A whole warp calls this.
    CT_INLINE T combine_earlier_slots(int level, unsigned index) const {
        const unsigned lane = threadIdx.x % WARP_SIZE, count = index % WARP_SIZE;
        if (count == 0) return get_identity();
        const T total = lane < count ? wait_for_slot(level, index - count + lane) : get_identity();
        return shuffle_from(scan_lanes<1>({{total}}, WARP_SIZE)[0], count - 1);
    }

    // Publish `total`, and return the total of all earlier tiles. The whole block calls this. One warp publishes, so
    // that no slot waits for a higher level, which would serialize the tiles. Each other warp reads one level.
    CT_INLINE T exchange(unsigned tile, T total) const {
        __shared__ T level_totals[WARP_COUNT - 1];
        const int warp = threadIdx.x / WARP_SIZE;
        const bool is_publisher = warp == WARP_COUNT - 1, is_first_lane = threadIdx.x % WARP_SIZE == 0;
#pragma unroll 1
        for (int level = is_publisher ? 0 : warp;; level++) {
            const unsigned index = tile >> 5 * level;
            if (is_publisher && is_first_lane) write_slot(level, index, total);
            if (is_publisher && (index + 1) % WARP_SIZE) break;
            const T earlier_total = combine_earlier_slots(level, index);
            if (!is_publisher && is_first_lane) level_totals[level] = earlier_total;
            if (!is_publisher) break;
            total = combine(earlier_total, total);
        }
        __syncthreads();
        T prefix = get_identity();
#pragma unroll 1
        for (int level = (31 - __clz(tile | 1)) / 5; level >= 0; level--) prefix = combine(prefix, level_totals[level]);
        return prefix;
    }
};

// Scan the rows of a matrix, tile by tile. Each warp of a group takes a contiguous part of the tile.
CT_INLINE void scan_rows(const RowScanArgs& args) {
    __shared__ T warp_totals[WARP_COUNT];
    __shared__ unsigned block_rank;
    const int group_size = args.group_size, lane_count = group_size < WARP_SIZE ? group_size : WARP_SIZE;
    const int rank = threadIdx.x & (group_size - 1), lane = rank & (lane_count - 1);
    Index row = (Index(blockIdx.x) * BLOCK_THREADS + threadIdx.x) >> (31 - __clz(group_size));
    unsigned first_tile = 0, end_tile = args.tiles_per_row;
    if (args.workspace) {  // blocks may start in any order, so each takes the next tile when it does
        if (threadIdx.x == 0) block_rank = atomicAdd(reinterpret_cast<unsigned*>(args.workspace), 1u);
        __syncthreads();
        row = block_rank / end_tile, first_tile = block_rank % end_tile, end_tile = first_tile + 1;
    }
    // Tiles start at a multiple of WIDTH in the array, so the first may start `skew` elements before the row.
    const int tile_length = group_size * SCAN_VECTORS * WIDTH, skew = uint64_t(row * args.length) % WIDTH;
    const int first = ((rank - lane) * SCAN_VECTORS + lane) * WIDTH, step = lane_count * WIDTH;
    T carry = get_identity();
#pragma unroll 1
    for (unsigned tile = first_tile; tile < end_tile; tile++) {
        const Index start = Index(tile) * tile_length - skew, offset = row * args.length + start + first;
        const int begin = tile ? 0 : skew, end = row < args.row_count ? min_index(args.length - start, tile_length) : 0;
        const auto is_in_row = [&](int k, int j) {
            return k * step + j >= begin - first && k * step + j < end - first;
        };
        const int vector_end = args.is_aligned ? end - first - WIDTH : -1;
        const auto is_vectorized = [&](int k) { return k * step <= vector_end && (k > 0 || first >= begin); };
        const Input* input = static_cast<const Input*>(args.input) + offset;
        PackedVector<Input, WIDTH> vectors[SCAN_VECTORS];
#pragma unroll
        for (int k = 0; k < SCAN_VECTORS; k++) {
            if (is_vectorized(k)) vectors[k] = load_packed<WIDTH>(input + k * step);
        }
#pragma unroll
        for (int k = 0; k < SCAN_VECTORS; k++) {
            if (is_vectorized(k)) continue;
            Vector<Input, WIDTH> items;
#pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                items[j] = is_in_row(k, j) ? input[k * step + j] : cast<Input>(get_identity());
            }
            vectors[k] = bit_cast<PackedVector<Input, WIDTH>>(items);
        }

        Vector<T, SCAN_VECTORS> prefixes;  // within the warp's part
#pragma unroll
        for (int k = 0; k < SCAN_VECTORS; k++) {
            const auto items = bit_cast<Vector<Input, WIDTH>>(vectors[k]);
            prefixes[k] = cast<T>(items[0]);
#pragma unroll
            for (int j = 1; j < WIDTH; j++) prefixes[k] = combine(prefixes[k], cast<T>(items[j]));
        }
        prefixes = scan_lanes(prefixes, lane_count);
        T total = get_identity();
#pragma unroll
        for (int k = 0; k < SCAN_VECTORS; k++) {
            const T inclusive = combine(total, prefixes[k]), exclusive = shuffle_up(inclusive, 1);
            prefixes[k] = lane ? exclusive : total;
            total = shuffle_from(inclusive, threadIdx.x % WARP_SIZE | (lane_count - 1));
        }
        T warp_prefix = get_identity();
        if (group_size > WARP_SIZE) {
            if (tile > first_tile) __syncthreads();  // other warps may still be reading the last tile's totals
            if (lane == 0) warp_totals[threadIdx.x / WARP_SIZE] = total;
            __syncthreads();
            total = get_identity();
#pragma unroll 1
            for (int other = 0; other < group_size; other += WARP_SIZE) {
                if (other == rank - lane) warp_prefix = total;
                total = combine(total, warp_totals[(threadIdx.x - rank + other) / WARP_SIZE]);
            }
        }
        if (args.workspace) {
            const unsigned slot_count = 2 * args.tiles_per_row;
            unsigned long* words = args.workspace + 1 + row * slot_count * TileTotals::WORD_COUNT;
            carry = TileTotals{words, slot_count}.exchange(tile, total);
        }
        warp_prefix = combine(carry, warp_prefix), carry = combine(carry, total);

        Output* out = static_cast<Output*>(args.out) + offset;
#pragma unroll
        for (int k = 0; k < SCAN_VECTORS; k++) {
            const auto items = bit_cast<Vector<Input, WIDTH>>(keep_packed(vectors[k]));
            Vector<Output, WIDTH> results;
            T running = combine(warp_prefix, prefixes[k]);
#pragma unroll
            for (int j = 0; j < WIDTH; j++) results[j] = cast<Output>(running = combine(running, cast<T>(items[j])));
            if (is_vectorized(k)) store_vector(out + k * step, results);
            else {
#pragma unroll
                for (int j = 0; j < WIDTH; j++) {
                    if (is_in_row(k, j)) out[k * step + j] = results[j];
                }
            }
        }
    }
}

// Each thread takes one chunk of one column.
template <bool WRITES_RESULTS>
CT_INLINE void scan_chunks(const ColumnScanArgs& args) {
    CT_KERNEL_LOOP(i, args.chunk_count) {
        const Index column = i % args.inner, chunk = i / args.inner % args.chunks_per_column;
        const Index matrix = i / args.inner / args.chunks_per_column, start = chunk * args.chunk_length;
        const Index total_index = (matrix * args.inner + column) * args.chunks_per_column + chunk;
        const Index offset = (matrix * args.length + start) * args.inner + column;
        const Input* input = static_cast<const Input*>(args.input) + offset;
        Output* out = static_cast<Output*>(args.out) + offset;
        T total = WRITES_RESULTS && chunk ? static_cast<const T*>(args.totals)[total_index - 1] : get_identity();
        Index remaining = min_index(args.chunk_length, args.length - start);
        const auto add_item = [&](Input item) {
            total = combine(total, cast<T>(item));
            if (WRITES_RESULTS) *out = cast<Output>(total), out += args.inner;
        };
#pragma unroll 1
        for (; remaining >= BATCH_LENGTH; remaining -= BATCH_LENGTH) {
            Input items[BATCH_LENGTH];
#pragma unroll
            for (int j = 0; j < BATCH_LENGTH; j++, input += args.inner) items[j] = *input;
#pragma unroll
            for (int j = 0; j < BATCH_LENGTH; j++) add_item(items[j]);
        }
#pragma unroll 1
        for (; remaining > 0; remaining--, input += args.inner) add_item(*input);
        if (!WRITES_RESULTS) static_cast<T*>(args.totals)[total_index] = total;
    }
}

CT_INLINE void compute_chunk_totals(const ColumnScanArgs& args) { scan_chunks<false>(args); }
CT_INLINE void scan_columns(const ColumnScanArgs& args) { scan_chunks<true>(args); }
#endif
