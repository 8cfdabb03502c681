"""Sample calls for the functions of nn.functional."""

import numpy as np

from tests.opinfo.calls import Sample, call, make_positive_sample


def call_functional(name, /, *args, **kwargs):
    return call(f"nn.functional.{name}", *args, **kwargs).replace(kinds="f")


def make_probabilities(*shape):
    return Sample(*shape, transform=lambda a: 0.5 + 0.4 * np.tanh(a))


CLASS_INDICES = np.array([2, 0, 1, 2])
CLASS_INDEX_MATRIX = np.array([[0, 2], [1, 1], [2, 0], [2, 1]])
CLASS_WEIGHTS = np.array([0.5, 2, 1], np.float32)
POSITIVE_CONSTANT = Sample(3, transform=lambda a: abs(a) + 0.5, differentiable=False)
ATTENTION_MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 1, 0]], bool)  # the second query is fully masked
REDUCTIONS = ("mean", "sum", "none")


def call_attention(query_shape, key_shape, value_shape, *args, **kwargs):
    return call_functional(
        "scaled_dot_product_attention", Sample(*query_shape), Sample(*key_shape), Sample(*value_shape), *args, **kwargs
    )


CALLS = [
    *(
        call_functional(name, Sample(3, 7))
        for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "logsigmoid", "hardtanh")
    ),
    call_functional("relu6", Sample(3, 7, transform=lambda a: 5 * a)),
    call_functional("leaky_relu", Sample(9), -0.3),
    call_functional("elu", Sample(9), 0.4),
    call_functional("gelu", Sample(3, 7), approximate="tanh"),
    call_functional("softplus", Sample(9), 3, 0.5),
    call_functional("softmax", Sample(3, 4), 0),
    call_functional("log_softmax", Sample(3, 4), dim=-1),
    call_functional("linear", Sample(4, 3), Sample(2, 3), Sample(2)).replace(kinds="ifc"),
    call_functional("linear", Sample(2, 4, 3), Sample(2, 3)).replace(kinds="ifc"),
    call_functional("linear", Sample(3), Sample(2, 3), Sample(2)),
    call_functional("linear", Sample(0, 3), Sample(2, 3), Sample(2)),
    call_functional("linear", Sample(4, 3), Sample(3)),
    call_functional("embedding", CLASS_INDEX_MATRIX, Sample(4, 3)),
    call_functional("embedding", CLASS_INDEX_MATRIX, Sample(4, 3), padding_idx=-2),
    call_functional("embedding", CLASS_INDEX_MATRIX, Sample(4, 3), scale_grad_by_freq=True).replace(derivatives=1),
    call_functional("embedding", CLASS_INDICES, Sample(4, 3), max_norm=1.0, norm_type=1.0).replace(derivatives=1),
    call_functional("one_hot", CLASS_INDEX_MATRIX),
    call_functional("one_hot", CLASS_INDICES, 5),
    call_functional("dropout", Sample(5, 9), 0.3).replace(is_random=True),
    call_functional("dropout", Sample(5), 1.0),
    call_functional("dropout", Sample(5), training=False),
    call_functional("pad", Sample(2, 3, 4), (1, 2, -1, 1), value=3).replace(kinds="uifc"),
    *(
        call_functional("pad", Sample(2, 3, 4), padding, mode)
        for mode in ("reflect", "replicate", "circular")
        for padding in [(2, 3), (-1, 2, 1, 0)]
    ),
    *(call_functional("normalize", Sample(3, 4), p) for p in (1, 2, 3.5)),
    call_functional("cosine_similarity", Sample(3, 4), Sample(1, 4)),
    call_functional("layer_norm", Sample(3, 2, 4), (4,), Sample(4), Sample(4)),
    call_functional("layer_norm", Sample(3, 2, 4), (2, 4)),
    call_functional("layer_norm", Sample(5), (5,), None, Sample(5)).replace(derivatives=1),
    call_functional("rms_norm", Sample(3, 2, 4), (4,), Sample(4)),
    call_functional("rms_norm", Sample(3, 2, 4), (2, 4), eps=0.1),
    call_functional("group_norm", Sample(3, 4, 2), 2, Sample(4), Sample(4)),
    call_functional("group_norm", Sample(2, 6), 2, eps=0.1),
    call_functional("batch_norm", Sample(4, 3, 2), None, None, Sample(3), Sample(3), training=True),
    call_functional("batch_norm", Sample(4, 3), None, None, training=True),
    call_functional("batch_norm", Sample(4, 3), POSITIVE_CONSTANT, POSITIVE_CONSTANT, Sample(3), Sample(3)),
    call_attention((3, 5), (4, 5), (4, 2)),
    call_attention((2, 3, 5), (1, 4, 5), (2, 4, 5), is_causal=True, scale=0.3),
    call_attention((2, 6, 5), (2, 4, 5), (2, 4, 5), is_causal=True),
    call_attention((2, 3, 5), (2, 4, 5), (2, 4, 2), ATTENTION_MASK),
    call_attention((2, 3, 5), (2, 4, 5), (2, 4, 2), Sample(3, 4)),
    call_attention((1, 4, 3, 5), (1, 2, 4, 5), (1, 2, 4, 2), enable_gqa=True),
    call_attention((2, 3, 5), (2, 4, 5), (2, 4, 2), dropout_p=0.4, is_causal=True).replace(is_random=True),
    *(
        call_functional(name, Sample(4, 3), Sample(4, 3), reduction=reduction)
        for name in ("mse_loss", "l1_loss")
        for reduction in REDUCTIONS
    ),
    *(
        call_functional(name, Sample(4), Sample(4), weight=make_positive_sample(4))
        for name in ("mse_loss", "l1_loss", "huber_loss")
    ),
    *(call_functional("smooth_l1_loss", Sample(4, 3), Sample(4, 3), beta=beta) for beta in (0, 0.7)),
    call_functional("huber_loss", Sample(4, 3), Sample(4, 3), "none", 0.7),
    call_functional("binary_cross_entropy", make_probabilities(4, 3), make_probabilities(4, 3)),
    call_functional(
        "binary_cross_entropy", make_probabilities(4, 3), make_probabilities(4, 3), CLASS_WEIGHTS, reduction="none"
    ),
    call_functional("binary_cross_entropy_with_logits", Sample(4, 3), make_probabilities(4, 3)),
    call_functional(
        "binary_cross_entropy_with_logits",
        Sample(4, 3),
        make_probabilities(4, 3),
        CLASS_WEIGHTS,
        reduction="sum",
        pos_weight=CLASS_WEIGHTS,
    ),
    call_functional(
        "binary_cross_entropy_with_logits", Sample(4, 3), make_probabilities(4, 3), pos_weight=make_positive_sample(3)
    ).replace(pytorch_differentiates=False),
    *(
        call_functional(name, Sample(*shape), target, weight, ignore_index=ignore_index, reduction=reduction)
        for name in ("nll_loss", "cross_entropy")
        for shape, target in [((4, 3), CLASS_INDICES), ((4, 3, 2), CLASS_INDEX_MATRIX), ((3,), np.array(1))]
        for weight, ignore_index, reduction in [(None, -100, "mean"), (None, 2, "none"), (POSITIVE_CONSTANT, 0, "mean")]
    ),
    call_functional("cross_entropy", Sample(4, 3), CLASS_INDICES, ignore_index=1, label_smoothing=0.2),
    call_functional("cross_entropy", Sample(4, 3, 2), CLASS_INDEX_MATRIX, POSITIVE_CONSTANT, label_smoothing=0.2),
    call_functional("cross_entropy", Sample(4, 3, 2), make_probabilities(4, 3, 2), label_smoothing=0.1),
    call_functional("cross_entropy", Sample(4, 3), make_probabilities(4, 3), CLASS_WEIGHTS, reduction="none"),
]

# Calls with 4-D inputs, for which PyTorch has additional rules that determine the result's strides.
STRIDE_CALLS = [
    call_functional("layer_norm", Sample(2, 3, 4, 5), (5,)),
    call_functional("rms_norm", Sample(2, 3, 4, 5), (5,)),
    call_functional("group_norm", Sample(2, 3, 4, 5), 3),
    call_functional("batch_norm", Sample(2, 3, 4, 5), None, None, training=True),
    call_functional("batch_norm", Sample(2, 3, 4, 5), POSITIVE_CONSTANT, POSITIVE_CONSTANT),
    call_attention((2, 3, 4, 5), (2, 3, 4, 5), (2, 3, 4, 5), is_causal=True),
    call_attention((2, 3, 4, 5), (2, 1, 4, 5), (2, 1, 4, 5), is_causal=True),
    call_attention((2, 3, 3, 5), (2, 3, 4, 5), (2, 3, 4, 5), ATTENTION_MASK),
]
