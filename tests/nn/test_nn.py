"""Modules, layers and initialization, compared with PyTorch. tests/opinfo/functional.py has the functions' samples."""

import copy
import gc
import io
import math
import pickle
import weakref
from collections import OrderedDict

import numpy as np
import pytest
import torch
from scipy import special

import ctensor
import ctensor.nn.functional as F
from ctensor import nn
from ctensor._ops.nn import composite_attention
from tests.support.modules import assert_module_matches_torch, build_module, describe_module
from tests.support.reference import assert_both_raise, assert_matches_torch, assert_results_close, make_random_array

RNG = np.random.default_rng(0)
LAYERS = [
    "Linear(4, 3)", "Linear(4, 3, bias=False)", "Identity(7)", "Flatten()", "Unflatten(1, (2, 2))", "Dropout(0.3)",
    "Dropout(inplace=True)", "LayerNorm(4)", "LayerNorm((4, 4), bias=False)", "LayerNorm(4, elementwise_affine=False)",
    "RMSNorm(4)", "BatchNorm1d(4)", "BatchNorm1d(4, momentum=None, affine=False)",
    "BatchNorm1d(4, track_running_stats=False, bias=False)", "ReLU()", "ReLU(True)", "ReLU6(True)", "Hardtanh(-2, 0.5)",
    "LeakyReLU(0.2, True)", "ELU(0.5, True)", "SiLU(True)", "GELU()", "GELU('tanh')", "Softplus(2)", "Tanh()",
    "Sigmoid()", "LogSigmoid()", "Softmax(1)", "LogSoftmax(-1)",
]  # fmt: skip


def create_model(library):
    """Create a model with nesting, tied weights, a shared module, and both kinds of buffer."""
    nn = library.nn
    model = nn.Module()
    model.register_buffer("persistent_buffer", library.arange(3))
    model.register_buffer("temporary_buffer", library.ones(2), persistent=False)
    model.embedding = nn.Embedding(5, 4, padding_idx=-1)
    model.body = nn.Sequential(OrderedDict(first=nn.Linear(4, 4), norm=nn.BatchNorm1d(4)))
    model.layers = nn.ModuleList([nn.ReLU(), nn.ReLU(), model.body.first])
    model.heads = nn.ModuleDict({"out": nn.Linear(4, 5, bias=False), "a": nn.Tanh()})
    model.heads.out.weight = model.embedding.weight
    model.gain = nn.Parameter(library.randn(2))
    return model


@pytest.mark.parametrize("expression", LAYERS)
def test_layers_match_pytorch_in_training_and_evaluation(expression):
    assert_module_matches_torch(expression, make_random_array(RNG, (5, 4, 4)))


