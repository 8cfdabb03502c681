// Gather and scatter of words: elements, or several adjacent ones, of up to 16 bytes.
#include "indexed_operand.cuh"

#ifdef __CUDACC_RTC__
// A complex Element may be aligned only to its real part.
using Word = std::conditional_t<is_complex<Element>, Element, Vector<Element, WIDTH>>;

// Operand 1 is indexed. A bad index gives zeros.
CT_INLINE void gather(const IndexingArgs& args) {
    for_each_batch<1, Word>(args, [&](const Access<Word> (&accesses)[BATCH_SIZE]) {
        Word words[BATCH_SIZE] = {};
#pragma unroll
        for (int j = 0; j < BATCH_SIZE; j++) {
            if (accesses[j].indexed) words[j] = *accesses[j].indexed;
        }
#pragma unroll
        for (int j = 0; j < BATCH_SIZE; j++) {
            if (accesses[j].exists) get_element<Word>(args.iterator, 0, accesses[j].dense_offset) = words[j];
        }
    });
}

// Operand 0 is indexed. One store writes each word, so duplicate indices cannot mix the parts of complex values.
CT_INLINE void scatter(const IndexingArgs& args) {
    for_each_update<Word, Word>(args, [](Word* target, const Word& word) {
        if (target) *target = word;
    });
}
#endif
