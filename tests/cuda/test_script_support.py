"""`DataParallel` on one GPU, and the settings and statistics that training scripts use."""

import collections

import pytest

import ctensor
from ctensor import cuda, nn
from tests.cuda.support import requires_two_gpus

Batch = collections.namedtuple("Batch", "features label")


class Echo(nn.Linear):
    def forward(self, *args, **kwargs):
        return args, kwargs


def test_data_parallel_moves_the_module_and_nested_inputs_to_its_gpu():
    model, x = nn.DataParallel(Echo(1, 1), ["cuda:0"]), ctensor.ones(2, requires_grad=True)
    (batch,), kwargs = model(Batch([x], "name"), options={"mask": x})
    assert model.module.weight.is_cuda and batch.features[0].is_cuda and kwargs["options"]["mask"].is_cuda
    batch.features[0].sum().backward()
    assert (batch.label, x.grad.tolist(), model.device_ids, model.output_device) == ("name", [1, 1], [0], 0)
    with pytest.raises(RuntimeError, match="on device cuda:0, but got one on cpu"):
        nn.parallel.data_parallel(Echo(1, 1), x, [0])


@requires_two_gpus
def test_data_parallel_raises_for_several_gpus():
    with pytest.raises(NotImplementedError, match=r"device_ids=\[0\]"):
        nn.DataParallel(Echo(1, 1))


def test_max_memory_reserved_keeps_the_peak_until_reset():
    cuda.init()
    ctensor.empty(1 << 26, dtype=ctensor.uint8, device="cuda")
    cuda.empty_cache()
    assert cuda.memory_stats()["reserved_bytes.all.peak"] == cuda.max_memory_reserved() > cuda.memory_reserved()
    cuda.reset_max_memory_allocated()
    assert cuda.max_memory_reserved() == cuda.memory_reserved()
    assert f"{cuda.memory_reserved():,}" in cuda.memory_summary()


def test_default_generators_follow_seeding():
    cuda.init()
    with ctensor.random.fork_rng():
        cuda.default_generators[cuda.current_device()].manual_seed(5)
        assert cuda.initial_seed() == 5 and len(cuda.default_generators) == cuda.device_count()
        cuda.seed()
        assert cuda.initial_seed() != 5
