"""The choice between the two implementations of the numerical routines, which are all that differs by device.

`_cpu_routines` and `_device_routines` define the functions below. They take validated batches of matrices, return new
contiguous tensors, and record no history. `info` is LAPACK's int32 status of each matrix, or None if all are known to
have succeeded. With `check_errors`, a failure raises LinAlgError.

invert(A, check_errors)                                inverse, info; a singular matrix gives NaN
solve(A, B, check_errors)                              X, info, and the factors for `solve_adjoint` or None
solve_adjoint(factors, B)                              X
solve_triangular(A, B, upper, unit, check_errors)      X
factor_cholesky(A, upper, check_errors)                factor, info
factor_lu(A, pivot)                                    packed factors, pivots, info
factor_qr(A)                                           packed reflections, scales
compute_row_order(pivots, row_count)                   the index in A of each row of `L @ U`
compute_det(A), compute_slogdet(A)                     determinant; sign, logarithm
compute_qr(A, mode)                                    Q, R; or only R
compute_svd(A, full_matrices, has_vectors, driver)     U, S, Vh; or only S
compute_eigh(A, upper, has_vectors)                    values, vectors; or only values
compute_eig(A, has_vectors)                            complex values, vectors; or only values

The CPU also has single routines for what other devices, and derivatives, compose from these.
"""

from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import get_dtype_by_name
from ctensor.linalg import _cpu_routines, _device_routines
from ctensor.linalg._matrices import check_matrices

_DTYPES = frozenset(map(get_dtype_by_name, ["float32", "float64", "complex64", "complex128"]))


def get_routines(input: Tensor) -> Any:
    """Return the routines for the device of `input`."""
    return _cpu_routines if input.is_cpu else _device_routines


def select_routines(input: Tensor, square: bool = False) -> Any:
    """Check the shape and the dtype of `input`, and return the routines for its device."""
    check_matrices(input, square)
    if input.dtype not in _DTYPES:
        raise RuntimeError(f"input must have a float32, float64 or complex dtype, but got {input.dtype}")
    return _cpu_routines if input.is_cpu else _device_routines
