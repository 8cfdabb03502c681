"""Dense factorizations and solvers from cuSOLVER, and their batched and triangular forms from cuBLAS.

A routine takes the addresses of its operands, of which the first has the dtype of the call. Matrices are column-major
and have no padding, so the leading dimension is the row count. Symmetric matrices are stored in their lower triangle.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ctensor._dtype import DType
from ctensor.cuda._libraries.loader import CUBLAS, CUSOLVER, Library, allocate_workspace, get_data_type

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_MAX_BATCH_SIZE = 1 << 15  # larger batches overflow a grid dimension or a 32-bit workspace size in some routines
_GEEV_LOCK = threading.Lock()  # concurrent calls of geev fail, even with separate handles


@functools.cache
def _get_blas_enum(type_name: str, member_name: str) -> int:
    return int(getattr(CUBLAS.load(), type_name)[member_name])


def _get_fill_mode(upper: bool = False) -> int:
    return _get_blas_enum("FillMode", "UPPER" if upper else "LOWER")


@functools.cache
def _get_eig_mode(has_vectors: bool) -> int:
    from nvmath.bindings.cusolver import EigMode

    return int(EigMode.VECTOR if has_vectors else EigMode.NOVECTOR)


@functools.cache
def _get_default_params() -> int:
    """Return the options of the 64-bit routines, which are host memory that no call changes."""
    bindings: Any = CUSOLVER.load()
    return bindings.create_params()


class Session:
    """The handle, the dtype and the workspaces for the consecutive library calls of one launch."""

    def __init__(self, library: Library, context: Any, handle: int, dtype: DType, fill_pointers: Callable[..., None]):
        self.library, self.context, self.handle, self.fill_pointers = library, context, handle, fill_pointers
        self.dtype, self.prefix = dtype, _PREFIXES[dtype.name]
        self.data_type, self.real_type = get_data_type(dtype), get_data_type(dtype.to_real())
        self.batch_size = 1  # of the current call
        self.blocks: list[object] = []
        self.workspaces: dict[int, tuple[int, ...]] = {}  # the workspace arguments, by batch size

    def call(self, name: str, *args: object) -> Any:
        """Call the function `name` of the bindings, in which `?` stands for the dtype's prefix."""
        function = getattr(self.library.load(), name.replace("?", self.prefix))
        return self.library.call(self.context, function, self.handle, *args)

    def allocate(self, nbytes: int) -> int:
        block, address = allocate_workspace(self.context, nbytes)
        self.blocks.append(block)
        return address

    @functools.cached_property
    def unused_info(self) -> int:
        """Return the address of a status that only repeats what the call returns or the caller computes."""
        return self.allocate(4)

    def make_pointers(self, address: int, element_count: int) -> int:
        """Return a device array with the address of each item of the batch."""
        pointers = self.allocate(8 * self.batch_size)
        self.fill_pointers(self.context, pointers, address, element_count * self.dtype.itemsize, self.batch_size)
        return pointers

    def get_workspace(self, name: str, *args: object) -> tuple[int, ...]:
        """Return the address and the element count of the workspace of a 32-bit routine."""
        if self.batch_size not in self.workspaces:
            length = self.call(f"{name}_buffer_size", *args)
            self.workspaces[self.batch_size] = self.allocate(length * self.dtype.itemsize), length
        return self.workspaces[self.batch_size]

    def call_64_bit(self, name: str, args: tuple[object, ...], info: int, *batch_size: int) -> None:
        """Call a 64-bit routine, whose `args` are followed by the compute type, two workspaces and `info`."""
        args = _get_default_params(), *args, self.data_type
        if self.batch_size not in self.workspaces:
            device_bytes, host_bytes = self.call(f"{name}_buffer_size", *args, *batch_size)
            self.blocks.append(host_buffer := np.empty(max(host_bytes, 1), np.uint8))
            self.context.keep_alive(host_buffer)  # a captured copy may refer to it
            workspaces = self.allocate(device_bytes), device_bytes, host_buffer.ctypes.data, host_bytes
            self.workspaces[self.batch_size] = workspaces
        self.call(name, *args, *self.workspaces[self.batch_size], info, *batch_size)

    @contextlib.contextmanager
    def create_jacobi_options(self, routine_name: str) -> Iterator[int]:
        """Yield the default options: machine accuracy, 100 sweeps, and sorted values."""
        options = getattr(self.library.load(), f"create_{routine_name}_info")()
        try:
            yield options
        finally:
            getattr(self.library.load(), f"destroy_{routine_name}_info")(options)


class Routine(NamedTuple):
    library: Library
    function: Callable[..., None]
    get_max_batch_size: Callable[[int], int]  # for one call, given the column count `n`


ROUTINES: dict[str, Routine] = {}


