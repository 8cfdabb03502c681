"""CUDA graphs, which record the GPU work of a piece of code once, and replay it with a single launch."""

import contextlib
import itertools
import os
import threading
import weakref
from typing import Any

from ctensor._device import Device, get_current_device_index
from ctensor._runtime.autocast import get_weight_cache
from ctensor._runtime.generator import Generator
from ctensor.cuda import devices, random, streams
from ctensor.cuda._driver.bindings import AcceleratorError

PoolHandle = tuple[int, int]

_CAPTURE_MODES = ("global", "thread_local", "relaxed")
_pool_ids = itertools.count(1)
_pools: weakref.WeakValueDictionary[tuple[int, PoolHandle], Any] = weakref.WeakValueDictionary()  # by device and handle
_thread_locals = threading.local()


def is_current_stream_capturing() -> bool:
    """Return whether the current stream is being captured into a `CUDAGraph`. This initializes no GPU."""
    backend = devices.backends.get(get_current_device_index())
    return backend is not None and backend.context.is_capturing()


def graph_pool_handle() -> PoolHandle:
    """Return the handle of a new memory pool, to give as `pool` to the graphs that share it."""
    return 0, next(_pool_ids)


def suspend_capture(device: Device) -> contextlib.AbstractContextManager[None]:
    """Return a context whose work on `device` runs at once, even in a capture, to create tables or lasting state."""
    if device.type == "cuda" and devices.get_context(device).is_capturing():
        return streams.stream(streams.default_stream(device))
    return contextlib.nullcontext()


class CUDAGraph:
    """Hold the GPU work that `graph` captures. A replay repeats it on the same memory, and runs no Python code.

    The graph keeps the memory of its inputs alive. With `keep_graph`, `raw_cuda_graph` stays available, and the graph
    is instantiated by `instantiate` or by the first replay.
    """

    _capture: Any = None  # while one is in progress
    _raw_graph: Any = None

    def __init__(self, keep_graph: bool = False) -> None:
        self._keep_graph, self._is_debug_mode = keep_graph, False

    def __del__(self) -> None:
        if self._capture is not None and self._capture.can_end_in_this_thread():
            self.reset()

    def capture_begin(
        self, pool: PoolHandle | None = None, capture_error_mode: str = "global", check_input_liveness: bool = False
    ) -> None:
        """Start to capture the current stream, which must not be the default one.

        `pool` comes from `graph_pool_handle` or another graph's `pool`. `capture_error_mode` says where the driver
        rejects other libraries' unsafe calls: in every thread ("global"), in this one ("thread_local") or in none
        ("relaxed"). `check_input_liveness` has no effect, since inputs stay alive.
        """
        context = devices.get_context(None)
        from ctensor.cuda._driver.graph import Capture
        from ctensor.cuda._driver.graph_pool import GraphPool

        if capture_error_mode not in _CAPTURE_MODES:
            raise RuntimeError(f"capture_error_mode must be one of {_CAPTURE_MODES}, but got {capture_error_mode!r}")
        if pool is not None and not (isinstance(pool, tuple) and list(map(type, pool)) == [int, int]):
            raise TypeError(f"pool must be a result of graph_pool_handle() or CUDAGraph.pool(), but got {pool!r}")
        if self._capture is not None or self._raw_graph is not None:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph; call reset(), or create another")
        capture = Capture()
        random.get_default_generator(context.device_index)  # a generator cannot be created in a capture
        self._pool_handle = graph_pool_handle() if pool is None else pool
        graph_pool = _pools.setdefault((context.device_index, self._pool_handle), GraphPool())
        get_weight_cache().clear()  # a cast that is not captured would keep the weight's present values
        context.enqueue_deferred_values()
        capture.begin(context.get_current_stream(), graph_pool, capture_error_mode)
        self._capture = capture

    def capture_end(self) -> None:
        """End the capture. The streams that it has forked are joined."""
        if self._capture is None:
            raise RuntimeError("capture_end() must follow capture_begin(), but no capture is in progress")
        if self._capture.context.get_current_stream() is not self._capture.streams[0]:
            raise RuntimeError("Capture must end on the same stream it began on, but another stream is current")
        self._capture_deferred_values()
        self._raw_graph = self._end_capture()
        if not self._keep_graph:
            self._raw_graph.instantiate(self._is_debug_mode)

    def _capture_deferred_values(self) -> None:
        """Add the deferred operators to the capture, if one is in progress. If that fails, discard it."""
        try:
            if self._capture is not None:
                self._capture.context.enqueue_deferred_values()
        except BaseException:
            self.reset()
            raise

    def _end_capture(self) -> Any:
        from ctensor.cuda._driver.graph import RawGraph

        if not self._capture.can_end_in_this_thread():
            raise RuntimeError('a capture must end in the thread that began it, unless capture_error_mode="relaxed"')
        capture, self._capture = self._capture, None
        get_weight_cache().clear()  # a captured cast has no values yet
        return RawGraph(capture)

    def _get_raw_graph(self, method_name: str) -> Any:
        if self._raw_graph is None:
            raise RuntimeError(f"Called CUDAGraph.{method_name}() without a preceding successful capture")
        return self._raw_graph

    def register_generator_state(self, generator: Generator) -> None:
        """Check that replays can advance `generator`. A capture also registers each generator that it draws from."""
        if not isinstance(generator, Generator):
            raise TypeError(f"generator must be a Generator, but got {type(generator).__name__}")
        if generator.device.type != "cuda":
            raise RuntimeError(f"generator must be on a CUDA device, but got {generator.device}")

    def instantiate(self) -> None:
        """Build the executable graph from `raw_cuda_graph`, which requires `keep_graph=True`."""
        self.raw_cuda_graph()
        self._raw_graph.instantiate(True)

    def replay(self) -> None:
        """Launch the captured work on the current stream, in order with other streams' uses of its tensors."""
        raw_graph = self._get_raw_graph("replay")
        if not raw_graph.executable_handle:
            raw_graph.instantiate(self._keep_graph)
        get_weight_cache().clear()  # a replay may update weights, and does not change their versions
        raw_graph.replay()

    def reset(self) -> None:
        """Destroy the graph, or discard the capture in progress. Tensors that the capture created stay valid."""
        if self._capture is not None:
            with contextlib.suppress(AcceleratorError):  # an invalid capture ends with an error
                self._end_capture()
        self._raw_graph = None

    def pool(self) -> PoolHandle:
        """Return the handle of the graph's memory pool, for other graphs to share."""
        self._get_raw_graph("pool")
        return self._pool_handle

    def raw_cuda_graph(self) -> int:
        """Return the CUgraph handle as an integer, which requires `keep_graph=True`."""
        if not self._keep_graph:
            raise RuntimeError("keep_graph must be True to access or instantiate the raw graph, but got False")
        return self._get_raw_graph("raw_cuda_graph").graph_handle

    def raw_cuda_graph_exec(self) -> int:
        """Return the CUgraphExec handle as an integer. The graph must have been instantiated."""
        if not (handle := self._get_raw_graph("raw_cuda_graph_exec").executable_handle):
            raise RuntimeError("raw_cuda_graph_exec() must follow instantiate() or replay() when keep_graph=True")
        return handle

    def enable_debug_mode(self) -> None:
        """Keep the graph of the next capture for `debug_dump`."""
        self._is_debug_mode = True

    def debug_dump(self, debug_path: str | os.PathLike[str]) -> None:
        """Write the graph to `debug_path` in Graphviz's format."""
        if not self._get_raw_graph("debug_dump").graph_handle:
            raise RuntimeError("debug_dump() requires keep_graph=True, or enable_debug_mode() before the capture")
        self._raw_graph.write_dot_file(os.fsencode(debug_path))


