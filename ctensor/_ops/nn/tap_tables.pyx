"""Compute the source indices and the weights with which `interpolate` resamples one axis.

In float32, the rounding of a coordinate shows in the weights, or selects another pixel. So coordinates are rounded at
the same steps as in PyTorch's CPU kernels.
"""

cimport cython
from libc.math cimport M_PI, ceil, fabs, floor, ldexp, sin
from libc.stdint cimport int16_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector

from ctensor cimport _backend
from ctensor._backend cimport Backend
from ctensor._core cimport Tensor, allocate_tensor, prepare_data_access
from ctensor._dtype cimport FLOAT32, FLOAT64, INT16, INT64, UINT8, get_dtype, itemsizes
from ctensor._kernels.resample cimport ResampleAxis, TapSpan
from ctensor._runtime.copy cimport ensure_on_device_no_grad
from ctensor._shape cimport Geometry, Index, ceil_div, count_elements

import functools

from ctensor.cuda.graphs import suspend_capture

cdef enum:
    MAX_SMALL_SIZE = 1 << 13  # of the source and the target together
    MAX_CACHED_SIZE = 1 << 18
    MAX_FRACTION_BITS = 22  # so that the sums of uint8 pixels fit in int32

cdef struct Sampling:
    Index source_size, target_size, max_tap_count
    int filter, flags
    bint is_float32  # whether coordinates are rounded to float32
    double scale  # source pixels for each target pixel
    double support  # the radius of the filter, in source pixels


@cython.final
cdef class TapTable:
    """A table for the `resample` kernel, on its device."""


cdef inline double round_coordinate(const Sampling* sampling, double value) noexcept:
    return <float>value if sampling.is_float32 else value


cdef inline Index clamp_index(double value, Index high) noexcept:
    """Round `value` down to an integer in [0, high]."""
    return high if value >= high else <Index>value if value > 0 else 0


cdef inline double evaluate_filter(const Sampling* sampling, double distance) noexcept:
    cdef double x = fabs(distance), a = -0.5 if sampling.flags & ANTIALIAS else -0.75
    if sampling.filter == LINEAR:
        return max(1 - x, 0)
    if sampling.filter == CUBIC:
        return ((a + 2) * x - (a + 3)) * x * x + 1 if x < 1 else (((x - 5) * x + 8) * x - 4) * a if x < 2 else 0
    return 1 if x == 0 else 3 * sin(M_PI * x) * sin(M_PI * x / 3) / (M_PI * M_PI * x * x) if x < 3 else 0


cdef inline double compute_source_coordinate(const Sampling* sampling, Index index) noexcept:
    if sampling.flags & ALIGN_CORNERS:
        return round_coordinate(sampling, sampling.scale * round_coordinate(sampling, index))
    return round_coordinate(sampling, sampling.scale * round_coordinate(sampling, index + 0.5) - 0.5)


cdef inline Index find_nearest_index(const Sampling* sampling, Index index) noexcept:
    cdef double coordinate = sampling.scale * round_coordinate(sampling, index)
    if sampling.filter == NEAREST_EXACT:
        coordinate = (sampling.scale * (index + 0.5) if sampling.flags & FLOAT32_INDICES else
                      compute_source_coordinate(sampling, index) + 0.5)
    return clamp_index(<float>coordinate, sampling.source_size - 1)


cdef inline TapSpan compute_point_taps(const Sampling* sampling, Index index, double* weights) noexcept:
    """Sample the filter around one coordinate. Taps beyond an edge add to the weight of the pixel at that edge."""
    cdef double coordinate = compute_source_coordinate(sampling, index)
    if sampling.filter == LINEAR:
        coordinate = max(coordinate, 0)
    cdef Index last = sampling.source_size - 1, radius = sampling.max_tap_count // 2, tap
    cdef Index center = clamp_index(<double><float>coordinate + 1, last + 1) - 1
    cdef double fraction = min(max(coordinate - center, 0), 1)
    cdef Index start = max(center - radius + 1, 0)
    for tap in range(1 - radius, radius + 1):
        weights[min(max(center + tap, 0), last) - start] += evaluate_filter(sampling, tap - fraction)
    return TapSpan(start, min(center + radius, last) + 1 - start)


