"""Controls of the mock driver's devices, launch queue and call log."""

import contextlib
import ctypes
import re
from typing import NamedTuple

from . import _load_driver


class DriverCall(NamedTuple):
    name: str
    holds_gil: bool


@contextlib.contextmanager
def log_calls():
    """Yield a list that has every thread's driver calls when the block ends."""
    driver, calls = _load_driver(), []
    driver.mock_stop_call_log.restype = ctypes.c_char_p
    driver.mock_start_call_log()
    try:
        yield calls
    finally:
        for name, holds_gil in map(str.split, driver.mock_stop_call_log().decode().splitlines()):
            calls.append(DriverCall(re.sub(r"_v\d$", "", name), holds_gil == "1"))


def get_operation_count():
    """Return the number of kernels, library calls, fills, device copies and replays so far, also in the idle mode."""
    driver = _load_driver()
    driver.mock_get_operation_count.restype = ctypes.c_size_t
    return driver.mock_get_operation_count()


def set_capability(device, major, minor):
    """Set a device's compute capability, initially 9.0. Call this before ctensor's first use of CUDA."""
    _load_driver().mock_set_capability(device, major, minor)


def set_queue_full(is_full):
    """Make launches, copies and fills block, as they do in a full queue. After 10 seconds the process aborts."""
    _load_driver().mock_set_queue_full(bool(is_full))


def count_blocked_calls():
    """Return the number of calls that are waiting for `set_queue_full(False)`."""
    return _load_driver().mock_count_blocked_calls()


def set_pinned_memory_inherited(is_inherited):
    """Select whether a forked child has later pinned allocations mapped. Initially it does not."""
    _load_driver().mock_set_pinned_memory_inherited(bool(is_inherited))


def count_graphs():
    """Return the number of graphs and executable graphs that have not been destroyed."""
    return _load_driver().mock_count_graphs()
