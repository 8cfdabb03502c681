# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, Never, final

from ctensor._core import Tensor

AccumulateGrad: Any

@final
class Derivative:
    def __init__(
        self,
        name: str,
        arguments: str,
        holomorphic: builtins.bool = ...,
        *,
        backward: Any = ...,
        inputs: str = ...,
        outputs: str = ...,
        frozen: str = ...,
        **formulas: object,
    ) -> None: ...
    def record(self, result: Any, *arguments: object) -> Any: ...

Edge: Any
Formula: Any
Hooks: Any

@final
class Node:
    def __init__(self, *args: Never) -> None: ...
    def name(self) -> str: ...
    @property
    def next_functions(self) -> tuple: ...
    def __repr__(self) -> str: ...

def find_aliases(tensor: Tensor) -> list[Tensor]:
    """Return the base of `tensor`, or `tensor` if it has none, and all views of that.

    A base has no list of its views, so this searches the garbage collector's generations, youngest first."""

is_frozen: Any

def is_grad_enabled() -> builtins.bool:
    """Return whether operators in the current thread record gradients."""

def set_forward_stack_hook(hook: Any) -> None:
    """Store the result of `hook()` in each new node, or nothing if `hook` is None."""

def swap_grad_mode(enabled: builtins.bool) -> builtins.bool:
    """Set this thread's grad mode, and return the previous mode."""
