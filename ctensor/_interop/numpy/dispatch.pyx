"""`__array_ufunc__` and `__array_function__`: a handler runs ctensor's operators, or the call falls back to NumPy.

A handler rejects a call by raising, before it has modified anything. NumPy then computes the result or raises its
own error. The handlers are in `ufuncs` and `array_functions`, which load on first use. `results` selects the
results that are tensors; the others have NumPy's types, whichever code computed them.
"""

cimport cython
from cpython.object cimport PyObject, PyTypeObject

from ctensor._core cimport Tensor
from ctensor._cpython cimport PyObject_Vectorcall
from ctensor._dtype cimport BOOL, DTYPE_COUNT, FLOAT64, INTEGRAL, DType, Scalar, can_represent, get_dtype, read_scalar
from ctensor._runtime.autocast cimport resume_autocast, suspend_autocast
from ctensor._runtime.autograd_graph cimport should_record_grad
from ctensor._runtime.ndarray cimport convert_numpy_dtype, make_ndarray_view, wrap_or_copy_ndarray
from ctensor._runtime.operator cimport get_call_modes
from ctensor._runtime.pointwise cimport PointwiseOp, run_pointwise_dense
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._runtime.type_promotion cimport have_same_dtype
from ctensor._shape cimport have_same_sizes

from types import MethodType
from typing import Any

import numpy as np

from ctensor._interop.numpy.fallback import run_in_numpy
from ctensor._runtime.registry import register_tensor_attribute, set_tensor_attribute

cdef extern from "Python.h":
    ctypedef void* PyCFunction

    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
        const char* ml_doc

    const int METH_FASTCALL, METH_KEYWORDS
    object PyDescr_NewMethod(PyTypeObject* cls, PyMethodDef* method)

cdef enum:
    OPERAND_KIND_COUNT = DTYPE_COUNT + 4  # a tensor of each dtype, then a Python scalar of each category
    UFUNC_CACHE_SIZE = 251

cdef tuple FALLBACK_ERRORS = (RuntimeError, TypeError, ValueError, IndexError, OverflowError)
cdef tuple WEAK_TYPES = (np.dtype(bool), int, float, complex), WEAK_VALUES = (False, 0, 0.0, 0j)
cdef object ndarray = np.ndarray, memmap = np.memmap, numpy_scalar = np.generic, NOT_GIVEN = np._NoValue
cdef object ufunc_module = None, signatures
cdef dict ufunc_handlers, function_handlers, raw_argument_handlers, selectors
cdef frozenset follow_first_argument, return_zero_dim_arrays, skip_kernels
cdef PyObject* ufunc_handler_cache[UFUNC_CACHE_SIZE]  # references that `ufunc_handlers` owns
cdef dict promotion_cache = {}  # maps a bit mask of operand kinds to their common dtype


cdef int load_handlers() except -1:
    global ufunc_module, signatures, ufunc_handlers, function_handlers, raw_argument_handlers
    global selectors, follow_first_argument, return_zero_dim_arrays, skip_kernels
    from ctensor._interop.numpy import results
    from ctensor._interop.numpy import signatures as numpy_signatures
    from ctensor._runtime import hooks
    array_functions, numpy_ufuncs = hooks.import_numpy_handlers()  # both modules import this one
    ufunc_handlers, function_handlers = numpy_ufuncs.UFUNC_HANDLERS, array_functions.FUNCTION_HANDLERS
    raw_argument_handlers = array_functions.RAW_ARGUMENT_HANDLERS
    selectors, follow_first_argument = results.SELECTORS, results.FOLLOW_FIRST_ARGUMENT
    return_zero_dim_arrays, skip_kernels = results.RETURN_ZERO_DIM_ARRAYS, results.SKIP_KERNELS
    signatures, ufunc_module = numpy_signatures, numpy_ufuncs
    return 0


cdef bint is_unsupported_argument_error(object error) except -1:
    """Return whether an instance of `FALLBACK_ERRORS` means that no kernel accepts the arguments.

    Operators reject shapes and dtypes with a plain RuntimeError. A subclass reports a failure to run, such as
    AcceleratorError, OutOfMemoryError or RecursionError, unless it is also an argument error, as LinAlgError and
    NotComplexError are. A deferred error belongs to earlier GPU work, and is raised only once.
    """
    if hasattr(error, "is_deferred"):
        return False
    return (not isinstance(error, RuntimeError) or type(error) is RuntimeError
            or isinstance(error, (NotImplementedError, ValueError, AttributeError)))


