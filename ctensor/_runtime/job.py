"""What the launcher of this process tells it about its job. Nothing here loads MPI."""

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

# torchrun's variables, and their equivalents in MPICH, Open MPI and Slurm.
_TORCHRUN_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_EQUIVALENT_VARIABLES = (
    ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"),
    ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"),
    ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"),
    ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
)


class SpawnedJob:
    """The processes of one call of `multiprocessing.spawn`, which share the memory file `port_file`."""

    def __init__(self, process_count: int, port_file: Any) -> None:
        self.process_count, self.port_file = process_count, port_file
        self.process_id = 0  # distinguishes a process of the job from its forks
        self.finalize: Callable[[], None] | None = None  # called if the process's function succeeds


spawned_job: SpawnedJob | None = None
has_failed = False  # whether the program is exiting with an error


def read_launcher_variables() -> dict[str, int]:
    """Return the values that the environment has for torchrun's variables, under any launcher's names."""
    values = {}
    for name, equivalents in zip(_TORCHRUN_VARIABLES, _EQUIVALENT_VARIABLES, strict=True):
        for variable in (name, *equivalents):
            if os.environ.get(variable, "").isdecimal():
                values[name] = int(os.environ[variable])
                break
    return values


def export_launcher_variables() -> None:
    """Set torchrun's variables in a rank that `mpiexec` started, or that `srun` started with an MPI plugin."""
    if "PMI_RANK" in os.environ or "PMIX_RANK" in os.environ:
        os.environ.update({name: str(value) for name, value in read_launcher_variables().items()})


def is_failing() -> bool:
    """Return whether this process is exiting after an uncaught exception or, under the launcher, with an error code."""
    return has_failed or hasattr(sys, "last_value")


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _report_early_failure(process_id: int) -> None:
    if os.getpid() == process_id and is_failing() and "mpi4py.MPI" not in sys.modules:
        import signal

        flush_output()
        os.kill(process_id, signal.SIGKILL)


@functools.cache
def register_early_failure_handler() -> None:
    """End the job if this rank fails before it initializes MPI. Until then, MPICH's mpiexec notices only a signal."""
    is_rank = os.path.exists(f"/proc/self/fd/{os.environ.get('PMI_FD')}")  # a subprocess inherits only the variable
    if is_rank and os.environ.get("PMI_SIZE") != "1":
        atexit.register(_report_early_failure, os.getpid())
