# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor

def convert_like(tensor: Tensor, layout: Any, requires_grad: Any) -> Tensor:
    """Convert `tensor` to `layout` and set `requires_grad`. None leaves that property unchanged."""
