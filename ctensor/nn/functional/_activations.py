"""Activation functions. Most call one operator of the pointwise spec."""

import warnings
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._ops.validation import check_floating_point
from ctensor._runtime.autograd_graph import Derivative
from ctensor.nn.functional._common import (
    functional_op,
    register_functional,
    register_functional_with_out,
)

__all__ = [
    "celu", "celu_", "elu", "elu_", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "log_softmax", "logsigmoid", "mish", "prelu", "relu", "relu6",
    "relu_", "rrelu", "rrelu_", "selu", "selu_", "silu", "softmax", "softmin", "softplus", "softshrink", "softsign",
    "tanhshrink", "threshold", "threshold_",
]  # fmt: skip

# With these, selu preserves zero mean and unit variance.
_SELU_SCALE = 1.0507009873554805
SELU_SATURATION = _SELU_SCALE * 1.6732632423543772


@register_functional
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return max(input, 0), element-wise."""
    return input.relu_() if inplace else input.relu()


@register_functional
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Clamp `input` to [min_val, max_val]. Unlike with `clamp`, the gradient at the bounds is zero."""
    if min_val > max_val:
        raise ValueError(f"min_val must be at most max_val={max_val}, but got {min_val}")
    if not input.dtype.is_floating_point:
        min_val, max_val = int(min_val), int(max_val)
    return (input._hardtanh_ if inplace else input._hardtanh)(min_val, max_val)


@register_functional
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Clamp `input` to [0, 6]."""
    return hardtanh(input, 0, 6, inplace)


@register_functional
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Return `input` where it is positive, and `negative_slope * input` elsewhere."""
    check_floating_point(input)
    return (input._leaky_relu_ if inplace else input._leaky_relu)(negative_slope)


@functional_op(autocast="lower_precision")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Return `leaky_relu` with the slopes in `weight`: one for all elements, or one per channel (dimension 1)."""
    if weight.dtype is not input.dtype:
        raise RuntimeError(f"weight must have the dtype of input, {input.dtype}, but got {weight.dtype}")
    channel_count = input.size(1) if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channel_count):
        raise RuntimeError(f"weight must have shape [], [1] or [{channel_count}], but got {list(weight.shape)}")
    return input._leaky_relu(weight.view((weight.numel(), *[1] * (input.ndim - 2)) if input.ndim else ()))


@register_functional
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """Return `leaky_relu` with slopes drawn uniformly from [lower, upper), or with their mean unless `training`."""
    return apply_random_slopes(input, lower, upper, training, inplace, None)


def apply_random_slopes(
    input: Tensor, lower: float, upper: float, training: bool, inplace: bool, generator: ctensor.Generator | None
) -> Tensor:
    check_floating_point(input)
    if not lower <= upper:
        raise RuntimeError(f"lower must be at most upper={upper}, but got {lower}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = input.new_ones(input.shape, dtype=input.dtype if input.itemsize > 4 else ctensor.float32)
    if input.is_cpu:  # PyTorch draws a float64 value for each element that is not positive
        is_drawn = input <= 0
        samples = input.new_empty(is_drawn.sum().item(), dtype=ctensor.float64)
        slopes[is_drawn] = samples.uniform_(lower, upper, generator=generator)
    else:
        slopes.uniform_(lower, upper, generator=generator)
    return input._leaky_relu_(slopes) if inplace else input.contiguous()._leaky_relu(slopes).to(input.dtype)


@register_functional
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Replace the elements that are at most `threshold` with `value`."""
    if input.dtype.kind in "iu":
        return (input.masked_fill_ if inplace else input.masked_fill)(input <= int(threshold), int(value))
    check_floating_point(input)
    return (input._threshold_ if inplace else input._threshold)(threshold, value)


@register_functional_with_out
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero the elements whose magnitude is at most `lambd`."""
    check_floating_point(input)
    return input._shrink(lambd, 0)


@register_functional_with_out
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Reduce the magnitude of each element by `lambd`, to no less than zero."""
    check_floating_point(input)
    if not lambd >= 0:
        raise RuntimeError(f"lambd must be non-negative, but got {lambd}")
    return input._shrink(lambd, lambd)


@register_functional
def tanhshrink(input: Tensor) -> Tensor:
    """Return `input - tanh(input)`."""
    return input._tanhshrink() if input.dtype.is_floating_point else input - input.tanh()


@register_functional
def softsign(input: Tensor) -> Tensor:
    """Return `input / (1 + abs(input))`."""
    return input._softsign() if input.dtype.is_floating_point else input / (input.abs() + 1)


@register_functional
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input / 6 + 1 / 2`, clamped to [0, 1]."""
    return input._hardsigmoid_() if inplace else input._hardsigmoid()


@register_functional
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input * hardsigmoid(input)`."""
    return input._hardswish_() if inplace else input._hardswish()


@register_functional
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    check_floating_point(input)
    return (input._elu_ if inplace else input._elu)(alpha, 1)


@register_functional
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `1.0507 * elu(input, 1.6733)`, which preserves zero mean and unit variance."""
    check_floating_point(input)
    return (input._elu_ if inplace else input._elu)(SELU_SATURATION, _SELU_SCALE)


