"""The special functions that are not also in the top-level namespace."""

import math

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._ops.pointwise.special import promote_to_real_floating
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import register_namespace_op
from ctensor._typing import Number

_special_op = register_namespace_op("special")
_ENTR = Derivative("entr", "input", input=lambda grad, input: -grad * (1 + upcast_reduced_float(input).log()))


@_special_op
def entr(input: Tensor) -> Tensor:
    """Return the element-wise entropy `-input * log(input)`, which is 0 at 0 and -inf below 0."""
    values = (input := promote_to_real_floating(input)).detach()
    return _ENTR.record((0 - values.xlogy(values)).masked_fill_(values < 0, -math.inf), input)


@_special_op
def ndtr(input: Tensor) -> Tensor:
    """Return the standard normal cumulative distribution function, accurate in the lower tail."""
    input = promote_to_real_floating(input)
    return ((upcast_reduced_float(input) * -math.sqrt(0.5)).erfc() / 2).to(input.dtype)


@_special_op
def ndtri(input: Tensor) -> Tensor:
    """Return the standard normal quantile function, the inverse of `ndtr`."""
    return input._ndtri()


@_special_op
def log_ndtr(input: Tensor) -> Tensor:
    """Return the logarithm of `ndtr`, accurate in both tails."""
    return input._log_ndtr()


@_special_op
def erfcx(input: Tensor) -> Tensor:
    """Return `exp(input ** 2) * erfc(input)`, without intermediate overflow."""
    return input._erfcx()


@_special_op
def i0e(input: Tensor) -> Tensor:
    """Return `exp(-abs(input)) * i0(input)`, without intermediate overflow."""
    return input._i0e()


@_special_op
def i1(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the first kind and order 1 of each element."""
    return input._i1()


@_special_op
def i1e(input: Tensor) -> Tensor:
    """Return `exp(-abs(input)) * i1(input)`, without intermediate overflow."""
    return input._i1e()


@_special_op
def xlog1py(input: Tensor | Number, other: Tensor | Number) -> Tensor:
    """Return `input * log1p(other)`, or 0 where `input` is 0."""
    if isinstance(input, Tensor):
        return input._xlog1py(other)
    if not isinstance(other, Tensor):
        raise TypeError(f"input or other must be a tensor, but got {type(input).__name__} and {type(other).__name__}")
    values = upcast_reduced_float(other := promote_to_real_floating(other))
    return values.new_full((), input)._xlog1py(values).to(other.dtype)
