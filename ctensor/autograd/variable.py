"""`Variable`, the wrapper that a tensor needed for autograd before PyTorch 0.4."""

import warnings
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.creation.factories import empty

__all__ = ["Variable"]


class _VariableMeta(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableMeta):
    """Return a leaf tensor that shares the memory of `data`. For `isinstance`, every tensor is a Variable."""

    def __new__(  # type: ignore[misc]
        cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False
    ) -> Tensor:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"data must be a tensor, but got {type(data).__name__}")
        if volatile and requires_grad:
            raise ValueError("volatile must be False if requires_grad is True, but got True")
        if volatile:
            warnings.warn("volatile has no effect; use `with no_grad():`", stacklevel=2)
        return (empty(0) if data is None else data.detach()).requires_grad_(requires_grad)
