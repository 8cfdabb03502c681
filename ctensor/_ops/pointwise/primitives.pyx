"""Register an operator for each pointwise spec, and define the operators that dispatch to several specs."""

from libc.math cimport fabs
from libc.string cimport memcmp

from ctensor._backend cimport READ
from ctensor._core cimport Tensor, prepare_data_access
from ctensor._dtype cimport (
    BFLOAT16, BOOL, BOOLEAN, FLOAT16, FLOAT32, FLOAT64, FLOATING, INT16, INT32, INT64, INTEGRAL, DType, Scalar,
    can_represent, check_arithmetic_dtype, check_storable, get_dtype, load_scalar, promote_dtype_ids, read_scalar,
)
from ctensor._ops.shape.dtype_views cimport view_as_dtype
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.copy cimport make_scalar_tensor
from ctensor._runtime.differentiable_copy cimport clone_to_dtype, ensure_dtype
from ctensor._runtime.ndarray cimport as_operand
from ctensor._runtime.out_argument cimport copy_to_out
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op, run_pointwise
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._runtime.type_promotion cimport compute_result_type, have_same_shape
from ctensor._shape cimport Index
from ctensor._typing cimport Number, Operand

from typing import Any

from ctensor._layout import contiguous_format
from ctensor._runtime.conjugate_view import has_conjugate_storage, make_conjugate_view
from ctensor._runtime.registry import op
from ctensor._spec.dtypes import DTYPES
from ctensor._spec.pointwise import POINTWISE


