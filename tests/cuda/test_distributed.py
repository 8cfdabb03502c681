"""Two ranks with GPU tensors, which share the GPU if there is only one."""

import shutil
import sys

import pytest

from tests.cuda.support import HAS_GPU
from tests.distributed.jobs import MPIEXEC, run_job

PROGRAM = """
import copy, ctensor
from ctensor import distributed as dist, nn

dist.init_process_group("nccl")
rank = dist.get_rank()
ctensor.cuda.set_device(index := rank % ctensor.cuda.device_count())
with ctensor.cuda.stream(ctensor.cuda.Stream()):
    tensor = ctensor.full((3,), rank + 1.0, device="cuda")
    dist.all_reduce(tensor, async_op=True).wait()
    assert tensor.tolist() == [3] * 3
    dist.all_gather(parts := [ctensor.empty(3, device="cuda") for _ in range(2)], tensor * rank)
    assert [part.tolist() for part in parts] == [[0] * 3, [3] * 3]

ctensor.manual_seed(0)
reference, batch = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), ctensor.randn(8, 3)
module = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(reference)).cuda()
model = nn.parallel.DistributedDataParallel(module, device_ids=[index], bucket_cap_mb=1e-6)
model(batch.chunk(2)[rank]).sin().mean().backward()
reference(batch).sin().mean().backward()
for actual, expected in zip(module.parameters(), reference.parameters()):
    ctensor.testing.assert_close(actual.grad.cpu(), expected.grad)
"""


def test_collectives_and_gradients_match_the_cpu():
    pytest.importorskip("mpi4py")
    if not shutil.which(MPIEXEC):
        pytest.skip("needs the mpi extra")
    preamble = "" if HAS_GPU else "from tests.cuda import mock_driver; mock_driver.install()"
    status, output = run_job(MPIEXEC, "-n", 2, sys.executable, "-c", preamble + PROGRAM)
    assert status == 0, output
