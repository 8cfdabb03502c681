"""Sparse-dense matrix products, with memory proportional to the entries and the result."""

from collections.abc import Iterator

from ctensor._core import Tensor
from ctensor._device import check_devices_match
from ctensor._dtype import get_dtype_by_name
from ctensor._ops.pointwise.composite import is_reduced_float
from ctensor._runtime.autograd_graph import Derivative
from ctensor._typing import Number, Operand
from ctensor.sparse.entries import multiply_sparse_dense
from ctensor.sparse.parts import ensure_tensor, unpack_sparse
from ctensor.sparse.pattern import Pattern

CHUNK_NUMEL = {"cpu": 1 << 17, "cuda": 1 << 24}  # the maximum number of elements in a temporary
MIN_NNZ_PER_ROW, MIN_CHUNK_NNZ, MAX_CHUNK_COUNT = 6, 1 << 13, 16  # amortizes each chunk's partial result
_FLOAT32, _INT32, _INT64 = map(get_dtype_by_name, ("float32", "int32", "int64"))

# `dim` is 0 for the sparse matrix, and 1 for its transpose.
_SPARSE_MM = Derivative(
    "sparse_mm",
    "pattern dim values dense",
    True,
    values=lambda grad, pattern, dim, dense: _sampled_mm(pattern, dim, grad, dense),
    dense=lambda grad, pattern, dim, values: _sparse_mm(pattern, 1 - dim, values, grad),
)
_SAMPLED_MM = Derivative(
    "sampled_mm",
    "pattern dim left right",
    True,
    left=lambda grad, pattern, dim, right: _sparse_mm(pattern, dim, grad, right),
    right=lambda grad, pattern, dim, left: _sparse_mm(pattern, 1 - dim, grad, left),
)


def _to_accumulation_dtype(operand: Tensor) -> Tensor:
    """Return `operand`, without history, in its accumulation dtype."""
    operand, dtype = operand.detach(), operand.dtype
    if dtype.kind in "iu":
        return operand.to(_INT64 if dtype.itemsize == 8 else _INT32)
    return operand.to(_FLOAT32) if dtype.itemsize == 2 else operand


