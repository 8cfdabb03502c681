"""cuSOLVER's dense routines. The constants are those of cusolver_common.h, cublas_api.h and library_types.h."""

import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from cuda import pathfinder

from . import enqueue, export, factorizations, get_current_device, has_free_memory, require, synchronize_stream

pathfinder.load_nvidia_dynamic_lib("cublas")  # as the real library does; the next imports export its functions

from . import cublas, cublas_solvers  # noqa: E402
from .cublas_solvers import LOWER, UPPER, PointerBatch, export_each_dtype  # noqa: E402

NOT_INITIALIZED, ALLOC_FAILED, INVALID_VALUE, EXECUTION_FAILED, NOT_SUPPORTED = 1, 2, 3, 6, 9
NO_VECTOR, VECTOR = range(2)
MAX_JACOBI_SIZE = 32
MAX_SYEV_BATCH_SIZE = 1 << 14  # cusolverDnXsyevBatched is reported to reject about 32,000 matrices
INT32_MAX = 2**31 - 1
REAL_TYPES = {
    **dict.fromkeys([cublas.R_32F, cublas.C_32F], cublas.R_32F),
    **dict.fromkeys([cublas.R_64F, cublas.C_64F], cublas.R_64F),
}

handles = {}
option_kinds = {}  # by address: "Params", "GesvdjInfo" or "SyevjInfo"
_addresses = itertools.count(0x1000, 16)
describe_array = functools.partial(cublas_solvers.describe_array, status=INVALID_VALUE)


class Job(NamedTuple):
    """A checked call. `compute` takes one item of each array, and returns its `info`."""

    compute: Callable
    arrays: list  # each has a leading batch dimension, or is None
    dtype: np.dtype
    workspace_length: int  # in elements
    is_blocking: bool = False  # the real routine waits for the stream


def get_handle(address):
    require(address in handles, NOT_INITIALIZED)
    require(handles[address].device_index == get_current_device(), EXECUTION_FAILED)
    return handles[address]


@export("cusolverDnCreate")
def create(handle_pointer):
    require(get_current_device() >= 0, NOT_INITIALIZED)
    require(has_free_memory(cublas.HANDLE_BYTES), ALLOC_FAILED)
    address = ctypes.c_size_t.from_address(handle_pointer).value = next(_addresses)
    handles[address] = cublas.Handle(get_current_device())


@export("cusolverDnDestroy")
def destroy(handle):
    get_handle(handle)
    del handles[handle]


@export("cusolverDnSetStream")
def set_stream(handle, stream):
    get_handle(handle).stream = stream


def check_options(kind, address):
    require(option_kinds.get(address) == kind, INVALID_VALUE)


def create_options(kind, pointer):
    address = ctypes.c_size_t.from_address(pointer).value = next(_addresses)
    option_kinds[address] = kind


def destroy_options(kind, address):
    check_options(kind, address)
    del option_kinds[address]


for kind in ("Params", "GesvdjInfo", "SyevjInfo"):
    export(f"cusolverDnCreate{kind}")(functools.partial(create_options, kind))
    export(f"cusolverDnDestroy{kind}")(functools.partial(destroy_options, kind))


def describe_matrices(address, dtype, row_count, column_count, leading_dim, batch_size=1, **options):
    require(leading_dim >= max(1, row_count) and batch_size >= 1, INVALID_VALUE)
    strides = leading_dim * column_count, 1, leading_dim
    return describe_array(address, dtype, (batch_size, row_count, column_count), strides, **options)


def is_upper(fill_mode):
    require(fill_mode in (LOWER, UPPER), INVALID_VALUE)
    return fill_mode == UPPER


def has_vectors(eig_mode):
    require(eig_mode in (NO_VECTOR, VECTOR), INVALID_VALUE)
    return eig_mode == VECTOR


def get_dtype(data_type, *other_types):
    """Return the dtype of `data_type`, which `other_types` must equal."""
    require(data_type in REAL_TYPES and all(other == data_type for other in other_types), NOT_SUPPORTED)
    return np.dtype(cublas.DTYPES[data_type])


