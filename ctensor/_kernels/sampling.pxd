from cpython.object cimport PyObject

from ctensor._shape cimport Index

cdef struct SamplingParams:
    # sampling.gamma(values), sampling.poisson(values) and sampling.binomial(values, probabilities) replace each element
    # of `values`, which is a concentration, a rate or a trial count, with a sample. The operands are contiguous, and
    # are both float32 or both float64. For the first two kernels, operand 1 is absent.
    PyObject* engine  # a RandomEngine of the operands' device, borrowed
    Index count
