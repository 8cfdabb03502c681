"""Attention and convolution through cuDNN. Without a GPU, the real frontend runs on a mock of the library."""

import collections
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from cuda import pathfinder

import ctensor
import ctensor.nn.functional as F
from ctensor.backends import cudnn
from ctensor.cuda._backend import attention_cudnn
from ctensor.cuda._libraries import cudnn as cudnn_library
from ctensor.nn.attention import SDPBackend, sdpa_kernel
from tests.cuda import mock_driver
from tests.cuda.attention_checks import (
    assert_close,
    check_attention,
    check_dropout,
    check_dropout_replays,
    check_hidden_non_finite_inputs,
    check_large_finite_mask,
    upload_inputs,
    upload_random_leaf,
)
from tests.cuda.mock_driver.libraries import cudnn_api
from tests.cuda.support import HAS_GPU, IS_EXHAUSTIVE, delay_stream, get_script_output, requires_mock_driver
from tests.support.attention import compute_reference, make_mask, to_torch
from tests.support.convolution import check_random_convolution

pytestmark = pytest.mark.skipif(not cudnn.is_available(), reason="needs the cudnn extra")

HALF_DTYPES = [ctensor.bfloat16, ctensor.float16] if HAS_GPU or IS_EXHAUSTIVE else [ctensor.bfloat16]


@pytest.fixture(autouse=True)
def executed_plans(disable_cudnn, monkeypatch):
    """Enable cuDNN with an empty cache, and return the list of the plans that it runs."""
    plans, execute = [], cudnn_library.Plan.execute
    monkeypatch.setattr(cudnn_library.Plan, "execute", lambda plan, *args: plans.append(plan) or execute(plan, *args))
    attention_cudnn.forget_exact_lengths()
    if not HAS_GPU:
        monkeypatch.setattr(cudnn_library, "_plans", collections.OrderedDict())
    with cudnn.flags(enabled=True, allow_tf32=False):
        yield plans


@pytest.fixture
def mock_cudnn():
    from tests.cuda.mock_driver.libraries import cudnn

    return cudnn


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def upload_heads(rng, length=40, dtype=ctensor.bfloat16):
    return upload_inputs(rng, dtype, (2, 2), (length, length), (16, 16), layout="interleaved")


def count_attention_plans(executed_plans, inputs, **options):
    """Return the number of cuDNN's plans that a forward and a backward pass run."""
    executed_plans.clear()
    result = F.scaled_dot_product_attention(*inputs, **options)
    ctensor.autograd.grad(result, inputs, result.detach())
    return len(executed_plans)


# Attention

ATTENTION_CASES = {  # the batch, the lengths, the head sizes, the group size, the layout and whether it is causal
    "in place": ((2, 3), (40, 40), (16, 16), 1, "interleaved", True),
    "not causal": ((2,), (35, 50), (16, 24), 1, "contiguous", False),
    "grouped": ((2, 2), (37, 41), (16, 16), 2, "interleaved", False),
    "one key head": ((2, 1), (37, 37), (16, 16), 3, "interleaved", True),
    "more keys": ((1, 2), (33, 60), (16, 16), 1, "cache", True),
    "more queries": ((1, 2), (60, 20), (16, 16), 1, "contiguous", True),
    "padded": ((2, 2), (33, 130), (16, 16), 2, "unaligned", False),
    "padded causal": ((2, 1, 2), (40, 50), (24, 16), 1, "unaligned", True),
    "one key": ((2,), (40, 1), (16, 16), 1, "contiguous", False),
}


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=str)
@pytest.mark.parametrize("case", ATTENTION_CASES.values(), ids=ATTENTION_CASES)
def test_attention_matches_reference(rng, case, dtype, executed_plans):
    inputs = upload_inputs(rng, dtype, *case[:-1])
    check_attention(rng, inputs, is_causal=case[-1], enable_gqa=True)
    check_attention(rng, [tensor.detach() for tensor in inputs], is_causal=case[-1], enable_gqa=True, scale=0.1)
    assert len(executed_plans) == 3


