"""The operators that implement NumPy's ufuncs and their methods. A handler rejects a call by raising."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ctensor._core import Tensor
from ctensor._interop.numpy.array_functions import FUNCTION_HANDLERS, convert_dtype
from ctensor._interop.numpy.dispatch import UfuncHandler, convert_to_tensor
from ctensor._runtime.registry import functions

# These map a ufunc to the reflected method that Python would call for `numpy_scalar <operator> tensor`.
COMPARISONS = {
    np.equal: "__eq__", np.not_equal: "__ne__", np.less: "__gt__", np.less_equal: "__ge__", np.greater: "__lt__",
    np.greater_equal: "__le__",
}  # fmt: skip
REFLECTIONS = COMPARISONS | {
    np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__", np.true_divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__", np.remainder: "__rmod__", np.power: "__rpow__", np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__", np.bitwise_xor: "__rxor__", np.left_shift: "__rlshift__", np.right_shift: "__rrshift__",
}  # fmt: skip

_UFUNCS_WITH_OPERATOR_NAME = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor ceil copysign
    cos cosh deg2rad exp exp2 expm1 floor floor_divide fmax fmin fmod gcd greater greater_equal hypot isfinite isinf
    isnan lcm less less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul
    maximum minimum multiply negative nextafter not_equal positive rad2deg reciprocal remainder signbit sin sinh sqrt
    square subtract tan tanh true_divide trunc
"""
_OPERATOR_NAMES = {
    "conjugate": "conj_physical", "degrees": "rad2deg", "equal": "eq", "fabs": "abs", "float_power": "pow",
    "invert": "bitwise_not", "left_shift": "bitwise_left_shift", "radians": "deg2rad",
    "right_shift": "bitwise_right_shift", "rint": "round",
}  # fmt: skip


def _compute_power(base: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor) and exponent.dtype.kind == "i" and exponent.numel() and exponent.amin().item() < 0:
        raise ValueError("integers cannot be raised to negative integer powers")
    return functions["pow"](base, exponent)


_OPERATORS = {
    name: functions[_OPERATOR_NAMES.get(name, name)] for name in (*_UFUNCS_WITH_OPERATOR_NAME.split(), *_OPERATOR_NAMES)
}
_OPERATORS |= {"power": _compute_power, "sign": Tensor._numpy_sign, "heaviside": Tensor._numpy_heaviside}
UFUNC_HANDLERS = {getattr(np, name): UfuncHandler(getattr(np, name), operator) for name, operator in _OPERATORS.items()}


def write_to_out(result: Tensor, out: Any, where: Any = True) -> Tensor:
    """Copy `result` to `out`, by NumPy's rules for `out=` and `where=`."""
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor, but got {type(out).__name__}")
    if result.dtype is not out.dtype and not np.can_cast(np.dtype(result.dtype), np.dtype(out.dtype), "same_kind"):
        raise TypeError(f"out must have a dtype to which {result.dtype} can be cast, but got {out.dtype}")
    return out.copy_(result if where is True else result.to(out.dtype).where(convert_to_tensor(where), out))


def call_ufunc_handler(
    handler: UfuncHandler, operands: tuple[Any, ...], out: Any = None, where: Any = True, dtype: Any = None
) -> Tensor:
    result = handler(operands, convert_dtype(dtype))
    if out is None and where is True:
        return result
    if not handler.is_elementwise and (where is not True or out[0].shape != result.shape):
        raise ValueError("for matmul, where must be True and out must have the result's shape")
    return write_to_out(result, out and out[0], where)


def _apply_along_axis(
    function_handler: Callable[..., Tensor], array: Any, axis: Any = 0, dtype: Any = None, **kwargs: Any
) -> Tensor:
    return (
        function_handler(convert_to_tensor(array), axis, **kwargs)
        if dtype is None
        else function_handler(convert_to_tensor(array), axis, dtype, **kwargs)
    )


def _accumulate(function_handler: Callable[..., Tensor], array: Any, axis: int = 0, dtype: Any = None) -> Tensor:
    if axis is None:
        raise ValueError("axis must be an integer, but got None")
    return _apply_along_axis(function_handler, array, axis, dtype)


_OUTER_KEEPS_SCALARS_WEAK = np.add.outer(np.ones(1, np.int8), 1).dtype == np.int8  # NumPy's releases differ


def _apply_outer(handler: UfuncHandler, a: Any, b: Any, **kwargs: Any) -> Tensor:
    if _OUTER_KEEPS_SCALARS_WEAK and {type(a), type(b)} & {int, float, complex}:
        return call_ufunc_handler(handler, (a, b), **kwargs)
    a, b = convert_to_tensor(a), convert_to_tensor(b)
    return call_ufunc_handler(handler, (a.reshape((*a.shape, *(1,) * b.ndim)), b), **kwargs)


def _add_at(target: Any, indices: Any, values: Any) -> None:
    indices = indices if type(indices) is tuple else (indices,)
    if type(values) in (int, float) and isinstance(target, Tensor):
        values = UFUNC_HANDLERS[np.add]((target.new_zeros(()), values))
    values = convert_to_tensor(values)
    if not isinstance(target, Tensor) or values.dtype is not target.dtype or not indices:
        raise TypeError("target must be a tensor with the dtype of values, and indices must not be empty")
    target.index_put_(tuple(map(convert_to_tensor, indices)), values, accumulate=True)


_REDUCTIONS = {
    np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min, np.logical_and: np.all,
    np.logical_or: np.any,
}  # fmt: skip
METHOD_HANDLERS: dict[tuple[Any, str], Callable[..., Any]] = {
    **{
        (ufunc, "reduce"): partial(_apply_along_axis, FUNCTION_HANDLERS[reduction])
        for ufunc, reduction in _REDUCTIONS.items()
    },
    **{(ufunc, "outer"): partial(_apply_outer, handler) for ufunc, handler in UFUNC_HANDLERS.items() if ufunc.nin == 2},
    (np.add, "accumulate"): partial(_accumulate, FUNCTION_HANDLERS[np.cumsum]),
    (np.multiply, "accumulate"): partial(_accumulate, FUNCTION_HANDLERS[np.cumprod]),
    (np.add, "at"): _add_at,
}
