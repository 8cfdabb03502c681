// Padding and its adjoint, with one thread for each element that is written. Neither uses atomics.

struct PaddedDim {  // as PadDim in _kernels/padding.pxd
    Index source_size, padded_size, before, first, last;
};

struct PadArgs {
    void* out;
    const void* input;
    Index out_numel, channel_count;
    alignas(16) double fill_value[2];
    PaddedDim dims[65];
};

#ifdef __CUDACC_RTC__
enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR };

CT_INLINE void pad_elements(const PadArgs& args) {
    CT_KERNEL_LOOP(i, args.out_numel) {
        Index outer = i / args.channel_count, offset = i - outer * args.channel_count, stride = args.channel_count;
        bool is_filled = false;
#pragma unroll
        for (int d = NDIM - 1; d > 0; d--) {
            const PaddedDim& dim = args.dims[d];
            const Index index = outer % dim.padded_size - dim.before, period = dim.last + 1 - dim.first;
            const Index edge = index < dim.first ? dim.first : min_index(index, dim.last);
            Index source = MODE == REFLECT ? 2 * edge - index : edge;
            if (MODE == CIRCULAR && index != edge) source = index < edge ? index + period : index - period;
            is_filled |= MODE == CONSTANT && index != edge;
            offset += source * stride, stride *= dim.source_size, outer /= dim.padded_size;
        }
        if (is_filled) static_cast<Element*>(args.out)[i] = *reinterpret_cast<const Element*>(args.fill_value);
        else static_cast<Element*>(args.out)[i] = static_cast<const Element*>(args.input)[offset + outer * stride];
    }
}

struct IndexRange {
    Index begin, end;
};

// Return the padded indices that copy source `index`, in the interior (side 0), before it (-1) or after it (1).
CT_INLINE IndexRange find_copies(const PaddedDim& dim, Index index, int side) {
    const Index edge = side < 0 ? dim.first : dim.last;
    Index copy = index;
    if (index < dim.first || index > dim.last) return {0, 0};
    if (side != 0) {
        if (MODE == REFLECT ? index == edge : MODE == REPLICATE && index != edge) return {0, 0};
        copy = MODE == REFLECT ? 2 * edge - index : index + side * (MODE == CIRCULAR ? dim.last + 1 - dim.first : 1);
    }
    const Index begin = MODE == REPLICATE && side < 0 ? 0 : dim.before + copy;
    const Index end = MODE == REPLICATE && side > 0 ? dim.padded_size : dim.before + copy + 1;
    return {begin < 0 ? 0 : begin, min_index(end, dim.padded_size)};
}

// Sum the copies along dimension D and later ones. `offset` is a flat padded index over the earlier dimensions.
template <int D>
CT_INLINE T sum_copies(const PadArgs& args, const T* channel, const Index* indices, Index offset) {
    if constexpr (D == NDIM) return channel[offset * args.channel_count];
    else {
        T total = 0;
#pragma unroll 1
        for (int side = -1; side <= 1; side++) {
            const IndexRange copies = find_copies(args.dims[D], indices[D], side);
#pragma unroll 1
            for (Index j = copies.begin; j < copies.end; j++) {
                total += sum_copies<D + 1>(args, channel, indices, offset * args.dims[D].padded_size + j);
            }
        }
        return total;
    }
}

CT_INLINE void fold_elements(const PadArgs& args) {
    CT_KERNEL_LOOP(i, args.out_numel) {
        Index indices[NDIM], outer = i / args.channel_count;
        const T* channel = static_cast<const T*>(args.input) + (i - outer * args.channel_count);
#pragma unroll
        for (int d = NDIM - 1; d > 0; d--) {
            indices[d] = outer % args.dims[d].source_size, outer /= args.dims[d].source_size;
        }
        static_cast<T*>(args.out)[i] = sum_copies<1>(args, channel, indices, outer);
    }
}
#endif
