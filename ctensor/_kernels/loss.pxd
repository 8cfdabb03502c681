from ctensor._shape cimport Index

# The floating-point operands of these kernels are all float32 or all float64.

cdef struct CtcSample:
    Index input_length, target_length, label_offset

cdef struct CtcParams:
    # loss.ctc(losses, log_alpha, log_probs, labels, samples): write each sample's negative log-likelihood.
    # loss.ctc_backward(grad_input, log_alpha, log_probs, labels, samples, losses, grad): write `grad` times the
    # gradient of the logits whose log_softmax is `log_probs`. It is 0 for a sample whose `grad` is 0.
    #
    # `log_probs` and the contiguous `grad_input` have shape [time_count, batch_size, class_count]. `samples` holds
    # checked CtcSamples. A GPU reads a label outside [0, class_count), which has been reported, as `blank`.
    # `log_alpha` has shape [batch_size, time_count, 2, state_count]: the log-probabilities of the paths that end in the
    # blank before each label, or after the last, and then of those that end in each label.
    Index time_count, batch_size, class_count, blank
    Index state_count  # greater than every target length
    Index time_stride, batch_stride  # of `log_probs`, in elements; its classes are contiguous

cdef struct MarginParams:
    # loss.margin(losses, slopes, scores, targets): for each row, sum max(0, margin - scores[t] + scores[c]), or its
    # square, over the classes t that `targets` lists and the unlisted classes c. A NaN term is skipped. The optional
    # `slopes` receives the gradient of that sum. All are contiguous. The kernel checks `targets`.
    Index row_count, class_count
    double margin
    bint is_squared
    bint is_multilabel  # each row of `targets` has `class_count` items and ends at a -1, instead of having one item
