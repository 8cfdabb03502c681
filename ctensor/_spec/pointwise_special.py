"""The specs of the special functions in special_math.h. Modules that load on first use publish them as operators."""

import math
from collections.abc import Callable
from typing import Any

from .pointwise_spec import BINARY, UNARY, PointwiseSpec, raise_not_differentiable


def _make_special_spec(
    name: str, operands: str, expression: str, *grads: Callable[..., Any], cost: int = 15, **fields: Any
) -> PointwiseSpec:
    """Return a spec whose loop vectorizes if `cost` is below 100."""
    return PointwiseSpec(name, operands, expression, "", grads, "f", "float", cost=cost, uses_libm=cost < 100, **fields)


def _compute_i1_derivative(input: Any, order_0: Any, order_1: Any) -> Any:
    """Return I0 - I1 / input from those functions' values, which may be scaled alike."""
    is_small = input.abs() < (1e-10 if input.itemsize == 8 else 1e-5)
    quotient = order_1.masked_fill(order_1.isinf(), 0) / input.masked_fill(is_small, 1)  # inf - inf would be NaN
    return (order_0 / 2).where(is_small, order_0 - quotient)


def _erfcx_backward(grad: Any, input: Any, result: Any) -> Any:
    """Use the asymptotic series for large inputs, where 2 * input * result - 2 / sqrt(pi) cancels."""
    is_large = input > (100 if input.itemsize == 8 else 10)
    inverse_square = 0.5 / input.where(is_large, 1).square()
    series = -inverse_square * (1 - 3 * inverse_square * (1 - 5 * inverse_square * (1 - 7 * inverse_square)))
    closed_form = math.sqrt(math.pi) * input.masked_fill(is_large, 0) * result - 1
    return grad._mul_scaled(series.where(is_large, closed_form), 2 / math.sqrt(math.pi))


def _compute_gamma_density(concentration: Any, value: Any) -> Any:
    return ((concentration - 1).xlogy(value) - value - concentration.lgamma()).exp()


# The fields of `frexp`. A tiny value is scaled first, so that it is a normal double.
_IS_TINY = "abs(a) < T(1e-30)"
_DOUBLE_BITS = f"bit_cast<uint64_t>(double(a) * ({_IS_TINY} ? 0x1p64 : 1.0))"
_HAS_EXPONENT = "(a != 0) & (abs(a) < T(INFINITY))"
_EXPONENT = f"T(int32_t({_DOUBLE_BITS} >> 52 & 0x7FF) - ({_IS_TINY} ? 1022 + 64 : 1022))"
_MANTISSA = f"T(bit_cast<double>(({_DOUBLE_BITS} & ~(uint64_t(0x7FF) << 52)) | uint64_t(1022) << 52))"

# fmt: off
SPECIAL_SPECS = (
    _make_special_spec("_i0", UNARY, "special::bessel_i<0, false>(a)", lambda grad, input: grad * input._i1()),
    _make_special_spec(
        "_i0e", UNARY, "special::bessel_i<0, true>(a)",
        lambda grad, input, result: grad * (input._i1e() - input.sign() * result),
    ),
    _make_special_spec(
        "_i1", UNARY, "special::bessel_i<1, false>(a)",
        lambda grad, input, result: grad * _compute_i1_derivative(input, input._i0(), result),
    ),
    _make_special_spec(
        "_i1e", UNARY, "special::bessel_i<1, true>(a)",
        lambda grad, input, result:
            grad * (_compute_i1_derivative(input, input._i0e(), result) - input.sign() * result),
    ),
    _make_special_spec("_erfcx", UNARY, "special::erfcx(a)", _erfcx_backward),
    _make_special_spec(
        "_erfinv", UNARY, "special::erfinv(a, (T(1) - a) * (T(1) + a))",
        lambda grad, result: grad._mul_scaled(result.square().exp(), math.sqrt(math.pi) / 2),
    ),
    _make_special_spec(
        "_ndtri", UNARY, "special::erfinv(T(2) * a - T(1), T(4) * a * (T(1) - a)) * T(2 * special::SQRT_HALF)",
        lambda grad, result: grad._mul_scaled((result.square() / 2).exp(), math.sqrt(math.tau)),
    ),
    _make_special_spec(
        "_log_ndtr", UNARY, "special::log_ndtr(a)", lambda grad, input: grad * input._log_ndtr_derivative(),
        frozen="input",
    ),
    _make_special_spec(
        "_log_ndtr_derivative", UNARY, "T(0.797884560802865356) / special::erfcx(a * T(-special::SQRT_HALF))",
        lambda grad, input, result: -grad * result * (input + result),
    ),
    _make_special_spec(
        "_xlog1py", BINARY, "a * log1p((a == 0) & (b == b) ? T(0) : b)",
        lambda grad, input, other: grad._xlog1py(other).masked_fill((input == 0) & (other <= -1), 0),
        lambda grad, input, other: input._div_mul((1 + other).masked_fill((input == 0) & (other == -1), 1), grad),
        cost=6,
    ),
    _make_special_spec(
        "_igamma", BINARY, "special::compute_incomplete_gamma<T>(a, b, false)",
        raise_not_differentiable, lambda grad, input, other: grad * _compute_gamma_density(input, other), cost=200,
    ),
    _make_special_spec(
        "_igammac", BINARY, "special::compute_incomplete_gamma<T>(a, b, true)",
        raise_not_differentiable, lambda grad, input, other: -grad * _compute_gamma_density(input, other), cost=200,
    ),
    _make_special_spec(
        "_gamma_sample_derivative", "concentration sample",
        "special::compute_gamma_sample_derivative<T>(a, b)", *[raise_not_differentiable] * 2, cost=200,
        fast_path="nan_fallback", fast_expression="special::try_gamma_sample_derivative(a, b)",
    ),
    _make_special_spec(
        "_beta_sample_derivative", "sample concentration total",
        "special::compute_beta_sample_derivative<T>(a, b, c)", *[raise_not_differentiable] * 3, cost=300,
        fast_path="nan_fallback", fast_expression="special::try_beta_sample_derivative(a, b, c)",
    ),
    PointwiseSpec("_exponent", UNARY, f"{_HAS_EXPONENT} ? {_EXPONENT} : T(0)", kinds="f", cost=4),
    PointwiseSpec(
        "_mantissa", UNARY, f"{_HAS_EXPONENT} ? {_MANTISSA} : a", kinds="f", cost=4,
        grads=(lambda grad, input: grad.ldexp(-input.detach()._exponent().int()),),
    ),
    _make_special_spec(
        "_logaddexp2", BINARY,
        f"max_propagate_nan(a, b) + log1p(exp2(a == b ? T(0) : -abs(a - b))) * T({1 / math.log(2)})",
        lambda grad, input, other: grad * ((input - other) * math.log(2)).sigmoid(),
        lambda grad, input, other: grad * ((other - input) * math.log(2)).sigmoid(), cost=12,
    ),
)
# fmt: on
