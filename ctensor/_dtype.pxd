cimport cython
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t

cdef enum:  # in the order of _spec.dtypes.DTYPES
    BOOL, UINT8, INT8, UINT16, INT16, UINT32, INT32, UINT64, INT64
    FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128
    DTYPE_COUNT

cdef enum:  # categories, in the order of promotion
    BOOLEAN, INTEGRAL, FLOATING, COMPLEX

cdef enum IntegerRange:  # the 64-bit type that can represent an integer
    SIGNED, UNSIGNED, OUT_OF_RANGE

cdef struct Scalar:
    # A Python number. `real` and `imag` are always set; `integer` and `width` up to INTEGRAL.
    int category
    IntegerRange width
    int64_t integer
    double real, imag


@cython.final
cdef class DType:
    """Describe the element type of a tensor. It equals, and is accepted as, the NumPy dtype of the same name."""
    cdef int id, category
    cdef int compute_id  # id of the dtype used for arithmetic; for float8 its own, which backends reject
    cdef readonly int itemsize
    cdef readonly str name, kind
    cdef readonly bint is_floating_point, is_complex, is_signed
    cdef double lowest, highest
    cdef bytes format
    cdef DType real


cdef tuple dtypes
cdef int itemsizes[DTYPE_COUNT]

cdef inline DType get_dtype(int dtype_id):
    return <DType>PyTuple_GET_ITEM(dtypes, dtype_id)

cdef inline bint is_float8(int dtype_id) noexcept nogil:
    return dtype_id == FLOAT8_E4M3FN or dtype_id == FLOAT8_E5M2

cpdef int check_arithmetic_dtype(int dtype_id) except -1
cdef int get_default_dtype_id(int category) noexcept
cdef int promote_dtype_ids(int a, int b) except -1
cdef int promote_by_category(int high_priority_id, int low_priority_id) except -1
cdef int check_cast(DType source, DType target) except -1
cdef bint read_scalar(object value, Scalar* scalar) except -1
cdef bint can_represent(DType dtype, const Scalar* scalar) noexcept
cdef int check_storable(DType dtype, const Scalar* scalar, object value) except -1
cdef void store_scalar(const Scalar* scalar, int dtype_id, char* target) noexcept
cdef object load_scalar(int dtype_id, const char* source)
