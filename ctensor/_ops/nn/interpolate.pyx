"""Resize the spatial dimensions of a tensor. The operator is linear, so its derivative is its transpose."""

from cpython.number cimport PyNumber_Index
from libc.math cimport fabs

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, get_geometry
from ctensor._dtype cimport FLOATING, UINT8, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.resample cimport (
    RESAMPLE_COLUMN_TABLE, RESAMPLE_OPERAND_COUNT, RESAMPLE_ROW_TABLE, RESAMPLE_SOURCE, RESAMPLE_TARGET, ResampleAxis,
    ResampleParams,
)
from ctensor._ops.nn.tap_tables cimport (
    ALIGN_CORNERS, ANTIALIAS, CUBIC, FILTER_MASK, FLOAT32_INDICES, LANCZOS, LINEAR, NEAREST, NEAREST_EXACT, TapTable,
    get_tap_table,
)
from ctensor._ops.tensor.memory_format cimport allocate_dense, make_dense_no_grad, suggests_channels_last
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.copy cimport clone_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.tensor_iterator cimport is_meta_tensor
from ctensor._shape cimport Geometry, Index, as_list

cdef Kernel RESAMPLE = get_kernel("resample.planes")
# For each mode: its filter, and the number of dimensions that it requires, or 0.
cdef dict MODES = {
    "nearest": (NEAREST, 0), "nearest-exact": (NEAREST_EXACT, 0), "linear": (LINEAR, 3), "bilinear": (LINEAR, 4),
    "trilinear": (LINEAR, 5), "bicubic": (CUBIC, 4), "lanczos": (LANCZOS, 4),
}


cdef int prepare_axis(ResampleAxis* description, OperandInfo* operand, TapTable table, Index size) except -1:
    description[0] = ResampleAxis(size, size, 1, 0) if table is None else table.axis
    set_operand(operand, None if table is None else table.data, READ)
    return 0


cdef Tensor resample_dims(Tensor source, int row_dim, tuple row_axis, tuple column_axis, bint is_transposed,
                          bint is_channels_last, DType dtype):
    """Resample `row_dim` and the last dimension of the dense `source`. An axis of None leaves its dimension."""
    cdef OperandInfo operands[<int>RESAMPLE_OPERAND_COUNT]
    cdef ResampleParams params
    cdef Geometry geometry
    cdef int dim, column_dim = source.ndim - 1
    get_geometry(source, &geometry)
    if row_axis is not None:
        geometry.sizes[row_dim] = row_axis[not is_transposed]
    if column_axis is not None:
        geometry.sizes[column_dim] = column_axis[not is_transposed]
    cdef Tensor target = allocate_dense(source, &geometry, dtype, is_channels_last)
    if target.numel == 0 or is_meta_tensor(target):
        return target
    cdef TapTable rows = None if row_axis is None else get_tap_table(row_axis, is_transposed, source)
    cdef TapTable columns = None if column_axis is None else get_tap_table(column_axis, is_transposed, source)
    cdef Index column_count = 1
    for dim in range(row_dim + 1, source.ndim):
        column_count *= source.sizes[dim]
    params.channel_count = source.sizes[1] if is_channels_last else 1
    params.plane_count = source.numel // (source.sizes[row_dim] * column_count * params.channel_count)
    prepare_axis(&params.rows, &operands[<int>RESAMPLE_ROW_TABLE], rows, source.sizes[row_dim])
    prepare_axis(&params.columns, &operands[<int>RESAMPLE_COLUMN_TABLE], columns, column_count)
    set_operand(&operands[<int>RESAMPLE_TARGET], target, WRITE)
    set_operand(&operands[<int>RESAMPLE_SOURCE], source, READ)
    launch(RESAMPLE, source.storage.backend, operands, RESAMPLE_OPERAND_COUNT, &params)
    return target


def resample(input: Tensor, axes: tuple, is_transposed: bool, is_channels_last: bool) -> Tensor:
    """Apply the tap tables of `axes`, one or None for each spatial dimension, or their transposes."""
    cdef DType dtype = input.dtype, compute_dtype = get_dtype(dtype.compute_id)
    cdef Tensor result = make_dense_no_grad(input, dtype, is_channels_last)
    cdef tuple depth = axes[0] if len(axes) == 3 else None, rows = axes[-2] if len(axes) > 1 else None
    cdef tuple columns = axes[-1]
    cdef int row_dim = input.ndim - 2
    if rows is None and columns is None:
        result = (clone_no_grad(result, dtype) if depth is None else
                  resample_dims(result, 2, depth, None, is_transposed, is_channels_last, dtype))
    elif depth is None:
        result = resample_dims(result, row_dim, rows, columns, is_transposed, is_channels_last, dtype)
    elif depth[not is_transposed] < input.sizes[2]:  # this order keeps the intermediate small
        result = resample_dims(result, 2, depth, None, is_transposed, is_channels_last, compute_dtype)
        result = resample_dims(result, row_dim, rows, columns, is_transposed, is_channels_last, dtype)
    else:
        result = resample_dims(result, row_dim, rows, columns, is_transposed, is_channels_last, compute_dtype)
        result = resample_dims(result, 2, depth, None, is_transposed, is_channels_last, dtype)
    if not should_record_grad(input):
        return result
    return set_history(create_grad_node(UPSAMPLE, (input, axes, is_transposed, is_channels_last)), result)


