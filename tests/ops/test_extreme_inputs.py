"""Results and gradients for extreme-magnitude, zero and non-finite inputs, zero-weight losses and masked attention."""

import math

import numpy as np
import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from ctensor._ops.nn import composite_attention
from ctensor._spec.pointwise import POINTWISE
from ctensor.nn.functional import _attention
from tests.support.reference import assert_matches_torch, make_random_array, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
MAGNITUDES = [0, 1e-42, 1e-30, 1e-20, 1e-8, 0.5, 1, 2, 15, 100, 1e10, 1e20, 1e30, math.inf]
INPUT_VALUES = np.array([*MAGNITUDES, *(-magnitude for magnitude in MAGNITUDES[1:])], np.float32)
# PyTorch has no dense gradient for floor_divide and sgn, and returns a finite gradient at the poles of digamma.
DIFFERENTIABLE_SPECS = [
    spec for spec in POINTWISE if spec.grads and spec.name not in ("floor_divide", "sgn", "digamma")
]
EXPRESSIONS = [
    *(f"T.{spec.name}({'x, y' if ' ' in spec.operands else 'x'})"
      for spec in DIFFERENTIABLE_SPECS if not spec.name.startswith("_")),
    *(f"x ** {exponent}" for exponent in (0, 1, 2, 3, -1, -2, 0.5, 2.5)),
    *(f"F.{name}(x)" for name in ("gelu", "silu", "elu", "softplus", "logsigmoid", "leaky_relu", "hardtanh")),
    *(f"F.{name}_loss(x, y, reduction='none')" for name in ("mse", "l1", "smooth_l1", "huber")),
    *(f"F.smooth_l1_loss(x, y, reduction='none', beta={beta})" for beta in (1e-25, 1e25)),
    *(f"pairs.norm({p}, -1)" for p in (1, 2, 3, 0.5, 1.5, "T.inf")),
    *(f"pairs.{name}(-1)" for name in ("prod", "var", "std", "mean")),
    "x ** y", "2 ** x", "x.logit()", "x.addcdiv(x, y, value=0.5)", "F.gelu(x, approximate='tanh')",
    "F.binary_cross_entropy(x.clamp(0, 1), y.clamp(0, 1), reduction='none')",
    "F.binary_cross_entropy_with_logits(x, (y + 0.5).clamp(0, 1), reduction='none')", "T.special.xlog1py(x, y)",
    "F.cross_entropy(pairs, T.zeros(len(x)).long(), reduction='none', label_smoothing=0.1)",
]  # fmt: skip


def compute_value_and_gradients(library, expression, dtype, x, y):
    """Return the value of `expression` and its gradients with respect to `x` and `y` as rows of a float32 array."""
    x, y = (library.tensor(array, dtype=getattr(library, dtype), requires_grad=True) for array in (x, y))
    variables = {"T": library, "F": library.nn.functional, "x": x, "y": y, "pairs": library.stack([x, y], -1)}
    result = eval(expression, variables)
    grads = library.autograd.grad(result.sum(), (x, y), materialize_grads=True)
    return np.array([to_numpy(tensor) for tensor in (result, *grads)], np.float32)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_gradient_matches_float64_wherever_pytorch_does(expression):
    x, y = (grid.ravel() for grid in np.meshgrid(INPUT_VALUES, INPUT_VALUES))
    expected = compute_value_and_gradients(torch, expression, "float64", x, y)
    is_close = [
        np.isclose(compute_value_and_gradients(library, expression, "float32", x, y), expected, rtol=1e-3, atol=1e-18)
        for library in (ctensor, torch)
    ]
    assert is_close[1].any()
    assert [(row, x[index], y[index]) for row, index in np.argwhere(is_close[1] & ~is_close[0])] == []


