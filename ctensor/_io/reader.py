"""Read extents of a file or a zip archive: copy them in parallel, map them, or substitute zeros."""

import contextlib
import errno
import io
import os
import struct
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, Literal, NamedTuple, TypeAlias

from isal.isal_zlib import crc32

from ctensor import cuda
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType, get_dtype_by_name
from ctensor._io.mapped_file import describe_file
from ctensor._io.mmap import MemoryMap
from ctensor._io.opcodes import scan_pickle
from ctensor._io.parallel_read import read_extents_in_parallel
from ctensor._ops.creation.factories import empty

# "meta" and "metadata" read no tensor: "meta" returns meta tensors, and "metadata" returns zeros, for listing a file.
ReadMode: TypeAlias = Literal["copy", "map", "map_readonly", "meta", "metadata"]

CHUNK_BYTES = 1 << 20  # small enough that a chunk is still in the CPU cache when it is checksummed
UPLOAD_CHUNK_BYTES = 16 << 20
MAX_PICKLE_BYTES = 4 << 30
MAX_COMPRESSION_RATIO = 1032  # of deflate
_UINT8, _CPU = get_dtype_by_name("uint8"), Device("cpu")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_FLAGS_OFFSET, _CRC_OFFSET = 6, 14  # byte offsets in a local header
_DATA_DESCRIPTOR_FLAG = 8  # the checksum follows the data
_END_SIGNATURE = b"PK\x05\x06"
_END_RECORD = struct.Struct("<12xLLH")  # the directory's size and offset, and the comment's length
_ZIP64_LOCATOR = struct.Struct("<4s4xQ4x")  # the signature, and the offset of the zip64 end record
_ZIP64_END_RECORD_BYTES = 56


class Extent(NamedTuple):
    name: str
    offset: int
    nbytes: int
    alignment: int = 1  # the byte alignment that the extent needs to be memory-mapped
    crc: int = 0  # 0 if the extent has no checksum
    initial_crc: int = 0  # the CRC of the record's bytes before this extent
    stream: IO[bytes] | None = None  # a compressed record's decompressor, at the extent's start; it checks the CRC
    is_tensor: bool = True  # False for an ndarray's bytes, which have no meta device


