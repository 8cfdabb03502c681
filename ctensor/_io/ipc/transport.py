"""Send shared memory through `multiprocessing` without a copy. This loads on first use.

Anonymous shared memory is a memfd: it has no name, so the kernel frees it with its last user,
even after a crash. It is sent as a descriptor. A shared mapping of a file is sent as its path, as is an unmodified
private one in the arguments of a DataLoader worker.
"""

import contextlib
import functools
import os
import pickle
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any, BinaryIO, NamedTuple

from ctensor import _namespace
from ctensor._core import Storage, Tensor
from ctensor._interop.pickling import rebuild_view
from ctensor._io.mapped_file import MappedFile, describe_file, find_written_regions, reopen_errors
from ctensor._io.mmap import MemoryMap, create_memory_file, get_file_mapping, get_shared_mapping
from ctensor._runtime.registry import set_tensor_attribute

# Memory is mapped once in a process, so that overlap between tensors is detectable.
_mappings: weakref.WeakValueDictionary[Any, MemoryMap] = weakref.WeakValueDictionary()


def _register_mapping(mapping: Any, origin: Any, key: Any) -> MemoryMap:
    mapping.origin, _mappings[key] = origin, mapping
    return mapping


class _Segment:
    """Anonymous shared memory. It owns the descriptor."""

    previous_owner: Any = None  # the owner of the memory that this segment replaced, which exports may still use

    def __init__(self, descriptor: int, token: bytes, readonly: bool) -> None:
        self.descriptor, self.token, self.readonly = descriptor, token, readonly
        weakref.finalize(self, os.close, descriptor).atexit = False  # a queue may still be sending at exit

    def create_mapping(self) -> MemoryMap:
        mapping = MemoryMap(self.descriptor, 0, os.fstat(self.descriptor).st_size, True, self.readonly)
        return _register_mapping(mapping, self, self.token)

    def reduce(self) -> tuple[Any, ...]:
        return _receive_segment, (DupFd(self.descriptor), self.token, self.readonly)


def _receive_segment(descriptor_handle: Any, token: bytes, readonly: bool) -> MemoryMap:
    if (mapping := _mappings.get(token)) is not None:
        with contextlib.suppress(OSError, EOFError):  # a sender that has exited has no descriptor to release
            os.close(descriptor_handle.detach())
        return mapping
    try:
        descriptor = descriptor_handle.detach()
    except (FileNotFoundError, ConnectionError, EOFError) as error:
        raise RuntimeError("the process that sent a shared tensor ended before the tensor was received") from error
    os.set_inheritable(descriptor, False)
    return _Segment(descriptor, token, readonly).create_mapping()


def create_shared_memory(nbytes: int, readonly: bool) -> MemoryMap:
    """Return a mapping of new anonymous shared memory. `origin.descriptor` can write to it."""
    segment = _Segment(create_memory_file(), os.urandom(16), readonly)
    os.ftruncate(segment.descriptor, nbytes)
    return segment.create_mapping()


class _FileRegion(NamedTuple):
    """A byte range of a file."""

    path: str
    identity: tuple[int, int]
    offset: int
    nbytes: int
    readonly: bool

    def check_unchanged(self, status: os.stat_result | None) -> None:
        if status is None or (status.st_dev, status.st_ino) != self.identity:
            raise RuntimeError(f"cannot share a mapping of {self.path!r}, which was moved or replaced; clone() it")
        if status.st_size < self.offset + self.nbytes:
            raise RuntimeError(f"cannot share a mapping of {self.path!r}, which has shrunk to {status.st_size} bytes")

    def reduce(self) -> tuple[Any, ...]:
        self.check_unchanged(os.stat(self.path) if os.path.exists(self.path) else None)
        return _receive_region, (self,)


def _receive_region(region: _FileRegion) -> MemoryMap:
    if (mapping := _mappings.get(region)) is not None:
        return mapping
    with open(region.path, "rb" if region.readonly else "r+b", buffering=0) as file:
        region.check_unchanged(os.fstat(file.fileno()))
        mapping = MemoryMap(file.fileno(), region.offset, region.nbytes, True, region.readonly)
        mapping.file = describe_file(file.fileno(), region.offset, region.nbytes, shared=True)
    return _register_mapping(mapping, region, region)


def register_file_mapping(
    mapping: MemoryMap, name: str, status: os.stat_result, offset: int, nbytes: int, readonly: bool
) -> None:
    region = _FileRegion(os.path.realpath(name), (status.st_dev, status.st_ino), offset, nbytes, readonly)
    _register_mapping(mapping, region, region)


def _rebuild_storage(mapping: MemoryMap, nbytes: int, offset: int = 0) -> Storage:
    return mapping.view_bytes(offset, nbytes).untyped_storage()


def _map_privately(file: MappedFile, readonly: bool) -> MemoryMap:
    with file.open_descriptor() as descriptor:
        mapping = MemoryMap(descriptor, file.offset, file.nbytes, False, readonly)
    mapping.file = file
    return mapping


def _reopen_file(create_mapping: Callable[..., MemoryMap], arguments: tuple[Any, ...], nbytes: int) -> MemoryMap:
    """Map a file in a new worker. An exception would end it unexplained, so it is kept for the start of the epoch."""
    try:
        return create_mapping(*arguments)
    except (OSError, RuntimeError) as error:
        reopen_errors.append(error)
        return MemoryMap(-1, 0, nbytes)


class _FileReference:
    """A mapping of a file, which a new worker receives by path."""

    def __init__(self, mapping: Any) -> None:
        self._reducer = (
            mapping.origin.reduce() if mapping.shared else (_map_privately, (mapping.file, mapping.readonly))
        )
        self._nbytes = mapping.file.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen_file, (*self._reducer, self._nbytes)


