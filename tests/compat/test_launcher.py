"""`python -m ctensor run` behaves as `python` does."""

import signal
import subprocess
import sys

import pytest

from tests.support.processes import TIMEOUT_SECONDS, get_output, make_environment

INTROSPECTION = """
import atexit, pickle, sys
class Record: pass
print(sys.argv, repr(sys.path[0]), __name__, globals().get("__file__"), __spec__ and __spec__.name, sys.stdin.read())
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Record())))))
def fail(): raise ValueError("bad value")
fail()
"""
WORKERS = """
import os
os.environ["OMP_NUM_THREADS"] = "1"
import torch, torch.multiprocessing as mp

class Squares(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, index): return torch.tensor(index + 2) ** 2

def store_sum(rank, total, dataset):
    total += sum(dataset[index] for index in range(2)) * torch.__version__.endswith("+ctensor")

if __name__ == "__main__":
    total = torch.zeros(()).share_memory_()
    for method in ("fork", "spawn", "forkserver"):
        mp.start_processes(store_sum, (total, Squares()), start_method=method)
    loader = torch.utils.data.DataLoader(Squares(), 2, num_workers=1, multiprocessing_context="forkserver")
    print(total.item(), list(loader), torch.get_num_threads())
"""
LAUNCHER = ("-m", "ctensor", "run")


def run_in_directory(directory, *arguments, input=""):
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT_SECONDS}
    environment = make_environment(OMP_NUM_THREADS=None)
    return subprocess.run([sys.executable, *arguments], cwd=directory, env=environment, input=input, **options)


QUOTES_COMMAND = pytest.mark.xfail(sys.version_info >= (3, 13), reason="Python's traceback quotes the lines of -c")


@pytest.mark.parametrize(
    "target",
    [["app/__main__.py"], ["app"], ["-m", "app"], pytest.param(["-c", INTROSPECTION], marks=QUOTES_COMMAND), ["-"]],
)
def test_run_gives_the_output_traceback_and_status_of_python(target, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(INTROSPECTION)
    text = INTROSPECTION if target == ["-"] else "a line"
    expected, actual = (run_in_directory(tmp_path, *prefix, *target, "-x", input=text) for prefix in ((), LAUNCHER))
    assert "ValueError: bad value" in expected.stderr and "__main__.Record" in expected.stdout
    assert (actual.stdout, actual.stderr, actual.returncode) == (expected.stdout, expected.stderr, 1)


def test_run_ends_by_the_signal_after_an_interrupt(tmp_path):
    # A process that inherits SIG_IGN, such as a background job, has no SIGINT handler until it installs one.
    program = "from signal import *; signal(SIGINT, default_int_handler); raise_signal(SIGINT)"
    result = run_in_directory(tmp_path, *LAUNCHER, "-c", program)
    assert result.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in result.stderr and "launcher" not in result.stderr


def test_run_sends_main_classes_and_shared_tensors_to_workers_of_each_start_method(tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS)
    assert get_output(run_in_directory(tmp_path, *LAUNCHER, "workers.py")) == "39.0 [tensor([4, 9])] 1"
