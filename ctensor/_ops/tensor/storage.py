"""Sequence interfaces of storages: bytes (UntypedStorage) or elements of one dtype (TypedStorage)."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, Self

from ctensor import _namespace
from ctensor._core import Storage, Tensor
from ctensor._dtype import DType, get_default_dtype, get_dtype_by_name
from ctensor._ops.creation.factories import empty, tensor
from ctensor._runtime import hooks
from ctensor._runtime.registry import op, set_storage_attribute
from ctensor._spec.dtypes import BY_NAME
from ctensor._typing import DeviceLike, Number

_UINT8 = get_dtype_by_name("uint8")


class _StorageMethods:
    """Implement the methods common to both storage classes, through a 1-D tensor over the whole storage."""

    def _as_vector(self) -> Tensor:
        raise NotImplementedError

    def _wrap_storage(self, storage: Storage) -> Self:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._as_vector())

    def size(self) -> int:
        """Return the number of elements."""
        return len(self)

    def element_size(self) -> int:
        """Return the size of one element in bytes."""
        return self._as_vector().element_size()

    def __getitem__(self, index: int) -> Any:
        if isinstance(index, slice):
            raise NotImplementedError(
                f"index must be an integer, but got {index}; slice a tensor over the storage instead"
            )
        return self._as_vector().select(0, index).item()

    def __setitem__(self, index: int | slice, value: Number) -> None:
        self._as_vector()[index] = value

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def tolist(self) -> list[Any]:
        """Return the elements as a list of Python scalars."""
        return self._as_vector().tolist()

    def fill_(self, value: Number) -> Self:
        """Set every element to `value`."""
        self._as_vector().fill_(value)
        return self

    def copy_(self: Any, source: "Storage | TypedStorage", non_blocking: bool = False) -> Any:
        """Copy the bytes of `source`, regardless of the two dtypes."""
        if not is_storage(source):
            raise TypeError(f"copy_(): source must be a storage, but got {type(source).__name__}")
        destination_bytes, source_bytes = (operand.untyped()._as_vector() for operand in (self, source))
        if len(source_bytes) != len(destination_bytes):
            raise RuntimeError(
                f"copy_(): source must have {len(destination_bytes)} bytes, but got {len(source_bytes)} bytes"
            )
        destination_bytes.copy_(source_bytes, non_blocking)
        return self

    def clone(self) -> Self:
        """Return a copy of the storage."""
        return self._wrap_storage(self._as_vector().clone().untyped_storage())

    __copy__ = clone

    def to(self, *, device: DeviceLike, non_blocking: bool = False) -> Self:
        """Return the storage on `device`, copying it if necessary."""
        vector = self._as_vector()
        device_vector = vector.to(device, non_blocking=non_blocking)
        return self if device_vector is vector else self._wrap_storage(device_vector.untyped_storage())

    def cpu(self) -> Self:
        """Return the storage in CPU memory, copying it if necessary."""
        return self.to(device="cpu")

    def cuda(self, device: DeviceLike | None = None, non_blocking: bool = False) -> Self:
        """Return the storage on a CUDA device, copying it if necessary."""
        return self.to(device="cuda" if device is None else device, non_blocking=non_blocking)

    def _format_elements(self: Any, description: str) -> str:
        elements = "...\n" if self.device.type == "meta" else "".join(f" {value}\n" for value in self)
        return f"{elements}[ctensor.storage.{description} of size {len(self)}]"


def _create_storage(contents: int | Sequence[Number], dtype: DType, device: DeviceLike | None) -> Storage:
    if isinstance(contents, Sequence):
        return tensor(list(contents), dtype=dtype, device=device).untyped_storage()
    if not isinstance(contents, Integral):
        raise TypeError(f"contents must be a size or a sequence of numbers, but got {type(contents).__name__}")
    return empty(contents, dtype=dtype, device=device).untyped_storage()


class TypedStorage(_StorageMethods):
    """View a storage as elements of one dtype.

    `contents` is an element count or a sequence of values. Alternatively, `wrap_storage` is an UntypedStorage to
    share.
    """

    def __init__(
        self,
        contents: int | Sequence[Number] = 0,
        *,
        dtype: DType | None = None,
        device: DeviceLike | None = None,
        wrap_storage: Storage | None = None,
    ) -> None:
        if wrap_storage is not None and (contents != 0 or device is not None):
            raise RuntimeError(
                f"contents and device must be omitted with wrap_storage, but got {contents!r} and {device!r}"
            )
        if not isinstance(wrap_storage, Storage | None):
            raise TypeError(f"wrap_storage must be an UntypedStorage, but got {type(wrap_storage).__name__}")
        self.dtype = dtype or get_default_dtype()
        self._untyped = _create_storage(contents, self.dtype, device) if wrap_storage is None else wrap_storage
        self.device = self._untyped.device

    def _as_vector(self) -> Tensor:
        return empty(0, dtype=self.dtype, device=self.device).set_(self._untyped)

    def _wrap_storage(self, storage: Storage) -> Self:
        return type(self)(dtype=self.dtype, wrap_storage=storage)

    @property
    def is_cuda(self) -> bool:
        """Return whether the storage is on a CUDA device."""
        return self._untyped.is_cuda

    def untyped(self) -> Storage:
        """Return the underlying UntypedStorage."""
        return self._untyped

    def nbytes(self) -> int:
        """Return the size in bytes."""
        return self._untyped.nbytes()

    def data_ptr(self) -> int:
        """Return the address of the first element."""
        return self._untyped.data_ptr()

    def share_memory_(self) -> Self:
        """Move the storage to shared memory."""
        self._as_vector().share_memory_()
        return self

    def is_shared(self) -> bool:
        """Return whether the storage is in shared memory."""
        return self._as_vector().is_shared()

    def resize_(self, size: int) -> Self:
        """Resize the storage in place to `size` elements."""
        self._untyped.resize_(size * self.dtype.itemsize)
        return self

    def type(self) -> str:
        """Return the name of the legacy storage type, such as "ctensor.FloatStorage"."""
        return f"{_namespace.name}.{'cuda.' * self.is_cuda}{BY_NAME[self.dtype.name].legacy_name}Storage"

    def __repr__(self) -> str:
        return self._format_elements(f"TypedStorage(dtype={self.dtype}, device={self.device})")


class _UntypedStorageMethods(_StorageMethods):
    """Define the methods that are registered on UntypedStorage."""

    def __init__(self: Any, contents: int | Sequence[int] = 0, *, device: DeviceLike | None = None) -> None:
        self._swap_memory(_create_storage(contents, _UINT8, device))

    def _as_vector(self: Any) -> Tensor:
        return empty(0, dtype=_UINT8, device=self.device).set_(self)

    def _wrap_storage(self, storage: Storage) -> Any:
        return storage

    def __getitem__(self, index: int | slice) -> Any:
        """Return a byte, or for a slice a new storage that shares the memory."""
        if not isinstance(index, slice):
            return _StorageMethods.__getitem__(self, index)
        if index.step not in (None, 1):
            raise RuntimeError(f"the step of a storage's slice must be 1, but got {index.step}")
        part = self._as_vector()[index]
        can_share = part.numel() and not part.is_meta
        return (hooks.from_dlpack(part.__dlpack__(max_version=(1, 0))) if can_share else part.clone()).untyped_storage()

    def untyped(self) -> Self:
        """Return the storage itself."""
        return self

    def __repr__(self: Any) -> str:
        return self._format_elements(f"UntypedStorage(device={self.device})")


for _name, _attribute in (vars(_StorageMethods) | vars(_UntypedStorageMethods)).items():
    if callable(_attribute):
        set_storage_attribute(_name, _attribute)


@op(function=False)
def storage(input: Tensor) -> TypedStorage:
    """Return the whole underlying storage, as elements of the tensor's dtype."""
    return TypedStorage(dtype=input.dtype, wrap_storage=input.untyped_storage())


@op(method=False)
def is_storage(obj: object) -> bool:
    """Return whether `obj` is a typed or untyped storage."""
    return isinstance(obj, Storage | TypedStorage)
