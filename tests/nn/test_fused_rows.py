"""The fused softmax, cross entropy and normalization kernels on the CPU."""

import math

import numpy as np
import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from tests.support.fused_rows import check_cross_entropy, check_norm, check_softmax
from tests.support.reference import FLOAT_DTYPES, assert_both_raise, assert_matches_torch, make_random_array, to_numpy

# Lengths around the vector widths, the blocks of a sum, and the size of a tile.
ROW_SHAPES = [(1, 1), (70, 3), (33, 8), (5, 15), (40, 17), (3, 47), (300, 64), (2, 1025), (3, 2100)]
CHANNEL_SHAPES = [(4, 10), (300, 6), (70, 520), (9, 4, 3), (2, 6, 37), (40, 2, 130), (3, 70, 2, 3), (2, 8, 33, 35)]
OPERATORS = {
    "layer_norm": lambda x, w: F.layer_norm(x, x.shape[-1:], w[: x.shape[-1]], w[: x.shape[-1]]),
    "rms_norm": lambda x, w: F.rms_norm(x, x.shape[-1:], w[: x.shape[-1]]),
    "group_norm": lambda x, w: F.group_norm(x, 2, w[: x.shape[1]], w[: x.shape[1]]),
    "batch_norm": lambda x, w: F.batch_norm(x, None, None, w[: x.shape[1]], w[: x.shape[1]], True),
    "softmax": lambda x, w: x.softmax(1),
    "log_softmax": lambda x, w: x.log_softmax(-1),
    "cross_entropy": lambda x, w: F.cross_entropy(x, x.detach().argmin(1), label_smoothing=0.1),
}


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_softmax_matches_float64_along_any_dimension(dtype):
    for shape in [*ROW_SHAPES, (2, 3, 600)]:
        for dim in range(len(shape)):
            check_softmax(shape, dim, dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("shape", "dim"), [((1, 270001), 1), ((17001, 9), 0)])
def test_softmax_matches_float64_where_exponentials_exceed_the_cache(shape, dim, dtype):
    check_softmax(shape, dim, dtype)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [0, 1])
def test_softmax_handles_non_finite_values_as_pytorch_does(name, dim):
    rows = np.zeros((6, 19), np.float32)
    rows[0, 3], rows[1, 18], rows[2], rows[3, 1:] = math.nan, math.inf, -math.inf, -math.inf
    rows[4, 0], rows[5] = 3e38, -3e38
    assert_matches_torch(lambda T, x: getattr(x, name)(dim), rows if dim else rows.T)


def test_softmax_keeps_subnormal_probabilities():
    assert ctensor.tensor([0.0, -95]).softmax(0)[1].item() == pytest.approx(math.exp(-95), rel=1e-3, abs=0)


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_cross_entropy_matches_float64_with_any_options(dtype):
    for index, shape in enumerate(ROW_SHAPES + CHANNEL_SHAPES):
        for seed in range(index, index + 3):
            check_cross_entropy(shape, dtype, seed)


@pytest.mark.parametrize("target", [3, -1, 1 << 40])
@pytest.mark.parametrize("shape", [(500, 3), (4, 3, 200)])
def test_cross_entropy_rejects_a_target_out_of_bounds(shape, target):
    targets = ctensor.zeros(shape[:1] + shape[2:], dtype=ctensor.int64)
    targets.view(-1)[-2] = target
    with pytest.raises(IndexError, match=f"target {target} is out of bounds for 3 classes"):
        F.cross_entropy(ctensor.zeros(shape), targets)


def test_cross_entropy_backward_skips_a_target_changed_through_numpy():
    logits, target = ctensor.zeros(2, 2, requires_grad=True), ctensor.tensor([0, 1])
    loss = F.cross_entropy(logits, target, reduction="sum")
    target.numpy()[1] = 1 << 40
    loss.backward()
    assert logits.grad.tolist() == [[-0.5, 0.5], [0, 0]]


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("kind", ["layer", "rms", "training", "eval", 1, 2])
def test_norm_matches_float64_with_any_parameters(kind, dtype):
    for index, shape in enumerate(ROW_SHAPES[1:] if kind in ("layer", "rms") else CHANNEL_SHAPES):
        for seed in (index, index + 1):
            check_norm(kind, shape, dtype, seed)


