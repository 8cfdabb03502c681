from ctensor._backend cimport Backend
from ctensor._core cimport Tensor
from ctensor._shape cimport Index

cdef Tensor make_index_range(Index numel, Backend backend)
