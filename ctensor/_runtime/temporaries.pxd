from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT

from ctensor._core cimport Tensor

cdef enum:
    MIN_TEMPORARY_BYTES = 1 << 20  # smaller operands stay in the L2 cache, so their reuse gains little

cdef bint is_exclusive(PyObject* value) noexcept
cdef int find_temporaries(PyObject* const* args, Py_ssize_t arg_count, object method_type) except -1

cdef inline bint may_be_temporary(PyObject* value) noexcept:
    """Return whether `value` is a large tensor with a reference count of 1."""
    return (_Py_REFCNT(value) == 1 and type(<object>value) is Tensor
            and (<Tensor>value).storage.byte_count >= MIN_TEMPORARY_BYTES)
