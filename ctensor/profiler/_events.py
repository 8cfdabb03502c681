"""The results of a profile: events, their averages, and the Chrome trace. Times are in microseconds."""

import enum
import gzip
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from ctensor._codegen.program import generate_element_function
from ctensor.profiler._table import METRICS, format_table


class DeviceType(enum.Enum):
    """The kind of device on which an event ran."""

    CPU = 0
    CUDA = 1


class Interval(NamedTuple):
    """An event's start and end, from the start of the first event."""

    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class _Metrics:
    """The measurements of an event or of a group. Each `self_` value excludes the nested events."""

    def __init__(self) -> None:
        self.key = ""
        self.count = 0
        self.device_type = DeviceType.CPU
        self.input_shapes: list[Any] = []
        self.stack: list[str] = []
        self.cpu_time_total = self.self_cpu_time_total = 0.0
        self.device_time_total = self.self_device_time_total = 0.0
        self.cpu_memory_usage = self.self_cpu_memory_usage = 0
        self.device_memory_usage = self.self_device_memory_usage = 0

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / max(self.count, 1)

    @property
    def device_time(self) -> float:
        return self.device_time_total / max(self.count, 1)

    def __repr__(self) -> str:
        fields = " ".join(f"{name}={round(getattr(self, name), 3)}" for name in ("count", *METRICS))
        return f"<{type(self).__name__} key={self.key} {fields}>"


class FunctionEvent(_Metrics):
    """One operator call, backward node, `record_function` range or kernel."""

    def __init__(self, span: Any, id: int, thread: int, time_origin: float) -> None:
        super().__init__()
        self.id, self.thread, self.count, self.category = id, thread, 1, span.category
        self.name = f"aten::{span.name.replace('.', '_')}" if span.category == "cpu_op" else span.name
        self.key = "ProfilerStep*" if self.name.startswith("ProfilerStep#") else self.name
        self.is_user_annotation = span.category == "user_annotation"
        self.input_shapes, self.stack = span.input_shapes or [], span.stack or []
        self._program: bytes | None = span.program
        self.cpu_parent: FunctionEvent | None = None
        self.cpu_children: list[FunctionEvent] = []
        self.cpu_memory_usage = self.self_cpu_memory_usage = span.cpu_memory_usage
        self.device_memory_usage = self.self_device_memory_usage = span.device_memory_usage
        if span.stream is None:
            self.device_index, self.device_resource_id = -1, thread
            self.time_range = Interval(span.start_time - time_origin, span.end_time - time_origin)
            self.cpu_time_total = self.self_cpu_time_total = self.time_range.elapsed_us()
        else:
            self.device_type = DeviceType.CUDA
            self.device_index, self.device_resource_id = span.stream.context.device_index, span.stream.address
            self.time_range = Interval(span.device_start_time - time_origin, span.device_end_time - time_origin)
            self.device_time_total = self.self_device_time_total = self.time_range.elapsed_us()

    @property
    def source(self) -> str | None:
        """Return the C++ that a fused kernel evaluates for each element, or None for any other event."""
        return None if self._program is None else generate_element_function(self._program)

    def add_child(self, child: "FunctionEvent") -> None:
        """Nest `child`, whose own children must be complete. A kernel's time is self time of its operator."""
        child.cpu_parent = self
        self.cpu_children.append(child)
        self.device_time_total += child.device_time_total
        self.self_cpu_memory_usage -= child.cpu_memory_usage
        self.self_device_memory_usage -= child.device_memory_usage
        if child.category == "kernel":
            self.self_device_time_total += child.device_time_total
            child.self_cpu_time_total = 0.0
        else:
            self.self_cpu_time_total -= child.cpu_time_total


class FunctionEventAvg(_Metrics):
    """The sums over a group of events."""

    def add(self, other: _Metrics) -> Self:
        for name in ("count", *METRICS):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self


