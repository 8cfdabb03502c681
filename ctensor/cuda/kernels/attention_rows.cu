// Attention one row at a time, without tensor cores. These kernels compute small problems entirely.
//
// They also finish the outputs of cuBLAS and cuDNN. In a matrix product, a weight of zero does not cancel an infinity
// or a NaN that a mask hides, so under a mask they compute again each row that is not finite.
#include "attention.cuh"

constexpr int MIN_BLOCKS = 2;

CT_INLINE bool is_true_in_any_lane(const AttentionArgs& args, bool condition) {
    return sum_lanes(args, condition) != 0;
}

// Copy a staged row to its operand, if those differ. Return whether this lane saw an element that is not finite.
CT_INLINE bool unstage_row(const AttentionArgs& args, MatrixId id, const RowIndex& row, Index size, T factor) {
    const HeadMatrices &staged = args.staged[id], &operand = args.operands[id];
    bool is_finite = true;
    if (!operand.data) return false;
#pragma unroll 1
    for (Index column = get_lane_column(args); column < size; column += get_column_step(args)) {
        const Chunk values = load_staged_chunk(staged, get_row(staged, row), column);
        CT_FOR_CHUNK(j) is_finite &= column + j >= size || is_finite_value(values[j]);
        if (staged.data != operand.data) store_chunk(operand, get_row(operand, row), column, size, values, factor);
    }
    return !is_finite;
}

// Return whether the result of `row` is still to be computed.
CT_INLINE bool unstage_result(const AttentionArgs& args, const RowIndex& row, bool is_active) {
    const Index id = get_row_id(args, row);
    bool is_invalid = false;
    if (is_active) {
        const T factor = args.producer == GEMM_PRODUCER ? Statistics(args, id).reciprocal : T(1);
        is_invalid = unstage_row(args, RESULT_MATRIX, row, args.value_size, factor);
    }
    if (is_active && args.staged[LOG_SUM_MATRIX].data && get_lane_column(args) == 0) {
        const T log_sum = *reinterpret_cast<const T*>(get_row(args.staged[LOG_SUM_MATRIX], row));
        is_invalid |= !(std::abs(log_sum) < (args.mask_kind == NO_MASK ? INFINITY : MAX_EXACT_LOG_SUM));
        store_statistics(args, id, log_sum, 1);
    }
    return args.recomputes_non_finite && is_true_in_any_lane(args, is_invalid);
}

// Return whether this thread's share of the row at `position` in the first matrix of `head` is not finite.
CT_INLINE bool probe_row(const AttentionArgs& args, MatrixId id, Index head, Index position, Index size) {
    const char* row = get_row(args.operands[id], make_row_index(args, head, 0, position));
    bool is_finite = true;
#pragma unroll 1
    for (Index column = threadIdx.x; column < size; column += blockDim.x) {
        is_finite &= is_finite_value(cast<T>(reinterpret_cast<const Element*>(row)[column]));
    }
    return !is_finite;
}

// Call `function(item, is_active)` for the rows of the heads from `first_head` that this block is responsible for.
template <class Function>
CT_INLINE void for_each_head_row(const AttentionArgs& args, Index first_head, Index rows_per_head, Function function) {
    const Index end_head = args.probes_heads ? first_head + 1 : args.head_count;
    for_each_row(args, first_head * rows_per_head, end_head * rows_per_head, args.probes_heads ? 0 : blockIdx.x,
                 args.probes_heads ? 1 : gridDim.x, function);
}

#define CT_FOR_HEAD_RANGES(head, args) \
    for (Index head = args.probes_heads ? blockIdx.x : 0; head < (args.probes_heads ? args.head_count : 1); \
         head += gridDim.x)

