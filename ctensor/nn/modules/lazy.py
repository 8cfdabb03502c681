"""The base of modules that infer the shapes of their parameters from their first input."""

from typing import Any, ClassVar

from ctensor.nn.parameter import is_lazy

__all__ = ["LazyModuleMixin"]


class LazyModuleMixin:
    """Call `initialize_parameters` before the first `forward`, and then become `cls_to_become` unless that is None.

    A subclass lists this before `Module` in its bases, and creates uninitialized parameters and buffers. Loading a
    state dict also gives them their shapes.
    """

    cls_to_become: ClassVar[type | None] = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(self._infer_parameters, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialize and initialize the parameters and buffers, given the arguments of `forward`."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters")

    def has_uninitialized_params(self: Any) -> bool:
        """Return whether one of the module's own parameters or buffers has no shape yet."""
        return any(map(is_lazy, [*self._parameters.values(), *self._buffers.values()]))

    def _lazy_load_hook(self: Any, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            if is_lazy(tensor) and (value := state_dict.get(prefix + name)) is not None and not is_lazy(value):
                tensor.materialize(value.shape)

    def _infer_parameters(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> None:
        module.initialize_parameters(*args, **(kwargs or {}))
        if module.has_uninitialized_params():
            raise RuntimeError(f"module {module._get_name()} has not been fully initialized by initialize_parameters")
        for name in ("_initialize_hook", "_load_hook"):
            getattr(module, name).remove()
            delattr(module, name)
        if module.cls_to_become is not None:
            module.__class__ = module.cls_to_become
