"""The disk cache of kernels, and the process that compiles CPU kernels in the background."""

import concurrent.futures
import os
import shlex
import signal

import pytest

from ctensor._codegen import cache, host_compiler
from tests.support.processes import get_python_output, wait_until

pytestmark = pytest.mark.uninstrumented
needs_compiler = pytest.mark.skipif(host_compiler.find_compiler() is None, reason="needs a C++ compiler")

SOURCE = 'extern "C" int get_answer() { return 42; }'
SCRIPT = """
import ctensor
from ctensor.cpu import fused

fused.set_compile_threshold(0)
x = ctensor.arange(100000.0)
assert ctensor.equal(ctensor.compile(lambda x: (x * 3 + 1).relu())(x), x * 3 + 1)
print(fused.get_last_launch()[1])
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Give each test an empty cache, and a worker of its own."""
    monkeypatch.setenv("CTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(host_compiler, "_worker", host_compiler._Worker())
    monkeypatch.setattr(host_compiler, "_libraries", {})
    yield tmp_path / "cache"
    host_compiler.wait_for_requests()
    host_compiler._worker.stop()


@pytest.fixture
def install_compiler(tmp_path, monkeypatch):
    def install_script(script):
        path = tmp_path / "mock compiler"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("CXX", f"'{path}'")

    return install_script


def request_library(source=SOURCE):
    library = host_compiler.get_library(source, "baseline")
    library.update()
    return library


def can_build(source=SOURCE):
    host_compiler._libraries.clear()
    library = request_library(source)
    host_compiler.wait_for_requests()
    assert library.is_final
    return bool(library.get_addresses(["get_answer"]))


def list_suffixes(directory):
    return sorted(path.suffix for path in directory.iterdir())


def test_cache_evicts_least_recently_used_entries(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 4000)
    monkeypatch.setattr(cache, "_bytes_until_eviction", 0)
    keys = [cache.compute_key(index) for index in range(5)]
    for index, key in enumerate(keys[:3]):
        cache.write_entry(key, ".so", "source", bytes(1000))
        for path in cache_directory.glob(f"{key}.*"):
            os.utime(path, (index, index))
    (cache_directory / "notes.cpp").write_bytes(bytes(9000))
    os.utime(cache_directory / "notes.cpp", (0, 0))
    assert cache.read_entry(keys[0], ".so")
    for key in keys[3:]:
        cache.write_entry(key, ".cubin", "source", bytes(1000))
    assert {path.stem for path in cache_directory.iterdir()} == {keys[0], keys[3], keys[4], "notes"}


def test_cache_removes_only_stale_staging_directories(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "_bytes_until_eviction", 0)
    cache_directory.mkdir(mode=0o700)
    stale, recent = cache_directory / "ctensor-staging-stale", cache_directory / "ctensor-staging-recent"
    for directory in (stale, recent):
        directory.mkdir()
        (directory / "kernel.cpp").touch()
    os.utime(stale, (0, 0))
    cache.write_entry(cache.compute_key(), ".so", "source", b"binary")
    assert (stale.exists(), recent.exists()) == (False, True)


def test_cache_entry_stays_intact_with_concurrent_writers(cache_directory):
    def write_and_read(index):
        cache.write_entry(key, ".so", "source", bytes([index]) * 100000)
        return len(set(cache.read_entry(key, ".so")[:100000]))

    key = cache.compute_key()
    with concurrent.futures.ThreadPoolExecutor(4) as executor:
        assert set(executor.map(write_and_read, range(40))) == {1}
    assert list_suffixes(cache_directory) == [".cpp", ".so"]
    assert cache_directory.stat().st_mode & 0o777 == 0o700


@needs_compiler
def test_short_script_leaves_kernel_for_second_process(cache_directory):
    assert get_python_output(SCRIPT) == "False"
    wait_until(lambda: cache_directory.exists() and list_suffixes(cache_directory) == [".cpp", ".so"])
    assert get_python_output(SCRIPT, CXX="missing-compiler") == "True"


def test_exit_and_interrupt_do_not_wait_for_compiler(cache_directory, install_compiler, tmp_path):
    install_compiler(f"while [ ! -e '{tmp_path}/resume' ]; do touch '{tmp_path}/started'; sleep 0.05; done; exit 1")
    interrupt = (
        "import os, signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"  # background jobs ignore it
        "try:\n    os.killpg(0, signal.SIGINT); signal.pause()\nexcept KeyboardInterrupt: pass"
    )
    try:
        assert get_python_output(f"import os; os.setpgid(0, 0)\n{SCRIPT}{interrupt}") == "False"
        wait_until((tmp_path / "started").exists)
    finally:
        (tmp_path / "resume").touch()
    wait_until(lambda: list_suffixes(cache_directory) == [])


@needs_compiler
def test_corrupt_entry_is_compiled_again(cache_directory):
    key = host_compiler.get_library(SOURCE, "baseline").key
    cache.write_entry(key, ".so", SOURCE, b"\x7fELF" + bytes(1000))
    os.truncate(cache_directory / f"{key}.so", 500)
    assert can_build()


@pytest.mark.parametrize("command", ["missing-compiler", "'unbalanced"])
def test_missing_compiler_starts_no_process(monkeypatch, command):
    monkeypatch.setenv("CXX", command)
    assert not can_build()
    assert host_compiler._worker.process_id == 0


@pytest.mark.parametrize("script", ["exit 1", "exit 0", "echo text > kernel.so"])
def test_broken_compiler_is_abandoned_and_leaves_no_file(cache_directory, install_compiler, tmp_path, script):
    install_compiler(f"echo \"$*\" >> '{tmp_path}/calls'; {script}")
    assert not any(can_build(f"{SOURCE} // {index}") for index in range(10))
    assert (tmp_path / "calls").read_text().count("kernel.cpp") == host_compiler.MAX_CONSECUTIVE_FAILURES
    assert list_suffixes(cache_directory) == []


def test_hanging_compiler_is_killed_after_timeout(cache_directory, install_compiler, monkeypatch):
    install_compiler("sleep 600")
    monkeypatch.setattr(host_compiler, "TIMEOUT_SECONDS", 0.1)
    assert not can_build()
    assert list_suffixes(cache_directory) == []
    with pytest.raises(ChildProcessError):
        os.waitpid(host_compiler._worker.process_id, os.WNOHANG)


@needs_compiler
def test_unwritable_cache_only_leaves_library_unloaded(cache_directory):
    cache_directory.write_text("a file, not a directory")
    assert not can_build()


def test_library_with_scalar_loop_is_rejected_once_for_each_compiler_version(install_compiler, tmp_path):
    if (compiler := host_compiler.find_compiler()) is None:
        pytest.skip("needs a C++ compiler")
    source = f"{SOURCE}\nvoid fill(volatile int* out, long n) {{\n    CT_VECTORIZE\n    while (n--) out[n] = 0;\n}}"
    for version in (1, 2):
        install_compiler(
            f'case "$*" in *--version) echo Free Software Foundation {version};; '
            f"*) echo >> '{tmp_path}/calls'; {shlex.join(compiler)} -w -shared -fPIC kernel.cpp -o kernel.so;; esac"
        )
        assert [can_build(source), can_build(source)] == [False, False]
        assert (tmp_path / "calls").read_text() == "\n" * version
        host_compiler._worker.stop()


def test_cache_is_not_created_without_home_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("CTENSOR_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os.path, "expanduser", str)
    monkeypatch.chdir(tmp_path)
    cache.write_entry(cache.compute_key(), ".so", "source", b"binary")
    assert list(tmp_path.iterdir()) == []


def test_queue_is_bounded(install_compiler, tmp_path, monkeypatch):
    install_compiler(f"while [ ! -e '{tmp_path}/resume' ]; do sleep 0.02; done; exit 1")
    monkeypatch.setattr(host_compiler, "MAX_PENDING_REQUESTS", 2)
    libraries = [request_library(f"{SOURCE} // {index}") for index in range(3)]
    (tmp_path / "resume").touch()
    assert [library.is_requested for library in libraries] == [True, True, False]


@needs_compiler
def test_killed_worker_is_replaced():
    request_library(f"{SOURCE} // first")
    os.kill(host_compiler._worker.process_id, signal.SIGKILL)
    host_compiler.wait_for_requests()
    assert can_build()


@needs_compiler
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_requests_from_its_own_worker():
    library = request_library()
    if (process_id := os.fork()) == 0:
        try:
            library.update()
            host_compiler.wait_for_requests()
            host_compiler._worker.stop()
        finally:
            os._exit(not library.get_addresses(["get_answer"]))
    assert os.waitpid(process_id, 0)[1] == 0
    host_compiler.wait_for_requests()
    assert library.get_addresses(["get_answer"])
