from ctensor._shape cimport MAX_DIMS, Index

# attention.forward takes the operands up to STATISTICS, and attention.backward takes all. Only the masks may have a
# column stride other than the item size. On a GPU, these operands differ from the descriptions below:
#
# KEEP_MASK       DROPOUT_SEED_LENGTH random int64 values, from which the kernels draw the mask
# RESULT          In the dtype of QUERY
# STATISTICS      GPU_STATISTIC_COUNT contiguous arrays, each with a value for every query
# The gradients   In the dtype of QUERY or in the compute dtype
#
# attention.keep_mask, which only a GPU has, takes the seed and a contiguous bool tensor, and writes the mask of
# `head_count` rows and `key_count` columns to that.
cdef enum:
    QUERY, KEY, VALUE
    MASK  # optional; bool, or added to the scores
    KEEP_MASK  # optional; bool, and False for the weights that dropout removes
    RESULT  # in the dtype of QUERY or in the compute dtype; the backward pass requires the latter
    # For each query, its largest score and the reciprocal of its sum of exponentials. Their combination into one
    # log-sum-exp would lose the sum when a mask adds a large number. Optional in the forward pass.
    STATISTICS
    GRAD_RESULT
    GRAD_QUERY, GRAD_KEY, GRAD_VALUE  # each optional; in the compute dtype
    ATTENTION_OPERAND_COUNT

# Indices into an operand's strides.
cdef enum:
    ROW_DIM, COLUMN_DIM
    GROUP_DIM  # the query heads that share a key and value head
    SPLIT_DIM  # the partial sums of a gradient, one for each split of the other sequence
    FIRST_BATCH_DIM

cdef enum:
    # Without STATISTICS or KEEP_MASK, the forward pass computes at most this many queries per key head as dot products.
    # Those round differently from the scores of the backward pass.
    MAX_DECODING_ROWS = 4
    DROPOUT_SEED_LENGTH = 4  # cuDNN reads a seed and an offset, each aligned to 16 bytes
    GPU_STATISTIC_COUNT = 3

# What draws a GPU's dropout mask from the seed. The first forward pass chooses, and later passes must follow it.
cdef enum DropoutSampler:
    ANY_SAMPLER, NATIVE_SAMPLER, CUDNN_SAMPLER

cdef struct AttentionParams:
    int batch_ndim
    Index batch_sizes[MAX_DIMS]
    Index head_count  # of the keys: the product of `batch_sizes`
    Index group_size, query_count, key_count, key_size, value_size  # all positive
    double scale
    double keep_scale  # multiplies the weights that dropout keeps
    bint is_causal
    bint allows_tf32  # whether a GPU may round float32 operands to 10 bits of mantissa
    DropoutSampler dropout_sampler
    # The backward pass divides each head's queries and keys among this many tasks. The counts are equal, or one of them
    # is 1, and the gradients of that sequence have a SPLIT_DIM.
    Index query_split_count, key_split_count
