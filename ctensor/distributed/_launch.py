"""Start the ranks of one machine."""

import importlib.util
import os
import shutil
import struct
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from typing import Any, NoReturn

from ctensor.cpu.thread_pool import get_default_thread_count

_INSTALL_HINT = "Install it with `pip install 'ctensor[mpi]'`"
# It reports the process manager's address, and exits with the process whose rank it reserves.
_IDLE_PROGRAM = """
import ctypes, os, select, sys
SYS_PIDFD_OPEN = 434  # on every architecture. conda-forge's Python has no os.pidfd_open.
rank = int(os.environ["PMI_ID"])
descriptor = ctypes.CDLL(None, use_errno=True).syscall(SYS_PIDFD_OPEN, int(sys.argv[1 + rank]), 0)
if descriptor < 0:
    sys.exit(f"pidfd_open failed: {os.strerror(ctypes.get_errno())}")
if rank == 0:
    os.write(1, f"PMI_PORT={os.environ['PMI_PORT']}\\n".encode())
select.select([descriptor], [], [])
"""
_process_managers: list[subprocess.Popen[bytes]] = []  # their output pipes must stay open


def check_mpi4py_installed() -> None:
    if importlib.util.find_spec("mpi4py") is None:
        raise ModuleNotFoundError(f"ctensor.distributed requires mpi4py. {_INSTALL_HINT}", name="mpi4py")


def _find_mpiexec() -> str:
    # mpi4py prefers the MPI library of the Python environment, even if that is not activated.
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if mpiexec is None:
        raise FileNotFoundError(f"starting ranks requires mpiexec, which is not on PATH. {_INSTALL_HINT}")
    return mpiexec


def execute_ranks(rank_count: int, run_arguments: list[str]) -> NoReturn:
    """Replace this process with `mpiexec`, which runs `python -m ctensor run *run_arguments` in each rank."""
    if rank_count < 1:
        raise ValueError(f"--nproc-per-node must be positive, but got {rank_count}")
    check_mpi4py_installed()
    mpiexec = _find_mpiexec()
    defaults = {
        "OMP_NUM_THREADS": str(max(get_default_thread_count() // rank_count, 1)),
        "PYTHONUNBUFFERED": "1",
        "MASTER_ADDR": "127.0.0.1",  # programs read these two, but MPI does not
        "MASTER_PORT": "29500",
    }
    environment = defaults | dict(os.environ)
    for name in ("RANK", "LOCAL_RANK"):  # each rank derives its own
        environment.pop(name, None)
    environment |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(rank_count))
    command = [mpiexec, "-n", str(rank_count), sys.executable, "-m", "ctensor", "run", *run_arguments]
    os.execve(mpiexec, command, environment)


def attach_spawned_rank(port_file: Any, rank: int, world_size: int, timeout: float) -> None:
    """Make MPI treat this process, which `multiprocessing.spawn` started, as a rank of an `mpiexec` job.

    MPI learns about the other ranks from a process manager. With `-pmi-port`, that of MPICH serves the processes that
    present its address. Rank 0 starts it, with one idle process for each rank. `port_file` has the ranks' process ids,
    followed by the address.
    """
    descriptor, deadline, ids_format = port_file.fileno(), time.monotonic() + timeout, struct.Struct(f"{world_size}q")

    def read_when_complete(size: int, offset: int, is_complete: Callable[[bytes], bool]) -> bytes:
        while not is_complete(data := os.pread(descriptor, size, offset)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"init_process_group timed out after {timeout:g} s on rank {rank}")
            time.sleep(0.005)
        return data

    os.pwrite(descriptor, struct.pack("q", os.getpid()), 8 * rank)
    if rank == 0:
        process_ids = ids_format.unpack(
            read_when_complete(
                ids_format.size, 0, lambda data: len(data) == ids_format.size and all(ids_format.unpack(data))
            )
        )
        command = [_find_mpiexec(), "-pmi-port", "-n", str(world_size), sys.executable, "-ISc", _IDLE_PROGRAM]
        manager = subprocess.Popen(
            [*command, *map(str, process_ids)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        _process_managers.append(manager)
        line = manager.stdout.readline() if manager.stdout else b""
        if not line.startswith(b"PMI_PORT="):
            raise RuntimeError(
                f"ranks that multiprocessing.spawn starts require MPICH's mpiexec, but {command[0]} printed {line!r}. "
                "Start them with `python -m ctensor run --nproc-per-node`"
            )
        os.pwrite(descriptor, line.removeprefix(b"PMI_PORT="), ids_format.size)
    address = read_when_complete(1024, ids_format.size, lambda data: data.endswith(b"\n"))
    os.environ.pop("PMI_FD", None)  # of an enclosing job
    os.environ.update(PMI_PORT=address.decode().strip(), PMI_ID=str(rank))
