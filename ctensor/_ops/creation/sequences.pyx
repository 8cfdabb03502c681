"""Conversion between tensors and nested Python sequences."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_New
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_Check, PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.string cimport memcpy

from ctensor cimport _backend
from ctensor._core cimport allocate_tensor, new_tensor, prepare_data_access
from ctensor._dtype cimport (
    COMPLEX, FLOAT32, FLOAT64, FLOATING, INTEGRAL, can_represent, check_storable, get_default_dtype_id, get_dtype,
    load_scalar, promote_dtype_ids, read_scalar, store_scalar,
)
from ctensor._ops.tensor.metadata cimport read_single_element
from ctensor._runtime.copy cimport copy_elements, ensure_on_device_no_grad
from ctensor._runtime.ndarray cimport convert_numpy_dtype, is_ndarray, wrap_or_copy_ndarray
from ctensor._shape cimport MAX_DIMS, Geometry, Index, as_list, have_same_sizes, set_contiguous_strides

from typing import Any

import numpy as np

from ctensor._runtime.registry import op

cdef extern from "Python.h":
    PyObject* create_float "PyFloat_FromDouble"(double value) except NULL

cnp.import_array()

cdef object numpy_scalar = np.generic

cdef enum:
    MAX_MEMCPY_BYTES = 1 << 16  # up to this size, memcpy is no slower than a copy kernel

cdef struct SequenceReader:
    Geometry geometry
    PyObject* result
    char* cursor  # the next element to write
    int dtype_id, itemsize
    bint infers_dtype  # no dtype was given, and `dtype_id` is the promoted dtype of the elements so far
    bint has_overflowed  # an element overflows the inferred integer dtype, which a later float may promote


cdef inline bint is_nested(object value) except -1:
    if type(value) is list or type(value) is tuple:
        return True
    if isinstance(value, (str, bytes)):
        raise ValueError(f"data must contain numbers, but got a {type(value).__name__}")
    return PySequence_Check(value) and not isinstance(value, Tensor) and not is_ndarray(value)


cdef inline object convert_array_like(object value):
    """Return the ndarray for a container such as a pandas Series, whose subscripts and iteration use labels."""
    if type(value) is list or type(value) is tuple or not hasattr(value, "__array__") or not is_nested(value):
        return value
    return np.asarray(value)


cdef int infer_shape(object data, Geometry* geometry, bint infers_dtype) except -2:
    """Infer the shape from the first element at each depth. Return the innermost one's dtype id, or -1 if empty."""
    cdef Scalar scalar
    geometry.ndim = 0
    while type(data) is list and <list>data and geometry.ndim < MAX_DIMS:
        geometry.sizes[geometry.ndim], data = len(<list>data), (<list>data)[0]
        geometry.ndim += 1
    while type(data) is not float and (is_nested(data) or (is_ndarray(data) and data.ndim)):
        data = convert_array_like(data)
        sizes = data.shape if is_ndarray(data) else (len(data),)
        if geometry.ndim + len(sizes) > MAX_DIMS:
            raise ValueError(f"data must be nested at most {<int>MAX_DIMS} levels deep")
        for size in sizes:
            geometry.sizes[geometry.ndim] = size
            geometry.ndim += 1
        if is_ndarray(data) and data.dtype != object:
            return convert_numpy_dtype(data.dtype).id
        if 0 in sizes:
            return -1
        data = data.flat[0] if is_ndarray(data) else data[0]
    return read_element(data, &scalar, infers_dtype)


cdef int read_element(object value, Scalar* scalar, bint infers_dtype, bint is_integral=False) except -2:
    """Read `value` into `scalar`, and return its dtype id."""
    if read_scalar(value, scalar):
        if infers_dtype and type(value) is not int and type(value) is not float and isinstance(value, numpy_scalar):
            return convert_numpy_dtype(value.dtype).id
        return get_default_dtype_id(scalar.category)
    if isinstance(value, Tensor) or is_ndarray(value):
        tensor = value if isinstance(value, Tensor) else wrap_or_copy_ndarray(value)
        read_scalar(read_single_element(tensor, ValueError), scalar)
        return (<Tensor>tensor).dtype.id
    if is_nested(value):
        raise TypeError(
            f"data must have a number at the innermost depth, but got a {type(value).__name__} (ragged data)"
        )
    if not (hasattr(value, "__index__") or hasattr(value, "__float__")):
        raise (RuntimeError if infers_dtype else TypeError)(
            f"data must contain numbers, but got {type(value).__name__}"
        )
    if hasattr(value, "__index__"):
        read_scalar(value.__index__(), scalar)
    else:  # a Decimal or a Fraction can have more digits than a float
        read_scalar(int(value) if is_integral and hasattr(value, "__int__") else float(value), scalar)
    return get_default_dtype_id(scalar.category)


