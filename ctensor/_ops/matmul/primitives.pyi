# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.autograd_graph import Node

def is_linear_node(node: Node) -> builtins.bool:
    """Return whether `linear` recorded `node`, whose inputs are then the input, the weight and the bias."""

linear: Any

def matmul_full_precision(input: Tensor, other: Tensor) -> Tensor:
    """Return `input @ other` without TF32, for an algorithm whose accuracy must not depend on that setting."""
