"""The matrix exponential, by scaling and squaring a Taylor polynomial."""

import math

from ctensor._core import Tensor
from ctensor._ops.matmul.gemm import disable_tf32
from ctensor._ops.matmul.primitives import matmul_full_precision
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._ops.shape.concatenate import stack
from ctensor._runtime.registry import register_namespace_op
from ctensor.linalg._matrices import check_matrices, make_identity_like

# By the real itemsize: the number of four-term blocks, and a 1-norm up to which the remainder is below the rounding.
_TAYLOR_PARAMETERS = {4: (4, 2.0), 8: (5, 1.0)}


@disable_tf32
def _evaluate_taylor_polynomial(A: Tensor, block_count: int) -> Tensor:
    """Sum the first `4 * block_count` terms by Horner's rule in `A ** 4` (the Paterson-Stockmeyer method)."""
    square = A @ A
    powers = stack([make_identity_like(A).expand_as(A), A, square, square @ A])
    coefficients = A.new_tensor([1 / math.factorial(k) for k in range(4 * block_count)]).view(-1, 4)
    *blocks, result = (coefficients @ powers.view(4, -1)).view(-1, *A.shape).unbind()
    fourth_power = square @ square
    for block in reversed(blocks):
        result = block + result @ fourth_power
    return result


@register_namespace_op("linalg", out=False)
def matrix_exp(input: Tensor) -> Tensor:
    """Return the exponential of each square matrix, the sum of `matrix_power(input, k) / k!` over all k."""
    check_matrices(input, True)
    if input.dtype.kind not in "fc":
        raise RuntimeError(f"input must have a floating-point or complex dtype, but got {input.dtype}")
    if input.size(-1) == 1 or not input.numel() or input.is_meta:
        return input.exp()
    A = upcast_reduced_float(input)
    block_count, max_norm = _TAYLOR_PARAMETERS[A.dtype.to_real().itemsize]
    norms = A.detach().abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    squaring_counts = (norms / max_norm).log2().ceil().clamp(min=0).nan_to_num(0, 0)
    scales = (-squaring_counts).exp2() + norms * 0  # a matrix that is not finite becomes NaN
    result = _evaluate_taylor_polynomial(A * scales, block_count)
    min_count, max_count = map(int, squaring_counts.aminmax())
    for count in range(max_count):
        square = matmul_full_precision(result, result)
        result = square if count < min_count else square.where(count < squaring_counts, result)
    return result.to(input.dtype)
