"""Sorting, searching and sets."""

from typing import Any, NamedTuple

import numpy as np

import ctensor
from ctensor._core import Tensor
from ctensor._typing import Operand
from ctensor.array_api._dtypes import convert_indices, promote_operands


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the values of `x` sorted along `axis`. The sort is always stable."""
    return x.sort(axis, descending).values


def argsort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the indices that sort `x` along `axis`. The sort is always stable."""
    return x.argsort(axis, descending)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """Return the indices of the nonzero elements, as one tensor per axis."""
    if x.ndim == 0:
        raise ValueError("nonzero(): x must have at least 1 dimension, but got a 0-d tensor")
    return x.nonzero(as_tuple=True)


def searchsorted(x1: Tensor, x2: Operand, /, *, side: str = "left", sorter: Tensor | None = None) -> Tensor:
    """Return the indices at which to insert `x2` into the sorted 1-D `x1` to keep it sorted."""
    sorter = None if sorter is None else convert_indices(sorter, "searchsorted(): sorter")
    return ctensor.searchsorted(*promote_operands(x1, x2), side=side, sorter=sorter)


def isin(x1: Tensor | complex, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Return whether each element of `x1` is in `x2`."""
    if not isinstance(x2, (Tensor, int, float, complex)):  # NumPy keeps Python floats in double precision
        x2 = ctensor.as_tensor(np.asarray(x2), device=x1.device if isinstance(x1, Tensor) else None)
    return ctensor.isin(*promote_operands(x1, x2), invert=invert)


def _compute_unique(x: Tensor, return_inverse: bool, return_counts: bool) -> Any:
    if not x.dtype.is_complex:
        return x.unique(True, return_inverse, return_counts)
    values, inverse_indices, value_counts = ctensor.view_as_real(x.reshape(-1)).unique(True, True, True, 0)
    results = (
        ctensor.view_as_complex(values),
        *[inverse_indices.view(x.shape)] * return_inverse,
        *[value_counts] * return_counts,
    )
    return results if return_inverse or return_counts else results[0]


def unique_values(x: Tensor, /) -> Tensor:
    """Return the sorted unique values. Each NaN is distinct."""
    return _compute_unique(x, False, False)


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """Return the unique values and the count of each."""
    return UniqueCounts(*_compute_unique(x, False, True))


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """Return the unique values, and each element's index into them."""
    return UniqueInverse(*_compute_unique(x, True, False))


def unique_all(x: Tensor, /) -> UniqueAll:
    """Return the unique values, their first indices in `x`, each element's index into them, and their counts."""
    values, inverse_indices, counts = _compute_unique(x, True, True)
    flat_indices = ctensor.arange(x.numel(), device=x.device)
    first_indices = counts.scatter_reduce(0, inverse_indices.reshape(-1), flat_indices, "amin", include_self=False)
    return UniqueAll(values, first_indices, inverse_indices, counts)