class Source:
    """A seekable file, with offsets relative to its initial position."""

    def __init__(self, file: IO[bytes], mode: ReadMode) -> None:
        self.file, self.mode, self.start = file, mode, file.tell()
        file.seek(0, os.SEEK_END)
        self.size = max(file.tell() - self.start, 0)
        # A wrapper such as GzipFile has a descriptor too, but its bytes are not that file's.
        self._descriptor = file.fileno() if type(getattr(file, "raw", file)) is io.FileIO else None
        # RawIOBase.readinto is abstract, so a subclass that defines only `read` inherits one that raises.
        is_abstract = getattr(type(file), "readinto", None) is io.RawIOBase.readinto
        self._has_readinto = hasattr(file, "readinto") and not is_abstract
        is_mapped = mode in ("map", "map_readonly")
        if is_mapped and self._descriptor is None:
            raise ValueError(
                f"load(): f must be a path or a regular file with mmap=True, but got {type(file).__name__}"
            )
        self._mapping = MemoryMap(file.fileno(), self.start, self.size, False, mode != "map") if is_mapped else None
        if self._mapping is not None:
            self._mapping.file = describe_file(file.fileno(), self.start, self.size)

    def check_range(self, description: str, offset: int, nbytes: int) -> None:
        if offset < 0 or nbytes < 0 or offset + nbytes > self.size:
            raise ValueError(
                f"the file is truncated or corrupt: {description} needs {nbytes} bytes from byte {offset}, "
                f"but the file has {self.size} bytes"
            )

    def read(self, offset: int, nbytes: int, description: str = "a header") -> bytearray:
        self.check_range(description, offset, nbytes)
        data = bytearray(nbytes)
        self._read_into(memoryview(data), offset)
        return data

    def seek_to(self, offset: int) -> None:
        """Leave the caller's file at the end of what was loaded, where another object may begin."""
        self.file.seek(self.start + offset)

    def _read_into(self, target: memoryview, offset: int) -> None:
        if self._descriptor is None:
            self.file.seek(self.start + offset)
        while target:
            if self._descriptor is not None:
                read_bytes = os.preadv(self._descriptor, [target], self.start + offset)
            elif self._has_readinto:
                read_bytes = self.file.readinto(target)  # type: ignore[attr-defined]
            else:
                data = self.file.read(min(len(target), CHUNK_BYTES))
                read_bytes = len(data)
                target[:read_bytes] = data
            if not read_bytes:
                raise ValueError(f"the file was truncated at byte {offset} while being read")
            target, offset = target[read_bytes:], offset + read_bytes

    def _copy_extent(self, extent: Extent, target: memoryview) -> int:
        """Copy `extent` to `target`. Return the computed CRC if the extent has a checksum."""
        descriptor = self._descriptor
        crc = None if descriptor is None else read_extents_in_parallel(descriptor, self.start, [extent], [target])[0]
        return self._copy_sequentially(extent, target) if crc is None else crc

    def _copy_sequentially(self, extent: Extent, target: memoryview) -> int:
        crc = extent.initial_crc
        for offset in range(0, len(target), CHUNK_BYTES):
            chunk = target[offset : offset + CHUNK_BYTES]
            if extent.stream is None:
                self._read_into(chunk, extent.offset + offset)
            elif extent.stream.readinto(chunk) != len(chunk):  # type: ignore[attr-defined]
                raise ValueError(f"{extent.name} is shorter than its declared size of {extent.nbytes} bytes")
            crc = crc32(chunk, crc) if extent.crc else 0
        return crc

    def _upload_extent(self, extent: Extent, target: Tensor) -> int:
        """Copy `extent` to a GPU like `_copy_extent`, reading each chunk while the earlier ones are in flight."""
        crc, buffer_bytes = extent.initial_crc, min(1 << (extent.nbytes - 1).bit_length(), UPLOAD_CHUNK_BYTES)
        with cuda.device(target.device):
            for offset in range(0, extent.nbytes, buffer_bytes):
                # The allocator reuses a bounded number of pinned blocks, and an access waits for the block's last copy.
                buffer = empty(buffer_bytes, dtype=_UINT8, device="cpu", pin_memory=True)[: extent.nbytes - offset]
                crc = self._copy_extent(
                    extent._replace(offset=extent.offset + offset, initial_crc=crc), memoryview(buffer)
                )
                target[offset : offset + buffer_bytes].copy_(buffer, non_blocking=True)
        return crc

    def check_extents(self, extents: Iterable[Extent]) -> None:
        uncompressed_extents = [extent for extent in extents if extent.stream is None]
        for extent in uncompressed_extents:
            self.check_range(extent.name, extent.offset, extent.nbytes)
        if sum(extent.nbytes for extent in uncompressed_extents) > self.size:
            raise ValueError("the records of the file must not overlap")

    def read_extent(self, extent: Extent, gpu: Device | None = None) -> Tensor:
        """Return the bytes of a checked extent as a uint8 vector with its own storage, on `gpu` if it reads data."""
        if self.mode == "meta" and extent.is_tensor:
            return empty(extent.nbytes, dtype=_UINT8, device="meta")
        if self.mode == "metadata":
            return MemoryMap(-1, 0, extent.nbytes).view_bytes(0, extent.nbytes)
        if self._mapping and extent.stream is None and (self.start + extent.offset) % extent.alignment == 0:
            if gpu is None:
                return self._mapping.view_bytes(extent.offset, extent.nbytes)
            extent = extent._replace(crc=0)  # a write through a shared mapping does not update the checksum
        vector = empty(extent.nbytes, dtype=_UINT8, device=gpu or _CPU)
        crc = self._copy_extent(extent, memoryview(vector)) if gpu is None else self._upload_extent(extent, vector)
        check_crc(extent, crc)
        if extent.stream is not None:
            extent.stream.close()
        return vector

    def read_extents(self, extents: list[Extent], gpu: Device | None = None) -> list[Tensor]:
        """Check `extents`, and return a uint8 vector for each. Copies to the host run as one parallel job."""
        self.check_extents(extents)
        if self.mode != "copy" or gpu or self._descriptor is None or any(extent.stream for extent in extents):
            return [self.read_extent(extent, gpu) for extent in extents]
        vectors = [empty(extent.nbytes, dtype=_UINT8, device=_CPU) for extent in extents]
        targets = [memoryview(vector) for vector in vectors]
        crcs = read_extents_in_parallel(self._descriptor, self.start, extents, targets)
        for extent, target, crc in zip(extents, targets, crcs, strict=True):
            check_crc(extent, self._copy_sequentially(extent, target) if crc is None else crc)
        return vectors

    def view_as_dtype(self, vector: Tensor, dtype: DType, is_swapped: bool) -> Tensor:
        """View `vector` as `dtype`, after swapping its bytes in place if `is_swapped`."""
        if is_swapped and self.mode not in ("meta", "metadata"):
            vector.numpy().view(f"u{dtype.to_real().itemsize}").byteswap(inplace=True)
        return vector.view(dtype)


