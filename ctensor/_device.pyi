# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, Self, final

from ctensor._typing import (
    DeviceLike,
    Integer,
)

@final
class Device:
    @property
    def type(self) -> str: ...
    def __new__(cls, type: DeviceLike, index: Integer | None = ...) -> Self: ...
    @property
    def index(self) -> builtins.int | None: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def __str__(self) -> str: ...
    def __repr__(self) -> str: ...
    def __enter__(self) -> Device: ...
    def __exit__(self, *exception: object) -> None: ...

def check_devices_match(first: Device, second: Device, second_name: str = ...) -> None: ...

create_device_mismatch_error: Any

def get_current_device_index() -> Any:
    """Return the index of this thread's current CUDA device."""

def get_default_device() -> Device:
    """Return the device that factory functions use when `device` is omitted."""

def set_current_device_index(device_index: builtins.int) -> None: ...
def set_default_device(device: DeviceLike | None) -> None:
    """Set the device that factory functions use when `device` is omitted. None restores the CPU.

    It applies to every thread, or as `torch` only to the current one."""