def _iterate_chunks(pattern: Pattern, dim: int, dense: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield slices of the entries, with their row and column indices."""
    chunk_nnz = max(CHUNK_NUMEL[dense.device.type] // max(dense.shape[1], 1), 1)
    for start in range(0, pattern.nnz, chunk_nnz):
        chunk = slice(start, start + chunk_nnz)
        yield chunk, pattern.indices[dim, chunk], pattern.indices[1 - dim, chunk]


def _multiply_with_kernel(pattern: Pattern, dim: int, values: Tensor, dense: Tensor) -> Tensor:
    row_count, column_count = pattern.sizes[dim], dense.size(1)
    matrix_indices = pattern.get_matrix_indices(dim, by_row=column_count > 1)
    if matrix_indices.row_offsets is not None:
        multiply_sparse_dense(result := dense.new_empty(row_count, column_count), values, dense, *matrix_indices)
        return result
    # For one column, reading the values out of order would cost more than the product.
    chunk_count = min(pattern.nnz // max(MIN_NNZ_PER_ROW * row_count, MIN_CHUNK_NNZ), MAX_CHUNK_COUNT) or 1
    multiply_sparse_dense(result := dense.new_empty(chunk_count, row_count, 1), values, dense, *matrix_indices)
    return result.sum(0, dtype=result.dtype) if chunk_count > 1 else result.view(row_count, 1)


def _multiply_in_chunks(pattern: Pattern, dim: int, values: Tensor, dense: Tensor) -> Tensor:
    result = dense.new_zeros(pattern.sizes[dim], dense.size(1))
    for chunk, rows, columns in _iterate_chunks(pattern, dim, dense):
        result.index_add_(0, rows, dense.index_select(0, columns).mul_(values[chunk, None]))
    return result


def _sparse_mm(pattern: Pattern, dim: int, values: Tensor, dense: Tensor) -> Tensor:
    can_use_kernel = dense.is_cpu and dense.dtype.kind != "c" and max(pattern.nnz, *pattern.sizes) < 1 << 31
    multiply = _multiply_with_kernel if can_use_kernel and pattern.nnz and dense.numel() else _multiply_in_chunks
    result = multiply(pattern, dim, _to_accumulation_dtype(values), _to_accumulation_dtype(dense))
    return _SPARSE_MM.record(result.to(dense.dtype), pattern, dim, values, dense)


def _sampled_mm(pattern: Pattern, dim: int, left: Tensor, right: Tensor) -> Tensor:
    """Return the elements of `left @ right.T` at the entries of `pattern`."""
    result, left_operand, right_operand = (
        left.new_empty(pattern.nnz),
        _to_accumulation_dtype(left),
        _to_accumulation_dtype(right),
    )
    for chunk, rows, columns in _iterate_chunks(pattern, dim, left_operand):
        result[chunk] = left_operand.index_select(0, rows).mul_(right_operand.index_select(0, columns)).sum(1)
    return _SAMPLED_MM.record(result, pattern, dim, left, right)


def matmul(input: Operand, other: Operand) -> Tensor:
    left, right = ensure_tensor(input), ensure_tensor(other)
    sparse, dense, dim = (left, right, 0) if left.is_sparse else (right, left, 1)
    if dense.is_sparse:
        raise NotImplementedError("the product of two sparse_coo tensors is not supported; use to_dense() on one")
    pattern, values = unpack_sparse(sparse)
    if sparse.ndim != 2 or values.ndim != 1:
        raise RuntimeError(
            f"the sparse operand must have 2 sparse and 0 dense dimensions, but got {len(pattern.sizes)} sparse "
            f"and {values.ndim - 1} dense dimensions"
        )
    inner_dim = dense.ndim - 1 if dim else max(dense.ndim - 2, 0)
    if dense.ndim == 0 or dense.shape[inner_dim] != pattern.sizes[1 - dim]:
        raise RuntimeError(f"the shapes {list(left.shape)} and {list(right.shape)} cannot be multiplied")
    if left.dtype is not right.dtype or left.dtype.kind == "b":
        raise RuntimeError(f"operands must have one numeric dtype, but got {left.dtype} and {right.dtype}")
    check_devices_match(left.device, right.device)
    dense = dense.movedim(inner_dim, 0) if inner_dim else dense
    outer_shape = dense.shape[1:]
    result = _sparse_mm(pattern, dim, values, dense.reshape(len(dense), outer_shape.numel())).view(
        pattern.sizes[dim], *outer_shape
    )
    return result.movedim(0, inner_dim).contiguous() if inner_dim else result


def _matmul_with_ndim(left: Tensor, right: Tensor, ndim: int) -> Tensor:
    if (left.ndim, right.ndim) != (2, ndim):
        raise RuntimeError(
            f"operands must have 2 and {ndim} dimensions, but got shapes {list(left.shape)} and {list(right.shape)}"
        )
    return matmul(left, right)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _matmul_with_ndim(input, mat2, 2)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    return _matmul_with_ndim(input, vec, 1)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    if input.is_sparse:
        raise NotImplementedError("input must be strided, but got the sparse_coo layout")
    if is_reduced_float(input.dtype) and input.dtype is mat1.dtype is mat2.dtype:
        return addmm(input.float(), mat1.float(), mat2.float(), beta=beta, alpha=alpha).to(input.dtype)
    product = mm(mat1, mat2)
    # A dense product with an inner size of 0 validates `input`, and broadcasts and scales it.
    result = input.addmm(product.new_empty(len(product), 0), product.new_empty(0, product.shape[1]), beta=beta)
    return result.add_(product, alpha=alpha)
