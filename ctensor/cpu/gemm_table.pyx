"""Hold the table of GEMM kernels."""
