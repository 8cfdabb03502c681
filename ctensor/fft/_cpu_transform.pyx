"""Arrange Fourier transforms for the CPU's kernel, which gives each SIMD lane one signal.

A signal that is long, or has too few others beside it, is viewed as a matrix. One pass transforms its columns, and a
second its rows (the four-step algorithm).
"""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.stdint cimport int32_t

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_contiguous
from ctensor._dtype cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType, get_dtype, itemsizes
from ctensor._kernels.fft_pass cimport (
    COMPLEX_TO_COMPLEX, HERMITIAN_TO_REAL, REAL_TO_COMPLEX, REAL_TO_HERMITIAN, FftPassParams, FftPlan, FftSplitParams,
    FftStage, TransformKind,
)
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport MAX_DIMS, Index, round_up
from ctensor.cpu.kernel_table cimport kernel_table

import numpy as np

from ctensor._ops.creation.factories import tensor
from ctensor.fft import _tables
from ctensor.fft._kernel_transform import copy_resized

cdef enum:
    MIN_MATRIX_SIZE = 64  # a shorter signal is never viewed as a matrix
    MAX_BUFFER_BYTES = 256 << 10  # of one group of signals, which should stay in the L2 cache
    MAX_CACHE_BYTES = 64 << 20
    OVERHEAD_BYTES = 4096  # an estimate for the Python objects of one entry, which bounds the number of small entries

cdef Kernel TRANSFORM_LANES = get_kernel("fft.transform_lanes"), SPLIT_SPECTRUM = get_kernel("fft.split_spectrum")

cdef dict cache = {}  # Tables by their class and arguments, oldest first
cdef Index cache_nbytes = 0


cdef class Tables:
    """The owner of arrays that a kernel reads."""

    cdef list arrays
    cdef Index nbytes

    def __cinit__(self):
        self.arrays, self.nbytes = [], OVERHEAD_BYTES

    cdef const void* add(self, values, int dtype_id) except NULL:
        """Store `values` in the precision of the complex `dtype_id`, unless they are integers."""
        dtype = {"i": "i4", "f": f"f{itemsizes[dtype_id] // 2}", "c": f"c{itemsizes[dtype_id]}"}[values.dtype.kind]
        cdef cnp.ndarray array = np.ascontiguousarray(values, dtype)
        self.arrays.append(array)
        self.nbytes += array.nbytes
        return cnp.PyArray_DATA(array)


cdef class LaneTables(Tables):
    cdef FftPlan plan

    def __init__(self, Index length, bint is_paired, int sign, int dtype_id):
        cdef FftStage* stage = self.plan.stages
        cdef Index size = length // 2 if is_paired else length, span = 1
        factors = _tables.find_prime_factors(size)
        self.plan.size, self.plan.padded_size = size, size if factors is not None else _tables.choose_padded_size(size)
        radices = _tables.choose_radices(_tables.find_prime_factors(self.plan.padded_size))
        self.plan.stage_count = len(radices)
        for radix in radices:
            stage.radix, stage.span = radix, span
            stage.twiddles = self.add(_tables.compute_stage_twiddles(radix, span), dtype_id)
            if radix > 8:
                stage.roots = self.add(_tables.compute_butterfly_roots(radix), dtype_id)
            stage, span = stage + 1, span * radix
        order = _tables.compute_input_order(radices)
        if factors is None:
            chirp, spectrum = _tables.compute_chirp(size, self.plan.padded_size, 1)
            self.plan.chirp, self.plan.chirp_spectrum = self.add(chirp, dtype_id), self.add(spectrum, dtype_id)
            self.plan.padded_order, order = <const int32_t*>self.add(order, dtype_id), np.arange(size)
        self.plan.input_order = <const int32_t*>self.add(order[sign * np.arange(size)], dtype_id)
        if is_paired:
            self.plan.real_twiddles = self.add(_tables.compute_real_twiddles(length, sign), dtype_id)


cdef class MatrixTables(Tables):
    cdef const void* lane_twiddles
    cdef const void* group_twiddles

    def __init__(self, Index size, Index row_count, int sign, int dtype_id):
        by_lane, by_group = _tables.compute_matrix_twiddles(size, row_count, get_lane_count(dtype_id), sign)
        self.lane_twiddles, self.group_twiddles = self.add(by_lane, dtype_id), self.add(by_group, dtype_id)


cdef class SplitTables(Tables):
    cdef const void* twiddles

    def __init__(self, Index length, int sign, int dtype_id):
        self.twiddles = self.add(_tables.compute_real_twiddles(length, sign), dtype_id)


cdef class ChirpTables(Tables):
    cdef Tensor chirp, spectrum

    def __init__(self, Index size, int sign, int dtype_id):
        self.chirp, self.spectrum = [tensor(values, dtype=get_dtype(dtype_id), device="cpu")
                                     for values in _tables.compute_chirp(size, _tables.choose_padded_size(size), sign)]
        self.nbytes += self.chirp.nbytes + self.spectrum.nbytes


