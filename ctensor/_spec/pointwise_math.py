"""Pointwise operators for elementary functions, such as exponentials, logarithms and trigonometry."""

import math
from collections.abc import Callable
from typing import Any

from .pointwise_spec import (
    BINARY,
    FLOAT32_ON_CUDA,
    UNARY,
    PointwiseSpec,
    identity_backward,
    zero_backward,
)


def _make_math_spec(
    name: str, doc: str, grad: Callable[..., Any], expression: str | dict[str, str] = "", **fields: Any
) -> PointwiseSpec:
    options: dict[str, Any] = {"kinds": "fc", "cost": 6, "uses_libm": True} | fields
    return PointwiseSpec(name, UNARY, expression or f"{name}(a)", doc, (grad,), promotion="float", **options)


def _make_rounding_spec(name: str, function: str, doc: str = "", **fields: Any) -> PointwiseSpec:
    return PointwiseSpec(name, UNARY, {"ui": "a", "f": f"{function}(a)"}, doc, (zero_backward,), **fields)


def _sinc_backward(grad: Any, input: Any) -> Any:
    """Use the Taylor series near zero, where the closed form suffers from cancellation."""
    is_small = input.abs() < (3e-3 if input.real.itemsize == 8 else 0.1)
    angle, divisor = input.where(is_small, 0) * math.pi, input.masked_fill(is_small, 1)
    square = angle * angle
    series = angle._mul_scaled(square * (1 / 30 - square / 840) - 1 / 3, math.pi)
    reduced = divisor if divisor.is_complex() else divisor.fmod(2)  # pi * input would lose the phase of a large input
    return grad * series.where(is_small, ((reduced * math.pi).cos() - divisor.sinc()) / divisor)


def _asinh_backward(grad: Any, input: Any) -> Any:
    return grad * (input * input + 1).rsqrt() if input.is_complex() else grad / input.hypot(1)


def _acosh_backward(grad: Any, input: Any) -> Any:
    """Return grad / sqrt(input ** 2 - 1), with the square factored so that it cannot overflow."""
    input = input if input.is_complex() else input.abs()
    return (input + 1).rsqrt()._mul_scaled((input - 1).rsqrt(), grad)


