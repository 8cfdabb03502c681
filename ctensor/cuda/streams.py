"""Streams and events."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ctensor._device import Device, set_current_device_index
from ctensor._typing import DeviceLike
from ctensor.cuda import devices


class Stream:
    """Create a handle to a CUDA stream, an ordered queue of work on `device` (default: current).

    A negative `priority` selects a high-priority stream. Streams come from a fixed pool, so handles may be equal.
    """

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        self._raw_stream = devices.get_context(device).get_pooled_stream(priority < 0)
        self._guards: list[contextlib.AbstractContextManager[None]] = []

    @classmethod
    def _from_raw_stream(cls, raw_stream: Any) -> "Stream":
        self = cls.__new__(cls)
        self._raw_stream, self._guards = raw_stream, []
        return self

    @property
    def device(self) -> Device:
        """Return the GPU that this stream runs on."""
        return Device("cuda", self._raw_stream.context.device_index)

    @property
    def device_index(self) -> int:
        """Return the index of the GPU that this stream runs on."""
        return self._raw_stream.context.device_index

    @property
    def stream_id(self) -> int:
        """Return a number that identifies this stream on its GPU. The default stream's is 0."""
        return self._raw_stream.slot

    @property
    def priority(self) -> int:
        """Return -1 for a high-priority stream, and 0 otherwise."""
        return self._raw_stream.priority

    @property
    def cuda_stream(self) -> int:
        """Return the CUstream handle as an integer. The default stream's is 1, CU_STREAM_LEGACY."""
        return self._raw_stream.address

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def _enqueue_deferred_values(self) -> None:
        """Submit the operators that were deferred on this stream. A thread has such only on its current streams."""
        if self._raw_stream.context.get_current_stream() is self._raw_stream:
            self._raw_stream.context.enqueue_deferred_values()

    def synchronize(self) -> None:
        """Block until all work submitted to this stream has completed."""
        self._enqueue_deferred_values()
        self._raw_stream.synchronize()
        devices.check_deferred_errors()

    def query(self) -> bool:
        """Return whether all work submitted to this stream has completed."""
        self._enqueue_deferred_values()
        is_complete = self._raw_stream.query()
        devices.check_deferred_errors()
        return is_complete

    def is_capturing(self) -> bool:
        """Return whether this stream is being captured into a `CUDAGraph`."""
        return self._raw_stream.capture is not None

    def wait_stream(self, stream: "Stream") -> None:
        """Make future work on this stream wait for the work already submitted to `stream`."""
        self.wait_event(stream.record_event())

    def wait_event(self, event: "Event") -> None:
        """Make future work on this stream wait for `event`."""
        event.wait(self)

    def record_event(self, event: "Event | None" = None) -> "Event":
        """Record `event` (default: a new one) on this stream, and return it."""
        event = event or Event()
        event.record(self)
        return event

    def __enter__(self) -> "Stream":
        guard = stream(self)
        guard.__enter__()
        self._guards.append(guard)
        return self

    def __exit__(self, *exception: object) -> None:
        self._guards.pop().__exit__(None, None, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._raw_stream is other._raw_stream

    def __hash__(self) -> int:
        return hash(self._raw_stream)

    def __repr__(self) -> str:
        return f"<ctensor.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """Create a CUDA event, a synchronization marker that belongs to the GPU on which it is first recorded.

    `elapsed_time` requires `enable_timing=True`. With `blocking`, `synchronize` sleeps instead of spinning.
    """

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        if interprocess:
            raise NotImplementedError("interprocess must be False, since events cannot be shared between processes")
        self._enable_timing, self._is_blocking = enable_timing, blocking
        self._raw_event: Any = None

    @property
    def device(self) -> Device | None:
        """Return the GPU that this event belongs to, or None if it has not been recorded."""
        return self._raw_event and Device("cuda", self._raw_event.context.device_index)

    @property
    def cuda_event(self) -> int:
        """Return the CUevent handle as an integer, or 0 if the event has not been recorded."""
        return 0 if self._raw_event is None else self._raw_event.address

    def record(self, stream: Stream | None = None) -> None:
        """Capture the work already submitted to `stream` (default: current)."""
        stream = stream or current_stream()
        if self._raw_event is None:
            from ctensor.cuda._driver.driver import RawEvent

            self._raw_event = RawEvent(stream._raw_stream.context, self._enable_timing, self._is_blocking)
        if self.device != stream.device:
            raise RuntimeError(f"record(): stream must be on the event's device {self.device}, but got {stream.device}")
        stream._enqueue_deferred_values()
        self._raw_event.record(stream._raw_stream)

    def wait(self, stream: Stream | None = None) -> None:
        """Make future work on `stream` (default: current) wait for this event."""
        if self._raw_event is not None:
            stream = stream or current_stream()
            stream._enqueue_deferred_values()  # the wait may make the stream join a capture
            stream._raw_stream.wait_user_event(self._raw_event)

    def query(self) -> bool:
        """Return whether the captured work has completed. An unrecorded event counts as complete."""
        if self._raw_event is None:
            return True
        is_complete = self._raw_event.query()
        devices.check_deferred_errors()
        return is_complete

    def synchronize(self) -> None:
        """Block until the captured work has completed."""
        if self._raw_event is not None:
            self._raw_event.synchronize()
            devices.check_deferred_errors()

    def elapsed_time(self, end_event: "Event") -> float:
        """Return the milliseconds from this event to `end_event`, after blocking until both have completed."""
        for event in (self, end_event):
            if not event._enable_timing or event._raw_event is None:
                raise ValueError("elapsed_time(): both events must have enable_timing=True, and have been recorded")
            event.synchronize()
        return self._raw_event.get_elapsed_milliseconds(end_event._raw_event)


def current_stream(device: DeviceLike | None = None) -> Stream:
    """Return the calling thread's current stream on `device` (default: current)."""
    return Stream._from_raw_stream(devices.get_context(device).get_current_stream())


def default_stream(device: DeviceLike | None = None) -> Stream:
    """Return the legacy default stream of `device`, on which every thread starts, as in PyTorch and CuPy."""
    return Stream._from_raw_stream(devices.get_context(device).get_default_stream())


def set_stream(stream: Stream) -> None:
    """Make `stream` and its GPU current in the calling thread."""
    _prepare_stream_change(stream)
    _make_current(stream)


def _prepare_stream_change(stream: Stream) -> None:
    """Submit deferred operators while the stream on which they were called is still current."""
    if stream._raw_stream.context.get_current_stream() is not stream._raw_stream:
        stream._raw_stream.context.enqueue_deferred_values()


def _make_current(stream: Stream) -> None:
    stream._raw_stream.make_current()
    set_current_device_index(stream._raw_stream.context.device_index)


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """Make `stream` and its GPU current within a `with` block. None is a no-op."""
    if stream is None:
        yield
        return
    previous_stream = current_stream(stream.device)
    with devices.device(stream.device):
        set_stream(stream)
        try:
            yield
        finally:
            try:
                _prepare_stream_change(previous_stream)
            finally:
                _make_current(previous_stream)
