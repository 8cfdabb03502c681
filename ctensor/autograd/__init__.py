"""Automatic differentiation."""

import importlib
from typing import TYPE_CHECKING

from ctensor.autograd import attributes  # noqa: F401
from ctensor.autograd.anomaly_mode import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from ctensor.autograd.engine import backward, grad
from ctensor.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from ctensor.autograd.gradcheck import gradcheck, gradgradcheck

if TYPE_CHECKING:
    from ctensor.autograd.function import Function
    from ctensor.autograd.variable import Variable

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "is_anomaly_enabled",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]


def __getattr__(name: str) -> object:
    if name in ("Function", "Variable"):
        return getattr(importlib.import_module(f"{__name__}.{name.lower()}"), name)
    if name not in ("function", "functional", "graph", "profiler", "variable"):
        raise AttributeError(f"module 'ctensor.autograd' has no attribute '{name}'")
    return importlib.import_module(f"{__name__}.{name}")
