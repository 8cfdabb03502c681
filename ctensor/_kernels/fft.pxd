from ctensor._shape cimport Index

cdef struct FftParams:
    # fft.transform: the unnormalized transforms of contiguous signals, on a GPU. The operands are the result and the
    # source, which are aligned to a complex element. If one is real, the other has sizes[ndim - 1] // 2 + 1 elements in
    # its last dimension, and a source of that kind is overwritten. Complex operands may be the same.
    int ndim, exponent_sign
    Index sizes[3]
    Index batch_count

# fft.check_envelope has one bool operand and no parameters. If that is true, it reports istft's error, deferred.
