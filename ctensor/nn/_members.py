"""Storage for a module's members: its parameters, buffers and submodules.

As in PyTorch, members are the entries of `_parameters`, `_buffers` and `_modules`, and `Module.__getattr__` finds
them there. That fallback is many times slower than an ordinary attribute lookup, so a `MemberDict` also caches its
entries in the instance dict of the module that owns it. A plain dict works in its place, without the cache.

Code that reads a module's `__dict__` may copy it or replace the member dicts in it, which would leave stale entries.
So that access empties the module's cache and disables it. ctensor itself calls `get_attributes`, which does not.
"""

import weakref
from collections.abc import Mapping, MutableMapping
from typing import Any, Self

from ctensor.nn._instance_dict import get_attributes

MEMBER_DICT_NAMES = ("_parameters", "_buffers", "_modules")
_MISSING = object()


def _evict_member(attributes: dict[str, Any], members: Mapping[str, Any], name: str) -> None:
    """Remove the cached reference to `members[name]`, if any, from the instance dict `attributes`."""
    if name in members and attributes.get(name, _MISSING) is members[name]:
        del attributes[name]


def evict_members(attributes: dict[str, Any], *dict_names: str) -> None:
    """Remove the cached entries of the member dicts `dict_names` from the instance dict `attributes`."""
    for dict_name in dict_names:
        for name in (members := attributes.get(dict_name, {})):
            _evict_member(attributes, members, name)


def disable_cache(module: object) -> bool:
    """Remove the cached members from the instance dict of `module`, and stop caching. Return whether it cached all."""
    attributes, was_caching = get_attributes(module), True
    for dict_name in MEMBER_DICT_NAMES:
        if type(members := attributes.get(dict_name)) is MemberDict and members._get_owner() is module:
            evict_members(attributes, dict_name)
            members._owner_ref = None
        else:
            was_caching = False
    return was_caching


def enable_cache(module: object) -> None:
    """Undo a `disable_cache(module)` that returned True."""
    all_members = [get_attributes(module)[dict_name] for dict_name in MEMBER_DICT_NAMES]
    for members in all_members:
        members._owner_ref = weakref.ref(module)
    for members in all_members:
        members.update(dict(members))


class MemberDict(dict[str, Any]):
    """A dict that caches its entries as attributes of `owner`, and finds the key at an index in constant time."""

    __slots__ = ("_names", "_owner_ref")

    def __init__(self, members: Any = (), /, *, owner: object | None = None) -> None:
        # A strong reference would be a cycle, which would keep the weights alive until the next garbage collection.
        self._owner_ref = None if owner is None else weakref.ref(owner)
        self._names: list[str] | None = None  # the keys in order; built on first use, and again after a deletion
        if members:
            self.update(members)

    def _get_owner(self) -> object | None:
        """Return the module that caches the entries, unless it has since been freed or replaced this dict."""
        if self._owner_ref is not None and (owner := self._owner_ref()) is not None:
            attributes = get_attributes(owner)
            for dict_name in MEMBER_DICT_NAMES:
                if attributes.get(dict_name) is self:
                    return owner
        return None

    def get_name(self, index: int) -> str:
        """Return the key at `index`, in insertion order."""
        if self._names is None:
            self._names = list(self)
        return self._names[index]

    def __setitem__(self, name: str, value: Any) -> None:
        if (owner := self._get_owner()) is not None:
            if name in (attributes := get_attributes(owner)):
                if attributes[name] is self.get(name, _MISSING):
                    attributes[name] = value
                else:  # an ordinary attribute or another dict's member: the uncached lookup decides the precedence
                    disable_cache(owner)
            # A method or a property with this name takes precedence over a member.
            elif not hasattr(getattr(type(owner), name, None), "__get__"):
                attributes[name] = value
        if self._names is not None and name not in self:
            self._names.append(name)
        dict.__setitem__(self, name, value)

    def __delitem__(self, name: str) -> None:
        if (owner := self._get_owner()) is not None:
            _evict_member(get_attributes(owner), self, name)
        super().__delitem__(name)
        self._names = None

    # dict's other mutating methods bypass the two above. MutableMapping's are defined in terms of them.

    update = MutableMapping.update
    setdefault = MutableMapping.setdefault

    def pop(self, name: str, *default: Any) -> Any:
        if name not in self:
            return super().pop(name, *default)
        value = self[name]
        del self[name]
        return value

    def popitem(self) -> tuple[str, Any]:
        if not self:
            raise KeyError("popitem(): dictionary is empty")
        name = next(reversed(self))
        return name, self.pop(name)

    def clear(self) -> None:
        for name in list(self):
            del self[name]

    def __ior__(self, members: Any) -> Self:  # type: ignore[misc, override]
        self.update(members)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy as a plain dict, since the copy does not belong to the owner."""
        return dict, (), None, None, iter(self.items())
