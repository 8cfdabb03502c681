"""Comparisons within a tolerance, and the `in` operator."""

from ctensor._core import Tensor
from ctensor._runtime.registry import op
from ctensor._typing import Operand


@op()
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Test `abs(input - other) <= atol + rtol * abs(other)` element-wise. With `equal_nan`, NaN equals NaN."""
    if input.dtype is not other.dtype:
        raise RuntimeError(f"other must have the dtype of input, {input.dtype}, but got {other.dtype}")
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"rtol and atol must be non-negative, but got rtol={rtol} and atol={atol}")
    if input.dtype.kind in "fc":
        is_close = input._isclose(other, rtol, atol)
    else:
        is_close = input.double()._isclose(other.double(), rtol, atol) if rtol or atol else input == other
    return is_close.logical_or_(input.isnan() & other.isnan()) if equal_nan else is_close


@op()
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Return whether `isclose` is true for all elements."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@op("__contains__", function=False)
def contains(input: Tensor, element: Operand) -> bool:
    return bool(input.eq(element).any())
