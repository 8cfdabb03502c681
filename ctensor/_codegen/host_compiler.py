"""Build generated C++ in the background with the system's compiler, and load the results from the disk cache.

One worker process (compile_worker.py) compiles the requests in order. It outlives this process if it has to, so that a
short script leaves its kernels for the next run. No launch waits for it, and a failure only costs speed.
"""

import atexit
import contextlib
import ctypes
import functools
import json
import os
import platform
import select
import shlex
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from ctensor._codegen import cache
from ctensor._codegen.prelude import get_prelude
from ctensor._spec.compiler_flags import FLAGS, INSTRUCTION_SETS

MAX_PENDING_REQUESTS = 32
MAX_LIBRARY_COUNT = 2048  # libraries are never unloaded, and each takes several of the process's memory mappings
MAX_CONSECUTIVE_FAILURES = 4
TIMEOUT_SECONDS = 60.0

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The worker needs a few modules of the package, which must not import the rest of it.
_WORKER_SCRIPT = (
    "import sys, types; package = sys.modules['ctensor'] = types.ModuleType('ctensor'); "
    "package.__path__ = [sys.argv[1]]; from ctensor._codegen import compile_worker; compile_worker.serve_requests()"
)


@functools.cache
def _get_prelude_key() -> str:
    return cache.compute_key(get_prelude(), platform.machine())


def get_flags(instruction_set: str) -> list[str]:
    """Return the flags of the eager loops, which override those in CXX, and the flags for a shared library."""
    defaults = ["-fno-fast-math", *["-march=x86-64"] * (platform.machine() == "x86_64")]
    library_flags = ["-O3", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fvisibility=default"]
    return [*defaults, *FLAGS, *INSTRUCTION_SETS[instruction_set][1], *library_flags]


def find_compiler() -> list[str] | None:
    """Return the command in CXX, or else `c++`, or None if that is not installed."""
    with contextlib.suppress(ValueError):  # unbalanced quotes
        name, *arguments = shlex.split(os.environ.get("CXX", "")) or ["c++"]
        if path := shutil.which(name):
            return [os.path.abspath(path), *arguments]
    return None


class Library:
    """The shared library for one source text. `is_final` is set once it is loaded, or never will be."""

    def __init__(self, key: str, source: str, flags: list[str]) -> None:
        self.key, self.source, self.flags = key, source, flags
        self.is_final = self.is_requested = False
        self._handle: ctypes.CDLL | None = None
        self.try_load()

    def try_load(self) -> None:
        with contextlib.suppress(OSError), cache.open_entry(self.key, ".so") as (path, _):
            self.is_final = True  # even if it does not load, because compiling it again would not help
            self._handle = ctypes.CDLL(path)

    def update(self) -> None:
        """Request the library if that is yet to be done, and load it if it is ready."""
        if _worker.lock.acquire(blocking=False):
            try:
                _worker.receive_replies()
                if not (self.is_final or self.is_requested):
                    _worker.send_request(self)
            finally:
                _worker.lock.release()

    def get_addresses(self, names: Iterable[str]) -> list[int]:
        """Return the address of each function, or an empty list if the library is not loaded."""
        with contextlib.suppress(AttributeError):  # from a broken compiler
            if self._handle is not None:
                return [ctypes.cast(self._handle[name], ctypes.c_void_p).value or 0 for name in names]
        return []


class _Worker:
    """The connection to the worker process, which starts with the first request."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: socket.socket | None = None
        self.process_id = self.failure_count = 0
        self.pending: dict[str, Library] = {}

    def start(self) -> socket.socket:
        # In an application that embeds Python, sys.executable may be the application itself.
        if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.startswith("python"):
            raise FileNotFoundError("sys.executable is not a Python interpreter")
        connection, worker_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with worker_end, contextlib.ExitStack() as cleanup:
            cleanup.callback(connection.close)
            # It has a process group of its own, so Ctrl-C does not reach it, and holds none of our output pipes open.
            self.process_id = os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-S", "-B", "-c", _WORKER_SCRIPT, str(_PACKAGE_DIRECTORY)],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, worker_end.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setpgroup=0,
            )
            cleanup.pop_all()
        connection.setblocking(False)
        return connection

    def send_request(self, library: Library) -> None:
        """If the queue is full, the library stays unrequested."""
        if len(self.pending) >= MAX_PENDING_REQUESTS:
            return
        compiler = find_compiler() if self.failure_count < MAX_CONSECUTIVE_FAILURES else None
        if compiler is None:
            library.is_final = True
            return
        try:
            request = {
                "key": library.key,
                "source": library.source,
                "command": [*compiler, *library.flags],
                "cache_directory": str(cache.get_cache_directory().absolute()),
                "timeout": TIMEOUT_SECONDS,
            }
            self.connection = self.connection or self.start()
            self.connection.send(json.dumps(request).encode(), socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return
        except OSError:
            library.is_final, self.failure_count = True, self.failure_count + 1
            return
        library.is_requested, self.pending[library.key] = True, library

    def receive_replies(self) -> None:
        while self.connection is not None:
            try:
                message = self.connection.recv(256)
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if not message:  # the worker gave up after a timeout, or was killed
                self.failure_count += 1
                self.stop()
                return
            key, is_working = json.loads(message)
            self.failure_count = 0 if is_working else self.failure_count + 1
            if library := self.pending.pop(key, None):
                library.try_load()
                library.is_final = True

    def stop(self) -> None:
        """Disconnect from a worker that is idle or has ended, and reap it."""
        for library in self.pending.values():
            library.is_final = True
        self.pending.clear()
        if self.connection is not None:
            self.connection.close()
            self.connection = None
            with contextlib.suppress(ChildProcessError, ProcessLookupError):  # the program may have reaped it
                if os.waitpid(self.process_id, os.WNOHANG)[0] == 0:
                    os.kill(self.process_id, signal.SIGKILL)
                    os.waitpid(self.process_id, 0)


_worker = _Worker()
_libraries: dict[str, Library] = {}


def get_library(source: str, instruction_set: str) -> Library | None:
    """Return the library for `source`, which is loaded if it is in the cache. Return None if there are too many."""
    flags = get_flags(instruction_set)
    user_flags = [word for word in os.environ.get("CXX", "").split() if word.startswith("-")]
    key = cache.compute_key(source, user_flags, flags, _get_prelude_key())
    if key not in _libraries and len(_libraries) < MAX_LIBRARY_COUNT:
        _libraries.setdefault(key, Library(key, source, flags))
    return _libraries.get(key)


def wait_for_requests() -> None:
    """Wait until every requested library is loaded, or has failed."""
    with _worker.lock:
        while _worker.pending and _worker.connection is not None:
            poller = select.poll()
            poller.register(_worker.connection, select.POLLIN)
            poller.poll()
            _worker.receive_replies()


@atexit.register
def _stop_idle_worker() -> None:
    if _worker.lock.acquire(blocking=False):
        _worker.receive_replies()
        if not _worker.pending:
            _worker.stop()
        elif _worker.connection is not None:
            _worker.connection.close()
            _worker.connection = None
        _worker.lock.release()


def _reset_after_fork() -> None:
    """The child requests again whatever it needs, from a worker of its own."""
    global _worker
    for library in _worker.pending.values():
        library.is_requested = False
    if _worker.connection is not None:
        _worker.connection.close()
    _worker = _Worker()


os.register_at_fork(after_in_child=_reset_after_fork)
