"""Size the groups of threads that cooperate on one row or output."""

from ctensor._shape cimport Index


cdef inline int get_group_size(Index length, int max_size) noexcept:
    """Return the smallest power of two that is at least `min(length, max_size)`."""
    cdef int size = 1
    while size < min(length, max_size):
        size *= 2
    return size