@pytest.mark.parametrize(
    "expression",
    [
        "MSELoss()(x, p)", "L1Loss(reduction='sum')(x, p)", "SmoothL1Loss(beta=0.5)(x, p)", "HuberLoss(delta=2)(x, p)",
        "BCELoss(p[0])(x.sigmoid(), p)", "BCEWithLogitsLoss(p[0], pos_weight=p[1])(x, p)",
        "NLLLoss(p[0], ignore_index=1)(x, y)", "CrossEntropyLoss(p[0], ignore_index=2, label_smoothing=0.1)(x, y)",
        "CrossEntropyLoss(ignore_index=0)(x, y * 0)", "BCELoss(reduction='none')(p.round(), (x > 0).float())",
        "CrossEntropyLoss(ignore_index=0)(x.index_fill(1, y[:1], -T.inf), y)", "MSELoss(reduce=False)(x, p)",
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:size_average")
def test_losses_match_pytorch(expression):
    def compute_results(library, x, p, y):
        return eval(expression, vars(library.nn) | {"T": library, "x": x, "p": p, "y": y})

    assert_matches_torch(
        compute_results, make_random_array(RNG, (4, 3)), RNG.random((4, 3), np.float32), np.array([0, 2, 1, 2])
    )


def test_embeddings_match_pytorch():
    def compute_gradients(library, table):
        layers = [
            build_module(library, "Embedding(4, 3, padding_idx=-1, max_norm=1, scale_grad_by_freq=True)"),
            library.nn.Embedding.from_pretrained(table, False, 1),
        ]
        for layer in layers:
            layer(library.tensor([[1, 3], [0, 0]])).square().sum().backward()
        frozen_weight = library.nn.Embedding.from_pretrained(table).weight
        return [(describe_module(layer), layer.weight.grad) for layer in layers], frozen_weight.requires_grad

    assert_matches_torch(compute_gradients, make_random_array(RNG, (4, 3)))


def test_gelu_is_accurate_far_into_the_tail():
    x = ctensor.linspace(-11.9, 12, 20001, requires_grad=True)
    y = F.gelu(x)
    y.sum().backward()
    x_float64 = x.detach().double().numpy()
    np.testing.assert_allclose(y.detach(), x_float64 * special.ndtr(x_float64), rtol=1e-5)
    np.testing.assert_allclose(y.detach(), x_float64 * special.ndtr(x_float64), atol=2e-7, rtol=3e-7)
    derivative = special.ndtr(x_float64) + x_float64 * np.exp(-(x_float64**2) / 2) / math.sqrt(2 * math.pi)
    np.testing.assert_allclose(x.grad, derivative, atol=4e-7, rtol=0)


@pytest.mark.parametrize("name", ["gelu", "silu", "elu", "leaky_relu", "softplus", "logsigmoid", "relu6"])
def test_activations_match_pytorch_at_extreme_values(name):
    def compute_gradients(library, x):
        y = getattr(library.nn.functional, name)(x.requires_grad_())
        return y, library.autograd.grad(y.sum(), x)[0][1:]

    assert_matches_torch(
        compute_gradients, np.array([np.nan, -1e18, -200, -90, -13, 0, 6, 13, 90, 200, 1e18], np.float32)
    )


@pytest.mark.parametrize("seed", range(24))
def test_blocked_attention_matches_pytorch(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(composite_attention, "MAX_BLOCK_QUERIES", int(rng.integers(1, 5)))
    batch_shape, (query_count, key_count, key_size, value_size) = rng.integers(1, 4, seed % 4), rng.integers(1, 9, 4)
    shapes = [
        (*batch_shape, query_count, key_size),
        (*batch_shape, key_count, key_size),
        (*batch_shape, key_count, value_size),
        (*batch_shape, query_count, value_size),
    ]
    mask = rng.random((*batch_shape[:1], *[1] * len(batch_shape[1:]), query_count, key_count)) < 0.6

    def compute_gradients(library, mask, *tensors):
        *inputs, grad_output = (tensor.requires_grad_() for tensor in tensors)
        with torch.nn.attention.sdpa_kernel(
            torch.nn.attention.SDPBackend.MATH
        ):  # the only backend with a second derivative
            options = [{}, {"is_causal": True}, {"attn_mask": mask}][seed % 3]
            result = library.nn.functional.scaled_dot_product_attention(*inputs, **options)
        grads = library.autograd.grad(result, inputs, grad_output, retain_graph=True)
        first_order_grads = library.autograd.grad(result, inputs, grad_output, create_graph=True)
        return (
            result,
            grads,
            library.autograd.grad(sum(grad.square().sum() for grad in first_order_grads), [*inputs, grad_output]),
        )

    assert_matches_torch(
        compute_gradients, mask, *(make_random_array(rng, shape, "float64") for shape in shapes), tolerance=1e-9
    )


@pytest.mark.parametrize(
    "expression",
    [
        "F.linear(x, x[:, :2])", "F.linear(x, x.double())", "F.embedding(y + 4, x)", "F.embedding(y - 1, x)",
        "F.embedding(x, x)", "F.one_hot(y, 2)", "F.one_hot(y - 1)", "F.one_hot(x)", "F.dropout(x, 1.5)",
        "F.dropout(y)", "F.pad(x, (1,))", "F.pad(x, (3, 0), 'reflect')", "F.pad(x, (-2, -2))", "F.gelu(y)",
        "F.gelu(x, approximate='fast')", "F.layer_norm(x, (4,))", "F.layer_norm(x, (3,), x[:, 0])",
        "F.batch_norm(x[:1], None, None, training=True)", "F.batch_norm(x, None, None)", "F.cross_entropy(x, y + 1)",
        "F.cross_entropy(x, y - 1)", "F.cross_entropy(x, y[:2])", "F.cross_entropy(x, y.float())",
        "F.cross_entropy(x, y, x[:, 0])", "F.cross_entropy(x, y, reduction='all')", "F.binary_cross_entropy(x * 2, x)",
        "F.binary_cross_entropy(x, x[0])", "F.scaled_dot_product_attention(x, x.T, x)", "nn.Embedding(3, 2, 3)",
        "nn.Module()(x)", "nn.Linear(2, 2).to(T.int64)", "setattr(nn.Linear(2, 2), 'weight', x)", "nn.Sequential(len)",
        "nn.Module().add_module('a.b', None)", "nn.Module().add_module('train', None)", "nn.Parameter(y)",
        "nn.Linear(2, 2).register_buffer('weight', x)", "nn.ModuleList()[0]", "nn.ModuleDict()['a']",
        "nn.Module().get_submodule('a')", "nn.init.xavier_normal_(x[0])", "nn.BatchNorm1d(3)(x[0])",
        "nn.Linear(2, 2, bias=False).get_parameter('bias')",
    ],
)  # fmt: skip
def test_nn_rejects_invalid_arguments(expression):
    def compute_results(library):
        namespace = {
            "T": library,
            "nn": library.nn,
            "F": library.nn.functional,
            "x": library.ones(4, 3),
            "y": library.tensor([0, 2, 1, 2]),
        }
        return eval(expression, namespace)

    assert_both_raise(compute_results)


@pytest.mark.parametrize(
    "expression",
    [
        "uniform_(w, -2, 3)", "normal_(w, 1, 2)", "constant_(w, 3)", "ones_(w)", "zeros_(w)", "eye_(w[0])",
        "trunc_normal_(w)", "trunc_normal_(w, 0, 1, 1, 3)", "xavier_uniform_(w, calculate_gain('tanh'))",
        "xavier_normal_(w)", "kaiming_uniform_(w, 0.1)", "kaiming_normal_(w, mode='fan_out', nonlinearity='relu')",
        "orthogonal_(w, 2)", "orthogonal_(w.view(20, 3))",
    ],
)  # fmt: skip
def test_init_matches_pytorch_random_values(expression):
    def compute_results(library):
        weight = library.nn.Parameter(library.zeros(3, 4, 5))
        return eval(expression, vars(library.nn.init) | {"w": weight}).detach(), weight, weight.is_leaf, library.rand(2)

    assert_matches_torch(compute_results)


def test_module_traversal_matches_pytorch_order():
    def compute_results(library):
        model, visited_names = create_model(library), []
        model.apply(lambda module: visited_names.append(type(module).__name__))
        traversals = [
            model.named_parameters(), model.named_parameters("p", remove_duplicate=False), model.named_children(),
            model.named_parameters(recurse=False), model.named_buffers(), model.named_modules(), model._modules.items(),
        ]  # fmt: skip
        members = (
            model.get_parameter("body.first.bias"),
            model.get_buffer("persistent_buffer"),
            repr(model.get_submodule("layers.2")),
        )
        return (
            [[name for name, _ in traversal] for traversal in traversals],
            visited_names,
            members,
            describe_module(model),
        )

    assert_matches_torch(compute_results)


def test_containers_match_pytorch():
    def compute_results(library):
        nn = library.nn
        sequential = nn.Sequential(nn.ReLU(), nn.Tanh(), nn.Sigmoid()).append(nn.GELU()).insert(1, nn.ELU())
        del sequential[0]
        sequential[-1] = nn.SiLU()
        module_list = nn.ModuleList(sequential)
        module_list += [module_list.pop(0)]
        module_dict = nn.ModuleDict([("b", nn.ReLU()), ("a", nn.Tanh())])
        module_dict["c"] = module_dict.pop("b")
        weights = nn.ParameterList([library.ones(2)]).append(nn.Parameter(library.zeros(1)))
        parameter_dict = nn.ParameterDict({"z": weights[1], "y": library.ones(3)})
        representations = [
            repr(container)
            for container in (
                sequential,
                sequential[1:],
                sequential + sequential,
                module_list,
                module_list[::2],
                module_dict,
            )
        ]
        return (
            representations,
            len(module_list),
            "a" in module_dict,
            list(module_dict),
            describe_module(weights)[:2],
            describe_module(parameter_dict)[:2],
        )

    assert_matches_torch(compute_results)


def test_forward_hooks_match_pytorch():
    def compute_results(library, x):
        layer = library.nn.Linear(3, 3)
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
        layer.register_forward_pre_hook(lambda module, args, kwargs: ((args[0] * 2,), kwargs), with_kwargs=True)
        handle = layer.register_forward_hook(lambda module, args, output: output * args[0])
        layer.register_forward_hook(lambda module, args, kwargs, out: out - 1, prepend=True, with_kwargs=True)
        hooked_output = layer(x)
        handle.remove()
        return hooked_output, layer(x)

    assert_matches_torch(compute_results, make_random_array(RNG, (2, 3)))


@pytest.mark.parametrize(
    "expression", ["double()", "half()", "bfloat16().float()", "to('cpu', T.float64)", "to(x)", "cpu()"]
)
def test_module_cast_preserves_parameters_ties_and_integer_buffers(expression):
    def compute_gradients(library):
        model = create_model(library)
        gain = model.gain
        gain.sum().backward()
        eval(f"model.{expression}", {"model": model, "T": library, "x": library.ones(1).double()})
        assert model.gain is gain and model.embedding.weight is model.heads.out.weight
        return describe_module(model), gain.grad, model.temporary_buffer

    assert_matches_torch(compute_gradients, tolerance=1e-3)


@pytest.mark.parametrize("writer, reader", [(ctensor, torch), (torch, ctensor)])
@pytest.mark.parametrize("assign", [False, True])
def test_state_dict_loads_in_other_library(writer, reader, assign):
    source = create_model(writer)
    source.body(writer.randn(6, 4))
    writer.save(source.state_dict(), file := io.BytesIO())
    reader.manual_seed(5)
    target = create_model(reader)
    result = target.load_state_dict(reader.load(io.BytesIO(file.getvalue())), assign=assign)
    assert repr(result) == "<All keys matched successfully>"
    assert_results_close(
        *(describe_module(model) for model in ((source, target) if writer is ctensor else (target, source)))
    )
    assert reader is torch or target.embedding.weight is target.heads.out.weight


def test_load_state_dict_reports_all_errors_atomically():
    model = create_model(ctensor)
    initial_state = copy.deepcopy(model.state_dict())
    state = {key: value + 1 for key, value in initial_state.items() if key != "persistent_buffer"}
    state |= {"extra": ctensor.ones(1), "body.first.bias": ctensor.ones(9), "body.norm.weight": 3}
    model.body.norm.running_var = ctensor.frombuffer(bytes(16), dtype=ctensor.float32)
    with pytest.raises(
        RuntimeError, match=r"(?s)'persistent_buffer'.*'extra'.*first.bias.*\[9\].*norm.weight.*running_var"
    ):
        model.load_state_dict(state)
    assert all(value.equal(initial_state[key]) for key, value in model.state_dict().items() if "running_var" not in key)
    assert model.load_state_dict({"gain": ctensor.zeros(2), "x": 1}, strict=False).unexpected_keys == ["x"]
    assert model.gain.tolist() == [0, 0]


def save_and_load(model):
    ctensor.save(model, file := io.BytesIO())
    return ctensor.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "copy_function", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), save_and_load]
)
def test_module_copy_preserves_ties_and_shares_no_memory(copy_function):
    model = create_model(ctensor)
    model.activation = F.gelu
    copied_model = copy_function(model)
    assert (
        type(copied_model.gain) is nn.Parameter
        and copied_model.gain.requires_grad
        and copied_model.activation is F.gelu
    )
    assert (
        copied_model.embedding.weight is copied_model.heads.out.weight
        and copied_model.layers[2] is copied_model.body.first
    )
    assert copied_model.gain.equal(model.gain) and copied_model.gain.data_ptr() != model.gain.data_ptr()


