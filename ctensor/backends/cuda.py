"""CUDA settings."""

import contextlib
from collections.abc import Callable, Iterator

from ctensor._ops.matmul.precision import get_float32_matmul_precision, set_float32_matmul_precision
from ctensor._runtime.backend_flags import sdp_flags


class MatmulSettings:
    """Expose the settings of matrix multiplication on a GPU, as `backends.cuda.matmul`."""

    # Setting these has no effect: float16 and bfloat16 products always accumulate in float32.
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = allow_fp16_accumulation = False

    @property
    def allow_tf32(self) -> bool:
        """Return whether float32 products may use TF32. `set_float32_matmul_precision` changes it too."""
        return bool(get_float32_matmul_precision() != "highest")

    @allow_tf32.setter
    def allow_tf32(self, allow: bool) -> None:
        if not isinstance(allow, bool):
            raise RuntimeError(f"allow_tf32 must be a bool, but got {allow!r}")
        set_float32_matmul_precision("high" if allow else "highest")

    @property
    def fp32_precision(self) -> str:
        """Return "tf32" if `allow_tf32` is set, and "ieee" otherwise."""
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in (choices := ("ieee", "tf32", "none")):
            raise RuntimeError(f"fp32_precision must be one of {choices}, but got {precision!r}")
        self.allow_tf32 = precision == "tf32"


matmul = MatmulSettings()


def is_built() -> bool:
    """Return True, since every build includes the CUDA backend. See also `ctensor.cuda.is_available()`."""
    return True


def is_flash_attention_available() -> bool:
    """Return False, since the FlashAttention library is not used."""
    return False


def _create_sdp_switch(name: str) -> tuple[Callable[[bool], None], Callable[[], bool]]:
    def set_enabled(enabled: bool) -> None:
        """Set whether attention may use this implementation. See `nn.attention.sdpa_kernel`."""
        if not isinstance(enabled, bool):
            raise RuntimeError(f"enabled must be a bool, but got {enabled!r}")
        sdp_flags[name] = enabled

    def is_enabled() -> bool:
        """Return whether attention may use this implementation."""
        return sdp_flags[name]

    return set_enabled, is_enabled


enable_flash_sdp, flash_sdp_enabled = _create_sdp_switch("flash")
enable_math_sdp, math_sdp_enabled = _create_sdp_switch("math")
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = _create_sdp_switch("mem_efficient")
enable_cudnn_sdp, cudnn_sdp_enabled = _create_sdp_switch("cudnn")


@contextlib.contextmanager
def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> Iterator[None]:
    """Set the four switches, such as `enable_flash_sdp`, within a `with` block."""
    previous_flags = sdp_flags.copy()
    sdp_flags.update(flash=enable_flash, math=enable_math, mem_efficient=enable_mem_efficient, cudnn=enable_cudnn)
    try:
        yield
    finally:
        sdp_flags.update(previous_flags)
