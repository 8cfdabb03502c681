"""The callable objects that `registry.op` publishes, and the one call path from their arguments to the definition.

`call_operator` honors `__torch_function__`, `run_operator` names errors, `run_unannotated` tests the mode word,
`run_in_modes` applies the profiler and autocast, and `run_definition` adapts the arguments. All take vectorcall
arguments, with None for no keyword names. Rare cases are separate functions, which keeps the common frames small.
"""

from cpython.object cimport PyObject, PyTypeObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from ctensor._core cimport Tensor, is_sparse, make_alias
from ctensor._cpython cimport PyObject_Vectorcall, TypeSlots, steal_result
from ctensor._device cimport Device
from ctensor._dtype cimport DType, Scalar, check_cast, read_scalar
from ctensor._runtime.autocast cimport (
    AutocastRule, cast_arguments, evict_cached_casts, resume_autocast, suspend_autocast,
)
from ctensor._runtime.autograd_graph cimport check_inplace, should_record_grad
from ctensor._runtime.differentiable_copy cimport clone_to_dtype, copy_into
from ctensor._runtime.ndarray cimport convert_numpy_dtype, is_ndarray
from ctensor._runtime.out_argument cimport check_out, copy_to_out
from ctensor._runtime.pointwise cimport PointwiseOp, can_hold_result, run_pointwise_dense, run_pointwise_in_place
from ctensor._runtime.temporaries cimport find_temporaries, may_be_temporary
from ctensor._runtime.type_promotion cimport have_same_dtype
from ctensor._shape cimport as_list, have_same_sizes
from ctensor._thread_state cimport MODE_FUSION, MODE_SUSPEND_TORCH_FUNCTION, thread_objects

import sys
from types import FunctionType, MethodType
from typing import Any, Optional

import numpy as np

from ctensor import _namespace
from ctensor._options import TensorOptions
from ctensor._runtime import torch_function
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects

cdef extern from "Python.h":
    ctypedef object (*VectorcallFunction "vectorcallfunc")(
        PyObject* callable, PyObject* const* args, size_t nargsf, PyObject* names
    )

    const unsigned long Py_TPFLAGS_HAVE_VECTORCALL, Py_TPFLAGS_METHOD_DESCRIPTOR
    Py_ssize_t PyVectorcall_NARGS(size_t nargsf)
    object PyVectorcall_Call(object callable, object args, object kwargs)

# The type of `run_unannotated`, with the check for a NULL result left to the caller.
ctypedef PyObject* (*UncheckedRunner)(Operator, PyObject* const*, Py_ssize_t, tuple, bint) noexcept

cdef enum:
    MAX_IN_PLACE_ARGUMENTS = 16

cdef enum OutMode:  # whether out= is rejected, receives a copy of the result, or is a parameter of the definition
    OUT_UNSUPPORTED, OUT_COPIED, OUT_PARAMETER

cdef dict NUMPY_KEYWORD_ALIASES = {
    "axis": "dim", "axis0": "dim0", "axis1": "dim1", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input",
    "x2": "other",
}
cdef frozenset SPECIAL_KEYWORDS = frozenset([*NUMPY_KEYWORD_ALIASES, "dtype", "options", "out"])
cdef tuple PREFIXED_ERROR_TYPES = (
    RuntimeError, NotImplementedError, TypeError, ValueError, IndexError, OverflowError, MemoryError, BufferError,
)
# These accept PyTorch's tensors.
cdef tuple CONVERSION_FUNCTIONS = ("tensor", "new_tensor", "as_tensor", "asarray", "from_dlpack")
cdef object OPTIONS_TYPE = TensorOptions, OPTIONAL_TENSOR = Optional[Tensor]
cdef object numpy_dtype = np.dtype
cdef object OUT_NAME = sys.intern("out")
cdef tuple OUT_KEYWORD = (OUT_NAME,)
cdef object DISABLED_TORCH_FUNCTION = torch_function.call_without_interception
cdef bint has_torch_function_subclass = False  # whether any subclass of Tensor has a __torch_function__


