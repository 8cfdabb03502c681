"""DLPack import and export, with versioned and legacy capsules. The structs follow dlpack.h, version 1."""

cimport cython
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from cpython.ref cimport Py_INCREF
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport strcmp

from ctensor cimport _backend
from ctensor._backend cimport Backend, get_backend
from ctensor._core cimport Tensor, prepare_data_access, wrap_external_memory
from ctensor._device cimport Device, as_device
from ctensor._dtype cimport DType, dtypes
from ctensor._runtime.autograd_graph cimport needs_grad
from ctensor._runtime.copy cimport copy_to_device_no_grad
from ctensor._runtime.ndarray cimport attach_to_cuda_device, is_ndarray, try_wrap_ndarray
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._shape cimport Geometry, abs_index, append_dim, count_elements, set_contiguous_strides
from ctensor._thread_state cimport DEVICE_META
from ctensor._typing cimport DeviceLike

from typing import Any

from ctensor import cuda
from ctensor._runtime.registry import op, register_tensor_attribute

cdef extern from "Python.h":
    object PyCapsule_New(void* pointer, const char* name, void (*destructor)(PyObject*) noexcept)
    bint Py_IsInitialized() nogil
    const char* get_capsule_name "PyCapsule_GetName"(PyObject* capsule)
    void* get_capsule_pointer "PyCapsule_GetPointer"(PyObject* capsule, const char* name)

cdef enum:
    DL_CPU = 1
    DL_CUDA = 2
    DL_CUDA_HOST = 3
    DL_CUDA_MANAGED = 13
    LEGACY_STREAM = 1
    FLAG_READ_ONLY = 1
    FLAG_IS_COPIED = 2
    MAJOR_VERSION = 1
    MINOR_VERSION = 1  # the first version with float8

cdef struct DLTensor:
    void* data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

ctypedef void (*Deleter)(void* managed) noexcept nogil

cdef struct DLManagedTensor:
    DLTensor tensor
    void* context
    Deleter deleter

cdef struct DLManagedTensorVersioned:
    uint32_t major, minor
    void* context
    Deleter deleter
    uint64_t flags
    DLTensor tensor

cdef union ManagedTensorUnion:
    DLManagedTensor legacy
    DLManagedTensorVersioned versioned

cdef struct ExportedDLPack:
    ManagedTensorUnion managed  # the first field, so that its address is the address of this struct
    PyObject* owner_ref
    int64_t dims[1]  # the shape, then the strides

cdef const char* LEGACY_NAME = b"dltensor"
cdef const char* VERSIONED_NAME = b"dltensor_versioned"
cdef const char* USED_LEGACY_NAME = b"used_dltensor"
cdef const char* USED_VERSIONED_NAME = b"used_dltensor_versioned"
cdef tuple VERSION = (MAJOR_VERSION, MINOR_VERSION)
cdef dict CODES_BY_KIND = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
cdef dict CODES_BY_NAME = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
cdef bytes type_codes = bytes([CODES_BY_NAME.get(dtype.name, CODES_BY_KIND[dtype.kind]) for dtype in dtypes])
cdef dict dtypes_by_code = {code << 8 | 8 * dtype.itemsize: dtype for code, dtype in zip(type_codes, dtypes)}


cdef extern from "Python.h" nogil:
    void* get_this_thread_state "PyGILState_GetThisThreadState"()
    void* get_gil_holder_state "_PyThreadState_UncheckedGet"()
    void decref "Py_DECREF"(PyObject* reference)

cdef enum:
    CACHED_EXPORT_NDIM = 8  # the minimum capacity of an export, in dimensions

cdef void* cached_export = NULL  # a released export, protected by the GIL


cdef inline void release_to_cache(void* export) noexcept nogil:
    """Release the owner and cache the struct for reuse. The caller must hold the GIL."""
    global cached_export
    decref((<ExportedDLPack*>export).owner_ref)
    if cached_export != NULL:
        free(cached_export)
    cached_export = export


cdef void release_export(void* export) noexcept nogil:
    """Release `export`. Consumers may call this on any thread, and after Python has shut down."""
    if not Py_IsInitialized():
        free(export)
    # Compare with this thread's own state, because the GIL holder can change between two reads.
    elif get_this_thread_state() != NULL and get_this_thread_state() == get_gil_holder_state():
        release_to_cache(export)
    else:
        with gil:
            release_to_cache(export)


