"""Time files and datasets beside each format's own library, and measure their memory use.

The files go in the temporary directory, which must be on a disk for the cold-cache figures to be valid.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
import torch.utils.data
from memory import MEBIBYTE, flush_file, read_peak_bytes, reset_peak_bytes

import ctensor

rng = np.random.default_rng(1)


def measure_min_seconds(
    function: Callable[[], Any], setup: Callable[[], Any] = lambda: None, round_count: int = 5
) -> float:
    times = []
    for _ in range(round_count):
        setup()
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def print_ratio(name: str, ctensor_seconds: float, **peers: float) -> None:
    peer_times = ", ".join(f"{peer} {seconds * 1e3:.1f}" for peer, seconds in peers.items())
    print(
        f"  {name:44} {ctensor_seconds * 1e3:8.1f} ms {min(peers.values()) / ctensor_seconds:7.2f}x   ({peer_times})",
        flush=True,
    )


def measure_peak_increase(function: Callable[[], Any]) -> int:
    ctensor.cpu.empty_cache()
    initial_bytes = reset_peak_bytes()
    function()
    return read_peak_bytes() - initial_bytes


def benchmark_formats(directory: Path) -> None:
    print("Files. Every save is flushed to the disk; loads are from the page cache.")
    large_arrays = {"w": rng.random((5000, 5000), np.float32)}
    small_arrays = {f"layer{i}": rng.random((20, 100), np.float32) for i in range(800)}
    for label, arrays in (("100 MB", large_arrays), ("800 tensors", small_arrays)):
        tensors = {name: ctensor.from_numpy(array) for name, array in arrays.items()}
        torch_tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        peers = {
            "pt": ("torch", lambda path, x=torch_tensors: torch.save(x, path), torch.load),
            "safetensors": (
                "safetensors",
                lambda p, x=arrays: safetensors.numpy.save_file(x, p),
                safetensors.numpy.load_file,
            ),
            "npz": ("numpy", lambda path, x=arrays: np.savez(path, **x), lambda path: dict(np.load(path))),
        }
        if arrays is large_arrays:
            peers["npy"] = ("numpy", lambda path: np.save(path, large_arrays["w"]), np.load)
        for suffix, peer in peers.items():
            benchmark_format(directory / f"file.{suffix}", label, tensors["w"] if suffix == "npy" else tensors, *peer)


def benchmark_format(path: Path, label: str, data: Any, peer: str, save: Any, load: Any) -> None:
    peer_seconds = measure_min_seconds(lambda: (save(path), flush_file(path)))
    print_ratio(
        f"save {path.suffix}, {label}", measure_min_seconds(lambda: ctensor.save(data, path)), **{peer: peer_seconds}
    )
    peer_seconds = measure_min_seconds(lambda: load(path))
    print_ratio(f"load {path.suffix}, {label}", measure_min_seconds(lambda: ctensor.load(path)), **{peer: peer_seconds})


def benchmark_memory(directory: Path) -> None:
    print("Memory")
    with open(directory / "huge", "wb") as file:
        file.truncate(10 * 10**9)
    seconds = measure_min_seconds(lambda: ctensor.from_file(directory / "huge"))
    peak_increase = measure_peak_increase(lambda: ctensor.from_file(directory / "huge"))
    print(f"  map a (sparse) 10 GB file: {seconds * 1e6:.0f} microseconds, {peak_increase / MEBIBYTE:.1f} MB")
    state = {"w": ctensor.rand(8192, 8192)}
    for suffix in ("pt", "safetensors", "npz", "npy"):
        path, size = directory / f"file.{suffix}", state["w"].nbytes
        save_overhead = measure_peak_increase(
            lambda path=path: ctensor.save(state["w"] if path.suffix == ".npy" else state, path)
        )
        load_overhead = measure_peak_increase(lambda path=path: ctensor.load(path)) - size
        print(
            f"  .{suffix}, beyond {size // MEBIBYTE} MB of data: "
            f"save {save_overhead / size:.1%}, load {load_overhead / size:.1%}"
        )


def run_loader_epoch(library: Any, paths: list[Path], width: int, batch_size: int) -> int:
    data = library.utils.data
    shards = [library.from_file(str(path), size=path.stat().st_size // 4).view(-1, width) for path in paths]
    dataset = data.ConcatDataset([data.TensorDataset(shard) for shard in shards])
    return sum(len(rows) for (rows,) in data.DataLoader(dataset, batch_size, shuffle=True))


def run_memmap_epoch(path: Path, width: int, batch_size: int) -> int:
    rows = np.asarray(np.memmap(path, np.float32, "r")).reshape(-1, width)
    order = rng.permutation(len(rows))
    return sum(len(rows.take(order[start : start + batch_size], 0)) for start in range(0, len(rows), batch_size))


def benchmark_epochs(directory: Path) -> None:
    print("One shuffled epoch in batches of 256, mapping included")
    path = directory / "rows"
    for rows, width in ((200_000, 32), (2_000_000, 32), (20_000, 1024), (200_000, 1024)):
        rng.random((rows, width), np.float32).tofile(path)
        flush_file(path)
        benchmark_epoch(path, rows, width)
    shards = [directory / f"shard{i}" for i in range(200)]
    all_rows = rng.random((200, 1000, 32), np.float32)
    all_rows.tofile(path)
    for shard, shard_rows in zip(shards, all_rows, strict=True):
        shard_rows.tofile(shard)
    seconds = measure_min_seconds(lambda: run_loader_epoch(ctensor, shards, 32, 256))
    print_ratio(
        "200 shards of 1,000 rows of 128 B",
        seconds,
        torch=measure_min_seconds(lambda: run_loader_epoch(torch, shards, 32, 256), round_count=1),
    )


def benchmark_epoch(path: Path, rows: int, width: int) -> None:
    def run_ctensor() -> int:
        return run_loader_epoch(ctensor, [path], width, 256)

    def run_numpy() -> int:
        return run_memmap_epoch(path, width, 256)

    seconds = measure_min_seconds(run_ctensor)
    print_ratio(
        f"{rows:,} rows of {4 * width} B, {seconds / rows * 1e9:.0f} ns a row",
        seconds,
        memmap=measure_min_seconds(run_numpy),
    )
    if path.stat().st_size > 200 * MEBIBYTE:
        cold_seconds = [
            measure_min_seconds(function, lambda: flush_file(path, evict=True), round_count=3)
            for function in (run_ctensor, run_numpy)
        ]
        print_ratio("  from a cold cache", cold_seconds[0], memmap=cold_seconds[1])


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for benchmark in (benchmark_formats, benchmark_memory, benchmark_epochs):
            benchmark(Path(directory))


if __name__ == "__main__":
    main()
