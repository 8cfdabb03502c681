"""The lazy form of each layer whose first constructor argument is a size of its input."""

import inspect
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor.nn.modules import batchnorm, conv, instancenorm, linear
from ctensor.nn.modules.lazy import LazyModuleMixin
from ctensor.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d", "LazyConv3d",
    "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d", "LazyInstanceNorm1d", "LazyInstanceNorm2d",
    "LazyInstanceNorm3d", "LazyLinear",
]  # fmt: skip


class _LazyLayer(LazyModuleMixin):
    """A layer that is constructed with an input size of 0, and then has uninitialized floating-point tensors."""

    _size_attribute: str

    def _discard_tensors(self: Any) -> None:
        for members, cls in ((self._parameters, UninitializedParameter), (self._buffers, UninitializedBuffer)):
            for name, tensor in members.items():
                if tensor is not None and tensor.dtype.kind in "fc":
                    members[name] = cls(device=tensor.device, dtype=tensor.dtype)

    def _get_input_size(self, input: Tensor) -> int:
        raise NotImplementedError

    def _compute_shape(self, name: str, input_size: int) -> Sequence[int]:
        """Return the shape of the parameter or buffer `name`."""
        raise NotImplementedError

    def reset_parameters(self: Any) -> None:
        """Initialize the parameters and buffers, if they have their shapes."""
        if getattr(self, self._size_attribute) != 0 and not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    @ctensor.no_grad()
    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        """Materialize the parameters and buffers for `input`, unless a state dict already has."""
        input_size, is_uninitialized = self._get_input_size(input), self.has_uninitialized_params()
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            shape = self._compute_shape(name, input_size)
            if is_lazy(tensor):
                tensor.materialize(shape)
            elif name == "weight" and tensor is not None and tensor.shape != shape:
                raise RuntimeError(f"input must match weight.shape={list(tensor.shape)}, but got {list(input.shape)}")
        setattr(self, self._size_attribute, input_size)
        if is_uninitialized:
            self.reset_parameters()


class _LazyLinear(_LazyLayer):
    _size_attribute = "in_features"

    def _get_input_size(self, input: Tensor) -> int:
        return input.size(-1)

    def _compute_shape(self: Any, name: str, input_size: int) -> Sequence[int]:
        return (self.out_features, input_size) if name == "weight" else (self.out_features,)


class _LazyConv(_LazyLayer):
    _size_attribute = "in_channels"

    def _get_input_size(self: Any, input: Tensor) -> int:
        if input.ndim - (unbatched_ndim := self._spatial_ndim + 1) not in (0, 1):
            raise RuntimeError(
                f"input must have {unbatched_ndim} or {unbatched_ndim + 1} dimensions, but got {list(input.shape)}"
            )
        if (channel_count := input.size(-unbatched_ndim)) % self.groups:
            raise ValueError(f"in_channels must be divisible by groups={self.groups}, but got {channel_count}")
        return channel_count

    def _compute_shape(self: Any, name: str, input_size: int) -> Sequence[int]:
        first, second = (input_size, self.out_channels) if self.transposed else (self.out_channels, input_size)
        return (first, second // self.groups, *self.kernel_size) if name == "weight" else (self.out_channels,)


class _LazyNorm(_LazyLayer):
    _size_attribute = "num_features"

    def _get_input_size(self: Any, input: Tensor) -> int:
        self._check_input_dim(input)
        return input.size(-self._get_no_batch_dim() if isinstance(self, instancenorm._InstanceNorm) else 1)

    def _compute_shape(self, name: str, input_size: int) -> Sequence[int]:
        return (input_size,)


def _create_lazy_class(mixin: type[_LazyLayer], module: ModuleType, name: str) -> Any:
    """Return the lazy form of the class `name` of `module`, and add it to `module`, where PyTorch defines it."""
    layer_class = getattr(module, name)
    # As in PyTorch, a lazy norm is no instance of the class that it becomes, and has batch normalization's defaults.
    is_norm = mixin is _LazyNorm
    base_class = layer_class.__base__ if is_norm else layer_class
    signature = inspect.signature((batchnorm._NormBase if is_norm else layer_class).__init__)
    self_parameter, _, *other_parameters = signature.parameters.values()
    signature = signature.replace(parameters=[self_parameter, *other_parameters])

    def initialize_layer(self: Any, *args: Any, **kwargs: Any) -> None:
        (arguments := signature.bind(self, *args, **kwargs)).apply_defaults()
        super(cls, self).__init__(0, *arguments.args[1:], **arguments.kwargs)
        self._discard_tensors()

    vars(initialize_layer)["__signature__"] = signature
    namespace = {
        "__init__": initialize_layer,
        "__module__": module.__name__,
        "__doc__": f"Become a `{name}` on the first call, with `{mixin._size_attribute}` inferred from the input.",
        "cls_to_become": layer_class,
    } | ({"_input_ndims": layer_class._input_ndims} if is_norm else {})
    cls: Any = type(f"Lazy{name}", (mixin, base_class), namespace)
    setattr(module, cls.__name__, cls)
    return cls


LazyLinear = _create_lazy_class(_LazyLinear, linear, "Linear")
LazyConv1d = _create_lazy_class(_LazyConv, conv, "Conv1d")
LazyConv2d = _create_lazy_class(_LazyConv, conv, "Conv2d")
LazyConv3d = _create_lazy_class(_LazyConv, conv, "Conv3d")
LazyConvTranspose1d = _create_lazy_class(_LazyConv, conv, "ConvTranspose1d")
LazyConvTranspose2d = _create_lazy_class(_LazyConv, conv, "ConvTranspose2d")
LazyConvTranspose3d = _create_lazy_class(_LazyConv, conv, "ConvTranspose3d")
LazyBatchNorm1d = _create_lazy_class(_LazyNorm, batchnorm, "BatchNorm1d")
LazyBatchNorm2d = _create_lazy_class(_LazyNorm, batchnorm, "BatchNorm2d")
LazyBatchNorm3d = _create_lazy_class(_LazyNorm, batchnorm, "BatchNorm3d")
LazyInstanceNorm1d = _create_lazy_class(_LazyNorm, instancenorm, "InstanceNorm1d")
LazyInstanceNorm2d = _create_lazy_class(_LazyNorm, instancenorm, "InstanceNorm2d")
LazyInstanceNorm3d = _create_lazy_class(_LazyNorm, instancenorm, "InstanceNorm3d")
