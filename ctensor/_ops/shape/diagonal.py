"""Operators on matrix diagonals, and block-diagonal matrices."""

import functools

from ctensor._core import Tensor
from ctensor._dtype import promote_types
from ctensor._ops.creation.factories import empty
from ctensor._ops.shape.split_stack import parse_tensor_list
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import op
from ctensor._shape import normalize_dim
from ctensor._typing import Number


@op()
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Create square matrices in `dim1` and `dim2` whose diagonal `offset` holds the last dimension of `input`."""
    shape, matrix_size = [*input.shape][:-1], input.size(-1) + abs(offset)
    ndim = input.ndim + 1
    for dim in sorted((normalize_dim(dim1, ndim), normalize_dim(dim2, ndim))):
        shape.insert(dim, matrix_size)
    result = input.new_zeros(shape)
    result.diagonal(offset, dim1, dim2).copy_(input)
    return result


@op(out=True)
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """Create a matrix with the vector `input` on a diagonal, or copy a diagonal of the matrix `input`.

    `diagonal` is 0 for the main diagonal, positive above it and negative below it.
    """
    if input.ndim not in (1, 2):
        raise RuntimeError(f"input must have 1 or 2 dimensions, but got {input.ndim}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@op()
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """Create a matrix with the flattened `input` on the diagonal `offset`."""
    return diag_embed(input.reshape(-1), offset)


@op(autocast={"cpu": "float32"})
def trace(input: Tensor) -> Tensor:
    """Return the sum of the main diagonal of a matrix."""
    if input.ndim != 2:
        raise RuntimeError(f"input must have 2 dimensions, but got {input.ndim}")
    return input.diagonal().sum()


@op(function=False)
def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Fill the main diagonal with `fill_value`. With `wrap`, the diagonal of a tall matrix repeats."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise RuntimeError(
            f"input must be a matrix or have equal sizes in all dimensions, but got shape {list(input.shape)}"
        )
    for block in input.split(input.shape[1] + 1) if wrap else [input]:
        functools.reduce(lambda view, _: view.diagonal(), range(input.ndim - 1), block).fill_(fill_value)
    return input


def _block_diag_backward(
    grad: Tensor, blocks: list[tuple[slice, slice]], needs_input_grad: tuple[bool, ...]
) -> tuple[Tensor | None, ...]:
    """Return the blocks of `grad`. The engine removes the leading dimensions of those for vectors and scalars."""
    return tuple(grad[block] if is_needed else None for block, is_needed in zip(blocks, needs_input_grad, strict=True))


_BLOCK_DIAG = Derivative("block_diag", "tensors blocks", backward=_block_diag_backward, inputs="*tensors")


@op(method=False)
def block_diag(*tensors: Tensor) -> Tensor:
    """Create a block-diagonal matrix from `tensors`. A vector is treated as one row."""
    if not tensors:
        return empty(1, 0)
    dtype, blocks, row_count, column_count = parse_tensor_list(tensors)[0].dtype, [], 0, 0
    for tensor in tensors:
        if tensor.ndim > 2:
            raise RuntimeError(f"tensors must have at most 2 dimensions, but got shape {list(tensor.shape)}")
        height, width = (1, 1, *tensor.shape)[-2:]
        blocks.append((slice(row_count, row_count + height), slice(column_count, column_count + width)))
        dtype, row_count, column_count = promote_types(dtype, tensor.dtype), row_count + height, column_count + width
    result = tensors[0].new_zeros(row_count, column_count, dtype=dtype)
    for tensor, block in zip(tensors, blocks, strict=True):
        result[block] = tensor.detach()
    return _BLOCK_DIAG.record(result, tensors, blocks)
