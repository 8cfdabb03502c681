// Stream compaction. Each block takes one part of a contiguous mask: one kernel counts the parts' true elements, and
// another pairs each true element's position with its rank among them.

constexpr int MASK_ITEMS = 16;  // the bytes that a thread loads at once
constexpr int MAX_COORDINATES = 64;

struct CompactionArgs {
    void* target;
    Index* part_counts;
    const unsigned char* mask;
    const void* source;
    Index count, part_length;
    Index capacity;  // the number of ranks that the compact operand has
    ErrorReporter errors;

    Index rank_stride, dim_stride;  // of the matrix of coordinates
    int ndim;
    Index sizes[MAX_COORDINATES];
};

#ifdef __CUDACC_RTC__
#include "prefix_sum.cuh"

constexpr int TILE_LENGTH = BLOCK_THREADS * MASK_ITEMS;

// Return a bit for each of the MASK_ITEMS bytes from `start`, which is set if the byte is nonzero and before `end`.
CT_INLINE unsigned load_mask_bits(const unsigned char* mask, Index start, Index end) {
    unsigned bits = 0;
    if (start + MASK_ITEMS <= end && reinterpret_cast<uint64_t>(mask + start) % MASK_ITEMS == 0) {
        const auto words = *reinterpret_cast<const Vector<unsigned, 4>*>(mask + start);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const unsigned high_bits = (((words[j] & 0x7f7f7f7f) + 0x7f7f7f7f) | words[j]) & 0x80808080;
            bits |= high_bits * 0x00204081 >> 28 << 4 * j;  // the product gathers the four bits at the top
        }
    } else {
#pragma unroll 4
        for (int j = 0; j < min_index(MASK_ITEMS, end - start); j++) bits |= unsigned(mask[start + j] != 0) << j;
    }
    return bits;
}

CT_INLINE void count_parts(const CompactionArgs& args) {
    const Index begin = blockIdx.x * args.part_length, end = min_index(begin + args.part_length, args.count);
    Index count = 0, total;
#pragma unroll 2
    for (Index start = begin + threadIdx.x * MASK_ITEMS; start < end; start += TILE_LENGTH) {
        count += __popc(load_mask_bits(args.mask, start, end));
    }
    sum_preceding_threads(count, total);
    if (threadIdx.x == 0) args.part_counts[blockIdx.x] = total;
}

// Call `store(position, rank, load(position, rank))` for each true element whose rank is below the capacity. Adjacent
// threads get adjacent ranks. Return the number of true elements up to the end of this block's part.
template <class Load, class Store>
CT_INLINE Index for_each_true(const CompactionArgs& args, Load load, Store store) {
    constexpr int BATCH_SIZE = 4;
    __shared__ unsigned short positions[TILE_LENGTH];
    const Index begin = blockIdx.x * args.part_length, end = min_index(begin + args.part_length, args.count);
    unsigned next_bits = load_mask_bits(args.mask, begin + threadIdx.x * MASK_ITEMS, end);
    Index sum = 0, first_rank;
    for (unsigned part = threadIdx.x; part < blockIdx.x; part += BLOCK_THREADS) sum += args.part_counts[part];
    sum_preceding_threads(sum, first_rank);
    const Index total_count = first_rank + args.part_counts[blockIdx.x];
    const Index end_rank = min_index(total_count, args.capacity);
#pragma unroll 1
    for (Index start = begin; start < end && first_rank < end_rank; start += TILE_LENGTH) {
        unsigned bits = next_bits, true_count;
        next_bits = load_mask_bits(args.mask, start + TILE_LENGTH + threadIdx.x * MASK_ITEMS, end);
        unsigned slot = sum_preceding_threads(unsigned(__popc(bits)), true_count);
        for (; bits; bits &= bits - 1) positions[slot++] = threadIdx.x * MASK_ITEMS + __ffs(bits) - 1;
        __syncthreads();
        const int count = min_index(true_count, end_rank - first_rank);
#pragma unroll 1
        for (int first = threadIdx.x; first < count; first += BATCH_SIZE * BLOCK_THREADS) {
            decltype(load(0, 0)) values[BATCH_SIZE];
#pragma unroll
            for (int j = 0, i = first; j < BATCH_SIZE; j++, i += BLOCK_THREADS) {
                if (i < count) values[j] = load(start + positions[i], first_rank + i);
            }
#pragma unroll
            for (int j = 0, i = first; j < BATCH_SIZE; j++, i += BLOCK_THREADS) {
                if (i < count) store(start + positions[i], first_rank + i, values[j]);
            }
        }
        first_rank += true_count;
    }
    // Ranks remain only if the mask changed after it was counted. Uninitialized positions would be unsafe as offsets.
#pragma unroll 1
    for (Index rank = first_rank + threadIdx.x; rank < end_rank; rank += BLOCK_THREADS) {
        store(begin, rank, load(begin, rank));
    }
    return total_count;
}

CT_INLINE void select_elements(const CompactionArgs& args) {
    for_each_true(args, [&](Index position, Index) { return static_cast<const Element*>(args.source)[position]; },
                  [&](Index, Index rank, Element value) { static_cast<Element*>(args.target)[rank] = value; });
}

CT_INLINE void scatter_elements(const CompactionArgs& args) {
    const Index true_count = for_each_true(
        args, [&](Index, Index rank) { return static_cast<const Element*>(args.source)[rank]; },
        [&](Index position, Index, Element value) { static_cast<Element*>(args.target)[position] = value; });
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0 && true_count > args.capacity) {
        report_error(args.errors, BAD_VALUE, true_count, args.capacity);
    }
}

// Element is an unsigned type that holds every position.
CT_INLINE void write_coordinates(const CompactionArgs& args) {
    for_each_true(args, [](Index position, Index) { return position; }, [&](Index, Index rank, Index position) {
        Index* coordinates = static_cast<Index*>(args.target) + rank * args.rank_stride;
        auto remainder = bit_cast<std::make_unsigned_t<Element>>(position);
#pragma unroll 1
        for (int d = args.ndim - 1; d > 0; d--) {
            const decltype(remainder) size = args.sizes[d], quotient = remainder / size;
            coordinates[d * args.dim_stride] = remainder - quotient * size, remainder = quotient;
        }
        coordinates[0] = remainder;
    });
}
#endif
