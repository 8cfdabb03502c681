"""The functions that ctensor/capi.h declares. Compiled extensions find them by this module's name."""

from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic

from ctensor._backend cimport Backend, get_backend
from ctensor._core cimport Tensor, prepare_data_access, wrap_external_memory
from ctensor._device cimport CPU, Device, as_device
from ctensor._dtype cimport DType, dtypes
from ctensor._runtime.ndarray cimport attach_to_cuda_device
from ctensor._shape cimport Geometry, append_dim, as_tuple, count_elements, set_contiguous_strides
from ctensor._thread_state cimport get_thread_state
from ctensor.capi cimport ANY_DTYPE, Info

import atexit
import os
import time
from collections.abc import Iterator

import ctensor
from ctensor._layout import strided

cdef extern from "ctensor/capi.h":
    const int CTENSOR_API_VERSION
    const char* CTENSOR_CAPSULE

    ctypedef struct Table "ctensor_table":
        int version
        PyObject* module
        PyObject* tensor_type
        object (*dtype_object)(int)
        int (*dtype_code)(object) except -1
        int (*describe)(object, Info*) except -1
        int (*data)(object, int, bint, void**) except -1
        object (*empty)(int, const int64_t*, int, object)
        object (*from_blob)(const void*, int, const int64_t*, const int64_t*, int, object, bint, object)
        bint (*enter)() noexcept nogil
        void (*leave)() noexcept nogil
        bint (*is_exiting)() noexcept nogil

# Indexed by public dtype code. The codes are stable even if the internal dtype ids change.
cdef tuple DTYPES = tuple([getattr(ctensor, name) for name in """
    bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64 complex128
    float8_e4m3fn float8_e5m2
""".split()])
cdef tuple DTYPE_CODES = tuple([DTYPES.index(dtype) for dtype in dtypes])
cdef object STRIDED = strided


cdef object get_dtype_object(int code):
    if not 0 <= code < len(DTYPES):
        raise ValueError(f"the dtype code must be in [0, {len(DTYPES)}), but got {code}")
    return DTYPES[code]


cdef int get_dtype_code(object dtype) except -1:
    if type(dtype) is not DType:
        raise TypeError(f"dtype must be a ctensor.dtype, but got {type(dtype).__name__}")
    return DTYPE_CODES[(<DType>dtype).id]


cdef bint is_strided(object value) except -1:
    if not isinstance(value, Tensor):
        raise TypeError(f"tensor must be a ctensor.Tensor, but got {type(value).__name__}")
    return value.layout is STRIDED


cdef int describe_tensor(object value, Info* info) except -1:
    cdef Tensor tensor
    cdef Device device
    cdef DType dtype
    cdef int d
    info.strided = is_strided(value)
    if info.strided:
        tensor = <Tensor>value
        dtype, device = tensor.dtype, tensor.storage.backend.device
        info.ndim, info.numel = tensor.ndim, tensor.numel
        info.contiguous, info.readonly = tensor.contiguous, tensor.storage.readonly
        for d in range(tensor.ndim):
            info.shape[d], info.strides[d] = tensor.sizes[d], tensor.strides[d]
    else:
        dtype, device = value.dtype, value.device
        info.ndim, info.numel, info.contiguous, info.readonly = value.ndim, value.numel(), False, False
        for d in range(info.ndim):
            info.shape[d], info.strides[d] = value.shape[d], 0
    info.dtype, info.itemsize, info.gpu = get_dtype_code(dtype), dtype.itemsize, device.device_index
    return 0


cdef int get_data_pointer(object value, int dtype, bint writable, void** address) except -1:
    if not is_strided(value):
        raise RuntimeError(f"a tensor in the layout {value.layout} has no data pointer; use to_dense()")
    cdef Tensor tensor = <Tensor>value
    if dtype != ANY_DTYPE and get_dtype_object(dtype) is not tensor.dtype:
        raise RuntimeError(f"tensor must have dtype {get_dtype_object(dtype)}, but got {tensor.dtype}")
    if writable and tensor.storage.readonly:
        raise RuntimeError("the tensor is read-only; ask for a const pointer, or clone() it to write")
    tensor.storage.is_address_exposed = True
    address[0] = prepare_data_access(tensor) if tensor.numel else NULL
    return 0


