"""Recurrent layers and cells, against PyTorch. tests/cuda also runs the tests that take `device`."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import ctensor
from tests.support.modules import assert_module_matches_torch, build_module, flatten_tensors
from tests.support.reference import assert_both_raise, assert_matches_torch, assert_results_close, make_random_array

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def make_array(*shape, dtype="float32"):
    return make_random_array(np.random.default_rng(sum(shape)), shape, dtype)


def build_exact_module(library, expression, dtype):
    """Build a module with the same bits in both libraries. Their initial values may differ in the last bit."""
    module, rng = build_module(library, expression).to(dtype), np.random.default_rng(0)
    for parameter in module.parameters():
        parameter.detach().copy_(library.tensor(rng.uniform(-1, 1, parameter.shape) / module.hidden_size**0.5))
    return module


def run_training_step(library, expression, input, lengths=None, device="cpu", output_indices=None):
    """Return the results and all gradients of a call from a random state, on sequences that `lengths` packs."""
    module = build_exact_module(library, expression, input.dtype).to(device)
    leaves = [input.to(device).requires_grad_()]
    sequences = (
        leaves[0] if lengths is None else library.nn.utils.rnn.pack_padded_sequence(leaves[0], lengths, False, False)
    )
    with library.no_grad():
        output, state = module(sequences)
    leaves += [tensor.flip(-1).requires_grad_() for tensor in flatten_tensors(state)]
    results = module(sequences, leaves[1] if len(leaves) == 2 else tuple(leaves[1:]))
    results = [results[0] if lengths is None else results[0].data, *flatten_tensors(results[1])]
    loss = sum((results[i] * results[i].detach().cos()).sum() for i in output_indices or range(len(results)))
    grads = library.autograd.grad(loss, [*leaves, *module.parameters()])
    return [tensor.cpu() for tensor in (output.data, *results, *grads)]


def assert_step_matches_torch(expression, array, lengths=None, device="cpu", output_indices=None):
    assert_matches_torch(
        lambda library, x: run_training_step(
            library, expression, x, lengths, device if library is ctensor else "cpu", output_indices
        ),
        array,
        tolerance=2e-4 if array.itemsize == 4 else 1e-10,
    )


@pytest.mark.parametrize(
    "expression",
    [
        "RNN(3, 5)",
        "RNN(3, 5, 2, 'relu', False, True, 0.5, True)",
        "GRU(3, 9, 3, dropout=0.3, batch_first=True)",
        "LSTM(3, 9, 2, dropout=0.3, bidirectional=True)",
        "LSTM(3, 6, 2, bias=False, proj_size=2, batch_first=True)",
    ],
)
@pytest.mark.parametrize("shape", [(4, 2, 3), (5, 3)])
def test_layer_matches_pytorch(expression, shape):
    assert_module_matches_torch(expression, make_array(*shape))


@pytest.mark.parametrize(
    "expression", ["RNNCell(3, 5)", "RNNCell(3, 5, False, 'relu')", "GRUCell(3, 9)", "LSTMCell(3, 9)"]
)
@pytest.mark.parametrize("shape", [(2, 3), (3,), (0, 3)])
def test_cell_matches_pytorch(expression, shape):
    assert_module_matches_torch(expression, make_array(*shape), call=lambda cell, x: cell(2 * x, cell(x)))


@pytest.mark.parametrize(
    "expression",
    ["RNN(3, 1, bidirectional=True)", "GRU(3, 5, 2, bidirectional=True)", "LSTM(3, 5, bidirectional=True)",
     "LSTM(3, 5, proj_size=1)", "LSTM(3, 5, bidirectional=True, proj_size=3)"],
)  # fmt: skip
def test_packed_layer_matches_pytorch_for_each_used_output(expression, device):
    for output_indices in (None, [0], [-1]):
        assert_step_matches_torch(expression, make_array(4, 3, 3), [2, 4, 1], device, output_indices)


@pytest.mark.parametrize("seed", range(24))
def test_layer_matches_pytorch_and_any_thread_count_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    hidden_size, batch_size = int(rng.choice([3, 17, 64, 70, 150, 201])), int(rng.choice([1, 2, 5, 13, 50]))
    step_count, dtype = int(rng.choice([1, 2, 5, 14])), rng.choice(["float32", "float64"])
    options = f"bidirectional={seed % 3 == 0}" + f", proj_size={hidden_size * 2 // 3}" * (seed % 4 == 3)
    expression = f"{['RNN', 'GRU', 'LSTM', 'LSTM'][seed % 4]}(4, {hidden_size}, {options})"
    lengths = rng.integers(1, step_count + 1, batch_size).tolist() if seed % 5 < 2 else None
    array, results = make_array(step_count, batch_size, 4, dtype=dtype), []
    for thread_count in (1, 2, 7):
        ctensor.set_num_threads(thread_count)
        results.append(run_training_step(ctensor, expression, ctensor.tensor(array), lengths))
    assert all(first.equal(second) and first.equal(third) for first, second, third in zip(*results, strict=True))
    expected = run_training_step(torch, expression, torch.tensor(array), lengths)
    if lengths is not None:  # the order of equally long sequences in the two packed outputs is unspecified
        for tensors in (expected, results[0]):
            tensors[:2] = [output.sort(0).values for output in tensors[:2]]
    assert_results_close(results[0], expected, 2e-4 if dtype == "float32" else 1e-10)


@pytest.mark.parametrize("is_packed", [False, True])
def test_long_sequence_gives_the_same_result_without_gradients(is_packed):
    module, x = build_module(ctensor, "LSTM(2, 64, bidirectional=True)"), ctensor.randn(127, 130, 2)
    if is_packed:
        x = ctensor.nn.utils.rnn.pack_padded_sequence(x, ctensor.randint(20, 128, (130,)), enforce_sorted=False)
    expected_output, expected_state = module(x)
    with ctensor.no_grad():
        output, state = module(x)
    assert all(map(ctensor.equal, (output.data, *state), (expected_output.data, *expected_state)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activations_are_accurate_for_any_magnitude(dtype, device):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 200), np.linspace(0, 12, 800), [np.inf, np.nan]])
    values = np.concatenate([magnitudes, -magnitudes]).astype(dtype)[:, None]
    x, tolerance = ctensor.tensor(values, device=device), 4 * np.finfo(dtype).eps
    zeros, ones = x.new_zeros(len(x), 1), x.new_ones(4, 1)
    actual = ctensor.rnn_tanh_cell(x, zeros, ones[:1], ones[:1])
    np.testing.assert_allclose(actual.cpu(), np.tanh(values.astype(np.longdouble)).astype(dtype), rtol=tolerance)
    np.testing.assert_array_equal(ctensor.rnn_relu_cell(x, zeros, ones[:1], ones[:1]).cpu(), np.maximum(values, 0))
    _, cell = ctensor.lstm_cell(x, (zeros, zeros + 2), ones, ones)
    wide = torch.tensor(values).double()
    np.testing.assert_allclose(cell.cpu(), wide.sigmoid() * (2 + wide.tanh()), rtol=2 * tolerance, atol=1e-37)


@pytest.mark.parametrize("expression", ["GRU(3, 4, 2, bidirectional=True)", "LSTM(3, 4, proj_size=2)"])
def test_second_derivative_matches_pytorch_when_the_state_depends_on_the_weights(expression):
    def compute_penalty_grads(library, x):
        module = build_exact_module(library, expression, x.dtype)
        output = module(x.requires_grad_(), module(x)[1])[0]
        grads = library.autograd.grad(output.square().sum(), [x, *module.parameters()], create_graph=True)
        return grads, library.autograd.grad(sum(grad.square().sum() for grad in grads), list(module.parameters()))

    assert_matches_torch(compute_penalty_grads, make_array(3, 2, 3, dtype="float64"))


def test_backward_can_repeat_and_allows_writes_to_the_output():
    def compute_grads(library, x):
        module = build_module(library, "GRU(3, 4)")
        loss = module(x)[0].relu_().sum()
        return [library.autograd.grad(loss, list(module.parameters()), retain_graph=keep) for keep in (True, False)]

    assert_matches_torch(compute_grads, make_array(3, 2, 3))


def test_lstm_accepts_complex_and_empty_batches():
    assert_matches_torch(
        lambda library, x: [build_module(library, "LSTM(3, 4, dtype=T.complex128)")(batch) for batch in (x, x[:, :0])],
        make_array(2, 2, 3, dtype="complex128") / 4,
    )


@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16])
def test_reduced_precision_layers_round_once(dtype, device):
    module, x = (
        build_module(ctensor, "LSTM(3, 20, 2, proj_size=17)").to(device, dtype),
        ctensor.tensor(make_array(6, 3, 3)),
    )
    results = []
    for layer in (module, copy.deepcopy(module).float()):
        output = layer(x.to(device, dtype).to(layer.weight_ih_l0.dtype))[0]
        results.append([output, *ctensor.autograd.grad(output.sum(), list(layer.parameters()))])
    for actual, expected in zip(*results, strict=True):
        assert actual.dtype is dtype
        ctensor.testing.assert_close(actual.float(), expected, rtol=ctensor.finfo(dtype).eps / 2, atol=1e-5)


def test_reduced_precision_cell_saves_no_copy_of_its_weights():
    cell, addresses = ctensor.nn.GRUCell(8, 8, dtype=ctensor.bfloat16), set()
    with ctensor.autograd.graph.saved_tensors_hooks(lambda x: addresses.add(x.data_ptr()) or x, lambda x: x):
        cell(ctensor.ones(1, 8, dtype=ctensor.bfloat16))
    assert {cell.weight_ih.data_ptr(), cell.weight_hh.data_ptr()} <= addresses


def replace_by_assignment(library, module):
    weight = module.weight_hh_l0
    del module.weight_hh_l0
    module.weight_hh_l0 = weight * 2


def replace_in_parameters(library, module):
    module._parameters["weight_hh_l0"] = library.nn.Parameter(module.weight_hh_l0.detach() * 2)


def replace_in_flat_weights(library, module):
    module._flat_weights[1] = module.weight_hh_l0 * 2


@pytest.mark.parametrize("replace_weight", [replace_by_assignment, replace_in_parameters, replace_in_flat_weights])
def test_layer_uses_a_replaced_weight(replace_weight):
    def run_module(library, x):
        module = build_module(library, "GRU(3, 4)")
        before = module(x)
        replace_weight(library, module)
        module.flatten_parameters()
        return before, module(x), module.all_weights

    assert_matches_torch(run_module, make_array(3, 2, 3))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "function", ["weight_norm", "spectral_norm", "parametrizations.weight_norm", "parametrizations.spectral_norm"]
)
def test_layer_with_a_normalized_weight_matches_pytorch(function):
    assert_module_matches_torch(f"utils.{function}(LSTM(3, 4), 'weight_hh_l0')", make_array(3, 2, 3))


def test_layer_round_trips_through_copies_and_checkpoints_in_both_directions():
    original, x = build_module(torch, "LSTM(3, 4, 2)"), make_array(3, 2, 3)
    torch.save(original, stream := io.BytesIO())
    module = ctensor.load(io.BytesIO(stream.getvalue()), weights_only=False)
    for duplicate in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert all(a is b for a, b in zip(duplicate._flat_weights, duplicate.parameters(), strict=True))
        assert_results_close(duplicate(ctensor.tensor(x)), original(torch.tensor(x)))
    ctensor.save(module, stream := io.BytesIO())
    restored = torch.load(io.BytesIO(stream.getvalue()), weights_only=False)
    assert restored(torch.tensor(x))[0].equal(original(torch.tensor(x))[0])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("LSTM(3, 0)", "hidden_size"),
        ("LSTM(3.0, 4)", "input_size"),
        ("LSTM(3, 4, proj_size=4)", "proj_size"),
        ("GRU(3, 4, proj_size=2)", "proj_size"),
        ("GRU(3, 4, 2, dropout=True)", "dropout"),
        ("RNN(3, 4, nonlinearity='gelu')", "nonlinearity"),
        ("RNN(3, 4)(T.ones(3))", "2 or 3 dimensions"),
        ("RNN(3, 4)(T.ones(2, 2, 5))", "input_size=3"),
        ("RNN(3, 4)(T.ones(0, 2, 3))", "sequence length"),
        ("RNN(3, 4)(T.ones(2, 3).double())", "dtype"),
        ("RNN(3, 4)(T.ones(2, 3), T.ones(1, 1, 4))", "unbatched"),
        ("GRU(3, 4)(T.ones(2, 2, 3), T.ones(1, 3, 4))", "Expected hidden size"),
        ("GRU(3, 4)(T.ones(2, 2, 3), T.ones(1, 2, 4).double())", "dtype"),
        ("LSTM(3, 4)(T.ones(2, 2, 3), (T.ones(1, 2, 4), T.ones(1, 2, 5)))", r"hidden\[1\]"),
        ("GRUCell(3, 4)(T.ones(2, 5))", "weight_ih"),
        ("GRUCell(3, 4)(T.ones(2, 3), T.ones(3, 4))", "hidden state"),
        ("LSTMCell(3, 4)(T.ones(2, 2, 3))", "1 or 2 dimensions"),
        ("LSTMCell(3, 4)(T.ones(2, 3), [T.ones(2, 4)])", "cell state"),
    ],
)
def test_invalid_argument_raises_as_in_pytorch(expression, message):
    assert_both_raise(lambda library: build_module(library, expression), message)


def test_layer_raises_if_its_table_of_steps_cannot_be_allocated():
    with pytest.raises((MemoryError, RuntimeError)):
        ctensor.nn.GRU(1, 1)(ctensor.empty(2**60, 0, 1))


@pytest.mark.parametrize("batch_sizes", [[2, 1], [2, 2, 2], [2, 3], [2, 2, 0], [2, -1, 2, 1]])
def test_layer_rejects_inconsistent_batch_sizes(batch_sizes):
    with pytest.raises(RuntimeError, match="batch_sizes"):
        ctensor.nn.GRU(3, 4)(ctensor.nn.utils.rnn.PackedSequence(ctensor.ones(4, 3), ctensor.tensor(batch_sizes)))
