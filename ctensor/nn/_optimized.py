"""The module that `compile` returns."""

from collections.abc import Callable
from typing import Any

from ctensor.compiler import compile
from ctensor.nn.modules.module import Module


class OptimizedModule(Module):
    """A module that calls `_orig_mod` through `decorator`, and forwards other attribute access to it.

    As in PyTorch, the keys of its `state_dict()` start with "_orig_mod.".
    """

    def __init__(self, module: Module, decorator: Any = compile) -> None:
        super().__init__()
        self._modules["_orig_mod"] = module
        # PyTorch pickles the context of its tracer here, which loads as a placeholder.
        decorator = decorator if getattr(decorator, "__module__", None) == compile.__module__ else compile
        vars(self).update(_decorator=decorator, forward=decorator(module.__call__))

    @property
    def training(self) -> bool:
        return self._orig_mod.training

    @training.setter
    def training(self, training: bool) -> None:
        if self._modules:
            self._orig_mod.training = training

    def __getattr__(self, name: str) -> Any:
        module = vars(self).get("_modules", {}).get("_orig_mod")
        if module is None or name in ("__deepcopy__", "__copy__"):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._has_own_attribute(name):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        if self._has_own_attribute(name):
            super().__delattr__(name)
        else:
            delattr(self._orig_mod, name)

    def _has_own_attribute(self, name: str) -> bool:
        return name == "_orig_mod" or name in vars(self) or hasattr(type(self), name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._orig_mod)})

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __reduce__(self) -> tuple[type, tuple[Module, Callable[..., Any]]]:
        return type(self), (self._orig_mod, self._decorator)
