"""Run one function in several processes, and stop them all when one fails."""

import ctypes
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from ctensor._io.mmap import create_memory_file
from ctensor._runtime import job

__all__ = [
    "ProcessContext", "ProcessException", "ProcessExitedException", "ProcessRaisedException", "SpawnContext", "spawn",
    "start_processes",
]  # fmt: skip

_TERMINATION_TIMEOUT = 30.0  # the default number of seconds between SIGTERM and SIGKILL
_PR_SET_PDEATHSIG = 1


class ProcessException(Exception):
    """The failure of the process with the index `error_index` and the process id `error_pid`."""

    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid)


class ProcessRaisedException(ProcessException):
    """Raised if the function raised in a process. The message has its traceback."""


class ProcessExitedException(ProcessException):
    """Raised if a process exited with a nonzero `exit_code`, or was killed by the signal `signal_name`."""

    def __init__(
        self, msg: str, error_index: int, error_pid: int, exit_code: int, signal_name: str | None = None
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid, self.exit_code, self.signal_name)


def _run_function(
    function: Callable[..., Any],
    index: int,
    args: Sequence[Any],
    error_file: Any,
    stops_with_parent: bool,
    spawned_job: job.SpawnedJob,
) -> None:
    """Call `function(index, *args)` in a child process, and write the traceback of a failure to `error_file`."""
    if stops_with_parent:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGINT))
    job.spawned_job, spawned_job.process_id = spawned_job, os.getpid()
    try:
        try:
            function(index, *args)
        except SystemExit as error:
            if error.code not in (None, 0):
                raise
        if spawned_job.finalize is not None:
            spawned_job.finalize()
    except KeyboardInterrupt:  # the parent was interrupted too, or has ended
        pass
    except Exception:
        os.pwrite(error_file.fileno(), traceback.format_exc().encode(errors="backslashreplace"), 0)
        sys.exit(1)


class ProcessContext:
    """Hold the `processes` that `start_processes` started."""

    def __init__(self, processes: list[Any], error_files: list[Any]) -> None:
        self.processes, self._error_files = processes, error_files
        self.sentinels = {process.sentinel: index for index, process in enumerate(processes)}  # of those not joined

    def pids(self) -> list[int]:
        """Return the id of each process."""
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait up to `timeout` seconds for a process to end, and return whether all have.

        If one failed, stop the others and raise. They get `grace_period` seconds to exit before SIGTERM, and as many
        again before SIGKILL.
        """
        for sentinel in multiprocessing.connection.wait(self.sentinels, timeout) if self.sentinels else ():
            process = self.processes[index := self.sentinels.pop(sentinel)]
            process.join()
            if process.exitcode:
                _stop_processes(self.processes, grace_period)
                self._raise_failure(index)
        return not self.sentinels

    def _raise_failure(self, index: int) -> NoReturn:
        process, descriptor = self.processes[index], self._error_files[index].fileno()
        if formatted_traceback := os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode():
            message = f"\n\n-- Process {index} terminated with the following error:\n{formatted_traceback}"
            raise ProcessRaisedException(message, index, process.pid)
        exit_code, signal_name = process.exitcode, None
        if exit_code < 0:
            signal_name = {member.value: member.name for member in signal.Signals}.get(-exit_code, str(-exit_code))
        cause = f"signal {signal_name}" if signal_name else f"exit code {exit_code}"
        message = f"process {index} terminated with {cause}"
        raise ProcessExitedException(message, index, process.pid, exit_code, signal_name)


SpawnContext = ProcessContext


def _join_processes(processes: list[Any], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))


def _stop_processes(processes: list[Any], grace_period: float | None) -> None:
    _join_processes(processes, grace_period or 0)
    for process in processes:
        process.terminate()
    _join_processes(processes, _TERMINATION_TIMEOUT if grace_period is None else grace_period)
    for process in processes:
        process.kill()
        process.join()


def start_processes(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` new processes, created by `start_method`.

    With `join`, wait for them and return None. Otherwise return their `ProcessContext`.
    """
    context: Any = multiprocessing.get_context(start_method)
    # Linux sends the parent's death signal when the thread that started a process ends.
    stops_with_parent = join or threading.current_thread() is threading.main_thread()
    # A memory file never blocks its writer, as a pipe would. Every start method can pass a Connection's descriptor.
    error_files = [Connection(create_memory_file()) for _ in range(nprocs)]
    spawned_job = job.SpawnedJob(nprocs, Connection(create_memory_file()))
    processes = []
    try:
        for index, error_file in enumerate(error_files):
            arguments = fn, index, args, error_file, stops_with_parent, spawned_job
            process = context.Process(target=_run_function, args=arguments, daemon=daemon)
            process.start()
            processes.append(process)
    except BaseException:
        _stop_processes(processes, None)
        raise
    process_context = ProcessContext(processes, error_files)
    if not join:
        return process_context
    while not process_context.join():
        pass
    return None


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `start_processes` with the start method "spawn". As in PyTorch, another `start_method` only warns."""
    if start_method != "spawn":
        message = f'start_method must be "spawn", but got {start_method!r}, which is ignored. Use start_processes'
        warnings.warn(message, FutureWarning, stacklevel=2)
    return start_processes(fn, args, nprocs, join, daemon)
