// A deterministic scatter. An update writes a slice of the target, and has the slice's offset as its key. After a
// stable sort of the keys, the updates of each element are applied in an order that depends only on the indices.
#include "accumulator.cuh"
#include "indexed_operand.cuh"
#include "sorted_runs.cuh"

struct UpdateKeysArgs {
    Index *keys, *source_offsets;  // in elements of the target, and in bytes of the source
    Index invalid_key;
    IndexingArgs indexing;  // its iterator enumerates the updates
};

struct OrderedScatterArgs {
    const Index *sorted_keys, *order, *source_offsets;
    void* tile_results;  // [tile][element of a slice]
    Index update_count, tile_length, invalid_key;
    StridedIterator<RANK> iterator;  // over a slice of the target and the source
};

#ifdef __CUDACC_RTC__
CT_INLINE void compute_update_keys(const UpdateKeysArgs& args) {
    CT_KERNEL_LOOP(i, args.indexing.iterator.numel) {
        const auto offsets = compute_offsets(args.indexing.iterator, i);
        IndexTuple indices;
        indices.load(args.indexing, offsets);
        Index displacement;
        const bool is_valid = indices.convert(args.indexing, displacement);
        if (!is_valid) indices.report(args.indexing);
        args.keys[i] = is_valid ? (offsets.bytes[0] + displacement) / Index(sizeof(Element)) : args.invalid_key;
        args.source_offsets[i] = offsets.bytes[1];
    }
}

using Value = std::conditional_t<is_reduced_float<Element>, float, Element>;

// One element of the slices at one sorted position.
struct SliceElement {
    const OrderedScatterArgs& args;
    Index key, target_offset, source_offset;

    CT_INLINE SliceElement(const OrderedScatterArgs& args, Index position, Index element)
        : args(args), key(args.sorted_keys[position]) {
        const auto offsets = compute_offsets(args.iterator, element);
        target_offset = offsets.bytes[0], source_offset = offsets.bytes[1];
    }

    CT_INLINE Element& get_target() const { return (&get_element<Element>(args.iterator, 0, target_offset))[key]; }

    CT_INLINE Value load_source(Index position) const {
        const Index offset = source_offset + args.source_offsets[args.order[position]];
        return cast<Value>(load_operand<Source>(args.iterator, 1, offset));
    }

    template <int OP>
    CT_INLINE Value combine_sources(Value result, Index begin, Index end) const {
#pragma unroll 4
        for (Index i = begin; i < end; i++) result = combine_values<OP>(result, load_source(i));
        return result;
    }
};

// Assign the last update of each run, as the CPU does.
CT_INLINE void assign_last_updates(const OrderedScatterArgs& args) {
    CT_KERNEL_LOOP(i, args.update_count * args.iterator.numel) {
        const Index position = i / args.iterator.numel;
        const SliceElement element(args, position, i - position * args.iterator.numel);
        const bool is_last = position + 1 == args.update_count || args.sorted_keys[position + 1] != element.key;
        if (!is_last || element.key == args.invalid_key) continue;
        element.get_target() = cast<Element>(element.load_source(position));
    }
}

CT_INLINE void reduce_tile_heads(const OrderedScatterArgs& args) {
    const Index slice_length = args.iterator.numel;
    CT_KERNEL_LOOP(i, (args.update_count - 1) / args.tile_length * slice_length) {
        const Index tile = 1 + i / slice_length, start = tile * args.tile_length;
        const SliceElement element(args, start, i % slice_length);
        if (element.key != args.sorted_keys[start - 1]) continue;
        const Index end = find_run_end(args.sorted_keys, start, min_index(start + args.tile_length, args.update_count));
        static_cast<Value*>(args.tile_results)[i + slice_length] =
            element.combine_sources<OPERATION>(element.load_source(start), start + 1, end);
    }
}

CT_INLINE void reduce_runs(const OrderedScatterArgs& args) {
    const Index slice_length = args.iterator.numel;
    CT_KERNEL_LOOP(i, args.update_count * slice_length) {
        const Index start = i / slice_length, column = i - start * slice_length;
        const SliceElement element(args, start, column);
        if ((start && args.sorted_keys[start - 1] == element.key) || element.key == args.invalid_key) continue;
        const Index end = find_run_end(args.sorted_keys, start, args.update_count);
        const Index next_tile = start / args.tile_length + 1, tile_end = next_tile * args.tile_length;
        Value result = cast<Value>(element.get_target());
        result = element.combine_sources<OPERATION>(result, start, min_index(end, tile_end));
#pragma unroll 4
        for (Index tile = next_tile; tile * args.tile_length < end; tile++) {
            const Value tile_result = static_cast<const Value*>(args.tile_results)[tile * slice_length + column];
            result = combine_values<OPERATION>(result, tile_result);
        }
        element.get_target() = cast<Element>(result);
    }
}
#endif
