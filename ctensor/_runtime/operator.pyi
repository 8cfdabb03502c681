# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from typing_extensions import disjoint_base

MethodOperator: Any
Operator: Any

@disjoint_base
class OperatorFactory:
    def __init__(self, definition: Any, name: str, out: Any, factory: Any, kernel: Any, autocast: Any) -> None: ...
    def create_function(self, name: str) -> Any: ...
    def create_method(self, name: str, in_place: builtins.bool) -> Any: ...
    def create_special_method(
        self, name: str, in_place: builtins.bool, reflected: builtins.bool, is_binary: builtins.bool
    ) -> Any: ...

def enable_torch_function() -> None:
    """Make every operator check its arguments for a `__torch_function__`, now that a subclass of Tensor has one."""

def redispatch(func: Any, args: tuple, kwargs: dict) -> Any:
    """Run the operator `func` without its `__torch_function__`. The operators that it calls are intercepted."""
