import multiprocessing
import os
import sys
from pathlib import Path

import pytest
import torch

import ctensor
from tests import stored_subclasses

sys.modules["stored_subclasses"] = stored_subclasses  # the pickles in io/fixtures refer to this module name

os.environ.setdefault("CTENSOR_CACHE_DIR", str(Path(__file__).resolve().parents[1] / "build" / "kernel-cache"))

# A process cannot change its CUDA driver, and the tests outside tests/cuda expect no GPU.
collect_ignore = ["cuda"]


def pytest_configure(config):
    # Many tests give local functions to workers, which the default method of Python 3.14 would have to pickle.
    multiprocessing.set_start_method("fork", force=True)
    cuda_directory = Path(__file__).resolve().with_name("cuda")
    is_cuda_values = {Path(arg.partition("::")[0]).resolve().is_relative_to(cuda_directory) for arg in config.args}
    if len(is_cuda_values) > 1:
        raise pytest.UsageError("tests/cuda needs a process of its own: run it separately from the other tests")
    if True not in is_cuda_values:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def device():
    """Return the device of the tests that tests/cuda imports, and runs with a fixture of its own."""
    return "cpu"


@pytest.fixture(autouse=True)
def reset_global_state():
    """Seed both libraries before each test, and restore their global settings after it."""
    thread_count = ctensor.get_num_threads()
    for library in (ctensor, torch):
        library.manual_seed(0)
    yield
    ctensor.set_num_threads(thread_count)
    torch.distributions.Distribution.set_default_validate_args(True)  # torch.compile turns it off
    for library in (ctensor, torch):
        library.set_default_dtype(library.float32)
        library.set_default_device(None)
        library.set_printoptions(profile="default")
