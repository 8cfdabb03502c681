"""PyTorch's tensor as a small Cython library: `import ctensor as torch`."""

import importlib as _importlib
from math import e, inf, nan, pi

from ctensor import cpu  # first, because it allocates the memory for every tensor

# isort: split
from ctensor import _interop, _io, _meta, _ops, autograd, cuda, include, return_types, sparse
from ctensor._core import Storage as UntypedStorage
from ctensor._core import Tensor
from ctensor._device import Device as device
from ctensor._device import get_default_device, set_default_device
from ctensor._dtype import DType as dtype
from ctensor._dtype import can_cast, get_default_dtype, promote_types, set_default_dtype
from ctensor._dtype import get_dtype_by_name as _get_dtype_by_name
from ctensor._io.serialization import load, save
from ctensor._layout import (
    channels_last,
    channels_last_3d,
    contiguous_format,
    layout,
    memory_format,
    preserve_format,
    sparse_coo,
    strided,
)
from ctensor._ops.random.primitives import default_generator
from ctensor._ops.tensor.legacy_types import tensor_types as _tensor_types
from ctensor._ops.tensor.storage import TypedStorage
from ctensor._options import TensorOptions
from ctensor._runtime import lazy_loading as _lazy_loading
from ctensor._runtime.autograd_graph import is_grad_enabled
from ctensor._runtime.generator import Generator
from ctensor._runtime.registry import functions as _functions
from ctensor._shape import Size
from ctensor._spec.dtypes import DTYPES as _DTYPES
from ctensor._type_info import finfo, iinfo
from ctensor.autograd.anomaly_mode import is_anomaly_check_nan_enabled, is_anomaly_enabled, set_anomaly_enabled
from ctensor.autograd.grad_mode import enable_grad, inference_mode, is_inference_mode_enabled, no_grad, set_grad_enabled
from ctensor.cpu import get_num_threads, set_num_threads
from ctensor.cuda import AcceleratorError, OutOfMemoryError

# isort: split
from ctensor._lazy_modules import ATTRIBUTES as _LAZY_ATTRIBUTES  # last, because it binds hooks to operators
from ctensor._lazy_modules import SUBMODULES as _LAZY_SUBMODULES

__version__ = "0.2.0"
newaxis = None

globals().update(_functions)
globals().update(_tensor_types)
globals().update({name: _get_dtype_by_name(spec.name) for spec in _DTYPES for name in (spec.name, *spec.aliases)})

__all__ = sorted(
    {
        *(name for name in globals() if not name.startswith("_")),
        *_LAZY_SUBMODULES,
        *_LAZY_ATTRIBUTES,
        *(name for name in _lazy_loading.FUNCTIONS if not name.startswith("_")),
    }
    - {"compile", "range"}  # a star import must not replace the built-ins
)


def __getattr__(name: str) -> object:
    if name in _LAZY_SUBMODULES:
        return _importlib.import_module(f"ctensor.{name}")
    if name in _LAZY_ATTRIBUTES:
        return globals().setdefault(name, getattr(_importlib.import_module(_LAZY_ATTRIBUTES[name]), name))
    if name in _lazy_loading.FUNCTIONS:
        return globals().setdefault(name, _lazy_loading.load_function(name))
    if name.endswith("Storage") and hasattr(module := _importlib.import_module("ctensor.storage"), name):
        return getattr(module, name)
    raise AttributeError(f"module 'ctensor' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
