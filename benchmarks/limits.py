"""Measure ctensor's fraction of peak bandwidth and FLOP/s, its scaling with contention and size, and its accuracy."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

import ctensor

# On every core at once: a sequential read of memory, and multiply-adds in registers.
PROBE_SOURCE = r"""
#include <omp.h>
#include <algorithm>
#include <cstdio>
#include <vector>
typedef float Vector __attribute__((vector_size(BYTES)));
template <class Work> double measure_min_seconds(Work work) {
    double min_seconds = 1e9;
    for (int trial = 0; trial < 20; trial++) {
        double start = omp_get_wtime();
        #pragma omp parallel
        work(omp_get_thread_num(), omp_get_num_threads());
        min_seconds = std::min(min_seconds, omp_get_wtime() - start);
    }
    return min_seconds;
}
int main() {
    std::vector<Vector> data((512 << 20) / BYTES, Vector{} + 1);
    double read_seconds = measure_min_seconds([&](long thread_id, long thread_count) {
        Vector sums[8] = {};
        for (long chunk_size = data.size() / thread_count / 8, i = 0; i < chunk_size; i++)
            for (int j = 0; j < 8; j++) sums[j] += data[(thread_id * 8 + j) * chunk_size + i];
        for (int j = 0; j < 8; j++) data[0] += sums[j] * 0;
    });
    double multiply_seconds = measure_min_seconds([&](long, long) {
        Vector sums[12], multiplier = data[1];
        for (int j = 0; j < 12; j++) sums[j] = data[j + 2];
        for (int i = 0; i < 2000000; i++)
            for (int j = 0; j < 12; j++) sums[j] += sums[j] * multiplier;
        for (int j = 0; j < 12; j++) data[0] += sums[j];
    });
    printf("%f %f", (512 << 20) / read_seconds, 2e6 * 12 * BYTES / 2 * omp_get_max_threads() / multiply_seconds);
}
"""
OPERATIONS = {
    "a + b": lambda a, b: a + b,
    "exp": lambda a, b: a.exp(),
    "sum of columns": lambda a, b: a.sum(0),
    "softmax": lambda a, b: a.softmax(1),
    "transpose": lambda a, b: a.T.contiguous(),
    "sort of rows": lambda a, b: a.sort(1),
    "matmul": lambda a, b: a @ b[:500],
}
# Each value is an operation, and the number of arrays that it reads or writes.
STREAMING_OPERATIONS = {
    "sum": (lambda a, b: a.sum(), 1),
    "exp": (OPERATIONS["exp"], 2),
    "a + b": (OPERATIONS["a + b"], 3),
}
PEAK_MEMORY_SCRIPT = """
import sys
T = __import__(sys.argv[1])
read_peak_kib = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
w = T.rand(500, 500, requires_grad=True)
(T.rand(8, 500) @ w).tanh().sum().backward()
initial_kib = read_peak_kib()
for rows in (20_000, 50_000, 35_000, 60_000):
    x = T.rand(rows, 500)
    ((x @ w).tanh() * x).softmax(1).square().mean().backward()
