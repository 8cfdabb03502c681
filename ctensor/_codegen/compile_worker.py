"""The process that compiles the requests of host_compiler.py at a low priority, and stores them in the disk cache.

Its standard input is a socket. It ends when that is closed and the queued requests are done, or after a timeout.
"""

import contextlib
import ctypes
import json
import os
import re
import signal
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ctensor._codegen import cache
from ctensor._codegen.prelude import get_prelude

_NICENESS = 5
_MAX_REQUEST_BYTES = 1 << 20
# Jump threading turns chains of selections into control flow that GCC cannot vectorize. The other flags make it report
# each vectorized loop, even one that duplicates another or only copies.
_GCC_FLAGS = ("-fno-thread-jumps", "-fno-ipa-icf", "-fno-tree-loop-distribute-patterns", "-fopt-info-vec-optimized")

_versions: dict[tuple[str, ...], str] = {}  # the output of each command with --version


def _run_compiler(command: Sequence[str], directory: Path, timeout: float) -> tuple[int, str]:
    """Return the exit status and the output. After a timeout, kill the compiler with its subprocesses, and raise."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=directory,
        env={**os.environ, "TMPDIR": str(directory), "LC_ALL": "C"},
        process_group=0,
    ) as process:
        try:
            output = process.communicate(timeout=timeout)[0]
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, output.decode(errors="replace")


def _has_scalar_loop(source: str, report: str) -> bool:
    """Return whether GCC's `report` lacks one of the loops that `source` marks for vectorization."""
    vectorized_lines = set(re.findall(r"^kernel\.cpp:(\d+):.*loop vectorized", report, re.M))
    return len(vectorized_lines) < len(re.findall(r"^ +CT_VECTORIZE$", source, re.M))


def _build_entry(key: str, source: str, command: list[str], cache_directory: str, timeout: float) -> bool:
    """Store the library unless it would be slower than the existing loops. Return whether the compiler works."""
    os.environ["CTENSOR_CACHE_DIR"] = cache_directory
    if cache.read_entry(key, ".so") is not None:  # another process has built it
        return True
    source = get_prelude() + source
    with cache.create_staging_directory() as (_, directory):
        if os.statvfs(directory).f_flag & os.ST_NOEXEC:
            return False
        if tuple(command) not in _versions:
            _versions[tuple(command)] = _run_compiler([*command, "--version"], directory, timeout)[1]
        version = _versions[tuple(command)]
        rejection_key = cache.compute_key(key, version)  # of an empty entry, which keeps this compiler from retrying
        if cache.read_entry(rejection_key, ".so") is not None:
            return True
        is_gcc = "Free Software Foundation" in version
        (directory / "kernel.cpp").write_text(source)
        arguments = [*(_GCC_FLAGS if is_gcc else ()), "kernel.cpp", "-o", "kernel.so"]
        status, report = _run_compiler([*command, *arguments], directory, timeout)
        if status:
            return False
        # This raises for the output of a broken compiler, which would otherwise keep a working one from replacing it.
        ctypes.CDLL(str(directory / "kernel.so"))
        binary = (directory / "kernel.so").read_bytes()
    if is_gcc and _has_scalar_loop(source, report):
        key, binary = rejection_key, b""
    cache.write_entry(key, ".so", source, binary)
    return True


def serve_requests() -> None:
    os.nice(_NICENESS)
    os.chdir("/")
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an inherited SIG_IGN would hide the compiler's exit status
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, to kill the compiler and remove its files
    connection = socket.socket(fileno=0)
    while True:
        try:
            message = connection.recv(_MAX_REQUEST_BYTES)
        except ConnectionResetError:  # the requester has ended without reading a reply; its requests are still queued
            continue
        if not message:
            return
        request, is_working = json.loads(message), False
        with contextlib.suppress(OSError):
            is_working = _build_entry(**request)
        with contextlib.suppress(OSError):
            connection.send(
                json.dumps([request["key"], is_working]).encode(), socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT
            )
