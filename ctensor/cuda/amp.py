"""The classes and decorators of `ctensor.amp`, with the device type "cuda"."""

from collections.abc import Callable
from typing import Any

from ctensor import amp
from ctensor._dtype import DType, get_dtype_by_name

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

_FLOAT16 = get_dtype_by_name("float16")


class GradScaler(amp.GradScaler):
    """Apply `amp.GradScaler` to the device type "cuda"."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        super().__init__("cuda", init_scale, growth_factor, backoff_factor, growth_interval, enabled)


class autocast(amp.autocast):
    """Apply `amp.autocast` to the device type "cuda"."""

    def __init__(self, enabled: bool = True, dtype: DType | None = _FLOAT16, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


def custom_fwd(fwd: Callable[..., Any] | None = None, *, cast_inputs: DType | None = None) -> Any:
    """Apply `amp.custom_fwd` to the device type "cuda"."""
    return amp.custom_fwd(fwd, device_type="cuda", cast_inputs=cast_inputs)


def custom_bwd(bwd: Callable[..., Any]) -> Any:
    """Apply `amp.custom_bwd` to the device type "cuda"."""
    return amp.custom_bwd(bwd, device_type="cuda")
