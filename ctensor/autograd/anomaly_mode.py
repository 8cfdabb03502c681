"""Anomaly detection, which traces an error or a NaN in the backward pass to the forward call that caused it."""

import os
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from ctensor._core import Tensor
from ctensor._runtime.autograd_graph import set_forward_stack_hook
from ctensor.autograd.engine import set_anomaly_detector

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ForwardStack(NamedTuple):
    """The Python call stack that created a node."""

    frames: list[tuple[str, int, str]]  # the file name, line number and function name, from the innermost call
    parent: "tuple[str, ForwardStack | None] | None"  # the name and stack of the node whose backward created it

    def format_location(self) -> str:
        """Return the file and line of the innermost call outside this library."""
        outside_frames = (frame for frame in self.frames if not frame[0].startswith(_PACKAGE_DIRECTORY))
        file_name, line_number, _ = next(outside_frames, ("<unknown>", 0, ""))
        return f"{file_name}:{line_number}"

    def format_traceback(self) -> str:
        import traceback  # its import takes milliseconds

        text = "".join(traceback.format_list([(*frame, None) for frame in reversed(self.frames)]))
        if self.parent is not None and (parent_stack := self.parent[1]) is not None:
            text += f"That call was in the backward pass of {self.parent[0]}, whose forward call was:\n"
            text += parent_stack.format_traceback()
        return text


class _RunningNode(threading.local):
    name_and_stack: tuple[str, ForwardStack | None] | None = None


_running_node = _RunningNode()


def capture_forward_stack() -> ForwardStack:
    frames = []
    frame: FrameType | None = sys._getframe().f_back
    while frame is not None:
        if frame.f_code.co_filename != __file__:
            frames.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return ForwardStack(frames, _running_node.name_and_stack)


class _AnomalyDetector:
    """The checks that the engine runs while anomaly detection is on."""

    def run_node(self, node_name: str, stack: ForwardStack | None, run: Callable[[], object]) -> None:
        """Call `run`, and add the forward call's traceback to any error."""
        previous_node, _running_node.name_and_stack = _running_node.name_and_stack, (node_name, stack)
        try:
            run()
        except Exception as error:
            error.add_note(
                f"Error detected in {node_name}. To see its forward call, enable anomaly detection before that call."
                if stack is None
                else f"Error detected in {node_name}. Traceback of its forward call:\n{stack.format_traceback()}"
            )
            raise
        finally:
            _running_node.name_and_stack = previous_node

    def check_grad(self, node_name: str, stack: ForwardStack | None, argument_index: int, grad: Tensor) -> None:
        """Raise an error if `grad`, which a node computed for one of its operator's arguments, contains a NaN."""
        if not _check_nan or grad.is_meta:
            return
        if (grad.detach().coalesce().values() if grad.is_sparse else grad).isnan().any():
            location = "" if stack is None else f" The operator was called at {stack.format_location()}."
            raise RuntimeError(
                f"Function '{node_name}' returned nan values in its {argument_index}th output.{location}"
            )


_enabled, _check_nan = False, True


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    """Turn anomaly detection on or off in all threads. With `check_nan`, a NaN gradient raises an error."""
    global _enabled, _check_nan
    for name, value in (("enabled", enabled), ("check_nan", check_nan)):
        if not isinstance(value, bool):
            raise TypeError(f"{name} must be a bool, but got {type(value).__name__}")
    _enabled, _check_nan = enabled, check_nan
    set_forward_stack_hook(capture_forward_stack if enabled else None)
    set_anomaly_detector(_AnomalyDetector() if enabled else None)


def is_anomaly_enabled() -> bool:
    """Return whether anomaly detection is on."""
    return _enabled


def is_anomaly_check_nan_enabled() -> bool:
    """Return whether anomaly detection, while it is on, raises an error for a NaN gradient."""
    return _check_nan


class set_detect_anomaly:
    """Turn anomaly detection on or off immediately. As a context manager, restore the previous state on exit.

    While it is on, an error in the backward pass shows the forward call of the operator that failed. With `check_nan`,
    an operator whose gradient contains a NaN raises such an error.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._previous_state = _enabled, _check_nan
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(*self._previous_state)


class detect_anomaly:
    """Turn anomaly detection on inside a `with` block. See `set_detect_anomaly`."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan
        self._previous_states: list[tuple[bool, bool]] = []
        warnings.warn("Anomaly Detection has been enabled. It slows every operator that records a node.", stacklevel=2)

    def __enter__(self) -> None:
        state = _enabled, _check_nan
        set_anomaly_enabled(True, self.check_nan)
        self._previous_states.append(state)

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(*self._previous_states.pop())
