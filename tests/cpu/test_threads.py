"""The thread pool and instruction set selection."""

import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctensor
from ctensor.cpu.resource_limits import get_cpu_limit
from tests.support.layouts import wrap_array
from tests.support.processes import get_python_output, run_python

DEFAULT_THREAD_COUNT = min(get_cpu_limit(), 256)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x.sin(),
        lambda x: x.T.double().pow(x[:, 0]),
        lambda x: x.half() * x[0],
        lambda x: x.T.contiguous(),
        lambda x: x.sum(),
        lambda x: x.sum(0),
        lambda x: x[:, ::3].mean(1),
        lambda x: x.double().var(),
        lambda x: x.std(0),
        lambda x: x.round().argmax(),
        lambda x: x.cumsum(0),
        lambda x: x.double().softmax(1),
        lambda x: x[:150, :300] @ x[:300, :70],
    ],
)
def test_results_are_bitwise_independent_of_thread_count(operation):
    x = wrap_array(np.random.default_rng(0).standard_normal((611, 1003), np.float32))
    results = set()
    for thread_count in (1, 2, 3, 7):
        ctensor.set_num_threads(thread_count)
        results.add(operation(x).numpy().tobytes())
    assert len(results) == 1


def test_set_num_threads_validates_and_clamps_count():
    ctensor.set_num_threads(3)
    for thread_count, error_type in [(0, RuntimeError), (-1, RuntimeError), ("2", TypeError), (2.5, TypeError)]:
        with pytest.raises(error_type):
            ctensor.set_num_threads(thread_count)
    assert ctensor.get_num_threads() == 3
    ctensor.set_num_threads(10**6)
    assert ctensor.get_num_threads() == 256


@pytest.mark.skip_tsan
def test_workers_start_lazily_and_exit_when_pool_shrinks():
    source = """
import os, time, ctensor
def count_workers(): return len(os.listdir("/proc/self/task")) - initial_thread_count
initial_thread_count = len(os.listdir("/proc/self/task"))
ctensor.set_num_threads(4)
ctensor.ones(10).sin()
print(count_workers())
ctensor.ones(1 << 20).sin()
print(count_workers())
ctensor.set_num_threads(1)
while count_workers(): time.sleep(0.01)
"""
    assert get_python_output(source).split() == ["0", "3"]


@pytest.mark.parametrize(
    ("omp_num_threads", "max_thread_count"),
    [("1", 1), ("1,4", 1), ("9999", 256), ("0", DEFAULT_THREAD_COUNT), ("many", DEFAULT_THREAD_COUNT)],
)
def test_default_thread_count_respects_omp_num_threads(omp_num_threads, max_thread_count):
    thread_count = get_python_output(
        "import ctensor; print(ctensor.get_num_threads())", OMP_NUM_THREADS=omp_num_threads
    )
    assert int(thread_count) == min(max_thread_count, len(os.sched_getaffinity(0)))


def test_default_thread_count_respects_affinity():
    set_affinity = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    source = f"{set_affinity}; import ctensor; print(ctensor.get_num_threads())"
    assert get_python_output(source, OMP_NUM_THREADS=None) == "1"


@pytest.mark.skip_tsan
def test_fork_stops_idle_workers():
    """Python 3.12 and later warn if a process has other threads right after a fork."""
    program = """
import os, ctensor

def list_threads():
    return set(os.listdir("/proc/self/task"))

ctensor.set_num_threads(3)
values, other_threads = ctensor.empty(1 << 22), list_threads()
for _ in range(3):
    assert values.fill_(1).sum() == 1 << 22 and len(list_threads() - other_threads) == 2
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    print(len(list_threads() - other_threads))
"""
    assert get_python_output(program).split() == ["0"] * 3


@pytest.mark.skip_tsan
def test_thread_pool_works_after_fork_during_job():
    source = """
import os, signal, threading, ctensor
ctensor.set_num_threads(3)
x, stop_event = ctensor.ones(1 << 20), threading.Event()
def run_background_load():
    while not stop_event.is_set(): x.sin()
threading.Thread(target=run_background_load).start()
statuses = set()
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if (x + x).sum().item() == 1 << 21 and len(os.listdir("/proc/self/task")) == 3 else 1)
    statuses.add(os.waitpid(child, 0)[1])
stop_event.set()
print(statuses)
"""
    assert get_python_output(source) == "{0}"


@pytest.mark.skip_tsan
def test_generator_works_after_fork_during_sampling():
    source = """
import os, signal, threading, time, ctensor
x = ctensor.empty(1 << 22)
def run_background_load():
    while True: x.uniform_()
threading.Thread(target=run_background_load, daemon=True).start()
statuses = set()
for _ in range(4):
    time.sleep(0.01)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        ctensor.rand(3), ctensor.manual_seed(0)
        os._exit(0 if round(ctensor.rand(1).item(), 4) == 0.4963 else 1)
    statuses.add(os.waitpid(child, 0)[1])
print(statuses)
"""
    assert get_python_output(source) == "{0}"


def test_sampling_retains_output_memory_while_waiting_for_generator():
    source = """
import threading, time, ctensor
x, other = ctensor.empty(0), ctensor.empty(1 << 23, 2)[:, 0]
for _ in range(4):
    x.set_(ctensor.empty(1 << 20))
    threads = [threading.Thread(target=operation) for operation in (other.normal_, x.uniform_)]
    for thread in threads:
        thread.start(); time.sleep(0.02)
    x.resize_(1 << 21); ctensor.cpu.empty_cache()
    for thread in threads: thread.join()
print("ok")
"""
    assert get_python_output(source) == "ok"


