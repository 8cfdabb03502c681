"""NVIDIA GPU support, through cuda-python's driver API, which is imported on first use."""

import importlib
from typing import Any

from ctensor._runtime import hooks
from ctensor.cuda._driver.bindings import AcceleratorError, OutOfMemoryError
from ctensor.cuda.devices import (
    can_device_access_peer,
    current_device,
    device,
    device_count,
    device_of,
    get_device_capability,
    get_device_name,
    get_device_properties,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    is_tf32_supported,
    set_device,
    synchronize,
)
from ctensor.cuda.graphs import CUDAGraph, graph, graph_pool_handle, is_current_stream_capturing
from ctensor.cuda.memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_cached,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_cached,
    memory_reserved,
    memory_stats,
    memory_summary,
    reset_max_memory_allocated,
    reset_max_memory_cached,
    reset_peak_memory_stats,
)
from ctensor.cuda.random import (
    get_default_generator,
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from ctensor.cuda.streams import Event, Stream, current_stream, default_stream, set_stream, stream

__all__ = [
    "AcceleratorError",
    "CUDAGraph",
    "Event",
    "OutOfMemoryError",
    "Stream",
    "can_device_access_peer",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "device_of",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "graph",
    "graph_pool_handle",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "is_tf32_supported",
    "make_graphed_callables",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
]

make_graphed_callables: Any  # loaded on first use
tensor_types: dict[str, Any] = {}  # FloatTensor, LongTensor, etc.; filled by _ops.tensor.legacy_types


def __getattr__(name: str) -> Any:
    if name == "amp":
        return importlib.import_module(f"{__name__}.amp")
    if name == "make_graphed_callables":
        return hooks.get_make_graphed_callables()
    if name == "default_generators":  # empty until a GPU is initialized, as in PyTorch
        return tuple(map(get_default_generator, range(device_count()))) if is_initialized() else ()
    if name not in tensor_types:
        raise AttributeError(f"module 'ctensor.cuda' has no attribute {name!r}")
    return tensor_types[name]
