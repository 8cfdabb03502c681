from libcpp cimport bool as cpp_bool

from ctensor._shape cimport Index
from ctensor.cuda._driver.driver cimport Context

cdef extern from "arguments.h":
    pass

cdef extern from "attention_args.h":
    enum: BATCH_DIMS
    enum:
        QUERY_MATRIX, KEY_MATRIX, VALUE_MATRIX, GRAD_RESULT_MATRIX, RESULT_MATRIX
        GRAD_QUERY_MATRIX, GRAD_KEY_MATRIX, GRAD_VALUE_MATRIX, MASK_MATRIX, LOG_SUM_MATRIX, MATRIX_COUNT
    enum:
        NO_MASK, BOOL_MASK, ELEMENT_MASK, FLOAT32_MASK
    enum:
        NO_PRODUCER, GEMM_PRODUCER, CUDNN_PRODUCER

    cdef struct HeadMatrices:
        char* data
        Index row_stride, group_stride
        Index batch_strides[3]
        bint is_aligned, has_compute_dtype

    cdef struct AttentionArgs:
        HeadMatrices operands[10]
        HeadMatrices staged[10]
        Index batch_sizes[3]
        Index head_count, group_size, query_count, key_size, value_size, key_count, total_key_count, first_row_id
        Index mask_column_stride
        int mask_kind, producer, lane_count
        bint is_causal, recomputes_non_finite, probes_heads
        double scale, keep_scale
        const unsigned long* seed
        unsigned int keep_threshold
        cpp_bool* uses_native_dropout
        void* log_sums
        void* maxima
        void* reciprocals
        void* grad_dots
        Index staged_query_count, staged_key_count, staged_key_size, staged_value_size
        int* query_lengths
        int* key_lengths
        void* scores
        void* weights
        Index block_first_head, block_head_count, block_first_query, block_query_count, block_key_count
        void* partial_results
        Index split_count, split_key_count
        int first_pass

cdef enum:
    # A larger group is a batch of queries that shares its keys. If they are short, one matrix product serves them best.
    MAX_HEAD_GROUP_SIZE = 128


cdef inline Index count_query_rows(const AttentionArgs* args) noexcept:
    return args.head_count * args.group_size * args.query_count


cdef inline bint has_masking(const AttentionArgs* args) noexcept:
    return args.is_causal or args.mask_kind != NO_MASK


cdef inline bint is_key_matrix(int matrix_id) noexcept:
    return matrix_id in (KEY_MATRIX, VALUE_MATRIX, GRAD_KEY_MATRIX, GRAD_VALUE_MATRIX)


cdef inline Index get_row_size(const AttentionArgs* args, int matrix_id) noexcept:
    cdef bint has_key_size = matrix_id in (QUERY_MATRIX, KEY_MATRIX, GRAD_QUERY_MATRIX, GRAD_KEY_MATRIX)
    return args.key_size if has_key_size else args.value_size


cdef char* allocate_scratch(Context context, list blocks, Index nbytes) except NULL
cdef HeadMatrices describe_scratch(const AttentionArgs* args, char* data, Index head_stride, Index group_stride,
                                   Index row_stride) noexcept
cdef int stage_inputs(Context context, int dtype_id, AttentionArgs* args, int input_count) except -1
cdef int stage_log_sums(Context context, int dtype_id, AttentionArgs* args) except -1
cdef int stage_mask(Context context, int dtype_id, AttentionArgs* args) except -1
cdef int sample_keep_mask(Context context, AttentionArgs* args) except -1
cdef int compute_block_weights(Context context, int dtype_id, AttentionArgs* args, bint is_backward) except -1
cdef int finish_results(Context context, int dtype_id, AttentionArgs* args) except -1
cdef int finish_grads(Context context, int dtype_id, AttentionArgs* args) except -1
cdef int decode(Context context, int dtype_id, AttentionArgs* args) except -1
