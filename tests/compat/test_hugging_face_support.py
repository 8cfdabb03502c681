"""The names that transformers, accelerate and sentence-transformers use outside their models."""

import pytest
import torch

import ctensor
from ctensor._compat import table


@pytest.mark.parametrize(
    "get_arguments",
    [
        lambda library: (("cpu",), {}),
        lambda library: ((library.float16, True), {}),
        lambda library: ((library.ones(1, dtype=library.float64),), {"non_blocking": True}),
        lambda library: (("meta", library.bfloat16), {"memory_format": library.channels_last}),
        lambda library: ((), {"dtype": library.float32}),
    ],
)
def test_parse_to_matches_pytorch(get_arguments):
    results = []
    for library, parse_to in [(ctensor, table.NAMES["torch._C._nn._parse_to"]()), (torch, torch._C._nn._parse_to)]:
        args, kwargs = get_arguments(library)
        results.append([str(item).removeprefix(library.__name__) for item in parse_to(*args, **kwargs)])
    assert results[0] == results[1]


def test_printoptions_applies_only_inside_block():
    with table.NAMES["torch._tensor_str.printoptions"]()(precision=2):
        assert repr(ctensor.tensor(0.125)) == "tensor(0.12)"
    assert repr(ctensor.tensor(0.125)) == "tensor(0.1250)"


def test_get_device_states_ignores_cpu_and_meta_tensors():
    states = ctensor.utils.checkpoint.get_device_states(ctensor.ones(1), {"key": [ctensor.ones(1, device="meta"), 1]})
    assert states == ([], [])
    ctensor.utils.checkpoint.set_device_states(*states)


def test_unsupported_device_can_be_compared():
    device = ctensor.device("mps:0")
    assert (device.type, device.index) == ("mps", 0) and ctensor.device("cpu") != device == ctensor.device("mps", 0)


@pytest.mark.parametrize("device", ["mps", ctensor.device("xpu")])
@pytest.mark.parametrize(
    "use_device",
    [
        lambda device: ctensor.zeros(1, device=device),
        lambda device: ctensor.zeros(1, device),
        lambda device: ctensor.tensor([1], device=device),
        lambda device: ctensor.asarray([1], device=device),
        lambda device: ctensor.ones(1).to(device),
        lambda device: ctensor.ones(1).new_ones(1, device=device),
        lambda device: ctensor.nn.Linear(1, 1).to(device),
        lambda device: ctensor.UntypedStorage(1, device=device),
        lambda device: ctensor.device(device).__enter__(),
        ctensor.Generator,
        ctensor.get_device_module,
        ctensor.set_default_device,
    ],
)
def test_unsupported_device_cannot_be_used(use_device, device):
    with pytest.raises(RuntimeError, match=r"mps|xpu"):
        use_device(device)


@pytest.mark.parametrize("library", [ctensor, torch])
def test_backward_accepts_no_tensors(library):
    assert library.autograd.backward([], []) is library.autograd.backward(()) is None
