"""Source generation for fused kernels, and the disk cache of compiled kernels. Both devices share them."""
