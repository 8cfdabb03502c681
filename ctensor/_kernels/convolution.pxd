"""Convolution in up to three spatial dimensions. Absent leading dimensions have size 1, stride 1 and no padding.

With i = o * stride + k * dilation - padding in each dimension, and c and m in the same group, the three kernels are the
partial derivatives of the sum of input[n, c, i] * weight[m, c, k] * output[n, m, o]. Terms whose i is out of range are
zero. So a transposed convolution, and a derivative of any order, is one of these kernels too.

convolution.forward       Writes `output`, plus `bias[m]`
convolution.input_grad    Writes `input`, plus `bias[c]`
convolution.weight_grad   Writes `weight`, and to `bias`, on the CPU only, the sum of `output` over n and o

Each takes the operands `input`, `weight`, `output` and an optional contiguous `bias`, in that order and in one floating
dtype. None is empty. `weight` is contiguous or channels last. So are `input` and `output`.
"""

from ctensor._kernels.epilogue cimport Epilogue
from ctensor._shape cimport Index

cdef enum:
    SPATIAL_DIMS = 3

cdef enum:
    CONVOLUTION_INPUT, CONVOLUTION_WEIGHT, CONVOLUTION_OUTPUT, CONVOLUTION_BIAS, CONVOLUTION_OPERAND_COUNT

cdef struct ConvolutionShape:
    Index size[SPATIAL_DIMS]
    # In elements. For `weight`, the batch is its output channel, and the channel is its input channel within the group.
    Index batch_stride, channel_stride
    Index strides[SPATIAL_DIMS]

cdef struct ConvolutionParams:
    int dtype_id
    Index batch_size, group_count
    Index in_channels, out_channels  # in one group
    ConvolutionShape input, weight, output
    Index stride[SPATIAL_DIMS]
    Index dilation[SPATIAL_DIMS]
    Index padding[SPATIAL_DIMS]  # before the first element; the size of `output` implies the padding after the last
    const Epilogue* epilogue  # of the result of `forward` or `input_grad`, on the CPU only; or NULL
