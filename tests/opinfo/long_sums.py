"""Calls with sums long enough to stall or overflow in float16 and bfloat16. Only the precision tests run them."""

import numpy as np

from tests.opinfo.calls import Sample, call, make_positive_sample
from tests.opinfo.functional import POSITIVE_CONSTANT, call_attention, call_functional, make_probabilities

LENGTH = 3000
INDEX = np.arange(LENGTH) % 3
ROW_INDEX = np.stack([INDEX, INDEX[::-1]])
LARGE_NUMEL = 40_000  # an output of this size is updated without upcasting all of it to float32
SPARSE_INDEX = INDEX[:600] * 977


def make_near_one(*shape):
    return Sample(*shape, transform=lambda a: 1 + a / 50)


ACCUMULATION_CALLS = [
    call("index_add", Sample(3, 2), 0, INDEX, make_positive_sample(LENGTH, 2)),
    call("index_add", Sample(LARGE_NUMEL, 2), 0, SPARSE_INDEX, make_positive_sample(600, 2), alpha=0.3),
    call("scatter_add", Sample(2, 3), 1, ROW_INDEX, make_positive_sample(2, LENGTH)),
    call(
        "scatter_add",
        Sample(2, LARGE_NUMEL),
        1,
        np.stack([SPARSE_INDEX, SPARSE_INDEX[::-1]]),
        make_positive_sample(2, 600),
    ),
    call("index_put", Sample(3, 2), (INDEX,), make_positive_sample(LENGTH, 2), accumulate=True),
    call("index_put", Sample(2, LARGE_NUMEL), (INDEX[:600] % 2, SPARSE_INDEX), make_positive_sample(), accumulate=True),
    call("index_select", Sample(3, 2), 0, INDEX),
    call("gather", Sample(2, LARGE_NUMEL), 1, np.stack([SPARSE_INDEX, SPARSE_INDEX])),
    call_functional("embedding", SPARSE_INDEX, Sample(LARGE_NUMEL, 2)),
    call_functional("linear", Sample(5, LENGTH), Sample(4, LENGTH), Sample(4)),
]