CT_INLINE void finish_result(const AttentionArgs& args, const RowIndex& row, bool is_active) {
    const RowIndex rows[] = {row};
    const HeadMatrices& operand = args.operands[RESULT_MATRIX];
    if (args.producer != NO_PRODUCER) is_active &= unstage_result(args, row, is_active);
    else if (args.uses_native_dropout) is_active &= args.uses_native_dropout[row.head];
    if (!__any_sync(FULL_WARP, is_active)) return;
    for (Index first_column = 0; first_column < args.value_size; first_column += get_column_step(args)) {
        const Index column = first_column + get_lane_column(args);
        PartialResult results[1];
        attend_to_keys<1, 2, false>(args, rows, column, 0, args.key_count, 1, 0, results);
        if (!is_active) continue;
        store_chunk(operand, get_row(operand, row), column, args.value_size, results[0].values,
                    invert_sum(results[0].sum));
        if (column != 0) continue;
        store_statistics(args, get_row_id(args, row), results[0].maximum, results[0].sum);
        if (!args.uses_native_dropout) continue;
        if (args.producer == NO_PRODUCER) {
            if (args.log_sums) static_cast<T*>(args.log_sums)[get_row_id(args, row)] = INFINITY - INFINITY;
        } else if (results[0].sum != 0) {  // a fully masked row does not depend on dropout
            args.uses_native_dropout[row.head] = true;
        }
    }
}

// Under causality alone, the last query sees every value, so its result is finite only if all of those are.
CT_INLINE void finish_results(const AttentionArgs& args) {
    const Index rows_per_head = args.group_size * args.query_count;
    CT_FOR_HEAD_RANGES(head, args) {
        if (args.probes_heads) {
#pragma unroll 4
            for (Index i = threadIdx.x; args.log_sums && i < rows_per_head; i += blockDim.x) {
                const Index id = head * rows_per_head + i;
                static_cast<T*>(args.maxima)[id] = static_cast<const T*>(args.log_sums)[id];
                static_cast<T*>(args.reciprocals)[id] = 1;
            }
            const bool is_invalid = probe_row(args, RESULT_MATRIX, head, args.query_count - 1, args.value_size);
            if (!__syncthreads_or(args.recomputes_non_finite && is_invalid)) continue;
        }
        for_each_head_row(args, head, rows_per_head, [&](Index item, bool is_active) {
            finish_result(args, unravel_row(args, item, args.group_size, args.query_count), is_active);
        });
    }
}

// What the gradients need of one query and one key.
struct Interaction {
    const char *query, *key, *grad;
    bool is_visible;
    T weight, keep_factor, grad_weight;  // `grad_weight` includes `keep_factor`

    // The whole warp must construct one.
    CT_INLINE Interaction(const AttentionArgs& args, const RowIndex& row, Index key_position, bool is_active) {
        const Query masks(args, row);
        const T bias = masks.get_bias(args, key_position);
        is_visible = is_active && bias != -INFINITY;
        if (!__any_sync(FULL_WARP, is_visible)) return;
        RowIndex key_row = row;
        key_row.group = 0, key_row.position = key_position;
        query = get_row(args.operands[QUERY_MATRIX], row), key = get_row(args.operands[KEY_MATRIX], key_row);
        grad = get_row(args.operands[GRAD_RESULT_MATRIX], row);
        const char* value = get_row(args.operands[VALUE_MATRIX], key_row);
        const int column = get_lane_column(args);
        const T score = sum_lanes(args, dot_rows(args, QUERY_MATRIX, query, KEY_MATRIX, key, column, args.key_size));
        weight = Statistics(args, masks.id).get_weight(score * T(args.scale) + bias);
        keep_factor = get_keep_factor(args, masks.id, key_position);
        const T product = dot_rows(args, GRAD_RESULT_MATRIX, grad, VALUE_MATRIX, value, column, args.value_size);
        grad_weight = keep_factor * sum_lanes(args, product);
    }
};

