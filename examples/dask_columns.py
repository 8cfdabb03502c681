"""Compute a file's column statistics on two worker processes that each map their own chunks. Needs `ctensor[dask]`."""

import tempfile
from pathlib import Path

import dask
from dask.distributed import Client, LocalCluster

import ctensor as torch
import ctensor.dask


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "measurements.npy")
        torch.manual_seed(0)
        torch.save(torch.randn(400_000, 4) * torch.tensor([1, 2, 3, 4]) + torch.tensor([10, 20, 30, 40]), path)

        table = ctensor.dask.from_npy(path, chunks=(50_000, -1))
        with (
            dask.config.set(temporary_directory=directory),
            LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},  # its health checks' port
            ) as cluster,
            Client(cluster),
        ):
            means, deviations, maxima = dask.compute(table.mean(axis=0), table.std(axis=0), table.max(axis=0))

    print("means:     ", means)
    print("deviations:", deviations)
    print("maxima:    ", maxima)


if __name__ == "__main__":
    main()
