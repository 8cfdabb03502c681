// Reduce the first `reduced_ndim` dimensions of Result0, which `evaluate` computes as operands.cuh describes, into
// operand 0. An arg-reduction writes indices to operand 2. Any other output of a fused program is stored at each point.
//
// A thread has LOADS vectors of WIDTH elements in flight. With SPANS_OUTPUTS each element of a vector belongs to
// another output, and otherwise all belong to one. The order of the operations depends only on the layout, so a result
// is the same on every run.

constexpr int MAX_STATE_BYTES = 24;

struct alignas(16) ReducePlan {
    void* partial_states;  // a long reduction is split across blocks, which each write one for each of their outputs
    Index output_count, length;
    Index tile_count;  // the number of blocks for each split
    Index split_count;
    double divisor;
    int split_length;  // in vectors
    int reduced_ndim, group_size;
    bool is_inner_reduction;
};

struct ReduceArgs : ReducePlan {
    StridedIterator<RANK> iterator;
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"
#include "operands.cuh"

// A state summarizes some elements of one output. A reducer is a faster form of it for a thread's own elements, which
// `add` receives in order, in batches. `position` is an element's index less that of the thread's first element.

template <class V>
struct ValueState {
    V value;

    static CT_INLINE ValueState make_empty() { return {get_identity()}; }
    CT_INLINE void merge(ValueState other) { value = combine(value, other.value); }

    struct Reducer {
        V total = get_identity(), batch_total;

        CT_INLINE void add(V item, int, bool starts_batch) {
            batch_total = starts_batch ? item : combine(batch_total, item);
        }
        CT_INLINE void end_batch() { total = combine(total, batch_total); }
        CT_INLINE ValueState get_state(Index) const { return {total}; }
    };
};

template <class V>
struct IndexedState {
    V value;
    Index index;  // negative if there are no elements

    static CT_INLINE IndexedState make_empty() { return {0, -1}; }

    CT_INLINE void merge(IndexedState other) {
        const bool is_better = combine(other.value, value) | (!combine(value, other.value) & (other.index < index));
        if ((other.index >= 0) & (is_better | (index < 0))) value = other.value, index = other.index;
    }

    struct Reducer {
        V best = 0;
        int best_position = -1;

        CT_INLINE void add(V item, int position, bool starts_batch) {
            if (combine(item, best) | (starts_batch && position == 0)) best = item, best_position = position;
        }
        CT_INLINE void end_batch() {}
        CT_INLINE IndexedState get_state(Index first) const {
            return {best, best_position < 0 ? -1 : first + best_position};
        }
    };
};

template <class V>
struct VarianceState {
    V value, mean, count;  // `value` is the sum of squared deviations

    static CT_INLINE VarianceState make_empty() { return {}; }

    CT_INLINE void merge(VarianceState other) {
        if (count == 0) *this = other;
        else if (other.count != 0) {
            const V delta = other.mean - mean, weight = other.count / (count + other.count);
            value += other.value + delta * delta * (weight * count), mean += delta * weight, count += other.count;
        }
    }

    // The sums are about the thread's first element, which bounds the cancellation by the thread's few elements.
    struct Reducer {
        V origin = 0, sum = 0, sum_of_squares = 0;
        int count = 0;

        CT_INLINE void add(V item, int position, bool starts_batch) {
            if (starts_batch && position == 0) origin = item;
            const V deviation = item - origin;
            sum += deviation, sum_of_squares = multiply_add(deviation, deviation, sum_of_squares), count++;
        }
        CT_INLINE void end_batch() {}
        CT_INLINE VarianceState get_state(Index) const {
            if (count <= 1) return {sum, origin, V(count)};
            // An overflow gives infinity, and a non-finite sum NaN.
            const V shift = sum / count, correction = min_propagate_nan(sum * shift, V(1.7976931348623157e308));
            return {sum_of_squares - correction + (sum - sum), origin + shift, V(count)};
        }
    };
};

using State = std::conditional_t<ALGORITHM == REDUCE, ValueState<T>,
    std::conditional_t<ALGORITHM == ARG_REDUCE, IndexedState<T>, VarianceState<double>>>;
static_assert(sizeof(State) <= MAX_STATE_BYTES);

using Position = std::make_unsigned_t<Offset>;
constexpr int OUTPUTS = SPANS_OUTPUTS ? WIDTH : 1;  // of a thread
constexpr int STEP = SPANS_OUTPUTS ? 1 : WIDTH;  // the elements of a vector that belong to one output

CT_INLINE int get_reduced_ndim(const ReduceArgs& args) { return STATIC_NDIM ? STATIC_REDUCED_NDIM : args.reduced_ndim; }

CT_INLINE const IteratorDim& get_vector_dim(const ReduceArgs& args) {
    return args.iterator.dims[SPANS_OUTPUTS ? get_reduced_ndim(args) : 0];
}

#define CT_FOR_OUTPUTS(j) _Pragma("unroll") for (int j = 0; j < OUTPUTS; j++)

// The threads of a block that cooperate on the same outputs. For coalesced loads, a group's threads are either
// contiguous or interleaved with those of other groups, according to the input's layout.
struct ThreadGroup {
    int size, groups_per_block, thread_stride, rank, index;

