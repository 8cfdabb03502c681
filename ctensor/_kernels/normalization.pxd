from ctensor._shape cimport Index

cdef enum NormKind:
    LAYER_NORM, RMS_NORM, GROUP_NORM, BATCH_NORM
    BATCH_NORM_EVAL  # takes its statistics from the running ones
    GROUP_RMS_NORM  # a group norm that subtracts no mean

cdef enum:
    # The operands of normalization.forward. The last four may be absent, and each has the dtype of the input or its
    # compute dtype. The statistics have the compute dtype: all the means, then all the reciprocal standard deviations.
    OUTPUT = 0, STATISTICS = 1, INPUT = 2, WEIGHT = 3, BIAS = 4, RUNNING_MEAN = 5, RUNNING_VAR = 6
    # The operands of normalization.backward that differ. Any gradient that it writes may be absent.
    GRAD_INPUT = 0, GRAD_OUTPUT = 4, GRAD_WEIGHT = 5, GRAD_BIAS = 6
    NORM_OPERAND_COUNT = 7

cdef struct NormParams:
    # The input is a contiguous [batch_size, channel_count, spatial_size] or, if `is_channels_last`, [batch_size,
    # spatial_size, channel_count]. No size is 0. Layer and RMS norm have a `spatial_size` and a `group_count` of 1.
    NormKind kind
    Index batch_size, channel_count, spatial_size, group_count
    bint is_channels_last
    double eps, momentum

cdef inline bint is_batch_norm(const NormParams* params) noexcept nogil:
    return params.kind == BATCH_NORM or params.kind == BATCH_NORM_EVAL

cdef inline bint subtracts_mean(const NormParams* params) noexcept nogil:
    return params.kind != RMS_NORM and params.kind != GROUP_RMS_NORM

cdef inline Index count_statistics(const NormParams* params) noexcept nogil:
    """Return the number of sets of elements that are standardized together."""
    return params.channel_count if is_batch_norm(params) else params.batch_size * params.group_count

cdef inline Index count_elements_per_statistic(const NormParams* params) noexcept nogil:
    return params.spatial_size * (
        params.batch_size if is_batch_norm(params) else params.channel_count // params.group_count
    )
