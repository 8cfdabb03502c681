"""Interrupts, exit, memory exhaustion and long runs. Each test runs in a subprocess, since a failure can crash it."""

import pytest

from tests.support.processes import get_python_output


def test_training_continues_after_keyboard_interrupt():
    source = """
import random, signal, ctensor
signal.signal(signal.SIGALRM, signal.default_int_handler)
ctensor.set_num_threads(3)
random.seed(0)
x, w = ctensor.ones(300, 300), ctensor.ones(300, requires_grad=True)
def run_step():
    w.grad = None
    y = x * w
    y[0] *= 2
    y.sum().backward()
run_step()
initial_bytes = ctensor.cpu.memory_allocated()
for _ in range(200):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
        while True:
            run_step()
    except KeyboardInterrupt:
        assert ctensor.is_grad_enabled() and (w.grad is None or (w.grad == 301).all())
run_step()
print(w.grad.unique().item(), ctensor.cpu.memory_allocated() - initial_bytes)
"""
    assert get_python_output(source) == "301.0 0"


def test_exit_succeeds_with_live_exports_and_running_thread():
    source = """
import atexit, os, sys, threading, time, numpy, ctensor
small, large = ctensor.ones(3), ctensor.ones(1 << 20)
exporters = [memoryview, numpy.asarray, numpy.from_dlpack, ctensor.to_dlpack,
             lambda t: t.__dlpack__(max_version=(1, 0)),
             lambda t: ctensor.from_dlpack(t.__dlpack__()), lambda t: ctensor.from_dlpack(t.numpy().__dlpack__())]
cycle = sys.exports = [export(t) for export in exporters for t in (small, large)]
cycle.append(cycle)
class Finalizer:
    def __del__(self, tensor=ctensor.ones(3), write=os.write):
        write(1, b"%d" % tensor.resize_(1000)[:3].sum().item())
sys.finalizer = Finalizer()
def run_kernels():
    while True: large.sin()
threading.Thread(target=run_kernels, daemon=True).start()
time.sleep(0.02)
"""
    assert get_python_output(source) == "3"


def test_out_of_memory_leaves_state_unchanged():
    source = """
import resource, ctensor
ctensor.set_num_threads(1)
x = ctensor.arange(2.0**21).requires_grad_()
functions = [lambda: x.sort(descending=True)[0][0], lambda: x[x > 5].cumsum(0)[0], lambda: x.detach().unique()[-1],
             lambda: ctensor.autograd.grad((x * x).max(), x)[0][3], lambda: x.detach().to_sparse().coalesce().sum(),
             lambda: x.view(-1, 2).T.double().softmax(0)[0, 0], lambda: x.median(), lambda: x.topk(1 << 20)[0][0]]
expected_values = [function().item() for function in functions]
initial_bytes, failure_count = ctensor.cpu.memory_allocated(), 0
for function, expected in zip(functions, expected_values):
    for headroom_mib in range(2, 1000, 8):
        ctensor.cpu.empty_cache()
        used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (headroom_mib << 20), -1))
        try:
            assert function().item() == expected
            break
        except (RuntimeError, MemoryError) as error:
            assert isinstance(error, MemoryError) or "not enough memory" in str(error)
            failure_count += 1
        finally:
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print(failure_count > len(functions), ctensor.cpu.memory_allocated() - initial_bytes)
"""
    assert get_python_output(source) == "True 0"


@pytest.mark.skip_asan
def test_memory_is_constant_during_long_training_run():
    source = """
import gc, resource, sys, ctensor
from ctensor import nn
gc.disable()
x, y = ctensor.randn(16, 8), ctensor.randint(3, (16,))
model = nn.Sequential(nn.Linear(8, 12), nn.Tanh(), nn.Linear(12, 3))
optimizer = ctensor.optim.Adam(model.parameters())
def train(step_count):
    for _ in range(step_count):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        loss.detach().numpy()
    return sys.getallocatedblocks(), int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
print(*(end - start for start, end in zip(train(2000), train(%d))))
"""
    block_growth, resident_growth = map(int, get_python_output(source % 10_000).split())
    assert block_growth < 100 and resident_growth < 256 << 10
