"""Allocate the contiguous results of kernels, on the device of the tensor `like`."""

from ctensor._core cimport Tensor, allocate_tensor
from ctensor._dtype cimport DType
from ctensor._shape cimport Geometry, Index, count_elements, set_contiguous_strides

cdef inline Tensor allocate_vector(Tensor like, DType dtype, Index length):
    cdef Geometry geometry
    geometry.ndim, geometry.sizes[0], geometry.strides[0] = 1, length, 1
    return allocate_tensor(dtype, &geometry, like.storage.backend)

cdef inline Tensor allocate_matrix(Tensor like, DType dtype, Index row_count, Index row_length):
    cdef Geometry geometry
    geometry.ndim, geometry.sizes[0], geometry.sizes[1] = 2, row_count, row_length
    count_elements(2, geometry.sizes)
    set_contiguous_strides(&geometry)
    return allocate_tensor(dtype, &geometry, like.storage.backend)
