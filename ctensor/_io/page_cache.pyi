# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._typing import (
    Index,
)

def is_past_end_of_file(address: Index) -> builtins.bool:
    """Return whether reading `address` would raise SIGBUS."""

def load_enclosing_huge_pages(owner: Any, address: Index, nbytes: Index) -> None:
    """Read the huge pages that contain a range of a mapped file. A page fault would fill them with small pages."""

def load_extents(extents: list) -> None:
    """Read each `(owner, address, nbytes)` from the disk, and map it. Return when all of them are resident."""

def release_extent(owner: Any, address: Index, nbytes: Index, evict: builtins.bool) -> None:
    """Remove a range of a mapped file from the resident set, and with `evict` from the page cache too."""

def start_writeback(descriptor: builtins.int, offset: Index, nbytes: Index) -> None:
    """Start writing part of a file to the disk, without waiting."""