def test_shallow_copy_has_separate_member_dicts():
    copied_layer = copy.copy(layer := nn.Linear(2, 2))
    copied_layer.extra = nn.Parameter(ctensor.ones(1))
    assert copied_layer.weight is layer.weight and [len(module.state_dict()) for module in (layer, copied_layer)] == [
        2,
        3,
    ]


def test_parameter_is_a_leaf_that_shares_its_data():
    data = ctensor.ones(2, requires_grad=True) * 2
    parameter = nn.Parameter(data)
    assert parameter.is_leaf and parameter.data_ptr() == data.data_ptr()
    assert type(parameter * 2) is type(parameter[0]) is type(parameter.data) is ctensor.Tensor
    assert repr(nn.Parameter(data, False)) == "Parameter containing:\ntensor([2., 2.])"


def test_model_and_graph_are_freed_without_garbage_collection():
    gc.disable()
    try:
        model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4))
        hidden = model(ctensor.ones(2, 3, 4))
        loss = F.cross_entropy(F.scaled_dot_product_attention(hidden, hidden, hidden)[0], ctensor.tensor([0, 1, 2]))
        references = [weakref.ref(value) for value in (model, model[0].weight, hidden)]
        del model, hidden, loss
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "expression",
    ["norm_(p, 1)", "norm_(p, 100)", "norm_(p, 0.5, 'inf')", "norm_(p[0], 1, 1)", "norm_([], 1)", "value_(p, 0.3)"],
)
def test_clip_grad_matches_pytorch(expression):
    def compute_results(library, *grads):
        parameters = [library.zeros_like(grad, requires_grad=True) for grad in (*grads, grads[0])]
        for parameter, grad in zip(parameters, grads, strict=False):
            parameter.grad = grad
        return eval(f"clip_grad_{expression}", vars(library.nn.utils) | {"p": parameters}), grads

    assert_matches_torch(
        compute_results, make_random_array(RNG, (3, 4)), make_random_array(RNG, ()), make_random_array(RNG, 5)
    )