@pytest.mark.parametrize(("kind", "shape"), [("layer", (9000, 5)), (4, (2, 64, 32, 33)), (2, (130, 4, 2, 2))])
def test_norm_matches_float64_across_many_chunks(kind, shape):
    check_norm(kind, shape, "float32", 1)


@pytest.mark.parametrize("shape", [(5000, 2), (2, 2, 2500)])
def test_batch_norm_variance_is_accurate_when_the_mean_is_large(shape):
    values = (np.random.default_rng(0).standard_normal(shape) + 1e6).astype(np.float32)
    running_var = ctensor.zeros(2)
    F.batch_norm(ctensor.tensor(values), ctensor.zeros(2), running_var, training=True, momentum=1)
    expected = values.astype(np.float64).swapaxes(0, 1).reshape(2, -1).var(1, ddof=1)
    np.testing.assert_allclose(to_numpy(running_var), expected, rtol=1e-6)


@pytest.mark.parametrize("value", [0.1, 12345.678, 1e30])
@pytest.mark.parametrize("name", ["layer_norm", "group_norm", "batch_norm"])
def test_norm_of_a_constant_is_the_bias(name, value):
    assert OPERATORS[name](ctensor.full((3, 4, 777), value), ctensor.ones(777)).unique().tolist() == [1]


def test_layer_norm_of_a_row_does_not_depend_on_other_rows():
    rows = ctensor.randn(5, 21)
    rows[1] += 1e5
    rows[2] *= 1e30
    rows[3, 0] = math.nan
    batch_result = F.layer_norm(rows, (21,))
    assert batch_result[3].isnan().all()
    for index in (0, 1, 2, 4):
        assert batch_result[index].equal(F.layer_norm(rows[index], (21,)))


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("shape", [(700, 150), (20, 10, 530)])
def test_fused_operator_gives_the_same_bits_for_any_thread_count(name, shape):
    inputs, outcomes = (ctensor.randn(shape, requires_grad=True), ctensor.randn(600, requires_grad=True)), []
    for thread_count in (1, 3):
        ctensor.set_num_threads(thread_count)
        result = OPERATORS[name](*inputs)
        outcomes.append([result, *ctensor.autograd.grad(result.sin().sum(), inputs, materialize_grads=True)])
    assert all(map(ctensor.equal, *outcomes))


@pytest.mark.parametrize("name", OPERATORS)
def test_fused_gradient_equals_the_differentiable_composition(name):
    inputs = [ctensor.randn(shape, dtype=ctensor.float64, requires_grad=True) for shape in ((3, 4, 5), (5,))]
    result = OPERATORS[name](*inputs)
    grad_output = ctensor.randn_like(result)
    original = grad_output.clone()
    fused, composed = (
        ctensor.autograd.grad(result, inputs, grad_output, retain_graph=True, create_graph=flag, materialize_grads=True)
        for flag in (False, True)
    )
    ctensor.testing.assert_close(fused, composed, rtol=1e-12, atol=1e-12)
    assert grad_output.equal(original)
    assert ctensor.autograd.gradgradcheck(OPERATORS[name], inputs)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "group_norm", "batch_norm", "cross_entropy"])
def test_fused_operator_keeps_only_statistics_for_the_backward_pass(name):
    x, weight = ctensor.randn(64, 512, dtype=ctensor.bfloat16, requires_grad=True), ctensor.ones(512).bfloat16()
    initial_bytes = ctensor.cpu.memory_allocated()
    result = OPERATORS[name](x, weight)
    assert ctensor.cpu.memory_allocated() - initial_bytes <= result.nbytes + x.nbytes // 8


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0), (2, 0, 3)])
def test_group_norm_of_an_empty_input_gives_zero_parameter_gradients(shape):
    weight = ctensor.ones(shape[1], requires_grad=True)
    result = F.group_norm(ctensor.ones(shape), 2, weight, weight)
    result.sum().backward()
    assert (result.shape, weight.grad.tolist()) == (shape, [0] * shape[1])


