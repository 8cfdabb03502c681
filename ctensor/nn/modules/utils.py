"""Helpers for the size arguments of layers, and for the keys of state dicts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

__all__ = ["consume_prefix_in_state_dict_if_present"]


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    """Return a function that converts an iterable to a tuple, and repeats any other value `n` times."""

    def convert_to_tuple(x: Any) -> tuple[Any, ...]:
        return tuple(x) if isinstance(x, Iterable) else (x,) * n

    convert_to_tuple.__name__ = convert_to_tuple.__qualname__ = name
    return convert_to_tuple


_single = _ntuple(1, "_single")
_pair = _ntuple(2, "_pair")
_triple = _ntuple(3, "_triple")
_quadruple = _ntuple(4, "_quadruple")


def _reverse_repeat_tuple(t: Sequence[int], n: int) -> tuple[int, ...]:
    """Return `t` reversed, with each item `n` times. With `n=2`, this converts a layer's padding to `F.pad`'s."""
    return tuple(t[index // n] for index in reversed(range(len(t) * n)))


def _list_with_default(out_size: Any, defaults: Sequence[int]) -> Any:
    """Replace each None in `out_size` with the corresponding trailing item of the input shape `defaults`."""
    if isinstance(out_size, int):
        return out_size
    if len(defaults) <= len(out_size):
        raise ValueError(f"input must have at least {len(out_size) + 1} dimensions, but got shape {list(defaults)}")
    return [defaults[index] if size is None else size for index, size in enumerate(out_size, -len(out_size))]


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Remove `prefix`, such as "module.", in place from the keys of `state_dict` and of its metadata."""
    state_dict.update({key[len(prefix) :]: state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)})
    metadata = getattr(state_dict, "_metadata", {})
    # A module's path has no trailing dot.
    paths = [path for path in metadata if path and f"{path}.".startswith(prefix)]
    metadata.update({path[len(prefix) :]: metadata.pop(path) for path in paths})