class _Snapshot:
    """One copy of the large unshared storages in the arguments of new processes, which map it copy-on-write.

    A storage whose contents are those of a file needs no copy.
    """

    MIN_STORAGE_BYTES = 64 << 10
    ALIGNMENT = 64

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[Storage, int] = {}
        self._file_references: dict[MemoryMap, _FileReference | None] = {}

    @functools.cached_property
    def _written_regions(self) -> list[range]:
        return find_written_regions()

    def _can_reopen(self, mapping: Any) -> bool:
        addresses = mapping.get_address_range()
        if mapping.shared:
            return True
        if not mapping.readonly and any(
            region.start < addresses.stop and addresses.start < region.stop for region in self._written_regions
        ):
            return False
        with contextlib.suppress(OSError, RuntimeError), mapping.file.open_descriptor():
            return True
        return False

    def get_file_reference(self, storage: Storage) -> _FileReference | None:
        if (mapping := get_file_mapping(storage)) is None:
            return None
        if not mapping.shared and storage._as_vector()._version:  # not every kernel reports private pages in smaps
            return None
        if mapping not in self._file_references:
            self._file_references[mapping] = _FileReference(mapping) if self._can_reopen(mapping) else None
        return self._file_references[mapping]

    def can_store(self, storage: Storage) -> bool:
        is_large = storage.device.type == "cpu" and storage.nbytes() >= self.MIN_STORAGE_BYTES
        return is_large or self.get_file_reference(storage) is not None

    def reduce_storage(self, storage: Storage) -> tuple[Any, ...]:
        if (reference := self.get_file_reference(storage)) is not None:
            offset = storage.data_ptr() - get_file_mapping(storage).get_address_range().start
            return _rebuild_storage, (reference, storage.nbytes(), offset)
        if storage not in self._offsets:
            self._offsets[storage] = self._file.seek(-self._file.tell() % self.ALIGNMENT, os.SEEK_CUR)
            self._file.write(memoryview(storage._as_vector()))
            self._file.flush()
        return _rebuild_storage, (self, storage.nbytes(), self._offsets[storage])

    def __reduce__(self) -> tuple[Any, ...]:
        return _map_snapshot, (DupFd(self._file.fileno()),)


def _map_snapshot(descriptor_handle: Any) -> MemoryMap:
    """Map the whole file. It is complete, because a process starts only after all its arguments are pickled."""
    with open(descriptor_handle.detach(), "rb", buffering=0) as file:
        return MemoryMap(file.fileno(), 0, os.fstat(file.fileno()).st_size)


_active_snapshot: ContextVar[_Snapshot | None] = ContextVar("active_snapshot", default=None)


@contextlib.contextmanager
def snapshot_process_arguments() -> Iterator[None]:
    """Give the processes spawned in this block what a fork would: private tensors over one copy of their storages.

    Otherwise each process would receive its own copy of the elements of every view.
    """
    with open(create_memory_file(), "wb") as file:
        token = _active_snapshot.set(_Snapshot(file))
        try:
            yield
        finally:
            _active_snapshot.reset(token)


def _share_like_pytorch(storage: Storage) -> None:
    """As `torch`, move a storage that is being sent to shared memory, so that each side sees the other's writes.

    A DataLoader worker still maps a file itself, which may be larger than memory.
    """
    if _namespace.is_torch_alias() and storage.device.type == "cpu" and storage.nbytes():
        snapshot = _active_snapshot.get()
        if snapshot is None or snapshot.get_file_reference(storage) is None:
            storage.share_memory_()


def _reduce_storage(storage: Storage) -> Any:
    _share_like_pytorch(storage)
    snapshot, mapping = _active_snapshot.get(), get_shared_mapping(storage)
    if mapping is not None and not (snapshot and snapshot.get_file_reference(storage)):
        return _rebuild_storage, (mapping, storage.nbytes())
    return snapshot.reduce_storage(storage) if snapshot and snapshot.can_store(storage) else storage.__reduce__()


def _can_send_as_view(tensor: Tensor, storage: Storage) -> bool:
    snapshot = _active_snapshot.get()
    if get_shared_mapping(storage) is not None:
        return True
    return snapshot is not None and snapshot.can_store(storage) and type(tensor).__reduce_ex__ is Tensor.__reduce_ex__


def _reduce_tensor(tensor: Tensor) -> Any:
    if tensor.is_sparse:
        return tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    base_class_tensor = tensor.as_subclass(Tensor)
    _share_like_pytorch(storage := base_class_tensor.untyped_storage())
    if not _can_send_as_view(tensor, storage):
        return tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    geometry = base_class_tensor.storage_offset(), tuple(base_class_tensor.shape), base_class_tensor.stride()
    return (
        rebuild_view,
        (storage, base_class_tensor.dtype, geometry, tensor.requires_grad, type(tensor)),
        tensor.__getstate__(),
    )


def _register_reducers(cls: type[Tensor]) -> None:
    """Register the reducer for `cls` and each subclass, because the pickler looks up exact classes."""
    ForkingPickler.register(cls, _reduce_tensor)
    for subclass in cls.__subclasses__():
        _register_reducers(subclass)


def _init_subclass(cls: type[Tensor], **kwargs: Any) -> None:
    _previous_init_subclass(cls, **kwargs)
    _register_reducers(cls)


_previous_init_subclass = vars(Tensor)["__init_subclass__"].__func__
set_tensor_attribute("__init_subclass__", classmethod(_init_subclass))
_register_reducers(Tensor)
ForkingPickler.register(Storage, _reduce_storage)
ForkingPickler.register(MemoryMap, lambda mapping: mapping.origin.reduce())
