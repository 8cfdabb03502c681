from ctensor._shape cimport Index

cdef bint is_resident(const char* address) noexcept nogil
cdef void prefetch_pages(const char* start, Index nbytes) noexcept nogil
