"""Hold the table of convolution kernels."""
