"""Find the public ctensor class or function that corresponds to a PyTorch global."""

import functools
import re
import sys
from types import ModuleType
from typing import Any

from ctensor._core import Tensor
from ctensor._io.placeholders import Placeholder, PlaceholderType, create_placeholder, get_placeholder_class
from ctensor._runtime import hooks

# PyTorch pickles an object under its defining module. These patterns rewrite that to the public path.
_PUBLIC_PATHS = {
    r"torch\._C\._nn:log_sigmoid": "torch.nn.functional:logsigmoid",
    r"torch\._C\._nn:": "torch.nn.functional:",
    r"torch\._C\._(fft|linalg|sparse|special):_?\1_": r"torch.\1:",
    r"torch(\._C)?:_VariableFunctions(Class)?\.": "torch:",
    r"torch\._C:_?TensorBase\b": "torch:Tensor",
    r"torch\.(_C|_?tensor|functional|_tensor_str):": "torch:",
    r"torch\.nn\.modules[\w.]*:": "torch.nn:",
}


def is_torch_module(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def find_equivalent(module: str, name: str) -> Any:
    """Return ctensor's counterpart of the PyTorch global `module.name`, or None. Only ctensor is imported."""
    if (module, name) == ("torch._dynamo.eval_frame", "OptimizedModule"):
        return hooks.get_optimized_module_class()
    if module.startswith(("torch.nn.modules.", "torch.nn.parallel.", "torch.nn.utils.")):
        hooks.get_nn_module_class()  # imports these packages, in which a function may hide a module of its name
        if (equivalent := getattr(sys.modules.get(module.replace("torch", "ctensor", 1)), name, None)) is not None:
            return equivalent
    path = f"{module}:{name}"
    for pattern, replacement in _PUBLIC_PATHS.items():
        path = re.sub(f"^{pattern}", replacement, path)
    module, _, name = path.partition(":")
    namespace = hooks.get_public_namespace()
    for component in module.split(".")[1:]:
        submodule = None if component.startswith("_") else getattr(namespace, component, None)
        if isinstance(submodule, ModuleType):
            namespace = submodule
        elif namespace.__name__ in ("ctensor", "ctensor.nn"):
            return None  # such as torch.nn.quantized, whose Linear is not nn.Linear
        else:
            break  # such as torch.optim.adamw, whose class the parent package exports
    try:
        return functools.reduce(getattr, name.split("."), namespace)
    except AttributeError:
        return None


def get_attribute(owner: Any, name: str, *default: Any) -> Any:
    """Replace `getattr` in a trusted pickle, which calls it to look up PyTorch's operators and methods."""
    if isinstance(owner, PlaceholderType):
        module, owner_name = owner.torch_module, owner.torch_name
    elif isinstance(owner, Placeholder) and not hasattr(owner, name):
        module, owner_name = type(owner).torch_module, type(owner).torch_name
    elif owner is Tensor:
        module, owner_name = "torch", "Tensor"
    else:
        return getattr(owner, name, *default)
    qualified_name = f"{owner_name}.{name}"
    if (equivalent := find_equivalent(module, qualified_name)) is not None:
        return equivalent
    return create_placeholder(get_placeholder_class(module, qualified_name), getattr, (owner, name))
