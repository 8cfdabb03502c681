"""threadpoolctl and joblib limit the thread pool."""

import os

import pytest
import threadpoolctl

import ctensor
from tests.support.processes import get_python_output


@pytest.mark.uninstrumented
@pytest.mark.parametrize(
    "imports",
    [
        "import threadpoolctl, ctensor",
        "import threadpoolctl; threadpoolctl.threadpool_info(); import ctensor",
        "import sys, ctensor; assert 'threadpoolctl' not in sys.modules; import threadpoolctl",
        "import importlib.util, ctensor; importlib.util.find_spec('threadpoolctl'); import threadpoolctl",
    ],
)
def test_threadpool_limits_applies_in_any_import_order(imports):
    source = f"""{imports}
ctensor.set_num_threads(3)
with threadpoolctl.threadpool_limits(2):
    print(ctensor.get_num_threads())
print(ctensor.get_num_threads(), type(threadpoolctl.__spec__.loader).__name__)
"""
    assert get_python_output(source).split() == ["2", "3", "SourceFileLoader"]


def test_threadpool_info_lists_pool_once():
    ctensor.set_num_threads(3)
    (entry,) = [entry for entry in threadpoolctl.threadpool_info() if entry["internal_api"] == "ctensor"]
    assert entry["num_threads"] == 3


@pytest.mark.parametrize(("user_api", "expected_count"), [("openmp", 1), ("blas", 3)])
def test_threadpool_limits_selects_pool_as_openmp(user_api, expected_count):
    ctensor.set_num_threads(3)
    with threadpoolctl.threadpool_limits(1, user_api):
        assert ctensor.get_num_threads() == expected_count
        assert ctensor.ones(1 << 20).sum().item() == 1 << 20
    assert ctensor.get_num_threads() == 3


@pytest.mark.uninstrumented
def test_joblib_workers_follow_inner_thread_limit():
    source = """
import joblib
def get_thread_count():
    import ctensor
    return ctensor.get_num_threads()
for limit in (1, 2):
    with joblib.parallel_config("loky", inner_max_num_threads=limit):
        print(*set(joblib.Parallel(2)(joblib.delayed(get_thread_count)() for _ in range(2))))
"""
    assert get_python_output(source).split() == ["1", str(min(2, len(os.sched_getaffinity(0))))]
