"""Generation, compilation and launch of kernels."""
