"""MPI's lifetime in this process: initialization, waiting without occupying a core, and the end of the job."""

import atexit
import faulthandler
import importlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ctensor._runtime import job
from ctensor.cpu.thread_pool import get_default_thread_count, get_num_threads, set_num_threads

_MIN_INIT_SECONDS = 60.0
_SPIN_SECONDS = 0.002  # how long a wait polls before it starts to sleep
_MAX_SLEEP_SECONDS = 0.002
_EXIT_GRACE_SECONDS = 2.0  # the time for the last messages of a rank that has exited to arrive
_ABORT_DELAY_SECONDS = 5.0  # the time that threads and exit handlers get after an uncaught exception

MPI: Any = None  # the module `mpi4py.MPI`, whose import initializes MPI
world: Any = None  # the communicator of all ranks. Its only point-to-point messages announce that a rank exits
process_id = 0
exit_callbacks: list[Callable[[], None]] = []  # they complete the operations that were never awaited
_abandoned_requests: list[Any] = []  # MPI may still access their buffers


class DistError(RuntimeError):
    """The base of the errors of distributed operations."""


class DistBackendError(DistError):
    """Raised if an operation times out, or needs a rank that has exited."""


def wait_for_request(
    request: Any, description: str, timeout: float, peers: Sequence[int] = (), status: Any = None, spin: bool = False
) -> None:
    """Wait for `request`. Raise after `timeout` seconds, or if one of the global ranks `peers` has exited.

    MPI's own wait polls at full speed, has no timeout and ignores Ctrl-C. `spin` is for a transfer that all ranks have
    entered, which advances only while they poll.
    """
    start_time, exit_time = time.monotonic(), math.inf
    exited_ranks: list[int] = []
    try:
        while not request.Test(status):
            elapsed = time.monotonic() - start_time
            if elapsed > timeout:
                raise DistBackendError(f"{description} timed out after {timeout:g} s on rank {world.rank}")
            if spin or elapsed < _SPIN_SECONDS:
                os.sched_yield()
                continue
            time.sleep(min(elapsed / 50, _MAX_SLEEP_SECONDS))
            if elapsed > exit_time + _EXIT_GRACE_SECONDS:
                raise DistBackendError(f"{description} cannot complete, because rank {exited_ranks[0]} has exited")
            if not exited_ranks and world.Iprobe():
                exited_ranks = [rank for rank in peers if world.Iprobe(rank)]
                exit_time = elapsed if exited_ranks else math.inf
    except BaseException:
        _abandoned_requests.append(request)
        raise


def _abort_job() -> None:
    job.flush_output()
    time.sleep(0.2)  # the launcher discards the output that it has not forwarded yet
    MPI.COMM_WORLD.Abort(1)


def _finalize() -> None:
    """End the job if this rank failed. Otherwise announce the exit, and wait for the other ranks to exit."""
    if os.getpid() != process_id or MPI.Is_finalized():
        return
    if world.size > 1 and job.is_failing():
        _abort_job()
    for callback in exit_callbacks:
        callback()
    peers = [rank for rank in range(world.size) if rank != world.rank]
    requests = [world.Isend(b"", rank) for rank in peers] + [world.Irecv(bytearray(), rank) for rank in peers]
    for request in requests:
        wait_for_request(request, "exit", math.inf)
    MPI.Finalize()


def _install_exception_hook() -> None:
    """End the job after an uncaught exception, even if a thread keeps the interpreter from exiting."""
    print_exception = sys.excepthook

    def print_and_abort(*exception_info: Any) -> None:
        print_exception(*exception_info)
        if os.getpid() == process_id:
            print(f"rank {world.rank} failed, which ends the job", file=sys.stderr)
            timer = threading.Timer(_ABORT_DELAY_SECONDS, _abort_job)
            timer.daemon = True
            timer.start()

    sys.excepthook = print_and_abort


def _configure_local_rank() -> None:
    """Set the variables of this rank, and share the machine's cores unless the program chose a thread count."""
    own_cores, host = os.sched_getaffinity(0), MPI.Get_processor_name()
    placements = world.allgather((host, own_cores))
    local_ranks = [rank for rank, (other_host, _) in enumerate(placements) if other_host == host]
    variables = {"RANK": world.rank, "WORLD_SIZE": world.size, "LOCAL_RANK": local_ranks.index(world.rank)}
    for name, value in (variables | {"LOCAL_WORLD_SIZE": len(local_ranks)}).items():
        os.environ.setdefault(name, str(value))
    if "OMP_NUM_THREADS" not in os.environ and get_num_threads() == get_default_thread_count():
        sharing_count = sum(bool(own_cores & placements[rank][1]) for rank in local_ranks)
        set_num_threads(max(get_num_threads() // sharing_count, 1))


def _import_mpi(timeout: float) -> Any:
    importlib.import_module("mpi4py").rc.finalize = False  # after a failure, MPI_Finalize would wait forever
    # MPI_Init waits for every rank, and only the end of the process interrupts it.
    faulthandler.dump_traceback_later(max(timeout, _MIN_INIT_SECONDS), exit=True, file=2)
    try:
        return importlib.import_module("mpi4py.MPI")
    finally:
        faulthandler.cancel_dump_traceback_later()


def initialize(rank: int, world_size: int, timeout: float) -> None:
    """Initialize MPI once, and check it against the expected `rank` and `world_size`, which are -1 if unknown."""
    global MPI, world, process_id
    is_first_call = world is None
    if is_first_call:
        from ctensor.distributed._launch import attach_spawned_rank, check_mpi4py_installed

        check_mpi4py_installed()
        spawned = job.spawned_job if job.spawned_job and job.spawned_job.process_id == os.getpid() else None
        if spawned and 1 < world_size <= spawned.process_count and 0 <= rank < world_size:
            attach_spawned_rank(spawned.port_file, rank, world_size, timeout)
        MPI = _import_mpi(timeout)
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise DistBackendError(
                f"the MPI library must provide MPI_THREAD_MULTIPLE, but got thread level {MPI.Query_thread()}"
            )
        world = MPI.COMM_WORLD.Dup()
        process_id = os.getpid()
        for name in ("PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE"):  # a subprocess must not act as this rank
            os.environ.pop(name, None)
        if spawned:  # its parent ends the job after a failure
            spawned.finalize = _finalize
        else:
            atexit.register(_finalize)
            if world.size > 1:
                _install_exception_hook()
    if os.getpid() != process_id:
        raise DistError("init_process_group must not be called in a fork of a process that has called it")
    if world_size not in (-1, world.size):
        raise DistError(
            f"world_size must be {world.size}, the number of processes that MPI connects, but got {world_size}. Start "
            f"the ranks with `python -m ctensor run --nproc-per-node {world_size}`, with the mpiexec or `srun --mpi` "
            "that matches mpi4py's MPI library, or with one call of `ctensor.multiprocessing.spawn`"
        )
    if rank not in (-1, world.rank):
        raise ValueError(f"rank must be {world.rank}, which MPI assigned to this process, but got {rank}")
    if is_first_call and world.size > 1:
        _configure_local_rank()


job.register_early_failure_handler()
