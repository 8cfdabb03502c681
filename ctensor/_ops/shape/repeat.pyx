"""Operators that flip, roll or repeat elements into a new tensor."""

from ctensor._core cimport Tensor
from ctensor._dtype cimport INTEGRAL
from ctensor._ops.shape.views cimport expand_tensor, narrow_tensor, reshape_tensor
from ctensor._runtime.differentiable_copy cimport clone_to_dtype
from ctensor._shape cimport (
    MAX_DIMS, DimMask, Geometry, Index, append_dim, as_list, dim_mask_contains, get_varargs_or_keyword, read_dims,
    read_int_list, wrap_dim,
)
from ctensor._typing cimport Dims, Integer, Shape

import operator

from ctensor._layout import contiguous_format
from ctensor._ops.shape.concatenate import cat
from ctensor._ops.validation import is_violated
from ctensor._runtime.registry import op
from ctensor._shape import normalize_dims, parse_int_list

cdef object FULL_SLICE = slice(None), REVERSED_SLICE = slice(None, None, -1)


@op()
def flip(input: Tensor, *positional_dims: Dims, dims: Dims | None = None) -> Tensor:
    """Return a copy with the order of elements reversed along `dims`."""
    cdef DimMask dim_mask = read_dims(get_varargs_or_keyword(positional_dims, dims, "dims"), input.ndim)
    key = tuple([REVERSED_SLICE if dim_mask_contains(dim_mask, d) else FULL_SLICE for d in range(input.ndim)])
    return clone_to_dtype(input[key], input.dtype)


cdef Tensor flip_dim(Tensor input, int dim):
    if input.ndim <= dim:
        raise RuntimeError(f"input must have at least {dim + 1} dimensions, but got {input.ndim}")
    return flip(input, dim)


@op()
def fliplr(input: Tensor) -> Tensor:
    """Return a copy with dimension 1 (the columns) reversed."""
    return flip_dim(input, 1)


@op()
def flipud(input: Tensor) -> Tensor:
    """Return a copy with dimension 0 (the rows) reversed."""
    return flip_dim(input, 0)


@op()
def roll(input: Tensor, shifts: Dims, dims: Dims | None = None) -> Tensor:
    """Return a copy shifted cyclically by `shifts` along `dims`. Without `dims`, shift the flattened tensor."""
    shift_list, dim_list = parse_int_list(shifts), () if dims is None else parse_int_list(dims)
    if not shift_list or len(shift_list) != max(len(dim_list), 1):
        raise RuntimeError(f"shifts must have one entry for each of dims={list(dim_list)}, but got {list(shift_list)}")
    if input.numel == 0:
        return input.clone()
    cdef Tensor result = input if dim_list else input.reshape(-1)
    for shift, dim in zip(shift_list, dim_list or (0,)):
        size, dim = result.size(dim), wrap_dim(dim, result.ndim)
        shift %= size
        tail, head = narrow_tensor(result, dim, size - shift, shift), narrow_tensor(result, dim, 0, size - shift)
        result = cat([tail, head], dim)
    return result if dim_list else result.view(input.shape)


@op()
def rot90(input: Tensor, k: Integer = 1, dims: Dims = (0, 1)) -> Tensor:
    """Return a copy rotated by `k` times 90 degrees, from the first of `dims` toward the second."""
    plane = parse_int_list(dims)
    if len(plane) != 2 or input.ndim < 2 or len(normalize_dims(plane, input.ndim)) != 2:
        raise RuntimeError(f"dims must be two of the {input.ndim} dimensions of input, but got {list(plane)}")
    if k % 4 == 0:
        return clone_to_dtype(input, input.dtype, contiguous_format)
    flipped_input = flip(input, [plane[1:], plane, plane[:1]][k % 4 - 1])
    return flipped_input.transpose(*plane) if k % 2 else flipped_input


cdef int append_expanded_dim(Geometry* input_geometry, Index size, Geometry* expanded_geometry,
                             Index expanded_size) except -1:
    """Append a dimension to both geometries, unless its expanded size is 1, to stay within MAX_DIMS."""
    if expanded_size != 1:
        append_dim(input_geometry, size, 0)
        append_dim(expanded_geometry, expanded_size, 0)
    return 0


cdef Tensor repeat_tensor(Tensor input, int ndim, const Index* counts, bint interleave):
    """Repeat each slice if `interleave`, else the whole dimension. `ndim` may add leading dimensions."""
    cdef Geometry input_geometry, expanded_geometry, result_geometry
    cdef Index size
    cdef int d
    input_geometry.ndim, expanded_geometry.ndim, result_geometry.ndim = 0, 0, ndim
    for d in range(ndim):
        size = input.sizes[d - ndim + input.ndim] if d >= ndim - input.ndim else 1
        result_geometry.sizes[d] = size * counts[d]
        if interleave:
            append_expanded_dim(&input_geometry, size, &expanded_geometry, size)
            append_expanded_dim(&input_geometry, 1, &expanded_geometry, counts[d])
        else:
            append_expanded_dim(&input_geometry, 1, &expanded_geometry, counts[d])
            append_expanded_dim(&input_geometry, size, &expanded_geometry, size)
    expanded_input = expand_tensor(reshape_tensor(input, &input_geometry, True), &expanded_geometry)
    return reshape_tensor(clone_to_dtype(expanded_input, input.dtype, contiguous_format), &result_geometry, False)


