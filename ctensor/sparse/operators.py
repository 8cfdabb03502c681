"""Sparse implementations of the dense operators, except for the matrix products."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType, can_cast, promote_types
from ctensor._layout import preserve_format
from ctensor._ops.pointwise.composite import is_reduced_float, upcast_reduced_float
from ctensor._ops.shape.concatenate import cat
from ctensor._ops.tensor.conversion import convert_like
from ctensor._options import TensorOptions
from ctensor._runtime.registry import functions
from ctensor._shape import normalize_dim, normalize_dims
from ctensor._typing import Dims, MemoryFormat, Number, Operand
from ctensor.sparse.entries import get_entries, replace_entries
from ctensor.sparse.parts import (
    build_sparse,
    check_same_shape_and_device,
    check_sparse_dims,
    ensure_tensor,
    gather_values,
    make_entry_index,
    match_entries,
    unpack_for_dtype,
    unpack_sparse,
)
from ctensor.sparse.pattern import Pattern

_result_type = functions["result_type"]


def is_sparse(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_sparse


# Copies


def _check_memory_format(memory_format: MemoryFormat | None) -> None:
    if memory_format not in (None, preserve_format):
        raise RuntimeError(f"memory_format must be preserve_format for a sparse tensor, but got {memory_format}")


def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    _check_memory_format(memory_format)
    pattern, values = unpack_sparse(input)
    return build_sparse(pattern, values.clone())


def convert_sparse(convert_function: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `convert_function`, a device or dtype conversion such as `to` or `float`, to a sparse tensor."""
    _check_memory_format(kwargs.get("memory_format"))
    options = {}
    if args and isinstance(args[0], TensorOptions):
        options = args[0].keywords()
        args = options.get("device"), options.get("dtype"), *args[1:]
    empty_values = get_entries(input)[1].new_empty(0)
    if (converted_empty_values := convert_function(empty_values, *args, **kwargs)) is not empty_values:
        pattern, values = unpack_for_dtype(input, converted_empty_values.dtype)
        input = build_sparse(pattern.to(converted_empty_values.device), convert_function(values, *args, **kwargs))
    return convert_like(input, options.get("layout"), options.get("requires_grad"))


def write_inplace_result(target: Tensor, result: Tensor) -> Tensor:
    """Write the `result` of an in-place operator to `target`."""
    if target.is_sparse != result.is_sparse:
        raise RuntimeError(f"a result with the layout {result.layout} cannot be written to one with {target.layout}")
    if not can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target.dtype}")
    check_same_shape_and_device(target, result)
    return replace_entries(target, result.to(target.dtype)) if target.is_sparse else target.copy_(result)


def zero_(input: Tensor) -> Tensor:
    pattern, values = unpack_sparse(input)
    return replace_entries(
        input, build_sparse(Pattern(pattern.indices[:, :0].clone(), pattern.sizes), values[:0].clone())
    )


def copy_(input: Tensor, other: Operand, non_blocking: bool = False) -> Tensor:
    if not (isinstance(other, Tensor) and input.is_sparse and other.is_sparse):
        raise NotImplementedError("cannot copy between the strided and sparse_coo layouts; convert the source first")
    return write_inplace_result(input, other.to(input.device, input.dtype, non_blocking=non_blocking, copy=True))


# Arithmetic


