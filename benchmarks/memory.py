"""Measure this process's resident memory, and remove files from the page cache."""

import os
import re
from pathlib import Path

MEBIBYTE = 1 << 20


def _read_status_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def read_peak_bytes() -> int:
    return _read_status_bytes("VmHWM")


def reset_peak_bytes() -> int:
    """Lower the peak to the current resident size, and return that."""
    Path("/proc/self/clear_refs").write_text("5")
    return _read_status_bytes("VmRSS")


def flush_file(path: Path, evict: bool = False) -> None:
    with path.open("rb") as file:
        os.fsync(file)
        if evict:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
