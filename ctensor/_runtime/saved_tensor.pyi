# Written by tools/make_stubs.py. Do not edit.
from typing import Any

AssignedData: Any
SavedTensor: Any

def have_same_geometry(first: Any, second: Any) -> Any:
    """Return whether two tensors have the same storage, dtype, offset, sizes and strides."""

def pop_saved_tensors_hooks() -> None:
    """Restore the hooks that applied before the latest `push_saved_tensors_hooks`."""

def push_saved_tensors_hooks(pack_hook: Any, unpack_hook: Any) -> None:
    """Apply the two hooks to every tensor that this thread saves, until `pop_saved_tensors_hooks`."""
