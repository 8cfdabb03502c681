"""Random shapes and memory layouts, to reach the tiled, buffered and threaded loops."""

import math

import ml_dtypes
import numpy as np

import ctensor

BOUNDARY_SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 63, 64, 65, 129, 257, 1023, 1025, 4097, 20011, 70001]


def make_random_shape(rng, max_numel):
    """Return sizes on either side of the kernels' thresholds, with at most `max_numel` elements in total."""
    shape = []
    for _ in range(rng.integers(1, 5)):
        shape.append(int(rng.choice([size for size in BOUNDARY_SIZES if size * math.prod(shape) <= max_numel])))
    return tuple(int(size) for size in rng.permutation(shape))


def wrap_array(array):
    """Return a tensor that shares the memory and strides of `array`."""
    if array.dtype == ml_dtypes.bfloat16:
        return ctensor.from_numpy(array.view(np.int16)).view(ctensor.bfloat16)
    return ctensor.from_numpy(array)


def randomize_layout(rng, array):
    """Return a copy of `array` that is dense, or has permuted, padded, stepped and reversed dimensions."""
    if array.ndim == 0 or rng.random() < 0.2:
        return array.copy()
    order = rng.permutation(array.ndim) if rng.random() < 0.5 else np.arange(array.ndim)
    steps = [int(rng.choice([1, 1, 1, 1, 1, 1, -1, -1, 2, -2, 3])) for _ in order]
    spans = [array.shape[d] * abs(step) for d, step in zip(order, steps, strict=True)]
    buffer = np.zeros([span + (rng.random() < 0.2) for span in spans], array.dtype)
    view = buffer[tuple(slice(span) for span in spans)][tuple(slice(None, None, step) for step in steps)]
    view = view.transpose(np.argsort(order))
    view[...] = array
    return view


def make_broadcastable_shape(rng, shape):
    """Return `shape`, or a shape that broadcasts to it."""
    if rng.random() < 0.6:
        return shape
    return tuple(size if rng.random() < 0.6 else 1 for size in shape)[rng.integers(2) :]


def get_edge_values(dtype):
    """Return the values of `dtype` that are edge cases for arithmetic."""
    if dtype == "bool":
        return np.array([False, True])
    if "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        candidates = (low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 31, 64, high // 2 + 1, high - 1, high)
        return np.array(sorted({value for value in candidates if value >= low}), dtype)
    limits = ml_dtypes.finfo(dtype)
    magnitudes = [0, limits.smallest_subnormal, limits.tiny, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 80, 1000, limits.max, np.inf]
    return np.array([np.nan, *map(float, magnitudes), *(-float(size) for size in magnitudes)]).astype(limits.dtype)