cdef class Operator:
    """One variant of an operator. It adapts the arguments, calls the definition, and adds its name to errors."""

    cdef VectorcallFunction vectorcall
    cdef readonly object definition
    cdef readonly PointwiseOp kernel  # replaces the definition for tensors of one supported dtype, or None
    cdef PointwiseOp overwriting_kernel  # the definition's kernel if its result may overwrite a temporary, or None
    cdef readonly OutMode out
    cdef readonly bint in_place
    cdef readonly bint is_binary_operator  # returns NotImplemented for an operand of an unknown type
    cdef readonly bint reflected
    cdef readonly bint factory  # a device, dtype or TensorOptions may follow the positional arguments
    cdef readonly object autocast  # the argument of `registry.op`
    cdef AutocastRule autocast_rule  # or None
    cdef str display_name  # the name in errors
    cdef tuple tensor_parameters  # (index, name, is_optional); empty for a Cython definition, which checks its own
    cdef bint has_tensor_parameters
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self):
        self.vectorcall, self.tensor_parameters = <VectorcallFunction>call_operator, ()

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    def __repr__(self):
        return f"<ctensor operator {self.__qualname__}>"

    def __reduce__(self):
        return self.__qualname__

    def __get__(self, instance, owner):  # makes `inspect` and `help` treat this as a built-in routine
        return self

    @property
    def __signature__(self):
        from ctensor._runtime.signatures import get_signature

        return get_signature(self, isinstance(self, MethodOperator))


cdef class MethodOperator(Operator):
    """A variant that binds to a tensor. Like a built-in function, a plain Operator does not bind."""

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)


cdef int enable_vectorcall(object cls, unsigned long flags) except -1:
    cdef Operator instance = Operator()
    (<TypeSlots*><PyTypeObject*>cls).tp_vectorcall_offset = <char*>&instance.vectorcall - <char*><PyObject*>instance
    (<TypeSlots*><PyTypeObject*>cls).tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | flags
    return 0


enable_vectorcall(Operator, 0)
enable_vectorcall(MethodOperator, Py_TPFLAGS_METHOD_DESCRIPTOR)


cdef inline bint is_operand(Operator self, object value) except -1:
    """Return whether a Python operator accepts `value`.

    As in PyTorch, `tensor + ndarray` is left to the ndarray, which calls the ufunc and so promotes by NumPy's rules.
    As `torch`, so is `tensor += ndarray`, which then binds a new tensor.
    """
    cdef Scalar scalar
    return (isinstance(value, Tensor) or read_scalar(value, &scalar)
            or (self.in_place and is_ndarray(value) and not _namespace.is_torch_alias()))


cdef inline bint is_option(object value) noexcept:
    return type(value) is DType or type(value) is Device or type(value) is str or type(value) is OPTIONS_TYPE


cdef inline bint has_positional_options(Operator self, PyObject* const* args, Py_ssize_t arg_count) noexcept:
    return self.factory and arg_count > 1 and is_option(<object>args[arg_count - 1])


cdef tuple move_options_to_keywords(tuple args, dict kwargs):
    """Move a factory's trailing options to the keywords, and let `out` supply those that are missing."""
    option_args = [] if (options := kwargs.pop("options", None)) is None else [options]
    while len(args) > 1 and is_option(args[-1]):
        args, option_args = args[:-1], [*option_args, args[-1]]
    for value in option_args:
        if not is_option(value):
            raise TypeError(f"options must be TensorOptions, but got {type(value).__name__}")
        if type(value) is OPTIONS_TYPE:
            keywords = value.keywords()
        else:
            keywords = {"dtype" if type(value) is DType else "device": value}
        for name in keywords:
            if kwargs.get(name) is not None:
                raise TypeError(f"got more than one {name}")
        kwargs.update(keywords)
    if isinstance(out := kwargs.get("out"), Tensor):
        kwargs["dtype"], kwargs["device"] = kwargs.get("dtype") or out.dtype, kwargs.get("device") or out.device
    return args


