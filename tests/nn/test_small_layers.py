"""The activation, dropout, loss, distance and embedding modules, against PyTorch."""

import inspect
import math

import numpy as np
import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from tests.support.modules import assert_module_matches_torch, build_module
from tests.support.reference import assert_both_raise, assert_matches_torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
IMAGES, X, Y, Z = (
    3 * np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
    for seed, shape in enumerate([(2, 4, 3, 2), (4, 6), (4, 6), (4, 6)])
)
CLASSES, SIGNS = np.array([5, 0, 3, 2]), np.array([1, -1, -1, 1])
IN_PLACE_ACTIVATIONS = {
    "celu": (0.5,), "elu": (0.5,), "hardtanh": (-2, 1), "leaky_relu": (0.3,), "relu": (), "rrelu": (0.1, 0.4, True),
    "selu": (), "threshold": (1, 7),
}  # fmt: skip
IMAGE_LAYERS = """
    CELU(0.5,True) SELU(True) GLU(1) Mish(True) PReLU(4,0.1) PReLU() RReLU(0.1,0.5,True) Hardshrink(1) Softshrink()
    Hardsigmoid(True) Hardswish(True) Softmin(1) Softmax2d() Softsign() Tanhshrink() Threshold(1,-2.5,True) ReLU6(True)
    Hardtanh(min_value=-2) ELU(0.5) LeakyReLU() GELU() SiLU() Softplus() LogSigmoid() LogSoftmax(0) Dropout(0.3)
    Dropout2d(0.3,True) Dropout3d() AlphaDropout(0.3) FeatureAlphaDropout(0.3) Flatten() Unflatten(1,(2,2))
"""
EXTREME_VALUE_CALLS = """
    hardsigmoid(x) hardswish(x) mish(x) selu(x) celu(x,2) celu(x,-90) elu(x) hardshrink(x,3) softshrink(x,3)
    threshold(x,3,7) hardtanh(x,-3,3) softsign(x) tanhshrink(x) glu(x) prelu(x,x[:1]/4e30)
"""
MODULE_INPUTS = {
    **dict.fromkeys(IMAGE_LAYERS.split(), (IMAGES,)),
    "Dropout1d(0.3, True)": (X,),
    "Bilinear(6, 6, 3)": (X, Y),
    "Bilinear(6, 2, 7, bias=False)": (X, Y[:, :2]),
    "PairwiseDistance(1.5, 0.1, True)": (X, Y),
    "CosineSimilarity(0)": (X, Y),
    "Embedding(6, 3, padding_idx=-1)": (CLASSES,),
    "EmbeddingBag(6, 3, max_norm=1.0, mode='max', padding_idx=0)": (CLASSES.reshape(2, 2),),
    "EmbeddingBag.from_pretrained(T.randn(6, 3), False, mode='sum')": (CLASSES, np.array([0, 1]), X[:, 0]),
    "AdaptiveLogSoftmaxWithLoss(6, 9, [2, 4, 7], 1.5, True)": (X, CLASSES),
    "AdaptiveLogSoftmaxWithLoss(6, 9, [2])": (X[0], np.array(4)),
    "KLDivLoss(reduction='batchmean')": (X, abs(Y)),
    "KLDivLoss(reduce=False, log_target=True)": (X, Y / 3),
    "PoissonNLLLoss(False, True, False)": (abs(X), abs(Y)),
    "GaussianNLLLoss(full=True, eps=1.0)": (X, Y, abs(Z[:, :1])),
    "SoftMarginLoss(False)": (X, np.sign(Y).astype(np.int64)),
    "MultiLabelSoftMarginLoss(T.rand(6), reduce=False)": (X, (Y > 0).astype(np.int64)),
    "CosineEmbeddingLoss(-0.2, False)": (X, Y, SIGNS),
    "HingeEmbeddingLoss(reduction='none')": (X[:, 0], SIGNS),
    "MarginRankingLoss(0.5, False)": (X[:, 0], Y[:, 0], SIGNS),
    "MultiMarginLoss(2, 0.5, T.rand(6))": (X, CLASSES),
    "MultiLabelMarginLoss()": (X, np.arange(24).reshape(4, 6) % 7 - 1),
    "TripletMarginLoss(2, 1, swap=True)": (X, Y, Z),
    "TripletMarginWithDistanceLoss(margin=2)": (X, Y, Z),
    "TripletMarginWithDistanceLoss(distance_function=CosineSimilarity(), swap=True)": (X, Y, Z),
    "LinearCrossEntropyLoss(6, 6, bias=True, label_smoothing=0.1)": (X, CLASSES),
    "LinearCrossEntropyLoss(6, 3, out_features=(2,), bias=True)": (X, abs(Y).reshape(4, 3, 2)),
    "LinearCrossEntropyLoss(6, 6, weight=T.rand(6), ignore_index=3, options=LinearCrossEntropyOptions(True))": (
        X,
        CLASSES,
    ),
    "HuberLoss(delta=2)": (X, Y),
    "SmoothL1Loss(beta=2)": (X, Y),
    "NLLLoss2d()": (X, CLASSES),
    "CrossEntropyLoss(label_smoothing=-0.5)": (X, CLASSES),
    "CTCLoss(1)": (X - np.log(np.exp(X).sum(1, keepdims=True)), np.array([2, 3]), np.array(4), np.array(2)),
}


