"""The autograd attributes and methods of Tensor."""

cimport cython

from ctensor cimport _backend
from ctensor._core cimport Tensor, Version, get_geometry, make_alias, set_memory
from ctensor._dtype cimport FLOATING
from ctensor._runtime.autograd_graph cimport Hooks, Node, get_or_create_output_hooks, needs_grad, set_requires_grad
from ctensor._runtime.saved_tensor cimport record_data_assignment
from ctensor._runtime.tensor_iterator cimport check_same_device
from ctensor._shape cimport Geometry, have_same_sizes
from ctensor.autograd.engine cimport accumulate_gradients

import weakref
from typing import Any

from ctensor._runtime.pytorch_objects import raise_not_tensor
from ctensor._runtime.registry import op, register_tensor_attribute
from ctensor._runtime.saved_tensor import have_same_geometry
from ctensor.autograd.hooks import RemovableHandle, add_hook


def _get_requires_grad(input: Tensor) -> bool:
    """Return whether autograd records the operations on this tensor."""
    return needs_grad(input)


@register_tensor_attribute()
def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    """Set whether autograd records the operations on this leaf tensor, and return the tensor."""
    set_requires_grad(input, requires_grad)
    return input


register_tensor_attribute("requires_grad")(property(_get_requires_grad, requires_grad_))


@register_tensor_attribute()
@property
def grad_fn(input: Tensor) -> Node | None:
    """Return the node of the operation that produced this tensor, or None if none was recorded."""
    return input.grad_node if needs_grad(input) and type(input.grad_node) is Node else None


@register_tensor_attribute()
@property
def is_leaf(input: Tensor) -> bool:
    """Return whether this tensor is not the result of a recorded operation."""
    return not needs_grad(input) or input.grad_node is None


def _get_grad(input: Tensor) -> Tensor | None:
    """Return the gradient that `backward` has accumulated for this tensor, or None."""
    return input.gradient


cdef Tensor require_tensor(str name, object value):
    """Return `value`, which is being assigned to the attribute `name`, or raise TypeError if it is not a tensor."""
    if not isinstance(value, Tensor):
        raise_not_tensor(f"Tensor.{name}.__set__", name, value)
    return value


def _set_grad(input: Tensor, value: Any = None) -> None:
    cdef Tensor grad = None if value is None else require_tensor("grad", value)
    if grad is input:
        raise RuntimeError("grad must be a different tensor, but got the tensor itself")
    if grad is not None and not (
        grad.dtype is input.dtype and grad.ndim == input.ndim and have_same_sizes(grad.ndim, grad.sizes, input.sizes)
    ):
        raise RuntimeError(
            f"grad must have dtype {input.dtype} and shape {list(input.shape)}, "
            f"but got {grad.dtype} and {list(grad.shape)}"
        )
    if grad is not None:
        check_same_device(input, grad)
    input.gradient = grad


register_tensor_attribute("grad")(property(_get_grad, _set_grad, _set_grad))


@op()
def detach(input: Tensor) -> Tensor:
    """Return a tensor that shares the memory of `input` and has no autograd history.

    It also shares the version counter, so `backward` detects a write through it to a saved tensor.
    """
    return make_alias(input)


@register_tensor_attribute()
def detach_(input: Tensor) -> Tensor:
    """Remove this tensor's autograd history in place, which makes it a leaf."""
    if input.grad_node is not None and input.hooks is not None:
        get_or_create_hooks(input).retains_grad_ref = None
        input.hooks = None
    input.needs_grad, input.grad_node, input.base, input.untracked_view = False, None, None, False
    input.output_index = 0
    return input


@op("data", function=False, method=False)
def _get_data(input: Tensor) -> Tensor:
    """Return a tensor that shares this tensor's memory, but neither its history nor its version counter.

    Unlike with `detach`, `backward` does not detect writes through it.
    """
    cdef Tensor alias = make_alias(input)
    alias.own_version = Version.__new__(Version)
    return alias


def _set_data(input: Tensor, value: Any) -> None:
    cdef Tensor data = require_tensor("data", value)
    cdef Geometry geometry
    if needs_grad(input) and data.dtype.category < FLOATING:
        raise RuntimeError(
            f"data must have a floating-point or complex dtype, as the tensor requires grad, but got {data.dtype}"
        )
    if data.layout is not input.layout:
        raise RuntimeError(f"data must have the layout {input.layout}, but got {data.layout}")
    if have_same_geometry(input, data):  # `input.data *= 2` ends with such an assignment
        return
    _backend.cpu_backend.wait_for_kernels()
    get_geometry(data, &geometry)
    set_memory(input, data.storage, data.dtype, &geometry)
    input.base, input.own_version, input.untracked_view = None, None, False
    record_data_assignment(input)


register_tensor_attribute("data")(property(_get_data, _set_data))


@register_tensor_attribute()
@cython.annotation_typing(False)  # the engine checks the types, and recognizes PyTorch's tensors
def backward(input: Tensor, gradient: Tensor | None = None, retain_graph: Any = None, create_graph: bool = False,
             inputs: Any = None) -> None:
    """Accumulate the gradients of this tensor into the `grad` of the leaves that it depends on.

    `gradient` is the incoming gradient; it is optional for a real tensor with one element. `retain_graph` keeps the
    saved tensors for another pass, and defaults to `create_graph`, which records the pass for higher-order derivatives.
    If `inputs` is given, only those tensors accumulate a gradient.

    Example:
        >>> x = ctensor.tensor([1.0, 2.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad.tolist()
        [2.0, 4.0]
    """
    accumulate_gradients(input, gradient, retain_graph, create_graph, inputs)


cdef Hooks get_or_create_hooks(Tensor tensor):
    if not needs_grad(tensor):
        raise RuntimeError("input must require grad, but got a tensor that does not require grad")
    if type(tensor.grad_node) is Node:
        return get_or_create_output_hooks(<Node>tensor.grad_node, tensor.output_index)
    tensor.hooks = tensor.hooks or Hooks()
    return tensor.hooks


@op(function=False)
def register_hook(input: Tensor, hook: Any) -> RemovableHandle:
    """Register `hook(grad)` to run on each gradient of the tensor's current values.

    If the hook returns a tensor, it replaces the gradient. The returned handle removes the hook.
    """
    return add_hook(get_or_create_hooks(input).grad_hooks, hook)


@op(function=False)
def register_post_accumulate_grad_hook(input: Tensor, hook: Any) -> RemovableHandle:
    """Register `hook(tensor)` to run after `backward` has updated this leaf's `grad`."""
    if not input.is_leaf:
        raise RuntimeError("input must be a leaf tensor, but got a non-leaf")
    return add_hook(get_or_create_hooks(input).post_accumulate_hooks, hook)


@op(function=False)
def retain_grad(input: Tensor) -> None:
    """Make `backward` accumulate into the `grad` of this non-leaf tensor."""
    cdef Hooks hooks = get_or_create_hooks(input)
    if input.grad_node is not None:
        input.hooks = Hooks()
        hooks.retains_grad_ref = (<Hooks>input.hooks).retains_grad_ref = weakref.ref(input)


@register_tensor_attribute()
@property
def retains_grad(input: Tensor) -> bool:
    """Return whether `retain_grad` is in effect for this tensor."""
    return input.hooks is not None and (<Hooks>input.hooks).retains_grad_ref is not None
