"""Pointwise operators. One spec defines all variants, kernels and derivatives of an operator."""

import operator
from collections.abc import Callable
from typing import Any

from .pointwise_math import MATH_SPECS
from .pointwise_nn import NN_SPECS
from .pointwise_spec import (
    BINARY,
    CLAMP_EXPRESSION,
    INTEGRAL_KINDS,
    NUMERIC_KINDS,
    REAL_KINDS,
    UNARY,
    PointwiseSpec,
    identity_backward,
    neg_backward,
    raise_not_differentiable,
    zero_backward,
)
from .pointwise_special import SPECIAL_SPECS

_SIGN = {"bu": "a != T(0)", "i": "a > 0 ? T(1) : -T(a < 0)", "f": "a > 0 ? T(1) : a < 0 ? T(-1) : T(0)"}


def _make_comparison_spec(name: str, symbol: str, *aliases: str, kinds: str = REAL_KINDS) -> PointwiseSpec:
    doc = f"Return `input {symbol} other`, element-wise."
    return PointwiseSpec(
        name,
        BINARY,
        f"a {symbol} b",
        doc,
        (),
        kinds,
        result="bool",
        scalar_overflow="compare",
        python_operator=name,
        aliases=aliases,
    )


def _make_logical_spec(name: str, operands: str, expression: str) -> PointwiseSpec:
    doc = f"Return the element-wise logical {name.upper()}. Nonzero elements are true."
    return PointwiseSpec(f"logical_{name}", operands, expression, doc, kinds="b", promotion="bool")


def _make_bitwise_spec(name: str, expression: str) -> PointwiseSpec:
    return PointwiseSpec(
        f"bitwise_{name}",
        BINARY,
        expression,
        f"Return the element-wise bitwise {name.upper()}.",
        (),
        INTEGRAL_KINDS,
        scalar_overflow="wrap",
        python_operator=name,
    )


def _maximum_backward(grad: Any, selected: Any, rejected: Any) -> Any:
    """Return `grad` where `selected` is greater than `rejected`, half of it where they are equal, and 0 elsewhere."""
    return (grad / 2).where(selected == rejected, grad).masked_fill(selected < rejected, 0)


def _make_fmax_fmin_spec(name: str, symbol: str, compare: Callable[[Any, Any], Any], extremum: str) -> PointwiseSpec:
    return PointwiseSpec(
        name, BINARY,
        {"b": f"a {symbol} b", "ui": f"{extremum[:3]}_propagate_nan(a, b)",
         "f": f"a != a ? b : b {'>' if symbol == '|' else '<'} a ? b : a"},
        f"Return the element-wise {extremum} of `input` and `other`, ignoring NaN unless both are NaN.",
        (lambda grad, input, other: grad.where(compare(input, other) | other.isnan(), 0),
         lambda grad, input, other: grad.masked_fill(compare(input, other) | other.isnan(), 0)),
    )  # fmt: skip


def _pow_base_backward(grad: Any, input: Any, other: Any) -> Any:
    other = other.to(grad.dtype)
    return other._mul_scaled(input.pow(other - 1), grad).masked_fill(other == 0, 0)


def _pow_exponent_backward(grad: Any, input: Any, other: Any, result: Any) -> Any:
    is_constant = (input == 0) & (other.real >= 0)
    return grad * (result * input.to(grad.dtype).log()).masked_fill(is_constant, 0)


