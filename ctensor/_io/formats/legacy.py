"""PyTorch's formats before 1.6: a sequence of pickles and storages, and the tar archive of the first releases."""

import pickle
import struct
from typing import Any

from ctensor._io.pickler import pickle_object
from ctensor._io.reader import Cursor, Extent, Source, SourceFile
from ctensor._io.storages import StorageLoader, StorageReference, decode_text, parse_reference, slice_storage
from ctensor._io.torch_names import rebuild_tensor_v2
from ctensor._io.unpickling import InertObject, LoadOptions, unpickle, visit_persistent_ids
from ctensor._io.writer import Sink, iterate_chunks

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
FORMAT_VERSION = 1001
_SYSTEM_INFO = {
    "protocol_version": FORMAT_VERSION,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}
_TAR_MEMBERS = ("storages", "tensors", "pickle")


def _skip_storage(cursor: Cursor, reference: StorageReference) -> Extent:
    """Return the extent of the next storage, which follows its element count."""
    description, itemsize = f"the storage {reference.key!r}", reference.dtype.itemsize
    (numel,) = cursor.read_integers("<Q", description)
    # A tensor of any dtype may use a storage of bytes.
    extent = Extent(description, cursor.offset, numel * itemsize, 8 if reference.dtype.name == "uint8" else itemsize)
    cursor.source.check_range(description, extent.offset, extent.nbytes)
    cursor.offset += extent.nbytes
    return extent


# The sequence format: five pickles (magic number, version, system, object, storage keys), then the storages.


def is_sequence(head: bytes | bytearray) -> bool:
    return MAGIC_NUMBER.to_bytes(10, "little") in head[:32] or str(MAGIC_NUMBER).encode() in head[:32]


def write_sequence(sink: Sink, obj: Any, pickle_module: Any, protocol: int | None) -> None:
    data, storages = pickle_object(obj, pickle_module, protocol, is_legacy=True)
    for header in (MAGIC_NUMBER, FORMAT_VERSION, _SYSTEM_INFO):
        sink.write(pickle.dumps(header, protocol))
    sink.write(data)
    sink.write(pickle.dumps([key for key, _, _ in storages], protocol))
    for _, numel, vector in storages:
        sink.write(struct.pack("<Q", numel))
        for chunk in iterate_chunks(vector):
            sink.write(chunk)


def _read_object_pickle(cursor: Cursor) -> bytes:
    return [cursor.read_pickle() for _ in range(4)][-1]


def read_sequence_pickle(source: Source) -> bytes:
    return _read_object_pickle(Cursor(source))


def _is_module_id(persistent_id: Any) -> bool:
    """Return whether a persistent id is ("module", class, source path, source code), the class of a pickled module."""
    return isinstance(persistent_id, tuple) and len(persistent_id) == 4 and decode_text(persistent_id[0]) == "module"


def _get_module_class(cls: type, options: LoadOptions) -> type:
    if options.policy == "restrict":  # `scan_pickle` cannot track the uses of a class that a persistent id returns
        raise pickle.UnpicklingError("a module saved before PyTorch 1.6 requires weights_only=False")
    return cls


def read_sequence(source: Source, options: LoadOptions) -> Any:
    cursor = Cursor(source)
    data = _read_object_pickle(cursor)
    keys = unpickle(cursor.read_pickle(), options)
    references: dict[str, StorageReference] = {}

    def record_reference(persistent_id: Any) -> Any:
        if _is_module_id(persistent_id):
            return _get_module_class(type("Module", (InertObject,), {}), options)
        reference = parse_reference(persistent_id)
        references.setdefault(reference.key, reference)
        return InertObject()

    def load_persistent_id(persistent_id: Any) -> Any:
        if _is_module_id(persistent_id):
            return _get_module_class(persistent_id[1], options)
        return loader.load_storage(parse_reference(persistent_id))

    visit_persistent_ids(data, options, record_reference)  # the dtypes determine where each storage ends
    if not isinstance(keys, list):
        raise ValueError(f"the storage keys must be a list, but got {type(keys).__name__}")
    extents = {key: _skip_storage(cursor, references[key]) for key in map(decode_text, keys)}
    loader = StorageLoader(source, extents, options)
    result = unpickle(data, options, load_persistent_id)
    source.seek_to(cursor.offset)
    return result


# The tar format: the members "storages" and "tensors" define objects by integer key, to which "pickle" refers.


def is_tar(head: bytes | bytearray) -> bool:
    return head[257:262] == b"ustar"


def _find_tar_members(source: Source) -> dict[str, Cursor]:
    import tarfile  # slow to import, and rarely needed

    offsets, previous_offset = {}, -1
    try:
        with tarfile.open(fileobj=SourceFile(source, source.size), mode="r:") as archive:  # type: ignore[call-overload]
            for member in archive:
                if member.offset <= previous_offset:  # tarfile follows a negative size, and may never terminate
                    raise tarfile.ReadError(f"the member at byte {previous_offset} has a negative size")
                offsets[member.name], previous_offset = member.offset_data - source.start, member.offset
    except tarfile.ReadError as error:
        raise ValueError(f"the tar archive is truncated or corrupt: {error}") from error
    if not offsets.keys() >= set(_TAR_MEMBERS):
        raise ValueError(
            f"a tar archive must have the members {list(_TAR_MEMBERS)}, "
            f"but got {list(offsets)[:5]}; if the archive is not truncated, extract the checkpoint from it"
        )
    return {name: Cursor(source, offsets[name]) for name in _TAR_MEMBERS}


def read_tar_pickle(source: Source) -> bytes:
    return _find_tar_members(source)["pickle"].read_pickle()


def _read_tar_storages(cursor: Cursor, options: LoadOptions) -> dict[int, Any]:
    references, extents = [], {}
    for _ in range(unpickle(cursor.read_pickle(), options)):
        key, location, storage_class = unpickle(cursor.read_pickle(), options)
        reference = parse_reference(("storage", storage_class, f"{key:d}", location, 0))
        extent = extents[reference.key] = _skip_storage(cursor, reference)
        references.append(reference._replace(nbytes=extent.nbytes))
    loader = StorageLoader(cursor.source, extents, options)
    storages: dict[int, Any] = {int(reference.key): loader.load_storage(reference) for reference in references}
    for key, base_key, offset, numel in unpickle(cursor.read_pickle(), options):
        storages[int(key)] = slice_storage(storages[int(base_key)], offset, numel)
    return storages


def read_tar(source: Source, options: LoadOptions) -> Any:
    members = _find_tar_members(source)
    objects = _read_tar_storages(members["storages"], options)
    cursor = members["tensors"]
    for _ in range(unpickle(cursor.read_pickle(), options)):
        key, storage_key, _ = unpickle(cursor.read_pickle(), options)
        description = f"the tensor {key:d}"
        (ndim,) = cursor.read_integers("<I4x", description)
        *geometry, offset = cursor.read_integers(f"<{2 * ndim + 1}q", description)
        objects[key] = rebuild_tensor_v2(objects[int(storage_key)], offset, geometry[:ndim], geometry[ndim:])

    def load_persistent_id(persistent_id: Any) -> Any:
        if isinstance(persistent_id, tuple):  # (class, source path, source code)
            return _get_module_class(persistent_id[0], options)
        return objects[int(persistent_id)]

    return unpickle(members["pickle"].read_pickle(), options, load_persistent_id)
