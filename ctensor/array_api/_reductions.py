"""Statistics, scans and differences."""

from collections.abc import Callable
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._typing import Dims
from ctensor.array_api._creation import set_name_and_doc


def convert_reduction_args(x: Tensor, axis: Any, keepdims: bool) -> tuple[Tensor, Any, bool]:
    """Convert the arguments of a reduction. `axis=()` selects no axes in the standard, but all axes in PyTorch."""
    return (x.unsqueeze(-1), -1, False) if isinstance(axis, (tuple, list)) and not axis else (x, axis, keepdims)


def _get_sum_dtype(x: Tensor, dtype: DType | None) -> DType | None:
    return ctensor.uint64 if dtype is None and x.dtype.kind == "u" else dtype


def _wrap_reduction(name: str, operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def wrapper(x: Tensor, /, *, axis: Dims | None = None, keepdims: bool = False) -> Tensor:
        return operator(*convert_reduction_args(x, axis, keepdims))

    return set_name_and_doc(wrapper, name, operator.__doc__)


def _wrap_logical_reduction(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def wrapper(x: Tensor, /, *, axis: Dims | None = None, keepdims: bool = False) -> Tensor:
        return operator(x, axis, keepdims).bool()

    return set_name_and_doc(wrapper, operator.__name__, operator.__doc__)


def _wrap_sum(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def wrapper(
        x: Tensor, /, *, axis: Dims | None = None, dtype: DType | None = None, keepdims: bool = False
    ) -> Tensor:
        x, axis, keepdims = convert_reduction_args(x, axis, keepdims)
        return operator(x, axis, keepdims, dtype=_get_sum_dtype(x, dtype))

    return set_name_and_doc(wrapper, operator.__name__, operator.__doc__)


def _wrap_variance(description: str, operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def wrapper(
        x: Tensor, /, *, axis: Dims | None = None, correction: float = 0.0, keepdims: bool = False, ddof: float = 0
    ) -> Tensor:
        if correction and ddof:
            raise ValueError(
                f"{operator.__name__}(): correction must be 0 if ddof, its name in NumPy, is given, so pass only one, "
                f"but got correction={correction} and ddof={ddof}"
            )
        x, axis, keepdims = convert_reduction_args(x, axis, keepdims)
        return operator(x, axis, None, keepdims, correction=correction or ddof)

    return set_name_and_doc(
        wrapper, operator.__name__, f"Return the {description} over `axis`, with the divisor `n - correction`."
    )


def _wrap_scan(name: str, operator: Callable[..., Tensor], initial_value: int) -> Callable[..., Tensor]:
    def wrapper(
        x: Tensor, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
    ) -> Tensor:
        if axis is None and x.ndim > 1:
            raise ValueError(f"{name}(): axis must be an integer for a tensor of {x.ndim} dimensions, but got None")
        result = operator(x if x.ndim else x.reshape(1), axis := axis or 0, dtype=_get_sum_dtype(x, dtype))
        if not include_initial:
            return result
        shape = list(result.shape)
        shape[axis] = 1
        return ctensor.cat([result.new_full(shape, initial_value), result], axis)

    return set_name_and_doc(wrapper, name, operator.__doc__)


all, any = _wrap_logical_reduction(ctensor.all), _wrap_logical_reduction(ctensor.any)
argmax, argmin = _wrap_reduction("argmax", ctensor.argmax), _wrap_reduction("argmin", ctensor.argmin)
max, min, mean = (
    _wrap_reduction("max", ctensor.amax),
    _wrap_reduction("min", ctensor.amin),
    _wrap_reduction("mean", ctensor.mean),
)
sum, prod = _wrap_sum(ctensor.sum), _wrap_sum(ctensor.prod)
std, var = _wrap_variance("standard deviation", ctensor.std), _wrap_variance("variance", ctensor.var)
cumulative_sum = _wrap_scan("cumulative_sum", ctensor.cumsum, 0)
cumulative_prod = _wrap_scan("cumulative_prod", ctensor.cumprod, 1)


def count_nonzero(x: Tensor, /, *, axis: Dims | None = None, keepdims: bool = False) -> Tensor:
    """Count the nonzero elements over `axis`, or over all axes."""
    x, axis, keepdims = convert_reduction_args(x, axis, keepdims)
    return x.bool().sum(axis, True) if keepdims else x.count_nonzero(axis)


def diff(
    x: Tensor, /, *, axis: int = -1, n: int = 1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Return the `n`-th forward difference along `axis`, after concatenating `prepend` and `append`."""
    return x.diff(n, axis, prepend, append)
