"""`multiprocessing.start_processes` and its reports of failures."""

import os
import pickle
import signal
import sys

import pytest

import ctensor
from ctensor import multiprocessing

pytestmark = pytest.mark.skip_tsan


def start_forks(function, **options):
    return multiprocessing.start_processes(function, nprocs=2, start_method="fork", **options)


def test_start_processes_passes_the_index_and_the_arguments():
    values = ctensor.zeros(2).share_memory_()
    context = start_forks(lambda index, offset: values[index].fill_(index + offset), args=(5,), join=False)
    while not context.join():
        pass
    assert values.tolist() == [5, 6] and len(set(context.pids())) == 2


def test_start_processes_works_without_os_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    values = ctensor.zeros(2).share_memory_()
    start_forks(lambda index: values[index].fill_(1))
    assert values.tolist() == [1, 1]


def test_start_processes_reports_a_long_traceback_and_stops_the_other_processes():
    def fail_or_wait(index):
        if index == 1:
            raise ValueError("x" * 200_000)
        signal.pause()

    context = start_forks(fail_or_wait, join=False)
    with pytest.raises(multiprocessing.ProcessRaisedException, match="Process 1 terminated") as exception_info:
        context.join()
    error = pickle.loads(pickle.dumps(exception_info.value))
    assert f"ValueError: {'x' * 200_000}" in str(error) and (error.error_index, error.error_pid) == (
        1,
        context.pids()[1],
    )
    assert [process.exitcode for process in context.processes] == [-signal.SIGTERM, 1]


@pytest.mark.parametrize(
    "end_process, exit_code, signal_name",
    [(lambda: sys.exit(7), 7, None), (lambda: os.kill(os.getpid(), signal.SIGKILL), -9, "SIGKILL")],
)
def test_start_processes_reports_an_exit_code_or_a_signal(end_process, exit_code, signal_name):
    with pytest.raises(multiprocessing.ProcessExitedException) as exception_info:
        start_forks(lambda index: index and end_process())
    error = pickle.loads(pickle.dumps(exception_info.value))
    assert (error.error_index, error.exit_code, error.signal_name) == (1, exit_code, signal_name)
