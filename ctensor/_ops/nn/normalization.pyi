# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import Integer, Shape

NormCall: Any

def normalize_batch(
    input: Tensor, running_mean: Any, running_var: Any, weight: Any, bias: Any, training: Any, momentum: Any, eps: Any
) -> Tensor:
    """Return the batch norm of `input`. With `training`, also update the running statistics."""

def normalize_groups(
    input: Tensor, num_groups: Integer, weight: Any, bias: Any, eps: Any, is_centered: Any = ...
) -> Tensor:
    """Return the group norm of `input`. Unless `is_centered`, this divides each group by its root mean square."""

def normalize_trailing_dims(
    input: Tensor, normalized_shape: Shape, weight: Any, bias: Any, eps: Any, is_centered: Any
) -> Tensor:
    """Return the layer norm of `input` if `is_centered`, and otherwise its RMS norm."""
