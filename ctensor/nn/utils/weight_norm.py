"""Weight normalization through a forward pre-hook. `parametrizations.weight_norm` supersedes it."""

import warnings
from typing import Any, TypeVar

from ctensor._core import Tensor
from ctensor.nn.modules.module import Module
from ctensor.nn.parameter import Parameter
from ctensor.nn.utils._reparametrization import compute_slice_norms, find_hook_id, get_weight, scale_to_norms

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]

_AnyModule = TypeVar("_AnyModule", bound=Module)


class WeightNorm:
    """The forward pre-hook that computes the attribute `name` from the parameters `<name>_g` and `<name>_v`."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    @staticmethod
    def apply(module: Module, name: str, dim: int | None) -> "WeightNorm":
        """Split the parameter `name` of `module`, and register and return the hook."""
        warnings.warn(
            "nn.utils.weight_norm is deprecated; use nn.utils.parametrizations.weight_norm", FutureWarning, stacklevel=3
        )
        if find_hook_id(module._forward_pre_hooks, WeightNorm, name) is not None:
            raise RuntimeError(f"cannot register two weight_norm hooks on the same parameter {name!r}")
        hook, weight = WeightNorm(name, dim), get_weight(module, name).detach()
        norms = compute_slice_norms(weight, hook.dim)
        del module._parameters[name]
        module.register_parameter(f"{name}_g", Parameter(norms))
        module.register_parameter(f"{name}_v", Parameter(weight))
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def compute_weight(self, module: Module) -> Tensor:
        """Return the normalized weight of `module`."""
        return scale_to_norms(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)

    def remove(self, module: Module) -> None:
        """Replace the two parameters of `module` with the weight that they give."""
        weight = Parameter(self.compute_weight(module))
        for suffix in ("", "_g", "_v"):
            delattr(module, self.name + suffix)
        setattr(module, self.name, weight)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))


def weight_norm(module: _AnyModule, name: str = "weight", dim: int | None = 0) -> _AnyModule:
    """Replace the parameter `name` with its norms `<name>_g` and its direction `<name>_v`.

    There is one norm for each index of `dim`, or one in all if `dim` is None or -1.
    """
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: _AnyModule, name: str = "weight") -> _AnyModule:
    """Undo `weight_norm`, keeping the current values of the weight."""
    if (hook_id := find_hook_id(module._forward_pre_hooks, WeightNorm, name)) is None:
        raise ValueError(f"weight_norm of {name!r} not found in {module._get_name()}")
    module._forward_pre_hooks.pop(hook_id).remove(module)
    return module
