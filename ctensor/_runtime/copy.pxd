from ctensor._backend cimport Backend
from ctensor._core cimport Tensor
from ctensor._dtype cimport DType, Scalar
from ctensor._shape cimport Index

cdef Tensor clone_if_overlapping(Tensor target, Tensor source)
cdef int check_broadcastable(int ndim, const Index* sizes, Tensor source) except -1
cdef int copy_elements(Tensor target, Tensor source, bint blocking=*) except -1
cdef int fill_elements(Tensor target, const Scalar* scalar) except -1
cdef Tensor allocate_as(Tensor like, DType dtype, object memory_format, Backend backend=*, Backend pinning_backend=*)
cdef Tensor clone_no_grad(Tensor tensor, DType dtype, object memory_format=*)
cdef Tensor copy_to_device_no_grad(Tensor tensor, Backend backend, DType dtype, object memory_format=*, bint blocking=*)
cdef Tensor ensure_on_device_no_grad(Tensor tensor, Backend backend)
cdef Tensor make_contiguous_no_grad(Tensor tensor, DType dtype)
cdef Tensor make_scalar_tensor(const Scalar* scalar, DType dtype)
