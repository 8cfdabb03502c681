"""Compute a parameter or buffer from other tensors each time that it is read.

A parametrized module has a subclass of its own, in which a property replaces the tensor.
"""

import contextlib
import contextvars
import copy
import copyreg
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeVar

import ctensor
from ctensor._core import Tensor
from ctensor.nn.modules.container import ModuleDict, ModuleList
from ctensor.nn.modules.module import Module
from ctensor.nn.parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "transfer_parametrizations_and_params", "type_before_parametrizations",
]  # fmt: skip

_AnyModule = TypeVar("_AnyModule", bound=Module)
_cache = contextvars.ContextVar[dict["ParametrizationList", Tensor] | None]("parametrization_cache", default=None)


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized tensor only once within a `with` block, in the current thread."""
    token = _cache.set({} if (outer_cache := _cache.get()) is None else outer_cache)
    try:
        yield
    finally:
        _cache.reset(token)


def _register_tensor(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _check_result(result: Any, function_name: str, **expected_attributes: Any) -> None:
    """Raise unless `result` is a tensor with `expected_attributes`."""
    if not isinstance(result, Tensor):
        raise ValueError(f"{function_name} must return a tensor, but got {type(result).__name__}")
    for name, expected in expected_attributes.items():
        if (actual := getattr(result, name)) != expected:
            raise ValueError(f"{function_name} may not change the {name}: it must be {expected}, but got {actual}")


def _invert_if_possible(parametrization: Module, value: Any) -> Any:
    with contextlib.suppress(NotImplementedError):
        if hasattr(parametrization, "right_inverse"):
            return parametrization.right_inverse(value)
    return value


class ParametrizationList(ModuleList):
    """Hold the parametrizations of one tensor and their inputs: `original`, or `original0`, `original1` and so on.

    Calling it returns the parametrized tensor. `register_parametrization` creates it, and describes `unsafe`.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if len(modules) == 0:
            raise ValueError("modules must have one or more modules, but got none")
        super().__init__(modules)
        self.unsafe, shape = unsafe, original.shape
        inputs: Any = original
        with ctensor.no_grad():
            for module in reversed(self):
                inputs = _invert_if_possible(module, inputs)
        if not isinstance(inputs, Tensor | Sequence):
            raise ValueError(f"right_inverse must return a tensor or a sequence, but got {type(inputs).__name__}")
        self.is_tensor = isinstance(inputs, Tensor)
        self.ntensors = 1 if self.is_tensor else len(inputs)
        previous_data = original.detach()
        if isinstance(inputs, Tensor):
            _check_result(inputs, "right_inverse", dtype=original.dtype, device=original.device)
            _set_values(original, inputs)  # it keeps its identity, so an optimizer that holds it stays valid
            _register_tensor(self, "original", original)
        else:
            for name, tensor in zip(self._list_input_names(), inputs, strict=True):
                _check_result(tensor, "right_inverse")
                leaf = Parameter(tensor, False) if isinstance(original, Parameter) else tensor
                _register_tensor(self, name, leaf.requires_grad_(original.requires_grad))
        try:
            if not unsafe:
                _check_result(self(), "a parametrization", dtype=original.dtype, shape=shape)
        except Exception:
            _set_values(original, previous_data)
            raise

    def _list_input_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{index}" for index in range(self.ntensors)]

    @ctensor.no_grad()
    def right_inverse(self, value: Any) -> None:
        """Set the inputs so that the parametrized tensor equals `value`, or its projection."""
        for module in reversed(self):
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(f"parametrization {type(module).__name__} does not implement right_inverse")
            value = module.right_inverse(value)
        values = [value] if self.is_tensor else value
        if not isinstance(values, Sequence) or len(values) != self.ntensors:
            actual = len(values) if isinstance(values, Sequence) else type(values).__name__
            raise ValueError(f"right_inverse must return a sequence of {self.ntensors} tensors, but got {actual}")
        pairs = [(getattr(self, name), tensor) for name, tensor in zip(self._list_input_names(), values, strict=True)]
        for original, tensor in pairs:
            _check_result(tensor, "right_inverse", dtype=original.dtype)
        for original, tensor in pairs:
            _set_values(original, tensor)

    def forward(self) -> Tensor:
        first_module, *other_modules = self._modules.values()
        value = first_module(*[getattr(self, name) for name in self._list_input_names()])
        for module in other_modules:
            value = module(value)
        return value


@ctensor.no_grad()
def _set_values(target: Tensor, source: Tensor) -> None:
    if source is not target:
        target.set_(source)


def _reject_pickling(module: Module) -> NoReturn:
    raise RuntimeError("a parametrized module cannot be pickled; save its state_dict() instead")