print((read_peak_kib() - initial_kib) / 1024)
"""
MATH_FUNCTIONS = (
    "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "erf erfc sigmoid atan2 hypot pow"
)
REFERENCE_FUNCTIONS = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": special.expit,
    "erf": special.erf,
    "erfc": special.erfc,
}


def measure_seconds(operation: Callable[..., Any], *args: Any, statistic: Callable[..., float] = min) -> float:
    return statistic(timeit.repeat(lambda: operation(*args), number=1, repeat=25))


def measure_rates() -> list[float]:
    """Return the bytes per second of each of `STREAMING_OPERATIONS`, and then the FLOP/s of a product."""
    a, b, square = ctensor.rand(8000, 8000), ctensor.rand(8000, 8000), ctensor.rand(2000, 2000)
    rates = [count * a.nbytes / measure_seconds(operation, a, b) for operation, count in STREAMING_OPERATIONS.values()]
    return [*rates, 2 * 2000**3 / measure_seconds(ctensor.matmul, square, square)]


def benchmark_hardware_limits() -> None:
    vector_bytes = {"avx512": 64, "avx2": 32}.get(ctensor.cpu.instruction_set(), 16)
    with tempfile.TemporaryDirectory() as directory:
        program = Path(directory, "probe")
        flags = ["-O3", "-march=native", "-fopenmp", f"-DBYTES={vector_bytes}", "-o", str(program)]
        subprocess.run(["g++", *flags, "-x", "c++", "-"], input=PROBE_SOURCE, text=True, check=True)
        rounds = [[*map(float, subprocess.check_output([program]).split()), *measure_rates()] for _ in range(8)]
    bandwidth, flops, *rates, matmul_flops = np.max(rounds, 0)  # the best of each, since the machine's speed drifts
    print(f"memory reads at {bandwidth / 1e9:.0f} GB/s, and float32 peaks at {flops / 1e9:.0f} GFLOP/s")
    for name, rate in zip(STREAMING_OPERATIONS, rates, strict=True):
        print(f"  {name:8} {rate / bandwidth:5.0%} of that bandwidth")
    print(f"  matmul   {matmul_flops / flops:5.0%} of that peak")


def benchmark_contention_and_scaling() -> None:
    thread_count = ctensor.get_num_threads()
    print("time beside a busy process, over one thread's alone; and at ten times the size, over ten times the time")
    for name, operation in OPERATIONS.items():
        slowdowns = []
        for rows in (500, 8000):
            operands = ctensor.rand(rows, 500), ctensor.rand(rows, 500)
            ctensor.set_num_threads(1)
            idle_seconds = measure_seconds(operation, *operands, statistic=np.median)
            ctensor.set_num_threads(thread_count)
            busy_command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
            with subprocess.Popen(busy_command, stdout=subprocess.PIPE) as busy_process:
                assert busy_process.stdout and busy_process.stdout.readline()
                slowdowns.append(measure_seconds(operation, *operands, statistic=np.median) / idle_seconds)
                busy_process.kill()
        small_seconds, large_seconds = (
            measure_seconds(operation, ctensor.rand(rows, 500), ctensor.rand(rows, 500)) for rows in (25_000, 250_000)
        )
        print(f"  {name:16} {max(slowdowns):5.2f} {large_seconds / small_seconds / 10:5.2f}")
    torch_peak, ctensor_peak = (
        float(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, n])) for n in ("torch", "ctensor")
    )
    print(
        f"peak memory of backward at varying sizes: {ctensor_peak:.0f} MB, {ctensor_peak / torch_peak:.2f} of PyTorch's"
    )


def measure_max_ulp_error(name: str, dtype: str, reference_dtype: str) -> float:
    rng = np.random.default_rng(0)
    arrays = [
        np.concatenate([np.frombuffer(rng.bytes(400_000), dtype), *(rng.uniform(-e, e, 50_000) for e in (1, 4, 80))])
        for _ in range(1 + (name in ("atan2", "hypot", "pow")))
    ]
    arrays = [array.astype(dtype) for array in arrays]
    expected = (REFERENCE_FUNCTIONS.get(name) or getattr(np, name))(
        *(array.astype(reference_dtype) for array in arrays)
    )
    actual, rounded = getattr(ctensor, name)(*map(ctensor.from_numpy, arrays)).numpy(), expected.astype(dtype)
    return float((abs(actual - expected) / np.spacing(abs(rounded)))[np.isfinite(rounded)].max())


def benchmark_accuracy() -> None:
    print("maximum error in ULP, float32 and float64")
    with np.errstate(all="ignore"):
        for name in MATH_FUNCTIONS.split():
            float64_error = (
                "" if name.startswith("erf") else f"{measure_max_ulp_error(name, 'float64', 'longdouble'):4.1f}"
            )
            print(f"  {name:8} {measure_max_ulp_error(name, 'float32', 'float64'):4.1f} {float64_error}")


if __name__ == "__main__":
    print(f"{len(os.sched_getaffinity(0))} cores, {ctensor.cpu.instruction_set()}")
    benchmark_hardware_limits()
    benchmark_contention_and_scaling()
    benchmark_accuracy()
