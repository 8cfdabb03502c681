"""Modules that hold other modules or parameters, by index or by name.

Subclasses override these methods to validate items or to reuse a name such as `update`. So each method calls the
same overridable methods as PyTorch's does, and no others.
"""

import itertools
import operator
import warnings
from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from ctensor._core import Tensor
from ctensor.autograd.parameter import Parameter
from ctensor.nn._instance_dict import get_attributes
from ctensor.nn._members import MemberDict
from ctensor.nn.modules.module import Module, delete_member

__all__ = ["Container", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


def _normalize_index(index: Any, length: int) -> int:
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexError(f"index must be in [{-length}, {length}), but got {index}, which is out of range")
    return index % length


class Container(Module):
    """Hold the keyword arguments as submodules. This class is deprecated; subclass `Module` instead."""

    def __init__(self, **kwargs: Module) -> None:
        warnings.warn("nn.Container is deprecated; subclass nn.Module instead", FutureWarning, stacklevel=2)
        super().__init__()
        for name, module in kwargs.items():
            self.add_module(name, module)


class _ModuleSequence(Module):
    def _get_abs_string_index(self, idx: Any) -> str:
        return str(_normalize_index(idx, len(self)))

    def _get_item_name(self, index: Any) -> str:
        """Return the key in `_modules` of the item at `index`."""
        return self._get_abs_string_index(index)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, self._get_item_name(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self._modules.values())
        del modules[index]
        _renumber_modules(self, modules)

    def append(self, module: Module) -> Self:
        """Add `module` at the end."""
        _append_modules(self, [module])
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Add `module` before the item at `index`."""
        if not isinstance(module, Module | None):
            raise TypeError(f"module must be a Module or None, but got {type(module).__name__}")
        modules = list(self._modules.values())
        modules.insert(index, module)
        _renumber_modules(self, modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return the item at an index, or the items in a slice."""
        item = self[key]  # type: ignore[index]
        del self[key]
        return item


def _append_modules(container: _ModuleSequence, modules: Iterable[Module]) -> None:
    for module in list(modules):  # `modules` may be the container itself
        index = len(container._modules)
        if str(index) in container._modules:  # a slice of a Sequential keeps its keys, which then skip indices
            last_name = next(reversed(container._modules))
            start = int(last_name) if last_name.isdecimal() else index
            index = next(candidate for candidate in itertools.count(start) if str(candidate) not in container._modules)
        container.add_module(str(index), module)


def _renumber_modules(container: _ModuleSequence, modules: list[Module]) -> None:
    """Replace the items of `container` with `modules`, named by index."""
    for name in list(container._modules):
        delete_member(container, "_modules", name)
    for index, module in enumerate(modules):
        container._modules[str(index)] = module


def _repeat_modules(container: _ModuleSequence, repeat_count: int) -> list[Module]:
    if operator.index(repeat_count) <= 0:
        raise ValueError(f"the multiplication factor must be positive, but got {repeat_count}")
    return list(container) * repeat_count


class Sequential(_ModuleSequence):
    """Apply `modules` in order, passing each output to the next. A single mapping argument also names them.

    Example:
        >>> model = ctensor.nn.Sequential(ctensor.nn.Linear(4, 8), ctensor.nn.ReLU(), ctensor.nn.Linear(8, 2))
        >>> tuple(model(ctensor.ones(5, 4)).shape)
        (5, 2)
    """

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        has_names = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if has_names else enumerate(modules):
            self.add_module(str(name), module)

    def _get_item_name(self, index: Any) -> str:
        if isinstance(self._modules, MemberDict):
            return self._modules.get_name(_normalize_index(index, len(self)))
        return self._get_item_by_idx(self._modules, index)

    def _get_item_by_idx(self, iterator: Iterable[Any], idx: Any) -> Any:
        """Return the item at `idx` of `iterator`, which has one item for each module."""
        return next(itertools.islice(iterator, _normalize_index(idx, len(self)), None))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(OrderedDict(list(self._modules.items())[index]))
        return self._modules[self._get_item_name(index)]

    def __add__(self, other: Iterable[Module]) -> "Sequential":
        return Sequential(*self, *other)

    def __iadd__(self, other: Iterable[Module]) -> Self:
        _append_modules(self, other)
        return self

    def __mul__(self, other: int) -> "Sequential":
        return Sequential(*_repeat_modules(self, other))

    __rmul__ = __mul__

    def __imul__(self, other: int) -> Self:
        _append_modules(self, _repeat_modules(self, other)[len(self) :])
        return self

    def extend(self, sequential: Iterable[Module]) -> Self:
        """Call `append` with each module of `sequential`."""
        for module in list(sequential):
            self.append(module)
        return self

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_ModuleSequence):
    """Hold submodules in a list."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.__iadd__(modules)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self._modules.values())[index])
        return self._modules[self._get_item_name(index)]

    def __delitem__(self, index: int | slice) -> None:
        if not isinstance(index, slice) and (name := self._get_item_name(index)) == next(reversed(self._modules)):
            delattr(self, name)  # the other items keep their indices
        else:
            super().__delitem__(index)

    def __add__(self, modules: Iterable[Module]) -> "ModuleList":
        return ModuleList([*self, *modules])

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add `modules` at the end."""
        _append_modules(self, modules)
        return self

    def _format_children(self) -> list[str]:
        lines = []
        for module_repr, group in itertools.groupby(enumerate(map(repr, self)), key=lambda pair: pair[1]):
            first_index, *repeat_indices = (index for index, _ in group)
            if repeat_indices:
                lines.append(f"({first_index}-{repeat_indices[-1]}): {len(repeat_indices) + 1} x {module_repr}")
            else:
                lines.append(f"({first_index}): {module_repr}")
        return lines


