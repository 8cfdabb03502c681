// Set the outputs to `evaluate` of the inputs, as operands.cuh describes. Copies and fused programs use this file too.
//
// The kernels differ in which ITEMS elements a thread takes. A thread loads them all before it stores any, which keeps
// many loads in flight. In place of an element out of bounds it loads one in bounds, so `evaluate` sees only real data.

struct alignas(16) PointwisePlan {
    ErrorReporter errors;       // set only if CHECKS_DIVISOR
    unsigned long vector_mask;  // of pointwise_vectors: a bit for each operand that is dense and aligned in dimension 0
    // Of pointwise_tiles, whose iterator counts tiles in dimensions 0 and 1, but has the strides of elements there.
    unsigned long transposed_mask;  // a bit for each input that is read along dimension 1
    int tile_width_bits, tile_height_bits;
    Index width, height;  // the number of elements in dimensions 0 and 1
};

struct PointwiseArgs : PointwisePlan {
    StridedIterator<RANK> iterator;
};

#ifdef __CUDACC_RTC__
#include "operands.cuh"

// A float that is rounded to the type Float8 on construction.
template <class Float8>
struct Float8Operand {
    float value;
    template <class From> CT_INLINE explicit Float8Operand(From x) : value(upcast(convert<Float8>(x))) {}
    CT_INLINE operator float() const { return value; }
};

template <class A, class B = int, class... Others>
CT_INLINE bool has_zero_divisor(int, A, B divisor = 1, Others...) {
    if constexpr (is_integer<B>) return divisor == 0;
    else return false;
}

template <int N>
CT_INLINE Outputs<N> evaluate_and_check(const Inputs<N>& inputs, const ErrorReporter& errors) {
    Outputs<N> outputs = evaluate_items(inputs);
    if constexpr (CHECKS_DIVISOR != 0) {
        bool has_error = false;
#pragma unroll
        for (int j = 0; j < N; j++) {
            if (!has_zero_divisor(0 CT_INPUTS(CT_PASS_INPUT))) continue;
            has_error = true;
            outputs.output0[j] = cast<Result0>(inputs.input1[j]);  // an in-place division leaves the element unchanged
        }
        if (has_error) report_error(errors, ZERO_DIVISOR, 0, 0);
    }
    return outputs;
}

// A thread takes adjacent elements along dimension 0, where the outputs are dense and aligned. If there are several
// dimensions, ITEMS divides the size of that one.
CT_INLINE void pointwise_vectors(const PointwiseArgs& args) {
    const Iterator& iterator = args.iterator;
    const Index first = (Index(blockIdx.x) * BLOCK_THREADS + threadIdx.x) * ITEMS;
    if (first >= iterator.numel) return;
    const int count = RANK == 1 ? min_index(iterator.numel - first, ITEMS) : ITEMS;
    const uint64_t vector_mask = count < ITEMS ? 0 : HAS_STATIC_MASKS ? VECTOR_MASK : args.vector_mask;
    Segment segment{iterator.dims[0], compute_offsets(iterator, first), vector_mask, count};
    PackedInputs<ITEMS> inputs;
    inputs.load(iterator, segment);
    segment.vector_mask = count < ITEMS ? 0 : ~uint64_t(0);
    evaluate_and_check(inputs.unpack(), args.errors).for_each([&](int k, auto items) {
        segment.store(iterator, k, items);
    });
}

template <class E>
CT_INLINE void gather_items(const Iterator& iterator, int operand, OffsetsArray<ITEMS>& offsets,
                            Vector<E, ITEMS>& items) {
    if (is_scalar(iterator, operand)) return fill_items(items, load_operand<E>(iterator, operand, 0));
#pragma unroll
    for (int j = 0; j < ITEMS; j++) items[j] = get_element<E>(iterator, operand, offsets[j].bytes[operand]);
}

// Adjacent threads take adjacent elements, in any layout.
CT_INLINE void pointwise_elements(const PointwiseArgs& args) {
    using Position = std::make_unsigned_t<Offset>;
    const Iterator& iterator = args.iterator;
    const Position first = Position(blockIdx.x) * (BLOCK_THREADS * ITEMS) + threadIdx.x, numel = iterator.numel;
    if (first >= numel) return;
    Vector<Offset, ITEMS> indices;
#pragma unroll
    for (int j = 0; j < ITEMS; j++) indices[j] = first + j * BLOCK_THREADS < numel ? first + j * BLOCK_THREADS : first;
    auto offsets = compute_offsets(iterator, indices, 0, iterator.ndim);
    Inputs<ITEMS> inputs;
    inputs.for_each([&](int k, auto& items) { gather_items(iterator, k, offsets, items); });
    evaluate_and_check(inputs, args.errors).for_each([&](int k, auto items) {
#pragma unroll
        for (int j = 0; j < ITEMS; j++) {
            if (first + j * BLOCK_THREADS < numel) store_element(iterator, k, offsets[j].bytes[k], items[j]);
        }
    });
}

