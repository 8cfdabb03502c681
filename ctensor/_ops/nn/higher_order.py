"""The gradients of the fused operators as compositions, which are differentiable again. They serve `create_graph`."""

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._runtime.autograd_graph import Derivative
from ctensor._spec.pointwise_spec import raise_not_differentiable

_NOT_IMPLEMENTED = Derivative(
    "not_implemented", "grad_output input", grad_output=raise_not_differentiable, input=raise_not_differentiable
)


def forbid_derivative(grad_input: Tensor, grad: Tensor, input: Tensor) -> Tensor:
    """Make a gradient that has no composition raise if it is differentiated, instead of acting as a constant."""
    return _NOT_IMPLEMENTED.record(grad_input, grad, input)


def softmax_backward(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    weighted_grad = upcast_reduced_float(grad) * result
    return weighted_grad - result * weighted_grad.sum(dim, keepdim=True)


def log_softmax_backward(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    grad = upcast_reduced_float(grad)
    return grad - result.exp()._mul_weight(grad.sum(dim, keepdim=True))


def cross_entropy_backward(
    grad: Tensor,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    is_mean: bool,
    ignore_index: int,
    label_smoothing: float,
) -> Tensor:
    class_dim = min(logits.ndim - 1, 1)
    scores, grad = upcast_reduced_float(logits).movedim(class_dim, -1), upcast_reduced_float(grad)
    target = target.reshape(*scores.shape[:-1], 1)
    is_counted = target != ignore_index
    classes = target.where(is_counted, 0)
    class_weights = scores.new_ones(scores.shape[-1]) if weight is None else weight
    sample_weights = class_weights.take(classes) * is_counted
    distribution = (is_counted * class_weights * (label_smoothing / scores.shape[-1])).scatter_add_(
        -1, classes, sample_weights * (1 - label_smoothing)
    )
    errors = scores.where(is_counted, 0).softmax(-1) * distribution.sum(-1, keepdim=True) - distribution
    scale = grad / sample_weights.sum() if is_mean else grad.unsqueeze(-1)
    return scale._mul_weight(errors).movedim(-1, class_dim)


def normalization_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    constant_statistics: Tensor | None,
    shape: tuple[int, int, int, int],
    is_batch_norm: bool,
    is_centered: bool,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the input, and of the flattened weight and bias.

    `shape` splits the input into samples, groups, the channels of a group, and the spatial size.
    """
    values, grad = upcast_reduced_float(input).reshape(shape), upcast_reduced_float(grad).reshape(shape)
    dims = (0, 3) if is_batch_norm else (2, 3)
    weighted_grad = grad if weight is None else grad * weight.reshape(*shape[1:3], 1)
    if constant_statistics is not None:
        mean, scale = constant_statistics.view(2, *shape[1:3], 1)
        normalized_input = (values - mean) * scale
    else:
        deviations = values - values.mean(dims, True) if is_centered else values
        scale = (deviations.square().mean(dims, True) + eps).rsqrt()
        normalized_input = deviations * scale
        projection = normalized_input * (weighted_grad * normalized_input).mean(dims, True)
        weighted_grad = weighted_grad - (projection + weighted_grad.mean(dims, True) if is_centered else projection)
    return (weighted_grad * scale).reshape(input.shape), (grad * normalized_input).sum((0, 3)), grad.sum((0, 3))
