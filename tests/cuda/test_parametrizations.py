"""Parametrized and lazy layers on a GPU match those on the CPU."""

import copy

import ctensor
from ctensor import nn
from ctensor.nn.utils import parametrizations


def test_orthogonal_layer_on_gpu_matches_cpu():
    layer, results = parametrizations.orthogonal(nn.Linear(3, 2)), []
    for device in ("cpu", "cuda"):
        moved_layer = copy.deepcopy(layer).to(device)
        output = moved_layer(ctensor.arange(3.0, device=device))
        results.append([x.cpu() for x in (output, *ctensor.autograd.grad(output.sum(), [*moved_layer.parameters()]))])
    ctensor.testing.assert_close(*results)


def test_lazy_layer_materializes_on_its_gpu():
    layer = nn.LazyBatchNorm1d().cuda()
    layer.initialize_parameters(ctensor.empty(2, 2, device="cuda"))
    assert all(tensor.is_cuda for tensor in layer.state_dict().values())
