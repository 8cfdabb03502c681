"""Handlers that implement NumPy's functions with ctensor's operators.

Each handler takes the subset of NumPy's arguments that the operators support, and returns NumPy's result. It rejects
any other call by raising, which includes the TypeError for an argument that its signature lacks.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ctensor import _namespace
from ctensor._core import Tensor
from ctensor._dtype import DType, get_dtype_by_name
from ctensor._interop.numpy.dispatch import convert_to_tensor, promote_operands
from ctensor._layout import contiguous_format
from ctensor._ops.sorting.sort import select_by_rank, sort_values
from ctensor._runtime import hooks
from ctensor._runtime.registry import functions
from ctensor._spec.dtypes import BY_NAME

Handler = Callable[..., Any]
FUNCTION_HANDLERS: dict[Any, Handler] = {}  # the first argument is converted to a tensor
RAW_ARGUMENT_HANDLERS: dict[Any, Handler] = {}  # the arguments are passed unchanged
_FULL_SLICE, _REVERSED_SLICE = slice(None), slice(None, None, -1)


def _register_handler(
    *numpy_functions: Any, table: dict[Any, Handler] = FUNCTION_HANDLERS
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        table.update(dict.fromkeys(numpy_functions, handler))
        return handler

    return register


@functools.cache
def _get_operator(name: str) -> Handler:
    """Return an operator by its public name. Modules such as `linalg` load only when a call needs them."""
    try:
        return operator.attrgetter(name)(hooks.get_public_namespace())
    except (AttributeError, ImportError) as error:
        raise NotImplementedError(f"ctensor.{name} is not available") from error


@functools.cache
def convert_dtype(dtype: Any) -> DType | None:
    if dtype is None or isinstance(dtype, DType):
        return dtype
    if np.dtype(dtype).name not in BY_NAME or not np.dtype(dtype).isnative:
        raise TypeError(f"dtype must be a dtype that tensors support, but got {np.dtype(dtype)}")
    return get_dtype_by_name(np.dtype(dtype).name)


class _ResultDTypeCache(dict[DType, Any]):
    """A map from an input dtype to a NumPy function's result dtype, found by one call on a sample array."""

    def __init__(self, numpy_function: Handler) -> None:
        self.numpy_function = numpy_function

    def __missing__(self, dtype: DType) -> DType | None:
        return self.setdefault(dtype, convert_dtype(self.numpy_function(np.ones((1, 1), dtype)).dtype))


def _convert_axis(a: Tensor, axis: Any) -> Any:
    """Reject an axis that operators read differently from NumPy: any of a 0-d tensor, a list, or an empty tuple."""
    if axis is None or (a.ndim and (type(axis) is int or (type(axis) is tuple and axis))):
        return axis
    if not a.ndim or isinstance(axis, bool):
        raise IndexError(f"axis must be a dimension of a {a.ndim}-d tensor, but got {axis}")
    return operator.index(axis)


def _flatten_if_no_axis(a: Tensor, axis: Any) -> tuple[Tensor, int]:
    """Return the tensor and its axis. In NumPy, `axis=None` selects the flattened array."""
    return (a.reshape(-1), 0) if axis is None else (a, _convert_axis(a, axis))


def _convert_indices(value: Any) -> Tensor:
    indices = convert_to_tensor(value)
    if indices.dtype.kind != "i":
        raise TypeError(f"indices must be signed integers, but got {indices.dtype}")
    return indices


# Reductions and scans