cpdef Tensor convert_to_tensor(object value):
    """Convert `value` to a tensor with the shape and dtype that `np.asarray` would give it."""
    cdef Scalar scalar
    if isinstance(value, Tensor):
        return value
    if type(value) is ndarray or type(value) is memmap:
        return wrap_or_copy_ndarray(value)
    if type(value) is list or type(value) is tuple or read_scalar(value, &scalar):
        return wrap_or_copy_ndarray(np.asarray(value))
    raise TypeError(f"value must be a tensor, ndarray, list, tuple or scalar, but got {type(value).__name__}")


cdef inline object cast_operand(object operand, DType dtype):
    cdef Scalar scalar
    if isinstance(operand, Tensor):
        return operand if (<Tensor>operand).dtype is dtype else operand.to(dtype)
    read_scalar(operand, &scalar)
    if scalar.category > dtype.category or not can_represent(dtype, &scalar):
        raise OverflowError(f"{operand!r} is out of range for {dtype}")
    return operand


cdef inline int get_operand_kind(object operand) except -2:
    cdef Scalar scalar
    if isinstance(operand, Tensor):
        return (<Tensor>operand).dtype.id
    if type(operand) is not float and type(operand) is not int and isinstance(operand, numpy_scalar):
        return -1  # unlike a Python scalar, it promotes as a 0-d array
    return DTYPE_COUNT + scalar.category if read_scalar(operand, &scalar) else -1


cdef inline bint have_one_dtype(object values) except -1:
    """Return whether the list or tuple `values` holds only plain tensors of one dtype, and at least one."""
    for value in values:
        if not have_same_dtype(value, values[0]):
            return False
    return len(values) > 0


def promote_operands(values: Any, weak: bool = False) -> Any:
    """Convert `values` to tensors of NumPy's common dtype. If `weak`, Python scalars stay scalars."""
    cdef int operand_kind, kind_mask = 0
    if type(values) is not list and type(values) is not tuple:
        raise TypeError(f"values must be a list or tuple of arrays, but got {type(values).__name__}")
    if have_one_dtype(values):
        return values
    cdef list operands = [
        value if weak and type(value) in (bool, int, float, complex) else convert_to_tensor(value) for value in values
    ]
    for operand in operands:
        kind_mask |= 1 << get_operand_kind(operand)
    cdef DType dtype = promotion_cache.get(kind_mask)
    if dtype is None:
        dtype = promotion_cache[kind_mask] = convert_numpy_dtype(np.result_type(*[
            (np.dtype(get_dtype(operand_kind)) if operand_kind < DTYPE_COUNT
             else WEAK_VALUES[operand_kind - DTYPE_COUNT])
            for operand_kind in range(OPERAND_KIND_COUNT) if kind_mask >> operand_kind & 1
        ]))
    if kind_mask & ((1 << DTYPE_COUNT) - 1) == 0:
        operands[0] = convert_to_tensor(operands[0])
    return [cast_operand(operand, dtype) for operand in operands]


