"""The GPU, under names that do not mention CUDA."""

import abc
from types import ModuleType
from typing import Any

from ctensor import cpu, cuda
from ctensor._device import Device
from ctensor._typing import DeviceLike
from ctensor.cuda import (
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)

__all__ = [
    "current_accelerator", "current_device_index", "current_stream", "device_count", "device_index", "empty_cache",
    "get_memory_info", "is_available", "max_memory_allocated", "max_memory_reserved", "memory_allocated",
    "memory_reserved", "memory_stats", "reset_peak_memory_stats", "set_device_index", "set_stream", "synchronize",
]  # fmt: skip

current_device_index, set_device_index = cuda.current_device, cuda.set_device
device_index, get_memory_info = cuda.device, cuda.mem_get_info


def current_accelerator(check_available: bool = False) -> Device | None:
    """Return `device("cuda")`, or None if no GPU is available, whatever `check_available` is."""
    return Device("cuda") if is_available() else None


def get_device_module(device: DeviceLike | None = None) -> ModuleType:
    """Return `ctensor.cuda` or `ctensor.cpu`, for `device` or else for the best available device."""
    return cuda if _resolve_device(device).type == "cuda" else cpu


def _resolve_device(device: DeviceLike | None) -> Device:
    resolved_device = current_accelerator() or Device("cpu") if device is None else Device(device)
    if resolved_device.type not in ("cpu", "cuda"):
        raise RuntimeError(f'device must have the type "cpu" or "cuda", but got {resolved_device.type!r}')
    return resolved_device


class Stream(metaclass=abc.ABCMeta):
    """Create a stream on `device` (default: the best available one). For a GPU, the result is a `cuda.Stream`.

    The CPU has one stream, whose work is complete when each call returns.
    """

    device: Device
    stream_id = 0

    def __new__(cls, device: DeviceLike | None = None, *, priority: int = 0) -> Any:
        if (resolved_device := _resolve_device(device)).type == "cuda":
            return cuda.Stream(resolved_device, priority)
        self = super().__new__(cls)
        self.device = resolved_device
        return self

    @property
    def device_index(self) -> int:
        """Return the index of the stream's device, or -1 if it has none."""
        return -1 if self.device.index is None else self.device.index

    def query(self) -> bool:
        """Return whether all work submitted to this stream has completed."""
        return True

    def synchronize(self) -> None:  # noqa: B027
        """Block until all work submitted to this stream has completed."""

    def is_capturing(self) -> bool:
        """Return whether this stream is being captured into a graph."""
        return False

    def record_event(self, event: "Event | None" = None) -> "Event":
        """Record `event` (default: a new one) on this stream, and return it. The CPU has no events."""
        event = event or Event(self.device)
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        """Make future work on this stream wait for `event`."""
        event.synchronize()

    def wait_stream(self, stream: "Stream") -> None:
        """Make future work on this stream wait for the work already submitted to `stream`."""
        stream.synchronize()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.device == self.device

    def __hash__(self) -> int:
        return hash(self.device)

    def __repr__(self) -> str:
        return f"<ctensor.Stream device={self.device}>"


class Event(metaclass=abc.ABCMeta):
    """Create an event for `device` (default: the best available one). For a GPU, the result is a `cuda.Event`.

    As in PyTorch, an event for the CPU cannot be recorded, and so counts as complete.
    """

    device: Device

    def __new__(
        cls,
        device: DeviceLike | None = None,
        *,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
    ) -> Any:
        if (resolved_device := _resolve_device(device)).type == "cuda":
            return cuda.Event(enable_timing, blocking, interprocess)
        self = super().__new__(cls)
        self.device = resolved_device
        return self

    def record(self, stream: Stream | None = None) -> None:
        """Capture the work already submitted to `stream` (default: current)."""
        raise RuntimeError(f"the event's device must be a GPU, but got {self.device}, which doesn't support events")

    def wait(self, stream: Stream | None = None) -> None:  # noqa: B027
        """Make future work on `stream` (default: current) wait for this event."""

    def query(self) -> bool:
        """Return whether the captured work has completed."""
        return True

    def synchronize(self) -> None:  # noqa: B027
        """Block until the captured work has completed."""

    def elapsed_time(self, end_event: "Event") -> float:
        """Return the milliseconds from this event to `end_event`."""
        raise ValueError("elapsed_time(): both events must have enable_timing=True, and have been recorded")


Stream.register(cuda.Stream)
Event.register(cuda.Event)