def test_trunc_normal_samples_far_in_the_tail():
    values = ctensor.nn.init.trunc_normal_(ctensor.empty(4000, dtype=ctensor.float64), 0, 1, 1e4, 1e9)
    assert (values - 1e4).mean().item() == pytest.approx(
        1e-4, rel=0.1
    )  # the tail is approximately exponential, with rate 1e4
    with pytest.raises(ValueError, match="overflow"):
        ctensor.nn.init.trunc_normal_(ctensor.ones(3).half(), 1e308, 1, 0.5, 1e308)


def test_module_subclass_may_use_any_private_name():
    def compute_results(library):
        model = library.nn.Module()
        for name in ("_store", "_register", "_own", "_named", "_at", "_cast", "_adopt", "_add_hook"):
            setattr(model, name, {})
        model.add_module("layer", library.nn.Linear(2, 2))
        model.register_forward_hook(print)
        model.load_state_dict(model.double().state_dict(), assign=True)
        return describe_module(model), model.get_parameter("layer.bias")

    assert_matches_torch(compute_results)


def test_load_state_dict_ignores_state_dict_override():
    def compute_results(library):
        class StatelessLinear(library.nn.Linear):
            def state_dict(self, *, destination, **options):
                return destination

        model = library.nn.Sequential(StatelessLinear(1, 1))
        result = model.load_state_dict({"0.weight": library.full((1, 1), 7.0)}, strict=False)
        return model[0].weight, repr(result)

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("assign", [False, True])
def test_load_state_dict_rejects_sparse_value_atomically(assign):
    layer = nn.Linear(1, 1)
    with pytest.raises(RuntimeError, match="layout mismatch for bias"):
        layer.load_state_dict({"weight": ctensor.full((1, 1), 7.0), "bias": ctensor.ones(1).to_sparse()}, assign=assign)
    assert layer.weight.item() != 7


