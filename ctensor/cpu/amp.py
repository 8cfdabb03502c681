"""The classes of `ctensor.amp`, with the device type "cpu"."""

from ctensor import amp
from ctensor._dtype import DType, get_dtype_by_name

__all__ = ["GradScaler", "autocast"]

_BFLOAT16 = get_dtype_by_name("bfloat16")


class GradScaler(amp.GradScaler):
    """Apply `amp.GradScaler` to the device type "cpu"."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        super().__init__("cpu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)


class autocast(amp.autocast):
    """Apply `amp.autocast` to the device type "cpu"."""

    def __init__(self, enabled: bool = True, dtype: DType | None = _BFLOAT16, cache_enabled: bool = True) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)
