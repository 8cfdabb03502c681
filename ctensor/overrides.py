"""Let a function written in Python honor `__torch_function__`, as the operators do."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime import torch_function
from ctensor._runtime.modes import SUSPEND_TORCH_FUNCTION, swap_mode

__all__ = [
    "handle_torch_function", "has_torch_function", "has_torch_function_unary", "has_torch_function_variadic",
    "is_tensor_like",
]  # fmt: skip


def _is_overloaded(value: Any) -> bool:
    method = getattr(type(value), "__torch_function__", None)
    return not (type(value) is Tensor or method is None or method is torch_function.call_without_interception)


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Return whether one of `relevant_args` intercepts calls."""
    return not torch_function.is_suspended() and any(map(_is_overloaded, relevant_args))


def has_torch_function_variadic(*args: Any) -> bool:
    """Return whether one of `args` intercepts calls."""
    return has_torch_function(args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Pass a call of `public_api` to the `__torch_function__` of the `relevant_args` that have one."""
    return torch_function.intercept(public_api, list(filter(_is_overloaded, relevant_args)), args, kwargs)


def is_tensor_like(inp: Any) -> bool:
    """Return whether `inp` is a tensor or has a `__torch_function__`."""
    return isinstance(inp, Tensor) or hasattr(inp, "__torch_function__")


@contextlib.contextmanager
def disable_torch_function() -> Iterator[None]:
    """Treat every subclass as a plain tensor inside the `with` block."""
    was_suspended = swap_mode(SUSPEND_TORCH_FUNCTION, True)
    try:
        yield
    finally:
        swap_mode(SUSPEND_TORCH_FUNCTION, was_suspended)
