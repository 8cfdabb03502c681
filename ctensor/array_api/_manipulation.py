"""Shape manipulation, concatenation and indexing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import ctensor
from ctensor._core import Tensor
from ctensor._shape import broadcast_sizes, normalize_dim, normalize_dims, parse_int_list
from ctensor._typing import Dims, Shape
from ctensor.array_api._creation import asarray
from ctensor.array_api._dtypes import convert_indices


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Return views of `arrays` broadcast to a common shape."""
    return tuple(ctensor.broadcast_tensors(*arrays))


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape to which all `shapes` broadcast."""
    try:
        return tuple(broadcast_sizes(shapes))
    except RuntimeError as error:
        raise ValueError(f"broadcast_shapes(): {error}") from None


def broadcast_to(x: Tensor, /, shape: Shape) -> Tensor:
    """Return a view of `x` broadcast to `shape`."""
    return x.broadcast_to(shape)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Concatenate `arrays` along `axis`, or flatten them first if `axis` is None."""
    return ctensor.cat([array.reshape(-1) for array in arrays]) if axis is None else ctensor.cat(arrays, axis)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Concatenate `arrays` along a new axis."""
    return ctensor.stack(arrays, axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Return views of the slices of `x` along `axis`."""
    return x.unbind(axis)


def expand_dims(x: Tensor, /, axis: Dims = 0) -> Tensor:
    """Return a view with new axes of size 1. `axis` holds their indices in the result."""
    if not isinstance(axis, Sequence):
        return x.unsqueeze(axis)
    try:
        dims = normalize_dims(axis, x.ndim + len(axis))
    except RuntimeError as error:
        raise ValueError(f"expand_dims(): {error}") from None
    for dim in dims:
        x = x.unsqueeze(dim)
    return x


def squeeze(x: Tensor, /, axis: Dims) -> Tensor:
    """Return a view without the axes `axis`, which must have size 1."""
    dims = parse_int_list(axis)
    result = x.squeeze(dims) if dims else x
    if result.ndim != x.ndim - len(dims):
        raise ValueError(f"squeeze(): axis must select axes of size 1, but got {dims} for shape {tuple(x.shape)}")
    return result


def flip(x: Tensor, /, *, axis: Dims | None = None) -> Tensor:
    """Reverse the elements along `axis`, or along all axes."""
    return x.flip(tuple(range(x.ndim)) if axis is None else axis)


def moveaxis(x: Tensor, source: Dims, destination: Dims, /) -> Tensor:
    """Return a view with the axes `source` moved to `destination`."""
    return x.movedim(source, destination)


def permute_dims(x: Tensor, /, axes: Dims) -> Tensor:
    """Return a view with the axes in the order `axes`."""
    return x.permute(axes)


def transpose(x: Tensor, /, axes: Dims | None = None) -> Tensor:
    """Permute the axes as `permute_dims` does, or reverse them if `axes` is None. This is NumPy's name."""
    return x.permute(tuple(reversed(range(x.ndim))) if axes is None else axes)


def reshape(x: Tensor, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """Return the elements of `x` in `shape`, as a view if possible.

    `copy=True` always copies, and `copy=False` raises if a copy is needed.
    """
    if copy is None:
        return x.reshape(shape)
    if copy:
        return x.clone(memory_format=ctensor.contiguous_format).view(shape)
    try:
        return x.view(shape)
    except RuntimeError as error:
        raise ValueError(f"reshape(): cannot reshape without a copy; {error}") from None


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Repeat each slice along `axis`, or each element of the flattened tensor."""
    return x.repeat_interleave(
        convert_indices(repeats, "repeat(): repeats") if isinstance(repeats, Tensor) else repeats, axis
    )


def roll(x: Tensor, /, shift: Dims, *, axis: Dims | None = None) -> Tensor:
    """Shift the elements cyclically along `axis`, or along the flattened tensor."""
    if isinstance(axis, Sequence):
        return x.roll(shift if isinstance(shift, Sequence) else (shift,) * len(axis), axis) if axis else x.clone()
    return x.roll(shift, axis)


def tile(x: Tensor, repetitions: Shape, /) -> Tensor:
    """Repeat the whole tensor `repetitions` times along each axis."""
    return x.tile(repetitions)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """Return the slices at `indices` along `axis`, which may be None only for a 1-D tensor."""
    if axis is None and x.ndim != 1:
        raise ValueError(f"take(): axis must be an integer for a tensor of {x.ndim} dimensions, but got None")
    return x[(slice(None),) * normalize_dim(axis or 0, x.ndim) + (convert_indices(indices, "take(): indices"),)]


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """Gather the elements at `indices` from each 1-D slice along `axis`."""
    return x.take_along_dim(indices, axis)


def pad(x: Tensor, /, pad_width: Any, mode: str = "constant", **options: Any) -> Tensor:
    """Pad `x` as `np.pad` does. The modes that only copy values support CUDA and autograd."""
    is_copy_mode = mode in ("edge", "reflect", "symmetric", "wrap") and options in ({}, {"reflect_type": "even"})
    if not is_copy_mode and (mode != "constant" or options.keys() - {"constant_values"}):
        return asarray(np.pad(x, pad_width, mode, **options))  # type: ignore[call-overload]
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    fill_values = np.broadcast_to(options.get("constant_values", 0), (x.ndim, 2)).tolist()
    if np.any(np.less(widths, 0)):
        raise ValueError(f"pad(): pad_width must not be negative, but got {pad_width}")
    result = x
    for dim, (width_pair, fill_pair) in enumerate(zip(widths, fill_values, strict=True)):
        if any(width_pair) and is_copy_mode:
            indices = np.pad(np.arange(x.shape[dim]), width_pair, mode)  # type: ignore[call-overload]
            result = result.index_select(dim, ctensor.as_tensor(indices, device=x.device))
        elif any(width_pair):
            outer_shape, inner_shape = result.shape[:dim], result.shape[dim + 1 :]
            leading_padding, trailing_padding = (
                x.new_full((*outer_shape, size, *inner_shape), value)
                for size, value in zip(width_pair, fill_pair, strict=True)
            )
            result = ctensor.cat([leading_padding, result, trailing_padding], dim)
    return x.clone() if result is x else result
