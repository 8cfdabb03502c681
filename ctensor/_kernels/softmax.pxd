from libc.stdint cimport int64_t

from ctensor._shape cimport Index

cdef struct SoftmaxShape:
    # Contiguous operands, normalized along the middle dimension. No size is 0.
    Index outer, length, inner

cdef enum SoftmaxMode:
    SOFTMAX  # out = softmax(input)
    LOG_SOFTMAX
    SOFTMAX_BACKWARD  # out = the gradient, where `input` is the forward result
    LOG_SOFTMAX_BACKWARD
    LOG_SOFTMAX_BACKWARD_FROM_LOGITS  # where `input` is the forward input

cdef struct SoftmaxParams:
    # softmax.softmax(out, input, grad): all of one dtype. `grad` is absent in a forward mode, and may be `out`.
    SoftmaxShape shape
    SoftmaxMode mode

cdef enum LossReduction:
    REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM

cdef struct CrossEntropyParams:
    # softmax.cross_entropy(loss, statistics, logits, target, weight), and
    # softmax.cross_entropy_backward(grad_logits, statistics, logits, target, weight, grad_loss).
    # `target` is int64, with one class for each of the outer * inner samples; a bad one raises IndexError, which a GPU
    # defers. `weight` may be absent. It has the compute dtype, as does `statistics`, which holds each sample's maximum
    # logit, then each sample's sum of exp(logit - maximum), then the divisor of a mean. The loss and its
    # gradient have the dtype of the logits, or their compute dtype.
    SoftmaxShape shape
    LossReduction reduction
    int64_t ignore_index
    double label_smoothing
