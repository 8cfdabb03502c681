from ctensor._dtype cimport Scalar
from ctensor._shape cimport Index

cdef struct ArangeParams:
    # arange.arange(out): write start + i * step, in wrapping 64-bit integers if both are integers, else in float64.
    Index count
    Scalar start, step