def _list_items(source: Any) -> list[tuple[str, Any]]:
    """Return the items of a mapping or of an iterable of pairs."""
    return [(key, value) for key, value in (source.items() if hasattr(source, "items") else source)]


class ModuleDict(Module):
    """Hold submodules in a dict."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __contains__(self, key: str) -> bool:
        return key in self._modules

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        delete_member(self, "_modules", key)

    def keys(self) -> KeysView[str]:
        """Return the names of the modules."""
        return self._modules.keys()

    def values(self) -> ValuesView[Any]:
        """Return the modules."""
        return self._modules.values()

    def items(self) -> ItemsView[str, Any]:
        """Return the (name, module) pairs."""
        return self._modules.items()

    def update(self, modules: Any) -> None:
        """Add the items of a mapping or of an iterable of pairs."""
        for key, module in _list_items(modules):
            self[key] = module

    def pop(self, key: str) -> Any:
        """Remove and return the module `key`."""
        module = self[key]
        del self[key]
        return module

    def clear(self) -> None:
        """Remove every module."""
        for key in list(self._modules):
            delete_member(self, "_modules", key)


def _convert_to_parameter(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _describe_item(key: Any, value: Any, get_type_name: Callable[[Tensor], Any]) -> str:
    if not isinstance(value, Tensor):
        return f"  ({key}): Object of type: {type(value).__name__}"
    description = f"{get_type_name(value)} of size {'x'.join(map(str, value.size()))}"
    device_suffix = f" ({value.device})" if value.is_cuda else ""
    class_name = "Parameter" if isinstance(value, Parameter) else "Tensor"
    return f"  ({key}): {class_name} containing: [{description}{device_suffix}]"


class ParameterList(Module):
    """Hold parameters in a list. A plain tensor becomes a parameter; other objects are stored unchanged."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.__iadd__(values)

    def _add_missing_attributes(self) -> None:
        super()._add_missing_attributes()
        get_attributes(self).setdefault("_size", len(self._parameters))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return getattr(self, str(_normalize_index(index, len(self))))
        result = type(self)()
        for item_index in range(len(self))[index]:
            result.append(self[item_index])
        return result

    def __setitem__(self, index: int, value: Any) -> None:
        setattr(self, str(_normalize_index(index, len(self))), _convert_to_parameter(value))

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def append(self, value: Any) -> Self:
        """Add `value` at the end."""
        self._size += 1
        try:
            self[self._size - 1] = value
        except BaseException:
            self._size -= 1
            raise
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        """Call `append` with each of `values`."""
        if isinstance(values, Tensor):
            raise TypeError("values must be an iterable of tensors, but got a tensor")
        for value in values:
            self.append(value)
        return self

    def extra_repr(self) -> str:
        return "\n".join(_describe_item(index, value, lambda tensor: tensor.dtype) for index, value in enumerate(self))


class ParameterDict(Module):
    """Hold parameters in a dict. A plain tensor becomes a parameter; other objects are stored unchanged."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def _add_missing_attributes(self) -> None:
        super()._add_missing_attributes()
        # A shallow copy needs its own keys, since it has its own member dicts.
        self._keys = dict.fromkeys(get_attributes(self).get("_keys", self._parameters))

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys and key not in self._parameters:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _convert_to_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __or__(self, other: Any) -> "ParameterDict":
        return self.copy().__ior__(other)

    def __ror__(self, other: Any) -> Any:
        result = other.copy()
        result.update(self)
        return result

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def copy(self) -> "ParameterDict":
        """Return a new ParameterDict with the same items."""
        return ParameterDict([(key, self[key]) for key in self._keys])

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> "ParameterDict":
        """Return a new ParameterDict that maps each of `keys` to `default`."""
        return ParameterDict([(key, default) for key in keys])

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value of `key`, or `default` if there is none."""
        return self[key] if key in self else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        """Return the value of `key`, after setting it to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the last (name, value) pair."""
        if not self._keys:
            raise KeyError("popitem(): dictionary is empty")
        key = next(reversed(self._keys))
        return key, self.pop(key)

    def keys(self) -> KeysView[str]:
        """Return the names of the items."""
        return self._keys.keys()

    def values(self) -> Iterator[Any]:
        """Iterate over the values."""
        return (self[key] for key in self._keys)

    def items(self) -> Iterator[tuple[str, Any]]:
        """Iterate over the (name, value) pairs."""
        return ((key, self[key]) for key in self._keys)

    def update(self, parameters: Any) -> None:
        """Add the items of a mapping or of an iterable of pairs.

        A mapping other than an OrderedDict is sorted, as in PyTorch, where that fixes the order of optimizer state.
        """
        items = _list_items(parameters)
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            items.sort(key=operator.itemgetter(0))
        for key, value in items:
            self[key] = value

    def pop(self, key: str) -> Any:
        """Remove and return the value of `key`."""
        value = self[key]
        del self[key]
        return value

    def clear(self) -> None:
        """Remove every item."""
        for key in list(self._keys):
            del self[key]

    def extra_repr(self) -> str:
        return "\n".join(_describe_item(key, value, lambda tensor: tensor.data.type()) for key, value in self.items())
