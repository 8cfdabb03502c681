# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor

def compute_ctc_losses(
    log_probs: Tensor, labels: Tensor, samples: Tensor, max_target_length: Any, blank: Any
) -> Tensor:
    """Return each sample's loss, for a non-empty [T, N, C] `log_probs`. `samples` has a checked CtcSample in each row.

    Every element of `labels` must be a class, including those that no sample uses."""

ctc_backward: Any

def sum_margin_violations(scores: Tensor, targets: Tensor, margin: Any, is_squared: Any, is_multilabel: Any) -> Tensor:
    """Return each row's sum of margin violations, for the matrix `scores`, as MarginParams describes it."""
