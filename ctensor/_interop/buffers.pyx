"""Memory sharing through NumPy arrays, the array interfaces and the buffer protocol."""

from cpython.memoryview cimport PyMemoryView_GET_BUFFER

from ctensor cimport _backend
from ctensor._backend cimport READ_WRITE
from ctensor._core cimport Tensor, get_data_address, materialize, prepare_data_access, wrap_external_memory
from ctensor._dtype cimport DType
from ctensor._runtime.autograd_graph cimport needs_grad, set_requires_grad, should_record_grad
from ctensor._runtime.copy cimport ensure_on_device_no_grad
from ctensor._runtime.ndarray cimport is_ndarray, make_ndarray_view, wrap_ndarray
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._shape cimport Geometry, Index

import weakref
from typing import Any

import numpy as np

from ctensor._runtime.registry import op, register_tensor_attribute


@op(method=False)
def from_numpy(ndarray: Any) -> Tensor:
    """Return a tensor that shares the memory of `ndarray`.

    The tensor is read-only if the array is.

    Example:
        >>> array = np.zeros(3)
        >>> ctensor.from_numpy(array)[0] = 5
        >>> array
        array([5., 0., 0.])
    """
    if not is_ndarray(ndarray):
        raise TypeError(f"ndarray must be a numpy.ndarray, but got {type(ndarray).__name__}")
    return wrap_ndarray(ndarray)


@op(function=False)
def numpy(input: Tensor, *, force: bool = False) -> Any:
    """Return an ndarray that shares the tensor's memory, or a read-only copy of a CUDA tensor.

    `force` accepts a tensor that requires grad, and makes the copy of a CUDA tensor writable.

    Example:
        >>> ctensor.tensor([1.0, 2.0]).numpy()
        array([1., 2.], dtype=float32)
    """
    if not force and should_record_grad(input):
        raise RuntimeError("the tensor requires grad, which NumPy would drop; use tensor.detach().numpy()")
    cdef Tensor cpu_tensor = ensure_on_device_no_grad(input, _backend.cpu_backend)
    if cpu_tensor is not input:
        cpu_tensor.storage.readonly = not force  # a write to the copy would not update `input`
    return make_ndarray_view(cpu_tensor)


cdef dict exported_owners = {}  # maps id(tensor) to the owners of the memory that the tensor has exported


cdef dict build_array_interface(Tensor tensor):
    """Return the fields that `__array_interface__` and `__cuda_array_interface__` have in common."""
    cdef DType dtype = tensor.dtype
    # The consumer references only the tensor, so the tensor must keep this memory alive even if its storage changes.
    if id(tensor) not in exported_owners:
        exported_owners[id(tensor)] = {}
        weakref.finalize(tensor, exported_owners.pop, id(tensor)).atexit = False
    owner_ref = tensor.storage.retain_memory()
    exported_owners[id(tensor)][id(owner_ref)] = owner_ref
    return {
        "version": 3,
        "shape": tuple(tensor.shape),
        "strides": None if tensor.contiguous else tuple([stride * dtype.itemsize for stride in tensor.stride()]),
        "typestr": np.dtype(dtype).str if dtype.format else f"<V{dtype.itemsize}",
    }


@register_tensor_attribute()
@property
def __array_interface__(input: Tensor) -> dict[str, Any]:
    """Describe the memory in version 3 of NumPy's array interface. If it is absent, NumPy calls `__array__`."""
    if not is_cpu_tensor(input) or should_record_grad(input) or not input.dtype.format:
        raise AttributeError(
            "a tensor that requires grad, is on a GPU or is bfloat16 or float8 has no __array_interface__; "
            "use detach(), cpu() or float()"
        )
    return build_array_interface(input) | {"data": (<size_t>prepare_data_access(input), input.storage.readonly)}


@register_tensor_attribute()
@property
def __cuda_array_interface__(input: Tensor) -> dict[str, Any]:
    """Describe the memory in version 3 of the CUDA array interface, which CuPy and Numba read."""
    if not input.is_cuda:
        raise AttributeError(f"a tensor on {input.device} has no __cuda_array_interface__")
    if needs_grad(input):
        raise RuntimeError("cannot export a tensor that requires grad; use tensor.detach()")
    materialize(input.storage, READ_WRITE)
    input.storage.is_address_exposed = True
    return build_array_interface(input) | {
        "data": (<size_t>get_data_address(input) if input.numel else 0, input.storage.readonly),
        "stream": input.storage.block.export_to_stream(None),
    }


@op(method=False)
def frombuffer(buffer: Any, *, dtype: DType, count: Index = -1, offset: Index = 0,
               requires_grad: bool = False) -> Tensor:
    """Return a 1-D tensor that shares the memory of a contiguous buffer.

    The tensor starts at byte `offset` and has `count` elements; a negative `count` selects the rest of the buffer.
    It is read-only if the buffer is.
    """
    cdef Geometry geometry
    view = memoryview(buffer)  # holds the export, so that the buffer cannot be resized or closed
    cdef Py_buffer* buffer_info = PyMemoryView_GET_BUFFER(view)
    if not view.c_contiguous:
        raise ValueError(f"buffer must be C-contiguous, but got shape {view.shape} and strides {view.strides}")
    if "O" in "".join(view.format.split(":")[::2]):  # field names are enclosed in colons
        raise ValueError(f"buffer must not contain pointers to Python objects, but got format {view.format!r}")
    cdef Index available_bytes = buffer_info.len - max(offset, 0)
    cdef bint is_valid_size = (count <= available_bytes // dtype.itemsize if count >= 0
                               else available_bytes % dtype.itemsize == 0)
    if offset < 0 or available_bytes < 0 or not is_valid_size:
        raise ValueError(
            f"buffer must hold {count if count >= 0 else 'a whole number of'} elements of {dtype} "
            f"after offset={offset}, but got {buffer_info.len} bytes"
        )
    geometry.ndim, geometry.strides[0] = 1, 1
    geometry.sizes[0] = count if count >= 0 else available_bytes // dtype.itemsize
    result = wrap_external_memory(<char*>buffer_info.buf + offset, dtype, &geometry, view, buffer_info.readonly)
    set_requires_grad(result, requires_grad)
    return result
