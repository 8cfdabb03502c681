from ctensor.cpu.convolution_geometry cimport Convolution


cdef bint should_use_pointwise_gemm(const Convolution* convolution) noexcept
cdef int run_pointwise_gemm(const Convolution* convolution) except -1
cdef bint should_use_scatter(const Convolution* convolution) noexcept
cdef int run_scatter(const Convolution* convolution) except -1
cdef bint has_few_pixels(const Convolution* convolution) noexcept
cdef int run_few_pixels(const Convolution* convolution) except -1
