"""Fetching and collation of one batch, in the main process or in a worker."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from ctensor.utils.data.collate import default_collate, default_convert
from ctensor.utils.data.dataset import IterableDataset, fetch_samples
from ctensor.utils.data.lazy_initialization import InitializationMonitor
from ctensor.utils.data.positions import IterablePosition, ResumableIterator, State, load_finished_state
from ctensor.utils.data.sampler import iterate_batches
from ctensor.utils.data.table import Table
from ctensor.utils.data.variables import (
    DATASET_CHILDREN,
    Variables,
    decode_value,
    encode_value,
    get_global_variables,
    is_stateful,
    iterate_wrapped_objects,
)

EXHAUSTED = object()  # what a fetch function returns at the end of an IterableDataset

# Maps a task to a batch. A task is one item of the sampler or batch sampler, or None for an IterableDataset.
FetchFunction: TypeAlias = Callable[[Any], Any]


class Fetcher(NamedTuple):
    """The options of a DataLoader that determine the batch for a task."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    has_batch_sampler: bool
    batch_size: int | None
    drop_last: bool

    def create_table(self) -> Table | None:
        """Return a table that gathers the same batches without fetching single samples, if there is one."""
        return (
            Table.from_dataset(self.dataset) if self.has_batch_sampler and self.collate_fn is default_collate else None
        )

    def find_variables(self, has_global_generators: bool = True) -> Variables:
        """Return the variables that the dataset and `collate_fn` may use."""
        variables = Variables(get_global_variables() if has_global_generators else {})
        variables.add_attributes("dataset", self.dataset, DATASET_CHILDREN)
        if self.collate_fn not in (default_collate, default_convert):
            variables.add_attributes("collate_fn", self.collate_fn, ())
        return variables

    def collate_stream(self, samples: Iterator[Any]) -> Iterator[Any]:
        """Return the batches of an IterableDataset's `samples`."""
        items = samples if self.batch_size is None else iterate_batches(samples, self.batch_size, self.drop_last)
        return map(_reject_stop_iteration(self.collate_fn), items)


class DatasetEpoch:
    """One epoch of a dataset, in the process that fetches from it."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._position = IterablePosition(fetcher.dataset) if isinstance(fetcher.dataset, IterableDataset) else None

    @functools.cached_property
    def _stateful_objects(self) -> dict[str, Any]:
        objects = iterate_wrapped_objects("dataset", self._fetcher.dataset, DATASET_CHILDREN)
        return {path: value for path, value in objects if is_stateful(value)}

    def create_fetch_function(
        self, state: State | None, may_be_stale: bool, monitor: InitializationMonitor
    ) -> FetchFunction:
        """Return the fetch function, which continues from `state`. It can be called again after it has raised."""
        dataset, collate_fn = self._fetcher.dataset, self._fetcher.collate_fn
        if self._position is None:
            self.load_finished_state(state)
            get_samples = fetch_samples if self._fetcher.has_batch_sampler else operator.getitem
            fetch = _reject_stop_iteration(lambda task: collate_fn(get_samples(dataset, task)))
            return self._monitor_fetches(fetch, monitor) if monitor.pending_objects else fetch
        variables, group_fn = self._fetcher.find_variables(), self._fetcher.collate_stream
        batches = ResumableIterator(self._position, group_fn, variables, monitor, may_be_stale=may_be_stale)
        if state is None:
            batches.open()
        else:
            self._reject_wrapped_state(state)
            batches.resume(state)
        return lambda task: next(batches, EXHAUSTED)

    def _monitor_fetches(self, fetch: FetchFunction, monitor: InitializationMonitor) -> FetchFunction:
        """Return a function that fetches a task again, from the same state, if it ran a lazy initialization."""
        variables = self._fetcher.find_variables()

        def fetch_monitored(task: Any) -> Any:
            if not monitor.pending_objects:
                return fetch(task)
            values, state = variables.capture(), self.capture()
            monitor.begin_step()
            try:
                batch = fetch(task)
            except Exception:
                if not monitor.end_step():
                    raise
            else:
                if not monitor.end_step():
                    return batch
            variables.restore(values)
            self.load_finished_state(state)
            return fetch(task)

        return fetch_monitored

    def load_finished_state(self, state: State | None) -> None:
        """Give the dataset the state that an earlier epoch ended with."""
        if state is None:
            return
        if self._position is not None:
            self._reject_wrapped_state(state)
            load_finished_state(self._fetcher.dataset, state, self._fetcher.find_variables())
            return
        if (paths := list(self._stateful_objects)) != list(state["source"]):
            raise ValueError(
                f"DataLoader: state_dict must have the states of {paths}, but got those of {list(state['source'])}"
            )
        for path, value in self._stateful_objects.items():
            value.load_state_dict(decode_value(state["source"][path]))

    def _reject_wrapped_state(self, state: State) -> None:
        """Raise if the IterableDataset wraps objects whose `state_dict` is not part of the loader's state."""
        dataset = self._fetcher.dataset
        if state["iterator"] is None and not is_stateful(dataset) and self._stateful_objects:
            raise RuntimeError(
                f"DataLoader: cannot resume, because {type(dataset).__name__} does not save the states of "
                f"{list(self._stateful_objects)}; define state_dict and load_state_dict in it or in a subclass"
            )

    def has_state(self) -> bool:
        return self._position is not None or bool(self._stateful_objects)

    def has_user_state(self) -> bool:
        """Return whether `capture` calls a `state_dict` of the dataset or of its iterator."""
        if self._position is None:
            return bool(self._stateful_objects)
        return self._position.is_source_stateful or self._position.stateful_iterator is not None

    def capture(self) -> State:
        if self._position is not None:
            return self._position.capture()
        return {"source": {path: encode_value(value.state_dict()) for path, value in self._stateful_objects.items()}}


def _reject_stop_iteration(fetch: FetchFunction) -> FetchFunction:
    """Convert a StopIteration from user code to an error, because it would silently end the epoch."""

    def fetch_checked(task: Any) -> Any:
        try:
            return fetch(task)
        except StopIteration as error:
            raise RuntimeError("DataLoader: the dataset or collate_fn raised StopIteration") from error

    return fetch_checked
