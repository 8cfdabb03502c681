"""Call a module with other parameters and buffers than its own."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ctensor._core import Tensor
from ctensor.nn.modules.module import Module

__all__ = ["functional_call"]

_MISSING = object()


def _list_named_tensors(module: Module) -> list[tuple[str, Tensor]]:
    return [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]


def _add_tied_names(module: Module, tensors: dict[str, Any]) -> dict[str, Any]:
    """Return `tensors` with an entry for each name that is tied in `module` to one of its names."""
    names_by_tensor, result = defaultdict(list), dict(tensors)
    for name, tensor in _list_named_tensors(module):
        names_by_tensor[id(tensor)].append(name)
    for names in names_by_tensor.values():
        values = [tensors[name] for name in names if name in tensors]
        if any(value is not values[0] for value in values):
            raise ValueError(f"the tied keys {sorted(names)} must have one value, but got multiple values")
        if values:
            result.update(dict.fromkeys(names, values[0]))
    return result


def _swap_tensor(owner: Module, name: str, tensor: Any) -> Any:
    """Set the attribute `name`, which need not be a Parameter, and return the previous value. Either may be missing."""
    for members in (owner._parameters, owner._buffers):
        if name in members:
            previous, members[name] = members[name], tensor
            return previous
    previous = getattr(owner, name, _MISSING)
    if not (previous is _MISSING or isinstance(previous, Tensor | None)):
        raise TypeError(f"the attribute {name!r} must be a tensor or None, but got {type(previous).__name__}")
    setattr(owner, name, tensor)
    return previous


@contextlib.contextmanager
def _reparametrize_module(
    module: Module, parameters_and_buffers: dict[str, Any], tie_weights: bool = False, strict: bool = False
) -> Iterator[None]:
    """Put the tensors into `module` within a `with` block. The dict then receives those that the module replaced."""
    tensors = _add_tied_names(module, parameters_and_buffers) if tie_weights else dict(parameters_and_buffers)
    if strict and (names := dict(_list_named_tensors(module)).keys()) != tensors.keys():
        raise RuntimeError(
            f"the keys must be those of {module._get_name()}, but got Missing key(s) {sorted(names - tensors.keys())} "
            f"and Unexpected key(s) {sorted(tensors.keys() - names)}"
        )

    def restore_tensor(key: str, owner: Module, name: str, previous: Any) -> None:
        if previous is _MISSING:
            current = getattr(owner, name)
            delattr(owner, name)
        else:
            current = _swap_tensor(owner, name, previous)
        if key in parameters_and_buffers:
            parameters_and_buffers[key] = current

    with contextlib.ExitStack() as stack:  # it restores in reverse order, which a shared submodule requires
        for key, tensor in tensors.items():
            if not isinstance(tensor, Tensor | None):
                raise TypeError(f"{key} must be a tensor or None, but got {type(tensor).__name__}")
            path, _, name = key.rpartition(".")
            owner = module.get_submodule(path)
            stack.callback(restore_tensor, key, owner, name, _swap_tensor(owner, name, tensor))
        yield


def functional_call(
    module: Module, parameters_and_buffers: dict[str, Any], args: Any = None, kwargs: dict[str, Any] | None = None, *,
    tie_weights: bool = True, strict: bool = False,
) -> Any:  # fmt: skip
    """Return `module(*args, **kwargs)`, computed with the tensors of `parameters_and_buffers`, keyed by dotted path.

    An `args` that is not a tuple is the only argument. With `tie_weights`, a tensor also replaces those that are tied
    to its target. With `strict`, the keys must be exactly the module's.
    """
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    with _reparametrize_module(module, parameters_and_buffers, tie_weights, strict):
        return module(*args, **(kwargs or {}))
