cimport cython
from libc.stdint cimport uint64_t

from ctensor._backend cimport RandomEngine
from ctensor.cuda._driver.driver cimport Context

cdef extern from "philox.cuh":
    cdef struct PhiloxState:
        uint64_t seed, call_index
        const uint64_t* replay_key


@cython.final
cdef class Philox(RandomEngine):
    cdef Context context
    cdef uint64_t call_count

    cdef PhiloxState advance(self) except *


cdef int store_philox_key(Context context, PhiloxState state, char* target) except -1
