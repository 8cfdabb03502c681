from ctensor.cpu.convolution_geometry cimport Convolution


cdef int run_direct(Convolution* convolution) except -1