class graph:
    """Capture the GPU work of a `with` block into `cuda_graph`. The work does not run until a replay.

    The capture runs on `stream` (default: a side stream). See `CUDAGraph.capture_begin` for the other parameters. If
    the block raises, the capture is discarded.
    """

    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: PoolHandle | None = None,
        stream: streams.Stream | None = None,
        capture_error_mode: str = "global",
        *,
        check_input_liveness: bool = False,
    ) -> None:
        if not isinstance(cuda_graph, CUDAGraph):
            raise TypeError(f"cuda_graph must be a CUDAGraph, but got {type(cuda_graph).__name__}")
        self.cuda_graph, self.pool, self.capture_error_mode = cuda_graph, pool, capture_error_mode
        self.capture_stream = _get_capture_stream() if stream is None else stream

    def __enter__(self) -> None:
        devices.synchronize(self.capture_stream.device)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.capture_stream)
            self.cuda_graph.capture_begin(self.pool, self.capture_error_mode)
            self._stream_guard = stack.pop_all()

    def __exit__(self, exception_type: type[BaseException] | None, *exception: object) -> None:
        with self._stream_guard:
            if exception_type is None:
                self.cuda_graph._capture_deferred_values()
                streams.set_stream(self.capture_stream)
                self.cuda_graph.capture_end()
            else:
                self.cuda_graph.reset()


def _get_capture_stream() -> streams.Stream:
    """Return this thread's stream for captures on the current GPU, so that libraries set up one stream only."""
    capture_streams, device_index = vars(_thread_locals).setdefault("streams", {}), devices.current_device()
    if device_index not in capture_streams:
        capture_streams[device_index] = streams.Stream()
    return capture_streams[device_index]
