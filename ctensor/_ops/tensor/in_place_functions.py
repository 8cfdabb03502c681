"""The in-place methods that PyTorch also provides as functions, such as `ctensor.relu_`."""

from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.lazy_loading import list_declared_functions
from ctensor._runtime.registry import methods, op


def _register_method_as_function(name: str) -> None:
    def call_method(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return methods[name](input, *args, **kwargs)

    call_method.__doc__ = f"Apply `{name[:-1]}` in place."
    op(name, method=False)(call_method)


for _name in list_declared_functions(__name__):
    _register_method_as_function(_name)