@pytest.mark.parametrize("seed", range(8))
def test_attention_applies_masks_of_any_broadcast_shape(seed, executed_plans):
    rng = np.random.default_rng(seed)
    layout, group_size = "unaligned" if seed % 4 == 3 else "interleaved", 1 + seed % 2
    inputs = upload_inputs(rng, ctensor.bfloat16, (2, 2), (35, 43), (16, 16), group_size, layout)
    mask = make_mask(rng, (2, 2 * group_size, 35, 43), ctensor.bfloat16, "cuda")
    check_attention(rng, inputs, mask, is_causal=seed % 3 == 0, enable_gqa=True)
    assert len(executed_plans) == (0 if mask.dtype is ctensor.float32 else 2)


def test_attention_sums_the_gradients_of_broadcast_keys(rng, executed_plans):
    inputs = [upload_random_leaf(rng, (batch_size, 2, 40, 16), ctensor.bfloat16) for batch_size in (3, 1, 1)]
    inputs[0].requires_grad_(False)
    check_attention(rng, inputs)
    assert len(executed_plans) == 2


def test_attention_ignores_hidden_non_finite_inputs(rng, executed_plans):
    check_hidden_non_finite_inputs(rng, ctensor.bfloat16, (35, 37), 16)
    assert len(executed_plans) == 2


@pytest.mark.parametrize("operand_index", range(4), ids=["query", "key", "value", "grad"])
def test_causal_attention_confines_a_non_finite_input_as_the_cpu_does(rng, operand_index, executed_plans):
    tensors = [ctensor.from_numpy(rng.normal(size=(1, count, 40, 16))).bfloat16() for count in (4, 2, 2, 4)]
    tensors[operand_index][0, -1, 20, 3] = math.nan
    tensors[3][:, :, 30:] = 0
    outputs = []
    for device in ("cuda", "cpu"):
        *inputs, grad = [tensor.to(device, copy=True).requires_grad_() for tensor in tensors]
        result = F.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)
        outputs.append([to_torch(x).numpy() for x in (result, *ctensor.autograd.grad(result, inputs, grad.detach()))])
    np.testing.assert_allclose(outputs[0][0], outputs[1][0], atol=0.05)
    for actual, expected in zip(*outputs, strict=True):  # the CPU also gives NaN for keys that a NaN query cannot see
        np.testing.assert_allclose(np.where(np.isnan(expected), math.nan, actual), expected, atol=0.05)
    assert len(executed_plans) == 2


def test_attention_gradient_is_exact_under_a_large_finite_mask(rng, executed_plans):
    check_large_finite_mask(rng, ctensor.bfloat16, 40, 16)
    assert len(executed_plans) == 2


@pytest.mark.parametrize("layout", ["interleaved", "unaligned"])
def test_attention_keeps_the_gradients_of_cudnn_if_a_large_mask_hides_only_unused_queries(rng, layout):
    inputs = upload_inputs(rng, ctensor.bfloat16, (1, 2), (40, 40), (16, 16), layout=layout)
    grad, grads = upload_random_leaf(rng, inputs[0].shape, ctensor.bfloat16).detach(), []
    grad[..., 30:, :] = 0
    for fill_value in (0, ctensor.finfo(ctensor.bfloat16).min):
        mask = ctensor.zeros(40, 40, dtype=ctensor.bfloat16)
        mask[30:] = fill_value
        result = F.scaled_dot_product_attention(*inputs, mask.cuda())
        grads.append([tensor.tolist() for tensor in ctensor.autograd.grad(result, inputs, grad)[1:]])
    assert grads[0] == grads[1]  # the row kernels would round differently


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_dropout_uses_one_mask_for_the_result_and_the_gradients(rng, is_causal, executed_plans):
    check_dropout(rng, upload_inputs(rng, ctensor.bfloat16, (2,), (40, 40), (16, 40)), is_causal=is_causal)
    assert len(executed_plans) == 3


