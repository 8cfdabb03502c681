cimport cython

from ctensor._backend cimport Backend
from ctensor.cuda._driver.driver cimport Context


@cython.final
cdef class CudaBackend(Backend):
    cdef readonly Context context


cdef inline Context get_context(Backend backend):
    return (<CudaBackend>backend).context
