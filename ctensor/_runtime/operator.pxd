from ctensor._thread_state cimport MODE_AUTOCAST_CPU, MODE_AUTOCAST_CUDA, MODE_PROFILER, get_modes


cdef inline unsigned int get_call_modes() noexcept:
    """Return those modes of this thread that intercept operator calls."""
    return get_modes(MODE_AUTOCAST_CPU | MODE_AUTOCAST_CUDA | MODE_PROFILER)