cdef int read_geometry(Geometry* geometry, int ndim, const int64_t* shape, const int64_t* strides) except -1:
    cdef int d
    if ndim < 0 or (ndim and shape == NULL):
        raise ValueError(
            f"shape must point to ndim >= 0 sizes, but got ndim={ndim}{' and a null pointer' * (shape == NULL)}"
        )
    geometry.ndim = 0
    for d in range(ndim):
        append_dim(geometry, shape[d], strides[d] if strides else 0)
    count_elements(geometry.ndim, geometry.sizes)
    if strides == NULL:
        set_contiguous_strides(geometry)
    return 0


cdef object create_empty_tensor(int ndim, const int64_t* shape, int dtype, object device):
    cdef Geometry geometry
    read_geometry(&geometry, ndim, shape, NULL)
    return ctensor.empty(as_tuple(ndim, geometry.sizes), dtype=get_dtype_object(dtype), device=device)


cdef object create_tensor_from_blob(const void* address, int ndim, const int64_t* shape, const int64_t* strides,
                                    int dtype, object device, bint readonly, object owner):
    cdef Geometry geometry
    cdef Device requested_device = CPU if device is None else as_device(device)
    read_geometry(&geometry, ndim, shape, strides)
    # A storage whose owner is None would free the memory itself.
    cdef Tensor result = wrap_external_memory(<char*>address, get_dtype_object(dtype), &geometry, (owner,), readonly)
    if address == NULL and result.numel:
        raise ValueError(f"data must point to {result.numel} elements, but got a null pointer")
    if requested_device.type == "cpu":
        return result
    cdef Backend gpu_backend = get_backend(requested_device)
    if result.numel:
        gpu_backend = get_backend(Device("cuda", gpu_backend.get_pointer_device_index(<size_t>address)))
    if requested_device.device_index >= 0 and requested_device.device_index != gpu_backend.device.device_index:
        raise ValueError(
            f"data must point to memory on {requested_device}, but got a pointer on {gpu_backend.device}"
        )
    return attach_to_cuda_device(gpu_backend, result, None)


# CPython crashes, or terminates the thread, if a thread requests the GIL during finalization. So interpreter exit
# waits for C++ threads.

cdef atomic[int] entry_count, exiting_flag


cdef bint is_exiting() noexcept nogil:
    return exiting_flag.load()


cdef bint enter_api() noexcept nogil:
    if is_exiting():  # checked first, so that retrying threads cannot keep entry_count above zero
        return False
    get_thread_state().capi_entry_count += 1
    entry_count.fetch_add(1)
    if not is_exiting():
        return True
    leave_api()
    return False


cdef void leave_api() noexcept nogil:
    get_thread_state().capi_entry_count -= 1
    entry_count.fetch_sub(1)


def _wait_for_threads_at_exit() -> Iterator[None]:
    """Wait for C++ threads when this generator is destroyed.

    atexit starts it, and releases it only after all handlers have run, since any of them may still need the threads.
    """
    try:
        yield
    finally:
        exiting_flag.store(True)
        while entry_count.load() > get_thread_state().capi_entry_count:
            time.sleep(0.001)


atexit.register(next, _wait_for_threads_at_exit())
os.register_at_fork(after_in_child=lambda: entry_count.store(get_thread_state().capi_entry_count))

cdef Table table
table.version, table.module, table.tensor_type = CTENSOR_API_VERSION, <PyObject*>ctensor, <PyObject*>Tensor
table.dtype_object, table.dtype_code = get_dtype_object, get_dtype_code
table.describe, table.data = describe_tensor, get_data_pointer
table.empty, table.from_blob = create_empty_tensor, create_tensor_from_blob
table.enter, table.leave, table.is_exiting = enter_api, leave_api, is_exiting
capsule = PyCapsule_New(&table, CTENSOR_CAPSULE, NULL)