# a / (a * a + b * b), scaled by a power of two that keeps the squares from overflowing and underflowing.
_DIV_SQUARED_NORM = "a == 0 ? a : a * {s} / (a * {s} * (a * {s}) + b * {s} * (b * {s})) * {s}".format(
    s="(abs(a) + abs(b) > T(sizeof(T) == 4 ? 0x1p40 : 0x1p300) ? T(sizeof(T) == 4 ? 0x1p-80 : 0x1p-600)"
    " : abs(a) + abs(b) < T(sizeof(T) == 4 ? 0x1p-40 : 0x1p-300) ? T(sizeof(T) == 4 ? 0x1p80 : 0x1p600) : T(1))"
)
# fmt: off
MATH_SPECS = (
    _make_math_spec(
        "reciprocal", "Return `1 / input`, element-wise.", lambda grad, result: -grad * result * result, "T(1) / a",
        cost=2, uses_libm=False, autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "sqrt", "Return the square root of each element.", lambda grad, result: grad / (2 * result), cost=2,
        uses_libm=False,
    ),
    _make_math_spec(
        "rsqrt", "Return `1 / sqrt(input)`, element-wise.",
        lambda grad, result: grad._mul_scaled(result._cube(), -0.5), "T(1) / sqrt(a)", cost=3, uses_libm=False,
        autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "exp", "Return `e ** input`, element-wise.", lambda grad, result, out: grad.mul(result, out=out), cost=4,
        autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "exp2", "Return `2 ** input`, element-wise.", lambda grad, result: grad._mul_scaled(result, math.log(2)),
    ),
    _make_math_spec(
        "expm1", "Return `exp(input) - 1`, accurate near zero.", lambda grad, result: grad * (result + 1),
        autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "log", "Return the natural logarithm of each element.",
        lambda grad, input, out: grad.true_divide(input, out=out), autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "log2", "Return the base-2 logarithm of each element.", lambda grad, input: grad / (input * math.log(2)),
        autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "log10", "Return the base-10 logarithm of each element.", lambda grad, input: grad / (input * math.log(10)),
        autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "log1p", "Return `log(1 + input)`, accurate near zero.", lambda grad, input: grad / (input + 1),
        autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "sin", "Return the sine of each element.", lambda grad, input, out: grad._sin_backward(input, out=out),
    ),
    _make_math_spec(
        "cos", "Return the cosine of each element.", lambda grad, input, out: grad._cos_backward(input, out=out),
    ),
    PointwiseSpec(
        "_sin_backward", "grad_output input", "a * cos(b)", kinds="fc", cost=6, uses_libm=True, grads=(
            lambda grad, input: grad._sin_backward(input),
            lambda grad, grad_output, input: (grad * grad_output)._cos_backward(input),
        ),
    ),
    PointwiseSpec(
        "_cos_backward", "grad_output input", "-a * sin(b)", kinds="fc", cost=6, uses_libm=True, grads=(
            lambda grad, input: grad._cos_backward(input),
            lambda grad, grad_output, input: (-grad * grad_output)._sin_backward(input),
        ),
    ),
    _make_math_spec(
        "tan", "Return the tangent of each element.", lambda grad, result: grad * (1 + result * result),
        autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "asin", "Return the inverse sine of each element.", lambda grad, input: grad * (1 - input * input).rsqrt(),
        aliases=("arcsin",), autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "acos", "Return the inverse cosine of each element.", lambda grad, input: -grad * (1 - input * input).rsqrt(),
        aliases=("arccos",), autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "atan", "Return the inverse tangent of each element.", lambda grad, input: grad / (1 + input * input),
        aliases=("arctan",),
    ),
    _make_math_spec(
        "sinh", "Return the hyperbolic sine of each element.", lambda grad, input: grad * input.cosh(),
        autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "cosh", "Return the hyperbolic cosine of each element.", lambda grad, input: grad * input.sinh(),
        autocast=FLOAT32_ON_CUDA,
    ),
    _make_math_spec(
        "tanh", "Return the hyperbolic tangent of each element.",
        lambda grad, result, out: grad._tanh_backward(result, out=out),
    ),
    _make_math_spec(
        "asinh", "Return the inverse hyperbolic sine of each element.", _asinh_backward, aliases=("arcsinh",),
    ),
    _make_math_spec(
        "acosh", "Return the inverse hyperbolic cosine of each element.", _acosh_backward, aliases=("arccosh",),
    ),
    _make_math_spec(
        "atanh", "Return the inverse hyperbolic tangent of each element.",
        lambda grad, input: grad / (1 - input * input), aliases=("arctanh",),
    ),
    _make_math_spec(
        "erf", "Return the error function of each element.",
        lambda grad, input: grad._mul_scaled((-input * input).exp(), 2 / math.sqrt(math.pi)), kinds="f",
    ),
    _make_math_spec(
        "erfc", "Return `1 - erf(input)`, accurate for large `input`.",
        lambda grad, input: grad._mul_scaled((-input * input).exp(), -2 / math.sqrt(math.pi)), kinds="f",
    ),
    _make_math_spec(
        "sigmoid", "Return the logistic function `1 / (1 + exp(-input))`.",
        lambda grad, result, out: grad._sigmoid_backward(result, out=out),
        # exp(-a) alone overflows while the result is still a subnormal number.
        {"f": "(a < 0 ? exp(-abs(a)) : T(1)) / (T(1) + exp(-abs(a)))", "c": "T(1) / (T(1) + exp(-a))"},
    ),
    PointwiseSpec(
        "atan2", BINARY, "atan2(a, b)", "Return the angle of the point (x=`other`, y=`input`), in radians.", (
            lambda grad, input, other: grad * other._div_squared_norm(input),
            lambda grad, input, other: grad._mul_scaled(input._div_squared_norm(other), -1),
        ), "f", "float", cost=10, uses_libm=True, aliases=("arctan2",), autocast={"cuda": "promote"},
    ),
    PointwiseSpec(
        "_div_squared_norm", BINARY, _DIV_SQUARED_NORM, kinds="f", cost=3, grads=(
            lambda grad, input, other:
                grad * (other._div_squared_norm(input) ** 2 - input._div_squared_norm(other) ** 2),
            lambda grad, input, other: -2 * grad * input._div_squared_norm(other) * other._div_squared_norm(input),
        ),
    ),
    PointwiseSpec(
        "_tanh_backward", BINARY, "a * (T(1) - b * b)", kinds="fc",
        grads=(lambda grad, other: grad._tanh_backward(other), lambda grad, input, other: -2 * grad * input * other),
    ),
    PointwiseSpec(
        "_sigmoid_backward", BINARY, "a * (T(1) - b) * b", kinds="fc", grads=(
            lambda grad, other: grad._sigmoid_backward(other),
            lambda grad, input, other: grad * input * (1 - 2 * other),
        ),
    ),
    PointwiseSpec(
        "hypot", BINARY, "scaled_hypot(a, b)",
        "Return `sqrt(input ** 2 + other ** 2)`, without intermediate overflow.", (
            lambda grad, input, result: input._div_mul(result, grad),
            lambda grad, other, result: other._div_mul(result, grad),
        ), "f", cost=4,
    ),
    PointwiseSpec(
        "logaddexp", BINARY, "log_add_exp(a, b)",
        "Return `log(exp(input) + exp(other))`, without intermediate overflow.", (
            lambda grad, input, other: grad * (input - other).sigmoid(),
            lambda grad, input, other: grad * (other - input).sigmoid(),
        ), "fc", cost=12, uses_libm=True,
    ),
    PointwiseSpec(
        "xlogy", BINARY, "xlogy(a, b)", "Return `input * log(other)`, or 0 where `input` is 0.", (
            lambda grad, input, other: grad.xlogy(other).masked_fill((input == 0) & (other <= 0), 0),
            lambda grad, input, other: grad * input / other,
        ), "f", "float", cost=6, uses_libm=True,
    ),
    _make_math_spec(
        "_logit", "", lambda grad, input, out: grad._logit_backward(input, out=out), "log(a / (T(1) - a))", kinds="f",
    ),
    PointwiseSpec(
        "_logit_backward", BINARY, "(b >= 0) & (b <= 1) ? a / (b * (T(1) - b)) : T(INFINITY - INFINITY)", kinds="f",
        cost=2, grads=(
            lambda grad, other: grad._logit_backward(other),
            lambda grad, other, result: (grad * result * (2 * other - 1))._logit_backward(other),
        ),
    ),
    _make_math_spec(
        "sinc", "Return `sin(pi * input) / (pi * input)`, or 1 where `input` is 0.", _sinc_backward, "sinc(a)",
    ),
    _make_math_spec(
        "lgamma", "Return `log(abs(gamma(input)))`, element-wise.", lambda grad, input: grad * input.digamma(),
        "log_gamma(a)", kinds="f", cost=30,
    ),
    _make_math_spec(
        "digamma", "Return the derivative of `lgamma` at each element.",
        lambda grad, input: grad * input._polygamma(1), kinds="f", cost=30,
    ),
    PointwiseSpec(
        "_polygamma", "input order", "T(polygamma(a, (b > 1) & (b < 171) ? b : 1))", kinds="f", cost=200,
        grads=(lambda grad, input, order: grad * input._polygamma(order + 1),),
    ),
    _make_math_spec(
        "deg2rad", "Convert angles from degrees to radians.", lambda grad: grad.deg2rad(), "a * T(M_PI / 180)",
        kinds="f", cost=1, uses_libm=False,
    ),
    _make_math_spec(
        "rad2deg", "Convert angles from radians to degrees.", lambda grad: grad.rad2deg(), "a * T(180 / M_PI)",
        kinds="f", cost=1, uses_libm=False,
    ),
    PointwiseSpec(
        "angle", UNARY, {"f": "a < 0 ? T(M_PI) : a == a ? T(0) : a", "c": "atan2(a.im, a.re)"},
        "Return the complex argument of each element, in radians.", (
            lambda grad, input:
                zero_backward(grad) if not input.is_complex()
                else (1j * grad / input.conj()).masked_fill(input == 0, 0),
        ), promotion="float", result="real", holomorphic=False, cost=2,
    ),
    PointwiseSpec(
        "_numpy_angle", UNARY, "a != a ? a : std::copysign(T(1), a) < 0 ? T(M_PI) : T(0)", kinds="f",
        grads=(zero_backward,),
    ),
    PointwiseSpec(
        "copysign", BINARY, "std::copysign(a, b)", "Return the magnitude of `input` with the sign of `other`.",
        (lambda grad, input, result: grad * (input.sign() * result.sign()), zero_backward), "f", "float",
    ),
    PointwiseSpec("_next_bits", "input other infinity", "next_after(a, b, c)", kinds="i", cost=2),
    PointwiseSpec("gcd", BINARY, "gcd(a, b)", "Return the element-wise greatest common divisor.", kinds="ui", cost=20,
                  fast_path="gcd", fast_expression="c"),
    PointwiseSpec(
        "lcm", BINARY, "lcm(a, b, gcd(a, b))", "Return the element-wise least common multiple.", kinds="ui", cost=20,
        fast_path="gcd", fast_expression="lcm(a, b, c)"),
    _make_rounding_spec("floor", "floor", "Round each element toward negative infinity."),
    _make_rounding_spec("ceil", "ceil", "Round each element toward positive infinity."),
    _make_rounding_spec("trunc", "trunc", "Round each element toward zero.", aliases=("fix",)),
    _make_rounding_spec("_round", "rint"),
    PointwiseSpec("frac", UNARY, "a - trunc(a)", "Return the fractional part, `input - trunc(input)`.",
                  (identity_backward,), "f"),
)
# fmt: on
