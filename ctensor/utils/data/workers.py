"""The identity of the current DataLoader worker process."""

from typing import Any, NamedTuple


class WorkerInfo(NamedTuple):
    """The result of `get_worker_info` in a worker process."""

    id: int
    num_workers: int
    seed: int
    dataset: Any  # this worker's copy


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Return the `id`, `num_workers`, `seed` and `dataset` of this DataLoader worker, or None in other processes."""
    return _worker_info


def set_worker_info(worker_info: WorkerInfo) -> None:
    global _worker_info
    _worker_info = worker_info
