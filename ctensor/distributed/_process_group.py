"""A communicator, the order of its operations, and the handle of an asynchronous one."""

import os
import queue
import threading
import weakref
import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from ctensor.distributed import _mpi
from ctensor.distributed._mpi import DistBackendError, DistError

_HEADER_SIZE = 128


class Work:
    """The handle of an asynchronous operation. Its tensors must not be used until `wait` returns."""

    def __init__(self) -> None:
        self._completion = threading.Event()
        self._error: BaseException | None = None

    def is_completed(self) -> bool:
        """Return whether the operation has ended."""
        return self._completion.is_set()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Wait for the operation and return True, or raise its error."""
        if not self._completion.wait(timeout.total_seconds() if timeout else None):
            raise DistBackendError(f"the operation timed out after {timeout}")
        if self._error is not None:
            raise self._error
        return True


def _run_operations(operations: queue.SimpleQueue[Any]) -> None:
    for operation, work in iter(operations.get, None):
        try:
            operation()
        except BaseException as error:
            work._error = error
        work._completion.set()
        del operation, work  # they refer to the tensors and the group


def _release_group(communicator: Any, operations: queue.SimpleQueue[Any]) -> None:
    operations.put(None)
    if os.getpid() == _mpi.process_id:
        communicator.free()


class ProcessGroup:
    """A set of ranks, which must all call the same collectives in the same order. `new_group` creates one."""

    def __init__(self, communicator: Any, global_ranks: Sequence[int], backend: str, timeout: float) -> None:
        self.communicator, self.global_ranks = communicator, list(global_ranks)
        self.backend, self.timeout = backend, timeout
        self._rank: int = communicator.rank
        self._operations: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._last_work: Work | None = None
        self._lock = threading.Lock()
        self._failure: str | None = None  # after one, the ranks no longer agree on the next operation
        weakref.finalize(self, _release_group, communicator, self._operations).atexit = False
        _groups.add(self)

    def rank(self) -> int:
        """Return the index of this process in the group."""
        return self._rank

    def size(self) -> int:
        """Return the number of ranks."""
        return len(self.global_ranks)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ProcessGroup":
        return self

    def check_process(self) -> None:
        """Raise in a fork, which shares MPI's connections with its parent."""
        if os.getpid() != _mpi.process_id:
            raise DistError("a forked process, such as a DataLoader worker, must not use the process group")

    def wait_for_transfer(self, request: Any) -> None:
        """Wait for a request of the running operation."""
        _mpi.wait_for_request(request, "a collective's transfer", self.timeout, spin=True)

    def _execute_collective(self, description: str, transfer: Callable[[], Any] | None, timeout: float) -> None:
        """Wait for all ranks, and call `transfer` if they agree on `description`. MPI itself checks nothing."""
        if self._failure is not None:
            raise DistBackendError(f"the process group is unusable after an earlier error: {self._failure}")
        text = description.encode()
        header = zlib.crc32(text).to_bytes(4) + text[: _HEADER_SIZE - 4].ljust(_HEADER_SIZE - 4)
        headers = bytearray(_HEADER_SIZE * self.size())
        try:
            request = self.communicator.Iallgather(header, headers)
            _mpi.wait_for_request(request, description, timeout, self.global_ranks)
            if headers == header * self.size():
                if transfer is not None:
                    transfer()
                return
        except BaseException as error:
            if type(error) is not DistError:  # which all ranks raise together
                self._failure = repr(error)
            raise
        calls = {
            rank: headers[index * _HEADER_SIZE : (index + 1) * _HEADER_SIZE]
            for index, rank in enumerate(self.global_ranks)
        }
        other_rank = next(rank for rank, call in calls.items() if call != header)
        other_description = calls[other_rank][4:].decode(errors="replace").strip()
        raise DistError(
            f"all ranks must call the same collective with the same shapes and dtypes, but rank {_mpi.world.rank} "
            f"called {description} and rank {other_rank} called {other_description}"
        )

    def run(
        self, description: str, transfer: Callable[[], Any] | None, async_op: bool = False, timeout: float | None = None
    ) -> Work | None:
        """Run a collective after the earlier ones. With `async_op`, the group's thread runs it."""
        self.check_process()
        seconds = self.timeout if timeout is None else timeout
        with self._lock:
            if not async_op:
                self.wait_until_idle()
                self._execute_collective(description, transfer, seconds)
                return None
            if self._last_work is None:
                threading.Thread(target=_run_operations, args=(self._operations,), daemon=True).start()
            work = self._last_work = Work()
            self._operations.put((lambda: self._execute_collective(description, transfer, seconds), work))
            return work

    def wait_until_idle(self) -> None:
        """Wait for the asynchronous collectives to end."""
        if self._last_work is not None:
            self._last_work._completion.wait()

    def duplicate(self) -> "ProcessGroup":
        """Return a group of the same ranks, whose operations are not ordered with this group's."""
        self.run("duplicate_group()", None)
        return ProcessGroup(self.communicator.Dup(), self.global_ranks, self.backend, self.timeout)


def _wait_for_groups() -> None:
    for group in list(_groups):
        group.wait_until_idle()


_groups: weakref.WeakSet[ProcessGroup] = weakref.WeakSet()
_mpi.exit_callbacks.append(_wait_for_groups)
