"""Time ctensor beside PyTorch and NumPy. A ratio is the faster peer's time over ctensor's.

Each library runs in a process of its own, and they alternate, so that one's idle threads do not
slow another. PyTorch runs both with all threads and with one, and reports the minimum time.
"""

import argparse
import importlib
import multiprocessing
import statistics
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from cases import FAMILIES, Case

CHART_PATH = Path(__file__).parent.parent / "docs" / "speed.svg"
ROUND_COUNT = 3
BATCH_SECONDS = 0.02
IDLE_SECONDS = 0.05
LONG_CALL_SECONDS = 0.05  # a call that takes longer is repeated only once
# The library and its thread count, or 0 for its default.
COMPARED_CONFIGURATIONS = {
    "torch": ("torch", 0),
    "torch-1": ("torch", 1),
    "numpy": ("numpy", 0),
    "ctensor": ("ctensor", 0),
}
CONFIGURATIONS = COMPARED_CONFIGURATIONS | {"ctensor-1": ("ctensor", 1)}


def make_namespace(library: Any, directory: str) -> dict[str, Any]:
    """Return the globals of a case. Every library gets the same values."""
    rng = np.random.default_rng(1)

    def make_tensor(array: np.ndarray) -> Any:
        return array if library is np else library.tensor(array)

    return {
        "T": library,
        "np": np,
        "rng": rng,
        "xp": getattr(library, "array_api", None),
        "make_tensor": make_tensor,
        "make_typed": lambda array, dtype: (
            array.astype(dtype) if library is np else make_tensor(array).to(getattr(library, dtype))
        ),
        "directory": Path(directory),
        "make_floats": lambda *shape, dtype="f": make_tensor((rng.random(shape) + 0.5).astype(dtype)),
        "make_integers": lambda high, *shape, dtype="l": make_tensor(rng.integers(0, high, shape).astype(dtype)),
    }


def measure_seconds_per_call(
    configuration: str, case: Case, batch_seconds: float = BATCH_SECONDS, clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the minimum time per call. This runs in the configuration's process."""
    name, thread_count = CONFIGURATIONS[configuration]
    warnings.simplefilter("ignore")
    library = importlib.import_module(name)
    if thread_count:
        library.set_num_threads(thread_count)
    with tempfile.TemporaryDirectory() as directory:
        namespace = make_namespace(library, directory)
        exec(case.setup, namespace)
        timer = timeit.Timer(case.get_statement(name), timer=clock, globals=namespace)
        call_count = 1
        while (seconds := timer.timeit(call_count)) < batch_seconds:
            call_count *= 3
        return min(timer.repeat(1 if seconds > LONG_CALL_SECONDS * call_count else 3, call_count)) / call_count


def measure_case(case: Case, workers: dict[str, ProcessPoolExecutor]) -> dict[str, float]:
    best_seconds: dict[str, float] = {}
    for _ in range(ROUND_COUNT):
        for configuration, worker in workers.items():
            if case.get_statement(CONFIGURATIONS[configuration][0]):
                seconds = worker.submit(measure_seconds_per_call, configuration, case).result()
                best_seconds[configuration] = min(seconds, best_seconds.get(configuration, seconds))
                time.sleep(IDLE_SECONDS)
    return best_seconds


def plot_ratios(ratios: dict[str, list[float]], path: Path) -> None:
    """Plot a bar for each family's geometric mean, and a dot for each case."""
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    means = [statistics.geometric_mean(family) for family in ratios.values()]
    labels = [f"{name}  {mean:.1f}x" for name, mean in zip(ratios, means, strict=True)]
    axes.barh(labels, [mean - 1 for mean in means], left=1, color="#9ec5e8")
    for row, family in enumerate(ratios.values()):
        axes.plot(family, [row] * len(family), ".", color="#1b4f7e")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed over the faster of PyTorch and NumPy")
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16, 32], [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="family", help=f"any of: {', '.join(FAMILIES)}")
    families = parser.parse_args().families or list(FAMILIES)
    if unknown_families := set(families) - set(FAMILIES):
        parser.error(f"family must be one of {list(FAMILIES)}, but got {sorted(unknown_families)}")
    spawn_context = multiprocessing.get_context("spawn")
    ratios_by_family: dict[str, list[float]] = {}
    print(f"{'microseconds per call':44}", *(f"{name:>11}" for name in COMPARED_CONFIGURATIONS), "   ratio")
    with ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn_context)) for name in COMPARED_CONFIGURATIONS}
        for family in families:
            ratios = ratios_by_family[family] = []
            for case in FAMILIES[family]:
                seconds = measure_case(case, workers)
                ratios.append(min(s for name, s in seconds.items() if name != "ctensor") / seconds["ctensor"])
                cells = (
                    f"{seconds[name] * 1e6:11.2f}" if name in seconds else " " * 11 for name in COMPARED_CONFIGURATIONS
                )
                print(f"  {case.name:42}", *cells, f"{ratios[-1]:7.2f}x", flush=True)
            print(f"{family}: {statistics.geometric_mean(ratios):.2f}x\n")
    all_ratios = [ratio for ratios in ratios_by_family.values() for ratio in ratios]
    print(f"geometric mean of {len(all_ratios)} cases: {statistics.geometric_mean(all_ratios):.2f}x")
    if families == list(FAMILIES):
        plot_ratios(ratios_by_family, CHART_PATH)


if __name__ == "__main__":
    main()
