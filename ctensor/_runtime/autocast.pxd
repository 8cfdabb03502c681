cimport cython

from ctensor._thread_state cimport DEVICE_TYPE_COUNT

cdef enum AutocastPolicy:  # `registry.op` documents these
    POLICY_NONE
    POLICY_LOWER_PRECISION
    POLICY_FLOAT32
    POLICY_FLOAT32_IF_REFLECTED
    POLICY_PROMOTE
    POLICY_COMPOSITE
    POLICY_BANNED


@cython.final
cdef class AutocastRule:
    cdef AutocastPolicy policies[<int>DEVICE_TYPE_COUNT]
    cdef bint has_dtype_parameter
    cdef Py_ssize_t dtype_index  # among the positional parameters, or -1


cdef unsigned int suspend_autocast(AutocastRule rule) noexcept
cdef void resume_autocast(unsigned int suspended_modes) noexcept
cdef int evict_cached_casts(object argument) except -1
cdef int cast_arguments(AutocastRule rule, unsigned int modes, bint reflected, list args, dict kwargs) except -1
