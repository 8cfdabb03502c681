"""The variants of the view operators that return copies, such as `permute_copy`. Loaded on first use."""

from typing import Any

from ctensor._core import Tensor
from ctensor._layout import contiguous_format
from ctensor._runtime.lazy_loading import list_declared_functions
from ctensor._runtime.registry import functions, op
from ctensor._shape import normalize_dim


def _register_view_copy(name: str) -> None:
    view_name = name.removesuffix("_copy")

    def copy_view(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        view = (getattr(Tensor, view_name, None) or functions[view_name])(input, *args, **kwargs)
        if isinstance(view, Tensor):
            return view.clone(memory_format=contiguous_format)
        return tuple(item.clone(memory_format=contiguous_format) for item in view)

    copy_view.__doc__ = f"Return a contiguous copy of the result of `{view_name}`."
    op(name, method=False, out=True, autocast="composite")(copy_view)


@op(method=False, out=True)
def alias_copy(input: Tensor) -> Tensor:
    """Return a contiguous copy of `input`."""
    return input.clone(memory_format=contiguous_format)


@op(method=False, out=True)
def slice_copy(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    """Return a contiguous copy of the slice `start:end:step` along `dim`."""
    return alias_copy(input[(*[slice(None)] * normalize_dim(dim, input.ndim), slice(start, end, step))])


@op(method=False, out=True)
def view_copy(input: Tensor, size: Any) -> Tensor:
    """Return a contiguous copy of `input`, viewed with the shape or the dtype `size`."""
    return alias_copy(input).view(size)


for _name in list_declared_functions(__name__):
    if _name not in functions:
        _register_view_copy(_name)
