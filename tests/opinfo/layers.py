"""Sample calls for the activations, dropouts, losses and distances of nn.functional, and their top-level names."""

import numpy as np

from tests.opinfo.calls import Sample, call, make_positive_sample
from tests.opinfo.functional import CLASS_INDICES, POSITIVE_CONSTANT, call_functional, make_probabilities

WIDE_SAMPLE = Sample(3, 7, transform=lambda a: 3 * a)
BAG_INDICES, BAG_OFFSETS = np.array([2, 0, 1, 2, 2, 3]), np.array([0, 2, 2])  # the second bag is empty
LABELS = np.array([[1, 1, 2], [2, 0, 0]])
SIGNS = np.array([1, -1, -1, 1])


def call_top_level(name, /, *args, **kwargs):
    return call(name, *args, **kwargs).replace(kinds="f")


def make_log_probabilities(*shape):
    return Sample(*shape, transform=lambda a: a - np.log(np.exp(a).sum(-1, keepdims=True)))


def make_triplet(*shape):
    return Sample(*shape), Sample(*shape), Sample(*shape)


ACTIVATION_CALLS = [
    *(call_functional(name, WIDE_SAMPLE) for name in ("hardswish", "mish", "selu", "hardshrink", "softshrink")),
    call_functional("hardsigmoid", WIDE_SAMPLE).replace(derivatives=1),
    *(call_functional(name, Sample(9)).replace(kinds="ifc") for name in ("softsign", "tanhshrink")),
    call_functional("celu", Sample(9), 0.4),
    call_functional("threshold", Sample(9), 0.25, -3).replace(kinds="if"),
    call_functional("glu", Sample(4, 3), 0),
    call_functional("prelu", Sample(2, 3, 2), Sample(3)),
    call_functional("prelu", Sample(5), Sample(1)),
    call_functional("rrelu", Sample(9)),
    call_functional("softmin", Sample(3, 4), 0),
]
RANDOM_CALLS = [
    call_top_level("rrelu", Sample(3, 4), 0.1, 0.9, True),
    *(call_functional("gumbel_softmax", Sample(3, 4), 2, hard) for hard in (False, True)),
    call_functional("dropout1d", Sample(6, 2), 0.4),
    call_functional("dropout2d", Sample(2, 3, 2, 1), 0.4),
    call_functional("dropout3d", Sample(6, 1, 2, 1), 0.4),
    *(call_functional(name, Sample(2, 3, 2), 0.4, True) for name in ("alpha_dropout", "feature_alpha_dropout")),
    call_top_level("native_dropout", Sample(6), 0.4, True),
    *(
        call_top_level(name, Sample(2, 3, 2), 0.4, True)
        for name in ("feature_dropout", "alpha_dropout", "feature_alpha_dropout")
    ),
]
LOSS_CALLS = [
    call_functional("kl_div", Sample(4, 3), make_probabilities(4, 3), reduction="batchmean"),
    call_top_level("kl_div", Sample(4), make_probabilities(4), 0, log_target=True),
    call_functional("poisson_nll_loss", make_probabilities(5), Sample(5, transform=lambda a: 2 * abs(a)), full=True),
    call_top_level("poisson_nll_loss", make_positive_sample(5), Sample(5), False, False, 0.1, 0),
    call_functional("gaussian_nll_loss", Sample(4, 2), Sample(4, 2), make_probabilities(4), full=True, eps=0.5),
    call_functional("gaussian_nll_loss", Sample(4), Sample(4), 0.5, reduction="none"),
    call_functional("soft_margin_loss", Sample(4), Sample(4, transform=np.sign, differentiable=False)),
    call_functional("multilabel_soft_margin_loss", Sample(4, 3), make_probabilities(4, 3), POSITIVE_CONSTANT),
    call_top_level("binary_cross_entropy_with_logits", Sample(4), make_probabilities(4), reduction=2),
    call_functional("margin_ranking_loss", Sample(4), Sample(4), SIGNS, 0.5),
    call_top_level("margin_ranking_loss", Sample(4), Sample(4), SIGNS, 0.5, 0),
    call_functional("hinge_embedding_loss", Sample(2, 4), SIGNS, 0.5),
    call_top_level("hinge_embedding_loss", Sample(4), SIGNS, 0.5, 0),
    call_functional("cosine_embedding_loss", Sample(4, 3), Sample(4, 3), SIGNS, -0.5),
    call_top_level("cosine_embedding_loss", Sample(3), Sample(3), np.array(1), 0.5, 0),
    call_functional("triplet_margin_loss", *make_triplet(4, 3), p=3, swap=True),
    call_top_level("triplet_margin_loss", *make_triplet(3), 4.0, reduction=0),
    call_functional("triplet_margin_with_distance_loss", *make_triplet(4, 3), reduction="none"),
    call_functional("multi_margin_loss", Sample(4, 3), CLASS_INDICES, 2, 0.5, POSITIVE_CONSTANT).replace(derivatives=1),
    call_functional("multi_margin_loss", Sample(3), np.array(1), reduction="none").replace(derivatives=1),
]
# PyTorch has no second derivative of these.
FIRST_ORDER_CALLS = [
    *(
        call_functional("embedding_bag", BAG_INDICES, Sample(4, 3), BAG_OFFSETS, mode=mode, padding_idx=1)
        for mode in ("mean", "max")
    ),
    call_functional(
        "embedding_bag", BAG_INDICES.reshape(2, 3), Sample(4, 3), mode="sum", per_sample_weights=Sample(2, 3)
    ),
    call_top_level("embedding_bag", Sample(4, 3), BAG_INDICES, BAG_OFFSETS).replace(
        transform=lambda results: results[0]
    ),
    call_functional("ctc_loss", make_log_probabilities(5, 2, 3), LABELS, (5, 3), (3, 1)),
    call_top_level("ctc_loss", make_log_probabilities(3, 2, 3), LABELS.ravel()[:4], (3, 2), (3, 1), 0, 0, True),
    call_functional("multilabel_margin_loss", Sample(2, 4), np.array([[3, 0, -1, 1], [2, 2, 1, -1]]), reduction="none"),
    *(call_functional("pdist", Sample(4, 3), p) for p in (1, 2, 2.5)),
]
CALLS = [
    *(first_order_call.replace(derivatives=1) for first_order_call in FIRST_ORDER_CALLS),
    call_top_level("embedding", Sample(4, 3), BAG_INDICES, 2),
    call_top_level("embedding_renorm_", Sample(4, 3), BAG_INDICES[:2], 0.5, 2).replace(derivatives=0),
    *ACTIVATION_CALLS,
    *(random_call.replace(is_random=True) for random_call in RANDOM_CALLS),
    *LOSS_CALLS,
    call_functional("bilinear", Sample(2, 2, 3), Sample(2, 2, 2), Sample(4, 3, 2), Sample(4)).replace(kinds="ifc"),
    call_functional("bilinear", Sample(2), Sample(3), Sample(2, 2, 3)),
]
