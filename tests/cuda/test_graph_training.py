"""Training steps in CUDA graphs, compared with the same steps run eagerly."""

import copy

import numpy as np
import pytest

import ctensor
from ctensor import cuda, nn, optim

CAPTURABLE_OPTIMIZERS = {
    "Adadelta": {"capturable": True},
    "Adagrad": {"lr_decay": 0.5},
    "Adam": {"capturable": True},
    "Adamax": {"capturable": True},
    "ASGD": {"capturable": True, "t0": 2},
    "NAdam": {"capturable": True},
    "RAdam": {"capturable": True},
    "RMSprop": {"capturable": True},
    "Rprop": {"capturable": True},
    "SGD": {"momentum": 0.9},
}


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual.detach().cpu().float(), expected.detach().cpu().float(), tolerance, tolerance)


def make_parameter(device, size=4):
    parameter = ctensor.ones(size, device=device, requires_grad=True)
    parameter.grad = ctensor.ones(size, device=device)
    return parameter


@pytest.mark.parametrize("name", CAPTURABLE_OPTIMIZERS)
def test_captured_optimizer_step_matches_the_cpu(name):
    """No step precedes the capture, and the rate changes between replays."""
    options, rate = CAPTURABLE_OPTIMIZERS[name], ctensor.tensor(0.125, device="cuda")
    actual, expected = ([make_parameter(device, size) for size in (3, 4)] for device in ("cuda", "cpu"))
    optimizer, reference = (
        getattr(optim, name)(actual, rate, **options),
        getattr(optim, name)(expected, 0.125, **options),
    )
    schedulers = [optim.lr_scheduler.ExponentialLR(each, 0.5**0.25) for each in (optimizer, reference)]
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        optimizer.step()
    for step in range(8):
        for parameter in (*actual, *expected):
            parameter.grad.fill_(np.cos(step))
        graph.replay()
        reference.step()
        for scheduler in schedulers:
            scheduler.step()
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)
        for key, value in reference.state[pair[1]].items():
            assert_close(optimizer.state[pair[0]][key], value)


def test_loaded_optimizer_state_is_captured_in_place():
    actual, expected = make_parameter("cuda"), make_parameter("cpu")
    optimizer, reference = (optim.NAdam([parameter], 0.1, capturable=True) for parameter in (actual, expected))
    reference.step()
    optimizer.load_state_dict(reference.state_dict())
    actual.detach().copy_(expected.detach())
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        optimizer.step()
    for _ in range(2):
        graph.replay()
        reference.step()
    assert_close(actual, expected)


@pytest.mark.parametrize(
    ("create_optimizer", "device", "message"),
    [
        (optim.AdamW, "cuda", "capturable is False"),
        (optim.Adafactor, "cuda", "does not support capture"),
        (optim.SGD, "cpu", "not on a GPU"),
        (lambda params: optim.SGD(params, momentum=0.9, dampening=0.5), "cuda", "run one before the capture"),
    ],
)
def test_optimizer_that_cannot_be_captured_raises(create_optimizer, device, message):
    optimizer = create_optimizer([make_parameter(device)])
    with pytest.raises(RuntimeError, match=f"capture of step.*{message}"), cuda.graph(cuda.CUDAGraph()):
        optimizer.step()


def test_captured_training_step_matches_eager_steps():
    ctensor.manual_seed(0)
    initial_model = nn.Sequential(nn.Embedding(8, 8), nn.LayerNorm(8), nn.Dropout(0.25), nn.Linear(8, 8))
    batches = ctensor.randint(0, 8, (4, 16)).cuda()

    def train_model(is_captured):
        model, tokens = copy.deepcopy(initial_model).cuda(), batches[0].clone()
        optimizer = optim.AdamW(model.parameters(), ctensor.tensor(0.01, device="cuda"), capturable=True)
        scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        scaler, graph, losses = ctensor.amp.GradScaler(init_scale=4, growth_interval=2), cuda.CUDAGraph(), []

        def run_step():
            optimizer.zero_grad()
            with ctensor.autocast("cuda"):
                loss = nn.functional.cross_entropy(model(tokens), tokens)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
            return loss

        cuda.manual_seed(0)
        if is_captured:
            with cuda.graph(graph):
                loss = run_step()
        for batch in batches:
            tokens.copy_(batch)
            if is_captured:
                graph.replay()
            else:
                loss = run_step()
            scheduler.step()
            losses.append(loss.item())
        return losses, scaler.get_scale(), [parameter.tolist() for parameter in model.parameters()]

    assert train_model(True) == train_model(False)


def test_replays_accumulate_into_existing_gradients():
    weight, graph = make_parameter("cuda"), cuda.CUDAGraph()
    with cuda.graph(graph):
        (weight * 2).sum().backward()
    for _ in range(3):
        graph.replay()
    assert weight.grad.tolist() == [7] * 4


def test_capture_inside_autocast_casts_the_current_weight():
    layer, x, graph = nn.Linear(8, 8, bias=False).cuda(), ctensor.ones(8, 8, device="cuda"), cuda.CUDAGraph()
    with ctensor.autocast("cuda"), ctensor.no_grad():
        before = layer(x)
        with cuda.graph(graph):
            y = layer(x)
        assert ctensor.equal(layer(x), before)
        layer.weight.fill_(1)
        graph.replay()
    assert y.unique().tolist() == [8]


def test_graphed_callables_match_eager_modules():
    ctensor.manual_seed(0)
    first, second = nn.Linear(4, 4).cuda(), nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5)).cuda()
    eager = nn.Sequential(*copy.deepcopy([first, second]))
    samples = (ctensor.ones(8, 4, device="cuda"),), (ctensor.ones(8, 4, device="cuda", requires_grad=True),)
    graphed = nn.Sequential(*cuda.make_graphed_callables((first, second), samples))
    batches = ctensor.randn(3, 8, 4).cuda()
    for model in (graphed, eager):
        cuda.manual_seed(0)
        for batch in batches:  # the gradients accumulate
            model(batch).square().sum().backward()
    for actual, expected in zip(graphed.parameters(), eager.parameters(), strict=True):
        assert_close(actual.grad, expected.grad)
    assert_close(graphed.eval()(batches[0, :2]), eager.eval()(batches[0, :2]))


def test_graphed_function_handles_structures_and_rejects_stale_activations():
    def function(pair, unused):
        return {"product": pair[0] * pair[1], "constant": pair[1] + 1}

    x, y = ctensor.full((4,), 2.0, device="cuda", requires_grad=True), ctensor.full((4,), 3.0, device="cuda")
    samples = [make_parameter("cuda"), ctensor.ones_like(y)], make_parameter("cuda")
    graphed = cuda.make_graphed_callables(function, samples, allow_unused_input=True)
    stale, result = graphed([x, y], x), graphed([x, y], x)
    with pytest.raises(RuntimeError, match="only its last call"):
        stale["product"].sum().backward()
    assert (result["constant"].requires_grad, result["constant"].tolist()) == (False, [4] * 4)
    result["product"].sum().backward()
    assert x.grad.tolist() == [3] * 4
    with pytest.raises(RuntimeError, match="shapes of sample_args"):
        graphed([x[:1], y], x)
    with pytest.raises(AssertionError, match="only Tensors"):
        cuda.make_graphed_callables(function, (1, 2))
