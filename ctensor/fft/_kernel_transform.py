"""Arrange signals for the transform kernel, which takes contiguous batches of up to three dimensions."""

import math

from ctensor._core import Tensor
from ctensor._runtime.registry import functions
from ctensor.fft._primitive import MAX_SIGNAL_NDIM, launch_transform


def copy_resized(target: Tensor, source: Tensor, scale: float) -> Tensor:
    """Fill `target` with `scale * source`, truncated or zero-padded at the end of each dimension."""
    region = tuple(map(slice, map(min, target.shape, source.shape)))
    window = target[region]
    if window.shape != target.shape:
        target.zero_()
    if scale == 1:
        window.copy_(source[region])
    else:
        functions["mul"](source[region], scale, out=window)
    return target


def _transform_group(input: Tensor, routine: str, sizes: list[int], dims: list[int], scale: float) -> Tensor:
    order = [dim for dim in range(input.ndim) if dim not in dims] + dims
    source, complex_dtype = input.permute(order), input.dtype.to_complex()
    signal_shape = (*source.shape[: -len(dims)], *sizes)
    spectrum_shape = (*signal_shape[:-1], sizes[-1] // 2 + 1)
    source_shape = spectrum_shape if routine == "irfft" else signal_shape
    source_dtype = input.dtype if routine == "rfft" else complex_dtype
    result = input.new_empty(
        spectrum_shape if routine == "rfft" else signal_shape,
        dtype=input.dtype.to_real() if routine == "irfft" else complex_dtype,
    )
    if not source.numel():
        result.zero_()
    else:
        is_ready = source.shape == source_shape and source.dtype is source_dtype and source.is_contiguous()
        if routine == "irfft" or not is_ready or source.data_ptr() % complex_dtype.itemsize:
            buffer = result if routine in ("fft", "ifft") else input.new_empty(source_shape, dtype=source_dtype)
            source, scale = copy_resized(buffer, source, scale), 1
        launch_transform(result, source, len(dims), routine[0] == "i")
        if scale != 1:
            result.mul_(scale)
    return result if order == sorted(order) else result.permute(list(map(order.index, range(input.ndim)))).detach()


def transform_with_kernel(input: Tensor, routine: str, sizes: list[int], dims: list[int], norm: str) -> Tensor:
    """Return the transform of a detached `input`. Its transformed dimensions are innermost in memory."""
    is_real, scaled_norm = "r" in routine, "backward" if routine[0] == "i" else "forward"
    scale = math.prod(sizes) ** (-0.5 if norm == "ortho" else -1 if norm == scaled_norm else 0)
    pairs = sorted(zip(dims, sizes, strict=True), key=lambda pair: (is_real and pair[0] == dims[-1], pair))
    stops = range(len(pairs), 0, -MAX_SIGNAL_NDIM)
    for stop in reversed(stops) if routine == "irfft" else stops:
        group_dims, group_sizes = map(list, zip(*pairs[max(stop - MAX_SIGNAL_NDIM, 0) : stop], strict=True))
        group_routine = routine if stop == len(pairs) else routine.replace("r", "")
        input = _transform_group(input, group_routine, group_sizes, group_dims, scale if stop == len(pairs) else 1)
    return input
