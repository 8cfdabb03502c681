"""The call path of pointwise operators: promote, broadcast, check the output, allocate, launch and record."""

cimport cython
from cpython.object cimport PyObject
from libc.math cimport INFINITY, copysign

from ctensor cimport _backend
from ctensor._backend cimport READ, WRITE, Kernel, TensorIterator, get_kernel
from ctensor._core cimport allocate_like, allocate_tensor, get_geometry
from ctensor._dtype cimport (
    BOOL, COMPLEX128, FLOAT64, FLOATING, INTEGRAL, DType, Scalar, can_represent, check_cast, dtypes,
    get_default_dtype_id, get_dtype, read_scalar,
)
from ctensor._kernels.pointwise cimport PointwiseParams
from ctensor._runtime.autograd_graph cimport (
    Node, check_inplace, create_grad_node, create_overwrite_node, finish_inplace, get_grad_mode, set_history,
    should_record_grad,
)
from ctensor._runtime.copy cimport (
    clone_if_overlapping, clone_no_grad, fill_elements, make_contiguous_no_grad, make_scalar_tensor,
)
from ctensor._runtime.launch cimport launch_iterator
from ctensor._runtime.mask cimport read_nonzero_count
from ctensor._runtime.memory_overlap cimport check_no_internal_overlap, check_writable, may_overlap
from ctensor._runtime.out_argument cimport check_out_without_grad, copy_to_out
from ctensor._runtime.reduced_precision cimport create_reduced_precision_grad_node
from ctensor._runtime.tensor_iterator cimport (
    ScalarBuffer, add_contiguous_operand, add_scalar_operand, add_tensor_operand, check_same_device,
    init_contiguous_iterator, init_iterator, is_cpu_tensor, reorder_and_coalesce_dims,
)
from ctensor._runtime.type_promotion cimport (
    MAX_INPUTS, SCALAR, PointwiseInputs, as_scalar_or_tensor, get_promoted_dtype_id, have_same_shape, parse_inputs,
)
from ctensor._shape cimport (
    MAX_DIMS, Geometry, Index, as_list, broadcast_with, count_elements, have_same_sizes, have_same_strides, is_dense,
    set_contiguous_strides, set_strides_like,
)

from ctensor._spec.dtypes import DTYPES
from ctensor._spec.pointwise import POINTWISE

cdef Kernel POINTWISE_KERNEL = get_kernel("pointwise.pointwise")
cdef dict CONSTANT_RESULTS = {"false": 0, "true": 1}

cdef enum:
    FOLLOWS_DEFAULT = -2  # in PointwiseOp.common_dtype_ids: the default floating-point dtype


@cython.final
cdef class PointwiseOp:
    """The dtype rules and derivative of a `PointwiseSpec`, precomputed for fast calls."""

    def __init__(self, id: int):
        spec = POINTWISE[id]
        names = spec.operands.split()
        self.id, self.arity = id, len(names)
        self.condition = names.index("condition") if "condition" in names else -1
        self.has_bool_inputs, self.checks_zero_divisor = spec.promotion == "bool", spec.checks_zero_divisor
        self.wraps_scalars, self.is_comparison = spec.scalar_overflow == "wrap", spec.scalar_overflow == "compare"
        cdef str kinds = spec.kinds if isinstance(spec.expression, str) else "".join(spec.expression)
        cdef bint promotes_to_float = spec.promotion == "float"
        cdef bint returns_bool = spec.result == "bool", returns_real = spec.result == "real"
        cdef DType dtype
        for dtype in dtypes:
            if promotes_to_float and dtype.category < FLOATING:
                self.common_dtype_ids[dtype.id] = FOLLOWS_DEFAULT
            else:
                self.common_dtype_ids[dtype.id] = dtype.id if dtype.kind in kinds else -1
            self.result_dtype_ids[dtype.id] = BOOL if returns_bool else dtype.real.id if returns_real else dtype.id
            self.constant[dtype.id] = (
                CONSTANT_RESULTS.get(spec.get_expression(DTYPES[dtype.id]), -1) if returns_bool else -1
            )
        if spec.grads:
            formulas = {name: formula for name, formula in zip(names, spec.grads) if formula}
            self.derivative = Derivative(spec.name, spec.operands, spec.holomorphic, frozen=spec.frozen, **formulas)


