"""Context managers that set the current thread's grad mode. Each is also a decorator."""

import copy
import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast

from ctensor._runtime.autograd_graph import swap_grad_mode
from ctensor._runtime.modes import INFERENCE, is_mode_enabled, swap_mode

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


def _require_bool(mode: bool) -> bool:
    if not isinstance(mode, bool):
        raise TypeError(f"mode must be a bool, but got {type(mode).__name__}")
    return mode


class _GradModeContext:
    enabled: bool
    _previous_modes: list[bool]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):  # a decorator without parentheses
            return cls()(args[0])
        context = super().__new__(cls)
        context._previous_modes = []
        return context

    def __init__(self) -> None:
        """Reject arguments, which `__new__` alone would accept."""

    def __enter__(self) -> None:
        self._previous_modes.append(swap_grad_mode(self.enabled and not is_mode_enabled(INFERENCE)))

    def __exit__(self, *exception: object) -> None:
        swap_grad_mode(self._previous_modes.pop())

    def _clone_context(self) -> Self:
        """Return a new context for one call, because a decorated function may run in several threads at once."""
        context = copy.copy(self)
        context._previous_modes = []
        return context

    def __call__(self, function: _Callable) -> _Callable:
        def call_in_mode(*args: Any, **kwargs: Any) -> Any:
            with self._clone_context():
                return function(*args, **kwargs)

        def generate_in_mode(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """Apply the mode while the generator runs, but not while it is suspended."""
            generator = function(*args, **kwargs)
            resume, message = generator.send, None
            while True:
                try:
                    with self._clone_context():
                        value = resume(message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield value)
                except BaseException as error:
                    resume, message = generator.throw, error

        return cast(
            _Callable,
            functools.wraps(function)(generate_in_mode if inspect.isgeneratorfunction(function) else call_in_mode),
        )


class no_grad(_GradModeContext):
    """Disable gradient recording in the current thread, as a context manager or a decorator.

    Example:
        >>> x = ctensor.ones(2, requires_grad=True)
        >>> with ctensor.no_grad():
        ...     print((x * 2).requires_grad)
        False
    """

    enabled = False


class enable_grad(_GradModeContext):
    """Enable gradient recording in the current thread, even inside `no_grad`."""

    enabled = True


class set_grad_enabled(_GradModeContext):
    """Set the grad mode to `mode` immediately. As a context manager or a decorator, restore it on exit."""

    def __init__(self, mode: bool) -> None:
        self.enabled = _require_bool(mode)
        super().__enter__()

    def __enter__(self) -> None:
        super().__enter__()
        del self._previous_modes[1:]  # the mode to restore is the one from before __init__

    def __call__(self, function: _Callable) -> _Callable:
        if self._previous_modes:
            self.__exit__()
        return super().__call__(function)


class inference_mode(_GradModeContext):
    """Disable gradient recording if `mode` is True. Unlike with `no_grad`, `enable_grad` does not override it."""

    def __init__(self, mode: bool = True) -> None:
        self.enabled = not _require_bool(mode)

    def __enter__(self) -> None:
        self._previous_modes.append(swap_mode(INFERENCE, not self.enabled))
        super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        swap_mode(INFERENCE, self._previous_modes.pop())


def is_inference_mode_enabled() -> bool:
    """Return whether the current thread is inside `inference_mode`."""
    return is_mode_enabled(INFERENCE)
