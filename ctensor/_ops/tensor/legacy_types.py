"""The legacy tensor types, such as FloatTensor, and `Tensor.type`."""

from typing import Any

from ctensor import _namespace, cuda
from ctensor._core import Tensor
from ctensor._device import Device, set_default_device
from ctensor._dtype import DType, get_default_dtype, get_dtype_by_name, set_default_dtype
from ctensor._layout import strided
from ctensor._ops.tensor.constructor import construct_with_dtype
from ctensor._runtime.registry import op
from ctensor._spec.dtypes import BY_NAME, DTYPES
from ctensor._typing import DeviceLike


class TensorType(type):
    """Define the legacy types such as FloatTensor, which create plain tensors and match them by dtype and device."""

    dtype: DType
    device: Device

    def __call__(cls, *args: Any, device: DeviceLike | None = None) -> Tensor:
        return construct_with_dtype(args, cls.dtype, cls.device if device is None else device)

    def __instancecheck__(cls, instance: Any) -> bool:
        is_dense = isinstance(instance, Tensor) and not instance.is_sparse
        return is_dense and instance.dtype is cls.dtype and instance.device.type == cls.device.type


def _create_tensor_types(module: str, device: Device) -> dict[str, TensorType]:
    attributes = {"device": device, "layout": strided, "is_cuda": device.type == "cuda", "is_sparse": False}
    return {
        name: TensorType(
            name,
            (),
            attributes
            | {"dtype": get_dtype_by_name(spec.name), "__module__": module, "__doc__": f"Create a {spec.name} tensor."},
        )
        for spec in DTYPES
        for name in [f"{spec.legacy_name}Tensor"]
    }


tensor_types = _create_tensor_types("ctensor", Device("cpu"))
cuda.tensor_types.update(_create_tensor_types("ctensor.cuda", Device("cuda")))


def _resolve_tensor_type(legacy_type: TensorType | str) -> TensorType:
    if isinstance(legacy_type, TensorType):
        return legacy_type
    module, _, name = str(legacy_type).replace("torch.", "ctensor.", 1).rpartition(".")
    resolved_type = {"ctensor": tensor_types, "ctensor.cuda": cuda.tensor_types}.get(module, {}).get(name)
    if resolved_type is None:
        raise ValueError(
            f"invalid type: the name must be a tensor type such as 'ctensor.FloatTensor', but got {legacy_type!r}"
        )
    return resolved_type


@op("type", function=False)
def tensor_type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Return the name of the tensor's legacy type, or convert the tensor if `dtype` is given.

    `dtype` may be a dtype, a legacy type such as `ctensor.FloatTensor`, or the name of one.
    """
    if dtype is None:
        device_prefix = "" if input.is_cpu else f"{input.device.type}."
        return f"{_namespace.name}.{device_prefix}{BY_NAME[input.dtype.name].legacy_name}Tensor"
    if dtype is Tensor or (isinstance(dtype, str) and dtype in ("torch.Tensor", "ctensor.Tensor")):
        dtype = get_default_dtype()
    if isinstance(dtype, DType):
        return input.to(dtype)
    legacy_type = _resolve_tensor_type(dtype)
    return input.to(
        None if legacy_type.device.type == input.device.type else legacy_type.device,
        legacy_type.dtype,
        non_blocking=non_blocking,
    )


@op(method=False)
def set_default_tensor_type(t: TensorType | str) -> None:
    """Set the default dtype and device to those of the legacy tensor type `t`."""
    set_default_dtype(_resolve_tensor_type(t).dtype)
    set_default_device(_resolve_tensor_type(t).device)
