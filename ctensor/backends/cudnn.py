"""cuDNN settings. With the `cudnn` extra, a GPU computes convolutions and 16-bit attention with cuDNN.

Attributes:
    enabled: Whether cuDNN may be used.
    allow_tf32: Whether cuDNN's convolutions may round float32 operands to 10 bits of mantissa.
    deterministic: Whether to use only kernels whose result is the same in every run.
    benchmark: Whether to time several kernels for each new convolution, and keep the fastest.
    benchmark_limit: How many kernels to time; 0 means all.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import ctensor
from ctensor._runtime.backend_flags import cudnn_flags

enabled: bool
allow_tf32: bool
deterministic: bool
benchmark: bool
benchmark_limit: int
fp32_precision: str
depthwise_kernel = "auto"


def _create_flag_property(name: str, flag_type: type) -> property:
    def set_flag(_: object, value: Any) -> None:
        if not isinstance(value, flag_type):
            raise RuntimeError(f"{name} must have type {flag_type.__name__}, but got {value!r}")
        setattr(cudnn_flags, name, value)

    return property(lambda _: getattr(cudnn_flags, name), set_flag)


class _PrecisionSettings:
    @property
    def fp32_precision(self) -> str:
        """Return "tf32" if `allow_tf32` is set, and "ieee" otherwise. Setting "none" changes nothing."""
        return "tf32" if cudnn_flags.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in (choices := ("ieee", "tf32", "none")):
            raise RuntimeError(f"fp32_precision must be one of {choices}, but got {precision!r}")
        if precision != "none":
            cudnn_flags.allow_tf32 = precision == "tf32"


class _CudnnModule(ModuleType, _PrecisionSettings):
    enabled, allow_tf32 = _create_flag_property("enabled", bool), _create_flag_property("allow_tf32", bool)
    deterministic, benchmark = _create_flag_property("deterministic", bool), _create_flag_property("benchmark", bool)
    benchmark_limit = _create_flag_property("benchmark_limit", int)


conv, rnn = _PrecisionSettings(), SimpleNamespace(fp32_precision="none")  # recurrent layers do not use cuDNN


def version() -> int | None:
    """Return cuDNN's version, such as 91900 for 9.19.0, or None without a GPU and the `cudnn` extra."""
    if not ctensor.cuda.is_available():
        return None
    from ctensor.cuda._libraries.cudnn import CUDNN

    return CUDNN.get_version()


def is_available() -> bool:
    """Return whether there is a GPU, and the `cudnn` extra is installed."""
    return version() is not None


def is_acceptable(tensor: ctensor.Tensor) -> bool:
    """Return whether cuDNN is enabled and available, and supports the device and the dtype of `tensor`."""
    has_supported_dtype = tensor.dtype.is_floating_point and tensor.dtype.itemsize > 1
    return cudnn_flags.enabled and tensor.is_cuda and has_supported_dtype and is_available()


@contextlib.contextmanager
def flags(
    enabled: bool | None = False,
    benchmark: bool | None = False,
    benchmark_limit: int | None = 10,
    deterministic: bool | None = False,
    allow_tf32: bool | None = True,
    fp32_precision: str | None = "none",
    depthwise_kernel: str | None = "auto",
) -> Iterator[None]:
    """Set the flags of these names within a `with` block. None leaves a flag unchanged."""
    new_values = {name: value for name, value in locals().items() if value is not None}
    module = sys.modules[__name__]
    previous_values = {name: getattr(module, name) for name in new_values}
    try:
        for name, value in new_values.items():
            setattr(module, name, value)
        yield
    finally:
        for name, value in previous_values.items():
            setattr(module, name, value)


sys.modules[__name__].__class__ = _CudnnModule
