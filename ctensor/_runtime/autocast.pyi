# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._dtype import DType

AutocastRule: Any
CachedCast: Any
WeightCache: Any

def get_autocast_dtype(device_type: Any) -> DType:
    """Return the lower-precision dtype of `device_type` in the current thread."""

def get_weight_cache() -> Any:
    """Return the current thread's cache."""

def is_autocast_available(device_type: str) -> builtins.bool:
    """Return whether `autocast` supports `device_type`."""

def is_autocast_enabled(device_type: Any = ...) -> builtins.bool:
    """Return whether the current thread has autocast enabled for `device_type`."""

def set_autocast_dtype(device_type: Any, dtype: Any) -> None:
    """Set the lower-precision dtype of `device_type` in the current thread."""

def set_autocast_mode(device_type: Any, enabled: Any) -> None:
    """Enable or disable autocast for `device_type` in the current thread."""
