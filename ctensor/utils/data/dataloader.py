"""The DataLoader, which iterates over batches of a dataset in this process or in worker processes."""

import contextlib
import functools
import itertools
import operator
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ctensor import cuda
from ctensor._device import Device
from ctensor._ops.creation.factories import empty
from ctensor._runtime.generator import Generator
from ctensor._typing import DeviceLike
from ctensor.utils.data.collate import clone_views, default_collate, default_convert, pin_batch
from ctensor.utils.data.dataset import IterableDataset
from ctensor.utils.data.fetch import EXHAUSTED, Fetcher
from ctensor.utils.data.file_check import check_mapped_files
from ctensor.utils.data.lazy_initialization import InitializationMonitor
from ctensor.utils.data.positions import State
from ctensor.utils.data.progress import Progress, TaskQueue
from ctensor.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    check_positive,
    convert_to_indices,
    count_batches,
    draw_seed,
)
from ctensor.utils.data.table import Table, has_only_tensors
from ctensor.utils.data.tasks import TaskSource
from ctensor.utils.data.variables import decode_value

if TYPE_CHECKING:
    from ctensor.utils.data.worker_iterator import WorkerIterator

Sample = TypeVar("Sample", covariant=True)

_DEFAULT_PREFETCH_FACTOR = 2
_READ_ONLY_OPTIONS = {"dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"}
_WORKER_START_OPTIONS = {"num_workers", "collate_fn", "worker_init_fn", "multiprocessing_context", "generator"}
_OWN_VARIABLES = ("dataset.", "collate_fn.", "sampler.", "generator")  # prefixes of those that are not global
_PERSISTENT_STATE = ("_worker_iterator", "_has_persistent_seed")
_OPTION_DEFAULTS: dict[str, Any] = {
    "multiprocessing_context": None, "generator": None, "prefetch_factor": None, "persistent_workers": False,
    "pin_memory_device": "", "in_order": True,
}  # fmt: skip