def check_crc(extent: Extent, crc: int) -> None:
    if extent.crc and crc != extent.crc:
        raise ValueError(f"{extent.name} is corrupt: the CRC-32 must be {extent.crc:08x}, but got {crc:08x}")


class Cursor:
    """Read consecutive fields from a source."""

    def __init__(self, source: Source, offset: int = 0) -> None:
        self.source, self.offset = source, offset

    def read_pickle(self) -> bytes:
        """Return the next pickle. Its length is not recorded, so read growing prefixes until one contains it."""
        prefix_bytes = 4096
        while True:
            data = bytes(self.source.read(self.offset, min(prefix_bytes, self.source.size - self.offset)))
            try:
                length = scan_pickle(data, False)[0]
            except EOFError:
                if len(data) < prefix_bytes or prefix_bytes >= MAX_PICKLE_BYTES:
                    raise ValueError(f"the file is truncated: the pickle at byte {self.offset} does not end") from None
                prefix_bytes *= 4
            else:
                self.offset += length
                return data[:length]

    def read_integers(self, format: str, description: str) -> tuple[int, ...]:
        data = self.source.read(self.offset, struct.calcsize(format), description)
        self.offset += len(data)
        return struct.unpack(format, data)


class SourceFile:
    """The file of a source up to the source's byte `size`, with the methods that zipfile and tarfile need."""

    def __init__(self, source: Source, size: int) -> None:
        self._source, self._position, self._end = source, source.start, source.start + size

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._end)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, f"the file position must be non-negative, but got {position}")
        self._position = position
        return position

    def read(self, nbytes: int = -1) -> bytes:
        remaining_bytes = max(self._end - self._position, 0)
        data = bytearray(remaining_bytes if nbytes < 0 else min(nbytes, remaining_bytes))
        if data:
            self._source._read_into(memoryview(data), self._position - self._source.start)
        self._position += len(data)
        return bytes(data)


def _get_archive_size(source: Source, record_offset: int) -> int | None:
    """Return the size of the source's first archive if its end record is at `record_offset`, or else None."""
    if record_offset + _END_RECORD.size > source.size:
        return None
    directory_size, directory_offset, comment_length = _END_RECORD.unpack(source.read(record_offset, _END_RECORD.size))
    recorded_offset = directory_offset + directory_size
    if record_offset >= _ZIP64_LOCATOR.size:
        locator = source.read(record_offset - _ZIP64_LOCATOR.size, _ZIP64_LOCATOR.size)
        signature, zip64_offset = _ZIP64_LOCATOR.unpack(locator)
        if signature == b"PK\x06\x07":
            recorded_offset = zip64_offset + _ZIP64_END_RECORD_BYTES + _ZIP64_LOCATOR.size
    # PyTorch records offsets from the start of the archive, and NumPy from the start of the file.
    if recorded_offset not in (record_offset, source.start + record_offset):
        return None
    return min(record_offset + _END_RECORD.size + comment_length, source.size)


def _find_first_archive_size(source: Source) -> int:
    """Search forward for the end record whose offsets match the archive at the start of `source`."""
    offset, chunk_bytes = 0, 4096
    while offset < source.size:
        chunk = source.read(offset, min(chunk_bytes + len(_END_SIGNATURE) - 1, source.size - offset))
        index = -1
        while (index := chunk.find(_END_SIGNATURE, index + 1)) >= 0:
            if size := _get_archive_size(source, offset + index):
                return size
        offset, chunk_bytes = offset + chunk_bytes, min(2 * chunk_bytes, CHUNK_BYTES)
    raise ValueError(
        f"the zip archive is truncated or corrupt: its {source.size} bytes contain no central directory; "
        "a download or a save is probably incomplete"
    )