def test_float16_loss_weight_sum_does_not_overflow():
    x, y = ctensor.zeros(70_000, 2).half(), ctensor.zeros(70_000).long()
    weight = ctensor.ones(2).half()
    losses = [F.cross_entropy(x, y, weight), F.nll_loss(x - 1, y, weight), F.l1_loss(x + 2, x, weight=x + 1)]
    assert {loss.dtype for loss in losses} == {ctensor.float16}
    assert [loss.item() for loss in losses] == pytest.approx([math.log(2), 1, 2], rel=1e-3)


def test_load_state_dict_accepts_sparse_buffer():
    def compute_results(library):
        model = library.nn.Module()
        model.register_buffer("edges", library.eye(2).to_sparse())
        model.load_state_dict({"edges": library.ones(2, 2).to_sparse()})
        return model.edges.to_dense()

    assert_matches_torch(compute_results)


def test_attention_applies_both_a_mask_and_causality():
    query, key, value = ctensor.randn(3, 2, 5, 4, generator=ctensor.Generator().manual_seed(0))
    mask = ctensor.tensor([True, False, True, True, False]).expand(5, 5)
    compute_attention = ctensor.nn.functional.scaled_dot_product_attention
    assert compute_attention(query, key, value, mask, is_causal=True).allclose(
        compute_attention(query, key, value, mask.tril())
    )


def test_implementation_options_do_not_change_results(monkeypatch):
    def compute_results(**options):
        weight = ctensor.linspace(-1, 1, 9).view(3, 3).detach().requires_grad_()
        (weight @ weight).sin().sum().backward()
        ctensor.optim.AdamW([weight], **options).step()
        return weight, ctensor.autograd.functional.jacobian(lambda w: w @ w, weight, vectorize=bool(options))

    expected = compute_results()
    monkeypatch.setattr(ctensor.backends.cuda.matmul, "allow_tf32", True)
    monkeypatch.setattr(ctensor.backends.cudnn, "benchmark", True)
    for options in ({"foreach": True}, {"fused": True}):
        assert all(map(ctensor.equal, compute_results(**options), expected))
