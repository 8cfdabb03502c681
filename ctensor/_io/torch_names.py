"""The globals that PyTorch's pickles refer to, and ctensor's replacement for each. Only these are safe to call."""

import collections
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ctensor import cuda, return_types
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType, get_dtype_by_name
from ctensor._interop.pickling import apply_state
from ctensor._io import placeholders
from ctensor._io.copy_limit import is_file_trusted, record_copy
from ctensor._io.placeholders import (
    Placeholder,
    UnsupportedDevice,
    create_placeholder,
    create_tensor_placeholder,
    get_placeholder_class,
)
from ctensor._io.torch_version import TorchVersion
from ctensor._layout import sparse_coo, strided
from ctensor._ops.creation.factories import as_tensor, empty, empty_strided
from ctensor._ops.tensor.legacy_types import tensor_types
from ctensor._ops.tensor.storage import TypedStorage
from ctensor._runtime import registry
from ctensor._shape import Size
from ctensor._spec.dtypes import BY_NAME, DTYPES
from ctensor.autograd.parameter import Parameter
from ctensor.sparse.construction import sparse_coo_tensor

_UNPICKLER_METHODS = ("__setstate__", "append", "extend", "add")  # the loader looks these up on the instance


class TorchGlobal(NamedTuple):
    """A PyTorch function or storage class that ctensor pickles under PyTorch's name."""

    module: str
    name: str
    target: Any

    def __call__(self, *args: Any) -> Any:
        return self.target(*args)

    def __reduce__(self) -> str:
        """Return an alias, because pickle writes only names that it can import. `get_torch_name` translates it."""
        return placeholders.encode_alias(self.module, self.name)


class QuantizedStorage(NamedTuple):
    """The integers of a quantized tensor, and the storage class under which `save` writes them."""

    storage: TypedStorage
    storage_class: TorchGlobal


def _get_torch_optim_module(submodule: str, class_name: str) -> str:
    """Return PyTorch's module for a class that `ctensor.optim.<submodule>` defines."""
    if submodule in ("lr_scheduler", "swa_utils"):
        return f"torch.optim.{submodule}"
    if class_name in ("Adafactor", "Muon"):
        return "torch.optim"
    return f"torch.optim.{class_name.lower().replace('sparse', 'sparse_')}"


def get_torch_name(module: str, name: str) -> tuple[str, str] | None:
    """Return the name under which `save` writes one of ctensor's globals, or None if that is unchanged."""
    if module in (__name__, placeholders.__name__) and " " in name:
        return placeholders.decode_alias(name)
    if module == "ctensor" and (name in BY_NAME or name in registry.functions) and name not in _OWN_FUNCTIONS:
        return "torch", name
    if module.startswith("ctensor.optim.") and name[0].isupper():
        return _get_torch_optim_module(module.split(".")[2], name), name
    for pattern, torch_module in _TORCH_MODULES.items():
        if match := re.fullmatch(pattern, module):
            return match.expand(torch_module), name
    return _TORCH_CLASS_NAMES.get((module, name))


def is_unsupported_constant(module: str, name: str) -> bool:
    """Return whether a global is a dtype, a quantization scheme or a sparse tensor type that ctensor lacks."""
    return name not in BY_NAME and _CONSTANT_PATTERN.fullmatch(f"{module}.{name}") is not None


def _check_container(description: str, value: Any) -> None:
    """Reject anything but the pickle's containers before it is iterated: a tensor can have far more rows than bytes."""
    if not isinstance(value, list | tuple | dict):
        raise ValueError(f"{description} must be a list, a tuple or a dict, but got {type(value).__name__}")


def _check_storage(storage: Any) -> None:
    if not isinstance(storage, TypedStorage):
        raise ValueError(f"a tensor's storage must be a storage, but got {type(storage).__name__}")