// A thread's items in a tile. Adjacent threads are adjacent along one axis, and the items are `step` apart along the
// other. Both sides of a tile are powers of two up to BLOCK_THREADS.
struct TileFragment {
    int x, y, x_step, y_step, count;

    // `width` and `height` bound the part of the tile that is within the tensor.
    CT_INLINE TileFragment(const PointwiseArgs& args, bool is_transposed, int width, int height) {
        const int bits = is_transposed ? args.tile_height_bits : args.tile_width_bits, step = BLOCK_THREADS >> bits;
        const int along = threadIdx.x & ((1 << bits) - 1), across = threadIdx.x >> bits;
        x = is_transposed ? across : along, y = is_transposed ? along : across;
        x_step = is_transposed ? step : 0, y_step = is_transposed ? 0 : step;
        const int remaining = is_transposed ? width - x : height - y;
        count = x < width && y < height ? ((remaining + step - 1) << bits) / unsigned(BLOCK_THREADS) : 0;
    }
};

// The host chooses ITEMS so that a thread's items of any tensor fit in this. A wider input is a CPU scalar.
constexpr int MAX_TILE_ITEM_BYTES = 64;

// Dtypes of one size share a tile, so that any inputs within MAX_TILE_ITEM_BYTES fit in 48 KiB.
template <int element_bytes, int element_count>
CT_INLINE void* get_shared_tile() {
    __shared__ Vector<uint8_t, element_bytes> tile[element_count];
    return tile;
}

// Move the items of a transposed input from the fragments `from` to the fragments `to`.
template <class E>
CT_INLINE void transpose_items(const PointwiseArgs& args, Vector<E, ITEMS>& items, TileFragment from, TileFragment to) {
    // The padding of each column puts the elements that a warp reads in different banks.
    constexpr int WORD_ELEMENTS = sizeof(E) < 4 ? 4 / sizeof(E) : 1;
    E* tile = static_cast<E*>(get_shared_tile<sizeof(E), (ITEMS + WORD_ELEMENTS) * BLOCK_THREADS>());
    const int pitch = (1 << args.tile_height_bits) + WORD_ELEMENTS * (((WARP_SIZE - 1) >> args.tile_width_bits) + 1);
#pragma unroll
    for (int j = 0; j < ITEMS; j++) tile[(from.x + j * from.x_step) * pitch + from.y] = items[j];
    __syncthreads();
#pragma unroll
    for (int j = 0; j < ITEMS; j++) items[j] = tile[to.x * pitch + to.y + j * to.y_step];
}

// A block takes a tile of dimensions 0 and 1, so that it accesses each operand along that operand's denser dimension.
CT_INLINE void pointwise_tiles(const PointwiseArgs& args) {
    const Iterator& iterator = args.iterator;
    const IteratorDim &x_dim = iterator.dims[0], &y_dim = iterator.dims[RANK > 1 && STATIC_NDIM != 1];
    const Offset tile_row = divide_by_size(blockIdx.x, x_dim), matrix = divide_by_size(tile_row, y_dim);
    const Offset left = (blockIdx.x - tile_row * Offset(x_dim.size)) << args.tile_width_bits;
    const Offset top = (tile_row - matrix * Offset(y_dim.size)) << args.tile_height_bits;
    const int width = min_index(args.width - left, 1 << args.tile_width_bits);
    const int height = min_index(args.height - top, 1 << args.tile_height_bits);
    const TileFragment rows(args, false, width, height), columns(args, true, width, height);
    const Offsets origins = compute_offsets(iterator, matrix, 2, iterator.ndim);
    const auto get_run = [&](int k, TileFragment fragment, bool is_input) {
        const Offset x_stride = x_dim.strides[k], y_stride = y_dim.strides[k];
        const int count = fragment.count;
        const Offset x = left + (count ? fragment.x : 0), y = top + (count ? fragment.y : 0);
        // A step that overflows is unused.
        const Offset step = Index(fragment.x_step) * x_stride + Index(fragment.y_step) * y_stride;
        return Run{origins.bytes[k] + x * x_stride + y * y_stride, step, count + (is_input && !count)};
    };
    const uint64_t transposed_mask = HAS_STATIC_MASKS ? TRANSPOSED_MASK : args.transposed_mask;
    Inputs<ITEMS> inputs;
    inputs.for_each([&](int k, auto& items) {
        get_run(k, has_bit(transposed_mask, k) ? columns : rows, true).load(iterator, k, items);
    });
    inputs.for_each([&](int k, auto& items) {
        if (!has_bit(transposed_mask, k)) return;
        if (transposed_mask & ((uint64_t(1) << k) - 1)) __syncthreads();  // an earlier input may be in the same tile
        if constexpr (sizeof items <= MAX_TILE_ITEM_BYTES) transpose_items(args, items, columns, rows);
    });
    evaluate_and_check(inputs, args.errors).for_each([&](int k, auto items) {
        get_run(k, rows, false).store(iterator, k, items);
    });
}
#endif
