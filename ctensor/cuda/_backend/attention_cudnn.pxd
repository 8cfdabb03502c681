from ctensor._kernels.attention cimport DropoutSampler
from ctensor.cuda._backend.attention_kernels cimport AttentionArgs
from ctensor.cuda._driver.driver cimport Context

cdef bint try_cudnn_attention(Context context, int dtype_id, const AttentionArgs* call, bint is_backward,
                              DropoutSampler sampler) except -1
