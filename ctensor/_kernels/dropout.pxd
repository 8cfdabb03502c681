from cpython.object cimport PyObject

from ctensor._shape cimport Index

cdef enum:
    MASK_WORD_BITS = 64  # a mask is a whole number of such words

cdef struct DropoutParams:
    # dropout.apply_mask(out, input, mask): multiply element i by `scale` if bit i of `mask` is set, and otherwise by 0.
    # dropout.sample_mask(out, input, mask): the same, but first set each bit with `keep_probability`.
    # `out` and `input` are dense with equal strides, and either disjoint or the same memory.
    Index count
    double scale, keep_probability
    PyObject* engine  # a RandomEngine of the operands' device, borrowed