@pytest.mark.parametrize(
    ("expression", "x", "y"),
    [
        ("x / y", 3e-38, 1e-30),
        ("x.atan2(y)", 1e-30, 2e-30),
        ("x.atan2(y)", 1e30, 2e30),
        ("x.asinh()", -1e30, 0),
        ("x.sinc()", 100_000.25, 0),
        ("x.sinc()", 0.004, 0),
        ("F.gelu(x, approximate='tanh')", 1e20, 0),
        ("F.binary_cross_entropy_with_logits(x, y, reduction='none')", -30, 0),
        ("F.smooth_l1_loss(x, y, beta=1e25, reduction='none')", 1e20, 0),
        ("pairs.prod(-1)", 1e-30, 1e-30),
        ("pairs.std(-1)", 3e38, 0),
        *((f"pairs.norm({p}, -1)", x, 2 * x) for p in (2, 3, 1.5, -2) for x in (1e-30, 1e30)),
        ("pairs.norm(30, -1)", 100, 99),
    ],
)
def test_gradient_matches_float64_where_an_intermediate_overflows_or_underflows(expression, x, y):
    x, y = np.array([x, 1.5], np.float32), np.array([y, 0.5], np.float32)
    actual, expected = (
        compute_value_and_gradients(ctensor, expression, "float32", x, y),
        compute_value_and_gradients(torch, expression, "float64", x, y),
    )
    if "logits" in expression:  # PyTorch's value has catastrophic cancellation in float64 too
        expected[0, 0] = math.exp(x[0])
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dim", [None, 0, -1, (0, 2)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_norm_is_homogeneous_over_the_whole_range(dtype, dim, keepdim):
    array = make_random_array(np.random.default_rng(0), (2, 3, 4), dtype)
    array[:, 1] = 0
    for scale in (1e-200, 1e200) if dtype == "float64" else (1e-30, 1e30):
        actual, expected = (ctensor.tensor(values).norm(2, dim, keepdim) for values in (array * scale, array))
        np.testing.assert_allclose(to_numpy(actual), to_numpy(expected) * scale, rtol=1e-5)


@pytest.mark.parametrize(
    "normalize",
    [
        lambda x: F.layer_norm(x, (4,), eps=1e-12),
        lambda x: F.rms_norm(x, (4,), eps=1e-12),
        lambda x: F.batch_norm(x, None, None, training=True, eps=1e-12),
        F.normalize,
    ],
)
def test_normalization_is_scale_invariant_where_the_variance_overflows(normalize):
    results, (x, grad_output) = [], ctensor.randn(2, 5, 4)
    for scale in (1, 2.0**70):
        result = normalize((leaf := x.clone().requires_grad_()) * scale)
        results.append([to_numpy(result), to_numpy(ctensor.autograd.grad(result, leaf, grad_output)[0])])
    np.testing.assert_allclose(*results, atol=1e-5)


def test_logsumexp_gradient_is_zero_for_finite_element_when_another_is_infinite():
    assert_matches_torch(lambda T, x: T.autograd.grad(x.requires_grad_().logsumexp(0), x), np.array([800, math.inf]))


# Losses


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("target", [[-100, -100], [0, 0]], ids=["ignored", "zero_weight"])
@pytest.mark.parametrize(
    "loss_function",
    [F.nll_loss, F.cross_entropy, lambda *args, **options: F.cross_entropy(*args, **options, label_smoothing=0.1)],
)
def test_class_loss_gradient_is_zero_when_total_target_weight_is_zero(loss_function, target, reduction):
    logits = ctensor.tensor([[0.5, 2], [1.5, -1]], requires_grad=True)
    result = loss_function(logits, ctensor.tensor(target), None if target[0] else ctensor.zeros(2), reduction=reduction)
    result.backward()
    assert result.item() == pytest.approx(math.nan if reduction == "mean" else 0, nan_ok=True)  # as in PyTorch
    assert logits.grad.tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("fill_value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize(
    "loss_function",
    [
        F.cross_entropy,
        lambda logits, target: F.cross_entropy(logits, target, label_smoothing=0.1),
        lambda logits, target: F.nll_loss(logits.log_softmax(1), target),
    ],
)
def test_class_loss_ignores_non_finite_logits_of_an_ignored_sample(loss_function, fill_value):
    results = []
    for value in (fill_value, 0):
        logits = ctensor.tensor([[0.5, 2], [value, value]], requires_grad=True)
        result = loss_function(logits, ctensor.tensor([1, -100]))
        results.append((result.item(), ctensor.autograd.grad(result, logits)[0].tolist()))
    assert results[0] == results[1]


