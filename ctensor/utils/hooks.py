"""The building blocks of hooks, at their module path in PyTorch."""

from ctensor.autograd.backward_hook import BackwardHook
from ctensor.autograd.hooks import RemovableHandle

__all__ = ["BackwardHook", "RemovableHandle"]
