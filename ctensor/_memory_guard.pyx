"""Deferred freeing of memory while kernels run without the GIL.

Such a kernel holds raw pointers. Memory that another thread detaches from a tensor meanwhile is kept alive here until
no thread is in a nogil section. Every function here is called with the GIL held.
"""

import os

cdef list deferred_frees = []
cdef Py_ssize_t nogil_section_count = 0


cdef void enter_nogil_section() noexcept:
    global nogil_section_count
    nogil_section_count += 1


cdef void exit_nogil_section() noexcept:
    global nogil_section_count, deferred_frees
    nogil_section_count -= 1
    if nogil_section_count == 0 and deferred_frees:
        deferred_frees = []


cdef void exit_nogil_wait() noexcept:
    """Like `exit_nogil_section`, but free nothing, because the caller has yet to use its pointers."""
    global nogil_section_count
    nogil_section_count -= 1


cdef int defer_free(object memory) except -1:
    if nogil_section_count:
        deferred_frees.append(memory)
    elif deferred_frees:
        deferred_frees.clear()
    return 0


def _reset_after_fork() -> None:
    global nogil_section_count
    nogil_section_count = 0


os.register_at_fork(after_in_child=_reset_after_fork)
