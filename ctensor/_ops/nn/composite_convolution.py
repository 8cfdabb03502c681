"""Convolution in the dtypes that have no kernel, composed from other operators."""

import itertools
from collections.abc import Callable, Sequence

from ctensor._core import Tensor
from ctensor._ops.reduction.primitives import read_max_magnitude
from ctensor._runtime.registry import functions

_MAX_FLOAT64_SUM = 1 << 36  # below this, even Winograd's rounding errors in float64 are far less than 0.5


def apply_to_complex(bilinear_map: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Extend a `bilinear_map` of real tensors to complex ones."""
    real = bilinear_map(a.real, b.real) - bilinear_map(a.imag, b.imag)
    imag = bilinear_map(a.real, b.imag) + bilinear_map(a.imag, b.real)
    return functions["complex"](real, imag)


def can_convolve_in_float64(a: Tensor, b: Tensor, term_count: int) -> bool:
    """Return whether a float64 sum of `term_count` products of the integers in `a` and `b` rounds to the exact one."""
    return a.is_cpu and read_max_magnitude(a) * read_max_magnitude(b) * term_count < _MAX_FLOAT64_SUM


def convolve_integers(
    input: Tensor,
    weight: Tensor,
    result_shape: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    is_transposed: bool,
) -> Tensor:
    """Return a convolution or its transpose, as one exact matrix product for each element of the kernel."""
    result = input.new_zeros(result_shape)
    image, features = (result, input) if is_transposed else (input, result)
    for offsets in itertools.product(*map(range, weight.shape[2:])):
        image_slices, feature_slices = [], []
        for d, offset in enumerate(offsets):
            shift = offset * dilation[d] - padding[d]
            start = max(-(shift // stride[d]), 0)
            stop = max(min(-((shift - image.shape[d + 2]) // stride[d]), features.shape[d + 2]), start)
            image_slices.append(slice(start * stride[d] + shift, stop * stride[d] + shift, stride[d]))
            feature_slices.append(slice(start, stop))
        source, target = image[..., *image_slices], features[..., *feature_slices]
        matrices = weight[..., *offsets].unflatten(0, (groups, -1))
        if is_transposed:
            source, target, matrices = target, source, matrices.mT
        if source.numel():
            target += (matrices @ source.flatten(2).unflatten(1, (groups, -1))).view(target.shape)
    return result
