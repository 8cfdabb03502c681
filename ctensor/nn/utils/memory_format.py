"""Change the memory format of convolution weights only."""

from typing import Any, TypeVar

from ctensor._typing import MemoryFormat
from ctensor.nn.modules.conv import Conv2d, Conv3d, ConvTranspose2d, ConvTranspose3d
from ctensor.nn.modules.module import Module

__all__ = ["convert_conv2d_weight_memory_format", "convert_conv3d_weight_memory_format"]

_AnyModule = TypeVar("_AnyModule", bound=Module)


def _convert_weights(root: _AnyModule, classes: Any, memory_format: MemoryFormat) -> _AnyModule:
    for module in root.modules():
        if isinstance(module, classes):
            module.weight.data = module.weight.detach().clone(memory_format=memory_format)
    return root


def convert_conv2d_weight_memory_format(module: _AnyModule, memory_format: MemoryFormat) -> _AnyModule:
    """Give the weight of each `Conv2d` and `ConvTranspose2d` in `module` the format `memory_format`."""
    return _convert_weights(module, Conv2d | ConvTranspose2d, memory_format)


def convert_conv3d_weight_memory_format(module: _AnyModule, memory_format: MemoryFormat) -> _AnyModule:
    """Give the weight of each `Conv3d` and `ConvTranspose3d` in `module` the format `memory_format`."""
    return _convert_weights(module, Conv3d | ConvTranspose3d, memory_format)