def test_attention_gradient_follows_the_dropout_of_the_forward_pass(rng, executed_plans):
    inputs = upload_heads(rng)
    for is_enabled in (True, False):
        executed_plans.clear()
        with cudnn.flags(enabled=is_enabled):
            result = F.scaled_dot_product_attention(*inputs, dropout_p=0.5)
        with cudnn.flags(enabled=not is_enabled):
            ctensor.autograd.grad(result, inputs, result.detach())
        assert len(executed_plans) == 2 * is_enabled


def test_attention_dropout_draws_a_new_mask_in_each_graph_replay(rng, executed_plans):
    check_dropout_replays(upload_heads(rng))
    assert len(executed_plans) == 6


def make_dropout_case(rng, case):
    """Return finite inputs on the CPU, their copies on the GPU with what the mask hides, and the mask."""
    shapes = (2, 4, 35, 16), (2, 2, 40, 16), (2, 2, 40, 40)
    tensors = [ctensor.from_numpy(rng.normal(size=shape)).bfloat16() for shape in shapes]
    tensors[0][..., 0].abs_().add_(0.125)  # so that the scores of a key with -inf there are -inf, and not NaN
    tensors[2][:] = ctensor.eye(40)  # the result then shows which weights dropout keeps
    mask = ctensor.zeros(2, 1, 35, 40, dtype=ctensor.bfloat16)
    mask[..., 33:] = mask[1, :, 7] = -math.inf
    inputs = [tensor.clone() for tensor in tensors]
    if case == "key":
        inputs[1][0, 1, 34, 5] = math.nan
    elif case == "infinite key":
        inputs[1][0, 1, 34, 0] = -math.inf
    elif case == "value":
        inputs[2][1, 0, 33, 2] = math.inf
    elif case == "query":
        inputs[0][1, 3, 7, 1] = math.nan
    elif case == "large mask":
        mask[0, :, 3, :33] = ctensor.finfo(ctensor.bfloat16).min
    return tensors, [tensor.cuda().requires_grad_() for tensor in inputs], mask


