// Sort short rows in one launch. A bitonic network sorts (key, column) pairs in registers, which makes it stable.
// Rows are padded to a power of two, and a block holds one or more of them, with each thread's items adjacent.
#include "sort_keys.cuh"

constexpr int NETWORK_ITEMS = 16, MAX_NETWORK_THREADS = 512;

struct BlockSortArgs {
    void* values;
    Index* indices;  // may be null
    const void* input;
    const Index* source_indices;  // what to return in place of each element's column, or null
    Index row_count;
    int length, length_bits;  // the padded length is 2^length_bits
    RankRequest ranks;
    bool descending;
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"

constexpr int BLOCK_THREADS = MAX_NETWORK_THREADS, ITEM_WORDS = 1 + sizeof(Key) / 4;

struct Item {
    unsigned words[ITEM_WORDS];  // least significant first; the low 16 bits hold the column

    Item() = default;
    CT_INLINE Item(uint64_t key, unsigned column) {
#pragma unroll
        for (int w = 1; w < ITEM_WORDS; w++) words[w] = key >> (32 * (w - 1));
        words[0] = ITEM_WORDS == 1 ? unsigned(key) << 16 | column : column;
    }

    CT_INLINE bool operator<(const Item& other) const {
        if (ITEM_WORDS == 1) return words[0] < other.words[0];
        const uint64_t high = get_high_words(), other_high = other.get_high_words();
        if (ITEM_WORDS == 2) return high < other_high;
        return (high < other_high) | ((high == other_high) & (words[0] < other.words[0]));
    }

    CT_INLINE uint64_t get_high_words() const {
        return uint64_t(words[ITEM_WORDS - 1]) << 32 | words[ITEM_WORDS > 1 ? ITEM_WORDS - 2 : 0];
    }
};

using Items = Item[NETWORK_ITEMS];

CT_INLINE Item select_item(bool condition, const Item& a, const Item& b) {
    Item result;
#pragma unroll
    for (int w = 0; w < ITEM_WORDS; w++) result.words[w] = condition ? a.words[w] : b.words[w];
    return result;
}

// Order each pair of items j and j ^ MASK.
template <int MASK>
CT_INLINE void compare_within_thread(Items& items) {
#pragma unroll
    for (int j = 0; j < NETWORK_ITEMS; j++) {
        if (j > (j ^ MASK)) continue;
        const Item a = items[j], b = items[j ^ MASK];
        const bool is_ordered = a < b;
        items[j] = select_item(is_ordered, a, b), items[j ^ MASK] = select_item(is_ordered, b, a);
    }
}

// Sort each bitonic run of SIZE items.
template <int SIZE>
CT_INLINE void merge_within_thread(Items& items) {
    if constexpr (SIZE > 1) {
        compare_within_thread<SIZE / 2>(items);
        merge_within_thread<SIZE / 2>(items);
    }
}

// Sort each run of SIZE items, or of `padded_length` if that is less.
template <int SIZE>
CT_INLINE void sort_within_thread(Items& items, int padded_length) {
    if constexpr (SIZE > 2) sort_within_thread<SIZE / 2>(items, padded_length);
    if (SIZE > padded_length) return;
    compare_within_thread<SIZE - 1>(items);
    merge_within_thread<SIZE / 2>(items);
}

// Order each item j with item j ^ ITEM_MASK of the thread whose index is this one's xor `thread_mask`.
template <int ITEM_MASK>
CT_INLINE void compare_across_threads(Items& items, unsigned thread_mask) {
    unsigned* shared = get_dynamic_shared<unsigned>();
    const unsigned partner = threadIdx.x ^ thread_mask;
    Items others;
    if (thread_mask < WARP_SIZE) {
#pragma unroll
        for (int j = 0; j < NETWORK_ITEMS; j++) {
#pragma unroll
            for (int w = 0; w < ITEM_WORDS; w++) {
                others[j].words[w] = __shfl_xor_sync(FULL_WARP, items[j ^ ITEM_MASK].words[w], thread_mask);
            }
        }
    } else {
        // A thread's words are NETWORK_ITEMS + 1 apart from the next thread's, which avoids bank conflicts.
        unsigned *own_words = shared + threadIdx.x * (NETWORK_ITEMS + 1);
        const unsigned* partner_words = shared + partner * (NETWORK_ITEMS + 1);
#pragma unroll
        for (int w = 0; w < ITEM_WORDS; w++) {
#pragma unroll
            for (int j = 0; j < NETWORK_ITEMS; j++) own_words[j] = items[j].words[w];
            __syncthreads();
#pragma unroll
            for (int j = 0; j < NETWORK_ITEMS; j++) others[j].words[w] = partner_words[j ^ ITEM_MASK];
            __syncthreads();
        }
    }
    const bool keeps_smaller = threadIdx.x < partner;
#pragma unroll
    for (int j = 0; j < NETWORK_ITEMS; j++) {
        items[j] = select_item((items[j] < others[j]) == keeps_smaller, items[j], others[j]);
    }
}

CT_INLINE unsigned& get_sorted_column(unsigned slot) {
    return get_dynamic_shared<unsigned>()[slot + slot / NETWORK_ITEMS];
}

inline __noinline__ int count_trailing_nans(const Element* row, unsigned first_slot, int length) {
    if (!is_nan_element(row[get_sorted_column(first_slot + length - 1)])) return 0;
    int low = 0, high = length - 1;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (is_nan_element(row[get_sorted_column(first_slot + middle)])) high = middle;
        else low = middle + 1;
    }
    return length - low;
}

