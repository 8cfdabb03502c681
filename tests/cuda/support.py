"""Shared helpers. The tests run on a real GPU if there is one, and on the mock driver otherwise."""

import os
import textwrap

import pytest

import ctensor
from tests.cuda import mock_driver
from tests.support.processes import ROOT, get_python_output, run_python

# Query a subprocess, because the mock driver cannot replace a real driver that has loaded and found no device.
HAS_GPU = get_python_output("import ctensor; print(ctensor.cuda.is_available())") == "True"
IS_EXHAUSTIVE = os.environ.get("CTENSOR_TEST_DTYPES") == "all"

os.environ.setdefault("CTENSOR_CACHE_DIR", str(ROOT / "build" / "kernel-cache"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if not HAS_GPU:
    # The mock driver checks the bounds, the initialization and the lifetime of only those blocks that it allocates.
    os.environ.setdefault("CTENSOR_NO_CUDA_MEMORY_CACHING", "1")
    mock_driver.install()

requires_mock_driver = pytest.mark.skipif(HAS_GPU, reason="needs the mock driver's controls")
requires_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a real GPU")
requires_two_gpus = pytest.mark.skipif(ctensor.cuda.device_count() < 2, reason="needs a second GPU")


def run_script(code, **variables):
    """Run `code` in a subprocess with the same real or mock GPUs as this process."""
    preamble = "" if HAS_GPU else "from tests.cuda import mock_driver; mock_driver.install()\n"
    return run_python("-c", f"{preamble}import ctensor\n{textwrap.dedent(code)}", **variables)


def get_script_output(code, **variables):
    process = run_script(code, **variables)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.strip()


def delay_stream():
    """Delay the current stream, to expose a missing wait. The mock driver defers all work, so it needs no delay."""
    if HAS_GPU:
        large_tensor = ctensor.empty(1 << 27, device="cuda")
        for _ in range(100):
            large_tensor.add_(1)
