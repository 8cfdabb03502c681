"""`vmap`, which maps a function over a dimension of its arguments."""

import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._ops.random.primitives import draw_guards
from ctensor._runtime.registry import functions
from ctensor.func._batched_tensor import Level, Levels, get_levels, get_physical, wrap_physical
from ctensor.utils._pytree import tree_flatten, tree_leaves, tree_map

_sequence_numbers = itertools.count()
active_levels = contextvars.ContextVar[Levels]("active_levels", default=())  # of this thread, outermost first


def _broadcast_dims(dims: Any, tree: Any, name: str) -> list[int | None]:
    """Return an item of `dims` for each leaf of `tree`. `dims` has the structure of `tree`, or of its top levels."""
    result: list[int | None] = []

    def add_dim(dim: Any, subtree: Any) -> None:
        if dim is not None and not isinstance(dim, int):
            raise ValueError(f"vmap: {name} must hold only ints and None, but got {dim!r}")
        result.extend([dim] * len(tree_leaves(subtree)))

    try:
        tree_map(add_dim, dims, tree)
    except ValueError as error:
        raise ValueError(f"vmap: {name} must match the structure of the values, but got {dims!r}: {error}") from None
    return result


def _get_batch_size(leaves: list[Any], dims: list[int | None]) -> int:
    sizes = set()
    for leaf, dim in zip(leaves, dims, strict=True):
        if dim is None:
            continue
        if not isinstance(leaf, Tensor):
            raise ValueError(f"vmap: in_dims must be None for what is not a tensor, but got {dim} for {type(leaf)}")
        if not -leaf.ndim <= dim < leaf.ndim:
            raise ValueError(f"vmap: in_dims must be in [{-leaf.ndim}, {leaf.ndim - 1}], but got {dim}")
        sizes.add(leaf.shape[dim])
    if len(sizes) != 1:
        raise ValueError(f"vmap: in_dims must select dimensions of one size, but got the sizes {sorted(sizes)}")
    return sizes.pop()


def _add_level(tensor: Tensor, dim: int, level: Level) -> Tensor:
    levels = get_levels(tensor)
    return wrap_physical(get_physical(tensor).movedim(len(levels) + dim % tensor.ndim, len(levels)), (*levels, level))


def _remove_level(output: Any, dim: int | None, level: Level, devices: set[Device]) -> Any:
    levels = get_levels(output)
    if dim is None and level not in levels:
        return output
    if dim is None or not isinstance(output, Tensor):
        raise ValueError(
            f"vmap: out_dims must be an int for a batched tensor, and None for what is not a tensor, but got {dim} "
            f"for {type(output).__name__}"
        )
    if output.is_meta and output.device not in devices:
        raise NotImplementedError(
            "vmap: func applied an unsupported conversion or autograd.Function to a batched tensor"
        )
    if not -output.ndim - 1 <= dim <= output.ndim:
        raise IndexError(f"vmap: out_dims must be in [{-output.ndim - 1}, {output.ndim}], but got {dim}")
    outer_levels = tuple(item for item in levels if item != level)
    physical, depth = get_physical(output), len(outer_levels)
    if level not in levels:
        physical = physical.unsqueeze(depth).expand(*physical.shape[:depth], level.size, *output.shape)
    return wrap_physical(physical.movedim(depth, depth + dim % (output.ndim + 1)), outer_levels)


@contextlib.contextmanager
def _activate_level(level: Level, randomness: str) -> Iterator[None]:
    """Add `level` to `active_levels`, and make this thread's random operators raise: a batch would share the draws."""

    def raise_error() -> NoReturn:
        error_type = RuntimeError if randomness == "error" else NotImplementedError
        raise error_type(f"vmap: func must not call a random operation, with randomness={randomness!r}")

    thread_id, token = threading.get_ident(), active_levels.set((*active_levels.get(), level))
    draw_guards.setdefault(thread_id, raise_error)
    try:
        yield
    finally:
        active_levels.reset(token)
        if draw_guards[thread_id] is raise_error:  # the outermost call owns the guard
            del draw_guards[thread_id]


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Return a function that applies `func` to each slice of its arguments along `in_dims`, and stacks the results.

    `func` runs once, or once per `chunk_size` examples. Pointwise operators, views, indexing, reductions, `matmul` and
    `linear` then run once for the batch, and other operators once per example. `in_dims` is None for an argument that
    is not mapped. A `func` that draws random numbers raises, whatever `randomness` is.
    """
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"randomness must be 'error', 'different' or 'same', but got {randomness!r}")
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"chunk_size must be None or positive, but got {chunk_size}")

    @functools.wraps(func, updated=())
    def call_batched(*args: Any, **kwargs: Any) -> Any:
        leaves, spec = tree_flatten(args)
        dims = _broadcast_dims(in_dims, args, "in_dims")
        batch_size = _get_batch_size(leaves, dims)
        devices = {leaf.device for leaf in leaves if isinstance(leaf, Tensor)}
        chunks, step = [], chunk_size or batch_size or 1
        for start in range(0, batch_size or 1, step):
            level = Level(next(_sequence_numbers), min(step, batch_size - start))
            inputs = [
                leaf
                if dim is None
                else _add_level(leaf.narrow(dim, start, level.size) if chunk_size else leaf, dim, level)
                for leaf, dim in zip(leaves, dims, strict=True)
            ]
            with _activate_level(level, randomness):
                result = func(*spec.unflatten(inputs), **kwargs)
            outputs, output_spec = tree_flatten(result)
            is_single = isinstance(result, Tensor) and isinstance(out_dims, tuple)
            output_dims = _broadcast_dims(out_dims, (result,) if is_single else result, "out_dims")
            chunks.append([_remove_level(*pair, level, devices) for pair in zip(outputs, output_dims, strict=True)])
        return output_spec.unflatten(
            parts[0] if len(parts) == 1 or dim is None else functions["cat"](parts, dim)
            for parts, dim in zip(zip(*chunks, strict=True), output_dims, strict=True)
        )

    return call_batched
