"""The recurrent kernels and packed batches on a GPU. The imported tests use this module's `device`."""

import copy

import pytest

import ctensor
from ctensor.nn.utils.rnn import pack_sequence
from tests.nn.test_recurrent import (  # noqa: F401
    pytestmark,
    test_activations_are_accurate_for_any_magnitude,
    test_packed_layer_matches_pytorch_for_each_used_output,
)
from tests.nn.test_sequence_batches import (  # noqa: F401
    test_pack_and_pad_match_pytorch,
    test_packed_sequence_converts_only_its_data,
)


@pytest.fixture
def device():
    return "cuda"


@pytest.mark.parametrize(
    ("dtype", "layer_type", "options"),
    [
        (ctensor.bfloat16, ctensor.nn.LSTM, {"proj_size": 17}),
        (ctensor.bfloat16, ctensor.nn.GRU, {}),
        (ctensor.float16, ctensor.nn.GRU, {"hidden_size": 200}),  # wide enough for cuBLAS
    ],
)
def test_reduced_precision_layers_are_close_to_float64(dtype, layer_type, options):
    ctensor.manual_seed(0)
    module = layer_type(3, **{"hidden_size": 20, **options}, num_layers=2, bidirectional=True).to(dtype)
    input = pack_sequence([ctensor.randn(length, 3) for length in (4, 4, 2, 1)]).to(dtype)
    hidden = ctensor.randn(4, 4, module.proj_size or module.hidden_size).to(dtype)
    results = []
    for target in [("cuda", dtype), ("cpu", ctensor.float64)]:
        layer, state = copy.deepcopy(module).to(*target), hidden.to(*target).requires_grad_()
        output = layer(input.to(*target), (state, state.new_ones(4, 4, 20)) if module.proj_size else state)[0].data
        results.append([output, *ctensor.autograd.grad(output.sum(), [state, *layer.parameters()])])
    for actual, expected in zip(*results, strict=True):
        assert actual.dtype is dtype
        assert (actual.cpu() - expected).abs().max() <= 2 * ctensor.finfo(dtype).eps * expected.abs().max()
