"""Time `all_reduce` and a data-parallel training step beside PyTorch on gloo, with one thread in each rank.

Each figure is the median of rank 0's times. The batch of each rank is fixed, so ideal scaling keeps the step time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

MESSAGE_SIZES = {"1 KB": 10**3, "100 KB": 10**5, "1 MB": 10**6, "10 MB": 10**7, "100 MB": 10**8}


def measure_median(function: Callable[[], Any], repeat_count: int) -> float:
    """Return the median time of `function` in milliseconds, after two calls that are not counted."""
    times = []
    for _ in range(repeat_count + 2):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(times[2:])


def measure_rank(step_count: int) -> None:
    """Print the times of whichever library `torch` is."""
    import torch
    from torch import distributed, nn

    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    results = {}
    for name, size in MESSAGE_SIZES.items() if distributed.get_world_size() > 1 else ():
        reduce_zeros = partial(distributed.all_reduce, torch.zeros(size // 4))
        results[f"all_reduce, {name}"] = measure_median(reduce_zeros, min(10**9 // size, 200))
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, 0.0, batch_first=True) for _ in range(4)]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Embedding(96, 256), *layers, nn.Linear(256, 96)))
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(96, (8, 128))

    def run_step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()

    results["training step"] = measure_median(run_step, step_count)
    if distributed.get_rank() == 0:
        print(json.dumps(results))
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_rank:
        measure_rank(arguments.steps)
        return
    print("| Case | Ranks | PyTorch | ctensor | Speedup |\n|---|---|---|---|---|")
    for rank_count in arguments.ranks:
        program = ["--nproc-per-node", str(rank_count), __file__, "--as-rank", "--steps", str(arguments.steps)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        baseline, actual = (
            json.loads(subprocess.check_output([sys.executable, "-m", *launcher, *program], env=environment))
            for launcher in (["torch.distributed.run", "--master-addr=127.0.0.1"], ["ctensor", "run"])
        )
        for name, value in actual.items():
            print(
                f"| {name} | {rank_count} | {baseline[name]:.3g} ms | {value:.3g} ms | {baseline[name] / value:.2f} |"
            )


if __name__ == "__main__":
    main()
