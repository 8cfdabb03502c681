"""`@op`, which publishes one definition as an operator's variants: function, method, in-place and Python operator.

This is the only module that sets attributes on Tensor and Storage.
"""

from typing import Any

from ctensor._core import Storage, Tensor
from ctensor._runtime import torch_function
from ctensor._runtime.operator import OperatorFactory, enable_torch_function
from ctensor._typing import Decorator

AutocastPolicies = str | dict[str, str] | None

functions: dict[str, Any] = {}  # ctensor.<name>
methods: dict[str, Any] = {}  # Tensor.<name>

_UNARY_OPERATORS = ("neg", "pos", "abs", "invert")
_COMPARISON_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge")


def set_tensor_attribute(name: str, value: Any) -> None:
    """Set or replace `Tensor.<name>`, without listing it in `methods`."""
    setattr(Tensor, name, value)


def set_storage_attribute(name: str, value: Any) -> None:
    """Set or replace `Storage.<name>`."""
    setattr(Storage, name, value)


def _register_method(name: str, value: Any) -> None:
    if name in methods:
        raise RuntimeError(f"Tensor.{name} is defined twice")
    methods[name] = value
    setattr(Tensor, name, value)


def _list_method_prefixes(python_operator: str, in_place: bool) -> tuple[str, ...]:
    """Return the prefixes of the special methods of `python_operator`: "r" for reflected and "i" for in-place."""
    if python_operator in _UNARY_OPERATORS or python_operator in _COMPARISON_OPERATORS:  # Python reflects comparisons
        return ("",)
    return ("", "r", "i") if in_place else ("", "r")


def op(
    name: str | None = None,
    *,
    function: bool = True,
    method: bool = True,
    in_place: bool = False,
    out: bool = False,
    python_operator: str = "",
    factory: bool = False,
    aliases: tuple[str, ...] = (),
    kernel: object = None,
    autocast: AutocastPolicies = None,
) -> Decorator:
    """Publish a definition as an operator, by default under its own name, and return the function variant.

    A definition with an `out` parameter writes there itself, and `out=input` is its in-place variant. For any other,
    `out=True` and `in_place=True` create variants that copy the result. `python_operator="add"` defines `__add__`,
    `__radd__` and, with `in_place`, `__iadd__`. A `factory` converts a trailing device, dtype or TensorOptions to
    keywords. `kernel` is the PointwiseOp that the definition runs for tensors of one dtype; such calls bypass it.

    `autocast` is a policy for both device types, or a dict of policies with the keys "cpu" and "cuda". A policy
    converts that device's floating-point arguments other than float64, unless the call is in-place or has `out` or
    `dtype`. A definition with a `dtype` parameter receives the dtype there instead.

    - "lower_precision" converts to the autocast dtype, and "float32" to float32.
    - "float32_if_reflected" converts only in the reflected Python operator.
    - "promote" converts to float32 if the dtypes differ.
    - "banned" raises.
    - "composite" converts nothing, and the operators that the definition calls apply their own policies. With any
      other policy, or none, the definition runs with autocast disabled.
    """

    def register(definition: Any) -> Any:
        operator_name = name or definition.__name__
        variants = OperatorFactory(definition, operator_name, out, factory, kernel, autocast)
        for alias in (operator_name, *aliases):
            if function:
                functions[alias] = variants.create_function(alias)
            if method:
                _register_method(alias, variants.create_method(alias, False))
            if in_place:
                _register_method(f"{alias}_", variants.create_method(f"{alias}_", True))
        if python_operator:
            for prefix in _list_method_prefixes(python_operator, in_place):
                method_name, is_binary = f"__{prefix}{python_operator}__", python_operator not in _UNARY_OPERATORS
                variant = variants.create_special_method(method_name, prefix == "i", prefix == "r", is_binary)
                _register_method(method_name, variant)
        return functions[operator_name] if function else variants.create_function(operator_name)

    return register


def register_namespace_op(
    namespace: str, *, out: bool = True, factory: bool = False, autocast: AutocastPolicies = None
) -> Decorator:
    """Return the `op` decorator for a function of `ctensor.<namespace>`."""

    def register(definition: Any) -> Any:
        qualified_name = f"{namespace}.{definition.__name__}"
        function = op(qualified_name, function=False, method=False, out=out, factory=factory, autocast=autocast)(
            definition
        )
        function.__name__ = definition.__name__
        return function

    return register


def register_tensor_attribute(name: str | None = None) -> Decorator:
    """Set a function, property or class method on Tensor unchanged, with no variants and no `__torch_function__`."""

    def register(definition: Any) -> Any:
        _register_method(name or getattr(definition, "fget", definition).__name__, definition)
        return definition

    return register


def _init_subclass(cls: Any, /, **kwargs: Any) -> None:
    super(Tensor, cls).__init_subclass__(**kwargs)
    if cls.__torch_function__ is None:  # PyTorch would call None, which gives an unhelpful error
        cls.__torch_function__ = staticmethod(torch_function.call_without_interception)
    if cls.__torch_function__ is not torch_function.call_without_interception:
        enable_torch_function()


_register_method("__init_subclass__", classmethod(_init_subclass))
_register_method("__torch_function__", classmethod(torch_function.keep_subclass))