@register_functional
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    check_floating_point(input)
    if alpha == 0:
        raise RuntimeError(f"alpha must be nonzero, but got {alpha}")
    return (input._celu_ if inplace else input._celu)(alpha)


@register_functional_with_out
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return `input` times its standard normal CDF. `approximate="tanh"` uses the tanh approximation."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"approximate must be 'none' or 'tanh', but got {approximate!r}")
    return input._gelu() if approximate == "none" else input._gelu_tanh()


@register_functional
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input * sigmoid(input)`."""
    if input.dtype.is_complex:
        return input.mul_(input.sigmoid()) if inplace else input * input.sigmoid()
    return input._silu_() if inplace else input._silu()


@register_functional
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input * tanh(softplus(input))`."""
    return input._mish_() if inplace else input._mish()


def _split_halves(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    length = input.size(dim) // 2
    return input.narrow(dim, 0, length), input.narrow(dim, length, length)


def _glu_backward(grad: Tensor, input: Tensor, dim: int) -> Tensor:
    if ctensor.is_grad_enabled():
        values, gates = _split_halves(upcast_reduced_float(input), dim)
        sigmoid = gates.sigmoid()
        return ctensor.cat([grad * sigmoid, (grad * values)._sigmoid_backward(sigmoid)], dim)
    grad_input = ctensor.empty_like(input)
    (values, gates), (grad_values, grad_gates) = _split_halves(input, dim), _split_halves(grad_input, dim)
    grad._glu(gates, out=grad_values)  # type: ignore[call-arg]
    grad._glu_backward(values, gates, out=grad_gates)  # type: ignore[call-arg]
    return grad_input


_GLU_DERIVATIVE = Derivative("glu", "input dim", input=_glu_backward)


@register_functional
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Split `input` into halves `a` and `b` along `dim`, and return `a * sigmoid(b)`."""
    if input.ndim == 0 or input.size(dim) % 2:
        raise RuntimeError(f"input must have an even size along dim={dim}, but got shape {list(input.shape)}")
    values, gates = _split_halves(input.detach(), dim)
    return _GLU_DERIVATIVE.record(values._glu(gates), input, dim)


@functional_op(out=True, autocast={"cuda": "float32"})
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return `log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` exceeds `threshold`."""
    check_floating_point(input)
    return input._softplus(beta, threshold)


@register_functional_with_out
def logsigmoid(input: Tensor) -> Tensor:
    """Return `log(sigmoid(input))`, computed without underflow."""
    return input._log_sigmoid().contiguous()


def _resolve_softmax_dim(input: Tensor, dim: int | None, stacklevel: int) -> int:
    if dim is None:
        dim = 0 if input.ndim in (0, 1, 3) else 1
        warnings.warn(f"dim was not specified, so softmax uses dim={dim}; pass it explicitly", stacklevel=stacklevel)
    return dim


@functional_op(autocast={"cuda": "composite"})
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Return `exp(input)`, normalized to sum to 1 along `dim`. `input` is first converted to `dtype`, if given."""
    return input.softmax(_resolve_softmax_dim(input, dim, _stacklevel), dtype)


@functional_op(autocast={"cuda": "composite"})
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of `softmax` along `dim`, computed without underflow."""
    return input.log_softmax(_resolve_softmax_dim(input, dim, _stacklevel), dtype)


@functional_op(autocast={"cuda": "composite"})
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Return `softmax(-input)` along `dim`."""
    return input.neg().softmax(_resolve_softmax_dim(input, dim, _stacklevel), dtype)


@functional_op(autocast={"cuda": "float32"})
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """Sample from the Gumbel-softmax distribution with temperature `tau` along `dim`.

    With `hard`, the samples are one-hot, and have the gradient of the soft ones. `eps` has no effect.
    """
    check_floating_point(logits, "logits")
    if eps != 1e-10:
        warnings.warn("eps is deprecated and has no effect", stacklevel=2)
    scores = upcast_reduced_float(logits)
    samples = ((scores - scores.new_empty(scores.shape).exponential_().log_()) / tau).softmax(dim)
    if hard:
        samples = (samples - samples.detach()).add_(
            ctensor.zeros_like(samples).scatter_(dim, samples.argmax(dim, keepdim=True), 1)
        )
    return samples.to(logits.dtype)


def _make_in_place_function(function: Any) -> Any:
    def call_in_place(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return function(input, *args, **kwargs, inplace=True)

    call_in_place.__name__ = call_in_place.__qualname__ = f"{function.__name__}_"
    call_in_place.__doc__ = f"Apply `{function.__name__}` in place."
    return register_functional(call_in_place)


celu_, elu_, hardtanh_, leaky_relu_, relu_, rrelu_, selu_, threshold_ = map(
    _make_in_place_function, (celu, elu, hardtanh, leaky_relu, relu, rrelu, selu, threshold)
)
