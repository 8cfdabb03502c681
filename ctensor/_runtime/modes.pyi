# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

FUSION: Any
INFERENCE: int
SUSPEND_TORCH_FUNCTION: int

def is_mode_enabled(mode: builtins.int) -> builtins.bool:
    """Return whether `mode`, a constant of this module, is set in the current thread."""

def swap_mode(mode: builtins.int, enabled: builtins.bool) -> builtins.bool:
    """Set or clear `mode`, a constant of this module, in the current thread. Return whether it was set."""
