cimport cython

from ctensor._backend cimport Backend, RandomEngine


@cython.final
cdef class Generator:
    cdef Backend backend
    cdef RandomEngine engine
