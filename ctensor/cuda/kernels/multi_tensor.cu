// Update rules and norms over a table of tensors. Each block processes one chunk of one row of the table.

constexpr int TABLE_BYTES = 3840, SCALAR_CAPACITY = 12;  // a launch's cost grows with its parameters: these fit in 4 KB
constexpr int UPDATE_VECTORS_PER_THREAD = 4, NORM_VECTORS_PER_THREAD = 8;

struct RowHeader {
    Index numel;
    unsigned first_block;
    float step;
};

struct TensorTable {
    int row_count;
    alignas(8) char rows[TABLE_BYTES];  // for each row, a RowHeader and then the addresses of its operands
};

struct UpdateArgs {
    TensorTable table;
    double scalars[SCALAR_CAPACITY];
    const void* scalar_addresses[SCALAR_CAPACITY];  // unless null, these replace `scalars`
    unsigned float64_mask;  // bit k is set if scalar_addresses[k] points to a float64, and not to a float32
    float* flag;
};

struct ChunkNormArgs {
    TensorTable table;
    double* chunk_norms;  // one for each block
    double order;
};

struct TotalNormArgs {
    void* out;
    const double* chunk_norms;
    Index chunk_count;
    double order;
};

#ifdef __CUDACC_RTC__
#include "collectives.cuh"

template <int LENGTH>
struct Row : RowHeader {
    char* addresses[LENGTH];
};

// Return the row that this block belongs to.
template <int LENGTH>
CT_INLINE Row<LENGTH> find_row(const TensorTable& table) {
    const Row<LENGTH>* rows = reinterpret_cast<const Row<LENGTH>*>(table.rows);
    int low = 0, high = table.row_count;
    while (high - low > 1) {
        const int middle = (low + high) / 2;
        if (rows[middle].first_block <= blockIdx.x) low = middle;
        else high = middle;
    }
    return rows[low];
}

#ifdef CT_UPDATE_RULE
// The generated definitions are Rule, INPUT_COUNT, TENSOR_COUNT, SCALAR_COUNT, COUNTS_STEPS and CHECKS_FINITE.
using UpdateRow = Row<TENSOR_COUNT + COUNTS_STEPS>;

// Update N elements from `index`, and return whether the first tensor had only finite values there.
template <int N>
CT_INLINE bool update_elements(const Rule& rule, const UpdateRow& row, Index index) {
    Vector<T, N> vectors[TENSOR_COUNT];
    bool is_finite = true;
#pragma unroll
    for (int k = 0; k < TENSOR_COUNT; k++) {
        vectors[k] = k < INPUT_COUNT ? load_vector<T, N>(reinterpret_cast<Element*>(row.addresses[k]) + index)
                                     : load_vector<T, N>(reinterpret_cast<T*>(row.addresses[k]) + index);
    }
#pragma unroll
    for (int j = 0; j < N; j++) {
        T values[TENSOR_COUNT];
#pragma unroll
        for (int k = 0; k < TENSOR_COUNT; k++) values[k] = vectors[k][j];
        is_finite &= abs(values[0]) < T(INFINITY);
        rule.apply(values);
#pragma unroll
        for (int k = 0; k < TENSOR_COUNT; k++) vectors[k][j] = values[k];
    }
    store_vector(reinterpret_cast<Element*>(row.addresses[0]) + index, vectors[0]);
#pragma unroll
    for (int k = INPUT_COUNT; k < TENSOR_COUNT; k++) {
        store_vector(reinterpret_cast<T*>(row.addresses[k]) + index, vectors[k]);
    }
    return is_finite;
}

