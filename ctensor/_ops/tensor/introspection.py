"""Queries about the kind, the shape and the type name of a tensor."""

from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.registry import op, register_tensor_attribute


def _is_unsupported_kind(input: Tensor) -> bool:
    """Return False, because ctensor has no tensors of this kind."""
    return False


for _name in ("is_mkldnn", "is_mps", "is_nested", "is_quantized", "is_sparse_csr", "is_xla", "is_xpu"):
    register_tensor_attribute(_name)(property(_is_unsupported_kind))
op("is_inference")(_is_unsupported_kind)


@op()
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Return whether `input` and `other` have the same shape."""
    return input.shape == other.shape


@op(method=False)
def typename(obj: object) -> str:
    """Return `obj.type()` for a tensor, the qualified name of a class or a function, or else that of `type(obj)`."""
    if isinstance(obj, Tensor):
        return obj.type()
    definition: Any = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{definition.__module__}.{definition.__qualname__}".removeprefix("builtins.")
