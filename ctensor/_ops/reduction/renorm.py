"""Rescaling of slices to a maximum norm. Loaded on first use."""

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._runtime.registry import op
from ctensor._shape import normalize_dim


@op(out=True, in_place=True, autocast={"cuda": "float32"})
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Rescale each slice along `dim` whose `p`-norm exceeds `maxnorm`, so that its norm is `maxnorm`."""
    if input.ndim < 2 or not (p > 0 and maxnorm >= 0):
        raise RuntimeError(
            "input.ndim must be at least 2, p positive and maxnorm non-negative, "
            f"but got {input.ndim}, {p} and {maxnorm}"
        )
    upcast_input, dim = upcast_reduced_float(input), normalize_dim(dim, input.ndim)
    norms = upcast_input.norm(p, [d for d in range(input.ndim) if d != dim], keepdim=True)
    # The mask is applied twice, because an infinite `maxnorm` would otherwise produce a NaN gradient.
    exceeds_maxnorm = norms > maxnorm
    return (
        (upcast_input * (maxnorm / (norms.where(exceeds_maxnorm, 1) + 1e-7)).where(exceeds_maxnorm, 1))
        .to(input.dtype)
        .contiguous()
    )
