"""Placeholders for the parts of PyTorch that ctensor lacks, so that libraries can import them."""

from collections.abc import Callable
from typing import Any, NoReturn

COVERAGE_HINT = "The coverage table in ctensor's docs/torch.md lists what is supported."


def create_placeholder(qualified_name: str) -> type:
    """Return a class that can be subclassed, subscripted and tested with `isinstance`, and raises when called."""

    def raise_unsupported(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"ctensor does not support {qualified_name}. {COVERAGE_HINT}")

    module, _, name = qualified_name.rpartition(".")
    members = {
        "__module__": module,
        "__init__": raise_unsupported,
        "__class_getitem__": classmethod(lambda cls, _: cls),
    }
    return type(name, (), members)


def decorate_as_identity(function: Any = None, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    """Return `function` unchanged, whether used as `@decorator` or as `@decorator(options)`."""
    function = next((kwargs[name] for name in ("fn", "obj") if name in kwargs), function)
    return function if callable(function) or isinstance(function, property) else _return_argument


def _return_argument(function: Any) -> Any:
    return function