cdef Tables get_tables(tuple key):
    """Return `key[0](*key[1:])`, from the cache if possible."""
    global cache_nbytes
    cdef Tables tables = cache.get(key)
    if tables is None:
        tables = key[0](*key[1:])
        if tables.nbytes > MAX_CACHE_BYTES:
            return tables
        while cache and cache_nbytes + tables.nbytes > MAX_CACHE_BYTES:
            cache_nbytes -= (<Tables>cache.pop(next(iter(cache)))).nbytes
        if cache.setdefault(key, tables) is tables:  # another thread may have added it
            cache_nbytes += tables.nbytes
    return tables


cdef inline Index get_lane_count(int complex_dtype_id) noexcept:
    return 2 * kernel_table.vector_bytes // itemsizes[complex_dtype_id]


cdef inline int get_complex_dtype_id(Tensor input) noexcept:
    return COMPLEX64 if input.dtype.id == FLOAT32 or input.dtype.id == COMPLEX64 else COMPLEX128


cdef Tensor allocate_resized(Tensor like, int dtype_id, int dim, Index size):
    """Return a contiguous tensor with the shape of `like`, except for `size` in `dim`."""
    cdef Index sizes[MAX_DIMS]
    cdef int d
    for d in range(like.ndim):
        sizes[d] = size if d == dim else like.sizes[d]
    return allocate_contiguous(like, get_dtype(dtype_id), like.ndim, sizes)


cdef Tensor fit_rows(Tensor source, int dtype_id, Index length):
    """Return `source` as contiguous rows of `length` elements, truncated or padded with zeros."""
    if source.sizes[source.ndim - 1] == length:
        return make_contiguous_no_grad(source, get_dtype(dtype_id))
    return copy_resized(allocate_resized(source, dtype_id, source.ndim - 1, length), source, 1)


cdef void append_batch_dim(FftPassParams* params, OperandInfo* operands, Index size, Index result_stride,
                           Index source_stride) noexcept:
    """Add an outer batch dimension, or merge it into the last one."""
    cdef int d = params.batch_ndim
    if d and params.batch_sizes[d - 1] == 1:
        d -= 1
    elif size == 1 and d:
        return
    elif (d and result_stride == operands[0].strides[d - 1] * params.batch_sizes[d - 1]
          and source_stride == operands[1].strides[d - 1] * params.batch_sizes[d - 1]):
        params.batch_sizes[d - 1] *= size
        return
    params.batch_ndim, params.batch_sizes[d] = d + 1, size
    operands[0].strides[d], operands[1].strides[d] = result_stride, source_stride


cdef void start_pass(FftPassParams* params, OperandInfo* operands, LaneTables tables, Tensor result, Tensor source,
                     Tensor window) noexcept:
    set_operand(&operands[0], result, WRITE)
    set_operand(&operands[1], source, READ)
    set_operand(&operands[2], window, READ)
    params.lane_twiddles = params.group_twiddles = NULL
    params.plan, params.batch_ndim = &tables.plan, 0
    append_batch_dim(params, operands, 1, 0, 0)


cdef int transform_matrices(Tensor result, Tensor source, Index size, Index row_count, int sign,
                            double scale) except -1:
    """Transform the first `size` complex elements of each row. The operands are contiguous, and may be real."""
    cdef OperandInfo operands[3]
    cdef FftPassParams params
    cdef int dtype_id = get_complex_dtype_id(source), last_dim = source.ndim - 1
    cdef Index itemsize = itemsizes[dtype_id], column_count = size // row_count
    cdef Index signal_count = source.numel // source.sizes[last_dim]
    cdef Index result_pitch = result.sizes[last_dim] * result.dtype.itemsize
    cdef MatrixTables tables = get_tables((MatrixTables, size, row_count, sign, dtype_id))
    cdef LaneTables column_tables = get_tables((LaneTables, row_count, False, sign, dtype_id))
    cdef LaneTables row_tables = get_tables((LaneTables, column_count, False, sign, dtype_id))
    start_pass(&params, operands, column_tables, result, source, None)
    operands[0].dtype_id = operands[1].dtype_id = dtype_id
    params.kind, params.length, params.source_length, params.scale = COMPLEX_TO_COMPLEX, row_count, row_count, 1
    params.result_step, params.source_step = itemsize, column_count * itemsize
    params.lane_twiddles, params.group_twiddles = tables.lane_twiddles, tables.group_twiddles
    append_batch_dim(&params, operands, column_count, row_count * itemsize, itemsize)
    append_batch_dim(&params, operands, signal_count, result_pitch, source.sizes[last_dim] * source.dtype.itemsize)
    launch(TRANSFORM_LANES, result.storage.backend, operands, 3, &params)

    start_pass(&params, operands, row_tables, result, result, None)
    operands[0].dtype_id = operands[1].dtype_id = dtype_id
    params.length, params.source_length, params.scale = column_count, column_count, scale
    params.result_step = params.source_step = row_count * itemsize
    append_batch_dim(&params, operands, row_count, itemsize, itemsize)
    append_batch_dim(&params, operands, signal_count, result_pitch, result_pitch)
    return launch(TRANSFORM_LANES, result.storage.backend, operands, 3, &params)