    CT_INLINE explicit ThreadGroup(const ReduceArgs& args) : size(args.group_size) {
        groups_per_block = BLOCK_THREADS >> (31 - __clz(size));
        thread_stride = args.is_inner_reduction ? 1 : groups_per_block;
        rank = (threadIdx.x >> (31 - __clz(thread_stride))) & (size - 1);
        index = args.is_inner_reduction ? threadIdx.x >> (31 - __clz(size)) : threadIdx.x & (groups_per_block - 1);
    }

    // Every thread of the block must call this. Those of rank 0 receive the results of their group.
    CT_INLINE void reduce(State (&states)[OUTPUTS]) const {
        __shared__ State shared_states[OUTPUTS][BLOCK_THREADS];
        const int span = size * thread_stride, position = threadIdx.x & (span - 1);
#pragma unroll 1
        for (int half = span / 2; half >= thread_stride; half /= 2) {
            State others[OUTPUTS];
            if (half < WARP_SIZE) {
                CT_FOR_OUTPUTS(j) others[j] = shuffle_xor(states[j], half);
            } else {  // each step writes to other elements, so one barrier is enough
                if (position >= half && position < 2 * half) {
                    CT_FOR_OUTPUTS(j) shared_states[j][threadIdx.x] = states[j];
                }
                __syncthreads();
                CT_FOR_OUTPUTS(j) others[j] = position < half ? shared_states[j][threadIdx.x + half] : states[j];
            }
            CT_FOR_OUTPUTS(j) states[j].merge(others[j]);
        }
    }
};

template <class S>
CT_INLINE void write_output(const ReduceArgs& args, const Offsets& offsets, int lane, S state) {
    const Iterator& iterator = args.iterator;
    const IteratorDim& dim = get_vector_dim(args);
    get_element<Element0>(iterator, 0, offsets.bytes[0] + lane * Offset(dim.strides[0])) =
        cast<Element0>(finalize(state.value, cast<Accumulator>(args.divisor)));
    if constexpr (ALGORITHM == ARG_REDUCE) {
        get_element<Index>(iterator, 2, offsets.bytes[2] + lane * Offset(dim.strides[2])) = state.index;
    }
}

CT_INLINE State& get_partial_state(const ReduceArgs& args, Index output, Index split) {
    State* states = static_cast<State*>(args.partial_states);
    return states[args.is_inner_reduction ? output * args.split_count + split : split * args.output_count + output];
}

// Store the outputs other than the reduction's, and return the items to reduce.
template <int N>
CT_INLINE Vector<Accumulator, N> evaluate_segment(const Iterator& iterator, const Segment& segment,
                                                  const PackedInputs<N>& inputs) {
    const Outputs<N> outputs = evaluate_items(inputs.unpack());
    outputs.for_each([&](int k, auto items) {
        if (k > 0) segment.store(iterator, k, items);
    });
    Vector<Accumulator, N> items;
#pragma unroll
    for (int j = 0; j < N; j++) items[j] = cast<Accumulator>(transform(cast<T>(outputs.output0[j])));
    return items;
}

// Reduce every `group_size`-th of `vector_count` vectors, starting at the index `first` of the row at `origins`.
CT_INLINE void reduce_vectors(const ReduceArgs& args, const Offsets& origins, Position first, int vector_count,
                              State (&states)[OUTPUTS]) {
    State::Reducer reducers[OUTPUTS];
#pragma unroll 1
    for (int batch = 0; batch < vector_count; batch += LOADS * args.group_size) {
        Vector<Offset, LOADS> indices;
        PackedInputs<WIDTH> vectors[LOADS];
#pragma unroll
        for (int k = 0; k < LOADS; k++) {
            const int vector = batch + k * args.group_size;
            indices[k] = first + (vector < vector_count ? vector : batch) * STEP;
        }
        auto offsets = compute_offsets(args.iterator, indices, 0, get_reduced_ndim(args));
        const auto get_segment = [&](int k) {
            return Segment{get_vector_dim(args), origins + offsets[k], VECTOR_MASK, WIDTH};
        };
#pragma unroll
        for (int k = 0; k < LOADS; k++) {
            if (batch + k * args.group_size >= vector_count) continue;
            vectors[k].load(args.iterator, get_segment(k));
        }
#pragma unroll
        for (int k = 0; k < LOADS; k++) {
            const int vector = batch + k * args.group_size;
            if (k > 0 && vector >= vector_count) continue;
            const auto items = evaluate_segment(args.iterator, get_segment(k), vectors[k]);
#pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                reducers[j % OUTPUTS].add(items[j], vector * STEP + j % STEP, k == 0 && j % STEP == 0);
            }
        }
        CT_FOR_OUTPUTS(j) reducers[j].end_batch();
    }
    CT_FOR_OUTPUTS(j) states[j] = reducers[j].get_state(first);
}

