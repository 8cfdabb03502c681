// The kernels around the matrix products of attention: copies to padded buffers, and the softmax of a block of scores.
#include "attention.cuh"

using Quad = Vector<T, 4>;

// A NaN in `log_sums` makes the row kernels compute the gradients of its whole head. That is needless if the gradient
// of the row is zero, as for a padded query, so such a row gets infinity, which makes cuDNN's weights zero.
CT_INLINE void stage_log_sum(const AttentionArgs& args, const RowIndex& row) {
    T log_sum = row.position < args.query_count ? static_cast<const T*>(args.log_sums)[get_row_id(args, row)] : T(0);
    if (log_sum != log_sum) {
        const auto* grads = reinterpret_cast<const Element*>(get_row(args.operands[GRAD_RESULT_MATRIX], row));
        bool is_zero = true;
#pragma unroll 4
        for (Index column = 0; column < args.value_size; column++) is_zero &= cast<T>(grads[column]) == 0;
        if (is_zero) log_sum = INFINITY;
    }
    *reinterpret_cast<T*>(get_row(args.staged[LOG_SUM_MATRIX], row)) = log_sum;
}

CT_INLINE void stage_log_sums(const AttentionArgs& args) {
    CT_KERNEL_LOOP(i, args.head_count * args.group_size * args.query_count) {
        stage_log_sum(args, unravel_row(args, i, args.group_size, args.query_count));
    }
}

// Copy the operand blockIdx.y to its staged matrices, and fill their padding with zeros.
CT_INLINE void stage_inputs(const AttentionArgs& args) {
    const int id = blockIdx.y;
    const HeadMatrices &operand = args.operands[id], &staged = args.staged[id];
    const bool is_key = id == KEY_MATRIX || id == VALUE_MATRIX, has_key_size = id <= KEY_MATRIX;
    const Index group_size = is_key ? 1 : args.group_size, length = is_key ? args.key_count : args.query_count;
    const Index staged_length = is_key ? args.staged_key_count : args.staged_query_count;
    const Index size = has_key_size ? args.key_size : args.value_size;
    const Index staged_size = has_key_size ? args.staged_key_size : args.staged_value_size;
    for_each_row(args, args.head_count * group_size * staged_length, [&](Index item, bool is_active) {
        if (!is_active) return;
        const RowIndex row = unravel_row(args, item, group_size, staged_length);
        const bool is_padding = row.position >= length;
        for (Index column = get_lane_column(args); column < staged_size; column += get_column_step(args)) {
            const PackedChunk packed =
                load_packed_chunk(get_row(operand, row), column, is_padding ? 0 : size, operand.is_aligned);
            *reinterpret_cast<PackedChunk*>(get_row(staged, row) + column * sizeof(Element)) = packed;
            if (!args.uses_native_dropout) continue;
            const Chunk values = unpack_chunk(packed);
            bool is_finite = true;
            CT_FOR_CHUNK(j) is_finite &= is_finite_value(values[j]);
            if (!is_finite) args.uses_native_dropout[row.head] = true;
        }
        // Only cuDNN's backward pass stages the result.
        if (id == RESULT_MATRIX && get_lane_column(args) == 0) stage_log_sum(args, row);
    });
    if (id != QUERY_MATRIX || !args.query_lengths) return;
    CT_KERNEL_LOOP(i, args.batch_sizes[0] * args.batch_sizes[1]) {
        args.query_lengths[i] = args.query_count, args.key_lengths[i] = args.key_count;
    }
}

// Write the mask as cuDNN's additive bias. The limit keeps a finite bias finite when cuDNN multiplies it by log2(e).
CT_INLINE void stage_mask(const AttentionArgs& args) {
    constexpr T LIMIT = 0x1p100;
    const Index chunk_count = ceil_div(args.staged_key_count, CHUNK_WIDTH);
    CT_KERNEL_LOOP(i, args.head_count * args.group_size * args.staged_query_count * chunk_count) {
        const RowIndex row = unravel_row(args, i / chunk_count, args.group_size, args.staged_query_count);
        const Index column = i % chunk_count * CHUNK_WIDTH;
        Chunk biases = {};
        CT_FOR_CHUNK(j) {
            if (row.position >= args.query_count || column + j >= args.key_count) continue;
            const T bias = load_mask(args, get_row(args.operands[MASK_MATRIX], row), column + j);
            biases[j] = bias < -LIMIT && bias != -INFINITY ? -LIMIT : bias;
        }
        store_vector(reinterpret_cast<Element*>(get_row(args.staged[MASK_MATRIX], row)) + column, biases);
    }
}

// Write whether dropout keeps each weight, for the composition that gives higher derivatives.
CT_INLINE void sample_keep_mask(const AttentionArgs& args) {
    CT_KERNEL_LOOP(i, args.head_count * args.key_count) {
        static_cast<bool*>(args.weights)[i] = get_keep_factor(args, i / args.key_count, i % args.key_count) != 0;
    }
}

