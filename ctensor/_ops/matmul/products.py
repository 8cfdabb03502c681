"""Conjugate dot and Kronecker products, and covariance matrices."""

import operator

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import promote_to_floating, upcast_reduced_float
from ctensor._ops.pointwise.primitives import result_type
from ctensor._ops.validation import is_violated
from ctensor._runtime.registry import op


@op(out=True, autocast={"cuda": "promote"})
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """Return the inner product of two vectors, with `input` conjugated."""
    return input.conj_physical().dot(other)


@op(out=True)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """Return the Kronecker product: the block tensor that holds `other` times each element of `input`."""
    ndim = max(input.ndim, other.ndim)
    input_sizes, other_sizes = [1] * (2 * ndim), [1] * (2 * ndim)  # the operands' dimensions alternate
    input_sizes[2 * (ndim - input.ndim) :: 2] = input.shape
    other_sizes[2 * (ndim - other.ndim) + 1 :: 2] = other.shape
    product = input.reshape(input_sizes) * other.reshape(other_sizes)
    return product.reshape(list(map(operator.mul, input_sizes[::2], other_sizes[1::2])))


def _check_weights(name: str, weights: Tensor, observation_count: int, kinds: str, description: str) -> None:
    if weights.ndim > 1 or weights.numel() != observation_count or weights.dtype.kind not in kinds:
        raise RuntimeError(
            f"{name} must be {observation_count} {description}, but got {weights.dtype} {list(weights.shape)}"
        )
    if is_violated(weights >= 0):
        raise RuntimeError(f"{name} must be non-negative, but got {weights.amin().item()}")


@op()
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """Return the covariance matrix, with variables as rows and observations as columns.

    `fweights` are integer frequencies and `aweights` relative weights of the observations. `correction` is subtracted
    from the sample size in the divisor.
    """
    if input.ndim > 2 or input.dtype.kind == "b":
        raise RuntimeError(f"input must be numeric and at most 2-D, but got {input.dtype} {list(input.shape)}")
    input = promote_to_floating(input)[(None,) * (2 - input.ndim)]
    if aweights is not None:
        input = input.to(result_type(input, aweights))
    rows = upcast_reduced_float(input)
    observation_count, weights = rows.shape[1], None
    if fweights is not None:
        _check_weights("fweights", fweights, observation_count, "ui", "integers")
        weights = fweights
    if aweights is not None:
        _check_weights("aweights", aweights, observation_count, "f", "floating-point numbers")
        aweights = upcast_reduced_float(aweights)
        weights = aweights if weights is None else weights * aweights
    if weights is None:
        centered = rows - rows.mean(1, True)
        return (centered @ centered.mH / max(observation_count - correction, 0)).squeeze().to(input.dtype)
    if (total := weights.sum()) == 0 and observation_count:
        raise RuntimeError("fweights and aweights must have a nonzero sum, but got 0")

    def compute_weighted_mean(values: Tensor) -> Tensor:  # a single column must deviate by exactly 0
        return values if observation_count == 1 else (values * weights).sum(-1, True) / total

    centered = (rows - compute_weighted_mean(rows)).to(rows.dtype)
    degrees_of_freedom = total - correction * (1 if aweights is None else compute_weighted_mean(aweights))
    return (
        (centered @ (centered * weights).to(rows.dtype).mH / degrees_of_freedom.clamp(min=0)).squeeze().to(input.dtype)
    )


@op()
def corrcoef(input: Tensor) -> Tensor:
    """Return the matrix of Pearson correlation coefficients between the rows of `input`."""
    covariance = cov(upcast_reduced_float(input))
    if covariance.ndim == 0:
        result = covariance / covariance
    else:
        std = covariance.diagonal().real.sqrt()
        result = covariance / std.unsqueeze(1) / std
    if result.dtype.is_complex:  # rounding may exceed [-1, 1]
        return result._as_real().clamp(-1, 1)._as_complex()
    return result.clamp(-1, 1).to(input.dtype if input.dtype.is_floating_point else result.dtype)