def _check_option(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(f"DataLoader: {message}")


class DataLoader(Generic[Sample]):
    """Iterate over batches of a dataset, in PyTorch's order for a given seed.

    `sampler` yields the indices, by default in order, or with `shuffle` in a random order from `generator`. They are
    grouped by `batch_size`, unless that is None or a `batch_sampler` yields the groups. `drop_last` omits an incomplete
    last batch. `collate_fn` merges a list of samples into a batch, and `pin_memory` copies it to page-locked memory for
    the current device. `pin_memory_device` is ignored, as in PyTorch.

    With `num_workers` > 0, that many processes each call `worker_init_fn(worker_id)`, and prefetch `prefetch_factor`
    batches. `multiprocessing_context` is their start method, by name or as a context, and `timeout` limits the seconds
    to wait for one batch. They last for one epoch, or with `persistent_workers` as long as the loader. `in_order=False`
    yields batches as they arrive. A dataset made only of tensors starts no process, unless there is a custom
    `collate_fn` or a `worker_init_fn`.

    With `device`, the tensors of each batch arrive on that device. For a GPU they are staged in pinned memory, and
    copied on a side stream one batch ahead of the consumer.

    Example:
        >>> dataset = ctensor.utils.data.TensorDataset(ctensor.arange(5))
        >>> [batch.tolist() for (batch,) in ctensor.utils.data.DataLoader(dataset, batch_size=2)]
        [[0, 1], [2, 3], [4]]
    """

    __initialized = False  # has PyTorch's name, because subclasses clear it to replace the batch sampler
    _worker_iterator: "WorkerIterator | None" = None  # the iterator that owns the persistent workers
    _has_persistent_seed = False
    _tracks_dataset_state = True  # whether workers call the dataset's `state_dict` after each batch
    # Subclasses often have attributes of these names, so they are mangled.
    __device: Device | None = None
    __progress: Progress | None = None  # of the latest epoch
    __loaded_state: State | None = None  # until the next epoch starts
    __has_loaded_state = False
    __dataset_monitor = __sampler_monitor = InitializationMonitor([])  # replaced when a state is loaded

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: DeviceLike | None = None,
    ) -> None:
        is_iterable, has_order = isinstance(dataset, IterableDataset), shuffle or sampler is not None
        self.num_workers, self.timeout = num_workers, timeout
        _check_option(
            num_workers or not (prefetch_factor is not None or persistent_workers),
            "num_workers must be positive with prefetch_factor or persistent_workers, but got 0",
        )
        _check_option(
            not (is_iterable and (has_order or batch_sampler is not None)),
            "shuffle, sampler and batch_sampler must be unspecified for an IterableDataset",
        )
        _check_option(not (shuffle and sampler is not None), "sampler is mutually exclusive with shuffle")
        if batch_sampler is not None:
            _check_option(
                batch_size == 1 and not has_order and not drop_last,
                "batch_sampler is mutually exclusive with batch_size, shuffle, sampler and drop_last",
            )
            batch_size = None
        if batch_size is None:
            _check_option(not drop_last, "batch_size=None is mutually exclusive with drop_last")
        else:
            check_positive("DataLoader", "batch_size", batch_size)

        if sampler is None and not is_iterable:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_size is not None and not is_iterable:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.collate_fn: Callable[[Any], Any] = self._get_default_collate_fn() if collate_fn is None else collate_fn
        self.prefetch_factor = _DEFAULT_PREFETCH_FACTOR if num_workers and prefetch_factor is None else prefetch_factor
        self.worker_init_fn, self.multiprocessing_context = worker_init_fn, multiprocessing_context
        self.persistent_workers, self.pin_memory, self.in_order = persistent_workers, pin_memory, in_order
        self.pin_memory_device = pin_memory_device
        if device is not None:
            self.device = self.__device = Device(device)
        self.__initialized = True

    def _get_default_collate_fn(self) -> Callable[[Any], Any]:
        return default_convert if self.batch_size is None and self.batch_sampler is None else default_collate

    def __setattr__(self, name: str, value: Any) -> None:
        """Validate and set an option for the next epoch. Raise ValueError if the change could not take effect."""
        if self.__initialized:
            self._check_assignable(name, value)
        if name in ("num_workers", "timeout"):
            _check_option(value >= 0, f"{name} must be non-negative, but got {value}")
        elif name == "prefetch_factor" and value is not None:
            check_positive("DataLoader", name, value)
        elif name == "multiprocessing_context" and value is not None:
            _check_option(self.num_workers, f"num_workers must be positive with {name}, but got 0")
            value = _resolve_context(value)
        elif name == "collate_fn" and value is None and self.__initialized:
            value = self._get_default_collate_fn()
        if name in _WORKER_START_OPTIONS and value != vars(self).get(name):
            for attribute in _PERSISTENT_STATE:
                vars(self).pop(attribute, None)
        super().__setattr__(name, value)

    def _check_assignable(self, name: str, value: Any) -> None:
        is_subclass = type(self) is not DataLoader  # a subclass may redefine `shuffle` and `generator`
        _check_option(
            name not in _READ_ONLY_OPTIONS
            and (name != "shuffle" or is_subclass)
            and (name != "device" or self.__device is None),
            f"{name} attribute should not be set after {type(self).__name__} is initialized; create a new loader",
        )
        if name == "generator" and not is_subclass and isinstance(self.sampler, RandomSampler):
            _check_option(
                value is self.sampler.generator or value is self.generator,
                "assigning generator would not change the shuffled order; assign sampler.generator first",
            )

    def __getstate__(self) -> dict[str, Any]:
        transient_names = (*_PERSISTENT_STATE, "_DataLoader__progress")
        return {name: value for name, value in vars(self).items() if name not in transient_names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a loader that ctensor or PyTorch pickled, with defaults for options that its version lacked."""
        vars(self).update(_OPTION_DEFAULTS | state)
        if (context := vars(self).pop("_DataLoader__multiprocessing_context", None)) is not None:  # PyTorch's name
            vars(self)["multiprocessing_context"] = context
        self.__initialized = True

    def __len__(self) -> int:
        return self._create_length_function()()

    def _create_length_function(self) -> Callable[[], int]:
        """Return a function that counts the batches. It does not refer to the loader, which may own the iterator."""
        dataset, batch_size, drop_last = self.dataset, self.batch_size, self.drop_last
        if isinstance(dataset, IterableDataset):
            return lambda: count_batches(len(dataset), batch_size or 1, drop_last)  # type: ignore[arg-type]
        sampler: Any = self.sampler if self.batch_sampler is None else self.batch_sampler
        return functools.partial(len, sampler)

    def state_dict(self) -> dict[str, Any]:
        """Return the position of the latest iterator, and the state of the generators that later batches depend on.

        It includes the `state_dict` of a sampler, a dataset or their iterators, if they define one.
        """
        progress = self.__progress or self._create_progress()[0]
        if self.__loaded_state is not None:
            return self.__loaded_state | {"variables": progress.variables.capture()}
        has_persistent_workers = self._worker_iterator is not None and self._worker_iterator.can_start_epoch()
        return progress.capture(has_persistent_workers, self._has_persistent_seed)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next iterator continue from `state_dict`. An empty or between-epochs state starts a new epoch.

        The generators that the loader draws from, including the global ones, are restored at once.
        """
        state = None
        if state_dict != {}:
            progress = self._create_progress()[0]
            progress.check_state(state_dict)
            state = dict(state_dict)
            if not state["is_mid_epoch"]:
                progress.load_finished_state(state)
            pending_objects = progress.variables.restore(state["variables"])
            self.__dataset_monitor = InitializationMonitor(pending_objects, ("dataset", "collate_fn"))
            self.__sampler_monitor = InitializationMonitor(pending_objects, "sampler")
            self.__has_loaded_state = True
        self.__loaded_state, self.__progress, self._worker_iterator = state, None, None
        self._has_persistent_seed = bool(state and state["has_persistent_seed"] and self.persistent_workers)

    def _create_progress(self) -> tuple[Progress, Table | None]:
        """Choose how to run an epoch. Return its progress, and the table that this process gathers from, if any."""
        has_batch_sampler = self.batch_sampler is not None
        fetcher = Fetcher(self.dataset, self.collate_fn, has_batch_sampler, self.batch_size, self.drop_last)
        can_skip_workers = self.worker_init_fn is None and self.collate_fn in (default_collate, default_convert)
        table = fetcher.create_table() if can_skip_workers or not self.num_workers else None
        has_table = table is not None
        uses_workers = self.num_workers and not (can_skip_workers and (has_table or has_only_tensors(self.dataset)))
        is_iterable = isinstance(self.dataset, IterableDataset)
        task_source = None if is_iterable else TaskSource(self.sampler, self.batch_sampler)
        return Progress(fetcher, task_source, self.generator, self.num_workers if uses_workers else 0, has_table), table

    def __iter__(self) -> Iterator[Any]:
        check_mapped_files(self.dataset)
        pin_device_index = self._get_pin_device_index()
        progress, table = self._create_progress()
        if (state := self.__loaded_state) is not None:
            progress.check_state(state)  # options may have been assigned since it was loaded
        position = state if state is not None and state["is_mid_epoch"] else None
        prefetch_values = position and position["prefetch_variables"]
        if position is not None:  # the program's `set_epoch` may have seeded these again since they were loaded
            progress.variables.restore(
                {name: value for name, value in position["variables"].items() if name.startswith(_OWN_VARIABLES)}
            )

        # The saved run has already drawn the random numbers that resuming draws again.
        with contextlib.nullcontext() if position is None else progress.variables.preserve():
            if prefetch_values:
                progress.variables.restore(prefetch_values)
            tasks, base_seed = self._start_tasks(progress, table, position)
            if progress.worker_count:
                iterator = self._start_worker_epoch(progress, tasks, base_seed, position, pin_device_index)
            else:
                iterator = self._start_local_epoch(progress, table, tasks, position, pin_device_index)
            progress.is_started = True
            if self.__device is not None or prefetch_values is not None:
                from ctensor.utils.data.upload import Uploader, UploadIterator

                uploader = None if self.__device is None else Uploader(self.__device)
                iterator = UploadIterator(iterator, uploader, progress.record_prefetch, progress.clear_prefetch)
                if prefetch_values is not None:
                    iterator.prefetch()
        self.__progress = progress
        if state is not None:
            self.__loaded_state = None
        return iterator

    def _start_tasks(
        self, progress: Progress, table: Table | None, position: State | None
    ) -> tuple[Iterator[Any], int | None]:
        """Return the epoch's tasks, and the base seed if a new one is drawn."""

        def create_tasks() -> Iterator[Any]:
            if (source := progress.task_source) is None:
                return itertools.repeat(None)
            progress.sampler_position, state = source.create_position(), position and position["sampler"]
            return source.iterate_tasks(
                progress.sampler_position, state, self.dataset, table, self.__has_loaded_state, self.__sampler_monitor
            )

        if self._worker_iterator is not None and not self._worker_iterator.can_start_epoch():
            self._worker_iterator = None
        has_saved_workers = self.__loaded_state is not None and self.__loaded_state["workers"] is not None
        if progress.worker_count:
            has_seed = self._worker_iterator is not None or has_saved_workers
        else:
            has_seed = self._has_persistent_seed
        # Samplers and the base seed may draw from one generator, so these calls follow PyTorch's. It draws the seed
        # even without workers, and starts the sampler a second time whenever it starts workers.
        tasks = create_tasks()
        if has_seed or position is not None:
            return tasks, None
        base_seed = draw_seed(self.generator)
        return create_tasks() if self.num_workers else tasks, base_seed

    def _get_pin_device_index(self) -> int | None:
        """Return the GPU for which batches are pinned, or None if they are not."""
        if self.__device is not None and self.__device.type == "cuda":
            return cuda.current_device() if self.__device.index is None else self.__device.index
        if not self.pin_memory:
            return None
        if self.pin_memory_device:
            message = (
                f"pin_memory_device is deprecated, so {self.pin_memory_device!r} is ignored for the current device"
            )
            warnings.warn(f"DataLoader: {message}", stacklevel=3)
        if not cuda.is_available():
            warnings.warn("DataLoader: pin_memory=True has no effect, because there is no GPU", stacklevel=3)
            return None
        return cuda.current_device()

    def _create_pin_function(self, device_index: int | None) -> Callable[[Any], Any] | None:
        is_uploaded = self.__device is not None and self.__device.type == "cuda"  # an upload stages its own source
        if device_index is None or is_uploaded:
            return None
        return functools.partial(_call_on_device, device_index, pin_batch)

    def _start_worker_epoch(
        self,
        progress: Progress,
        tasks: Iterator[Any],
        base_seed: int | None,
        position: State | None,
        pin_device_index: int | None,
    ) -> Iterator[Any]:
        from ctensor.utils.data.worker_iterator import EpochOptions, WorkerIterator
        from ctensor.utils.data.worker_state import WorkerProgress

        if (iterator := self._worker_iterator) is None:
            saved: Any = self.__loaded_state and self.__loaded_state["workers"]
            if base_seed is None:
                workers = WorkerProgress(saved["base_seed"], saved["states"])
            else:
                workers = WorkerProgress(base_seed, [None] * self.num_workers)
            iterator = WorkerIterator(
                progress.fetcher, workers, self.multiprocessing_context, self.worker_init_fn, self.persistent_workers
            )
        progress.workers = iterator.progress
        if self.persistent_workers:
            self._worker_iterator = iterator
            progress.wait_for_worker_states = functools.partial(_wait_for_stale_responses, weakref.ref(iterator))
        prefetch_factor, pin_fn = self._get_prefetch_factor(), self._create_pin_function(pin_device_index)
        get_length = self._create_length_function()
        options = EpochOptions(
            prefetch_factor, self.timeout, self.in_order, self._tracks_dataset_state, pin_fn, get_length
        )
        iterator.start_epoch(tasks, options, None if position is None else position["workers"]["tasks"])
        return iterator

    def _get_prefetch_factor(self) -> int:
        return self.prefetch_factor or _DEFAULT_PREFETCH_FACTOR

    def _start_local_epoch(
        self,
        progress: Progress,
        table: Table | None,
        tasks: Iterator[Any],
        position: State | None,
        pin_device_index: int | None,
    ) -> Iterator[Any]:
        """Fetch in this process. No generator is involved, so the epoch continues after an error."""
        self._has_persistent_seed = bool(self.persistent_workers and self.num_workers)
        for task in map(decode_value, position["queued_tasks"] if position else ()):
            indices = None if table is None else convert_to_indices(task)
            progress.queued_tasks.append(task if indices is None else indices)
        if self.num_workers or progress.queued_tasks:
            task_count = 0 if position else self.num_workers * self._get_prefetch_factor()
            tasks = TaskQueue(tasks, progress.queued_tasks, task_count, table is not None)
        fetch = progress.dataset_epoch.create_fetch_function(
            position and position["dataset"], self.__has_loaded_state, self.__dataset_monitor
        )
        if table is not None:
            allocate = None
            if pin_device_index is not None:
                allocate = functools.partial(_call_on_device, pin_device_index, _allocate_pinned)
            fetch = table.create_gather_function(fetch, allocate)
        batches: Iterator[Any] = map(fetch, tasks)
        if progress.task_source is None:
            batches = itertools.takewhile(functools.partial(operator.is_not, EXHAUSTED), batches)
        if self.num_workers and self.collate_fn is default_convert:
            batches = map(clone_views, batches)  # a worker would have returned copies
        if (pin_fn := self._create_pin_function(pin_device_index)) is not None:
            batches = map(pin_fn, batches)
        iterator = _LocalIterator(batches, progress.end_flag.create_iterator())
        iterator.get_length = self._create_length_function()
        return iterator


def _resolve_context(context: Any) -> Any:
    import multiprocessing

    if isinstance(context, str):
        start_methods = multiprocessing.get_all_start_methods()
        _check_option(
            context in start_methods, f"multiprocessing_context must be one of {start_methods}, but got {context!r}"
        )
        return multiprocessing.get_context(context)
    if not isinstance(context, multiprocessing.context.BaseContext):
        raise TypeError(
            f"DataLoader: multiprocessing_context must be a start method or a context object, but got {context!r}"
        )
    return context


def _call_on_device(device_index: int, function: Callable[..., Any], *args: Any) -> Any:
    with cuda.device(device_index):  # another thread would otherwise initialize GPU 0 to pin with
        return function(*args)


def _allocate_pinned(shape: tuple[int, ...], dtype: Any) -> Any:
    return empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def _wait_for_stale_responses(iterator_ref: "weakref.ref[WorkerIterator]") -> None:
    if (iterator := iterator_ref()) is not None:
        iterator.wait_for_stale_responses()


class _LocalIterator(itertools.chain[Any]):
    """An iterator with a length, as progress bars and `len(iter(loader))` expect, and no Python call per batch."""

    get_length: Callable[[], int]

    def __len__(self) -> int:
        return self.get_length()
