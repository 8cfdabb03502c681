"""Element-wise updates that run in one pass over many tensors: optimizer steps, gradient clipping and unscaling.

An expression is valid in both C++ and Python, so one rule gives the CPU kernel, the CUDA kernel and the differentiable
composition. It may use arithmetic, comparisons, `T(literal)`, `where`, `multiply_add`, `abs`, `sqrt`, `flush_denormal`,
`max_propagate_nan` and `min_propagate_nan`, and in `coefficients` also `pow` and `MIN_NORMAL`.
"""

from typing import Any, NamedTuple


class UpdateRule(NamedTuple):
    """One update. Its operands are `tensors`, then `state`, then a step count if `counts_steps`."""

    name: str
    tensors: tuple[str, ...]  # of one dtype; the first is updated, and the others are only read
    scalars: tuple[str, ...]
    statements: tuple[str, ...]  # assignments to operands, evaluated in the compute dtype T
    state: tuple[str, ...] = ()  # of the compute dtype, and updated
    coefficients: tuple[str, ...] = ()  # assignments from `scalars` and `step`, evaluated in float64 once per tensor
    conditions: tuple[str, ...] = ()  # assignments of booleans, evaluated with `coefficients`
    skip_condition: str = "false"  # leaves the operands unread and unchanged; it cannot depend on `step`
    counts_steps: bool = False
    checks_finite: bool = False  # sets a flag if the first tensor had an infinity or a NaN
    cost: int = 2  # of one element, in float32 additions


def _make_optimizer_rule(
    name: str, scalars: str, statements: tuple[str, ...], conditions: tuple[str, ...] = (), **fields: Any
) -> UpdateRule:
    """Add what every optimizer shares: `maximize`, an L2 penalty, and skipping the step if `found_inf` is nonzero."""
    return UpdateRule(
        name,
        ("param", "grad"),
        ("found_inf", "maximize", "lr", "weight_decay", *scalars.split()),
        (
            "grad = where(is_maximizing, -grad, grad)",
            "grad = where(has_penalty, multiply_add(weight_decay, param, grad), grad)",
            *statements,
        ),
        conditions=("is_maximizing = maximize != 0", "has_penalty = weight_decay != 0", *conditions),
        skip_condition="found_inf != 0",
        **fields,
    )


def _make_adaptive_rule(
    name: str,
    scalars: str,
    state: str,
    statements: tuple[str, ...],
    coefficients: tuple[str, ...] = (),
    conditions: tuple[str, ...] = (),
) -> UpdateRule:
    """Return the rule of an optimizer that keeps the tensors named in `state`, and counts its steps."""
    return _make_optimizer_rule(
        name,
        scalars,
        statements,
        conditions,
        coefficients=coefficients,
        state=tuple(state.split()),
        counts_steps=True,
        cost=8,
    )


# The running mean of the gradient, which decays by `beta1`.
_MEAN_COEFFICIENTS = ("weight1 = 1 - beta1",)
_MEAN_STATEMENT = "exp_avg = flush_denormal(multiply_add(weight1, grad, beta1 * exp_avg))"
# The running mean square decays by `beta2`. Subnormal squares are slow, so they are dropped unless `eps` is so small
# that they affect the denominator.
_SQUARE_COEFFICIENTS = (
    "weight2 = 1 - beta2",
    "min_square = MIN_NORMAL * (eps >= 1e-15)",
    "min_squared_grad = sqrt(min_square / (weight2 + (weight2 == 0)))",
)


def _average_squares(name: str) -> tuple[str, ...]:
    """Return the statements that add the square of `grad` to the running mean square `name`."""
    square = "where(abs(grad) < min_squared_grad, T(0), grad)"
    return (
        f"{name} = multiply_add(weight2 * {square}, grad, beta2 * {name})",
        f"{name} = where({name} < min_square, T(0), {name})",
    )


