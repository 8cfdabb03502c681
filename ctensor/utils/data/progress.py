"""What `DataLoader.state_dict` saves: the progress of the latest epoch, and the options that it depends on."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, Any, Self

from ctensor._core import Tensor
from ctensor._ops.random.primitives import default_generator
from ctensor._runtime.generator import Generator
from ctensor.utils.data.collate import default_collate, default_convert
from ctensor.utils.data.fetch import DatasetEpoch, Fetcher
from ctensor.utils.data.positions import END, EndFlag, State, load_finished_state
from ctensor.utils.data.table import has_only_tensors
from ctensor.utils.data.tasks import TaskSource
from ctensor.utils.data.variables import Variables, encode_value

if TYPE_CHECKING:
    from ctensor.utils.data.worker_state import WorkerProgress

_STATE_VERSION = 1
_STATE_KEYS = frozenset({
    "version", "configuration", "is_mid_epoch", "has_persistent_seed", "worker_count", "variables",
    "prefetch_variables", "sampler", "dataset", "queued_tasks", "workers",
})  # fmt: skip


class Progress:
    """One epoch's position. It refers to no worker and no running generator, so a `break` still frees those.

    `worker_count` is the number of processes, and `has_table` is whether the epoch gathers from a table.
    """

    def __init__(
        self,
        fetcher: Fetcher,
        task_source: TaskSource | None,
        generator: Generator | None,
        worker_count: int,
        has_table: bool,
    ) -> None:
        self.fetcher, self.task_source, self.worker_count = fetcher, task_source, worker_count
        self._generator, self._has_table = generator, has_table
        self.sampler_position = task_source and task_source.create_position()
        self.dataset_epoch = DatasetEpoch(fetcher)
        self.queued_tasks: collections.deque[Any] = collections.deque()
        self.workers: WorkerProgress | None = None
        self.wait_for_worker_states: Callable[[], None] | None = None
        self.is_started, self.end_flag = False, EndFlag()
        self._state_before_prefetch: State | Exception | None = None

    @functools.cached_property
    def _runs_user_code(self) -> bool:
        has_default_collation = self.fetcher.collate_fn in (default_collate, default_convert)
        return not (self._has_table or (has_default_collation and has_only_tensors(self.fetcher.dataset)))

    @functools.cached_property
    def variables(self) -> Variables:
        """Return this process's variables that the remaining batches, or later epochs, depend on."""
        variables = self.fetcher.find_variables(not self.worker_count) if self._runs_user_code else Variables()
        variables.add_generator("generator", self._generator)
        if self.worker_count and self._generator is None:  # for the base seed
            variables.add_generator("ctensor", default_generator)
        variables.update(self.task_source.find_variables() if self.task_source else {})
        return variables

    def get_configuration(self) -> State:
        dataset = self.fetcher.dataset
        configuration: State = {"has_generator": self._generator is not None}
        if self.task_source is None:
            options = {"sampler": None, "batch_size": self.fetcher.batch_size, "drop_last": self.fetcher.drop_last}
        else:
            options = self.task_source.get_configuration()
            configuration["len(dataset)"] = len(dataset) if isinstance(dataset, Sized) else None
        batch_size = options["batch_size"] and int(options["batch_size"])
        return configuration | options | {"batch_size": batch_size, "drop_last": bool(options["drop_last"])}

    def is_mid_epoch(self) -> bool:
        return self.is_started and not (self.end_flag if self.workers is None else self.workers.is_finished)

    def _capture_position(self, has_persistent_workers: bool) -> State:
        is_mid_epoch, workers = self.is_mid_epoch(), None
        if self.workers is not None and (is_mid_epoch or has_persistent_workers):
            if self.wait_for_worker_states is not None:
                self.wait_for_worker_states()
            workers = self.workers.capture()
        return {
            "is_mid_epoch": is_mid_epoch,
            "variables": self.variables.capture(),
            "prefetch_variables": None,
            "sampler": self.sampler_position and self.sampler_position.capture(),
            "dataset": self.dataset_epoch.capture() if self._runs_user_code and not self.worker_count else None,
            "queued_tasks": [
                task.tolist() if self._has_table and isinstance(task, Tensor) else encode_value(task)
                for task in self.queued_tasks
            ],
            "workers": workers,
        }

    def record_prefetch(self) -> None:
        """Keep the current state, because a batch is about to be fetched that the consumer has not requested."""
        try:
            self._state_before_prefetch = self._capture_position(True)
        except Exception as error:  # it concerns only `state_dict`
            self._state_before_prefetch = error

    def clear_prefetch(self) -> None:
        self._state_before_prefetch = None

    def capture(self, has_persistent_workers: bool, has_persistent_seed: bool) -> State:
        state = self._state_before_prefetch
        if isinstance(state, Exception):
            raise state
        if state is None:
            state = self._capture_position(has_persistent_workers)
        else:
            variables = self.variables.capture()
            changed_values = {name: value for name, value in state["variables"].items() if value != variables[name]}
            state = state | {"variables": variables, "prefetch_variables": changed_values}
        return state | {
            "version": _STATE_VERSION,
            "configuration": self.get_configuration(),
            "worker_count": self.worker_count,
            "has_persistent_seed": has_persistent_seed,
        }

    def check_state(self, state: Any) -> None:
        """Raise if a loader with this configuration cannot continue from `state`."""
        if not isinstance(state, Mapping):
            raise TypeError(f"DataLoader: state_dict must be a mapping, but got {type(state).__name__}")
        if state.get("version", _STATE_VERSION) != _STATE_VERSION:
            raise ValueError(f"DataLoader: state_dict must have version {_STATE_VERSION}, but got {state['version']!r}")
        if missing_keys := sorted(_STATE_KEYS - state.keys()):
            raise ValueError(
                f"DataLoader: state_dict must come from DataLoader.state_dict, but it lacks the keys {missing_keys}"
            )
        expected, actual = self.get_configuration(), dict(state["configuration"])
        if state["is_mid_epoch"] or state["workers"] is not None:
            expected["num_workers"], actual["num_workers"] = self.worker_count, state["worker_count"]
        for name in expected | actual:
            if expected.get(name) != actual.get(name):
                raise ValueError(
                    f"DataLoader: state_dict must come from a loader with {name}={expected.get(name)!r}, "
                    f"but got {name}={actual.get(name)!r}"
                )

    def load_finished_state(self, state: State) -> None:
        """Load the states of the user's sampler and dataset from a `state` that was taken between epochs."""
        if self.task_source is not None and not self.task_source.has_chunks:
            load_finished_state(self.task_source.sampler, state["sampler"], self.variables)
        self.dataset_epoch.load_finished_state(state["dataset"])


class TaskQueue:
    """Stay `task_count` tasks ahead, so that the sampler draws its random numbers when it would for workers."""

    def __init__(self, tasks: Iterator[Any], queue: collections.deque[Any], task_count: int, has_table: bool) -> None:
        self._tasks, self._queue, self._has_table = tasks, queue, has_table
        queue.extend(itertools.islice(tasks, task_count))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (task := next(self._tasks, END)) is not END:
            self._queue.append(task)
        elif not self._queue:
            raise StopIteration
        return self._queue.popleft()

    def __del__(self) -> None:
        """Copy the remaining tasks, which outlive this iterator and may be views of a whole permutation."""
        for _ in range(len(self._queue)):
            task = self._queue.popleft()
            self._queue.append(task.tolist() if self._has_table and isinstance(task, Tensor) else task)