cdef dict pointwise_ops = {spec.name: PointwiseOp(id) for id, spec in enumerate(POINTWISE)}


cdef PointwiseOp get_pointwise_op(str name):
    return pointwise_ops[name]


cdef int get_common_dtype_id(PointwiseOp op, const PointwiseInputs* inputs) except -1:
    if op.has_bool_inputs:
        return BOOL
    cdef int dtype_id = get_promoted_dtype_id(inputs), common = op.common_dtype_ids[dtype_id]
    if common == -1:
        raise (RuntimeError if dtype_id == BOOL else NotImplementedError)(
            f"operands must have a supported dtype, but the operator is not defined for {get_dtype(dtype_id)}"
        )
    return get_default_dtype_id(FLOATING) if common == FOLLOWS_DEFAULT else common


cdef int resolve_scalar_dtype_id(PointwiseOp op, PointwiseInputs* inputs, PyObject** operands, DType common) except -1:
    """Return the dtype id in which to pass scalars, widening it or raising if one overflows `common`."""
    cdef int i, dtype_id = common.id if op.is_comparison else common.compute_id
    cdef Scalar* scalar
    for i in range(inputs.count):
        scalar = &inputs.scalars[i]
        if inputs.tensors[i] != NULL or op.has_bool_inputs or can_represent(common, scalar):
            continue
        if common.category >= FLOATING:
            if not (op.wraps_scalars or can_represent(get_dtype(dtype_id), scalar)):
                dtype_id = COMPLEX128 if common.is_complex else FLOAT64
        elif op.is_comparison:  # an out-of-range integer compares with every element as an infinity does
            dtype_id, scalar.real = FLOAT64, copysign(INFINITY, scalar.real)
        elif not (op.wraps_scalars and can_represent(get_dtype(get_default_dtype_id(INTEGRAL)), scalar)):
            raise RuntimeError(f"the value {<object>operands[i]} cannot be converted to {common} without overflow")
    return dtype_id


cdef int check_divisor(PointwiseInputs* inputs, DType common) except -1:
    cdef Tensor mask
    if inputs.tensors[1] == NULL:
        if inputs.scalars[1].real:
            return 0
    elif not is_cpu_tensor(<Tensor>inputs.tensors[1]):  # a GPU's kernel checks its divisors, and defers the error
        return 0
    else:
        mask = make_contiguous_no_grad(make_contiguous_no_grad(<Tensor>inputs.tensors[1], common), get_dtype(BOOL))
        if read_nonzero_count(mask) == mask.numel:
            return 0
    raise RuntimeError("ZeroDivisionError: integer division by zero")


cdef int check_devices(const PointwiseInputs* inputs, Tensor out) except -1:
    """Check that the operands are on one device. A 0-d CPU tensor counts as a scalar, and is exempt."""
    cdef Tensor tensor, primary_operand = <Tensor>inputs.device_operand if out is None else out
    cdef int i
    for i in range(inputs.count):
        if inputs.tensors[i] != NULL:
            tensor = <Tensor>inputs.tensors[i]
            if tensor.ndim or not is_cpu_tensor(tensor):
                check_same_device(primary_operand, tensor)
    return 0


cdef int compute_broadcast_shape(const PointwiseInputs* inputs, Geometry* geometry) except -1:
    cdef int i
    geometry.ndim = 0
    for i in range(inputs.count):
        if inputs.tensors[i] != NULL:
            broadcast_with(geometry, (<Tensor>inputs.tensors[i]).ndim, (<Tensor>inputs.tensors[i]).sizes)
    return 0


