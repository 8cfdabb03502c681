"""The `Tensor(...)` constructor, `Tensor.new` and `Tensor._make_subclass`."""

from numbers import Integral, Number
from typing import Any

from ctensor._core import Storage, Tensor
from ctensor._dtype import DType, get_default_dtype
from ctensor._ops.creation.factories import as_tensor, empty
from ctensor._ops.tensor.storage import TypedStorage
from ctensor._runtime.registry import op, register_tensor_attribute
from ctensor._shape import Size
from ctensor._typing import DeviceLike


def construct_with_dtype(args: tuple[Any, ...], dtype: DType, device: DeviceLike | None) -> Tensor:
    """Create a tensor of `dtype` from the positional arguments of `Tensor(...)`.

    Integers or a Size specify a shape, a tensor or a storage is shared, and any other argument is data.
    """
    if all(isinstance(arg, Integral | Size) for arg in args):
        return empty(*args or (0,), dtype=dtype, device=device)
    (source, *extra_args) = args
    if extra_args or isinstance(source, Number) or source is None:
        raise TypeError(f"args must be sizes, a sequence, a tensor or a storage, but got {args!r}")
    if isinstance(source, Storage | TypedStorage):
        return empty(0, dtype=dtype, device=source.device if device is None else device).set_(source)
    if isinstance(source, Tensor):
        if source.dtype is not dtype:
            raise TypeError(f"the source tensor must have dtype {dtype}, but got {source.dtype}; use tensor.to()")
        return source.as_subclass(Tensor).to(device)
    return as_tensor(source, dtype, device)


def construct_tensor(*args: Any, device: DeviceLike | None = None) -> Tensor:
    """Implement `Tensor(...)`, in the dtype of a tensor argument or else the default dtype."""
    return construct_with_dtype(
        args, args[0].dtype if args and isinstance(args[0], Tensor) else get_default_dtype(), device
    )


def make_subclass(cls: type, data: Tensor, require_grad: bool = False) -> Any:
    """Return a leaf tensor of class `cls` that shares memory with `data`."""
    return data.detach().as_subclass(cls).detach_().requires_grad_(require_grad)


register_tensor_attribute("_construct")(staticmethod(construct_tensor))
register_tensor_attribute("_make_subclass")(staticmethod(make_subclass))


@op(function=False)
def new(input: Tensor, *args: Any, device: DeviceLike | None = None) -> Tensor:
    """Create a tensor as `Tensor(*args)` does, with the dtype of this tensor and by default on its device."""
    return construct_with_dtype(args, input.dtype, input.device if device is None else device)
