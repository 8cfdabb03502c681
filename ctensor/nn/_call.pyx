"""`Module.__call__`. It is compiled because it tests ten attributes and globals before each `forward`."""

from cpython.object cimport Py_TYPE, PyObject, PyObject_Call, PyTypeObject

from typing import Any

cdef extern from "Python.h":
    object PyObject_GenericGetDict(object instance, void* context)
    PyObject* _PyType_Lookup(PyTypeObject* cls, object name)
    PyObject* PyDict_GetItemWithError(object table, object key) except? NULL
    Py_ssize_t PyDict_GET_SIZE(PyObject* table)
    bint PyDict_Check(PyObject* value)


cdef inline bint is_empty_dict(dict namespace, str name) except -1:
    cdef PyObject* value = PyDict_GetItemWithError(namespace, name)
    return value != NULL and PyDict_Check(value) and PyDict_GET_SIZE(value) == 0


cdef inline bint can_call_forward(object module, dict module_globals, object default_call_impl) except -1:
    """Return whether calling `module` is the same as calling its `forward`."""
    cdef dict attributes = PyObject_GenericGetDict(module, NULL)
    return (
        is_empty_dict(attributes, "_forward_pre_hooks") and is_empty_dict(attributes, "_forward_hooks")
        and is_empty_dict(attributes, "_backward_pre_hooks") and is_empty_dict(attributes, "_backward_hooks")
        and is_empty_dict(module_globals, "_global_forward_pre_hooks")
        and is_empty_dict(module_globals, "_global_forward_hooks")
        and is_empty_dict(module_globals, "_global_backward_pre_hooks")
        and is_empty_dict(module_globals, "_global_backward_hooks")
        and "_compiled_call_impl" not in attributes and "_call_impl" not in attributes
        and _PyType_Lookup(Py_TYPE(module), "_call_impl") == <PyObject*>default_call_impl
    )


def create_call_method(module_globals: dict, default_call_impl: Any) -> Any:
    """Return the method that calls `_call_impl`, or `forward` directly if `default_call_impl` would only do that.

    `module_globals` is the namespace that holds the dicts of global hooks.
    """

    def __call__(self, /, *args, **kwargs):
        """Call `forward` and the registered hooks."""
        if can_call_forward(self, module_globals, default_call_impl):
            return PyObject_Call(self.forward, args, kwargs)
        compiled_call = self._compiled_call_impl
        return PyObject_Call(self._call_impl if compiled_call is None else compiled_call, args, kwargs)

    return __call__
