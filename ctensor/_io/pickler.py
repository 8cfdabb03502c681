"""Pickle an object as PyTorch does: under PyTorch's names, with each storage replaced by a persistent id."""

import collections
import functools
import io
from typing import Any

from ctensor._core import Storage, Tensor
from ctensor._device import Device
from ctensor._dtype import DType, get_dtype_by_name
from ctensor._io import torch_names as names
from ctensor._io.opcodes import scan_pickle
from ctensor._io.placeholders import Placeholder, UnsupportedDevice, reduce_placeholder
from ctensor._layout import contiguous_format, layout
from ctensor._ops.tensor.storage import TypedStorage
from ctensor._shape import Size
from ctensor.autograd.parameter import Parameter

_UINT8 = get_dtype_by_name("uint8")
_STORAGE_TYPES = Storage, TypedStorage


class _TensorPickler:
    """A mixin for the `Pickler` class of pickle or of a compatible module."""

    is_legacy: bool
    storages: dict[int, tuple[Storage, tuple[Any, ...]]]  # maps id(storage) to the storage and its persistent id

    def _get_persistent_id(
        self, storage: Storage, dtype: DType, storage_class: names.TorchGlobal | None = None
    ) -> tuple[Any, ...]:
        if id(storage) not in self.storages:
            if storage_class is None and storage.nbytes() % dtype.itemsize == 0:
                storage_class = names.STORAGE_NAMES.get(dtype)
            # PyTorch's legacy reader accepts only typed storages, and expects a sixth field for a storage view.
            storage_class = storage_class or (names.STORAGE_NAMES[_UINT8] if self.is_legacy else names.UNTYPED_STORAGE)
            numel = storage.nbytes() // storage_class.target.itemsize
            persistent_id = "storage", storage_class, str(len(self.storages)), str(storage.device), numel
            self.storages[id(storage)] = storage, (*persistent_id, None) if self.is_legacy else persistent_id
        return self.storages[id(storage)][1]

    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, _STORAGE_TYPES):
            return self._get_persistent_id(obj.untyped(), getattr(obj, "dtype", _UINT8))
        if type(obj) is names.QuantizedStorage:
            return self._get_persistent_id(obj.storage.untyped(), obj.storage.dtype, obj.storage_class)
        return None

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            if hasattr(obj, "cls_to_become"):  # an uninitialized parameter or buffer, which has no data
                return NotImplemented
            return self._reduce_sparse(obj) if obj.is_sparse else self._reduce_tensor(obj)
        if type(obj) is collections.OrderedDict:  # a fast path: each tensor's hooks are an OrderedDict
            return NotImplemented
        if isinstance(obj, layout):
            return names.GET_LAYOUT, (str(obj).replace("ctensor", "torch"),)
        if type(obj) is Size:
            return Size, (tuple(obj),)
        if isinstance(obj, Placeholder):
            return reduce_placeholder(obj)
        if isinstance(obj, UnsupportedDevice):
            return Device, (str(obj),)
        base_override = getattr(super(), "reducer_override", None)
        return base_override(obj) if base_override else NotImplemented

    def _reduce_sparse(self, tensor: Tensor) -> tuple[Any, ...]:
        args = tensor.layout, (tensor._indices(), tensor._values(), tensor.shape, tensor.is_coalesced())
        return _add_class_and_state(names.REBUILD_SPARSE, args, Tensor, tensor.__getstate__())

    def _reduce_tensor(self, tensor: Tensor) -> tuple[Any, ...]:
        detached_tensor = tensor.as_subclass(Tensor).detach()
        if min(detached_tensor.stride(), default=0) < 0:  # PyTorch has no negative strides
            detached_tensor = detached_tensor.clone(memory_format=contiguous_format)
        if type(tensor) is Parameter:
            args: tuple[Any, ...] = detached_tensor, tensor.requires_grad, collections.OrderedDict()
            state = tensor.__getstate__()
            return (names.REBUILD_PARAMETER_WITH_STATE, (*args, state)) if state else (names.REBUILD_PARAMETER, args)
        if detached_tensor.is_meta:
            args = detached_tensor.dtype, tuple(detached_tensor.shape), detached_tensor.stride(), tensor.requires_grad
            return _add_class_and_state(names.REBUILD_META, args, type(tensor), tensor.__getstate__())
        storage, dtype = detached_tensor.untyped_storage(), detached_tensor.dtype
        geometry = detached_tensor.storage_offset(), tuple(detached_tensor.shape), detached_tensor.stride()
        args = (storage, *geometry, tensor.requires_grad, collections.OrderedDict())
        rebuild_function = names.REBUILD_V2
        if self._get_persistent_id(storage, dtype)[1] is not names.STORAGE_NAMES.get(dtype):
            rebuild_function, args = names.REBUILD_V3, (*args, dtype)
        return _add_class_and_state(rebuild_function, args, type(tensor), tensor.__getstate__())


def _add_class_and_state(
    rebuild_function: names.TorchGlobal, args: tuple[Any, ...], cls: type, state: Any
) -> tuple[Any, ...]:
    """Return the call that rebuilds a tensor, and then restores its class and attributes if it has any."""
    if cls is Tensor and not state:
        return rebuild_function, args
    return names.FROM_TYPE, (rebuild_function, cls, args, state)


@functools.lru_cache(maxsize=8)
def _get_pickler_class(base_class: type) -> type:
    return type("Pickler", (_TensorPickler, base_class), {})


def _rename_globals(data: bytes) -> bytes:
    """Replace ctensor's global names with PyTorch's. This changes frame lengths, so remove the FRAME opcodes too."""
    _, global_uses, frame_ranges = scan_pickle(data, False)
    edits = [(start, end, b"") for start, end in frame_ranges]
    for global_use in global_uses:
        if torch_name := names.get_torch_name(global_use.module, global_use.name):
            # STACK_GLOBAL's two strings stay, because the memo may refer to them, and two POP opcodes discard them.
            prefix = "00" if global_use.end - global_use.start == 1 else ""
            edits.append((global_use.start, global_use.end, f"{prefix}c{torch_name[0]}\n{torch_name[1]}\n".encode()))
    chunks, offset = [], 0
    for start, end, replacement in sorted(edits):
        chunks += [data[offset:start], replacement]
        offset = end
    return b"".join([*chunks, data[offset:]])


def pickle_object(
    obj: Any, pickle_module: Any, protocol: int | None, is_legacy: bool
) -> tuple[bytes, list[tuple[str, int, Tensor]]]:
    """Return the pickle of `obj`, and the key, the element count and the bytes of each storage in it."""
    pickler = _get_pickler_class(pickle_module.Pickler)(buffer := io.BytesIO(), protocol=protocol)
    pickler.is_legacy, pickler.storages = is_legacy, {}
    pickler.dump(obj)
    storages = [(key, numel, storage._as_vector()) for storage, (_, _, key, _, numel, *_) in pickler.storages.values()]
    return _rename_globals(buffer.getvalue()), storages
