from ctensor._backend cimport OperandInfo
from ctensor._kernels.convolution cimport ConvolutionParams
from ctensor.cuda._driver.driver cimport Context

cdef bint try_cudnn_convolution(Context context, int target, const OperandInfo* operands,
                                const ConvolutionParams* params, bint is_depthwise) except -1
