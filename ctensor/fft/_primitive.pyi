# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor

MAX_SIGNAL_NDIM: int

def check_window_envelope(is_too_small: Tensor) -> None:
    """Make a later call raise if the bool scalar `is_too_small`, on a device, is true."""

def compute_signal_sizes(input: Tensor, sizes: list, dims: list, is_onesided: Any) -> list:
    """Replace each size of -1 with that of the signal in `input`, which may be one-sided in the last of `dims`."""

def launch_transform(result: Tensor, source: Tensor, signal_ndim: builtins.int, is_inverse: builtins.bool) -> None:
    """Transform the last `signal_ndim` dimensions. The operands must be nonempty, and as `FftParams` describes them."""
