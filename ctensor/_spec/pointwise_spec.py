"""The record that defines a pointwise operator, and the constants and formulas that the tables share."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from .dtypes import DTypeSpec


class PointwiseSpec(NamedTuple):
    """The definition of one pointwise operator.

    `expression` is C++ over the operands a, b, c and d of type T, with scalar_math.h in scope. A dict
    gives one expression for each group of dtype kinds. An operand named `condition` is a bool. A spec
    whose expression is "true" or "false" does not read its operands.

    `grads` has one formula for each operand. Its parameter names select what is saved: `grad`, then
    operands or `result`, then optionally `out` (see `Derivative`). Write it for real numbers; the engine
    conjugates its input and output if `holomorphic` is true. A spec whose name starts with an underscore
    defines only a private method, for formulas and for the operators in _ops/pointwise/primitives.pyx.

    A formula that ends with `out`, or that saves nothing, must be a single operator call. Any other receives
    float16 and bfloat16 arguments as float32, and `result` is recomputed in float32, so the gradient is rounded once.
    """

    name: str
    operands: str
    expression: str | dict[str, str]
    doc: str = ""
    grads: tuple[Callable[..., Any] | None, ...] = ()
    kinds: str = "buifc"  # the allowed kinds of the promoted dtype
    # "float" promotes integers to the default dtype; "bool" converts every operand to bool.
    promotion: Literal["same", "float", "bool"] = "same"
    result: Literal["same", "bool", "real"] = "same"
    # How to handle a Python integer that the dtype cannot represent. Except with "wrap", a scalar
    # outside the range of float32 makes a floating-point operator compute in float64.
    scalar_overflow: Literal["raise", "wrap", "compare"] = "raise"
    checks_zero_divisor: bool = False  # an integer zero in b is an error
    holomorphic: bool = True
    frozen: str = ""  # the operands whose saved values ignore an assignment to `.data`; see `Derivative`
    exact_grads: bool = False  # the formulas only select or negate elements, so reduced precision needs no upcast
    cost: int = 1  # time for one element, relative to an addition
    scalar_count: int = 0  # the last operands that are often scalars or columns, which a CPU loop keeps in registers
    uses_libm: bool = False  # calls a libm function that has a SIMD variant
    python_operator: str = ""  # "add" gives __add__, __radd__ and __iadd__
    aliases: tuple[str, ...] = ()
    in_place: bool = False  # whether a private spec also has an in-place method
    autocast: dict[str, str] | None = None  # the policy of each device type, as `registry.op` describes
    # A CPU fast path. The first three evaluate `fast_expression` in a vectorized loop if all operands meet a
    # precondition; with "gcd", c is gcd(a, b). "nan_fallback" always evaluates it in float32, and then `expression`
    # where it gave NaN. The last two apply to float16 and bfloat16, and skip the conversions.
    fast_path: Literal["", "fmod", "small_exponent", "gcd", "nan_fallback", "flip_sign_bit", "clear_sign_bit"] = ""
    fast_expression: str = ""

    def get_expression(self, dtype: DTypeSpec) -> str | None:
        expressions = {self.kinds: self.expression} if isinstance(self.expression, str) else self.expression
        return next((text for kinds, text in expressions.items() if dtype.kind in kinds), None)


UNARY, BINARY = "input", "input other"
REAL_KINDS, NUMERIC_KINDS, INTEGRAL_KINDS = "buif", "uifc", "bui"
FLOAT32_ON_CUDA = {"cuda": "float32"}
# Nested calls of max_propagate_nan and min_propagate_nan compile to twice the instructions.
CLAMP_EXPRESSION = "T((c < (a < b ? b : a) ? c : (a < b ? b : a)) - (b != b ? b : T(0))) - (c != c ? c : T(0))"


def identity_backward(grad: Any) -> Any:
    return grad


def neg_backward(grad: Any, out: Any) -> Any:
    return grad.neg(out=out)


def zero_backward(grad: Any) -> Any:
    return grad.new_zeros(()).expand(grad.shape)


def raise_not_differentiable(grad: Any) -> Any:
    raise NotImplementedError("the derivative of an operator in this graph is not implemented; detach() its input")
