"""Assertions for users' tests."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from ctensor._core import Tensor
from ctensor._dtype import promote_types
from ctensor._ops.creation.factories import as_tensor
from ctensor._ops.indexing.subscript import unravel_index
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor._spec.dtypes import BY_NAME

__all__ = ["assert_close"]

# PyTorch's defaults, as (rtol, atol). Other dtypes must be equal.
_TOLERANCES = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `abs(actual - expected) <= atol + rtol * abs(expected)` throughout.

    Both may be tensors, arrays, numbers, or sequences and mappings of those. The default tolerances depend on the
    dtype. `msg` replaces the error message, or is a function that receives it and returns another.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError(f"both rtol and atol must be specified, or neither, but got rtol={rtol} and atol={atol}")
    checks = {"device": check_device, "dtype": check_dtype, "layout": check_layout, "stride": check_stride}
    attributes = ["shape", *(name for name, is_enabled in checks.items() if is_enabled)]

    def find_mismatch(actual: Any, expected: Any, path: str) -> str | None:
        location = f"\n\nThe failure occurred for item {path}" if path else ""
        if isinstance(actual, Mapping) and isinstance(expected, Mapping):
            if actual.keys() != expected.keys():
                return f"The keys of the mappings do not match: {list(actual)} != {list(expected)}{location}"
            keys = list(expected)
        elif all(isinstance(value, Sequence) and not isinstance(value, str) for value in (actual, expected)):
            if len(actual) != len(expected):
                return f"The length of the sequences mismatch: {len(actual)} != {len(expected)}{location}"
            keys = list(range(len(expected)))
        elif actual is None or expected is None:
            return None if actual is expected else f"None mismatch: {actual} is not {expected}{location}"
        else:
            message = _compare_tensors(
                *_as_tensors(actual, expected, allow_subclasses), attributes, rtol, atol, equal_nan
            )
            return message and message + location
        return next(filter(None, (find_mismatch(actual[key], expected[key], f"{path}[{key!r}]") for key in keys)), None)

    if message := find_mismatch(actual, expected, ""):
        raise AssertionError(message if msg is None else msg if isinstance(msg, str) else msg(message))


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    check_no_pytorch_objects("assert_close", (actual, expected))
    if all(isinstance(value, Number | np.bool_) for value in (actual, expected)):
        actual, expected = (
            np.asarray(np.asarray(value).item()) for value in (actual, expected)
        )  # converts to Python's scalar dtypes
    common_types = [
        array_type
        for array_type in (Tensor, np.ndarray)
        if isinstance(actual, array_type) and isinstance(expected, array_type)
    ]
    classes = {Tensor if getattr(value, "is_sparse", False) else type(value) for value in (actual, expected)}
    if not common_types or (len(classes) > 1 and not allow_subclasses):
        raise TypeError(f"cannot compare {type(actual).__name__} with {type(expected).__name__}")
    return as_tensor(actual).detach(), as_tensor(expected).detach()


def _compare_tensors(
    actual: Tensor, expected: Tensor, attributes: list[str], rtol: float | None, atol: float | None, equal_nan: bool
) -> str | None:
    for name in attributes:
        if name == "stride" and (actual.is_sparse or expected.is_sparse):
            continue
        actual_value, expected_value = (
            tensor.stride() if name == "stride" else getattr(tensor, name) for tensor in (actual, expected)
        )
        if actual_value != expected_value:
            return f"The values for attribute '{name}' do not match: {actual_value} != {expected_value}."
    if rtol is None or atol is None:
        rtol, atol = map(max, *(_TOLERANCES.get(tensor.dtype.to_real().name, (0, 0)) for tensor in (actual, expected)))
    if actual.is_meta or expected.is_meta:  # there are no values to compare
        return None
    if actual.is_sparse and expected.is_sparse:  # as in PyTorch, a stored zero differs from an absent entry
        actual, expected = actual.coalesce(), expected.coalesce()
        if actual._nnz() != expected._nnz():
            nnz_comparison = f"{actual._nnz()} != {expected._nnz()}"
            return f"The number of specified values in sparse COO tensors does not match: {nnz_comparison}"
        if message := _compare_tensors(actual.indices(), expected.indices(), ["shape"], 0, 0, False):
            return message.replace("Tensor-likes", "Sparse COO indices")
        message = _compare_tensors(actual.values(), expected.values(), [], rtol, atol, equal_nan)
        return message and message.replace("Tensor-likes", "Sparse COO values")
    actual, expected = (
        tensor.float() if BY_NAME[tensor.dtype.name].is_float8 else tensor for tensor in (actual, expected)
    )
    dtype = promote_types(actual.dtype, expected.dtype)
    actual, expected = (tensor.to_dense().to("cpu", dtype) for tensor in (actual, expected))
    mismatch_mask = ~actual.isclose(expected, rtol, atol, equal_nan)
    if not mismatch_mask.any():
        return None
    actual, expected = (tensor.cdouble() if dtype.is_complex else tensor.double() for tensor in (actual, expected))
    absolute_errors, mismatch_count = (actual - expected).abs(), int(mismatch_mask.sum())
    numel = mismatch_mask.numel()
    lines = [f"Mismatched elements: {mismatch_count} / {numel} ({mismatch_count / numel:.1%})"]
    for error_name, errors, tolerance in (
        ("absolute", absolute_errors, atol),
        ("relative", absolute_errors / expected.abs(), rtol),
    ):
        errors = errors.where(mismatch_mask, -1)
        index = tuple(map(int, unravel_index(errors.argmax(), errors.shape)))
        lines.append(
            f"Greatest {error_name} difference: {errors[index].item()} at index {index} (up to {tolerance} allowed)"
        )
    return "\n".join([f"Tensor-likes are not {'close' if rtol or atol else 'equal'}!", "", *lines])
