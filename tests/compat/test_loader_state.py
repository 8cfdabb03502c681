"""A PyTorch program's libraries do not detect `DataLoader.state_dict`, which the program itself can still call."""

import pytest

from tests.support.processes import get_python_output

PROGRAM = """
import ctensor; ctensor.install_as_torch()
import multiprocessing, typing
from torch.utils.data import DataLoader, IterableDataset

@typing.runtime_checkable
class Stateful(typing.Protocol):
    def state_dict(self): ...
    def load_state_dict(self, state): ...

class Subclass(DataLoader):
    broken = property(lambda self: self.missing)

def get_error(function):
    try:
        function()
    except (AttributeError, RuntimeError) as error:
        return str(error)

for loader in (DataLoader([1]), Subclass([1])):
    for _ in range(100):  # the interpreter specializes instructions that run often
        assert loader.state_dict() and not isinstance(loader, Stateful)
        assert not hasattr(loader, "state_dict") and getattr(loader, "load_state_dict", None) is None
assert "'missing'" in get_error(lambda: loader.broken)

call_count = multiprocessing.get_context("fork").Value("i", 0)

class Counter:
    count = 0
    def __next__(self):
        if self.count == 4:
            raise StopIteration
        self.count += 1
        return self.count
    def state_dict(self):
        call_count.value += 1
        return {"count": self.count}
    def load_state_dict(self, state):
        self.count = state["count"]

class Samples(Counter):
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return next(self)

class Stream(Counter, IterableDataset):
    def __iter__(self):
        return self

class IteratorStream(IterableDataset):
    def __iter__(self):
        return Counter()

for dataset in (Samples(), Stream(), IteratorStream()):
    loader, call_count.value = DataLoader(dataset, None, num_workers=1, multiprocessing_context="fork"), 0
    assert list(loader) == [1, 2, 3, 4] and call_count.value == 0
    next(iter(loader))
    assert "once before iterating" in get_error(lambda: loader.state_dict())
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    print(*loader)
"""


def test_loader_state_is_used_only_on_request():
    assert get_python_output(PROGRAM).split() == ["2", "3", "4"] * 3


@pytest.mark.parametrize("import_index", [0, 1])
def test_loader_state_is_hidden_in_either_import_order(import_index):
    statements = ["ctensor.install_as_torch(); import torch"]
    statements.insert(import_index, "import ctensor.utils.data")
    check = "print(hasattr(torch.utils.data.DataLoader([0]), 'state_dict'))"
    assert get_python_output("; ".join(["import ctensor", *statements, check])).strip() == "False"
