cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ctensor._core cimport Storage, Tensor
from ctensor._shape cimport Index
from ctensor._thread_state cimport MODE_NO_GRAD, get_modes

cdef enum:
    NODE_INLINE_DIMS = 5
    MAX_FORMULA_PARAMETERS = 64  # also bounds the saved values of a node, which index the bits of a uint64_t

cdef enum ValueKind:
    # What a node saves. The index is that of an argument or an output.
    SAVE_ARGUMENT, SAVE_SHAPE, SAVE_OUTPUT,
    # What a formula receives. The index is that of a saved value, where one applies.
    PASS_SAVED, PASS_GRAD, PASS_GRAD_ACCUMULATOR, PASS_OUT, PASS_NEEDS_INPUT_GRAD, PASS_CAN_OVERWRITE_GRAD,
    PASS_CAN_OVERWRITE_SAVED

cdef struct ValueSource:
    ValueKind kind
    int index

cdef struct OutputMetadata:
    PyObject* backend  # a strong reference; NULL for an output that is not differentiable
    int dtype_id, ndim
    Index* sizes
    Index inline_sizes[<int>NODE_INLINE_DIMS]


@cython.final
cdef class Formula:
    cdef object function
    cdef int parameter_count
    cdef uint64_t saved_mask  # the saved values that it reads
    cdef uint64_t last_use_mask  # those of them that no later formula reads
    cdef bint takes_accumulator, mutates_grad, takes_out
    cdef ValueSource parameters[<int>MAX_FORMULA_PARAMETERS]


@cython.final
cdef class Derivative:
    cdef str node_name
    cdef tuple input_indices  # for each differentiable input, its index among the arguments
    cdef tuple formulas  # one for each input, or None if there is a `backward`
    cdef Formula backward
    cdef bint holomorphic, has_variadic_inputs, has_multiple_outputs
    cdef int saved_count
    cdef ValueSource saved_sources[<int>MAX_FORMULA_PARAMETERS]


@cython.final
cdef class Edge:
    cdef object target  # a Node or a leaf
    cdef int output_index  # among the outputs of `target`
    cdef int input_index  # among the differentiable inputs of the node that has this edge


@cython.final
cdef class Hooks:
    cdef readonly dict grad_hooks  # called with the gradient
    cdef readonly dict post_accumulate_hooks  # called with a leaf whose `grad` has changed
    cdef object retains_grad_ref  # a weak reference to the tensor that retains this gradient, or None


@cython.final
cdef class Node:
    cdef Derivative derivative
    cdef list edges  # one for each input that requires grad
    # A value for each of `derivative.saved_sources`, with a SavedTensor in place of a tensor, and then the
    # SavedTensors of a custom Function. None if nothing is saved.
    cdef list saved_values
    cdef dict output_hooks  # Hooks by output index, or None
    cdef object forward_stack  # where the operator was called, if anomaly detection was on
    cdef Index sequence_number  # greater than that of every node reachable from this one
    cdef int input_count, output_count
    cdef bint is_fused  # a compiled function created it, so its formulas run in MODE_FUSION
    cdef OutputMetadata* outputs
    cdef OutputMetadata inline_output
    cdef object __weakref__


cdef bint exchange_grad_mode(bint enabled) noexcept
cdef int rebase_view_history(Tensor view) except -1

cdef inline bint get_grad_mode() noexcept:
    return not get_modes(MODE_NO_GRAD)

cdef inline bint needs_grad(Tensor tensor) except -1:
    if tensor.base is not None and tensor.history_version != tensor.base.history_version:
        rebase_view_history(tensor)
    return tensor.needs_grad

cdef inline bint should_record_grad(Tensor tensor) except -1:
    """Return whether an operator on `tensor` must record a node."""
    return needs_grad(tensor) and get_grad_mode()

cdef inline object get_gradient_edge(Tensor tensor):
    return tensor if tensor.grad_node is None else tensor.grad_node

cdef Node create_grad_node(Derivative derivative, tuple arguments, Tensor overwritten=*)
cdef Node create_overwrite_node(str operator_name, Tensor target, Tensor source=*)
cdef Tensor set_history(Node node, Tensor result)
cdef tuple set_histories(Node node, tuple results)
cdef int set_output_count(Node node, int output_count) except -1
cdef Tensor set_output_history(Node node, int output_index, Tensor result)
cdef Hooks get_or_create_output_hooks(Node node, int output_index)
cdef int transfer_retains_grad(Tensor tensor, Node node, int output_index) except -1
cdef Tensor mark_view(Tensor view, Tensor origin)
cdef Tensor set_conjugate_history(Tensor result, Tensor input)
cdef Storage get_source_storage(Storage storage)
cdef bint check_inplace(Tensor target, bint source_requires_grad) except -1
cdef int finish_inplace(Tensor target, Node node, int output_index=*) except -1
cdef int set_requires_grad(Tensor tensor, bint requires_grad) except -1
