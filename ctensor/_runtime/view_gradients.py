"""Gradients between any two views of one storage, computed from their geometries alone.

In the general case, a formula writes the gradient to a zeroed buffer with the storage's layout, and reads it back
through the other geometry. Usually the view's region is also a view of the gradient. The cost is then proportional to
that region, which keeps a loop over a tensor's rows linear.
"""

import math
import operator
from typing import NamedTuple

from ctensor._core import Tensor


class ViewGeometry(NamedTuple):
    """A shape, strides and offset in real elements. A complex tensor has an extra last dimension of size 2."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_complex: bool

    def compute_extent(self) -> tuple[int, int]:
        """Return the half-open range of storage offsets that contains the elements."""
        spans = [max(size - 1, 0) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(min(span, 0) for span in spans), self.offset + sum(max(span, 0) for span in spans) + 1

    def may_have_internal_overlap(self) -> bool:
        covered_span = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= covered_span:
                return True
            covered_span += stride * (size - 1)
        return False

    def find_index(self, storage_offset: int) -> list[int] | None:
        """Return the index of the element at `storage_offset`, or None. The elements must not overlap."""
        index, remainder = [0] * len(self.shape), storage_offset - self.compute_extent()[0]
        for d in sorted(range(len(index)), key=lambda d: -abs(self.strides[d])):
            if (size := self.shape[d]) > 1:
                step_count, remainder = divmod(remainder, abs(self.strides[d]))
                if not 0 <= step_count < size:
                    return None
                index[d] = step_count if self.strides[d] > 0 else size - 1 - step_count
        return None if remainder else index


def get_view_geometry(tensor: Tensor) -> ViewGeometry:
    shape, strides, offset = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    if tensor.numel() == 0:  # its strides and offset are arbitrary, and must not enlarge the gradient buffer
        strides, offset = (0,) * len(shape), 0
    if tensor.dtype.is_complex:
        return ViewGeometry((*shape, 2), (*(2 * stride for stride in strides), 1), 2 * offset, True)
    return ViewGeometry(shape, strides, offset, False)


def _view_as_real(tensor: Tensor) -> Tensor:
    return tensor._as_real() if tensor.dtype.is_complex else tensor


def _compute_grad_view_strides(
    grad_geometry: ViewGeometry, base_geometry: ViewGeometry, view_geometry: ViewGeometry
) -> tuple[tuple[int, ...], int] | None:
    """Return the strides and offset that select from `grad_geometry` what `view_geometry` selects from its base.

    Return None unless each stride of `view_geometry` corresponds to a fixed step in the base's indices.
    """
    first_index = base_geometry.find_index(view_geometry.offset)
    next_indices = [
        base_geometry.find_index(view_geometry.offset + step * (size > 1))
        for size, step in zip(view_geometry.shape, view_geometry.strides, strict=True)
    ]
    if first_index is None or None in next_indices:
        return None
    steps = [tuple(map(operator.sub, index, first_index)) for index in next_indices if index is not None]
    for d, size in enumerate(base_geometry.shape):
        low, high = ViewGeometry(
            view_geometry.shape, tuple(step[d] for step in steps), first_index[d], False
        ).compute_extent()
        if low < 0 or high > size:
            return None
    offset, *strides = (sum(map(operator.mul, index, grad_geometry.strides)) for index in (first_index, *steps))
    return tuple(strides), grad_geometry.offset + offset


def _find_grad_view(grad: Tensor, base_geometry: ViewGeometry, view_geometry: ViewGeometry) -> Tensor | None:
    """Return the region of the base's gradient `grad` that belongs to the view, or None if it is not strided."""
    grad_geometry = get_view_geometry(grad)
    low, high = base_geometry.compute_extent()
    start, end = view_geometry.compute_extent()
    if (
        grad_geometry.shape != base_geometry.shape
        or 0 in base_geometry.shape
        or base_geometry.may_have_internal_overlap()
        or not low <= start < end <= high
    ):
        return None
    if high - low == math.prod(base_geometry.shape) and all(
        size == 1 or grad_stride == base_stride
        for size, grad_stride, base_stride in zip(
            grad_geometry.shape, grad_geometry.strides, base_geometry.strides, strict=True
        )
    ):
        return _view_as_real(grad).as_strided(
            view_geometry.shape,
            view_geometry.strides,
            view_geometry.offset - base_geometry.offset + grad_geometry.offset,
        )
    strides_and_offset = _compute_grad_view_strides(grad_geometry, base_geometry, view_geometry)
    return (
        None if strides_and_offset is None else _view_as_real(grad).as_strided(view_geometry.shape, *strides_and_offset)
    )


