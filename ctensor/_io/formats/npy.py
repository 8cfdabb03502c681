"""NumPy's .npy and .npz. numpy.lib.format reads and writes the headers."""

import copy
import functools
import io
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from isal.isal_zlib import crc32
from numpy.lib import format as npy_format

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType, get_dtype_by_name
from ctensor._io.diagnosis import PARSE_ERRORS
from ctensor._io.reader import MAX_PICKLE_BYTES, Archive, Cursor, Extent, Source
from ctensor._io.unpickling import LoadOptions, unpickle
from ctensor._io.writer import Sink, iterate_chunks, write_zip
from ctensor._ops.creation.factories import as_tensor
from ctensor._spec.dtypes import BY_NAME

MAGIC = npy_format.MAGIC_PREFIX
MAX_HEADER_BYTES = 10_000 + 12  # NumPy's own limit, after the magic string and the length
MAX_NDIM = 64  # of arrays and of tensors


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    length: int
    tensor_dtype: DType | None = None  # None for strings, dates and records, which tensors lack

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_tensor(self) -> bool:
        return self.tensor_dtype is not None

    def get_extent(self, header_offset: int) -> Extent:
        offset = header_offset + self.length
        return Extent("the array", offset, self.nbytes, self.dtype.alignment, is_tensor=self.is_tensor)


@functools.lru_cache(maxsize=256)
def _parse_header(head: bytes) -> _Header:
    """Parse a header once for all the shards or records that have it."""
    stream = io.BytesIO(head)
    version = npy_format.read_magic(stream)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"the format version must be 1.0, 2.0 or 3.0, but got {version}")
    read_fields = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
    shape, fortran_order, dtype = read_fields(stream)
    if version == (3, 0):  # version 2.0 with a UTF-8 header, for which NumPy has no public reader
        text = head[12 : stream.tell()].decode().encode("ascii", "backslashreplace")
        dtype = read_fields(io.BytesIO(len(text).to_bytes(4, "little") + text), len(text))[2]
    tensor_dtype = get_dtype_by_name(dtype.name) if dtype.name in BY_NAME else None
    return _Header(shape, fortran_order, dtype, stream.tell(), tensor_dtype)


def _read_header(head: bytes | bytearray, description: str) -> _Header:
    length_field = head[8 : 10 if head[6:7] == b"\1" else 12]
    try:
        header = _parse_header(bytes(head[: 8 + len(length_field) + int.from_bytes(length_field, "little")]))
    except (*PARSE_ERRORS, MemoryError) as error:  # Python's parser raises MemoryError for deep nesting
        cause = str(error) or "it is nested too deeply"
        raise ValueError(f"{description} has a truncated or invalid .npy header: {cause}") from error
    if len(header.shape) > MAX_NDIM or not all(type(size) is int and size >= 0 for size in header.shape):
        raise ValueError(f"{description} must have at most {MAX_NDIM} non-negative sizes, but got shape {header.shape}")
    if math.prod(filter(None, [*header.shape, header.dtype.itemsize])) >= 2**63:
        raise ValueError(f"{description} must have strides that do not overflow int64, but got shape {header.shape}")
    # The field names of a dtype are mutable, so two arrays must not share one.
    return header if header.is_tensor else header._replace(dtype=copy.deepcopy(header.dtype))


def _create_array(source: Source, vector: Tensor, header: _Header) -> Any:
    """Return a tensor, or an ndarray for a dtype that tensors lack."""
    if header.tensor_dtype is None:
        return np.ndarray(header.shape, header.dtype, vector.numpy(), order="F" if header.fortran_order else "C")
    flat_tensor = source.view_as_dtype(vector, header.tensor_dtype, not header.dtype.isnative)
    return (flat_tensor.view(header.shape[::-1]).T if header.fortran_order else flat_tensor.view(header.shape)).detach()


def _select_gpu(header: _Header, options: LoadOptions) -> Device | None:
    """Return the GPU to read an array to, unless the host must keep it or swap its bytes."""
    return options.select_gpu() if header.is_tensor and header.dtype.isnative else None


def _check_objects_allowed(description: str, options: LoadOptions) -> None:
    if options.policy == "restrict":
        raise ValueError(
            f"{description} contains pickled Python objects, which could run any code; pass weights_only=False only if "
            "you trust the file"
        )


def read_npy(source: Source, options: LoadOptions) -> Any:
    header = _read_header(source.read(0, min(source.size, MAX_HEADER_BYTES)), "it")
    if header.dtype.hasobject:
        _check_objects_allowed("it", options)
        cursor = Cursor(source, header.length)
        result, end = unpickle(cursor.read_pickle(), options), cursor.offset
    else:
        (vector,) = source.read_extents([header.get_extent(0)], _select_gpu(header, options))
        result, end = _create_array(source, vector, header), header.length + header.nbytes
    source.seek_to(end)
    return result


