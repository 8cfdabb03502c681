"""Utilities."""

import importlib
from typing import TYPE_CHECKING

from ctensor.utils import data, dlpack, hooks
from ctensor.utils._swap import swap_tensors

if TYPE_CHECKING:
    from ctensor.utils import checkpoint

__all__ = ["checkpoint", "data", "dlpack", "hooks", "swap_tensors"]


def __getattr__(name: str) -> object:
    if name != "checkpoint":
        raise AttributeError(f"module 'ctensor.utils' has no attribute '{name}'")
    return importlib.import_module(f"{__name__}.{name}")
