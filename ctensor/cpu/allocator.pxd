from ctensor._shape cimport Index

cdef char* allocate_block(Index nbytes) except NULL
cdef void free_block(char* data, Index nbytes) noexcept
