"""Initialize weights in place, without recording gradients. A seed produces the same values as in PyTorch.

Libraries replace the public functions here to skip initialization, so none of them calls another.
"""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._runtime.generator import Generator
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects

_UNIT_GAIN_NAMES = ("linear", "sigmoid", *(f"conv{infix}{n}d" for infix in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = dict.fromkeys(_UNIT_GAIN_NAMES, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the scale that preserves variance through `nonlinearity`. `param` is the slope of "leaky_relu"."""
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool | str):
            raise ValueError(f"param must be a number, the negative slope, but got {param!r}")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"nonlinearity must be one of {[*_GAINS, 'leaky_relu']}, but got {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"tensor must have at least 2 dimensions to have a fan-in, but got shape {list(tensor.shape)}")
    output_count, input_count, *kernel_shape = tensor.shape
    return input_count * math.prod(kernel_shape), output_count * math.prod(kernel_shape)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', but got {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _no_grad_uniform_(tensor: Tensor, a: float, b: float, generator: Generator | None = None) -> Tensor:
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


def _no_grad_normal_(tensor: Tensor, mean: float, std: float, generator: Generator | None = None) -> Tensor:
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


def _no_grad_fill_(tensor: Tensor, val: float) -> Tensor:
    tensor.detach().fill_(val)
    return tensor


def _no_grad_zero_(tensor: Tensor) -> Tensor:
    return _no_grad_fill_(tensor, 0)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill `tensor` with samples from the uniform distribution on [a, b)."""
    return _no_grad_uniform_(tensor, a, b, generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill `tensor` with samples from the normal distribution with `mean` and `std`."""
    return _no_grad_normal_(tensor, mean, std, generator)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill `tensor` with `val`."""
    return _no_grad_fill_(tensor, val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with ones."""
    return _no_grad_fill_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with zeros."""
    return _no_grad_zero_(tensor)


def eye_(tensor: Tensor) -> Tensor:
    """Fill the 2-D `tensor` with the identity matrix."""
    if tensor.ndim != 2:
        raise ValueError(f"tensor must have 2 dimensions, but got shape {list(tensor.shape)}")
    tensor.detach().zero_().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill the convolution weight `tensor` so that each of `groups` groups passes its input channels unchanged."""
    if tensor.ndim not in (3, 4, 5):
        raise ValueError(f"tensor must have 3, 4 or 5 dimensions, but got shape {list(tensor.shape)}")
    if groups <= 0 or len(tensor) % groups:
        raise ValueError(f"groups must be a positive divisor of {len(tensor)}, the size of dim 0, but got {groups}")
    if tensor.numel():
        centers = tensor.detach().zero_()[(..., *(size // 2 for size in tensor.shape[2:]))]
        centers.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Fill the 2-D `tensor` with normal samples, and set the fraction `sparsity` of each column to zero.

    As in PyTorch, `generator` draws the samples, and the default generator chooses the zeros.
    """
    if tensor.ndim != 2:
        raise ValueError(f"tensor must have 2 dimensions, but got shape {list(tensor.shape)}")
    if tensor.numel() and not tensor.is_meta:
        zero_count = math.ceil(sparsity * len(tensor))
        for column in tensor.detach().normal_(0, std, generator=generator).unbind(1):
            column[ctensor.randperm(len(tensor))[:zero_count]] = 0
    return tensor


def _fill_by_rejection_sampling(tensor: Tensor, propose: Callable[[Tensor], Tensor]) -> Tensor:
    """Fill `tensor` with accepted samples. `propose` fills its argument and returns the mask of rejected ones."""
    values, candidates = tensor.detach(), ctensor.empty_like(tensor)
    rejected_mask = propose(values)
    while not tensor.is_meta and rejected_mask.any():
        candidate_rejected_mask = propose(candidates)
        values.copy_(candidates.where(rejected_mask, values))
        rejected_mask &= candidate_rejected_mask
    return tensor


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Fill `tensor` with samples from the normal distribution with `mean` and `std`, truncated to [a, b]."""
    return _no_grad_trunc_normal_(tensor, mean, std, a, b, generator)


def _no_grad_trunc_normal_(
    tensor: Tensor, mean: float, std: float, a: float, b: float, generator: Generator | None = None
) -> Tensor:
    check_no_pytorch_objects("trunc_normal_", (tensor,))
    if not (a <= b and std > 0):
        raise ValueError(f"a must be at most b and std must be positive, but got a={a}, b={b} and std={std}")

    if max(abs(mode := min(max(mean, a), b)), std) > ctensor.finfo(tensor.dtype).max:
        raise ValueError(f"values near {mode} with std={std} overflow {tensor.dtype}")
    mode_z_score = (mode - mean) / std
    max_distance = std * min(10, 50 / abs(mode_z_score or 1))  # beyond it, the density is negligible
    low, high = (max(a, mode - max_distance), min(b, mode + max_distance)) if b - a > 100 * max_distance else (a, b)

    def propose_normal(values: Tensor) -> Tensor:
        values.normal_(mean, std, generator=generator)
        return (values < a) | (values > b)

    def propose_uniform(values: Tensor) -> Tensor:
        """Sample a range of low probability, accepting by the density relative to its maximum in the range."""
        z_offset = (values.uniform_(low, high, generator=generator) - mode) / std
        log_density = -z_offset * (z_offset / 2 + mode_z_score)
        return ctensor.empty_like(values).uniform_(generator=generator).log_() > log_density

    cdf_low, cdf_high = (math.erf((bound - mean) / std / math.sqrt(2)) / 2 for bound in (a, b))
    return _fill_by_rejection_sampling(tensor, propose_normal if cdf_high - cdf_low > 0.3 else propose_uniform)


def _compute_xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill `tensor` with uniform samples whose standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _compute_xavier_std(tensor, gain)
    return _no_grad_uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill `tensor` with normal samples whose standard deviation is `gain * sqrt(2 / (fan_in + fan_out))`."""
    return _no_grad_normal_(tensor, 0, _compute_xavier_std(tensor, gain), generator)


def _compute_kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(tensor, mode)
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Fill `tensor` with uniform samples whose standard deviation is `gain / sqrt(fan)`.

    The gain is `calculate_gain(nonlinearity, a)`. `mode` selects the fan: "fan_in" or "fan_out".
    """
    bound = math.sqrt(3) * _compute_kaiming_std(tensor, a, mode, nonlinearity)
    return _no_grad_uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:  # fmt: skip
    """Fill `tensor` with normal samples whose standard deviation is `gain / sqrt(fan)`.

    The gain is `calculate_gain(nonlinearity, a)`. `mode` selects the fan: "fan_in" or "fan_out".
    """
    return _no_grad_normal_(tensor, 0, _compute_kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fill `tensor` with a random matrix with orthonormal rows or columns, times `gain`.

    The dimensions after the first are flattened.
    """
    row_count, column_count = len(tensor), _calculate_fan_in_and_fan_out(tensor)[0]
    if tensor.is_meta or not tensor.numel():
        return tensor
    samples = tensor.new_empty(row_count, column_count).normal_(generator=generator)
    samples = samples.to(ctensor.promote_types(samples.dtype, ctensor.float64))
    q, r = ctensor.linalg.qr(samples.T if row_count < column_count else samples)
    q *= gain * r.diagonal().sgn()  # the signs make the distribution uniform
    tensor.detach().copy_((q.T if row_count < column_count else q).reshape(tensor.shape))
    return tensor


def _create_deprecated_alias(function: Any) -> Callable[..., Tensor]:
    name = function.__name__.removesuffix("_")

    @functools.wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Tensor:
        warnings.warn(f"nn.init.{name} is deprecated; use nn.init.{name}_", FutureWarning, stacklevel=2)
        return function(*args, **kwargs)

    call_function.__name__ = call_function.__qualname__ = name
    return call_function


constant, dirac, eye, normal, orthogonal, sparse, uniform = map(
    _create_deprecated_alias, (constant_, dirac_, eye_, normal_, orthogonal_, sparse_, uniform_)
)
kaiming_normal, kaiming_uniform, xavier_normal, xavier_uniform = map(
    _create_deprecated_alias, (kaiming_normal_, kaiming_uniform_, xavier_normal_, xavier_uniform_)
)
