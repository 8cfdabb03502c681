"""Checks of the collectives against NumPy. Every rank calls each with its rank and the world size."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from datetime import timedelta

import numpy as np

import ctensor
from ctensor import distributed as dist
from ctensor.utils import data

DTYPES = (
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64",
    "complex128",
)  # fmt: skip
UFUNCS = {
    "SUM": np.add, "PRODUCT": np.multiply, "MIN": np.minimum, "MAX": np.maximum, "BAND": np.bitwise_and,
    "BOR": np.bitwise_or, "BXOR": np.bitwise_xor,
}  # fmt: skip


@contextlib.contextmanager
def expect_error(error_type, text):
    """Do what `pytest.raises` does, without importing pytest in each rank."""
    message = "no error"
    try:
        yield
    except error_type as error:
        message = str(error)
    assert text in message, message


def create_values(rank, dtype="float32", shape=(3, 4)):
    values = np.random.default_rng(rank).integers(-3, 4, (2, *shape))
    return ctensor.tensor(values[0] + 1j * values[1] if "complex" in dtype else values[0]).to(getattr(ctensor, dtype))


def convert_to_numpy(tensor):
    return (tensor.float() if tensor.dtype == ctensor.bfloat16 else tensor).numpy()


def assert_equal(actual, expected):
    actual, expected = (
        np.stack([convert_to_numpy(part) for part in value]) if isinstance(value, list)
        else convert_to_numpy(value) if isinstance(value, ctensor.Tensor) else value
        for value in (actual, expected)
    )  # fmt: skip
    np.testing.assert_array_equal(actual, expected)


def iterate_variants():
    """Yield a dtype, a function that gives a tensor a layout, and a function that calls a collective."""
    layouts = (ctensor.clone, lambda tensor: tensor.mT.contiguous().mT)
    callers = (lambda function, *args: function(*args), lambda function, *args: function(*args, async_op=True).wait())
    return itertools.product(DTYPES, layouts, callers)


def check_reductions_match_numpy(rank, size):
    for (dtype, arrange, call), (name, ufunc) in itertools.product(iterate_variants(), UFUNCS.items()):
        op, own = dist.ReduceOp[name], create_values(rank, dtype)
        if ("complex" in dtype and name != "SUM") or ("float" in dtype and name.startswith("B")):
            with expect_error(ValueError, "op must be defined"):
                dist.all_reduce(own, op)
            continue
        stacked = np.stack([convert_to_numpy(create_values(other, dtype)) for other in range(size)])
        expected = ufunc.reduce(stacked, dtype=stacked.dtype)
        call(dist.all_reduce, tensor := arrange(own), op)
        assert_equal(tensor, expected)
        call(dist.reduce, tensor := arrange(own), 1, op)
        assert_equal(tensor, expected if rank == 1 else own)
        inputs = [own.roll(shift, 1) for shift in range(size)]
        call(dist.reduce_scatter, tensor := arrange(own), inputs, op)
        assert_equal(tensor, np.roll(expected, rank, 1))
        call(dist.reduce_scatter_tensor, tensor := arrange(own), ctensor.cat(inputs), op)
        assert_equal(tensor, np.roll(expected, rank, 1))


def check_copies_match_their_sources(rank, size):
    for dtype, arrange, call in iterate_variants():
        values = [create_values(other, dtype) for other in range(size)]
        own, zeros = arrange(values[rank]), ctensor.zeros_like(values[0])
        call(dist.broadcast, tensor := arrange(values[rank]), 1)
        assert_equal(tensor, values[1])
        call(dist.all_gather, outputs := [arrange(zeros) for _ in values], own)
        assert_equal(outputs, values)
        call(dist.all_gather_into_tensor, tensor := arrange(zeros.repeat(size, 1)), own)
        assert_equal(tensor, ctensor.cat(values))
        call(dist.gather, own, outputs := [arrange(zeros) for _ in values] if rank == 1 else None, 1)
        assert_equal(outputs or values, values)
        call(dist.scatter, tensor := arrange(zeros), values if rank == 1 else None, 1)
        assert_equal(tensor, own)
        inputs = [own.roll(shift, 1) for shift in range(size)]
        call(dist.all_to_all, outputs := [arrange(zeros) for _ in values], inputs)
        assert_equal(outputs, [value.roll(rank, 1) for value in values])
        tensor = arrange(zeros)
        operations = [dist.P2POp(dist.isend, own, (rank + 1) % size), dist.P2POp(dist.irecv, tensor, (rank - 1) % size)]
        for work in dist.batch_isend_irecv(operations):
            work.wait()
        assert_equal(tensor, values[rank - 1])


def check_averages_and_special_values(rank, size):
    for dtype in (ctensor.float64, ctensor.complex64, ctensor.int64, ctensor.float16):
        dist.all_reduce(tensor := ctensor.tensor(60000 - 64 * rank).to(dtype), dist.ReduceOp.AVG)  # overflows float16
        assert tensor.item() == 60000 - 32 * (size - 1)
    dist.all_reduce(tensor := ctensor.ones(2), dist.ReduceOp.PREMUL_SUM(0.5))
    assert tensor.tolist() == [size / 2] * 2
    for op, zero in ((dist.ReduceOp.MIN, "-0.0"), (dist.ReduceOp.MAX, "0.0")):
        tensor = ctensor.tensor([np.nan if rank == 0 else 1, np.nan if rank == 1 else -np.inf, -0.0 if rank else 0.0])
        dist.all_reduce(tensor, op)
        assert str(tensor.tolist()) == f"[nan, nan, {zero}]"


def check_large_sums_have_identical_bits(rank, size):
    values = ctensor.randn(size, 1_200_001)
    dist.all_reduce(tensor := values[rank].clone())
    np.testing.assert_allclose(tensor.numpy(), values.numpy().sum(0), atol=1e-5)
    dist.broadcast(first := tensor.clone(), 0)
    assert tensor.equal(first)


def check_empty_uneven_and_overlapping_tensors(rank, size):
    dist.all_reduce(ctensor.empty(0, 3))
    dist.broadcast(ctensor.empty(0), 0)
    dist.all_gather(outputs := [ctensor.empty(other) for other in range(size)], ctensor.full((rank,), 1.0 * rank))
    assert [part.tolist() for part in outputs] == [[other] * other for other in range(size)]
    output = ctensor.empty(size * rank, 2)
    dist.all_to_all_single(output, ctensor.full((sum(range(size)), 2), 1.0 * rank), [rank] * size, list(range(size)))
    assert_equal(output[:, 0], np.arange(size).repeat(rank))
    tensor = ctensor.full((size,), rank)
    dist.all_gather_into_tensor(tensor, tensor[rank : rank + 1])
    assert tensor.tolist() == list(range(size))
    dist.all_reduce(parameter := ctensor.ones(2, requires_grad=True))
    with ctensor.inference_mode():
        tensor = ctensor.ones(4, dtype=ctensor.bfloat16)[::2]
        dist.all_reduce(tensor, async_op=True).wait()
    assert parameter.tolist() == tensor.tolist() == [size] * 2


def check_objects_and_messages(rank, size):
    expected = [{"rank": "x" * other} for other in range(size)]
    dist.all_gather_object(objects := [None] * size, expected[rank])
    assert objects == expected
    dist.gather_object(expected[rank], objects := [None] * size if rank == 1 else None, 1)
    assert objects == (expected if rank == 1 else None)
    dist.scatter_object_list(objects := [None], expected if rank == 1 else None, 1)
    assert objects == [expected[rank]]
    dist.broadcast_object_list(objects := [rank, ctensor.tensor(rank)], 1)
    assert objects == [1, 1]
    if rank == 1:
        dist.send_object_list(expected, 0)
        for length in (1, 3):
            dist.send(ctensor.ones(length), 0)
        dist.isend(ctensor.full((100_000,), 7), 0, tag=5)
    elif rank == 0:
        assert dist.recv_object_list(objects := [None] * size) == 1
        assert objects == expected
        for _ in range(2):
            with expect_error(RuntimeError, "must have the 8 bytes"):
                dist.recv(ctensor.ones(2), 1)
        assert dist.recv(tensor := ctensor.full((100_000,), 0), tag=5) == 1
        assert (tensor == 7).all()
    dist.barrier()


def check_subgroups_use_global_ranks(rank, size):
    members = list(range(1, size))
    group = dist.new_group(members)
    assert (dist.get_rank(group), dist.get_world_size(group)) == ((rank - 1, size - 1) if rank else (-1, -1))
    dist.broadcast(tensor := ctensor.tensor(rank), size - 1, group)
    assert tensor == (size - 1 if rank else 0)


def check_disagreement_raises_in_every_rank(rank, size):
    for call in (
        lambda: dist.all_reduce(ctensor.ones((2, 3) if rank else (3, 2))),
        lambda: dist.all_reduce(ctensor.ones(2, dtype=ctensor.int32 if rank else None), async_op=True).wait(),
        lambda: dist.broadcast(ctensor.ones(2), rank),
        lambda: dist.barrier() if rank else dist.all_reduce(ctensor.ones(2)),
    ):
        with expect_error(RuntimeError, "all ranks must call the same collective"):
            call()
    with expect_error(RuntimeError, "must receive"):
        dist.all_to_all_single(ctensor.ones(size), ctensor.ones(size * (rank + 1)))


def check_asynchronous_operations_progress_without_wait(rank, size):
    work, deadline = dist.all_reduce(tensor := ctensor.ones(1 << 20), async_op=True), time.monotonic() + 30
    while not work.is_completed() and time.monotonic() < deadline:
        time.sleep(0.001)
    assert (tensor == size).all()


def check_skipped_collective_times_out(rank, size):
    group = dist.new_group(timeout=timedelta(seconds=0.1))
    for text in ("timed out after 0.1 s", "unusable") if rank == 0 else ():
        with expect_error(dist.DistBackendError, text):
            dist.barrier(group)
    dist.barrier()


class WorkerDataset:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        with expect_error(dist.DistError, "forked process"):
            dist.barrier()
        return index


def check_samplers_workers_and_subprocesses(rank, size):
    sampler = data.DistributedSampler(WorkerDataset(), shuffle=False)
    loader = data.DataLoader(WorkerDataset(), sampler=sampler, num_workers=1, multiprocessing_context="fork")
    assert [int(index) for index in loader] == list(range(rank, 12, size))
    sampler = data.BlockShuffleSampler(range(12), num_replicas=None, rank=None)
    assert (sampler.rank, sampler.num_replicas) == (rank, size)
    assert (os.environ["RANK"], os.environ["WORLD_SIZE"]) == (str(rank), str(size))
    assert ctensor.get_num_threads() <= max(len(os.sched_getaffinity(0)) // size, 1)
    if rank == 0 and size == 2:
        code = "import ctensor; ctensor.distributed.init_process_group()"
        assert (
            "world_size must be 1"
            in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
        )
    dist.barrier()
