# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._typing import (
    Index,
)

def get_default_thread_count() -> builtins.int:
    """Return OMP_NUM_THREADS if it is set, and otherwise the number of cores that the process may use."""

def get_num_threads() -> builtins.int:
    """Return the number of threads that a large CPU operation uses, including the calling thread."""

def set_num_threads(count: Index) -> None:
    """Set the number of threads that a large CPU operation uses, including the calling thread.

    `count` must be positive, and is capped at 256. The thread count of NumPy's BLAS is not affected."""

wait_for_kernels: Any
