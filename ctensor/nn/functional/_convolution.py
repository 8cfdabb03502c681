"""Convolutions, which are also in the top-level namespace, and sliding windows."""

from ctensor._ops.nn.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    convolution,
)
from ctensor._ops.nn.fold import fold, unfold
from ctensor._runtime.registry import op
from ctensor.nn.functional._common import register_functional

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "fold", "unfold"]

_register = op(method=False, autocast="lower_precision")
conv1d, conv2d, conv3d = _register(conv1d), _register(conv2d), _register(conv3d)
conv_transpose1d = _register(conv_transpose1d)
conv_transpose2d = _register(conv_transpose2d)
conv_transpose3d = _register(conv_transpose3d)
op(method=False, autocast={"cuda": "lower_precision"})(convolution)

fold, unfold = register_functional(fold), register_functional(unfold)