@cython.final
cdef class UfuncHandler:
    """The handler of one ufunc. It casts the operands to the loop that NumPy selects, and calls the operator."""

    cdef object ufunc, operator
    cdef readonly bint is_elementwise
    cdef bint supports_out  # whether the operator accepts out=
    cdef PointwiseOp pointwise_op  # None unless the operator is a single pointwise kernel
    cdef int dense_dtype_mask  # dtypes for which `pointwise_op` has returned NumPy's result dtype without a cast
    cdef dict loop_cache  # maps the operand kinds and dtype= to the loop's input and result dtypes

    def __init__(self, ufunc: Any, operator: Any):
        self.ufunc, self.operator, self.loop_cache = ufunc, operator, {}
        self.is_elementwise = ufunc.signature is None
        self.supports_out = bool(getattr(operator, "out", False))
        self.pointwise_op = getattr(operator, "kernel", None)

    cdef tuple resolve_loop(self, list kinds, DType requested_dtype):
        operand_dtypes = [
            np.dtype(get_dtype(kind)) if kind < DTYPE_COUNT else WEAK_TYPES[kind - DTYPE_COUNT] for kind in kinds
        ]
        kwargs = {} if requested_dtype is None else {"signature": (None,) * len(kinds) + (np.dtype(requested_dtype),)}
        loop = self.ufunc.resolve_dtypes((*operand_dtypes, None), **kwargs)
        input_dtypes = {dtype for dtype, kind in zip(loop, kinds) if kind < DTYPE_COUNT}
        if len(input_dtypes) != 1:
            raise TypeError(f"the ufunc loop must have one input dtype, but got {loop}")
        if self.ufunc is np.signbit:  # NumPy converts integers to floats, which keeps their signs
            return get_dtype(kinds[0]), get_dtype(BOOL)
        return convert_numpy_dtype(input_dtypes.pop()), convert_numpy_dtype(loop[-1])

    def __call__(self, operands: Any, dtype: DType | None = None) -> Tensor:
        return self.run_operator(operands, dtype)

    cdef Tensor run_operator(self, tuple operands, DType requested_dtype=None, Tensor out=None):
        """Return the result, which is `out` if the operator can write to it directly."""
        cdef bint is_binary = len(operands) == 2
        a, b = operands[0], operands[is_binary]
        cdef int kind_a = get_operand_kind(a), kind_b = get_operand_kind(b)
        if kind_a < 0 or kind_b < 0:
            operands = tuple([x if get_operand_kind(x) >= 0 else convert_to_tensor(x) for x in operands])
            return self.run_operator(operands, requested_dtype, out)
        cdef int dtype_key = 0 if requested_dtype is None else requested_dtype.id + 1
        cdef int key = kind_a + OPERAND_KIND_COUNT * (kind_b + OPERAND_KIND_COUNT * dtype_key)
        cdef tuple loop = self.loop_cache.get(key)
        if loop is None:
            loop = self.loop_cache[key] = self.resolve_loop([kind_a, kind_b][:len(operands)], requested_dtype)
        a = cast_operand(a, loop[0])
        if not is_binary:
            b = a
        elif self.pointwise_op is None or not can_promote_implicitly(b, a):
            b = cast_operand(b, loop[0])
        if (out is not None and self.supports_out and out.dtype is loop[1] and has_result_shape(out, a, b)
                and not needs_differentiable_copy(a, b, out)):
            if loop[1] is loop[0] or out.dtype.id == BOOL:
                return self.operator(a, b, out=out) if is_binary else self.operator(a, out=out)
        cdef Tensor result = self.operator(a, b) if is_binary else self.operator(a)
        if result.dtype is not loop[1]:
            raise TypeError(f"the result dtype must be {loop[1]} for {loop[0]} inputs, but got {result.dtype}")
        if self.pointwise_op is not None and requested_dtype is None and kind_a == kind_b == (<DType>loop[0]).id:
            self.dense_dtype_mask |= (self.pointwise_op.common_dtype_ids[kind_a] == kind_a) << kind_a
        return result.clone() if result is operands[0] else result


cdef inline bint can_promote_implicitly(object integers, object floats) noexcept:
    """Return whether the operator itself promotes `integers` to the dtype of `floats`, which saves a copy."""
    return (isinstance(integers, Tensor) and (<Tensor>integers).dtype.category == INTEGRAL
            and isinstance(floats, Tensor) and (<Tensor>floats).dtype.id == FLOAT64)


cdef inline bint has_same_shape(Tensor like, object value) noexcept:
    return (isinstance(value, Tensor) and (<Tensor>value).ndim == like.ndim
            and have_same_sizes(like.ndim, like.sizes, (<Tensor>value).sizes))


cdef inline bint has_result_shape(Tensor out, object a, object b) noexcept:
    """Return whether the result has the shape of `out` without broadcasting. Operators resize any other `out`."""
    if has_same_shape(out, a):
        return not isinstance(b, Tensor) or has_same_shape(out, b)
    return not isinstance(a, Tensor) and has_same_shape(out, b)


cdef inline bint needs_differentiable_copy(object a, object b, Tensor out) except -1:
    """Return whether the result must be copied to `out`: `out=` records no gradient unless it is an operand."""
    if out is a or out is b:
        return False
    return (should_record_grad(out) or (isinstance(a, Tensor) and should_record_grad(a))
            or (isinstance(b, Tensor) and should_record_grad(b)))


cdef bint has_foreign_override(tuple operands) except -1:
    """Return whether an operand overrides `__array_ufunc__`, as Dask and xarray arrays, which wrap tensors, do."""
    for operand in operands:
        if not (isinstance(operand, Tensor) or operand is None or type(operand) in (float, int)):
            if getattr(type(operand), "__array_ufunc__", ndarray.__array_ufunc__) is not ndarray.__array_ufunc__:
                return True
    return False


cdef object run_ufunc_handler(UfuncHandler ufunc_handler, tuple operands, dict kwargs):
    if not kwargs:
        return ufunc_handler.run_operator(operands)
    cdef tuple outs = kwargs.get("out")
    if outs is None or len(kwargs) > 1 or not ufunc_handler.is_elementwise:
        return ufunc_module.call_ufunc_handler(ufunc_handler, operands, **kwargs)
    result = ufunc_handler.run_operator(operands, None, outs[0])
    return result if result is outs[0] else ufunc_module.write_to_out(result, outs[0])


