"""NumPy's reductions that ignore NaN. They are not in the standard, but xarray looks for them in the namespace."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ctensor
from ctensor._core import Tensor
from ctensor.array_api._creation import set_name_and_doc


def _wrap_numpy_function(name: str) -> Callable[..., Tensor]:
    numpy_function = getattr(np, name)

    def wrapper(x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        return ctensor.as_tensor(numpy_function(x, *args, **kwargs), device=x.device)

    return set_name_and_doc(wrapper, name, f"Return `np.{name}` of `x` as a tensor.")


nanargmax = _wrap_numpy_function("nanargmax")
nanargmin = _wrap_numpy_function("nanargmin")
nancumprod = _wrap_numpy_function("nancumprod")
nancumsum = _wrap_numpy_function("nancumsum")
nanmax = _wrap_numpy_function("nanmax")
nanmean = _wrap_numpy_function("nanmean")
nanmedian = _wrap_numpy_function("nanmedian")
nanmin = _wrap_numpy_function("nanmin")
nanprod = _wrap_numpy_function("nanprod")
nanquantile = _wrap_numpy_function("nanquantile")
nanstd = _wrap_numpy_function("nanstd")
nanvar = _wrap_numpy_function("nanvar")
