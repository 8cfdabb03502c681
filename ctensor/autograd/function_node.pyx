"""The steps that record a custom Function, whose inputs, outputs and saved tensors are known only at run time."""

from ctensor._core cimport Tensor, make_alias
from ctensor._runtime.autograd_graph cimport (
    Derivative, Node, check_inplace, create_grad_node, finish_inplace, get_source_storage, mark_view, needs_grad,
    set_output_count, set_output_history,
)
from ctensor._runtime.saved_tensor cimport SavedTensor, allocate_saved_tensor
from ctensor._thread_state cimport MODE_PROFILER, get_modes, thread_objects

from typing import Any


def create_node(derivative: Any, arguments: tuple, output_count: int) -> Node:
    """Create the node of a call. At least one of its inputs must require grad."""
    cdef Node node = create_grad_node(<Derivative?>derivative, arguments)
    set_output_count(node, output_count)
    return node


def create_output(node: Node, output_index: int, values: Tensor, shared_with: Tensor | None = None) -> Tensor:
    """Return an alias of `values` as an output of `node`.

    If it shares memory with `shared_with`, neither tensor may be modified in place.
    """
    # Without the cast, Cython would reject a class that has a metaclass.
    cdef Tensor result = (
        make_alias(values) if type(values) is Tensor else make_alias(values, <type><object>type(values))
    )
    result.__dict__.update(values.__dict__)
    if shared_with is not None:
        mark_view(result, shared_with).untracked_view = True
    return set_output_history(node, output_index, result)


def create_inplace_output(node: Node, output_index: int, operand: Tensor) -> Tensor:
    """Make `operand`, which was modified in place, an output of `node`."""
    finish_inplace(operand, node if check_inplace(operand, True) else None, output_index)
    return operand


def save_tensor(node: Node | None, tensor: Tensor, output_index: int) -> Any:
    """Save `tensor` until `node`, if any, has run. `output_index` is -1 unless it is a differentiable output of it."""
    cdef SavedTensor saved = allocate_saved_tensor(output_index)
    needs_grad(tensor)  # updates the history of a view
    saved.save(tensor, True)
    if output_index < 0 and saved.packed is None:
        saved.original = tensor
    if node is not None:
        node.saved_values.append(saved)
    return saved


def unpack_tensor(saved: Any, node_name: str, node: Node | None) -> Tensor:
    """Return the tensor in `saved`, a result of `save_tensor`."""
    return (<SavedTensor?>saved).unpack(node_name, node)


def increment_version(tensor: Tensor) -> None:
    """Record a write to `tensor` that no operator performed, and that needs no history."""
    finish_inplace(tensor, None)


def begin_profiler_range(name: str) -> Any:
    """Return an event that lasts until its `end` is called, or None if this thread is not being profiled."""
    return thread_objects.profiler.begin_range(name) if get_modes(MODE_PROFILER) else None


def get_storage_id(tensor: Tensor) -> int:
    """Return a key that is equal for tensors of either layout that share a storage, or its conjugate."""
    return id(get_source_storage(tensor.storage))
