"""Embedding bags, the CTC loss, the multi-class margin losses and pdist, which have kernels of their own."""

import math

import numpy as np
import pytest

import ctensor
import ctensor.nn.functional as F
from ctensor.autograd import gradcheck, gradgradcheck
from tests.support.loss_kernels import check_ctc_loss, check_embedding_bag, check_margin_losses, check_pdist
from tests.support.reference import assert_both_raise, assert_matches_torch

PRECISIONS = pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])


@PRECISIONS
@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max"])
def test_embedding_bag_matches_pytorch_for_each_block_of_columns(mode, dtype, tolerance):
    for width in (1, 8, 15, 56, 127, 256, 1031):
        check_embedding_bag("cpu", mode, width, dtype, tolerance)


@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16])
@pytest.mark.parametrize("mode", ["sum", "max"])
def test_embedding_bag_of_strided_reduced_precision_weight_rounds_once(mode, dtype):
    ctensor.manual_seed(0)
    table, indices = ctensor.randint(-99, 99, (254, 254)).to(dtype), ctensor.randint(127, (3, 50))
    for weight in (table[::2, 1:128], table.T[:127, ::2]):
        rows = weight.float()[indices]
        expected = rows.sum(1) if mode == "sum" else rows.amax(1)
        assert ctensor.equal(F.embedding_bag(indices, weight, mode=mode), expected.to(dtype))


def test_embedding_bag_divides_each_gradient_by_its_index_frequency():
    weight = ctensor.zeros(4, 1, requires_grad=True)
    indices, offsets = ctensor.tensor([0, 0, 0, 1, 2, 2, 3]), ctensor.tensor([0, 5])
    F.embedding_bag(indices, weight, offsets, scale_grad_by_freq=True, mode="sum").backward(
        ctensor.tensor([[1.0], [3]])
    )
    assert weight.grad.flatten().tolist() == [1, 1, 2, 3]


@pytest.mark.parametrize(("mode", "expected"), [("sum", 3), ("mean", 1.5), ("max", 2)])
def test_embedding_bag_ignores_indices_after_the_last_offset(mode, expected):
    weight = ctensor.tensor([[1.0], [2], [4]], requires_grad=True)
    result = F.embedding_bag(ctensor.arange(3), weight, ctensor.tensor([0, 2]), mode=mode, include_last_offset=True)
    result.sum().backward()
    assert (result.item(), weight.grad[2].item()) == (expected, 0)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(("index_shape", "weight_shape"), [((2, 0), (3, 2)), ((0, 2), (0, 2)), ((2, 2), (3, 0))])
def test_embedding_bag_of_empty_operands_gives_zeros(mode, index_shape, weight_shape):
    weight = ctensor.ones(weight_shape, requires_grad=True)
    result = F.embedding_bag(ctensor.zeros(index_shape, dtype=ctensor.int32), weight, mode=mode)
    result.sum().backward()
    assert ctensor.equal(result, ctensor.zeros(index_shape[0], weight_shape[1]))
    assert ctensor.equal(weight.grad, ctensor.zeros(weight_shape))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag_has_second_derivatives(mode):
    ctensor.manual_seed(0)
    indices = ctensor.tensor([[0, 2, 1], [1, 1, 1], [2, 2, 0]])
    inputs = [ctensor.randn(3, 3, dtype=ctensor.float64, requires_grad=True) for _ in range(1 + (mode == "sum"))]

    def reduce_bags(weight, scales=None):
        return F.embedding_bag(indices, weight, mode=mode, per_sample_weights=scales, padding_idx=1).square()

    assert gradcheck(reduce_bags, inputs) and gradgradcheck(reduce_bags, inputs)


def test_embedding_bag_accepts_the_deprecated_argument_order():
    with pytest.warns(UserWarning, match="deprecated"):
        assert F.embedding_bag(ctensor.eye(2), ctensor.tensor([[0, 1]])).tolist() == [[0.5, 0.5]]


def test_embedding_bag_rescales_selected_rows_to_max_norm():
    def reduce_bags(library, weight):
        return library.nn.functional.embedding_bag(library.tensor([[0, 2, 2]]), weight, max_norm=1.5), weight

    assert_matches_torch(reduce_bags, np.arange(8.0).reshape(4, 2))


@PRECISIONS
@pytest.mark.parametrize("max_target_length", [0, 1, 7, 8, 16, 37])
def test_ctc_loss_matches_pytorch(max_target_length, dtype, tolerance):
    for seed in range(4):
        check_ctc_loss("cpu", seed, max_target_length, dtype, tolerance)


def test_ctc_loss_matches_pytorch_for_unbatched_and_batch_first_inputs():
    def compute_losses(library, logits):
        log_probs, targets = (
            logits.requires_grad_().log_softmax(2),
            library.tensor([[1, 2], [3, 3]], dtype=library.int32),
        )
        lengths = library.tensor([5, 4]), library.tensor([2, 2])
        batch = library.nn.CTCLoss(reduction="none")(log_probs.transpose(0, 1), targets, *lengths)
        single = library.nn.CTCLoss()(log_probs[0], targets[0], lengths[0][0], lengths[1][0])
        return batch, single, library.autograd.grad(batch.sum() + single, logits)

    assert_matches_torch(compute_losses, np.random.default_rng(0).standard_normal((2, 5, 4)))


