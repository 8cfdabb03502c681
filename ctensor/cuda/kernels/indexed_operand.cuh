// Addressing of the operand that a gather reads or a scatter writes. The iterator's operands from 2 on displace it, and
// hold either indices, which are checked here, or offsets that have been checked. The template has the constants
// INDEX_COUNT and RANK.
#pragma once

constexpr int BATCH_SIZE = 4;  // the accesses that a thread has in flight

struct IndexOperand {
    Index size;         // of the indexed dimension, or -1 for offsets
    Index stride;       // in bytes, for each unit of an index or offset
    Index wrap_offset;  // added to a negative index
    int dim;
    bool is_int32;  // rather than int64
};

struct IndexingArgs {
    IndexOperand index_operands[ct::MAX_OPERANDS - 2];
    Index min_valid_offset;  // a lower offset is that of a bad index
    int slot_count;          // of a reduction's Accumulator
    ErrorReporter errors;
    StridedIterator<RANK> iterator;
};

#ifdef __CUDACC_RTC__
#include "iterator.cuh"

// The index or offset that each index operand has for one access.
struct IndexTuple {
    Index values[INDEX_COUNT];

    CT_INLINE void load(const IndexingArgs& args, const Offsets& offsets) {
#pragma unroll
        for (int k = 0; k < INDEX_COUNT; k++) {
            const char* address = args.iterator.data[2 + k] + offsets.bytes[2 + k];
            if (args.index_operands[k].is_int32) values[k] = *reinterpret_cast<const int*>(address);
            else values[k] = *reinterpret_cast<const Index*>(address);
        }
    }

    CT_INLINE Index wrap(const IndexingArgs& args, int k) const {
        return values[k] < 0 ? values[k] + args.index_operands[k].wrap_offset : values[k];
    }

    // Set the displacement in bytes. Return false for a bad index, which the caller must report.
    CT_INLINE bool convert(const IndexingArgs& args, Index& displacement) const {
        bool is_valid = true;
        displacement = 0;
#pragma unroll
        for (int k = 0; k < INDEX_COUNT; k++) {
            const Index size = args.index_operands[k].size;
            displacement += uint64_t(wrap(args, k)) * args.index_operands[k].stride;
            is_valid &= size < 0 ? values[k] >= args.min_valid_offset : uint64_t(wrap(args, k)) < uint64_t(size);
        }
        return is_valid;
    }

    CT_INLINE void report(const IndexingArgs& args) const {
        ErrorReporter errors = args.errors;
#pragma unroll
        for (int k = 0; k < INDEX_COUNT; k++) {
            const Index size = args.index_operands[k].size;
            errors.source.dim = args.index_operands[k].dim;
            if (size >= 0 && uint64_t(wrap(args, k)) >= uint64_t(size)) report_bad_index(errors, values[k], size);
        }
    }
};

template <class Word>
struct Access {
    Word* indexed;        // null for a bad index
    Offset dense_offset;  // in the operand that is not indexed
    bool exists;          // false beyond the iterator's end, where the access repeats the last one
};

// Call `visit` with each batch of accesses. All the threads of a block make the same number of calls.
template <int INDEXED_OPERAND, class Word, class Visit>
CT_INLINE void for_each_batch(const IndexingArgs& args, Visit visit) {
    const Iterator& iterator = args.iterator;
    const Index block_length = blockDim.x * BATCH_SIZE;
#pragma unroll 1
    for (Index start = blockIdx.x * block_length; start < iterator.numel; start += gridDim.x * block_length) {
        const unsigned last = min_index(iterator.numel - start, block_length) - 1;
        Access<Word> accesses[BATCH_SIZE];
        Vector<Offset, BATCH_SIZE> positions;
        IndexTuple indices[BATCH_SIZE], bad_indices = {};
        bool has_bad_index = false;
#pragma unroll
        for (int j = 0; j < BATCH_SIZE; j++) {
            const unsigned i = j * blockDim.x + threadIdx.x;
            accesses[j].exists = i <= last, positions[j] = Offset(start) + (i < last ? i : last);
        }
        auto offsets = compute_offsets(iterator, positions, 0, RANK == 1 ? 1 : iterator.ndim);
#pragma unroll
        for (int j = 0; j < BATCH_SIZE; j++) indices[j].load(args, offsets[j]);
#pragma unroll
        for (int j = 0; j < BATCH_SIZE; j++) {
            Index displacement;
            const bool is_valid = indices[j].convert(args, displacement);
            char* address = iterator.data[INDEXED_OPERAND] + offsets[j].bytes[INDEXED_OPERAND] + displacement;
            accesses[j].indexed = is_valid ? reinterpret_cast<Word*>(address) : nullptr;
            accesses[j].dense_offset = offsets[j].bytes[1 - INDEXED_OPERAND];
            if (!is_valid && accesses[j].exists) has_bad_index = true, bad_indices = indices[j];
        }
        visit(accesses);
        if (has_bad_index) bad_indices.report(args);
    }
}

// Call `update(target, word)` for each word of a scatter's source. `target` is null where there is nothing to write.
template <class Word, class SourceWord, class Update>
CT_INLINE void for_each_update(const IndexingArgs& args, Update update) {
    for_each_batch<0, Word>(args, [&](const Access<Word> (&accesses)[BATCH_SIZE]) {
        SourceWord words[BATCH_SIZE];
#pragma unroll
        for (int j = 0; j < BATCH_SIZE; j++) {
            words[j] = load_operand<SourceWord>(args.iterator, 1, accesses[j].dense_offset);
        }
#pragma unroll
        for (int j = 0; j < BATCH_SIZE; j++) update(accesses[j].exists ? accesses[j].indexed : nullptr, words[j]);
    });
}
#endif
