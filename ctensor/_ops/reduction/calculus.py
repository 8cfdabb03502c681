"""Numerical differentiation, and the cumulative logsumexp. Loaded on first use."""

import math
from collections.abc import Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import is_reduced_float, promote_to_floating, upcast_reduced_float
from ctensor._ops.pointwise.primitives import result_type
from ctensor._ops.reduction.primitives import read_max_magnitude
from ctensor._ops.reduction.scan import scan_log_add_exp
from ctensor._ops.shape.concatenate import cat
from ctensor._runtime.registry import op
from ctensor._shape import normalize_dim, normalize_dims, parse_int_list
from ctensor._typing import Dims

_MAX_EXPONENT = 300


def _scan_logaddexp(input: Tensor) -> Tensor:
    """Scan dimension 0 recursively: scanning adjacent pairs gives the odd indices, which give the even ones."""
    result = input.clone()
    if len(input) > 1:
        odd_results = _scan_logaddexp(input[:-1:2].logaddexp(input[1::2]))
        result[1::2], result[2::2] = odd_results, odd_results[: (len(input) - 1) // 2].logaddexp(input[2::2])
    return result


@op(out=True)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """Return `log(cumsum(exp(input), dim))`, without intermediate overflow."""
    dim = normalize_dim(dim, input.ndim)
    if input.dtype.kind not in "fc":
        raise NotImplementedError(f"input must have a floating-point or complex dtype, but got {input.dtype}")
    if not input.ndim:
        return input.clone()
    if input.is_cuda and input.is_floating_point() and not input.requires_grad:
        return scan_log_add_exp(input, dim)
    # A real float64 sum of exponentials is more accurate than a narrower dtype, if it and its square are in range.
    if input.is_cpu and input.itemsize in (2, 4) and read_max_magnitude(input) < _MAX_EXPONENT:
        return input.double().exp().cumsum(dim).log().to(input.dtype)
    terms = upcast_reduced_float(input).movedim(dim, 0)
    if terms.requires_grad:  # two adjacent -inf elements would each get a gradient of NaN
        terms = terms.masked_fill(terms == -math.inf, -math.inf)
    return _scan_logaddexp(terms).movedim(0, dim).to(input.dtype).contiguous()


def _differentiate_last_dim(samples: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Return the derivative of the parabola through each sample and its neighbors, along the last dimension."""
    sample_count = samples.shape[-1]
    if sample_count <= edge_order:
        raise RuntimeError(f"the size of dim must be greater than edge_order={edge_order}, but got {sample_count}")
    if is_uneven := isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.shape != (sample_count,):
            raise RuntimeError(f"spacing must have shape [{sample_count}], but got {list(spacing.shape)}")
        steps = upcast_reduced_float(promote_to_floating(spacing)).diff()
    elif getattr(spacing, "ndim", 0):
        raise TypeError(f"spacing must be a number or a tensor, but got {type(spacing).__name__}")
    else:
        spacing = upcast_reduced_float(spacing) if isinstance(spacing, Tensor) else spacing
        steps = samples.new_ones(sample_count - 1) * spacing
    first_differences = samples.diff() / steps
    second_differences = first_differences.diff() / (steps[:-1] + steps[1:])
    first_derivatives, last_derivatives = first_differences[..., :1], first_differences[..., -1:]
    if edge_order == 2:
        first_derivatives, last_derivatives = (
            first_derivatives - second_differences[..., :1] * steps[0],
            last_derivatives + second_differences[..., -1:] * steps[-1],
        )
    # With uniform spacing a sample does not affect its own derivative, so a huge one must not cause cancellation.
    interior_derivatives = (
        first_differences[..., :-1] + second_differences * steps[:-1]
        if is_uneven
        else (samples[..., 2:] - samples[..., :-2]) / (2 * spacing)
    )
    return cat([first_derivatives, interior_derivatives, last_derivatives], -1)


@op(method=False)
def gradient(input: Tensor, *, spacing: Any = None, dim: Dims | None = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """Estimate the derivative along each of `dim` by central differences.

    `spacing` holds the sample distance or the coordinates for each dimension. `edge_order`, 1 or 2, is the order of
    the one-sided differences at the boundaries.
    """
    dims = range(input.ndim) if dim is None else parse_int_list(dim)
    normalize_dims(tuple(dims), input.ndim)
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    if edge_order not in (1, 2):
        raise RuntimeError(f"edge_order must be 1 or 2, but got {edge_order}")
    if len(spacings) != len(dims):
        raise RuntimeError(f"spacing must have {len(dims)} entries, one for each dim, but got {len(spacings)}")
    samples = upcast_reduced_float(input := promote_to_floating(input))
    results = []
    for d, steps in zip(dims, spacings, strict=True):
        derivatives = _differentiate_last_dim(samples.movedim(d, -1), steps, edge_order).movedim(-1, d).contiguous()
        dtype = result_type(input, steps)
        results.append(derivatives.to(dtype) if is_reduced_float(dtype) else derivatives)
    return tuple(results)
