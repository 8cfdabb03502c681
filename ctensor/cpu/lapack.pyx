"""Call the LAPACK library that NumPy links, in all four precisions, although NumPy itself uses only two.

Every integer is passed in 64 bits, of which a library with 32-bit integers reads and writes the lower half. The
trailing arguments of a call are the lengths of its Fortran strings.
"""

from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t
from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym

from ctensor._backend cimport Backend, OperandInfo, register_kernel
from ctensor._dtype cimport COMPLEX64, COMPLEX128, DTYPE_COUNT, FLOAT32, FLOAT64, itemsizes
from ctensor._kernels.matrix_routines cimport (
    DECOMPOSE_GENERAL, FAILED, INFO, INPUT, INVALID_PIVOT, NOT_FINITE, OUT_OF_MEMORY, PIVOTS, RESULT, RIGHT_SIDE,
    SOLVE_LDL, SUCCEEDED, VALUES, RoutineParams, RoutineStatus, report_status,
)
from ctensor._shape cimport round_up
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.scratch cimport ScratchBuffer
from ctensor.cpu.thread_pool cimport parallel_for
from ctensor.cpu.tiling cimport copy_tile, make_tile

import os

from numpy.linalg import _umath_linalg

ctypedef const char* Option
ctypedef int64_t* Integer
ctypedef void* Array
ctypedef void (*Sterf)(Integer, Array, Array, Integer) noexcept nogil
ctypedef void (*Stedc)(Option, Integer, Array, Array, Array, Integer, Array, Integer, Array, Integer, Integer,
                       size_t) noexcept nogil
ctypedef void (*Bdsdc)(Option, Option, Integer, Array, Array, Array, Integer, Array, Integer, Array, Array, Array,
                       Array, Integer, size_t, size_t) noexcept nogil
ctypedef void (*RealGeev)(Option, Option, Integer, Array, Integer, Array, Array, Array, Integer, Array, Integer, Array,
                          Integer, Integer, size_t, size_t) noexcept nogil
ctypedef void (*ComplexGeev)(Option, Option, Integer, Array, Integer, Array, Array, Integer, Array, Integer, Array,
                             Integer, Array, Integer, size_t, size_t) noexcept nogil
ctypedef void (*Sytrf)(Option, Integer, Array, Integer, Array, Array, Integer, Integer, size_t) noexcept nogil
ctypedef void (*Sytrs)(Option, Integer, Integer, Array, Integer, Array, Array, Integer, Integer, size_t) noexcept nogil
ctypedef int (*GetThreadCount)() noexcept nogil
ctypedef void (*SetThreadCount)(int) noexcept nogil

ctypedef fused Real:
    float
    double

cdef enum:
    WORK_COLUMNS = 160  # enough for the blocked algorithms of geev and sytrf
    MIN_WORK_SIZE = 8192

cdef struct Routines:
    void* sterf
    void* stedc
    void* bdsdc
    void* geev
    void* sytrf
    void* hetrf
    void* sytrs
    void* hetrs

cdef struct BatchTask:
    RoutineParams* params
    const OperandInfo* operands

cdef Routines routines[DTYPE_COUNT]
cdef bint has_wide_integers = _umath_linalg._ilp64
cdef void* library = dlopen(os.fsencode(_umath_linalg.__file__), RTLD_LAZY)  # a lookup includes its dependencies


cdef void* find_symbol(str name) except? NULL:
    """Return a function's address under the names of NumPy's wheels or of a system's library, or NULL."""
    cdef void* address
    for prefix in ("scipy_", ""):
        for suffix in ("64_", "") if has_wide_integers else ("",):
            if address := dlsym(library, f"{prefix}{name}{suffix}".encode()):
                return address
    return NULL


cdef void* find_routine(str name) except NULL:
    cdef void* address = find_symbol(f"{name}_")
    if address == NULL:
        raise ImportError(f"NumPy must be linked to a LAPACK library, as its wheels are, but {name} was not found")
    return address


cdef GetThreadCount get_thread_count = <GetThreadCount>find_symbol("openblas_get_num_threads")
cdef SetThreadCount set_thread_count = <SetThreadCount>find_symbol("openblas_set_num_threads")
cdef int section_count = 0, saved_thread_count = 1


cdef void begin_serial_section() noexcept:
    global section_count, saved_thread_count
    section_count += 1
    if get_thread_count and get_thread_count() > 1:
        saved_thread_count = get_thread_count()
        set_thread_count(1)


cdef void end_serial_section() noexcept:
    global section_count, saved_thread_count
    section_count -= 1
    if section_count == 0 and saved_thread_count > 1:
        set_thread_count(saved_thread_count)
        saved_thread_count = 1


cdef int load_routines(Routines* table, str prefix) except -1:
    table.geev, table.sytrf = find_routine(f"{prefix}geev"), find_routine(f"{prefix}sytrf")
    table.hetrf = table.sytrf if prefix in "sd" else find_routine(f"{prefix}hetrf")
    table.sytrs = find_routine(f"{prefix}sytrs")
    table.hetrs = table.sytrs if prefix in "sd" else find_routine(f"{prefix}hetrs")
    if prefix in "sd":
        table.sterf, table.stedc = find_routine(f"{prefix}sterf"), find_routine(f"{prefix}stedc")
        table.bdsdc = find_routine(f"{prefix}bdsdc")
    return 0


