# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import Index

REDUCTION_IDS: Any

def scan_log_add_exp(input: Tensor, dim: Index) -> Tensor:
    """Return the cumulative logsumexp of a real tensor on a GPU, without recording a gradient."""
