"""Prepare the operands of fused backward kernels."""

from ctensor._core cimport Tensor
from ctensor._dtype cimport DType
from ctensor._runtime.copy cimport allocate_as, copy_elements, make_contiguous_no_grad
from ctensor._shape cimport Index, as_list, have_same_sizes, have_same_strides

cdef inline Tensor make_flat_operand(Tensor tensor, DType dtype, Index numel):
    """Return a saved `tensor` as `numel` contiguous elements of `dtype`. A hook may have replaced it with any other."""
    if tensor.numel != numel:
        raise RuntimeError(f"a saved tensor must have {numel} elements, but got {tensor.numel}")
    return make_contiguous_no_grad(tensor, dtype)

cdef inline Tensor match_layout(Tensor grad, Tensor like):
    """Return `grad`, or a copy, with the dtype and the strides of the dense tensor `like`."""
    if grad.ndim != like.ndim or not have_same_sizes(like.ndim, grad.sizes, like.sizes):
        raise RuntimeError(
            f"the gradient must have shape {as_list(like.ndim, like.sizes)}, but got {as_list(grad.ndim, grad.sizes)}"
        )
    if grad.dtype is like.dtype and have_same_strides(like.ndim, like.sizes, grad.strides, like.strides):
        return grad
    cdef Tensor result = allocate_as(like, like.dtype, None)
    copy_elements(result, grad)
    return result