cdef bint decompose_tridiagonal(bint is_float32, Index size, void* diagonal, void* off_diagonal, void* vectors,
                                Index pitch, char* work) noexcept nogil:
    cdef const Routines* table = &routines[FLOAT32 if is_float32 else FLOAT64]
    cdef int64_t n = size, leading_dimension = pitch, work_size = n * (n + 4) + 1, integer_count = 5 * n + 3, info = 0
    if vectors == NULL:
        (<Sterf>table.sterf)(&n, diagonal, off_diagonal, &info)
    else:
        (<Stedc>table.stedc)("I", &n, diagonal, off_diagonal, vectors, &leading_dimension, work + 64 * (n + 1),
                             &work_size, work, &integer_count, &info, 1)
    return info == 0


cdef bint decompose_bidiagonal(bint is_float32, Index size, bint is_lower, void* diagonal, void* off_diagonal, void* U,
                               Index U_pitch, void* Vt, Index Vt_pitch, char* work) noexcept nogil:
    cdef int64_t n = size, U_dimension = max(U_pitch, 1), Vt_dimension = max(Vt_pitch, 1), info = 0
    (<Bdsdc>routines[FLOAT32 if is_float32 else FLOAT64].bdsdc)(
        <Option>"L" if is_lower else <Option>"U", <Option>"I" if U else <Option>"N", &n, diagonal, off_diagonal, U,
        &U_dimension, Vt, &Vt_dimension, NULL, NULL, work + 64 * (n + 1), work, &info, 1, 1)
    return info == 0


cdef inline char* get_item(const BatchTask* task, int operand, Index index) noexcept nogil:
    return task.operands[operand].data + index * task.operands[operand].strides[0]


cdef void copy_matrix(const BatchTask* task, int operand, Index index, char* buffer) noexcept nogil:
    """Copy an input's matrix to the column-major `buffer`, or one of RESULT from it."""
    cdef const OperandInfo* info = &task.operands[operand]
    cdef Index size = task.params.n, itemsize = itemsizes[info.dtype_id]
    cdef Index column_count = task.params.k if operand != INPUT and task.params.routine == SOLVE_LDL else size
    cdef char* data = get_item(task, operand, index)
    if operand == RESULT:
        copy_tile(make_tile(data, info.dtype_id, info.strides[2], info.strides[1]),
                  make_tile(buffer, info.dtype_id, size * itemsize, itemsize), column_count, size)
    else:
        copy_tile(make_tile(buffer, info.dtype_id, itemsize, size * itemsize),
                  make_tile(data, info.dtype_id, info.strides[1], info.strides[2]), size, column_count)


cdef void unpack_conjugate_pairs(const BatchTask* task, Index index, const Real* parts,
                                 const Real* vectors) noexcept nogil:
    """Store complex results. A conjugate pair's columns are the real and the imaginary part of its first vector."""
    cdef Index i, j, size = task.params.n
    cdef Real* values = <Real*>get_item(task, VALUES, index)
    cdef Real* result = <Real*>get_item(task, RESULT, index) if task.operands[RESULT].data else NULL
    cdef const Real* column
    cdef Real imag
    for j in range(size):
        imag = parts[size + j]
        values[2 * j], values[2 * j + 1], column = parts[j], imag, vectors + (j - (imag < 0)) * size
        for i in range(size if result else 0):
            result[2 * (i * size + j)] = column[i]
            result[2 * (i * size + j) + 1] = column[size + i] if imag > 0 else -column[size + i] if imag < 0 else 0


cdef RoutineStatus run_geev(const BatchTask* task, Index index, Real* matrix, int64_t work_size) noexcept nogil:
    cdef int dtype_id = task.operands[INPUT].dtype_id, part_count = 1 + (dtype_id >= COMPLEX64)
    cdef int64_t i, n = task.params.n, info = 0
    cdef Real* vectors = matrix + n * n * part_count
    cdef Real* parts = vectors + n * n * part_count
    cdef Option job = <Option>"V" if task.operands[RESULT].data else <Option>"N"
    for i in range(n * n * part_count):
        if not isfinite(matrix[i]):
            return NOT_FINITE
    if part_count == 1:
        (<RealGeev>routines[dtype_id].geev)("N", job, &n, matrix, &n, parts, parts + n, vectors, &n, vectors, &n,
                                            parts + 2 * n, &work_size, &info, 1, 1)
        if not info:
            unpack_conjugate_pairs(task, index, parts, vectors)
    else:
        (<ComplexGeev>routines[dtype_id].geev)("N", job, &n, matrix, &n, get_item(task, VALUES, index), vectors, &n,
                                               vectors, &n, parts + 2 * n, &work_size, parts, &info, 1, 1)
        if task.operands[RESULT].data:
            copy_matrix(task, RESULT, index, <char*>vectors)
    return FAILED if info else SUCCEEDED