def _register_routine(library: Library, get_max_batch_size: Callable[[int], int] | None = None) -> Callable[..., Any]:
    """Register a function `_run_<name>`. It takes one matrix at a time, unless its name ends with `_batched`."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        name = function.__name__.removeprefix("_run_")
        default_size = _MAX_BATCH_SIZE if name.endswith("_batched") else 1
        ROUTINES[name] = Routine(library, function, get_max_batch_size or (lambda n: default_size))
        return function

    return register


def run_routine(
    context: Any,
    name: str,
    dtype: DType,
    batch_size: int,
    batches: list[tuple[int, int]],
    options: dict[str, Any],
    fill_pointers: Callable[..., None],
) -> None:
    """Enqueue the routine `name` on the current stream. `batches` has each operand's address and bytes per item."""
    library, function, get_max_batch_size = ROUTINES[name]
    step = get_max_batch_size(options["n"])
    with library.use_handle(context) as handle:
        session = Session(library, context, handle, dtype, fill_pointers)
        for start in range(0, batch_size, step):
            session.batch_size = min(step, batch_size - start)
            function(session, *[address + start * stride for address, stride in batches], **options)


# ---- LU and linear systems. Without `pivots`, no rows are swapped.


@_register_routine(CUSOLVER)
def _run_getrf(session: Session, A: int, pivots: int, info: int, m: int, n: int) -> None:
    workspace, _ = session.get_workspace("?getrf", m, n, A, m)
    session.call("?getrf", m, n, A, m, workspace, pivots, info)


@_register_routine(CUBLAS)
def _run_getrf_batched(session: Session, A: int, pivots: int, info: int, n: int) -> None:
    session.call("?getrf_batched", n, session.make_pointers(A, n * n), n, pivots, info, session.batch_size)


def _get_operation(session: Session, adjoint: bool) -> int:
    return _get_blas_enum("Operation", "N" if not adjoint else "C" if session.dtype.is_complex else "T")


@_register_routine(CUSOLVER)
def _run_getrs(session: Session, X: int, LU: int, pivots: int, n: int, rhs_count: int, adjoint: bool) -> None:
    session.call("?getrs", _get_operation(session, adjoint), n, rhs_count, LU, n, pivots, X, n, session.unused_info)


@_register_routine(CUBLAS)
def _run_getrs_batched(session: Session, X: int, LU: int, pivots: int, n: int, rhs_count: int, adjoint: bool) -> None:
    factors, solutions = session.make_pointers(LU, n * n), session.make_pointers(X, n * rhs_count)
    host_info = np.zeros(1, np.int32)
    args = _get_operation(session, adjoint), n, rhs_count, factors, n, pivots, solutions, n
    session.call("?getrs_batched", *args, host_info.ctypes.data, session.batch_size)


def _call_trsm(
    session: Session,
    name: str,
    X: int,
    A: int,
    *batch_size: int,
    n: int,
    rhs_count: int,
    upper: bool,
    unitriangular: bool,
    is_column_major: bool,
) -> None:
    """Overwrite the row-major X with `inv(A) @ X`. cuBLAS sees the transposed system, which has A on the right."""
    alpha = np.ones(1, session.dtype.name)
    modes = (
        _get_blas_enum("SideMode", "RIGHT"),
        _get_fill_mode(upper == is_column_major),
        _get_blas_enum("Operation", "T" if is_column_major else "N"),
        _get_blas_enum("DiagType", "UNIT" if unitriangular else "NON_UNIT"),
    )
    session.call(name, *modes, rhs_count, n, alpha.ctypes.data, A, n, X, rhs_count, *batch_size)


@_register_routine(CUBLAS)
def _run_trsm(session: Session, X: int, A: int, **options: Any) -> None:
    _call_trsm(session, "?trsm", X, A, **options)


@_register_routine(CUBLAS)
def _run_trsm_batched(session: Session, X: int, A: int, n: int, rhs_count: int, **options: Any) -> None:
    solutions, triangles = session.make_pointers(X, n * rhs_count), session.make_pointers(A, n * n)
    _call_trsm(session, "?trsm_batched", solutions, triangles, session.batch_size, n=n, rhs_count=rhs_count, **options)


# ---- Symmetric factorizations. The upper triangle is undefined afterwards.


@_register_routine(CUSOLVER)
def _run_potrf(session: Session, A: int, info: int, n: int) -> None:
    session.call_64_bit("xpotrf", (_get_fill_mode(), n, session.data_type, A, n), info)


@_register_routine(CUSOLVER)
def _run_potrf_batched(session: Session, A: int, info: int, n: int) -> None:
    session.call("?potrf_batched", _get_fill_mode(), n, session.make_pointers(A, n * n), n, info, session.batch_size)


@_register_routine(CUSOLVER)
def _run_sytrf(session: Session, A: int, pivots: int, n: int) -> None:
    workspace = session.get_workspace("?sytrf", n, A, n)
    session.call("?sytrf", _get_fill_mode(), n, A, n, pivots, *workspace, session.unused_info)


