"""The sparse COO layout: matrix products, sums, and exchange with SciPy."""

import functools as _functools

from ctensor.sparse import construction  # noqa: F401
from ctensor.sparse.functions import addmm, from_scipy, mm, sum, to_scipy
from ctensor.sparse.parts import set_sparse_class_loader as _set_sparse_class_loader

__all__ = ["addmm", "from_scipy", "mm", "sum", "to_scipy"]


@_functools.cache
def _load_sparse_class() -> type:
    """Define `SparseTensor` on first use: once a Tensor subclass exists, every call checks its arguments for one."""
    from ctensor.sparse.tensor import SparseTensor

    return SparseTensor


_set_sparse_class_loader(_load_sparse_class)
