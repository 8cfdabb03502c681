"""Decorators that give the methods of an `autograd.Function` a consistent autocast state."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._runtime.autocast import get_autocast_dtype, is_autocast_enabled
from ctensor.amp.autocast_mode import autocast


def _cast_tensors(value: Any, device_type: str, dtype: DType) -> Any:
    """Convert the tensors that autocast would, including those in nested lists, tuples and mappings."""
    if isinstance(value, Tensor):
        is_eligible = value.is_floating_point() and value.dtype.name != "float64" and value.device.type == device_type
        return value.to(dtype) if is_eligible else value
    if isinstance(value, Mapping):
        return {key: _cast_tensors(item, device_type, dtype) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_cast_tensors(item, device_type, dtype) for item in value]
        return getattr(type(value), "_make", type(value))(items)  # a named tuple has `_make`
    return value


def _check_device_type(device_type: str) -> None:
    if not isinstance(device_type, str):
        raise ValueError(f"device_type must be a str, but got {type(device_type).__name__}")


def custom_fwd(fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """Decorate a Function's `forward`, which then records its autocast state for `custom_bwd`.

    If `cast_inputs` is given and autocast is enabled, the floating-point inputs on `device_type` are converted to
    that dtype, and `forward` runs with autocast disabled.
    """
    _check_device_type(device_type)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def call_forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_enabled = is_autocast_enabled(device_type)
        ctx._dtype, ctx._fwd_used_autocast = get_autocast_dtype(device_type), is_enabled and cast_inputs is None
        if cast_inputs is None or not is_enabled:
            return fwd(ctx, *args, **kwargs)
        with autocast(device_type, enabled=False):
            args, kwargs = _cast_tensors((args, kwargs), device_type, cast_inputs)
            return fwd(ctx, *args, **kwargs)

    return call_forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate a Function's `backward`, which then runs with the autocast state of the `custom_fwd` forward."""
    _check_device_type(device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def call_backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with autocast(device_type, ctx._dtype, ctx._fwd_used_autocast):
            return bwd(ctx, *args, **kwargs)

    return call_backward
