// Addressing of the operands of a StridedIterator. The template must have the constant RANK.

using Iterator = StridedIterator<RANK>;

template <class E> CT_INLINE E& get_element(const Iterator& iterator, int operand, Index offset) {
    return *reinterpret_cast<E*>(iterator.data[operand] + offset);
}

template <class E> CT_INLINE void store_element(const Iterator& iterator, int operand, Index offset, E value) {
    get_element<E>(iterator, operand, offset) = value;
}

CT_INLINE bool is_scalar(const Iterator& iterator, int operand) {
    return HAS_STATIC_MASKS ? has_bit(SCALAR_MASK, operand) : !iterator.data[operand];
}

// Load an element of an operand that may be a CPU scalar.
template <class E> CT_INLINE E load_operand(const Iterator& iterator, int operand, Index offset) {
    if (is_scalar(iterator, operand)) return bit_cast<E>(iterator.scalars[operand]);
    return get_element<E>(iterator, operand, offset);
}

// The host selects SMALL_RANK only if every linear index and byte offset fits in 31 bits.
using Offset = std::conditional_t<RANK == SMALL_RANK, int, Index>;

struct Offsets {
    Offset bytes[MAX_OPERANDS];

    CT_INLINE Offsets operator+(Offsets other) const {
#pragma unroll
        for (int k = 0; k < MAX_OPERANDS; k++) other.bytes[k] += bytes[k];
        return other;
    }
};

template <int N>
struct OffsetsArray {
    Offsets items[N];
    CT_INLINE Offsets& operator[](int j) { return items[j]; }
};

CT_INLINE Offset divide_by_size(Offset i, const IteratorDim& dim) {
    if (RANK == SMALL_RANK) return divide_by_magic(i, dim.size, dim.magic);
    return (__umul64hi(i, dim.magic) + i) >> (64 - __clzll(dim.size - 1));
}

// Return each operand's byte offset for each of the linear `indices` over the dimensions [begin, end).
template <int N>
CT_INLINE OffsetsArray<N> compute_offsets(const Iterator& iterator, Vector<Offset, N> indices, int begin, int end) {
    OffsetsArray<N> offsets = {};
    const auto add_coordinate = [&](int j, Offset coordinate, const IteratorDim& dim) {
#pragma unroll
        for (int k = 0; k < MAX_OPERANDS; k++) offsets[j].bytes[k] += coordinate * Offset(dim.strides[k]);
    };
    if (begin >= end) return offsets;
#pragma unroll (STATIC_NDIM ? STATIC_NDIM : 1)
    for (int d = begin; RANK > 1 && d < end - 1; d++) {
        const IteratorDim& dim = iterator.dims[d];
#pragma unroll
        for (int j = 0; j < N; j++) {
            const Offset outer = divide_by_size(indices[j], dim);
            add_coordinate(j, indices[j] - outer * Offset(dim.size), dim);
            indices[j] = outer;
        }
    }
#pragma unroll
    for (int j = 0; j < N; j++) add_coordinate(j, indices[j], iterator.dims[RANK == 1 ? 0 : end - 1]);
    return offsets;
}

CT_INLINE Offsets compute_offsets(const Iterator& iterator, Offset i, int begin, int end) {
    return compute_offsets(iterator, Vector<Offset, 1>{{i}}, begin, end)[0];
}

CT_INLINE Offsets compute_offsets(const Iterator& iterator, Offset i) {
    return compute_offsets(iterator, i, 0, RANK == 1 ? 1 : iterator.ndim);
}
