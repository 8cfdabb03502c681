"""The disk cache of compiled kernels. Entries are machine code, so any that another user could write is ignored.

An entry is a binary that ends with its digest, and its source, for profilers and debuggers. Each file is renamed into
the directory when it is complete, so concurrent writers need no lock. This module uses only the standard library.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

MAX_CACHE_BYTES = 1 << 30
SOURCE_SUFFIXES = {".cubin": ".cu", ".so": ".cpp"}  # for each suffix of a binary

_DIGEST_BYTES = 32
_KEY_LENGTH = 32
_STAGING_PREFIX = "ctensor-staging-"
_STAGING_LIFETIME_SECONDS = 24 * 3600  # an older staging directory belongs to a process that was killed
# The directory may also hold files of the user, which are never removed.
_ENTRY_PATTERN = re.compile(rf"([0-9a-f]{{{_KEY_LENGTH}}})\.(?:cubin|cu|so|cpp)")

_bytes_until_eviction = 0  # what this process may write before it scans the directory again


def compute_key(*inputs: object) -> str:
    """Return the key of an entry, given everything that its binary depends on."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:_KEY_LENGTH]


def _is_trusted(status: os.stat_result) -> bool:
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def get_cache_directory() -> Path:
    """Return the configured directory, or this user's subdirectory of it if other users can write there.

    Raise OSError if none is configured and the user has no home directory.
    """
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    directory = Path(os.environ.get("CTENSOR_CACHE_DIR") or Path(cache_home, "ctensor"))
    if not os.environ.get("CTENSOR_CACHE_DIR") and not os.path.isabs(cache_home):
        raise FileNotFoundError(f"the cache home must be an absolute path, but got {cache_home!r}")
    is_shared = directory.exists() and not _is_trusted(directory.stat())
    return directory / f"user-{os.geteuid()}" if is_shared else directory


@contextlib.contextmanager
def _open_trusted_directory(directory: Path) -> Iterator[int]:
    """Yield a descriptor, so that the directory cannot be swapped between the check and the use."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _is_trusted(os.fstat(descriptor)):
            raise PermissionError(f"other users can write to {directory}")
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_entry(key: str, suffix: str) -> Iterator[tuple[str, bytes]]:
    """Yield a path of the binary through the checked directory, and its contents, and mark the entry as used.

    Raise OSError if it is absent, untrusted or corrupt. A corrupt one could crash the loader.
    """
    with (
        _open_trusted_directory(get_cache_directory()) as descriptor,
        open(key + suffix, "rb", opener=functools.partial(os.open, dir_fd=descriptor)) as file,
    ):
        image = file.read()
        is_intact = hashlib.sha256(image[:-_DIGEST_BYTES]).digest() == image[-_DIGEST_BYTES:]
        if not (is_intact and _is_trusted(os.fstat(file.fileno()))):
            raise OSError(f"the cache entry {key}{suffix} is corrupt, or other users can write to it")
        with contextlib.suppress(OSError):  # the cache may be read-only
            os.utime(file.fileno())
        yield f"/proc/self/fd/{descriptor}/{key}{suffix}", image


def read_entry(key: str, suffix: str) -> bytes | None:
    """Return the binary with its digest appended, or None if the entry is absent, untrusted or corrupt."""
    with contextlib.suppress(OSError), open_entry(key, suffix) as (_, image):
        return image
    return None


@contextlib.contextmanager
def create_staging_directory() -> Iterator[tuple[int, Path]]:
    """Yield a descriptor of the cache directory, and a private temporary directory in it."""
    directory = get_cache_directory()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        _open_trusted_directory(directory) as descriptor,
        tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=directory) as staging,
    ):
        yield descriptor, Path(staging)


def write_entry(key: str, suffix: str, source: str, binary: bytes) -> bytes:
    """Return `binary` with its digest appended, and store that and `source` if the directory is writable."""
    global _bytes_until_eviction
    image = binary + hashlib.sha256(binary).digest()
    with contextlib.suppress(OSError), create_staging_directory() as (descriptor, staging):
        for name, data in {key + SOURCE_SUFFIXES[suffix]: source.encode(), key + suffix: image}.items():
            path = staging / name
            path.write_bytes(data)
            path.chmod(0o644)
            os.replace(path, name, dst_dir_fd=descriptor)
            _bytes_until_eviction -= len(data)
        if _bytes_until_eviction < 0:
            _bytes_until_eviction = MAX_CACHE_BYTES // 16
            _evict_entries(descriptor, MAX_CACHE_BYTES - _bytes_until_eviction)
    return image


def _evict_entries(descriptor: int, max_bytes: int) -> None:
    """Remove the least recently used entries until the others take at most `max_bytes`."""
    entries: dict[str, list[tuple[int, int, str]]] = {}  # the modification time, size and name of each key's files
    with os.scandir(descriptor) as files:
        for file in files:
            with contextlib.suppress(OSError):  # another process may remove the file first
                if match := _ENTRY_PATTERN.fullmatch(file.name):
                    status = file.stat()
                    entries.setdefault(match[1], []).append((status.st_mtime_ns, status.st_size, file.name))
                elif (
                    file.name.startswith(_STAGING_PREFIX)
                    and file.stat().st_mtime < time.time() - _STAGING_LIFETIME_SECONDS
                ):
                    shutil.rmtree(file.name, dir_fd=descriptor)
    total_bytes = 0
    for entry in sorted(entries.values(), key=max, reverse=True):
        total_bytes += sum(size for _, size, _ in entry)
        for _, _, name in entry if total_bytes > max_bytes else ():
            with contextlib.suppress(OSError):
                os.unlink(name, dir_fd=descriptor)
