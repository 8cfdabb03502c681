"""Time ctensor on a GPU beside PyTorch and CuPy. With no GPU, time the host's share on a no-op driver.

Each library runs in a process of its own. A time covers a batch of calls and the final synchronization. A ratio is the
faster peer's time over ctensor's, and counts only if ctensor's result agrees with PyTorch's.
"""

import argparse
import functools
import importlib
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import gpu_models
import numpy as np
from gpu_cases import FAMILIES, Case

ROOT = Path(__file__).resolve().parents[1]
BATCH_SECONDS, BATCH_COUNT = 0.01, 5
MIN_RATIO, CHECKSUM_TOLERANCE = 0.9, 0.02
SAMPLE_COUNT, SAMPLE_STRIDE = 100_000_000, 1009  # each input starts at another multiple of the stride

Key = tuple[str, str]  # the names of the family and of the case


class Measurement(NamedTuple):
    seconds: float = math.inf
    checksum: tuple[Any, float] = ((), 0)  # the shape, and a sum that depends on the order of the elements
    error: str = ""


@functools.cache
def get_samples(upload: Callable[[np.ndarray], Any]) -> Any:
    return upload(np.random.default_rng(0).random(SAMPLE_COUNT, "f"))


@functools.cache
def get_upload_function(library: Any) -> Callable[[np.ndarray], Any]:
    return library.asarray if library.__name__ == "cupy" else lambda array: library.from_numpy(array).cuda()


def create_namespace(library: Any, directory: str) -> dict[str, Any]:
    upload, offsets = get_upload_function(library), iter(range(0, SAMPLE_COUNT, SAMPLE_STRIDE))

    def make_floats(*shape: int) -> Any:
        return get_samples(upload)[next(offsets) :][: math.prod(shape)].reshape(shape) + 0

    namespace = vars(gpu_models) | {
        "T": library,
        "np": np,
        "on_gpu": {},
        "path": str(Path(directory, "data.pt")),
        "upload": upload,
        "make_floats": make_floats,
        "make_halves": lambda *shape: (make_floats(*shape) - 0.5).bfloat16(),
        "make_indices": lambda bound, *shape: upload(np.random.default_rng(1).integers(bound, size=shape)),
    }
    if library.__name__ != "cupy":
        library.manual_seed(0)
        namespace |= {"F": library.nn.functional, "on_gpu": {"device": "cuda"}}
    return namespace


def measure_seconds(statement: str, namespace: dict[str, Any], synchronize: Callable[[], object]) -> float:
    timer = timeit.Timer(statement, globals=namespace)

    def time_batch(call_count: int) -> float:
        return timer.timeit(call_count) + timeit.timeit(synchronize, number=1)

    time_batch(2)  # compiles the kernels and grows the pools
    call_count = 1
    while time_batch(call_count) < BATCH_SECONDS:
        call_count *= 3
    return statistics.median(time_batch(call_count) for _ in range(BATCH_COUNT)) / call_count