cdef int read_element_as(object value, DType dtype, Scalar* scalar) except -1:
    """Read `value` into `scalar`, and check that it converts to `dtype`."""
    read_element(value, scalar, False, dtype.category == INTEGRAL)
    if scalar.category == COMPLEX and dtype.category in (INTEGRAL, FLOATING):
        raise TypeError(f"data must be real for dtype {dtype}, but got the complex value {value!r}")
    return check_storable(dtype, scalar, value) if dtype.category == INTEGRAL else 0


cdef inline bint accept_dtype(SequenceReader* reader, int dtype_id) except -1:
    """Return whether the result's dtype covers `dtype_id`. If not, promote `reader.dtype_id` for a new pass."""
    if (not reader.infers_dtype or dtype_id == reader.dtype_id
            or promote_dtype_ids(dtype_id, reader.dtype_id) == reader.dtype_id):
        return True
    reader.dtype_id = promote_dtype_ids(dtype_id, reader.dtype_id)
    return False


cdef bint write_element(SequenceReader* reader, object value) except -1:
    cdef Scalar scalar
    cdef DType dtype = get_dtype(reader.dtype_id)
    if not reader.infers_dtype:
        read_element_as(value, dtype, &scalar)
    elif not accept_dtype(reader, read_element(value, &scalar, True)):
        return False
    elif dtype.category == INTEGRAL:
        reader.has_overflowed |= not can_represent(dtype, &scalar)
    store_scalar(&scalar, reader.dtype_id, reader.cursor)
    reader.cursor += reader.itemsize
    return True


cdef bint write_array(SequenceReader* reader, cnp.ndarray array, int dim) except -1:
    cdef Tensor result = <Tensor>reader.result
    cdef Geometry slice_geometry
    cdef Scalar scalar
    cdef Index* sizes = <Index*>cnp.PyArray_DIMS(array)
    slice_geometry.ndim = cnp.PyArray_NDIM(array)
    if slice_geometry.ndim != result.ndim - dim or not have_same_sizes(slice_geometry.ndim, sizes, result.sizes + dim):
        raise ValueError(
            f"data must have shape {as_list(result.ndim - dim, result.sizes + dim)} at depth {dim}, but got an array "
            f"of shape {as_list(slice_geometry.ndim, sizes)} (ragged data)"
        )
    cdef int dtype_id = convert_numpy_dtype(<object>cnp.PyArray_DESCR(array)).id
    if not accept_dtype(reader, dtype_id):
        return False
    if (dtype_id != reader.dtype_id and not reader.infers_dtype and result.dtype.category == INTEGRAL
            and cnp.PyArray_SIZE(array)):
        for value in (array.min(), array.max()):
            read_scalar(value, &scalar)
            check_storable(result.dtype, &scalar, value)
    cdef Index nbytes = cnp.PyArray_SIZE(array) * reader.itemsize
    if dtype_id == reader.dtype_id and nbytes <= MAX_MEMCPY_BYTES and cnp.PyArray_ISCARRAY_RO(array):
        memcpy(reader.cursor, cnp.PyArray_DATA(array), nbytes)
    else:
        slice_geometry.offset = (reader.cursor - prepare_data_access(result)) // reader.itemsize
        slice_geometry.sizes[:slice_geometry.ndim] = sizes
        set_contiguous_strides(&slice_geometry)
        copy_elements(new_tensor(result.storage, result.dtype, &slice_geometry), wrap_or_copy_ndarray(array))
    reader.cursor += nbytes
    return True