# fmt: off
ARITHMETIC = (
    PointwiseSpec(
        "_add", BINARY, "a + b", grads=(identity_backward, identity_backward), scalar_overflow="wrap", scalar_count=1,
    ),
    PointwiseSpec(
        "_sub", BINARY, "a - b", grads=(identity_backward, neg_backward), kinds=NUMERIC_KINDS, scalar_overflow="wrap",
        scalar_count=1,
    ),
    PointwiseSpec(
        "_add_scaled", "input other alpha", "multiply_add(c, b, a)", scalar_overflow="wrap", scalar_count=1,
        grads=(identity_backward, lambda grad, alpha, out: grad.mul(alpha, out=out)),
    ),
    PointwiseSpec(
        "mul", BINARY, {"b": "a & b", NUMERIC_KINDS: "a * b"}, "Return `input * other`, element-wise.",
        (lambda grad, other, out: grad.mul(other, out=out), lambda grad, input, out: grad.mul(input, out=out)),
        scalar_overflow="wrap", scalar_count=1, python_operator="mul", aliases=("multiply",),
    ),
    PointwiseSpec(
        "true_divide", BINARY, "a / b", "Return `input / other`. Integer operands are promoted to the default dtype.",
        (
            lambda grad, other, out: grad.true_divide(other, out=out),
            lambda grad, input, other, out: grad._div_backward(input, other, out=out),
        ), "fc", "float", cost=2, scalar_count=1, python_operator="truediv", autocast={"cuda": "float32_if_reflected"},
    ),
    # The gradient of a divisor. Products of float32 values cannot overflow or underflow in float64.
    PointwiseSpec(
        "_div_backward", "grad_output input other",
        {"f": "sizeof(T) == 4 ? T(-double(a) * b / (double(c) * c)) : -a * (b / c / c)", "c": "-a * (b / c / c)"},
        cost=4, grads=(
            lambda grad, input, other: grad._div_backward(input, other),
            lambda grad, grad_output, other: grad._div_backward(grad_output, other),
            lambda grad, other, result: result._div_mul(other, -2 * grad),
        ),
    ),
    PointwiseSpec(
        "_div_mul", "input other scale", "a / b * c", kinds="fc", cost=2, grads=(
            lambda grad, other, scale: scale._div_mul(other, grad),
            lambda grad, input, other, scale: (grad * scale)._div_backward(input, other),
            lambda grad, input, other: input._div_mul(other, grad),
        ),
    ),
    PointwiseSpec(
        "_trunc_divide", BINARY, {"ui": "truncated_quotient(a, b)", "f": "trunc(a / b)"},
        grads=(zero_backward, zero_backward), checks_zero_divisor=True, cost=8,
    ),
    PointwiseSpec(
        "_unravel_coordinate", "position stride size", "T(double(a) / b) - T(double(a) / (double(b) * c)) * c",
        kinds="i", cost=4,
    ),  # exact below 2**53
    PointwiseSpec(
        "floor_divide", BINARY, "floor_quotient(truncated_remainder(a, b), a, b)",
        "Return `input / other`, rounded toward negative infinity.", (zero_backward, zero_backward), "uif",
        checks_zero_divisor=True, cost=20, python_operator="floordiv",
        fast_path="fmod", fast_expression="floor_quotient(fmod_fast(a, b), a, b)"),
    PointwiseSpec(
        "remainder", BINARY, "floor_remainder(truncated_remainder(a, b), b)",
        "Return the remainder of `input / other`, with the sign of `other`.",
        (identity_backward, lambda grad, input, other: -grad * (input // other)), "uif", checks_zero_divisor=True,
        cost=20, python_operator="mod",
        fast_path="fmod", fast_expression="floor_remainder(fmod_fast(a, b), b)"),
    PointwiseSpec(
        "fmod", BINARY, "truncated_remainder(a, b)",
        "Return the remainder of `input / other`, with the sign of `input`.",
        (identity_backward, lambda grad, input, other: -grad * input._trunc_divide(other)), "uif",
        checks_zero_divisor=True, cost=20,
        fast_path="fmod", fast_expression="fmod_fast(a, b)"),
    PointwiseSpec(
        "_pow", BINARY, {"ui": "integer_power(a, b)", "fc": "pow(a, b)"},
        grads=(_pow_base_backward, _pow_exponent_backward), cost=20, uses_libm=True,
        fast_path="small_exponent", fast_expression="integer_power_fast(a, b)"),
    PointwiseSpec(
        "_square", UNARY, "a * a", kinds=NUMERIC_KINDS,
        grads=(lambda grad, input, out: grad._mul_scaled(input, 2, out=out),),
    ),
    PointwiseSpec(
        "_cube", UNARY, "a * a * a", grads=(lambda grad, input: grad._mul_scaled(input * input, 3),),
        kinds=NUMERIC_KINDS,
    ),
    PointwiseSpec(
        "_mul_scaled", "input other scale", "a * b * c", kinds="fc", scalar_count=1, grads=(
            lambda grad, other, scale: grad._mul_scaled(other, scale),
            lambda grad, input, scale: grad._mul_scaled(input, scale),
            lambda grad, input, other: grad._mul_scaled(input, other),
        ),
    ),
    PointwiseSpec(
        "neg", UNARY, "-a", "Negate each element.", (neg_backward,), NUMERIC_KINDS, python_operator="neg",
        aliases=("negative",),
        fast_path="flip_sign_bit"),
    PointwiseSpec(
        "abs", UNARY, {"u": "a", "ifc": "abs(a)"}, "Return the absolute value of each element.",
        (lambda grad, input: grad * input.sgn(),), result="real", holomorphic=False, exact_grads=True,
        python_operator="abs", aliases=("absolute",),
        fast_path="clear_sign_bit"),
    PointwiseSpec("sign", UNARY, _SIGN, "Return the sign of each element: -1, 0 or 1.", (zero_backward,)),
    PointwiseSpec(
        "_numpy_sign", UNARY, _SIGN | {"f": "a > 0 ? T(1) : a < 0 ? T(-1) : a + T(0)"}, grads=(zero_backward,),
    ),
    PointwiseSpec(
        "sgn", UNARY, {**_SIGN, "c": "a == T(0) ? T(0) : a / T(abs(a))"},
        "Return `input / abs(input)`, or 0 where `input` is 0.", (
            lambda grad, input, result:
                zero_backward(grad) if not input.is_complex()
                else (1j * result * (grad * result.conj()).imag / input.abs()).masked_fill(input == 0, 0),
        ), holomorphic=False, exact_grads=True,
    ),
    PointwiseSpec("_conj", UNARY, "conj(a)", grads=(lambda grad: grad.conj(),), kinds="c", holomorphic=False),
    PointwiseSpec(
        "_lerp", "input end weight", "abs(c) < 0.5f ? multiply_add(c, b - a, a) : multiply_add(c - T(1), b - a, b)",
        kinds="fc", scalar_count=1, grads=(
            lambda grad, weight: grad * (1 - weight),
            lambda grad, weight: grad * weight,
            lambda grad, input, end: grad * (end - input),
        ),
    ),
    PointwiseSpec("_subtract_products", "input b c d", "a * b - c * d", kinds=NUMERIC_KINDS),
    PointwiseSpec(
        "_addcmul", "input tensor1 tensor2 value", "a + d * b * c", kinds=NUMERIC_KINDS, scalar_count=1, grads=(
            identity_backward,
            lambda grad, tensor2, value: grad._mul_scaled(tensor2, value),
            lambda grad, tensor1, value: grad._mul_scaled(tensor1, value),
        ),
    ),
    PointwiseSpec(
        "_addcdiv", "input tensor1 tensor2 value", "a + d * b / c", kinds="fc", cost=2, scalar_count=1, grads=(
            identity_backward,
            lambda grad, tensor2, value: grad * value / tensor2,
            lambda grad, tensor1, tensor2, value: (grad * value)._div_backward(tensor1, tensor2),
        ),
    ),
)

SELECTION = tuple(spec._replace(exact_grads=True) for spec in (
    PointwiseSpec(
        "maximum", BINARY, "max_propagate_nan(a, b)",
        "Return the element-wise maximum of `input` and `other`. NaN propagates.", (
            lambda grad, input, other: _maximum_backward(grad, input, other),
            lambda grad, input, other: _maximum_backward(grad, other, input),
        ), REAL_KINDS,
    ),
    PointwiseSpec(
        "minimum", BINARY, "min_propagate_nan(a, b)",
        "Return the element-wise minimum of `input` and `other`. NaN propagates.", (
            lambda grad, input, other: _maximum_backward(grad, other, input),
            lambda grad, input, other: _maximum_backward(grad, input, other),
        ), REAL_KINDS,
    ),
    _make_fmax_fmin_spec("fmax", "|", operator.ge, "maximum"),
    _make_fmax_fmin_spec("fmin", "&", operator.le, "minimum"),
    PointwiseSpec(
        "_heaviside", "input values", "a == T(0) ? b : T(a > T(0))",
        grads=(raise_not_differentiable, raise_not_differentiable), kinds=REAL_KINDS,
    ),
    PointwiseSpec(
        "_numpy_heaviside", "input values", "a == 0 ? b : a != a ? a : a > 0 ? T(1) : T(0)",
        grads=(raise_not_differentiable, raise_not_differentiable), kinds="f",
    ),
    PointwiseSpec(
        "_nan_to_num", "input nan posinf neginf", "a != a ? b : !is_infinite(a) ? a : a > 0 ? c : d", kinds="f",
        grads=(lambda grad, input: grad.where(input.isfinite(), 0),), scalar_count=3,
    ),
    PointwiseSpec(
        "_clamp_min", "input min", "max_propagate_nan(a, b)", kinds=REAL_KINDS, scalar_count=1, grads=(
            lambda grad, input, min: grad.where(input >= min, 0),
            lambda grad, input, min: grad.where(input < min, 0),
        ),
    ),
    PointwiseSpec(
        "_clamp_max", "input max", "min_propagate_nan(a, b)", kinds=REAL_KINDS, scalar_count=1, grads=(
            lambda grad, input, max: grad.where(input <= max, 0),
            lambda grad, input, max: grad.where(input > max, 0),
        ),
    ),
    PointwiseSpec(
        "_clamp", "input min max", CLAMP_EXPRESSION, kinds="uif", scalar_count=2, grads=(
            lambda grad, input, min, max: grad.where((input >= min) & (input <= max), 0),
            lambda grad, input, min, max: grad.where((input < min) & (min < max), 0),
            lambda grad, input, min, max: grad.where((input > max) | (max < min), 0),
        ),
    ),
    PointwiseSpec(
        "relu", UNARY, "a < T(0) ? T(0) : a", "Return `max(input, 0)`, element-wise.",
        (lambda grad, result, out: grad._relu_backward(result, out=out),), "uif",
    ),
    PointwiseSpec(
        "_relu_backward", BINARY, "b <= T(0) ? T(0) : a", kinds="f",
        grads=(lambda grad, other: grad._relu_backward(other), zero_backward),
    ),
    PointwiseSpec(
        "_where", "input condition other", {"b": "(b & a) | (!b & c)", NUMERIC_KINDS: "b ? a : c"}, grads=(
            lambda grad, condition: grad.where(condition, 0),
            None,
            lambda grad, condition: grad.masked_fill(condition, 0),
        ), holomorphic=False,
    ),
))

PREDICATES = (
    _make_comparison_spec("eq", "==", kinds="buifc"),
    _make_comparison_spec("ne", "!=", "not_equal", kinds="buifc"),
    _make_comparison_spec("lt", "<", "less"),
    _make_comparison_spec("le", "<=", "less_equal"),
    _make_comparison_spec("gt", ">", "greater"),
    _make_comparison_spec("ge", ">=", "greater_equal"),
    PointwiseSpec(
        "_isclose", "input other rtol atol", {
            "f": "(a == b) | (!is_infinite(a - b) & (abs(a - b) <= d + c * abs(b)))",
            "c": "(a == b) | (!is_infinite(abs(a - b)) & (abs(a - b) <= d.re + c.re * abs(b)))",
        }, result="bool", cost=2,
    ),
    # Identifies the elements that equal an extremum, which is NaN if any element is.
    PointwiseSpec("_eq_or_nan", "input extreme", "(a == b) | (a != a)", kinds=REAL_KINDS, result="bool"),
    PointwiseSpec(
        "isnan", UNARY, {INTEGRAL_KINDS: "false", "fc": "a != a"}, "Test each element for NaN.", result="bool",
    ),
    PointwiseSpec(
        "isinf", UNARY, {INTEGRAL_KINDS: "false", "fc": "is_infinite(a)"},
        "Test each element for positive or negative infinity.", result="bool",
    ),
    PointwiseSpec(
        "isfinite", UNARY, {INTEGRAL_KINDS: "true", "fc": "a - a == T(0)"},
        "Test whether each element is neither NaN nor infinite.", result="bool",
    ),
    PointwiseSpec(
        "isposinf", UNARY, {INTEGRAL_KINDS: "false", "f": "a == INFINITY"}, "Test each element for positive infinity.",
        result="bool",
    ),
    PointwiseSpec(
        "isneginf", UNARY, {INTEGRAL_KINDS: "false", "f": "a == -INFINITY"},
        "Test each element for negative infinity.", result="bool",
    ),
    PointwiseSpec(
        "isreal", UNARY, {REAL_KINDS: "true", "c": "a.im == 0"},
        "Test whether the imaginary part of each element is 0.", result="bool",
    ),
    PointwiseSpec(
        "signbit", UNARY, {"bu": "false", "i": "a < T(0)", "f": "std::copysign(T(1), a) < 0"},
        "Test whether the sign bit of each element is set, as in -0.0.", result="bool",
    ),
    _make_logical_spec("and", BINARY, "a & b"),
    _make_logical_spec("or", BINARY, "a | b"),
    _make_logical_spec("xor", BINARY, "a != b"),
    _make_logical_spec("not", UNARY, "!a"),
    _make_bitwise_spec("and", "a & b"),
    _make_bitwise_spec("or", "a | b"),
    _make_bitwise_spec("xor", "a ^ b"),
    PointwiseSpec(
        "bitwise_not", UNARY, {"b": "!a", "ui": "~a"}, "Return the bitwise NOT of each element.",
        python_operator="invert",
    ),
    PointwiseSpec(
        "bitwise_left_shift", BINARY, "shift_left(a, b)", "Return `input << other`, element-wise.", kinds="ui",
        python_operator="lshift",
    ),
    PointwiseSpec(
        "bitwise_right_shift", BINARY, "shift_right(a, b)", "Return `input >> other`, element-wise.", kinds="ui",
        python_operator="rshift",
    ),
)
# fmt: on

POINTWISE = ARITHMETIC + MATH_SPECS + SELECTION + PREDICATES + NN_SPECS + SPECIAL_SPECS
