"""Starting, addressing and stopping DataLoader worker processes, from the main process."""

import os
import signal
import socket
import time
import weakref
from typing import Any

from ctensor.utils.data.batch_ring import RingReader
from ctensor.utils.data.channel import Channel
from ctensor.utils.data.positions import State
from ctensor.utils.data.worker_loop import STATUS_BATCH, StartEpoch, run_worker
from ctensor.utils.data.worker_state import WorkerState

_EXIT_TIMEOUT = 2.0  # seconds that a worker may take to finish its batch and exit, before it is killed
_REAP_TIMEOUT = 2.0  # seconds to wait for a dying worker, which may be stuck in an uninterruptible system call


class WorkerProcess:
    """The main process's handle on one worker. `arguments` are those of `run_worker` after the first two."""

    def __init__(self, context: Any, worker_id: int, state: WorkerState, arguments: tuple[Any, ...]) -> None:
        self.id, self.state, self.ring = worker_id, state, RingReader()
        self.unanswered_count = 0  # tasks whose responses `pop_response` has not returned
        self.stale_count = 0  # the number of unanswered tasks that belong to an abandoned epoch
        connection, worker_connection = socket.socketpair()
        self.channel = Channel(connection, is_blocking=False)
        # Nothing is written to this pipe. Only this process holds the writer, so it closes when this process ends.
        worker_pipe, self._parent_pipe = context.Pipe(duplex=False)
        _open_workers.add(self)
        with worker_connection, worker_pipe:
            try:
                self.process = context.Process(
                    target=run_worker, args=(worker_connection, worker_pipe, *arguments), daemon=True
                )
                self.process.start()
            except BaseException:
                self.close()
                raise

    def start_epoch(self, state: State | None, tracks_dataset_state: bool) -> None:
        self.stale_count = self.unanswered_count
        self.channel.send(StartEpoch(state, tracks_dataset_state))

    def send_task(self, task: bytes) -> None:
        self.unanswered_count += 1
        self.channel.send((task, self.ring.collect_released_slots()))

    def discard_stale_responses(self) -> None:
        while self.stale_count and self.channel.messages:
            self.stale_count -= 1
            status, value = self.pop_response()
            if status == STATUS_BATCH:
                self.ring.discard(value)

    def pop_response(self) -> tuple[int, Any]:
        status, value, changes = self.channel.messages.popleft()
        self.state.changes.update(changes)
        self.unanswered_count -= 1
        if status == STATUS_BATCH:
            self.ring.register(value, self.channel.mappings)
        return status, value

    def describe_exit(self) -> str:
        """Return the error message for a worker that has died or closed its connection."""
        self.process.join(_REAP_TIMEOUT)
        prefix, exit_code = f"DataLoader worker {self.id} (pid {self.process.pid})", self.process.exitcode
        if exit_code is None:
            return f"{prefix} closed its connection unexpectedly"
        if exit_code >= 0:
            return f"{prefix} exited unexpectedly with exit code {exit_code}"
        signal_name = {member.value: member.name for member in signal.Signals}.get(-exit_code, "unnamed")
        hint = "; the system may be out of memory" if -exit_code == signal.SIGKILL else ""
        cause = f"killed by signal {-exit_code} ({signal_name})"
        return f"{prefix} exited unexpectedly with exit code {exit_code}: {cause}{hint}"

    def close(self) -> None:
        """Close this process's descriptors and mappings. In the process that started the worker, this kills it."""
        self.channel.close()
        self.ring.close()
        self._parent_pipe.close()


def stop_workers(workers: list[WorkerProcess]) -> None:
    """Stop and reap the workers, and empty the list. All of them share one timeout."""
    deadline = time.monotonic() + _EXIT_TIMEOUT
    try:
        for worker in workers:
            worker.channel.close()
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.close()
        while workers:
            workers.pop().process.join(_REAP_TIMEOUT)


_open_workers: weakref.WeakSet[WorkerProcess] = weakref.WeakSet()


def _close_inherited_workers() -> None:
    """Close a forked child's copies of the descriptors, which would hide the parent's exit from its workers."""
    for worker in list(_open_workers):
        worker.close()


os.register_at_fork(after_in_child=_close_inherited_workers)
