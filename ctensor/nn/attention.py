"""PyTorch's choice among implementations of attention. It decides whether a GPU may use cuDNN."""

import contextlib
import enum
from collections.abc import Iterator

from ctensor.backends.cuda import sdp_kernel

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """Name one of PyTorch's implementations of `scaled_dot_product_attention`."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextlib.contextmanager
def sdpa_kernel(backends: SDPBackend | list[SDPBackend], set_priority: bool = False) -> Iterator[None]:
    """Allow only `backends` within a `with` block. Whichever they are, attention accepts every input.

    A GPU uses cuDNN if they include CUDNN_ATTENTION, or another fused implementation without MATH.
    """
    choices = backends if isinstance(backends, list) else [backends]
    if not all(isinstance(item, SDPBackend) for item in choices):
        raise AssertionError(f"backends must be an SDPBackend or a list of them, but got {backends!r}")
    with sdp_kernel(
        enable_flash=SDPBackend.FLASH_ATTENTION in choices,
        enable_math=SDPBackend.MATH in choices,
        enable_mem_efficient=SDPBackend.EFFICIENT_ATTENTION in choices,
        enable_cudnn=SDPBackend.CUDNN_ATTENTION in choices,
    ):
        yield
