"""The state of the workers as of the last batch that was consumed from each.

Workers run ahead of the consumer, so each response carries the entries of the worker's state that have changed.
"""

import collections
import pickle
import traceback
from typing import Any, TypeAlias

from ctensor.utils.data.fetch import DatasetEpoch
from ctensor.utils.data.positions import END, State
from ctensor.utils.data.variables import Variables, encode_value, get_global_variables

Changes: TypeAlias = dict[tuple[str, str], bytes]  # pickled values, by section and name
_ERROR_KEY = ("error", "traceback")
_USER_FIELDS = ("source", "iterator")  # their values may not support `==`
_UNTRACKED_MESSAGE = (
    "When `torch` is ctensor, workers call the dataset's state_dict only in epochs that start after the loader's first "
    "state_dict or load_state_dict. Call loader.state_dict() once before iterating."
)


class StateReporter:
    """The worker's side. Create it right after seeding: states that follow from the base seed are not reported."""

    def __init__(self) -> None:
        self._reported_variables = get_global_variables().capture()
        self._reported_fields: State = {}
        self._has_error = False

    def start_epoch(self, variables: Variables, dataset_epoch: DatasetEpoch, tracks_dataset_state: bool) -> None:
        self._variables, self._dataset_epoch = variables, dataset_epoch
        self._tracks_dataset_state = tracks_dataset_state

    def collect_changes(self) -> Changes:
        """Return the changes since the last call. An error is among them, because it concerns only `state_dict`."""
        if not self._tracks_dataset_state and self._dataset_epoch.has_user_state():
            self._has_error = True
            return {_ERROR_KEY: pickle.dumps(_UNTRACKED_MESSAGE)}
        changes: Changes = {_ERROR_KEY: pickle.dumps(None)} if self._has_error else {}
        self._has_error = False
        try:
            _add_changes(changes, "variables", self._variables.capture(), self._reported_variables)
            if self._dataset_epoch.has_state() or not self._reported_fields:
                _add_changes(changes, "dataset", self._dataset_epoch.capture(), self._reported_fields)
        except Exception:
            changes[_ERROR_KEY], self._has_error = pickle.dumps(traceback.format_exc()), True
        return changes


def _add_changes(changes: Changes, section: str, values: State, reported_values: State) -> None:
    for name, value in values.items():
        reported_value = reported_values.get(name, END)
        if value is not reported_value and (name in _USER_FIELDS or value != reported_value):
            changes[section, name] = pickle.dumps(value)
        reported_values[name] = value


class WorkerState:
    """The main process's copy of one worker's state."""

    def __init__(self, state: State | None) -> None:
        self.changes: Changes = {}  # unpickled only when the state is needed
        self.is_from_earlier_epoch = bool(state and state["is_from_earlier_epoch"])
        self._sections: dict[str, State] = {
            name: dict(state[name]) if state else {} for name in ("variables", "dataset")
        } | {"error": {}}

    def capture(self) -> State:
        for (section, name), payload in self.changes.items():
            self._sections[section][name] = pickle.loads(payload)
        self.changes.clear()
        if error := self._sections["error"].get("traceback"):
            raise RuntimeError(f"DataLoader: cannot get the state of the dataset in a worker.\n{error}")
        state: State = {name: dict(self._sections[name]) for name in ("variables", "dataset")}
        return state | {"is_from_earlier_epoch": self.is_from_earlier_epoch}


class WorkerProgress:
    """The states and the unconsumed tasks of all workers. It outlives the processes."""

    def __init__(self, base_seed: int, states: list[Any]) -> None:
        self.base_seed, self.states = base_seed, list(map(WorkerState, states))
        self.tasks: collections.deque[tuple[int, bytes]] = collections.deque()  # worker id and pickle, oldest first
        self.is_finished = False

    def capture(self) -> State:
        return {
            "base_seed": self.base_seed,
            "states": [state.capture() for state in self.states],
            "tasks": [(worker_id, encode_value(pickle.loads(payload))) for worker_id, payload in self.tasks],
        }
