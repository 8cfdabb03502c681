from ctensor._kernels.matmul cimport MatmulParams
from ctensor._shape cimport Index
from ctensor.cuda._driver.driver cimport Context

cdef struct MatrixLayout:
    bint is_transposed  # columns are contiguous instead of rows
    Index leading_dim  # the stride, in elements, between consecutive contiguous rows or columns

cdef struct GemmTypes:
    # The values of cuBLAS's enums for one product.
    int operand_type, output_type, scale_type, compute_type
    int left_operation, right_operation

cdef extern from *:
    """
    union alignas(16) GemmScales { float singles[4]; double doubles[4]; };
    """
    # alpha and beta in the scale type, each with an imaginary part. cuBLAS may read a cuDoubleComplex with an aligned
    # 16-byte load.
    ctypedef union GemmScales:
        float singles[4]
        double doubles[4]

cdef struct GemmDescription:
    MatrixLayout left, right
    GemmTypes types
    GemmScales scales
    int beta_offset  # in bytes, within `scales`

cdef inline Index get_alignment(size_t bits, Index limit) noexcept:
    """Return the largest power of two, up to `limit`, that divides `bits`."""
    bits |= limit
    return bits & -bits

cdef bint try_describe_gemm(Context context, GemmDescription* description, const MatmulParams* params) except -1
cdef bint try_gemm(Context context, const MatmulParams* params) except -1