def test_ctc_loss_without_alignment_is_infinite_with_a_nan_gradient():
    log_probs = ctensor.zeros(3, 2, 3).log_softmax(2).requires_grad_()
    losses = F.ctc_loss(log_probs, ctensor.tensor([1, 1, 2]), [2, 0], [2, 1], reduction="none")
    losses.sum().backward()
    assert losses.tolist() == [math.inf] * 2
    assert log_probs.grad[:2, 0].isnan().all() and not log_probs.grad[2].any() and not log_probs.grad[:, 1].any()


def test_ctc_loss_gives_a_masked_class_a_zero_gradient():
    logits = ctensor.tensor([[0, -math.inf, 0]] * 2, requires_grad=True)
    loss = F.ctc_loss(logits.log_softmax(1), ctensor.tensor([2]), [2], [1])
    loss.backward()
    assert loss.item() == pytest.approx(-math.log(3 / 4))
    np.testing.assert_allclose(logits.grad.numpy(), [[1 / 6, 0, -1 / 6]] * 2, atol=1e-6)


@pytest.mark.parametrize("label", [-1, 3])
def test_ctc_loss_rejects_a_label_that_is_not_a_class(label):
    with pytest.raises(IndexError, match=f"index {label} is out of bounds"):
        F.ctc_loss(ctensor.zeros(4, 3), ctensor.tensor([1, label]), [4], [2])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.ctc_loss(x, ctensor.tensor([1]), [3], [1]),
        F.pdist,
        lambda x: F.multi_margin_loss(x, ctensor.arange(3), 2),
    ],
)
def test_missing_second_derivative_raises(function):
    x = ctensor.eye(3, requires_grad=True)
    (gradient,) = ctensor.autograd.grad(function(x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="not implemented"):
        gradient.sum().backward()


@pytest.mark.parametrize("class_count", [1, 5, 16, 1030])
def test_margin_losses_match_pytorch(class_count):
    check_margin_losses("cpu", class_count)


@PRECISIONS
@pytest.mark.parametrize("shape", [(2, 1), (9, 16), (6, 21), (4, 520), (131, 3)])
def test_pdist_matches_pytorch(shape, dtype, tolerance):
    check_pdist("cpu", shape, dtype, tolerance)


@pytest.mark.parametrize("p", [0, 1, 2, 3, math.inf])
def test_pdist_propagates_nan(p):
    points = ctensor.arange(60.0).view(3, 20)
    points[1, 0] = math.nan
    assert F.pdist(points, p).isnan().tolist() == [True, False, True]


@pytest.mark.parametrize("shape", [(0, 3), (1, 3), (3, 0)])
def test_pdist_of_empty_input_matches_pytorch(shape):
    assert_matches_torch(lambda library, points: library.pdist(points), np.ones(shape))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("F.embedding_bag(index([0, 1]), x, index([1]))", r"offsets\[0\] = 1"),
        ("F.embedding_bag(index([0, 1]), x, index([0, 3]))", r"offsets\[1\] = 3"),
        ("F.embedding_bag(index([0, 1, 2]), x, index([0, 2, 1]))", r"offsets\[2\] = 1"),
        ("F.embedding_bag(index([[0, 4]]), x)", "index 4"),
        ("F.embedding_bag(index([0]), x)", "offsets"),
        ("F.embedding_bag(index([[0]]), x, index([0]))", "offsets"),
        ("F.embedding_bag(index([0]), x, index([0])[:0], include_last_offset=True)", "at least 1"),
        ("F.embedding_bag(index([[0]]), x, mode='min')", "mode"),
        ("F.embedding_bag(index([[0]]), x, padding_idx=4)", "padding_idx"),
        ("F.embedding_bag(index([[0]]), x, mode='sum', per_sample_weights=x)", "per_sample_weights"),
        ("F.embedding_bag(index([[0]]), x, per_sample_weights=x[:1, :1])", "per_sample_weights"),
        ("F.ctc_loss(x, index([1]), [5], [1])", "input_lengths"),
        ("F.ctc_loss(x, index([1]), [4, 4], [1])", "input_lengths"),
        ("F.ctc_loss(x, index([1, 2]), [4], [1])", "target_lengths"),
        ("F.ctc_loss(x[:, None], index([[1]]), [4], [2])", "target_lengths"),
        ("F.ctc_loss(x[:, None], index([[1]]), [4], [-1])", "target_lengths"),
        ("F.ctc_loss(x, index([1]), [4], [1], blank=3)", "blank"),
        ("F.multilabel_margin_loss(x[0], index([0, 3, -1]))", "target"),
        ("F.multilabel_margin_loss(x[0], index([0, -1]))", "target"),
        ("F.pdist(x[0])", "2 dimensions"),
        ("F.pdist(x, -1)", "p must"),
    ],
)
def test_invalid_argument_raises_pytorch_exception_type(expression, message):
    assert_both_raise(
        lambda library: eval(
            expression, {"F": library.nn.functional, "index": library.tensor, "x": library.ones(4, 3)}
        ),
        message,
    )


def test_ctc_loss_uses_the_operands_that_it_checked():
    log_probs, targets = ctensor.arange(400.0).view(100, 1, 4).sin().log_softmax(2), ctensor.tensor([[1, 2, 3] * 10])
    expected = F.ctc_loss(log_probs, targets, [100], [30])

    class ReplacingLength:
        def __index__(self):
            log_probs.data, targets.data = log_probs[:1].clone(), targets[:, :1].clone()
            return 30

    assert F.ctc_loss(log_probs, targets, [100], [ReplacingLength()]) == expected
