"""The dense matrix routines of the CPU, which the kernel matrix.run_routine runs.

Every operand is a batch of matrices, whose first three strides are those of the batch, a row and a column. A vector is
one row. A routine takes the operands that are listed for it, and skips an output that is absent.

matrix.compute_row_order(order, pivots) has contiguous operands. It applies `n` swaps to the indices of `m` rows.
"""

from ctensor._shape cimport Index

cdef enum:  # the indices of the operands
    INPUT  # [m, n]
    RIGHT_SIDE  # [m, k]
    RESULT
    SECOND_RESULT
    VALUES  # a vector
    PIVOTS  # a vector of 1-based int32 row swaps
    INFO  # LAPACK's int32 status
    ROUTINE_OPERAND_COUNT

cdef enum MatrixRoutine:
    # INPUT, RIGHT_SIDE -> the solution RESULT, the packed factors SECOND_RESULT, PIVOTS, INFO. If there is a RESULT, an
    # absent RIGHT_SIDE is the identity.
    FACTOR_LU
    DETERMINANT  # INPUT -> the determinant RESULT; or its sign, and the logarithm VALUES
    SOLVE_LU  # the packed factors INPUT, PIVOTS, RIGHT_SIDE -> RESULT
    SOLVE_TRIANGULAR  # INPUT, RIGHT_SIDE -> RESULT. It fails for a zero on the diagonal
    FACTOR_CHOLESKY  # INPUT -> RESULT, INFO. The pivot that is not positive is stored as it is
    FACTOR_QR  # INPUT -> Q [m, k] as RESULT, R [k, n] as SECOND_RESULT; or the packed form, and the scales VALUES
    # The packed reflections INPUT, their `reflection_count` scales VALUES, RIGHT_SIDE or the identity -> RESULT [m, k]
    APPLY_REFLECTIONS
    # INPUT, RIGHT_SIDE -> RESULT. It fails unless a bound proves that the condition number is below 1 / `rcond`
    SOLVE_LEAST_SQUARES
    DECOMPOSE_HERMITIAN  # INPUT -> the eigenvalues VALUES, the eigenvectors RESULT
    DECOMPOSE_SINGULAR  # INPUT -> VALUES, U as RESULT, Vh as SECOND_RESULT. The longer side has k vectors
    # The rest belong to lapack.run_routine.
    DECOMPOSE_GENERAL  # INPUT -> the complex eigenvalues VALUES, the complex eigenvectors RESULT
    FACTOR_LDL  # the lower triangle of INPUT -> the packed factors RESULT, PIVOTS, INFO
    SOLVE_LDL  # the packed factors INPUT, int64 PIVOTS, RIGHT_SIDE -> RESULT

cdef enum RoutineStatus:
    SUCCEEDED
    FAILED  # a matrix is singular or not positive definite, or an iteration did not converge
    NOT_FINITE
    INVALID_PIVOT
    OUT_OF_MEMORY

cdef struct RoutineParams:
    MatrixRoutine routine
    Index batch_size, m, n, k, reflection_count
    bint is_upper, is_unitriangular, is_adjoint, is_hermitian
    double rcond
    RoutineStatus status  # an output: the highest of the batch

cdef extern from * nogil:
    RoutineStatus __atomic_exchange_n(RoutineStatus* address, RoutineStatus value, int memory_order)
    int __ATOMIC_RELAXED


cdef inline void report_status(RoutineParams* params, RoutineStatus status) noexcept nogil:
    """Raise `params.status` to `status`, from any thread."""
    cdef RoutineStatus previous
    while status != SUCCEEDED:
        previous = __atomic_exchange_n(&params.status, status, __ATOMIC_RELAXED)
        status = previous if previous > status else SUCCEEDED
