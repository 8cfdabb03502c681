from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from ctensor._shape cimport Index

cdef struct RandomParams:
    # These fill their one operand, which is contiguous: random.uniform and random.normal with float32 or float64, and
    # random.integers and random.permutation with int64.
    PyObject* engine  # a RandomEngine of the operand's device, borrowed
    Index count
    double low, high  # of uniform
    double mean, std
    bint use_blocks  # the CPU transforms uniform samples into normal ones 16 at a time; requires `count` >= 16
    int64_t first  # the lowest integer
    uint64_t span  # the number of distinct integers, where 0 means 2**64
    bint use_word_pairs  # the CPU consumes two 32-bit words per integer
