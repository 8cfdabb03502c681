# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Storage

def create_memory_file() -> builtins.int:
    """Create an empty anonymous file in memory, and return its descriptor. It takes no space in /dev/shm."""

def shared_mapping(storage: Storage) -> Any:
    """The mapping that the storage covers, if another process can find it; else None."""