def run_job(handle, name, job, info, workspace=0, workspace_bytes=0):
    stream, batch_size = get_handle(handle).stream, job.arrays[0].shape[0]
    require(workspace_bytes >= job.workspace_length * job.dtype.itemsize, INVALID_VALUE)
    workspace = describe_array(workspace, "u1", [workspace_bytes])
    require(workspace.is_valid(256), INVALID_VALUE)
    arrays = [workspace, describe_array(info, "i4", [batch_size]), *job.arrays]
    for first, second in itertools.combinations(filter(None, arrays), 2):
        require(not (first.overlaps(second) and (first.is_written or second.is_written)), INVALID_VALUE)

    def compute(workspace, info, *batches):
        workspace[:] = 0xFF
        for index in range(batch_size):
            info[index] = job.compute(*[None if batch is None else batch[index] for batch in batches]) or 0

    require(enqueue(stream, name, compute, *arrays), EXECUTION_FAILED)
    require(not job.is_blocking or synchronize_stream(stream), EXECUTION_FAILED)


def report_length(handle, length, pointer):
    get_handle(handle)
    require(pointer and length <= INT32_MAX, INVALID_VALUE)
    ctypes.c_int.from_address(pointer).value = length


def export_32_bit(pattern, complex_pattern=None, trailing_count=0):
    """Export a routine with the parameters (handle, ..., work, lwork, info, ...), and its workspace query.

    The decorated function takes the dtype and the other parameters, and returns a Job.
    """

    def decorate(prepare):
        def query(dtype, handle, *args):
            index = len(args) - trailing_count - 1
            report_length(handle, prepare(dtype, *args[:index], *args[index + 1 :]).workspace_length, args[index])

        def run(dtype, handle, *args):
            index = len(args) - trailing_count - 3
            workspace, length, info = args[index : index + 3]
            job = prepare(dtype, *args[:index], *args[index + 3 :])
            run_job(handle, prepare.__name__, job, info, workspace, length * dtype.itemsize)

        export_each_dtype(f"{pattern}_bufferSize", complex_pattern and f"{complex_pattern}_bufferSize")(query)
        export_each_dtype(pattern, complex_pattern, is_launch=True)(run)
        return prepare

    return decorate


def export_64_bit(name, trailing_count=0):
    """Export a routine with the parameters (handle, params, ..., both workspaces, info, ...), and its query."""
    host_bytes = 96

    def decorate(prepare):
        @export(f"{name}_bufferSize")
        def query(handle, params, *args):
            get_handle(handle)
            check_options("Params", params)
            index = len(args) - trailing_count - 2
            job = prepare(*args[:index], *args[index + 2 :])
            ctypes.c_size_t.from_address(args[index]).value = job.workspace_length * job.dtype.itemsize
            ctypes.c_size_t.from_address(args[index + 1]).value = host_bytes

        @export(name, is_launch=True)
        def run(handle, params, *args):
            check_options("Params", params)
            index = len(args) - trailing_count - 5
            workspace, workspace_bytes, host_workspace, given_host_bytes, info = args[index : index + 5]
            require(host_workspace and given_host_bytes >= host_bytes, INVALID_VALUE)
            ctypes.memset(host_workspace, 0xFF, host_bytes)
            run_job(handle, name, prepare(*args[:index], *args[index + 5 :]), info, workspace, workspace_bytes)

        return prepare

    return decorate


# ---- LU, Cholesky, LDL and QR


@export_each_dtype("cusolverDn?getrf_bufferSize")
def query_getrf(dtype, handle, m, n, a, lda, length_pointer):
    describe_matrices(a, dtype, m, n, lda)
    report_length(handle, m * n + 7, length_pointer)


@export_each_dtype("cusolverDn?getrf", is_launch=True)
def getrf(dtype, handle, m, n, a, lda, workspace, pivots, info):
    arrays = [describe_matrices(a, dtype, m, n, lda), describe_array(pivots, "i4", (1, min(m, n))) if pivots else None]
    job = Job(factorizations.factor_lu, arrays, dtype, m * n + 7)
    run_job(handle, "getrf", job, info, workspace, job.workspace_length * dtype.itemsize)