// Under a mask, a result whose gradient is zero contributes nothing, even if it is not finite.
CT_INLINE bool is_result_used(const AttentionArgs& args, const RowIndex& row) {
    if (!args.is_causal && args.mask_kind == NO_MASK) return true;
    const HeadMatrices& grads = args.operands[GRAD_RESULT_MATRIX];
    bool is_nonzero = false;
#pragma unroll 1
    for (Index column = get_lane_column(args); column < args.value_size; column += get_column_step(args)) {
        const Chunk values = load_chunk(grads, get_row(grads, row), column, args.value_size);
        CT_FOR_CHUNK(j) is_nonzero |= values[j] != 0;
    }
    return is_true_in_any_lane(args, is_nonzero);
}

// A sum that is NaN is final. Stopping there keeps a step whose scaled loss has overflowed from being slow.
CT_INLINE bool is_final(const Chunk& sums, Index column, Index size) {
    bool is_all_nan = true;
    CT_FOR_CHUNK(j) is_all_nan &= column + j >= size || sums[j] != sums[j];
    return is_all_nan;
}

CT_INLINE void compute_query_grad(const AttentionArgs& args, const RowIndex& row, bool is_active) {
    const HeadMatrices& operand = args.operands[GRAD_QUERY_MATRIX];
    const bool is_used = is_result_used(args, row) && is_active;
    T grad_dot = 0;
#pragma unroll 1
    for (Index key = 0; key < args.key_count && __any_sync(FULL_WARP, is_used && grad_dot == grad_dot); key++) {
        const Interaction pair(args, row, key, is_used);
        if (pair.is_visible) grad_dot += pair.weight * pair.grad_weight;
    }
    if (args.producer == NO_PRODUCER && is_active && get_lane_column(args) == 0) {
        static_cast<T*>(args.grad_dots)[get_row_id(args, row)] = grad_dot;
    }
    for (Index first_column = 0; operand.data && first_column < args.key_size; first_column += get_column_step(args)) {
        const Index column = first_column + get_lane_column(args);
        Chunk sums = {};
#pragma unroll 1
        for (Index key = 0; key < args.key_count; key++) {
            if (!__any_sync(FULL_WARP, is_used && !is_final(sums, column, args.key_size))) break;
            const Interaction pair(args, row, key, is_used);
            if (!pair.is_visible) continue;
            const Chunk values = load_chunk(args.operands[KEY_MATRIX], pair.key, column, args.key_size);
            CT_FOR_CHUNK(j) sums[j] += pair.weight * (pair.grad_weight - grad_dot) * values[j];
        }
        if (is_active) store_chunk(operand, get_row(operand, row), column, args.key_size, sums, args.scale);
    }
}

// Without `grad_dots`, the saved result gives the product.
CT_INLINE T get_grad_dot(const AttentionArgs& args, const RowIndex& row) {
    if (args.grad_dots) return static_cast<const T*>(args.grad_dots)[get_row_id(args, row)];
    return sum_lanes(args, dot_rows(args, GRAD_RESULT_MATRIX, get_row(args.operands[GRAD_RESULT_MATRIX], row),
                                    RESULT_MATRIX, get_row(args.operands[RESULT_MATRIX], row), get_lane_column(args),
                                    args.value_size));
}

