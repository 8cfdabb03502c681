"""Checks that several ranks train as one process does on the whole batch."""

import contextlib
import copy

import ctensor
from ctensor import distributed as dist
from ctensor import nn
from ctensor.nn.parallel import DistributedDataParallel
from ctensor.utils.checkpoint import checkpoint
from tests.distributed.collective_checks import expect_error


class Network(nn.Module):
    """A network with a tied weight, an unused layer, and a layer that it applies twice."""

    def __init__(self, use_reentrant=None, sparse=False):
        super().__init__()
        self.unused, self.embedding = nn.Linear(2, 2), nn.Embedding(7, 6, sparse=sparse)
        self.head, self.hidden = nn.Linear(6, 7), nn.Linear(6, 6)
        self.use_reentrant = use_reentrant
        if not sparse:
            self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.embedding(tokens)
        for _ in range(2):
            is_plain = self.use_reentrant is None
            x = (self.hidden(x) if is_plain else checkpoint(self.hidden, x, use_reentrant=self.use_reentrant)).tanh()
        return self.head(x)


def assert_same_state(model, reference):
    ctensor.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=1e-9, atol=1e-9)
    for tensor in model.state_dict().values():
        dist.broadcast(first := tensor.clone(), 0)
        assert tensor.equal(first)


def train_model(model, batches, accumulation_count=1, set_to_none=True):
    optimizer = ctensor.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for step, batch in enumerate(batches, 1):
        is_last = step % accumulation_count == 0
        with contextlib.nullcontext() if is_last or not hasattr(model, "no_sync") else model.no_sync():
            model(batch).sin().mean().backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad(set_to_none)


def check_training_matches_one_process(rank, size):
    batches = ctensor.randint(7, (6, 2 * size))
    for network_options, bucket_cap_mb, options in (
        ({}, None, {}),
        ({}, 1e-5, {"accumulation_count": 3}),
        ({}, 1e-4, {"set_to_none": False}),
        ({"use_reentrant": True}, 1e-5, {}),
        ({"use_reentrant": False}, 1e-5, {}),
        ({"sparse": True}, None, {}),
    ):
        ctensor.manual_seed(0)
        reference = Network(**network_options).double()
        ctensor.manual_seed(rank)
        model = DistributedDataParallel(Network(**network_options).double(), bucket_cap_mb=bucket_cap_mb)
        train_model(reference, batches, **options)
        train_model(model, batches.chunk(size, 1)[rank], **options)
        assert_same_state(model.module, reference)
        assert model.module.unused.weight.grad is None


def check_buckets_start_during_backward(rank, size):
    model = DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), bucket_cap_mb=1e-6)
    results = []
    model.module[0].weight.register_hook(lambda grad: results.append(model.reducer._buckets[0].work.wait()))
    model(ctensor.ones(2)).sum().backward()
    assert results == [True]


class OptionalScale(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(ctensor.ones(()))

    def forward(self, x, is_used):
        return {"output": x * (self.scale if is_used else 2)}


def check_rank_without_used_parameter_gets_the_average(rank, size):
    model = DistributedDataParallel(OptionalScale(), find_unused_parameters=True)
    for replica in (model, copy.deepcopy(model)):
        replica(ctensor.tensor(6.0, requires_grad=True), rank == 1)["output"].backward()
        assert replica.module.scale.grad == 6 / size


def check_grad_scaler_skips_the_step_in_every_rank(rank, size):
    model, scaler = DistributedDataParallel(OptionalScale()), ctensor.amp.GradScaler("cpu", 4.0)
    optimizer = ctensor.optim.SGD(model.parameters(), 1.0)
    for value, expected in ((float("inf") if rank else 1.0, 1), (3.0, -2)):
        optimizer.zero_grad()
        scaler.scale(model(ctensor.tensor(value), True)["output"]).backward()
        scaler.step(optimizer)
        scaler.update()
        assert (model.module.scale.item(), scaler.get_scale()) == (expected, 2)


def check_buffers_follow_rank_0(rank, size):
    model = DistributedDataParallel(nn.BatchNorm1d(2, momentum=1.0))
    sum(model(ctensor.full((3, 2), rank + 1.0)).sum() for _ in range(2)).backward()
    model.eval()(ctensor.ones(3, 2))
    assert model.module.running_mean.tolist() == [1, 1]


def check_sync_batch_norm_matches_one_process(rank, size):
    reference = nn.Sequential(
        nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Tanh(), nn.BatchNorm2d(3, momentum=None, affine=False)
    )
    reference.double().to(memory_format=ctensor.channels_last)
    model = DistributedDataParallel(
        nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(reference)), bucket_cap_mb=1e-5
    )
    batches = ctensor.randn(3, 2 * size, 2, 4, 4, dtype=ctensor.float64)
    train_model(reference, batches)
    train_model(model, batches.chunk(size, 1)[rank])
    assert_same_state(model.module, reference)


def check_sync_batch_norm_accepts_uneven_and_empty_batches(rank, size):
    whole = ctensor.randn(sum(range(size)) * 3, 4, requires_grad=True)
    sizes = [3 * other for other in range(size)]
    part = whole.detach().split(sizes)[rank].requires_grad_()
    expected, actual = nn.BatchNorm1d(4)(whole), nn.SyncBatchNorm(4)(part)
    (expected.sin().sum() + actual.sin().sum()).backward()
    ctensor.testing.assert_close((actual, part.grad), (expected.split(sizes)[rank], whole.grad.split(sizes)[rank]))


def check_different_modules_raise(rank, size):
    with expect_error(RuntimeError, "parameter 0 must have the same shape"):
        DistributedDataParallel(nn.Linear(2, 2 + rank))