cdef int compute_result_geometry(const PointwiseInputs* inputs, Geometry* geometry) except -1:
    """Compute the broadcast shape, and dense strides that have the same memory order as the operands'."""
    cdef Index strides[MAX_INPUTS][MAX_DIMS]
    cdef const Index* operand_strides[MAX_INPUTS]
    cdef int i, d, aligned_dim, count = 0
    cdef Tensor tensor
    compute_broadcast_shape(inputs, geometry)
    count_elements(geometry.ndim, geometry.sizes)
    for i in range(inputs.count):
        if inputs.tensors[i] != NULL:
            tensor = <Tensor>inputs.tensors[i]
            for d in range(geometry.ndim):
                aligned_dim = tensor.ndim - geometry.ndim + d
                strides[count][d] = (
                    tensor.strides[aligned_dim] if aligned_dim >= 0 and tensor.sizes[aligned_dim] == geometry.sizes[d]
                    else 0
                )
            operand_strides[count] = strides[count]
            count += 1
    set_strides_like(geometry, operand_strides, count)
    return 0


cdef Tensor allocate_result(const PointwiseInputs* inputs, DType dtype):
    cdef Geometry geometry
    if inputs.like != NULL and inputs.all_contiguous:
        return allocate_like(<Tensor>inputs.like, dtype)
    compute_result_geometry(inputs, &geometry)
    backend = _backend.cpu_backend if inputs.device_operand == NULL else (<Tensor>inputs.device_operand).storage.backend
    return allocate_tensor(dtype, &geometry, backend)


cdef bint can_hold_result(PointwiseOp op, PyObject** operands, Tensor tensor) except -1:
    """Return whether `op` on `operands` gives a CPU tensor without history, with the dtype and layout of `tensor`."""
    cdef PointwiseInputs inputs
    cdef Geometry geometry
    cdef int dtype_id = tensor.dtype.id
    if (not parse_inputs(&inputs, operands, op.arity, op.condition, True) or inputs.device_operand != NULL
            or (inputs.needs_grad and get_grad_mode())
            or not dtype_id == get_promoted_dtype_id(&inputs) == op.common_dtype_ids[dtype_id]
            or dtype_id != op.result_dtype_ids[dtype_id]):
        return False
    compute_result_geometry(&inputs, &geometry)
    if inputs.all_contiguous:  # as `allocate_result` does; it differs in dimensions of size 1
        set_contiguous_strides(&geometry)
    return (geometry.ndim == tensor.ndim and have_same_sizes(tensor.ndim, tensor.sizes, geometry.sizes)
            and have_same_sizes(tensor.ndim, tensor.strides, geometry.strides))


cdef bint has_result_shape(const PointwiseInputs* inputs, Tensor out, bint in_place) except -1:
    cdef Geometry geometry
    compute_broadcast_shape(inputs, &geometry)
    if geometry.ndim == out.ndim and have_same_sizes(out.ndim, out.sizes, geometry.sizes):
        return True
    if in_place:
        raise RuntimeError(
            f"the output's shape {as_list(out.ndim, out.sizes)} doesn't match "
            f"the broadcast shape {as_list(geometry.ndim, geometry.sizes)}"
        )
    return False


cdef Node create_pointwise_node(PointwiseOp op, PointwiseInputs* inputs, DType common, Tensor out):
    """Create the gradient node. Scalars become 0-d tensors, so that formulas can call methods on any operand."""
    cdef Node node = None
    cdef DType dtype
    cdef int i
    if op.derivative is not None:
        arguments = [
            make_scalar_tensor(&inputs.scalars[i], get_dtype(common.compute_id)) if inputs.tensors[i] == NULL
            else <Tensor>inputs.tensors[i]
            for i in range(inputs.count)
        ]
        dtype = common if out is None else out.dtype
        if dtype.compute_id == dtype.id:
            node = create_grad_node(op.derivative, tuple(arguments), out)
        else:
            node = create_reduced_precision_grad_node(op.derivative, op.id, tuple(arguments), dtype, out)
    return create_overwrite_node("overwrite", out) if node is None and out is not None else node