@pytest.mark.parametrize("loss_function", [F.mse_loss, F.l1_loss])
def test_regression_loss_gradient_is_zero_when_every_weight_is_zero(loss_function):
    prediction = ctensor.ones(2, requires_grad=True)
    result = loss_function(prediction, ctensor.zeros(2), weight=ctensor.zeros(2))
    assert result.isnan() and ctensor.autograd.grad(result, prediction)[0].tolist() == [0, 0]


def test_cross_entropy_ignores_a_masked_class_of_probability_zero():
    loss = F.cross_entropy(ctensor.tensor([[0, -math.inf, 0]]), ctensor.tensor([[0.5, 0, 0.5]]))
    assert loss.item() == pytest.approx(math.log(2))


def test_binary_cross_entropy_with_logits_is_zero_for_infinite_logits_matching_target():
    logits = ctensor.tensor([math.inf, -math.inf], requires_grad=True)
    loss = F.binary_cross_entropy_with_logits(logits, ctensor.tensor([1.0, 0]))
    assert (loss.item(), ctensor.autograd.grad(loss, logits)[0].tolist()) == (0, [0, 0])


# Attention


def run_attention(inputs, query_count, **options):
    """Return the results of the first `query_count` queries, and the gradients of their sum of squares."""
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    result = F.scaled_dot_product_attention(*leaves, **options)[..., :query_count, :]
    no_grad_result = F.scaled_dot_product_attention(*inputs, **options)[..., :query_count, :]
    return [
        to_numpy(tensor) for tensor in (result, no_grad_result, *ctensor.autograd.grad(result.square().sum(), leaves))
    ]


