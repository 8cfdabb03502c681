"""The lower and upper triangles of matrices."""

from ctensor cimport _backend
from ctensor._core cimport Tensor, allocate_like, allocate_tensor, new_tensor, prepare_data_access
from ctensor._dtype cimport INT64, get_dtype
from ctensor._ops.creation.factory_options cimport FactoryOptions, parse_factory_options
from ctensor._ops.creation.ranges cimport make_index_range
from ctensor._ops.shape.views cimport narrow_tensor
from ctensor._runtime.autograd_graph cimport should_record_grad
from ctensor._runtime.differentiable_copy cimport fill_tensor
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op, run_pointwise
from ctensor._shape cimport Geometry, Index, set_contiguous_strides
from ctensor._typing cimport Integer

import operator
from typing import Any

from ctensor._ops.creation.ranges import arange
from ctensor._ops.shape.concatenate import stack
from ctensor._runtime.registry import op

cdef PointwiseOp WHERE = get_pointwise_op("_where")
cdef PointwiseOp LESS_EQUAL = get_pointwise_op("le"), GREATER_EQUAL = get_pointwise_op("ge")


cdef Tensor apply_triangular_mask(Tensor input, Index diagonal, bint lower, Tensor out):
    """Zero the elements outside the triangle. The mask is a strided view of one flag per diagonal."""
    cdef Geometry mask_geometry
    cdef Index row_count = input.sizes[input.ndim - 2], column_count = input.sizes[input.ndim - 1]
    diagonal_indices = make_index_range(row_count + column_count if input.numel else 1, input.storage.backend)
    cdef Tensor flags = run_pointwise(LESS_EQUAL if lower else GREATER_EQUAL, None, diagonal_indices,
                                      row_count + diagonal)
    mask_geometry.ndim, mask_geometry.offset = 2, row_count if input.numel else 0
    mask_geometry.sizes[0], mask_geometry.sizes[1] = row_count, column_count
    mask_geometry.strides[0], mask_geometry.strides[1] = (-1, 1) if input.numel else (0, 0)
    return run_pointwise(WHERE, out, input, new_tensor(flags.storage, flags.dtype, &mask_geometry), False)


cdef Tensor copy_triangle(Tensor input, Index diagonal, bint lower):
    """Copy the triangle to a new tensor, without reading the columns that lie entirely outside it."""
    cdef int last_dim = input.ndim - 1
    cdef Index column_count = input.sizes[last_dim]
    cdef Index boundary = min(max(diagonal + input.sizes[last_dim - 1] * lower, 0), column_count)
    cdef Index start = 0 if lower else boundary, length = boundary if lower else column_count - boundary
    cdef Tensor result = allocate_like(input, input.dtype)
    if length == column_count:
        return apply_triangular_mask(input, diagonal, lower, result)
    fill_tensor(narrow_tensor(result, last_dim, boundary if lower else 0, column_count - length), 0)
    apply_triangular_mask(narrow_tensor(input, last_dim, start, length), diagonal - start, lower,
                          narrow_tensor(result, last_dim, start, length))
    return result


cdef inline Index clamp_column(Index column, Index column_count) noexcept:
    return min(max(column, 0), column_count)


cdef object count_triangle_elements(object row_count, object column_count, object boundary, bint lower):
    """Count the elements before column `boundary + row` of each row if `lower`, and otherwise the others."""
    first_row, end_row = [min(max(column - boundary, 0), row_count) for column in (0, column_count)]
    lower_count = (2 * boundary + first_row + end_row - 1) * (end_row - first_row) // 2
    lower_count += (row_count - end_row) * column_count
    return lower_count if lower else row_count * column_count - lower_count


cdef Tensor list_triangle_indices(Index column_count, Index boundary, bint lower, Index index_count):
    """Return the row and column indices of the elements that `count_triangle_elements` counts, on the CPU."""
    cdef Geometry geometry
    geometry.ndim, geometry.sizes[0], geometry.sizes[1] = 2, 2, index_count
    set_contiguous_strides(&geometry)
    cdef Tensor result = allocate_tensor(get_dtype(INT64), &geometry, _backend.cpu_backend)
    cdef Index* out = <Index*>prepare_data_access(result)
    cdef Index* end = out + index_count
    cdef Index i, first_column, length, row = max(1 - boundary, 0) if lower else 0
    while out < end:
        first_column = 0 if lower else clamp_column(boundary + row, column_count)
        length = clamp_column(boundary + row, column_count) if lower else column_count - first_column
        for i in range(length):
            out[i], out[index_count + i] = row, first_column + i
        out, row = out + length, row + 1
    return result


def _register_triangular(name: str, lower: bool) -> None:
    def extract_triangle(input: Tensor, diagonal: Index = 0, *, out: Tensor | None = None) -> Tensor:
        if input.ndim < 2:
            raise RuntimeError(f"input must have at least 2 dimensions, but got {input.ndim}")
        diagonal = min(max(diagonal, -input.sizes[input.ndim - 2]), input.sizes[input.ndim - 1])
        if out is None and not should_record_grad(input):
            return copy_triangle(input, diagonal, lower)
        return apply_triangular_mask((<object>input).contiguous() if out is None else input, diagonal, lower, out)

    def compute_indices(row: Integer, col: Integer, offset: Integer = 0, **options: Any) -> Tensor:
        row, col = operator.index(row), operator.index(col)
        if min(row, col) < 0:
            raise RuntimeError(f"row and col must be non-negative, but got {row} and {col}")
        offset = max(-row, min(operator.index(offset), col))
        cdef FactoryOptions factory_options = parse_factory_options(options)
        index_count = count_triangle_elements(row, col, offset + lower, lower)
        if factory_options.backend is _backend.cpu_backend:
            indices = list_triangle_indices(col, offset + lower, lower, index_count)
            return indices.new_tensor(indices, **options) if options else indices
        device = factory_options.backend.device  # computed there, since a graph cannot upload
        boundaries = arange(row, device=device).add_(offset + lower).clamp_(0, col)
        lengths = boundaries if lower else col - boundaries
        rows = lengths.repeat_interleave(output_size=index_count)
        columns = rows._arange_along_dim(0) - lengths.cumsum(0).sub_(boundaries if lower else col)[rows]
        return rows.new_tensor(stack([rows, columns]), **options)

    side = "below" if lower else "above"
    extract_triangle.__doc__ = (
        f"Keep the elements of each matrix on and {side} a diagonal, and set the others to zero.\n\n"
        "`diagonal` is 0 for the main diagonal, positive above it and negative below it."
    )
    compute_indices.__doc__ = f"Return the indices that `{name}` keeps in a `row` by `col` matrix, with shape [2, n]."
    op(name, in_place=True)(extract_triangle)
    op(f"{name}_indices", method=False, factory=True)(compute_indices)


_register_triangular("tril", True)
_register_triangular("triu", False)
