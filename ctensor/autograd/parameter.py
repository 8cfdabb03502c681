"""`nn.Parameter`. It is defined in a lower layer than `nn`, because serialization needs it too."""

import copy
from typing import Any, Self

from ctensor import _namespace
from ctensor._core import Tensor
from ctensor._ops.creation.factories import empty
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects


class _ParameterMeta(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return super().__instancecheck__(instance) or (
            cls is Parameter and isinstance(instance, Tensor) and getattr(instance, "_is_param", False)
        )


class Parameter(Tensor, metaclass=_ParameterMeta):
    """Wrap `data` as a leaf tensor that a `Module` registers on assignment. Operators return plain tensors.

    If `data` has a subclass that operators preserve, the result has that class, and `isinstance` still accepts it.
    """

    __module__ = "ctensor.nn.parameter"
    __torch_function__ = None

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is not None and not isinstance(data, Tensor):
            check_no_pytorch_objects("Parameter", [data])
            raise TypeError(f"data must be a tensor, but got {type(data).__name__}")
        leaf: Any = empty(0) if data is None else data.detach()
        if type(leaf) is Tensor or leaf.is_sparse:
            return Tensor._make_subclass(cls, leaf, requires_grad)
        leaf._is_param = True
        return leaf.requires_grad_(requires_grad)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if _namespace.is_torch_alias():  # a copied `grad` would add to the copy's first backward pass
            return memo.setdefault(id(self), type(self)(self.detach().clone(), self.requires_grad))
        if self.grad is not None and not self.grad.is_leaf:  # from create_graph=True; its history cannot be copied
            memo[id(self.grad)] = copy.deepcopy(self.grad.detach(), memo)
        return super().__deepcopy__(memo)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{self.detach().requires_grad_(self.requires_grad)!r}"
