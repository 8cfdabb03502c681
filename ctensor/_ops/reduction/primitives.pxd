from ctensor._core cimport Tensor
from ctensor._dtype cimport DType

cdef DType get_sum_dtype(Tensor input, DType dtype, Tensor out)
cdef int get_accumulation_dtype_id(DType dtype) noexcept
cdef Tensor cast_if_lossy(Tensor input, DType dtype)
