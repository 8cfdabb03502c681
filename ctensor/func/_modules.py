"""Treat the parameters and buffers of modules as the arguments of a function."""

from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor.nn.modules.module import Module
from ctensor.nn.utils import stateless


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: dict[str, Tensor] | Sequence[dict[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `nn.utils.stateless.functional_call` with one dict of tensors, or with the union of several."""
    tensors: Any = parameter_and_buffer_dicts
    if not isinstance(tensors, dict):
        if not (isinstance(tensors, Sequence) and all(isinstance(part, dict) for part in tensors)):
            raise ValueError(
                f"parameter_and_buffer_dicts must be a dict or a sequence of dicts, but got {type(tensors).__name__}"
            )
        items = [item for part in tensors for item in part.items()]
        if len(tensors := dict(items)) != len(items):
            raise ValueError(f"parameter_and_buffer_dicts must have distinct keys, but got {[key for key, _ in items]}")
    return stateless.functional_call(module, tensors, args, kwargs, tie_weights=tie_weights, strict=strict)


def _stack_members(members: list[dict[str, Any]]) -> dict[str, Tensor]:
    stacks = {}
    for name in members[0]:
        tensors = [named_tensors[name] for named_tensors in members]
        if len({tensor.requires_grad for tensor in tensors}) > 1:
            raise RuntimeError(f"{name} must have the same requires_grad in all models, but got both True and False")
        stacks[name] = ctensor.stack(tensors).detach().requires_grad_(tensors[0].requires_grad)
    return stacks


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the parameters and the buffers of `models` by name, stacked into new leaf tensors for `vmap`."""
    if len(kinds := {(type(model).__name__, model.training) for model in models}) != 1:
        raise RuntimeError(f"models must have one class and one training mode, but got {sorted(kinds)}")
    return (
        _stack_members([dict(model.named_parameters()) for model in models]),
        _stack_members([dict(model.named_buffers()) for model in models]),
    )
