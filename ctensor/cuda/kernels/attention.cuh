// Rows, masks, dropout and the online softmax, which all the attention kernels share.
//
// The template defines Element and T. A run of `lane_count` threads shares a row, and each holds one chunk of it.
#include "attention_args.h"
#include "collectives.cuh"
#include "philox.cuh"

constexpr int CHUNK_WIDTH = 16 / sizeof(Element);
// Above this magnitude, the rounding of a float32 log-sum-exp changes the weights by more than 16-bit rounding does.
constexpr float MAX_EXACT_LOG_SUM = 1 << 13;

using Chunk = Vector<T, CHUNK_WIDTH>;
using PackedChunk = Vector<unsigned, 4>;
#define CT_FOR_CHUNK(j) _Pragma("unroll") for (int j = 0; j < CHUNK_WIDTH; j++)

CT_INLINE T exponentiate(T x) {
    if constexpr (sizeof(Element) == 2) return __expf(x);
    else return std::exp(x);
}

CT_INLINE bool is_finite_value(T x) { return std::abs(x) < T(INFINITY); }

// Return the number to subtract from scores whose largest is `maximum`.
CT_INLINE T get_shift(T maximum) { return maximum == -INFINITY ? T(0) : maximum; }

// ---- Rows

struct RowIndex {
    Index batch[BATCH_DIMS], head, group, position;
};

CT_INLINE RowIndex make_row_index(const AttentionArgs& args, Index head, Index group, Index position) {
    const uint64_t outer = uint64_t(head) / args.batch_sizes[2], outermost = outer / args.batch_sizes[1];
    const Index middle = outer - outermost * args.batch_sizes[1], inner = head - outer * args.batch_sizes[2];
    return {{Index(outermost), middle, inner}, head, group, position};
}

// Decompose an index into [head, group, position].
CT_INLINE RowIndex unravel_row(const AttentionArgs& args, uint64_t index, uint64_t group_size, uint64_t length) {
    const uint64_t matrix = index / length, head = matrix / group_size;
    return make_row_index(args, head, matrix - head * group_size, index - matrix * length);
}

CT_INLINE char* get_row(const HeadMatrices& matrices, const RowIndex& row) {
    Index offset = row.group * matrices.group_stride + row.position * matrices.row_stride;
#pragma unroll
    for (int d = 0; d < BATCH_DIMS; d++) offset += row.batch[d] * matrices.batch_strides[d];
    return matrices.data + offset;
}

CT_INLINE Index get_row_id(const AttentionArgs& args, const RowIndex& row) {
    return args.first_row_id + (row.head * args.group_size + row.group) * args.query_count + row.position;
}

// Call `function(item, is_active)` for the items of this run of threads, as block `block_index` of `block_count`. Every
// thread of the block makes the same number of calls, so `function` may reduce. An inactive call gets the last item.
template <class Function>
CT_INLINE void for_each_row(const AttentionArgs& args, Index begin, Index end, Index block_index, Index block_count,
                            Function function) {
    const int rows_per_block = blockDim.x / args.lane_count;
    for (Index first = begin + block_index * rows_per_block; first < end; first += block_count * rows_per_block) {
        const Index item = first + threadIdx.x / args.lane_count;
        function(min_index(item, end - 1), item < end);
    }
}

template <class Function>
CT_INLINE void for_each_row(const AttentionArgs& args, Index count, Function function) {
    for_each_row(args, 0, count, blockIdx.x, gridDim.x, function);
}

CT_INLINE int get_lane_column(const AttentionArgs& args) { return (threadIdx.x & (args.lane_count - 1)) * CHUNK_WIDTH; }
CT_INLINE int get_column_step(const AttentionArgs& args) { return args.lane_count * CHUNK_WIDTH; }
CT_INLINE T sum_lanes(const AttentionArgs& args, T value) { return warp_all_reduce(value, Sum(), args.lane_count); }

// ---- Chunks. Elements from `size` on are read as zeros, and are not written.

// Inlining this rare path would make the row kernels much slower to compile.
inline __noinline__ PackedChunk load_unaligned(const Element* address, Index count) {
    auto elements = bit_cast<Vector<Element, CHUNK_WIDTH>>(PackedChunk{});
    CT_FOR_CHUNK(j) {
        if (j < count) elements[j] = address[j];
    }
    return bit_cast<PackedChunk>(elements);
}

CT_INLINE PackedChunk load_packed_chunk(const char* row, Index column, Index size, bool is_aligned) {
    const Element* address = reinterpret_cast<const Element*>(row) + column;
    if (column >= size) return {};
    return is_aligned ? *reinterpret_cast<const PackedChunk*>(address) : load_unaligned(address, size - column);
}

CT_INLINE Chunk unpack_chunk(PackedChunk packed) {
    return cast_vector<T>(bit_cast<Vector<Element, CHUNK_WIDTH>>(packed));
}

