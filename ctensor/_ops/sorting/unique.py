"""Distinct values, membership and histograms."""

import functools
import math
import numbers
import operator
from typing import Any, NamedTuple

from ctensor._core import Tensor
from ctensor._dtype import get_dtype_by_name
from ctensor._ops.chunking import CHUNK_SIZE, map_chunks, split_into_chunks
from ctensor._ops.pointwise.primitives import result_type
from ctensor._ops.reduction.primitives import read_value_range
from ctensor._ops.sorting.sort import count_equal_bins_on_gpu, searchsorted, sort_values
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import op
from ctensor._shape import normalize_dim
from ctensor._spec.pointwise_spec import raise_not_differentiable
from ctensor._typing import Number

_BOOL, _FLOAT32, _FLOAT64 = get_dtype_by_name("bool"), get_dtype_by_name("float32"), get_dtype_by_name("float64")
_MAX_COMPARED_PAIRS = 1 << 13  # up to this, `isin` compares every pair faster than it sorts
_NOT_DIFFERENTIABLE = Derivative("count", "input", input=raise_not_differentiable)


class _Groups(NamedTuple):
    values: Tensor
    inverse: Any  # the group index of each element, if requested
    counts: Any


def _find_compact_range(input: Tensor, element_count: int) -> tuple[int, int] | None:
    """Return the minimum and the span of integer `input`, if counting over that span is faster than sorting."""
    if input.dtype.kind not in "bui" or input.numel() < 256:
        return None
    min_value, max_value = map(int, read_value_range(input))
    return (
        (min_value, max_value - min_value + 1)
        if max_value - min_value <= 2 * element_count and max_value < 1 << 63
        else None
    )


def _mark_run_starts(keys: Tensor) -> Tensor:
    """Return whether each element of a vector, or each row of a matrix, differs from its predecessor."""
    is_run_start = keys.new_ones(len(keys), dtype=_BOOL)
    is_run_start[1:] = (keys[1:] != keys[:-1]).any(1) if keys.ndim > 1 else keys[1:] != keys[:-1]
    return is_run_start


def _group_consecutive(keys: Tensor, return_inverse: bool, return_counts: bool) -> _Groups:
    """Group equal neighbors. `values` is the mask of each group's first element."""
    is_run_start, counts = _mark_run_starts(keys), None
    if return_counts:
        starts = is_run_start.nonzero(as_tuple=True)[0]
        counts = starts.new_full(starts.shape, len(keys))
        counts[:-1] = starts[1:]
        counts -= starts
    return _Groups(is_run_start, is_run_start.cumsum(0).sub_(1) if return_inverse else None, counts)


def _group_unique(vector: Tensor, return_inverse: bool, return_counts: bool) -> _Groups:
    inverse_indices = None
    if value_range := _find_compact_range(vector, len(vector)):
        histogram = vector._bincount(*value_range)
        present_offsets = histogram.nonzero(as_tuple=True)[0]
        if return_inverse:
            group_indices, min_value = (histogram > 0).cumsum(0).sub_(1), value_range[0]
            inverse_indices = map_chunks(lambda chunk: group_indices[chunk.long() - min_value], vector)
        return _Groups(
            (present_offsets + value_range[0]).to(vector.dtype),
            inverse_indices,
            histogram[present_offsets] if return_counts else None,
        )
    if return_inverse:
        sorted_values, order = vector.sort()
        is_run_start, groups, counts = _group_consecutive(sorted_values, True, return_counts)
        inverse_indices = order.new_empty(len(order)).scatter_(0, order, groups)
    else:
        sorted_values = sort_values(vector)
        is_run_start, _, counts = _group_consecutive(sorted_values, False, return_counts)
    return _Groups(sorted_values[is_run_start], inverse_indices, counts)