cdef inline int launch_kernel(PointwiseOp op, PointwiseInputs* inputs, int compute_dtype_id, int scalar_dtype_id,
                              Tensor result) except -1:
    cdef TensorIterator iterator
    cdef ScalarBuffer buffers[MAX_INPUTS]
    cdef bint all_contiguous = inputs.all_contiguous and result.contiguous
    cdef int i
    if all_contiguous:
        init_contiguous_iterator(&iterator, result.numel)
        add_contiguous_operand(&iterator, result, WRITE)
    else:
        init_iterator(&iterator, result.ndim, result.sizes)
        add_tensor_operand(&iterator, result, WRITE)
    for i in range(inputs.count):
        if inputs.tensors[i] == NULL:
            add_scalar_operand(&iterator, &inputs.scalars[i], scalar_dtype_id, &buffers[i])
        elif all_contiguous:
            add_contiguous_operand(&iterator, <Tensor>inputs.tensors[i], READ)
        else:
            add_tensor_operand(&iterator, <Tensor>inputs.tensors[i], READ)
    if not all_contiguous:
        reorder_and_coalesce_dims(&iterator, 0)
    cdef PointwiseParams params = PointwiseParams(&iterator, op.id, compute_dtype_id)
    return launch_iterator(POINTWISE_KERNEL, result.storage.backend, &iterator, &params)


cdef list replace_operands(PointwiseInputs* inputs, Tensor out, DType rounding_dtype):
    """Replace operands that overlap `out` or need rounding with copies. The returned list keeps those alive."""
    cdef list copies = None
    cdef Tensor tensor
    cdef int i
    for i in range(inputs.count):
        if inputs.tensors[i] != NULL:
            tensor = <Tensor>inputs.tensors[i]
            if rounding_dtype is not None and tensor.dtype is not rounding_dtype:
                tensor = clone_no_grad(tensor, rounding_dtype)
            elif out is not None:
                tensor = clone_if_overlapping(out, tensor)
            if inputs.tensors[i] != <PyObject*>tensor:
                copies, inputs.tensors[i] = [copies, tensor], <PyObject*>tensor
    return copies


cdef Tensor run_with_ndarray_operands(PointwiseOp op, Tensor out, list operands):
    a, b, c, d = [as_scalar_or_tensor(value) for value in operands[:op.arity]] + operands[op.arity:]
    return run_pointwise(op, out, a, b, c, d)


cdef Tensor run_pointwise(PointwiseOp op, Tensor out, object a, object b=None, object c=None, object d=None):
    """Run `op` on its operands. If `out` is also an operand, the call is in-place."""
    cdef PyObject* operands[MAX_INPUTS]
    cdef PointwiseInputs inputs
    cdef Node node = None
    operands[0], operands[1], operands[2], operands[3] = <PyObject*>a, <PyObject*>b, <PyObject*>c, <PyObject*>d
    if not parse_inputs(&inputs, operands, op.arity, op.condition, not op.has_bool_inputs):
        return run_with_ndarray_operands(op, out, [a, b, c, d])
    cdef DType common = get_dtype(get_common_dtype_id(op, &inputs)), dtype = get_dtype(op.result_dtype_ids[common.id])
    cdef int compute_dtype_id = common.compute_id, scalar_dtype_id = compute_dtype_id
    if inputs.dtype_ids[SCALAR] >= 0:
        scalar_dtype_id = resolve_scalar_dtype_id(op, &inputs, operands, common)
        compute_dtype_id = get_dtype(scalar_dtype_id).compute_id

    if inputs.device_operand != NULL or (out is not None and not is_cpu_tensor(out)):
        check_devices(&inputs, out)
    cdef Tensor result = out
    cdef bint record_grad
    if out is None:
        result = allocate_result(&inputs, dtype)
        record_grad = inputs.needs_grad and get_grad_mode()
    else:
        in_place = out is a or out is b or out is c
        check_cast(dtype, out.dtype)
        if not (in_place and inputs.all_contiguous and out.ndim or has_result_shape(&inputs, out, in_place)):
            return copy_to_out(run_pointwise(op, None, a, b, c, d), out)
        if not in_place:
            check_out_without_grad(inputs.needs_grad and op.derivative is not None, out)
        check_writable(out)
        check_no_internal_overlap(out)
        record_grad = check_inplace(out, inputs.needs_grad and op.derivative is not None)

    if op.checks_zero_divisor and common.category == INTEGRAL and result.numel:
        check_divisor(&inputs, common)
    if record_grad:
        node = create_pointwise_node(op, &inputs, common, out)
    # Reduced precision computes in float32, but compares operands after rounding them to the common dtype.
    cdef bint round_operands = op.is_comparison and common.compute_id != common.id
    if out is not None or round_operands:
        _copies = replace_operands(&inputs, out, common if round_operands else None)
    if op.constant[common.id] >= 0:
        read_scalar(op.constant[common.id] == 1, inputs.scalars)
        fill_elements(result, inputs.scalars)
    elif result.numel:
        launch_kernel(op, &inputs, compute_dtype_id, scalar_dtype_id, result)
    if out is not None:
        finish_inplace(out, node)
    elif node is not None:
        set_history(node, result)
    return result


