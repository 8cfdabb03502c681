// The parameters of the attention kernels. A head is a key head, and its group is the query heads that share it.

constexpr int BATCH_DIMS = 3;

// The first four are the ones that `stage_inputs` copies.
enum MatrixId {
    QUERY_MATRIX, KEY_MATRIX, VALUE_MATRIX, GRAD_RESULT_MATRIX, RESULT_MATRIX,
    GRAD_QUERY_MATRIX, GRAD_KEY_MATRIX, GRAD_VALUE_MATRIX, MASK_MATRIX, LOG_SUM_MATRIX, MATRIX_COUNT
};

enum MaskKind { NO_MASK, BOOL_MASK, ELEMENT_MASK, FLOAT32_MASK };

// What has computed the staged outputs that a row kernel finishes.
enum Producer { NO_PRODUCER, GEMM_PRODUCER, CUDNN_PRODUCER };

// A matrix with contiguous rows for each query head or each key head. Strides are in bytes.
struct HeadMatrices {
    char* data;
    Index row_stride, group_stride, batch_strides[BATCH_DIMS];
    bool is_aligned;  // whether each row consists of whole, aligned vectors
    bool has_compute_dtype;
};

struct AttentionArgs {
    HeadMatrices operands[MATRIX_COUNT];
    HeadMatrices staged[MATRIX_COUNT];  // what cuBLAS or cuDNN reads and writes: scratch memory, or the operand itself
    Index batch_sizes[BATCH_DIMS], head_count, group_size, query_count, key_size, value_size;
    Index key_count;        // without the keys that causality hides from every query
    Index total_key_count;  // with them
    Index first_row_id;     // rows are numbered by head, group and position, across all the launches of a call
    Index mask_column_stride;
    int mask_kind, producer;
    int lane_count;  // the threads that share a row: a power of two
    bool is_causal;
    bool recomputes_non_finite;  // whether a row kernel computes again the staged rows that are not finite
    // Whether each block of a row kernel takes whole heads, and first tests a few rows of each. That requires outputs
    // that cuDNN has written in place, and no mask other than causality.
    bool probes_heads;
    double scale, keep_scale;
    const unsigned long* seed;  // null without dropout
    unsigned keep_threshold;    // a weight is kept if the high 24 bits of its random word are less than this
    // By head, in a forward pass with a mask and cuDNN's dropout, and otherwise null. The row kernels cannot reproduce
    // that dropout, so if they must correct any part of a head, they compute all of it with their own, in both passes.
    // The `log_sums` of such a head are NaN.
    bool* uses_native_dropout;

    // The statistics, by row id. The weight of a score is exp(score - maximum) * reciprocal. `log_sums` has the same
    // information for cuDNN, or NaN where a large additive mask would make that inexact.
    void *log_sums, *maxima, *reciprocals;
    void* grad_dots;  // by row id: the dot product of the result and its gradient

    // Staging
    Index staged_query_count, staged_key_count, staged_key_size, staged_value_size;
    int *query_lengths, *key_lengths;  // for cuDNN's padding mask; one for each index of the first two batch dimensions

    // A block of scores, as [head, matrix, position, group, key]
    void *scores, *weights;
    Index block_first_head, block_head_count, block_first_query, block_query_count, block_key_count;

    // Decoding: for each row and split of the keys, the unnormalized result, the maximum and the sum
    void* partial_results;
    Index split_count, split_key_count;

    int first_pass;  // of `finish_grads`
};
