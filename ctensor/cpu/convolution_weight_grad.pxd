from ctensor.cpu.convolution_geometry cimport Convolution


cdef int run_weight_grad(Convolution* convolution) except -1
