# Written by tools/make_stubs.py. Do not edit.
import builtins

def empty_cache() -> None:
    """Release all cached CPU memory blocks to the operating system."""

def memory_allocated() -> builtins.int:
    """Return the number of bytes in the CPU memory blocks that storages own.

    A storage of up to 256 bytes holds its data inline, and is not counted."""

def memory_reserved() -> builtins.int:
    """Return `memory_allocated()` plus the number of bytes in cached CPU memory blocks."""
