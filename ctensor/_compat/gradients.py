"""PyTorch's private gradient formulas, which custom Functions call."""

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.pointwise.composite import upcast_reduced_float


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType) -> Tensor:
    """Return the gradient of the input of `softmax`, given its `output`."""
    grad, probabilities = upcast_reduced_float(grad_output), upcast_reduced_float(output)
    return (probabilities * (grad - (grad * probabilities).sum(dim, keepdim=True))).to(input_dtype)


def _log_softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType) -> Tensor:
    """Return the gradient of the input of `log_softmax`, given its `output`."""
    grad = upcast_reduced_float(grad_output)
    return (grad - upcast_reduced_float(output).exp() * grad.sum(dim, keepdim=True)).to(input_dtype)