@pytest.mark.parametrize("expression", MODULE_INPUTS)
def test_module_matches_pytorch(expression):
    assert_module_matches_torch(expression, *MODULE_INPUTS[expression])


@pytest.mark.parametrize("expression", MODULE_INPUTS)
def test_module_has_pytorch_attributes_and_parameter_names(expression):
    def describe_interface(module):
        attributes = {key: value for key, value in vars(module).items() if not key.startswith("_")}
        options = {
            key: value for key, value in attributes.items() if isinstance(value, int | float | str | list | None)
        }
        forwards_arguments = options.keys() == {"training"} or expression == "NLLLoss2d()"
        signatures = map(inspect.signature, [module.forward] if forwards_arguments else [module.forward, type(module)])
        return options, [[(p.name, p.default) for p in signature.parameters.values()] for signature in signatures]

    assert describe_interface(build_module(ctensor, expression)) == describe_interface(build_module(torch, expression))


@pytest.mark.parametrize("name", IN_PLACE_ACTIVATIONS)
def test_in_place_function_modifies_its_input_and_has_the_same_gradient(name):
    def apply_in_place(library, leaf):
        library.manual_seed(0)
        input = leaf.requires_grad_().clone()
        assert getattr(library.nn.functional, f"{name}_")(input, *IN_PLACE_ACTIVATIONS[name]) is input
        return input, library.autograd.grad(input.sum(), leaf)

    assert_matches_torch(apply_in_place, X)


@pytest.mark.parametrize(
    "expression",
    EXTREME_VALUE_CALLS.split(),
)
def test_activation_matches_pytorch_at_kinks_and_extremes(expression):
    def apply_activation(library, x):
        result = eval(expression, vars(library.nn.functional) | {"x": x.requires_grad_()})
        return result, library.autograd.grad(result.sum(), x)

    magnitudes = np.array([1e30, 200, 88, 21, 15, 3, 1, 1e-4, 1e-30, 0], np.float32)
    assert_matches_torch(apply_activation, np.concatenate([magnitudes, -magnitudes[1:], [-1e3]]).astype(np.float32))


@pytest.mark.parametrize("name", ["hardsigmoid", "hardswish", "mish", "selu", "celu", "hardshrink", "softshrink"])
def test_activation_propagates_nan(name):
    assert getattr(F, name)(ctensor.full((19,), math.nan)).isnan().all()


def test_elu_keeps_relative_accuracy_near_zero():
    x = -ctensor.logspace(-30, 2, 500)
    np.testing.assert_allclose(F.elu(x).numpy(), np.expm1(x.double().numpy()), rtol=5e-7)


@pytest.mark.parametrize("method", ["log_prob", "predict"])
def test_adaptive_softmax_scores_all_classes_as_pytorch_does(method):
    expression = "AdaptiveLogSoftmaxWithLoss(6, 9, [2, 4], 1.5)"
    inputs = np.concatenate([X, Y, Z])
    assert_matches_torch(lambda library, x: getattr(build_module(library, expression), method)(x), inputs)


@pytest.mark.parametrize("shape", [(40, 90, 100), (100, 90, 40)])
def test_bilinear_matches_einsum_across_blocks_of_samples(shape):
    ctensor.manual_seed(0)
    shapes = (700, shape[1]), (700, shape[2]), shape
    inputs = [ctensor.randint(-1, 2, size).float().requires_grad_() for size in shapes]
    results = F.bilinear(*inputs), ctensor.einsum("ni,noi->no", inputs[0], ctensor.einsum("nj,oij->noi", *inputs[1:]))
    actual, expected = ([result, *ctensor.autograd.grad(result, inputs, results[1].sign())] for result in results)
    assert all(map(ctensor.equal, actual, expected))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("target", [np.array([-100, -100]), np.zeros((2, 0), np.float32)])
