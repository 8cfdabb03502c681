"""Storage classes, as in `torch.storage`, including the legacy typed classes such as FloatStorage."""

import sys
from typing import Any

import ctensor
from ctensor._core import Storage as UntypedStorage
from ctensor._dtype import DType, get_dtype_by_name
from ctensor._ops.tensor.storage import TypedStorage
from ctensor._spec.dtypes import DTYPES

__all__ = ["TypedStorage", "UntypedStorage"]


class StorageType(type):
    """Create typed storages on the CPU, and match them by dtype. It is the metaclass of classes like FloatStorage."""

    dtype: DType

    def __call__(cls, contents: Any = 0) -> TypedStorage:
        return TypedStorage(contents, dtype=cls.dtype, device="cpu")

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, TypedStorage) and instance.dtype is cls.dtype and not instance.is_cuda

    def from_buffer(cls, buffer: Any, byte_order: str = "native") -> TypedStorage:
        """Return a storage with a copy of `buffer`, whose `byte_order` is "native", "little" or "big"."""
        if byte_order not in ("native", "little", "big"):
            raise ValueError(f"byte_order must be 'native', 'little' or 'big', but got {byte_order!r}")
        data = ctensor.frombuffer(buffer, dtype=ctensor.uint8)
        if len(data) % cls.dtype.itemsize:
            raise ValueError(f"buffer must hold a whole number of {cls.dtype} elements, but got {len(data)} bytes")
        if byte_order not in ("native", sys.byteorder):
            data = data.view(-1, cls.dtype.itemsize // (1 + cls.dtype.is_complex)).flip(1)
        return TypedStorage(dtype=cls.dtype, wrap_storage=data.clone().untyped_storage())


for _spec in DTYPES:
    _name = f"{_spec.legacy_name}Storage"
    globals()[_name] = StorageType(_name, (), {"dtype": get_dtype_by_name(_spec.name), "__module__": "ctensor"})
