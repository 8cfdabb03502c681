"""The parameters of NumPy's functions, and the arguments that each function writes to."""

import functools
import inspect
from typing import Any

import numpy as np

_IN_PLACE_FUNCTIONS = {np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal}

# Before NumPy 2.4, compiled functions have no signature. The following ones write to an argument or have a handler.
_COMPILED_PARAMETERS = {
    np.copyto: "dst src casting where",
    np.putmask: "a mask values",
    np.empty_like: "prototype dtype order subok shape",
    np.dot: "a b out",
    np.concatenate: "arrays axis out",
    np.is_busday: "dates weekmask holidays busdaycal out",
    np.busday_count: "begindates enddates weekmask holidays busdaycal out",
    np.busday_offset: "dates offsets roll weekmask holidays busdaycal out",
}


@functools.cache
def _get_positional_names(func: Any) -> list[str]:
    try:
        parameters = inspect.signature(func).parameters.values()
    except ValueError:
        return _COMPILED_PARAMETERS.get(func, "").split()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def make_first_argument_positional(func: Any, kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return `args` and `kwargs` for a call of `func` that passed only keyword arguments."""
    remaining_kwargs = dict(kwargs)
    return tuple(
        remaining_kwargs.pop(name) for name in _get_positional_names(func)[:1] if name in kwargs
    ), remaining_kwargs


def get_written_arguments(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Return the arguments that NumPy's implementation of `func` may modify. Any of them may be None."""
    arguments = dict(zip(_get_positional_names(func), args, strict=False)) | kwargs
    out = arguments.get("out")
    outputs = out if isinstance(out, tuple) else (out,)
    is_in_place = (
        func in _IN_PLACE_FUNCTIONS
        or arguments.get("overwrite_input")
        or (func is np.nan_to_num and not arguments.get("copy", True))
    )
    return (*outputs, args[0]) if is_in_place else outputs
