import collections
import fcntl
import gc

import pytest

import ctensor
from tests.cuda import mock_driver, support

OUTCOMES = "passed", "failed", "error", "skipped"
MAX_SUMMARY_ROWS = 12


def pytest_report_header():
    return f"GPU: {ctensor.cuda.get_device_name() if support.HAS_GPU else 'none, using the mock driver'}"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    """End with a table of the outcomes: the files with failures first, and then the largest."""
    yield
    counts = collections.defaultdict(collections.Counter)
    for outcome in OUTCOMES:
        for report in terminalreporter.stats.get(outcome, []):
            counts[report.nodeid.partition("::")[0].rpartition("/")[2]][outcome] += 1
    rows = sorted(counts.items(), key=lambda row: (-row[1]["failed"] - row[1]["error"], -row[1].total()))
    if other_rows := rows[MAX_SUMMARY_ROWS:]:
        other_counts = sum((row_counts for _, row_counts in other_rows), collections.Counter())
        rows[MAX_SUMMARY_ROWS:] = [(f"{len(other_rows)} other files", other_counts)]
    terminalreporter.section(pytest_report_header())
    terminalreporter.line(" " * 30 + "".join(f"{outcome:>9}" for outcome in OUTCOMES))
    for name, row_counts in rows:
        terminalreporter.line(f"{name:30}" + "".join(f"{row_counts[outcome]:9}" for outcome in OUTCOMES))


@pytest.fixture(autouse=support.HAS_GPU)
def lock_gpu(request):
    """Keep the tests of parallel processes off the GPU while one that is marked `exclusive_gpu` runs."""
    is_exclusive = request.node.get_closest_marker("exclusive_gpu")
    with open(__file__) as file:
        fcntl.flock(file, fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH)
        yield
        if is_exclusive:
            gc.collect()
            ctensor.cuda.empty_cache()
        fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may still hold the descriptor


@pytest.fixture(autouse=True)
def disable_cudnn(monkeypatch):
    """Test the library's own kernels, whether or not cuDNN is installed. test_cudnn.py enables it."""
    monkeypatch.setattr(ctensor.backends.cudnn, "enabled", False)


@pytest.fixture(autouse=True)
def synchronize_after_test():
    """Attribute a fault in asynchronous work to the test that enqueued it."""
    yield
    for device_index in range(min(ctensor.cuda.device_count(), 2)):
        ctensor.cuda.synchronize(device_index)
    assert ctensor.cuda.current_stream() == ctensor.cuda.default_stream(0)


@pytest.fixture(params=["hardware order"] if support.HAS_GPU else ["oldest first", "newest first"])
def stream_order(request):
    """Run a test with both execution orders of unsynchronized streams."""
    if request.param == "newest first":
        mock_driver.set_newest_first(True)
        request.addfinalizer(lambda: mock_driver.set_newest_first(False))


@pytest.fixture
def empty_cuda_cache():
    gc.collect()
    ctensor.cuda.empty_cache()