@export_each_dtype("cusolverDn?getrs", is_launch=True)
def getrs(dtype, handle, operation, n, rhs_count, a, lda, pivots, b, ldb, info):
    require(operation in (cublas.PLAIN, cublas.TRANSPOSE, cublas.ADJOINT), INVALID_VALUE)
    arrays = [
        describe_matrices(a, dtype, n, n, lda, is_written=False),
        describe_array(pivots, "i4", (1, n), is_written=False),
        describe_matrices(b, dtype, n, rhs_count, ldb),
    ]
    run_job(
        handle, "getrs", Job(functools.partial(factorizations.solve_lu, operation=operation), arrays, dtype, 0), info
    )


@export_64_bit("cusolverDnXpotrf")
def potrf(fill_mode, n, a_type, a, lda, compute_type):
    dtype = get_dtype(a_type, compute_type)
    compute = functools.partial(
        factorizations.factor_cholesky, upper=is_upper(fill_mode), destroys_other_triangle=False
    )
    return Job(compute, [describe_matrices(a, dtype, n, n, lda)], dtype, n + 100)


@export_each_dtype("cusolverDn?potrfBatched", is_launch=True)
def potrf_batched(dtype, handle, fill_mode, n, a, lda, info, batch_size):
    require(batch_size >= 1, INVALID_VALUE)
    upper, a = is_upper(fill_mode), PointerBatch(a, batch_size, dtype, (n, n), lda, status=INVALID_VALUE)

    def compute(a, info):
        info[:] = [factorizations.factor_cholesky(matrix, upper, True) for matrix in a]

    info = describe_array(info, "i4", [batch_size])
    require(enqueue(get_handle(handle).stream, "potrfBatched", compute, a, info), EXECUTION_FAILED)


@export_each_dtype("cusolverDn?sytrf_bufferSize")
def query_sytrf(dtype, handle, n, a, lda, length_pointer):
    describe_matrices(a, dtype, n, n, lda)
    report_length(handle, 64 * n, length_pointer)


@export_each_dtype("cusolverDn?sytrf", is_launch=True)
def sytrf(dtype, handle, fill_mode, n, a, lda, pivots, workspace, length, info):
    arrays = [describe_matrices(a, dtype, n, n, lda), describe_array(pivots, "i4", (1, n))]
    job = Job(functools.partial(factorizations.factor_symmetric, upper=is_upper(fill_mode)), arrays, dtype, 64 * n)
    run_job(handle, "sytrf", job, info, workspace, length * dtype.itemsize)


@export_64_bit("cusolverDnXgeqrf")
def geqrf(m, n, a_type, a, lda, scale_type, scales, compute_type):
    dtype = get_dtype(a_type, scale_type, compute_type)
    arrays = [describe_matrices(a, dtype, m, n, lda), describe_array(scales, dtype, (1, min(m, n)))]
    return Job(factorizations.factor_qr, arrays, dtype, 32 * (m + n))


@export_32_bit("cusolverDn?orgqr", "cusolverDn?ungqr")
def orgqr(dtype, m, n, k, a, lda, scales):
    require(m >= n >= k >= 0, INVALID_VALUE)
    arrays = [describe_matrices(a, dtype, m, n, lda), describe_array(scales, dtype, (1, k), is_written=False)]
    return Job(factorizations.form_q, arrays, dtype, 32 * (m + n))


# ---- Singular values


@export_64_bit("cusolverDnXgesvd")
def gesvd(u_job, v_job, m, n, a_type, a, lda, s_type, s, u_type, u, ldu, v_type, v, ldv, compute_type):
    dtype, u_job, v_job = get_dtype(a_type, u_type, v_type, compute_type), chr(u_job & 255), chr(v_job & 255)
    require(m >= n and {u_job, v_job} <= set("ASN") and min(ldu, ldv) >= 1, INVALID_VALUE)
    arrays = [
        describe_matrices(a, dtype, m, n, lda),
        describe_array(s, get_dtype(REAL_TYPES[a_type], s_type), (1, n)),
        None if u_job == "N" else describe_matrices(u, dtype, m, m if u_job == "A" else n, ldu),
        None if v_job == "N" else describe_matrices(v, dtype, n, n, ldv),
    ]
    compute = functools.partial(factorizations.decompose_singular, method="qr", has_vectors=True)
    return Job(compute, arrays, dtype, 2 * m * n + 50, True)


