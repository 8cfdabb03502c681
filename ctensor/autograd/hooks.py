"""Register hooks, remove them through a handle, and call those of a graph node."""

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self

from ctensor._core import Tensor

_hook_ids = itertools.count()


def _create_reference(table: dict[int, Any] | None) -> Callable[[], dict[int, Any] | None]:
    """Return a weak reference to `table`, or a strong one if it is a plain dict, which supports no other."""
    return (lambda: table) if table is None or type(table) is dict else weakref.ref(table)


class RemovableHandle:
    """Reserve the key `id` of `hooks_dict`, and delete that entry on `remove()` or at the end of a `with` block.

    `extra_dict` is a dict or a list of dicts from which the same key is deleted.
    """

    id: int

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        hook_id = next(key for key in _hook_ids if key not in hooks_dict)  # an unpickled dict has another process's ids
        self.__setstate__((hooks_dict, hook_id, [extra_dict] if isinstance(extra_dict, dict) else extra_dict))

    def remove(self) -> None:
        """Unregister the hook."""
        for reference in (self.hooks_dict_ref, *self.extra_dict_ref):
            if (table := reference()) is not None:
                table.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.hooks_dict_ref(), self.id, tuple(reference() for reference in self.extra_dict_ref)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):  # pickled by ctensor 0.1
            state = state["_table"], state["id"]
        hooks_dict, self.id = state[:2]
        extra_dicts = state[2] if len(state) > 2 else None
        self.hooks_dict_ref = _create_reference(hooks_dict)
        self.extra_dict_ref = tuple(map(_create_reference, extra_dicts or ()))


def add_hook(
    hooks: dict[int, Any], hook: Callable[..., Any], prepend: bool = False, *options: tuple[dict[int, bool], bool]
) -> RemovableHandle:
    """Add `hook` to the end of `hooks`, or with `prepend` to the start, which requires an OrderedDict.

    Each of `options` pairs a dict of hook ids with whether to add this hook's id to it.
    """
    if not callable(hook):
        raise TypeError(f"hook must be callable, but got {type(hook).__name__}")
    option_dicts = [table for table, is_enabled in options if is_enabled]
    handle = RemovableHandle(hooks, extra_dict=option_dicts)
    hooks[handle.id] = hook
    for table in option_dicts:
        table[handle.id] = True
    if prepend:
        OrderedDict.move_to_end(hooks, handle.id, last=False)  # type: ignore[arg-type]
    return handle


def _describe_grad(grad: Tensor | None) -> str:
    return "None" if grad is None else f"{grad.dtype} with shape {list(grad.shape)} on {grad.device}"


def check_grad_count(hook_result: Any, expected_count: int) -> None:
    if len(hook_result) != expected_count:
        raise RuntimeError(f"a backward hook must return {expected_count} gradients, but got {len(hook_result)}")


def call_node_hooks(hooks: dict[int, Any], grad_inputs: tuple[Any, ...], grad_outputs: tuple[Any, ...]) -> list[Any]:
    """Return `grad_inputs` after each `hook(grad_inputs, grad_outputs)` has seen or replaced them."""
    for hook in list(hooks.values()):
        if (result := hook(grad_inputs, grad_outputs)) is None:
            continue
        if not (isinstance(result, tuple) and all(isinstance(grad, Tensor | None) for grad in result)):
            raise TypeError(f"a backward hook must return a tuple of tensors or None, but got {type(result).__name__}")
        check_grad_count(result, len(grad_inputs))
        for index, (grad, original) in enumerate(zip(result, grad_inputs, strict=True)):
            if grad is not None and (actual := _describe_grad(grad)) != (expected := _describe_grad(original)):
                raise RuntimeError(f"a backward hook must return {expected} as gradient {index}, but got {actual}")
        grad_inputs = result
    return list(grad_inputs)
