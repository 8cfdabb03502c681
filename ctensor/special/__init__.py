"""Special functions, as `torch.special`."""

# ruff: noqa: I001
from ctensor import (
    digamma, digamma as psi, erf, erfc, erfinv, exp2, expm1, i0, igamma as gammainc, igammac as gammaincc,
    lgamma as gammaln, log1p, log_softmax, logit, logsumexp, mvlgamma as multigammaln, polygamma, round,
    sigmoid as expit, sinc, softmax, xlogy,
)  # fmt: skip
from ctensor.special._functions import entr, erfcx, i0e, i1, i1e, log_ndtr, ndtr, ndtri, xlog1py

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc", "gammaincc", "gammaln",
    "i0", "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "multigammaln", "ndtr", "ndtri",
    "polygamma", "psi", "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip
