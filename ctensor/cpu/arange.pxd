from ctensor._dtype cimport Scalar
from ctensor._shape cimport Index

cdef void run_arange(char* data, int dtype_id, Index count, Scalar* start, Scalar* step) noexcept
