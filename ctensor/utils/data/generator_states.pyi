# Written by tools/make_stubs.py. Do not edit.
import builtins
from collections.abc import Callable
from typing import Any, Self, final

from ctensor._runtime.generator import Generator

OTHER_OBJECT: Any
PROCESS_ID: str

@final
class StateCache:
    def __new__(cls, convert_state: Callable[[], Any]) -> Self: ...
    def get_ctensor_state(self, generator: Generator) -> Any: ...
    def get_python_state(self, generator: Any) -> Any: ...
    def get_numpy_state(self) -> Any: ...

def create_placeholders(namespace: Any) -> dict:
    """Return what a state records of each attribute: a value that may be a flag, PROCESS_ID or OTHER_OBJECT."""

def find_instances(namespaces: dict, classes: tuple, max_length: builtins.int) -> dict:
    """Return the instances of `classes` in the dicts that are the values of `namespaces`, by `(path, name)`.

    Those in a dict, list or tuple of up to `max_length` items have the key `(path, name, key)`."""

def restore_attribute(namespace: Any, name: Any, placeholder: Any) -> builtins.bool:
    """Set an attribute to the value that `placeholder` stands for. Return False if that is unknown."""
