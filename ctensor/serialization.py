"""`save` and `load`, the allowlist for `weights_only=True`, and functions that examine a file."""

from typing import Any

from ctensor._io.allowlist import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from ctensor._io.serialization import DEFAULT_PROTOCOL, get_unsafe_globals_in_checkpoint, load, load_metadata, save

__all__ = [
    "DEFAULT_PROTOCOL", "add_safe_globals", "clear_safe_globals", "default_restore_location", "get_safe_globals",
    "get_unsafe_globals_in_checkpoint", "load", "load_metadata", "safe_globals", "save",
]  # fmt: skip


def default_restore_location(storage: Any, location: str) -> Any:
    """Return `storage` on the device `location`, for use in a `map_location` function."""
    return storage.to(device=location)
