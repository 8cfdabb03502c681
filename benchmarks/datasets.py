"""Time a block-shuffled epoch from a cold cache, beside the disk's sequential speed, and at ten times the rows.

The file goes in --directory, which must be on a disk. To have the kernel enforce the memory limit, run this under
`systemd-run --user --scope -p MemoryMax=1G` or `docker run --memory 1g`. Otherwise the loader is only told the limit.
In both cases, the peak size of the file's part in the page cache is sampled with mincore.
"""

import argparse
import ctypes
import mmap
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from memory import MEBIBYTE, flush_file, read_peak_bytes

import ctensor
from ctensor.cpu.resource_limits import get_memory_limit
from ctensor.utils.data import BlockShuffleSampler, DataLoader, NpyWriter, open_shards

READ_BYTES = 16 * MEBIBYTE
BATCH_SIZE = 256
TARGET_RATIO = 0.8
MAX_GROWTH = 1.25  # of the time per row and of the resident memory, at ten times the rows


class EpochResult(NamedTuple):
    seconds: float
    peak_resident_bytes: int


def write_rows(path: Path, row_count: int, row_bytes: int) -> None:
    """Write random int64 rows, each of which starts with its index."""
    rows = np.random.default_rng(0).integers(1 << 62, size=(max(READ_BYTES // row_bytes, 1), row_bytes // 8))
    with NpyWriter(path, ctensor.int64) as writer:
        for start in range(0, row_count, len(rows)):
            rows[:, 0] = np.arange(start, start + len(rows))
            writer.extend(rows[: row_count - start])


def count_cached_bytes(path: Path) -> int:
    contents = np.memmap(path, np.uint8, "r")
    flags = np.empty(-(-len(contents) // mmap.PAGESIZE), np.uint8)
    arguments = map(ctypes.c_size_t, (contents.ctypes.data, len(contents), flags.ctypes.data))
    if ctypes.CDLL(None, use_errno=True).mincore(*arguments):
        raise OSError(ctypes.get_errno(), "mincore failed")
    return int(np.count_nonzero(flags & 1)) * mmap.PAGESIZE


def measure_sequential_seconds(path: Path, flags: int) -> float:
    flush_file(path, evict=True)
    with open(os.open(path, os.O_RDONLY | flags), "rb", buffering=0) as file, mmap.mmap(-1, READ_BYTES) as buffer:
        start = time.perf_counter()
        while file.readinto(buffer) == READ_BYTES:
            pass
        return time.perf_counter() - start


def run_epoch(path: Path, memory_limit: int, block_size: int | None, window_size: int | None) -> EpochResult:
    with mock.patch("ctensor.utils.data.table.get_memory_limit", lambda: memory_limit):
        start, dataset = time.perf_counter(), open_shards(path)
        loader = DataLoader(dataset, BATCH_SIZE, sampler=BlockShuffleSampler(dataset, block_size, window_size))
        index_sum = sum(batch[:, 0].sum().item() for batch in loader)
        seconds = time.perf_counter() - start
    if index_sum != len(dataset) * (len(dataset) - 1) // 2:
        raise RuntimeError(f"the epoch must contain every row once, but the indices sum to {index_sum}")
    return EpochResult(seconds, read_peak_bytes())


def measure_cold_epoch(path: Path, *arguments: int | None, sample_cache: bool = False) -> tuple[EpochResult, int]:
    """Run an epoch in a new process. Return its result and, with `sample_cache`, the peak of the cached bytes."""
    flush_file(path, evict=True)
    if peak_cached_bytes := count_cached_bytes(path):
        raise SystemExit(f"--directory must be on a disk, but {peak_cached_bytes} bytes cannot be evicted")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        future = executor.submit(run_epoch, path, *arguments)
        while sample_cache and not wait([future], timeout=0.01).done:
            peak_cached_bytes = max(peak_cached_bytes, count_cached_bytes(path))
        return future.result(), peak_cached_bytes


def report_throughput(path: Path, memory_limit: int, options: argparse.Namespace) -> bool:
    arguments, file_bytes = (memory_limit, options.block_size, options.window_size), path.stat().st_size
    seconds: dict[str, list[float]] = {"read": [], "read with O_DIRECT": [], "shuffled epoch": []}
    for _ in range(options.rounds):
        seconds["read"].append(measure_sequential_seconds(path, 0))
        seconds["read with O_DIRECT"].append(measure_sequential_seconds(path, os.O_DIRECT))
        seconds["shuffled epoch"].append(measure_cold_epoch(path, *arguments)[0].seconds)
    speeds = {name: file_bytes / MEBIBYTE / statistics.median(values) for name, values in seconds.items()}
    for name, speed in speeds.items():
        print(f"  {name:20} {speed:7.0f} MiB/s")
    ratio = speeds.pop("shuffled epoch") / max(speeds.values())
    result, cached_bytes = measure_cold_epoch(path, *arguments, sample_cache=True)
    print(f"  {ratio:.0%} of the faster sequential read, target {TARGET_RATIO:.0%}")
    print(f"  peak resident {result.peak_resident_bytes >> 20} MiB, peak cached {cached_bytes >> 20} MiB", flush=True)
    return ratio >= TARGET_RATIO and max(result.peak_resident_bytes, cached_bytes) < memory_limit


def report_scaling(paths: list[Path], memory_limit: int, options: argparse.Namespace) -> bool:
    """Compare files of different lengths, with a window that is small enough for the shorter one to have ten."""
    window_size, measurements = len(open_shards(paths[0])) // 10, []
    block_size = min(BlockShuffleSampler(open_shards(paths[0]), options.block_size).block_size, window_size)
    for path in paths:
        row_count = len(open_shards(path))
        results = [measure_cold_epoch(path, memory_limit, block_size, window_size)[0] for _ in range(options.rounds)]
        seconds, resident_bytes = map(statistics.median, zip(*results, strict=True))
        measurements.append((seconds / row_count, resident_bytes))
        print(
            f"  {row_count:11,} rows {seconds / row_count * 1e9:8.0f} ns per row {resident_bytes / MEBIBYTE:6.0f} MiB"
        )
    return all(large <= MAX_GROWTH * small for small, large in zip(*measurements, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--directory", type=Path, help="default: the temporary directory")
    parser.add_argument("--file-mib", type=int, default=3072)
    parser.add_argument("--memory-mib", type=int, default=1024)
    parser.add_argument("--row-bytes", type=int, default=4096, help="a multiple of 8")
    parser.add_argument("--block-size", type=int, help="in rows; default: the sampler's")
    parser.add_argument("--window-size", type=int, help="in rows; default: the sampler's")
    parser.add_argument("--rounds", type=int, default=3, help="times are medians of this many runs")
    options = parser.parse_args()
    memory_limit = min(options.memory_mib * MEBIBYTE, get_memory_limit())
    enforcement = "enforced by the kernel" if memory_limit == get_memory_limit() else "not enforced by the kernel"
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        paths = [Path(directory, "small.npy"), Path(directory, "large.npy")]
        small_row_count = options.file_mib * MEBIBYTE // options.row_bytes // 10
        for path, row_count in zip(paths, (small_row_count, 10 * small_row_count), strict=True):
            write_rows(path, row_count, options.row_bytes)
        print(f"{options.file_mib} MiB in rows of {options.row_bytes} bytes; {memory_limit >> 20} MiB, {enforcement}")
        is_fast = report_throughput(paths[1], memory_limit, options)
        print("Time and peak resident memory at ten times the rows")
        is_flat = report_scaling(paths, memory_limit, options)
    raise SystemExit(not (is_fast and is_flat))


if __name__ == "__main__":
    main()
