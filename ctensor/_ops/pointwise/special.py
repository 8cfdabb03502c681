"""Special functions, and the exponents of floating-point values. Loaded on first use."""

import math
import operator
from typing import Any

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._ops.chunking import map_chunks
from ctensor._ops.pointwise.composite import freeze_operand, is_reduced_float, promote_to_floating, upcast_reduced_float
from ctensor._ops.pointwise.primitives import result_type
from ctensor._runtime.registry import op

_MAX_GAMMA_DIMENSION = 1 << 16  # `mvlgamma` makes one pass for each dimension


def promote_to_real_floating(input: Tensor) -> Tensor:
    """Return real `input`, converted to the default dtype if it is bool or integer."""
    if input.dtype.is_complex:
        raise NotImplementedError(f"input must have a real dtype, but got {input.dtype}")
    return promote_to_floating(input)


@op(out=True, in_place=True, autocast={"cuda": "float32"})
def erfinv(input: Tensor) -> Tensor:
    """Return the inverse error function of each element."""
    return input._erfinv()


@op(out=True, in_place=True)
def i0(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the first kind and order 0 of each element."""
    return input._i0()


def _check_incomplete_gamma_operands(input: Tensor, other: Tensor) -> None:
    if not isinstance(other, Tensor):
        raise TypeError(f"other must be a tensor, but got {type(other).__name__}")
    if not (dtype := result_type(input, other)).is_floating_point:
        raise NotImplementedError(f"input or other must have a floating-point dtype, but got {dtype}")


@op(out=True, in_place=True)
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """Return the regularized lower incomplete gamma function: the CDF of Gamma(`input`, 1) at `other`."""
    _check_incomplete_gamma_operands(input, other)
    return input._igamma(other)


@op(out=True, in_place=True)
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """Return `1 - igamma(input, other)`, accurate where that is small."""
    _check_incomplete_gamma_operands(input, other)
    return input._igammac(other)


@op(out=True, in_place=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """Return the logarithm of the multivariate gamma function of dimension `p`, defined for `input > (p - 1) / 2`."""
    if not 1 <= operator.index(p) <= _MAX_GAMMA_DIMENSION:
        raise RuntimeError(f"p must be greater than or equal to 1 and at most {_MAX_GAMMA_DIMENSION}, but got {p}")
    if input.dtype.kind == "b":
        raise RuntimeError(f"input must have a numeric dtype, but got {input.dtype}")
    values = upcast_reduced_float(input := promote_to_real_floating(input)).contiguous()
    total = sum(((values - k / 2).lgamma() for k in range(1, p)), values.lgamma())
    return (total + p * (p - 1) / 4 * math.log(math.pi)).to(input.dtype)


@op(method=False, out=True)
def polygamma(n: int, input: Tensor) -> Tensor:
    """Return the `n`th derivative of `digamma` at each element."""
    if not 0 <= operator.index(n) <= 170:
        raise RuntimeError(f"n must be in [0, 170], but got {n}")
    return promote_to_real_floating(input)._polygamma(n) if n else input.digamma()


@op("polygamma", function=False, in_place=True)
def _polygamma_method(input: Tensor, n: int) -> Tensor:
    """Return the `n`th derivative of `digamma` at each element."""
    return polygamma(n, input)


@op(out=True, in_place=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """Return `input * 2 ** other`."""
    return map_chunks(_compute_ldexp, freeze_operand(input), other)


def _compute_ldexp(input: Tensor, other: Tensor) -> Tensor:
    if other.dtype.kind in "fc" or input.dtype.kind not in "fc":
        dtype = result_type(input, other)
        return (input.float() * 2.0 ** other.float()).to(dtype) if is_reduced_float(dtype) else input * 2.0**other
    if input.itemsize <= 4:  # in float64, neither the power nor the product overflows or underflows
        return (input.double() * other.double().clamp_(-400, 400).exp2_()).to(result_type(input, other))
    # Apply the exponent in three parts, since 2 ** other may overflow where the product does not.
    exponent = other.double().clamp(-2200, 2200)
    partial_exponent = (exponent / 3).trunc_()
    factor = partial_exponent.exp2()
    upcast_input = input.cdouble() if input.dtype.is_complex else input.double()
    return (upcast_input * factor * factor * (exponent - 2 * partial_exponent).exp2_()).to(result_type(input, other))


@op(out=True)
def frexp(input: Tensor) -> Any:
    """Decompose `input` into mantissas of magnitude in [0.5, 1) and int32 exponents. `ldexp` is the inverse."""
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"input must have a floating-point dtype, but got {input.dtype}")
    return return_types.frexp(input._mantissa(), input.detach()._exponent().int())
