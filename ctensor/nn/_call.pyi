# Written by tools/make_stubs.py. Do not edit.
from typing import Any

def create_call_method(module_globals: dict, default_call_impl: Any) -> Any:
    """Return the method that calls `_call_impl`, or `forward` directly if `default_call_impl` would only do that.

    `module_globals` is the namespace that holds the dicts of global hooks."""
