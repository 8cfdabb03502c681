"""The result types of NumPy's functions, which are those that they have for PyTorch's tensors.

For PyTorch, most functions convert their arguments and return NumPy's types. The others call a method, a ufunc or
`__array_wrap__`, and so either return a tensor or raise. Those are listed here, and return tensors.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ctensor._core import Tensor

# Whether a result is a tensor. A tuple has one flag for each item of the result.
Selection = bool | tuple[bool, ...]


def _get_functions(names: str) -> list[Any]:
    """Return the named functions, except those that the installed NumPy does not have."""
    return [operator.attrgetter(name)(np) for name in names.split() if hasattr(np, name.partition(".")[0])]


# The result is a tensor if the first argument is one.
FOLLOW_FIRST_ARGUMENT = frozenset(
    _get_functions("""
        all any sum prod mean std var max min amax amin ptp argmax argmin cumsum cumprod
        reshape squeeze transpose swapaxes moveaxis rollaxis flip split array_split hsplit vsplit dsplit unstack
        take take_along_axis choose repeat delete insert diagflat trim_zeros
        argsort argpartition searchsorted nonzero argwhere round around real imag isreal isposinf isneginf astype
        linalg.cholesky linalg.inv linalg.pinv linalg.tensorsolve
    """)
    + ([np.fix] if np.lib.NumpyVersion(np.__version__) >= "2.4.0" else [])
)


def _select_histogramdd_results(sample: Any, bins: Any = 10, range: Any = None, *args: Any, **kwargs: Any) -> Selection:
    """Select the bin edges if NumPy computes them from the minimum and maximum of a tensor."""
    has_bin_counts = all(np.ndim(item) == 0 for item in (bins if isinstance(bins, list | tuple) else [bins]))
    return isinstance(sample, Tensor) and sample.ndim == 2 and range is None and has_bin_counts and (False, True)


def _select_linspace_results(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, *args: Any, **kwargs: Any
) -> Selection:
    return (True, False) if retstep else True


# Each selector takes the arguments of its function.
SELECTORS: dict[Any, Callable[..., Selection]] = {
    **dict.fromkeys(
        _get_functions("apply_along_axis block clip logspace linalg.matmul linalg.vecdot"), lambda *args, **kwargs: True
    ),
    np.compress: lambda condition, a, axis=None, out=None: isinstance(a, Tensor),
    np.diff: lambda a, n=1, *args, **kwargs: n == 0 and isinstance(a, Tensor),
    np.ediff1d: lambda ary, to_end=None, to_begin=None: (
        isinstance(ary, Tensor) and not (to_end is None and to_begin is None)
    ),
    np.histogramdd: _select_histogramdd_results,
    np.linspace: _select_linspace_results,
    np.linalg.eig: lambda a: (False, True),
    np.linalg.eigh: lambda a, UPLO="L": (False, True),
    np.linalg.lstsq: lambda a, b, rcond=None: isinstance(b, Tensor) and (True, True, False, False),
    np.linalg.qr: lambda a, mode="reduced": (True, False) if mode == "raw" else True,
    np.linalg.solve: lambda a, b: isinstance(b, Tensor),
    np.linalg.svd: lambda a, full_matrices=True, compute_uv=True, hermitian=False: (
        (True, False, True) if compute_uv else False
    ),
}

# The following tables apply when a kernel computes a result that is returned as an ndarray or a NumPy scalar.

# The functions whose 0-d result stays an array. Any other function returns a scalar.
RETURN_ZERO_DIM_ARRAYS = frozenset(
    _get_functions("where copy empty_like zeros_like ones_like full_like tile roll tensordot")
)
# The functions that always run in NumPy, because they return a read-only view or, before NumPy 2.3, a Python int.
SKIP_KERNELS = frozenset([np.broadcast_to, np.diagonal, *[np.count_nonzero] * (type(np.count_nonzero(0)) is int)])
