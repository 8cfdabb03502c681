# Written by tools/make_stubs.py. Do not edit.
from typing import Any

GraphFuser: Any
POINTWISE: Any
REDUCTIONS: Any

def call_fused(function: Any, args: tuple, kwargs: dict) -> Any:
    """Call `function` with fusion enabled. The outermost such call computes what is still deferred."""

set_min_cpu_bytes: Any
