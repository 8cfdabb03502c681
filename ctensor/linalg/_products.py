"""The matrix and vector products of `ctensor.linalg`."""

import functools
import operator
from collections.abc import Sequence

from ctensor._core import Tensor
from ctensor._layout import contiguous_format
from ctensor._ops.matmul.einsum import check_same_dtype
from ctensor._ops.pointwise.composite import freeze_operand, is_reduced_float, upcast_reduced_float
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import register_namespace_op
from ctensor._shape import Size
from ctensor.linalg._matrices import check_matrices, linalg_op, make_identity_like
from ctensor.linalg._solvers import inv

_Splits = dict[tuple[int, int], int]  # (start, end) of a subchain -> the index at which to split it

_MATRIX_POWER_ZERO = Derivative("linalg_matrix_power", "input", input=lambda grad: grad.new_zeros(grad.shape))


@register_namespace_op("linalg", autocast="lower_precision")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Return the matrix product, as `ctensor.matmul` does."""
    return input.matmul(other)


@linalg_op
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """Return the cross products of the 3-element vectors along `dim`."""
    return input.cross(other, dim)


@register_namespace_op("linalg", out=False)
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return a view of the diagonal `offset` of the matrices in `dim1` and `dim2`."""
    return A.diagonal(offset, dim1, dim2)


@register_namespace_op("linalg", autocast="lower_precision")
def vecdot(input: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Return the dot products along `dim`, after broadcasting, with `input` conjugated."""
    check_same_dtype(input, y)
    if input.dtype.kind not in "fc":
        raise RuntimeError(f"input must have a floating-point or complex dtype, but got {input.dtype}")
    return (upcast_reduced_float(input).conj() * y).sum(dim).to(input.dtype)


@register_namespace_op("linalg", autocast="composite")
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Raise each square matrix to the integer power `n`, by repeated squaring."""
    check_matrices(input, True)
    if operator.index(n) == 0:
        return _MATRIX_POWER_ZERO.record(make_identity_like(input).expand(input.shape).clone(), input)
    if n == 1:
        return input.clone(memory_format=contiguous_format)
    result = base = upcast_reduced_float(freeze_operand(input)) if n > 0 else inv(input)
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.to(input.dtype) if is_reduced_float(input.dtype) else result  # autocast may lower the products


@register_namespace_op("linalg", autocast="lower_precision")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """Multiply a chain of matrices in the order that needs the fewest operations.

    The first and the last tensor may be vectors.
    """
    shapes, has_one_dtype = [], True
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"tensors must contain only tensors, but got {[type(item).__name__ for item in tensors]}")
        shapes.append(tensor.shape)
        has_one_dtype &= tensor.dtype is tensors[0].dtype
    splits, dtype = _plan_chain(tuple(shapes)), tensors[0].dtype
    # Mixed dtypes stay as they are, for matmul to reject.
    if len(tensors) > 2 and has_one_dtype and is_reduced_float(dtype):
        return _multiply_chain([tensor.float() for tensor in tensors], splits, 0, len(tensors)).to(dtype)
    return _multiply_chain(tensors, splits, 0, len(tensors))


@functools.lru_cache(maxsize=256)
def _plan_chain(shapes: tuple[Size, ...]) -> _Splits:
    matrix_count = len(shapes)
    if matrix_count < 2 or {len(shapes[0]), len(shapes[-1])} - {1, 2} or any(len(shape) != 2 for shape in shapes[1:-1]):
        raise RuntimeError(
            f"tensors must be at least two matrices (or vectors at the ends), but got {list(map(list, shapes))}"
        )
    sizes = [shapes[0][:-1].numel(), *(shape[0] for shape in shapes[1:]), shapes[-1][1:].numel()]
    costs = {(i, i + 1): 0 for i in range(matrix_count)}
    splits = {}
    for length in range(2, matrix_count + 1):
        for i, j in enumerate(range(length, matrix_count + 1)):
            costs[i, j], splits[i, j] = min(
                (costs[i, k] + costs[k, j] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )
    return splits


def _multiply_chain(tensors: Sequence[Tensor], splits: _Splits, start: int, end: int) -> Tensor:
    if end == start + 1:
        return tensors[start]
    split = splits[start, end]
    return _multiply_chain(tensors, splits, start, split) @ _multiply_chain(tensors, splits, split, end)
