"""The layout fields of a buffer protocol export, and the reference that keeps its memory alive."""

from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS, PyBUF_ND, PyBUF_STRIDES, PyBuffer_IsContiguous,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF

from ctensor._shape cimport Index

cdef struct BufferExport:
    PyObject* owner_ref
    Index dims[1]  # the shape, then the strides


cdef inline char get_requested_order(int flags) noexcept:
    if flags & PyBUF_C_CONTIGUOUS == PyBUF_C_CONTIGUOUS or flags & PyBUF_STRIDES != PyBUF_STRIDES:
        return b"C"
    if flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS:
        return b"F"
    return b"A" if flags & PyBUF_ANY_CONTIGUOUS == PyBUF_ANY_CONTIGUOUS else 0


cdef inline int export_buffer(Py_buffer* view, int flags, int ndim, const Index* sizes, const Index* strides,
                              object owner_ref) except -1:
    """Complete `view`, which has its `len` and `itemsize`, as `flags` requests. `strides` are in elements."""
    cdef BufferExport* export = <BufferExport*>PyMem_Malloc(sizeof(BufferExport) + 2 * ndim * sizeof(Index))
    if export == NULL:
        raise MemoryError
    view.ndim, view.shape, view.strides = ndim, export.dims, export.dims + ndim
    view.suboffsets = NULL
    cdef int d
    for d in range(ndim):
        view.shape[d], view.strides[d] = sizes[d], strides[d] * view.itemsize
    cdef char order = get_requested_order(flags)
    if order and not PyBuffer_IsContiguous(view, order):
        PyMem_Free(export)
        raise BufferError("the tensor is not contiguous; use tensor.contiguous()")
    if flags & PyBUF_STRIDES != PyBUF_STRIDES:
        view.strides = NULL
    if not flags & PyBUF_ND:
        view.ndim = 1
        view.shape = NULL
    elif ndim == 0:
        view.shape = view.strides = NULL
    Py_INCREF(owner_ref)
    export.owner_ref, view.internal = <PyObject*>owner_ref, export
    return 0


cdef inline void release_buffer(Py_buffer* view) noexcept:
    Py_XDECREF((<BufferExport*>view.internal).owner_ref)
    PyMem_Free(view.internal)
