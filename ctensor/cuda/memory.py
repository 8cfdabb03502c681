"""Memory statistics and cache control."""

import contextlib
from typing import Any

from ctensor._device import Device, get_current_device_index
from ctensor._runtime import modes
from ctensor._typing import DeviceLike
from ctensor.cuda._driver.bindings import OutOfMemoryError
from ctensor.cuda.devices import backends, get_context, resolve_device_index


def _allocate_deferred_values(context: Any) -> None:
    """Inside a compiled function, make the memory in use that of the live tensors, as it is in eager code."""
    if modes.is_mode_enabled(modes.FUSION):
        with contextlib.suppress(OutOfMemoryError):  # a handler of that error may be the caller; a later use raises it
            context.enqueue_deferred_values()


def _find_context(device: DeviceLike | None) -> Any:
    """Return the context of `device`, or None if it is not initialized or there is no GPU."""
    device_index = resolve_device_index(device) if backends else Device(device or get_current_device_index()).index
    if device_index not in backends:
        return None
    _allocate_deferred_values(backends[device_index].context)
    return backends[device_index].context


def mem_get_info(device: DeviceLike | None = None) -> tuple[int, int]:
    """Return the free and total memory of `device` in bytes, across all processes."""
    context = get_context(device)
    _allocate_deferred_values(context)
    return context.get_memory_info()


def memory_allocated(device: DeviceLike | None = None) -> int:
    """Return the number of bytes that tensors occupy on `device` (default: current)."""
    return context.allocated_bytes if (context := _find_context(device)) else 0


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    """Return the peak number of bytes that tensors and kernel workspaces have occupied on `device`."""
    return context.peak_allocated_bytes if (context := _find_context(device)) else 0


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    """Reset `max_memory_allocated` and `max_memory_reserved` of `device` to their current values."""
    if context := _find_context(device):
        context.peak_allocated_bytes = context.allocated_bytes
        context.reset_peak_reserved_bytes()


def memory_reserved(device: DeviceLike | None = None) -> int:
    """Return the size in bytes of ctensor's memory pool on `device`, including cached free memory."""
    return context.get_reserved_bytes() if (context := _find_context(device)) else 0


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    """Return the peak of `memory_reserved(device)`."""
    return context.get_peak_reserved_bytes() if (context := _find_context(device)) else 0


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """Return the current and peak allocated and reserved bytes under PyTorch's keys, or nothing for an unused GPU."""
    if _find_context(device) is None:
        return {}
    return {
        "allocated_bytes.all.current": memory_allocated(device),
        "allocated_bytes.all.peak": max_memory_allocated(device),
        "reserved_bytes.all.current": memory_reserved(device),
        "reserved_bytes.all.peak": max_memory_reserved(device),
    }


def memory_summary(device: DeviceLike | None = None, abbreviated: bool = False) -> str:
    """Return `memory_stats(device)` as a table. It is short, whatever `abbreviated` is."""
    return "\n".join(f"{key:28}{byte_count:>20,}" for key, byte_count in memory_stats(device).items())


# PyTorch's deprecated names.
memory_cached, max_memory_cached = memory_reserved, max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def empty_cache() -> None:
    """Synchronize the initialized GPUs, and release the cached device and pinned memory that no tensor uses."""
    for backend in list(backends.values()):
        _allocate_deferred_values(backend.context)
        backend.context.trim_pool()
    if backends and not any(backend.context.captures for backend in backends.values()):  # unpinning waits for the GPUs
        from ctensor.cuda._driver.pinned_memory import empty_pinned_cache

        empty_pinned_cache()