cdef inline bint acts_as_ndarray(Tensor tensor) except -1:
    """Return whether `tensor` is of a subclass that follows NumPy's conventions, as Dask's chunks do."""
    return type(tensor) is not Tensor and getattr(tensor, "_acts_as_ndarray", False)


cdef bint requires_tensor_result(object value) except -1:
    """Return whether `value` is or contains a tensor whose history, device, dtype or class an ndarray would lose."""
    if isinstance(value, Tensor):
        return (should_record_grad(value) or not is_cpu_tensor(value) or not (<Tensor>value).dtype.format
                or acts_as_ndarray(value))
    if type(value) is list or isinstance(value, tuple):
        for item in value:
            if requires_tensor_result(item):
                return True
    return False


cdef inline bint has_argument_requiring_tensors(tuple args, dict kwargs) except -1:
    return requires_tensor_result(args) or (len(kwargs) > 0 and requires_tensor_result(list(kwargs.values())))


cdef object convert_to_numpy(object result, object func, dict kwargs):
    """Convert a kernel's result to the type that NumPy's `func` returns, without a copy."""
    if type(result) is list:
        return [convert_to_numpy(item, func, kwargs) for item in result]
    if not isinstance(result, Tensor) or (kwargs and kwargs.get("out") is not None):
        return result
    array = make_ndarray_view(result)
    return array if (<Tensor>result).ndim or func in return_zero_dim_arrays else array[()]


cdef bint select_ufunc_results(str method, tuple operands, dict kwargs) except -1:
    """Return whether the ufunc method returns tensors, as it does where NumPy calls `__array_wrap__`."""
    if method == "__call__":
        if any([isinstance(operand, Tensor) for operand in operands]):
            return True
    elif method != "outer" and isinstance(operands[0], Tensor):
        return True
    return has_argument_requiring_tensors(operands, kwargs)


@register_tensor_attribute("__array_ufunc__")
def call_ufunc(input: Tensor, /, ufunc: Any, method: str, *operands: Any, **kwargs: Any) -> Any:
    if ufunc_module is None:
        load_handlers()
    if has_foreign_override(operands):
        return NotImplemented
    if kwargs and has_foreign_override((*kwargs.get("out", ()), kwargs.get("where"))):
        return NotImplemented
    cdef bint is_call = method == "__call__"
    if is_call and not kwargs and operands[0] is not input and len(operands) == 2 and not acts_as_ndarray(input):
        # NumPy turns `scalar + tensor` into this call, in which the scalar must promote as a Python scalar does.
        # For a comparison, it first converts the scalar to a 0-d array.
        left_operand = operands[0]
        if isinstance(left_operand, numpy_scalar) or (
                type(left_operand) is ndarray and ufunc in ufunc_module.COMPARISONS and not left_operand.ndim):
            if ufunc in ufunc_module.REFLECTIONS and left_operand.dtype.kind in "biufcV":
                return getattr(input, ufunc_module.REFLECTIONS[ufunc])(left_operand[()])
    cause = None
    cdef unsigned int suspended_modes = suspend_autocast(None)  # NumPy's functions keep NumPy's dtypes
    try:
        if is_call and (ufunc_handler := ufunc_handlers.get(ufunc)) is not None:
            return run_ufunc_handler(ufunc_handler, operands, kwargs)
        if (handler := ufunc_module.METHOD_HANDLERS.get((ufunc, method))) is not None:
            result = handler(*operands, **kwargs)
            return result if select_ufunc_results(method, operands, kwargs) else convert_to_numpy(result, None, kwargs)
    except FALLBACK_ERRORS as error:
        if not is_unsupported_argument_error(error):
            raise
        cause = error.with_traceback(None)
    finally:
        resume_autocast(suspended_modes)
    name = ufunc.__name__ if is_call else f"{ufunc.__name__}.{method}"
    targets = operands[:1] if method == "at" else kwargs.get("out", ())
    selection = select_ufunc_results(method, operands, kwargs)
    return run_in_numpy(input, name, getattr(ufunc, method), operands, kwargs, targets, selection, cause)


cdef inline UfuncHandler get_ufunc_handler(PyObject* ufunc):
    """Return the handler of `ufunc` or None, through a direct-mapped cache, which is faster than `ufunc_handlers`."""
    cdef PyObject** entry = &ufunc_handler_cache[(<size_t>ufunc >> 4) % UFUNC_CACHE_SIZE]
    if entry[0] == NULL or <PyObject*>(<UfuncHandler>entry[0]).ufunc != ufunc:
        handler = ufunc_handlers.get(<object>ufunc)
        if handler is None:
            return None
        entry[0] = <PyObject*>handler
    return <UfuncHandler>entry[0]


