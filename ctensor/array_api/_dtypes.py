"""Data types, promotion and inspection."""

import functools
from typing import Any, NamedTuple

import numpy as np

import ctensor
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType, get_default_dtype, get_dtype_by_name, promote_types
from ctensor._spec.dtypes import DTYPES

_KIND_CODES = {
    "bool": "b", "signed integer": "i", "unsigned integer": "u", "integral": "iu", "real floating": "f",
    "complex floating": "c", "numeric": "iufc",
}  # fmt: skip
_SCALAR_TYPES = frozenset({bool, int, float, complex})


def convert_to_dtype(value: Any) -> DType:
    """Return the dtype of a tensor or an ndarray, or the dtype that a NumPy dtype specifier names."""
    if type(value) is DType:
        return value
    if isinstance(value, Tensor):
        return value.dtype
    return ctensor.empty(0, dtype=np.dtype(value.dtype if isinstance(value, np.ndarray) else value), device="cpu").dtype


def promote_tensors(x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    if x1.dtype is x2.dtype:
        return x1, x2
    return x1.to(dtype := promote_types(x1.dtype, x2.dtype)), x2.to(dtype)


def promote_operands(x1: Any, x2: Any) -> tuple[Any, Any]:
    """Promote two operands if either is 0-d: the standard gives its dtype full priority, and PyTorch does not."""
    if isinstance(x1, Tensor) and isinstance(x2, Tensor) and not (x1.ndim and x2.ndim):
        return promote_tensors(x1, x2)
    return x1, x2


def wrap_scalar_operands(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    """Convert a Python scalar operand to a tensor, for an operator that accepts only tensors."""
    if not isinstance(x2, Tensor):
        x2 = Tensor.new_tensor(x1, x2, dtype=ctensor.result_type(x1, x2))
    elif not isinstance(x1, Tensor):
        x1 = x2.new_tensor(x1, dtype=ctensor.result_type(x1, x2))
    return x1, x2


def convert_indices(values: Tensor, name: str) -> Tensor:
    """Convert integer `values` to int64, which every operator accepts. `name` appears in the error."""
    if values.dtype.kind not in "ui":
        raise TypeError(f"{name} must be integers, but got {values.dtype}")
    return values.long()


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: Device | None = None) -> Tensor:
    """Convert `x` to `dtype`. With `copy=False`, return `x` itself if no conversion is needed."""
    return x.to(device, convert_to_dtype(dtype), copy=copy)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype to which the arrays, dtypes and Python scalars promote."""
    dtypes = [convert_to_dtype(value) for value in arrays_and_dtypes if type(value) not in _SCALAR_TYPES]
    if not dtypes:
        raise ValueError("result_type(): arrays_and_dtypes must contain at least one array or dtype")
    dtype = functools.reduce(promote_types, dtypes)
    for value in arrays_and_dtypes:
        if type(value) in _SCALAR_TYPES:
            dtype = ctensor.result_type(ctensor.empty(0, dtype=dtype, device="cpu"), value)
    return dtype


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Return whether the standard's promotion rules convert `from_` to `to`."""
    source_dtype, target_dtype = convert_to_dtype(from_), convert_to_dtype(to)
    if source_dtype.kind + target_dtype.kind == "ui":
        return source_dtype.itemsize < target_dtype.itemsize
    return (
        source_dtype.kind + target_dtype.kind in ("bb", "uu", "ii", "ff", "fc", "cc")
        and promote_types(source_dtype, target_dtype) is target_dtype
    )


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Return whether `dtype` matches `kind`: a dtype, the name of a kind, or a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, item) for item in kind)
    if not isinstance(kind, str):
        return convert_to_dtype(dtype) is convert_to_dtype(kind)
    if kind not in _KIND_CODES:
        raise ValueError(f"isdtype(): kind must be a dtype or one of {list(_KIND_CODES)}, but got {kind!r}")
    return convert_to_dtype(dtype).kind in _KIND_CODES[kind]


class FloatLimits(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerLimits(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


@functools.cache
def _get_limits(dtype: DType, info_type: type, limits_type: Any) -> Any:
    fields = vars(info_type(dtype)) | {"dtype": dtype.to_real()}
    return limits_type(*(fields[field] for field in limits_type._fields))


def finfo(type: DType | Tensor, /) -> FloatLimits:
    """Return the limits of a floating-point dtype, or of the components of a complex dtype."""
    return _get_limits(convert_to_dtype(type), ctensor.finfo, FloatLimits)


def iinfo(type: DType | Tensor, /) -> IntegerLimits:
    """Return the limits of an integer dtype."""
    return _get_limits(convert_to_dtype(type), ctensor.iinfo, IntegerLimits)


class Info:
    """The inspection API of the namespace. Every device supports the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """Return the optional features that the namespace supports."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """Return the device on which factories allocate by default."""
        return ctensor.get_default_device()

    def devices(self) -> tuple[Device, ...]:
        """Return the CPU and every available CUDA device."""
        return Device("cpu"), *(Device("cuda", index) for index in range(ctensor.cuda.device_count()))

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """Return the default dtype of each kind."""
        real_dtype, integral_dtype = get_default_dtype(), ctensor.int64
        return {
            "real floating": real_dtype,
            "complex floating": real_dtype.to_complex(),
            "integral": integral_dtype,
            "indexing": integral_dtype,
        }

    def dtypes(self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        """Return the standard's dtypes of `kind` by name. These exclude reduced precision."""
        standard_dtypes = {spec.name: get_dtype_by_name(spec.name) for spec in DTYPES if spec.compute_dtype is spec}
        return {name: dtype for name, dtype in standard_dtypes.items() if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """Return an object that describes the devices, dtypes and capabilities."""
    return Info()
