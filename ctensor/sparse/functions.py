"""The functions of `ctensor.sparse`."""

from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.creation.factories import tensor
from ctensor._typing import Dims, Number
from ctensor.sparse.construction import sparse_coo_tensor
from ctensor.sparse.entries import get_entries


def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """Return the dense matrix product of a sparse and a dense matrix."""
    return mat1.mm(mat2)


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return `beta * mat + alpha * (mat1 @ mat2)`, where either `mat1` or `mat2` is sparse."""
    return mat.addmm(mat1, mat2, beta=beta, alpha=alpha)


def sum(input: Tensor, dim: Dims | None = None, dtype: DType | None = None) -> Tensor:
    """Return the sum over `dim`, or over all dimensions. The result is dense if no sparse dimension remains."""
    if not input.is_sparse:
        raise RuntimeError("sparse.sum(): input must be a sparse tensor, but got the strided layout")
    return input.to(dtype=dtype, copy=True) if dim in ((), []) else input.sum(dim, dtype=dtype)


def from_scipy(matrix: Any) -> Tensor:
    """Copy a SciPy sparse array or matrix of any format to a sparse tensor."""
    if not hasattr(matrix, "tocoo"):
        raise TypeError(f"from_scipy(): matrix must be a SciPy sparse array or matrix, but got {type(matrix).__name__}")
    entries = matrix.tocoo()
    return sparse_coo_tensor(tensor(entries.coords), tensor(entries.data), entries.shape)


def to_scipy(input: Tensor) -> Any:
    """Copy a sparse tensor to a `scipy.sparse.coo_array`."""
    from scipy.sparse import coo_array

    pattern, values = get_entries(input)
    if input.requires_grad:
        raise RuntimeError("to_scipy(): the tensor requires grad, which SciPy would drop; use tensor.detach()")
    if values.ndim > 1 or not pattern.sizes:
        raise RuntimeError(
            "to_scipy(): input must have at least one sparse dimension and no dense ones, "
            f"but got {len(pattern.sizes)} and {values.ndim - 1}"
        )
    if values.dtype.kind == "f" and values.itemsize == 2:
        raise TypeError(f"to_scipy(): SciPy's sparse arrays lack {values.dtype}; use tensor.float()")
    return coo_array((values.numpy(), tuple(pattern.indices.numpy())), shape=pattern.sizes, copy=True)