CT_INLINE Chunk load_chunk(const HeadMatrices& matrices, const char* row, Index column, Index size) {
    return unpack_chunk(load_packed_chunk(row, column, size, matrices.is_aligned));
}

// A staged output is aligned, and padded to whole chunks.
CT_INLINE Chunk load_staged_chunk(const HeadMatrices& matrices, const char* row, Index column) {
    if (matrices.has_compute_dtype) return load_vector<T, CHUNK_WIDTH>(reinterpret_cast<const T*>(row) + column);
    return load_vector<T, CHUNK_WIDTH>(reinterpret_cast<const Element*>(row) + column);
}

CT_INLINE void store_element(const HeadMatrices& matrices, char* row, Index column, T value) {
    if (matrices.has_compute_dtype) reinterpret_cast<T*>(row)[column] = value;
    else reinterpret_cast<Element*>(row)[column] = cast<Element>(value);
}

CT_INLINE void store_chunk(const HeadMatrices& matrices, char* row, Index column, Index size, Chunk values, T factor) {
    if (column >= size) return;
    CT_FOR_CHUNK(j) values[j] *= factor;
    if (matrices.is_aligned && !matrices.has_compute_dtype) {
        store_vector(reinterpret_cast<Element*>(row) + column, values);
        return;
    }
    CT_FOR_CHUNK(j) {
        if (column + j < size) store_element(matrices, row, column + j, values[j]);
    }
}

CT_INLINE T dot_chunks(const Chunk& a, const Chunk& b) {
    T total = 0;
    CT_FOR_CHUNK(j) total += a[j] * b[j];
    return total;
}

// Return this lane's part of the dot product of two rows, from `column` on.
CT_INLINE T dot_rows(const AttentionArgs& args, MatrixId a, const char* a_row, MatrixId b, const char* b_row,
                     Index column, Index size) {
    T total = 0;
#pragma unroll 1
    for (; column < size; column += get_column_step(args)) {
        total += dot_chunks(load_chunk(args.operands[a], a_row, column, size),
                            load_chunk(args.operands[b], b_row, column, size));
    }
    return total;
}

// ---- Masks, dropout and statistics

CT_INLINE T load_mask(const AttentionArgs& args, const char* mask_row, Index key) {
    const char* address = mask_row + key * args.mask_column_stride;
    if (args.mask_kind == NO_MASK) return 0;
    if (args.mask_kind == BOOL_MASK) return *address ? T(0) : T(-INFINITY);
    if (args.mask_kind == ELEMENT_MASK) return cast<T>(*reinterpret_cast<const Element*>(address));
    return *reinterpret_cast<const float*>(address);
}

struct Query {
    const char* mask_row;
    Index key_end, id;

    CT_INLINE Query() {}
    CT_INLINE Query(const AttentionArgs& args, const RowIndex& row)
        : mask_row(get_row(args.operands[MASK_MATRIX], row)),
          key_end(args.is_causal ? min_index(row.position + 1, args.key_count) : args.key_count),
          id(get_row_id(args, row)) {}

    // Return the number to add to the score of `key`, which is -inf if the key is hidden.
    CT_INLINE T get_bias(const AttentionArgs& args, Index key) const {
        return key < key_end ? load_mask(args, mask_row, key) : T(-INFINITY);
    }
};

// Return the factors that dropout applies to the weights of the keys from `4 * key_quad`.
CT_INLINE Vector<T, 4> get_keep_factors(const AttentionArgs& args, Index row_id, Index key_quad) {
    Vector<T, 4> factors = {{1, 1, 1, 1}};
    if (!args.seed) return factors;
    const PhiloxOutput random = run_philox(*args.seed, key_quad, row_id);
#pragma unroll
    for (int j = 0; j < 4; j++) factors[j] = random.words[j] >> 8 < args.keep_threshold ? T(args.keep_scale) : T(0);
    return factors;
}

CT_INLINE T get_keep_factor(const AttentionArgs& args, Index row_id, Index key) {
    const Vector<T, 4> factors = get_keep_factors(args, row_id, key >> 2);
    return key & 2 ? (key & 1 ? factors[3] : factors[2]) : (key & 1 ? factors[1] : factors[0]);
}

// A fully masked row has the sum 0.
CT_INLINE T invert_sum(T sum) { return sum == 0 ? T(0) : 1 / sum; }

CT_INLINE void store_statistics(const AttentionArgs& args, Index row_id, T maximum, T sum) {
    if (!args.maxima) return;
    T log_sum = sum == 0 ? T(INFINITY) : maximum + T(logf(sum));
    if (sum != 0 && args.mask_kind > BOOL_MASK && std::abs(log_sum) > MAX_EXACT_LOG_SUM) log_sum = INFINITY - INFINITY;
    static_cast<T*>(args.log_sums)[row_id] = log_sum;
    static_cast<T*>(args.maxima)[row_id] = get_shift(maximum);
    static_cast<T*>(args.reciprocals)[row_id] = invert_sum(sum);
}

