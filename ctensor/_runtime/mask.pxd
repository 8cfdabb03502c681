from ctensor._core cimport Tensor
from ctensor._shape cimport Index

cdef int write_nonzero_count(Tensor count, Tensor mask) except -1
cdef Index read_nonzero_count(Tensor mask) except -1