def _make_sum_handler(name: str) -> Handler:
    kernel, result_dtypes = functions[name], _ResultDTypeCache(getattr(np, name))

    def handler(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return kernel(
            a, _convert_axis(a, axis), keepdims, dtype=result_dtypes[a.dtype] if dtype is None else convert_dtype(dtype)
        )

    return handler


def _make_scan_handler(name: str) -> Handler:
    kernel, result_dtypes = functions[name], _ResultDTypeCache(getattr(np, name))

    def handler(a: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
        return kernel(
            *_flatten_if_no_axis(a, axis), dtype=result_dtypes[a.dtype] if dtype is None else convert_dtype(dtype)
        )

    return handler


def _make_selection_handler(name: str) -> Handler:
    kernel, is_logical = functions[name], name in ("all", "any")

    def handler(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        result = kernel(a, _convert_axis(a, axis), keepdims)
        return result.bool() if is_logical else result

    return handler


def _make_variance_handler(name: str) -> Handler:
    kernel, mean_dtypes = functions[name], _ResultDTypeCache(np.mean)

    def handler(a: Tensor, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        result_dtype = mean_dtypes[a.dtype]
        if dtype is not None and (convert_dtype(dtype) is not result_dtype or a.dtype.is_complex):
            raise TypeError(f"dtype must be None, or {result_dtype} for a real input, but got {dtype}")
        return kernel(
            a if a.dtype is result_dtype else a.to(result_dtype),
            _convert_axis(a, axis),
            None,
            keepdims,
            correction=ddof,
        )

    return handler


for _make_handler, _names in {
    _make_sum_handler: "sum prod mean nansum nanmean",
    _make_scan_handler: "cumsum cumprod",
    _make_selection_handler: "amax amin argmax argmin all any",
    _make_variance_handler: "var std",
}.items():
    FUNCTION_HANDLERS.update({getattr(np, name): _make_handler(name) for name in _names.split()})
FUNCTION_HANDLERS.update({np.max: FUNCTION_HANDLERS[np.amax], np.min: FUNCTION_HANDLERS[np.amin]})
_SUM_DTYPES = _ResultDTypeCache(np.sum)


@_register_handler(np.count_nonzero)
def _count_nonzero(a: Tensor, axis: Any = None) -> Tensor:
    return a.count_nonzero(_convert_axis(a, axis))


@_register_handler(np.ptp)
def _ptp(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return a.amax(_convert_axis(a, axis), keepdims) - a.amin(axis, keepdims)


@_register_handler(np.trace)
def _trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype=_SUM_DTYPES[a.dtype])


@_register_handler(np.diff)
def _diff(a: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    return a.diff(n, axis) if n else a


# Shapes

FUNCTION_HANDLERS.update({
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.numel() if axis is None else a.size(axis),
    np.iscomplexobj: lambda x: x.dtype.is_complex,
    np.isrealobj: lambda x: not x.dtype.is_complex,
    np.real: functions["real"],
    np.imag: lambda val: val.imag if val.dtype.is_complex else functions["zeros_like"](val),
    np.ravel: lambda a: a.ravel(),
    np.swapaxes: lambda a, axis1, axis2: a.transpose(_convert_axis(a, axis1), axis2),
    np.moveaxis: lambda a, source, destination: a.movedim(_convert_axis(a, source), destination),
    np.expand_dims: lambda a, axis: a.unsqueeze(axis),
    np.diagonal: lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2),
    np.tril: lambda m, k=0: m.tril(k),
    np.triu: lambda m, k=0: m.triu(k),
    np.tile: lambda a, reps: a.tile(reps),
    np.copy: lambda a: a.clone(),
})  # fmt: skip


@_register_handler(np.result_type, table=RAW_ARGUMENT_HANDLERS)
def _result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*[value.dtype if isinstance(value, Tensor) else value for value in values])


@_register_handler(np.reshape)
def _reshape(a: Tensor, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Tensor:
    """Reshape in row-major order. `newshape` is the name of `shape` in NumPy 2.0."""
    if order != "C" or (shape is None) == (newshape is None):
        raise ValueError(f"order must be 'C', with either shape or newshape, but got {order!r}, {shape}, {newshape}")
    return a.reshape(newshape if shape is None else shape)


@_register_handler(np.transpose)
def _transpose(a: Tensor, axes: Any = None) -> Tensor:
    return a.T if axes is None else a.permute(axes)


@_register_handler(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Tensor) -> Tensor:
    return x.transpose(-2, -1)


@_register_handler(np.squeeze)
def _squeeze(a: Tensor, axis: Any = None) -> Tensor:
    if axis is None:
        return a.squeeze()
    result = a.squeeze(_convert_axis(a, axis))
    if a.ndim - result.ndim != (len(axis) if type(axis) is tuple else 1):
        raise ValueError(f"axis must select dimensions of size 1, but got {axis} for shape {list(a.shape)}")
    return result


@_register_handler(np.broadcast_to)
def _broadcast_to(array: Tensor, shape: Any) -> Tensor:
    if -1 in (shape if isinstance(shape, tuple | list) else (shape,)):
        raise ValueError(f"shape must not be negative, but got {shape}")
    return array.expand(shape)


@_register_handler(np.flip)
def _flip(m: Tensor, axis: Any = None) -> Tensor:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple([_REVERSED_SLICE if d in axes else _FULL_SLICE for d in range(m.ndim)])] if m.ndim else m.clone()


@_register_handler(np.roll)
def _roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return a.roll(shift)
    return a.roll(shift, axis if a.numel() and a.ndim else normalize_axis_tuple(axis, a.ndim))


@_register_handler(np.repeat)
def _repeat(a: Tensor, repeats: Any, axis: Any = None) -> Tensor:
    a, axis = _flatten_if_no_axis(a, axis)
    return a.repeat_interleave(repeats if type(repeats) is int else _convert_indices(repeats), axis)


@_register_handler(np.array_split)
def _array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return list(ary.tensor_split(indices_or_sections, axis))


@_register_handler(np.split)
def _split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if not isinstance(indices_or_sections, list | tuple) and ary.size(axis) % max(indices_or_sections, 1):
        raise ValueError(f"indices_or_sections must divide {ary.size(axis)}, but got {indices_or_sections}")
    return _array_split(ary, indices_or_sections, axis)


@_register_handler(np.concatenate, table=RAW_ARGUMENT_HANDLERS)
def _concatenate(arrays: Any, axis: int = 0) -> Tensor:
    tensors = promote_operands(arrays)
    for tensor in tensors:  # `cat` accepts an empty 1-D tensor with any shape
        if tensor.ndim != tensors[0].ndim:
            raise ValueError(f"arrays must have the same ndim, but got {tensors[0].ndim} and {tensor.ndim}")
    axis = normalize_axis_index(axis, tensors[0].ndim)
    # NumPy returns a column-major result if every input is column-major.
    if not tensors[0].is_contiguous() and all(tensor.T.is_contiguous() for tensor in tensors):
        return functions["cat"]([tensor.T for tensor in tensors], ~axis).T
    return functions["cat"](tensors, axis)


@_register_handler(np.stack, table=RAW_ARGUMENT_HANDLERS)
def _stack(arrays: Any, axis: int = 0) -> Tensor:
    return functions["stack"](promote_operands(arrays), axis)


@_register_handler(np.vstack, table=RAW_ARGUMENT_HANDLERS)
def _vstack(tup: Any) -> Tensor:
    return _concatenate([functions["atleast_2d"](tensor) for tensor in promote_operands(tup)])


@_register_handler(np.hstack, table=RAW_ARGUMENT_HANDLERS)
def _hstack(tup: Any) -> Tensor:
    tensors = [functions["atleast_1d"](tensor) for tensor in promote_operands(tup)]
    return _concatenate(tensors, int(tensors[0].ndim > 1))


# Selection and sorting


@_register_handler(np.where)
def _where(condition: Tensor, x: Any, y: Any) -> Tensor:
    if type(x) is int and type(y) is int and x >> 63 > 0:
        raise OverflowError(f"x must fit in int64, beyond which NumPy's releases differ, but got {x}")
    return functions["where"](condition.bool(), *promote_operands((x, y), True))


@_register_handler(np.nonzero)
def _nonzero(a: Tensor) -> Tensor | tuple[Tensor, ...]:
    if _namespace.is_torch_alias():  # for PyTorch's tensors, NumPy returns the method's result
        return a.nonzero()
    if not a.ndim:
        raise ValueError("a must have at least 1 dimension, but got 0")
    return a.nonzero(as_tuple=True)


@_register_handler(np.argwhere)
def _argwhere(a: Tensor) -> Tensor:
    return a.nonzero().T if _namespace.is_torch_alias() else a.nonzero()


@_register_handler(np.clip)
def _clip(a: Tensor, a_min: Any = ..., a_max: Any = ..., *, min: Any = None, max: Any = None) -> Tensor:
    if a_min is ... and a_max is ...:
        a_min, a_max = min, max
    elif min is not None or max is not None:
        raise ValueError("min and max must be None if a_min or a_max is passed")
    if a_min is None:
        return functions["clamp_max"](*promote_operands((a, a_max), True))
    if a_max is None:
        return functions["clamp_min"](*promote_operands((a, a_min), True))
    return functions["clamp"](*promote_operands((a, a_min, a_max), True))


@_register_handler(np.round, np.around)
def _round(a: Tensor, decimals: int = 0) -> Tensor:
    return a.round(decimals=decimals)


for _name in ("isposinf", "isneginf", "isreal"):
    FUNCTION_HANDLERS[getattr(np, _name)] = functools.partial(lambda kernel, x: kernel(x), functions[_name])


def _require_floating(a: Tensor) -> Tensor:
    if a.dtype.kind not in "fc":
        raise TypeError(f"a must have a floating-point or complex dtype, but got {a.dtype}")
    return a


@_register_handler(np.angle)
def _angle(z: Tensor) -> Tensor:
    return z.angle() if _require_floating(z).dtype.is_complex else z._numpy_angle()


@_register_handler(np.sinc)
def _sinc(x: Tensor) -> Tensor:
    return _require_floating(x).sinc()


@_register_handler(np.nan_to_num)
def _nan_to_num(x: Tensor, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    return x.nan_to_num(nan, posinf, neginf)


@_register_handler(np.median)
def _median(a: Tensor, axis: Any = None) -> Tensor:
    """Return the mean of the two middle values; `Tensor.median` returns the lower one."""
    may_have_nan = a.dtype.kind in "fc"
    a, axis = _flatten_if_no_axis(a if may_have_nan else a.double(), axis)
    axis = normalize_axis_index(axis, a.ndim)
    if not (length := a.size(axis)):
        raise ValueError(f"a must not be empty along axis {axis}, but got shape {list(a.shape)}")
    median = select_by_rank(a, axis, (length - 1) // 2, 2 - length % 2, False)[0].mean(axis)
    if not may_have_nan:
        return median
    maximum = a.amax(axis)
    return maximum.where(maximum.isnan(), median)


@_register_handler(np.take)
def _take(a: Tensor, indices: Any, axis: Any = None) -> Tensor:
    a, axis = _flatten_if_no_axis(a, axis)
    indices = _convert_indices(indices)
    result = a[(*(_FULL_SLICE,) * normalize_axis_index(axis, a.ndim), indices)]
    return result if indices.ndim else result.clone()


@_register_handler(np.take_along_axis)
def _take_along_axis(arr: Tensor, indices: Any, axis: int) -> Tensor:
    return arr.take_along_dim(_convert_indices(indices).long(), operator.index(_convert_axis(arr, axis)))


def _make_sort_handler(stable_sort: Handler, unstable_sort: Handler) -> Handler:
    def handler(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
        if kind not in (None, "quicksort", "mergesort", "heapsort", "stable") or not (kind is None or stable is None):
            raise ValueError(f"kind must be a NumPy sort kind, or None with stable={stable}, but got {kind!r}")
        return (stable_sort if stable or kind in ("mergesort", "stable") else unstable_sort)(
            *_flatten_if_no_axis(a, axis)
        )

    return handler


FUNCTION_HANDLERS[np.sort] = _make_sort_handler(lambda a, axis: a.sort(axis)[0], sort_values)
FUNCTION_HANDLERS[np.argsort] = _make_sort_handler(functions["argsort"], functions["argsort"])


# Factories and in-place functions


def _make_factory_handler(name: str) -> Handler:
    like_factory = functions[f"{name}_like"]

    def handler(a: Tensor, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None) -> Tensor:
        if order not in ("K", "C") or not subok:
            raise ValueError(f"order must be 'K' or 'C' and subok True, but got {order!r} and {subok}")
        if shape is not None:
            return getattr(a, f"new_{name}")(shape, dtype=convert_dtype(dtype))
        if dtype is None and order == "K":
            return like_factory(a)
        return like_factory(a, dtype=convert_dtype(dtype), memory_format=None if order == "K" else contiguous_format)

    return handler


FUNCTION_HANDLERS.update(
    {getattr(np, f"{name}_like"): _make_factory_handler(name) for name in ("empty", "zeros", "ones")}
)


@_register_handler(np.full_like)
def _full_like(a: Tensor, fill_value: Any, *args: Any, **kwargs: Any) -> Tensor:
    result = FUNCTION_HANDLERS[np.empty_like](a, *args, **kwargs)
    if type(fill_value) is int:  # NumPy rejects an out-of-range integer, which `copy_` may wrap
        return result.fill_(promote_operands((result.new_empty(()), fill_value), True)[1])
    return result.copy_(fill_value if type(fill_value) is float else convert_to_tensor(fill_value))


@_register_handler(np.astype)
def _astype(x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    return x.astype(convert_dtype(np.dtype(dtype)), copy=copy)


@_register_handler(np.copyto, table=RAW_ARGUMENT_HANDLERS)
def _copyto(dst: Any, src: Any) -> None:
    if not isinstance(dst, Tensor):
        raise TypeError(f"dst must be a tensor, but got {type(dst).__name__}")
    promoted_dst, src = promote_operands((dst.new_empty(()), src), True)
    if promoted_dst.dtype is not dst.dtype:
        raise TypeError(f"src must promote to {dst.dtype}, but got {promoted_dst.dtype}")
    dst.copy_(src)


# Products, linear algebra and Fourier transforms


@_register_handler(np.dot)
def _dot(a: Tensor, b: Any) -> Tensor:
    a, b = promote_operands((a, b))
    if b.ndim > 2:
        return _tensordot(a, b, (-1, -2))
    return a.matmul(b) if a.ndim and b.ndim else a * b


@_register_handler(np.outer)
def _outer(a: Tensor, b: Any) -> Tensor:
    a, b = promote_operands((a, b))
    return a.reshape(-1, 1) * b.reshape(-1)


@_register_handler(np.inner)
def _inner(a: Tensor, b: Any) -> Tensor:
    return _get_operator("inner")(*promote_operands((a, b)))


@_register_handler(np.kron)
def _kron(a: Tensor, b: Any) -> Tensor:
    return _get_operator("kron")(*promote_operands((a, b)))


@_register_handler(np.tensordot)
def _tensordot(a: Tensor, b: Any, axes: Any = 2) -> Tensor:
    a, b = promote_operands((a, b))
    if type(axes) is int:
        axes = range(a.ndim - axes, a.ndim), range(axes)
    a_dims, b_dims = ([dims] if type(dims) is int else list(dims) for dims in axes)
    # ctensor.tensordot would broadcast dimensions of size 1, which NumPy rejects.
    if [a.shape[d] for d in a_dims] != [b.shape[d] for d in b_dims] or len(a_dims) > a.ndim:
        raise ValueError(f"axes must select dimensions of equal sizes, but got {a_dims} and {b_dims}")
    return _get_operator("tensordot")(a, b, (a_dims, b_dims))


@_register_handler(np.einsum, table=RAW_ARGUMENT_HANDLERS)
def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Tensor:
    """Ignore `optimize`, since `ctensor.einsum` selects the contraction order itself."""
    if type(subscripts) is not str or ("..." in subscripts and "..." not in subscripts.rpartition("->")[2]):
        raise ValueError(f"subscripts must be a string that does not sum over an ellipsis, but got {subscripts!r}")
    operands = promote_operands(operands)
    return _get_operator("einsum")(subscripts, *operands).to(operands[0].dtype)


def _promote_for_linalg(*values: Any) -> Any:
    """Promote as NumPy's linalg and fft do: integers become float64, and reduced precision is unsupported."""
    tensors = [convert_to_tensor(value) for value in values]
    if any(tensor.dtype.kind == "f" and tensor.dtype.itemsize == 2 for tensor in tensors):
        raise TypeError(f"operands must not have reduced precision, but got {[tensor.dtype for tensor in tensors]}")
    return promote_operands([tensor if tensor.dtype.kind in "fc" else tensor.double() for tensor in tensors])


@_register_handler(np.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _get_operator("linalg.norm")(*_promote_for_linalg(x), ord, _convert_axis(x, axis), keepdims)


@_register_handler(np.linalg.solve)
def _solve(a: Tensor, b: Any) -> Tensor:
    a, b = _promote_for_linalg(a, b)
    if b.ndim > 1 and b.shape == a.shape[:-1]:  # NumPy treats `b` as a matrix, not as a batch of vectors
        b = b[None]
    return _get_operator("linalg.solve")(a, b)


def _make_matrix_handler(name: str) -> Handler:
    return lambda a: _get_operator(f"linalg.{name}")(*_promote_for_linalg(a))


def _make_fft_handler(name: str) -> Handler:
    def handler(a: Tensor, n: Any = None, axis: int = -1, norm: Any = None) -> Tensor:
        return _get_operator(f"fft.{name}")(*_promote_for_linalg(a), n, _convert_axis(a, axis), norm)

    return handler


FUNCTION_HANDLERS.update({getattr(np.linalg, name): _make_matrix_handler(name) for name in ("inv", "det", "cholesky")})
FUNCTION_HANDLERS.update({getattr(np.fft, name): _make_fft_handler(name) for name in ("fft", "ifft", "rfft", "irfft")})
