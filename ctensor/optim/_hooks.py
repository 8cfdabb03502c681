"""The hooks that run around an optimizer's `step`, `state_dict` and `load_state_dict`."""

import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

from ctensor.autograd.hooks import RemovableHandle, add_hook

Hook = Callable[..., Any]
HookTables = defaultdict[str, OrderedDict[int, Hook]]

_global_hooks: HookTables = defaultdict(OrderedDict)


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """Register a hook like those of `Optimizer.register_step_pre_hook`, for every optimizer."""
    return add_hook(_global_hooks["step_pre"], hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """Register a hook like those of `Optimizer.register_step_post_hook`, for every optimizer."""
    return add_hook(_global_hooks["step_post"], hook)


def add_step_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the method `step` so that it runs the hooks, once even if it calls a base class's `step`."""

    @functools.wraps(step)
    def run_step(self: "OptimizerHooks", *args: Any, **kwargs: Any) -> Any:
        if not self._has_step_hooks() or self._is_stepping:
            return step(self, *args, **kwargs)
        arguments: Any = (self, *args), kwargs
        for hook in [*_global_hooks["step_pre"].values(), *self._list_hooks("step_pre")]:
            if (replacement := hook(self, *arguments)) is not None:
                if not isinstance(replacement, tuple) or len(replacement) != 2:
                    raise RuntimeError(f"a step pre-hook must return None or (args, kwargs), but got {replacement!r}")
                arguments = replacement
        self._is_stepping = True
        try:
            loss = step(*arguments[0], **arguments[1])
        finally:
            self._is_stepping = False
        for hook in [*self._list_hooks("step_post"), *_global_hooks["step_post"].values()]:
            hook(self, *arguments)
        return loss

    vars(run_step)["hooked"] = True
    return run_step


class OptimizerHooks:
    """The hook methods of `Optimizer`. Hooks are neither pickled nor copied."""

    _is_stepping = False

    def _enable_hooks(self) -> None:
        cls: Any = type(self)
        if not getattr(cls.step, "hooked", False):
            cls.step = add_step_hooks(cls.step)

    @functools.cached_property
    def _hook_tables(self) -> HookTables:
        return defaultdict(OrderedDict)

    def _has_step_hooks(self) -> bool:
        tables = self._hook_tables
        return bool(tables["step_pre"] or tables["step_post"] or any(_global_hooks.values()))

    def _list_hooks(self, kind: str) -> list[Hook]:
        return list(self._hook_tables[kind].values())

    def _run_hooks(self, kind: str) -> None:
        for hook in self._list_hooks(kind):
            hook(self)

    def _transform_with_hooks(self, kind: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in self._list_hooks(kind):
            if (replacement := hook(self, state_dict)) is not None:
                state_dict = replacement
        return state_dict

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return new `(args, kwargs)`."""
        return add_hook(self._hook_tables["step_pre"], hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return add_hook(self._hook_tables["step_post"], hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` at the start of `state_dict`."""
        return add_hook(self._hook_tables["state_dict_pre"], hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` at the end of `state_dict`. It may return a replacement."""
        return add_hook(self._hook_tables["state_dict_post"], hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on a shallow copy before loading it. It may return a replacement."""
        return add_hook(self._hook_tables["load_state_dict_pre"], hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` at the end of `load_state_dict`."""
        return add_hook(self._hook_tables["load_state_dict_post"], hook, prepend)
