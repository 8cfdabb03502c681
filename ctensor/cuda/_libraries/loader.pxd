from ctensor.cuda._driver.allocator cimport DeviceBlock
from ctensor.cuda._driver.driver cimport Context, Handle


cdef class Library:
    cdef readonly str name
    cdef str module_name, shared_object_name, install_hint
    cdef object loaded_bindings
    cdef dict idle_handles  # by device index: a list of the handles that no thread is using

    cdef void* get_function_pointer(self, str name) except NULL
    cdef int check_status(self, int status) except -1
    cdef object acquire_handle(self, Context context)
    cdef int release_handle(self, Context context, object handle) except -1


cdef class LibraryScope:
    cdef Library library
    cdef Context context
    cdef Handle previous_context
    cdef bint needs_handle
    cdef object handle, workspace


cdef inline size_t get_cublas_workspace_bytes(Context context) noexcept:
    """Return the size that cuBLAS's manual recommends."""
    return (32 if context.capability >= 90 else 4) << 20

cdef DeviceBlock allocate_cublas_workspace(Context context)