def test_cross_entropy_accepts_zero_classes(target, reduction):
    assert_matches_torch(
        lambda library, x, target: library.nn.functional.cross_entropy(x, target, reduction=reduction),
        np.zeros((2, 0), np.float32),
        target,
    )


def test_chunked_linear_cross_entropy_saves_no_logits():
    inputs = [ctensor.randn(shape, requires_grad=True) for shape in ((64, 4), (50, 4))]
    options, saved_sizes = ctensor.nn.LinearCrossEntropyOptions(batch_chunk_size=16), []
    with ctensor.autograd.graph.saved_tensors_hooks(lambda x: saved_sizes.append(x.numel()) or x, lambda x: x):
        F.linear_cross_entropy(*inputs, ctensor.randint(50, (64,)), options=options)
    assert max(saved_sizes) <= 64


@pytest.mark.parametrize(
    "shapes", [[(24, 8), (3, 8, 16)], [(3, 16, 8), (8, 24)], [(16, 24), (24, 8)], [(3, 16, 8), (3, 8, 16)]]
)
def test_grouped_mm_matches_pytorch(shapes):
    def multiply_groups(library, a, b):
        offsets = None if a.ndim == b.ndim == 3 else library.tensor([8, 8, 24], dtype=library.int32)
        result = library.nn.functional.grouped_mm(a.requires_grad_(), b.requires_grad_(), offs=offsets)
        return result, library.autograd.grad(result, (a, b), result.detach().cos())

    rng = np.random.default_rng(0)
    assert_matches_torch(multiply_groups, *(rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes))


def test_pairwise_distance_accepts_pytorch_keywords():
    assert F.pairwise_distance(x1=ctensor.tensor([3.0, 4]), x2=ctensor.zeros(2), eps=0).item() == 5


def test_loss_subclass_may_define_another_reduction():
    assert ctensor.nn.modules.loss._Loss(reduction="median").reduction == "median"


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("F.celu(x, 0)", "alpha"),
        ("F.softshrink(x, -1)", "lambd"),
        ("F.rrelu(x, 0.5, 0.1)", "lower"),
        ("F.prelu(x, x[0, :2])", "weight"),
        ("F.prelu(x, x[0].double())", "weight"),
        ("F.glu(x)", "even"),
        ("F.hardswish(x.long())", "int64"),
        ("F.dropout1d(x[0])", "dimensions"),
        ("F.dropout2d(x[0])", "dimensions"),
        ("F.alpha_dropout(x, 1.5)", "p must"),
        ("F.bilinear(x, x[:1], T.ones(2, 3, 3))", "input2"),
        ("F.bilinear(x, x, T.ones(2, 3, 4))", "weight"),
        ("F.kl_div(x, x.long())", "floating-point"),
        ("F.gaussian_nll_loss(x, x, -x)", "var"),
        ("F.gaussian_nll_loss(x, x, x[0])", "var"),
        ("F.margin_ranking_loss(x, x, x[0])", "dimensions"),
        ("F.cosine_embedding_loss(x, x, x)", "shapes"),
        ("F.triplet_margin_loss(x, x, x, margin=0)", "margin"),
        ("F.multi_margin_loss(x, T.arange(4))", "got 3"),
        ("F.multi_margin_loss(x[0], T.tensor(-1))", "got -1"),
        ("F.multi_margin_loss(x, T.arange(3))", "target"),
        ("F.cross_entropy(x[:, :0], T.zeros(4).long())", "out of bounds"),
        ("T.nn.MSELoss(reduction='median')(x, x)", "reduction"),
        ("T.nn.Hardtanh(1, 1)", "max_val"),
        ("T.nn.Softmax2d()(x)", "dimensions"),
        ("T.nn.Unflatten(0, 4)", "unflattened_size"),
        ("T.nn.AdaptiveLogSoftmaxWithLoss(3, 5, [2, 5])", "cutoffs"),
        ("T.nn.AdaptiveLogSoftmaxWithLoss(3, 3, [2], 1)(x, T.arange(4))", "target"),
    ],
)
def test_invalid_argument_raises_pytorch_exception_type(expression, message):
    assert_both_raise(
        lambda library: eval(expression, {"T": library, "F": library.nn.functional, "x": library.ones(4, 3)}), message
    )
