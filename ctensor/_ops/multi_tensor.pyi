# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor

OperandArray: Any
Rule: Any
UPDATE_RULES: Any

def apply_rule(name: str, rows: list, scalars: dict, flag: Tensor | None = ...) -> None:
    """Apply the rule `name` of `_spec.update_rules` in place. `rows` concatenates the operands of each update.

    `scalars` has numbers or one-element tensors. A step count on the CPU advances even if the rule is skipped. `flag`
    receives the result of `checks_finite`. Rows that share memory are updated one after another, in order."""

def clear_grads(params: Any) -> None:
    """Set the `grad` of each of `params` to None."""

def collect_grads(params: Any) -> list:
    """Return the gradients of those `params` that have one."""

def collect_rows(name: str, params: Any, state: Any, steps_on_device: builtins.bool) -> tuple[list, list]:
    """Return the rows of the optimizer rule `name` for the `params` that have a gradient, and those that are not ready.

    A parameter is not ready if its gradient is sparse, or if its entry in `state` lacks a tensor, has one of another
    dtype than the parameter's compute dtype, or with `steps_on_device` has its step count on another device."""

def compute_total_norm(tensors: list, order: builtins.float) -> Tensor:
    """Return the norm of all elements of `tensors`, on the first one's device, as float64 if any is and else float32.

    `tensors` must not be empty, and `order` must not be 0."""