cdef RoutineStatus run_sytrf(const BatchTask* task, Index index, Real* matrix, int64_t work_size) noexcept nogil:
    cdef int dtype_id = task.operands[INPUT].dtype_id, part_count = 1 + (dtype_id >= COMPLEX64)
    cdef int64_t i, j, n = task.params.n, info = 0
    cdef Real* pivots = matrix + 2 * n * n * part_count
    cdef int32_t* result_pivots = <int32_t*>get_item(task, PIVOTS, index)
    (<Sytrf>(routines[dtype_id].hetrf if task.params.is_hermitian else routines[dtype_id].sytrf))(
        "L", &n, matrix, &n, pivots, pivots + 2 * n, &work_size, &info, 1)
    for j in reversed(range(n)):
        result_pivots[j] = (<int64_t*>pivots)[j] if has_wide_integers else (<int32_t*>pivots)[j]
        for i in range(j * part_count):
            matrix[j * n * part_count + i] = 0
        i = j * (n + 1) * part_count  # the blocked algorithm does not report NaN
        if result_pivots[j] > 0 and matrix[i] != matrix[i] and not 0 < info <= j:
            info = j + 1
    copy_matrix(task, RESULT, index, <char*>matrix)
    (<int32_t*>get_item(task, INFO, index))[0] = info
    return FAILED if info else SUCCEEDED


cdef RoutineStatus run_sytrs(const BatchTask* task, Index index, char* matrix) noexcept nogil:
    cdef int dtype_id = task.operands[INPUT].dtype_id
    cdef int64_t j, pivot, n = task.params.n, k = task.params.k, info = 0
    cdef char* pivots = matrix + round_up(n * n * itemsizes[dtype_id], 16)
    cdef char* solution = pivots + 16 * n
    cdef bint is_block_open = False  # negative pivots come in pairs
    for j in range(n):
        pivot = (<int64_t*>(get_item(task, PIVOTS, index) + j * task.operands[PIVOTS].strides[2]))[0]
        if pivot == 0 or not -n <= pivot <= n or (is_block_open and pivot > 0):
            return INVALID_PIVOT
        is_block_open ^= pivot < 0
        if has_wide_integers:
            (<int64_t*>pivots)[j] = pivot
        else:
            (<int32_t*>pivots)[j] = pivot
    if is_block_open:
        return INVALID_PIVOT
    copy_matrix(task, RIGHT_SIDE, index, solution)
    (<Sytrs>(routines[dtype_id].hetrs if task.params.is_hermitian else routines[dtype_id].sytrs))(
        "L", &n, &k, matrix, &n, pivots, solution, &n, &info, 1)
    copy_matrix(task, RESULT, index, solution)
    return SUCCEEDED


cdef void run_matrices(void* context, Index begin, Index end) noexcept nogil:
    cdef BatchTask* task = <BatchTask*>context
    cdef int dtype_id = task.operands[INPUT].dtype_id
    cdef bint is_geev = task.params.routine == DECOMPOSE_GENERAL
    cdef Index index, size = task.params.n, work_size = size * WORK_COLUMNS + MIN_WORK_SIZE
    cdef RoutineStatus status
    cdef ScratchBuffer scratch
    if not scratch.reserve((size * (2 * size + 2 + task.params.k) + work_size) * itemsizes[dtype_id]):
        report_status(task.params, OUT_OF_MEMORY)
        return
    for index in range(begin, end):
        copy_matrix(task, INPUT, index, scratch.data)
        if task.params.routine == SOLVE_LDL:
            status = run_sytrs(task, index, scratch.data)
        elif dtype_id == FLOAT32 or dtype_id == COMPLEX64:
            status = (run_geev(task, index, <float*>scratch.data, work_size) if is_geev
                      else run_sytrf(task, index, <float*>scratch.data, work_size))
        else:
            status = (run_geev(task, index, <double*>scratch.data, work_size) if is_geev
                      else run_sytrf(task, index, <double*>scratch.data, work_size))
        report_status(task.params, status)


cdef void run_batch(void* context, Index begin, Index end) noexcept nogil:
    run_matrices(context, 0, (<BatchTask*>context).params.batch_size)


cdef int launch_routine(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef BatchTask task = BatchTask(<RoutineParams*>parameters, operands)
    cdef Index size = min(task.params.n, 1024)
    cdef Index cost = size * size * (size + task.params.k + 100)
    if task.params.routine == DECOMPOSE_GENERAL:
        cost *= 20
    cdef bint needs_section = max(size, task.params.k) > MAX_SERIAL_SIZE
    if needs_section:
        begin_serial_section()
    if max(size, task.params.k) <= MAX_CONCURRENT_SIZE:
        parallel_for(run_matrices, &task, task.params.batch_size, cost)
    else:
        parallel_for(run_batch, &task, 1, cost)
    if needs_section:
        end_serial_section()
    return 0


load_routines(&routines[<int>FLOAT32], "s")
load_routines(&routines[<int>FLOAT64], "d")
load_routines(&routines[<int>COMPLEX64], "c")
load_routines(&routines[<int>COMPLEX128], "z")
register_kernel("lapack.run_routine", DEVICE_CPU, launch_routine)
