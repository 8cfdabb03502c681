"""Time every operator on random shapes, dtypes, layouts and interfaces beside PyTorch and NumPy, lowest ratio first.

A ratio is the faster peer's time over ctensor's. Each library keeps its best time. A case whose ratio is below
REPEAT_BELOW_RATIO runs for more rounds, in every library, because one round is too noisy to identify a loss.
"""

import argparse
import itertools
import multiprocessing
import random
import re
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import layers
import sweep_cases
import sweep_opinfo_cases
from cases import Case
from compare import COMPARED_CONFIGURATIONS, CONFIGURATIONS, measure_seconds_per_call

BATCH_SECONDS = 0.001
IDLE_SECONDS = 0.02  # for the last library's threads to stop spinning
GROUP_SIZE = 8  # the cases that one library runs before the next does, since memory bandwidth drifts
REPEAT_BELOW_RATIO = 1.1
PASSING_RATIO = 0.9
LAYER_NUMEL_RANGES = {"cache": (1 << 10, 1 << 18), "memory": (1 << 18, 1 << 21)}
SINGLE_THREAD_CONFIGURATIONS = ("torch-1", "numpy", "ctensor-1")
Timings = dict[str, float]  # seconds per call, by configuration


def generate_layer_cases(seed: int, sizes: list[str], pattern: str) -> Iterator[Case]:
    """Yield one shape of each layer of layers.py, forward and backward, mostly in float32."""
    bounds = [bound for size in sizes for bound in LAYER_NUMEL_RANGES.get(size, ())]
    for label, dtype, case in layers.generate_cases(seed, "cpu", 1, (min(bounds), max(bounds))) if bounds else ():
        is_reduced = random.Random(f"{seed} {label}").random() < 0.25
        if is_reduced == (dtype == "bfloat16") and re.search(pattern, label):
            yield case._replace(name=f"{case.name}, layer", numpy="")


def generate_cases(seed: int, sizes: list[str], pattern: str, case_count: int) -> Iterator[Case]:
    """Yield the cases of the operators whose names match `pattern`. A case does not depend on `pattern`."""
    for index, call in enumerate(sweep_cases.OPERATOR_CALLS):
        rng = random.Random(f"{seed} {index}")
        if re.search(pattern, call.name):
            yield from (sweep_cases.sample_case(rng, call, sizes) for _ in range(2 * case_count))
    for name in sweep_opinfo_cases.list_operator_names():
        rng = random.Random(f"{seed} {name}")
        if re.search(pattern, name):
            yield from (sweep_opinfo_cases.sample_case(rng, name, sizes) for _ in range(case_count))
    for offset in range(case_count):
        yield from generate_layer_cases(seed + 1000 * offset, sizes, pattern)


def measure_cases(configuration: str, cases: list[Case], uses_cpu_time: bool) -> list[float | None]:
    """Return each case's time, or None if a peer lacks it or raises. This runs in the configuration's process."""
    library_name, clock = CONFIGURATIONS[configuration][0], time.thread_time if uses_cpu_time else time.perf_counter
    durations: list[float | None] = [None] * len(cases)
    for index, case in enumerate(cases):
        try:
            if case.get_statement(library_name):
                durations[index] = measure_seconds_per_call(configuration, case, BATCH_SECONDS, clock)
        except (RuntimeError, TypeError, AttributeError, ValueError) as error:
            if library_name == "ctensor":
                error.add_note(f"in the case {case.name}")
                raise
    return durations


def measure_round(timings: dict[Case, Timings], workers: dict[str, ProcessPoolExecutor], uses_cpu_time: bool) -> None:
    """Time each case in every library, and lower its entries in `timings` to the new minimum."""
    remaining_cases = iter(timings)
    while cases := list(itertools.islice(remaining_cases, GROUP_SIZE)):
        for name, worker in workers.items():
            durations = worker.submit(measure_cases, name, cases, uses_cpu_time).result()
            for case, seconds in zip(cases, durations, strict=True):
                if seconds is not None:
                    timings[case][name] = min(seconds, timings[case].get(name, seconds))
            time.sleep(IDLE_SECONDS * (not uses_cpu_time))


def compute_ratio(timings: Timings) -> float:
    is_ctensor = {name: CONFIGURATIONS[name][0] == "ctensor" for name in timings}
    peer_seconds = min(seconds for name, seconds in timings.items() if not is_ctensor[name])
    return peer_seconds / min(seconds for name, seconds in timings.items() if is_ctensor[name])


def print_report(timings: dict[Case, Timings], configurations: list[str], seed: int, row_count: int) -> None:
    ratios = {case: compute_ratio(case_timings) for case, case_timings in timings.items()}
    print(f"{'microseconds per call':88}", *(f"{name:>10}" for name in configurations), "  ratio")
    for case in sorted(ratios, key=ratios.__getitem__)[:row_count]:
        cells = (f"{timings[case][name] * 1e6:10.2f}" if name in timings[case] else " " * 10 for name in configurations)
        print(f"{case.name:88}", *cells, f"{ratios[case]:6.2f}x")
    groups: dict[str, list[float]] = {f"seed {seed}, all": [*ratios.values()]}
    for case, ratio in ratios.items():
        groups.setdefault(case.name.rpartition(", ")[2], []).append(ratio)
    for name, group in groups.items():
        fraction, mean = statistics.mean(ratio >= PASSING_RATIO for ratio in group), statistics.geometric_mean(group)
        print(f"{name}: {len(group)} cases, geometric mean {mean:.2f}x, {fraction:.1%} at {PASSING_RATIO}x or better")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1000))
    parser.add_argument("--filter", default="", help="a pattern for the operators' names")
    parser.add_argument("--sizes", nargs="+", choices=sweep_cases.SIZES, default=list(sweep_cases.SIZES))
    parser.add_argument("--scale", type=int, default=1, help="a multiplier for the number of cases")
    parser.add_argument("--rounds", type=int, default=3, help="the number of rounds for a case with a low ratio")
    parser.add_argument("--row-count", type=int, default=10, help="the number of cases to list, lowest ratio first")
    parser.add_argument("--cpu-time", action="store_true", help="use one thread and its CPU time, for a busy machine")
    options = parser.parse_args()
    cases = generate_cases(options.seed, options.sizes, options.filter, options.scale)
    timings: dict[Case, Timings] = {case: {} for case in cases}
    if not timings:
        parser.error(f"--filter must match an operator's name, but got {options.filter!r}")
    configurations = list(SINGLE_THREAD_CONFIGURATIONS if options.cpu_time else COMPARED_CONFIGURATIONS)
    with ExitStack() as stack:
        spawn_context = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn_context)) for name in configurations}
        measure_round(timings, workers, options.cpu_time)
        for case in [case for case in timings if len(timings[case]) == 1]:
            print(f"skipped, because the peers raise: {case.name}")
            del timings[case]
        for _ in range(options.rounds - 1):
            repeated = {case: entry for case, entry in timings.items() if compute_ratio(entry) < REPEAT_BELOW_RATIO}
            measure_round(repeated, workers, options.cpu_time)
    print_report(timings, configurations, options.seed, options.row_count)


if __name__ == "__main__":
    main()
