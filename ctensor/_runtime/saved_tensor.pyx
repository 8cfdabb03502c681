"""The tensors that a node keeps for the backward pass, and the hooks that may store them elsewhere."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT

from ctensor cimport _core
from ctensor._core cimport DEFERRED, get_version_counter, is_sparse, make_alias
from ctensor._shape cimport as_tuple, have_same_sizes
from ctensor._thread_state cimport MODE_NO_GRAD, MODE_SAVED_TENSOR_HOOKS, exchange_mode, get_modes, thread_objects

from typing import Any


def push_saved_tensors_hooks(pack_hook: Any, unpack_hook: Any) -> None:
    """Apply the two hooks to every tensor that this thread saves, until `pop_saved_tensors_hooks`."""
    vars(thread_objects).setdefault("saved_tensors_hooks", []).append((pack_hook, unpack_hook))
    exchange_mode(MODE_SAVED_TENSOR_HOOKS, True)


def pop_saved_tensors_hooks() -> None:
    """Restore the hooks that applied before the latest `push_saved_tensors_hooks`."""
    thread_objects.saved_tensors_hooks.pop()
    exchange_mode(MODE_SAVED_TENSOR_HOOKS, len(thread_objects.saved_tensors_hooks) > 0)


cpdef bint have_same_geometry(Tensor first, Tensor second) except -1:
    """Return whether two tensors have the same storage, dtype, offset, sizes and strides."""
    return (
        first.storage is second.storage and first.dtype is second.dtype and first.offset == second.offset
        and first.ndim == second.ndim and have_same_sizes(first.ndim, first.sizes, second.sizes)
        and have_same_sizes(first.ndim, first.strides, second.strides)
    )


cdef inline Tensor alias_with_history(Tensor tensor, object target, int output_index):
    """Return an alias of `tensor` whose gradient goes to `target`: a node, a leaf or None."""
    cdef Tensor alias = make_alias(tensor, type(tensor) if is_sparse(tensor) else None)
    if target is not None:
        alias.needs_grad, alias.grad_node, alias.output_index = True, target, output_index
    return alias


cdef tuple get_metadata(Tensor tensor):
    return tensor.dtype, tensor.storage.backend.device, as_tuple(tensor.ndim, tensor.sizes), tensor.contiguous


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class AssignedData:
    """The assignments to a tensor's `.data`, through which the nodes that saved it see its new values."""


cdef int record_data_assignment(Tensor tensor) except -1:
    """Make the nodes that have saved `tensor` use its current memory, as in PyTorch."""
    if tensor.assigned_data is None or _Py_REFCNT(<PyObject*>tensor.assigned_data) == 1:
        tensor.assigned_data = None
        return 0
    cdef AssignedData assigned = tensor.assigned_data
    assigned.data, assigned.version = alias_with_history(tensor, None, 0), get_version_counter(tensor)[0]
    assigned.assignment_count += 1
    return 0


@cython.final
@cython.freelist(256)
cdef class SavedTensor:
    """A tensor that is saved for the backward pass. An output is saved without its history, which would be a cycle."""

    cdef int save(self, Tensor tensor, bint applies_hooks) except -1:
        """Save `tensor`, whose history must be up to date."""
        cdef bint is_output = self.output_index >= 0
        target = None
        if tensor.needs_grad and not is_output:
            target = tensor if tensor.grad_node is None else tensor.grad_node
        if not (applies_hooks and get_modes(MODE_SAVED_TENSOR_HOOKS)):
            self.alias = alias_with_history(tensor, target, tensor.output_index)
            self.version = get_version_counter(tensor)[0]
            if not is_output:
                if tensor.assigned_data is None:
                    tensor.assigned_data = AssignedData.__new__(AssignedData)
                self.assigned_data = <AssignedData>tensor.assigned_data
                self.assignment_count = self.assigned_data.assignment_count
            if tensor.storage.fusion_state == DEFERRED:
                _core.fuser.count_saved_tensor(tensor.storage)
            return 0
        pack_hook, unpack_hook = thread_objects.saved_tensors_hooks[-1]
        cdef Index version = get_version_counter(tensor)[0]
        cdef bint was_no_grad = exchange_mode(MODE_NO_GRAD, True)
        try:
            packed = pack_hook(alias_with_history(tensor, None, 0) if is_output else tensor)
        finally:
            exchange_mode(MODE_NO_GRAD, was_no_grad)
        if get_version_counter(tensor)[0] != version:
            raise RuntimeError("pack_hook must not modify its input in place, but the input's version changed")
        self.packed = unpack_hook, packed, target, tensor.output_index, get_metadata(tensor)
        return 0

    cdef Tensor unpack(self, str node_name, object output_node):
        """Return the tensor. An output gets `output_node` as its history, unless that is None."""
        cdef Tensor tensor = self.alias
        cdef Index version = self.version
        if is_reassigned(self):
            tensor = alias_with_history(self.assigned_data.data, tensor.grad_node, tensor.output_index)
            version = self.assigned_data.version
        if self.packed is not None:
            tensor = self.call_unpack_hook()
        elif tensor is None:
            raise RuntimeError(
                f"backward through {node_name} a second time, but its saved tensors were freed by the first; "
                "pass retain_graph=True to keep them"
            )
        elif get_version_counter(tensor)[0] != version:
            raise RuntimeError(
                f"a tensor that {node_name} needs for its gradient ({tensor.dtype} {list(tensor.shape)}) "
                "has been modified by an inplace operation"
            )
        elif self.original is not None and have_same_geometry(self.original, tensor):
            return self.original
        if self.output_index >= 0 and output_node is not None:
            return alias_with_history(tensor, output_node, self.output_index)
        return tensor

    cdef Tensor call_unpack_hook(self):
        unpack_hook, packed, target, output_index, _metadata = self.packed
        tensor = unpack_hook(packed)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"unpack_hook must return a tensor, but got {type(tensor).__name__}")
        return alias_with_history(tensor, target, output_index)

    cdef tuple get_replaced_metadata(self):
        """Return the dtype, device, shape and contiguity that were saved if `unpack` may give others, or else None."""
        return self.packed[-1] if self.packed is not None else get_metadata(self.alias) if is_reassigned(self) else None


cdef SavedTensor allocate_saved_tensor(int output_index):
    cdef SavedTensor saved = SavedTensor.__new__(SavedTensor)
    saved.output_index = output_index
    return saved
