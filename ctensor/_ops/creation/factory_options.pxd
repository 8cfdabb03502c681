cimport cython

from ctensor._backend cimport Backend
from ctensor._core cimport Tensor
from ctensor._dtype cimport DType
from ctensor._shape cimport Geometry


@cython.final
cdef class FactoryOptions:
    cdef DType dtype  # None if not given
    cdef Backend backend
    cdef Backend pinning_backend  # the CUDA backend that pins the memory, or None
    cdef bint requires_grad, has_device
    cdef object memory_format, size

    cdef DType resolve_dtype(self, int category)
    cdef Tensor allocate(self, DType dtype, Geometry* geometry)
    cdef Tensor empty(self, object size, int category)
    cdef Tensor empty_like(self, Tensor like)
    cdef Tensor apply_requires_grad(self, Tensor tensor)


cdef FactoryOptions parse_factory_options(dict kwargs, Tensor like=*, tuple sizes=*)
