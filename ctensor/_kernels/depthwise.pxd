"""Depthwise convolution on the CPU, and channels-last convolution with a few channels in each group.

depthwise.forward, depthwise.input_grad and depthwise.weight_grad take the operands and parameters of convolution.pxd,
with a contiguous `weight`. `input` and `output` are both contiguous, with `in_channels` 1, or both channels last, with
several groups. The limits below bound the buffers.
"""

cdef enum:
    MAX_DEPTHWISE_STRIDE = 8
    MAX_DEPTHWISE_MULTIPLIER = 8  # of `in_channels` and `out_channels`
    MAX_DEPTHWISE_WINDOW = 1 << 14  # elements that the dilated kernel spans, in all the input channels of a group
