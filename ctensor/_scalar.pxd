"""The element types of scalar_math.h and float8.h, for Cython."""

cdef extern from "scalar_math.h" namespace "ct" nogil:
    ctypedef unsigned char bool_t
    ctypedef unsigned char uint8_t
    ctypedef signed char int8_t
    ctypedef unsigned short uint16_t
    ctypedef short int16_t
    ctypedef unsigned int uint32_t
    ctypedef int int32_t
    ctypedef unsigned long uint64_t
    ctypedef long int64_t
    ctypedef float float32_t
    ctypedef double float64_t

    ctypedef struct float16_t:
        pass

    ctypedef struct bfloat16_t:
        pass

    ctypedef struct complex64_t:
        float re, im

    ctypedef struct complex128_t:
        double re, im

    To convert[To, From](From value)

cdef extern from "float8.h" namespace "ct" nogil:
    ctypedef struct float8_e4m3fn_t:
        pass

    ctypedef struct float8_e5m2_t:
        pass
