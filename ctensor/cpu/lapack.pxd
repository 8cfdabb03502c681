"""Routines of the LAPACK library that NumPy links. They need no GIL, and return whether they succeeded."""

from ctensor._shape cimport Index

cdef enum:
    MAX_SERIAL_SIZE = 25  # for a larger matrix, calls belong between `begin_serial_section` and `end_serial_section`
    MAX_CONCURRENT_SIZE = 96  # for a larger one, a library other than OpenBLAS may start threads of its own

# Limit OpenBLAS to one thread, since its results depend on their number, and its idle threads compete with the pool.
# The limit applies to the whole process, until the last section ends. These need the GIL.
cdef void begin_serial_section() noexcept
cdef void end_serial_section() noexcept

# Find the eigenvalues of a tridiagonal matrix, or the singular values of a bidiagonal one, by divide and conquer. The
# values replace `diagonal`. The vectors are column-major with leading dimension `pitch`, or NULL. `work` is aligned and
# has `get_work_nbytes` bytes.
cdef bint decompose_tridiagonal(bint is_float32, Index size, void* diagonal, void* off_diagonal, void* vectors,
                                Index pitch, char* work) noexcept nogil
cdef bint decompose_bidiagonal(bint is_float32, Index size, bint is_lower, void* diagonal, void* off_diagonal, void* U,
                               Index U_pitch, void* Vt, Index Vt_pitch, char* work) noexcept nogil


cdef inline Index get_work_nbytes(Index size, Index itemsize, bint has_vectors) noexcept nogil:
    return 64 * (size + 1) + (3 * size * has_vectors + 8) * size * itemsize
