"""Spectral normalization through a forward pre-hook. `parametrizations.spectral_norm` supersedes it."""

from typing import Any, TypeVar

import ctensor
from ctensor._core import Tensor
from ctensor.nn.modules.module import Module
from ctensor.nn.parameter import Parameter
from ctensor.nn.utils._reparametrization import (
    check_iteration_count,
    draw_unit_vectors,
    estimate_spectral_norm,
    find_hook_id,
    get_output_dim,
    get_weight,
    reshape_to_matrix,
    run_power_iterations,
)

__all__ = [
    "SpectralNorm", "SpectralNormLoadStateDictPreHook", "SpectralNormStateDictHook", "remove_spectral_norm",
    "spectral_norm",
]  # fmt: skip

_AnyModule = TypeVar("_AnyModule", bound=Module)


class SpectralNorm:
    """The forward pre-hook that computes the attribute `name` from `<name>_orig`, `<name>_u` and `<name>_v`."""

    _version = 1  # version 0 stored the normalized weight instead of `<name>_v`

    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        check_iteration_count(n_power_iterations)
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    @staticmethod
    def apply(module: Module, name: str, n_power_iterations: int, dim: int, eps: float) -> "SpectralNorm":
        """Rename the parameter `name` of `module`, add the two vectors, and register and return the hook."""
        if find_hook_id(module._forward_pre_hooks, SpectralNorm, name) is not None:
            raise RuntimeError(f"cannot register two spectral_norm hooks on the same parameter {name!r}")
        hook, weight = SpectralNorm(name, n_power_iterations, dim, eps), get_weight(module, name)
        left, right = draw_unit_vectors(hook.reshape_weight_to_matrix(weight), eps)
        module.register_parameter(f"{name}_orig", module._parameters.pop(name))
        setattr(module, name, weight.data)  # so that initializing `name` initializes the parameter
        module.register_buffer(f"{name}_u", left)
        module.register_buffer(f"{name}_v", right)
        module.register_forward_pre_hook(hook)
        module._register_state_dict_hook(SpectralNormStateDictHook(hook))
        module._register_load_state_dict_pre_hook(SpectralNormLoadStateDictPreHook(hook))
        return hook

    def reshape_weight_to_matrix(self, weight: Tensor) -> Tensor:
        """Return `weight` as a matrix with one row for each index of `dim`."""
        return reshape_to_matrix(weight, self.dim)

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        """Return the normalized weight of `module`, after refining the two vectors if `do_power_iteration`."""
        weight, left, right = (getattr(module, self.name + suffix) for suffix in ("_orig", "_u", "_v"))
        matrix = self.reshape_weight_to_matrix(weight)
        if do_power_iteration:
            run_power_iterations(matrix.mH, right, left, self.n_power_iterations, self.eps)
        return weight / estimate_spectral_norm(matrix, left, right)

    def remove(self, module: Module) -> None:
        """Replace the three tensors of `module` with the weight that they give."""
        weight = Parameter(self.compute_weight(module, do_power_iteration=False))
        for suffix in ("", "_orig", "_u", "_v"):
            delattr(module, self.name + suffix)
        module.register_parameter(self.name, weight)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, do_power_iteration=module.training))


class SpectralNormStateDictHook:
    """The state dict hook that records the version of the SpectralNorm `fn`."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Module, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any]) -> None:
        local_metadata.setdefault("spectral_norm", {})[f"{self.fn.name}.version"] = self.fn._version


class SpectralNormLoadStateDictPreHook:
    """The load pre-hook that converts the entries of the SpectralNorm `fn` from version 0."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    @ctensor.no_grad()
    def __call__(self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any) -> None:
        key, version = prefix + self.fn.name, local_metadata.get("spectral_norm", {}).get(f"{self.fn.name}.version")
        if version or not all(key + suffix in state_dict for suffix in ("", "_orig", "_u")):
            return
        weight, left = state_dict[f"{key}_orig"], state_dict[f"{key}_u"]
        matrix = self.fn.reshape_weight_to_matrix(weight)
        # The right vector must reproduce the stored weight: `left @ matrix @ right` is the divisor.
        right = matrix.pinverse().mv(left)
        divisor = weight.norm() / state_dict.pop(key).norm()
        state_dict[f"{key}_v"] = right * (divisor / estimate_spectral_norm(matrix, left, right))


def spectral_norm(
    module: _AnyModule, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _AnyModule:
    """Divide the parameter `name` by its largest singular value before each call.

    `parametrizations.spectral_norm` describes the arguments.
    """
    SpectralNorm.apply(module, name, n_power_iterations, get_output_dim(module) if dim is None else dim, eps)
    return module


def remove_spectral_norm(module: _AnyModule, name: str = "weight") -> _AnyModule:
    """Undo `spectral_norm`, keeping the normalized values of the weight."""
    if (hook_id := find_hook_id(module._forward_pre_hooks, SpectralNorm, name)) is None:
        raise ValueError(f"spectral_norm of {name!r} not found in {module._get_name()}")
    (forward_hook := module._forward_pre_hooks.pop(hook_id)).remove(module)
    for hooks in (module._state_dict_hooks, module._load_state_dict_pre_hooks):
        for hook_id, hook in list(hooks.items()):
            if getattr(getattr(hook, "hook", hook), "fn", None) is forward_hook:  # a load pre-hook is wrapped
                del hooks[hook_id]
    return module
