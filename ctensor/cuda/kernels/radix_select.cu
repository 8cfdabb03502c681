// Find the element of a given rank in each row, and optionally all that precede it, without sorting. Each pass counts
// the next digit of the keys that match the digits chosen so far, until one key remains or the digits run out.
//
// A task is one rank of one row. Either a block runs a whole task, or each step is a launch that divides the row.
#include "sort_keys.cuh"

constexpr int SELECT_BITS = 11, BIN_COUNT = 1 << SELECT_BITS;
constexpr int HISTOGRAM_LENGTH = BIN_COUNT + 1;  // the last entry counts NaN
constexpr int SELECT_ITEMS = 8;                  // that a thread loads at once

// The keys with `key & mask == prefix` remain.
struct Candidates {
    unsigned long long prefix, mask;
    unsigned count, preceding_count;
    unsigned rank;  // of the requested element, among the candidates
    int unknown_bits;
};

struct RadixSelectArgs {
    void* values;
    Index* indices;
    const void* input;
    Index length;
    RankRequest ranks;  // without a list, more than one rank means the first ones, which are written in stable order
    bool descending;

    // For divided rows:
    unsigned* histograms;             // [task][pass][HISTOGRAM_LENGTH], initially 0
    Candidates* candidates;           // [task][pass], before that pass; there is one more entry than there are passes
    unsigned long long* part_counts;  // [task][part]: the candidates in the high word, and preceding keys in the low
    Index part_length;
    unsigned part_count;
    int pass;
};

#ifdef __CUDACC_RTC__
#include "prefix_sum.cuh"

constexpr int BLOCK_THREADS = 1024, PASS_COUNT = (KEY_BITS + SELECT_BITS - 1) / SELECT_BITS;

// A block's range of columns in a task.
struct Part {
    Index task, row, begin, end;
    const Element* input;
    unsigned index;

    CT_INLINE Part(const RadixSelectArgs& args) {
        task = blockIdx.x / args.part_count, index = blockIdx.x % args.part_count;
        row = args.ranks.list ? unsigned(task) / unsigned(args.ranks.count) : task;
        begin = index * args.part_length, end = min_index(begin + args.part_length, args.length);
        input = static_cast<const Element*>(args.input) + row * args.length;
    }

    // Call `visit(values, first, count)` for each chunk. A warp reads adjacent columns: value j is that of column
    // `first + j * WARP_SIZE`, and exists if `j * WARP_SIZE < count`.
    template <class Visit>
    CT_INLINE void visit_chunks(Visit visit) const {
        const int offset = (threadIdx.x - get_lane_index()) * SELECT_ITEMS + get_lane_index();
#pragma unroll 1
        for (Index start = begin; start < end; start += blockDim.x * SELECT_ITEMS) {
            const int count = int(min_index(end - start, BLOCK_THREADS * SELECT_ITEMS)) - offset;
            Element values[SELECT_ITEMS] = {};
#pragma unroll
            for (int j = 0; j < SELECT_ITEMS; j++) {
                if (j * WARP_SIZE < count) values[j] = (input + start + offset)[j * WARP_SIZE];
            }
            visit(values, start + offset, count);
        }
    }
};

CT_INLINE Candidates make_all_candidates(const RadixSelectArgs& args) {
    return {0, 0, unsigned(args.length), 0, 0, KEY_BITS};
}

CT_INLINE bool is_finished(const Candidates& candidates) { return !candidates.unknown_bits || candidates.count == 1; }
CT_INLINE bool keeps_preceding(const RadixSelectArgs& args) { return !args.ranks.list && args.ranks.count > 1; }

CT_INLINE int get_digit_shift(const Candidates& candidates) {
    return candidates.unknown_bits > SELECT_BITS ? candidates.unknown_bits - SELECT_BITS : 0;
}

