"""The CPU backend: thread pool size, instruction set and memory cache."""

import importlib
from typing import Any

from ctensor.cpu import threadpoolctl_support as _threadpoolctl_support
from ctensor.cpu.allocator import empty_cache, memory_allocated, memory_reserved
from ctensor.cpu.backend import instruction_set
from ctensor.cpu.devices import current_device, device_count, is_available, is_initialized, set_device, synchronize
from ctensor.cpu.thread_pool import get_num_threads, set_num_threads

__all__ = [
    "current_device",
    "device_count",
    "empty_cache",
    "get_num_threads",
    "instruction_set",
    "is_available",
    "is_initialized",
    "memory_allocated",
    "memory_reserved",
    "set_device",
    "set_num_threads",
    "synchronize",
]

_threadpoolctl_support.register_on_import()


def __getattr__(name: str) -> Any:
    if name != "amp":
        raise AttributeError(f"module 'ctensor.cpu' has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.amp")
