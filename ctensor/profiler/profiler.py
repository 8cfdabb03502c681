"""`profile`, its schedule, and `record_function`."""

import contextlib
import enum
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from ctensor import cuda
from ctensor.profiler._events import DeviceType, EventList, build_events
from ctensor.profiler._recorder import Recorder, get_recorder


class ProfilerActivity(enum.Enum):
    """The devices whose events a profile records."""

    CPU = 0
    CUDA = 2


class ProfilerAction(enum.Enum):
    """The action that a schedule selects for one step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


_RECORDING_ACTIONS = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    """Return the activities that this machine can record."""
    return set(ProfilerActivity) if cuda.is_available() else {ProfilerActivity.CPU}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """Return a schedule that skips `skip_first` steps, then runs `repeat` cycles, or unlimited cycles if that is 0.

    A cycle ignores `wait + warmup` steps and records `active` steps. A nonzero `skip_first_wait` omits the first wait.
    """
    counts = {"wait": wait, "warmup": warmup, "active": active, "repeat": repeat, "skip_first": skip_first}
    for name, value in counts.items():
        if value < (minimum := int(name == "active")):
            raise AssertionError(f"{name} must be at least {minimum}, but got {value}")

    def get_action(step: int) -> ProfilerAction:
        cycle, offset = divmod(step - skip_first + (wait if skip_first_wait else 0), wait + warmup + active)
        if step < skip_first or 0 < repeat <= cycle or offset < wait:
            return ProfilerAction.NONE
        if offset < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if offset < wait + warmup + active - 1 else ProfilerAction.RECORD_AND_SAVE

    return get_action


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[["profile"], None]:
    """Return an `on_trace_ready` function that writes each cycle's Chrome trace to a new file in `dir_name`."""

    def write_trace(profiler: profile) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        prefix = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        profiler.export_chrome_trace(Path(dir_name, f"{prefix}.{time.time_ns()}.pt.trace.json{'.gz' * use_gzip}"))

    return write_trace


class record_function(contextlib.ContextDecorator):
    """Label a range of code as `name` in the current thread's profile, as a context manager or a decorator."""

    def __init__(self, name: str, args: str | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, but got {type(name).__name__}")
        self.name, self.args = name, args
        self._open_spans: list[Any] = []

    def _recreate_cm(self) -> "record_function":
        """Return a new context for one call, because a decorated function may run in several threads at once."""
        return record_function(self.name, self.args)

    def __enter__(self) -> Self:
        recorder = get_recorder()
        self._open_spans.append(recorder and recorder.begin_range(str(self.name)))
        return self

    def __exit__(self, *exception: object) -> None:
        if (span := self._open_spans.pop()) is not None:
            span.end()


class profile:
    """Record the current thread's operators, backward nodes and kernels, in a `with` block or from `start` to `stop`.

    `activities` defaults to both devices. `schedule` maps the number of `step` calls to an action, and
    `on_trace_ready` receives the profile after each recorded cycle. A cycle replaces the events of the previous one,
    unless `acc_events` is true. `record_shapes`, `profile_memory` and `with_stack` add each event's input shapes,
    change in allocated memory, and Python stack. The other options are not supported.

    Example:
        >>> x = ctensor.ones(4, 4)
        >>> with ctensor.profiler.profile() as profile:
        ...     y = x + x + x
        >>> [(group.key, group.count) for group in profile.key_averages()][0]
        ('aten::add', 2)
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[Any], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: None = None,
        execution_trace_observer: None = None,
        acc_events: bool = False,
    ) -> None:
        unsupported_options = {
            "with_flops": with_flops,
            "with_modules": with_modules,
            "experimental_config": experimental_config,
            "execution_trace_observer": execution_trace_observer,
        }
        for name, value in unsupported_options.items():
            if value:
                raise NotImplementedError(f"{name} must have its default value, but got {value!r}")
        activities = list(ProfilerActivity if activities is None else activities)
        if not all(isinstance(activity, ProfilerActivity) for activity in activities):
            raise TypeError(f"activities must contain only members of ProfilerActivity, but got {activities}")
        if not activities:
            raise AssertionError("activities must have at least one member, but got none")
        self.activities, self.schedule, self.on_trace_ready = set(activities), schedule, on_trace_ready
        self.record_shapes, self.profile_memory, self.with_stack = record_shapes, profile_memory, with_stack
        self.acc_events = acc_events
        self.step_num = 0
        self.current_action = self._get_scheduled_action()
        self._is_started = False
        self._recorder: Recorder | None = None
        self._step_span: Any = None
        self._recordings: list[tuple[list[Any], int]] = []  # the spans and the thread of each finished cycle
        self._events: EventList | None = None

    def _get_scheduled_action(self) -> ProfilerAction:
        action = ProfilerAction.RECORD if self.schedule is None else self.schedule(self.step_num)
        if not isinstance(action, ProfilerAction):
            raise TypeError(f"schedule must return a ProfilerAction, but got {action!r}")
        return action

    def _begin_step(self) -> None:
        if self.current_action not in _RECORDING_ACTIONS:
            return
        if self._recorder is None:
            times_gpu = ProfilerActivity.CUDA in self.activities
            recorder = Recorder(self.record_shapes, self.profile_memory, self.with_stack, times_gpu)
            recorder.start()
            self._recorder, self._thread = recorder, threading.get_native_id()
        if self.schedule is not None:
            self._step_span = self._recorder.begin_range(f"ProfilerStep#{self.step_num}")

    def _finish_cycle(self) -> None:
        recorder, self._recorder, self._step_span = self._recorder, None, None
        if recorder is None:
            return
        recorder.stop()
        self._recordings = [*(self._recordings if self.acc_events else ()), (recorder.spans, self._thread)]
        self._events = None
        if self.on_trace_ready is not None:
            self.on_trace_ready(self)

    def start(self) -> None:
        """Start the profile in the current thread."""
        if self._is_started:
            raise RuntimeError("the profile must be stopped before start(), but it is running")
        self._begin_step()
        self._is_started = True

    def stop(self) -> None:
        """Stop the profile. This waits for the recorded GPU kernels."""
        self._is_started = False
        self._finish_cycle()

    def step(self) -> None:
        """Advance the schedule by one step."""
        if self._step_span is not None:
            self._step_span.end()
        self.step_num += 1
        previous_action, self.current_action = self.current_action, self._get_scheduled_action()
        if previous_action is ProfilerAction.RECORD_AND_SAVE or self.current_action not in _RECORDING_ACTIONS:
            self._finish_cycle()
        if self._is_started:
            self._begin_step()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def events(self) -> EventList:
        """Return the events of the last finished cycle, in the order in which they began."""
        if not self._recordings:
            raise AssertionError("the profile must have finished recording, but no cycle has ended")
        if self._events is None:
            time_origin = next((spans[0].start_time for spans, _ in self._recordings if spans), 0.0)
            self._events = EventList(
                event
                for spans, thread in self._recordings
                for event in build_events(spans, thread, time_origin)
                if ProfilerActivity.CPU in self.activities or event.device_type is DeviceType.CUDA
            )
        return self._events

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0, group_by_overload_name: bool = False
    ) -> EventList:
        """Group the events by name, and optionally by input shapes and by the innermost `group_by_stack_n` frames."""
        return self.events().key_averages(group_by_input_shape, group_by_stack_n, group_by_overload_name)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as a Chrome trace, which is compressed if `path` ends with ".gz"."""
        self.events().export_chrome_trace(path)
