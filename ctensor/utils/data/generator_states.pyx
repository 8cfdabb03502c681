"""Fast repeated searches for generators, and reads of the global ones' states, which workers need after every batch.

Converting a state to Python objects takes up to 100 times as long as comparing the generator's memory with a copy.
"""

cimport cython
from cpython.object cimport Py_TYPE, PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.string cimport memcmp

from ctensor._runtime.generator cimport Generator

import os
from collections.abc import Callable
from typing import Any

import numpy as np

cdef enum:
    NUMPY_MT19937_BYTES = 625 * 4  # the words and the position
    MAX_FLAG_ITEMS = 4  # of a tuple such as (pid, epoch)

OTHER_OBJECT, PROCESS_ID = "object", "pid"  # placeholders


cdef inline const char* get_field_address(object owner) noexcept:
    return <char*><PyObject*>owner + sizeof(PyObject)


cdef inline Py_ssize_t get_field_bytes(object owner) noexcept:
    return Py_TYPE(owner).tp_basicsize - sizeof(PyObject)


@cython.final
cdef class StateCache:
    """The last result of `convert_state`, which a method returns until the generator changes."""

    cdef object convert_state, state, extra_state
    cdef bytes memory

    def __cinit__(self, convert_state: Callable[[], Any]):
        self.convert_state = convert_state

    cdef object get_state(self, const char* memory, Py_ssize_t nbytes, object extra_state):
        if self.memory is None or extra_state != self.extra_state or memcmp(<char*>self.memory, memory, nbytes):
            memory_copy = memory[:nbytes]
            self.state, self.memory, self.extra_state = self.convert_state(), memory_copy, extra_state
        return self.state

    def get_ctensor_state(self, generator: Generator) -> Any:
        """Return the state of a CPU generator."""
        return self.get_state(get_field_address(generator.engine), get_field_bytes(generator.engine), None)

    def get_python_state(self, generator: Any) -> Any:
        """Return the state of a `random.Random`."""
        return self.get_state(get_field_address(generator), get_field_bytes(generator), generator.gauss_next)

    def get_numpy_state(self) -> Any:
        """Return the state of `numpy.random`, as a dict."""
        bit_generator, random_state = np.random.get_bit_generator(), np.random.get_state.__self__
        if type(bit_generator) is not np.random.MT19937:
            return self.convert_state()
        # The first field of `bitgen_t` points to the words. The fields of the RandomState have the cached normal value.
        cdef const char** bitgen = <const char**>PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")
        cdef bytes fields = get_field_address(random_state)[:get_field_bytes(random_state)]
        return self.get_state(bitgen[0], NUMPY_MT19937_BYTES, fields)


cdef bint has_class(object value, tuple classes) noexcept:
    for cls in classes:
        if PyObject_TypeCheck(value, <PyTypeObject*>cls):  # isinstance would evaluate a lazy or dead proxy
            return True
    return False


def find_instances(namespaces: dict, classes: tuple, max_length: int) -> dict:
    """Return the instances of `classes` in the dicts that are the values of `namespaces`, by `(path, name)`.

    Those in a dict, list or tuple of up to `max_length` items have the key `(path, name, key)`.
    """
    cdef dict instances = {}
    cdef Py_ssize_t length_limit = max_length
    for path, namespace in namespaces.items():
        for name, value in dict.items(namespace) if isinstance(namespace, dict) else ():
            if has_class(value, classes):
                instances[path, name] = value
            elif isinstance(value, dict) and dict.__len__(value) <= length_limit:
                for key, item in dict.items(value):
                    if has_class(item, classes) and (type(key) is int or type(key) is str):
                        instances[path, name, key] = item
            elif (type(value) is list or type(value) is tuple) and len(value) <= length_limit:
                for key, item in enumerate(value):
                    if has_class(item, classes):
                        instances[path, name, key] = item
    return instances


cdef object create_placeholder(object value, object process_id, bint is_item):
    if type(value) is int:
        return PROCESS_ID if value == process_id else value
    if type(value) is tuple and len(<tuple>value) <= MAX_FLAG_ITEMS and not is_item:
        return tuple([create_placeholder(item, process_id, True) for item in <tuple>value])
    return value if value is None or type(value) is bool else OTHER_OBJECT


def create_placeholders(namespace: Any) -> dict:
    """Return what a state records of each attribute: a value that may be a flag, PROCESS_ID or OTHER_OBJECT."""
    process_id = os.getpid()
    return {name: create_placeholder(value, process_id, False) for name, value in namespace.items()}


def restore_attribute(namespace: Any, name: Any, placeholder: Any) -> bool:
    """Set an attribute to the value that `placeholder` stands for. Return False if that is unknown."""
    is_tuple = type(placeholder) is tuple
    items = [os.getpid() if item == PROCESS_ID else item for item in (placeholder if is_tuple else [placeholder])]
    if OTHER_OBJECT in items:
        return False
    namespace[name] = tuple(items) if is_tuple else items[0]
    return True
