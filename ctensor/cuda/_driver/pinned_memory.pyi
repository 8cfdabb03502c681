# Written by tools/make_stubs.py. Do not edit.
from typing import Any

PinnedBlock: Any
SYSTEM_PAGE_BYTES: Any

def empty_pinned_cache() -> None:
    """Free every cached pinned block."""
