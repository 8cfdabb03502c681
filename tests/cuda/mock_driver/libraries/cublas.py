"""cuBLAS's handles and GEMM functions. The constants are those of cublas_api.h and library_types.h."""

import ctypes
import dataclasses
import itertools

import numpy as np
from ml_dtypes import bfloat16

from . import DeviceArray, enqueue, export, get_current_device, has_free_memory, require, synchronize_device

NOT_INITIALIZED, ALLOC_FAILED, INVALID_VALUE, EXECUTION_FAILED, NOT_SUPPORTED = 1, 3, 7, 13, 15
PLAIN, TRANSPOSE, ADJOINT = range(3)
R_32F, R_64F, R_16F, C_32F, C_64F, R_16BF = 0, 1, 2, 4, 5, 14
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
DISALLOW_REDUCED_PRECISION_REDUCTION = 16
HANDLE_BYTES = 1 << 16  # of free memory that the creation of a handle requires
STATUS_NAMES = {
    globals()[name]: ctypes.create_string_buffer(f"CUBLAS_STATUS_{name}".encode())
    for name in ("NOT_INITIALIZED", "ALLOC_FAILED", "INVALID_VALUE", "EXECUTION_FAILED", "NOT_SUPPORTED")
}

DTYPES = {R_32F: "f4", R_64F: "f8", R_16F: "f2", C_32F: "c8", C_64F: "c16", R_16BF: bfloat16}
# The dtype of the sums, alpha and beta, by compute type, operand type and result type. Modes that lose more precision
# are rejected.
SCALE_DTYPES = {
    **{(COMPUTE_32F, type, result): "f4" for type in (R_16F, R_16BF, R_32F) for result in (type, R_32F)},
    (COMPUTE_32F_FAST_TF32, R_32F, R_32F): "f4",
    (COMPUTE_32F, C_32F, C_32F): "c8",
    (COMPUTE_64F, R_64F, R_64F): "f8",
    (COMPUTE_64F, C_64F, C_64F): "c16",
}


@dataclasses.dataclass
class Handle:
    device_index: int
    stream: int = 0
    math_mode: int = 0
    workspace: DeviceArray | None = None


handles = {}
_handle_addresses = itertools.count(0x1000, 16)


def get_handle(address):
    """Return a live handle, whose device must be the current one."""
    require(address in handles, NOT_INITIALIZED)
    require(handles[address].device_index == get_current_device(), EXECUTION_FAILED)
    return handles[address]


def read_host_scalar(address, dtype):
    require(address, INVALID_VALUE)
    assert address % np.dtype(dtype).itemsize == 0, "misaligned scalar: cuComplex.h aligns each type to its size"
    return np.frombuffer(ctypes.string_at(address, np.dtype(dtype).itemsize), dtype)[0]


def describe_matrices(address, dtype, shape, leading_dim, batch_stride, operation=PLAIN, *, is_written=False):
    """Return the array of `shape` (batch, rows, columns) that results from `operation` on column-major matrices."""
    require(operation in (PLAIN, TRANSPOSE, ADJOINT) and min(shape) >= 0, INVALID_VALUE)
    require(leading_dim >= max(1, shape[1] if operation == PLAIN else shape[2]), INVALID_VALUE)
    strides = (1, leading_dim) if operation == PLAIN else (leading_dim, 1)
    array = DeviceArray(address, dtype, shape, (batch_stride, *strides), is_written=is_written)
    require(array.is_valid(), INVALID_VALUE)
    return array


def multiply_matrices(left, right, scale_dtype, compute_type):
    left, right = left.astype(scale_dtype), right.astype(scale_dtype)
    if compute_type == COMPUTE_32F_FAST_TF32:  # the operands keep 10 bits of mantissa
        left, right = (((x.view("u4") + 0x1000) & 0xFFFFE000).view("f4") for x in (left, right))
    return left @ right


@export("cublasGetStatusName")
@export("cublasGetStatusString")
def describe_status(status):
    return ctypes.addressof(STATUS_NAMES[status])


@export("cublasCreate")
def create(handle_pointer):
    # Real cuBLAS silently uses device 0 when no context is current, which is always a bug in the caller.
    require(get_current_device() >= 0 and has_free_memory(HANDLE_BYTES), NOT_INITIALIZED)
    address = ctypes.c_size_t.from_address(handle_pointer).value = next(_handle_addresses)
    handles[address] = Handle(get_current_device())


@export("cublasDestroy")
def destroy(handle):
    get_handle(handle)
    require(synchronize_device(), EXECUTION_FAILED)
    del handles[handle]


@export("cublasSetStream", is_launch=True)
def set_stream(handle, stream):
    get_handle(handle).stream, handles[handle].workspace = stream, None


@export("cublasSetWorkspace", is_launch=True)
def set_workspace(handle, address, nbytes):
    workspace = DeviceArray(address, "u1", [nbytes], is_written=True)
    require(workspace.is_valid(256), INVALID_VALUE)
    get_handle(handle).workspace = workspace


@export("cublasSetMathMode")
def set_math_mode(handle, mode):
    require(mode == DISALLOW_REDUCED_PRECISION_REDUCTION, INVALID_VALUE)
    get_handle(handle).math_mode = mode


# fmt: off
@export("cublasGemmStridedBatchedEx_64", is_launch=True)
def gemm_strided_batched(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, a_stride, b, b_type, ldb,
                         b_stride, beta, c, c_type, ldc, c_stride, batch_count, compute_type, algorithm):
    # fmt: on
    handle = get_handle(handle)
    require(-1 <= algorithm <= 23 or 99 <= algorithm <= 115, INVALID_VALUE)
    require(a_type == b_type and (compute_type, a_type, c_type) in SCALE_DTYPES, NOT_SUPPORTED)
    scale_dtype = SCALE_DTYPES[compute_type, a_type, c_type]
    alpha, beta = read_host_scalar(alpha, scale_dtype), read_host_scalar(beta, scale_dtype)
    a = describe_matrices(a, DTYPES[a_type], (batch_count, m, k), lda, a_stride, a_operation)
    b = describe_matrices(b, DTYPES[b_type], (batch_count, k, n), ldb, b_stride, b_operation)
    c = describe_matrices(c, DTYPES[c_type], (batch_count, m, n), ldc, c_stride, is_written=True)
    if not c.nbytes:
        return
    require(batch_count == 1 or c_stride, INVALID_VALUE)  # overlapping results are undefined
    workspace = handle.workspace
    require(workspace is None or workspace.nbytes >= 16 << 10, ALLOC_FAILED)

    def compute(a, b, c):
        if workspace is not None:
            workspace.check_access()
        a, b = a.conj() if a_operation == ADJOINT else a, b.conj() if b_operation == ADJOINT else b
        product = multiply_matrices(a, b, scale_dtype, compute_type) if alpha else np.zeros(c.shape, scale_dtype)
        product = product if alpha == 1 else alpha * product
        c[...] = product + beta * c.astype(scale_dtype) if beta else product

    require(enqueue(handle.stream, "gemm", compute, a, b, c), EXECUTION_FAILED)


# fmt: off
@export("cublasGemmEx_64", is_launch=True)
def gemm(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc,
         compute_type, algorithm):
    gemm_strided_batched(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                         c, c_type, ldc, 0, 1, compute_type, algorithm)
# fmt: on