def compute_checksum(result: Any) -> tuple[Any, float]:
    if isinstance(result, float):
        return (), result
    values = result.detach().abs().flatten().double()
    return tuple(result.shape), float(values.sum() + values[::2].sum() + values[: len(values) // 3].sum())


def measure_library(name: str, cases: dict[Key, Case]) -> dict[Key, Measurement]:
    library, measurements = importlib.import_module(name), {}
    synchronize = library.cuda.runtime.deviceSynchronize if name == "cupy" else library.cuda.synchronize
    for key, case in cases.items():
        if not (statement := case.cupy_statement if name == "cupy" else case.statement):
            continue
        with tempfile.TemporaryDirectory() as directory:
            namespace = create_namespace(library, directory)
            try:
                exec(case.setup, namespace)
                checksum = ((), 0) if name == "cupy" else compute_checksum(eval(statement, namespace))
                measurements[key] = Measurement(measure_seconds(statement, namespace, synchronize), checksum)
            except Exception as error:
                measurements[key] = Measurement(error=f"{name} raised {error!r}")
            namespace.clear()
    return measurements


def find_error(actual: Measurement, expected: Measurement, case: Case) -> str:
    (shape, total), (expected_shape, expected_total) = actual.checksum, expected.checksum
    is_close = shape == expected_shape and (
        case.is_random or math.isclose(total, expected_total, rel_tol=CHECKSUM_TOLERANCE)
    )
    mismatch = "" if is_close else f"the checksum is {actual.checksum}, not {expected.checksum}"
    return actual.error or expected.error or mismatch


def compare_libraries(cases: dict[Key, Case]) -> bool:
    """Print a row for each case and then for each family. Return whether every result was right."""
    results = {}
    for name in ("torch", "cupy", "ctensor"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            results[name] = worker.submit(measure_library, name, cases).result()
    print(f"{'microseconds per call':38}", *(f"{name:>10}" for name in results), "   ratio")
    ratios: dict[str, dict[str, float]] = {}
    for key, case in cases.items():
        row = [measurements.get(key, Measurement()) for measurements in results.values()]
        if not (error := find_error(row[-1], row[0], case)):
            ratio = ratios.setdefault(key[0], {})[key[1]] = min(row[0].seconds, row[1].seconds) / row[-1].seconds
        cells = (" " * 10 if math.isinf(item.seconds) else f"{item.seconds * 1e6:10.1f}" for item in row)
        print(f"{key[0]:12}{key[1]:26}", *cells, error or f"{ratio:7.2f}x")
    print(f"\n{importlib.import_module('ctensor').cuda.get_device_name()}")
    print(f"{'family':12}{'cases':>6}{'mean':>8}{'target':>8}{'worst':>8}")
    for family, by_case in ratios.items():
        mean, worst_name = statistics.geometric_mean(by_case.values()), min(by_case, key=by_case.__getitem__)
        target, worst = FAMILIES[family].target, by_case[worst_name]
        suffix = ", missed" * (mean < target or worst < MIN_RATIO)
        print(f"{family:12}{len(by_case):6}{mean:7.2f}x{target:7.2f}x{worst:7.2f}x  {worst_name}{suffix}")
    error_count = len(cases) - sum(map(len, ratios.values()))
    print(f"{error_count} of {len(cases)} cases failed")
    return error_count == 0


def measure_host_overhead(cases: dict[Key, Case]) -> None:
    sys.path.insert(0, str(ROOT))
    os.environ.setdefault("CTENSOR_CACHE_DIR", str(ROOT / "build" / "kernel-cache"))
    module_names = "tests.cuda.mock_driver", "tests.cuda.mock_driver.controls", "ctensor"
    mock_driver, controls, library = map(importlib.import_module, module_names)
    mock_driver.install()
    mock_driver.set_idle(True)
    print(f"{'No GPU: the host, on a no-op driver':38} {'microseconds':>12} {'launches':>8}")
    for (family, name), case in cases.items():
        if case.reads_values or family in ("transfers", "graphs"):
            continue
        namespace = create_namespace(library, "")
        exec(case.setup, namespace)
        seconds, initial_count = measure_seconds(case.statement, namespace, int), controls.get_operation_count()
        eval(case.statement, namespace)
        print(f"{family:12}{name:26} {seconds * 1e6:12.2f} {controls.get_operation_count() - initial_count:8}")


def has_gpu() -> bool:
    """Query a subprocess, since the mock driver cannot replace a real driver that has loaded and found no device."""
    code = "import ctensor; exit(not ctensor.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", code]).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="run the cases whose family or name contains this")
    text = parser.parse_args().k
    cases = {
        (family, name): case
        for family in FAMILIES
        for name, case in FAMILIES[family].cases.items()
        if text in family or text in name
    }
    if has_gpu():
        sys.exit(not compare_libraries(cases))
    measure_host_overhead(cases)


if __name__ == "__main__":
    main()
