"""Choose between the contiguous and channels-last formats, and make tensors that are dense in one of them."""

from ctensor._core cimport Tensor, allocate_tensor, get_geometry
from ctensor._dtype cimport DType
from ctensor._runtime.copy cimport copy_elements
from ctensor._shape cimport Geometry, Index, count_elements, have_same_strides

cdef inline bint suggests_channels_last(Tensor tensor) noexcept:
    """Return whether the strides of an image or a volume have the order of channels last, by PyTorch's rule."""
    cdef int d
    if not 4 <= tensor.ndim <= 5 or tensor.numel == 0 or tensor.strides[1] <= 0:
        return False
    cdef Index span = tensor.strides[1] * tensor.sizes[1]
    for d in reversed(range(2, tensor.ndim)):
        if tensor.strides[d] < span:
            return False
        span = tensor.strides[d] * tensor.sizes[d]
    return tensor.strides[0] >= span and span != tensor.strides[1]

cdef inline int get_dim_in_memory_order(int index, int ndim, bint is_channels_last) noexcept:
    """Return the dimension that has the `index`-th largest stride."""
    return index if index == 0 or not is_channels_last else 1 if index == ndim - 1 else index + 1

cdef inline void set_dense_strides(Geometry* geometry, bint is_channels_last) noexcept:
    cdef Index stride = 1
    cdef int index, dim
    geometry.offset = 0
    for index in reversed(range(geometry.ndim)):
        dim = get_dim_in_memory_order(index, geometry.ndim, is_channels_last)
        geometry.strides[dim] = stride
        stride *= max(geometry.sizes[dim], 1)

cdef inline Tensor allocate_dense(Tensor like, Geometry* geometry, DType dtype, bint is_channels_last):
    """Allocate a tensor with the sizes of `geometry`, on the device of `like`."""
    count_elements(geometry.ndim, geometry.sizes)
    set_dense_strides(geometry, is_channels_last)
    return allocate_tensor(dtype, geometry, like.storage.backend)

cdef inline Tensor make_dense_no_grad(Tensor tensor, DType dtype, bint is_channels_last):
    """Return `tensor` if it has `dtype` and is dense in that memory format, and otherwise such a copy."""
    cdef Geometry geometry
    get_geometry(tensor, &geometry)
    set_dense_strides(&geometry, is_channels_last)
    if tensor.dtype is dtype and have_same_strides(tensor.ndim, tensor.sizes, tensor.strides, geometry.strides):
        return tensor
    cdef Tensor result = allocate_tensor(dtype, &geometry, tensor.storage.backend)
    copy_elements(result, tensor)
    return result
