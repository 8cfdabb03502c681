"""Run the examples in the docstrings of the public names."""

import doctest
import importlib
import re

import numpy as np
import pytest

import ctensor
from ctensor._runtime.lazy_loading import load_operators
from tests.support.processes import ROOT

MODULE_NAMES = re.findall(r"^ +(ctensor[a-z_.]*)$", (ROOT / "docs" / "reference.md").read_text(), re.MULTILINE)


def iterate_public_objects():
    """Yield the name and the value of each public function and class, and of each attribute of those classes."""
    load_operators()
    for module_name in MODULE_NAMES:
        module = importlib.import_module(module_name)
        for name in getattr(module, "__all__", list(vars(module))):
            value = getattr(module, name)
            if not name.startswith("_") and callable(value) and value.__module__.startswith("ctensor"):
                yield f"{module_name}.{name}", value
                attributes = vars(value) if isinstance(value, type) else {}
                yield from ((f"{module_name}.{name}.{key}", attribute) for key, attribute in attributes.items())


def collect_examples():
    """Return the docstrings that contain an example, by name. Aliases and variants share a docstring."""
    names_by_docstring = {}
    for name, value in iterate_public_objects():
        if isinstance(value.__doc__, str) and ">>>" in value.__doc__:
            names_by_docstring.setdefault(value.__doc__, name)
    return {name: docstring for docstring, name in names_by_docstring.items()}


EXAMPLES = collect_examples()


def test_at_least_50_public_names_have_example():
    assert len(EXAMPLES) >= 50


@pytest.mark.parametrize("name", EXAMPLES)
def test_docstring_example_gives_documented_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(EXAMPLES[name], {"ctensor": ctensor, "np": np}, name, None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert results.attempted > 0
    assert results.failed == 0
