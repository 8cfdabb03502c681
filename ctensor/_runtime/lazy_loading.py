"""Load the module that defines an operator on the operator's first use. `ctensor._lazy_modules` has the table."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime import registry

# The full name of the module that registers each lazily loaded function and Tensor attribute.
FUNCTIONS: dict[str, str] = {}
METHODS: dict[str, str] = {}

_import_module = functools.cache(importlib.import_module)


class _LazyTensorAttribute:
    """A descriptor on Tensor that imports the module which replaces it with the real attribute."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Tensor | None, owner: type) -> Any:
        _import_module(METHODS[self.name])
        return registry.methods[self.name].__get__(instance, owner)


def declare_operators(module_name: str, *, operators: str = "", functions: str = "", methods: str = "") -> None:
    """Declare the names that importing `module_name` registers.

    Each keyword is a whitespace-separated list. `operators` are both functions and methods.
    """
    FUNCTIONS.update(dict.fromkeys(f"{operators} {functions}".split(), module_name))
    for name in f"{operators} {methods}".split():
        METHODS[name] = module_name
        registry.set_tensor_attribute(name, _LazyTensorAttribute(name))


def list_declared_functions(module_name: str) -> list[str]:
    """Return the names of the functions that were declared for `module_name`."""
    return [name for name, defining_module in FUNCTIONS.items() if defining_module == module_name]


def load_function(name: str) -> Any:
    """Import the module that was declared for the function `name`, and return that function."""
    _import_module(FUNCTIONS[name])
    return registry.functions[name]


def load_operators() -> None:
    """Import every declared module, for tools and tests that iterate over the registry."""
    for module_name in (*FUNCTIONS.values(), *METHODS.values()):
        _import_module(module_name)


def create_lazy_function(module_name: str, function_name: str) -> Callable[..., Any]:
    """Return a function that imports `module_name` and forwards its arguments to `function_name` there."""

    def forward_call(*args: Any, **kwargs: Any) -> Any:
        return getattr(_import_module(module_name), function_name)(*args, **kwargs)

    return forward_call
