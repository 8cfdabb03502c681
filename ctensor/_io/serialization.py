"""`save` and `load`, which choose the format."""

import contextlib
import errno
import os
import pickle
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from ctensor._io.reader import ReadMode, Source
    from ctensor._io.unpickling import LoadOptions

File: TypeAlias = str | bytes | os.PathLike[Any] | IO[bytes]
DEFAULT_PROTOCOL = 2  # the only one that PyTorch reads with weights_only=True
_SUFFIXES = {".safetensors": "safetensors", ".npy": "npy", ".npz": "npz"}
_HEAD_BYTES = 512  # a tar header


def _get_path(f: File) -> str | None:
    name = f if isinstance(f, str | bytes | os.PathLike) else getattr(f, "name", None)
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else None


def save(
    obj: Any,
    f: File,
    pickle_module: Any = pickle,
    pickle_protocol: int | None = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
    *,
    format: str | None = None,
    metadata: dict[str, str] | None = None,
) -> None:
    """Write tensors and containers of them to a path or a binary file.

    `format` is "pt", "safetensors", "npy" or "npz". By default the suffix selects it, and any other
    suffix means "pt". `metadata` is for safetensors. The other parameters are PyTorch's, and apply to
    "pt". An existing file is modified only after the new contents are complete and on the disk.

    Example:
        >>> ctensor.save({"weight": ctensor.ones(2)}, "model.safetensors")
        >>> ctensor.load("model.safetensors")["weight"].tolist()
        [1.0, 1.0]
    """
    from ctensor._io import destination
    from ctensor._io.formats import legacy, npy, pt, safetensors

    def write_pt(sink: Any, obj: Any) -> None:
        if _use_new_zipfile_serialization:
            pt.write_checkpoint(sink, obj, pickle_module, pickle_protocol, not _disable_byteorder_record)
        else:
            legacy.write_sequence(sink, obj, pickle_module, pickle_protocol)

    format = format or _SUFFIXES.get(os.path.splitext(_get_path(f) or "")[1].lower(), "pt")
    writers = {"pt": write_pt, "safetensors": safetensors.write_tensors, "npy": npy.write_npy, "npz": npy.write_npz}
    if format not in writers:
        raise ValueError(f"save(): format must be one of {list(writers)}, but got {format!r}")
    if metadata is not None and format != "safetensors":
        raise ValueError(f"save(): format must be 'safetensors' to store metadata, but got {format!r}")
    if not hasattr(pickle_module, "Pickler"):
        raise TypeError(f"save(): pickle_module must have a Pickler class, but got {pickle_module!r}")
    if pickle_protocol == 0:
        raise ValueError("save(): pickle_protocol must be a binary protocol (1 or higher), but got 0")
    with destination.open_destination(f) as sink:
        writers[format](sink, obj, *[metadata] * (metadata is not None))