def _apply_checked_state(tensor: Any, state: Any) -> Tensor:
    """Apply `state`, and reject an attribute through which a later opcode would make an unchecked call."""
    apply_state(tensor, state)
    for name in _UNPICKLER_METHODS:
        if callable(value := vars(tensor).get(name)) and not is_file_trusted():
            raise ValueError(f"a tensor's attribute {name!r} must not be callable, but got {type(value).__name__}")
    return tensor


def _rebuild_tensor(
    storage: Any, offset: Any, size: Any, stride: Any, requires_grad: Any, dtype: DType, metadata: Any
) -> Tensor:
    _check_storage(storage)
    _check_container("a tensor's strides", stride)
    for step in stride:
        if not isinstance(step, int):
            raise ValueError(f"a tensor's strides must be integers, but got {type(step).__name__}")
        if step < 0:
            raise ValueError(f"a tensor must not have negative strides, but got {step}")
    tensor = (
        empty(0, dtype=dtype, device=storage.device).set_(storage.untyped()).as_strided(size, stride, offset).detach()
    )
    for flag, operator in (("conj", Tensor.conj), ("neg", Tensor.neg)):
        if metadata and metadata.get(flag):  # PyTorch applies these lazily
            record_copy(tensor.nbytes)
            tensor = operator(tensor)
    return tensor.requires_grad_() if requires_grad else tensor


def rebuild_tensor_v2(
    storage: Any,
    offset: Any,
    size: Any,
    stride: Any,
    requires_grad: Any = False,
    hooks: Any = None,
    metadata: Any = None,
) -> Tensor:
    return _rebuild_tensor(storage, offset, size, stride, requires_grad, storage.dtype, metadata)


def _rebuild_tensor_v3(
    storage: Any, offset: Any, size: Any, stride: Any, requires_grad: Any, hooks: Any, dtype: Any, metadata: Any = None
) -> Tensor:
    if isinstance(dtype, placeholders.PlaceholderType):
        if getattr(storage, "swap_bytes", None):  # the element size, which swapping the bytes requires, is unknown
            raise ValueError(f"a big-endian tensor must have a supported dtype, but got torch.{dtype.torch_name}")
        args = storage, offset, size, stride, requires_grad, hooks, dtype, metadata
        return create_tensor_placeholder(f"dtype={dtype.torch_name}", REBUILD_V3, args)
    _check_storage(storage)
    storage.ensure_native_byte_order(dtype)
    return _rebuild_tensor(storage, offset, size, stride, requires_grad, dtype, metadata)


def _rebuild_meta_tensor(dtype: Any, size: Any, stride: Any, requires_grad: Any) -> Tensor:
    if isinstance(dtype, placeholders.PlaceholderType):
        args = dtype, size, stride, requires_grad
        return create_tensor_placeholder(f"dtype={dtype.torch_name}", REBUILD_META, args)
    return empty_strided(size, stride, dtype=dtype, device="meta", requires_grad=bool(requires_grad))


def rebuild_device_tensor(
    restore_location: Callable[[Tensor, str], Tensor], data: Any, dtype: DType, device: str, requires_grad: Any
) -> Tensor:
    """Rebuild a tensor that PyTorch saved as a CPU tensor or an array, because its device has no storages."""
    if not isinstance(data, Tensor | np.ndarray):  # another object could name any address in `__array_interface__`
        raise ValueError(f"a device tensor's data must be a tensor or an array, but got {type(data).__name__}")
    if isinstance(data, Tensor) and data.is_sparse:
        raise ValueError(f"a device tensor's data must be strided, but got {data.layout}")
    if not isinstance(dtype, DType):
        raise ValueError(f"a device tensor's dtype must be a supported dtype, but got {type(dtype).__name__}")
    record_copy(math.prod(data.shape) * dtype.itemsize)
    tensor = as_tensor(data, device=data.device if isinstance(data, Tensor) else "cpu")
    return restore_location(tensor.detach().to(dtype), str(device)).requires_grad_(bool(requires_grad))


def _define_unsupported_rebuild(function_name: str, description: str) -> TorchGlobal:
    """Return the function `torch._utils.<function_name>`, which creates a placeholder with `description`."""
    torch_global: TorchGlobal = TorchGlobal(
        "torch._utils", function_name, lambda *args: create_tensor_placeholder(description, torch_global, args)
    )
    return torch_global


