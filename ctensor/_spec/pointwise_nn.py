"""Private pointwise operators for `nn`: activations, losses and masks."""

import math
import operator
from collections.abc import Callable
from typing import Any

from .pointwise_spec import (
    BINARY,
    CLAMP_EXPRESSION,
    UNARY,
    PointwiseSpec,
    identity_backward,
    zero_backward,
)


def _make_activation_specs(
    name: str,
    operands: str,
    forward_expression: str,
    backward_expression: str,
    double_backward: Callable[..., Any],
    **fields: Any,
) -> Any:
    """Return the specs of an activation f(a) and of its backward, a * f'(b). Parameters follow in both.

    `double_backward(grad, grad_output, input, ...)` returns the second derivative times both gradients.
    """
    backward = operator.attrgetter(f"{name}_backward")

    def formula(grad: Any, *arguments: Any) -> Any:
        *saved, out = arguments
        return backward(grad)(*saved, out=out)

    formula.parameter_names = ["grad", *operands.split(), "out"]  # type: ignore[attr-defined]
    return (
        PointwiseSpec(name, operands, forward_expression, grads=(formula,), kinds="f", in_place=True, **fields),
        PointwiseSpec(
            f"{name}_backward",
            f"grad_output {operands}",
            backward_expression,
            grads=(formula, double_backward),
            kinds="f",
            **fields,
        ),
    )


def _make_huber_specs(name: str, divides_by_delta: bool) -> tuple[PointwiseSpec, PointwiseSpec]:
    """Return the specs of the Huber loss, optionally divided by `delta`, and of its gradient for `input`."""
    backward = operator.attrgetter(f"{name}_backward")
    clamp = "(abs({0} - {1}) > {2} ? {2} : abs({0} - {1}))"
    slope = f"({clamp} / {{2}})" if divides_by_delta else clamp  # dividing first keeps the product in range

    def input_backward(grad: Any, input: Any, target: Any, delta: Any, out: Any) -> Any:
        return backward(grad)(input, target, delta, out=out)

    def target_backward(grad: Any, input: Any, target: Any, delta: Any, out: Any) -> Any:
        return backward(grad)(target, input, delta, out=out)

    def double_backward(grad: Any, grad_output: Any, input: Any, target: Any, delta: Any) -> Any:
        return (grad * grad_output / (delta if divides_by_delta else 1))._hardtanh_backward(
            input - target, -delta, delta
        )

    def target_double_backward(grad: Any, grad_output: Any, input: Any, target: Any, delta: Any) -> Any:
        return -double_backward(grad, grad_output, input, target, delta)

    loss = f"{slope.format(*'abc')} * multiply_add(T(-0.5), {clamp.format(*'abc')}, abs(a - b))"
    return (
        PointwiseSpec(name, "input target delta", loss, grads=(input_backward, target_backward), kinds="f", cost=3),
        PointwiseSpec(
            f"{name}_backward",
            "grad_output input target delta",
            f"a * std::copysign({slope.format(*'bcd')}, b - c)",
            grads=(input_backward, double_backward, target_double_backward),
            kinds="f",
            cost=3,
        ),
    )


# GELU's tanh approximation is x * sigmoid(x * (_LINEAR + _CUBIC * x * x)).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_NORMAL_PDF_SCALE = 1 / math.sqrt(2 * math.pi)
_GELU_SATURATION = 100  # beyond this magnitude the derivative is exactly 0 or 1, and powers of x must not overflow


def _compute_gated_second_derivative(x: Any, gate: Any, gate_derivative: Any, gate_second_derivative: Any) -> Any:
    """Return the second derivative of x * sigmoid(gate), from the first two derivatives of `gate`."""
    sigmoid = gate.sigmoid()
    return (
        sigmoid
        * (1 - sigmoid)
        * (2 * gate_derivative + x * ((1 - 2 * sigmoid) * gate_derivative * gate_derivative + gate_second_derivative))
    )


def _gelu_double_backward(grad: Any, grad_output: Any, input: Any) -> Any:
    square = input.clamp(-_GELU_SATURATION, _GELU_SATURATION) ** 2
    return grad * grad_output * _NORMAL_PDF_SCALE * (2 - square) * (square / -2).exp()