# ---- QR


@_register_routine(CUSOLVER)
def _run_geqrf(session: Session, A: int, scales: int, m: int, n: int) -> None:
    session.call_64_bit("xgeqrf", (m, n, session.data_type, A, m, session.data_type, scales), session.unused_info)


@_register_routine(CUBLAS)
def _run_geqrf_batched(session: Session, A: int, scales: int, m: int, n: int) -> None:
    host_info = np.zeros(1, np.int32)
    matrices, vectors = session.make_pointers(A, m * n), session.make_pointers(scales, min(m, n))
    session.call("?geqrf_batched", m, n, matrices, m, vectors, host_info.ctypes.data, session.batch_size)


@_register_routine(CUSOLVER)
def _run_orgqr(session: Session, A: int, scales: int, m: int, n: int, k: int) -> None:
    name, args = "?ungqr" if session.dtype.is_complex else "?orgqr", (m, n, k, A, m, scales)
    session.call(name, *args, *session.get_workspace(name, *args), session.unused_info)


# ---- Singular values of matrices with m >= n. `is_full` makes U square.


@_register_routine(CUSOLVER)
def _run_gesvd(
    session: Session, A: int, S: int, U: int, Vh: int, info: int, m: int, n: int, has_vectors: bool, is_full: bool
) -> None:
    job, data_type = ord("N" if not has_vectors else "A" if is_full else "S"), session.data_type
    args = job, job, m, n, data_type, A, m, session.real_type, S, data_type, U, m, data_type, Vh, n
    session.call_64_bit("xgesvd", args, info)


@_register_routine(CUSOLVER)
def _run_gesvdj(
    session: Session, A: int, S: int, U: int, V: int, info: int, m: int, n: int, has_vectors: bool, is_full: bool
) -> None:
    args = _get_eig_mode(has_vectors), int(not is_full), m, n, A, m, S, U, m, V, n
    with session.create_jacobi_options("gesvdj") as options:
        session.call("?gesvdj", *args, *session.get_workspace("?gesvdj", *args, options), info, options)


@_register_routine(CUSOLVER)
def _run_gesvdj_batched(
    session: Session, A: int, S: int, U: int, V: int, info: int, m: int, n: int, has_vectors: bool, is_full: bool
) -> None:
    """U is square whatever `is_full` is."""
    args = _get_eig_mode(has_vectors), m, n, A, m, S, U, m, V, n
    with session.create_jacobi_options("gesvdj") as options:
        workspace = session.get_workspace("?gesvdj_batched", *args, options, session.batch_size)
        session.call("?gesvdj_batched", *args, *workspace, info, options, session.batch_size)


# ---- Eigenvalues. The symmetric routines overwrite A with the vectors.


@_register_routine(CUSOLVER)
def _run_syevd(session: Session, A: int, values: int, info: int, n: int, has_vectors: bool) -> None:
    args = _get_eig_mode(has_vectors), _get_fill_mode(), n, session.data_type, A, n, session.real_type, values
    session.call_64_bit("xsyevd", args, info)


# The workspace can be far larger than the matrices, and all the elements of a call need 32-bit indices.
@_register_routine(CUSOLVER, lambda n: max(1, min(256, (1 << 24) // (n * n))))
def _run_syev_batched(session: Session, A: int, values: int, info: int, n: int, has_vectors: bool) -> None:
    args = _get_eig_mode(has_vectors), _get_fill_mode(), n, session.data_type, A, n, session.real_type, values
    session.call_64_bit("xsyev_batched", args, info, session.batch_size)


@_register_routine(CUSOLVER)
def _run_syevj_batched(session: Session, A: int, values: int, info: int, n: int, has_vectors: bool) -> None:
    name = "?heevj_batched" if session.dtype.is_complex else "?syevj_batched"
    args = _get_eig_mode(has_vectors), _get_fill_mode(), n, A, n, values
    with session.create_jacobi_options("syevj") as options:
        workspace = session.get_workspace(name, *args, options, session.batch_size)
        session.call(name, *args, *workspace, info, options, session.batch_size)


@_register_routine(CUSOLVER)
def _run_geev(session: Session, A: int, values: int, vectors: int, info: int, n: int) -> None:
    """`values` are complex, and `vectors`, which may be null, have the dtype of A."""
    data_type, complex_type = session.data_type, get_data_type(session.dtype.to_complex())
    modes = _get_eig_mode(False), _get_eig_mode(bool(vectors))
    args = *modes, n, data_type, A, n, complex_type, values, data_type, 0, 1, data_type, vectors, n if vectors else 1
    with _GEEV_LOCK:
        session.call_64_bit("xgeev", args, info)
        session.context.get_current_stream().synchronize()  # the host workspace holds a part of the computation
