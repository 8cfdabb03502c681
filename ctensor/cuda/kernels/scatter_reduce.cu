// A scatter that atomically combines each word of WIDTH elements with the target's, by OPERATION.
#include "accumulator.cuh"
#include "indexed_operand.cuh"

constexpr int BLOCK_THREADS = ACCUMULATOR_THREADS, MIN_BLOCKS = ACCUMULATOR_BLOCKS;

CT_INLINE void scatter_reduce(const IndexingArgs& args) {
    using Word = Elements<Element, WIDTH>;
    Accumulator<OPERATION, Element, WIDTH> accumulator(args.slot_count);
    for_each_update<Word, Elements<Source, WIDTH>>(args, [&](Word* target, const Elements<Source, WIDTH>& source) {
        Word word;
#pragma unroll
        for (int j = 0; j < WIDTH; j++) word.items[j] = cast<Element>(source.items[j]);
        accumulator.update(target, word);
    });
    accumulator.flush();
}
