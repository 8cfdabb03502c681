"""The programs that the ranks run: `python -m tests.distributed.programs NAME ARGUMENT...`."""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import ctensor
from ctensor import distributed as dist
from tests.distributed.jobs import list_checks, run_checks


def run_all_checks(output_directory):
    from tests.distributed import collective_checks, training_checks

    dist.init_process_group("gloo", timeout=timedelta(seconds=30))
    run_checks(list_checks(collective_checks, training_checks), output_directory)
    dist.destroy_process_group()


def fail_in_rank_1(failure):
    if failure == "before_init" and os.environ["RANK"] == "1":
        raise KeyError("failure of rank 1")
    dist.init_process_group()
    if failure == "interrupt" and dist.get_rank() == 1:
        print("ready", flush=True)
        time.sleep(600)
    elif dist.get_rank() == 0:
        dist.barrier()
    elif failure == "exception":
        raise KeyError("failure of rank 1")
    elif failure == "exit":
        sys.exit(1)


def train_with_checkpoints(path, kill_step="-1"):
    """Train for 6 steps from the checkpoint at `path`, if there is one."""
    dist.init_process_group("nccl")
    ctensor.manual_seed(0)
    model = ctensor.nn.parallel.DistributedDataParallel(ctensor.nn.Linear(3, 1))
    optimizer, first_step = ctensor.optim.Adam(model.parameters()), 0
    dataset = ctensor.randn(6 * dist.get_world_size(), 3)
    if Path(path).exists():
        model_state, optimizer_state, first_step = ctensor.load(path)
        model.load_state_dict(model_state)
        optimizer.load_state_dict(optimizer_state)
    indices = list(ctensor.utils.data.DistributedSampler(dataset))[first_step:]
    for step, sample in enumerate(ctensor.utils.data.DataLoader(dataset, sampler=indices, num_workers=1), first_step):
        if step == int(kill_step) and dist.get_rank() == 1:
            print("ready", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.zero_grad()
        model(sample).square().sum().backward()
        optimizer.step()
        if dist.get_rank() == 0:
            ctensor.save((model.state_dict(), optimizer.state_dict(), step + 1), path)
        dist.barrier()
    os.write(1, f"trained from step {first_step}\n".encode())


def reduce_in_spawned_rank(rank, should_fail):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    if should_fail and rank == 1:
        raise KeyError("failure of rank 1")
    dist.all_reduce(tensor := ctensor.tensor(rank + 1))
    os.write(1, f"sum {tensor.item()}\n".encode())


def spawn_ranks():
    for should_fail in (False, True):
        ctensor.multiprocessing.spawn(reduce_in_spawned_rank, (should_fail,), 2)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