@pytest.mark.parametrize("fill_value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("operand_index", [0, 1, 2], ids=["query", "key", "value"])
@pytest.mark.parametrize("mask_kind", ["causal", "bool", "float", "both", "learned"])
@pytest.mark.parametrize("is_fused", [True, False])
def test_attention_ignores_masked_non_finite_inputs(mask_kind, operand_index, fill_value, is_fused, monkeypatch):
    monkeypatch.setattr(composite_attention, "MAX_BLOCK_QUERIES", 3)
    monkeypatch.setattr(_attention, "_can_use_fused_kernel", lambda *inputs: is_fused)
    is_unmasked = ctensor.arange(7) < 4
    bias = ctensor.zeros(7).where(is_unmasked, -math.inf)
    options = {
        "causal": {"is_causal": True},
        "bool": {"attn_mask": is_unmasked},
        "float": {"attn_mask": bias},
        "both": {"attn_mask": ctensor.arange(7) != 1, "is_causal": True},
        "learned": {"attn_mask": bias.clone().requires_grad_()},
    }[mask_kind]
    inputs = ctensor.rand(3, 2, 2, 7, 4)
    expected = run_attention(inputs, 4, **options)
    inputs[operand_index, 1, 0, 4:, 2] = fill_value
    for pair in zip(run_attention(inputs, 4, **options), expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


def test_attention_ignores_a_future_key_whose_score_overflows():
    query, key = ctensor.full((2, 3, 2), 1e10), ctensor.tensor([[0, 0], [0, 0], [1e30, 1e30]])
    assert F.scaled_dot_product_attention(query[0], key, query[1], is_causal=True)[:2].unique().tolist() == [1e10]


@pytest.mark.parametrize("operand_index", [1, 2], ids=["key", "value"])
def test_attention_propagates_an_unmasked_nan(operand_index):
    inputs = ctensor.rand(3, 4, 2)
    inputs[operand_index, 2] = math.nan
    result, _, query_grad, _, _ = run_attention(inputs, 4, is_causal=True)
    assert np.isnan(result).all(1).tolist() == np.isnan(query_grad).all(1).tolist() == [False, False, True, True]


@pytest.mark.parametrize("shape", [(4, 3), (2, 4, 3), (2, 2, 4, 3)])
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_result_supports_in_place_addition(shape, is_causal):
    def compute_input_gradient(library, x):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            result = library.nn.functional.scaled_dot_product_attention(x.requires_grad_(), x, x, is_causal=is_causal)
        result += x
        return library.autograd.grad(result.square().sum(), x)

    assert_matches_torch(compute_input_gradient, make_random_array(np.random.default_rng(0), shape, "float64"))


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("key_head_count", [1, 2, 4])
def test_attention_heads_merge_without_a_copy(is_causal, key_head_count):
    def merge_attention_heads(library, query, key):
        query, key = query.transpose(1, 2), key.transpose(1, 2)
        result = library.nn.functional.scaled_dot_product_attention(
            query, key, key, is_causal=is_causal, enable_gqa=True
        )
        return result.transpose(1, 2).view(2, 5, -1)

    assert_matches_torch(
        merge_attention_heads,
        *(make_random_array(np.random.default_rng(0), (2, 5, head_count, 3)) for head_count in (4, key_head_count)),
    )


# Variances, distances and products


@pytest.mark.parametrize("shape", [(3, 2), (40, 5), (3000, 70)])
@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize("magnitude", [1e170, 1e300])
def test_variance_overflows_to_infinity(magnitude, dim, shape):
    x = ctensor.rand(shape, dtype=ctensor.float64) * magnitude
    assert x.var(dim).isposinf().all() and x.std(dim).isposinf().all()
    for non_finite in (math.inf, math.nan):
        assert x.index_fill(dim or 0, ctensor.tensor([1]), non_finite).var(dim).isnan().all()


@pytest.mark.parametrize(("p", "point_count"), [(2, 5), (2, 40), (3, 5)])
@pytest.mark.parametrize(
    ("dtype", "exponent"), [("float32", 62), ("float32", 100), ("float32", -70), ("float64", 900), ("float64", -900)]
)
def test_cdist_is_scale_equivariant(dtype, exponent, p, point_count):
    points = np.random.default_rng(0).normal(size=(2, point_count, 3)).astype(dtype)
    points[0, 0] = points[1, 0]
    results = []
    for scale in (1, 2.0**exponent):
        scaled_points = ctensor.tensor(points * scale, requires_grad=True)
        distances = ctensor.cdist(scaled_points[0], scaled_points[1], p)
        results.append(
            (to_numpy(distances) / scale, to_numpy(ctensor.autograd.grad(distances.sum(), scaled_points)[0]))
        )
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("factors", [[1e30, 1e20], [1e-30, 1e-20]])
def test_scatter_product_gradient_is_finite_where_the_product_is_out_of_range(factors):
    source = ctensor.tensor(factors, requires_grad=True)
    ctensor.ones(1).scatter_reduce(0, ctensor.tensor([0, 0]), source, "prod").backward()
    assert source.grad.tolist() == pytest.approx(factors[::-1], rel=1e-6, abs=0)


@pytest.mark.parametrize("normalize", [F.layer_norm, F.rms_norm])
def test_normalization_rejects_a_tensor_as_normalized_shape(normalize):
    with pytest.raises(TypeError, match="normalized_shape must be a sequence of ints"):
        normalize(ctensor.ones(2), ctensor.ones(1).expand(1 << 40))
