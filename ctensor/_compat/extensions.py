"""Reject compiled extensions that link to libtorch, which would fail to load or would mix the two libraries."""

import mmap
import os
import struct
import traceback
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

_PT_LOAD, _PT_DYNAMIC, _DT_NEEDED, _DT_STRTAB = 1, 2, 1, 5


def _iterate_needed_libraries(image: mmap.mmap) -> Iterator[bytes]:
    """Yield the DT_NEEDED entries of a little-endian ELF64 file."""
    table_offset, entry_size, entry_count = struct.unpack_from("<Q14xHH", image, 32)
    # Each is the type, file offset, address and file size.
    segments = [struct.unpack_from("<I4xQQ8xQ", image, table_offset + i * entry_size) for i in range(entry_count)]
    for offset, size in [(offset, size) for kind, offset, _, size in segments if kind == _PT_DYNAMIC]:
        entries = list(struct.iter_unpack("<qQ", image[offset : offset + size]))
        strings_address = dict(entries).get(_DT_STRTAB, -1)
        for kind, offset, address, size in segments:
            if kind == _PT_LOAD and address <= strings_address < address + size:
                starts = (offset + strings_address - address + value for tag, value in entries if tag == _DT_NEEDED)
                yield from (image[start : image.find(b"\0", start)] for start in starts)


def _links_to_libtorch(path: str) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            names = _iterate_needed_libraries(image)
            return any(name.startswith((b"libtorch.so", b"libtorch_", b"libc10")) for name in names)
    except (OSError, ValueError, OverflowError, struct.error):  # the dynamic loader reports a corrupt file
        return False


def reject_libtorch_extensions() -> None:
    """Make the import of an extension module that links to libtorch raise ImportError."""
    create_module = ExtensionFileLoader.create_module

    def check_and_create_module(loader: ExtensionFileLoader, spec: ModuleSpec) -> Any:
        if _links_to_libtorch(loader.path):
            message = f"{loader.path} is compiled against libtorch, and so cannot work with ctensor as torch"
            raise ImportError(message, name=spec.name, path=loader.path)
        return create_module(loader, spec)

    ExtensionFileLoader.create_module = check_and_create_module  # type: ignore[method-assign, assignment]


def list_rejected_libraries(error: BaseException) -> list[str]:
    """Return the libraries that `ops.load_library` rejected, if `error` is their package's report of a failed load.

    torchvision, for one, ignores the rejection at import, and later advises reinstalling it.
    """
    from ctensor.library import _rejected_library_paths

    frames = traceback.extract_tb(error.__traceback__)
    if not frames or "load" not in str(error):
        return []
    return [path for path in _rejected_library_paths if frames[-1].filename.startswith(os.path.dirname(path) + os.sep)]