cdef inline ExportedDLPack* allocate_export(int ndim) except NULL:
    global cached_export
    cdef void* export = cached_export
    if export != NULL and ndim <= CACHED_EXPORT_NDIM:
        cached_export = NULL
    elif (export := malloc(sizeof(ExportedDLPack) + 2 * max(ndim, CACHED_EXPORT_NDIM) * sizeof(int64_t))) == NULL:
        raise MemoryError
    return <ExportedDLPack*>export


cdef void release_unconsumed_capsule(PyObject* capsule) noexcept:
    cdef const char* name = get_capsule_name(capsule)
    # A consumer renames the capsule when it takes ownership.
    if name and name[0] == LEGACY_NAME[0] and (strcmp(name, VERSIONED_NAME) == 0 or strcmp(name, LEGACY_NAME) == 0):
        release_export(get_capsule_pointer(capsule, name))


cdef bint has_negative_strides(Tensor tensor) noexcept:
    cdef int d
    for d in range(tensor.ndim):
        if tensor.strides[d] < 0 and tensor.sizes[d] > 1 and tensor.numel:
            return True
    return False


cdef object create_capsule(Tensor tensor, bint is_versioned, uint64_t flags, object stream):
    owner_ref = tensor.storage.retain_memory()
    cdef char* data = prepare_data_access(tensor) if tensor.numel else NULL
    cdef bint is_cpu = is_cpu_tensor(tensor)
    if not is_cpu:
        tensor.storage.is_address_exposed = True
        tensor.storage.block.export_to_stream(LEGACY_STREAM if stream is None else stream)
    cdef ExportedDLPack* export = allocate_export(tensor.ndim)
    cdef int64_t* dims = export.dims
    cdef DLTensor dl_tensor = DLTensor(
        data, DL_CPU if is_cpu else DL_CUDA, max(tensor.storage.backend.device.device_index, 0), tensor.ndim,
        (<char*>type_codes)[tensor.dtype.id], 8 * tensor.dtype.itemsize, 1, dims, dims + tensor.ndim, 0,
    )
    cdef int d
    for d in range(tensor.ndim):
        dl_tensor.shape[d], dl_tensor.strides[d] = tensor.sizes[d], abs_index(max(tensor.strides[d], -INT64_MAX))
    if is_versioned:
        export.managed.versioned = DLManagedTensorVersioned(
            MAJOR_VERSION, MINOR_VERSION, NULL, release_export, flags, dl_tensor
        )
    else:
        export.managed.legacy = DLManagedTensor(dl_tensor, NULL, release_export)
    Py_INCREF(owner_ref)
    export.owner_ref = <PyObject*>owner_ref
    return PyCapsule_New(export, VERSIONED_NAME if is_versioned else LEGACY_NAME, release_unconsumed_capsule)


@register_tensor_attribute("__dlpack__")
def export_dlpack(input: Tensor, *, stream: Any = None, max_version: Any = None, dl_device: Any = None,
                  copy: Any = None) -> Any:
    """Export the tensor as a DLPack capsule.

    Memory that the consumer cannot share safely is copied; with `copy=False`, that raises BufferError.
    """
    if needs_grad(input):
        raise BufferError("cannot export a tensor that requires grad; use tensor.detach()")
    cdef Backend backend = input.storage.backend if dl_device is None else get_dlpack_backend(dl_device)
    if dl_device is not None and (backend is None or get_dlpack_device(backend) != tuple(dl_device)):
        raise BufferError(f"dl_device must be the CPU or an available CUDA device, but got {tuple(dl_device)}")
    if stream is not None and not isinstance(stream, int):
        raise TypeError(f"stream must be an integer or None, but got {type(stream).__name__}")
    if stream is not None and stream != -1 and (
            backend is input.storage.backend is _backend.cpu_backend or stream <= 0):
        raise BufferError(
            f"stream must be None, -1 or, for CUDA, a positive integer, but got {stream} for {backend.device}"
        )
    cdef bint is_versioned = max_version is not None and <long>max_version[0] >= MAJOR_VERSION
    # Negative strides abort PyTorch, and a legacy capsule has no read-only flag.
    copy_reason = (
        "it is on another device" if backend is not input.storage.backend
        else "its strides are negative" if has_negative_strides(input)
        else "it is read-only and the consumer predates DLPack 1.0" if input.storage.readonly and not is_versioned
        else None
    )
    if copy_reason is None and (copy is None or not copy):
        return create_capsule(input, is_versioned, FLAG_READ_ONLY if input.storage.readonly else 0, stream)
    if copy is not None and not copy:
        raise BufferError(f"cannot export the tensor without a copy, because {copy_reason}")
    return create_capsule(copy_to_device_no_grad(input, backend, input.dtype), is_versioned, FLAG_IS_COPIED, stream)


