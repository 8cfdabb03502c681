# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

def disable_tf32(function: Any) -> Any:
    """Wrap a function or a gradient formula so that its products never use TF32."""

def set_allow_tf32(allow: builtins.bool) -> None:
    """Set whether a GPU may round the operands of float32 products to TF32."""