def _get_layout(name: str) -> Any:
    if name in LAYOUTS:
        return LAYOUTS[name]
    return create_placeholder(get_placeholder_class("torch", str.removeprefix(name, "torch.")), GET_LAYOUT, (name,))


def _rebuild_sparse_tensor(tensor_layout: Any, data: Any) -> Any:
    if isinstance(tensor_layout, Placeholder):
        return create_tensor_placeholder(
            f"layout={type(tensor_layout).torch_name}", REBUILD_SPARSE, (tensor_layout, data)
        )
    match data:
        case (_, Placeholder() as values, *_):
            return create_placeholder(type(values), REBUILD_SPARSE, (tensor_layout, data))
        case (Tensor() as indices, Tensor() as values, tuple(size), *coalesced_flag) if (
            tensor_layout is sparse_coo and len(coalesced_flag) < 2
        ):
            record_copy(8 * math.prod(indices.shape))  # to int64
            return sparse_coo_tensor(indices, values.detach(), size, is_coalesced=any(coalesced_flag))
    raise ValueError("a sparse tensor must consist of indices, values and a size")


def _rebuild_parameter(data: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Any:
    if isinstance(data, Placeholder):
        return create_placeholder(type(data), REBUILD_PARAMETER_WITH_STATE, (data, requires_grad, hooks, state or {}))
    return _apply_checked_state(Parameter(data, requires_grad), state)


def _rebuild_from_type(rebuild_function: TorchGlobal, cls: Any, args: Any, state: Any) -> Any:
    if isinstance(rebuild_function, placeholders.PlaceholderType):  # such as the function for a jagged nested tensor
        return create_tensor_placeholder(rebuild_function.torch_name, FROM_TYPE, (rebuild_function, cls, args, state))
    if not isinstance(rebuild_function, TorchGlobal):  # `scan_pickle` cannot check this indirect call
        name = getattr(rebuild_function, "__name__", type(rebuild_function).__name__)
        raise ValueError(f"a tensor must be rebuilt by one of PyTorch's functions, but got {name}")
    _check_container(f"the arguments of {rebuild_function.name}", args)
    tensor = rebuild_function(*args)
    if isinstance(tensor, Placeholder):
        return create_placeholder(type(tensor), FROM_TYPE, (rebuild_function, cls, args, state))
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{rebuild_function.name} must rebuild a tensor, but got {type(tensor).__name__}")
    if cls is not Tensor and isinstance(cls, type) and issubclass(cls, Tensor):
        tensor = Tensor._make_subclass(cls, tensor, tensor.requires_grad)
    return _apply_checked_state(tensor, state)


def _create_device(*args: Any) -> Device | UnsupportedDevice:
    match = re.fullmatch(r"([a-z]\w*)(?::(\d+))?", ":".join(f"{arg}" for arg in args if isinstance(arg, str | int)))
    try:
        return Device(*args)
    except RuntimeError:
        if match is None or match[1] in ("cpu", "cuda", "meta"):
            raise
    return UnsupportedDevice(match[1], None if match[2] is None else int(match[2]))


def _encode_latin1(text: str, encoding: str) -> bytes:
    """Replace `_codecs.encode`, through which protocol 2 represents bytes."""
    if encoding not in ("latin1", "latin-1"):
        raise ValueError(f"encoding must be 'latin1', but got codec {encoding!r}")
    return str.encode(text, "latin1")


def _create_bytearray(data: bytes | str = b"", encoding: str = "latin1") -> bytearray:
    if not isinstance(data, bytes | str):  # an integer or an expanded tensor could allocate any number of bytes
        raise ValueError(f"the data of a bytearray must be bytes or a string, but got {type(data).__name__}")
    return bytearray(_encode_latin1(data, encoding) if isinstance(data, str) else data)


def _create_collection_constructor(cls: type) -> Callable[..., Any]:
    """Return a constructor that accepts only the pickle's containers."""

    def construct_collection(items: Any = ()) -> Any:
        _check_container(f"the items of a {cls.__name__}", items)
        return cls(items)

    return construct_collection


def _create_return_type_constructor(cls: type) -> Callable[..., Any]:
    """Adapt a named tuple to the arguments of PyTorch's struct sequence: a tuple of the fields, and a dict."""
    return lambda fields, hidden_fields: cls(*_create_collection_constructor(tuple)(fields))


def _create_empty_constructor(dtype: DType | None) -> type:
    """Return a tensor constructor that accepts no sizes. Before PyTorch 0.4, `__setstate__` supplied the data.

    It is a class, because the NEWOBJ opcode requires one.
    """
    return type("Constructor", (), {"__new__": lambda cls: empty(0, dtype=dtype, device="cpu")})


REBUILD_V2 = TorchGlobal("torch._utils", "_rebuild_tensor_v2", rebuild_tensor_v2)
REBUILD_V3 = TorchGlobal("torch._utils", "_rebuild_tensor_v3", _rebuild_tensor_v3)
REBUILD_META = TorchGlobal("torch._utils", "_rebuild_meta_tensor_no_storage", _rebuild_meta_tensor)
REBUILD_SPARSE = TorchGlobal("torch._utils", "_rebuild_sparse_tensor", _rebuild_sparse_tensor)
REBUILD_PARAMETER = TorchGlobal("torch._utils", "_rebuild_parameter", _rebuild_parameter)
REBUILD_PARAMETER_WITH_STATE = TorchGlobal("torch._utils", "_rebuild_parameter_with_state", _rebuild_parameter)
GET_LAYOUT = TorchGlobal("torch.serialization", "_get_layout", _get_layout)
LAYOUTS = {"torch.strided": strided, "torch.sparse_coo": sparse_coo}
FROM_TYPE = TorchGlobal("torch._tensor", "_rebuild_from_type_v2", _rebuild_from_type)
UNTYPED_STORAGE = TorchGlobal("torch.storage", "UntypedStorage", get_dtype_by_name("uint8"))
# PyTorch has no storage class for the wider unsigned types or for float8.
STORAGE_NAMES = {
    get_dtype_by_name(spec.name): TorchGlobal("torch", f"{spec.legacy_name}Storage", get_dtype_by_name(spec.name))
    for spec in DTYPES
    if (spec.kind != "u" or spec.itemsize == 1) and not spec.is_float8
}
DEVICE_TENSOR_FUNCTIONS = (
    "_rebuild_device_tensor_from_cpu_tensor", "_rebuild_device_tensor_from_numpy", "_rebuild_xla_tensor",
)  # fmt: skip
_UNSUPPORTED_TENSOR_KINDS = {
    "_rebuild_qtensor": "quantized",
    "_rebuild_nested_tensor": "nested",
    "_rebuild_sparse_csr_tensor": "layout=sparse_csr",
    "_rebuild_wrapper_subclass": "wrapper_subclass",
}
_QUANTIZED_STORAGE_DTYPES = {
    "QInt8": "int8", "QInt32": "int32", "QUInt8": "uint8", "QUInt4x2": "uint8", "QUInt2x4": "uint8",
}  # fmt: skip
QUANTIZED_STORAGE_NAMES = [
    TorchGlobal("torch", f"{stem}Storage", get_dtype_by_name(name)) for stem, name in _QUANTIZED_STORAGE_DTYPES.items()
]
_OWN_FUNCTIONS = ("get_include", "nelement")  # the registered functions that `torch` lacks
# The modules whose objects have PyTorch's pickled state, so that a saved model loads there. The first match applies.
_TORCH_MODULES = {
    r"ctensor\.nn\.functional(\..*)?": "torch.nn.functional",
    r"ctensor\.(nn\.(parameter|(modules|parallel|utils)\.[a-z]\w*))": r"torch.\1",
    r"ctensor\.distributions\._transform_base": "torch.distributions.transforms",
    r"ctensor\.(distributions\.[a-z]\w*|amp\.grad_scaler)": r"torch.\1",
    r"ctensor\.compiler": "torch.compiler",
    r"ctensor\.nn\._optimized": "torch._dynamo.eval_frame",
    r"ctensor\.autograd\.hooks": "torch.utils.hooks",
}
_CONSTANT_PATTERN = re.compile(
    r"torch\.((q?u?int|bits|float|b?complex)\d\w*|per_(tensor|channel)_\w+|(cuda\.)?sparse\.\w+Tensor)"
)
_TORCH_GLOBALS = [
    REBUILD_V2, REBUILD_V3, REBUILD_SPARSE, REBUILD_PARAMETER, REBUILD_PARAMETER_WITH_STATE, GET_LAYOUT,
    REBUILD_META, FROM_TYPE, UNTYPED_STORAGE,
    *STORAGE_NAMES.values(),
    *(name._replace(module="torch.cuda") for name in STORAGE_NAMES.values()),
    *QUANTIZED_STORAGE_NAMES,
    *(_define_unsupported_rebuild(name, tensor_kind) for name, tensor_kind in _UNSUPPORTED_TENSOR_KINDS.items()),
    *(TorchGlobal(module, "_rebuild_from_type", _rebuild_from_type) for module in ("torch._tensor", "torch.tensor")),
    TorchGlobal("torch._utils", "_rebuild_tensor", rebuild_tensor_v2),
    TorchGlobal("_codecs", "encode", _encode_latin1),
]  # fmt: skip
globals().update({name.__reduce__(): name for name in _TORCH_GLOBALS})

# The functions and constants that `weights_only=True` allows by default.
GLOBALS: dict[tuple[str, str], Any] = {(name.module, name.name): name for name in _TORCH_GLOBALS}
GLOBALS |= {("torch", name): get_dtype_by_name(name) for name in BY_NAME}

# The classes that `weights_only=True` allows, each with the constructor that replaces it if the pickle calls it.
CLASSES: dict[tuple[str, str], tuple[type, Callable[..., Any]]] = {
    ("torch", "Tensor"): (Tensor, _create_empty_constructor(None)),
    ("torch", "Size"): (Size, _create_collection_constructor(Size)),
    ("torch", "device"): (Device, _create_device),
    ("torch.nn.parameter", "Parameter"): (Parameter, Parameter),
    ("torch.torch_version", "TorchVersion"): (TorchVersion, TorchVersion),
    **{
        (module, name): (cls, _create_empty_constructor(cls.dtype))
        for module, types in (("torch", tensor_types), ("torch.cuda", cuda.tensor_types))
        for name, cls in types.items()
    },
}
_TORCH_CLASS_NAMES = {(cls.__module__, cls.__qualname__): torch_name for torch_name, (cls, _) in CLASSES.items()}
_TORCH_CLASS_NAMES["ctensor.nn._state_dict", "IncompatibleKeys"] = "torch.nn.modules.module", "_IncompatibleKeys"
CLASSES |= {
    ("torch.autograd.variable", "Variable"): CLASSES["torch", "Tensor"],
    **{
        ("torch.return_types", name): (cls, _create_return_type_constructor(cls))
        for name, cls in vars(return_types).items()
        if hasattr(cls, "_fields")
    },
    ("collections", "OrderedDict"): (collections.OrderedDict, _create_collection_constructor(collections.OrderedDict)),
    ("collections", "Counter"): (collections.Counter, _create_collection_constructor(collections.Counter)),
    ("builtins", "set"): (set, _create_collection_constructor(set)),
    ("builtins", "frozenset"): (frozenset, _create_collection_constructor(frozenset)),
    ("builtins", "complex"): (complex, lambda *args: complex(*args)),  # not a class, so NEWOBJ cannot call it
    ("builtins", "slice"): (slice, slice),
    ("builtins", "bytearray"): (bytearray, _create_bytearray),
    ("builtins", "bytes"): (bytes, lambda: b""),
}
