cimport cython

from ctensor._shape cimport Index


@cython.final
cdef class MemoryMap:
    cdef char* pages
    cdef Index page_offset, length  # the bytes before `offset` in its page, and from there on
    cdef readonly bint shared, readonly
    cdef public object file  # the MappedFile, or None
    cdef public object origin  # identifies the same memory to another process, or None
    cdef object __weakref__
