"""Zero-copy conversion between tensors and NumPy arrays, and from the CUDA array interface."""

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF

from ctensor._backend cimport get_backend, get_current_cuda_backend
from ctensor._core cimport prepare_data_access, wrap_external_memory
from ctensor._device cimport Device
from ctensor._dtype cimport dtypes
from ctensor._shape cimport MAX_DIMS, Geometry, Index, read_int_list, read_size_and_stride, set_contiguous_strides

import numpy as np

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(PyTypeObject* cls, cnp.PyArray_Descr* descr, int ndim, Index* shape,
                                Index* strides, void* data, int flags, PyObject* template)

cdef dict dtypes_by_name = {dtype.name: dtype for dtype in dtypes}
cdef dict dtypes_by_numpy_dtype = {
    np.dtype(typecode): dtypes_by_name.get(np.dtype(typecode).name) for typecode in np.typecodes["All"]
}
cdef list numpy_dtypes = [None] * len(dtypes)  # filled on first use, since bfloat16 and float8 need an import


cdef bint is_ndarray(object value) noexcept:
    return cnp.PyArray_Check(value)


cdef DType convert_numpy_dtype(object dtype):
    """Return the equivalent of a NumPy dtype (in either byte order), or of bool, int, float or complex."""
    if type(dtype) is DType:
        return dtype
    cdef DType result = dtypes_by_numpy_dtype.get(dtype)
    if result is None:
        result = dtypes_by_name.get(np.dtype(dtype).name)
        if result is None:
            raise TypeError(f"ctensor has no dtype for NumPy's {np.dtype(dtype)}; it has {', '.join(dtypes_by_name)}")
    return result


cdef str get_sharing_error(cnp.ndarray array, DType dtype):
    """Return the reason why a tensor cannot share the memory of `array`, or None."""
    cdef int d
    if not cnp.PyArray_ISNOTSWAPPED(array):
        return "its byte order is not this machine's"
    if <size_t>cnp.PyArray_DATA(array) % dtype.real.itemsize and cnp.PyArray_SIZE(array):
        return "its memory is not aligned"
    for d in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_STRIDE(array, d) & (dtype.itemsize - 1) and cnp.PyArray_DIM(array, d) > 1:
            return f"its strides {(<object>array).strides} are not multiples of its item size {dtype.itemsize}"
    return None


cdef Tensor wrap_array_memory(cnp.ndarray array, DType dtype):
    cdef Geometry geometry
    cdef int d
    geometry.ndim = cnp.PyArray_NDIM(array)
    for d in range(geometry.ndim):
        geometry.sizes[d] = cnp.PyArray_DIM(array, d)
        geometry.strides[d] = cnp.PyArray_STRIDE(array, d) // dtype.itemsize
    return wrap_external_memory(<char*>cnp.PyArray_DATA(array), dtype, &geometry, array,
                                not cnp.PyArray_ISWRITEABLE(array))


cdef Tensor wrap_ndarray(object array):
    cdef DType dtype = convert_numpy_dtype(<object>cnp.PyArray_DESCR(array))
    reason = get_sharing_error(array, dtype)
    if reason is not None:
        raise ValueError(f"cannot share the array, because {reason}; ctensor.tensor() would copy it")
    return wrap_array_memory(array, dtype)


cdef Tensor try_wrap_ndarray(object value):
    """Wrap `value` if it is exactly an ndarray and its memory can be shared. Otherwise return None."""
    if not cnp.PyArray_CheckExact(value):
        return None
    cdef DType dtype = dtypes_by_numpy_dtype.get(<object>cnp.PyArray_DESCR(value))
    return None if dtype is None or get_sharing_error(value, dtype) is not None else wrap_array_memory(value, dtype)


cdef Tensor wrap_or_copy_ndarray(object array):
    """Share the array if possible, and copy it if not."""
    cdef DType dtype = convert_numpy_dtype(<object>cnp.PyArray_DESCR(array))
    if get_sharing_error(array, dtype) is not None:
        array = np.array(array, array.dtype.newbyteorder("="))
    return wrap_array_memory(array, dtype)


cdef object make_ndarray_view(Tensor tensor):
    """Return an ndarray that shares the memory of `tensor` and keeps it alive, even if `tensor` is resized."""
    cdef Index strides[MAX_DIMS]
    cdef int d
    descr = numpy_dtypes[tensor.dtype.id]
    if descr is None:
        descr = numpy_dtypes[tensor.dtype.id] = tensor.dtype.dtype
    cdef char* data = prepare_data_access(tensor)
    owner_ref = tensor.storage.retain_memory()
    for d in range(tensor.ndim):
        strides[d] = tensor.strides[d] * tensor.dtype.itemsize
    Py_INCREF(descr)
    array = PyArray_NewFromDescr(&PyArray_Type, <cnp.PyArray_Descr*>descr, tensor.ndim, tensor.sizes, strides,
                                 data, 0 if tensor.storage.readonly else cnp.NPY_ARRAY_WRITEABLE, NULL)
    cnp.set_array_base(array, owner_ref)
    return array


cdef Tensor attach_to_cuda_device(Backend gpu, Tensor tensor, object stream):
    """Mark a tensor just returned by `wrap_external_memory` as being on `gpu`."""
    tensor.storage.owner = tensor.storage.block = gpu.wrap_external_block(tensor.storage.owner, stream)
    tensor.storage.backend = gpu
    return tensor


cdef Tensor wrap_cuda_array(object array):
    cdef Geometry geometry
    interface = array.__cuda_array_interface__
    (address, readonly), strides, stream = interface["data"], interface.get("strides"), interface.get("stream")
    numpy_dtype = np.dtype(interface["typestr"])
    # NumPy has no bfloat16, and PyTorch and ml_dtypes describe it as two opaque bytes. A structure also has "descr".
    cdef bint is_bfloat16 = numpy_dtype == "V2" and not any([field[0] for field in interface.get("descr") or ()])
    cdef DType dtype = dtypes_by_name["bfloat16"] if is_bfloat16 else convert_numpy_dtype(numpy_dtype)
    if interface.get("mask") is not None or not numpy_dtype.isnative or stream == 0:
        raise ValueError("cannot share a GPU array that has a mask, the other byte order or the ambiguous stream 0")
    if strides is None:
        geometry.ndim = read_int_list(tuple(interface["shape"]), geometry.sizes)
        set_contiguous_strides(&geometry)
    elif any([stride % dtype.itemsize for stride in strides]):
        raise ValueError(f"cannot share a GPU array whose strides {strides} are not multiples of {dtype.itemsize}")
    else:
        read_size_and_stride(&geometry, tuple(interface["shape"]), [stride // dtype.itemsize for stride in strides])
    cdef Backend gpu = get_current_cuda_backend()
    if address:
        gpu = get_backend(Device("cuda", gpu.get_pointer_device_index(address)))
    return attach_to_cuda_device(gpu, wrap_external_memory(<char*><size_t>address, dtype, &geometry, array, readonly),
                                 stream)


cdef Tensor as_operand(object value):
    if isinstance(value, Tensor):
        return <Tensor>value
    if is_ndarray(value):
        return wrap_or_copy_ndarray(value)
    raise TypeError(f"operand must be a tensor, a number or an ndarray, but got {type(value).__name__}")
