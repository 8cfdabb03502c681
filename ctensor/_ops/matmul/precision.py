"""The minimum precision of float32 matrix multiplication."""

from ctensor._ops.matmul.gemm import set_allow_tf32
from ctensor._runtime.registry import op

_precision = "highest"


@op(method=False)
def set_float32_matmul_precision(precision: str) -> None:
    """Set the minimum precision of float32 matrix multiplication to "highest", "high" or "medium".

    With "high" or "medium", a GPU may round the operands to TF32, which has 10 bits of mantissa. The CPU always
    computes in float32. `backends.cuda.matmul.allow_tf32` is the same setting.
    """
    global _precision
    if precision not in (choices := ("highest", "high", "medium")):
        raise ValueError(f"precision must be one of {choices}, but got {precision!r}")
    _precision = precision
    set_allow_tf32(precision != "highest")


@op(method=False)
def get_float32_matmul_precision() -> str:
    """Return the minimum precision of float32 matrix multiplication."""
    return _precision
