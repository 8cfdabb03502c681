"""Unpack the values that a node has saved, and pass them to one of its formulas."""

from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject

from ctensor._core cimport Tensor, is_sparse
from ctensor._cpython cimport PyObject_Vectorcall
from ctensor._runtime.autograd_graph cimport (
    MAX_FORMULA_PARAMETERS, PASS_CAN_OVERWRITE_GRAD, PASS_CAN_OVERWRITE_SAVED, PASS_GRAD, PASS_OUT, PASS_SAVED,
    ValueSource,
)
from ctensor._runtime.differentiable_copy cimport clone_to_dtype
from ctensor._runtime.saved_tensor cimport SavedTensor, is_reassigned, release_saved_tensor
from ctensor._runtime.temporaries cimport is_exclusive
from ctensor._shape cimport as_tuple
from ctensor.autograd.input_buffer cimport ends_fusion

from ctensor._layout import contiguous_format
from ctensor._runtime.autograd_graph import is_frozen

cdef extern from "Python.h":
    PyObject* Py_True
    PyObject* Py_False


cdef Tensor restore_metadata(Tensor tensor, tuple metadata, str node_name):
    """Give a replacement the dtype, device and contiguity of the tensor that was saved, which kernels assume."""
    dtype, device, shape, is_contiguous = metadata
    if as_tuple(tensor.ndim, tensor.sizes) != shape:
        raise RuntimeError(
            f"a tensor that {node_name} saved must keep its shape {list(shape)}, but got {list(tensor.shape)} from "
            "unpack_hook or an assignment to .data"
        )
    if tensor.dtype is not dtype or tensor.storage.backend.device != device:
        tensor = tensor.to(device, dtype)
    if is_contiguous and not tensor.contiguous and not is_sparse(tensor):
        return clone_to_dtype(tensor, dtype, contiguous_format)
    return tensor


cdef list unpack_saved_values(Node node, uint64_t saved_mask, bint create_graph):
    """Return the values that `node` saved for its functions, with those in `saved_mask` unpacked."""
    cdef list values = node.saved_values[:node.derivative.saved_count]
    cdef SavedTensor saved
    cdef Py_ssize_t i
    for i in range(len(values)):
        if saved_mask >> i & 1 and type(values[i]) is SavedTensor:
            saved = <SavedTensor>values[i]
            if is_reassigned(saved) and is_frozen(node.derivative, i):
                saved.assigned_data = None
            has_history = create_graph and saved.output_index >= 0 and node.outputs[saved.output_index].backend != NULL
            values[i] = saved.unpack(node.derivative.node_name, node if has_history else None)
            if (metadata := saved.get_replaced_metadata()) is not None:
                values[i] = restore_metadata(values[i], metadata, node.derivative.node_name)
    return values


cdef void release_saved_tensors(Node node, Py_ssize_t start, Py_ssize_t stop) noexcept:
    cdef Py_ssize_t i
    for i in range(start, stop):
        if type(node.saved_values[i]) is SavedTensor:
            release_saved_tensor(<SavedTensor>node.saved_values[i])


cdef object call_formula(Formula formula, object grad, bint can_overwrite_grad, list saved_values,
                         uint64_t overwritable_mask, object extra_argument):
    """Call `formula`. `extra_argument` is its `grad_accumulator` or its `needs_input_grad`."""
    cdef PyObject* arguments[<int>MAX_FORMULA_PARAMETERS]
    cdef ValueSource source
    cdef bint can_overwrite
    cdef int i
    for i in range(formula.parameter_count):
        source = formula.parameters[i]
        if source.kind == PASS_SAVED:
            arguments[i] = PyList_GET_ITEM(saved_values, source.index)
        elif source.kind == PASS_GRAD or source.kind == PASS_OUT and can_overwrite_grad and not ends_fusion(grad):
            arguments[i] = <PyObject*>grad
        elif source.kind == PASS_OUT:
            arguments[i] = <PyObject*>None
        elif source.kind == PASS_CAN_OVERWRITE_GRAD:
            arguments[i] = Py_True if can_overwrite_grad else Py_False
        elif source.kind == PASS_CAN_OVERWRITE_SAVED:
            can_overwrite = overwritable_mask >> source.index & 1 and is_exclusive(
                PyList_GET_ITEM(saved_values, source.index)
            )
            arguments[i] = Py_True if can_overwrite else Py_False
        else:
            arguments[i] = <PyObject*>extra_argument
    return PyObject_Vectorcall(formula.function, arguments, formula.parameter_count, NULL)
