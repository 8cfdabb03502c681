"""The array API standard, 2025.12, over ctensor's tensors. Its functions have the standard's meaning and promotion."""

# ruff: noqa: F401, I001
# fmt: off
from math import e, inf, nan, pi

import ctensor as _ctensor
from ctensor.array_api import fft, linalg
from ctensor.array_api._creation import (
    arange, asarray, empty, empty_like, eye, from_dlpack, full, full_like, linspace, meshgrid, ones, ones_like, tril,
    triu, zeros, zeros_like,
)
from ctensor.array_api._dtypes import __array_namespace_info__, astype, can_cast, finfo, iinfo, isdtype, result_type
from ctensor.array_api._elementwise import (
    add, atan2, bitwise_and, bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, clip, copysign, divide,
    equal, floor_divide, greater, greater_equal, hypot, less, less_equal, logaddexp, logical_and, logical_or,
    logical_xor, maximum, minimum, multiply, nextafter, not_equal, pow, remainder, round, sign, subtract, where,
)
from ctensor.array_api._manipulation import (
    broadcast_arrays, broadcast_shapes, broadcast_to, concat, expand_dims, flip, moveaxis, pad, permute_dims, repeat,
    reshape, roll, squeeze, stack, take, take_along_axis, tile, transpose, unstack,
)
from ctensor.array_api._nan_reductions import (
    nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmedian, nanmin, nanprod, nanquantile, nanstd,
    nanvar,
)
from ctensor.array_api._ordering import (
    argsort, isin, nonzero, searchsorted, sort, unique_all, unique_counts, unique_inverse, unique_values,
)
from ctensor.array_api._reductions import (
    all, any, argmax, argmin, count_nonzero, cumulative_prod, cumulative_sum, diff, max, mean, min, prod, std, sum, var,
)
from ctensor.array_api.linalg import matmul, matrix_transpose, tensordot, vecdot
# fmt: on

__array_api_version__ = "2025.12"
newaxis = None

# These have the standard's semantics in ctensor, so they need no wrapper.
bool, int8, int16, int32, int64 = _ctensor.bool, _ctensor.int8, _ctensor.int16, _ctensor.int32, _ctensor.int64
uint8, uint16, uint32, uint64 = _ctensor.uint8, _ctensor.uint16, _ctensor.uint32, _ctensor.uint64
float16, bfloat16, float32, float64 = _ctensor.float16, _ctensor.bfloat16, _ctensor.float32, _ctensor.float64
complex64, complex128 = _ctensor.complex64, _ctensor.complex128
abs, acos, acosh, asin, asinh = _ctensor.abs, _ctensor.acos, _ctensor.acosh, _ctensor.asin, _ctensor.asinh
atan, atanh, ceil, conj, cos = _ctensor.atan, _ctensor.atanh, _ctensor.ceil, _ctensor.conj_physical, _ctensor.cos
cosh, exp, expm1, floor, imag = _ctensor.cosh, _ctensor.exp, _ctensor.expm1, _ctensor.floor, _ctensor.imag
isfinite, isinf, isnan, log, log1p = _ctensor.isfinite, _ctensor.isinf, _ctensor.isnan, _ctensor.log, _ctensor.log1p
log2, log10, logical_not, negative = _ctensor.log2, _ctensor.log10, _ctensor.logical_not, _ctensor.negative
positive, real, reciprocal, signbit = _ctensor.positive, _ctensor.real, _ctensor.reciprocal, _ctensor.signbit
sin, sinh, sqrt, square, tan = _ctensor.sin, _ctensor.sinh, _ctensor.sqrt, _ctensor.square, _ctensor.tan
tanh, trunc = _ctensor.tanh, _ctensor.trunc
bitwise_invert, einsum = _ctensor.bitwise_not, _ctensor.einsum
cumsum, cumprod = cumulative_sum, cumulative_prod  # xarray uses NumPy's names

__all__ = sorted(name for name in globals() if not name.startswith("_") or name.startswith("__array"))
