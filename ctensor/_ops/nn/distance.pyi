# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor

def compute_cdist_on_cpu(points: Tensor, others: Tensor, p: Any) -> Tensor:
    """Return the distances between the rows of two non-empty batches of float32 or float64 matrices, with no gradient.

    `p` is 1 or infinite, since the kernel does not rescale the powers of other norms to avoid overflow."""

def compute_pdist(points: Tensor, p: Any) -> Tensor:
    """Return the condensed `p`-norm distances between the rows of the matrix `points`, in float32 or float64."""

pdist_backward: Any
