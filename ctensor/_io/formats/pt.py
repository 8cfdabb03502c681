"""PyTorch's .pt format since 1.6: a zip archive of one pickle and the storages that it refers to."""

from typing import Any

from ctensor._io.pickler import pickle_object
from ctensor._io.reader import MAX_PICKLE_BYTES, Archive
from ctensor._io.storages import StorageLoader, parse_reference
from ctensor._io.unpickling import LoadOptions, unpickle
from ctensor._io.writer import Sink, iterate_chunks, write_zip


def write_checkpoint(
    sink: Sink, obj: Any, pickle_module: Any, protocol: int | None, has_byteorder_record: bool
) -> None:
    data, storages = pickle_object(obj, pickle_module, protocol, is_legacy=False)
    # No .format_version record: it would promise PyTorch's own zip layout, byte for byte.
    small_records = {"data.pkl": data, "byteorder": b"little", "version": b"3\n"}
    if not has_byteorder_record:
        del small_records["byteorder"]
    records: list[Any] = [(f"archive/{name}", len(data), [data]) for name, data in small_records.items()]
    records += [(f"archive/data/{key}", len(vector), iterate_chunks(vector)) for key, _, vector in storages]
    write_zip(sink, records)


def find_root_directory(archive: Archive) -> str:
    """Return the directory, of any name, that contains the pickle, or "" if `archive` is not a .pt file."""
    pickle_names = (name for name in archive.entries if name.endswith("/data.pkl") and name.count("/") == 1)
    return next(pickle_names, "").removesuffix("data.pkl")


def read_pickle(archive: Archive, root_directory: str) -> bytes:
    if f"{root_directory}constants.pkl" in archive.entries:
        raise ValueError("f must contain saved tensors, but got a TorchScript program")
    return archive.read_record(f"{root_directory}data.pkl", MAX_PICKLE_BYTES)


def read_checkpoint(archive: Archive, root_directory: str, options: LoadOptions) -> Any:
    data = read_pickle(archive, root_directory)
    byteorder_name, prefix = f"{root_directory}byteorder", f"{root_directory}data/"
    byteorder = archive.read_record(byteorder_name, 8) if byteorder_name in archive.entries else b"little"
    if byteorder not in (b"little", b"big"):
        raise ValueError(f"the byteorder record must be b'little' or b'big', but got {byteorder!r}")
    extents = {
        name.removeprefix(prefix): archive.get_extent(name, 8) for name in archive.entries if name.startswith(prefix)
    }
    loader = StorageLoader(archive.source, extents, options, is_swapped=byteorder == b"big")
    return unpickle(data, options, lambda persistent_id: loader.load_storage(parse_reference(persistent_id)))
