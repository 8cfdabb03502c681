"""Apply a Python function to each element. Loaded on first use."""

from ctensor._backend cimport READ, READ_WRITE, Access
from ctensor._core cimport Tensor, make_alias, prepare_data_access
from ctensor._dtype cimport Scalar, load_scalar, store_scalar
from ctensor._ops.creation.sequences cimport read_element_as
from ctensor._runtime.autograd_graph cimport check_inplace, finish_inplace, needs_grad
from ctensor._runtime.copy cimport clone_if_overlapping, copy_elements, make_contiguous_no_grad
from ctensor._runtime.memory_overlap cimport check_no_internal_overlap, check_writable
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._shape cimport Index

from typing import Any

from ctensor._runtime.registry import op


cdef inline char* get_element_address(Tensor tensor, Index index, Access access) except NULL:
    """Return the address of an element of the contiguous `tensor`. Any call of Python code may invalidate it."""
    return prepare_data_access(tensor, access) + index * tensor.dtype.itemsize


cdef inline object load_element(Tensor tensor, Index index):
    return load_scalar(tensor.dtype.id, get_element_address(tensor, index, READ))


cdef Tensor apply_to_elements(Tensor input, object function, Tensor other):
    """Replace each element with the result of `function`. `other` is None, or a CPU tensor of the same shape."""
    cdef Scalar scalar
    cdef Index index
    if not is_cpu_tensor(input):
        raise TypeError(f"input must be on the CPU, but got a tensor on {input.device}")
    if needs_grad(input):
        raise RuntimeError("input must not require grad, because callable has no gradient; use input.detach().apply_()")
    check_writable(input)
    check_no_internal_overlap(input)
    check_inplace(input, False)
    cdef Tensor target = make_alias(input)  # `function` may resize the operands, but not their aliases
    cdef Tensor buffer = make_contiguous_no_grad(target, target.dtype)
    if other is not None:
        other = make_contiguous_no_grad(clone_if_overlapping(buffer, make_alias(other)), other.dtype)
    try:
        for index in range(buffer.numel):
            value = load_element(buffer, index)
            value = function(value) if other is None else function(value, load_element(other, index))
            read_element_as(value, buffer.dtype, &scalar)
            store_scalar(&scalar, buffer.dtype.id, get_element_address(buffer, index, READ_WRITE))
    finally:  # as in PyTorch, the results before an exception remain
        if buffer is not target:
            copy_elements(target, buffer)
        finish_inplace(input, None)
    return input


@op(function=False)
def apply_(input: Tensor, callable: Any) -> Tensor:
    """Replace each element `x` with `callable(x)`. This runs at the speed of Python, and only on the CPU."""
    return apply_to_elements(input, callable, None)


@op(function=False)
def map_(input: Tensor, tensor: Tensor, callable: Any) -> Tensor:
    """Replace each element `x` with `callable(x, y)`, where `y` is from `tensor`, broadcast. See `apply_`."""
    return apply_to_elements(input, callable, tensor.cpu().expand_as(input))
