"""Containers' resource limits, small thread stacks, and differences between Python versions."""

import os

import pytest

import ctensor
from ctensor.cpu import resource_limits
from tests.support.processes import get_python_output

PHYSICAL_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
MEBIBYTE = 1 << 20
CGROUP_V1_MEMBERSHIP = "5:cpuset:/other\n4:memory:/pod/app\n3:cpu,cpuacct:/pod/app\n1:name=systemd:/\n"


@pytest.mark.parametrize(
    ("membership", "files", "cpu_count", "memory_bytes"),
    [
        ("0::/\n", {"cpu.max": "250000 100000", "memory.max": 512 * MEBIBYTE}, 3, 512 * MEBIBYTE),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 64, PHYSICAL_BYTES),
        ("0::/\n", {"cpu.max": "1000 100000", "memory.max": "max", "memory.high": MEBIBYTE}, 1, MEBIBYTE),
        ("0::/\n", {"cpu.max": "9900000 100000"}, 64, PHYSICAL_BYTES),
        ("0::/pod/a:b\n", {"pod/cpu.max": "200 100", "pod/a:b/cpu.max": "800 100", "pod/a:b/memory.max": 99}, 2, 99),
        ("0::/pod/app\n", {"pod/other/cpu.max": "100 100"}, 64, PHYSICAL_BYTES),
        (
            CGROUP_V1_MEMBERSHIP,
            {"cpu/pod/app/cpu.cfs_quota_us": 400, "cpu/pod/app/cpu.cfs_period_us": 100},
            4,
            PHYSICAL_BYTES,
        ),
        (CGROUP_V1_MEMBERSHIP, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 64, PHYSICAL_BYTES),
        (CGROUP_V1_MEMBERSHIP, {"memory/memory.limit_in_bytes": MEBIBYTE}, 64, MEBIBYTE),
        (CGROUP_V1_MEMBERSHIP, {"memory/pod/memory.limit_in_bytes": 2**63 - 4096}, 64, PHYSICAL_BYTES),
        (None, {}, 64, PHYSICAL_BYTES),
    ],
)
def test_resource_limits_follow_cgroup_files(tmp_path, monkeypatch, membership, files, cpu_count, memory_bytes):
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{contents}\n")
    if membership:
        (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(resource_limits, "MEMBERSHIP_PATH", str(tmp_path / "membership"))
    monkeypatch.setattr(resource_limits, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process_id: set(range(64)))
    assert (resource_limits.get_cpu_limit(), resource_limits.get_memory_limit()) == (cpu_count, memory_bytes)


def test_thread_count_and_allocator_cache_follow_resource_limits():
    source = """
import sys, types
sys.modules["ctensor.cpu.resource_limits"] = types.SimpleNamespace(
    get_cpu_limit=lambda: 1, get_memory_limit=lambda: 64 << 20)
import ctensor
tensors = [ctensor.empty(1 << 18) for _ in range(32)]
del tensors
print(ctensor.get_num_threads(), ctensor.cpu.memory_reserved() >> 20)
"""
    assert get_python_output(source, OMP_NUM_THREADS=None).split() == ["1", "4"]


@pytest.mark.skip_asan
def test_kernels_run_on_128_kib_thread_stacks():
    """128 KiB is musl's default. It applies to the calling thread, and to pool threads without an explicit size."""
    source = """
import ctypes, threading
import ctensor

attributes, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
libc.pthread_attr_init(attributes)
libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(128 << 10))
assert libc.pthread_setattr_default_np(attributes) == 0

x = ctensor.rand(300, 301)
spread_keys = ctensor.cat([2 ** ctensor.arange(62), ctensor.arange(300) % 2])

def run_operators():
    results = [spread_keys.sort().indices, spread_keys.repeat(40).sort().indices, ctensor.fft.rfft(x).abs()]
    for values in (x, x.half(), x.double(), (x * 9).int()):
        results += [values @ values.T, values.T @ values, values[:4] @ values.T, values[:, ::2].sum(0)]
        results += [values.T.cumsum(1), values.topk(3).values, values.median(1).values, values.T.double()]
        results += [ctensor.addcmul(x.T[1::2], values.T[1::2], values.T[1::2].to(ctensor.int8))]
    return results + [x.half().softmax(1), x[:, :9].double().log_softmax(1), x.cfloat().cumprod(0)]

def call_from_depth(depth):
    return run_operators() if depth == 0 else next(map(call_from_depth, [depth - 1]))  # map adds C frames

expected, actual = run_operators(), []
for thread_count in (1, 3):
    ctensor.set_num_threads(thread_count)
    thread = threading.Thread(target=lambda: actual.append(call_from_depth(20)))
    thread.start()
    thread.join()
print(*(all(map(ctensor.equal, results, expected)) for results in actual))
"""
    assert get_python_output(source).split() == ["True", "True"]


@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (4, 1, 2, 3)])
def test_shape_and_stride_hash_as_tuples(shape):
    """Python 3.14 caches a tuple's hash, so a tuple that is allocated from C must reset that cache."""
    x = ctensor.ones(shape)
    for actual in (x.shape, x.size(), x.stride(), x.shape[::-1], ctensor.broadcast_shapes(shape)):
        assert hash(actual) == hash(tuple(iter(actual)))
