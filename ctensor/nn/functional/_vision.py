"""Spatial transformers, and the shuffles of pixels and channels."""

import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._ops.nn.composite_grid_sample import INTERPOLATION_MODES, PADDING_MODES, sample_grid_differentiably
from ctensor._ops.nn.grid_sample import compute_sampling_gradients, sample_grid
from ctensor._ops.nn.padding import pad_tensor
from ctensor._ops.nn.shuffle import shuffle_channels, shuffle_pixels
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._runtime.autograd_graph import Derivative, is_grad_enabled
from ctensor._runtime.registry import op
from ctensor.cuda.graphs import suspend_capture
from ctensor.nn.functional._common import functional_op

__all__ = [
    "affine_grid", "channel_shuffle", "grid_sample", "native_channel_shuffle", "pixel_shuffle", "pixel_unshuffle",
]  # fmt: skip


def _grid_sampler_backward(
    grad: Tensor, input: Tensor, grid: Tensor, options: tuple[int, int, bool], needs_input_grad: tuple[bool, bool]
) -> tuple[Tensor | None, ...]:
    if not is_grad_enabled():
        return compute_sampling_gradients(grad, input, grid, options, needs_input_grad)
    operands = [input.view_as(input), grid.view_as(grid)]  # separate nodes, in case one is computed from the other
    output = sample_grid_differentiably(operands[0], operands[1], options)
    targets = [operand for operand, is_needed in zip(operands, needs_input_grad, strict=True) if is_needed]
    grads = iter(ctensor.autograd.grad(output, targets, grad.to(output.dtype), create_graph=True))
    return tuple(next(grads) if is_needed else None for is_needed in needs_input_grad)


_GRID_SAMPLER = Derivative("grid_sampler", "input grid options", backward=_grid_sampler_backward, inputs="input grid")


@op(method=False, aliases=("grid_sampler_2d", "grid_sampler_3d"), autocast={"cpu": "float32", "cuda": "promote"})
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """Compute `nn.functional.grid_sample`, with each mode given as its index in that function's list."""
    options = operator.index(interpolation_mode), operator.index(padding_mode), bool(align_corners)
    result = sample_grid(input, grid, options)
    return _GRID_SAMPLER.record(result, input, grid, options) if input.requires_grad or grid.requires_grad else result


def _resolve_align_corners(align_corners: bool | None) -> bool:
    if align_corners is None:
        warnings.warn("align_corners defaults to False; code written before PyTorch 1.3 expects True", stacklevel=3)
    return bool(align_corners)


@functional_op(autocast="composite")
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Sample the images or volumes in `input` at the points in `grid`, of shape `[batch, *output size, 2 or 3]`.

    A point is (x, y) or (x, y, z), where x runs along the last dimension. The coordinates -1 and 1 are the edges of
    `input`, or with `align_corners` the centers of its outermost pixels. `mode` is "bilinear", "nearest" or, for
    images, "bicubic". `padding_mode` gives the values outside `input`: "zeros", "border" or "reflection".
    """
    if mode not in INTERPOLATION_MODES:
        raise ValueError(f"mode must be one of {INTERPOLATION_MODES}, but got {mode!r}")
    if padding_mode not in PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {PADDING_MODES}, but got {padding_mode!r}")
    align_corners = _resolve_align_corners(align_corners)
    return grid_sampler(input, grid, INTERPOLATION_MODES.index(mode), PADDING_MODES.index(padding_mode), align_corners)


def _make_pixel_centers(size: int, align_corners: bool, **options: Any) -> Tensor:
    limit = 1 if align_corners and size > 1 else (size - 1) / size
    return ctensor.linspace(-limit, limit, size, **options)


@functools.lru_cache(8)
def _get_base_coordinates(
    sizes: tuple[int, ...], align_corners: bool, dtype: DType, device: Device
) -> tuple[Tensor, Tensor]:
    """Return the column of x coordinates, and a batch of one matrix with [1, y] or [1, y, z] for each row of pixels."""
    *outer_sizes, width = sizes
    with suspend_capture(device):
        row_coordinates = ctensor.ones(*outer_sizes, len(sizes), dtype=dtype, device=device)
        for axis, length in enumerate(reversed(outer_sizes)):
            centers = _make_pixel_centers(length, align_corners, dtype=dtype, device=device)
            row_coordinates[..., 1 + axis] = centers.view(-1, *[1] * axis)
        x_coordinates = _make_pixel_centers(width, align_corners, dtype=dtype, device=device)
    return x_coordinates[:, None], row_coordinates.view(1, -1, len(sizes))


@op(method=False, autocast="lower_precision")
def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """Compute `nn.functional.affine_grid`."""
    if len(size) not in (4, 5):
        raise NotImplementedError(f"size must have 4 or 5 values, but got {list(size)}")
    batch_size, _, *outer_sizes, width = size
    if theta.shape[1:] != ((ndim := len(size) - 2), ndim + 1) or not theta.is_floating_point():
        raise ValueError(
            f"theta must be floating-point of shape [N, {ndim}, {ndim + 1}], but got {theta.dtype} {list(theta.shape)}"
        )
    if min(size) <= 0:
        raise ValueError(f"size must be positive, but got {list(size)}")
    if len(theta) != batch_size:
        raise RuntimeError(f"theta must have size[0]={batch_size} matrices, but got {len(theta)}")
    columns = upcast_reduced_float(theta).mT.unsqueeze(2)
    sizes = tuple(map(operator.index, size[2:]))
    x_coordinates, row_coordinates = _get_base_coordinates(sizes, bool(align_corners), columns.dtype, theta.device)
    # A row of the grid is the row through the origin plus multiples of the y and z columns. So one product of
    # [1, y, z] with these, each as long as a row, gives the grid, and the slow inner dimension of size `ndim` is gone.
    central_row = columns[:, -1:].addcmul(x_coordinates, columns[:, :1])
    rows = ctensor.cat([central_row, columns[:, 1:-1].expand(-1, -1, width, -1)], 1).flatten(2)
    grid = row_coordinates.expand(batch_size, -1, -1).bmm(rows)
    return grid.view(batch_size, *outer_sizes, width, ndim).to(theta.dtype)


@functional_op(autocast="composite")
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Return the grid with which `grid_sample` applies the affine maps `theta`, of shape [N, 2, 3] or [N, 3, 4].

    `size` is the shape of the sampled output. Pass the same `align_corners` to both functions.
    """
    return affine_grid_generator(theta, size, _resolve_align_corners(align_corners))


@op(method=False)
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange shape [..., C * r * r, H, W] to [..., C, H * r, W * r], where r is `upscale_factor`."""
    return shuffle_pixels(input, upscale_factor, False)


@op(method=False)
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Rearrange shape [..., C, H * r, W * r] to [..., C * r * r, H, W], where r is `downscale_factor`."""
    return shuffle_pixels(input, downscale_factor, True)


@op(method=False, aliases=("native_channel_shuffle",))
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Divide dimension 1 into `groups` groups of consecutive channels, and interleave them."""
    return shuffle_channels(input, groups)


native_channel_shuffle = channel_shuffle


@op(method=False)
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """Pad the trailing dimensions of `input` with `value`, as `nn.functional.pad` does."""
    return pad_tensor(input, pad, "constant", value)
