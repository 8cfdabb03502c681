"""Histograms with arbitrary bin edges, and `msort`. Loaded on first use."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._ops.creation.ranges import linspace
from ctensor._ops.reduction.primitives import read_value_range
from ctensor._ops.sorting.sort import searchsorted
from ctensor._ops.validation import check_floating_point
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import op
from ctensor._spec.pointwise_spec import raise_not_differentiable

_MAX_COORDINATE_COUNT = 64  # the result has a dimension for each coordinate
_HISTOGRAM_DERIVATIVE = Derivative(
    "histogram", "input weight", input=raise_not_differentiable, weight=raise_not_differentiable
)


def _make_uniform_edges(values: Tensor, bins: int, limits: Sequence[float] | None) -> Tensor:
    if limits is not None and len(limits) != 2:
        raise RuntimeError(f"range must have 2 elements, but got {limits}")
    low, high = limits or (read_value_range(values) if len(values) else (0, 1))
    if operator.index(bins) <= 0 or not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"bins must be positive and range finite and ordered, but got {bins} and [{low}, {high}]")
    margin = 0.5 * (low == high)
    return linspace(low - margin, high + margin, bins + 1, dtype=values.dtype, device=values.device)


def _make_edges(values: Tensor, bins: int | Tensor, limits: Sequence[float] | None) -> Tensor:
    if not isinstance(bins, Tensor):
        return _make_uniform_edges(values, bins, limits)
    if limits is not None:
        raise TypeError(f"range must be None if bins is a tensor, but got {limits}")
    if bins.ndim != 1 or len(bins) < 2 or bins.dtype is not values.dtype or not (bins[:-1] <= bins[1:]).all():
        raise RuntimeError(f"bins must hold at least 2 ascending edges of {values.dtype}, but got {bins}")
    return bins.detach().clone()


def _check_values(input: Tensor, weight: Tensor | None, weight_shape: Sequence[int]) -> None:
    check_floating_point(input)
    if weight is not None and (weight.shape, weight.dtype) != (weight_shape, input.dtype):
        raise RuntimeError(
            f"weight must have the dtype of input and shape {list(weight_shape)}, "
            f"but got {weight.dtype} {list(weight.shape)}"
        )


def _compute_histogram(
    input: Tensor, columns: Sequence[Tensor], edges: Sequence[Tensor], weight: Tensor | None, density: bool
) -> Tensor:
    """Count the points of `input`, which has one of `columns` and one of `edges` for each coordinate."""
    shape = [len(column_edges) - 1 for column_edges in edges]
    bin_count = math.prod(shape)
    bin_indices: Any = None  # one-based; that of an outlier is not in [1, bin_count]
    for column, column_edges, size in zip(columns, edges, shape, strict=True):
        indices = searchsorted(column_edges, column, right=True).where(column != column_edges[-1], size)
        if bin_indices is not None:
            indices = indices.add(bin_indices.sub_(1), alpha=size).where((indices > 0) & (indices <= size), 0)
        bin_indices = indices
    if weight is None:
        totals = bin_indices._bincount(1, bin_count).view(shape)
    else:
        totals = bin_indices.clamp_(0, bin_count + 1).bincount(weight.detach().reshape(-1), bin_count + 2)
        totals = totals[1:-1].view(shape).clone()
    if density:
        totals = totals.double() / totals.sum(dtype=float)
        for dim, column_edges in enumerate(edges):
            totals = totals / column_edges.double().diff().view(-1, *[1] * (len(shape) - dim - 1))
    return _HISTOGRAM_DERIVATIVE.record(totals.to(input.dtype), input, weight)


@op(out=True)
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: tuple[float, float] | list[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """Return the count, or the sum of `weight`, in each bin, and the bin edges.

    `bins` is a tensor of edges, or the number of equal-width bins in `range`. `density` normalizes the integral to 1.
    """
    _check_values(input, weight, input.shape)
    edges = _make_edges(values := input.detach().reshape(-1), bins, range)
    return return_types.histogram(_compute_histogram(input, [values], [edges], weight, density), edges)


@op(method=False)
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int | Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """Return the `histogram` of points whose coordinates are in the last dimension, and the edges for each coordinate.

    `bins` has an item for each coordinate, or is one number for all. `range` has two limits for each coordinate.
    """
    if input.ndim < 2:
        raise RuntimeError(f"input must have at least 2 dimensions, but got shape {list(input.shape)}")
    _check_values(input, weight, input.shape[:-1])
    if not 1 <= input.shape[-1] <= _MAX_COORDINATE_COUNT:
        raise RuntimeError(f"input.shape[-1] must be in [1, {_MAX_COORDINATE_COUNT}], but got {input.shape[-1]}")
    columns = input.detach().flatten(0, -2).unbind(1)
    bins = [bins] * len(columns) if isinstance(bins, int) else bins
    if len(bins) != len(columns) or (range is not None and len(range) != 2 * len(columns)):
        raise RuntimeError(
            f"bins must have {len(columns)} items and range {2 * len(columns)}, but got {bins} and {range}"
        )
    edges = tuple(
        _make_edges(column, column_bins, range and range[2 * index : 2 * index + 2])
        for index, (column, column_bins) in enumerate(zip(columns, bins, strict=True))
    )
    return return_types.histogramdd(_compute_histogram(input, columns, edges, weight, density), edges)


@op(out=True)
def msort(input: Tensor) -> Tensor:
    """Return the values of `input`, sorted along dimension 0."""
    return input.sort(0).values
