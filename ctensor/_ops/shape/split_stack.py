"""Splitting, stacking and broadcasting, composed from views and copies."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.shape.concatenate import cat, stack
from ctensor._runtime.registry import op, register_tensor_attribute
from ctensor._shape import Size, broadcast_sizes, normalize_dim
from ctensor._typing import Shape, Tensors


@op()
def adjoint(input: Tensor) -> Tensor:
    """Return the conjugate transpose of the last two dimensions."""
    return input.mT.conj()


@op(function=False, method=False)
def H(input: Tensor) -> Tensor:
    """Return the conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise RuntimeError(f"input must be a matrix, but got {input.ndim} dimensions; use mH for batches")
    return adjoint(input)


register_tensor_attribute("H")(property(H))
register_tensor_attribute("mH")(property(adjoint))


def _unpack_tensors(tensors: tuple[Any, ...]) -> Sequence[Tensor]:
    """Return the tensors that were passed as separate arguments or as one sequence."""
    tensor_list = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    for tensor in tensor_list:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"tensors must contain only tensors, but got {type(tensor).__name__}")
    return tensor_list


def parse_tensor_list(tensors: Tensors) -> Sequence[Tensor]:
    """Return `tensors` after checking that it is a non-empty list or tuple of tensors."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"tensors must be a list or tuple of tensors, but got {type(tensors).__name__}")
    if not tensors:
        raise RuntimeError(f"tensors must be non-empty, but got {tensors!r}")
    return _unpack_tensors((tensors,))


def _unsqueeze_to_ndim(tensor: Tensor, ndim: int) -> Tensor:
    if tensor.ndim >= ndim:
        return tensor
    tensor = tensor[(None,) * (min(ndim, 2) - tensor.ndim)]
    return tensor[..., None] if ndim == 3 else tensor


def _register_atleast(ndim: int) -> None:
    def unsqueeze_tensors(*tensors: Tensor | Tensors) -> Any:
        results = tuple(_unsqueeze_to_ndim(tensor, ndim) for tensor in _unpack_tensors(tensors))
        return results[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else results

    unsqueeze_tensors.__doc__ = (
        f"Return views of `tensors` with dimensions of size 1 added so that ndim is at least {ndim}."
    )
    op(f"atleast_{ndim}d", method=False)(unsqueeze_tensors)


for _ndim in (1, 2, 3):
    _register_atleast(_ndim)


@op(method=False)
def broadcast_shapes(*shapes: Shape) -> Size:
    """Return the shape that `shapes` broadcast to."""
    return broadcast_sizes(shapes)


@op(method=False)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Return views of `tensors` expanded to their broadcast shape."""
    tensor_list = _unpack_tensors(tensors)
    shape = broadcast_sizes([tensor.shape for tensor in tensor_list])
    return tuple(tensor.expand(shape) for tensor in tensor_list)


@op(method=False, out=True)
def hstack(tensors: Tensors) -> Tensor:
    """Concatenate `tensors` along dimension 1, or along dimension 0 if they are vectors."""
    inputs = [_unsqueeze_to_ndim(tensor, 1) for tensor in parse_tensor_list(tensors)]
    return cat(inputs, 1 if inputs[0].ndim > 1 else 0)


@op(method=False, out=True, aliases=("row_stack",))
def vstack(tensors: Tensors) -> Tensor:
    """Concatenate `tensors` along dimension 0, treating vectors as rows."""
    return cat([_unsqueeze_to_ndim(tensor, 2) for tensor in parse_tensor_list(tensors)])


@op(method=False, out=True)
def dstack(tensors: Tensors) -> Tensor:
    """Concatenate `tensors` along dimension 2, after applying `atleast_3d` to each."""
    return cat([_unsqueeze_to_ndim(tensor, 3) for tensor in parse_tensor_list(tensors)], 2)


@op(method=False, out=True)
def column_stack(tensors: Tensors) -> Tensor:
    """Concatenate `tensors` along dimension 1, treating vectors as columns."""
    return cat([tensor if tensor.ndim > 1 else tensor.reshape(-1, 1) for tensor in parse_tensor_list(tensors)], 1)


def _select_split_argument(*alternatives: Any) -> Any:
    """Return the only one of `alternatives` that is not None."""
    arguments = [value for value in alternatives if value is not None]
    if len(arguments) != 1:
        raise TypeError(f"exactly one of sections and indices must be given, but got {len(arguments)}")
    return arguments[0]


