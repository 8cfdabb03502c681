"""The CUDA implementation of `Backend`."""
