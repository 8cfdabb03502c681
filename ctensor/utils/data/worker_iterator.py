"""The iterator that distributes an epoch's tasks among worker processes and returns their batches."""

import collections
import contextlib
import math
import multiprocessing
import multiprocessing.util
import os
import pickle
import select
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn, Self

from ctensor._io.ipc.transport import snapshot_process_arguments
from ctensor.utils.data.fetch import EXHAUSTED, Fetcher
from ctensor.utils.data.variables import decode_value
from ctensor.utils.data.worker_loop import STATUS_BATCH, STATUS_FETCH_ERROR, STATUS_START_ERROR
from ctensor.utils.data.worker_process import WorkerProcess, stop_workers
from ctensor.utils.data.worker_state import WorkerProgress

# Seconds between checks of the exit codes. A dead worker's socket stays open if one of its children has inherited it.
_EXIT_CHECK_INTERVAL = 1.0


class EpochOptions(NamedTuple):
    """The options that can change between the epochs of persistent workers."""

    prefetch_factor: int
    timeout: float
    in_order: bool
    tracks_dataset_state: bool
    pin_fn: Callable[[Any], Any] | None
    get_length: Callable[[], int]


class WorkerIterator:
    """An iterator over batches from worker processes. The workers stop when it is freed, or when the program exits.

    Each worker has `prefetch_factor` tasks at a time, and gets a new one whenever one of its responses is consumed.
    With `in_order`, the workers therefore take turns as they do in PyTorch.
    """

    def __init__(
        self,
        fetcher: Fetcher,
        progress: WorkerProgress,
        context: Any,
        worker_init_fn: Callable[[int], Any] | None,
        is_persistent: bool,
    ) -> None:
        self.progress, self._is_persistent, self._owner_pid = progress, is_persistent, os.getpid()
        self._has_started = False
        self._processes: list[WorkerProcess] = []
        # The worker of each task, oldest first.
        self._pending_workers: collections.deque[WorkerProcess] = collections.deque()
        # Set while the channels and `_pending_workers` disagree. An exception, such as Ctrl-C, leaves it set.
        self._is_updating = False
        # Unlike weakref.finalize, this is ignored in forked children, and runs before multiprocessing's own unbounded
        # wait for child processes at exit.
        self._finalizer = multiprocessing.util.Finalize(self, stop_workers, (self._processes,), exitpriority=0)
        context = context or multiprocessing.get_context()
        try:
            with contextlib.nullcontext() if context.get_start_method() == "fork" else snapshot_process_arguments():
                for worker_id, state in enumerate(progress.states):
                    arguments = fetcher, worker_init_fn, worker_id, len(progress.states), progress.base_seed
                    self._processes.append(WorkerProcess(context, worker_id, state, arguments))
        except BaseException:
            self._stop()
            raise

    def can_start_epoch(self) -> bool:
        return bool(self._processes) and not self._is_updating and self._owner_pid == os.getpid()

    def start_epoch(self, tasks: Iterator[Any], options: EpochOptions, saved_tasks: list[Any] | None) -> None:
        """Abandon the current epoch, if any, and give each worker its first tasks, or its `saved_tasks` to resume."""
        self._tasks, self._options = tasks, options
        self._is_updating = True
        self._pending_workers.clear()
        self.progress.tasks.clear()
        self.progress.is_finished = False
        for worker in self._processes:
            worker.state.is_from_earlier_epoch |= saved_tasks is None
            state = None if self._has_started else worker.state.capture()
            worker.start_epoch(state if state and state["dataset"] else None, options.tracks_dataset_state)
            worker.discard_stale_responses()
        self._is_updating, self._has_started = False, True
        if saved_tasks is None:
            for worker in self._processes * options.prefetch_factor:
                self._submit_task(worker)
        for worker_id, task in saved_tasks or ():
            self._send_task(self._processes[worker_id], decode_value(task))

    def wait_for_stale_responses(self) -> None:
        """Wait for the tasks of an abandoned epoch, which still advance the workers' generators."""
        deadline = time.monotonic() + (self._options.timeout or math.inf)
        while self.can_start_epoch() and (workers := [worker for worker in self._processes if worker.stale_count]):
            self._poll_workers(workers, deadline)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return self._options.get_length()

    def __reduce__(self) -> NoReturn:
        raise NotImplementedError("an iterator of a DataLoader with workers cannot be pickled; pickle the DataLoader")

    def __next__(self) -> Any:
        if self._owner_pid != os.getpid():
            raise RuntimeError("a DataLoader iterator with workers must be used in the process that created it")
        if self._is_updating:
            self._stop()
            raise RuntimeError("the DataLoader iterator was interrupted while it communicated with its workers")
        while self._pending_workers:
            worker = self._wait_for_response()
            if worker.channel.messages[0][0] in (STATUS_BATCH, STATUS_FETCH_ERROR):
                self._submit_task(worker)  # before the response is removed, so that a sampler error loses no batch
            self._is_updating = True
            task_index = self._pending_workers.index(worker)
            del self._pending_workers[task_index], self.progress.tasks[task_index]
            status, value = worker.pop_response()
            worker.state.is_from_earlier_epoch = False
            self._is_updating = False
            if status == STATUS_BATCH:
                batch = worker.ring.decode(value)
                return batch if self._options.pin_fn is None else self._options.pin_fn(batch)
            if status == STATUS_START_ERROR:  # every later task of this worker would fail too
                self._stop()
            if status in (STATUS_FETCH_ERROR, STATUS_START_ERROR):
                raise value.decode()
        self.progress.is_finished = not self.progress.tasks  # tasks remain if a worker has died
        if not self._is_persistent:
            self._stop()
        raise StopIteration

    def _stop(self) -> None:
        self._pending_workers.clear()
        self._is_updating = False
        self._finalizer()

    def _submit_task(self, worker: WorkerProcess) -> None:
        if (task := next(self._tasks, EXHAUSTED)) is not EXHAUSTED:
            self._send_task(worker, task)

    def _send_task(self, worker: WorkerProcess, task: Any) -> None:
        payload = pickle.dumps(task)
        self._is_updating = True
        self.progress.tasks.append((worker.id, payload))
        worker.send_task(payload)
        self._pending_workers.append(worker)
        self._is_updating = False

    def _wait_for_response(self) -> WorkerProcess:
        """Return the worker whose response is to be consumed next, once that response has arrived."""
        deadline = time.monotonic() + (self._options.timeout or math.inf)
        candidates = [self._pending_workers[0]] if self._options.in_order else self._pending_workers
        while True:
            for worker in candidates:
                if worker.channel.messages:
                    return worker
            self._poll_workers(set(self._pending_workers), deadline)

    def _poll_workers(self, busy_workers: Iterable[WorkerProcess], deadline: float) -> None:
        """Exchange data with `busy_workers` once. Raise if one has died, or if the `deadline` has passed."""
        if (remaining_seconds := deadline - time.monotonic()) <= 0:
            raise RuntimeError(f"DataLoader timed out after {self._options.timeout} seconds")
        workers = {worker.channel.connection.fileno(): worker for worker in busy_workers}
        poller = select.poll()
        for descriptor, worker in workers.items():
            if not worker.channel.is_readable:
                self._raise_worker_exit(worker)
            poller.register(descriptor, select.POLLIN | (select.POLLOUT if worker.channel.unsent_bytes else 0))
        events = poller.poll(min(remaining_seconds, _EXIT_CHECK_INTERVAL) * 1000)
        self._is_updating = True
        for descriptor, event in events:
            worker = workers[descriptor]
            if event & select.POLLOUT:
                worker.channel.flush()
            if event & ~select.POLLOUT:
                worker.channel.receive()
                worker.discard_stale_responses()
        self._is_updating = False
        for worker in () if events else workers.values():
            if worker.process.exitcode is not None:
                self._raise_worker_exit(worker)

    def _raise_worker_exit(self, worker: WorkerProcess) -> NoReturn:
        message = worker.describe_exit()
        self._stop()
        raise RuntimeError(message)
