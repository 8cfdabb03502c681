"""Construct a module without initializing it."""

import inspect
from typing import Any

from ctensor.nn.modules.module import Module

__all__ = ["skip_init"]


def skip_init(module_cls: Any, *args: Any, **kwargs: Any) -> Any:
    """Return `module_cls(*args, **kwargs)` with uninitialized parameters and buffers. It must accept `device`."""
    if not issubclass(module_cls, Module):
        raise RuntimeError(f"module_cls must be a subclass of Module, but got {module_cls.__name__}")
    if "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"module_cls must have a parameter 'device', but got {module_cls.__name__}")
    device = kwargs.pop("device", None)
    return module_cls(*args, device="meta", **kwargs).to_empty(device="cpu" if device is None else device)
