# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.autograd_graph import Node

def begin_profiler_range(name: str) -> Any:
    """Return an event that lasts until its `end` is called, or None if this thread is not being profiled."""

def create_inplace_output(node: Node, output_index: builtins.int, operand: Tensor) -> Tensor:
    """Make `operand`, which was modified in place, an output of `node`."""

def create_node(derivative: Any, arguments: tuple, output_count: builtins.int) -> Node:
    """Create the node of a call. At least one of its inputs must require grad."""

def create_output(node: Node, output_index: builtins.int, values: Tensor, shared_with: Tensor | None = ...) -> Tensor:
    """Return an alias of `values` as an output of `node`.

    If it shares memory with `shared_with`, neither tensor may be modified in place."""

def get_storage_id(tensor: Tensor) -> builtins.int:
    """Return a key that is equal for tensors of either layout that share a storage, or its conjugate."""

def increment_version(tensor: Tensor) -> None:
    """Record a write to `tensor` that no operator performed, and that needs no history."""

def save_tensor(node: Node | None, tensor: Tensor, output_index: builtins.int) -> Any:
    """Save `tensor` until `node`, if any, has run. `output_index` is -1 unless it is a differentiable output of it."""

def unpack_tensor(saved: Any, node_name: str, node: Node | None) -> Tensor:
    """Return the tensor in `saved`, a result of `save_tensor`."""
