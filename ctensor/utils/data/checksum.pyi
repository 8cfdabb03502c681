# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

def compute_checksum(batch: Any) -> builtins.int:
    """Return a checksum of evenly spaced numbers and characters in each part of `batch`. Other objects do not count."""
