"""Resolve the persistent ids by which PyTorch's pickles refer to storages."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from ctensor._dtype import DType, get_dtype_by_name
from ctensor._interop.dlpack import from_dlpack
from ctensor._io.reader import Extent, Source
from ctensor._io.torch_names import QUANTIZED_STORAGE_NAMES, QuantizedStorage, TorchGlobal
from ctensor._io.unpickling import LoadOptions
from ctensor._ops.tensor.storage import TypedStorage

_UINT8 = get_dtype_by_name("uint8")


class StorageReference(NamedTuple):
    """A validated persistent id."""

    key: str
    storage_class: TorchGlobal
    location: str
    nbytes: int
    view: tuple[int, int] | None = None  # the element offset and count of a storage view, before PyTorch 0.4

    @property
    def dtype(self) -> DType:
        return self.storage_class.target


def decode_text(value: Any) -> Any:
    """Decode a Python 2 string that `encoding="bytes"` has left as bytes."""
    return value.decode() if type(value) is bytes else value


def parse_reference(persistent_id: Any) -> StorageReference:
    match persistent_id:
        case (
            "storage" | b"storage",
            TorchGlobal(target=DType() as dtype) as storage_class,
            key,
            location,
            int(numel),
            *view,
        ) if numel >= 0:
            key, location = decode_text(key), decode_text(location)
            if type(key) is type(location) is str:
                match view:
                    case [] | [None]:
                        return StorageReference(key, storage_class, location, numel * dtype.itemsize)
                    case [(_, int(offset), int(view_numel))]:
                        return StorageReference(
                            key, storage_class, location, numel * dtype.itemsize, (offset, view_numel)
                        )
    raise pickle.UnpicklingError("the pickle has a persistent id that is not a storage's")


class SavedStorage(TypedStorage):
    """A loaded storage. If it is untyped, its first tensor determines the element size for swapping its bytes."""

    swap_bytes: Callable[[DType], Any] | None = None

    def ensure_native_byte_order(self, dtype: DType) -> None:
        if self.swap_bytes:
            self.swap_bytes(dtype)
        self.swap_bytes = None


def slice_storage(storage: TypedStorage, offset: int, numel: int) -> SavedStorage:
    """Return a storage that shares `numel` elements of `storage`, starting at `offset`."""
    if not 0 <= offset <= offset + numel <= len(storage):
        raise ValueError(f"a storage view must be within [0, {len(storage)}], but got [{offset}, {offset + numel}]")
    itemsize = storage.dtype.itemsize
    vector = storage.untyped()._as_vector()[offset * itemsize : (offset + numel) * itemsize]
    vector = vector.clone() if vector.is_meta else from_dlpack(vector.__dlpack__())
    return SavedStorage(dtype=storage.dtype, wrap_storage=vector.untyped_storage())


class StorageLoader:
    """Read each storage of a file to its device when the pickle first refers to it."""

    def __init__(
        self, source: Source, extents: dict[str, Extent], options: LoadOptions, is_swapped: bool = False
    ) -> None:
        self._source, self._extents, self._options, self._is_swapped = source, extents, options, is_swapped
        source.check_extents(extents.values())
        self._storages: dict[str, SavedStorage] = {}

    def load_storage(self, reference: StorageReference) -> SavedStorage | QuantizedStorage:
        key, dtype = reference.key, reference.dtype
        extent = self._extents.get(key)
        if extent is None or reference.nbytes != extent.nbytes:
            actual = f"{extent.nbytes} bytes" if extent else "no such record"
            raise ValueError(f"the storage {key!r} must have a record of {reference.nbytes} bytes, but got {actual}")
        if key not in self._storages:
            self._storages[key] = self._create_storage(extent, reference)
        storage = self._storages[key]
        if storage.dtype is not dtype:
            storage = SavedStorage(dtype=dtype, wrap_storage=storage.untyped())
        if reference.storage_class in QUANTIZED_STORAGE_NAMES:
            return QuantizedStorage(storage, reference.storage_class)
        return storage if reference.view is None else slice_storage(storage, *reference.view)

    def _create_storage(self, extent: Extent, reference: StorageReference) -> SavedStorage:
        source = self._source
        vector = source.read_extent(extent, None if self._is_swapped else self._options.select_gpu(reference.location))
        if self._is_swapped:
            source.view_as_dtype(vector, reference.dtype, is_swapped=True)
        restored_vector = self._options.restore_location(vector, reference.location)
        storage = SavedStorage(dtype=reference.dtype, wrap_storage=restored_vector.untyped_storage())
        if self._is_swapped and reference.dtype is _UINT8:
            storage.swap_bytes = lambda dtype: restored_vector.copy_(
                source.view_as_dtype(vector, dtype, is_swapped=True).view(_UINT8)
            )
        return storage