LONG_CALLS = [
    *ACCUMULATION_CALLS,
    *(
        call("scatter_reduce", Sample(2, 3), 1, ROW_INDEX, make_positive_sample(2, LENGTH), reduce)
        for reduce in ("sum", "mean", "amax")
    ),
    call("scatter_reduce", Sample(2, 3), 1, ROW_INDEX, make_near_one(2, LENGTH), "prod"),
    call("scatter", Sample(2, 3), 1, ROW_INDEX, make_near_one(2, LENGTH), reduce="multiply").replace(derivatives=0),
    call("index_reduce", Sample(3, 2), 0, INDEX, make_positive_sample(LENGTH, 2), "mean"),
    call("put", Sample(3, 2), INDEX, make_positive_sample(LENGTH), accumulate=True),
    call("index_fill", Sample(LENGTH, 2), 1, np.array([0]), Sample()),
    call("masked_fill", Sample(LENGTH), INDEX > 0, Sample()),
    call("bincount", INDEX, make_positive_sample(LENGTH)).replace(derivatives=0),
    call("histc", Sample(LENGTH), 2, -1, 1).replace(derivatives=0),
    call("gather", Sample(2, 3), 1, ROW_INDEX),
    call("take", Sample(3), INDEX),
    call("take_along_dim", Sample(1, 3), ROW_INDEX, 1),
    call("__getitem__", Sample(3, 2), (INDEX, INDEX % 2)),
    call("expand", Sample(3, 1), (3, LENGTH)),
    call("repeat", Sample(3), LENGTH),
    call("repeat_interleave", Sample(2), np.array([LENGTH, 700])),
    call("unfold", Sample(700), 0, 350, 1),
    call("as_strided", Sample(700), (350, 350), (1, 1)),
    call("combinations", Sample(300)),
    call("cummax", Sample(LENGTH), 0),
    *(
        call_functional("embedding", INDEX, Sample(4, 2), **options)
        for options in ({"padding_idx": 1}, {"scale_grad_by_freq": True})
    ),
    call_functional("embedding", INDEX[:3], Sample(4, LENGTH), max_norm=2.0).replace(derivatives=0),
    call_functional("pad", Sample(1, 3, 4), (LENGTH, 700, 2, 1), "replicate"),
    # Broadcast operands, whose gradients are sums.
    *(
        call(name, Sample(LENGTH, 2), make_positive_sample(2))
        for name in ("add", "sub", "mul", "div", "atan2", "maximum", "xlogy")
    ),
    *(
        call(name, Sample(2), Sample(LENGTH, 2), make_positive_sample(LENGTH, 1))
        for name in ("addcmul", "addcdiv", "lerp")
    ),
    call("mul", Sample(LENGTH), Sample()),
    call("kron", Sample(2), Sample(LENGTH)),
    call("outer", Sample(2), Sample(LENGTH)),
    *(
        call(name, make_positive_sample(2, LENGTH), 1)
        for name in ("sum", "mean", "nanmean", "var", "std", "logsumexp", "cumsum")
    ),
    *(call(name, make_positive_sample(LENGTH, 2), 0) for name in ("sum", "mean", "var", "amax", "logcumsumexp")),
    *(call(name, make_near_one(2, LENGTH), 1) for name in ("prod", "cumprod")),
    *(
        call(name, Sample(*shape), dim)
        for name in ("softmax", "log_softmax")
        for shape, dim in [((2, LENGTH), 1), ((LENGTH, 2), 0)]
    ),
    *(call(name, make_positive_sample(LENGTH)) for name in ("trapezoid", "cumulative_trapezoid")),
    *(call("linalg.vector_norm", Sample(2, LENGTH), p, 1) for p in (1, 2, 3, 0.9, np.inf)),
    *(call("linalg.matrix_norm", Sample(2, LENGTH), p) for p in ("fro", np.inf)),
    *(
        call(name, Sample(2, LENGTH), Sample(2, LENGTH))
        for name in ("dist", "cdist", "pairwise_distance", "linalg.vecdot", "inner")
    ),
    call("renorm", Sample(2, LENGTH), 2, 0, 1.5),
    call("cov", Sample(2, LENGTH)),
    call("corrcoef", Sample(2, LENGTH)),
    call("trace", make_positive_sample(400, 400)),
    call("matmul", Sample(2, LENGTH), Sample(LENGTH, 3)),
    call("matmul", Sample(2, 3), Sample(LENGTH, 3, 2)),
    call("matmul", Sample(LENGTH, 2, 2, 3), Sample(2, 3, 2)),
    call("matmul", Sample(3), Sample(LENGTH, 3, 2)),
    call("addmm", Sample(2), Sample(3, LENGTH), Sample(LENGTH, 2), beta=0.3, alpha=0.01),
    call("baddbmm", Sample(2), Sample(2, 3, LENGTH), Sample(2, LENGTH, 2), alpha=0.01),
    call("addbmm", Sample(2), Sample(LENGTH, 3, 2), Sample(LENGTH, 2, 2), alpha=0.01),
    call("einsum", "ij,k->k", make_positive_sample(2, LENGTH), Sample(3)),
    call("einsum", "ij,jk,kl->il", Sample(2, LENGTH), Sample(LENGTH, 3), Sample(3, 2)),
    call_functional("linear", Sample(LENGTH, 3), Sample(2, 3), Sample(2)),
    call_functional("linear", Sample(2, LENGTH), Sample(LENGTH), Sample()),
    call_functional("normalize", Sample(2, LENGTH)),
    call_functional("cosine_similarity", Sample(2, LENGTH), Sample(2, LENGTH)),
    call_functional("layer_norm", Sample(2, LENGTH), (LENGTH,), Sample(LENGTH), Sample(LENGTH)),
    call_functional("layer_norm", Sample(LENGTH, 4), (4,), Sample(4), Sample(4)),
    call_functional("rms_norm", Sample(LENGTH, 4), (4,), Sample(4)),
    call_functional("group_norm", Sample(2, 4, LENGTH), 2, Sample(4), Sample(4)),
    call_functional("batch_norm", Sample(LENGTH, 3), None, None, Sample(3), Sample(3), training=True),
    call_functional("batch_norm", Sample(LENGTH, 3), POSITIVE_CONSTANT, POSITIVE_CONSTANT, Sample(3), Sample(3)),
    call_attention((2, 4), (LENGTH, 4), (LENGTH, 2)),
    call_attention((300, 4), (300, 4), (300, 2), is_causal=True),
    call_attention((LENGTH, 2, 4), (LENGTH, 3, 4), (LENGTH, 3, 2), Sample(2, 3)),
    *(
        call_functional(name, Sample(LENGTH), Sample(LENGTH), reduction=reduction)
        for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
        for reduction in ("mean", "sum")
    ),
    call_functional("smooth_l1_loss", Sample(LENGTH), Sample(LENGTH), beta=1e-4),
    call_functional("mse_loss", Sample(LENGTH), Sample(LENGTH), weight=make_positive_sample(LENGTH)),
    call_functional("binary_cross_entropy", make_probabilities(LENGTH), make_probabilities(LENGTH)),
    call_functional(
        "binary_cross_entropy_with_logits",
        Sample(LENGTH),
        make_probabilities(LENGTH),
        pos_weight=make_positive_sample(1),
    ),
    *(call_functional(name, Sample(LENGTH, 3), INDEX, POSITIVE_CONSTANT) for name in ("nll_loss", "cross_entropy")),
    call_functional("cross_entropy", Sample(3, LENGTH), INDEX[:3], label_smoothing=0.1),
    call_functional("cross_entropy", Sample(3, LENGTH), make_probabilities(3, LENGTH)),
]
