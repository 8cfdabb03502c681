"""The deprecated predecessor of `arange`."""

import math
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import DType, get_default_dtype
from ctensor._runtime.registry import functions, op


def _read_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


@op("range", method=False)
def range_op(
    start: float, end: float, step: float = 1, *, dtype: DType | None = None, out: Tensor | None = None, **options: Any
) -> Tensor:
    """Return the values from `start` up to and including `end`, in steps of `step`, in the default floating dtype."""
    start, end, step = _read_scalar(start), _read_scalar(end), _read_scalar(step)
    if not (step and math.isfinite(step_count := (end - start) / step) and step_count >= 0):
        raise RuntimeError(f"step must lead from start={start} to end={end} in finitely many steps, but got {step}")
    dtype = dtype or (get_default_dtype() if out is None else out.dtype)
    exclusive_end = start + (int(step_count + 1) - (0.5 if dtype.is_floating_point else 0)) * step
    if out is not None:
        options["out"] = out
    return functions["arange"](start, exclusive_end, step, dtype=dtype, **options)
