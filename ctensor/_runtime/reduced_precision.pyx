"""Evaluate the gradient formulas of float16 and bfloat16 pointwise operators in float32.

The engine sums a gradient over its broadcast dimensions and then converts it to the operand's dtype, so a
float32 gradient is rounded once.
"""

from ctensor._runtime.autograd_graph cimport PASS_SAVED, SAVE_OUTPUT, Formula, create_grad_node
from ctensor._shape cimport have_same_sizes

from ctensor._spec.pointwise import POINTWISE

cdef dict float32_derivatives = {}  # by kernel id and the bit mask of the formulas that compute in float32


cdef Tensor upcast_reduced_float(Tensor tensor):
    return tensor if tensor.dtype.compute_id == tensor.dtype.id else tensor.float()


cdef list get_saved_operand_indices(Derivative derivative, Formula formula):
    """Return the index of each operand that `formula` reads, with None for the result."""
    cdef list indices = []
    cdef int i
    for i in range(formula.parameter_count):
        if formula.parameters[i].kind == PASS_SAVED:
            source = derivative.saved_sources[formula.parameters[i].index]
            indices.append(None if source.kind == SAVE_OUTPUT else source.index)
    return indices


cdef bint reads_result(Derivative derivative, Formula formula) noexcept:
    cdef int i
    for i in range(derivative.saved_count):
        if derivative.saved_sources[i].kind == SAVE_OUTPUT:
            return formula.saved_mask >> i & 1
    return False


cdef object make_float32_function(Derivative derivative, Formula formula, object spec):
    """Return a formula that upcasts its arguments, and saves the operands in place of the rounded result."""
    names, indices = spec.operands.split(), get_saved_operand_indices(derivative, formula)
    cdef bint recomputes_result = None in indices
    out_arguments = [None] * formula.takes_out

    def evaluate_in_float32(grad: Tensor, *saved: Tensor) -> Tensor:
        arguments = [upcast_reduced_float(tensor) for tensor in saved]
        if recomputes_result:
            result = getattr(arguments[0], spec.name)(*arguments[1:])
            arguments = [result if index is None else arguments[index] for index in indices]
        return formula.function(upcast_reduced_float(grad), *arguments, *out_arguments)

    evaluate_in_float32.parameter_names = ["grad", *(names if recomputes_result else [names[i] for i in indices])]
    return evaluate_in_float32


cdef Derivative make_float32_derivative(Derivative derivative, object spec, int float32_mask):
    cdef Formula formula
    cdef int i
    names, functions = spec.operands.split(), {}
    for i, formula in enumerate(derivative.formulas):
        function = make_float32_function(derivative, formula, spec) if float32_mask >> i & 1 else formula.function
        functions[names[derivative.input_indices[i]]] = function
    cdef Derivative variant = Derivative(spec.name, spec.operands, derivative.holomorphic, **functions)
    variant.node_name = derivative.node_name
    return variant


cdef bint is_broadcast(Tensor operand, tuple operands) except -1:
    cdef Tensor other
    cdef int extra_ndim
    for other in operands:
        extra_ndim = operand.ndim - other.ndim
        if extra_ndim < 0 or not have_same_sizes(other.ndim, other.sizes, operand.sizes + extra_ndim):
            return True
    return False


cdef bint has_intermediate_rounding(Derivative derivative, int input_index, object spec, tuple operands,
                                    DType dtype) except -1:
    """Return whether evaluating an input's formula in `dtype` would round anything but its final gradient."""
    cdef Formula formula = derivative.formulas[input_index]
    cdef Tensor operand = operands[derivative.input_indices[input_index]]
    if operand.dtype is not dtype:
        return True
    if spec.exact_grads or not formula.saved_mask:
        return False
    return reads_result(derivative, formula) or not formula.takes_out or is_broadcast(operand, operands)


cdef Node create_reduced_precision_grad_node(
    Derivative derivative, int kernel_id, tuple operands, DType dtype, Tensor out
):
    """Run `create_grad_node` for a result of `dtype`, with a float32 variant of each formula that needs one."""
    cdef int i, float32_mask = 0
    spec = POINTWISE[kernel_id]
    for i in range(len(derivative.formulas)):
        if has_intermediate_rounding(derivative, i, spec, operands, dtype):
            float32_mask |= 1 << i
            if len(operands) == 1 and reads_result(derivative, derivative.formulas[i]):
                out = operands[0]  # saves a copy, since a program may modify the input as it can in float32
    key = kernel_id, float32_mask
    if key not in float32_derivatives:
        float32_derivatives[key] = make_float32_derivative(derivative, spec, float32_mask)
    return create_grad_node(float32_derivatives[key], operands, out)
