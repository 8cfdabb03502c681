"""The fold kernels are the im2col and col2im steps of convolution, whose module registers them."""

import ctensor.cuda._backend.convolution  # noqa: F401