def _copy_module(module: Module, memo: dict[int, Any]) -> Module:
    """Deep-copy a parametrized module. The copy has its own class, so that either can be changed independently."""
    cls: Any = _create_parametrized_class(type(module).__bases__[0])
    for name, value in vars(type(module)).items():
        if isinstance(value, property):
            setattr(cls, name, value)
    result = memo[id(module)] = cls.__new__(cls)
    Module.__setstate__(result, copy.deepcopy(Module.__getstate__(module), memo))
    for name in copyreg._slotnames(cls):  # type: ignore[attr-defined]
        if hasattr(module, name):
            setattr(result, name, copy.deepcopy(getattr(module, name), memo))
    return result


def _create_parametrized_class(cls: type) -> type:
    methods: dict[str, Any] = {"__getstate__": _reject_pickling}
    if not hasattr(cls, "__deepcopy__"):
        methods["__deepcopy__"] = _copy_module
    return type(f"Parametrized{cls.__name__}", (cls,), methods)


def _create_property(tensor_name: str) -> property:
    def compute_tensor(module: Module) -> Tensor:
        parametrizations = module.parametrizations[tensor_name]
        if (cache := _cache.get()) is None:
            return parametrizations()
        if parametrizations not in cache:
            cache[parametrizations] = parametrizations()
        return cache[parametrizations]

    return property(compute_tensor, lambda module, value: module.parametrizations[tensor_name].right_inverse(value))


def register_parametrization(
    module: _AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _AnyModule:
    """Make the parameter or buffer `tensor_name` of `module` read as `parametrization(original)`.

    The original moves to `module.parametrizations[tensor_name]`, and further parametrizations apply in order. If
    `parametrization` has a method `right_inverse`, that computes the original now and on each assignment; it may
    return several tensors. `unsafe` skips the check that the shape and the dtype are preserved.

    Example:
        >>> layer = ctensor.nn.Linear(2, 2)
        >>> _ = ctensor.nn.utils.parametrize.register_parametrization(layer, "weight", ctensor.nn.Softplus())
        >>> bool((layer.weight > 0).all())
        True
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            current = getattr(module, tensor_name)
            expected = {"dtype": current.dtype, "shape": current.shape}
            _check_result(value := parametrization(current), "a parametrization", **expected)
            _check_result(_invert_if_possible(parametrization, value), "right_inverse", **expected)
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    if module._parameters.get(tensor_name) is None and module._buffers.get(tensor_name) is None:
        raise ValueError(f"{module._get_name()} does not have a parameter or a buffer named {tensor_name!r}")
    parametrizations = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.__class__ = _create_parametrized_class(type(module))
        module.parametrizations = ModuleDict()
    setattr(type(module), tensor_name, _create_property(tensor_name))
    module.parametrizations[tensor_name] = parametrizations
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Return whether the tensor `tensor_name` of `module`, by default any of its tensors, is parametrized."""
    parametrizations = getattr(module, "parametrizations", None)
    if not isinstance(parametrizations, ModuleDict):
        return False
    return len(parametrizations) > 0 if tensor_name is None else tensor_name in parametrizations


def remove_parametrizations(module: _AnyModule, tensor_name: str, leave_parametrized: bool = True) -> _AnyModule:
    """Make `tensor_name` an ordinary parameter or buffer again.

    It has the parametrized values if `leave_parametrized`, and otherwise those of the single original tensor.
    """
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{module._get_name()} does not have a parametrization on {tensor_name!r}")
    parametrizations = module.parametrizations[tensor_name]
    if parametrizations.is_tensor:
        tensor = parametrizations.original
        if leave_parametrized:
            _set_values(tensor, getattr(module, tensor_name).detach())
    elif leave_parametrized:
        tensor = getattr(module, tensor_name)
        tensor = Parameter(tensor) if tensor.requires_grad else tensor
    else:
        raise ValueError("leave_parametrized must be True for a tensor with several originals, but got False")
    delattr(type(module), tensor_name)
    del module.parametrizations[tensor_name]
    _register_tensor(module, tensor_name, tensor)
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = type(module).__bases__[0]
    return module


def type_before_parametrizations(module: Module) -> type:
    """Return the class that `module` has without its parametrizations."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def transfer_parametrizations_and_params(
    from_module: Module, to_module: _AnyModule, tensor_name: str | None = None
) -> _AnyModule:
    """Make `to_module` share the parametrizations and originals of `tensor_name`, by default of every tensor."""
    if not is_parametrized(from_module):
        return to_module
    for name in from_module.parametrizations if tensor_name is None else [tensor_name]:
        source = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(getattr(from_module, name)))
        for parametrization in source:
            register_parametrization(to_module, name, parametrization)
        for input_name in source._list_input_names():
            setattr(to_module.parametrizations[name], input_name, getattr(source, input_name))
    return to_module