def _make_adam_rule(name: str, state: str, *extra_statements: str) -> UpdateRule:
    """The last tensor of `state` is the mean square that scales the update."""
    update = f"exp_avg / (sqrt({state.split()[-1]}) + scaled_eps)"
    return _make_adaptive_rule(
        name,
        "beta1 beta2 eps decoupled_decay",
        state,
        (
            _MEAN_STATEMENT,
            *_average_squares("exp_avg_sq"),
            *extra_statements,
            f"param = multiply_add(-step_size, {update}, param_scale * param)",
        ),
        (
            *_MEAN_COEFFICIENTS,
            *_SQUARE_COEFFICIENTS,
            "param_scale = 1 - lr * decoupled_decay",
            "bias_correction2_sqrt = sqrt(1 - pow(beta2, step))",
            "scaled_eps = eps * bias_correction2_sqrt",
            "step_size = lr * bias_correction2_sqrt / (1 - pow(beta1, step))",
        ),
    )


def _make_rmsprop_rule(is_centered: bool, has_momentum: bool) -> UpdateRule:
    variance = "square_avg - grad_avg * grad_avg" if is_centered else "square_avg"
    return _make_adaptive_rule(
        "rmsprop" + "_centered" * is_centered + "_momentum" * has_momentum,
        "beta2 eps momentum",
        "square_avg" + " momentum_buffer" * has_momentum + " grad_avg" * is_centered,
        (
            *_average_squares("square_avg"),
            *["grad_avg = flush_denormal(multiply_add(weight2, grad, beta2 * grad_avg))"] * is_centered,
            f"grad = grad / (sqrt({variance}) + eps)",
            *["grad = momentum_buffer = flush_denormal(multiply_add(momentum, momentum_buffer, grad))"] * has_momentum,
            "param = multiply_add(-lr, grad, param)",
        ),
        _SQUARE_COEFFICIENTS,
    )


