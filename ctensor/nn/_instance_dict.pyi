# Written by tools/make_stubs.py. Do not edit.
from typing import Any

def get_attributes(instance: Any) -> dict[str, Any]:
    """Return the instance dict of `instance`, without calling its `_on_dict_access`."""

def intercept_dict_access(cls: Any) -> None:
    """Make `instance.__dict__` and `vars(instance)` first call `instance._on_dict_access()`, for instances of `cls`."""
