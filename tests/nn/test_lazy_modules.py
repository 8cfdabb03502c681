"""Lazy modules and uninitialized tensors, compared with PyTorch."""

import copy
import inspect
import io
import pickle

import numpy as np
import pytest
import torch

import ctensor
from ctensor import nn
from tests.support.modules import build_module, describe_module
from tests.support.processes import get_python_output
from tests.support.reference import assert_both_raise, assert_matches_torch, make_random_array

INPUT_SHAPES = {
    "LazyLinear(3)": (2, 4),
    "LazyLinear(3, bias=False)": (4,),
    **{f"LazyConv{n}d(4, 2, groups=2)": (2, 6, *[3] * n) for n in (1, 2, 3)},
    **{f"LazyConvTranspose{n}d(4, 2, 2, groups=2, bias=False)": (6, *[2] * n) for n in (1, 2, 3)},
    **{f"Lazy{kind}Norm{n}d()": (2, 3, *[2] * n) for n in (1, 2, 3) for kind in ("Batch", "Instance")},
    "LazyBatchNorm1d(affine=False)": (4, 3),
}


def create_input(expression):
    return make_random_array(np.random.default_rng(0), INPUT_SHAPES[expression], "float64")


@pytest.mark.parametrize("expression", INPUT_SHAPES)
def test_lazy_layer_becomes_the_pytorch_layer(expression):
    def compute_results(library, input):
        layer = build_module(library, expression).double()
        parameters, cls = list(layer.parameters()), type(layer)
        before = repr(layer), repr(list(layer.state_dict().values())), list(inspect.signature(cls).parameters)
        output = layer(input)
        checks = isinstance(cls(*[2] * 2), type(layer)), len(layer._forward_pre_hooks), hasattr(layer, "_load_hook")
        classes = [type(tensor).__name__ for tensor in (*parameters, *layer.buffers())]
        return before, output, describe_module(layer), parameters, checks, classes

    assert_matches_torch(compute_results, create_input(expression))


@pytest.mark.parametrize("expression", ["LazyLinear(3)", "LazyConv2d(4, 2, groups=2)", "LazyBatchNorm1d()"])
def test_load_state_dict_materializes_lazy_layer(expression):
    source, target = build_module(ctensor, expression), build_module(ctensor, expression)
    target.load_state_dict(source.state_dict())
    assert target.has_uninitialized_params()
    source(input := ctensor.tensor(create_input(expression)).float())
    with pytest.raises(RuntimeError, match="uninitialized"):
        source.load_state_dict(target.state_dict())
    target.load_state_dict(source.state_dict())
    assert target.eval()(input).equal(source.eval()(input)) and repr(target) == repr(source)


@pytest.mark.parametrize("copy_function", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_of_lazy_layer_initializes_independently(copy_function):
    layer = nn.LazyBatchNorm1d(dtype=ctensor.float64)
    copied_layer = copy_function(layer)
    copied_layer(ctensor.ones(2, 3, dtype=ctensor.float64))
    assert copied_layer.weight.dtype is ctensor.float64 and not copied_layer._forward_pre_hooks
    assert layer.has_uninitialized_params() and layer._forward_pre_hooks


@pytest.mark.parametrize("writer, reader", [(torch, ctensor), (ctensor, torch)])
def test_saved_lazy_layer_initializes_in_the_other_library(writer, reader):
    writer.save(writer.nn.LazyLinear(3), file := io.BytesIO())
    layer = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert layer(reader.ones(2)).shape == (3,) and type(layer) is reader.nn.Linear and not layer._forward_pre_hooks


@pytest.mark.parametrize(
    "expression",
    [
        "p.shape", "p + 1", "p.detach()", "T.cat([p])", "p.numel()", "p.share_memory_()",
        "nn.LazyLinear(1).share_memory()",
        "nn.utils.weight_norm(nn.LazyLinear(1))", "nn.LazyConv1d(2, 1, groups=2)(T.ones(3, 1))",
        "nn.LazyConv2d(1, 1)(T.ones(1, 1))",
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_use_of_uninitialized_parameter_raises(expression):
    assert_both_raise(
        lambda library: eval(expression, {"T": library, "nn": library.nn, "p": library.nn.UninitializedParameter()})
    )


def test_custom_lazy_module_receives_keyword_arguments():
    def compute_results(library):
        class Scale(library.nn.modules.lazy.LazyModuleMixin, library.nn.Module):
            def initialize_parameters(self, input, *, value):
                self.scale.materialize(input.shape)
                self.scale.fill_(value)

            def forward(self, input, *, value):
                return input * self.scale

        module = Scale()
        module.scale = library.nn.UninitializedBuffer(persistent=False)
        return [module(library.ones(2), value=value) for value in (3, 4)], list(module.state_dict())

    assert_matches_torch(compute_results)


def test_first_uninitialized_parameter_of_a_process_rejects_operators():
    source = """
import ctensor
try:
    ctensor.nn.UninitializedParameter().sum()
except ValueError:
    print("rejected")
"""
    assert get_python_output(source) == "rejected"
