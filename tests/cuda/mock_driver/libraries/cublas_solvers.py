"""cuBLAS's triangular solves and batched factorizations. The constants are those of cublas_api.h."""

import ctypes
import functools

import numpy as np

from . import DeviceArray, enqueue, export, factorizations, require
from .cublas import ADJOINT, EXECUTION_FAILED, INVALID_VALUE, PLAIN, TRANSPOSE, get_handle, read_host_scalar

LOWER, UPPER = NON_UNIT, UNIT = LEFT, RIGHT = range(2)
PREFIX_DTYPES = {"S": "f4", "D": "f8", "C": "c8", "Z": "c16"}
MAX_BATCH_SIZE = 65535  # a grid dimension; several batched routines have failed beyond it


def export_each_dtype(pattern, complex_pattern=None, **options):
    """Export a function, whose first parameter is the dtype, under each name that replaces `?` by a type prefix."""

    def decorate(function):
        for prefix, dtype in PREFIX_DTYPES.items():
            name = (complex_pattern if complex_pattern and prefix in "CZ" else pattern).replace("?", prefix)
            export(name, **options)(functools.partial(function, np.dtype(dtype)))
        return function

    return decorate


def describe_array(address, dtype, shape, strides=None, *, is_written=True, status=INVALID_VALUE):
    require(min(shape) >= 0, status)
    array = DeviceArray(address, dtype, shape, strides, is_written=is_written)
    require(array.is_valid(), status)
    return array


class PointerBatch:
    """A device array of the addresses of column-major matrices."""

    def __init__(self, address, batch_size, dtype, shape, leading_dim, *, is_written=True, status=INVALID_VALUE):
        require(min(shape) >= 0 and leading_dim >= max(1, shape[0]) and batch_size <= MAX_BATCH_SIZE, status)
        self.pointers = describe_array(address, "u8", [batch_size], is_written=False, status=status)
        self.layout, self.is_written = (dtype, shape, (1, leading_dim)), is_written

    def access(self):
        arrays = [DeviceArray(int(item), *self.layout, is_written=self.is_written) for item in self.pointers.access()]
        ordered = sorted(arrays, key=lambda array: array.address)
        if self.is_written and any(map(DeviceArray.overlaps, ordered, ordered[1:])):
            raise ValueError("the matrices that a batched routine writes must not overlap")
        if any(array.address % array.dtype.itemsize for array in arrays):
            raise ValueError("the matrices of a batched routine must be aligned to their dtype")
        return [array.access() for array in arrays]


def write_host_status(address):
    require(address and not DeviceArray(address, "i4", [1]).is_valid(), INVALID_VALUE)
    ctypes.c_int.from_address(address).value = 0


def check_trsm_modes(side, fill_mode, operation, diagonal):
    """Return the modes as SciPy's keywords."""
    require({side, fill_mode, diagonal} <= {0, 1} and operation in (PLAIN, TRANSPOSE, ADJOINT), INVALID_VALUE)
    return {"side": side == RIGHT, "lower": fill_mode == LOWER, "trans_a": operation, "diag": diagonal == UNIT}


@export_each_dtype("cublas?trsm", is_launch=True)
def trsm(dtype, handle, side, fill_mode, operation, diagonal, m, n, alpha, a, lda, b, ldb):
    modes, size = check_trsm_modes(side, fill_mode, operation, diagonal), m if side == LEFT else n
    require(lda >= max(1, size) and ldb >= max(1, m), INVALID_VALUE)
    a = describe_array(a, dtype, (size, size), (1, lda), is_written=False)
    b = describe_array(b, dtype, (m, n), (1, ldb))
    require(not a.overlaps(b), INVALID_VALUE)
    compute = functools.partial(factorizations.solve_triangular, alpha=read_host_scalar(alpha, dtype), **modes)
    require(enqueue(get_handle(handle).stream, "trsm", compute, a, b), EXECUTION_FAILED)


@export_each_dtype("cublas?trsmBatched", is_launch=True)
def trsm_batched(dtype, handle, side, fill_mode, operation, diagonal, m, n, alpha, a, lda, b, ldb, batch_size):
    modes, size = check_trsm_modes(side, fill_mode, operation, diagonal), m if side == LEFT else n
    a = PointerBatch(a, batch_size, dtype, (size, size), lda, is_written=False)
    b, alpha = PointerBatch(b, batch_size, dtype, (m, n), ldb), read_host_scalar(alpha, dtype)

    def compute(a, b):
        for triangle, rhs in zip(a, b, strict=True):
            factorizations.solve_triangular(triangle, rhs, alpha, **modes)

    require(enqueue(get_handle(handle).stream, "trsmBatched", compute, a, b), EXECUTION_FAILED)


@export_each_dtype("cublas?getrfBatched", is_launch=True)
def getrf_batched(dtype, handle, n, a, lda, pivots, info, batch_size):
    a, info = PointerBatch(a, batch_size, dtype, (n, n), lda), describe_array(info, "i4", [batch_size])
    pivots = describe_array(pivots, "i4", (batch_size, n)) if pivots else None

    def compute(a, pivots, info):
        info[:] = list(map(factorizations.factor_lu, a, [None] * batch_size if pivots is None else pivots))

    require(enqueue(get_handle(handle).stream, "getrfBatched", compute, a, pivots, info), EXECUTION_FAILED)


@export_each_dtype("cublas?getrsBatched", is_launch=True)
def getrs_batched(dtype, handle, operation, n, rhs_count, a, lda, pivots, b, ldb, host_info, batch_size):
    require(operation in (PLAIN, TRANSPOSE, ADJOINT), INVALID_VALUE)
    a = PointerBatch(a, batch_size, dtype, (n, n), lda, is_written=False)
    pivots = describe_array(pivots, "i4", (batch_size, n), is_written=False)
    b = PointerBatch(b, batch_size, dtype, (n, rhs_count), ldb)
    write_host_status(host_info)

    def compute(*batches):
        for operands in zip(*batches, strict=True):
            factorizations.solve_lu(*operands, operation)

    require(enqueue(get_handle(handle).stream, "getrsBatched", compute, a, pivots, b), EXECUTION_FAILED)


@export_each_dtype("cublas?geqrfBatched", is_launch=True)
def geqrf_batched(dtype, handle, m, n, a, lda, scales, host_info, batch_size):
    length = max(1, min(m, n))
    a, scales = (
        PointerBatch(a, batch_size, dtype, (m, n), lda),
        PointerBatch(scales, batch_size, dtype, (length, 1), length),
    )
    write_host_status(host_info)

    def compute(a, scales):
        for matrix, column in zip(a, scales, strict=True):
            factorizations.factor_qr(matrix, column[:, 0])

    require(enqueue(get_handle(handle).stream, "geqrfBatched", compute, a, scales), EXECUTION_FAILED)
