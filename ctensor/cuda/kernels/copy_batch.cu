// Many strided copies in one launch. Each block copies a part of one entry, in the widest words that it allows.

constexpr int COPY_RANK = 4, WORDS_PER_THREAD = 4;

struct CopyDim {
    unsigned size, magic;
    int out_stride, input_stride;  // in bytes
};

struct CopyEntry {
    char* out;
    const char* input;
    unsigned first_block, word_count;
    int word_bytes, ndim;
    CopyDim dims[COPY_RANK];  // innermost first
};

// The host fills one of the largest capacity, and the driver copies only the entries that the kernel was compiled for.
template <int capacity>
struct CopyBatchArgs {
    int entry_count;
    CopyEntry entries[capacity];
};

#ifdef __CUDACC_RTC__
template <class Word>
CT_INLINE void copy_words(const CopyEntry& entry, unsigned first, const int (&out_offsets)[WORDS_PER_THREAD],
                          const int (&input_offsets)[WORDS_PER_THREAD]) {
    Word words[WORDS_PER_THREAD];
#pragma unroll
    for (int j = 0; j < WORDS_PER_THREAD; j++) {
        words[j] = *reinterpret_cast<const Word*>(entry.input + input_offsets[j]);
    }
#pragma unroll
    for (int j = 0; j < WORDS_PER_THREAD; j++) {
        Word* address = reinterpret_cast<Word*>(entry.out + out_offsets[j]);
        if (first + j * BLOCK_THREADS < entry.word_count) *address = words[j];
    }
}

CT_INLINE void copy_batch(const CopyBatchArgs<CAPACITY>& args) {
    int low = 0;
    for (int high = args.entry_count; high - low > 1;) {
        const int middle = (low + high) / 2;
        if (args.entries[middle].first_block <= blockIdx.x) low = middle;
        else high = middle;
    }
    const CopyEntry& entry = args.entries[low];
    const unsigned first = (blockIdx.x - entry.first_block) * (BLOCK_THREADS * WORDS_PER_THREAD) + threadIdx.x;
    if (first >= entry.word_count) return;
    unsigned indices[WORDS_PER_THREAD];
    int out_offsets[WORDS_PER_THREAD] = {}, input_offsets[WORDS_PER_THREAD] = {};
#pragma unroll
    for (int j = 0; j < WORDS_PER_THREAD; j++) {
        indices[j] = first + j * BLOCK_THREADS < entry.word_count ? first + j * BLOCK_THREADS : first;
    }
#pragma unroll 1
    for (int d = 0; d < entry.ndim; d++) {
        const CopyDim dim = entry.dims[d];
#pragma unroll
        for (int j = 0; j < WORDS_PER_THREAD; j++) {
            const unsigned outer = divide_by_magic(indices[j], dim.size, dim.magic);
            const int coordinate = indices[j] - outer * dim.size;
            out_offsets[j] += coordinate * dim.out_stride, input_offsets[j] += coordinate * dim.input_stride;
            indices[j] = outer;
        }
    }
    switch (entry.word_bytes) {
        case 1: return copy_words<uint8_t>(entry, first, out_offsets, input_offsets);
        case 2: return copy_words<uint16_t>(entry, first, out_offsets, input_offsets);
        case 4: return copy_words<uint32_t>(entry, first, out_offsets, input_offsets);
        case 8: return copy_words<uint64_t>(entry, first, out_offsets, input_offsets);
        default: return copy_words<Vector<unsigned, 4>>(entry, first, out_offsets, input_offsets);
    }
}
#endif