class _GradBuffer:
    """A zeroed vector that covers the storage offsets of `geometries`."""

    def __init__(self, grad: Tensor, *geometries: ViewGeometry) -> None:
        lows, highs = zip(*(geometry.compute_extent() for geometry in geometries), strict=True)
        self.start = min(lows)
        self.elements = grad.new_zeros(max(highs) - self.start, dtype=grad.dtype.to_real())

    def get_view(self, geometry: ViewGeometry, elements: Tensor | None = None) -> Tensor:
        elements = self.elements if elements is None else elements
        return elements.as_strided(geometry.shape, geometry.strides, geometry.offset - self.start)

    def read(self, geometry: ViewGeometry) -> Tensor:
        values = self.get_view(geometry)
        return values.clone()._as_complex() if geometry.is_complex else values

    def write(self, geometry: ViewGeometry, values: Tensor) -> None:
        """Write `values` to the zeroed buffer, summing those of overlapping elements."""
        values = _view_as_real(values)
        if geometry.may_have_internal_overlap():
            offsets = self.elements._arange_along_dim(0)
            self.elements.index_put_((self.get_view(geometry, offsets),), values, accumulate=True)
        else:
            self.get_view(geometry).copy_(values)


def as_strided_backward(
    grad_accumulator: Tensor, grad: Tensor, base_geometry: ViewGeometry, view_geometry: ViewGeometry
) -> None:
    """Add `grad`, the gradient of a view, to `grad_accumulator`, the gradient of its base."""
    if (
        not view_geometry.may_have_internal_overlap()
        and (grad_view := _find_grad_view(grad_accumulator, base_geometry, view_geometry)) is not None
    ):
        grad_view.add_(_view_as_real(grad))
        return
    grad_buffer = _GradBuffer(grad, base_geometry, view_geometry)
    grad_buffer.write(view_geometry, grad)
    if base_geometry.may_have_internal_overlap():  # overlapping elements share the gradient equally
        overlap_counts = _GradBuffer(grad, base_geometry, view_geometry)
        overlap_counts.write(base_geometry, grad_buffer.elements.new_ones(()))
        grad_buffer.elements = grad_buffer.elements / overlap_counts.elements.clamp(min=1)
    grad_accumulator.add_(grad_buffer.read(base_geometry))


def copy_slices_base_backward(mutable_grad: Tensor, base_geometry: ViewGeometry, view_geometry: ViewGeometry) -> Tensor:
    """Return the gradient of the base's values from before the view was overwritten."""
    if (grad_view := _find_grad_view(mutable_grad, base_geometry, view_geometry)) is not None:
        grad_view.zero_()
        return mutable_grad
    grad_buffer = _GradBuffer(mutable_grad, base_geometry, view_geometry)
    grad_buffer.write(base_geometry, mutable_grad)
    grad_buffer.get_view(view_geometry).zero_()
    return grad_buffer.read(base_geometry)


def copy_slices_value_backward(grad: Tensor, base_geometry: ViewGeometry, view_geometry: ViewGeometry) -> Tensor:
    """Return the gradient of the values that were written to the view."""
    if (grad_view := _find_grad_view(grad, base_geometry, view_geometry)) is not None:
        return grad_view.clone()._as_complex() if view_geometry.is_complex else grad_view.clone()
    grad_buffer = _GradBuffer(grad, base_geometry, view_geometry)
    grad_buffer.write(base_geometry, grad)
    return grad_buffer.read(view_geometry)
