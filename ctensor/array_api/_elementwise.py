"""Element-wise functions whose semantics differ from ctensor's."""

from collections.abc import Callable
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._typing import Operand
from ctensor.array_api._creation import set_name_and_doc
from ctensor.array_api._dtypes import promote_operands, promote_tensors, wrap_scalar_operands


def _wrap_binary(name: str, operator: Any = None) -> Callable[[Operand, Operand], Tensor]:
    operator = operator or getattr(ctensor, name)

    def wrapper(x1: Operand, x2: Operand, /) -> Tensor:
        return operator(*promote_operands(x1, x2))

    return set_name_and_doc(wrapper, name, operator.__doc__)


add = _wrap_binary("add")
atan2 = _wrap_binary("atan2")
bitwise_and = _wrap_binary("bitwise_and")
bitwise_left_shift = _wrap_binary("bitwise_left_shift")
bitwise_or = _wrap_binary("bitwise_or")
bitwise_right_shift = _wrap_binary("bitwise_right_shift")
bitwise_xor = _wrap_binary("bitwise_xor")
copysign = _wrap_binary("copysign")
divide = _wrap_binary("divide")
equal = _wrap_binary("equal", ctensor.eq)
floor_divide = _wrap_binary("floor_divide")
greater = _wrap_binary("greater")
greater_equal = _wrap_binary("greater_equal")
hypot = _wrap_binary("hypot")
less = _wrap_binary("less")
less_equal = _wrap_binary("less_equal")
logaddexp = _wrap_binary("logaddexp")
logical_and = _wrap_binary("logical_and")
logical_or = _wrap_binary("logical_or")
logical_xor = _wrap_binary("logical_xor")
maximum = _wrap_binary("maximum")
minimum = _wrap_binary("minimum")
multiply = _wrap_binary("multiply")
not_equal = _wrap_binary("not_equal")
pow = _wrap_binary("pow")
subtract = _wrap_binary("subtract")


def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the next floating-point value after `x1` in the direction of `x2`."""
    return ctensor.nextafter(*promote_tensors(*wrap_scalar_operands(x1, x2)))


def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the remainder of `floor_divide`. It has the sign of `x2`, even where it is zero."""
    result = ctensor.remainder(*promote_operands(x1, x2))
    if result.dtype.is_floating_point:
        result.data.copysign_(x2.detach() if isinstance(x2, Tensor) else x2)
    return result


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """Select `x1` where `condition` is True, and `x2` elsewhere."""
    return ctensor.where(condition, *promote_operands(x1, x2))


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Clamp `x` to [min, max], keeping its dtype."""
    result = x.clone() if min is None and max is None else x.clamp(min, max)
    # A float bound promotes integers, which may round the values that are within the bounds.
    return result if result.dtype is x.dtype else x.where(result == x, result.to(x.dtype))


def round(x: Tensor, /, decimals: int = 0) -> Tensor:
    """Round to the nearest integer, with ties to even. `decimals` is an extension from NumPy."""
    if x.dtype.is_complex:
        return ctensor.view_as_complex(ctensor.view_as_real(x).round(decimals=decimals).contiguous())
    return x.round(decimals=decimals)


def sign(x: Tensor, /) -> Tensor:
    """Return -1, 0, 1 or NaN for real values, and `x / abs(x)` for complex values."""
    return x.sgn() if x.dtype.is_complex else x._numpy_sign()
