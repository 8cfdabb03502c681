"""The classes and functions that the user allows `load` to call with `weights_only=True`."""

import contextlib
from collections.abc import Iterable
from typing import Any

_Entry = tuple[str, Any, Any]  # the name in pickles, the object, and the item as the user passed it

_permanent_entries: dict[tuple[str, int], _Entry] = {}  # by name and object id
_scoped_entries: dict[object, list[_Entry]] = {}  # one list for each active `safe_globals` block


def _parse_item(item: Any) -> _Entry:
    match item:
        case tuple((value, str(full_name))):
            return full_name, value, item
        case _ if hasattr(item, "__module__") and hasattr(item, "__qualname__"):
            return f"{item.__module__}.{item.__qualname__}", item, item
    raise TypeError(f"safe_globals must contain classes, functions or (object, name) tuples, but got {item!r}")


def _list_entries() -> list[_Entry]:
    scopes = list(_scoped_entries.values())  # a snapshot, because other threads may enter or leave blocks
    return [*_permanent_entries.values(), *(entry for entries in scopes for entry in entries)]


def get_allowed_globals() -> dict[str, Any]:
    """Return the allowed objects by their full names."""
    return {full_name: value for full_name, value, _ in _list_entries()}


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Allow `load` to call these classes and functions with `weights_only=True`.

    An item is a class, a function, or a tuple of one and its full name in the file. A ctensor class or
    function also matches the name of its PyTorch counterpart.
    """
    _permanent_entries.update({(entry[0], id(entry[1])): entry for entry in map(_parse_item, safe_globals)})


def get_safe_globals() -> list[Any]:
    """Return the items that `add_safe_globals` and the active `safe_globals` blocks have allowed."""
    return list({(full_name, id(value)): item for full_name, value, item in _list_entries()}.values())


def clear_safe_globals() -> None:
    """Remove every item that `add_safe_globals` or `safe_globals` has allowed."""
    _permanent_entries.clear()
    _scoped_entries.clear()


class safe_globals(contextlib.AbstractContextManager[None]):
    """Allow the items of `safe_globals` within a `with` block, as `add_safe_globals` does."""

    def __init__(self, safe_globals: Iterable[Any]) -> None:
        self._entries = list(map(_parse_item, safe_globals))

    def __enter__(self) -> None:
        _scoped_entries[self] = self._entries

    def __exit__(self, *exception: object) -> None:
        _scoped_entries.pop(self, None)