def _rank_rows(rows: Tensor) -> Tensor:
    """Return integers with the lexicographic order of `rows`. Each iteration ranks pairs of adjacent columns."""
    while rows.shape[1] > 1:
        values, ranks, _ = _group_unique(rows.reshape(-1), True, False)
        ranks = ranks.view(rows.shape)
        rows = ranks[:, ::2] * len(values)
        rows[:, : ranks.shape[1] // 2] += ranks[:, 1::2]
    return rows[:, 0] if rows.shape[1] else rows.new_zeros(len(rows))


def _compute_unique(input: Tensor, return_inverse: bool, return_counts: bool, dim: int | None, sorts: bool) -> Any:
    source = input.detach()
    if dim is None:
        source = source.reshape(-1)
        groups = (_group_unique if sorts else _group_consecutive)(source, return_inverse, return_counts)
        values = groups.values if sorts else source[groups.values]
        inverse = groups.inverse.view(input.shape) if return_inverse else None
    else:
        rows = source.movedim(dim, 0).reshape(input.size(dim), math.prod(input.shape) // max(input.size(dim), 1))
        groups = (
            _group_unique(_rank_rows(rows), True, return_counts)
            if sorts
            else _group_consecutive(rows, True, return_counts)
        )
        inverse = groups.inverse
        if sorts:
            representatives = inverse.new_empty(len(groups.values)).scatter_(0, inverse, inverse._arange_along_dim(0))
        else:
            representatives = groups.values.nonzero(as_tuple=True)[0]
        values = source.index_select(normalize_dim(dim, input.ndim), representatives)
    values = _NOT_DIFFERENTIABLE.record(values, input)
    if not (return_inverse or return_counts):
        return values
    return values, *[inverse] * bool(return_inverse), *[groups.counts] * bool(return_counts)


@op()
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the sorted unique elements, or the unique slices along `dim`.

    `return_inverse` adds the index of each input element in the result, and `return_counts` the number of occurrences
    of each unique element. The result is sorted whatever `sorted` is.

    Example:
        >>> ctensor.tensor([3, 1, 3, 2]).unique(return_counts=True)
        (tensor([1, 2, 3]), tensor([1, 1, 2]))
    """
    return _compute_unique(input, return_inverse, return_counts, dim, sorts=True)


@op()
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Collapse each run of equal consecutive elements, or slices along `dim`. See `unique` for the options."""
    return _compute_unique(input, return_inverse, return_counts, dim, sorts=False)


def _require_scalar(value: Any) -> Any:
    if not isinstance(value, numbers.Number):
        raise TypeError(f"elements and test_elements must be tensors or numbers, but got {type(value).__name__}")
    return value


@op(method=False, out=True)
def isin(
    elements: Tensor | Number | None = None,
    test_elements: Tensor | Number | None = None,
    *,
    assume_unique: bool = False,
    invert: bool = False,
    element: Number | None = None,
    test_element: Number | None = None,
) -> Tensor:
    """Test whether each of `elements` occurs in `test_elements`.

    `invert` negates the result, and `assume_unique` is ignored. `element` and `test_element` are keywords for scalars.
    """
    if (elements is None) == (element is None) or (test_elements is None) == (test_element is None):
        raise TypeError(
            "exactly one of elements and element, and one of test_elements and test_element, must be passed"
        )
    elements = element if elements is None else elements
    test_elements = test_element if test_elements is None else test_elements
    if not isinstance(test_elements, Tensor):
        if not isinstance(elements, Tensor):
            raise TypeError("elements or test_elements must be a tensor, but got two scalars")
        found_mask = elements.eq(_require_scalar(test_elements)).contiguous()
    elif not isinstance(elements, Tensor):
        found_mask = test_elements.eq(_require_scalar(elements)).any()
    elif test_elements.numel() == 0:
        found_mask = elements.new_zeros(elements.shape, dtype=_BOOL)
    elif elements.numel() * test_elements.numel() <= _MAX_COMPARED_PAIRS and not (
        elements.is_complex() or test_elements.is_complex()
    ):
        found_mask = (elements.unsqueeze(-1) == test_elements.reshape(-1)).any(-1)
    else:
        dtype = result_type(elements.reshape(-1), test_elements.reshape(-1))
        candidates = test_elements.detach().reshape(-1)
        # Sorting a narrow dtype allocates int64 indices, whereas counting finds its few distinct values directly.
        is_narrow = candidates.itemsize < 4
        candidates = _group_unique(candidates, False, False).values if is_narrow else sort_values(candidates)
        candidates = candidates.to(dtype)

        def is_candidate(values: Tensor) -> Tensor:
            values = values.to(dtype)
            return candidates.take(searchsorted(candidates[:-1], values)) == values

        found_mask = map_chunks(is_candidate, elements.detach())
    return found_mask.logical_not_() if invert else found_mask


@op()
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Count the occurrences of each non-negative integer in a vector, or sum their `weights`.

    The result has at least `minlength` elements.
    """
    if input.ndim != 1 or input.dtype.kind not in "ui" or operator.index(minlength) < 0:
        raise RuntimeError(
            f"input must be a 1-D integer tensor and minlength non-negative, but got {input.dtype} of shape "
            f"{list(input.shape)} and {minlength}"
        )
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"weights must have shape {list(input.shape)}, but got {list(weights.shape)}")
    min_value, max_value = read_value_range(input) if len(input) else (0, -1)
    bin_count = max(max_value + 1, minlength)
    if bin_count >= 1 << 63:
        raise RuntimeError(f"the number of bins must be less than 2**63, but got {bin_count}")
    if min_value < 0:
        raise RuntimeError(f"input must be non-negative, but got {min_value}")
    if weights is None:
        return input._bincount(0, bin_count)
    sums = weights.new_zeros(bin_count, dtype=_FLOAT64)
    for indices, weight_chunk in [(input, weights)] if weights.requires_grad else split_into_chunks(input, weights):
        sums._scatter_(0, indices, weight_chunk.double(), "sum")
    return sums.float() if weights.dtype.name == "float32" else sums


@op(out=True)
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the elements in `bins` equal-width bins over [`min`, `max`], or over the data range if `min == max`."""
    values, low, high = input.detach().reshape(-1), min, max
    if low == high and len(values):
        low, high = read_value_range(values)
    if low == high:
        margin = 1 + abs(low) / (1 << 20) if abs(low) > 1 << 20 else 1  # large enough to survive rounding
        low, high = low - margin, high + margin
    if bins <= 0 or not -math.inf < low < high < math.inf:
        raise RuntimeError(f"bins must be positive and [min, max] a finite range, but got {bins} and [{low}, {high}]")
    scale = 2.0**-64 if (high - low) * bins > 1e38 else 1  # prevents overflow of the product in `count_bins`
    dtype = _FLOAT32 if values.dtype.is_floating_point and values.itemsize <= 4 and scale == 1 else _FLOAT64
    low, high = low * scale, high * scale
    if values.is_cuda:
        return count_equal_bins_on_gpu(values, bins, scale, low, high, dtype).to(input.dtype)

    def count_bins(chunk: Tensor) -> Tensor:
        scaled_values = chunk.to(dtype) if scale == 1 else chunk.to(dtype) * scale
        indices = (scaled_values - low).mul_(bins).div_(high - low).clamp_(max=bins - 1)
        return indices.where((scaled_values >= low) & (scaled_values <= high), -1).long()._bincount(0, bins)

    # Each chunk costs time in proportion to `bins` too.
    chunks = split_into_chunks(values) if bins <= CHUNK_SIZE else [(values,)]
    return functools.reduce(operator.iadd, (count_bins(*chunk) for chunk in chunks)).to(input.dtype)