def upsample_backward(grad: Tensor, axes: tuple, is_transposed: bool) -> Tensor:
    return resample(grad, axes, not is_transposed, suggests_channels_last(grad))


cdef Derivative UPSAMPLE = Derivative("upsample", "input axes is_transposed is_channels_last", input=upsample_backward)


cdef int parse_mode(Tensor input, object mode, bint align_corners, bint antialias) except -1:
    """Return the filter and its flags."""
    cdef int filter, ndim
    if mode not in MODES:
        raise NotImplementedError(f"mode must be one of {[*MODES, 'area']}, but got {mode!r}")
    filter, ndim = MODES[mode]
    if ndim and input.ndim != ndim:
        raise NotImplementedError(f"input must be {ndim}-D for mode={mode!r}, but got shape {list(input.shape)}")
    if filter == LANCZOS and (align_corners or not antialias):
        raise ValueError(f"mode='lanczos' must have align_corners=False and antialias=True, but got "
                         f"align_corners={align_corners} and antialias={antialias}")
    cdef bint accepts_uint8 = ndim == 0 or ndim == 4
    if input.dtype.category != FLOATING and not (input.dtype.id == UINT8 and accepts_uint8):
        raise NotImplementedError(f"input must have a floating-point{' or uint8' * accepts_uint8} dtype for "
                                  f"mode={mode!r}, but got {input.dtype}")
    check_arithmetic_dtype(input.dtype.id)
    return filter | (ALIGN_CORNERS if align_corners else 0) | (ANTIALIAS if antialias else 0)


cdef tuple describe_axis(Index input_size, Index output_size, double scale_factor, int flags, bint is_uint8):
    """Return the key of a tap table, or None for an unchanged axis. At some sizes, PyTorch ignores `scale_factor`."""
    cdef int filter = flags & FILTER_MASK
    if flags == NEAREST | FLOAT32_INDICES and output_size in (input_size, 2 * input_size):
        scale_factor = 0
    if input_size == output_size and (scale_factor in (0, 1) or filter == LINEAR or flags & (ANTIALIAS | ALIGN_CORNERS)
                                      or is_uint8 and filter == CUBIC):
        return None
    return input_size, output_size, scale_factor, flags


def upsample(input: Tensor, size: object, scale_factors: object, mode: object, align_corners: object,
             antialias: object) -> Tensor:
    """Resize a 3-D, 4-D or 5-D `input`. One of `size` and `scale_factors` has a value for each spatial dimension."""
    cdef int d, spatial_ndim = input.ndim - 2, flags = parse_mode(input, mode, align_corners, antialias)
    cdef bint is_channels_last = suggests_channels_last(input)
    cdef Index output_sizes[3]
    cdef double factors[3]
    for d in range(spatial_ndim):
        factors[d] = 0 if scale_factors is None else scale_factors[d]
        if not fabs(input.sizes[2 + d] * factors[d]) < 2.0**63:
            raise RuntimeError(f"scale_factor must give sizes below 2**63, but got {factors[d]}")
        output_sizes[d] = <Index>(input.sizes[2 + d] * factors[d]) if size is None else PyNumber_Index(size[d])
    for d in range(spatial_ndim):
        if output_sizes[d] <= 0 or input.sizes[2 + d] == 0 or input.sizes[1] == 0:
            raise RuntimeError(f"input and output sizes must be greater than 0, apart from the batch size, but got "
                               f"input shape {list(input.shape)} and output size {as_list(spatial_ndim, output_sizes)}")
    if flags <= NEAREST_EXACT and (spatial_ndim == 2 and output_sizes[0] + output_sizes[1] <= 128
                                   or is_channels_last and input.sizes[1] > 3):
        flags |= FLOAT32_INDICES
    axes = tuple([describe_axis(input.sizes[2 + d], output_sizes[d], factors[d], flags, input.dtype.id == UINT8)
                  for d in range(spatial_ndim)])
    return resample(input, axes, False, is_channels_last)