def _gelu_tanh_double_backward(grad: Any, grad_output: Any, input: Any) -> Any:
    input = input.clamp(-_GELU_SATURATION, _GELU_SATURATION)
    cubic = _CUBIC * input * input
    return (
        grad
        * grad_output
        * _compute_gated_second_derivative(input, input * (_LINEAR + cubic), _LINEAR + 3 * cubic, 6 * _CUBIC * input)
    )


def _softplus_double_backward(grad: Any, grad_output: Any, input: Any, scale: Any, limit: Any) -> Any:
    return (
        (grad * grad_output * scale)._sigmoid_backward((input * scale).sigmoid()).masked_fill(input * scale > limit, 0)
    )


def _hardtanh_backward(grad: Any, input: Any, min: Any, max: Any, out: Any) -> Any:
    return grad._hardtanh_backward(input, min, max, out=out)


def _mish_double_backward(grad: Any, grad_output: Any, input: Any) -> Any:
    input = input.clamp(max=_MISH_SATURATION)
    sigmoid, gate = input.sigmoid(), input._softplus(1, _MISH_SATURATION).tanh()
    return grad * grad_output * (1 - gate * gate) * sigmoid * (2 + input * (1 - sigmoid - 2 * gate * sigmoid))


# With e = exp(x) and n = e * (e + 2), mish's gate tanh(softplus(x)) is n / (n + 2).
_MISH_SATURATION = 21  # above this the gate rounds to 1, and (n + 2) ** 2 must not overflow
_MISH = "a * ({n} / ({n} + T(2)))"
_MISH_BACKWARD = "a * (({n} * ({n} + T(2)) + T(4) * {x} * {e} * ({e} + T(1))) / (({n} + T(2)) * ({n} + T(2))))"


def _expand_mish_expression(template: str, operand: str) -> str:
    x = f"min_propagate_nan({operand}, T({_MISH_SATURATION}))"
    return template.format(x=x, e=f"exp({x})", n=f"(exp({x}) * (exp({x}) + T(2)))")


# Constant bounds would make GCC duplicate the rest of the loop for each of them.
_HARDSIGMOID = "((std::copysign(abs(a) > T(3) ? T(3) : abs(a), a) + T(3)) * T(1.0 / 6))"

# Binary cross-entropy of sigmoid(x), and its gradient. Both are written in exp(-|x|), so that a confident
# prediction of either sign causes no cancellation.
_LOGIT_LOSS = (
    "((a < 0 ? b * c : T(1) - b) == 0 ? T(0) : (a < 0 ? b * c : T(1) - b) * abs(a))"
    " + (T(1) - b + b * c) * log1p(exp(-abs(a)))"
)
_LOGIT_LOSS_BACKWARD = (
    "a * (((T(1) - c) * (b < 0 ? exp(-abs(b)) : T(1)) - c * d * (b < 0 ? T(1) : exp(-abs(b)))) / (T(1) + exp(-abs(b))))"
)

