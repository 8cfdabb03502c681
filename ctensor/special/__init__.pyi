# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._typing import (
    Dims,
    Index,
    Number,
    Operand,
)

__all__ = [
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
]

def digamma(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the derivative of `lgamma` at each element."""

def psi(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the derivative of `lgamma` at each element."""

def erf(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the error function of each element."""

def erfc(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `1 - erf(input)`, accurate for large `input`."""

def erfinv(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the inverse error function of each element."""

def exp2(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `2 ** input`, element-wise."""

def expm1(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `exp(input) - 1`, accurate near zero."""

def i0(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the modified Bessel function of the first kind and order 0 of each element."""

def gammainc(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return the regularized lower incomplete gamma function: the CDF of Gamma(`input`, 1) at `other`."""

def gammaincc(input: Tensor, other: Tensor, *, out: Any = ...) -> Tensor:
    """Return `1 - igamma(input, other)`, accurate where that is small."""

def gammaln(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `log(abs(gamma(input)))`, element-wise."""

def log1p(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `log(1 + input)`, accurate near zero."""

def log_softmax(input: Tensor, dim: Index, dtype: DType | None = ..., *, out: Any = ...) -> Tensor:
    """Return `log(softmax(input, dim))`, computed without intermediate underflow."""

def logit(input: Tensor, eps: builtins.float | None = ..., *, out: Any = ...) -> Tensor:
    """Return `log(input / (1 - input))`. If `eps` is passed, clamp `input` to [eps, 1 - eps] first."""

def logsumexp(
    input: Tensor, dim: Dims, keepdim: builtins.bool = ..., *, out: Any = ..., keepdims: builtins.bool = ...
) -> Tensor:
    """Return `log(sum(exp(input)))` over `dim`, computed without intermediate overflow."""

def multigammaln(input: Tensor, p: builtins.int, *, out: Any = ...) -> Tensor:
    """Return the logarithm of the multivariate gamma function of dimension `p`, defined for `input > (p - 1) / 2`."""

def polygamma(n: builtins.int, input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the `n`th derivative of `digamma` at each element."""

def round(input: Tensor, decimals: Index = ..., *, out: Tensor | None = ...) -> Tensor:
    """Round each element to `decimals` decimal places, with ties to even."""

def expit(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return the logistic function `1 / (1 + exp(-input))`."""

def sinc(input: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """Return `sin(pi * input) / (pi * input)`, or 1 where `input` is 0."""

def softmax(input: Tensor, dim: Index, dtype: DType | None = ..., *, out: Any = ...) -> Tensor:
    """Return `exp(input)`, normalized to sum to 1 along `dim`. If `dtype` is passed, cast `input` to it first.

    Example:
        >>> ctensor.tensor([1.0, 2.0]).softmax(dim=0)
        tensor([0.2689, 0.7311])"""

def xlogy(input: Operand, other: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Return `input * log(other)`, or 0 where `input` is 0."""

def entr(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the element-wise entropy `-input * log(input)`, which is 0 at 0 and -inf below 0."""

def erfcx(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return `exp(input ** 2) * erfc(input)`, without intermediate overflow."""

def i0e(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return `exp(-abs(input)) * i0(input)`, without intermediate overflow."""

def i1(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the modified Bessel function of the first kind and order 1 of each element."""

def i1e(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return `exp(-abs(input)) * i1(input)`, without intermediate overflow."""

def log_ndtr(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the logarithm of `ndtr`, accurate in both tails."""

def ndtr(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the standard normal cumulative distribution function, accurate in the lower tail."""

def ndtri(input: Tensor, *, out: Any = ...) -> Tensor:
    """Return the standard normal quantile function, the inverse of `ndtr`."""

def xlog1py(input: Tensor | Number, other: Tensor | Number, *, out: Any = ...) -> Tensor:
    """Return `input * log1p(other)`, or 0 where `input` is 0."""
