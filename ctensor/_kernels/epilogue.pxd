"""Element-wise work that a CPU kernel applies to each part of its result, while that part is in the cache."""

from ctensor._shape cimport Index

cdef struct Epilogue:
    # `apply` processes `row_count` runs of `length` elements. The first starts at element `start` of the dense result,
    # and each further one `pitch` elements later. The kernel passes each element once, after its last access to it.
    # Any thread may call it, without the GIL. It starts no parallel job, and needs no more than 32 KiB of stack.
    void (*apply)(const void* context, Index start, Index length, Index row_count, Index pitch) noexcept nogil
    const void* context
