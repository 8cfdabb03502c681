"""The methods of Module and its containers that convert, find and combine members, compared with PyTorch."""

import copy
import inspect

import pytest
import torch

import ctensor
from ctensor import nn
from tests.support.modules import build_module
from tests.support.reference import assert_both_raise, assert_matches_torch


def test_module_has_pytorch_instance_attributes():
    assert vars(nn.Module()).keys() == vars(torch.nn.Module()).keys()


@pytest.mark.parametrize("name", ["Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict"])
def test_container_has_pytorch_methods(name):
    expected = {key for key, value in vars(getattr(torch.nn, name)).items() if inspect.isfunction(value)}
    assert {key for key in expected if key.endswith("__") or key[0] != "_"} <= set(dir(getattr(nn, name)))


def test_buffer_registers_on_assignment():
    def compute_results(library):
        module = library.nn.Module()
        module.saved = library.nn.Buffer(library.ones(1, requires_grad=True))
        module.scratch = library.nn.Buffer(library.zeros(1), persistent=False)
        module.plain, module.scratch = module.saved + 1, library.ones(2)
        checks = [isinstance(tensor, library.nn.Buffer) for tensor in (module.saved, module.plain)]
        return list(module.state_dict()), list(module.named_buffers()), checks, module.saved.requires_grad

    assert_matches_torch(compute_results)


@pytest.mark.parametrize(
    "call",
    [
        "type(T.float64)", "type('torch.HalfTensor')", "share_memory()", "to(T.ones(1).double())",
        "to(tensor=T.ones(1).double())", "to('cpu', T.float64, True)", "to(device=None, dtype=None)",
        "to(memory_format=T.channels_last)", "to(T.complex64)", "bfloat16()",
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_conversion_keeps_parameter_and_gradient_objects(call):
    def compute_results(library):
        module = build_module(library, "Conv2d(2, 2, 2)")
        module.register_buffer("indices", library.ones(1, 2, 2, 2, dtype=library.int32))
        weight, grad = module.weight, library.ones(2, 2, 2, 2)
        weight.grad = grad
        assert eval(f"module.{call}", {"module": module, "T": library}) is module
        tensors = [weight, grad, module.indices]
        return module.weight is weight, weight.grad is grad, tensors, [(x.stride(), x.is_shared()) for x in tensors]

    assert_matches_torch(compute_results)


def test_to_ignores_default_meta_device():
    module = nn.BatchNorm1d(2)
    with ctensor.device("meta"):
        assert module.to("cpu").num_batches_tracked.device.type == "cpu"


@pytest.mark.parametrize(
    "expression",
    [
        "m.set_submodule('0.0', nn.Tanh()) or m", "m.set_submodule('0.new', nn.Tanh()) or m", "m[0] * 2", "2 * m[0]",
        "m[0].__imul__(3)", "len(list((m * 2).modules(remove_duplicate=False)))", "m[0]._get_item_by_idx('ab', -1)",
        "[name for name, _ in m._named_members(lambda module: module._modules.items(), 'root')]",
        "m[0][0]._replicate_for_data_parallel()._parameters == {} and len(m[0][0]._parameters)",
        "nn.modules.module._addindent('a\\nb\\n\\nc', 2)", "[name for name in dir(m[0][0]) if 'weight' in name]",
        "list(d.copy() | {'c': None})", "list({'c': None} | d)", "list(reversed(d))", "(d.popitem()[0], list(d))",
        "(d.get('c', 1), d.setdefault('c', 2), d.setdefault('c', 3))", "d.fromkeys('zy', 1)",
        "d.copy()['b'] is d['b']", "d", "nn.ParameterList([d['a'], None])",
    ],
)  # fmt: skip
def test_member_expression_matches_pytorch(expression):
    def compute_repr(library):
        model = build_module(library, "Sequential(Sequential(Linear(1, 1), ReLU()))")
        parameters = library.nn.ParameterDict([("b", library.ones(2, 3)), ("a", library.ones(1))])
        return repr(eval(expression, {"m": model, "d": parameters, "nn": library.nn})).replace("ctensor.", "torch.")

    assert_matches_torch(compute_repr)


@pytest.mark.parametrize(
    "expression",
    [
        "m.set_submodule('', m)", "m.set_submodule('0', 1)", "m.set_submodule('0.weight', nn.ReLU())",
        "m.set_submodule('1', nn.ReLU(), strict=True)", "m.set_submodule('1.a', nn.ReLU())", "m * 0", "m * 1.5",
        "nn.ParameterDict().popitem()", "m.register_parameter('a', nn.Parameter(m[0].bias, False).add_(m[0].bias))",
    ],
)  # fmt: skip
def test_invalid_member_expression_raises(expression):
    assert_both_raise(
        lambda library: eval(expression, {"m": build_module(library, "Sequential(Linear(1, 1))"), "nn": library.nn})
    )


def test_consume_prefix_renames_keys_and_metadata():
    def compute_results(library):
        state = build_module(library, "ModuleDict({'module': Sequential(Linear(1, 1)), 'other': Linear(1, 1)})")
        state = copy.deepcopy(state.state_dict())
        library.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
        return list(state), list(state._metadata)

    assert_matches_torch(compute_results)


@pytest.mark.parametrize(
    "call",
    [
        "dirac_(T.ones(4, 3, 3))", "dirac_(T.ones(6, 2, 2, 3), groups=2)", "dirac_(T.ones(2, 4, 1, 2, 3), 2)",
        "sparse_(T.ones(7, 3), 0.3, 2.0)", "sparse_(T.ones(3, 7).t(), 0.5, generator=T.Generator().manual_seed(2))",
        "xavier_uniform(T.ones(2, 3))", "_no_grad_trunc_normal_(T.ones(9), 0.0, 1.0, -1.0, 1.0)",
        "_calculate_correct_fan(T.ones(2, 3, 4), 'FAN_OUT')", "orthogonal_(T.ones(0, 2))",
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_init_function_matches_pytorch(call):
    assert_matches_torch(lambda library: build_module(library, f"init.{call}"))


def test_init_functions_do_not_call_replaced_ones(monkeypatch):
    for name in ("uniform_", "normal_", "constant_"):
        monkeypatch.setattr(nn.init, name, None)
    for function in (nn.init.xavier_uniform_, nn.init.kaiming_normal_, nn.init.ones_):
        assert function(ctensor.zeros(2, 2)).any()