struct Statistics {
    T maximum, reciprocal;

    CT_INLINE Statistics(const AttentionArgs& args, Index row_id)
        : maximum(static_cast<const T*>(args.maxima)[row_id]),
          reciprocal(static_cast<const T*>(args.reciprocals)[row_id]) {}

    // The forward pass may have rounded `score` differently, and a large mask would magnify an excess.
    CT_INLINE T get_weight(T score) const {
        return exponentiate(score > maximum ? T(0) : score - maximum) * reciprocal;
    }
};

// ---- The online softmax

struct PartialResult {
    T maximum, sum;
    Chunk values;  // the sum of exp(score - maximum) * value
};

// Attend to the keys `first + offset`, with `first` from `begin` to `end` in steps of `step`, for ROWS queries of one
// head. This lane accumulates the chunk of the values at `value_column`. The whole warp must make the call, with equal
// `begin`, `end` and `step`. A hidden key takes part in no arithmetic, so it need not be finite.
// IS_SIMPLE promises aligned keys and values, keys of one chunk per lane, and no dropout.
template <int ROWS, int KEYS_IN_FLIGHT, bool IS_SIMPLE>
CT_INLINE void attend_to_keys(const AttentionArgs& args, const RowIndex (&rows)[ROWS], Index value_column, Index begin,
                              Index end, int step, int offset, PartialResult (&results)[ROWS]) {
    const HeadMatrices &keys = args.operands[KEY_MATRIX], &values = args.operands[VALUE_MATRIX];
    const int key_column = get_lane_column(args);
    RowIndex head = rows[0];
    head.group = head.position = 0;
    const char *key_data = get_row(keys, head), *value_data = get_row(values, head);
    Query queries[ROWS];
    Chunk query_chunks[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        const HeadMatrices& matrices = args.operands[QUERY_MATRIX];
        queries[r] = Query(args, rows[r]);
        query_chunks[r] = load_chunk(matrices, get_row(matrices, rows[r]), key_column, args.key_size);
        results[r] = {-INFINITY, 0, {}};
    }
#pragma unroll 1
    for (Index first = begin; first < end; first += KEYS_IN_FLIGHT * step) {
        T biases[KEYS_IN_FLIGHT][ROWS];
        PackedChunk packed_keys[KEYS_IN_FLIGHT], packed_values[KEYS_IN_FLIGHT];
        bool is_any_visible = false;
#pragma unroll
        for (int k = 0; k < KEYS_IN_FLIGHT; k++) {
            const Index key = first + k * step + offset;
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                biases[k][r] = key < end ? queries[r].get_bias(args, key) : T(-INFINITY);
                is_any_visible |= biases[k][r] != -INFINITY;
            }
        }
        if (!__any_sync(FULL_WARP, is_any_visible)) continue;
#pragma unroll
        for (int k = 0; k < KEYS_IN_FLIGHT; k++) {
            const Index key = min_index(first + k * step + offset, end - 1);
            packed_keys[k] = load_packed_chunk(key_data + key * keys.row_stride, key_column, args.key_size,
                                               IS_SIMPLE || keys.is_aligned);
            packed_values[k] = load_packed_chunk(value_data + key * values.row_stride, value_column, args.value_size,
                                                 IS_SIMPLE || values.is_aligned);
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            PartialResult& result = results[r];
            T scores[KEYS_IN_FLIGHT], maximum = result.maximum;
#pragma unroll
            for (int k = 0; k < KEYS_IN_FLIGHT; k++) {
                T product = dot_chunks(query_chunks[r], unpack_chunk(packed_keys[k]));
                if (!IS_SIMPLE && args.key_size > get_column_step(args)) {
                    const Index key = min_index(first + k * step + offset, end - 1);
                    product += dot_rows(args, QUERY_MATRIX, get_row(args.operands[QUERY_MATRIX], rows[r]), KEY_MATRIX,
                                        key_data + key * keys.row_stride, key_column + get_column_step(args),
                                        args.key_size);
                }
                scores[k] = sum_lanes(args, product) * T(args.scale) + biases[k][r];
                if (biases[k][r] != -INFINITY && scores[k] > maximum) maximum = scores[k];
            }
            const T shift = get_shift(maximum), correction = exponentiate(result.maximum - shift);
            result.maximum = maximum, result.sum *= correction;
            CT_FOR_CHUNK(j) result.values[j] *= correction;
#pragma unroll
            for (int k = 0; k < KEYS_IN_FLIGHT; k++) {
                if (biases[k][r] == -INFINITY) continue;
                const Chunk value = unpack_chunk(packed_values[k]);
                T weight = exponentiate(scores[k] - shift);
                result.sum += weight;
                if (!IS_SIMPLE) weight *= get_keep_factor(args, queries[r].id, first + k * step + offset);
                CT_FOR_CHUNK(j) result.values[j] += weight * value[j];
            }
        }
    }
}