cdef bint write_nested(SequenceReader* reader, object data, int dim) except -1:
    if dim == reader.geometry.ndim:
        return write_element(reader, data)
    if type(data) is not list and type(data) is not tuple:
        data = convert_array_like(data)
        if is_ndarray(data) and cnp.PyArray_TYPE(data) != cnp.NPY_OBJECT:
            return write_array(reader, data, dim)
        if not (is_nested(data) or is_ndarray(data)):
            raise TypeError(f"data must have a sequence at depth {dim}, but got {type(data).__name__} (ragged data)")
        data = list(data)
    cdef Index i = 0, size = reader.geometry.sizes[dim]
    cdef bint use_float_fast_path = dim == reader.geometry.ndim - 1 and reader.dtype_id in (FLOAT32, FLOAT64)
    use_float_fast_path &= not reader.infers_dtype or reader.dtype_id >= get_default_dtype_id(FLOATING)
    # Converting an element can run Python code that mutates the list, so the length is checked on every iteration.
    while PySequence_Fast_GET_SIZE(data) == size:
        if use_float_fast_path:
            i += write_floats(reader, PySequence_Fast_ITEMS(data) + i, size - i)
        if i == size:
            return True
        item = <object>PySequence_Fast_ITEMS(data)[i]
        if not write_nested(reader, item, dim + 1):
            return False
        i += 1
    raise ValueError(
        f"data must have a sequence of length {size} at depth {dim}, but got length {len(data)} (ragged data)"
    )


cdef inline Index write_floats(SequenceReader* reader, PyObject** items, Index item_count) noexcept:
    """Write the leading items that are exact Python floats, and return their count."""
    cdef Index i = 0
    while i < item_count and type(<object>items[i]) is float:
        if reader.dtype_id == FLOAT32:
            (<float*>reader.cursor)[i] = PyFloat_AS_DOUBLE(<object>items[i])
        else:
            (<double*>reader.cursor)[i] = PyFloat_AS_DOUBLE(<object>items[i])
        i += 1
    reader.cursor += i * reader.itemsize
    return i


cdef Tensor convert_nested_sequence(object data, DType dtype):
    """Convert a scalar or nested sequences to a CPU tensor, in one pass unless the dtype must be promoted."""
    cdef SequenceReader reader
    cdef Tensor result
    if isinstance(data, (str, bytes)):
        raise TypeError(f"data must contain numbers, but got a {type(data).__name__}")
    cdef int first_dtype_id = infer_shape(data, &reader.geometry, dtype is None)
    set_contiguous_strides(&reader.geometry)
    reader.infers_dtype = dtype is None
    if dtype is not None:
        reader.dtype_id = dtype.id
    else:
        reader.dtype_id = first_dtype_id if first_dtype_id >= 0 else get_default_dtype_id(FLOATING)
    while True:
        result = allocate_tensor(get_dtype(reader.dtype_id), &reader.geometry, _backend.cpu_backend)
        reader.result, reader.cursor = <PyObject*>result, prepare_data_access(result)
        reader.itemsize = result.dtype.itemsize
        reader.has_overflowed = False
        if write_nested(&reader, data, 0):
            break
    if reader.has_overflowed:
        raise ValueError(f"data must fit in the inferred dtype, but got an integer that overflows {result.dtype}")
    return result


cdef object build_nested_list(int dtype_id, const char* data, int ndim, const Index* sizes, const Index* strides):
    cdef Index i
    cdef Index size = sizes[0], stride = strides[0]
    items = PyList_New(size)
    cdef PyObject** slots = PySequence_Fast_ITEMS(items)
    if ndim == 1 and dtype_id == FLOAT32:
        for i in range(size):
            slots[i] = create_float((<float*>(data + i * stride))[0])
        return items
    for i in range(size):
        if ndim > 1:
            item = build_nested_list(dtype_id, data + i * stride, ndim - 1, sizes + 1, strides + 1)
        else:
            item = load_scalar(dtype_id, data + i * stride)
        Py_INCREF(item)
        slots[i] = <PyObject*>item
    return items


@op(function=False)
def tolist(input: Tensor) -> Any:
    """Return the elements as nested lists of Python scalars, or as one scalar for a 0-d tensor.

    Example:
        >>> ctensor.eye(2).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    cdef Geometry geometry
    cdef int d
    if input.ndim == 0:
        return read_single_element(input, RuntimeError)
    input = ensure_on_device_no_grad(input, _backend.cpu_backend)
    _owner_ref = input.storage.retain_memory()  # allocating lists can trigger garbage collection, which runs any code
    for d in range(input.ndim):
        geometry.sizes[d], geometry.strides[d] = input.sizes[d], input.strides[d] * input.dtype.itemsize
    return build_nested_list(input.dtype.id, prepare_data_access(input), input.ndim, geometry.sizes, geometry.strides)
