from ctensor._core cimport Tensor
from ctensor._dtype cimport DType, Scalar

cdef int read_element_as(object value, DType dtype, Scalar* scalar) except -1
cdef Tensor convert_nested_sequence(object data, DType dtype)
