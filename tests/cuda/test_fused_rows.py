"""The fused softmax, cross entropy and normalization kernels on a GPU."""

import math

import numpy as np
import pytest

import ctensor
import ctensor.nn.functional as F
from tests.cuda import mock_driver
from tests.cuda.support import HAS_GPU, requires_mock_driver
from tests.support.fused_rows import check_cross_entropy, check_norm, check_softmax
from tests.support.reference import FLOAT_DTYPES, to_numpy

DTYPES = FLOAT_DTYPES if HAS_GPU else ["bfloat16"]  # the mock driver compiles each variant with g++
# Rows that take part of a warp or several warps, with and without whole vectors, and rows that exceed the registers.
ROW_SHAPES = [(300, 3), (37, 40), (5, 131), (3, 2056), (5, 4099), (3, 17000)]
CHANNEL_SHAPES = [(4, 10), (300, 8), (9, 4, 3), (2, 6, 37), (3, 2, 131), (2, 2, 16500), (3, 6, 2, 3), (2, 8, 17, 19)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_softmax_matches_float64(dtype):
    for shape in [*ROW_SHAPES, (2, 700, 3), (3, 5, 70)]:
        check_softmax(shape, 1, dtype, "cuda")


@pytest.mark.parametrize("dtype", DTYPES)
def test_cross_entropy_matches_float64(dtype):
    for index, shape in enumerate([*ROW_SHAPES, (2, 700, 3), (3, 5, 9, 8)]):
        for seed in (index, index + 1):
            check_cross_entropy(shape, dtype, seed, "cuda")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["layer", "rms", "training", "eval", 2])
def test_norm_matches_float64(kind, dtype):
    for index, shape in enumerate(ROW_SHAPES if kind in ("layer", "rms") else CHANNEL_SHAPES):
        for seed in (index, index + 1):
            check_norm(kind, shape, dtype, seed, "cuda")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.layer_norm(x, (40,), x[0, 0], x[0, 1]),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: F.cross_entropy(x[0], x[1].argmax(1)),
        lambda x: x.softmax(2),
    ],
)
def test_fused_operator_accepts_unaligned_operands(function):
    values, outcomes = ctensor.randn(2 * 4 * 40 + 1), []
    for leaf in (values.clone().requires_grad_(), values.cuda().requires_grad_()):
        result = function(leaf[1:].view(2, 4, 40))
        (grad,) = ctensor.autograd.grad(result, leaf, leaf.detach()[1 : 1 + result.numel()].view(result.shape))
        outcomes.append([result.cpu(), grad.cpu()])
    ctensor.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-5)


def test_softmax_handles_non_finite_values_as_the_cpu_does():
    rows = ctensor.zeros(5, 200)
    rows[0, 3], rows[1, 18], rows[2], rows[3, :-1], rows[4] = math.nan, math.inf, -math.inf, -math.inf, -3e38
    for function in (ctensor.softmax, ctensor.log_softmax):
        np.testing.assert_allclose(to_numpy(function(rows.cuda(), 1)), to_numpy(function(rows, 1)), rtol=1e-6)


@pytest.mark.parametrize(("scale", "mean"), [(2.0**70, 0), (1, 1e5)], ids=["overflow", "cancellation"])
def test_norm_has_unit_variance_for_extreme_inputs(scale, mean):
    x = (ctensor.randn(4, 4, 200) * scale + mean).cuda()
    for result, dims in [(F.layer_norm(x, (200,)), 2), (F.batch_norm(x, None, None, training=True), (0, 2))]:
        np.testing.assert_allclose(to_numpy(result.cpu().double().var(dims, correction=0)), 1, rtol=2e-5)


def test_cross_entropy_defers_the_error_for_a_bad_target():
    logits = ctensor.zeros(3, 4, device="cuda")
    with pytest.raises(IndexError, match="target 4 is out of bounds for 4 classes"):
        F.cross_entropy(logits, ctensor.tensor([0, 4, -100]).cuda()).item()
    assert F.cross_entropy(logits, ctensor.tensor([0, 3, -100]).cuda()).item() == pytest.approx(math.log(4))


@requires_mock_driver
def test_fused_operators_make_no_read_to_the_host():
    x, target = ctensor.randn(4, 8, device="cuda", requires_grad=True), ctensor.tensor([0, 1, 2, -100]).cuda()
    layers = ctensor.nn.Sequential(ctensor.nn.LayerNorm(8), ctensor.nn.BatchNorm1d(8), ctensor.nn.Softmax(1)).cuda()
    for _ in range(2):  # the first step loads the kernels
        sync_count = mock_driver.get_host_sync_count()
        F.cross_entropy(layers(x), target, label_smoothing=0.1).backward()
    assert mock_driver.get_host_sync_count() == sync_count


def test_cross_entropy_under_autocast_gives_a_float32_loss():
    logits, target = ctensor.randn(6, 40).bfloat16().cuda().requires_grad_(), ctensor.arange(6).cuda()
    with ctensor.autocast("cuda"):
        loss = F.cross_entropy(logits, target)
    expected = F.cross_entropy(logits.cpu().float(), target.cpu())
    ctensor.testing.assert_close(loss.cpu(), expected)
    ctensor.testing.assert_close(*(ctensor.autograd.grad(value, logits)[0].cpu() for value in (loss, expected)))


def test_weight_norm_matches_cpu():
    def compute_gradients(device):
        ctensor.manual_seed(0)
        module = ctensor.nn.utils.parametrizations.weight_norm(ctensor.nn.Linear(40, 3)).to(device)
        return module.weight, *ctensor.autograd.grad(module.weight.exp().sum(), list(module.parameters())[1:])

    for actual, expected in zip(compute_gradients("cuda"), compute_gradients("cpu"), strict=True):
        np.testing.assert_allclose(to_numpy(actual), to_numpy(expected), 1e-4, 1e-5)