cdef tuple get_positional_arguments(PyObject* const* args, Py_ssize_t arg_count):
    return tuple([<object>arg for arg in args[:arg_count]])


cdef dict get_keyword_arguments(PyObject* const* args, Py_ssize_t arg_count, tuple names):
    cdef Py_ssize_t i
    return {names[i]: <object>args[arg_count + i] for i in range(count_keywords(names))}


cdef inline Py_ssize_t count_keywords(tuple names) noexcept:
    return 0 if names is None else len(names)


cdef inline tuple get_keyword_names(dict kwargs):
    return tuple(kwargs) if kwargs else None


cdef inline object call_definition(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    cdef PyObject* keyword_names = NULL
    if names is not None:
        keyword_names = <PyObject*>names
    return PyObject_Vectorcall(self.definition, args, arg_count, keyword_names)


cdef bint find_overloaded_args(PyObject* const* args, Py_ssize_t arg_count, list matches) except -1:
    """Return whether an argument, or an item of a list or tuple, has a `__torch_function__`.

    Each one is appended to `matches`, unless that is None.
    """
    cdef bint has_match = False
    for arg in args[:arg_count]:
        if type(<object>arg) is list or type(<object>arg) is tuple:
            for item in <object>arg:
                has_match |= has_torch_function(item) and add_match(matches, item)
        else:
            has_match |= has_torch_function(<object>arg) and add_match(matches, <object>arg)
    return has_match


cdef inline bint add_match(list matches, object value) except -1:
    if matches is not None:
        matches.append(value)
    return True


cdef inline bint is_overloaded_call(PyObject* const* args, Py_ssize_t arg_count) except -1:
    return find_overloaded_args(args, arg_count, None) and not get_modes(MODE_SUSPEND_TORCH_FUNCTION)


cdef inline bint has_torch_function(object value) except -1:
    return (type(value) is not Tensor and isinstance(value, Tensor)
            and value.__torch_function__ is not DISABLED_TORCH_FUNCTION)


cdef tuple find_tensor_parameters(object definition):
    definition = getattr(definition, "__wrapped__", definition)
    if type(definition) is not FunctionType:
        return ()
    code, annotations = definition.__code__, definition.__annotations__
    names = code.co_varnames[:code.co_argcount]
    return tuple([
        (index, name, annotation is not Tensor) for index, name in enumerate(names)
        if (annotation := annotations.get(name)) is Tensor or annotation == OPTIONAL_TENSOR
    ])


cdef inline bint can_run_kernel(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names) noexcept:
    """Return whether the arguments are plain tensors of one dtype that the operator's pointwise kernel supports."""
    return (self.kernel is not None and names is None and arg_count == self.kernel.arity
            and have_same_dtype(<object>args[0], <object>args[arg_count - 1])
            and self.kernel.common_dtype_ids[(<Tensor>args[0]).dtype.id] >= 0)


cdef object call_operator(Operator self, PyObject* const* args, size_t nargsf, PyObject* keyword_names):
    """Call an operator. This is every variant's vectorcall function."""
    cdef Py_ssize_t arg_count = PyVectorcall_NARGS(nargsf)
    cdef PyObject* names = keyword_names if keyword_names != NULL and len(<tuple>keyword_names) else <PyObject*>None
    cdef int temporary_mask
    if (self.overwriting_kernel is not None and arg_count == self.overwriting_kernel.arity and keyword_names == NULL
            and (may_be_temporary(args[0]) or may_be_temporary(args[arg_count - 1]))
            and not (get_call_modes() or get_modes(MODE_FUSION))):
        temporary_mask = find_temporaries(args, arg_count, MethodOperator)
        if temporary_mask and (result := try_overwrite_temporary(self, args, arg_count, temporary_mask)) is not None:
            return result
    cdef bint runs_kernel = can_run_kernel(self, args, arg_count, <tuple>names)
    if not runs_kernel:
        if self.is_binary_operator and arg_count == 2 and not is_operand(self, <object>args[1]):
            return reject_operand(self, <object>args[0], <object>args[1])
        if has_torch_function_subclass and is_overloaded_call(args, arg_count + count_keywords(<tuple>names)):
            return call_torch_function(self, args, arg_count, <tuple>names)
    return run_operator(self, args, arg_count, <tuple>names, runs_kernel)


cdef Tensor try_overwrite_temporary(Operator self, PyObject* const* args, Py_ssize_t arg_count, int temporary_mask):
    """Run with one of the arguments in `temporary_mask` as `out`. Return None if none can hold the result."""
    cdef PyObject* operands[3]
    cdef Tensor out
    cdef int i
    if is_overloaded_call(args, arg_count):
        return None
    for i in range(arg_count):
        if isinstance(<object>args[i], Tensor) and is_sparse(<Tensor>args[i]):
            return None
        operands[arg_count - 1 - i if self.reflected else i] = args[i]
    for i in range(arg_count):
        try:
            if not (temporary_mask >> i & 1 and can_hold_result(self.overwriting_kernel, operands, <Tensor>args[i])):
                continue
        except (RuntimeError, OverflowError):  # the call without `out` raises it again, with the operator's name
            return None
        operands[0], operands[arg_count - 1], operands[arg_count] = args[0], args[arg_count - 1], args[i]
        out = run_operator(self, operands, arg_count, OUT_KEYWORD, False)
        out.storage.version = 0
        return make_alias(out)
    return None


cdef object reject_operand(Operator self, object input, object other):
    if not is_ndarray(other):
        check_no_pytorch_objects(self.display_name, (input, other))
    return NotImplemented


cdef object call_torch_function(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    overloaded_args = []
    find_overloaded_args(args, arg_count + count_keywords(names), overloaded_args)
    return torch_function.intercept(
        self, overloaded_args, get_positional_arguments(args, arg_count), get_keyword_arguments(args, arg_count, names)
    )


def redispatch(func: Any, args: tuple, kwargs: dict) -> Any:
    """Run the operator `func` without its `__torch_function__`. The operators that it calls are intercepted."""
    values = [*args, *kwargs.values()]
    return run_operator(<Operator?>func, PySequence_Fast_ITEMS(values), len(args), get_keyword_names(kwargs), False)


cdef inline object run_operator(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names,
                                bint runs_kernel):
    # A `try` statement would save the exception state on every call, so only a call that has failed enters one.
    cdef PyObject* result = (<UncheckedRunner>run_unannotated)(self, args, arg_count, names, runs_kernel)
    return steal_result(result) if result != NULL else raise_annotated_error(self, args, arg_count, names)


cdef object raise_annotated_error(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    try:
        steal_result(NULL)
    except Exception as error:
        # A deprecated call has too many positional arguments, so it has failed before doing any work.
        call = None
        if type(error) is TypeError:
            from ctensor._runtime.deprecated_calls import translate_call

            call = translate_call(self.display_name, get_positional_arguments(args, arg_count))
        if call is None:
            annotate_error(self, args, arg_count + count_keywords(names), error)
            raise
    return self(*call[0], **call[1], **get_keyword_arguments(args, arg_count, names))


cdef inline object run_unannotated(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names,
                                   bint runs_kernel):
    if get_call_modes():
        return run_in_modes(self, args, arg_count, names)
    return run_kernel(self, args, arg_count) if runs_kernel else run_definition(self, args, arg_count, names)


cdef object run_in_modes(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    """Record the call if the profiler is on, and cast the arguments if autocast is."""
    cdef unsigned int modes = get_call_modes(), suspended_modes = 0
    event = None
    if modes & MODE_PROFILER:
        event = thread_objects.profiler.begin_operator(
            self.display_name, get_positional_arguments(args, arg_count + count_keywords(names))
        )
    try:
        if modes & (MODE_AUTOCAST_CPU | MODE_AUTOCAST_CUDA):
            kwargs = None if self.autocast_rule is None else get_keyword_arguments(args, arg_count, names)
            rule = None if kwargs is None or kwargs.get("out") is not None else self.autocast_rule
            suspended_modes = suspend_autocast(rule)
            for arg in args[:arg_count + count_keywords(names)]:
                evict_cached_casts(<object>arg)
            if rule is not None:
                values = list(get_positional_arguments(args, arg_count))
                cast_arguments(rule, modes, self.reflected, values, kwargs)
                values.extend(kwargs.values())
                args, names = PySequence_Fast_ITEMS(values), get_keyword_names(kwargs)
        if can_run_kernel(self, args, arg_count, names):
            return run_kernel(self, args, arg_count)
        return run_definition(self, args, arg_count, names)
    finally:
        resume_autocast(suspended_modes)
        if event is not None:
            event.end()


cdef inline Tensor run_kernel(Operator self, PyObject* const* args, Py_ssize_t arg_count):
    if self.in_place:
        return run_pointwise_in_place(self.kernel, <Tensor>args[0], <Tensor>args[arg_count - 1])
    return run_pointwise_dense(self.kernel, <Tensor>args[0], <Tensor>args[arg_count - 1])


cdef inline object run_definition(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    """Adapt the arguments of this variant to the definition, and call that."""
    if ((names is not None and not has_plain_keywords(self, names, args + arg_count))
            or has_positional_options(self, args, arg_count)):
        return normalize_and_run(self, args, arg_count, names)
    return run_normalized(self, args, arg_count, names)


cdef inline object run_normalized(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    if self.has_tensor_parameters:
        check_tensor_arguments(self, args, arg_count, names)
    if self.reflected:
        return run_reflected(self, args, arg_count, names)
    if self.in_place:
        return run_in_place(self, args, arg_count, names)
    if names is not None and self.out == OUT_COPIED and has_out_keyword(names):
        return run_and_copy_to_out(self, args, arg_count, names)
    return call_definition(self, args, arg_count, names)


cdef inline bint has_out_keyword(tuple normalized_names) except -1:
    name = normalized_names[len(normalized_names) - 1]
    return name is OUT_NAME or name == OUT_NAME


cdef object run_reflected(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    cdef PyObject* swapped_args[2]
    if arg_count != 2 or names is not None:
        kwargs = get_keyword_arguments(args, arg_count, names)
        operands = get_positional_arguments(args, arg_count) + ((kwargs.pop("other"),) if "other" in kwargs else ())
        if len(operands) != 2:
            raise TypeError(f"a reflected operator must have 2 operands, but got {len(operands)}")
        return self.definition(operands[1], operands[0], **kwargs)
    swapped_args[0], swapped_args[1] = args[1], args[0]
    return call_definition(self, swapped_args, 2, None)


cdef object run_and_copy_to_out(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    result = call_definition(self, args, arg_count, names[:-1] if len(names) > 1 else None)
    out = <object>args[arg_count + len(names) - 1]
    return result if out is None else copy_results_to_out(result, out)


cdef bint has_plain_keywords(Operator self, tuple names, PyObject* const* values) except -1:
    """Return whether the keywords are known to need no `normalize_and_run`."""
    cdef Py_ssize_t i
    for i in range(len(names)):
        name = names[i]
        if name is OUT_NAME:
            if i < len(names) - 1 or self.factory:
                return False
        elif name in SPECIAL_KEYWORDS:
            if name != "dtype" or (type(<object>values[i]) is not DType and <object>values[i] is not None):
                return False
    return True


cdef object normalize_and_run(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    """Translate NumPy's keywords and dtypes and a factory's options, make `out` the last keyword, and run."""
    cdef list keywords = [] if names is None else list(names)
    cdef list values = [<object>arg for arg in args[:arg_count + len(keywords)]]
    cdef bint moves_arguments = has_positional_options(self, args, arg_count)
    cdef Py_ssize_t i
    for i in range(len(keywords)):
        name, value = keywords[i], values[arg_count + i]
        if (alias := NUMPY_KEYWORD_ALIASES.get(name)) is not None:
            if alias in keywords:
                raise TypeError(f"got both '{name}' and '{alias}'")
            keywords[i] = alias
        elif name != "dtype":
            moves_arguments |= name in SPECIAL_KEYWORDS
        elif not (value is None or isinstance(value, (DType, str))):
            values[arg_count + i] = convert_numpy_dtype(numpy_dtype(value))
    if not moves_arguments:
        return run_normalized(self, PySequence_Fast_ITEMS(values), arg_count, tuple(keywords))
    positional_args, kwargs = tuple(values[:arg_count]), dict(zip(keywords, values[arg_count:]))
    if self.factory:
        positional_args = move_options_to_keywords(positional_args, kwargs)
    if "out" in kwargs:
        kwargs["out"] = kwargs.pop("out")
    values = [*positional_args, *kwargs.values()]
    return run_normalized(self, PySequence_Fast_ITEMS(values), len(positional_args), get_keyword_names(kwargs))


cdef int check_tensor_arguments(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names) except -1:
    cdef Py_ssize_t index
    cdef tuple parameter
    for parameter in self.tensor_parameters:
        index = parameter[0]
        if index >= arg_count:
            if names is None or parameter[1] not in names:
                continue
            index = arg_count + names.index(parameter[1])
        if not isinstance(<object>args[index], Tensor) and not (<object>args[index] is None and parameter[2]):
            raise TypeError(f"'{parameter[1]}' must be a tensor, but got {type(<object>args[index]).__name__}")
    return 0


cdef object run_in_place(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    cdef PyObject* adapted_args[MAX_IN_PLACE_ARGUMENTS + 1]
    cdef Py_ssize_t i, value_count = arg_count + count_keywords(names)
    if not arg_count or not isinstance(<object>args[0], Tensor) or (names is not None and has_out_keyword(names)):
        raise TypeError("an in-place operator must be called on a tensor, and without out=")
    if value_count > MAX_IN_PLACE_ARGUMENTS:
        raise TypeError(f"the number of arguments must be at most {MAX_IN_PLACE_ARGUMENTS}, but got {value_count}")
    if self.out != OUT_PARAMETER:
        return run_and_copy_to_input(self, args, arg_count, names)
    for i in range(value_count):
        adapted_args[i] = args[i]
    adapted_args[value_count] = args[0]
    return call_definition(self, adapted_args, arg_count, OUT_KEYWORD if names is None else names + OUT_KEYWORD)


cdef Tensor run_and_copy_to_input(Operator self, PyObject* const* args, Py_ssize_t arg_count, tuple names):
    cdef PyObject* adapted_args[MAX_IN_PLACE_ARGUMENTS]
    cdef Py_ssize_t i, value_count = arg_count + count_keywords(names)
    cdef Tensor target = <Tensor>args[0]
    # The definition may save its input for the gradient, so it gets a copy that the write does not modify.
    cdef bint source_requires_grad = False
    for arg in args[:value_count]:
        source_requires_grad |= isinstance(<object>arg, Tensor) and should_record_grad(<Tensor>arg)
    original = clone_to_dtype(target, target.dtype) if check_inplace(target, source_requires_grad) else target
    for i in range(value_count):
        adapted_args[i] = <PyObject*>original if args[i] == args[0] else args[i]
    cdef Tensor result = call_definition(self, adapted_args, arg_count, names)
    check_cast(result.dtype, target.dtype)
    if result.ndim != target.ndim or not have_same_sizes(result.ndim, result.sizes, target.sizes):
        raise RuntimeError(
            f"the result's shape {as_list(result.ndim, result.sizes)} doesn't match "
            f"the tensor's shape {as_list(target.ndim, target.sizes)}"
        )
    copy_into(target, result)
    return target


cdef object copy_results_to_out(object result, object out):
    if isinstance(result, Tensor) and isinstance(out, Tensor):
        return copy_to_out(result, out)
    if not isinstance(result, tuple):
        raise TypeError(f"out= must be a tensor, but got {type(out).__name__}")
    if not isinstance(out, (tuple, list)) or [isinstance(target, Tensor) for target in out] != [True] * len(result):
        actual = [type(target).__name__ for target in out] if isinstance(out, (tuple, list)) else type(out).__name__
        raise TypeError(f"out= must be {len(result)} tensors, but got {actual}")
    for value, target in zip(result, out):
        check_out(value, target)
    for value, target in zip(result, out):
        copy_to_out(value, target)
    return tuple.__new__(type(result), out)


cdef int annotate_error(Operator self, PyObject* const* args, Py_ssize_t value_count, object error) except -1:
    """Prefix the message with this operator's name, replacing that of any operator that it called.

    Raise instead if an argument is an object of PyTorch. Calls that succeed pay nothing for that check.
    """
    check_no_pytorch_objects(
        self.display_name, get_positional_arguments(args, value_count), self.display_name in CONVERSION_FUNCTIONS
    )
    if type(error) in PREFIXED_ERROR_TYPES and len(error.args) == 1 and type(error.args[0]) is str:
        name = f"{self.definition.__name__}()"
        detail = vars(error).setdefault("_detail", error.args[0].removeprefix(f"{name} ").removeprefix(f"{name}: "))
        error.args = (f"{self.display_name}(): {detail}",)
    return 0


def enable_torch_function() -> None:
    """Make every operator check its arguments for a `__torch_function__`, now that a subclass of Tensor has one."""
    global has_torch_function_subclass
    has_torch_function_subclass = True


cdef class OperatorFactory:
    """Creates the variants of one definition. `registry.op` documents the parameters."""

    cdef object definition
    cdef str name
    cdef OutMode out
    cdef bint factory
    cdef PointwiseOp kernel
    cdef object autocast
    cdef AutocastRule autocast_rule
    cdef tuple tensor_parameters

    def __init__(self, definition: Any, name: str, out: Any, factory: Any, kernel: Any, autocast: Any) -> None:
        code = definition.__code__
        has_out_parameter = "out" in code.co_varnames[:code.co_argcount + code.co_kwonlyargcount]
        self.definition, self.name, self.factory, self.kernel = definition, name, factory, kernel
        self.out = OUT_PARAMETER if has_out_parameter else OUT_COPIED if out else OUT_UNSUPPORTED
        self.tensor_parameters = find_tensor_parameters(definition)
        self.autocast, self.autocast_rule = autocast, AutocastRule(autocast, definition) if autocast else None

    cdef Operator create_variant(self, object cls, str name, str display_name, bint in_place, bint reflected):
        cdef Operator variant = cls()
        variant.definition, variant.display_name, variant.out = self.definition, display_name, self.out
        variant.in_place, variant.reflected, variant.factory = in_place, reflected, self.factory
        variant.tensor_parameters, variant.has_tensor_parameters = self.tensor_parameters, bool(self.tensor_parameters)
        variant.kernel = None if reflected else self.kernel
        if not in_place:
            variant.overwriting_kernel = self.kernel if self.out == OUT_PARAMETER else None
            variant.autocast, variant.autocast_rule = self.autocast, self.autocast_rule
        variant.__name__, variant.__qualname__ = name, name if cls is Operator else f"Tensor.{name}"
        variant.__module__, variant.__wrapped__ = "ctensor", self.definition
        variant.__doc__ = f"Apply `{self.name}` in place." if in_place else self.definition.__doc__
        return variant

    def create_function(self, name: str) -> Any:
        return self.create_variant(Operator, name, name, False, False)

    def create_method(self, name: str, in_place: bool) -> Any:
        return self.create_variant(MethodOperator, name, name, in_place, False)

    def create_special_method(self, name: str, in_place: bool, reflected: bool, is_binary: bool) -> Any:
        """Create a method such as `__add__`. Its errors have the operator's name."""
        variant = self.create_variant(MethodOperator, name, self.name + "_" * in_place, in_place, reflected)
        variant.is_binary_operator = is_binary
        return variant