@register_tensor_attribute("__dlpack_device__")
def get_tensor_dlpack_device(input: Tensor) -> tuple[int, int]:
    """Return the DLPack device type and the device index."""
    return get_dlpack_device(input.storage.backend)


cdef tuple get_dlpack_device(Backend backend):
    if backend.device_type == DEVICE_META:
        raise BufferError("cannot export a meta tensor, which has no data")
    return DL_CPU if backend is _backend.cpu_backend else DL_CUDA, max(backend.device.device_index, 0)


cdef Backend get_dlpack_backend(object dl_device):
    """Return the backend that can access the memory of `dl_device`, or None."""
    device_type, device_index = dl_device
    if device_type == DL_CPU or device_type == DL_CUDA_HOST:
        return _backend.cpu_backend
    if (device_type == DL_CUDA or device_type == DL_CUDA_MANAGED) and 0 <= device_index < cuda.device_count():
        return get_backend(Device("cuda", device_index))
    return None


@op(method=False)
def to_dlpack(tensor: Tensor) -> Any:
    """Return an unversioned DLPack capsule, which can be consumed once.

    The capsule shares the tensor's memory, unless the tensor is read-only or has negative strides.
    """
    return export_dlpack(tensor.detach())


@cython.final
cdef class ImportedDLPack:
    """The owner of a producer's memory. It calls the deleter when the last storage that uses the memory is freed."""

    cdef void* managed
    cdef Deleter deleter

    def __dealloc__(self):
        if self.deleter != NULL:
            self.deleter(self.managed)


cdef Tensor consume_capsule(object capsule, object stream):
    """Wrap the capsule's memory. `stream` is the producer's stream to wait for, or None if it has synchronized."""
    cdef ImportedDLPack memory_owner = ImportedDLPack.__new__(ImportedDLPack)
    cdef const DLTensor* dl_tensor
    cdef DLManagedTensorVersioned* versioned_tensor = NULL
    cdef Geometry geometry
    cdef int d
    if PyCapsule_IsValid(capsule, VERSIONED_NAME):
        memory_owner.managed = PyCapsule_GetPointer(capsule, VERSIONED_NAME)
        versioned_tensor = <DLManagedTensorVersioned*>memory_owner.managed
        if versioned_tensor.major != MAJOR_VERSION:
            raise BufferError(
                f"the capsule must have DLPack version 1.x, but got {versioned_tensor.major}.{versioned_tensor.minor}"
            )
        dl_tensor = &versioned_tensor.tensor
    elif PyCapsule_IsValid(capsule, LEGACY_NAME):
        memory_owner.managed = PyCapsule_GetPointer(capsule, LEGACY_NAME)
        dl_tensor = &(<DLManagedTensor*>memory_owner.managed).tensor
    else:
        raise RuntimeError("ext_tensor must be a DLPack capsule that has not been consumed already")
    cdef Backend backend = _backend.cpu_backend
    if dl_tensor.device_type != DL_CPU:
        backend = get_dlpack_backend((dl_tensor.device_type, dl_tensor.device_id))
    if backend is None:
        raise BufferError(f"cannot share memory on the DLPack device {dl_tensor.device_type, dl_tensor.device_id}")
    cdef DType dtype = dtypes_by_code.get(dl_tensor.code << 8 | dl_tensor.bits)
    if dtype is None or dl_tensor.lanes != 1:
        raise BufferError(
            f"no dtype has the DLPack code {dl_tensor.code} with {dl_tensor.bits} bits and {dl_tensor.lanes} lanes"
        )
    if dl_tensor.ndim < 0 or (dl_tensor.ndim and dl_tensor.shape == NULL):
        raise BufferError(f"the capsule has no shape for its {dl_tensor.ndim} dimensions")
    geometry.ndim = 0
    for d in range(dl_tensor.ndim):
        append_dim(&geometry, dl_tensor.shape[d], dl_tensor.strides[d] if dl_tensor.strides else 0)
    if count_elements(geometry.ndim, geometry.sizes) and dl_tensor.data == NULL:
        raise BufferError("the capsule has elements but no memory")
    if dl_tensor.byte_offset > ~<size_t>dl_tensor.data:
        raise BufferError(f"the capsule's offset of {dl_tensor.byte_offset} bytes exceeds the address space")
    if dl_tensor.strides == NULL:
        set_contiguous_strides(&geometry)
    cdef bint readonly = versioned_tensor != NULL and versioned_tensor.flags & FLAG_READ_ONLY
    cdef size_t address = <size_t>dl_tensor.data + dl_tensor.byte_offset
    result = wrap_external_memory(<char*>address, dtype, &geometry, memory_owner, readonly)
    if backend is not _backend.cpu_backend:
        attach_to_cuda_device(backend, result, stream)
    # Take ownership last: after an error above, the capsule's destructor releases the memory.
    PyCapsule_SetName(capsule, USED_VERSIONED_NAME if versioned_tensor else USED_LEGACY_NAME)
    if versioned_tensor:
        memory_owner.deleter = versioned_tensor.deleter
    else:
        memory_owner.deleter = (<DLManagedTensor*>memory_owner.managed).deleter
    return result