cdef inline bint can_use_fast_path(PointwiseOp op, Tensor a, Tensor b) except -1:
    """Return whether `op` on these tensors of one dtype needs no promotion, broadcast, check or gradient."""
    cdef int dtype_id = a.dtype.id
    return (op.common_dtype_ids[dtype_id] == dtype_id and op.constant[dtype_id] < 0 and not op.checks_zero_divisor
            and a.numel and have_same_shape(a, b) and a.storage.backend is b.storage.backend
            and not should_record_grad(a) and not should_record_grad(b))


cdef inline int launch_dense_kernel(PointwiseOp op, Tensor result, Tensor a, Tensor b) except -1:
    cdef TensorIterator iterator
    init_contiguous_iterator(&iterator, a.numel)
    add_contiguous_operand(&iterator, result, WRITE)
    add_contiguous_operand(&iterator, a, READ)
    if op.arity == 2:
        add_contiguous_operand(&iterator, b, READ)
    cdef PointwiseParams params = PointwiseParams(&iterator, op.id, a.dtype.compute_id)
    return launch_iterator(POINTWISE_KERNEL, a.storage.backend, &iterator, &params)


cdef Tensor run_pointwise_dense(PointwiseOp op, Tensor a, Tensor b):
    """Run `op` on tensors of one dtype, with a fast path for dense ones. For a unary `op`, `b` must be `a`."""
    cdef Geometry geometry
    cdef Tensor result
    if not can_use_fast_path(op, a, b):
        return run_pointwise(op, None, a, b)
    if a.contiguous and b.contiguous:
        result = allocate_like(a, get_dtype(op.result_dtype_ids[a.dtype.id]))
    else:
        get_geometry(a, &geometry)
        if not (have_same_strides(a.ndim, a.sizes, a.strides, b.strides) and is_dense(&geometry)):
            return run_pointwise(op, None, a, b)
        result = allocate_tensor(get_dtype(op.result_dtype_ids[a.dtype.id]), &geometry, a.storage.backend)
    launch_dense_kernel(op, result, a, b)
    return result


cdef Tensor run_pointwise_in_place(PointwiseOp op, Tensor a, Tensor b):
    """Like `run_pointwise_dense`, but store the result in `a`. The fast path is for contiguous tensors."""
    if not (a.contiguous and b.contiguous and can_use_fast_path(op, a, b) and not a.storage.readonly
            and op.result_dtype_ids[a.dtype.id] == a.dtype.id and (a is b or not may_overlap(a, b))
            and (a.base is None or not check_inplace(a, False))):
        return run_pointwise(op, a, a, b)
    launch_dense_kernel(op, a, a, b)
    finish_inplace(a, None)
    return a
