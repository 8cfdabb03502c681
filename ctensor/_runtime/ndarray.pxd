from ctensor._backend cimport Backend
from ctensor._core cimport Tensor
from ctensor._dtype cimport DType

cdef bint is_ndarray(object value) noexcept
cdef DType convert_numpy_dtype(object dtype)
cdef Tensor wrap_ndarray(object array)
cdef Tensor wrap_or_copy_ndarray(object array)
cdef object make_ndarray_view(Tensor tensor)
cdef Tensor attach_to_cuda_device(Backend gpu, Tensor tensor, object stream)
cdef Tensor wrap_cuda_array(object array)
cdef Tensor try_wrap_ndarray(object value)
cdef Tensor as_operand(object value)
