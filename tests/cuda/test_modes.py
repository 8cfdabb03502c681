"""Autocast and the profiler on the GPU."""

import json

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import ctensor
import ctensor.nn.functional as F
from ctensor.profiler import DeviceType, ProfilerActivity, profile, record_function
from tests.opinfo import CALLS_BY_NAME
from tests.support.autocast import get_result_dtypes

# Each policy, and each way of defining an operator. Every further operator compiles more kernels.
SAMPLED_OPERATORS = "mm exp atan2 sum add nn.functional.softmax nn.functional.binary_cross_entropy"


@pytest.mark.parametrize("name", SAMPLED_OPERATORS.split())
def test_autocast_result_dtypes_match_pytorch(name):
    fake_mode, call = FakeTensorMode(allow_non_fake_inputs=True), CALLS_BY_NAME[name][0]

    def make_fake_tensor(tensor):
        with fake_mode:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")

    for lowered in ("all", "first"):
        expected = get_result_dtypes(call, torch, "cuda", lowered, True, make_fake_tensor)
        assert (expected is None) == (name == "nn.functional.binary_cross_entropy")
        assert get_result_dtypes(call, ctensor, "cuda", lowered, True, ctensor.Tensor.cuda) == expected, lowered


def test_autocast_applies_to_its_own_device_type():
    cpu, gpu = ctensor.ones(2, 2), ctensor.ones(2, 2, device="cuda")
    with ctensor.cuda.amp.autocast():
        assert [(x @ x).dtype for x in (cpu, gpu)] == [ctensor.float32, ctensor.float16]
        with ctensor.autocast("cpu"):
            assert [(x @ x).dtype for x in (cpu, gpu)] == [ctensor.bfloat16, ctensor.float16]
    with ctensor.autocast("cpu"):
        assert (gpu @ gpu).dtype is ctensor.float32


def test_autocast_avoids_float16_overflow():
    x = ctensor.full((4,), 2.0**15, dtype=ctensor.float16, device="cuda")
    with ctensor.autocast("cuda"):
        assert x.sum().item() == 2**17 and (x**2)[0].item() == 2**30 and (1 / (x / 2**35))[0].item() == 2**20
        assert (x / x).dtype is x.sum(dtype=ctensor.float16).dtype is x.softmax(0, ctensor.float16).dtype is x.dtype
        with pytest.raises(RuntimeError, match=r"^binary_cross_entropy\(\): .*unsafe to autocast"):
            F.binary_cross_entropy(x, x)


def test_profile_attributes_gpu_time_to_operators(tmp_path):
    host = ctensor.ones(1024)
    with profile(profile_memory=True) as profiler, record_function("step"):
        x = host.cuda()
        with ctensor.cuda.Stream():
            y = x.exp()
        y.cpu()
    kernels = [event for event in profiler.events() if event.device_type is DeviceType.CUDA]
    assert [kernel.name for kernel in kernels] == ["Memcpy HtoD", "pointwise.pointwise", "Memcpy DtoH"]
    step, exp = profiler.events()[0], kernels[1].cpu_parent
    assert exp.name == "aten::exp" and exp.self_device_time_total == kernels[1].device_time_total > 0
    assert exp.device_memory_usage == y.nbytes
    assert step.device_time_total == pytest.approx(sum(kernel.device_time_total for kernel in kernels))
    assert "Self CUDA time total" in profiler.key_averages().table(sort_by="cuda_time_total")
    profiler.export_chrome_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({entry["tid"] for entry in trace if entry["cat"] == "kernel"}) == 2


def test_profile_without_cuda_activity_has_no_gpu_events():
    x = ctensor.ones(4, device="cuda")
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        x.exp()
    assert [event.name for event in profiler.events()] == ["aten::exp"]
