"""The `autocast` context, and the functions that read and set the current thread's autocast state."""

import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from ctensor import cuda
from ctensor._dtype import DType
from ctensor._runtime.autocast import (
    get_autocast_dtype,
    get_weight_cache,
    is_autocast_enabled,
    set_autocast_dtype,
    set_autocast_mode,
)

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


class autocast:
    """Run operators on `device_type` in mixed precision, as a context manager or a decorator.

    Matrix products run in `dtype`, by default bfloat16 on the CPU and float16 on a GPU, and operators that need the
    range run in float32. `enabled=False` disables an enclosing context. With `cache_enabled`, a weight is converted
    once until it changes or the outermost context exits. The state belongs to the current thread.

    Example:
        >>> x = ctensor.ones(2, 2)
        >>> with ctensor.autocast("cpu"):
        ...     print((x @ x).dtype)
        ctensor.bfloat16
    """

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"device_type must be a str, but got {type(device_type).__name__}")
        current_dtype = get_autocast_dtype(device_type)
        dtype = current_dtype if dtype is None else dtype
        if not isinstance(dtype, DType):
            raise TypeError(f"dtype must be a ctensor.dtype, but got {dtype!r}")
        _check_bool("enabled", enabled)
        if enabled and device_type.startswith("cuda") and not cuda.is_available():
            warnings.warn("CUDA is not available. Disabling autocast.", stacklevel=2)
            enabled = False
        if enabled and device_type.startswith("cpu") and dtype.name not in ("bfloat16", "float16"):
            warnings.warn(
                f"dtype must be bfloat16 or float16 for CPU autocast, but got {dtype}. Disabling autocast.",
                stacklevel=2,
            )
            enabled = False
        self.device = device_type
        self.fast_dtype = dtype if enabled or dtype.is_floating_point else current_dtype
        self._enabled = enabled
        self._cache_enabled = is_autocast_cache_enabled() if cache_enabled is None else cache_enabled
        _check_bool("cache_enabled", self._cache_enabled)
        self._previous_states: list[tuple[DType, bool, bool]] = []

    def _set_state(self, dtype: DType, enabled: bool, cache_enabled: bool) -> None:
        set_autocast_dtype(self.device, dtype)
        set_autocast_mode(self.device, enabled)
        set_autocast_cache_enabled(cache_enabled)

    def __enter__(self) -> Self:
        state = get_autocast_dtype(self.device), is_autocast_enabled(self.device), is_autocast_cache_enabled()
        self._set_state(self.fast_dtype, self._enabled, self._cache_enabled)
        self._previous_states.append(state)
        autocast_increment_nesting()
        return self

    def __exit__(self, *exception: object) -> None:
        self._set_state(*self._previous_states.pop())
        if autocast_decrement_nesting() == 0:
            clear_autocast_cache()

    def __call__(self, function: _Callable) -> _Callable:
        if not callable(function):
            raise TypeError(f"function must be callable, but got {type(function).__name__}")

        @functools.wraps(function)
        def call_with_autocast(*args: Any, **kwargs: Any) -> Any:
            context = copy.copy(self)  # a decorated function may run in several threads at once
            context._previous_states = []
            with context:
                return function(*args, **kwargs)

        return cast(_Callable, call_with_autocast)


def _check_bool(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be a bool, but got {type(value).__name__}")


def set_autocast_enabled(device_type: str | bool = "cuda", enabled: bool | None = None) -> None:
    """Enable or disable autocast for `device_type` in the current thread. Given only a bool, this applies to CUDA."""
    if enabled is None and not isinstance(device_type, str):
        set_autocast_mode("cuda", device_type)
    else:
        set_autocast_mode(device_type, enabled)


def is_autocast_cache_enabled() -> bool:
    """Return whether autocast caches converted weights in the current thread."""
    return get_weight_cache().enabled


def set_autocast_cache_enabled(enabled: bool) -> None:
    """Set whether autocast caches converted weights in the current thread."""
    _check_bool("enabled", enabled)
    get_weight_cache().enabled = enabled


def clear_autocast_cache() -> None:
    """Release the current thread's converted weights."""
    get_weight_cache().clear()


def autocast_increment_nesting() -> int:
    """Increment and return the current thread's number of open autocast contexts."""
    get_weight_cache().nesting_depth += 1
    return get_weight_cache().nesting_depth


def autocast_decrement_nesting() -> int:
    """Decrement and return the current thread's number of open autocast contexts."""
    get_weight_cache().nesting_depth -= 1
    return get_weight_cache().nesting_depth


def is_autocast_cpu_enabled() -> bool:
    """Return `is_autocast_enabled("cpu")`."""
    return is_autocast_enabled("cpu")


def set_autocast_cpu_enabled(enabled: bool) -> None:
    """Call `set_autocast_enabled("cpu", enabled)`."""
    set_autocast_mode("cpu", enabled)


def get_autocast_cpu_dtype() -> DType:
    """Return `get_autocast_dtype("cpu")`."""
    return get_autocast_dtype("cpu")


def set_autocast_cpu_dtype(dtype: DType) -> None:
    """Call `set_autocast_dtype("cpu", dtype)`."""
    set_autocast_dtype("cpu", dtype)


def get_autocast_gpu_dtype() -> DType:
    """Return `get_autocast_dtype("cuda")`."""
    return get_autocast_dtype("cuda")


def set_autocast_gpu_dtype(dtype: DType) -> None:
    """Call `set_autocast_dtype("cuda", dtype)`."""
    set_autocast_dtype("cuda", dtype)