def map_arrays(source: Source, array_count: int) -> list[Tensor]:
    """Return the first `array_count` consecutive arrays of a source whose mode is "map_readonly"."""
    tensors, offset = [], 0
    for index in range(array_count):
        if offset == source.size:
            raise ValueError(f"it must contain {array_count} arrays, but got {index}")
        head = source.read(offset, min(source.size - offset, MAX_HEADER_BYTES))
        header = _read_header(head, "it")
        if not header.is_tensor or not header.dtype.isnative:
            raise ValueError(f"its dtype must be numeric and in native byte order, but got {header.dtype}")
        tensors.append(_create_array(source, source.read_extents([header.get_extent(offset)])[0], header))
        offset += header.length + header.nbytes
    return tensors


def encode_header(dtype: DType, shape: tuple[int, ...], length: int) -> bytes:
    """Return a header that is padded to `length` bytes, which NumPy's own function cannot do."""
    fields = {"descr": np.dtype(dtype.name).str, "fortran_order": False, "shape": shape}
    prefix = npy_format.magic(1, 0) + (length - 10).to_bytes(2, "little")
    return (prefix + repr(fields).encode()).ljust(length - 1) + b"\n"


def read_npz(archive: Archive, options: LoadOptions) -> dict[str, Any]:
    """Return the members by name. As in NumPy, a member that is not an array is returned as bytes."""
    names = list(archive.entries)
    if names and not any(name.endswith(".npy") or archive.read_head(name, len(MAGIC)) == MAGIC for name in names):
        raise ValueError(
            f"a zip file must contain data.pkl (.pt) or .npy records (.npz), but got {names[:5]}; extract it if it "
            "contains a checkpoint"
        )
    members, headers, extents = {}, {}, []
    for name in names:
        head = archive.read_head(name, MAX_HEADER_BYTES)
        # macOS adds a resource fork named "._x.npy" when it archives "x.npy".
        if not head.startswith(MAGIC) and (not name.endswith(".npy") or name.rpartition("/")[2].startswith("._")):
            members[name] = archive.read_record(name, archive.entries[name].file_size)
            continue
        header = _read_header(head, f"the record {name!r}")
        if header.dtype.hasobject:
            _check_objects_allowed(f"the record {name!r}", options)
            members[name] = unpickle(archive.read_record(name, MAX_PICKLE_BYTES)[header.length :], options)
            continue
        headers[name] = header
        record = archive.get_extent(name, header.dtype.alignment)._replace(is_tensor=header.is_tensor)
        if header.length + header.nbytes != record.nbytes:
            raise ValueError(f"{record.name} must have {header.length + header.nbytes} bytes, but got {record.nbytes}")
        if record.stream:
            record.stream.read(header.length)
        header_crc = crc32(head[: header.length])
        extents.append(
            record._replace(offset=record.offset + header.length, nbytes=header.nbytes, initial_crc=header_crc)
        )
    source = archive.source
    if options.select_gpu() is None:
        vectors = source.read_extents(extents)
    else:
        source.check_extents(extents)
        vectors = list(map(source.read_extent, extents, [_select_gpu(header, options) for header in headers.values()]))
    for (name, header), vector in zip(headers.items(), vectors, strict=True):
        members[name] = _create_array(source, vector, header)
    # A member "x" takes precedence over "x.npy", which then keeps its suffix.
    return {name if (key := name.removesuffix(".npy")) in members else key: members[name] for name in names}


def _encode_array(value: Any, description: str) -> tuple[int, Any]:
    """Return the length and the chunks of one .npy file."""
    if not isinstance(value, Tensor | np.ndarray | np.generic | int | float | complex):
        raise TypeError(
            f"save(): {description} must be a tensor, but got {type(value).__name__}; use .pt for other objects"
        )
    tensor = value if isinstance(value, Tensor) else as_tensor(np.asarray(value), device="cpu")
    if tensor.is_sparse:
        raise TypeError(f"save(): {description} must be strided for NumPy's formats, but got sparse_coo; use .pt")
    if BY_NAME[name := tensor.dtype.name].needs_ml_dtypes:
        raise TypeError(
            f"save(): {description} must have a NumPy dtype, but got {name}; convert it, or use .safetensors"
        )
    header = io.BytesIO()
    fields = {"descr": np.dtype(tensor.dtype.name).str, "fortran_order": False, "shape": tuple(tensor.shape)}
    npy_format.write_array_header_1_0(header, fields)
    return header.tell() + tensor.nbytes, itertools.chain([header.getvalue()], iterate_chunks(tensor))


def write_npy(sink: Sink, obj: Any) -> None:
    for chunk in _encode_array(obj, "the contents of a .npy file")[1]:
        sink.write(chunk)


def write_npz(sink: Sink, obj: Any) -> None:
    if not isinstance(obj, Mapping) or not all(isinstance(name, str) and "\0" not in name for name in obj):
        raise TypeError(
            f"save(): obj must be a dict from strings to tensors for the npz format, but got {type(obj).__name__}"
            + (f" with the keys {list(obj)[:5]}" if isinstance(obj, Mapping) else "")
        )
    write_zip(sink, [(f"{name}.npy", *_encode_array(value, repr(name))) for name, value in obj.items()])
