"""The identity of a mapped file, by which it is checked and opened again without holding a descriptor."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_CHECKSUM_BYTES = 4096  # at each end of the mapped range

reopen_errors: list[Exception] = []  # in a spawned DataLoader worker, the errors of files that it could not map


class MappedFile(NamedTuple):
    """A byte range of a file, as it was when it was mapped."""

    path: str
    identity: tuple[int, int]  # the device and the inode
    offset: int
    nbytes: int
    modification_time: int
    checksum: int | None  # None for a shared mapping, whose purpose is to see writes

    def check_unchanged(self, status: os.stat_result) -> None:
        """Raise RuntimeError if the file at `path`, which has `status`, no longer has the mapped data.

        Appending to the file, or setting its modification time, does not count as a change.
        """
        if (status.st_dev, status.st_ino) != self.identity:
            change = "replaced by another file"
        elif status.st_size < self.offset + self.nbytes:
            change = f"truncated to {status.st_size} of {self.offset + self.nbytes} bytes"
        elif self.checksum is None or status.st_mtime_ns == self.modification_time:
            return
        else:
            with open(self.path, "rb", buffering=0) as file:
                if _compute_checksum(file.fileno(), self.offset, self.nbytes) == self.checksum:
                    return
            change = "replaced in place by other contents"
        raise RuntimeError(f"{self.path!r} was {change} after it was mapped; open it again")

    @contextlib.contextmanager
    def open_descriptor(self) -> Iterator[int]:
        """Yield a read-only descriptor of the file. Raise OSError if it is missing, and RuntimeError if it changed."""
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self.check_unchanged(os.fstat(descriptor))
            yield descriptor
        finally:
            os.close(descriptor)


def _compute_checksum(descriptor: int, offset: int, nbytes: int) -> int:
    length = min(nbytes, _CHECKSUM_BYTES)
    return zlib.crc32(os.pread(descriptor, length, offset) + os.pread(descriptor, length, offset + nbytes - length))


def describe_file(descriptor: int, offset: int, nbytes: int, shared: bool = False) -> MappedFile | None:
    """Return the record of a range that is being mapped, or None if the file's path or contents are unavailable."""
    try:
        path, status = os.readlink(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor)
        checksum = None if shared else _compute_checksum(descriptor, offset, nbytes)
    except OSError:
        return None
    return MappedFile(path, (status.st_dev, status.st_ino), offset, nbytes, status.st_mtime_ns, checksum)


def iterate_memory_regions(name: str = "maps") -> Iterator[tuple[range, str, list[str]]]:
    """Yield the addresses, the path and the detail lines of each mapping in /proc/self/maps or /proc/self/smaps."""
    try:
        with open(f"/proc/self/{name}", "rb") as file:
            lines = os.fsdecode(file.read()).split("\n")[:-1]
    except FileNotFoundError:  # /proc is not mounted
        return
    starts = [index for index, line in enumerate(lines) if not line[0].isupper()]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        bounds, _, _, _, _, *path = lines[start].split(maxsplit=5)
        yield range(*(int(bound, 16) for bound in bounds.split("-"))), "".join(path), lines[start + 1 : end]


def find_written_regions() -> list[range]:
    """Return the address ranges of the private file mappings in which this process has written to a page."""
    return [
        addresses
        for addresses, path, details in iterate_memory_regions("smaps")
        if path.startswith("/")
        and any(line.startswith(("Anonymous:", "Swap:")) and int(line.split()[1]) for line in details)
    ]
