"""Support for pickle, copy and deepcopy."""

from cpython.memoryview cimport PyMemoryView_GET_BUFFER

from ctensor cimport _backend
from ctensor._backend cimport READ
from ctensor._core cimport (
    Storage, Tensor, allocate_tensor, make_alias, new_tensor, prepare_data_access, wrap_external_memory,
)
from ctensor._dtype cimport UINT8, DType, dtypes, get_dtype
from ctensor._runtime.autograd_graph cimport needs_grad, set_requires_grad
from ctensor._runtime.copy cimport clone_no_grad, copy_elements, ensure_on_device_no_grad, make_contiguous_no_grad
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._shape cimport Geometry, as_tuple, count_elements, read_int_list, set_contiguous_strides

import copy
from collections.abc import Mapping
from pickle import PickleBuffer
from types import MemberDescriptorType
from typing import Any

from ctensor._ops.creation.factories import empty
from ctensor._runtime.registry import register_tensor_attribute, set_storage_attribute

cdef dict dtypes_by_name = {dtype.name: dtype for dtype in dtypes}


cdef Tensor restore_subclass(Tensor tensor, object cls, bint requires_grad):
    if cls is not Tensor:
        return Tensor._make_subclass(cls, tensor, requires_grad)
    set_requires_grad(tensor, requires_grad)
    return tensor


cdef int update_attributes(Tensor tensor, object attributes) except -1:
    if attributes and not isinstance(attributes, Mapping):  # `update` would iterate over the items of a sequence
        raise TypeError(f"a tensor's attributes must be a dict, but got {type(attributes).__name__}")
    vars(tensor).update(attributes or {})
    return 0


@register_tensor_attribute("__setstate__")
def set_state(input: Tensor, state: Any) -> None:
    """Restore the result of `__getstate__`, or the state of a tensor or variable that PyTorch before 0.4 pickled."""
    if not isinstance(state, tuple):
        update_attributes(input, state)
    elif len(state) == 2:
        attributes, slots = state
        update_attributes(input, attributes)
        for name, value in (slots or {}).items():
            if not isinstance(getattr(type(input), name, None), MemberDescriptorType | None):  # such as `real`
                raise ValueError(f"the state of a {type(input).__name__} must name its slots, but got {name!r}")
            setattr(input, name, value)
    elif len(state) == 4:  # storage, offset, size, stride
        storage = state[0]
        view = empty(0, dtype=input.dtype, device=storage.device).set_(storage.untyped())
        input.data = view.as_strided(state[2], state[3], state[1])
    elif len(state) == 5:  # data, grad, hooks, requires_grad, volatile
        input.requires_grad = False
        input.data = state[0]
        input.requires_grad = state[3]
    else:
        raise ValueError(f"state must be a dict or a tuple of 2, 4 or 5 items, but got {len(state)} items")


def apply_state(tensor: Tensor, state: Any) -> Tensor:
    """Apply the result of `__getstate__` as pickle would, and return `tensor`."""
    if state is not None:
        tensor.__setstate__(state)
    return tensor


cdef Tensor view_as_bytes(Tensor contiguous_tensor):
    cdef Geometry geometry
    geometry.ndim = 1
    geometry.offset = contiguous_tensor.offset * contiguous_tensor.dtype.itemsize if contiguous_tensor.numel else 0
    geometry.sizes[0], geometry.strides[0] = contiguous_tensor.numel * contiguous_tensor.dtype.itemsize, 1
    return new_tensor(contiguous_tensor.storage, get_dtype(UINT8), &geometry)


