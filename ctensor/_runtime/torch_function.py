"""PyTorch's `__torch_function__` protocol, through which a subclass of Tensor intercepts operators.

A subclass that sets `__torch_function__ = None` is treated as a plain tensor, at full speed.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.modes import SUSPEND_TORCH_FUNCTION, is_mode_enabled, swap_mode
from ctensor._runtime.pytorch_objects import create_pytorch_call_error

# The operators that read a subclass as plain data, unless it sets `_intercepts_conversions`.
_CONVERSION_NAMES = frozenset(["as_tensor", "asarray", "new_tensor", "tensor"])


def _order_overloaded_args(overloaded_args: list[Any]) -> list[Any]:
    """Return one argument of each class, with subclasses before their bases."""
    ordered_args, seen_types = overloaded_args[:1], {type(overloaded_args[0])}
    for arg in overloaded_args:
        if type(arg) not in seen_types:
            seen_types.add(type(arg))
            base_indices = (i for i, seen in enumerate(ordered_args) if isinstance(arg, type(seen)))
            ordered_args.insert(next(base_indices, len(ordered_args)), arg)
    return ordered_args


def intercept(
    func: Callable[..., Any], overloaded_args: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Return the first result of an argument's `__torch_function__` that is not NotImplemented."""
    if func.__name__ in _CONVERSION_NAMES:
        receiver = args[0] if func.__name__ == "new_tensor" else None
        overloaded_args = [arg for arg in overloaded_args if arg is receiver or hasattr(arg, "_intercepts_conversions")]
        if not overloaded_args:
            return call_suspended(func, args, kwargs)
    if len(overloaded_args) > 1:
        overloaded_args = _order_overloaded_args(overloaded_args)
    types = tuple(map(type, overloaded_args))
    for arg in overloaded_args:
        result = arg.__torch_function__(func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(f"no __torch_function__ among {types} implements {func.__name__}")


def is_suspended() -> bool:
    return is_mode_enabled(SUSPEND_TORCH_FUNCTION)


def call_suspended(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
    """Call `func`, and treat every subclass as a plain tensor until it returns."""
    was_suspended = swap_mode(SUSPEND_TORCH_FUNCTION, True)
    try:
        return func(*args, **(kwargs or {}))
    finally:
        swap_mode(SUSPEND_TORCH_FUNCTION, was_suspended)


def call_without_interception(
    func: Callable[..., Any], types: Sequence[type], args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
) -> Any:
    """Call `func` as on plain tensors. This replaces a `__torch_function__` that a subclass sets to None.

    PyTorch calls `__torch_function__` too, for any argument that has one. Only PyTorch does so while interception is
    suspended, or with its own classes in `types`.
    """
    if is_suspended() or not all(issubclass(cls, Tensor) for cls in types):
        raise create_pytorch_call_error(func)
    return call_suspended(func, args, kwargs)


def keep_subclass(
    cls: type,
    func: Callable[..., Any],
    types: Sequence[type],
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Run `func` as on plain tensors, and return its tensors as this class."""
    if not all(issubclass(cls, other) for other in types if issubclass(other, Tensor)):
        return NotImplemented
    return convert_to_subclass(call_without_interception(func, types, args, kwargs), cls)


def convert_to_subclass(result: Any, cls: type) -> Any:
    """Return a tensor, or a tuple or list of tensors, as instances of `cls`. Return anything else unchanged."""
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) or result.is_sparse else result.as_subclass(cls)
    if isinstance(result, tuple | list) and result and isinstance(result[0], Tensor):
        items = [convert_to_subclass(item, cls) for item in result]
        return items if isinstance(result, list) else tuple.__new__(type(result), items)
    return result
