cdef int nogil_kernel_count  # threads that are running or launching a kernel without the GIL
cdef int kernel_waiter_count  # threads waiting for those kernels; while nonzero, new kernels keep the GIL

cdef void enter_nogil_section() noexcept
cdef void exit_nogil_section() noexcept
cdef void exit_nogil_wait() noexcept
cdef int defer_free(object memory) except -1