cdef TapSpan compute_antialiased_taps(const Sampling* sampling, Index index, double* weights) noexcept:
    """Stretch the filter over the area of a target pixel, and normalize the taps that are within the source."""
    cdef double center = round_coordinate(sampling, sampling.scale * (index + 0.5)), total = 0
    cdef double step = round_coordinate(sampling, 1 / max(sampling.scale, 1))
    cdef Index start = clamp_index(round_coordinate(sampling, center - sampling.support) + 0.5, sampling.source_size)
    cdef Index end = clamp_index(round_coordinate(sampling, center + sampling.support) + 0.5, sampling.source_size)
    cdef Index tap, count = min(end - start, sampling.max_tap_count)
    for tap in range(count):
        weights[tap] = evaluate_filter(sampling, (start + tap - center + 0.5) * step)
        total += weights[tap]
    for tap in range(count if total else 0):
        weights[tap] /= total
    return TapSpan(start, count)


cdef Sampling describe_sampling(tuple axis, int weight_dtype_id) except *:
    cdef Sampling sampling
    cdef double scale_factor
    sampling.source_size, sampling.target_size, scale_factor, sampling.flags = axis
    sampling.filter = sampling.flags & FILTER_MASK
    sampling.is_float32 = (weight_dtype_id == FLOAT32 or sampling.flags & FLOAT32_INDICES != 0
                           or weight_dtype_id == INT16 and sampling.filter <= NEAREST_EXACT)
    if sampling.flags & ALIGN_CORNERS:
        sampling.scale = (sampling.source_size - 1.0) / (sampling.target_size - 1) if sampling.target_size > 1 else 0
    else:
        sampling.scale = 1 / scale_factor if scale_factor else <double>sampling.source_size / sampling.target_size
    sampling.scale = round_coordinate(&sampling, sampling.scale)
    sampling.support = 1 if sampling.filter == LINEAR else 2 if sampling.filter == CUBIC else 3
    sampling.max_tap_count = 1 if sampling.filter <= NEAREST_EXACT else 2 * <Index>sampling.support
    if sampling.flags & ANTIALIAS:
        sampling.support = round_coordinate(&sampling, sampling.support * max(sampling.scale, 1))
        sampling.max_tap_count = clamp_index(2 * ceil(sampling.support) + 1, sampling.source_size)
    return sampling


cdef TapTable allocate_table(Index source_size, Index target_size, Index weight_stride, int weight_dtype_id):
    """Return a zero-filled table on the CPU."""
    cdef TapTable table = TapTable.__new__(TapTable)
    cdef Geometry geometry
    geometry.ndim, geometry.offset, geometry.sizes[0], geometry.strides[1] = 2, 0, target_size, 1
    geometry.sizes[1] = geometry.strides[0] = 2 + ceil_div(weight_stride * itemsizes[weight_dtype_id], 8)
    count_elements(2, geometry.sizes)
    table.axis = ResampleAxis(source_size, target_size, weight_stride, 0)
    table.data = allocate_tensor(get_dtype(INT64), &geometry, _backend.cpu_backend)
    memset(get_spans(table), 0, 8 * table.data.numel)
    return table


cdef inline TapSpan* get_spans(TapTable table) except? NULL:
    return <TapSpan*>prepare_data_access(table.data)


cdef inline void* get_weights(TapTable table) noexcept:
    return get_spans(table) + table.axis.target_size


cdef TapTable compute_table(const Sampling* sampling):
    """Return a table with float64 weights."""
    cdef TapTable table = allocate_table(sampling.source_size, sampling.target_size, sampling.max_tap_count, FLOAT64)
    cdef TapSpan* spans = get_spans(table)
    cdef double* weights = <double*>get_weights(table)
    cdef Index index
    for index in range(sampling.target_size):
        if sampling.filter <= NEAREST_EXACT:
            spans[index], weights[0] = TapSpan(find_nearest_index(sampling, index), 1), 1
        elif sampling.flags & ANTIALIAS:
            spans[index] = compute_antialiased_taps(sampling, index, weights)
        else:
            spans[index] = compute_point_taps(sampling, index, weights)
        weights += sampling.max_tap_count
    return table


