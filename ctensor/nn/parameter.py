"""The tensor classes that a module registers on assignment."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self

from ctensor._core import Tensor
from ctensor._ops.creation.factories import empty
from ctensor._runtime.operator import enable_torch_function
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor._runtime.torch_function import call_without_interception
from ctensor._typing import DeviceLike, Shape
from ctensor.autograd.parameter import Parameter

__all__ = [
    "Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "UninitializedTensorMixin", "is_lazy",
]  # fmt: skip

# The operators that need no shape, so that a module can be converted before its first call.
_SHAPELESS_OPERATORS = frozenset({
    "bfloat16", "char", "copy_", "cpu", "cuda", "data", "double", "float", "get_device", "half", "int", "is_complex",
    "is_floating_point", "long", "short", "size", "to",
})  # fmt: skip


class _BufferMeta(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return super().__instancecheck__(instance) or (
            cls is Buffer and isinstance(instance, Tensor) and getattr(instance, "_is_buffer", False)
        )


class Buffer(Tensor, metaclass=_BufferMeta):
    """Return an alias of `data` that a `Module` registers as a buffer on assignment.

    If `persistent`, it is in the state dict. The result has the class of `data`, and `isinstance` still accepts it.
    """

    __torch_function__ = None

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        if data is not None and not isinstance(data, Tensor):
            check_no_pytorch_objects("Buffer", [data])
            raise TypeError(f"data must be a tensor, but got {type(data).__name__}")
        buffer: Any = empty(0) if data is None else data.detach().requires_grad_(data.requires_grad)
        buffer.persistent, buffer._is_buffer = persistent, True
        return buffer


class UninitializedTensorMixin:
    """A tensor that has a device and a dtype, but no shape until `materialize`. Operators reject it."""

    cls_to_become: ClassVar[type]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # Tensor's method makes every operator look for `__torch_function__`. The two classes below defer that cost
        # to their first instance.
        if cls.__module__ != __name__:
            super().__init_subclass__(**kwargs)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        enable_torch_function()

    def materialize(self: Any, shape: Shape, device: DeviceLike | None = None, dtype: Any = None) -> None:
        """Allocate uninitialized memory of `shape`, and become an ordinary parameter or tensor."""
        self.data = empty(shape, device=self.device if device is None else device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    def _raise_uninitialized(self, action: str) -> NoReturn:
        raise RuntimeError(f"cannot {action} an uninitialized parameter or buffer; call its module on an input first")

    @property
    def shape(self) -> Any:
        self._raise_uninitialized("access the shape of")

    def share_memory_(self) -> NoReturn:
        self._raise_uninitialized("share the memory of")

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Sequence[type], args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func.__name__ not in _SHAPELESS_OPERATORS:
            raise ValueError(
                f"{func.__name__}(): arguments must be initialized, but got an uninitialized parameter or buffer; "
                "call its module on an input first"
            )
        if func.__name__ == "data":
            return call_without_interception(func, types, args, kwargs)
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        result = type(self)(self.requires_grad, self.device, self.dtype)
        vars(result).update(vars(self))
        return result


def is_lazy(param: Any) -> bool:
    """Return whether `param` is an uninitialized parameter or buffer."""
    return isinstance(param, UninitializedTensorMixin)


class UninitializedParameter(UninitializedTensorMixin, Parameter):  # type: ignore[misc]
    """A parameter whose shape a lazy module infers from its first input."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: DeviceLike | None = None, dtype: Any = None) -> Self:
        return Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):
    """A buffer whose shape a lazy module infers from its first input."""

    cls_to_become = Tensor

    def __new__(
        cls, requires_grad: bool = False, device: DeviceLike | None = None, dtype: Any = None, persistent: bool = True
    ) -> Self:
        buffer = Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)
        buffer.persistent, buffer._is_buffer = persistent, True
        return buffer
