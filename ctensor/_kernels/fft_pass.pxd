"""The Fourier transforms of the CPU. Every table has the dtype of the signal, and `fft/_tables.py` describes it."""

from libc.stdint cimport int32_t

from ctensor._shape cimport MAX_DIMS, Index

cdef enum:
    MAX_STAGES = 32

cdef enum TransformKind:
    COMPLEX_TO_COMPLEX
    REAL_TO_HERMITIAN
    REAL_TO_COMPLEX  # the same, with the negative frequencies
    HERMITIAN_TO_REAL

cdef struct FftStage:
    # Combine `radix` transforms of length `span`.
    Index radix, span
    const void* twiddles
    const void* roots  # for a radix without an unrolled butterfly

cdef struct FftPlan:
    Index size  # of the complex transform: half of a real signal's length, if that is even
    Index padded_size  # the product of the radices, which exceeds `size` in Bluestein's algorithm
    int stage_count
    FftStage stages[MAX_STAGES]
    const int32_t* input_order  # the buffer index of each input element; it also selects the direction
    const void* real_twiddles  # for a real signal of even length
    # For Bluestein's algorithm.
    const int32_t* padded_order
    const void* chirp
    const void* chirp_spectrum

cdef struct FftPassParams:
    # fft.transform_lanes(result, source, window): transform along one dimension, with one signal in each SIMD lane.
    # The strides of the first two operands are those of the batch dimensions, innermost first. They may be the same
    # memory. `window` is absent, or contiguous factors of a real source.
    const FftPlan* plan
    TransformKind kind
    Index length, source_length  # a source that is too short is padded with zeros
    Index result_step, source_step  # bytes between the elements of a signal
    double scale
    bint is_inverse  # for REAL_TO_COMPLEX, whose plan is that of the forward transform
    int batch_ndim
    Index batch_sizes[MAX_DIMS]
    # In the first pass of a long transform, the factors of the result for each lane, and for each group of lanes.
    const void* lane_twiddles
    const void* group_twiddles

cdef struct FftSplitParams:
    # fft.split_spectrum(result, source): convert between the spectrum of a real signal of length `2 * size` and that of
    # its pairs, taken as complex numbers. Rows are contiguous and `strides[0]` apart. The operands may be the same.
    Index size, row_count
    bint is_inverse
    const void* twiddles
