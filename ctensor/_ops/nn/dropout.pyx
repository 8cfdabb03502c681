"""Dropout, which saves one bit for each element, in the memory order of its result."""

from cpython.object cimport PyObject

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, RandomEngine, get_kernel
from ctensor._core cimport Tensor, allocate_tensor, get_geometry, make_alias, new_storage, new_tensor
from ctensor._dtype cimport UINT8, check_arithmetic_dtype, get_dtype
from ctensor._kernels.dropout cimport MASK_WORD_BITS, DropoutParams
from ctensor._ops.random.primitives cimport get_engine
from ctensor._runtime.autograd_graph cimport (
    Derivative, Node, check_inplace, create_grad_node, finish_inplace, set_history, should_record_grad,
)
from ctensor._runtime.copy cimport allocate_as, copy_elements
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.memory_overlap cimport check_no_internal_overlap, check_writable
from ctensor._shape cimport Geometry, Index, as_tuple, ceil_div, have_same_strides, is_dense, read_int_list

cdef Kernel APPLY_MASK = get_kernel("dropout.apply_mask"), SAMPLE_MASK = get_kernel("dropout.sample_mask")


cdef int launch_dropout(Kernel kernel, Tensor out, Tensor input, Tensor mask, DropoutParams* params) except -1:
    """Write to `out`, which is dense, and is `input` or new memory."""
    cdef OperandInfo operands[3]
    if not have_same_strides(out.ndim, out.sizes, out.strides, input.strides):
        copy_elements(out, input)
        input = out
    params.count = out.numel
    set_operand(&operands[0], out, WRITE)
    set_operand(&operands[1], input, READ)
    set_operand(&operands[2], mask, WRITE if kernel is SAMPLE_MASK else READ)
    return launch(kernel, out.storage.backend, operands, 3, params) if out.numel else 0


def dropout_backward(grad: Tensor, mask: Tensor, strides: tuple, scale: float, out: Tensor | None) -> Tensor:
    """Apply `mask`, which is in the memory order of `strides`, to `grad`. This is also its own derivative."""
    cdef Geometry geometry
    cdef DropoutParams params
    cdef bint should_record = should_record_grad(grad)
    get_geometry(grad, &geometry)
    read_int_list(strides, geometry.strides)
    geometry.offset, params.scale = 0, scale
    if out is not grad or should_record or not have_same_strides(grad.ndim, grad.sizes, grad.strides, geometry.strides):
        out = new_tensor(new_storage(grad.numel * grad.dtype.itemsize, grad.storage.backend), grad.dtype, &geometry)
    launch_dropout(APPLY_MASK, out, grad, mask, &params)
    return set_history(create_grad_node(DROPOUT, (grad, mask, strides, scale)), out) if should_record else out


cdef Derivative DROPOUT = Derivative("native_dropout", "input mask strides scale", input=dropout_backward)


def apply_dropout(input: Tensor, p: float, inplace: bool) -> Tensor:
    """Zero each element of the real `input` with probability `p`, which is less than 1, and scale the others."""
    cdef Geometry geometry
    cdef Node node = None
    cdef RandomEngine engine = get_engine(input, None)
    cdef DropoutParams params = DropoutParams(0, 1 / (1 - p), 1 - p, <PyObject*>engine)
    check_arithmetic_dtype(input.dtype.id)
    if inplace:
        check_writable(input)
        check_no_internal_overlap(input)
    cdef bint should_record = check_inplace(input, False) if inplace else should_record_grad(input)
    cdef Tensor source = make_alias(input)
    _owner_ref = source.storage.retain_memory()  # another thread may resize it while this one waits for the engine
    get_geometry(source, &geometry)
    cdef Tensor out = source if inplace and is_dense(&geometry) else allocate_as(source, source.dtype, None)
    geometry.ndim, geometry.strides[0] = 1, 1
    geometry.sizes[0] = ceil_div(out.numel, MASK_WORD_BITS) * <Index>(MASK_WORD_BITS // 8)
    cdef Tensor mask = allocate_tensor(get_dtype(UINT8), &geometry, out.storage.backend)
    launch_dropout(SAMPLE_MASK, out, source, mask, &params)
    if should_record:
        node = create_grad_node(DROPOUT, (input, mask, as_tuple(out.ndim, out.strides), params.scale))
    if not inplace:
        return set_history(node, out)
    if out is not source:
        copy_elements(source, out)
    finish_inplace(input, node)
    return input
