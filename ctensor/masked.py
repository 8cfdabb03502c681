"""Reductions and softmax over the elements where a `mask` is True, as in `torch.masked`.

`mask` broadcasts to `input`, and None selects every element. `dtype` is that of the result.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType, get_default_dtype, get_dtype_by_name, promote_types
from ctensor._type_info import iinfo

__all__ = ["amax", "amin", "log_softmax", "logsumexp", "mean", "softmax", "std", "sum", "var"]

Dims = int | Sequence[int] | None


def _fill_unselected(input: Tensor, mask: Tensor | None, value: float) -> Tensor:
    return input if mask is None else input.masked_fill(mask.expand(input.shape).logical_not(), value)


def _count_selected(input: Tensor, dim: Dims, keepdim: bool, mask: Tensor | None) -> Tensor:
    return (input.new_ones((), dtype=bool) if mask is None else mask.bool()).expand(input.shape).sum(dim, keepdim)


def _upcast(input: Tensor, dtype: DType) -> Tensor:
    return input.to(promote_types(dtype, get_dtype_by_name("float32")))


def sum(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """Return the sum of the selected elements along `dim`."""
    return _fill_unselected(input, mask, 0).sum(dim, keepdim, dtype=dtype)


def mean(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    """Return the mean of the selected elements along `dim`, which is NaN if there are none."""
    if (dtype := dtype or input.dtype).kind not in "fc":
        raise ValueError(f"dtype must be a floating-point or complex dtype, but got {dtype}")
    total = sum(_upcast(input, dtype), dim, keepdim=keepdim, mask=mask)
    return (total / _count_selected(input, dim, keepdim, mask)).to(dtype)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Return the variance of the selected elements along `dim`. `correction` is 1, or 0 if `unbiased` is False."""
    if correction is not None and unbiased is not None:
        raise AssertionError(f"unbiased must be None if correction is given, but got {unbiased}")
    dtype = dtype or (input.dtype if input.dtype.kind in "fc" else get_default_dtype())
    values = _upcast(input, dtype)
    deviations = _fill_unselected(values - mean(values, dim, keepdim=True, mask=mask), mask, 0)
    correction = int(unbiased is not False) if correction is None else correction
    count = _count_selected(input, dim, keepdim, mask) - correction
    return ((deviations * deviations.conj()).sum(dim, keepdim) / count.clamp_min(0)).to(dtype)


def std(input: Tensor, dim: Dims = None, unbiased: bool | None = None, **options: Any) -> Tensor:
    """Return the square root of `var`, which describes the `options`."""
    return var(input, dim, unbiased, **options).sqrt()


def _create_extremum(name: str, sign: int) -> Callable[..., Tensor]:
    """Return the masked form of the reduction `name`, which ignores the lowest value, or the highest if `sign` is 1."""

    def reduce_selected(
        input: Tensor,
        dim: Dims = None,
        *,
        keepdim: bool = False,
        dtype: DType | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        limit = (
            sign * math.inf if input.is_floating_point() else getattr(iinfo(input.dtype), "max" if sign > 0 else "min")
        )
        dims = tuple(range(input.ndim)) if dim is None else dim
        result = getattr(_fill_unselected(input, mask, limit), name)(dims, keepdim)
        return result if dtype is None else result.to(dtype)

    reduce_selected.__name__ = reduce_selected.__qualname__ = name
    reduce_selected.__doc__ = f"Return `{name}` of the selected elements along `dim`."
    return reduce_selected


amax, amin, logsumexp = _create_extremum("amax", -1), _create_extremum("amin", 1), _create_extremum("logsumexp", -1)


def softmax(input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None) -> Tensor:
    """Return the softmax of the selected elements along `dim`, and 0 for the others."""
    return _fill_unselected(input, mask, -math.inf).softmax(dim, dtype=dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None) -> Tensor:
    """Return the logarithm of `softmax`."""
    return _fill_unselected(input, mask, -math.inf).log_softmax(dim, dtype=dtype)