def _is_first_record(source: Source, entry: zipfile.ZipInfo) -> bool:
    """Return whether the directory's `entry` describes the record at the start of `source`, by offset and checksum.

    The checksums differ if a shorter archive was written over a longer one, whose directory remains at the end.
    """
    if entry.header_offset != source.start:
        return False
    header = source.read(0, _LOCAL_HEADER.size)
    crc = entry.CRC.to_bytes(4, "little")
    if not header[_FLAGS_OFFSET] & _DATA_DESCRIPTOR_FLAG:
        return header.startswith(crc, _CRC_OFFSET)
    descriptor_offset = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header)[1:]) + entry.compress_size
    # A data descriptor starts with the checksum, or with a signature of 4 bytes and then the checksum.
    return descriptor_offset + 8 <= source.size and crc in source.read(descriptor_offset, 8)


def _open_first_archive(source: Source) -> tuple[zipfile.ZipFile, int]:
    """Return the archive at the start of `source`, and its size. zipfile alone finds the last one in a file."""
    with contextlib.suppress(zipfile.BadZipFile):
        archive = zipfile.ZipFile(SourceFile(source, source.size))
        if any(_is_first_record(source, entry) for entry in archive.infolist()):
            tail_offset = source.size - _END_RECORD.size - len(archive.comment)
            if source.read(tail_offset, len(_END_SIGNATURE)) == _END_SIGNATURE:
                return archive, source.size
    size = _find_first_archive_size(source)
    return zipfile.ZipFile(SourceFile(source, size)), size


class Archive:
    """A zip file. zipfile reads the directory and inflates; stored records go straight to their storages."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._zip, self.size = _open_first_archive(source)
        self.entries = {entry.filename: entry for entry in self._zip.infolist() if not entry.is_dir()}
        if sum(entry.compress_size for entry in self.entries.values()) > source.size:
            raise ValueError(f"the total record size exceeds the file size of {source.size} bytes")

    def get_extent(self, name: str, alignment: int = 1) -> Extent:
        entry, description = self.entries[name], f"the record {name!r}"
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            if entry.file_size > MAX_COMPRESSION_RATIO * entry.compress_size:
                raise ValueError(
                    f"{description} must have a size of at most {MAX_COMPRESSION_RATIO} times its compressed size "
                    f"{entry.compress_size}, but got {entry.file_size}"
                )
            return Extent(description, 0, entry.file_size, stream=self._zip.open(entry))
        if entry.compress_type != zipfile.ZIP_STORED or entry.flag_bits & 1 or entry.file_size != entry.compress_size:
            raise ValueError(f"{description} is neither stored nor deflated, or is encrypted")
        start = entry.header_offset - self.source.start
        magic, *lengths = _LOCAL_HEADER.unpack(self.source.read(start, _LOCAL_HEADER.size, description))
        if magic != b"PK\x03\x04":
            raise ValueError(f"{description} has no header at byte {start}")
        return Extent(description, start + _LOCAL_HEADER.size + sum(lengths), entry.file_size, alignment, entry.CRC)

    def read_head(self, name: str, max_bytes: int) -> bytes:
        """Return up to `max_bytes` bytes from the start of a record, without verifying its checksum."""
        extent = self.get_extent(name)
        if extent.stream is None:
            return bytes(self.source.read(extent.offset, min(extent.nbytes, max_bytes), extent.name))
        with extent.stream as stream:
            return stream.read(max_bytes)

    def read_record(self, name: str, max_bytes: int) -> bytes:
        extent = self.get_extent(name)
        if extent.nbytes > max_bytes:
            raise ValueError(f"{extent.name} must have at most {max_bytes} bytes, but got {extent.nbytes}")
        data = self.read_head(name, extent.nbytes)
        check_crc(extent, crc32(data))
        return data


@contextlib.contextmanager
def open_source(f: Any, mode: ReadMode) -> Iterator[Source]:
    with contextlib.ExitStack() as stack:
        if isinstance(f, bytes) and b"\0" in f:
            raise TypeError("load(): f must be a path or a binary file, but got a file's contents; use io.BytesIO(f)")
        if isinstance(f, str | bytes | os.PathLike):
            f = stack.enter_context(open(f, "rb"))
        elif not hasattr(f, "read") or isinstance(f, io.TextIOBase):
            raise TypeError(f"load(): f must be a path or a binary file, but got {type(f).__name__}")
        if hasattr(f, "writable") and f.writable():
            f.flush()  # reads bypass the file object's buffer
        is_seekable = f.seekable() if hasattr(f, "seekable") else hasattr(f, "seek") and hasattr(f, "tell")
        yield Source(f if is_seekable else io.BytesIO(f.read()), mode)