# fmt: off
NN_SPECS = (
    PointwiseSpec(
        "_leaky_relu", "input scale", "a > 0 ? a : a * b", kinds="f", in_place=True, scalar_count=1, grads=(
            lambda grad, input, scale, out: grad._leaky_relu_backward(input, scale, out=out),
            lambda grad, input: grad._mul_nonpositive(input),
        ),
    ),
    PointwiseSpec(
        "_leaky_relu_backward", "grad_output input scale", "b > 0 ? a : a * c", kinds="f", grads=(
            lambda grad, input, scale, out: grad._leaky_relu_backward(input, scale, out=out),
            zero_backward,
            lambda grad, grad_output, input: (grad * grad_output).masked_fill(input > 0, 0),
        ),
    ),
    PointwiseSpec(
        "_mul_nonpositive", BINARY, "b > 0 ? T(0) : a * b", kinds="f", cost=3, grads=(
            lambda grad, other: grad._mul_nonpositive(other),
            lambda grad, input, other: (grad * input).masked_fill(other > 0, 0),
        ),
    ),
    *_make_activation_specs(
        "_elu", "input scale positive_scale",
        "a > 0 ? c * a : b * (T(2) * tanh(T(0.5) * a) / (T(1) - tanh(T(0.5) * a)))",  # twice as fast as libm's expm1
        "a * (b > 0 ? d : c * exp(b))",
        lambda grad, grad_output, input, scale: (grad * grad_output)._elu_backward(input, scale, 0),
        cost=6, uses_libm=True,
    ),
    *_make_activation_specs(
        "_celu", "input scale", "max_propagate_nan(a, T(0)) + b * expm1(min_propagate_nan(a, T(0)) / b)",
        "b > 0 ? a : a * exp(b / c)",
        lambda grad, grad_output, input, scale:
            (grad * grad_output / scale)._celu_backward(input, scale).where(input <= 0, 0),
        cost=7, uses_libm=True,
    ),
    *_make_activation_specs(
        "_mish", UNARY, _expand_mish_expression(_MISH, "a"), _expand_mish_expression(_MISH_BACKWARD, "b"),
        _mish_double_backward, cost=6, uses_libm=True,
    ),
    *_make_activation_specs(
        "_hardsigmoid", UNARY, _HARDSIGMOID, "abs(b) < T(3) ? a * T(1.0 / 6) : T(0)", zero_backward
    ),
    *_make_activation_specs(
        "_hardswish", UNARY, f"a * {_HARDSIGMOID}",
        "b <= T(-3) ? T(0) : b >= T(3) ? a : a * multiply_add(b, T(1.0 / 3), T(0.5))",
        lambda grad, grad_output, input: (grad * grad_output / 3)._hardtanh_backward(input, -3, 3),
    ),
    # Zero the magnitudes up to `limit`, and reduce the others by `shift`.
    *_make_activation_specs(
        "_shrink", "input limit shift", "abs(a) <= b ? T(0) : a - std::copysign(c, a)", "abs(b) <= c ? T(0) : a",
        zero_backward, scalar_count=2,
    ),
    *_make_activation_specs(
        "_threshold", "input limit value", "a <= b ? c : a", "b <= c ? T(0) : a", zero_backward, scalar_count=2
    ),
    *_make_activation_specs(
        "_softsign", UNARY, "a / (T(1) + abs(a))", "a / (T(1) + abs(b)) / (T(1) + abs(b))",
        lambda grad, grad_output, input: -2 * grad * grad_output * input.sign() / (1 + input.abs()) ** 3, cost=3,
        frozen="input",
    ),
    *_make_activation_specs(
        "_tanhshrink", UNARY, "a - tanh(a)", "a * tanh(b) * tanh(b)",
        lambda grad, grad_output, input: (2 * grad * grad_output * input.tanh())._tanh_backward(input.tanh()),
        cost=6, uses_libm=True, frozen="input",
    ),
    # The gated linear unit and its gradient for the gate. `nn.functional.glu` records the derivative.
    PointwiseSpec("_glu", "input gate", "a * sigmoid(b)", kinds="f", cost=5, uses_libm=True),
    PointwiseSpec(
        "_glu_backward", "grad_output input gate", "a * b * (sigmoid(c) * (T(1) - sigmoid(c)))", kinds="f", cost=5,
        uses_libm=True,
    ),
    *_make_activation_specs(
        "_gelu", UNARY, "a * normal_cdf(a)",
        f"a * multiply_add(b * T({_NORMAL_PDF_SCALE}), gaussian(b), normal_cdf(b))", _gelu_double_backward, cost=7,
        uses_libm=True,
    ),
    *_make_activation_specs(
        "_gelu_tanh", UNARY, f"a * sigmoid(a * multiply_add(a * a, T({_CUBIC}), T({_LINEAR})))",
        f"a * silu_derivative(b * multiply_add(b * b, T({_CUBIC}), T({_LINEAR})), "
        f"abs(b) > T({_GELU_SATURATION}) ? T(0) : b * multiply_add(b * b, T({3 * _CUBIC}), T({_LINEAR})))",
        _gelu_tanh_double_backward, cost=6, uses_libm=True,
    ),
    *_make_activation_specs(
        "_silu", UNARY, "a / (T(1) + exp(-a))", "a * silu_derivative(b, b)",
        lambda grad, grad_output, input: grad * grad_output * _compute_gated_second_derivative(input, input, 1, 0),
        cost=5, uses_libm=True,
    ),
    *_make_activation_specs(
        "_log_sigmoid", UNARY, "-log_add_exp(-a, T(0))", "a * sigmoid(-b)",
        lambda grad, grad_output, input: (-grad * grad_output)._sigmoid_backward(input.sigmoid()), cost=10,
        uses_libm=True, frozen="input",
    ),
    *_make_activation_specs(
        "_softplus", "input scale limit", "a * b > c ? a : log_add_exp(a * b, T(0)) / b",
        "b * c > d ? a : a * sigmoid(b * c)", _softplus_double_backward, cost=10, uses_libm=True,
    ),
    PointwiseSpec(
        "_hardtanh", "input min max", CLAMP_EXPRESSION, kinds="uif", in_place=True, exact_grads=True, scalar_count=2,
        grads=(_hardtanh_backward,),
    ),
    PointwiseSpec(
        "_hardtanh_backward", "grad_output input min max", "(b <= c) | (b >= d) ? T(0) : a", kinds="f",
        exact_grads=True, grads=(_hardtanh_backward, zero_backward),
    ),
    *_make_huber_specs("_huber_loss", divides_by_delta=False),
    *_make_huber_specs("_smooth_l1_loss", divides_by_delta=True),
    PointwiseSpec(
        "_dropout_mask", "input condition scale", "a * (b ? c : T(0))", kinds="fc", in_place=True,
        grads=(lambda grad, condition, scale, out: grad._dropout_mask(condition, scale, out=out),),
    ),
    PointwiseSpec(
        "_bernoulli_loss", "input target",
        "(b - T(1)) * max_propagate_nan(log1p(-a), T(-100)) - b * max_propagate_nan(log(a), T(-100))", kinds="f",
        cost=12, uses_libm=True, grads=(
            lambda grad, input, target: grad * (input - target) / (input * (1 - input)).clamp_min(1e-12),
            lambda grad, input: -grad * input._logit(),
        ),
    ),
    PointwiseSpec(
        "_bernoulli_logit_loss", "input target pos_weight", _LOGIT_LOSS, kinds="f", cost=12, uses_libm=True,
        frozen="input target", grads=(
            lambda grad, input, target, pos_weight, out:
                grad._bernoulli_logit_backward(input, target, pos_weight, out=out),
            lambda grad, input, pos_weight: grad * (input._log_sigmoid()._mul_weight(1 - pos_weight) - input),
            lambda grad, input, target: -grad * target * input._log_sigmoid(),
        ),
    ),
    PointwiseSpec(
        "_bernoulli_logit_backward", "grad_output input target pos_weight", _LOGIT_LOSS_BACKWARD, kinds="f", cost=6,
        uses_libm=True, grads=(
            lambda grad, input, target, pos_weight: grad._bernoulli_logit_backward(input, target, pos_weight),
            lambda grad, grad_output, input, target, pos_weight:
                grad * grad_output * (1 - target + target * pos_weight) * input.sigmoid() * (-input).sigmoid(),
            lambda grad, grad_output, input, pos_weight:
                -grad * grad_output * (input.sigmoid() + pos_weight * (-input).sigmoid()),
            lambda grad, grad_output, input, target: -grad * grad_output * target * (-input).sigmoid(),
        ),
    ),
    # A product in which a zero weight cancels an infinity or a NaN, and a sum in which a mask of -inf does.
    PointwiseSpec(
        "_mul_weight", "input weight", "b == 0 ? T(0) : a * b", kinds="f",
        grads=(lambda grad, weight: grad._mul_weight(weight), lambda grad, input: grad * input),
    ),
    PointwiseSpec(
        "_add_mask", "input mask", "b == -INFINITY ? b : a + b", kinds="f", in_place=True,
        grads=(identity_backward, identity_backward),
    ),
    PointwiseSpec(
        "_sub_mul", "input other scale", "(a - b) * c", kinds="f", in_place=True, grads=(
            lambda grad, scale: grad * scale,
            lambda grad, scale: grad._mul_scaled(scale, -1),
            lambda grad, input, other: input._sub_mul(other, grad),
        ),
    ),
    PointwiseSpec(
        "_exp_sub", BINARY, "exp(a - b)", kinds="fc", cost=4, uses_libm=True,
        grads=(lambda grad, result: grad * result, lambda grad, result: grad._mul_scaled(result, -1)),
    ),
)
# fmt: on
