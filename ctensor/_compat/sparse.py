"""The deprecated constructors and products of sparse tensors, which graph networks use."""

from typing import Any

from ctensor._core import Tensor
from ctensor._ops.tensor.legacy_types import tensor_types
from ctensor.sparse.construction import sparse_coo_tensor


class _SparseTensorType(type):
    """Create sparse tensors of one dtype, from indices, values and a size or from sizes alone, and match them."""

    dtype: Any

    def __call__(cls, *args: Any) -> Tensor:
        if not (args and isinstance(args[0], Tensor)):
            return sparse_coo_tensor(
                size=args[0] if args and isinstance(args[0], tuple) else args or (0,), dtype=cls.dtype
            )
        if len(args) < 2 or args[1].dtype is not cls.dtype:
            raise RuntimeError(f"values must be a tensor of {cls.dtype}, but got {args[1:2]}")
        return sparse_coo_tensor(*args)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and instance.is_sparse and instance.is_cpu and instance.dtype is cls.dtype


def create_sparse_tensor_type(name: str) -> type:
    """Return the sparse counterpart of the legacy type `name`, such as "FloatTensor"."""
    return _SparseTensorType(name, (), {"dtype": tensor_types[name].dtype, "__module__": "torch.sparse"})
