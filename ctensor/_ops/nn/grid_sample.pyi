# Written by tools/make_stubs.py. Do not edit.

from ctensor._core import Tensor

def compute_sampling_gradients(
    grad: Tensor, input: Tensor, grid: Tensor, options: tuple, needs_input_grad: tuple
) -> tuple:
    """Return the gradients of `input` and `grid`, or None for either, without recording history."""

def sample_grid(input: Tensor, grid: Tensor, options: tuple) -> Tensor:
    """Sample without recording history. `options` is (interpolation mode, padding mode, align_corners)."""
