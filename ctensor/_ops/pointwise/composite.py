"""Pointwise operators that prepare the operands of a private spec, or compose other operators."""

from ctensor._core import Tensor
from ctensor._dtype import DType, get_default_dtype, get_dtype_by_name
from ctensor._ops.creation.factories import complex_op
from ctensor._ops.pointwise.primitives import pow_op, result_type
from ctensor._runtime.autograd_graph import is_grad_enabled
from ctensor._runtime.registry import op
from ctensor._spec.dtypes import DTYPES

_MAX_FINITE_VALUES = {spec.name: spec.finite_range[1] for spec in DTYPES}


def promote_to_floating(input: Tensor) -> Tensor:
    """Return `input`, converted to the default dtype if it is bool or integer."""
    return input if input.dtype.kind in "fc" else input.to(get_default_dtype())


def freeze_operand(operand: Tensor) -> Tensor:
    """Return `operand` as a tensor that a later assignment to its `.data` does not affect, if formulas save it."""
    return operand.view(operand.shape) if is_grad_enabled() else operand


def upcast_reduced_float(input: Tensor) -> Tensor:
    """Return `input`, converted to float32 if it is float16 or bfloat16."""
    return input.float() if input.itemsize == 2 and input.dtype.is_floating_point else input


def is_reduced_float(dtype: DType) -> bool:
    """Return whether `dtype` is float16 or bfloat16."""
    return dtype.itemsize == 2 and dtype.is_floating_point


def subtract_unrounded(input: Tensor, other: Tensor, dtype: DType) -> Tensor:
    """Return `input - other`, as float32 if `dtype`, their promoted dtype, is float16 or bfloat16."""
    return input.float() - other.float() if is_reduced_float(dtype) else input - other


@op(method=False, out=True, autocast={"cpu": "float32"})
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Construct a complex tensor from the magnitudes `abs` and the angles `angle`, in radians."""
    if abs.dtype is not angle.dtype or not abs.dtype.is_floating_point:
        raise RuntimeError(f"abs and angle must be both float32 or both float64, but got {abs.dtype} and {angle.dtype}")
    if abs.requires_grad or angle.requires_grad:
        abs, angle = freeze_operand(abs), freeze_operand(angle)
    return complex_op(abs * angle.cos(), abs * angle.sin())


@op(out=True, in_place=True)
def nan_to_num(
    input: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN with `nan`, and the infinities with `posinf` and `neginf`.

    The defaults are 0 and the maximum and minimum finite values of the dtype.
    """
    if input.dtype.is_complex:
        return nan_to_num(input._as_real(), nan, posinf, neginf).contiguous()._as_complex()
    if not input.dtype.is_floating_point:
        return input.clone()
    max_finite_value = _MAX_FINITE_VALUES[input.dtype.name]
    return input._nan_to_num(
        0.0 if nan is None else nan,
        max_finite_value if posinf is None else posinf,
        -max_finite_value if neginf is None else neginf,
    )


@op(out=True, in_place=True)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """Return `log(input / (1 - input))`. If `eps` is passed, clamp `input` to [eps, 1 - eps] first."""
    if eps is None:
        return input._logit()
    input = promote_to_floating(input)
    upcast_input = upcast_reduced_float(input)  # in reduced precision, 1 - eps would round to 1
    return upcast_input.clamp(max=1 - eps).where(~(upcast_input < eps), eps)._logit().to(input.dtype)


@op(out=True)
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """Return `log2(2 ** input + 2 ** other)`, without intermediate overflow."""
    dtype = result_type(input, other)
    if not dtype.is_floating_point:
        raise NotImplementedError(f"input and other must have a floating-point dtype, but got {dtype}")
    return input._logaddexp2(other)


@op(in_place=True)
def float_power(input: Tensor | float, exponent: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Raise `input` to the power `exponent`, in float64 or complex128."""
    if not isinstance(input, Tensor) and not isinstance(exponent, Tensor):
        raise TypeError("input or exponent must be a tensor, but got two scalars")
    dtype = get_dtype_by_name("complex128" if result_type(input, exponent).is_complex else "float64")
    if isinstance(out, Tensor) and out.dtype is not dtype:
        raise RuntimeError(f"out must have dtype {dtype}, but got {out.dtype}")
    base, power = (value.to(dtype) if isinstance(value, Tensor) else value for value in (input, exponent))
    return pow_op(base, power, out=out)
