"""Placeholders for the PyTorch objects that a checkpoint refers to and that ctensor does not implement.

A placeholder keeps its pickled state, raises when it is called, and is saved under its PyTorch name.
"""

import contextvars
import copyreg
import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, NoReturn, Self, cast

from ctensor._runtime import hooks

# While this is set, calling or filling a placeholder records the operation. Otherwise it raises.
is_unpickling = contextvars.ContextVar("is_unpickling", default=False)

# These classes derive from nn.Module, so that the weights of a pickled model stay accessible.
_NN_MODULE_PATTERN = re.compile(
    r"torch\.(nn\.(modules|parallel|utils\.parametri)|ao\.(nn|quantization\.(fake_quantize|observer|stubs)))[\w.]*"
    r" (?!_PartialWrapper)_?[A-Z]\w*"
    r"|torch\.optim\.swa_utils AveragedModel|torch\.distributed\.[\w.]+\.checkpoint_wrapper \w+Wrapper"
)
_TENSOR_PATTERN = re.compile(r"torch Tensor\(.*\)")


def encode_alias(module: str, name: str) -> str:
    """Return an attribute name that represents the global `module.name`, which pickle cannot import."""
    return f"{module} {name}".replace(".", "/")


def decode_alias(alias: str) -> tuple[str, str]:
    module, _, name = alias.replace("/", ".").partition(" ")
    return module, name


@dataclasses.dataclass
class _PickleRecord:
    """The operations by which a pickle built an object."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    opaque_state: Any = None  # a state that is not a dict of attributes
    list_items: list[Any] = dataclasses.field(default_factory=list)
    dict_items: list[tuple[Any, Any]] = dataclasses.field(default_factory=list)


class PlaceholderType(type):
    """The type of the placeholder for a class, a function or a constant."""

    torch_module: str
    torch_name: str

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        cls.check_unpickling()
        return create_placeholder(cls, cls, args)

    def check_unpickling(cls) -> None:
        if not is_unpickling.get():
            cls.raise_not_implemented()

    def raise_not_implemented(cls) -> NoReturn:
        raise NotImplementedError(
            f"ctensor does not implement {cls.torch_module}.{cls.torch_name}; load() returned a placeholder for it"
        )

    def __repr__(cls) -> str:
        return f"<placeholder for {cls.torch_module}.{cls.torch_name}>"


class Placeholder(metaclass=PlaceholderType):
    """The placeholder for an instance. It has the instance's attributes, but not its methods."""

    _pickle_record: _PickleRecord

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if kwargs:
            return create_placeholder(cls, copyreg.__newobj_ex__, (cls, args, kwargs))  # type: ignore[attr-defined]
        return create_placeholder(cls, copyreg.__newobj__, (cls, *args))  # type: ignore[attr-defined]

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        type(self).raise_not_implemented()

    forward = __call__

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self!r} has no attribute {name!r}, because ctensor does not implement its class")

    def __repr__(self) -> str:
        return f"<placeholder for a {type(self).torch_module}.{type(self).torch_name} object>"

    def __setitem__(self, key: Any, value: Any) -> None:
        type(self).check_unpickling()
        self._pickle_record.dict_items.append((key, value))

    def append(self, value: Any) -> None:
        type(self).check_unpickling()
        self._pickle_record.list_items.append(value)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)
        else:
            self._pickle_record.opaque_state = state

    def __reduce__(self) -> tuple[Any, ...]:
        """Let pickle and copy restore the placeholder outside `load`."""
        return create_placeholder, (type(self), None, ()), self.__getstate__()


class TensorPlaceholder(Placeholder):
    """The placeholder for a tensor of a dtype, layout or device that ctensor does not implement."""

    def detach(self) -> Self:
        """Return `self`, so that `state_dict()` works for a module that contains it."""
        return self

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        type(self).raise_not_implemented()


def create_tensor_placeholder(description: str, function: Any, args: tuple[Any, ...]) -> Any:
    """Return the placeholder for the tensor `function(*args)`. Errors show `description`, such as "dtype=qint8"."""
    return create_placeholder(get_placeholder_class("torch", f"Tensor({description})"), function, args)


def create_placeholder(cls: type, function: Any, args: tuple[Any, ...]) -> Any:
    """Return an instance of `cls` that represents the result of `function(*args)`."""
    placeholder: Any = object.__new__(cls)
    vars(placeholder)["_pickle_record"] = _PickleRecord(function, args)
    return placeholder


def reduce_placeholder(placeholder: Placeholder) -> tuple[Any, ...]:
    """Return the pickle operations that built the original object, with the current attributes."""
    attributes = dict(cast("dict[str, Any]", placeholder.__getstate__()))
    record = attributes.pop("_pickle_record")
    state = (attributes or None) if record.opaque_state is None else record.opaque_state
    return record.function, record.args, state, iter(record.list_items), iter(record.dict_items)


@functools.cache
def get_placeholder_class(module: str, name: str) -> PlaceholderType:
    """Return the placeholder for the global `module.name`."""
    namespace = {"torch_module": module, "torch_name": name, "__qualname__": encode_alias(module, name)}
    if _NN_MODULE_PATTERN.fullmatch(f"{module} {name}"):
        methods = {"forward": Placeholder.forward}
        if ".quantized." in module:  # its packed weights are not parameters, and would be omitted
            methods["_save_to_state_dict"] = Placeholder.forward
        return PlaceholderType(name, (hooks.get_nn_module_class(), Placeholder), namespace | methods)
    base_class = TensorPlaceholder if _TENSOR_PATTERN.fullmatch(f"{module} {name}") else Placeholder
    return PlaceholderType(name, (base_class,), namespace)


def __getattr__(alias: str) -> PlaceholderType:
    """Let pickle find a placeholder class by its `__qualname__`."""
    if " " not in alias:
        raise AttributeError(f"module {__name__!r} has no attribute {alias!r}")
    return get_placeholder_class(*decode_alias(alias))


@dataclasses.dataclass(frozen=True)
class UnsupportedDevice:
    """The placeholder for a `torch.device` of a type that ctensor does not know, such as "vulkan"."""

    type: str
    index: int | None

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"