@op(function=False)
def repeat(input: Tensor, *sizes: Shape, repeats: Shape | None = None) -> Tensor:
    """Tile the tensor `repeats[d]` times along each dimension `d`. Extra counts add leading dimensions."""
    cdef Index counts[MAX_DIMS]
    cdef int ndim = read_int_list(get_varargs_or_keyword(sizes, repeats, "repeats"), counts)
    if ndim < input.ndim or any([count < 0 for count in counts[:ndim]]):
        raise RuntimeError(
            f"repeats must have at least {input.ndim} non-negative counts, but got {as_list(ndim, counts)}"
        )
    return repeat_tensor(input, ndim, counts, False)


@op()
def tile(input: Tensor, *counts: Shape, dims: Shape | None = None) -> Tensor:
    """Tile `input` `dims[d]` times along each dimension `d`. Missing leading counts are 1."""
    repeats = parse_int_list(get_varargs_or_keyword(counts, dims, "dims"))
    return repeat(input, (1,) * (input.ndim - len(repeats)) + repeats)


cdef Tensor compute_repeat_indices(Tensor repeats, object output_size):
    """Return each index `i` repeated `repeats[i]` times, as a cumulative count of the runs that have ended."""
    cdef bint defers_errors = repeats.is_cuda and repeats.numel and output_size is not None and output_size >= 0
    if repeats.ndim != 1 or repeats.dtype.category != INTEGRAL or (not defers_errors and is_violated(repeats >= 0)):
        raise RuntimeError(f"repeats must be a vector of non-negative integers, but got {repeats}")
    if repeats.is_meta and output_size is not None:
        return repeats.new_empty(output_size, dtype=int)
    run_ends = repeats.long().cumsum(0)
    if defers_errors:  # whatever `repeats` holds, the result counts too few runs to be out of bounds
        is_valid = (run_ends.minimum(repeats.long()) >= 0) & (run_ends[-1] == output_size)
        is_valid._defer_check("repeat_interleave", "repeats must be non-negative and sum to output_size")
        return run_ends[:-1]._bincount(0, output_size).cumsum(0)
    if (run_ends < 0).any():
        raise RuntimeError("the sum of repeats overflows 64 bits")
    return run_ends._bincount(0, int(run_ends[-1]) if len(run_ends) else 0).cumsum(0)


cdef Tensor repeat_interleave_dim(Tensor input, object repeats, int dim, object output_size):
    cdef Index counts[MAX_DIMS]
    cdef int d
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1 or (<Tensor>repeats).dtype.category != INTEGRAL:
            raise RuntimeError(
                f"repeats must be integers in a vector, but got {repeats.dtype} of shape {list(repeats.shape)}"
            )
        if (<Tensor>repeats).numel == 1 and repeats.is_cuda and output_size is not None:
            return input.index_select(dim, compute_repeat_indices(repeats.expand(input.sizes[dim]), output_size))
        if (<Tensor>repeats).numel != 1:
            if (<Tensor>repeats).numel != input.sizes[dim]:
                raise RuntimeError(
                    f"repeats must have 1 or {input.sizes[dim]} elements, but got shape {list(repeats.shape)}"
                )
            return input.index_select(dim, compute_repeat_indices(repeats, output_size))
        repeats = repeats.item()
    for d in range(input.ndim):
        counts[d] = operator.index(repeats) if d == dim else 1
    if counts[dim] < 0:
        raise RuntimeError(f"repeats must not be negative, but got {repeats}")
    return repeat_tensor(input, input.ndim, counts, True)


@op()
def repeat_interleave(input: Tensor | None = None, repeats: Integer | Tensor | None = None, dim: Integer | None = None,
                      *, output_size: Integer | None = None) -> Tensor:
    """Repeat each slice along `dim`, or each element of the flattened tensor, `repeats` times consecutively.

    `repeats` is one count, or a vector with a count for each slice. Given only a tensor of counts, return each index
    `i` repeated `counts[i]` times. `output_size`, if given, must equal the sum of the counts.
    """
    cdef Tensor result
    cdef int wrapped_dim = 0
    if input is None or repeats is None:
        counts = repeats if input is None else input
        if not isinstance(counts, Tensor) or dim is not None:
            raise TypeError("the arguments must be input and repeats, or only a tensor of repeats without dim")
        result = compute_repeat_indices(counts, output_size).to(counts.dtype)
    else:
        wrapped_dim = 0 if dim is None else wrap_dim(dim, input.ndim)
        source = input.reshape(-1) if dim is None or not input.ndim else input
        result = repeat_interleave_dim(source, repeats, wrapped_dim, output_size)
    if output_size is not None and output_size != result.sizes[wrapped_dim]:
        raise RuntimeError(
            f"output_size must be {result.sizes[wrapped_dim]}, the sum of repeats, but got {output_size}"
        )
    return result
