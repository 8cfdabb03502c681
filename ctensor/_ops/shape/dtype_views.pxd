from ctensor._core cimport Tensor
from ctensor._dtype cimport DType

cdef Tensor view_as_dtype(Tensor input, DType dtype)