def test_norm_result_has_the_memory_format_of_pytorch():
    def get_strides(T, x):
        F, channels_last = T.nn.functional, x.contiguous(memory_format=T.channels_last)
        return [
            result.stride()
            for input in (x, x.mT, channels_last, channels_last[:, :, :2], channels_last[:, :, 0].mT.contiguous().mT)
            for result in (F.group_norm(input, 2), F.batch_norm(input, None, None, training=True))
        ]

    assert_matches_torch(get_strides, make_random_array(np.random.default_rng(0), (2, 4, 3, 5)))


def test_batch_norm_updates_strided_running_statistics():
    def update_statistics(T, x, statistics):
        T.nn.functional.batch_norm(x, statistics[:, 0], statistics[:, 1], training=True)
        return statistics

    rng = np.random.default_rng(0)
    assert_matches_torch(update_statistics, make_random_array(rng, (5, 3)), make_random_array(rng, (3, 2)))


def test_batch_norm_eval_gradient_ignores_a_non_finite_input():
    x = ctensor.tensor([[math.inf], [math.nan]], requires_grad=True)
    F.batch_norm(x, ctensor.zeros(1), ctensor.full((1,), 4.0), eps=0).sum().backward()
    assert x.grad.tolist() == [[0.5], [0.5]]


def test_group_norm_module_matches_pytorch():
    for options in ({}, {"affine": False}, {"bias": False, "eps": 0.5}):
        assert repr(ctensor.nn.GroupNorm(2, 6, **options)) == repr(torch.nn.GroupNorm(2, 6, **options))
        values = make_random_array(np.random.default_rng(0), (3, 6, 5))
        assert_matches_torch(lambda T, x, options=options: T.nn.GroupNorm(2, 6, **options)(x), values)


@pytest.mark.parametrize(
    "call",
    [
        "F.group_norm(x, 3)", "F.group_norm(x, -1)", "F.group_norm(x[0], 2)", "F.group_norm(x[:1], 4)",
        "F.group_norm(x, 2, x[:, 0])", "F.group_norm(x, 2, x[0].double())", "F.group_norm(x.long(), 2)",
        "F.group_norm(x, 2.0)", "T.nn.GroupNorm(3, 4)", "F.layer_norm(x, 4)", "F.layer_norm(x, ())",
        "F.batch_norm(x, x[0].requires_grad_(), x[1])",
    ],
)  # fmt: skip
def test_norm_raises_the_same_error_type_as_pytorch(call):
    assert_both_raise(lambda T: eval(call, {"T": T, "F": T.nn.functional, "x": T.ones(2, 4)}))


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_cross_entropy_under_autocast_gives_float32_without_copying_the_logits(reduction):
    logits, target = ctensor.randn(64, 512, dtype=ctensor.bfloat16, requires_grad=True), ctensor.arange(64)
    initial_bytes = ctensor.cpu.memory_allocated()
    with ctensor.autocast("cpu"):
        loss = F.cross_entropy(logits, target, reduction=reduction)
        assert ctensor.cpu.memory_allocated() - initial_bytes <= logits.nbytes // 8
        assert F.cross_entropy(logits, logits.detach().softmax(1)).dtype is ctensor.float32
    expected = F.cross_entropy(logits.float(), target, reduction=reduction)
    assert loss.dtype is ctensor.float32 and loss.equal(expected)
    assert ctensor.equal(*(ctensor.autograd.grad(value.sin().sum(), logits)[0] for value in (loss, expected)))


def test_bfloat16_rounding_is_to_nearest_even_and_keeps_nan():
    """A constant row gives the float32 bias, which the kernel rounds."""
    high = np.array([0, 1, 0x3F80, 0x3F81, 0x7F7F, 0x7FC0, 0x7FFF, 0xBF81, 0xFF7F, 0xFFFF], np.uint32)
    bits = (high[:, None] << 16 | np.array([1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).ravel()
    bias = ctensor.tensor(np.tile(bits, 2).view(np.float32))
    result = F.layer_norm(ctensor.ones(100, dtype=ctensor.bfloat16), (100,), None, bias)
    np.testing.assert_array_equal(to_numpy(result), to_numpy(torch.tensor(bias.numpy()).bfloat16()))