// Return the histogram, in shared memory, of the next digit of the part's candidates.
CT_INLINE const unsigned* count_next_digits(const RadixSelectArgs& args, const Part& part, Candidates candidates) {
    __shared__ unsigned histogram[HISTOGRAM_LENGTH];
    const KeyWord mask = candidates.mask, prefix = candidates.prefix;
    const int shift = get_digit_shift(candidates);
    const bool counts_nan = HAS_NAN && args.ranks.mode != GIVEN_RANKS && !mask;
    for (int bin = threadIdx.x; bin < HISTOGRAM_LENGTH; bin += blockDim.x) histogram[bin] = 0;
    __syncthreads();
    part.visit_chunks([&](const Element* values, Index, int count) {
#pragma unroll
        for (int j = 0; j < SELECT_ITEMS; j++) {
            const KeyWord key = compute_key(values[j], args.descending);
            if (j * WARP_SIZE >= count || (key & mask) != prefix) continue;
            atomicAdd(&histogram[(key & ~mask) >> shift], 1u);
            if (counts_nan && key == MAX_KEY) atomicAdd(&histogram[BIN_COUNT], 1u);
        }
    });
    __syncthreads();
    return histogram;
}

// Return the candidates in the bin of the whole row's `histogram` that holds the requested rank.
CT_INLINE Candidates choose_bin(const RadixSelectArgs& args, const Part& part, Candidates candidates,
                                const unsigned* histogram) {
    __shared__ unsigned chosen_bin, chosen_start, chosen_count;
    if (!candidates.mask) {
        const Index j = args.ranks.list ? part.task - part.row * args.ranks.count : args.ranks.count - 1;
        candidates.rank = resolve_rank(args.ranks, part.row, j, args.length, histogram[BIN_COUNT]);
    }
    const unsigned bins_per_thread = BIN_COUNT / blockDim.x, first_bin = threadIdx.x * bins_per_thread;
    unsigned sum = 0, total;
#pragma unroll 2
    for (unsigned j = 0; j < bins_per_thread; j++) {  // the rotation avoids bank conflicts
        sum += histogram[first_bin + ((j + first_bin / WARP_SIZE) & (bins_per_thread - 1))];
    }
    unsigned start = sum_preceding_threads(sum, total);
    if (candidates.rank >= start && candidates.rank - start < sum) {
        unsigned bin = first_bin;
        while (candidates.rank - start >= histogram[bin]) start += histogram[bin++];
        chosen_bin = bin, chosen_start = start, chosen_count = histogram[bin];
    }
    __syncthreads();
    const int shift = get_digit_shift(candidates);
    return {candidates.prefix | KeyWord(chosen_bin) << shift, MAX_KEY >> shift << shift, chosen_count,
            candidates.preceding_count + chosen_start, candidates.rank - chosen_start, shift};
}

// Return 1 for a key that precedes the candidates and is kept, 1 << 16 for a candidate, and otherwise 0.
CT_INLINE unsigned classify_element(const RadixSelectArgs& args, const Candidates& candidates, Element value) {
    const KeyWord prefix = compute_key(value, args.descending) & KeyWord(candidates.mask);
    if (prefix == KeyWord(candidates.prefix)) return 1 << 16;
    return prefix < KeyWord(candidates.prefix) && keeps_preceding(args);
}