cdef int split_spectrum(Tensor result, Tensor source, Index size, int sign) except -1:
    cdef OperandInfo operands[2]
    cdef SplitTables tables = get_tables((SplitTables, 2 * size, sign, result.dtype.id))
    cdef FftSplitParams params = FftSplitParams(size, source.numel // (size + 1), sign < 0, tables.twiddles)
    set_operand(&operands[0], result, WRITE)
    set_operand(&operands[1], source, READ)
    operands[0].strides[0] = result.sizes[result.ndim - 1] * result.dtype.itemsize
    operands[1].strides[0] = (size + 1) * result.dtype.itemsize
    return launch(SPLIT_SPECTRUM, result.storage.backend, operands, 2, &params)


cdef Tensor convolve_with_chirp(Tensor source, Index length, Index result_length, int sign, double scale):
    """Return the first `result_length` frequencies of long rows by Bluestein's algorithm."""
    cdef int dtype_id = get_complex_dtype_id(source), dim = source.ndim - 1
    cdef ChirpTables tables = get_tables((ChirpTables, length, sign, dtype_id))
    cdef Index padded_size = tables.spectrum.numel, count = min(length, source.sizes[dim])
    cdef Tensor padded = allocate_resized(source, dtype_id, dim, padded_size)
    padded[..., count:].zero_()
    padded[..., :count].copy_(source[..., :count]).mul_(tables.chirp[:count])
    padded = transform_dim(padded, COMPLEX_TO_COMPLEX, padded_size, dim, 1, 1).mul_(tables.spectrum)
    padded = transform_dim(padded, COMPLEX_TO_COMPLEX, padded_size, dim, -1, scale)
    return padded[..., :result_length] * tables.chirp[:result_length]


cdef Tensor transform_long_rows(Tensor source, TransformKind kind, Index length, Index row_count, int sign,
                                double scale):
    """Transform the last dimension as matrices of `row_count` rows, or by Bluestein's algorithm if that is 0."""
    cdef int dtype_id = get_complex_dtype_id(source), dim = source.ndim - 1
    cdef int real_dtype_id = FLOAT32 if dtype_id == COMPLEX64 else FLOAT64
    cdef Index size = length // 2, result_length = size + 1 if kind == REAL_TO_HERMITIAN else length
    cdef Tensor result, pairs
    if kind == REAL_TO_HERMITIAN and length % 2 == 0:
        result, source = allocate_resized(source, dtype_id, dim, size + 1), fit_rows(source, real_dtype_id, length)
        transform_pairs(result, source, size, row_count, sign, scale / 2)
        split_spectrum(result, result, size, sign)
    elif kind == HERMITIAN_TO_REAL and length % 2 == 0:
        pairs = allocate_resized(source, dtype_id, dim, size)
        split_spectrum(pairs, fit_rows(source, dtype_id, size + 1), size, sign)
        result = allocate_resized(source, real_dtype_id, dim, length)
        transform_pairs(result, pairs, size, row_count, sign, scale)
    elif kind == HERMITIAN_TO_REAL:  # the negative frequencies double the real part that the positive ones give
        source = copy_resized(allocate_resized(source, dtype_id, dim, length), source[..., :size + 1], 1)
        source[..., 0] = source[..., 0].real / 2
        result = transform_long_rows(source, COMPLEX_TO_COMPLEX, length, row_count, sign, 2 * scale).real.clone()
    elif row_count:
        result = allocate_resized(source, dtype_id, dim, length)
        transform_matrices(result, fit_rows(source, dtype_id, length), length, row_count, sign, scale)
        result = fit_rows(result, dtype_id, result_length)
    else:
        result = convolve_with_chirp(source, length, result_length, sign, scale)
    if kind == REAL_TO_HERMITIAN and length % 2:
        result[..., 0].imag.zero_()
    return result


cdef int transform_pairs(Tensor result, Tensor source, Index size, Index row_count, int sign, double scale) except -1:
    """Call `transform_matrices`, or use Bluestein's algorithm if `row_count` is 0."""
    if row_count:
        return transform_matrices(result, source, size, row_count, sign, scale)
    cdef DType dtype = get_dtype(get_complex_dtype_id(source))
    if source.dtype is not dtype and source.offset % 2:
        source = source.clone()
    result.view(dtype)[..., :size].copy_(convolve_with_chirp(source.view(dtype), size, size, sign, scale))
    return 0


cdef Index choose_row_count(Index size, Index signal_count, bint is_strided, int dtype_id) except -2:
    """Return the argument of `transform_long_rows`, or -1 if each signal should have one lane."""
    cdef Index lane_count = get_lane_count(dtype_id)
    cdef bint fills_lanes = 5 * signal_count >= (2 if is_strided else 3) * round_up(signal_count, lane_count)
    cdef Index buffer_bytes = 2 * size * kernel_table.vector_bytes
    if size < MIN_MATRIX_SIZE or (fills_lanes and buffer_bytes <= MAX_BUFFER_BYTES * (8 if is_strided else 1)):
        return -1
    cdef Index row_count = _tables.choose_row_count(size, lane_count)
    if row_count == 0:
        return -1 if buffer_bytes <= (4 * MAX_BUFFER_BYTES if fills_lanes else MAX_BUFFER_BYTES // 16) else 0
    return row_count if 1 < row_count < size else -1


cdef Tensor transform_dim(Tensor source, TransformKind kind, Index length, int dim, int sign, double scale,
                          Tensor window=None, bint can_overwrite=False):
    cdef OperandInfo operands[3]
    cdef FftPassParams params
    cdef Tensor result = source
    cdef int d, dtype_id = get_complex_dtype_id(source)
    cdef Index row_count = -1, size = length // 2 if kind != COMPLEX_TO_COMPLEX and length % 2 == 0 else length
    if source.numel:
        row_count = choose_row_count(size, source.numel // source.sizes[dim], source.strides[dim] > 1, dtype_id)
    if row_count >= 0:
        source = source if window is None else source * window
        if dim == source.ndim - 1:
            return transform_long_rows(source, kind, length, row_count, sign, scale)
        result = transform_long_rows(source.transpose(dim, -1), kind, length, row_count, sign, scale)
        return result.transpose(dim, -1).contiguous().detach()
    if kind == HERMITIAN_TO_REAL:
        source = source if source.dtype.id == dtype_id else source.to(get_dtype(dtype_id))
        result = allocate_resized(source, FLOAT32 if dtype_id == COMPLEX64 else FLOAT64, dim, length)
    elif not (can_overwrite and source.sizes[dim] == length):
        result = allocate_resized(source, dtype_id, dim, length // 2 + 1 if kind == REAL_TO_HERMITIAN else length)
    if not source.numel:
        return result.zero_()
    if kind == COMPLEX_TO_COMPLEX and source.dtype.id != dtype_id:
        kind, params.is_inverse, sign = REAL_TO_COMPLEX, sign < 0, 1
    cdef bint is_paired = kind != COMPLEX_TO_COMPLEX and length % 2 == 0
    cdef LaneTables tables = get_tables((LaneTables, length, is_paired, sign, dtype_id))
    start_pass(&params, operands, tables, result, source, window)
    params.kind, params.length, params.source_length, params.scale = kind, length, source.sizes[dim], scale
    params.result_step = result.strides[dim] * result.dtype.itemsize
    params.source_step = source.strides[dim] * source.dtype.itemsize
    for d in reversed(range(source.ndim)):
        if d != dim:
            append_batch_dim(&params, operands, source.sizes[d], result.strides[d] * result.dtype.itemsize,
                             source.strides[d] * source.dtype.itemsize)
    launch(TRANSFORM_LANES, result.storage.backend, operands, 3, &params)
    return result


def transform_on_cpu(input: Tensor, routine: str, sizes: list, dims: list, norm: str, Tensor window=None) -> Tensor:
    """Return the contiguous transform of a detached `input`. A contiguous `window` multiplies a real input."""
    cdef bint is_inverse = routine[0] == "i"
    cdef int k, sign = -1 if is_inverse else 1, last = len(dims) - 1
    cdef double scale = 1
    cdef Tensor result = input
    for size in sizes:
        scale /= <double>size
    scale = sqrt(scale) if norm == "ortho" else scale if norm == ("backward" if is_inverse else "forward") else 1
    if routine == "irfft":
        for k in range(last):
            result = transform_dim(result, COMPLEX_TO_COMPLEX, sizes[k], dims[k], sign, 1, None, k > 0)
        return transform_dim(result, HERMITIAN_TO_REAL, sizes[last], dims[last], sign, scale)
    result = transform_dim(input, REAL_TO_HERMITIAN if routine == "rfft" else COMPLEX_TO_COMPLEX, sizes[last],
                           dims[last], sign, scale, window)
    for k in reversed(range(last)):
        result = transform_dim(result, COMPLEX_TO_COMPLEX, sizes[k], dims[k], sign, 1, None, True)
    return result


cnp.import_array()