// One row of a block of scores, which a run of `lane_count` threads reads four columns at a time.
struct ScoreRow {
    Query query;
    Index offset, matrix_numel;  // in the scores and in the weights
    Index begin, step, end;      // this thread's columns

    CT_INLINE ScoreRow(const AttentionArgs& args, uint64_t item, bool is_active, int matrix_count) {
        const uint64_t row_count = args.block_query_count * args.group_size;
        const uint64_t head = item / row_count, row = item - head * row_count, position = row / args.group_size;
        query = Query(args, make_row_index(args, args.block_first_head + head, row - position * args.group_size,
                                           args.block_first_query + position));
        matrix_numel = row_count * args.block_key_count;
        offset = head * matrix_count * matrix_numel + row * args.block_key_count;
        begin = (threadIdx.x & (args.lane_count - 1)) * 4, step = args.lane_count * 4;
        end = is_active ? args.block_key_count : 0;
    }

    // Return the masked scores from `column`, which are -inf for hidden keys whatever their products are.
    CT_INLINE Quad load_scores(const AttentionArgs& args, Index column) const {
        Quad scores = {};
        if (column < query.key_end) scores = load_vector<T, 4>(static_cast<const T*>(args.scores) + offset + column);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const T bias = query.get_bias(args, column + j);
            scores[j] = bias == -INFINITY ? bias : scores[j] * T(args.scale) + bias;
        }
        return scores;
    }

    CT_INLINE void store_weights(const AttentionArgs& args, int matrix, Index column, const Quad& weights) const {
        store_vector(static_cast<Element*>(args.weights) + offset + matrix * matrix_numel + column, weights);
    }
};

// Write exp(score - maximum). `finish_results` divides by the sum, so that float16 weights do not underflow.
CT_INLINE void compute_weights(const AttentionArgs& args) {
    const Index row_count = args.block_head_count * args.block_query_count * args.group_size;
    for_each_row(args, row_count, [&](Index item, bool is_active) {
        const ScoreRow row(args, item, is_active, 1);
        T maximum = -INFINITY, sum = 0;
        for (Index column = row.begin; column < min_index(row.end, row.query.key_end); column += row.step) {
            const Quad scores = row.load_scores(args, column);
#pragma unroll
            for (int j = 0; j < 4; j++) maximum = scores[j] > maximum ? scores[j] : maximum;
        }
        maximum = group_all_reduce(maximum, Max(), args.lane_count);
        for (Index column = row.begin; column < row.end; column += row.step) {
            Quad weights = {};
            if (column < row.query.key_end) {
                const Quad scores = row.load_scores(args, column);
                const Quad keep_factors = get_keep_factors(args, row.query.id, column / 4);
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    const T weight = exponentiate(scores[j] - get_shift(maximum));
                    sum += weight, weights[j] = weight * keep_factors[j];
                }
            }
            row.store_weights(args, 0, column, weights);
        }
        sum = group_all_reduce(sum, Sum(), args.lane_count);
        if (is_active && row.begin == 0) store_statistics(args, row.query.id, maximum, sum);
    });
}

// From the scores and the gradient of the weights, write the gradient of the scaled scores, and the weights.
CT_INLINE void compute_score_grads(const AttentionArgs& args) {
    const Index row_count = args.block_head_count * args.block_query_count * args.group_size;
    for_each_row(args, row_count, [&](Index item, bool is_active) {
        const ScoreRow row(args, item, is_active, 2);
        const Statistics statistics(args, row.query.id);
        const T* grad_row = static_cast<const T*>(args.scores) + row.offset + row.matrix_numel;
        Quad weights, keep_factors, grad_weights;
        const auto load_columns = [&](Index column) {
            const Quad scores = row.load_scores(args, column);
            keep_factors = get_keep_factors(args, row.query.id, column / 4);
            grad_weights = load_vector<T, 4>(grad_row + column);
#pragma unroll
            for (int j = 0; j < 4; j++) {
                weights[j] = scores[j] == -INFINITY ? T(0) : statistics.get_weight(scores[j]);
                grad_weights[j] = scores[j] == -INFINITY ? T(0) : grad_weights[j] * keep_factors[j];
            }
        };
        T grad_dot = 0;
        for (Index column = row.begin; column < min_index(row.end, row.query.key_end); column += row.step) {
            load_columns(column);
#pragma unroll
            for (int j = 0; j < 4; j++) grad_dot += weights[j] * grad_weights[j];
        }
        grad_dot = group_all_reduce(grad_dot, Sum(), args.lane_count);
        if (is_active && row.begin == 0) static_cast<T*>(args.grad_dots)[row.query.id] = grad_dot;
        for (Index column = row.begin; column < row.end; column += row.step) {
            Quad grad_scores = {}, kept_weights = {};
            if (column < row.query.key_end) {
                load_columns(column);
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    grad_scores[j] = weights[j] * (grad_weights[j] - grad_dot);
                    kept_weights[j] = weights[j] * keep_factors[j];
                }
            }
            row.store_weights(args, 0, column, grad_scores);
            row.store_weights(args, 1, column, kept_weights);
        }
    });
}
