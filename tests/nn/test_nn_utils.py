"""Parametrizations and the other functions of nn.utils, compared with PyTorch."""

import copy
import io

import pytest

import ctensor
from ctensor import nn
from ctensor.nn.utils import parametrizations, parametrize
from tests.support.modules import assert_module_matches_torch, build_module, describe_module
from tests.support.reference import assert_both_raise, assert_matches_torch, make_normal_array

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.mark.parametrize("namespace", ["utils", "utils.parametrizations"])
@pytest.mark.parametrize(
    "call",
    [
        "weight_norm(Linear(4, 3))", "weight_norm(Conv1d(2, 3, 2), dim=2)", "weight_norm(Linear(4, 3), dim=None)",
        "weight_norm(Conv1d(2, 3, 2), dim=-2)", "weight_norm(Linear(4, 3), 'bias')", "spectral_norm(Linear(4, 3))",
        "spectral_norm(ConvTranspose1d(2, 3, 2), n_power_iterations=2)", "spectral_norm(Linear(4, 3), 'bias')",
    ],
)  # fmt: skip
def test_normalized_layer_matches_pytorch(namespace, call):
    assert_module_matches_torch(f"{namespace}.{call}", make_normal_array(3, 2, 4))


@pytest.mark.parametrize("orthogonal_map", [None, "matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 2, 4)])
@pytest.mark.parametrize("use_trivialization", [True, False])
def test_orthogonal_matches_pytorch_after_a_step(orthogonal_map, shape, use_trivialization):
    def compute_results(library, values):
        module = build_module(library, "Module()")
        module.weight = library.nn.Parameter(values.clone())
        orthogonal = library.nn.utils.parametrizations.orthogonal
        orthogonal(module, orthogonal_map=orthogonal_map, use_trivialization=use_trivialization)
        initial_weight = module.weight
        (initial_weight * values.cos()).sum().backward()
        library.optim.SGD(module.parameters(), 0.3).step()
        return initial_weight, module.weight, describe_module(module)

    assert_matches_torch(compute_results, make_normal_array(*shape), tolerance=1e-4)


@pytest.mark.parametrize("dim", [0, 1, None])
def test_weight_norm_has_first_and_second_derivatives(dim):
    parametrization_list = parametrizations.weight_norm(nn.Linear(3, 2).double(), dim=dim).parametrizations.weight
    inputs = parametrization_list.original0, parametrization_list.original1
    assert ctensor.autograd.gradcheck(parametrization_list[0], inputs)
    assert ctensor.autograd.gradgradcheck(parametrization_list[0], inputs)


@pytest.mark.parametrize("name", parametrizations.__all__)
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_parametrization_runs_under_autocast(name, device):
    layer = getattr(parametrizations, name)(nn.Linear(3, 2, device=device))
    with ctensor.autocast("cpu"):
        layer(ctensor.ones(3, device=device)).sum().backward()
    assert all(parameter.grad.dtype is ctensor.float32 for parameter in layer.parameters())


def test_householder_weight_stays_orthogonal_under_weight_decay():
    layer = parametrizations.orthogonal(nn.Linear(2, 4))
    layer.parametrizations.weight.original.detach().mul_(0.99)
    ctensor.testing.assert_close(layer.weight.T @ layer.weight, ctensor.eye(2))


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
def test_remove_hook_keeps_the_normalized_weight(name):
    def compute_results(library):
        layer = build_module(library, f"utils.{name}(Linear(4, 3))")
        (layer(library.ones(4)) * layer(library.ones(4))).sum().backward()
        layer.load_state_dict(state := layer.state_dict())
        getattr(library.nn.utils, f"remove_{name}")(layer)
        return repr(state._metadata), describe_module(layer), len(layer._forward_pre_hooks)

    assert_matches_torch(compute_results)


def test_remove_spectral_norm_removes_state_dict_hooks():
    layer = nn.utils.remove_spectral_norm(nn.utils.spectral_norm(nn.Linear(2, 2)))
    assert not layer._state_dict_hooks and not layer._load_state_dict_pre_hooks


def test_spectral_norm_loads_version_0_state_dict():
    layer = nn.utils.spectral_norm(nn.Linear(3, 2, bias=False)).eval()
    weight = ctensor.tensor(make_normal_array(2, 3))
    layer.load_state_dict({"weight_orig": weight, "weight": weight / 4, "weight_u": layer.weight_u})
    ctensor.testing.assert_close(layer(ctensor.eye(3)).T, weight / 4)


def test_parametrized_weight_norm_loads_hook_based_state_dict():
    source, target = nn.utils.weight_norm(nn.Linear(3, 2)), parametrizations.weight_norm(nn.Linear(3, 2))
    target.load_state_dict(source.state_dict())
    assert target.weight.equal(source.weight)


def create_parametrizations(library):
    class Double(library.nn.Module):
        def forward(self, input):
            return input * 2

        def right_inverse(self, value):
            return value / 2

    class Sum(library.nn.Module):
        def forward(self, first, second):
            return first + second

        def right_inverse(self, value):
            return value / 4, value * 0.75

    return {"Double": Double, "Sum": Sum}


def run_statements(library, statements):
    layer = build_module(library, "Linear(2, 2)")
    layer.register_buffer("scale", library.ones(2))
    namespace = vars(library.nn.utils.parametrize) | vars(library.nn) | create_parametrizations(library)
    namespace |= {"m": layer, "w": layer.weight, "T": library, "add": namespace["register_parametrization"]}
    exec(statements, namespace)
    layer = namespace["m"]
    return describe_module(layer), layer.weight, namespace["w"], [name for name, _ in layer.named_parameters()]


@pytest.mark.parametrize(
    "statements",
    [
        "add(m, 'weight', Double()); add(m, 'weight', Tanh()); add(m, 'scale', Double()); add(m, 'bias', Sum())",
        "add(m, 'weight', Sum()); add(m, 'weight', Double()); m.weight = T.eye(2)",
        "add(m, 'weight', Double()); m.weight = T.eye(2); m.double()",
        "add(m, 'weight', Tanh()); remove_parametrizations(m, 'weight'); assert m.weight is w and type(m) is Linear",
        "add(m, 'weight', Tanh()); add(m, 'scale', Sum()); remove_parametrizations(m, 'weight', False)",
        "add(m, 'weight', Sum()); add(m, 'scale', Sum()); [remove_parametrizations(m, n) for n in ('weight', 'scale')]",
        "add(m, 'weight', Flatten(0), unsafe=True); assert type_before_parametrizations(m) is Linear",
        "m = transfer_parametrizations_and_params(add(m, 'weight', Sum()), Linear(2, 2))",
        "m = transfer_parametrizations_and_params(add(m, 'weight', Tanh()), Module(), 'weight')",
        "add(m, 'weight', Tanh())\nwith cached(), cached(): w = m.weight; assert w is m.weight\n"
        "assert w is not m.weight",
        "add(m.eval(), 'weight', Dropout()); assert is_parametrized(m) and not is_parametrized(m, 'bias')",
    ],
)
def test_parametrize_matches_pytorch(statements):
    assert_matches_torch(lambda library: run_statements(library, statements))


@pytest.mark.parametrize(
    "statements",
    [
        "add(m, 'absent', Tanh())", "add(m, 'weight', Flatten(0))", "remove_parametrizations(m, 'weight')",
        "add(add(m, 'weight', Tanh()), 'weight', Flatten(0))", "add(m, 'weight', Tanh()); m.weight = T.eye(2)",
        "add(m, 'weight', Double()); m.weight = T.eye(2).double()", "ParametrizationList([], w)",
        "add(m, 'weight', Sum()); remove_parametrizations(m, 'weight', False)",
        "add(m, 'weight', Tanh()).__getstate__()",
        "utils.weight_norm(utils.weight_norm(m))", "utils.remove_spectral_norm(m)",
        "utils.spectral_norm(m, 'weight', 0)",
        "utils.parametrizations.orthogonal(m, 'bias')", "utils.parametrizations.orthogonal(m, 'weight', 'qr')",
        "utils.parametrizations.spectral_norm(m, dim=2)", "utils.skip_init(ReLU)",
        "utils.vector_to_parameters([], [w])",
        "utils.vector_to_parameters(T.ones(3), [w])", "utils.fuse_linear_bn_eval(m, BatchNorm1d(2))",
        "utils.stateless.functional_call(m, {'weight': w}, T.ones(2), strict=True)",
    ],
)  # fmt: skip
def test_invalid_use_raises(statements):
    assert_both_raise(lambda library: run_statements(library, statements))


def test_rejected_parametrization_leaves_the_tensor_unchanged():
    layer, parametrization = nn.Linear(2, 2), nn.Flatten(0)
    parametrization.right_inverse, expected = ctensor.neg, layer.weight.tolist()
    with pytest.raises(ValueError, match="shape"):
        parametrize.register_parametrization(layer, "weight", parametrization)
    assert layer.weight.tolist() == expected and type(layer) is nn.Linear


def test_deepcopy_of_parametrized_module_is_independent():
    layer = parametrizations.weight_norm(nn.Linear(2, 2))
    copied_layer = parametrize.remove_parametrizations(copy.deepcopy(layer), "weight")
    assert copied_layer.weight.equal(layer.weight) and copied_layer.bias is not layer.bias
    with pytest.raises(RuntimeError, match="state_dict"):
        ctensor.save(layer, io.BytesIO())


@pytest.mark.parametrize(
    "expression, arguments",
    [("Conv1d(4, 4, 2, groups=2)", ()), ("ConvTranspose1d(4, 4, 2, bias=False)", (True,)), ("Linear(4, 4)", ())],
)
def test_fused_layer_matches_pytorch(expression, arguments):
    def compute_results(library, input):
        layer, norm = build_module(library, expression).eval(), library.nn.BatchNorm1d(4)
        norm.weight.detach().uniform_()
        norm(input)
        fuse = getattr(library.nn.utils, "fuse_linear_bn_eval" if "Linear" in expression else "fuse_conv_bn_eval")
        result = fuse(layer, norm.eval(), *arguments)
        return describe_module(result), [parameter.requires_grad for parameter in result.parameters()]

    assert_matches_torch(compute_results, make_normal_array(5, 4))


def test_fused_grouped_transposed_convolution_equals_the_two_layers():
    layer, norm, input = (
        nn.ConvTranspose1d(4, 6, 2, groups=2),
        nn.BatchNorm1d(6),
        ctensor.tensor(make_normal_array(3, 4, 5)),
    )
    norm(layer(input))
    fused_layer = nn.utils.fuse_conv_bn_eval(layer.eval(), norm.eval(), transpose=True)
    ctensor.testing.assert_close(fused_layer(input), norm(layer(input)))


def test_parameter_vector_round_trip_matches_pytorch():
    def compute_results(library):
        layer, utils = build_module(library, "Linear(3, 2)"), library.nn.utils
        vector = utils.parameters_to_vector(layer.parameters())
        utils.vector_to_parameters(doubled_vector := vector.detach() * 2, layer.parameters())
        doubled_vector.add_(1)
        return vector, vector.requires_grad, list(layer.parameters())

    assert_matches_torch(compute_results)


def test_skip_init_and_memory_format_match_pytorch():
    def compute_results(library):
        layer = build_module(library, "utils.skip_init(Conv2d, 2, 3, 2, dtype=T.float64)")
        library.nn.utils.convert_conv2d_weight_memory_format(library.nn.Sequential(layer), library.channels_last)
        return layer.weight.stride(), layer.weight.device.type, layer.weight.requires_grad, library.rand(1)

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("tie_weights", [True, False])
def test_functional_call_substitutes_and_restores_tensors(tie_weights):
    def compute_results(library, input):
        model = build_module(library, "Sequential(Linear(2, 2), BatchNorm1d(2), Linear(2, 2))")
        model[2].weight, leaf = model[0].weight, library.eye(2, requires_grad=True)
        tensors = {"0.weight": leaf * 2, "1.running_mean": library.ones(2), "2.extra": library.ones(1)}
        output = library.nn.utils.stateless.functional_call(model, tensors, input, tie_weights=tie_weights)
        grad = library.autograd.grad(output.sin().sum(), leaf)
        return output, grad, list(tensors.items()), describe_module(model), hasattr(model[2], "extra")

    assert_matches_torch(compute_results, make_normal_array(4, 2), tolerance=1e-4)
