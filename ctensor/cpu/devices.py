"""The CPU's counterparts of the device functions in `ctensor.cuda`, and PyTorch's settings of the processor."""

from ctensor._typing import DeviceLike

_interop_thread_count = 1


def is_available() -> bool:
    """Return True, since there is always a CPU."""
    return True


def is_initialized() -> bool:
    """Return True, since the CPU needs no initialization."""
    return True


def device_count() -> int:
    """Return 1, since all cores form one device."""
    return 1


def current_device() -> str:
    """Return "cpu"."""
    return "cpu"


def set_device(device: DeviceLike) -> None:
    """Do nothing, since there is one CPU device."""


def synchronize(device: DeviceLike | None = None) -> None:
    """Return at once, since a CPU operator has completed when it returns."""


def get_num_interop_threads() -> int:
    """Return the limit that `set_num_interop_threads` set, by default 1."""
    return _interop_thread_count


def set_num_interop_threads(count: int, /) -> None:
    """Limit the threads that run independent operators. Any limit holds, since ctensor starts no such threads."""
    global _interop_thread_count
    if not isinstance(count, int) or count < 1:
        raise RuntimeError(f"count must be a positive integer, but got {count!r}")
    _interop_thread_count = count


def set_flush_denormal(mode: bool) -> bool:
    """Return False, which means that flushing denormal numbers to zero is unsupported."""
    return False