CT_INLINE void update_tensors(const UpdateArgs& args) {
    constexpr int CHUNK_LENGTH = BLOCK_THREADS * WIDTH * UPDATE_VECTORS_PER_THREAD;
    __shared__ Rule shared_rule;
    const UpdateRow row = find_row<TENSOR_COUNT + COUNTS_STEPS>(args.table);
    if (threadIdx.x == 0) {  // float64 is slow on most GPUs
        double scalars[SCALAR_COUNT];
#pragma unroll
        for (int k = 0; k < SCALAR_COUNT; k++) {
            const void* address = args.scalar_addresses[k];
            if (!address) scalars[k] = args.scalars[k];
            else if (args.float64_mask >> k & 1) scalars[k] = *static_cast<const double*>(address);
            else scalars[k] = *static_cast<const float*>(address);
        }
        const char* step = COUNTS_STEPS ? row.addresses[TENSOR_COUNT + COUNTS_STEPS - 1] : nullptr;
        shared_rule.prepare(scalars, step ? *reinterpret_cast<const float*>(step) : row.step);
    }
    __syncthreads();
    const Rule rule = shared_rule;
    if (rule.is_skipped) return;

    bool is_aligned = true, is_finite = true;
#pragma unroll
    for (int k = 0; k < TENSOR_COUNT; k++) {
        const int alignment = k < INPUT_COUNT ? alignof(Vector<Element, WIDTH>) : alignof(Vector<T, WIDTH>);
        is_aligned &= reinterpret_cast<uint64_t>(row.addresses[k]) % alignment == 0;
    }
    const Index start = Index(blockIdx.x - row.first_block) * CHUNK_LENGTH;
    const int length = min_index(CHUNK_LENGTH, row.numel - start);
    const int vector_length = is_aligned ? length / WIDTH * WIDTH : 0;
#pragma unroll 1
    for (int i = threadIdx.x * WIDTH; i < vector_length; i += BLOCK_THREADS * WIDTH) {
        is_finite &= update_elements<WIDTH>(rule, row, start + i);
    }
#pragma unroll 1
    for (int i = vector_length + threadIdx.x; i < length; i += BLOCK_THREADS) {
        is_finite &= update_elements<1>(rule, row, start + i);
    }
    if (CHECKS_FINITE && !is_finite) *args.flag = 1;
}
#else

// Reduce `transform` of each magnitude, loading N elements at a time if `data` is aligned.
template <int N, class V, class E, class Transform, class Combine>
CT_INLINE V reduce_magnitudes(const E* data, Index count, V total, Transform transform, Combine combine) {
    const Index vector_length = reinterpret_cast<uint64_t>(data) % alignof(Vector<E, N>) ? 0 : count / N * N;
#pragma unroll(N > 1 ? 4 : 1)
    for (Index i = threadIdx.x * N; i < vector_length; i += BLOCK_THREADS * N) {
        const Vector<V, N> values = load_vector<V, N>(data + i);
#pragma unroll
        for (int j = 0; j < N; j++) total = combine(total, transform(abs(values[j])));
    }
#pragma unroll 1
    for (Index i = vector_length + threadIdx.x; i < count; i += BLOCK_THREADS) {
        total = combine(total, transform(abs(cast<V>(data[i]))));
    }
    return block_all_reduce(total, combine);
}

// Every thread of the block must call this. All receive the same bits from each reduction, so they take one path.
template <class V, class E>
CT_INLINE double compute_norm(const E* data, Index count, double order) {
    constexpr int N = 16 / sizeof(E);
    const auto identity = [](V x) { return x; };
    if (order == 2) {
        const V total = reduce_magnitudes<N>(data, count, V(0), [](V x) { return x * x; }, Sum());
        // In this range no square overflowed, and any underflow is negligible.
        if (total > V(sizeof(V) == 4 ? 1e-25 : 1e-280) && total < V(INFINITY)) return sqrt(double(total));
    } else if (order == 1) {
        const V total = reduce_magnitudes<N>(data, count, V(0), identity, Sum());
        if (total < V(INFINITY)) return total;
    }
    // Divide by the magnitude that dominates the norm before taking powers, which then cannot overflow.
    const V sign = order > 0 ? 1 : -1;
    const double scale = sign * reduce_magnitudes<N>(data, count, V(-INFINITY), [=](V x) { return sign * x; }, Max());
    if (is_infinite(order) || !(scale > 0) || is_infinite(scale)) return scale;
    const double total = reduce_magnitudes<1>(data, count, 0.0, [=](double x) { return pow(x / scale, order); }, Sum());
    return scale * pow(total, 1 / order);
}

CT_INLINE void compute_chunk_norms(const ChunkNormArgs& args) {
    constexpr int CHUNK_LENGTH = BLOCK_THREADS * NORM_VECTORS_PER_THREAD * 16 / sizeof(Element);
    const Row<1> row = find_row<1>(args.table);
    const Index start = Index(blockIdx.x - row.first_block) * CHUNK_LENGTH;
    const Element* data = reinterpret_cast<const Element*>(row.addresses[0]) + start;
    const double norm = compute_norm<T>(data, min_index(CHUNK_LENGTH, row.numel - start), args.order);
    if (threadIdx.x == 0) args.chunk_norms[blockIdx.x] = norm;
}

// The grid is one block.
CT_INLINE void compute_total_norm(const TotalNormArgs& args) {
    const double norm = compute_norm<double>(args.chunk_norms, args.chunk_count, args.order);
    if (threadIdx.x == 0) *static_cast<Element*>(args.out) = cast<Element>(norm);
}
#endif
#endif
