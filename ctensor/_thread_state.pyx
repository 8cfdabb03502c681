"""The state of each thread: its modes, current device and current streams."""

import threading

cdef extern from * nogil:
    """
    template <class T> static inline T* get_thread_instance() {
        static thread_local T instance;
        return &instance;
    }
    """
    T* get_thread_instance[T]()
    int count_trailing_zeros "__builtin_ctz"(unsigned int value)

cdef unsigned int active_modes = 0
cdef object thread_objects = threading.local()
cdef Py_ssize_t mode_thread_counts[32]  # for each bit; a thread that exits with a mode set only costs speed


cdef ThreadState* get_thread_state() noexcept nogil:
    return get_thread_instance[ThreadState]()


cdef bint exchange_mode(Mode mode, bint enabled) noexcept:
    """Set or clear one mode of this thread, and return whether it was set."""
    global active_modes
    cdef ThreadState* state = get_thread_state()
    cdef bint was_enabled = state.modes & mode != 0
    cdef Py_ssize_t* thread_count = &mode_thread_counts[count_trailing_zeros(mode)]
    if was_enabled != (enabled != 0):
        state.modes ^= mode
        thread_count[0] += 1 if enabled else -1
        active_modes = active_modes | mode if thread_count[0] else active_modes & ~mode
    return was_enabled
