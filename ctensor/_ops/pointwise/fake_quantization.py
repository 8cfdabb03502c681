"""Rounding to an integer grid with a straight-through gradient, for quantization-aware training."""

from ctensor._core import Tensor
from ctensor._dtype import get_dtype_by_name
from ctensor._ops.validation import check_condition, check_floating_point
from ctensor._runtime.autograd_graph import Derivative
from ctensor._runtime.registry import op
from ctensor._shape import normalize_dim

_FLOAT32 = get_dtype_by_name("float32")
_FAKE_QUANTIZE = Derivative(
    "fake_quantize", "input is_clamped", input=lambda grad, is_clamped: grad.masked_fill(is_clamped, 0)
)


def _check_zero_point(zero_point: int | Tensor, quant_min: int, quant_max: int) -> None:
    requirement = f"zero_point must be in [{quant_min}, {quant_max}]"
    if isinstance(zero_point, Tensor):
        is_valid = ~((zero_point < quant_min) | (zero_point > quant_max))
        check_condition(is_valid, "fake_quantize", requirement, zero_point.tolist)
    elif not quant_min <= zero_point <= quant_max:
        raise RuntimeError(f"{requirement}, but got {zero_point}")


def _apply_fake_quantization(
    input: Tensor, scale: float | Tensor, zero_point: int | Tensor, quant_min: int, quant_max: int
) -> Tensor:
    check_floating_point(input)
    if quant_min > quant_max:
        raise RuntimeError(f"quant_min must be at most quant_max={quant_max}, but got {quant_min}")
    _check_zero_point(zero_point, quant_min, quant_max)
    scale = scale.detach().float() if isinstance(scale, Tensor) else input.new_tensor(scale, dtype=_FLOAT32)
    zero_point = zero_point.detach() if isinstance(zero_point, Tensor) else zero_point
    values = input.detach() if input.itemsize > 2 else input.detach().float()
    levels = (values * scale.reciprocal()).round_().add_(zero_point)
    clamped_levels = levels.clamp(quant_min, quant_max)
    is_clamped = levels != clamped_levels if input.requires_grad else None
    return _FAKE_QUANTIZE.record(clamped_levels._sub_mul_(zero_point, scale).to(input.dtype), input, is_clamped)


@op(method=False, autocast={"cpu": "float32"})
def fake_quantize_per_tensor_affine(
    input: Tensor, scale: float | Tensor, zero_point: int | Tensor, quant_min: int, quant_max: int
) -> Tensor:
    """Round each element to `(q - zero_point) * scale`, for an integer q in [`quant_min`, `quant_max`].

    The gradient passes unchanged, except where q was clamped.
    """
    scale = scale.reshape(()) if isinstance(scale, Tensor) else scale
    zero_point = zero_point.reshape(()) if isinstance(zero_point, Tensor) else zero_point
    return _apply_fake_quantization(input, scale, zero_point, quant_min, quant_max)


@op(method=False)
def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """Apply `fake_quantize_per_tensor_affine` with one `scale` and `zero_point` for each index along `axis`."""
    channel_count, *trailing_sizes = input.shape[normalize_dim(axis, input.ndim) :]
    if not scale.shape == zero_point.shape == (channel_count,):
        raise RuntimeError(
            f"scale and zero_point must have shape [{channel_count}], "
            f"but got {list(scale.shape)} and {list(zero_point.shape)}"
        )
    shape = channel_count, *[1] * len(trailing_sizes)
    return _apply_fake_quantization(input, scale.reshape(shape), zero_point.reshape(shape), quant_min, quant_max)
