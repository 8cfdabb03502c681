# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor

def check_class_indices(input: Tensor, target: Tensor) -> None:
    """Raise unless `target` has one integer for each sample of `input`, which has passed `check_class_scores`."""

def check_class_scores(input: Tensor, weight: Any) -> None:
    """Raise unless `input` has floating-point scores along a class dimension, and `weight` a value for each class."""

def compute_cross_entropy(
    logits: Tensor, target: Tensor, weight: Any, reduction: str, ignore_index: Any, label_smoothing: Any
) -> Tensor:
    """Return the cross entropy of `logits`, which must not be empty, for the class indices in `target`.

    Under autocast, reduced-precision logits give a float32 loss, without a float32 copy of them."""
