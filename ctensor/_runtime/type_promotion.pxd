"""Type promotion over tensors and Python scalars. It is inline because every pointwise call runs it."""

from cpython.object cimport PyObject

from ctensor._core cimport Tensor
from ctensor._dtype cimport (
    DType, Scalar, get_default_dtype_id, get_dtype, promote_by_category, promote_dtype_ids, read_scalar,
)
from ctensor._runtime.autograd_graph cimport needs_grad
from ctensor._runtime.ndarray cimport as_operand
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._shape cimport have_same_sizes

cdef enum:
    MAX_INPUTS = 4

cdef enum:  # promotion priorities, highest first
    DIMENSIONED, ZERO_DIM, SCALAR

cdef struct PointwiseInputs:
    int count
    PyObject* tensors[MAX_INPUTS]  # NULL for a scalar
    Scalar scalars[MAX_INPUTS]
    int dtype_ids[3]  # the promoted dtype of the operands of each priority, or -1
    PyObject* like  # the first operand with dimensions
    PyObject* device_operand  # an operand on a GPU
    bint all_contiguous  # every operand with dimensions is contiguous, and has the shape of `like`
    bint needs_grad

cdef inline bint have_same_dtype(object a, object b) noexcept:
    return type(a) is Tensor and type(b) is Tensor and (<Tensor>a).dtype is (<Tensor>b).dtype

cdef inline bint have_same_shape(Tensor a, Tensor b) noexcept:
    return a.ndim == b.ndim and have_same_sizes(a.ndim, a.sizes, b.sizes)

cdef inline int add_promotion_candidate(PointwiseInputs* inputs, int priority, int dtype_id) except -1:
    cdef int current_id = inputs.dtype_ids[priority]
    inputs.dtype_ids[priority] = (
        dtype_id if current_id < 0 or current_id == dtype_id else promote_dtype_ids(current_id, dtype_id)
    )
    return 0

cdef inline int add_tensor_input(PointwiseInputs* inputs, Tensor tensor, bint affects_promotion) except -1:
    inputs.needs_grad |= needs_grad(tensor)
    if not is_cpu_tensor(tensor):
        inputs.device_operand = <PyObject*>tensor
    if affects_promotion:
        add_promotion_candidate(inputs, DIMENSIONED if tensor.ndim else ZERO_DIM, tensor.dtype.id)
    if tensor.ndim:
        if inputs.like == NULL:
            inputs.like = <PyObject*>tensor
        inputs.all_contiguous &= tensor.contiguous and (
            inputs.like == <PyObject*>tensor or have_same_shape(tensor, <Tensor>inputs.like)
        )
    return 0

cdef inline bint parse_inputs(PointwiseInputs* inputs, PyObject** operands, int count, int condition,
                              bint affects_promotion) except -1:
    """Classify `operands` as tensors and scalars. Return False if one is neither."""
    cdef int i
    inputs.count, inputs.all_contiguous, inputs.needs_grad = count, True, False
    inputs.like = inputs.device_operand = NULL
    inputs.dtype_ids[DIMENSIONED] = inputs.dtype_ids[ZERO_DIM] = inputs.dtype_ids[SCALAR] = -1
    for i in range(count):
        if isinstance(<object>operands[i], Tensor):
            inputs.tensors[i] = operands[i]
            add_tensor_input(inputs, <Tensor>operands[i], affects_promotion and i != condition)
        elif read_scalar(<object>operands[i], &inputs.scalars[i]):
            inputs.tensors[i] = NULL
            add_promotion_candidate(inputs, SCALAR, get_default_dtype_id(inputs.scalars[i].category))
        else:
            return False
    return True

cdef inline int get_promoted_dtype_id(const PointwiseInputs* inputs) except -1:
    cdef int priority, dtype_id = inputs.dtype_ids[SCALAR]
    for priority in reversed(range(SCALAR)):
        if inputs.dtype_ids[priority] >= 0:
            dtype_id = (inputs.dtype_ids[priority] if dtype_id < 0
                        else promote_by_category(inputs.dtype_ids[priority], dtype_id))
    return dtype_id

cdef inline object as_scalar_or_tensor(object value):
    cdef Scalar scalar
    return value if read_scalar(value, &scalar) else as_operand(value)

cdef inline DType compute_result_type(object a, object b):
    cdef PointwiseInputs inputs
    if not parse_inputs(&inputs, [<PyObject*>a, <PyObject*>b], 2, -1, True):
        return compute_result_type(as_scalar_or_tensor(a), as_scalar_or_tensor(b))
    return get_dtype(get_promoted_dtype_id(&inputs))
