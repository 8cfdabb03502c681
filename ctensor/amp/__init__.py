"""Automatic mixed precision."""

from ctensor._runtime.autocast import is_autocast_available
from ctensor.amp.autocast_mode import autocast, get_autocast_dtype, is_autocast_cache_enabled, is_autocast_enabled  # noqa: F401
from ctensor.amp.custom_functions import custom_bwd, custom_fwd
from ctensor.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