CT_INLINE void compute_key_grads(const AttentionArgs& args, const RowIndex& key_row, bool is_active) {
    const HeadMatrices &grad_keys = args.operands[GRAD_KEY_MATRIX], &grad_values = args.operands[GRAD_VALUE_MATRIX];
    const Index key_size = grad_keys.data ? args.key_size : 0, value_size = grad_values.data ? args.value_size : 0;
    const Index key = min_index(key_row.position, args.key_count - 1);
    const bool is_reachable = is_active && key_row.position < args.key_count;
    for (Index first_column = 0; first_column < key_size || first_column < value_size;
         first_column += get_column_step(args)) {
        const Index column = first_column + get_lane_column(args);
        Chunk key_sums = {}, value_sums = {};
        RowIndex row = key_row;
        for (row.group = 0; row.group < args.group_size; row.group++) {
            for (row.position = 0; row.position < args.query_count; row.position++) {
                const bool is_done = is_final(key_sums, column, key_size) && is_final(value_sums, column, value_size);
                if (!__any_sync(FULL_WARP, is_reachable && !is_done)) break;
                const Interaction pair(args, row, key, is_result_used(args, row) && is_reachable);
                const T grad_dot = get_grad_dot(args, row);
                if (!pair.is_visible) continue;
                const Chunk query = load_chunk(args.operands[QUERY_MATRIX], pair.query, column, key_size);
                const Chunk grad = load_chunk(args.operands[GRAD_RESULT_MATRIX], pair.grad, column, value_size);
                CT_FOR_CHUNK(j) key_sums[j] += pair.weight * (pair.grad_weight - grad_dot) * query[j];
                CT_FOR_CHUNK(j) value_sums[j] += pair.weight * pair.keep_factor * grad[j];
            }
        }
        if (!is_active) continue;
        store_chunk(grad_keys, get_row(grad_keys, key_row), column, key_size, key_sums, args.scale);
        store_chunk(grad_values, get_row(grad_values, key_row), column, value_size, value_sums, 1);
    }
}

CT_INLINE void finish_grad(const AttentionArgs& args, const RowIndex& row, bool is_query, bool is_active) {
    if (args.producer != NO_PRODUCER) {
        const T factor = args.producer == GEMM_PRODUCER ? T(args.scale) : T(1);
        const bool is_staged = is_query || row.position < args.key_count;
        bool is_invalid = false;
#pragma unroll 1
        for (int id = GRAD_QUERY_MATRIX; id <= GRAD_VALUE_MATRIX; id++) {
            if (!is_active || !is_staged || is_query != (id == GRAD_QUERY_MATRIX)) continue;
            const bool is_value = id == GRAD_VALUE_MATRIX;
            const Index size = is_value ? args.value_size : args.key_size;
            is_invalid |= unstage_row(args, MatrixId(id), row, size, is_value ? T(1) : factor);
        }
        if (args.producer == CUDNN_PRODUCER && args.seed) {  // see `uses_native_dropout`
            const T log_sum = static_cast<const T*>(args.log_sums)[row.head * args.group_size * args.query_count];
            is_invalid = log_sum != log_sum;
        }
        is_active &= (args.recomputes_non_finite && is_true_in_any_lane(args, is_invalid)) || !is_staged;
    }
    if (!__any_sync(FULL_WARP, is_active)) return;
    if (is_query) compute_query_grad(args, row, is_active);
    else compute_key_grads(args, row, is_active);
}

// Pass 0 takes the rows of the queries, and pass 1 those of the keys. Without a producer, pass 1 needs a later launch.
//
// Under causality alone, every key and value affects the gradient of the last query, and every query and gradient of a
// result affects the gradients of the first key and value.
CT_INLINE void finish_grads(const AttentionArgs& args) {
    CT_FOR_HEAD_RANGES(head, args) {
        if (args.probes_heads &&
            !__syncthreads_or(probe_row(args, GRAD_QUERY_MATRIX, head, args.query_count - 1, args.key_size) |
                              probe_row(args, GRAD_KEY_MATRIX, head, 0, args.key_size) |
                              probe_row(args, GRAD_VALUE_MATRIX, head, 0, args.value_size))) {
            continue;
        }
        const int first_pass = args.first_pass + blockIdx.y;
#pragma unroll 1
        for (int pass = first_pass; pass <= first_pass + args.probes_heads; pass++) {
            const Index group_size = pass ? 1 : args.group_size;
            const Index length = pass ? args.total_key_count : args.query_count;
            for_each_head_row(args, head, group_size * length, [&](Index item, bool is_active) {
                finish_grad(args, unravel_row(args, item, group_size, length), pass == 0, is_active);
            });
        }
    }
}
