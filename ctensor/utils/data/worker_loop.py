"""The code that runs in a DataLoader worker process, and the messages that it exchanges with the main process."""

import fcntl
import functools
import gc
import os
import pickle
import random
import signal
import socket
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

# NumPy loads its random module lazily. Importing it here spares every forked worker of every epoch that time.
from numpy import random as numpy_random

from ctensor._ops.random.primitives import manual_seed
from ctensor.cpu import set_num_threads
from ctensor.utils.data.batch_ring import RingWriter
from ctensor.utils.data.channel import Channel
from ctensor.utils.data.collate import collate_samples, default_collate
from ctensor.utils.data.fetch import EXHAUSTED, DatasetEpoch, Fetcher, FetchFunction
from ctensor.utils.data.file_check import check_mapped_files
from ctensor.utils.data.lazy_initialization import InitializationMonitor
from ctensor.utils.data.positions import State
from ctensor.utils.data.variables import Variables
from ctensor.utils.data.worker_errors import encode_error
from ctensor.utils.data.worker_state import StateReporter
from ctensor.utils.data.workers import WorkerInfo, set_worker_info

STATUS_BATCH, STATUS_EXHAUSTED, STATUS_FETCH_ERROR, STATUS_START_ERROR = range(4)


class StartEpoch(NamedTuple):
    """The request to start an epoch, from `state` if there is one.

    Any other request is a pickled task and the released slots. Each task gets one response: a status, a value, and the
    changes to the worker's state.
    """

    state: State | None
    tracks_dataset_state: bool


def _install_signal_handlers(parent_pipe: Connection) -> None:
    """Leave Ctrl-C to the main process, and have the kernel kill this process when `parent_pipe` loses its writer.

    Unlike a watchdog thread, that works while the dataset holds the GIL. Unlike PR_SET_PDEATHSIG, it does not depend
    on the thread or the fork server that started the worker.
    """
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, lambda *_: None)  # SIG_IGN would be inherited by the dataset's subprocesses
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)


def _seed_generators(base_seed: int, worker_id: int) -> None:
    """Seed the global generators as PyTorch's workers do."""
    random.seed(base_seed + worker_id)
    manual_seed(base_seed + worker_id)
    entropy = [worker_id, base_seed & 0xFFFFFFFF, base_seed >> 32, 0]
    numpy_random.seed(numpy_random.SeedSequence(entropy).generate_state(4))


def _start_epoch(
    fetcher: Fetcher, ring: RingWriter, state: State | None, may_be_stale: bool, monitor: InitializationMonitor
) -> tuple[FetchFunction, Variables, DatasetEpoch]:
    table, variables = fetcher.create_table(), fetcher.find_variables()
    if fetcher.collate_fn is default_collate:  # another collate_fn could keep its result after the slot is reused
        fetcher = fetcher._replace(collate_fn=functools.partial(collate_samples, stack_fn=ring.stack))
    dataset_epoch, dataset_state = DatasetEpoch(fetcher), None
    if state is not None:
        monitor.pending_objects = variables.restore(state["variables"])
        dataset_state = state["dataset"] or None
        if state["is_from_earlier_epoch"]:
            dataset_epoch.load_finished_state(dataset_state)
            dataset_state = None
    fetch = dataset_epoch.create_fetch_function(dataset_state, may_be_stale, monitor)
    return fetch if table is None else functools.partial(table.gather_batch, fetch), variables, dataset_epoch


def _run_task(fetch: FetchFunction, task: bytes, ring: RingWriter, worker_id: int) -> tuple[int, Any, int | None]:
    """Return the status and the value of the response, and the descriptor to send with it."""
    try:
        batch = fetch(pickle.loads(task))
        return (STATUS_EXHAUSTED, None, None) if batch is EXHAUSTED else (STATUS_BATCH, *ring.encode(batch))
    except Exception as error:
        return STATUS_FETCH_ERROR, encode_error(error, worker_id), None


def run_worker(
    connection: socket.socket,
    parent_pipe: Connection,
    fetcher: Fetcher,
    worker_init_fn: Callable[[int], Any] | None,
    worker_id: int,
    num_workers: int,
    base_seed: int,
) -> None:
    """Answer requests until the main process closes `connection`."""
    gc.freeze()  # collecting inherited objects would copy their pages, and run the main process's finalizers
    _install_signal_handlers(parent_pipe)
    if parent_pipe.poll():  # the main process ended before the handler was installed
        return
    set_num_threads(1)
    _seed_generators(base_seed, worker_id)
    set_worker_info(WorkerInfo(worker_id, num_workers, base_seed + worker_id, fetcher.dataset))
    reporter, monitor, has_loaded_state = StateReporter(), InitializationMonitor([]), False
    channel, ring, start_error = Channel(connection, is_blocking=True), RingWriter(), None
    while channel.is_readable and channel.is_writable:
        if not channel.messages:
            channel.receive()
        elif type(request := channel.messages.popleft()) is StartEpoch:
            has_loaded_state |= request.state is not None
            try:
                check_mapped_files(fetcher.dataset)
                if worker_init_fn is not None:
                    worker_init_fn(worker_id)
                    worker_init_fn = None
                fetch, variables, dataset_epoch = _start_epoch(fetcher, ring, request.state, has_loaded_state, monitor)
                reporter.start_epoch(variables, dataset_epoch, request.tracks_dataset_state)
                start_error = None
            except Exception as error:
                start_error = encode_error(error, worker_id)
        else:
            task, released_slots = request
            ring.start_batch(released_slots)
            if start_error is None:
                status, value, descriptor = _run_task(fetch, task, ring, worker_id)
                channel.send((status, value, reporter.collect_changes()), descriptor)
            else:
                channel.send((STATUS_START_ERROR, start_error, {}))
