"""Run Python in a subprocess that can import ctensor and the tests package."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 600


def make_environment(**variables):
    """Return this process's environment with ROOT first on PYTHONPATH. A variable whose value is None is unset."""
    python_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": python_path} | variables
    return {name: value for name, value in environment.items() if value is not None}


def run_python(*arguments, **variables):
    """Run the interpreter in ROOT with `arguments` and the environment `variables`. Return the completed process."""
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=make_environment(**variables),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


def get_output(process):
    """Assert that the completed `process` succeeded, and return its stripped standard output."""
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()


def get_python_output(source, *arguments, **variables):
    """Assert that the script `source` succeeds, and return its stripped standard output."""
    return get_output(run_python("-c", source, *arguments, **variables))


def wait_until(predicate, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)
