"""Notification of access to an object's `__dict__`, and access that bypasses it.

A Python property cannot do this: `inspect.getattr_static`, and so `isinstance` with a protocol, ignores the instance
dict of a class whose `__dict__` is not a getset descriptor.
"""

from cpython.object cimport PyObject, PyTypeObject

from typing import Any

cdef extern from "Python.h":
    ctypedef struct PyGetSetDef:
        const char* name
        object (*get)(object, void*)
        int (*set)(PyObject*, PyObject*, void*) noexcept

    void PyType_Modified(PyTypeObject* cls)
    object PyDescr_NewGetSet(PyTypeObject* cls, PyGetSetDef* definition)
    object PyObject_GenericGetDict(object instance, void* context)
    int PyObject_GenericSetDict(PyObject* instance, PyObject* value, void* context)


cdef object get_exposed_dict(object instance, void* context):
    instance._on_dict_access()
    return PyObject_GenericGetDict(instance, NULL)


cdef PyGetSetDef definition
definition.name = b"__dict__"
definition.get = get_exposed_dict
definition.set = PyObject_GenericSetDict


def get_attributes(instance: Any) -> dict[str, Any]:
    """Return the instance dict of `instance`, without calling its `_on_dict_access`."""
    return PyObject_GenericGetDict(instance, NULL)


def intercept_dict_access(cls: Any) -> None:
    """Make `instance.__dict__` and `vars(instance)` first call `instance._on_dict_access()`, for instances of `cls`."""
    (<dict>(<PyTypeObject*>cls).tp_dict)["__dict__"] = PyDescr_NewGetSet(<PyTypeObject*>cls, &definition)
    PyType_Modified(<PyTypeObject*>cls)
