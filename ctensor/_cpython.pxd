"""The parts of CPython that Cython does not declare, for the modules that replace a type's slots."""

from cpython.object cimport PyObject, PyTypeObject

cdef extern from "Python.h":
    ctypedef object (*newfunc)(PyTypeObject* cls, PyObject* args, PyObject* kwargs)
    ctypedef void (*destructor)(PyObject* instance) noexcept

    ctypedef struct PyMappingMethods:
        object (*mp_subscript)(object container, object key)

    ctypedef struct TypeSlots "PyTypeObject":
        newfunc tp_new
        destructor tp_dealloc
        int (*tp_clear)(PyObject* instance) noexcept
        void* tp_vectorcall
        PyMappingMethods* tp_as_mapping
        Py_ssize_t tp_dictoffset, tp_weaklistoffset, tp_vectorcall_offset
        unsigned long tp_flags

    object PyObject_Vectorcall(object callable, PyObject* const* args, size_t nargsf, PyObject* names)

    # Take ownership of a new reference. NULL propagates the pending exception.
    object steal_result "static_cast<PyObject*>"(PyObject* result)
