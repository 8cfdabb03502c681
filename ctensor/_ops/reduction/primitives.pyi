# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor

REDUCTION_IDS: Any

def has_power_out_of_range(magnitudes: Tensor, exponent: builtins.float) -> builtins.bool:
    """Return whether some `magnitudes ** exponent` is NaN, has overflowed, or may have lost digits to underflow.

    `magnitudes` is a float32 or float64 CPU tensor."""

def read_max_magnitude(input: Tensor) -> Any:
    """Return the largest absolute value in the real `input` as a Python scalar, or 0 if it is empty."""

def read_value_range(input: Tensor) -> tuple:
    """Return the minimum and the maximum of the non-empty, real `input` as Python scalars. NaN propagates."""
