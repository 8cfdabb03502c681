"""The modules that the import loads, the stubs, and the examples in the docs."""

import doctest
import re
import runpy

import pytest

from tests.support.processes import ROOT, get_python_output

PACKAGE = ROOT / "ctensor"


def test_import_loads_no_heavy_library():
    code = "import sys, ctensor; print(*{name.partition('.')[0] for name in sys.modules})"
    module_names = get_python_output(code).split()
    assert "numpy" in module_names
    assert not {"torch", "cuda", "ml_dtypes"} & set(module_names)


@pytest.mark.uninstrumented
def test_stubs_are_current():
    expected = runpy.run_path(str(ROOT / "tools" / "make_stubs.py"))["generate_stubs"]()
    actual = {path: path.read_text() for path in PACKAGE.rglob("*.pyi")}
    assert expected == actual, "run `make stubs`"


def test_quickstart_recovers_weights(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    fitted_line, true_line, shares_memory_line = capsys.readouterr().out.splitlines()[-3:]
    weights = [[float(word) for word in re.findall(r"-?\d\.\d*", line)] for line in (fitted_line, true_line)]
    assert len(weights[0]) == 8
    assert weights[0] == pytest.approx(weights[1], abs=0.03)
    assert shares_memory_line.endswith("True")


PAGES = [path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if ">>>" in path.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_documentation_examples_give_documented_output(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text().replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    failure_count, attempt_count = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert attempt_count
    assert not failure_count