@op()
def tensor_split(
    input: Tensor,
    tensor_indices_or_sections: Shape | Tensor | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Shape | None = None,
) -> tuple[Tensor, ...]:
    """Split `input` along `dim` into views: a number of nearly equal `sections`, or at the given `indices`."""
    if input.ndim == 0:
        raise RuntimeError("input must have at least 1 dimension, but got a 0-d tensor")
    return _split_at(input, _select_split_argument(tensor_indices_or_sections, sections, indices), dim)


def _is_sequence(value: Any) -> bool:
    return type(value) is not int and isinstance(value, (list, tuple, Sequence))  # the last test is slow


def _split_at(input: Tensor, indices_or_sections: Any, dim: int) -> tuple[Tensor, ...]:
    if isinstance(indices_or_sections, Tensor):
        if indices_or_sections.ndim > 1 or indices_or_sections.dtype.kind not in "ui":
            raise RuntimeError(
                f"tensor_indices_or_sections must be a 0-d or 1-d integer tensor, but got {indices_or_sections.dtype} "
                f"of shape {list(indices_or_sections.shape)}"
            )
        indices_or_sections = indices_or_sections.tolist()
    if _is_sequence(indices_or_sections):
        leading_slices = (slice(None),) * normalize_dim(dim, input.ndim)
        bounds = itertools.pairwise([0, *map(operator.index, indices_or_sections), None])
        return tuple([input[(*leading_slices, slice(start, end))] for start, end in bounds])
    if (section_count := operator.index(indices_or_sections)) <= 0:
        raise RuntimeError(f"sections must be positive, but got {section_count}")
    length, remainder = divmod(input.size(dim), section_count)
    return input.split([length + 1] * remainder + [length] * (section_count - remainder), dim)


def _register_split(name: str, dim: int, min_ndim: int) -> None:
    def split(
        input: Tensor, *args: Shape, sections: int | None = None, indices: Shape | None = None
    ) -> tuple[Tensor, ...]:
        if input.ndim < min_ndim:
            raise RuntimeError(f"input must have at least {min_ndim} dimensions, but got {input.ndim}")
        split_dim = min(dim, input.ndim - 1)
        positional_argument = args if len(args) > 1 else args[0] if args else None
        indices_or_sections = _select_split_argument(positional_argument, sections, indices)
        views = _split_at(input, indices_or_sections, split_dim)
        if not _is_sequence(indices_or_sections) and input.size(split_dim) % len(views):
            raise RuntimeError(f"sections must divide the size {input.shape[split_dim]}, but got {len(views)}")
        return views

    split.__doc__ = f"Split `input` along dimension {dim} as `tensor_split` does. `sections` must divide the size."
    op(name)(split)


for _arguments in (("vsplit", 0, 2), ("hsplit", 1, 1), ("dsplit", 2, 3)):
    _register_split(*_arguments)


@op(method=False)
def meshgrid(*tensors: Tensor | Tensors, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Return coordinate grids, as views that expand each vector along its own dimension.

    `indexing="xy"` swaps the first two dimensions; the default is "ij".
    """
    vectors = _unpack_tensors(tensors)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"indexing must be 'ij' or 'xy', but got {indexing!r}")
    if len({(vector.dtype, vector.device) for vector in vectors}) != 1 or any(vector.ndim > 1 for vector in vectors):
        descriptions = [(vector.ndim, vector.dtype, vector.device) for vector in vectors]
        raise RuntimeError(
            f"tensors must be vectors of one dtype and device, but got (ndim, dtype, device) {descriptions}"
        )
    shape = [vector.numel() for vector in vectors]
    grids = [vector.view(vector.numel(), *[1] * (len(shape) - d - 1)).expand(shape) for d, vector in enumerate(vectors)]
    return tuple(grid.transpose(0, 1) if indexing == "xy" and len(grids) > 1 else grid for grid in grids)


@op(method=False)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Return the Cartesian product of vectors, one combination per row. A single vector is returned unchanged."""
    if any(tensor.ndim != 1 for tensor in parse_tensor_list(tensors)):
        raise RuntimeError(f"tensors must be vectors, but got dimension counts {[tensor.ndim for tensor in tensors]}")
    return tensors[0] if len(tensors) == 1 else stack(meshgrid(*tensors), -1).flatten(0, -2)