CT_INLINE void sort_short_rows(const BlockSortArgs& args) {
    const unsigned length = args.length, padded_length = 1u << args.length_bits;
    const unsigned threads_per_row = padded_length > NETWORK_ITEMS ? padded_length / NETWORK_ITEMS : 1;
    const unsigned rows_per_block = blockDim.x * NETWORK_ITEMS >> args.length_bits;
    const Index first_row = Index(blockIdx.x) * rows_per_block;
    const unsigned row_count = min_index(rows_per_block, args.row_count - first_row);
    const Element* input = static_cast<const Element*>(args.input) + first_row * length;

    // An item may start anywhere in its row, so adjacent threads read adjacent elements.
    const unsigned thread_in_row = threadIdx.x & (threads_per_row - 1);
    Items items;
#pragma unroll
    for (int j = 0; j < NETWORK_ITEMS; j++) {
        const unsigned slot = (threadIdx.x - thread_in_row) * NETWORK_ITEMS + j * threads_per_row + thread_in_row;
        const unsigned row = slot >> args.length_bits, column = slot & (padded_length - 1);
        const bool is_padding = row >= row_count || column >= length;
        const Element value = input[is_padding ? 0 : row * length + column];  // unconditional, so the loads overlap
        items[j] = Item(is_padding ? MAX_KEY : compute_key(value, args.descending), column);
    }

    sort_within_thread<NETWORK_ITEMS>(items, padded_length);
#pragma unroll 1
    for (unsigned run_threads = 2; run_threads <= threads_per_row; run_threads *= 2) {
        compare_across_threads<NETWORK_ITEMS - 1>(items, run_threads - 1);
#pragma unroll 1
        for (unsigned distance = run_threads / 4; distance; distance /= 2) compare_across_threads<0>(items, distance);
        merge_within_thread<NETWORK_ITEMS>(items);
    }
#pragma unroll
    for (int j = 0; j < NETWORK_ITEMS; j++) {
        get_sorted_column(threadIdx.x * NETWORK_ITEMS + j) = items[j].words[0] & 0xffff;
    }
    __syncthreads();

    // The values are read again, because a key keeps neither the sign of a zero nor the payload of a NaN.
    const unsigned rank_count = args.ranks.count, result_count = row_count * rank_count;
    const bool is_median = HAS_NAN && args.ranks.mode != GIVEN_RANKS;
    constexpr int BATCH_SIZE = 4;  // the loads that a thread has in flight
#pragma unroll 1
    for (unsigned start = threadIdx.x; start < result_count; start += BATCH_SIZE * blockDim.x) {
        Element values[BATCH_SIZE];
        Index indices[BATCH_SIZE];
#pragma unroll
        for (int j = 0; j < BATCH_SIZE; j++) {
            const unsigned i = start + j * blockDim.x, row = i / rank_count, first_slot = row << args.length_bits;
            if (i >= result_count) break;
            const int nan_count = is_median ? count_trailing_nans(input + row * length, first_slot, length) : 0;
            const unsigned rank = resolve_rank(args.ranks, first_row + row, i - row * rank_count, length, nan_count);
            const unsigned column = get_sorted_column(first_slot + rank);
            values[j] = input[row * length + column];
            indices[j] = args.source_indices ? args.source_indices[(first_row + row) * length + column] : column;
        }
#pragma unroll
        for (int j = 0; j < BATCH_SIZE; j++) {
            const unsigned i = start + j * blockDim.x;
            if (i >= result_count) break;
            static_cast<Element*>(args.values)[first_row * rank_count + i] = values[j];
            if (args.indices) args.indices[first_row * rank_count + i] = indices[j];
        }
    }
}
#endif