def map_values(function: Callable[..., Tensor], is_linear: bool, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Apply `function`, which must map zero to zero, to the values."""
    pattern, values = unpack_sparse(input, coalesced=not is_linear)
    result = function(values, *args, **kwargs)
    return input if result is values else build_sparse(pattern, result)


def pow_op(input: Operand, exponent: Operand) -> Tensor:
    if not (isinstance(input, Tensor) and isinstance(exponent, Real) and float(exponent) > 0):
        raise NotImplementedError("the sparse_coo layout supports only powers with a positive number as the exponent")
    return map_values(Tensor.pow, False, input, exponent)


def add_to_dense(combine: Callable[..., Tensor], dense: Tensor, sparse: Tensor, *, alpha: Number = 1) -> Tensor:
    """Add or subtract `sparse` in place, writing only to the indices of its entries."""
    check_same_shape_and_device(dense, sparse)
    if not can_cast(dtype := promote_types(dense.dtype, sparse.dtype), dense.dtype):
        raise RuntimeError(f"result type {dtype} can't be cast to the desired output type {dense.dtype}")
    pattern, values = unpack_for_dtype(sparse, dtype)
    terms = combine(upcast_reduced_float(dense.new_zeros(1)), values, alpha=alpha)
    view, index = make_entry_index(dense, pattern)
    view.index_put_(index, terms, accumulate=True)
    return dense


def add_or_sub(combine: Callable[..., Tensor], input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """Apply `combine`, which is `add` or `sub`. The result is sparse if both operands are."""
    if not (hasattr(input, "__len__") and hasattr(other, "__len__")):
        raise NotImplementedError("a number cannot be added to the sparse_coo layout; use to_dense()")
    left, right = ensure_tensor(input), ensure_tensor(other)
    check_same_shape_and_device(left, right)
    dtype = promote_types(left.dtype, right.dtype)
    if not right.is_sparse:
        return combine(left.to_dense(), right, alpha=alpha)
    if not left.is_sparse:
        combine(left.new_zeros(()), get_entries(right)[1].new_zeros(()), alpha=alpha)  # validates dtypes and alpha
        return add_to_dense(combine, left.to(dtype, copy=True), right, alpha=alpha)
    (left_pattern, left_values), (right_pattern, right_values) = (
        unpack_for_dtype(left, dtype),
        unpack_for_dtype(right, dtype),
    )
    if left_pattern is right_pattern:
        return build_sparse(left_pattern, combine(left_values, right_values, alpha=alpha))
    check_sparse_dims(left_pattern, right_pattern)
    union_pattern = Pattern(cat([left_pattern.indices, right_pattern.indices], 1), left_pattern.sizes)
    terms = combine(upcast_reduced_float(left_values.new_zeros(1)), right_values, alpha=alpha)
    pattern, values = unpack_sparse(build_sparse(union_pattern, cat([left_values, terms])), coalesced=True)
    return build_sparse(pattern, values.to(dtype))


def _is_scalar(operand: Operand) -> bool:
    return not is_sparse(operand) and getattr(operand, "ndim", 0) == 0


def mul(input: Any, other: Any) -> Tensor:
    """Return the sparse product. As in PyTorch and SciPy, an unspecified element times infinity or NaN is zero."""
    sparse, multiplier = (input, other) if is_sparse(input) else (other, input)
    dtype = _result_type(sparse, multiplier)
    pattern, values = unpack_for_dtype(sparse, dtype)
    if _is_scalar(multiplier):
        return build_sparse(pattern, values.to(dtype) * multiplier)
    multiplier = ensure_tensor(multiplier)
    if not multiplier.is_sparse and functions["broadcast_shapes"](multiplier.shape, sparse.shape) == sparse.shape:
        multiplier = multiplier.expand(sparse.shape)
    check_same_shape_and_device(sparse, multiplier)
    if not multiplier.is_sparse:
        return build_sparse(pattern, values * gather_values(multiplier, pattern))
    (pattern, values), (multiplier_pattern, multiplier_values) = (
        unpack_sparse(sparse, coalesced=True),
        unpack_sparse(multiplier, coalesced=True),
    )
    matched_indices, multiplier_indices = match_entries(multiplier_pattern, pattern)
    return build_sparse(
        Pattern(pattern.indices.index_select(1, matched_indices), pattern.sizes, True),
        values[matched_indices] * multiplier_values[multiplier_indices],
    )


def div(input: Any, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if not _is_scalar(other):
        raise NotImplementedError("the sparse_coo layout can be divided only by a number, and cannot be a divisor")
    is_linear = rounding_mode is None and input.dtype.kind in "fc"
    return map_values(Tensor.div, is_linear, input, other, rounding_mode=rounding_mode)


# Dimensions


def permute(input: Tensor, *order: Dims, dims: Dims | None = None) -> Tensor:
    pattern, values = unpack_sparse(input)
    # Permuting a dense tensor of shape (0, 1, ...) validates the arguments, and its new shape is the permutation.
    permutation = values.new_empty(range(input.ndim)).permute(*order, dims=dims).shape
    sparse_dim = len(pattern.sizes)
    if any(dim >= sparse_dim for dim in permutation[:sparse_dim]):
        raise RuntimeError("a sparse and a dense dimension cannot be swapped")
    return build_sparse(
        pattern.select_dims(permutation[:sparse_dim]),
        values.permute(0, *[dim - sparse_dim + 1 for dim in permutation[sparse_dim:]]).clone(),
    )


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    dim0, dim1 = normalize_dim(dim0, input.ndim), normalize_dim(dim1, input.ndim)
    return permute(input, [{dim0: dim1, dim1: dim0}.get(dim, dim) for dim in range(input.ndim)])


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"input must have at most 2 dimensions, but got {input.ndim}")
    return transpose(input, 0, -1)


def sum_op(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """Sum over `dim`. The result is dense if no sparse dimension remains."""
    dtype = get_entries(input)[1].new_empty(0).sum(dtype=dtype).dtype
    if is_reduced_float(dtype):  # dense dimensions and repeated entries are summed in separate steps
        return sum_op(input.to(dtype).float(), dim, keepdim).to(dtype)
    pattern, values = unpack_for_dtype(input, dtype)
    dims, sparse_dim = normalize_dims(() if dim is None else dim, input.ndim) or range(input.ndim), len(pattern.sizes)
    value_dims = [d - sparse_dim + 1 for d in dims if d >= sparse_dim]
    values = values.sum(value_dims, keepdim, dtype=dtype) if value_dims else values.to(dtype, copy=True)
    if not (kept_dims := [d for d in range(sparse_dim) if d not in dims]):
        return values.sum(0, dtype=dtype)[(None,) * (sparse_dim if keepdim else 0)]
    if not keepdim:
        return build_sparse(pattern.select_dims(kept_dims), values).coalesce()
    indices = pattern.indices.clone()
    indices[[d for d in dims if d < sparse_dim]] = 0
    return build_sparse(
        Pattern(indices, [1 if d in dims else pattern.sizes[d] for d in range(sparse_dim)]), values
    ).coalesce()
