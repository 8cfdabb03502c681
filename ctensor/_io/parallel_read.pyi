# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._typing import (
    Index,
)

def read_extents_in_parallel(
    descriptor: Index, start: Index, extents: list[Any], targets: list[Any]
) -> list[builtins.int | None]:
    """Copy each `reader.Extent`, whose offset is relative to `start`, to its memoryview in `targets`.

    Return the CRC-32 of each, or 0 if it has no checksum. The result is None for one that is compressed, or whose read
    failed. The caller then falls back to a sequential read, which reports the cause."""
