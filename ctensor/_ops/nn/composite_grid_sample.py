"""Grid sampling as a composition of other operators, which has derivatives of every order."""

import itertools
import math

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import upcast_reduced_float

INTERPOLATION_MODES = ("bilinear", "nearest", "bicubic")
PADDING_MODES = ("zeros", "border", "reflection")
_CUBIC_COEFFICIENT = -0.75


def _apply_padding(x: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "reflection" and size > 1:
        low, period = (0.0, 2 * size - 2) if align_corners else (-0.5, 2 * size)
        remainder = (x - low) % period
        x = remainder.where(remainder <= period / 2, period - remainder) + low
    return x if padding_mode == "zeros" else x.where(x > 0, 0).where((x < size - 1) | x.isnan(), size - 1)


def _list_axis_taps(coordinates: Tensor, size: int, options: tuple[int, int, bool]) -> list[tuple[Tensor, Tensor]]:
    """Return the pixel coordinate and the weight of each tap along one axis."""
    mode, padding = INTERPOLATION_MODES[options[0]], (size, PADDING_MODES[options[1]], options[2])
    x = (coordinates + 1) * ((size - 1) / 2) if options[2] else (coordinates + 1) * (size / 2) - 0.5
    if mode != "bicubic":
        x = _apply_padding(x, *padding)
    start = x.detach().round() if mode == "nearest" else x.detach().floor()
    t, u, a = x - start, start + 1 - x, _CUBIC_COEFFICIENT
    if mode != "bicubic":
        return [(start, t.round() * 0 + 1)] if mode == "nearest" else [(start, u), (start + 1, t)]
    weights = [a * t * u * u, *(((a + 2) * s - (a + 3)) * s * s + 1 for s in (t, u)), a * u * t * t]
    return [(_apply_padding(start + (tap - 1), *padding), weight) for tap, weight in enumerate(weights)]


def sample_grid_differentiably(input: Tensor, grid: Tensor, options: tuple[int, int, bool]) -> Tensor:
    """Return the result of `sample_grid` in the compute dtype, from operators that autograd records."""
    sizes, pixels = input.shape[:1:-1], upcast_reduced_float(input).flatten(2)
    coordinates = upcast_reduced_float(grid).flatten(1, -2).unsqueeze(1).unbind(-1)
    terms = []
    for taps in itertools.product(*map(_list_axis_taps, coordinates, sizes, itertools.repeat(options))):
        is_inside = math.prod((x >= 0) & (x < size) for (x, _), size in zip(taps, sizes, strict=True)) != 0
        offsets = [x.where(is_inside, 0).long() * math.prod(sizes[:d]) for d, (x, _) in enumerate(taps)]
        indices = sum(offsets[1:], offsets[0])
        values = pixels.gather(2, indices.expand(-1, input.size(1), -1)).where(is_inside, 0)
        terms.append(math.prod((weight for _, weight in taps), start=values))
    return sum(terms[1:], terms[0]).unflatten(2, grid.shape[1:-1])