UPDATE_RULES = (
    _make_optimizer_rule("sgd", "", ("param = multiply_add(-lr, grad, param)",)),
    _make_optimizer_rule(
        "sgd_momentum",
        "momentum dampening nesterov",
        (
            "momentum_buffer = flush_denormal(multiply_add(grad_weight, grad, momentum * momentum_buffer))",
            "grad = where(is_nesterov, multiply_add(momentum, momentum_buffer, grad), momentum_buffer)",
            "param = multiply_add(-lr, grad, param)",
        ),
        conditions=("is_nesterov = nesterov != 0",),
        coefficients=("grad_weight = 1 - dampening",),
        state=("momentum_buffer",),
        cost=4,
    ),
    _make_adam_rule("adam", "exp_avg exp_avg_sq"),
    _make_adam_rule(
        "amsgrad", "exp_avg exp_avg_sq max_exp_avg_sq", "max_exp_avg_sq = max_propagate_nan(max_exp_avg_sq, exp_avg_sq)"
    ),
    _make_adaptive_rule(
        "weighted_adam",  # NAdam and RAdam, which differ in the four weights
        "beta1 beta2 eps decoupled_decay grad_weight mean_weight root_weight offset",
        "exp_avg exp_avg_sq",
        (
            _MEAN_STATEMENT,
            *_average_squares("exp_avg_sq"),
            "grad = (grad_weight * grad + mean_weight * exp_avg) / multiply_add(root_weight, sqrt(exp_avg_sq), offset)",
            "param = multiply_add(-lr, grad, param_scale * param)",
        ),
        (*_MEAN_COEFFICIENTS, *_SQUARE_COEFFICIENTS, "param_scale = 1 - lr * decoupled_decay"),
    ),
    _make_adaptive_rule(
        "adamax",
        "beta1 beta2 eps",
        "exp_avg exp_inf",
        (
            _MEAN_STATEMENT,
            "exp_inf = max_propagate_nan(beta2 * exp_inf, abs(grad) + eps)",
            "param = multiply_add(-step_size, exp_avg / exp_inf, param)",
        ),
        (*_MEAN_COEFFICIENTS, "step_size = lr / (1 - pow(beta1, step))"),
    ),
    *(_make_rmsprop_rule(is_centered, has_momentum) for is_centered in (False, True) for has_momentum in (False, True)),
    _make_adaptive_rule(
        "adagrad",
        "lr_decay eps",
        "sum",
        ("sum = multiply_add(grad, grad, sum)", "param = multiply_add(-step_size, grad / (sqrt(sum) + eps), param)"),
        ("step_size = lr / (1 + (step - 1) * lr_decay)",),
    ),
    _make_adaptive_rule(
        "adadelta",
        "beta2 eps",
        "square_avg acc_delta",
        (
            *_average_squares("square_avg"),
            "grad = sqrt((acc_delta + eps) / (square_avg + eps)) * grad",
            *_average_squares("acc_delta"),
            "param = multiply_add(-lr, grad, param)",
        ),
        _SQUARE_COEFFICIENTS,
    ),
    _make_adaptive_rule(
        "rprop",
        "eta_minus eta_plus min_step max_step",
        "prev step_size",
        (
            "prev = grad * prev",  # negative where the gradient changed sign
            "step_size = step_size * where(prev > T(0), eta_plus, where(prev < T(0), eta_minus, T(1)))",
            "step_size = min_propagate_nan(max_propagate_nan(step_size, min_step), max_step)",
            "prev = where(prev < T(0), T(0), grad)",
            "param = where(prev > T(0), param - step_size, where(prev < T(0), param + step_size, param))",
        ),
    ),
    _make_adaptive_rule(
        "asgd",
        "lambd eta mu",
        "ax",
        (
            "param = multiply_add(-eta, grad, param_scale * param)",
            "ax = where(is_averaging, multiply_add(mu, param - ax, ax), param)",
        ),
        ("param_scale = 1 - lambd * eta",),
        ("is_averaging = mu != 1",),
    ),
    UpdateRule("count_step", ("count",), ("found_inf",), ("count = count + T(1)",), skip_condition="found_inf != 0"),
    UpdateRule(
        "clip_norm",
        ("grad",),
        ("max_norm", "total_norm"),
        ("grad = scale * grad",),
        coefficients=("scale = max_norm / (total_norm + 1e-6)",),
        skip_condition="scale >= 1",
    ),
    UpdateRule(
        "clip_value", ("grad",), ("limit",), ("grad = min_propagate_nan(max_propagate_nan(grad, -limit), limit)",)
    ),
    UpdateRule("unscale", ("grad",), ("inv_scale",), ("grad = inv_scale * grad",), checks_finite=True),
)


def generate_rule_source(rule: UpdateRule) -> str:
    """Return the C++ struct `<name>_rule<T, V>`, which applies `rule` to values of V: T itself, or a vector of T."""
    definitions = [f"{name} = scalars[{index}]" for index, name in enumerate(rule.scalars)] + [*rule.coefficients]
    names = [definition.partition(" = ")[0] for definition in definitions]
    conditions = [*rule.conditions, f"is_skipped = {rule.skip_condition}"]
    operands = [f"&{name} = values[{index}]" for index, name in enumerate(rule.tensors + rule.state)]
    return f"""
template <class T, class V = T>
struct {rule.name}_rule {{
    static constexpr double MIN_NORMAL = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
    V {", ".join(names)};
    bool {", ".join(condition.partition(" = ")[0] for condition in conditions)};
    template <class C, class A, class B> static CT_INLINE auto where(C c, A a, B b) {{ return c ? a : b; }}
    CT_INLINE void prepare(const double* scalars, double step) {{
        const double {", ".join(definitions)};
        {" ".join(f"this->{name} = T({name}) - V();" for name in names)}
        {"; ".join(conditions)};
    }}
    CT_INLINE void apply(V* values) const {{
        V {", ".join(operands)};
        {"; ".join(rule.statements)};
    }}
}};
"""