@pytest.mark.skip_tsan
def test_resize_keeps_the_writes_of_a_running_kernel():
    x = ctensor.full([1 << 21], 3.0, dtype=ctensor.float64)
    first_and_last, resize_storage = x.numpy()[:: len(x) - 1], x.untyped_storage().resize_
    (thread := threading.Thread(target=x.lgamma_)).start()
    while thread.is_alive() and (first_and_last == 3).all():
        time.sleep(0)
    resize_storage(2 * x.nbytes)
    thread.join()
    assert x.lt(1).all()


@pytest.mark.skip_tsan
def test_kernels_are_safe_during_concurrent_storage_changes():
    source = """
import contextlib, itertools, threading, time, ctensor
N = 1 << 19
index, one, x, stop_event = ctensor.arange(N), ctensor.ones(()), ctensor.ones(N), threading.Event()
def resize_tensor(): x.set_(ctensor.ones(N)); time.sleep(0.001); x.resize_(2 * N); x.resize_(N)
def move_to_shared_memory(): x.set_(ctensor.ones(N)); time.sleep(0.001); x.share_memory_()
def replace_data(): x.data = ctensor.ones(1); ctensor.cpu.empty_cache(); x.data = ctensor.ones(N)
def set_smaller_storage(): x.set_(ctensor.ones(1)); ctensor.cpu.empty_cache(); time.sleep(0.001); x.resize_(N)
def resize_storage(): x.set_(ctensor.ones(N)); time.sleep(0.001); x.untyped_storage().resize_(8 * N)
def transpose_in_place(): x.resize_(8, N // 8); time.sleep(0.001); x.t_(); time.sleep(0.001); x.resize_(N)
round_count = 0
def mutate_operand():
    global round_count
    while not stop_event.is_set():
        for mutation in (resize_tensor, move_to_shared_memory, replace_data, set_smaller_storage, resize_storage,
                         transpose_in_place):
            mutation(); ctensor.cpu.empty_cache(); time.sleep(0.001)
        round_count += 1
threading.Thread(target=mutate_operand, daemon=True).start()
for operation in [x.sin, x.var, x.sort, x.neg_, x.nonzero, lambda: x[index], lambda: x.index_put_((index,), one),
                  lambda: ctensor.cat([x, x, x]), lambda: x.cumsum(0), lambda: x[x > 0], lambda: x.dot(x)]:
    end_round = round_count + 2
    while round_count < end_round:
        with contextlib.suppress(IndexError, RuntimeError):
            operation()
stop_event.set()
print("ok")
"""
    assert get_python_output(source) == "ok"


def test_cat_is_safe_when_empty_operand_is_concurrently_resized():
    source = """
import threading, time, ctensor
large, resized, stop_event = ctensor.ones(1 << 22), ctensor.ones(0), threading.Event()
def mutate_operand():
    for _ in range(100):
        resized.set_(ctensor.ones(1 << 24)); time.sleep(0.0005); resized.set_(); time.sleep(0.0005)
    stop_event.set()
threading.Thread(target=mutate_operand, daemon=True).start()
while not stop_event.is_set():
    assert len(ctensor.cat([large, resized])) in (1 << 22, 5 << 22)
print("ok")
"""
    assert get_python_output(source) == "ok"


def test_thread_pool_is_safe_during_concurrent_resizing():
    def compute_sum(task_index):
        ctensor.set_num_threads(1 + task_index % 4)
        return (ctensor.full((300_000 + task_index,), task_index) * 2).sum().item()

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(compute_sum, range(100))) == [
            2 * task_index * (300_000 + task_index) for task_index in range(100)
        ]


@pytest.mark.parametrize("operation", [lambda x: x.sin(), lambda x: x.sum(), lambda x: x.clone(), lambda x: x @ x])
def test_large_operation_releases_gil(operation):
    """With a very large switch interval, the other thread runs only if a kernel releases the GIL."""
    x, start_event, thread_results = ctensor.ones(700, 700), threading.Event(), []
    thread = threading.Thread(target=lambda: thread_results.append(start_event.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        start_event.set()
        for _ in range(5000):
            if not thread_results:
                operation(x)
        assert thread_results
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.parametrize("name", ["baseline", "avx2"])
@pytest.mark.uninstrumented
def test_kernels_pass_on_narrower_instruction_set(name):
    if ctensor.cpu.instruction_set() in ("baseline", name):
        pytest.skip("this instruction set is already in use, or is not supported")
    result = run_python("-m", "pytest", "-qx", "-p", "no:cacheprovider", "-m", "each_instruction_set", CTENSOR_ISA=name)
    assert result.returncode == 0, result.stdout


@pytest.mark.uninstrumented
def test_ctensor_isa_selects_instruction_set():
    source = "import ctensor; print(ctensor.cpu.instruction_set())"
    assert get_python_output(source, CTENSOR_ISA="baseline") == "baseline"
    stderr = run_python("-c", source, CTENSOR_ISA="mmx").stderr
    assert re.search("CTENSOR_ISA must be one of .*, but got 'mmx'", stderr)


def test_import_explains_missing_instruction_set():
    source = "import sys; sys.modules['ctensor.cpu.kernels.pointwise_baseline'] = None; import ctensor"
    stderr = run_python("-c", source, CTENSOR_ISA="baseline").stderr
    assert re.search("ImportError: .* not built for the baseline instruction set. `make build`", stderr)
