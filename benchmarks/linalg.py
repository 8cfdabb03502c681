"""Time linalg and fft beside PyTorch and NumPy. A ratio is the faster peer's time over ctensor's.

Each library runs in a process of its own, so that one's idle threads do not slow another.
"""

import argparse
import importlib
import multiprocessing
import os
import re
import statistics
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

CASE_SECONDS = 0.04


class Case(NamedTuple):
    family: str
    statement: str  # over the library `T`, a random `A`, a positive definite `P`, its factor `L`, and columns `b`
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.statement} {list(self.shape)} {self.dtype}"


SQUARE_SHAPES = [(4, 4), (24, 24), (100, 100), (500, 500), (4096, 3, 3), (512, 12, 12), (32, 48, 48)]
SQUARE_STATEMENTS = {
    "solvers": [
        "T.linalg.inv(A)", "T.linalg.solve(A, b)", "T.linalg.slogdet(A)", "T.linalg.cholesky(P)",
        "T.linalg.solve_triangular(L, b, upper=False)", "T.linalg.solve_triangular(L, A, upper=False)",
        "T.linalg.lu_factor(A)", "T.linalg.ldl_factor(P)",
    ],
    "decompositions": [
        "T.linalg.qr(A)", "T.linalg.eigh(P)", "T.linalg.eigvalsh(P)", "T.linalg.svd(A)", "T.linalg.svdvals(A)",
    ],
}  # fmt: skip
OTHER_STATEMENTS = ["T.linalg.eig(A)", "T.linalg.pinv(A)", "T.linalg.matrix_exp(L)"]
TALL_STATEMENTS = ["T.linalg.qr(A)", "T.linalg.svd(A, full_matrices=False)", "T.linalg.lstsq(A, b)"]
BACKWARD_OUTPUTS = [
    "T.linalg.solve(P, b)", "T.linalg.cholesky(P)", "T.linalg.slogdet(P)[1]", "T.linalg.det(P)", "T.linalg.qr(P)[0]",
    "T.linalg.eigh(P)[1]", "T.linalg.svd(P)[0]", "T.fft.rfft2(P).real",
]  # fmt: skip
SIGNAL_SHAPES = [(64,), (1024,), (1 << 14,), (1 << 20,), (10007,), (4096, 16), (256, 400), (256, 1024), (64, 1009)]
CASES = [
    *(Case(family, statement, shape, dtype) for family, statements in SQUARE_STATEMENTS.items()
      for statement in statements for dtype in ("float32", "float64", "complex64")
      for shape in SQUARE_SHAPES[:: 1 if dtype == "float32" else 3]),
    *(Case("decompositions", statement, shape, "float32") for statement in OTHER_STATEMENTS
      for shape in [(4, 4), (100, 100), (512, 6, 6)]),
    *(Case("decompositions", statement, shape, "float32") for statement in TALL_STATEMENTS
      for shape in [(8, 4), (300, 100), (10000, 32), (256, 20, 6)]),
    *(Case("backward", f"T.autograd.grad({output}.sum(), P)", shape, "float32") for output in BACKWARD_OUTPUTS
      for shape in [(4, 4), (128, 128), (512, 6, 6)]),
    *(Case("fft", f"T.fft.{name}(A)", shape, dtype) for shape in SIGNAL_SHAPES
      for name, dtype in [("fft", "complex64"), ("fft", "complex128"), ("rfft", "float32")]),
    *(Case("fft", statement, shape, dtype) for shape in [(8, 8), (512, 513), (48, 32, 33), (3, 224, 225)]
      for statement, dtype in [("T.fft.fft2(A)", "complex64"), ("T.fft.rfftn(A)", "float32"),
                               ("T.fft.irfft2(A)", "complex64"), ("T.fft.fft(A, None, 0)", "float64")]),
    *(Case("fft", f"T.stft(A, {size}, window=T.ones({size}), return_complex=True)", shape, "float32")
      for size in (400, 2048) for shape in [(16000,), (8, 64000)]),
]  # fmt: skip


def make_operands(case: Case) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    A = rng.standard_normal(case.shape) + (1j * rng.standard_normal(case.shape) if "complex" in case.dtype else 0)
    operands = {"A": A, "b": rng.standard_normal((*case.shape[:-1], 1))}
    if re.search(r"\b[PL]\b", case.statement):
        operands["P"] = A @ A.conj().mT / case.shape[-1] + np.eye(case.shape[-1])
        operands["L"] = np.linalg.cholesky(operands["P"])
    return {name: array.astype(case.dtype) for name, array in operands.items()}


def measure_case(name: str, case: Case, uses_cpu_time: bool) -> float:
    """Return the minimum time of a call, or infinity if NumPy has no such function."""
    library = importlib.import_module(name)
    namespace: dict[str, Any] = make_operands(case)
    if library is not np:
        namespace = {key: library.tensor(array) for key, array in namespace.items()}
        if case.family == "backward":
            namespace["P"].requires_grad_()
    elif re.search("stft|grad|triangular|_factor|_exp|lstsq", case.statement):
        return float("inf")
    clock = time.thread_time if uses_cpu_time else time.perf_counter
    timer = timeit.Timer(case.statement, timer=clock, globals=namespace | {"T": library})
    timer.timeit(1)
    seconds = timer.timeit(1)
    call_count = int(CASE_SECONDS / 8 / seconds) + 1
    return min(seconds, min(timer.repeat(8 if seconds < CASE_SECONDS else 1, call_count)) / call_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", help="a regular expression that selects cases")
    parser.add_argument("--cpu-time", action="store_true", help="use one thread and its CPU time, on a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        os.environ["OMP_NUM_THREADS"] = "1"
    cases = [case for case in CASES if re.search(arguments.filter, f"{case.family} {case}")]
    seconds = {}
    for name in ("torch", "numpy", "ctensor"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds[name] = [pool.submit(measure_case, name, case, arguments.cpu_time).result() for case in cases]
    print(f"{'microseconds per call':88}", *(f"{name:>10}" for name in seconds), "  ratio")
    ratios: dict[str, list[float]] = {}
    for case, *row in zip(cases, *seconds.values(), strict=True):
        ratios.setdefault(case.family, []).append(ratio := min(row[:2]) / row[2])
        print(f"{case!s:88}", *(f"{value * 1e6:10.1f}" for value in row), f"{ratio:6.2f}x")
    for family, values in ratios.items():
        print(f"{family}: {statistics.geometric_mean(values):.2f}x over {len(values)} cases, lowest {min(values):.2f}x")


if __name__ == "__main__":
    main()
