from ctensor._core cimport Tensor

cdef object read_single_element(Tensor tensor, object error_type)
cdef bint has_memory_format(Tensor tensor, object memory_format) except -1
