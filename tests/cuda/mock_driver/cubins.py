"""Map a cubin to the source that was saved beside it, and load that source built for the host."""

import ctypes
import hashlib
import os
import struct
import sys
import threading
from pathlib import Path

from ctensor._codegen.cache import get_cache_directory

from . import build

MAGIC = b"\x7fELF"
HEADER = struct.Struct("<32xQQ6xHHHHH")
SECTION = struct.Struct("<II16xQQI20x")
SYMBOL = struct.Struct("<IxB18x")
SYMBOL_TABLE = 2
ENTRY_POINT = 0x10  # NVIDIA's flag in a symbol's st_other
MAX_THREADS_ATTRIBUTE = b"\x04\x05\x0c\x00"  # in .nv.info.<kernel>, followed by the launch bound
STACK_SIZE_ATTRIBUTE = b"\x04\x12\x08\x00"  # in .nv.info, followed by a kernel's symbol index and its stack size
RESERVED_SHARED_BYTES = 1024  # the driver's part of .nv.shared.<kernel>

lock = threading.Lock()
sources = {}  # by the hash of the image
indexed_files = set()


def get_image_size(header):
    """Return the end of the last ELF table. The driver receives no length, and a file may have trailing bytes."""
    segments, sections, segment_size, segment_count, section_size, section_count, _ = HEADER.unpack_from(header)
    return max(segments + segment_size * segment_count, sections + section_size * section_count)


def read_string(image, start):
    return image[start : image.index(0, start)].decode()


def read_sections(image):
    """Return the (name, type, offset, size, link) of each section."""
    _, start, _, _, size, count, names_index = HEADER.unpack_from(image)
    sections = [SECTION.unpack_from(image, start + size * index) for index in range(count)]
    return [(read_string(image, sections[names_index][2] + name), *fields) for name, *fields in sections]


def read_entry_points(image):
    """Return the name of each kernel, by the index of its symbol."""
    sections = read_sections(image)
    _, _, offset, size, link = next(section for section in sections if section[1] == SYMBOL_TABLE)
    symbols = enumerate(SYMBOL.iter_unpack(image[offset : offset + size]))
    return {i: read_string(image, sections[link][2] + name) for i, (name, other) in symbols if other & ENTRY_POINT}


def list_entry_points(image):
    return sorted(read_entry_points(image).values())


def get_frame_sizes(image):
    """Return the bytes of local memory per thread of each kernel, with the functions that it calls."""
    _, _, offset, size, _ = next(section for section in read_sections(image) if section[0] == ".nv.info")
    sizes = dict(
        struct.unpack_from("<II", data) for data in image[offset : offset + size].split(STACK_SIZE_ATTRIBUTE)[1:]
    )
    return {name: sizes[index] for index, name in read_entry_points(image).items()}


def describe_entry_points(image):
    """Return the name, the launch bound and the bytes of static shared memory of each kernel."""
    extents = {name: (offset, size) for name, _, offset, size, _ in read_sections(image)}
    descriptions = []
    for name in list_entry_points(image):
        offset, size = extents[f".nv.info.{name}"]
        launch_bound = image[offset : offset + size].partition(MAX_THREADS_ATTRIBUTE)[2][:4]
        shared_bytes = max(extents.get(f".nv.shared.{name}", (0, 0))[1] - RESERVED_SHARED_BYTES, 0)
        descriptions.append((name, int.from_bytes(launch_bound, "little") or 1024, shared_bytes))
    return descriptions


def index_cubins(directory, names):
    for name in names:
        path = Path(directory, name)
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            continue
        indexed_files.add((directory, name))
        if data.startswith(MAGIC) and len(data) >= HEADER.size and path.with_suffix(".cu").exists():
            sources[hashlib.sha256(data[: get_image_size(data)]).digest()] = path.with_suffix(".cu")


def find_source(image):
    key = hashlib.sha256(image).digest()
    if key in sources and sources[key].exists():
        return sources[key]
    sources.pop(key, None)
    directory = get_cache_directory()
    names = [name for name in os.listdir(directory) if name.endswith(".cubin")]
    index_cubins(directory, [name for name in names if (directory, name) not in indexed_files])
    if key not in sources:
        index_cubins(directory, names)  # a file may have been rewritten
    if key not in sources:
        raise LookupError(f"no .cubin in {directory} matches the image and has a .cu beside it")
    return sources[key]


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def load_image(address):
    try:
        if ctypes.string_at(address, len(MAGIC)) != MAGIC:
            raise ValueError("the image is not a cubin")
        image = ctypes.string_at(address, get_image_size(ctypes.string_at(address, HEADER.size)))
        with lock:
            source = find_source(image)
        return ctypes.CDLL(build.build_kernel_library(source, describe_entry_points(image)))._handle
    except BaseException as error:  # ctypes would hand the driver an arbitrary value instead
        print(f"mock driver: {type(error).__name__}: {error}", file=sys.stderr)
        return None
