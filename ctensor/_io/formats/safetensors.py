"""safetensors: the header's length, a JSON header, then the tensors' bytes end to end."""

import json
import math
import reprlib
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import get_dtype_by_name
from ctensor._io.placeholders import create_tensor_placeholder, get_placeholder_class
from ctensor._io.reader import Extent, Source
from ctensor._io.torch_names import REBUILD_V3
from ctensor._io.writer import Sink, iterate_chunks
from ctensor._spec.dtypes import DTYPES

MAX_HEADER_BYTES = 100_000_000
METADATA_KEY = "__metadata__"
_DTYPE_CODES = {spec.name: f"{spec.kind.upper()}{8 * spec.itemsize}" for spec in DTYPES if spec.name != "complex128"}
_DTYPE_CODES |= {"bool": "BOOL", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"}
_DTYPES = {code: get_dtype_by_name(name) for name, code in _DTYPE_CODES.items()}
# PyTorch's dtypes of one byte that ctensor lacks. Their tensors load as placeholders.
_UNSUPPORTED_DTYPE_NAMES = {
    "F8_E8M0": "float8_e8m0fnu", "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F4": "float4_e2m1fn_x2",
}  # fmt: skip
_DTYPES |= dict.fromkeys(_UNSUPPORTED_DTYPE_NAMES, get_dtype_by_name("uint8"))


def is_safetensors(head: bytes | bytearray) -> bool:
    """Return whether `head` is a 64-bit length, whose high bytes no text has, followed by a JSON object."""
    return head[5:8] == bytes(3) and head[8:].lstrip().startswith(b"{")


def _create_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        duplicate_key = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the keys of the header must be unique, but got {duplicate_key!r} twice")
    return result


def _is_string_mapping(metadata: Any) -> bool:
    return isinstance(metadata, Mapping) and all(isinstance(text, str) for pair in metadata.items() for text in pair)


def _get_shape(entry: Any) -> list[int]:
    """Return the tensor's shape. For F4, the header counts 4-bit values, and PyTorch counts pairs of them."""
    shape = entry["shape"]
    if entry["dtype"] != "F4":
        return shape
    if not shape or shape[-1] % 2:
        raise ValueError(f"the last size of an F4 tensor must be even, but got the shape {shape}")
    return [*shape[:-1], shape[-1] // 2]


def _create_tensor(vector: Tensor, entry: Any) -> Any:
    tensor = vector.view(_DTYPES[entry["dtype"]]).view(_get_shape(entry)).detach()
    if (dtype_name := _UNSUPPORTED_DTYPE_NAMES.get(entry["dtype"])) is None:
        return tensor
    geometry = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    args: tuple[Any, ...] = (
        tensor.untyped_storage(),
        *geometry,
        False,
        OrderedDict(),
        get_placeholder_class("torch", dtype_name),
    )
    return create_tensor_placeholder(f"dtype={dtype_name}", REBUILD_V3, args)


def _parse_extent(name: str, entry: Any, data_start: int) -> Extent:
    description = f"the tensor {name!r}"
    try:
        dtype_code, shape, (begin, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
        dtype = _DTYPES.get(dtype_code)
        for integer in shape + [begin, end]:  # noqa: RUF005 (concatenation raises unless shape is a list)
            if type(integer) is not int or not 0 <= integer < 2**63:
                raise ValueError
    except (KeyError, TypeError, ValueError):
        raise ValueError(
            f"{description} must have a valid dtype, shape and data_offsets, but got {reprlib.repr(entry)}"
        ) from None
    if dtype is None:
        raise ValueError(f"{description} must have a supported dtype, but got {dtype_code}")
    if len(shape) > 64 or math.prod(_get_shape(entry)) * dtype.itemsize != end - begin:
        raise ValueError(
            f"{description} must have at most 64 dimensions and a byte size that matches dtype {dtype_code} and shape "
            f"{shape[:65]}, but got {end - begin} bytes"
        )
    return Extent(description, data_start + begin, end - begin, dtype.to_real().itemsize)


class Header(NamedTuple):
    entries: dict[str, Any]
    metadata: dict[str, str]
    data_offset: int


def read_header(source: Source) -> Header:
    length = int.from_bytes(source.read(0, 8), "little")
    if length > MAX_HEADER_BYTES:
        raise ValueError(f"the header length must be at most {MAX_HEADER_BYTES} bytes, but got {length}")
    entries = json.loads(source.read(8, length, "the header").decode(), object_pairs_hook=_create_unique_dict)
    metadata = entries.pop(METADATA_KEY, None) or {}
    if not _is_string_mapping(metadata):
        raise ValueError(f"{METADATA_KEY} must map strings to strings, but got {reprlib.repr(metadata)}")
    return Header(entries, metadata, 8 + length)


def read_tensors(source: Source, gpu: Device | None = None) -> dict[str, Tensor]:
    entries, _, end_offset = read_header(source)
    extents = [_parse_extent(name, entry, end_offset) for name, entry in entries.items()]
    for extent in sorted(extents, key=lambda extent: (extent.offset, extent.nbytes)):
        if extent.offset != end_offset:
            raise ValueError(
                f"{extent.name} starts at byte {extent.offset}, but the preceding data ends at byte {end_offset}"
            )
        end_offset += extent.nbytes
    if end_offset != source.size:
        cause = "the file is truncated" if end_offset > source.size else "the file has trailing data"
        raise ValueError(f"{cause}: the tensors end at byte {end_offset}, but the file has {source.size} bytes")
    source.seek_to(end_offset)
    return {
        name: _create_tensor(vector, entry)
        for (name, entry), vector in zip(entries.items(), source.read_extents(extents, gpu), strict=True)
    }


def write_tensors(sink: Sink, obj: Any, metadata: Any = None) -> None:
    if not isinstance(obj, Mapping):
        raise TypeError(f"save(): obj must be a dict of tensors for safetensors, but got {type(obj).__name__}")
    if metadata is not None and not _is_string_mapping(metadata):
        raise TypeError(f"save(): metadata must be a dict from strings to strings, but got {reprlib.repr(metadata)}")
    for name, tensor in obj.items():
        if not isinstance(name, str) or name == METADATA_KEY or not isinstance(tensor, Tensor):
            raise TypeError(
                f"save(): obj must map names to tensors for safetensors, but got {type(tensor).__name__} "
                f"for {name!r}; use .pt"
            )
        if tensor.is_sparse:
            raise TypeError(f"save(): {name!r} must be strided for safetensors, but got sparse_coo; use .pt")
        if tensor.dtype.name not in _DTYPE_CODES:
            raise TypeError(f"save(): {name!r} must have a safetensors dtype, but got {tensor.dtype.name}; use .pt")
    header: dict[str, Any] = ({} if metadata is None else {METADATA_KEY: dict(metadata)}) | dict.fromkeys(obj)
    items_by_itemsize = sorted(obj.items(), key=lambda item: -item[1].itemsize)  # so that every tensor is aligned
    end_offset = 0
    for name, tensor in items_by_itemsize:
        offsets = [end_offset, end_offset := end_offset + tensor.nbytes]
        header[name] = {"dtype": _DTYPE_CODES[tensor.dtype.name], "shape": tensor.shape, "data_offsets": offsets}
    header_bytes = json.dumps(header, separators=(",", ":"), ensure_ascii=False, check_circular=False).encode()
    header_bytes += b" " * (-(8 + len(header_bytes)) % 64)
    if len(header_bytes) > MAX_HEADER_BYTES:
        raise ValueError(f"save(): the header must be at most {MAX_HEADER_BYTES} bytes, but got {len(header_bytes)}")
    sink.write(len(header_bytes).to_bytes(8, "little") + header_bytes)
    for _, tensor in items_by_itemsize:
        for chunk in iterate_chunks(tensor):
            sink.write(chunk)
