"""Every module class that one library saves whole loads and runs in the other."""

import contextlib
import copy
import inspect
import io
import pickle

import numpy as np
import pytest
import torch

import ctensor
from ctensor import nn
from tests.support.modules import build_module, flatten_tensors
from tests.support.reference import assert_results_close, make_random_array, make_tensor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

# The classes without a `forward`.
SKIPPED_NAMES = {
    "Container", "Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "RNNBase", "RNNCellBase",
}  # fmt: skip
ARGUMENTS = {  # any other required argument is 2
    "AdaptiveLogSoftmaxWithLoss": "2, 4, [2], 1.0",
    "DataParallel": "Linear(2, 2)",
    "Fold": "(2, 2), 1",
    "FractionalMaxPool2d": "1, output_size=1",
    "FractionalMaxPool3d": "1, output_size=1",
    "PixelShuffle": "1",
    "Sequential": "Linear(2, 2), ReLU()",
    "Transformer": "2, 1, 1, 1, 4",
    "TransformerDecoder": "TransformerDecoderLayer(2, 1, 4, activation='gelu'), 2",
    "TransformerDecoderLayer": "2, 1, 4",
    "TransformerEncoder": "TransformerEncoderLayer(2, 2, 4, activation=T.tanh, batch_first=True), 2",
    "TransformerEncoderLayer": "2, 1, 4",
    "Unflatten": "0, (1, 2)",
    **dict.fromkeys(["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"], "3"),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], "2, 2"),
    **{f"ReflectionPad{ndim}d": "1" for ndim in (1, 2, 3)},
}
SPECIAL_EXPRESSIONS = [
    "utils.weight_norm(Conv1d(2, 2, 1))",
    "utils.spectral_norm(Linear(2, 2))",
    "LSTM(2, 3, 2, bidirectional=True, proj_size=2)",
    "MultiheadAttention(2, 1, add_bias_kv=True)",
]
# A shape gives random floats, and a list gives integers.
CANDIDATE_INPUTS = [
    *([shape] * count for shape in [(2, 2), (2, 2, 2), (2, 2, 4), (2, 2, 2, 2), (2,) * 5] for count in (1, 2, 3)),
    [[[0, 1], [1, 1]]], [(2, 2), [0, 1]], [(2, 2), (2, 2), [1, -1]], [(2, 2), [[0, -1], [1, 0]]],
    [(2, 2, 2), [[1], [1]], [2, 2], [1, 1]], *([(1,) * ndim, np.ones((1,) * ndim, int).tolist()] for ndim in (3, 4, 5)),
]  # fmt: skip


def create_expression(name):
    parameters = inspect.signature(getattr(nn, name)).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    return f"{name}({ARGUMENTS.get(name, ', '.join('2' for _ in required))})"


EXPRESSIONS = SPECIAL_EXPRESSIONS + [
    create_expression(name)
    for name, value in sorted(vars(nn).items())
    if isinstance(value, type) and issubclass(value, nn.Module) and name not in SKIPPED_NAMES
]


def run_module(library, module, arrays):
    library.manual_seed(0)
    return flatten_tensors(module.eval()(*(make_tensor(library, array) for array in arrays)))


def find_inputs(expression):
    """Return the first candidate arrays that PyTorch's module accepts, and its output."""
    for candidate in CANDIDATE_INPUTS:
        rng = np.random.default_rng(0)
        arrays = [np.array(x) if isinstance(x, list) else np.tanh(make_random_array(rng, x) ** 2) for x in candidate]
        with contextlib.suppress(AssertionError, IndexError, RuntimeError, TypeError, ValueError):
            return arrays, run_module(torch, build_module(torch, expression), arrays)
    raise AssertionError(f"no candidate input suits {expression}")


def transfer_object(value, writer, reader, weights_only=False):
    writer.save(value, file := io.BytesIO())
    return reader.load(io.BytesIO(file.getvalue()), weights_only=weights_only)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_saved_module_runs_in_the_other_library(expression):
    arrays, expected = find_inputs(expression)
    torch_module, module = build_module(torch, expression), build_module(ctensor, expression)
    loaded_module = transfer_object(torch_module, torch, ctensor)
    assert type(loaded_module) is type(module) and repr(loaded_module) == repr(module)
    assert_results_close(run_module(ctensor, loaded_module, arrays), expected, 1e-4)
    assert type(transfer_object(module, ctensor, ctensor)) is type(module)
    exported_module = transfer_object(module, ctensor, torch)
    for exported_child, torch_child in zip(exported_module.modules(), torch_module.modules(), strict=True):
        assert type(exported_child) is type(torch_child) and vars(torch_child).keys() <= vars(exported_child).keys()
    torch.testing.assert_close(run_module(torch, exported_module, arrays), expected, rtol=1e-4, atol=1e-4)


def double_grads(module, grads, *args):
    return tuple(grad * 2 for grad in grads)


def add_extra_entry(module, state_dict, prefix, local_metadata):
    state_dict[f"{prefix}extra"] = 1


def remove_extra_entry(module, state_dict, prefix, *args):
    module.loaded_entry = state_dict.pop(f"{prefix}extra")


@pytest.mark.parametrize("writer, reader", [(torch, ctensor), (ctensor, torch), (ctensor, ctensor)])
def test_saved_module_keeps_hooks_and_handles(writer, reader):
    module = writer.nn.Identity()
    module.handle = module.register_full_backward_hook(double_grads)
    module.register_full_backward_pre_hook(double_grads)
    module.register_state_dict_post_hook(add_extra_entry)
    module.register_load_state_dict_pre_hook(remove_extra_entry)
    module = copy.deepcopy(transfer_object(module, writer, reader))
    module.load_state_dict(module.state_dict())
    input = reader.ones((), requires_grad=True)
    assert module.loaded_entry == 1 and reader.autograd.grad(module(input), input)[0].item() == 4
    module.handle.remove()
    assert reader.autograd.grad(module(input), input)[0].item() == 2


@pytest.mark.parametrize("writer", [torch, ctensor])
def test_weights_only_loads_only_allowed_module_classes(writer):
    model = build_module(writer, "Sequential(Conv1d(1, 1, 1))")
    with ctensor.serialization.safe_globals([nn.Sequential]):
        with pytest.raises(pickle.UnpicklingError, match=r"torch\.nn\.modules\.conv\.Conv1d"):
            transfer_object(model, writer, ctensor, weights_only=True)
        with ctensor.serialization.safe_globals([nn.Conv1d]):
            assert transfer_object(model, writer, ctensor, weights_only=True)[0].bias.item() == model[0].bias.item()
