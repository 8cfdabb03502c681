"""Operators that extract or replace a slice or a set of elements. Loaded on first use."""

from ctensor._core import Tensor
from ctensor._layout import contiguous_format
from ctensor._ops.indexing.gather_scatter import compute_coordinates
from ctensor._runtime.registry import op
from ctensor._shape import normalize_dim, parse_int_list
from ctensor._typing import Shape


@op()
def split_with_sizes(input: Tensor, split_sizes: Shape, dim: int = 0) -> tuple[Tensor, ...]:
    """Split `input` along `dim` into views with the sizes `split_sizes`."""
    return input.split(parse_int_list(split_sizes), dim)


@op(out=True)
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return a contiguous copy of `input.narrow(dim, start, length)`."""
    return input.narrow(dim, start, length).clone(memory_format=contiguous_format)


def _copy_same_shape(view: Tensor, src: Tensor) -> None:
    if view.shape != src.shape:
        raise RuntimeError(f"src must have shape {list(view.shape)}, but got {list(src.shape)}")
    view.copy_(src)


@op()
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """Return a copy of `input` in which `select(dim, index)` is replaced with `src`."""
    _copy_same_shape((result := input.clone()).select(dim, index), src)
    return result


@op(out=True)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """Return a copy of `input` in which the slice `start:end:step` along `dim` is replaced with `src`."""
    _copy_same_shape(
        (result := input.clone())[(*[slice(None)] * normalize_dim(dim, input.ndim), slice(start, end, step))], src
    )
    return result


@op()
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a copy of `input` in which `diagonal(offset, dim1, dim2)` is replaced with `src`."""
    _copy_same_shape((result := input.clone()).diagonal(offset, dim1, dim2), src)
    return result


@op(function=False)
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Write `source` at the flat indices `index`, or with `accumulate` add it there."""
    if source.dtype is not input.dtype:
        raise RuntimeError(f"source must have dtype {input.dtype}, but got {source.dtype}")
    if index.numel() != source.numel():
        raise IndexError(f"source must have {index.numel()} elements, as index does, but got {source.numel()}")
    target = input.view(-1) if input.is_contiguous() else input
    target.index_put_(compute_coordinates(target, index), source.reshape(-1), accumulate)
    return input


@op()
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Return a copy of `input` with `source` written, or with `accumulate` added, at the flat indices `index`."""
    return put_(input.clone(), index, source, accumulate)


@op(out=True)
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """Return the first `size` rows of `nonzero(input)`. If there are fewer, the others hold `fill_value`."""
    if size < 0:
        raise RuntimeError(f"size must be non-negative, but got {size}")
    if input.is_cuda:
        return input._find_coordinates(False, size, fill_value)
    result = input.new_full((size, input.ndim), fill_value, dtype=int)
    if not input.is_meta:
        indices = input.nonzero()[:size]
        result[: len(indices)] = indices
    return result


@op()
def unsafe_chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Return `chunk(input, chunks, dim)`. Unlike in PyTorch, autograd tracks writes to the views."""
    return input.chunk(chunks, dim)


@op()
def unsafe_split(input: Tensor, split_size: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Return `split(input, split_size, dim)`. Unlike in PyTorch, autograd tracks writes to the views."""
    return input.split(split_size, dim)
