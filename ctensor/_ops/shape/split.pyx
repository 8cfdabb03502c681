"""Operators that split a tensor into views. One node serves all the views, so the gradient is one concatenation."""

cimport cython

from ctensor._core cimport Tensor
from ctensor._ops.shape.views cimport check_has_dims, narrow_no_grad, select_no_grad, select_tensor
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_histories, should_record_grad
from ctensor._runtime.operator cimport get_call_modes
from ctensor._shape cimport Index, ceil_div, wrap_dim
from ctensor._typing cimport Shape

from typing import Any

from ctensor._ops.shape.concatenate import cat, stack
from ctensor._runtime.registry import op, register_tensor_attribute


def split_backward(grads: tuple, dim: int, lengths: list, input_shape: tuple) -> tuple:
    if all([grad is not None for grad in grads]):
        return (cat(grads, dim),)
    grad_input, start = None, 0
    for grad, length in zip(grads, lengths):
        if grad is not None:
            grad_input = grad.new_zeros(input_shape) if grad_input is None else grad_input
            grad_input.narrow(dim, start, length).copy_(grad)
        start += length
    return (grad_input,)


def unbind_backward(grads: tuple, dim: int, input_shape: tuple) -> tuple:
    if all([grad is not None for grad in grads]):
        return (stack(grads, dim),)
    slices = tuple([None if grad is None else grad.unsqueeze(dim) for grad in grads])
    return split_backward(slices, dim, [1] * len(grads), input_shape)


cdef Derivative SPLIT = Derivative("split", "input dim lengths", backward=split_backward, inputs="input", outputs="*")
cdef Derivative UNBIND = Derivative("unbind", "input dim", backward=unbind_backward, inputs="input", outputs="*")


@op()
def unbind(input: Tensor, dim: Index = 0) -> tuple[Tensor, ...]:
    """Return a view of each slice along `dim`, with that dimension removed."""
    if input.ndim == 0:
        raise IndexError("input must have at least 1 dimension, but got a 0-d tensor")
    dim = wrap_dim(dim, input.ndim)
    views = tuple([select_no_grad(input, dim, i) for i in range(input.sizes[dim])])
    return set_histories(create_grad_node(UNBIND, (input, dim)), views) if should_record_grad(input) else views


@cython.final
cdef class RowIterator:
    """An iterator that yields `tensor[index]` for each index of dimension 0."""

    cdef Tensor tensor
    cdef Index index, row_count

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        if self.index == self.row_count:
            raise StopIteration
        self.index += 1
        if type(self.tensor) is Tensor and not get_call_modes():
            return select_tensor(self.tensor, 0, self.index - 1)
        return self.tensor[self.index - 1]


@register_tensor_attribute("__iter__")
def iterate_tensor(input: Tensor) -> Any:
    if input.ndim == 0:
        raise TypeError("iteration over a 0-d tensor")
    cdef RowIterator iterator = RowIterator.__new__(RowIterator)
    iterator.tensor, iterator.row_count = input, input.sizes[0]
    return iterator


cdef bint is_partition(list lengths, Index size) except -1:
    cdef Index length
    for length in lengths:
        if not 0 <= length <= size:
            return False
        size -= length
    return size == 0


@op()
def split(input: Tensor, split_size_or_sections: Shape | None = None, dim: Index = 0, *,
          split_size: Shape | None = None) -> tuple[Tensor, ...]:
    """Split `input` along `dim` into views of one size, or of each size in a list.

    With one size, the last view is smaller if that size does not divide the dimension.

    Example:
        >>> ctensor.arange(5).split(2)
        (tensor([0, 1]), tensor([2, 3]), tensor([4]))
    """
    if (split_size is None) == (split_size_or_sections is None):
        raise TypeError("exactly one of split_size_or_sections and split_size must be given")
    lengths = split_size if split_size_or_sections is None else split_size_or_sections
    lengths = [<Index>item for item in lengths] if isinstance(lengths, (list, tuple)) else <Index>lengths
    check_has_dims(input)
    dim = wrap_dim(dim, input.ndim)
    cdef Index length, start = 0, size = input.sizes[dim]
    if type(lengths) is not list:
        length = lengths
        if length < 0 or (length == 0 and size):
            raise RuntimeError(f"split_size must be positive for a dimension of size {size}, but got {length}")
        lengths = [length] * (size // length) + [size % length] * (size % length > 0) if size else [0]
    if not is_partition(lengths, size):
        raise RuntimeError(
            f"split sizes must be non-negative and sum to {size}, the size of dimension {dim}, but got {lengths}"
        )
    views = []
    for length in <list>lengths:
        views.append(narrow_no_grad(input, dim, start, length))
        start += length
    if should_record_grad(input):
        return set_histories(create_grad_node(SPLIT, (input, dim, lengths)), tuple(views))
    return tuple(views)


@op()
def chunk(input: Tensor, chunks: Index, dim: Index = 0) -> tuple[Tensor, ...]:
    """Split `input` along `dim` into at most `chunks` views of equal size, except for a smaller last one."""
    check_has_dims(input)
    if chunks <= 0:
        raise RuntimeError(f"chunks must be positive, but got {chunks}")
    cdef Index size = input.sizes[wrap_dim(dim, input.ndim)]
    return split(input, ceil_div(size, min(chunks, size)) if size else [0] * chunks, dim)
