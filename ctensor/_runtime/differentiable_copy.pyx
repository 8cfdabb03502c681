"""Copies and fills that record autograd history."""

from ctensor._dtype cimport Scalar, check_storable, read_scalar
from ctensor._runtime.autograd_graph cimport (
    Derivative, Node, check_inplace, create_grad_node, create_overwrite_node, finish_inplace, needs_grad, set_history,
    should_record_grad,
)
from ctensor._runtime.copy cimport (
    check_broadcastable, clone_if_overlapping, clone_no_grad, copy_elements, copy_to_device_no_grad, fill_elements,
)
from ctensor._runtime.memory_overlap cimport check_no_internal_overlap, check_writable, have_same_address
from ctensor._runtime.ndarray cimport as_operand

# The engine converts a gradient to its input's dtype, device and shape, so the derivative of a copy is the identity.

cdef Derivative COPY = Derivative("to_copy", "input", input=lambda grad: grad)


cdef Tensor clone_to_dtype(Tensor tensor, DType dtype, object memory_format=None):
    cdef Tensor result = clone_no_grad(tensor, dtype, memory_format)
    return set_history(create_grad_node(COPY, (tensor,)), result) if should_record_grad(tensor) else result


cdef Tensor copy_to_device(Tensor tensor, Backend backend, DType dtype, object memory_format=None, bint blocking=True):
    cdef Tensor result = copy_to_device_no_grad(tensor, backend, dtype, memory_format, blocking)
    return set_history(create_grad_node(COPY, (tensor,)), result) if should_record_grad(tensor) else result


cdef Tensor ensure_dtype(Tensor tensor, DType dtype):
    return tensor if tensor.dtype is dtype else clone_to_dtype(tensor, dtype)


cdef int copy_into(Tensor target, Tensor source, bint blocking=True) except -1:
    """Copy `source` into `target`, broadcasting and converting."""
    cdef Node node = None
    check_writable(target)
    check_no_internal_overlap(target)
    check_broadcastable(target.ndim, target.sizes, source)
    if check_inplace(target, needs_grad(source)):
        node = create_overwrite_node("copy", target, source)
    source = clone_if_overlapping(target, source)
    if not have_same_address(source, target) or source.dtype is not target.dtype:
        copy_elements(target, source, blocking)
    return finish_inplace(target, node)


cdef int fill_tensor(Tensor target, object value) except -1:
    """Set every element of `target` to a scalar `value`. A tensor or ndarray is copied instead."""
    cdef Scalar scalar
    if not read_scalar(value, &scalar):
        return copy_into(target, as_operand(value))
    check_storable(target.dtype, &scalar, value)
    check_writable(target)
    cdef Node node = create_overwrite_node("fill", target) if check_inplace(target, False) else None
    fill_elements(target, &scalar)
    return finish_inplace(target, node)
