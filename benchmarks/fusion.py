"""Time array programs under `compile`, beside eager calls, PyTorch, JAX and numexpr, and measure their memory.

`--seed` draws the shapes. Each contender has a fresh process, and ctensor and PyTorch start from empty kernel caches.
The first call has one shape, and the calls after it another. Memory is the growth of the resident set during a call,
with its result. The environment needs `pip install jax numexpr`.
"""

import argparse
import ctypes
import functools
import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from array_programs import PROGRAMS
from memory import MEBIBYTE, read_peak_bytes, reset_peak_bytes

CONTENDERS = ("ctensor.compile", "ctensor", "torch.compile", "torch", "jax.jit", "numexpr")
TIMING_SECONDS = 3.0


class Measurement(NamedTuple):
    first_seconds: float
    new_shape_seconds: float
    step_seconds: float
    peak_megabytes: float
    checksum: float


def prepare_contender(contender: str, program_name: str) -> tuple[Callable[[Any], Any], Callable[[np.ndarray], Any]]:
    """Return the function to time, and the function that converts its input."""
    program, (library_name, _, compiler_name) = PROGRAMS[program_name], contender.partition(".")
    library = importlib.import_module(library_name)
    if library_name == "numexpr":
        return program.numexpr_function, np.asarray
    if library_name == "jax":
        jitted_function = library.jit(functools.partial(program.function, library.numpy))
        return lambda input: jitted_function(input).block_until_ready(), library.numpy.asarray
    function = functools.partial(program.function, library)
    return library.compile(function) if compiler_name else function, library.tensor


def measure_contender(contender: str, program_name: str, scales: list[float], cache_directory: str) -> Measurement:
    os.environ["CTENSOR_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache_directory
    function, convert_input = prepare_contender(contender, program_name)
    arrays = [np.random.default_rng(0).standard_normal(PROGRAMS[program_name].get_shape(s), np.float32) for s in scales]
    first_input, input = map(convert_input, arrays)

    def time_call(input: Any) -> float:
        start = time.perf_counter()
        function(input)
        return time.perf_counter() - start

    times, deadline = [time_call(first_input), time_call(input)], time.perf_counter() + TIMING_SECONDS
    while time.perf_counter() < deadline:
        times.append(time_call(input))
    if contender.startswith("ctensor"):
        importlib.import_module("ctensor").cpu.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    initial_bytes, result = reset_peak_bytes(), function(input)
    peak_megabytes = (read_peak_bytes() - initial_bytes) / MEBIBYTE
    return Measurement(*times[:2], min(times[2:]), peak_megabytes, float(np.abs(np.asarray(result)).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--programs", nargs="+", choices=list(PROGRAMS), default=list(PROGRAMS))
    parser.add_argument("--peers", nargs="+", choices=CONTENDERS[1:], default=CONTENDERS[1:])
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    ratios: dict[str, list[float]] = {peer: [] for peer in options.peers}
    for program_name in options.programs:
        scales, results = rng.uniform(0.8, 1.25, 2).tolist(), {}
        title = f"{program_name} {list(PROGRAMS[program_name].get_shape(scales[1]))}"
        print(f"\n{title:26}{'first, ms':>11}{'new shape':>11}{'step':>9}{'peak, MB':>10}")
        for contender in (CONTENDERS[0], *options.peers):
            with (
                tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache_directory,
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker,
            ):
                result = worker.submit(measure_contender, contender, program_name, scales, cache_directory).result()
            results[contender] = result
            np.testing.assert_allclose(result.checksum, results[CONTENDERS[0]].checksum, 1e-3, err_msg=contender)
            first, new_shape, step = (1e3 * seconds for seconds in result[:3])
            print(f"{contender:26}{first:11.1f}{new_shape:11.1f}{step:9.2f}{result.peak_megabytes:10.1f}", flush=True)
        for peer in options.peers:
            ratios[peer].append(results[peer].step_seconds / results[CONTENDERS[0]].step_seconds)
    print("\nA step of each peer over ours, as a geometric mean and at its lowest:")
    for peer, peer_ratios in ratios.items():
        print(f"{peer:26}{statistics.geometric_mean(peer_ratios):10.2f}x{min(peer_ratios):10.2f}x")


if __name__ == "__main__":
    main()