@export_32_bit("cusolverDn?gesvdj", trailing_count=1)
def gesvdj(dtype, eig_mode, is_economical, m, n, a, lda, s, u, ldu, v, ldv, options, batch_size=1):
    """U and V must be valid even without vectors."""
    check_options("GesvdjInfo", options)
    require(is_economical in (0, 1), INVALID_VALUE)
    arrays = [
        describe_matrices(a, dtype, m, n, lda, batch_size),
        describe_array(s, dtype.char.lower(), (batch_size, min(m, n))),
        describe_matrices(u, dtype, m, min(m, n) if is_economical else m, ldu, batch_size),
        describe_matrices(v, dtype, n, min(m, n) if is_economical else n, ldv, batch_size),
    ]
    compute = functools.partial(factorizations.decompose_singular, method="jacobi", has_vectors=has_vectors(eig_mode))
    return Job(compute, arrays, dtype, batch_size * (m * n + 50), True)


@export_32_bit("cusolverDn?gesvdjBatched", trailing_count=2)
def gesvdj_batched(dtype, eig_mode, m, n, *args):
    require(max(m, n) <= MAX_JACOBI_SIZE and args[-1] <= cublas_solvers.MAX_BATCH_SIZE, INVALID_VALUE)
    return gesvdj(dtype, eig_mode, 0, m, n, *args)._replace(is_blocking=False)


# ---- Eigenvalues


def prepare_hermitian(method, dtype, eig_mode, fill_mode, n, a, lda, values, batch_size):
    arrays = [
        describe_matrices(a, dtype, n, n, lda, batch_size),
        describe_array(values, dtype.char.lower(), (batch_size, n)),
    ]
    options = {"method": method, "upper": is_upper(fill_mode), "has_vectors": has_vectors(eig_mode)}
    return Job(
        functools.partial(factorizations.decompose_hermitian, **options), arrays, dtype, batch_size * (n * n + 50)
    )


@export_64_bit("cusolverDnXsyevd")
def syevd(eig_mode, fill_mode, n, a_type, a, lda, value_type, values, compute_type, batch_size=1):
    dtype = get_dtype(a_type, compute_type)
    get_dtype(REAL_TYPES[a_type], value_type)
    return prepare_hermitian("qr", dtype, eig_mode, fill_mode, n, a, lda, values, batch_size)._replace(is_blocking=True)


@export_64_bit("cusolverDnXsyevBatched", trailing_count=1)
def syev_batched(eig_mode, fill_mode, n, a_type, a, lda, value_type, values, compute_type, batch_size):
    require(n * lda * batch_size <= INT32_MAX and batch_size <= MAX_SYEV_BATCH_SIZE, INVALID_VALUE)
    return syevd(eig_mode, fill_mode, n, a_type, a, lda, value_type, values, compute_type, batch_size)


@export_32_bit("cusolverDn?syevjBatched", "cusolverDn?heevjBatched", trailing_count=2)
def syevj_batched(dtype, eig_mode, fill_mode, n, a, lda, values, options, batch_size):
    check_options("SyevjInfo", options)
    require(n <= MAX_JACOBI_SIZE and batch_size <= cublas_solvers.MAX_BATCH_SIZE, INVALID_VALUE)
    return prepare_hermitian("jacobi", dtype, eig_mode, fill_mode, n, a, lda, values, batch_size)


@export_64_bit("cusolverDnXgeev")
def geev(left_mode, right_mode, n, a_type, a, lda, w_type, w, vl_type, vl, ldvl, vr_type, vr, ldvr, compute_type):
    """Eigenvalues in two real arrays, which the library also offers, are not implemented."""
    dtype = get_dtype(a_type, vl_type, vr_type, compute_type)
    require(not has_vectors(left_mode) and min(ldvl, ldvr) >= 1, INVALID_VALUE)
    require(get_dtype(w_type) == np.result_type(dtype, "c8"), NOT_SUPPORTED)
    arrays = [
        describe_matrices(a, dtype, n, n, lda),
        describe_array(w, get_dtype(w_type), (1, n)),
        describe_matrices(vr, dtype, n, n, ldvr) if has_vectors(right_mode) else None,
    ]
    return Job(factorizations.decompose_general, arrays, dtype, 2 * n * n + 50, True)
