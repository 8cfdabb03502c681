cimport cython

from ctensor._thread_state cimport DeviceType


@cython.final
cdef class Device:
    """Identify a device: `device("cpu")`, `device("cuda:1")`, `device("cuda", 1)`, `device(1)` or `device("meta")`.

    Inside `with device:`, it is the default device of this thread's factory functions.
    """
    cdef readonly str type
    cdef DeviceType device_type
    cdef int device_index  # -1 means the current device


cdef Device CPU

cdef Device as_device(object device)
cdef Device resolve_default_device()
cpdef int get_current_device_index() noexcept