@pytest.mark.parametrize("case", ["finite", "key", "infinite key", "value", "query", "large mask"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_attention_dropout_gradients_ignore_what_an_additive_mask_hides(rng, case, create_graph, executed_plans):
    tensors, inputs, mask = make_dropout_case(rng, case)
    mask = mask.cuda().requires_grad_(create_graph)
    result = F.scaled_dot_product_attention(*inputs, mask, 0.25, enable_gqa=True)
    keep = (to_torch(result) != 0).double() / 0.75
    assert abs(keep[..., :33].mean() - 1) < 0.1
    references = [to_torch(tensor).requires_grad_() for tensor in (*tensors, mask)]
    expected = compute_reference(*references, keep=keep, enable_gqa=True)
    grad = upload_random_leaf(rng, result.shape, result.dtype).detach()
    grads = ctensor.autograd.grad(result, [*inputs, mask][: 3 + create_graph], grad, create_graph=create_graph)
    expected_grads = torch.autograd.grad(expected, references[: len(grads)], to_torch(grad))
    for pair in zip([result, *grads], [expected, *expected_grads], strict=True):
        assert_close(*pair)
    assert len(executed_plans) == 2


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_dropout_has_a_second_derivative(rng, is_causal, executed_plans):
    inputs = upload_inputs(rng, ctensor.bfloat16, (2,), (35, 40), (16, 16))
    columns = []
    for identity in ctensor.eye(40, 48, dtype=ctensor.bfloat16).cuda().expand(2, -1, -1).split(16, -1):
        ctensor.manual_seed(0)
        columns.append(F.scaled_dot_product_attention(inputs[0] * 0, inputs[1], identity, None, 0.5, is_causal))
    keep = 2.0 * (to_torch(ctensor.cat(columns, -1))[..., :40] != 0)
    ctensor.manual_seed(0)
    result = F.scaled_dot_product_attention(*inputs, None, 0.5, is_causal)
    assert len(executed_plans) == 4
    references = [to_torch(tensor).requires_grad_() for tensor in inputs]
    expected = compute_reference(*references, None, keep=keep, is_causal=is_causal)
    outputs = []
    for library, output, leaves in [(ctensor, result, inputs), (torch, expected, references)]:
        grad_query, *_ = library.autograd.grad(output, leaves, leaves[0].detach(), create_graph=True)
        outputs.append([grad_query, *library.autograd.grad(grad_query, leaves, leaves[0].detach())])
    for pair in zip(*outputs, strict=True):
        assert_close(*pair)


def test_padded_transformer_layer_trains_with_cudnn(rng, executed_plans):
    layer = ctensor.nn.MultiheadAttention(32, 2, dropout=0.1, batch_first=True).bfloat16().cuda()
    input = upload_random_leaf(rng, (2, 40, 32), ctensor.bfloat16)
    is_padding = (ctensor.arange(40) >= ctensor.tensor([[40], [25]])).cuda()
    result, _ = layer(input, input, input, key_padding_mask=is_padding, need_weights=False)
    result.backward(result.detach())
    assert len(executed_plans) == 2 and to_torch(input.grad).isfinite().all()


def test_attention_passes_can_use_different_implementations(rng):
    inputs, grads = upload_heads(rng), []
    for forward_uses_cudnn in (True, False):
        with cudnn.flags(enabled=forward_uses_cudnn):
            result = F.scaled_dot_product_attention(*inputs, is_causal=True)
        with cudnn.flags(enabled=not forward_uses_cudnn):
            grads.append(ctensor.autograd.grad(result, inputs, inputs[0].detach()))
    for actual, expected in zip(*grads, strict=True):
        assert_close(actual, to_torch(expected))


def test_attention_builds_few_plans_for_changing_lengths(rng, executed_plans):
    for length in range(33, 45):
        check_attention(rng, [tensor.detach() for tensor in upload_heads(rng, length)], is_causal=True)
    assert (len(executed_plans), len(set(executed_plans))) == (12, 5)


def test_attention_honors_the_choice_of_backends(rng, executed_plans):
    inputs = upload_heads(rng)
    for backend, expected in [("MATH", 0), ("CUDNN_ATTENTION", 2), ("FLASH_ATTENTION", 2)]:
        with sdpa_kernel(SDPBackend[backend]):
            assert count_attention_plans(executed_plans, inputs) == expected
    with ctensor.backends.cuda.sdp_kernel(enable_cudnn=False):
        assert count_attention_plans(executed_plans, inputs) == 0
    with cudnn.flags(enabled=False):
        assert count_attention_plans(executed_plans, inputs) == 0


def test_deterministic_attention_computes_its_own_gradients(rng, executed_plans):
    inputs = upload_heads(rng)
    with cudnn.flags(enabled=True, deterministic=True):
        assert count_attention_plans(executed_plans, inputs) == 1
        assert count_attention_plans(executed_plans, inputs, dropout_p=0.1) == 0


@pytest.mark.parametrize(("dtype", "size"), [(ctensor.float32, 16), (ctensor.bfloat16, 12), (ctensor.bfloat16, 264)])
def test_attention_falls_back_for_inputs_that_cudnn_does_not_support(rng, dtype, size, executed_plans):
    check_attention(rng, upload_inputs(rng, dtype, (1,), (33, 33), (size, size)))
    assert not executed_plans


def test_attention_does_not_pad_a_batch_of_short_queries_that_share_their_keys(rng, executed_plans):
    check_attention(rng, upload_inputs(rng, ctensor.bfloat16, (1,), (1, 40), (16, 16), 150))
    assert not executed_plans


@requires_mock_driver
def test_attention_takes_two_launches_for_each_pass(rng, executed_plans):
    inputs = upload_heads(rng)
    launch_count, sync_count = mock_driver.get_launch_count(), mock_driver.get_host_sync_count()
    assert count_attention_plans(executed_plans, inputs, is_causal=True) == 2
    assert (mock_driver.get_launch_count() - launch_count, mock_driver.get_host_sync_count()) == (4, sync_count)


# Convolution


@pytest.mark.parametrize("channels", [(1, 3, 4), (2, 2, 1), (1, 1, 9), (5, 1, 1)])
@pytest.mark.parametrize("dtype", ["float32", "float64"] if HAS_GPU or IS_EXHAUSTIVE else ["float32"])
def test_convolution_matches_pytorch(channels, dtype, executed_plans):
    for seed in range(8):
        check_random_convolution(seed + sum(channels), dtype, *channels, (40, 12, 5), "cuda", tolerance=1e-3 * HAS_GPU)
    assert bool(executed_plans) == (dtype != "float64")


def test_float64_convolution_does_not_use_cudnn(rng, executed_plans):
    tensors, expected = upload_images(rng, ctensor.float64)
    assert_close(F.conv2d(*tensors, padding=1), expected)
    assert not executed_plans


def upload_images(rng, dtype=ctensor.float32, memory_format=ctensor.contiguous_format):
    """Return an input, a weight and a bias, and their convolution on the CPU in float64."""
    tensors = [ctensor.from_numpy(rng.normal(size=shape)).to(dtype) for shape in [(2, 8, 5, 6), (16, 8, 3, 3), (16,)]]
    expected = F.conv2d(*[tensor.double() for tensor in tensors], padding=1)
    tensors[0] = tensors[0].contiguous(memory_format=memory_format)
    return [tensor.cuda() for tensor in tensors], to_torch(expected)


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=str)
@pytest.mark.parametrize("memory_format", [ctensor.contiguous_format, ctensor.channels_last], ids=str)
def test_convolution_adds_the_bias_in_either_memory_format(rng, memory_format, dtype, executed_plans):
    tensors, expected = upload_images(rng, dtype, memory_format)
    result = F.conv2d(*tensors, padding=1)
    assert result.is_contiguous(memory_format=memory_format) and len(executed_plans) == 1
    assert_close(result, expected)


def test_convolution_copies_misaligned_operands(rng, executed_plans):
    tensors, expected = upload_images(rng)
    views = [tensor.new_empty(tensor.numel() + 1)[1:].view_as(tensor).copy_(tensor) for tensor in tensors]
    assert_close(F.conv2d(*views, padding=1), expected)
    assert len(executed_plans) == 1


def test_convolution_keeps_a_depth_of_one_that_is_padded():
    input, weight = ctensor.ones(1, 2, 1, 3, 3).cuda(), ctensor.ones(2, 2, 1, 1, 1).cuda()
    assert F.conv3d(input, weight, stride=3, padding=(1, 0, 0)).flatten().tolist() == [0, 0]


def test_convolution_with_asymmetric_padding_falls_back(rng, executed_plans):
    tensors = [ctensor.from_numpy(rng.normal(size=shape)).float() for shape in [(2, 3, 9), (4, 3, 2)]]
    result = F.conv1d(*[tensor.cuda() for tensor in tensors], padding="same")
    assert_close(result, to_torch(F.conv1d(*tensors, padding="same")))
    assert not executed_plans


@requires_mock_driver
def test_convolution_selects_an_engine_by_the_flags(rng, mock_cudnn):
    (input, weight, _), _ = upload_images(rng)

    def get_notes(**flags):
        with cudnn.flags(enabled=True, **flags):
            ctensor.nn.grad.conv2d_weight(input, weight.shape, input.new_empty(2, 16, 3, 4))
        return mock_cudnn.last_engine.numerical_notes

    assert get_notes() == ("TENSOR_CORE", "NONDETERMINISTIC")
    assert get_notes(allow_tf32=False) == get_notes(deterministic=True) == ()
    ctensor.use_deterministic_algorithms(True)
    try:
        assert get_notes() == ()
    finally:
        ctensor.use_deterministic_algorithms(False)


def test_convolution_benchmark_keeps_one_engine(rng, executed_plans):
    tensors, expected = upload_images(rng, ctensor.bfloat16)
    with cudnn.flags(enabled=True, benchmark=True):
        for _ in range(2):
            assert_close(F.conv2d(*tensors, padding=1), expected)
    assert executed_plans[0] is executed_plans[1] and len(executed_plans[0].candidates) == 1


def test_convolution_benchmark_waits_for_the_end_of_a_capture(rng):
    tensors, expected = upload_images(rng)
    graph = ctensor.cuda.CUDAGraph()
    with cudnn.flags(enabled=True, benchmark=True), ctensor.cuda.graph(graph):
        result = F.conv2d(*tensors, padding=1)
    cudnn_library._plans.clear()  # the graph keeps its plan
    graph.replay()
    np.testing.assert_allclose(to_torch(result), expected, atol=0.05)  # TF32


# The library


def test_plans_run_on_the_current_stream_and_device(rng, stream_order):
    tensors, expected = upload_images(rng)
    for device_index in range(min(ctensor.cuda.device_count(), 2)):
        with ctensor.cuda.stream(ctensor.cuda.Stream(device_index)):
            delay_stream()
            assert_close(F.conv2d(*[tensor.to(f"cuda:{device_index}") * 1 for tensor in tensors], padding=1), expected)


@requires_mock_driver
def test_plan_cache_evicts_the_least_recently_used(rng, mock_cudnn, monkeypatch):
    monkeypatch.setattr(cudnn_library, "MAX_PLAN_COUNT", 2)
    (input, weight, _), _ = upload_images(rng)
    initial_count = mock_cudnn.built_plan_count
    for padding in (0, 1, 0, 2, 0, 1):
        F.conv2d(input, weight, padding=padding)
    assert (mock_cudnn.built_plan_count - initial_count, len(cudnn_library._plans)) == (4, 2)


@requires_mock_driver
def test_unsupported_graph_falls_back(rng, mock_cudnn, monkeypatch, executed_plans):
    monkeypatch.setattr(mock_cudnn, "rejected_kinds", {"CONVOLUTION"})
    tensors, expected = upload_images(rng, ctensor.bfloat16)
    assert_close(F.conv2d(*tensors, padding=1), expected)
    assert not executed_plans


@requires_mock_driver
@pytest.mark.parametrize(
    ("status", "error_type"),
    [
        ("EXECUTION_FAILED", ctensor.AcceleratorError),
        ("INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", ctensor.OutOfMemoryError),
    ],
)
@pytest.mark.parametrize("stage", ["build", "execution"])
def test_other_failures_raise(rng, mock_cudnn, monkeypatch, stage, status, error_type):
    monkeypatch.setattr(mock_cudnn, f"{stage}_status", mock_cudnn.STATUS[status])
    with pytest.raises(error_type, match="cuDNN failed"):
        F.conv2d(*upload_images(rng)[0])


def test_another_version_of_the_frontend_is_not_used(monkeypatch):
    monkeypatch.setattr(cudnn_library, "FRONTEND_VERSION", "1.2.")
    assert cudnn_library.load_frontend.__wrapped__() is None


def test_cudnn_loads_without_importing_pytorch():
    script = "import sys; print(ctensor.backends.cudnn.version() >= 91600, 'torch' in sys.modules)"
    assert get_script_output(script) == "True False"


def test_flags_reject_values_of_another_type():
    with pytest.raises(RuntimeError, match="benchmark must have type bool, but got 1"):
        cudnn.benchmark = 1
    assert cudnn.is_acceptable(ctensor.empty(1, device="cuda")) and not cudnn.is_acceptable(ctensor.empty(1))


def test_mock_constants_match_the_header():
    if (directory := pathfinder.find_nvidia_header_directory("cudnn")) is None:
        pytest.skip("needs cudnn_graph.h")
    text = re.sub(r"/\*.*?\*/|//.*?$", "", Path(directory, "cudnn_graph.h").read_text(), flags=re.DOTALL | re.MULTILINE)
    header_values = {}
    for body in re.findall(r"typedef enum\s*{(.*?)}", text, re.DOTALL):
        value = -1
        for name, number in re.findall(r"(CUDNN_\w+)[^=,]*(?:=\s*(\w+))?", body):
            header_values[name] = value = int(number) if number.isdigit() else value + 1
    mock_values = {prefix + name: n for prefix, group in cudnn_api.CONSTANTS.items() for name, n in group.items()}
    assert mock_values == {name: header_values[name] for name in mock_values}