def load(
    f: File,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read a .pt, safetensors, .npy or .npz file or the JSON index of a sharded checkpoint, whatever its name.

    No code from the file runs unless `weights_only=False` or a `pickle_module` is passed. `mmap=True`
    maps the data privately where the format allows, and so verifies no checksum of it. `map_location`
    is a device, a dict from saved locations to devices, or a function of a storage and its location.
    With "meta", no tensor's data is read.
    `pickle_load_args`, such as the `encoding` of Python 2's strings, are passed to the unpickler.

    Example:
        >>> ctensor.save({"step": 3, "bias": ctensor.arange(3)}, "checkpoint.pt")
        >>> ctensor.load("checkpoint.pt", map_location="cpu")
        {'step': 3, 'bias': tensor([0, 1, 2])}
    """
    from ctensor._io.unpickling import LoadOptions

    if os.environ.get("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "").lower() in ("1", "y", "yes", "true"):
        weights_only = True
    elif weights_only is None:
        weights_only = pickle_module is None
    if weights_only and pickle_module is not None:
        raise RuntimeError(f"load(): pickle_module must be None with weights_only=True, but got {pickle_module!r}")
    if pickle_module in (None, pickle) and (
        unknown_keywords := pickle_load_args.keys() - {"encoding", "errors", "fix_imports"}
    ):
        raise TypeError(f"load() got an unexpected keyword argument {min(unknown_keywords)!r}")
    options = LoadOptions(
        "restrict" if weights_only else "trust", map_location, pickle_module or pickle, pickle_load_args, read_file
    )
    is_meta = str(map_location).partition(":")[0] == "meta"
    return read_file(f, "meta" if is_meta else "map" if mmap else "copy", options)


def read_file(f: File, mode: "ReadMode", options: "LoadOptions", is_shard: bool = False) -> Any:
    from ctensor._io import copy_limit, reader
    from ctensor._io.formats import legacy, npy, pt, safetensors, sharded

    is_trusted = options.policy == "trust"
    with (
        _open_source(f, mode, is_trusted) as (source, format),
        copy_limit.limit_copies(None if is_trusted else source.size),
    ):
        if format == "zip":
            archive = reader.Archive(source)
            if root_directory := pt.find_root_directory(archive):
                result = pt.read_checkpoint(archive, root_directory, options)
            else:
                arrays = npy.read_npz(archive, options)
                result = {name: options.restore_location(value) for name, value in arrays.items()}
            source.seek_to(archive.size)
            return result
        if format == "npy":
            return options.restore_location(npy.read_npy(source, options))
        if format == "sequence":
            return legacy.read_sequence(source, options)
        if format == "tar":
            return legacy.read_tar(source, options)
        if format == "safetensors":
            tensors = safetensors.read_tensors(source, options.select_gpu())
            return {name: options.restore_location(value) for name, value in tensors.items()}
        if is_shard:
            raise ValueError("a shard must contain tensors, but got a JSON file")
        return sharded.read_shards(source, _get_path(f), lambda path: read_file(path, mode, options, is_shard=True))


def load_metadata(f: File) -> dict[str, Any]:
    """Return the metadata of a safetensors file or of a shard index, or {} if it has none. No tensor is read."""
    from ctensor._io.formats import safetensors, sharded

    with _open_source(f, "copy") as (source, format):
        if format not in ("safetensors", "index"):
            raise ValueError(
                f"f must be a safetensors file or a shard index to have metadata, but got the {format} format"
            )
        if format == "index":
            metadata = sharded.read_index(source).get("metadata") or {}
        else:
            metadata = safetensors.read_header(source).metadata
        source.seek_to(0)
        return metadata


def get_unsafe_globals_in_checkpoint(f: File) -> list[str]:
    """Return the names of the classes and functions in a .pt file that `weights_only=True` rejects. No code runs."""
    from ctensor._io import reader, unpickling
    from ctensor._io.formats import legacy, pt

    with _open_source(f, "copy") as (source, format):
        if format == "zip" and (root_directory := pt.find_root_directory(archive := reader.Archive(source))):
            data = pt.read_pickle(archive, root_directory)
        elif format in ("sequence", "tar"):
            data = legacy.read_tar_pickle(source) if format == "tar" else legacy.read_sequence_pickle(source)
        else:
            data = None
        source.seek_to(0)
        if data is not None:
            return unpickling.list_unsafe_globals(data)
    raise ValueError(f"f must be a .pt file, but got a file in the {format} format")


def _detect_format(source: "Source") -> str:
    from ctensor._io import diagnosis
    from ctensor._io.formats import legacy, safetensors, sharded

    head = source.read(0, min(source.size, _HEAD_BYTES))
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if legacy.is_sequence(head):
        return "sequence"
    if safetensors.is_safetensors(head):
        return "safetensors"
    if legacy.is_tar(head):
        return "tar"
    if sharded.is_json_object(head):
        return "index"
    raise diagnosis.create_format_error(source, head)


@contextlib.contextmanager
def _open_source(f: File, mode: "ReadMode", runs_code: bool = False) -> Iterator[tuple["Source", str]]:
    """Yield the source and its format. Convert parse errors to RuntimeError or UnpicklingError with the file name."""
    from ctensor._io import diagnosis, reader
    from ctensor.cuda import OutOfMemoryError

    prefix = f"load(): cannot read {_get_path(f) or f'<{type(f).__name__}>'!r}"
    with reader.open_source(f, mode) as source:
        try:
            yield source, _detect_format(source)
        except pickle.UnpicklingError as error:
            raise pickle.UnpicklingError(f"{prefix}: {str(error).removeprefix('load(): ')}") from error
        except diagnosis.EndOfFileError as error:
            raise diagnosis.EndOfFileError(f"{prefix}: {str(error).removeprefix('load(): ')}") from None
        except Exception as error:
            is_os_error = getattr(error, "errno", None) not in (None, errno.EINVAL)
            if is_os_error or isinstance(error, (ImportError, OutOfMemoryError)):
                raise
            is_descriptive = type(error) in (ValueError, RuntimeError)
            detail = str(error).removeprefix("load(): ") if is_descriptive else f"{type(error).__name__}: {error}"
            if not (runs_code or is_descriptive) and isinstance(error, (*diagnosis.PARSE_ERRORS, OSError)):
                detail = f"the file is corrupt ({detail})"
            raise RuntimeError(f"{prefix}: {detail}") from error