CT_INLINE void reduce(const ReduceArgs& args) {
    const Iterator& iterator = args.iterator;
    const ThreadGroup group(args);
    const unsigned split = args.split_count == 1 ? 0 : blockIdx.x / unsigned(args.tile_count);
    const Position tile = blockIdx.x - split * unsigned(args.tile_count), length = args.length;
    const Position output = (tile * group.groups_per_block + group.index) * OUTPUTS;
    const bool is_active = output < Position(args.output_count);
    const Offsets origins = compute_offsets(iterator, is_active ? output : 0, get_reduced_ndim(args), iterator.ndim);

    // A dense row may start and end within a vector. It then has one dimension, and several vectors. The rows
    // of a fused program's operands could differ in alignment, so each must start with a whole vector.
    const unsigned address_bits = reinterpret_cast<uint64_t>(iterator.data[1] + origins.bytes[1]);
    const int head = STATIC_NDIM ? 0 : -address_bits / sizeof(Element1) % STEP;
    const Position vector_count = (length - head) / STEP, start = Position(split) * args.split_length;
    const Offset remaining = is_active ? vector_count - start : 0;
    const int split_length = remaining < args.split_length ? remaining : args.split_length;
    State states[OUTPUTS];
    reduce_vectors(args, origins, head + (start + group.rank) * STEP, split_length - group.rank, states);
    constexpr bool MAY_HAVE_EDGES = STEP > 1 && STATIC_REDUCED_NDIM <= 1;
    const int edge_count = MAY_HAVE_EDGES && is_active && split == 0 ? length - vector_count * STEP : 0;
#pragma unroll 1
    for (int edge = group.rank; edge < edge_count; edge += group.size) {
        const Position index = edge < head ? edge : edge + vector_count * STEP;
        const Segment segment{iterator.dims[0], origins + compute_offsets(iterator, index, 0, 1), 0, 1};
        PackedInputs<1> inputs;
        inputs.load(iterator, segment);
        State::Reducer reducer;
        reducer.add(evaluate_segment(iterator, segment, inputs)[0], 0, true);
        reducer.end_batch();
        states[0].merge(reducer.get_state(index));
    }

    group.reduce(states);
    if (group.rank || !is_active) return;
    CT_FOR_OUTPUTS(j) {
        if (args.split_count == 1) write_output(args, origins, j, states[j]);
        else get_partial_state(args, output + j, split) = states[j];
    }
}

// WIDTH is 1.
CT_INLINE void merge_partials(const ReduceArgs& args) {
    const ThreadGroup group(args);
    const Index output = Index(blockIdx.x) * group.groups_per_block + group.index;
    const int split_count = output < args.output_count ? args.split_count : 0;
    State states[OUTPUTS] = {State::make_empty()};
#pragma unroll 1
    for (int first = group.rank; first < split_count; first += 4 * group.size) {
        State partials[4];
#pragma unroll
        for (int k = 0; k < 4; k++) {
            const int split = first + k * group.size;
            partials[k] = split < split_count ? get_partial_state(args, output, split) : State::make_empty();
        }
        partials[0].merge(partials[1]), partials[2].merge(partials[3]), partials[0].merge(partials[2]);
        states[0].merge(partials[0]);
    }
    group.reduce(states);
    if (group.rank || output >= args.output_count) return;
    write_output(args, compute_offsets(args.iterator, output, args.reduced_ndim, args.iterator.ndim), 0, states[0]);
}
#endif