cdef TapTable transpose_table(TapTable table):
    """Return the adjoint. Because the spans are ordered, those that contain a source index are consecutive."""
    cdef const TapSpan* spans = get_spans(table)
    cdef const double* weights = <double*>get_weights(table)
    cdef Index size = table.axis.source_size, span_count = table.axis.target_size, stride = table.axis.weight_stride
    cdef Index index, span, first = 0, end = 0, max_count = 1
    cdef vector[TapSpan] transposed_spans
    transposed_spans.resize(size)
    for index in range(size):
        while end < span_count and spans[end].start <= index:
            end += 1
        while first < end and spans[first].start + spans[first].count <= index:
            first += 1
        transposed_spans[index], max_count = TapSpan(first, end - first), max(max_count, end - first)
    cdef TapTable result = allocate_table(span_count, size, max_count, FLOAT64)
    cdef double* transposed_weights = <double*>get_weights(result)
    memcpy(get_spans(result), transposed_spans.data(), size * sizeof(TapSpan))
    for span in range(span_count):
        for index in range(spans[span].start, spans[span].start + spans[span].count):
            transposed_weights[index * max_count + span - transposed_spans[index].start] = (
                weights[span * stride + index - spans[span].start])
    return result


cdef TapTable convert_weights(TapTable table, int dtype_id):
    """Round the weights to float32, or to int16 with as many fraction bits as the largest weight permits."""
    cdef Index size = table.axis.target_size, stride = table.axis.weight_stride, index, tap
    cdef Index padded_stride = stride + stride % 2 if dtype_id == INT16 else stride
    cdef TapTable result = allocate_table(table.axis.source_size, size, padded_stride, dtype_id)
    cdef const double* weights = <double*>get_weights(table)
    cdef void* converted_weights = get_weights(result)
    cdef double max_weight = 0, value
    memcpy(get_spans(result), get_spans(table), size * sizeof(TapSpan))
    if dtype_id == FLOAT32:
        for index in range(size * stride):
            (<float*>converted_weights)[index] = weights[index]
        return result
    for index in range(size * stride):
        max_weight = max(max_weight, weights[index])
    while (stride > 1 and result.axis.fraction_bits < MAX_FRACTION_BITS  # a single weight is 1
           and floor(ldexp(max_weight, result.axis.fraction_bits + 1) + 0.5) < 1 << 15):
        result.axis.fraction_bits += 1
    for index in range(size):
        for tap in range(stride):
            value = weights[index * stride + tap] * (1 << result.axis.fraction_bits)
            (<int16_t*>converted_weights)[index * padded_stride + tap] = <int>(value + (-0.5 if value < 0 else 0.5))
    return result


def create_tap_table(axis: tuple, is_transposed: bool, weight_dtype_id: int, backend: Backend) -> TapTable:
    cdef Sampling sampling = describe_sampling(axis, weight_dtype_id)
    cdef TapTable table = compute_table(&sampling)
    if is_transposed:
        table = transpose_table(table)
    if weight_dtype_id != FLOAT64:
        table = convert_weights(table, weight_dtype_id)
    with suspend_capture(backend.device):
        table.data = ensure_on_device_no_grad(table.data, backend)
    return table


cdef object get_small_table = functools.lru_cache(128)(create_tap_table)
cdef object get_large_table = functools.lru_cache(4)(create_tap_table)


cdef TapTable get_tap_table(tuple axis, bint is_transposed, Tensor like):
    """Return the table for tensors with the dtype and the device of `like`.

    `axis` is (source size, target size, scale factor or 0, filter and flags).
    """
    cdef int weight_dtype_id = INT16 if like.dtype.id == UINT8 else like.dtype.compute_id
    cdef Index size = axis[0] + axis[1]
    function = (get_small_table if size <= MAX_SMALL_SIZE else get_large_table if size <= MAX_CACHED_SIZE else
                create_tap_table)
    return function(axis, is_transposed, weight_dtype_id, like.storage.backend)
