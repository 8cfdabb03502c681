"""Detect that a resumed dataset or sampler has run a lazy initialization which the saved one had already run.

Such code, guarded by a flag or by the process id, seeds a generator again after it was restored. The flag cannot be
restored instead, because it may also guard other work, such as opening a file. So the step is undone and repeated.
"""

from typing import Any, NamedTuple

from ctensor.utils.data.generator_states import PROCESS_ID, create_placeholders, restore_attribute
from ctensor.utils.data.variables import PendingObject, create_generator_variable, find_generators


class _Snapshot(NamedTuple):
    placeholders: dict[str, Any]
    generators: dict[tuple[Any, ...], Any]
    generator_states: list[Any]


def _take_snapshot(pending: PendingObject) -> _Snapshot:
    namespace = pending.namespaces[pending.path]
    generators = find_generators({pending.path: namespace})
    states = [variable.get_value() for variable in map(create_generator_variable, generators.values()) if variable]
    return _Snapshot(create_placeholders(namespace), generators, states)


class _Change(NamedTuple):
    """What one step did to a pending object."""

    pending: PendingObject
    flags: dict[str, Any]  # the attributes that it set to their saved values
    replaces_generator: bool

    def is_initialization(self) -> bool:
        return bool(self.flags) or (self.replaces_generator and self.pending.has_new_generator)


class InitializationMonitor:
    """Watch each of `pending_objects` until a step, which fetches one batch or task, first changes it."""

    def __init__(self, pending_objects: list[PendingObject], prefixes: str | tuple[str, ...] = "") -> None:
        self.pending_objects = [pending for pending in pending_objects if pending.path.startswith(prefixes)]
        self._snapshots: list[_Snapshot] = []
        self._placeholders: dict[str, dict[str, Any]] = {}  # of every object before the step, by path
        self._namespaces: dict[str, dict[str, Any]] = {}

    def begin_step(self) -> None:
        roots = {id(pending.namespaces): pending.namespaces for pending in self.pending_objects}
        self._namespaces = {path: namespace for root in roots.values() for path, namespace in root.items()}
        self._placeholders = {path: create_placeholders(namespace) for path, namespace in self._namespaces.items()}
        self._snapshots = list(map(_take_snapshot, self.pending_objects))

    def _collect_changes(self) -> list[_Change]:
        changes, unchanged_objects = [], []
        for pending, before in zip(self.pending_objects, self._snapshots, strict=True):
            if (after := _take_snapshot(pending)) == before:
                unchanged_objects.append(pending)
                continue
            flags = (after.placeholders.items() - before.placeholders.items()) & pending.saved_placeholders.items()
            is_replaced = any(after.generators.get(key) is not value for key, value in before.generators.items())
            changes.append(_Change(pending, dict(flags), is_replaced))
        self.pending_objects = unchanged_objects
        return changes

    def end_step(self, keeps_watching: bool = False) -> bool:
        """Return whether the step ran an initialization. The caller then restores the variables and repeats it.

        With `keeps_watching`, any other change leaves its object pending.
        """
        changes = self._collect_changes()
        if not any(change.is_initialization() for change in changes):
            self.pending_objects += [change.pending for change in changes if keeps_watching]
            return False
        # The step may also have run an initialization that the saved run had not, which must then run again.
        saved_placeholders = {change.pending.path: change.pending.saved_placeholders for change in changes}
        for path, before in self._placeholders.items():
            namespace, placeholders = self._namespaces[path], saved_placeholders.get(path, before)
            for name, _ in create_placeholders(namespace).items() - before.items():
                if name in placeholders:
                    restore_attribute(namespace, name, placeholders[name])
                elif name not in before:
                    del namespace[name]
        return True

    def end_unrepeatable_step(self) -> None:
        """Raise if a flag has guarded the replacement of a generator."""
        for change in self._collect_changes():
            for name, value in change.flags.items():
                if change.replaces_generator and (type(value) is bool or value == PROCESS_ID):
                    raise RuntimeError(
                        f"DataLoader: cannot resume, because {change.pending.path} replaces its generator when it sets "
                        f"{name}, after the epoch's first batch; create the generator in __init__ or worker_init_fn"
                    )
