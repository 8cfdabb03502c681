from ctensor._backend cimport Backend
from ctensor._core cimport Tensor
from ctensor._dtype cimport DType

cdef Tensor clone_to_dtype(Tensor tensor, DType dtype, object memory_format=*)
cdef Tensor copy_to_device(Tensor tensor, Backend backend, DType dtype, object memory_format=*, bint blocking=*)
cdef Tensor ensure_dtype(Tensor tensor, DType dtype)
cdef int copy_into(Tensor target, Tensor source, bint blocking=*) except -1
cdef int fill_tensor(Tensor target, object value) except -1
