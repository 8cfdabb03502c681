"""The profiler's events, averages, schedule and trace. No test depends on how long anything takes."""

import gzip
import json
import os
import threading

import numpy as np
import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from ctensor.profiler import ProfilerActivity, profile, record_function, schedule, tensorboard_trace_handler
from tests.support.processes import get_python_output


def count_calls(profiler):
    return {group.key: group.count for group in profiler.key_averages()}


def list_top_level_names(profiler):
    return [event.name for event in profiler.events() if event.cpu_parent is None]


def test_profile_records_every_call_variant_once():
    x, out = ctensor.ones(3, 3), ctensor.empty(3, 3)
    np.exp(x)  # enables the ufunc's shortcut
    with profile() as profiler:
        x + x, 1 - x, x.add_(x), ctensor.mul(x, 2, out=out), x[0], x[:, 1:], x.sum(axis=0), F.relu(x), np.exp(x)
        x[0] = 1
        ctensor.linalg.vector_norm(x), x.size(0), x.dim()
    expected = "add sub add_ mul __getitem__ __getitem__ sum relu exp __setitem__ linalg_vector_norm"
    assert list_top_level_names(profiler) == [f"aten::{name}" for name in expected.split()]
    assert count_calls(profiler)["aten::relu"] == 1


def test_profile_records_subclass_call_once():
    x = ctensor.ones(3).as_subclass(type("Subclass", (ctensor.Tensor,), {}))
    with profile() as profiler:
        x.exp()
    assert count_calls(profiler)["aten::exp"] == 1


def test_self_times_partition_the_top_level_time():
    x = ctensor.randn(8, 8, requires_grad=True)
    with profile() as profiler, record_function("step"):
        F.linear(x, x).tanh().sum().backward()
    events = profiler.events()
    assert list_top_level_names(profiler) == ["step"]
    assert profiler.key_averages().self_cpu_time_total == pytest.approx(events[0].cpu_time_total)
    for event in events[1:]:
        parent_range = event.cpu_parent.time_range
        assert parent_range.start <= event.time_range.start <= event.time_range.end <= parent_range.end
        assert -1e-3 <= event.self_cpu_time_total <= event.cpu_time_total
    (tanh,) = [event for event in events if event.name == "aten::tanh"]
    assert [child.name for child in tanh.cpu_children] == ["pointwise.pointwise"]
    assert tanh.self_cpu_time_total == tanh.cpu_time_total


def test_profile_records_backward_nodes_and_functions():
    class Double(ctensor.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: x * 2)

    x = ctensor.ones(2, requires_grad=True)
    with profile() as profiler:
        result = Double.apply(x).exp()
        node_name = result.grad_fn.name()
        result.sum().backward()
    counts = count_calls(profiler)
    assert counts["Double"] == counts["DoubleBackward"] == counts[node_name] == counts["AccumulateGrad"] == 1


def test_key_averages_groups_by_shape_and_stack():
    a, b = ctensor.ones(2, 3), ctensor.ones(5)
    with profile(record_shapes=True, with_stack=True) as profiler:
        a * 2, a * 3, b * b, ctensor.cat([b, b])
        a * 4
    by_shape = [(group.key, group.input_shapes, group.count) for group in profiler.key_averages(True)]
    assert ("aten::mul", [[2, 3], []], 3) in by_shape and ("aten::mul", [[5], [5]], 1) in by_shape
    assert ("aten::cat", [[[5], [5]]], 1) in by_shape
    by_line = [group for group in profiler.key_averages(group_by_stack_n=1) if group.key == "aten::mul"]
    assert [group.count for group in by_line] == [3, 1] and by_line[0].stack[0].startswith(__file__)


def test_profile_memory_attributes_allocations():
    with profile(profile_memory=True) as profiler, record_function("outer"):
        result = ctensor.ones(1024)
        ctensor.zeros(2048)
    usage = {event.name: (event.cpu_memory_usage, event.self_cpu_memory_usage) for event in profiler.events()}
    assert usage["aten::ones"][0] == result.nbytes and usage["outer"] == (4096, -8192)
    assert "Self CPU Mem" in profiler.key_averages().table()


def test_table_sorts_limits_and_truncates():
    x = ctensor.ones(2)
    with profile(record_shapes=True) as profiler, record_function("n" * 80):
        x.exp(), x.exp(), x.sin()
    averages = profiler.key_averages(group_by_input_shape=True)
    lines = averages.table(sort_by="count", row_limit=2).splitlines()
    assert [line.split()[0] for line in lines[3:-2]] == ["pointwise.pointwise", "aten::exp"]
    assert lines[1].endswith("Input Shapes") and lines[-1].startswith("Self CPU time total: ")
    assert len({len(line) for line in lines[:-1]}) == 1 and "CUDA" not in lines[1]
    assert "n" * 52 + "... " in averages.table(sort_by="self_cuda_time_total", row_limit=-1)
    assert len(profiler.events().table(top_level_events_only=True).splitlines()) == 6
    with pytest.raises(AttributeError, match="sort_by must be"):
        averages.table(sort_by="time")


