"""The scatter and index_* families, composed from `gather`, `_scatter_` and indexing."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import get_dtype_by_name, promote_types
from ctensor._layout import contiguous_format
from ctensor._ops.chunking import CHUNK_SIZE, should_split
from ctensor._ops.creation.ranges import arange
from ctensor._ops.indexing.advanced import find_distinct_offsets
from ctensor._ops.indexing.gather_scatter import convert_index_to_long, expand_slice_index
from ctensor._ops.pointwise.composite import is_reduced_float
from ctensor._ops.pointwise.primitives import parse_scale_factor
from ctensor._runtime.autograd_graph import Derivative, is_grad_enabled
from ctensor._runtime.registry import op
from ctensor._shape import broadcast_sizes, normalize_dim
from ctensor._typing import Number, Operand

_INT64 = get_dtype_by_name("int64")
_MAX_ELEMENTS_PER_UPDATE = 32  # beyond this, an in-place reduction sorts the index instead of copying the target
_AUTOCAST_POLICIES = {"index_copy": {"cpu": "promote"}, "scatter_add": {"cuda": "promote"}}


def _can_scatter_by_rows(input: Tensor, dim: Any = None, index: Any = None, src: Any = None, *others: Any) -> bool:
    """Return whether a large scatter without gradients has a row of `index` and `src` for each row of `input`."""
    return (
        should_split(input)
        and type(input) is type(index) is type(src) is Tensor
        and type(dim) is int
        and dim % input.ndim != 0
        and input.shape[:1] == index.shape[:1] == src.shape[:1]
        and not (others or input.requires_grad or src.requires_grad)
    )


def _scatter_by_rows(scatter: Callable[..., Tensor], input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Copy and update a few rows at a time, so that they and their checked indices stay in the cache."""
    result, row_count = input.new_empty(input.shape), max(2 * CHUNK_SIZE * len(input) // input.numel(), 1)
    for start in range(0, len(input), row_count):
        rows = slice(start, start + row_count)
        scatter(result[rows].copy_(input[rows]), dim, index[rows], src[rows])
    return result


def _register_with_out_of_place(inplace_function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Register an in-place method, and its out-of-place variant under the name without the underscore."""
    # PyTorch's index_fill preserves the strides, and the others return contiguous tensors.
    memory_format = None if inplace_function.__name__ == "index_fill_" else contiguous_format
    is_scatter = inplace_function.__name__ in ("scatter_", "scatter_add_")

    @functools.wraps(inplace_function)
    def call_out_of_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if is_scatter and not kwargs and _can_scatter_by_rows(input, *args):
            with contextlib.suppress(RuntimeError):  # the call below raises it again, with the whole shapes
                return _scatter_by_rows(inplace_function, input, *args)
        return inplace_function(input.clone(memory_format=memory_format), *args, **kwargs)

    inplace_doc = inplace_function.__doc__ or ""
    call_out_of_place.__doc__ = f"Copy `input`, then {inplace_doc[:1].lower()}{inplace_doc[1:]}"
    name = inplace_function.__name__.removesuffix("_")
    op(name, out=True, autocast=_AUTOCAST_POLICIES.get(name))(call_out_of_place)
    return op(function=False)(inplace_function)


@_register_with_out_of_place
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Write `src`, or the scalar `value`, at `index` along `dim`.

    For a matrix and `dim=1`, `input[i][index[i][j]] = src[i][j]`. With `reduce` set to "add" or "multiply", combine
    with the existing element instead.
    """
    reductions = {None: None, "add": "sum", "multiply": "prod"}
    if reduce not in reductions:
        raise RuntimeError(f"reduce must be 'add' or 'multiply', but got {reduce!r}")
    src_or_value = src if value is None else value
    if src_or_value is None or (src is not None and value is not None):
        raise TypeError("exactly one of src and value must be given")
    source = src_or_value if isinstance(src_or_value, Tensor) else input.new_full((), src_or_value).expand(index.shape)
    return input._scatter_(dim, index, source, reductions[reduce])


@_register_with_out_of_place
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add `src` at `index` along `dim`, once for each occurrence of an index."""
    return input._scatter_(dim, index, src, "sum")


def _count_updates(like: Tensor, dim: int, index: Tensor, mask: Tensor | None = None) -> Tensor:
    """Count the entries of `index`, or only those where `mask` is true, that refer to each element of `like`."""
    ones = index.new_ones((), dtype=_INT64).expand(index.shape) if mask is None else mask.long()
    return like.new_zeros(like.shape, dtype=_INT64)._scatter_(dim, index, ones, "sum")


def _find_ties(input: Tensor, dim: int, index: Tensor, src: Tensor, result: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return masks of the `input` and `src` elements that equal the result, and the tie count of each result."""
    input_matches, src_matches = input == result, src == result.gather(dim, index)
    return input_matches, src_matches, (_count_updates(input, dim, index, src_matches) + input_matches).clamp_(min=1)


def _scatter_extremum_input_backward(
    grad: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor, result: Tensor
) -> Tensor:
    input_matches, _, tie_counts = _find_ties(input, dim, index, src, result)
    return (grad / tie_counts).where(input_matches, 0)


def _scatter_extremum_src_backward(
    grad: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor, result: Tensor
) -> Tensor:
    _, src_matches, tie_counts = _find_ties(input, dim, index, src, result)
    return (grad / tie_counts).gather(dim, index).where(src_matches, 0)


def _scatter_prod_src_backward(grad: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Compute the product of the other factors, handling zeros separately as the gradient of `prod` does."""
    dtype = promote_types(src.dtype, get_dtype_by_name("float64"))  # the whole product may be out of float32's range
    grad, input, src = grad.to(dtype), input.to(dtype), src.to(dtype)
    is_zero = src == 0
    nonzero_factors, zero_factors = src.masked_fill(is_zero, 1), src.where(is_zero, 0)
    other_zero_counts = _count_updates(input, dim, index, is_zero).gather(dim, index) - is_zero.long()
    other_zero_sum = (
        input.new_zeros(input.shape).scatter_add(dim, index, zero_factors).gather(dim, index) - zero_factors
    )
    total_product = _scatter_prod_or_extremum(grad * input, dim, index, nonzero_factors, "prod").gather(dim, index)
    return total_product / nonzero_factors * other_zero_sum.where(other_zero_counts == 1, other_zero_counts == 0)


_ARGUMENTS = "input dim index src"
_EXTREMUM = Derivative(
    "scatter_reduce",
    _ARGUMENTS,
    frozen="input",
    input=_scatter_extremum_input_backward,
    src=_scatter_extremum_src_backward,
)
_PRODUCT = Derivative(
    "scatter_reduce",
    _ARGUMENTS,
    True,
    frozen="input",
    input=lambda grad, dim, index, src: _scatter_prod_or_extremum(grad, dim, index, src, "prod"),
    src=_scatter_prod_src_backward,
)


def _scatter_prod_or_extremum(input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str) -> Tensor:
    result = input.detach().clone(memory_format=contiguous_format)._scatter_(dim, index, src.detach(), reduce)
    if index.numel() == 0:
        return input.clone(memory_format=contiguous_format)
    if not (input.requires_grad or src.requires_grad):
        return result
    src = src.reshape(src.shape or 1)[tuple(map(slice, index.shape or (1,)))].reshape(index.shape)
    return (_PRODUCT if reduce == "prod" else _EXTREMUM).record(result, input, dim, index, src)


@op(out=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Reduce `src` into a copy of `input` at `index` along `dim`.

    `reduce` is "sum", "prod", "mean", "amax" or "amin". If `include_self` is false, the indexed elements of `input`
    are excluded from the reduction.
    """
    if is_reduced_float(input.dtype) and src.dtype is input.dtype:
        return scatter_reduce(input.float(), dim, index, src.float(), reduce, include_self=include_self).to(input.dtype)
    min_value, max_value = input.dtype.get_value_bounds()
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    identities = {"sum": 0, "mean": 0, "prod": 1, "amax": min_value, "amin": max_value}
    if reduce == "mean" and input.dtype.kind == "b":
        raise NotImplementedError(f"reduce='mean' is not defined for {input.dtype}")
    if reduce not in identities:
        raise RuntimeError(f"reduce must be one of {list(identities)}, but got {reduce!r}")
    initial_values = input if include_self else input.scatter(dim, index, identities[reduce])
    if reduce not in ("sum", "mean"):
        return _scatter_prod_or_extremum(initial_values, dim, index, src, reduce)
    sums = initial_values.scatter_add(dim, index, src)
    if reduce == "sum":
        return sums
    update_counts = (_count_updates(input, dim, index) + include_self).clamp_(min=1)
    if sums.dtype.name == "uint64":  # no dtype holds both it and int64
        update_counts = update_counts.to(sums.dtype)
    return (sums / update_counts if sums.dtype.kind in "fc" else sums // update_counts).to(sums.dtype)


def _scatter_reduce_indexed_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Tensor:
    """Run `scatter_reduce` on a vector of only the indexed elements, and write them back."""
    selected_values, row_shape = input.gather(dim, index), list(index.shape)
    row_shape[dim] = 1
    row_count = math.prod(row_shape)
    row_ids = arange(row_count, device=input.device).view(row_shape)
    keys, inverse_indices = find_distinct_offsets(row_ids.add(index.long(), alpha=row_count))
    distinct_values = selected_values.new_zeros(len(keys)).index_put_((inverse_indices,), selected_values)
    updates = src[tuple(map(slice, index.shape))].reshape(-1)
    reduced_values = scatter_reduce(
        distinct_values, 0, inverse_indices.reshape(-1), updates, reduce, include_self=include_self
    )
    return input._scatter_(dim, index, reduced_values[inverse_indices])


@op(function=False)
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Apply `scatter_reduce` in place."""
    original_input = input
    if is_grad_enabled() and (input.requires_grad or src.requires_grad):
        original_input = input.clone()  # the gradient saves the values that are about to be overwritten
        src = original_input if src is input else src
    elif 0 < index.numel() * _MAX_ELEMENTS_PER_UPDATE < input.numel() and _is_index_within_src(index, src):
        return _scatter_reduce_indexed_(input, dim, index, src, reduce, include_self)
    return input.copy_(scatter_reduce(original_input, dim, index, src, reduce, include_self=include_self))


def _is_index_within_src(index: Tensor, src: Tensor) -> bool:
    return 0 < index.ndim == src.ndim and all(map(operator.le, index.shape, src.shape))


def _call_with_index_errors(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Call a scatter, but raise IndexError for an out-of-bounds index, as some of PyTorch's index_* operators do."""
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        if isinstance(error.__context__, IndexError):
            raise error.__context__ from None
        raise


@_register_with_out_of_place
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """Add `alpha` times slice `i` of `source` to slice `index[i]` along `dim`."""
    scale = None if alpha == 1 else parse_scale_factor("alpha", alpha, source.dtype, True)
    return input._scatter_(*expand_slice_index(input, dim, index, source), "sum", scale)


@_register_with_out_of_place
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Write slice `i` of `source` to slice `index[i]` along `dim`."""
    return _call_with_index_errors(input._scatter_, *expand_slice_index(input, dim, index, source, IndexError))


def _reduce_slices(
    scatter: Callable[..., Tensor],
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool,
) -> Tensor:
    if reduce not in (choices := ("prod", "mean", "amax", "amin")):
        raise RuntimeError(f"reduce must be one of {choices}, but got {reduce!r}; index_add() sums")
    scatter_arguments = expand_slice_index(input, dim, index, source)
    return _call_with_index_errors(scatter, input, *scatter_arguments, reduce, include_self=include_self)


@op(out=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Reduce slice `i` of `source` into slice `index[i]` along `dim` of a copy of `input`.

    `reduce` is "prod", "mean", "amax" or "amin". See `scatter_reduce` for `include_self`.
    """
    return _reduce_slices(scatter_reduce, input, dim, index, source, reduce, include_self)


@op(function=False)
def index_reduce_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Apply `index_reduce` in place."""
    return _reduce_slices(scatter_reduce_, input, dim, index, source, reduce, include_self)


@_register_with_out_of_place
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Fill the slices at `index` along `dim` with `value`."""
    if isinstance(value, list | tuple):
        raise TypeError(f"value must be a number or a 0-d tensor, but got {type(value).__name__}")
    if index.dtype.kind not in "ui":
        raise IndexError(f"index must have an integer dtype, but got {index.dtype}")
    if index.ndim > 1 or getattr(value, "shape", ()) != ():
        raise RuntimeError(
            f"index must be a vector and value a scalar, but got index shape {list(index.shape)} and value {value}"
        )
    target, leading_dims = input if input.ndim else input[None], [None] * normalize_dim(dim, input.ndim)
    flat_indices = index.long().reshape(-1)
    if isinstance(value, Tensor) and value.requires_grad and not input.is_meta:
        # A repeated index must contribute one gradient.
        selected_mask = flat_indices.new_zeros(target.shape[dim], dtype=bool).index_put_((flat_indices,), True)
        flat_indices = selected_mask.nonzero().reshape(-1)
    target.index_put_((*leading_dims, flat_indices), value)
    return input


@op(function=False)
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Replace the elements where `mask` is true with consecutive elements of `source`."""
    if mask.dtype.kind != "b" or source.dtype is not input.dtype:
        raise RuntimeError(f"mask must be bool and source {input.dtype}, but got {mask.dtype} and {source.dtype}")
    mask = mask.expand(input.shape)
    if input.is_meta:  # the number of selected elements is unknown, so only record the autograd history
        return input.copy_(source.sum().where(mask, input))
    if input.is_cuda and input.device == mask.device == source.device:
        return input._scatter_masked_(mask, source)
    if (selected_count := int(mask.sum())) > source.numel():
        raise RuntimeError(
            f"source must have at least the {selected_count} elements that mask selects, but got {source.numel()}"
        )
    return input.index_put_((mask,), source.reshape(-1)[:selected_count])


@op()
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Return a copy of `input`, broadcast with `mask`, with `masked_scatter_` applied."""
    expanded_input = input.expand(broadcast_sizes([input.shape, mask.shape]))
    return masked_scatter_(expanded_input.clone(memory_format=contiguous_format), mask, source)


@op(out=True)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Gather `input` at `indices` along `dim`, broadcasting the other dimensions.

    Indices may be negative. If `dim` is None, both tensors are flattened.
    """
    if dim is None:
        input, indices, dim = input.reshape(-1), indices.reshape(-1), 0
    if input.ndim != indices.ndim:
        raise RuntimeError(
            f"indices must have {input.ndim} dimensions, as input does, but got shape {list(indices.shape)}"
        )
    dim, indices = normalize_dim(dim, input.ndim), convert_index_to_long(indices)
    indices = indices.add(indices < 0, alpha=input.shape[dim] if input.ndim else 1)

    def expand_except_dim(tensor: Tensor, other: Tensor) -> Tensor:
        return tensor.expand([other.shape[d] if d != dim and size == 1 else -1 for d, size in enumerate(tensor.shape)])

    return expand_except_dim(input, indices).gather(dim, expand_except_dim(indices, input))