cdef object vectorcall_ufunc(object input, PyObject* const* args, Py_ssize_t arg_count, PyObject* kwnames):
    """Run common calls directly on their `PointwiseOp`, since NumPy's dispatch costs as much as a small operator."""
    cdef UfuncHandler ufunc_handler
    if (kwnames == NULL and 2 < arg_count < 5 and have_same_dtype(<object>args[2], <object>args[arg_count - 1])
            and ufunc_module is not None and <object>args[1] == "__call__" and not get_call_modes()):
        ufunc_handler = get_ufunc_handler(args[0])
        if (ufunc_handler is not None and ufunc_handler.dense_dtype_mask >> (<Tensor>args[2]).dtype.id & 1
                and ufunc_handler.pointwise_op.arity == arg_count - 2):
            try:
                return run_pointwise_dense(ufunc_handler.pointwise_op, <Tensor>args[2], <Tensor>args[arg_count - 1])
            except FALLBACK_ERRORS as error:  # the slow path repeats the call, and falls back to NumPy
                if not is_unsupported_argument_error(error):
                    raise
    return PyObject_Vectorcall(MethodType(ufunc_slow_path, input), args, arg_count, kwnames)


cdef object ufunc_slow_path = call_ufunc
cdef PyMethodDef ufunc_method_def = PyMethodDef(
    "__array_ufunc__", <PyCFunction><void*>vectorcall_ufunc, METH_FASTCALL | METH_KEYWORDS,
    "__array_ufunc__($self, /, ufunc, method, *operands, **kwargs)\n--\n\n",
)
set_tensor_attribute("__array_ufunc__", PyDescr_NewMethod(<PyTypeObject*>Tensor, &ufunc_method_def))


cdef object run_function_handler(object handler, tuple args, dict kwargs):
    if not kwargs:
        return handler(*args)
    out = kwargs.get("out")
    kwargs = {name: value for name, value in kwargs.items() if name != "out" and value is not NOT_GIVEN}
    result = handler(*args, **kwargs)
    if out is None:
        return result
    if not (isinstance(out, Tensor) and has_same_shape(out, result) and out.dtype is result.dtype):
        raise TypeError("out must be a tensor with the result's shape and dtype")
    return out.copy_(result)


cdef object select_function_results(object func, tuple args, dict kwargs):
    """Return whether `func` returns tensors, or a tuple with that flag for each item of its result."""
    if func in follow_first_argument and isinstance(args[0], Tensor):
        return True
    if has_argument_requiring_tensors(args, kwargs):
        return True
    selector = selectors.get(func)
    return selector is not None and selector(*args, **kwargs)


@register_tensor_attribute("__array_function__")
def call_function(input: Tensor, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if ufunc_module is None:
        load_handlers()
    for cls in types:
        if cls is not Tensor and not issubclass(cls, Tensor):
            if cls.__array_function__ is not ndarray.__array_function__:
                return NotImplemented
    if not args:
        args, kwargs = signatures.make_first_argument_positional(func, kwargs)
    selection = select_function_results(func, args, kwargs)
    cause = None
    cdef unsigned int suspended_modes = suspend_autocast(None)  # NumPy's functions keep NumPy's dtypes
    try:
        if (handler := function_handlers.get(func)) is not None and (selection or func not in skip_kernels):
            tensor_args = args if isinstance(args[0], Tensor) else (convert_to_tensor(args[0]), *args[1:])
            result = run_function_handler(handler, tensor_args, kwargs)
            return result if selection else convert_to_numpy(result, func, kwargs)
        if (handler := raw_argument_handlers.get(func)) is not None:
            result = run_function_handler(handler, args, kwargs)
            return result if selection else convert_to_numpy(result, func, kwargs)
    except FALLBACK_ERRORS as error:
        if not is_unsupported_argument_error(error):
            raise
        cause = error.with_traceback(None)
    finally:
        resume_autocast(suspended_modes)
    # The undecorated implementation does not dispatch again on a tensor in a container that is not unpacked.
    # A factory has no `_implementation`, and was dispatched by `like=`, which asks for a tensor.
    implementation = getattr(func, "_implementation", func)
    targets = signatures.get_written_arguments(func, args, kwargs)
    selection = implementation is func or selection
    return run_in_numpy(input, func.__name__, implementation, args, kwargs, targets, selection, cause)
