// Count the elements of `input` in bins. Elements without a bin are skipped.
#include "accumulator.cuh"

constexpr int MAX_SHARED_BINS = 12 << 10;  // up to this many, each block counts in its own 32-bit bins
constexpr int HISTOGRAM_ITEMS = 8;         // that a thread loads at once

struct HistogramArgs {
    unsigned long long* bins;
    const void* input;
    Index count, bin_count;
    Index lowest;             // bincount: the value of bin 0
    double scale, low, high;  // histc: the bins divide [low, high], in which `scale * input` lies
};

#ifdef __CUDACC_RTC__
constexpr int BLOCK_THREADS = ACCUMULATOR_THREADS, MIN_BLOCKS = ACCUMULATOR_BLOCKS;

// Call `visit(is_valid, bin)` for each element. All the threads of a block make the same number of calls.
template <class FindBin, class Visit>
CT_INLINE void for_each_bin(const HistogramArgs& args, FindBin find_bin, Visit visit) {
    constexpr Index CHUNK_LENGTH = BLOCK_THREADS * HISTOGRAM_ITEMS;
#pragma unroll 1
    for (Index start = blockIdx.x * CHUNK_LENGTH; start < args.count; start += gridDim.x * CHUNK_LENGTH) {
        const Element* input = static_cast<const Element*>(args.input) + start + threadIdx.x;
        const int count = int(min_index(args.count - start, CHUNK_LENGTH)) - int(threadIdx.x);
        Element values[HISTOGRAM_ITEMS] = {};
#pragma unroll
        for (int j = 0; j < HISTOGRAM_ITEMS; j++) {
            if (j * BLOCK_THREADS < count) values[j] = input[j * BLOCK_THREADS];
        }
#pragma unroll
        for (int j = 0; j < HISTOGRAM_ITEMS; j++) {
            const uint64_t bin = find_bin(values[j]);
            visit(j * BLOCK_THREADS < count && bin < uint64_t(args.bin_count), bin);
        }
    }
}

template <class FindBin>
CT_INLINE void count_in_bins(const HistogramArgs& args, FindBin find_bin) {
    if constexpr (HAS_SHARED_BINS) {
        unsigned* counts = get_dynamic_shared<unsigned>();
        for (int bin = threadIdx.x; bin < args.bin_count; bin += BLOCK_THREADS) counts[bin] = 0;
        __syncthreads();
        for_each_bin(args, find_bin, [&](bool is_valid, unsigned bin) {
            if (is_valid) atomicAdd(counts + bin, 1u);
        });
        __syncthreads();
        for (int bin = threadIdx.x; bin < args.bin_count; bin += BLOCK_THREADS) {
            if (counts[bin]) atomicAdd(args.bins + bin, static_cast<unsigned long long>(counts[bin]));
        }
    } else {
        using Count = Elements<unsigned long long, 1>;
        Accumulator<ADD, unsigned long long> accumulator(get_slot_count(sizeof(Count)));
        for_each_bin(args, find_bin, [&](bool is_valid, uint64_t bin) {
            accumulator.update(is_valid ? reinterpret_cast<Count*>(args.bins + bin) : nullptr, {1});
        });
        accumulator.flush();
    }
}

CT_INLINE void bincount(const HistogramArgs& args) {
    count_in_bins(args, [&](Element value) { return uint64_t(cast<Index>(value)) - args.lowest; });
}

// The arithmetic is that of the CPU's composition, so that values at the edges fall in the same bins.
CT_INLINE void histc(const HistogramArgs& args) {
    const T scale = args.scale, low = args.low, high = args.high, width = args.high - args.low;
    const T bin_count = args.bin_count;
    count_in_bins(args, [&](Element element) {
        const T value = cast<T>(element) * scale;
        if (!(value >= low && value <= high)) return Index(-1);
        const T position = (value - low) * bin_count / width;
        return position < bin_count ? min_index(Index(position), args.bin_count - 1) : args.bin_count - 1;
    });
}
#endif
