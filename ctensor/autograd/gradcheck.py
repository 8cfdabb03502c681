"""Check gradients against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.shape.concatenate import cat, stack
from ctensor._runtime.generator import Generator
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor.autograd.engine import grad
from ctensor.autograd.grad_mode import enable_grad


class GradcheckError(RuntimeError):
    """Signal that an analytical gradient differs from the finite differences."""


def _to_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, tuple | list) else [values]


def _filter_floating(values: Any) -> list[Tensor]:
    return [value for value in _to_list(values) if isinstance(value, Tensor) and value.dtype.kind in "fc"]


def _flatten_to_real(tensor: Tensor) -> Tensor:
    return (tensor._as_real() if tensor.is_complex() else tensor).reshape(-1)


def _compute_flat_output(func: Callable[..., Any], inputs: list[Any]) -> Tensor:
    """Return the real components of all floating-point and complex outputs, as one float64 vector."""
    flat_outputs = [_flatten_to_real(output).double() for output in _filter_floating(func(*inputs))]
    if not flat_outputs:
        raise ValueError("func must return at least one floating-point or complex tensor, but got none")
    return cat([output.to(flat_outputs[0].device) for output in flat_outputs])


def _compute_numerical_jacobian(func: Callable[..., Any], inputs: list[Any], variable: Tensor, eps: float) -> Tensor:
    """Return the Jacobian, with a row for each real component of `variable`.

    `variable` is perturbed in place, so `func` may capture it instead of reading its argument.
    """
    elements = variable.data._as_real() if variable.is_complex() else variable.data
    rows = []
    for index in elements.new_ones(elements.shape).nonzero().tolist():
        element = elements[tuple(index)]
        original, perturbed_outputs = element.item(), []
        try:
            for step in (eps, -eps):
                element.fill_(original + step)
                perturbed_outputs.append(_compute_flat_output(func, inputs).detach().clone())
        finally:
            element.fill_(original)
        rows.append((perturbed_outputs[0] - perturbed_outputs[1]) / (2 * eps))
    return stack(rows)


def _compute_analytical_jacobians(outputs: Tensor, variables: list[Tensor]) -> list[Tensor]:
    if not outputs.requires_grad:
        return [outputs.new_zeros(len(_flatten_to_real(variable)), len(outputs)) for variable in variables]
    columns = [grad(output, variables, retain_graph=True, materialize_grads=True) for output in outputs]
    return [stack([_flatten_to_real(grad) for grad in grads], 1).to(outputs) for grads in zip(*columns, strict=True)]


def _collect_variables(inputs: list[Any]) -> dict[int, Tensor]:
    check_no_pytorch_objects("gradcheck", inputs)
    variables = {i: value for i, value in enumerate(inputs) if isinstance(value, Tensor) and value.requires_grad}
    if not variables:
        raise ValueError("inputs must contain a tensor that requires grad, but got none")
    return {i: value for i, value in variables.items() if value.numel()}


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Return whether the gradients of `func(*inputs)` match central differences with step `eps`.

    `atol` and `rtol` are the tolerances of `allclose`; the defaults are for float64. With `raise_exception`, a mismatch
    raises GradcheckError.
    """
    inputs = _to_list(inputs)
    variables, outputs = _collect_variables(inputs), _compute_flat_output(func, inputs)
    if not (variables and len(outputs)):
        return True
    for (i, variable), actual in zip(
        variables.items(), _compute_analytical_jacobians(outputs, [*variables.values()]), strict=True
    ):
        expected = _compute_numerical_jacobian(func, inputs, variable, eps)
        if not actual.allclose(expected, rtol, atol):
            if raise_exception:
                hint = "" if variable.dtype.to_real().itemsize == 8 else f" (it is {variable.dtype}; use float64)"
                raise GradcheckError(
                    f"Jacobian mismatch for input {i}{hint},\nnumerical:\n{expected}\nanalytical:\n{actual}"
                )
            return False
    return True


@enable_grad()
def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **tolerances: Any) -> bool:
    """Run `gradcheck` on the gradient of `func`, as a function of `inputs` and `grad_outputs`.

    `grad_outputs` defaults to random values. `tolerances` are passed to `gradcheck`.
    """
    inputs = _to_list(inputs)
    variables = _collect_variables(inputs)

    def compute_differentiable_outputs(arguments: Sequence[Any]) -> list[Tensor]:
        return [output for output in _filter_floating(func(*arguments)) if output.requires_grad]

    def compute_gradients(*arguments: Any) -> tuple[Any, ...]:
        outputs, output_grads = compute_differentiable_outputs(arguments[: len(inputs)]), arguments[len(inputs) :]
        return grad(outputs, [arguments[i] for i in variables], output_grads, create_graph=True, materialize_grads=True)

    if grad_outputs is None:  # a private generator leaves the caller's random state unchanged
        generator = Generator().manual_seed(0)
        grad_outputs = [
            output.new_empty(output.shape, device="cpu")
            .uniform_(-1, 1, generator=generator)
            .to(output)
            .requires_grad_()
            for output in compute_differentiable_outputs(inputs)
        ]
    return gradcheck(compute_gradients, [*inputs, *_to_list(grad_outputs)], **tolerances)
