"""The errors for a call that mixes PyTorch's objects with ctensor's. Nothing here imports PyTorch."""

import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from ctensor import _namespace

_REMEDY = "Use one library throughout (check every `import torch`, including those of other packages)"
_CLASS_NAMES = frozenset({"Tensor", "dtype", "device", "layout", "memory_format", "Generator", "Module", "Optimizer"})


def _get_pytorch_class_name(value: Any) -> str | None:
    """Return the name of the PyTorch class that `value` is an instance of, or None."""
    for cls in type(value).__mro__:
        if cls.__name__ in _CLASS_NAMES and cls.__module__.partition(".")[0] == "torch":
            return cls.__name__
    return None


def check_no_pytorch_objects(function_name: str, arguments: Iterable[Any], allow_tensors: bool = False) -> None:
    """Raise TypeError if one of `arguments`, or an item of one that is a list or tuple, belongs to PyTorch."""
    if "torch" not in sys.modules or _namespace.is_torch_alias():
        return
    for argument in arguments:
        for value in argument if isinstance(argument, list | tuple) else (argument,):
            class_name = _get_pytorch_class_name(value)
            if class_name is None or (class_name == "Tensor" and allow_tensors):
                continue
            conversion = ", or convert it with ctensor.from_dlpack(tensor.detach())" if class_name == "Tensor" else ""
            raise TypeError(
                f"{function_name}(): arguments must be ctensor objects, but got a PyTorch {class_name}. "
                f"{_REMEDY}{conversion}"
            ) from None


def raise_not_tensor(function_name: str, name: str, value: Any) -> NoReturn:
    """Raise TypeError for the argument `name`, whose `value` is not a tensor of ctensor."""
    check_no_pytorch_objects(function_name, (value,))
    raise TypeError(f"{name} must be a tensor, but got {type(value).__name__}")


def create_pytorch_call_error(func: Any) -> TypeError:
    """Create the error for a ctensor tensor that was passed to `func`, a function of PyTorch."""
    return TypeError(
        f"{getattr(func, '__name__', func)}(): arguments of a PyTorch function must be PyTorch tensors, but got a "
        f"ctensor tensor. {_REMEDY}, or convert it with torch.from_dlpack(tensor.detach())"
    )