@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
def test_schedule_matches_pytorch():
    rng = np.random.default_rng(0)
    for _ in range(100):
        names = ("wait", "warmup", "active", "repeat", "skip_first", "skip_first_wait")
        options = {name: int(rng.integers(name == "active", 4)) for name in names}
        actual, expected = schedule(**options), torch.profiler.schedule(**options)
        assert [actual(step).name for step in range(30)] == [expected(step).name for step in range(30)], options


@pytest.mark.parametrize("acc_events, expected", [(False, [[2, 3], [6, 7], [10]]), (True, [[2, 3], [2, 3, 6, 7]])])
def test_step_records_active_steps_only(acc_events, expected):
    cycles = []

    def collect_steps(profiler):
        cycles.append([event.input_shapes[0][0] for event in profiler.events() if event.name == "aten::exp"])
        assert count_calls(profiler)["ProfilerStep*"] == len(cycles[-1])

    cycle = schedule(wait=1, warmup=1, active=2, repeat=2 if acc_events else 0)
    with profile(schedule=cycle, on_trace_ready=collect_steps, record_shapes=True, acc_events=acc_events) as profiler:
        for step in range(11):
            if step:
                profiler.step()
            ctensor.ones(step).exp()
    assert cycles == expected


def test_chrome_trace_lists_every_event(tmp_path):
    handler = tensorboard_trace_handler(tmp_path / "log", "w", True)
    with profile(record_shapes=True, on_trace_ready=handler) as profiler, record_function('a "quoted"\nname'):
        ctensor.ones(2, 3).exp()
    profiler.export_chrome_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert [entry["name"] for entry in trace["traceEvents"]] == [event.name for event in profiler.events()]
    assert {"Input Dims": [[2, 3]]} in [entry["args"] for entry in trace["traceEvents"]]
    assert all(entry["ph"] == "X" and entry["dur"] >= 0 for entry in trace["traceEvents"])
    (path,) = (tmp_path / "log").glob("w.*.pt.trace.json.gz")
    assert json.loads(gzip.decompress(path.read_bytes())) == trace


def test_record_function_decorates_recursive_function():
    @record_function("countdown")
    def count_down(remaining_depth):
        return remaining_depth and count_down(remaining_depth - 1)

    count_down(5)
    with profile() as profiler:
        count_down(2)
    assert count_calls(profiler) == {"countdown": 3}


def test_spans_end_on_error_and_on_stop():
    profiler = profile()
    with record_function("begins before the profile"):
        profiler.start()
    with pytest.raises(RuntimeError, match=r"^mm\(\)"):
        ctensor.ones(2, 3).mm(ctensor.ones(2, 3))
    with record_function("ends after the profile"):
        profiler.stop()
        ctensor.zeros(1)
    assert list_top_level_names(profiler) == ["aten::ones", "aten::ones", "aten::mm", "ends after the profile"]
    assert all(event.cpu_time_total >= 0 for event in profiler.events())


def test_profile_is_thread_local_and_stops_from_any_thread():
    profiler = profile()
    profiler.start()
    for target in (lambda: ctensor.zeros(1), profiler.stop):
        ctensor.ones(1)
        (thread := threading.Thread(target=target)).start()
        thread.join()
    ctensor.ones(1)
    assert list_top_level_names(profiler) == ["aten::ones"] * 2
    with profile() as second_profiler:
        ctensor.ones(1)
    assert list_top_level_names(second_profiler) == ["aten::ones"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_process_does_not_inherit_the_profile():
    with profile():
        if (pid := os.fork()) == 0:
            try:
                profile().start()
                os._exit(0)
            finally:
                os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0


def test_profile_rejects_invalid_use():
    with profile() as profiler:
        with pytest.raises(RuntimeError, match="already enabled"):
            profile().start()
        with pytest.raises(AssertionError, match="finished"):
            profiler.key_averages()
    for option in ("with_flops", "with_modules"):
        with pytest.raises(NotImplementedError, match=option):
            profile(**{option: True})
    with pytest.raises(TypeError, match="activities"):
        profile(activities=["cpu"])
    with pytest.raises(AssertionError, match="active must be at least 1"):
        schedule(wait=1, warmup=1, active=0)


def test_cuda_activity_alone_omits_cpu_events():
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        ctensor.ones(1)
    assert profiler.events() == [] and profiler.key_averages().table() == ""


def test_autograd_profiler_records_unless_disabled():
    from ctensor.autograd import profiler as legacy

    with legacy.profile(enabled=False) as disabled, legacy.profile() as profiler, legacy.record_function("range"):
        ctensor.ones(1)
    assert disabled is None and "range" in str(profiler) and profiler.function_events[1].name == "aten::ones"
    assert profiler.total_average().self_cpu_time_total == pytest.approx(profiler.self_cpu_time_total)


def test_profiler_and_amp_load_on_first_use():
    source = """if True:
        import sys, ctensor
        print([name for name in sys.modules if name.endswith((".profiler", ".amp"))])
        print(ctensor.autograd.profiler.record_function is ctensor.profiler.record_function)
    """
    assert get_python_output(source).split() == ["[]", "True"]
