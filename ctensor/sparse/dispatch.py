"""The table of operators that support sparse tensors. Any other operator raises."""

import functools
from collections.abc import Callable
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.tensor.legacy_types import tensor_type
from ctensor._runtime.operator import redispatch
from ctensor._runtime.pytorch_objects import create_pytorch_call_error
from ctensor._runtime.registry import functions, methods, op
from ctensor.sparse import operators, products
from ctensor.sparse.entries import UNSUPPORTED_LAYOUT_MESSAGE
from ctensor.sparse.operators import is_sparse
from ctensor.sparse.parts import detach_sparse

# These operators handle the layout themselves, read no elements, or call only operators in `_DISPATCH_TABLE`.
_PASSTHROUGH = """
    size dim numel element_size get_device is_floating_point is_complex is_signed is_tensor result_type options __repr__
    register_hook register_post_accumulate_grad_hook retain_grad resolve_conj resolve_neg positive type_as
    tensor as_tensor asarray new_tensor empty_like zeros_like ones_like full_like new_empty new_zeros new_ones new_full
    sparse_coo_tensor to_sparse to_dense sparse_mask coalesce is_coalesced indices values _indices _values _nnz
    sparse_dim dense_dim
"""
_CONVERSIONS = "to cpu cuda bool byte char short int long half bfloat16 float double cfloat cdouble"
_PRODUCTS = ("matmul", "mm", "mv", "addmm")  # the only operators that accept out=
_SAME_NAME = "clone zero_ copy_ mul div permute transpose t"
_LINEAR = "neg conj_physical real imag"
_ZERO_PRESERVING = """
    abs asin asinh atan atanh ceil deg2rad erf expm1 floor frac isinf isnan isneginf isposinf log1p nan_to_num rad2deg
    relu round sgn sign signbit sin sinh sqrt square tan tanh trunc
"""


def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    result = redispatch(tensor_type, (input, dtype, non_blocking), {})
    return ".sparse.".join(result.rsplit(".", 1)) if dtype is None else result


def _get_dense_operator(name: str) -> Any:
    operator = methods.get(name) or functions[name]
    return getattr(operator, "fget", operator)


@functools.cache
def _make_operator(name: str, function: Callable[..., Any], is_product: bool = False) -> Any:
    """Wrap `function` as an operator, which adapts keyword aliases and adds `name` to error messages.

    A product accepts `out`, and has the autocast rule of the dense operator.
    """

    def definition(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    definition.__name__ = getattr(function, "__name__", name)  # Python reports it in argument errors
    autocast = methods[name].autocast if is_product else None
    return op(name, function=False, method=False, out=is_product, autocast=autocast)(definition)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(operators.convert_sparse, methods[name]) for name in _CONVERSIONS.split()},
    **{name: functools.partial(operators.map_values, _get_dense_operator(name), True) for name in _LINEAR.split()},
    **{name: functools.partial(operators.map_values, methods[name], False) for name in _ZERO_PRESERVING.split()},
    "conj": functools.partial(operators.map_values, methods["conj_physical"], True),  # not a view, as in PyTorch
    **{name: functools.partial(operators.add_or_sub, methods[name]) for name in ("add", "sub")},
    **{name: getattr(operators, name) for name in _SAME_NAME.split()},
    "true_divide": lambda input, other: operators.div(input, other),
    "floor_divide": lambda input, other: operators.div(input, other, rounding_mode="floor"),
    "pow": operators.pow_op,
    "sum": operators.sum_op,
    "T": lambda input: operators.permute(input, range(input.ndim)[::-1]),
    "mT": lambda input: operators.transpose(input, -2, -1),
    "detach": detach_sparse,
    "data": detach_sparse,
    "type": _type,
    "is_pinned": lambda input: False,
}
# Keyed by `definition`, which all variants and aliases of an operator share.
_DISPATCH_TABLE = {
    **{_get_dense_operator(name).definition: None for name in _PASSTHROUGH.split()},
    **{_get_dense_operator(name).definition: _make_operator(name, function) for name, function in _FUNCTIONS.items()},
    **{methods[name].definition: _make_operator(name, getattr(products, name), True) for name in _PRODUCTS},
}
_DENSE_INPLACE_TABLE = {
    methods[name].definition: _make_operator(f"{name}_", functools.partial(operators.add_to_dense, methods[name]))
    for name in ("add", "sub")
}


def _run_implementation(func: Any, implementation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not func.in_place:
        return redispatch(implementation, args[::-1] if func.reflected else args, kwargs)
    if func.definition in _DENSE_INPLACE_TABLE and not args[0].is_sparse:
        return redispatch(_DENSE_INPLACE_TABLE[func.definition], args, kwargs)
    implementation = _make_operator(implementation.__name__, implementation.definition)  # without an autocast rule
    write_result = _make_operator(func.__name__, operators.write_inplace_result)
    return redispatch(write_result, (args[0], redispatch(implementation, args, kwargs)), {})


def _check_out(func: Any, out: Any) -> None:
    if is_sparse(out):
        raise NotImplementedError(f"{func.__name__}(): out= cannot have the sparse_coo layout")
    if func.__name__ not in _PRODUCTS:
        raise NotImplementedError(f"{func.__name__}(): out= is not supported with the sparse_coo layout")


def _create_unsupported_error(func: Any) -> Exception:
    if not hasattr(func, "definition"):
        return create_pytorch_call_error(func)
    error_type = TypeError if func.__name__ == "numpy" else NotImplementedError
    return error_type(f"{func.__name__}(): {UNSUPPORTED_LAYOUT_MESSAGE}")


def dispatch_operator(func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> Any:
    """Run `func`, which has a sparse argument, or raise if it does not support the layout."""
    try:
        implementation = _DISPATCH_TABLE[func.definition]
    except (AttributeError, KeyError):
        raise _create_unsupported_error(func) from None
    kwargs = kwargs or {}
    if "out" in kwargs:
        if kwargs["out"] is None:
            kwargs = {name: value for name, value in kwargs.items() if name != "out"}
        else:
            _check_out(func, kwargs["out"])
    if implementation is None or (func.__name__ == "to" and not args[0].is_sparse):  # where only `other` is sparse
        return redispatch(func, args, kwargs)
    return _run_implementation(func, implementation, args, kwargs)