class EventList(list[Any]):
    """A list of events, or of their averages."""

    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(
        self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0, group_by_overload_name: bool = False
    ) -> "EventList":
        """Group the events by name, and optionally by input shapes and by the innermost `group_by_stack_n` frames.

        Operators have no overload names, so `group_by_overload_name` gives the same groups.
        """
        groups: dict[tuple[Any, ...], FunctionEventAvg] = {}
        for event in self:
            input_shapes, stack = event.input_shapes if group_by_input_shapes else [], event.stack[:group_by_stack_n]
            group_key = event.key, event.device_type, str(input_shapes), *stack
            if group_key not in groups:
                group = groups[group_key] = FunctionEventAvg()
                group.key, group.device_type = event.key, event.device_type
                group.input_shapes, group.stack = input_shapes, stack
            groups[group_key].add(event)
        return EventList(groups.values())

    def total_average(self) -> FunctionEventAvg:
        """Return the sums over all events."""
        total = FunctionEventAvg()
        total.key = "Total"
        for event in self:
            total.add(event)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """Format the events as a table, in descending order of the attribute `sort_by`.

        A negative `row_limit` shows every row. `time_unit` is "s", "ms" or "us"; by default it suits each value.
        """
        rows = [event for event in self if not (top_level_events_only and getattr(event, "cpu_parent", None))]
        if sort_by is not None:
            attribute = sort_by.replace("cuda", "device")
            if attribute not in (attributes := (*METRICS, "count", "cpu_time", "device_time")):
                raise AttributeError(f"sort_by must be one of {', '.join(attributes)}, but got {sort_by!r}")
            rows.sort(key=lambda event: getattr(event, attribute), reverse=True)
        gpu_time = sum(event.device_time_total for event in self if event.device_type is DeviceType.CUDA)
        max_widths = {
            "Name": max_name_column_width,
            "Input Shapes": max_shapes_column_width,
            "Source Location": max_src_column_width,
        }
        rows = rows if row_limit < 0 else rows[:row_limit]
        return format_table(rows, self.self_cpu_time_total, gpu_time, max_widths, header, time_unit) if self else ""

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as a Chrome trace, which is compressed if `path` ends with ".gz"."""
        if not all(isinstance(event, FunctionEvent) for event in self):
            raise TypeError("a trace must be exported from events(), but got the result of key_averages()")
        trace = json.dumps({"traceEvents": list(map(_convert_to_trace_event, self)), "displayTimeUnit": "ms"})
        with (gzip.open if os.fspath(path).endswith(".gz") else open)(path, "wt") as file:
            file.write(trace)


def _convert_to_trace_event(event: FunctionEvent) -> dict[str, Any]:
    is_gpu_event = event.device_type is DeviceType.CUDA
    arguments: dict[str, Any] = {"Input Dims": event.input_shapes, "Call stack": event.stack}
    if is_gpu_event and event.cpu_parent is not None:
        arguments["Operator"] = event.cpu_parent.name
    return {
        "ph": "X",
        # Tools read the category "kernel" as a GPU's.
        "cat": event.category if is_gpu_event or event.is_user_annotation else "cpu_op",
        "name": event.name,
        "pid": event.device_index if is_gpu_event else os.getpid(),
        "tid": event.device_resource_id,
        "ts": round(event.time_range.start, 3),
        "dur": round(event.time_range.elapsed_us(), 3),
        "args": {name: value for name, value in arguments.items() if value},
    }


def build_events(spans: Sequence[Any], thread: int, time_origin: float) -> Iterable[FunctionEvent]:
    """Convert one recording's spans to nested events."""
    events = [FunctionEvent(span, index, thread, time_origin) for index, span in enumerate(spans)]
    for span, event in zip(reversed(spans), reversed(events), strict=True):
        event.cpu_children.reverse()
        if span.parent_index >= 0:
            events[span.parent_index].add_child(event)
    return events