// The two counts are those of the earlier parts.
CT_INLINE void write_results(const RadixSelectArgs& args, const Part& part, const Candidates& candidates,
                             unsigned preceding_count, unsigned candidate_count) {
    const Index result_count = keeps_preceding(args) ? args.ranks.count : 1;
    const Index first_candidate_slot = keeps_preceding(args) ? candidates.preceding_count : -Index(candidates.rank);
    part.visit_chunks([&](const Element* values, Index first, int count) {
        unsigned classes[SELECT_ITEMS], sum = 0, total;
#pragma unroll
        for (int j = 0; j < SELECT_ITEMS; j++) {
            sum += classes[j] = j * WARP_SIZE < count ? classify_element(args, candidates, values[j]) : 0;
        }
        if (!__syncthreads_or(sum != 0)) return;
        unsigned warp_start = __shfl_sync(FULL_WARP, sum_preceding_threads(sum, total), 0);
        if (__any_sync(FULL_WARP, sum != 0)) {
#pragma unroll
            for (int j = 0; j < SELECT_ITEMS; j++) {
                const unsigned preceding_lanes = __ballot_sync(FULL_WARP, classes[j] == 1);
                const unsigned candidate_lanes = __ballot_sync(FULL_WARP, classes[j] > 1);
                const Index slot = classes[j] == 1
                    ? preceding_count + (warp_start & 0xffff) + __popc(preceding_lanes & get_lower_lanes())
                    : first_candidate_slot + candidate_count + (warp_start >> 16)
                        + __popc(candidate_lanes & get_lower_lanes());
                if (classes[j] && uint64_t(slot) < result_count) {
                    static_cast<Element*>(args.values)[part.task * result_count + slot] = values[j];
                    args.indices[part.task * result_count + slot] = first + j * WARP_SIZE;
                }
                warp_start += __popc(preceding_lanes) + (__popc(candidate_lanes) << 16);
            }
        }
        preceding_count += total & 0xffff, candidate_count += total >> 16;
    });
}

CT_INLINE void select_in_block(const RadixSelectArgs& args) {
    const Part part(args);
    Candidates candidates = make_all_candidates(args);
#pragma unroll 1
    do candidates = choose_bin(args, part, candidates, count_next_digits(args, part, candidates));
    while (!is_finished(candidates));
    write_results(args, part, candidates, 0, 0);
}

// Every block chooses the previous pass's bin for itself. After the last pass, this counts the part's results instead.
CT_INLINE void count_in_parts(const RadixSelectArgs& args) {
    const Part part(args);
    Candidates* history = args.candidates + part.task * (PASS_COUNT + 1) + args.pass;
    unsigned* histogram = args.histograms + (part.task * PASS_COUNT + args.pass) * HISTOGRAM_LENGTH;
    Candidates candidates = args.pass ? history[-1] : make_all_candidates(args);
    if (args.pass && !is_finished(candidates)) {
        candidates = choose_bin(args, part, candidates, histogram - HISTOGRAM_LENGTH);
    }
    if (part.index == 0 && threadIdx.x == 0) *history = candidates;
    if (args.pass == PASS_COUNT) {
        unsigned long long sum = 0, total;
        part.visit_chunks([&](const Element* values, Index, int count) {
            unsigned chunk_sum = 0;
#pragma unroll
            for (int j = 0; j < SELECT_ITEMS; j++) {
                chunk_sum += j * WARP_SIZE < count ? classify_element(args, candidates, values[j]) : 0;
            }
            sum += uint64_t(chunk_sum >> 16) << 32 | (chunk_sum & 0xffff);
        });
        sum_preceding_threads(sum, total);
        if (threadIdx.x == 0) args.part_counts[blockIdx.x] = total;
    } else if (!is_finished(candidates)) {
        const unsigned* part_histogram = count_next_digits(args, part, candidates);
        for (int bin = threadIdx.x; bin < HISTOGRAM_LENGTH; bin += blockDim.x) {
            if (part_histogram[bin]) atomicAdd(histogram + bin, part_histogram[bin]);
        }
    }
}

CT_INLINE void write_in_parts(const RadixSelectArgs& args) {
    const Part part(args);
    if (!args.part_counts[blockIdx.x]) return;
    unsigned long long sum = 0, total;
    for (unsigned other = threadIdx.x; other < part.index; other += blockDim.x) {
        sum += args.part_counts[part.task * args.part_count + other];
    }
    sum_preceding_threads(sum, total);
    const Candidates candidates = args.candidates[part.task * (PASS_COUNT + 1) + PASS_COUNT];
    write_results(args, part, candidates, unsigned(total), total >> 32);
}
#endif
