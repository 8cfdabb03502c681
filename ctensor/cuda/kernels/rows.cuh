// A group of threads that reads one row in vectors, and keeps it in registers between passes if it fits.
//
// The template defines Element and T; WIDTH, the elements in a vector; VECTOR_COUNT, the vectors that a thread holds;
// and IS_STRIDED. Without that, a row is contiguous and so are the threads of a group. With it, the vectors of a row
// are a stride apart, and groups are interleaved, so that adjacent threads still read adjacent addresses.
#include "collectives.cuh"

template <class V> constexpr int lane_count = 0;
template <class E, int N> constexpr int lane_count<Vector<E, N>> = N;
#define CT_FOR_LANES(j, vector) _Pragma("unroll") for (int j = 0; j < lane_count<decltype(vector)>; j++)

template <class V>
struct SumPair {
    V first, second;
    CT_INLINE SumPair operator+(SumPair other) const { return {first + other.first, second + other.second}; }
};

// Reduce over the threads of a block whose indices are equal modulo `stride`. Both sizes are powers of two.
template <class V, class Combine>
CT_INLINE V interleaved_all_reduce(V value, Combine combine, int stride) {
    __shared__ V values[BLOCK_THREADS];
    if (stride == blockDim.x) return value;
    values[threadIdx.x] = value;
    __syncthreads();
#pragma unroll 1
    for (int half = blockDim.x / 2; half >= stride; half /= 2) {
        if (threadIdx.x < half) values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + half]);
        __syncthreads();
    }
    value = values[threadIdx.x & (stride - 1)];
    __syncthreads();  // the next call overwrites `values`
    return value;
}

struct RowGroup {
    int size, groups_per_block, index, rank;

    CT_INLINE explicit RowGroup(int group_size)
        : size(group_size), groups_per_block(blockDim.x / group_size),
          index(IS_STRIDED ? threadIdx.x & (groups_per_block - 1) : threadIdx.x / size),
          rank(IS_STRIDED ? threadIdx.x / groups_per_block : threadIdx.x & (size - 1)) {}

    template <class V, class Combine>
    CT_INLINE V all_reduce(V value, Combine combine) const {
        if constexpr (IS_STRIDED) return interleaved_all_reduce(value, combine, groups_per_block);
        else return group_all_reduce(value, combine, size);
    }

    // Call `function(item, is_active)` for this group's share of `count` items. Every thread of the block makes the
    // same number of calls, so `function` may reduce. An inactive call gets the item 0.
    template <class Function>
    CT_INLINE void for_each_item(Index count, Function function) const {
        const Index step = Index(gridDim.x) * groups_per_block;
        for (Index first = Index(blockIdx.x) * groups_per_block; first < count; first += step) {
            function(first + index < count ? first + index : 0, first + index < count);
        }
    }
};

// One thread's share of a row of `input` and, with HAS_GRAD, of `grad`. If WIDTH > 1, every array is 16-byte aligned.
// With HAS_EDGES a row need not be: the elements before its first whole vector and after its last are read one by one.
template <bool HAS_GRAD, bool HAS_EDGES = !IS_STRIDED && WIDTH != 1>
struct Row {
    // Whole words, so that the compiler neither splits an access nor unpacks one load before it issues the next.
    using Packed = std::conditional_t<WIDTH == 1, Element, Vector<unsigned, 4>>;
    const Element *input, *grad;
    Index start, stride, vector_count, loaded_batch = -1;
    int rank, group_size, head = 0, edge_count = 0;
    Packed inputs[VECTOR_COUNT], grads[VECTOR_COUNT];

    // `length` counts the elements of a contiguous row, or the vectors of a strided one.
    CT_INLINE Row(RowGroup group, const void* input, const void* grad, Index start, Index length, Index stride = 1)
        : input(static_cast<const Element*>(input) + start),
          grad(static_cast<const Element*>(HAS_GRAD ? grad : input) + start),
          start(start), stride(IS_STRIDED ? stride : 1), rank(group.rank), group_size(group.size) {
        if constexpr (HAS_EDGES) head = min_index(-start & (WIDTH - 1), length);
        vector_count = IS_STRIDED ? length : uint64_t(length - head) / WIDTH;
        if constexpr (HAS_EDGES) edge_count = length - vector_count * WIDTH;
    }

    CT_INLINE Index get_position(Index vector) const { return IS_STRIDED ? vector : head + vector * WIDTH; }

    static CT_INLINE Vector<T, WIDTH> unpack(Packed packed) {
        return cast_vector<T>(bit_cast<Vector<Element, WIDTH>>(packed));
    }

    // Call `function(inputs, grads, position, slot)` with vectors of T. `slot` is less than VECTOR_COUNT.
    template <class Function>
    CT_INLINE void for_each(Function function) {
#pragma unroll 1
        for (Index batch = rank; batch < vector_count; batch += VECTOR_COUNT * group_size) {
            const int remaining = min_index(vector_count - batch, VECTOR_COUNT * group_size);
            if (batch != loaded_batch) {
                loaded_batch = batch;
#pragma unroll
                for (int k = 0; k < VECTOR_COUNT; k++) {
                    const Index offset = get_position(batch + k * group_size) * stride;
                    if (k * group_size >= remaining) continue;
                    inputs[k] = *reinterpret_cast<const Packed*>(input + offset);
                    if constexpr (HAS_GRAD) grads[k] = *reinterpret_cast<const Packed*>(grad + offset);
                }
            }
#pragma unroll
            for (int k = 0; k < VECTOR_COUNT; k++) {
                if (k * group_size >= remaining) continue;
                const Index position = get_position(batch + k * group_size);
                function(unpack(inputs[k]), unpack(HAS_GRAD ? grads[k] : inputs[k]), position, k);
            }
        }
        if constexpr (HAS_EDGES) {
#pragma unroll 1
            for (int edge = rank; edge < edge_count; edge += group_size) {
                const Index position = edge < head ? edge : edge + vector_count * WIDTH;
                function(load_vector<T, 1>(input + position), load_vector<T, 1>(grad + position), position, 0);
            }
        }
    }

    // Store `function(inputs, grads, position)` in the same row of `out`, which may be `input` or `grad`.
    template <class Function>
    CT_INLINE void transform(void* out, Function function) {
        for_each([&](auto x, auto g, Index position, int) {
            store_vector(static_cast<Element*>(out) + start + position * stride, function(x, g, position));
        });
    }
};