@op(method=False)
def from_dlpack(ext_tensor: Any, *, device: DeviceLike | None = None, copy: Any = None) -> Tensor:
    """Return a tensor that shares the memory of a DLPack producer or capsule.

    The tensor is read-only if that memory is. `copy=True` always copies, `copy=False` raises instead of copying,
    and None copies only if the memory cannot be shared on `device`.

    Example:
        >>> ctensor.from_dlpack(np.arange(3))
        tensor([0, 1, 2])
    """
    cdef Backend target_backend = None if device is None else get_backend(as_device(device))
    cdef Tensor result
    if isinstance(ext_tensor, Tensor) and not needs_grad(ext_tensor):
        result = ext_tensor.detach()
    elif (result := try_wrap_ndarray(ext_tensor)) is not None:
        pass
    elif PyCapsule_CheckExact(ext_tensor):
        result = consume_capsule(ext_tensor, LEGACY_STREAM)
    elif not (is_ndarray(ext_tensor) or hasattr(ext_tensor, "__dlpack__")):
        raise TypeError(
            f"ext_tensor must be a DLPack capsule or an object with __dlpack__, but got {type(ext_tensor).__name__}"
        )
    else:
        try:
            kwargs = None if copy is None or copy else {"copy": False}
            result = consume_capsule(request_capsule(ext_tensor, kwargs), None)
        except (BufferError, ValueError) as share_error:
            if copy is not None and not copy:
                raise
            result, copy = request_copy(ext_tensor, target_backend, share_error), None
    if target_backend is None or target_backend is result.storage.backend:
        return result.clone() if copy else result
    if copy is not None and not copy:
        raise ValueError(
            f"device must be {result.device} to import without a copy, but got {target_backend.device}"
        )
    return copy_to_device_no_grad(result, target_backend, result.dtype)


cdef object request_capsule(object producer, dict kwargs):
    """Call `producer.__dlpack__`. `kwargs` holds keywords that require DLPack 1.0, or is None."""
    if not is_ndarray(producer) and hasattr(producer, "__dlpack_device__"):
        device_type, device_index = (kwargs or {}).get("dl_device") or producer.__dlpack_device__()
        if ((device_type == DL_CUDA or device_type == DL_CUDA_MANAGED)
                and get_dlpack_backend((device_type, device_index)) is not None):
            context = get_backend(Device("cuda", device_index)).context
            # A capture cannot wait for the producer's work, so its replays wait for the default stream.
            stream = LEGACY_STREAM if context.is_capturing() else context.get_current_stream().address
            # PyTorch exports only from the current device.
            return context.call_in_context(call_dlpack, producer, stream, kwargs)
    return call_dlpack(producer, None, kwargs)


cdef object call_dlpack(object producer, object stream, dict kwargs):
    try:
        if kwargs is None and stream is None:
            return producer.__dlpack__(max_version=VERSION)
        return producer.__dlpack__(max_version=VERSION, stream=stream, **(kwargs or {}))
    except TypeError:  # a producer from before DLPack 1.0, which never copies
        if kwargs is not None and kwargs["copy"]:
            raise
        return producer.__dlpack__() if stream is None else producer.__dlpack__(stream=stream)


cdef Tensor request_copy(object producer, Backend target_backend, object share_error):
    """Import a copy of memory that cannot be shared, because it is misaligned or on an unsupported device."""
    kwargs = {"copy": True, "dl_device": (DL_CPU, 0)} if target_backend is _backend.cpu_backend else {"copy": True}
    try:
        return consume_capsule(request_capsule(producer, kwargs), None)
    except (BufferError, TypeError, ValueError):
        raise share_error from None
