"""Format events as a table with PyTorch's columns."""

from collections.abc import Callable, Sequence
from typing import Any

METRICS = (
    "cpu_time_total", "self_cpu_time_total", "device_time_total", "self_device_time_total", "cpu_memory_usage",
    "self_cpu_memory_usage", "device_memory_usage", "self_device_memory_usage",
)  # fmt: skip
_MICROSECONDS_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1.0}
_BYTES_PER_UNIT = {"GB": 1 << 30, "MB": 1 << 20, "KB": 1 << 10}


def _format_time(microseconds: float, unit: str | None) -> str:
    unit = unit or next((name for name, size in _MICROSECONDS_PER_UNIT.items() if microseconds >= size), "us")
    return f"{microseconds / _MICROSECONDS_PER_UNIT[unit]:.3f}{unit}"


def _format_memory(byte_count: int) -> str:
    units = (f"{byte_count / size:.2f} {name}" for name, size in _BYTES_PER_UNIT.items() if abs(byte_count) >= size)
    return next(units, f"{byte_count} B")


def _truncate_cell(text: str, max_width: int | None, keeps_end: bool) -> str:
    if max_width is None or len(text) <= max_width:
        return text
    length = max(max_width - 3, 1)
    return f"...{text[-length:]}" if keeps_end else f"{text[:length]}..."


def _build_columns(rows: Sequence[Any], cpu_time: float, gpu_time: float, unit: str | None) -> dict[str, list[str]]:
    """Return the cells of each column. Optional columns appear only if they have a value."""
    columns: dict[str, list[str]] = {}

    def add_column(title: str, attribute: str, format_value: Callable[[Any], str]) -> None:
        columns[title] = [format_value(getattr(row, attribute)) for row in rows]

    def format_time(microseconds: float) -> str:
        return _format_time(microseconds, unit)

    def format_cpu_share(microseconds: float) -> str:
        return f"{microseconds / (cpu_time or 1):.2%}"

    add_column("Name", "key", str)
    add_column("Self CPU %", "self_cpu_time_total", format_cpu_share)
    add_column("Self CPU", "self_cpu_time_total", format_time)
    add_column("CPU total %", "cpu_time_total", format_cpu_share)
    add_column("CPU total", "cpu_time_total", format_time)
    add_column("CPU time avg", "cpu_time", format_time)
    if gpu_time:
        add_column("Self CUDA", "self_device_time_total", format_time)
        add_column("Self CUDA %", "self_device_time_total", lambda microseconds: f"{microseconds / gpu_time:.2%}")
        add_column("CUDA total", "device_time_total", format_time)
        add_column("CUDA time avg", "device_time", format_time)
    for device, attribute in (("CPU", "cpu_memory_usage"), ("CUDA", "device_memory_usage")):
        if any(getattr(row, attribute) or getattr(row, f"self_{attribute}") for row in rows):
            add_column(f"{device} Mem", attribute, _format_memory)
            add_column(f"Self {device} Mem", f"self_{attribute}", _format_memory)
    add_column("# of Calls", "count", str)
    if any(row.input_shapes for row in rows):
        add_column("Input Shapes", "input_shapes", str)
    if any(row.stack for row in rows):
        add_column("Source Location", "stack", lambda stack: stack[0] if stack else "")
    return columns


def format_table(
    rows: Sequence[Any],
    cpu_time: float,
    gpu_time: float,
    max_widths: dict[str, int | None],
    header: str | None,
    time_unit: str | None,
) -> str:
    """Return the table of `rows`, whose percentages are relative to `cpu_time` and `gpu_time`."""
    if time_unit is not None and time_unit not in _MICROSECONDS_PER_UNIT:
        raise ValueError(f"time_unit must be None, 's', 'ms' or 'us', but got {time_unit!r}")
    columns = []
    for title, cells in _build_columns(rows, cpu_time, gpu_time, time_unit).items():
        cells = [_truncate_cell(cell, max_widths.get(title), title == "Source Location") for cell in cells]
        width = max(12, *map(len, [title, *cells]))
        rule = "-" * width
        columns.append([cell.rjust(width) for cell in (rule, title, rule, *cells, rule)])
    lines = ["  ".join(cells) for cells in zip(*columns, strict=True)]
    if header is not None:
        lines[:0] = ["=" * len(lines[0]), header]
    lines.append(f"Self CPU time total: {_format_time(cpu_time, time_unit)}")
    if gpu_time:
        lines.append(f"Self CUDA time total: {_format_time(gpu_time, time_unit)}")
    return "\n".join(lines) + "\n"
