"""Time each layer beside PyTorch, forward and backward, on shapes drawn from a seed.

A ratio is PyTorch's time over ctensor's. On the CPU, PyTorch runs with all threads and with one, and keeps its better
time. On a GPU, a time covers a batch of calls and the final synchronization.
"""

import argparse
import math
import multiprocessing
import random
import re
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack

from cases import Case
from compare import IDLE_SECONDS, measure_seconds_per_call
from layer_cases import DIFFERENTIABLE_SAMPLERS, FORWARD_SAMPLERS
from layer_cases.sampling import draw_size

BATCH_SECONDS = 0.005
GPU_CALLS_PER_SYNCHRONIZATION = 20
NUMEL_RANGES = {"cpu": (1 << 10, 1 << 22), "cuda": (1 << 18, 1 << 27)}
PREAMBLE = """
nn, F, device, dtype = T.nn, T.nn.functional, {device!r}, T.{dtype}
T.manual_seed(0)
def make_constant(*shape): return T.randn(shape, device=device).to(dtype)
def make_leaf(*shape): return make_constant(*shape).requires_grad_()
def make_indices(high, *shape): return T.randint(high, shape, device=device)
"""


def generate_cases(
    seed: int, device: str, shape_count: int, numel_range: tuple[int, int]
) -> Iterator[tuple[str, str, Case]]:
    """Yield each case, with the name of its operator and direction, and its dtype."""
    for name, sample in (DIFFERENTIABLE_SAMPLERS | FORWARD_SAMPLERS).items():
        rng = random.Random(f"{seed} {name}")
        for _ in range(shape_count):
            shape, setup, expression = sample(rng, draw_size(rng, *numel_range))
            directions = {name: (setup, expression)}
            if name in DIFFERENTIABLE_SAMPLERS:
                directions[f"{name} backward"] = (
                    f"{setup}\nresult = {expression}\ngrad = T.randn_like(result)",
                    "T.autograd.grad(result, leaves, grad, retain_graph=True)",
                )
            for label, (code, statement) in directions.items():
                if device == "cuda":
                    statement = f"for _ in range({GPU_CALLS_PER_SYNCHRONIZATION}): {statement}\nT.cuda.synchronize()"
                for dtype in ("float32", "bfloat16"):
                    preamble = PREAMBLE.format(device=device, dtype=dtype)
                    warm_up = f"\n{statement}"  # which compiles the kernels
                    yield label, dtype, Case(f"{label}, {dtype}, {shape}", preamble + code + warm_up, statement)


def measure_case(case: Case, workers: dict[str, ProcessPoolExecutor], round_count: int) -> tuple[float, float] | None:
    """Return the best time of PyTorch's configurations, and that of ctensor, or None if PyTorch raises."""
    best = dict.fromkeys(workers, math.inf)
    for _ in range(round_count):
        for configuration, worker in workers.items():
            try:
                seconds = worker.submit(measure_seconds_per_call, configuration, case, BATCH_SECONDS).result()
            except RuntimeError as error:
                if configuration == "ctensor" or isinstance(error, BrokenExecutor):
                    raise
                print(f"{case.name:76} PyTorch raises: {error}"[:160], flush=True)
                return None
            best[configuration] = min(best[configuration], seconds)
            time.sleep(IDLE_SECONDS * (configuration != "torch-1"))
    ctensor_seconds = best.pop("ctensor")
    return min(best.values()), ctensor_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=NUMEL_RANGES, default="cpu")
    parser.add_argument("--seed", type=int, default=random.randrange(1000))
    parser.add_argument("-k", nargs="+", default=[""], metavar="PATTERN", help="run the cases that match any pattern")
    parser.add_argument("--shapes", type=int, default=3, help="shapes for each operator")
    parser.add_argument("--rounds", type=int, default=1, help="rounds for each library, of which the fastest counts")
    options = parser.parse_args()
    is_cpu = options.device == "cpu"
    microseconds_per_second = 1e6 / (1 if is_cpu else GPU_CALLS_PER_SYNCHRONIZATION)
    ratios: dict[str, list[float]] = {}
    print(f"{f'seed {options.seed}, microseconds per call':76} {'torch':>10} {'ctensor':>10}   ratio")
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        configurations = ["torch", *["torch-1"] * is_cpu, "ctensor"]
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in configurations}
        for label, dtype, case in generate_cases(
            options.seed, options.device, options.shapes, NUMEL_RANGES[options.device]
        ):
            is_selected = any(re.search(pattern, case.name) for pattern in options.k)
            if is_selected and (durations := measure_case(case, workers, options.rounds)):
                times = [seconds * microseconds_per_second for seconds in durations]
                ratios.setdefault(f"{label}, {dtype}", []).append(times[0] / times[1])
                print(f"{case.name:76} {times[0]:10.1f} {times[1]:10.1f} {times[0] / times[1]:6.2f}x", flush=True)
    print(f"\n{'':48} {'geometric mean':>14} {'lowest':>8}")
    for name, group in ratios.items():
        print(f"{name:48} {statistics.geometric_mean(group):13.2f}x {min(group):7.2f}x")
    all_ratios = [ratio for group in ratios.values() for ratio in group]
    mean, passing_fraction = statistics.geometric_mean(all_ratios), statistics.mean(r >= 0.9 for r in all_ratios)
    print(f"\n{len(all_ratios)} cases, geometric mean {mean:.2f}x, {passing_fraction:.1%} at 0.9x or better")


if __name__ == "__main__":
    main()
