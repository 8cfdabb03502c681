# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._typing import Number, Operand

DTYPES: Any
POINTWISE: Any

def add(input: Operand, other: Operand, *, alpha: Number = ..., out: Tensor | None = ...) -> Tensor:
    """Return `input + alpha * other`, with broadcasting and type promotion.

    Example:
        >>> ctensor.add(ctensor.tensor([1, 2]), ctensor.tensor([10, 20]), alpha=2)
        tensor([21, 42])"""

def parse_scale_factor(name: Any, value: Any, dtype: Any, truncates: Any = ...) -> Any:
    """Return the scale factor `value`, after checking that it does not raise the category of `dtype`.

    With `truncates`, a float is accepted for integer operands and truncated, as in PyTorch."""

def pow_op(input: Operand, exponent: Operand, *, out: Tensor | None = ...) -> Tensor:
    """Raise `input` to the power `exponent`, element-wise."""

def result_type(tensor: Operand, other: Operand) -> DType:
    """Return the dtype of an arithmetic operation on `tensor` and `other`."""
