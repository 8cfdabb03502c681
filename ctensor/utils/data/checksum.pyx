"""A checksum of a batch that is cheap enough for every batch, by which a replayed iterator is verified."""

from cpython.unicode cimport PyUnicode_READ_CHAR
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from ctensor._backend cimport READ
from ctensor._core cimport Tensor, prepare_data_access
from ctensor._shape cimport Index

from collections import UserDict
from typing import Any

import numpy as np

cdef extern from "Python.h":
    ctypedef struct Py_buffer:
        void* buf
        Py_ssize_t len, itemsize
        int ndim
        Py_ssize_t* shape
        Py_ssize_t* strides

    const int PyBUF_STRIDES
    int PyObject_GetBuffer(object owner, Py_buffer* view, int flags) except -1
    void PyBuffer_Release(Py_buffer* view)

cdef enum:
    MAX_ELEMENTS = 256  # that count in an array or a string
    MAX_ITEMS = 4096  # that count in all containers of a batch
    MAX_DEPTH = 8

cdef object NUMPY_ARRAY = np.ndarray, NUMPY_SCALARS = (np.integer, np.floating, np.bool_)


cdef inline uint64_t mix_word(uint64_t checksum, uint64_t word) noexcept:
    checksum = (checksum ^ word) * 0x9E3779B97F4A7C15ULL
    return checksum ^ (checksum >> 29)


cdef inline Index get_step(Index length) noexcept:
    """Return the distance between the elements that count. It is odd, so that it visits every column."""
    return length // MAX_ELEMENTS | 1


cdef uint64_t mix_elements(uint64_t checksum, const char* data, Index itemsize, int ndim, const Index* sizes,
                           const Index* strides, Index stride_bytes) noexcept:
    cdef Index numel = 1, index = 0, remainder, offset
    cdef uint64_t word
    cdef int d
    for d in range(ndim):
        numel, checksum = numel * sizes[d], mix_word(checksum, sizes[d])
    while index < numel:
        remainder, offset, word = index, 0, 0
        for d in range(ndim - 1, -1, -1):
            offset, remainder = offset + remainder % sizes[d] * strides[d], remainder // sizes[d]
        memcpy(&word, data + offset * stride_bytes, min(itemsize, 8))
        checksum, index = mix_word(checksum, word), index + get_step(numel)
    return checksum


cdef uint64_t mix_buffer(uint64_t checksum, object owner) except? 0:
    cdef Py_buffer view
    PyObject_GetBuffer(owner, &view, PyBUF_STRIDES)
    checksum = mix_elements(checksum, <char*>view.buf, view.itemsize, view.ndim, <Index*>view.shape,
                            <Index*>view.strides, 1)
    PyBuffer_Release(&view)
    return checksum


cdef uint64_t mix_value(uint64_t checksum, object value, int depth, int* item_budget) except? 0:
    cdef Tensor tensor
    cdef Index index = 0, length
    if type(value) is int or type(value) is float or type(value) is bool:
        return mix_word(checksum, hash(value) if value == value else 0)  # the hash of NaN is its address
    if type(value) is str:  # whose hash differs between processes
        length = len(<str>value)
        while index < length:
            checksum, index = mix_word(checksum, PyUnicode_READ_CHAR(value, index)), index + get_step(length)
        return mix_word(checksum, length)
    if type(value) is Tensor:
        tensor = value
        if not tensor.is_cpu:
            return checksum
        return mix_elements(checksum, prepare_data_access(tensor, READ), tensor.dtype.itemsize, tensor.ndim,
                            tensor.sizes, tensor.strides, tensor.dtype.itemsize)
    if type(value) is bytes or (isinstance(value, NUMPY_ARRAY) and value.dtype.kind in "biufc"
                                and value.dtype.isnative):
        return mix_buffer(checksum, value)
    if isinstance(value, NUMPY_SCALARS):
        return mix_value(checksum, value.item(), depth + 1, item_budget) if depth < MAX_DEPTH else checksum
    if isinstance(value, UserDict):
        value = value.data
    if isinstance(value, (dict, list, tuple)) and depth < MAX_DEPTH:
        for item in value.values() if isinstance(value, dict) else value:
            if item_budget[0] <= 0:
                break
            item_budget[0] -= 1
            checksum = mix_value(checksum, item, depth + 1, item_budget)
    return checksum


def compute_checksum(batch: Any) -> int:
    """Return a checksum of evenly spaced numbers and characters in each part of `batch`. Other objects do not count."""
    cdef int item_budget = MAX_ITEMS
    return mix_value(1, batch, 0, &item_budget) >> 3
