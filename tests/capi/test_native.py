"""Build C++ and Cython against an installed copy of the package, and run each check in a process of its own."""

import ast
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).resolve().parent
ROOT = TEST_DIRECTORY.parents[1]
DOC_PAGE = (ROOT / "docs" / "extending.md").read_text()
# Each file on the page, with the block that builds and runs it. That block's comments are its output.
EXAMPLES = {
    name: (source, script)
    for source, name, script in re.findall(r"```\w+\n((?://|#) (\w+\.\w+)\n.*?)```\s+```sh\n(.*?)```", DOC_PAGE, re.S)
}
STRICT_COMPILER = "g++ -std=c++17 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -pthread"
BUILD_SCRIPTS = {name: script for name, (_, script) in EXAMPLES.items()} | {
    "cases.cpp": f"{STRICT_COMPILER} -shared -fPIC cases.cpp $(python -m ctensor.include) -o cases.so",
    "lifetime.cpp": f"{STRICT_COMPILER} lifetime.cpp $(python -m ctensor.include --embed) -o lifetime",
    "exiting.cpp": f"{STRICT_COMPILER} exiting.cpp $(python -m ctensor.include --embed) -o exiting",
    "pointers.pyx": "CPPFLAGS=$(python -m ctensor.include) cythonize -i -q pointers.pyx",
}
CHECKS = [
    f"{path.stem}.{node.name}"
    for path in sorted(TEST_DIRECTORY.glob("check_*.py"))
    for node in ast.parse(path.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")
]


def run_shell(script, directory, **variables):
    process = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Install what a wheel would contain: the files that setuptools selects, and the compiled modules."""
    directory = tmp_path_factory.mktemp("site")
    run_shell(f"'{sys.executable}' -c 'import setuptools; setuptools.setup()' -q build_py -d '{directory}'", ROOT)
    for module in (ROOT / "ctensor").rglob("*.so"):
        shutil.copy(module, directory / module.relative_to(ROOT))
    return directory


@pytest.fixture(scope="module")
def run_script(site_directory, tmp_path_factory):
    """Return a function that runs a script in a copy of this directory, importing only the installed ctensor."""
    directory = tmp_path_factory.mktemp("native")
    shutil.copytree(TEST_DIRECTORY, directory, dirs_exist_ok=True)
    for name, (source, _) in EXAMPLES.items():
        (directory / name).write_text(source)
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": f"{site_directory}:{ROOT}",  # ROOT supplies the tests package; site_directory shadows its ctensor
        "PYTHONMALLOC": "debug",  # aborts on a use of Python without the GIL, and poisons freed memory
        "PYTHONDONTWRITEBYTECODE": "",
        "CTENSOR_CACHE_DIR": str(ROOT / "build" / "native-kernels"),
        "CFLAGS": "-O0",
    }
    return lambda script: run_shell(script, directory, **variables)


@pytest.fixture(scope="module")
def build_outputs(run_script):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return dict(zip(BUILD_SCRIPTS, pool.map(run_script, BUILD_SCRIPTS.values()), strict=True))


def test_installed_package_contains_public_files(site_directory, run_script):
    assert run_script("python -c 'import ctensor; print(ctensor.get_include())'").strip() == str(
        site_directory / "ctensor" / "include"
    )
    assert (site_directory / "ctensor" / "include" / "ctensor" / "ctensor.hpp").is_file()
    assert [*site_directory.rglob("*.pxd"), *site_directory.rglob("*.pyx")] == [site_directory / "ctensor" / "capi.pxd"]


@pytest.mark.parametrize("name", ["smoothing.cpp", "slope.cpp", "rows.pyx"])
def test_doc_example_prints_documented_output(build_outputs, name):
    expected = re.findall(r"^# (.*)", BUILD_SCRIPTS[name], re.M)
    assert expected
    assert build_outputs[name].splitlines()[-len(expected) :] == expected


def test_doc_libtorch_snippet_is_compiled():
    example = re.search(r"```cpp\n(auto w = .*?)```", DOC_PAGE, re.S)[1]
    assert example in (TEST_DIRECTORY / "cases.cpp").read_text()


def test_tensors_are_safe_outside_interpreter_lifetime(build_outputs, run_script):
    message = "ctensor needs a running Python interpreter"
    assert run_script("./lifetime").splitlines() == [f"{message}, deleted 1", "sum 6", f"{message}, deleted 2"]


def test_exit_stops_busy_threads_with_exception(build_outputs, run_script):
    assert run_script("timeout 100 ./exiting").splitlines() == ["child 0", "at exit 6", "rejected 6"]


@pytest.mark.parametrize(
    "check",
    [pytest.param(check, marks=[pytest.mark.uninstrumented] * check.startswith("check_cuda.")) for check in CHECKS],
)
def test_native_check_passes_in_subprocess(build_outputs, run_script, check):
    run_script(f"python -X faulthandler -c 'import {check.partition('.')[0]}; {check}()'")
