"""Jacobians, Hessians and their products with vectors.

Inputs and outputs are tensors or tuples of tensors. `create_graph` makes a result differentiable. `strict` raises an
error, instead of returning zeros, if an output is independent of the inputs or an input is unused.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.shape.concatenate import stack
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor.autograd.engine import grad
from ctensor.autograd.grad_mode import enable_grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Tensors = tuple[Tensor, ...]


def _to_tensor_tuple(values: Any, name: str) -> _Tensors:
    tensors = values if isinstance(values, tuple) else (values,)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            check_no_pytorch_objects("autograd.functional", (tensor,))
            raise TypeError(f"{name} must be a tensor or a tuple of tensors, but got {type(tensor).__name__}")
    return tensors


def _pack_like(like: Any, tensors: Sequence[Any]) -> Any:
    return tuple(tensors) if isinstance(like, tuple) else tensors[0]


def _pack_results(like: Any, tensors: Sequence[Tensor], create_graph: bool) -> Any:
    return _pack_like(like, tensors if create_graph else [tensor.detach() for tensor in tensors])


def _evaluate_function(func: Callable[..., Any], inputs: Any, create_graph: bool) -> tuple[_Tensors, Any, _Tensors]:
    """Return the variables passed to `func`, its output, and the output as a tuple.

    Each variable is a new tensor, so an input that is passed twice has two independent gradients.
    """
    variables = tuple(
        tensor.view_as(tensor) if create_graph and tensor.requires_grad else tensor.detach().requires_grad_()
        for tensor in _to_tensor_tuple(inputs, "inputs")
    )
    output = func(*variables)
    return variables, output, _to_tensor_tuple(output, "output")


def _compute_vjp(
    outputs: _Tensors, variables: _Tensors, grad_outputs: _Tensors, create_graph: bool, strict: bool
) -> _Tensors:
    pairs = [pair for pair in zip(outputs, grad_outputs, strict=True) if pair[0].requires_grad]
    grads: Sequence[Tensor | None] = [None] * len(variables)
    if pairs:
        used_outputs, used_grad_outputs = zip(*pairs, strict=True)
        grads = grad(
            used_outputs, variables, used_grad_outputs, retain_graph=True, create_graph=create_graph, allow_unused=True
        )
    if strict and (len(pairs) < len(outputs) or any(tensor is None for tensor in grads)):
        raise RuntimeError("with strict=True, every output must depend on the inputs, and every input must be used")
    if strict and create_graph and not all(tensor is not None and tensor.requires_grad for tensor in grads):
        raise RuntimeError("with strict=True and create_graph=True, every derivative must depend on the inputs")
    return tuple(x.new_zeros(x.shape) if tensor is None else tensor for x, tensor in zip(variables, grads, strict=True))


def _parse_vector(v: Any, like_tensors: _Tensors) -> _Tensors:
    if v is None and (len(like_tensors) != 1 or like_tensors[0].numel() != 1):
        raise RuntimeError("v must be given unless it would have exactly one element, but got None")
    tensors = (like_tensors[0].new_ones(like_tensors[0].shape),) if v is None else _to_tensor_tuple(v, "v")
    actual_shapes, expected_shapes = ([list(tensor.shape) for tensor in group] for group in (tensors, like_tensors))
    if actual_shapes != expected_shapes:
        raise RuntimeError(f"v must have the shapes {expected_shapes}, but got {actual_shapes}")
    return tensors


@enable_grad()
def vjp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return the output of `func(*inputs)`, and the product of `v` and the Jacobian. `v` has the output's shape."""
    variables, output, outputs = _evaluate_function(func, inputs, create_graph)
    product = _compute_vjp(outputs, variables, _parse_vector(v, outputs), create_graph, strict)
    return _pack_results(output, outputs, create_graph), _pack_results(inputs, product, create_graph)


@enable_grad()
def jvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return the output of `func(*inputs)`, and the product of the Jacobian and `v`. `v` has the inputs' shape."""
    variables, output, outputs = _evaluate_function(func, inputs, create_graph)
    # A backward pass is linear in `grad_outputs`, so its derivative with respect to them is the transposed product.
    grad_outputs = tuple(tensor.new_zeros(tensor.shape, requires_grad=True) for tensor in outputs)
    input_grads = _compute_vjp(outputs, variables, grad_outputs, True, strict)
    product = _compute_vjp(input_grads, grad_outputs, _parse_vector(v, variables), create_graph, strict)
    return _pack_results(output, outputs, create_graph), _pack_results(output, product, create_graph)


@enable_grad()
def jacobian(
    func: Callable[..., Any], inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False
) -> Any:
    """Return the Jacobian of `func` at `inputs`, with a block of shape `output.shape + input.shape` for each pair.

    It runs one backward pass for each output element. `vectorize` is accepted for compatibility and has no effect.
    """
    variables, output, outputs = _evaluate_function(func, inputs, create_graph)
    blocks = []
    for output_tensor in outputs:
        elements = output_tensor.reshape(-1).unbind()
        rows = [
            _compute_vjp((element,), variables, (element.new_ones(()),), create_graph, strict) for element in elements
        ]
        stacks = [stack([row[i] for row in rows]) if rows else x.new_zeros(0) for i, x in enumerate(variables)]
        shaped = [block.reshape((*output_tensor.shape, *x.shape)) for block, x in zip(stacks, variables, strict=True)]
        blocks.append(_pack_results(inputs, shaped, create_graph))
    return _pack_like(output, blocks)


def _make_gradient_function(
    func: Callable[..., Any], inputs: Any, strict: bool, outputs: list[Tensor]
) -> Callable[..., Any]:
    """Return a function that computes the gradient of the scalar `func`, and appends its value to `outputs`."""

    def compute_gradient(*variables: Tensor) -> Any:
        outputs.append(output := func(*variables))
        if not isinstance(output, Tensor) or output.numel() != 1:
            raise RuntimeError("func must return a single tensor with one element")
        return _pack_like(inputs, _compute_vjp((output,), variables, (output.new_ones(output.shape),), True, strict))

    return compute_gradient


def hessian(
    func: Callable[..., Any], inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False
) -> Any:
    """Return the Hessian of the scalar function `func` at `inputs`."""
    return jacobian(_make_gradient_function(func, inputs, strict, []), inputs, create_graph, strict, vectorize)


def vhp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return the scalar output of `func(*inputs)`, and the product of `v` and the Hessian."""
    outputs: list[Tensor] = []
    _, product = vjp(_make_gradient_function(func, inputs, strict, outputs), inputs, v, create_graph, strict)
    return _pack_results(None, outputs, create_graph), product


def hvp(func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return the scalar output of `func(*inputs)`, and the product of the Hessian and `v`, which equals `vhp`."""
    return vhp(func, inputs, v, create_graph, strict)