def rebuild_tensor(data: Any, dtype: str, shape: Any, requires_grad: bool, cls: Any = Tensor,
                   device: str = "cpu") -> Tensor:
    """Rebuild a pickled tensor from `data`, which is row-major and little-endian.

    The tensor shares `data` if that is writable and aligned. Pickles refer to this function, so its module, name
    and parameters must not change.
    """
    cdef Geometry geometry, byte_geometry
    cdef DType element_dtype = dtypes_by_name[dtype]
    cdef Tensor tensor
    if device == "meta":
        return restore_subclass(empty(shape, dtype=element_dtype, device=device), cls, requires_grad)
    view = memoryview(data)
    cdef Py_buffer* buffer_info = PyMemoryView_GET_BUFFER(view)
    geometry.ndim = read_int_list(shape, geometry.sizes)
    if not view.c_contiguous or (
            buffer_info.len != <object>count_elements(geometry.ndim, geometry.sizes) * element_dtype.itemsize):
        raise ValueError(
            f"data must be the contiguous bytes of a {dtype} tensor of size {list(shape)}, "
            f"but got {buffer_info.len} bytes"
        )
    set_contiguous_strides(&geometry)
    if buffer_info.readonly or <size_t>buffer_info.buf % element_dtype.real.itemsize:
        tensor = allocate_tensor(element_dtype, &geometry, _backend.cpu_backend)
        byte_geometry.ndim, byte_geometry.sizes[0], byte_geometry.strides[0] = 1, buffer_info.len, 1
        copy_elements(view_as_bytes(tensor),
                      wrap_external_memory(<char*>buffer_info.buf, get_dtype(UINT8), &byte_geometry, view, True))
    else:
        tensor = wrap_external_memory(<char*>buffer_info.buf, element_dtype, &geometry, view, False)
        tensor.storage.is_external = False  # resizable with every protocol; a resize stops sharing `data`
    return restore_subclass(tensor if device == "cpu" else tensor.to(device), cls, requires_grad)


def rebuild_view(storage: Storage, dtype: DType, geometry_args: Any, requires_grad: bool, cls: Any) -> Tensor:
    """Return a tensor that views `storage`. `geometry_args` holds the storage offset, the sizes and the strides."""
    view = empty(0, dtype=dtype, device=storage.device).set_(storage, *geometry_args)
    return restore_subclass(view, cls, requires_grad)


cdef object get_pickled_data(Tensor input, object protocol):
    cdef Tensor source = make_contiguous_no_grad(ensure_on_device_no_grad(input, _backend.cpu_backend), input.dtype)
    if protocol < 5:
        return prepare_data_access(source, READ)[:source.numel * source.dtype.itemsize] if source.numel else b""
    # Pickle would write a read-only buffer with another opcode.
    return PickleBuffer(view_as_bytes(clone_no_grad(source, source.dtype) if source.storage.readonly else source))


class ClassReference:
    """Pickled in place of a class that the `torch` alias has renamed, so that the pickle loads without the alias."""

    def __init__(self, cls: Any) -> None:
        self.name = f"{cls.__module__.replace('torch', 'ctensor', 1)}:{cls.__qualname__}"

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (self.name,)


@register_tensor_attribute("__reduce_ex__")
def reduce_tensor(input: Tensor, protocol: Any) -> tuple[Any, ...]:
    """Serialize only the tensor's own elements, so that equal tensors produce equal bytes."""
    data = b"" if input.is_meta else get_pickled_data(input, protocol)
    arguments = (data, input.dtype.name, as_tuple(input.ndim, input.sizes), needs_grad(input))
    if type(input) is not Tensor or not is_cpu_tensor(input):
        is_renamed = type(input).__module__.partition(".")[0] == "torch"
        arguments += (ClassReference(type(input)) if is_renamed else type(input), str(input.device))
    return rebuild_tensor, arguments, input.__getstate__()


@register_tensor_attribute("__copy__")
def shallow_copy(input: Tensor) -> Tensor:
    """Return a tensor that shares this tensor's memory and attributes."""
    result = restore_subclass(make_alias(input), type(input), input.requires_grad)
    return apply_state(result, input.__getstate__())


@register_tensor_attribute("__deepcopy__")
def deep_copy(input: Tensor, memo: Any) -> Tensor:
    """Return a deep copy of a leaf tensor. Tensors that share a storage also share one in the copy."""
    if not input.is_leaf:
        raise RuntimeError("only a leaf can be deep-copied; use clone() to keep the history, or detach() to drop it")
    storage = copy.deepcopy(input.untyped_storage(), memo)
    geometry_args = input.storage_offset(), input.shape, input.stride()
    result = memo[id(input)] = rebuild_view(storage, input.dtype, geometry_args, input.requires_grad, type(input))
    result.grad = copy.deepcopy(input.grad, memo)
    return apply_state(result, copy.deepcopy(input.__getstate__(), memo))


def _reduce_storage(storage: Any) -> tuple[Any, ...]:
    return Tensor.untyped_storage, (storage._as_vector(),)


def _deep_copy_storage(storage: Any, memo: Any) -> Any:
    return storage.clone()


set_storage_attribute("__reduce__", _reduce_storage)
set_storage_attribute("__deepcopy__", _deep_copy_storage)