def _register_spec(spec: object) -> None:
    cdef PointwiseOp kernel = get_pointwise_op(spec.name)

    def call_unary(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        return run_pointwise(kernel, out, input)

    def call_binary(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
        return run_pointwise(kernel, out, input, other)

    def call_private(input: Tensor, b: Operand | None = None, c: Operand | None = None, d: Operand | None = None, *,
                     out: Tensor | None = None) -> Tensor:
        return run_pointwise(kernel, out, input, b, c, d)

    if spec.name.startswith("_"):
        op(spec.name, function=False, in_place=spec.in_place, kernel=kernel if kernel.arity < 3 else None)(call_private)
    else:
        definition = call_unary if kernel.arity == 1 else call_binary
        definition.__doc__ = spec.doc
        in_place = not spec.name.startswith(("is", "signbit", "angle"))
        op(
            spec.name, in_place=in_place, python_operator=spec.python_operator, aliases=spec.aliases, kernel=kernel,
            autocast=spec.autocast,
        )(definition)


for _spec in POINTWISE:
    _register_spec(_spec)

cdef PointwiseOp ADD = get_pointwise_op("_add"), SUB = get_pointwise_op("_sub")
cdef PointwiseOp ADD_SCALED = get_pointwise_op("_add_scaled")
cdef PointwiseOp POW = get_pointwise_op("_pow"), SQUARE = get_pointwise_op("_square")
cdef PointwiseOp ROUND = get_pointwise_op("_round")
cdef PointwiseOp CLAMP = get_pointwise_op("_clamp"), CLAMP_MIN = get_pointwise_op("_clamp_min")
cdef PointwiseOp CLAMP_MAX = get_pointwise_op("_clamp_max"), WHERE = get_pointwise_op("_where")
cdef PointwiseOp HEAVISIDE = get_pointwise_op("_heaviside"), NEXT_BITS = get_pointwise_op("_next_bits")
cdef PointwiseOp EQUAL = get_pointwise_op("eq")
cdef Index MAX_PROBED_NUMEL = 16
cdef dict DIVISION_OPS = {
    None: get_pointwise_op("true_divide"),
    "trunc": get_pointwise_op("_trunc_divide"),
    "floor": get_pointwise_op("floor_divide"),
}
cdef dict POWER_OPS = {
    2: SQUARE, 3: get_pointwise_op("_cube"), 0.5: get_pointwise_op("sqrt"), -0.5: get_pointwise_op("rsqrt"),
    -1: get_pointwise_op("reciprocal"),
}


@op(method=False)
def result_type(tensor: Operand, other: Operand) -> DType:
    """Return the dtype of an arithmetic operation on `tensor` and `other`."""
    return compute_result_type(tensor, other)


cpdef object parse_scale_factor(str name, object value, DType dtype, bint truncates=False):
    """Return the scale factor `value`, after checking that it does not raise the category of `dtype`.

    With `truncates`, a float is accepted for integer operands and truncated, as in PyTorch.
    """
    cdef Scalar scalar
    if isinstance(value, Tensor):
        if (<Tensor>value).ndim or should_record_grad(<Tensor>value):
            raise TypeError(f"{name} must be a number, or a 0-d tensor that does not require grad")
        value = value.item()
    if not read_scalar(value, &scalar):
        raise TypeError(f"{name} must be a number, but got {type(value).__name__}")
    if scalar.category > max(dtype.category, FLOATING if truncates else INTEGRAL):
        raise RuntimeError(f"{name} must not have a higher dtype category than {dtype}, but got {value!r}")
    if dtype.category == INTEGRAL:
        check_storable(dtype, &scalar, value)
        return int(value)
    return bool(value) if dtype.category == BOOLEAN else value


cdef inline bint is_one(object value) noexcept:
    return type(value) is int and value == 1


@op(in_place=True, python_operator="add", kernel=ADD)
def add(input: Operand, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """Return `input + alpha * other`, with broadcasting and type promotion.

    Example:
        >>> ctensor.add(ctensor.tensor([1, 2]), ctensor.tensor([10, 20]), alpha=2)
        tensor([21, 42])
    """
    if is_one(alpha):
        return run_pointwise(ADD, out, input, other)
    return run_pointwise(
        ADD_SCALED, out, input, other, parse_scale_factor("alpha", alpha, compute_result_type(input, other))
    )


cdef inline bint is_boolean(object value) noexcept:
    return (<Tensor>value).dtype.id == BOOL if isinstance(value, Tensor) else value is True or value is False


@op(in_place=True, python_operator="sub", aliases=("subtract",), kernel=SUB)
def sub(input: Operand, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """Return `input - alpha * other`, with broadcasting and type promotion."""
    if is_boolean(input) or is_boolean(other):
        raise RuntimeError("operands must not be bool; use ^ for a difference, or ~ to invert a mask")
    if is_one(alpha):
        return run_pointwise(SUB, out, input, other)
    return run_pointwise(
        ADD_SCALED, out, input, other, -parse_scale_factor("alpha", alpha, compute_result_type(input, other))
    )


@op(method=False)
def rsub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """Return `other - alpha * input`."""
    return sub(other, input, alpha=alpha)


@op(in_place=True, aliases=("divide",), kernel=DIVISION_OPS[None])
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    """Return `input / other`. With `rounding_mode` "trunc" or "floor", round it and preserve integer dtypes."""
    if rounding_mode not in DIVISION_OPS:
        raise RuntimeError(f"rounding_mode must be None, 'trunc' or 'floor', but got {rounding_mode!r}")
    return run_pointwise(DIVISION_OPS[rounding_mode], out, input, other)


@op("__rdiv__", function=False)
def reflected_div(input: Tensor, other: Operand) -> Tensor:
    return div(other, input)


@op("pow", in_place=True, python_operator="pow", kernel=POW, autocast={"cuda": "float32"})
def pow_op(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """Raise `input` to the power `exponent`, element-wise."""
    cdef Scalar scalar
    cdef DType dtype
    if not isinstance(input, Tensor) or not read_scalar(exponent, &scalar):
        return run_pointwise(POW, out, input, exponent)
    dtype = compute_result_type(input, exponent)
    if dtype.category <= INTEGRAL and scalar.real < 0:
        raise RuntimeError(
            f"exponent must be non-negative, but got {exponent}: integers cannot be raised to a negative integer power"
        )
    kernel = POWER_OPS.get(exponent) if dtype is (<Tensor>input).dtype else None
    if kernel is not None and dtype.category > BOOLEAN:
        return run_pointwise(kernel, out, input)
    if dtype.category == BOOLEAN:
        return input.logical_or(not exponent, out=out)
    return run_pointwise(POW, out, input, exponent)


@op(in_place=True, kernel=SQUARE, autocast={"cuda": "float32"})
def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the square of each element."""
    return pow_op(input, 2, out=out)


@op(python_operator="pos")
def positive(input: Tensor) -> Tensor:
    """Return `input` itself."""
    if input.dtype.id == BOOL:
        raise RuntimeError(f"input must have a numeric dtype, but got {input.dtype}")
    return input


@op()
def conj(input: Tensor) -> Tensor:
    """Return a view of the complex conjugate, or `input` itself if it is real."""
    return make_conjugate_view(input) if input.dtype.is_complex else input


@op(out=True, in_place=True)
def conj_physical(input: Tensor) -> Tensor:
    """Return the complex conjugate as a copy, or `input` itself if it is real."""
    return input._conj() if input.dtype.is_complex else input


@op()
def is_conj(input: Tensor) -> bool:
    """Return whether `input` is a conjugate view."""
    return input.dtype.is_complex and has_conjugate_storage(input)


@op()
def is_neg(input: Tensor) -> bool:
    """Return whether `input` is the imaginary part of a conjugate view."""
    return input.dtype.is_floating_point and input.offset % 2 == 1 and has_conjugate_storage(input)


@op()
def resolve_conj(input: Tensor) -> Tensor:
    """Return a copy of a conjugate view, and any other `input` itself."""
    return input.clone() if is_conj(input) else input


@op()
def resolve_neg(input: Tensor) -> Tensor:
    """Return a copy of the imaginary part of a conjugate view, and any other `input` itself."""
    return input.clone() if is_neg(input) else input


@op("round", in_place=True, kernel=ROUND)
def round_op(input: Tensor, decimals: Index = 0, *, out: Tensor | None = None) -> Tensor:
    """Round each element to `decimals` decimal places, with ties to even."""
    if decimals == 0:
        return run_pointwise(ROUND, out, input)
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"input must have a floating-point dtype if decimals != 0, but got {input.dtype}")
    upcast_input, scale = ensure_dtype(input, get_dtype(input.dtype.compute_id)), 10.0 ** fabs(decimals)
    rounded_value = run_pointwise(ROUND, None, upcast_input * scale if decimals > 0 else upcast_input / scale)
    result = ensure_dtype(rounded_value / scale if decimals > 0 else rounded_value * scale, input.dtype)
    return result if out is None else out.copy_(result) if out is input else copy_to_out(result, out)


@op(in_place=True, kernel=HEAVISIDE)
def heaviside(input: Tensor, values: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return 0 where `input` is negative, 1 where it is positive, and `values` where it is zero."""
    if input.dtype is not values.dtype:
        raise RuntimeError(f"values must have the dtype of input, {input.dtype}, but got {values.dtype}")
    return run_pointwise(HEAVISIDE, out, input, values)


cdef bint has_leading_difference(Tensor a, Tensor b) except -1:
    """Return True if the first elements show that CPU tensors of one shape and dtype differ, as they usually do."""
    cdef const char* a_data = prepare_data_access(a, READ)
    cdef const char* b_data = prepare_data_access(b, READ)
    cdef Index i, itemsize = a.dtype.itemsize
    for i in range(min(a.numel, MAX_PROBED_NUMEL if a.contiguous and b.contiguous else 1)):
        if memcmp(a_data + i * itemsize, b_data + i * itemsize, itemsize):
            return load_scalar(a.dtype.id, a_data + i * itemsize) != load_scalar(a.dtype.id, b_data + i * itemsize)
    return False


@op()
def equal(input: Tensor, other: Tensor) -> bool:
    """Return whether `input` and `other` have the same shape and equal elements."""
    if not have_same_shape(input, other):
        return False
    is_probed = input.dtype is other.dtype and is_cpu_tensor(input) and is_cpu_tensor(other)
    if is_probed and has_leading_difference(input, other):
        return False
    return bool(run_pointwise(EQUAL, None, input, other).all())


cdef Derivative NEXTAFTER_DERIVATIVE = Derivative(
    "nextafter", "input other",
    input=lambda grad, input, other: grad.where(input != other, 0), other=lambda grad: grad.new_zeros(grad.shape),
)
cdef dict FLOAT_BITS = {  # for each float dtype: the same-size integer dtype, and the bits of infinity
    FLOAT16: (INT16, 0x1F << 10), BFLOAT16: (INT16, 0xFF << 7), FLOAT32: (INT32, 0xFF << 23),
    FLOAT64: (INT64, 0x7FF0000000000000),
}


@op(out=True, in_place=True)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Return the next floating-point value after `input` in the direction of `other`."""
    cdef DType dtype = compute_result_type(input, other)
    if not dtype.is_floating_point:
        raise NotImplementedError(f"input and other must have a floating-point dtype, but got {dtype}")
    check_arithmetic_dtype(dtype.id)
    bits_dtype_id, infinity_bits = FLOAT_BITS[dtype.id]
    input_bits = view_as_dtype(ensure_dtype(input, dtype), get_dtype(bits_dtype_id))
    other_bits = view_as_dtype(ensure_dtype(other, dtype), get_dtype(bits_dtype_id))
    result = view_as_dtype(run_pointwise(NEXT_BITS, None, input_bits, other_bits, infinity_bits), dtype)
    if should_record_grad(input) or should_record_grad(other):
        return set_history(create_grad_node(NEXTAFTER_DERIVATIVE, (input, other)), result)
    return result


cdef object saturate_bound(Tensor input, object bound, int side):
    """Saturate an integer lower (`side` = -1) or upper (1) bound that lies beyond that end of the dtype's range."""
    cdef Scalar scalar
    cdef DType dtype = input.dtype
    if dtype.category == INTEGRAL and read_scalar(bound, &scalar) and scalar.category == INTEGRAL:
        if not can_represent(dtype, &scalar) and scalar.real * side > 0:
            return DTYPES[dtype.id].finite_range[side > 0]
    return bound


@op(in_place=True, aliases=("clip",))
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None, *,
          out: Tensor | None = None) -> Tensor:
    """Limit each element to the range [`min`, `max`].

    Either bound may be None, a number or a tensor. Where `min > max`, the result is `max`.

    Example:
        >>> ctensor.tensor([-2, 1, 5]).clamp(0, 3)
        tensor([0, 1, 3])
    """
    if min is None and max is None:
        raise RuntimeError("at least one of min and max must be given")
    if max is None:
        return run_pointwise(CLAMP_MIN, out, input, saturate_bound(input, min, -1))
    if min is None:
        return run_pointwise(CLAMP_MAX, out, input, saturate_bound(input, max, 1))
    return run_pointwise(CLAMP, out, input, saturate_bound(input, min, -1), saturate_bound(input, max, 1))


@op(in_place=True)
def clamp_min(input: Tensor, min: Operand, *, out: Tensor | None = None) -> Tensor:
    """Replace the elements that are less than `min` with `min`."""
    return clamp(input, min, None, out=out)


@op(in_place=True)
def clamp_max(input: Tensor, max: Operand, *, out: Tensor | None = None) -> Tensor:
    """Replace the elements that are greater than `max` with `max`."""
    return clamp(input, None, max, out=out)


cdef Tensor as_mask(object value):
    cdef Tensor mask = as_operand(value)
    if mask.dtype.id != BOOL:
        raise RuntimeError(f"condition must be a bool tensor, but got {mask.dtype}")
    return mask


@op(method=False)
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None, *,
          out: Tensor | None = None) -> Any:
    """Select `input` where `condition` is true and `other` elsewhere.

    With only `condition`, return `condition.nonzero(as_tuple=True)`.

    Example:
        >>> x = ctensor.tensor([-1, 2, -3])
        >>> ctensor.where(x > 0, x, 0)
        tensor([0, 2, 0])
    """
    if input is None and other is None and out is None:
        return condition.nonzero(as_tuple=True)
    return run_pointwise(WHERE, out, input, as_mask(condition), other)


@op("where", function=False)
def where_method(input: Tensor, condition: Operand, other: Operand) -> Tensor:
    """Select this tensor where `condition` is true and `other` elsewhere."""
    return run_pointwise(WHERE, None, input, as_mask(condition), other)


@op(in_place=True)
def masked_fill(input: Tensor, mask: Operand, value: Operand, *, out: Tensor | None = None) -> Tensor:
    """Replace the elements where `mask` is true with `value`.

    `value` is converted to the dtype of `input`. The out-of-place result is contiguous.

    Example:
        >>> x = ctensor.tensor([1, 2, 3])
        >>> x.masked_fill(x > 1, 0)
        tensor([1, 0, 0])
    """
    cdef Scalar scalar
    if not isinstance(value, Tensor):
        if not read_scalar(value, &scalar):
            raise TypeError(f"value must be a number or a 0-d tensor, but got {type(value).__name__}")
        check_storable(input.dtype, &scalar, value)
        value = make_scalar_tensor(&scalar, input.dtype)
    elif (<Tensor>value).ndim:
        raise RuntimeError(f"value must be a number or a 0-d tensor, but got {(<Tensor>value).ndim} dimensions")
    elif (<Tensor>value).dtype is not input.dtype:
        input.new_full((), value.item(), device="cpu")  # raises if the value overflows the dtype
    cdef Tensor result = run_pointwise(WHERE, out, ensure_dtype(value, input.dtype), as_mask(mask), input)
    return result if result.contiguous or out is not None else clone_to_dtype(result, result.dtype, contiguous_format)


@op(in_place=True)
def lerp(input: Tensor, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    """Return the linear interpolation `input + weight * (end - input)`, exact for weights 0 and 1."""
    return run_pointwise(get_pointwise_op("_lerp"), out, input, end, weight)


cdef Tensor run_addc_op(str op_name, Tensor out, Tensor input, Tensor tensor1, Tensor tensor2, object value):
    cdef DType dtype = get_dtype(promote_dtype_ids(input.dtype.id, compute_result_type(tensor1, tensor2).id))
    return run_pointwise(
        get_pointwise_op(op_name), out, input, tensor1, tensor2, parse_scale_factor("value", value, dtype, True)
    )


@op(in_place=True, autocast={"cuda": "promote"})
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1, out: Tensor | None = None) -> Tensor:
    """Return `input + value * tensor1 * tensor2`."""
    return run_addc_op("_addcmul", out, input, tensor1, tensor2, value)


@op(in_place=True, autocast={"cuda": "promote"})
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1, out: Tensor | None = None) -> Tensor:
    """Return `input + value * tensor1 / tensor2`."""
    if max(tensor1.dtype.category, tensor2.dtype.category) < FLOATING:
        raise RuntimeError(f"tensor1 or tensor2 must be floating-point, but got {tensor1.dtype} and {tensor2.dtype}")
    return run_addc_op("_addcdiv", out, input, tensor1, tensor2, value)
