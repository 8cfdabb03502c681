"""Write the bytes of tensors, and zip archives of aligned records."""

import errno
import io
import math
import struct
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ctensor._core import Tensor
from ctensor._dtype import DType, get_dtype_by_name
from ctensor._io.page_cache import start_writeback
from ctensor._layout import contiguous_format

CHUNK_BYTES = 512 << 10
GPU_CHUNK_BYTES = 16 << 20
WRITEBACK_BYTES = 4 << 20
ALIGNMENT = 64
_LOCAL_HEADER_BYTES, _ZIP64_FIELD_BYTES = 30, 20
_UINT8 = get_dtype_by_name("uint8")


class Sink:
    """A file wrapper that counts the bytes written, so that the file need not be seekable or at its start."""

    def __init__(self, file: IO[bytes], is_durable: bool = False) -> None:
        self._file, self._is_durable = file, is_durable
        self._position = self._writeback_offset = 0

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        size, offset = len(data), 0
        while offset < size:  # a raw file may accept only a prefix
            written_bytes = self._file.write(memoryview(data)[offset:] if offset else data)
            if written_bytes is None and isinstance(self._file, io.RawIOBase):
                raise BlockingIOError(
                    errno.EAGAIN, "save(): f must accept every write, but got a non-blocking file that is full"
                )
            offset = size if written_bytes is None else offset + written_bytes
        self._position += size
        if self._is_durable and self._position - self._writeback_offset >= WRITEBACK_BYTES:
            # Start the writeback early, so that the final fsync has less data to wait for.
            start_writeback(self._file.fileno(), self._writeback_offset, self._position - self._writeback_offset)
            self._writeback_offset = self._position
        return size

    def overwrite_start(self, data: bytes) -> None:
        """Replace the first bytes that were written. The file must be seekable."""
        self._file.seek(-self._position, io.SEEK_CUR)
        self._file.write(data)
        self._file.seek(self._position - len(data), io.SEEK_CUR)

    def flush(self) -> None:
        self._file.flush()


def iterate_chunks(tensor: Tensor, dtype: DType | None = None) -> Iterator[memoryview]:
    """Yield the bytes of the elements in row-major order, converted to `dtype`, in chunks of bounded size.

    Each chunk is a copy, so its checksum holds even if another thread is changing the tensor.
    """
    tensor = tensor.as_subclass(Tensor).detach()
    max_bytes = GPU_CHUNK_BYTES if tensor.is_cuda else CHUNK_BYTES
    if tensor.nbytes <= max_bytes:
        yield memoryview(
            tensor.to(dtype or tensor.dtype, copy=True, memory_format=contiguous_format).cpu().view(-1).view(_UINT8)
        )
    elif len(tensor) == 1:
        yield from iterate_chunks(tensor[0], dtype)
    else:
        rows_per_chunk = max(max_bytes // (math.prod(tensor.shape[1:]) * tensor.itemsize), 1)
        for start in range(0, len(tensor), rows_per_chunk):
            yield from iterate_chunks(tensor[start : start + rows_per_chunk], dtype)


def write_zip(sink: Sink, records: Iterable[tuple[str, int, Iterable[Any]]]) -> None:
    """Store each record (name, size, chunks), aligned so that it can be mapped.

    zipfile writes the headers and the directory. The data bypasses it, to use a faster CRC.
    """
    import zipfile

    from isal.isal_zlib import crc32

    entries = []
    for name, size, chunks in records:
        entry = zipfile.ZipInfo(name)
        entry.header_offset, entry.flag_bits = sink.tell(), 0x08  # the CRC and the sizes follow the data
        entry.file_size = entry.compress_size = size
        is_zip64 = size > zipfile.ZIP64_LIMIT
        padding = (
            -(entry.header_offset + _LOCAL_HEADER_BYTES + len(name.encode()) + _ZIP64_FIELD_BYTES * is_zip64 + 4)
            % ALIGNMENT
        )
        entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
        sink.write(entry.FileHeader(is_zip64))
        entry.extra, entry.CRC = b"", 0
        for chunk in chunks:
            entry.CRC = crc32(chunk, entry.CRC)
            sink.write(chunk)
        sink.write(struct.pack("<4sLQQ" if is_zip64 else "<4sLLL", b"PK\x07\x08", entry.CRC, size, size))
        entries.append(entry)
    with zipfile.ZipFile(sink, "w") as archive:  # type: ignore[call-overload]
        archive.filelist += entries
