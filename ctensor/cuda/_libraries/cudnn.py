"""cuDNN's graph API, through NVIDIA's frontend, with a bounded cache of execution plans."""

import collections
import ctypes
import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ctensor._runtime.backend_flags import cudnn_flags
from ctensor._spec.dtypes import DTYPES
from ctensor.cuda._driver.bindings import OutOfMemoryError
from ctensor.cuda._driver.driver import Context, RawEvent
from ctensor.cuda._libraries.loader import Library, allocate_workspace

MIN_VERSION = 91600  # with older ones, the frontend pads some gradients by copies that a CUDA graph cannot capture
MAX_PLAN_COUNT = 1024
MIN_WORKSPACE_LIMIT = 1 << 30  # larger tensors allow a workspace of twice their size
BENCHMARK_REPETITIONS = 3
FRONTEND_MODULE, FRONTEND_VERSION = "cudnn._compiled_module", "1.22."  # the module is private, and changes often
DATA_TYPE_NAMES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "int32": "INT32", "int64": "INT64"}

Layout = tuple[tuple[int, ...], tuple[int, ...]]  # the sizes, and the strides in elements
TensorSpec = tuple[str, int, Layout]  # with a name and a dtype id


def _import_frontend() -> Any:
    """Return the frontend's extension module, or None. Its package is not imported, because that imports PyTorch."""
    distribution = next(iter(importlib.metadata.distributions(name="nvidia-cudnn-frontend")), None)
    if distribution is None or not distribution.version.startswith(FRONTEND_VERSION):
        return None
    if FRONTEND_MODULE not in sys.modules:
        spec = importlib.machinery.PathFinder.find_spec(FRONTEND_MODULE, [str(distribution.locate_file("cudnn"))])
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules["cudnn._compiled_module"] = module
    return sys.modules["cudnn._compiled_module"]


@functools.cache
def load_frontend() -> Any:
    """Return the frontend, connected to the library, or None if either is missing or has an unsupported version."""
    from cuda import pathfinder

    if (frontend := _import_frontend()) is None:
        return None
    try:
        library = pathfinder.load_nvidia_dynamic_lib("cudnn")
    except pathfinder.DynamicLibNotFoundError:
        return None
    frontend._set_dlhandle_cudnn(library._handle_uint)
    return frontend if frontend.backend_version() >= MIN_VERSION else None


class CudnnLibrary(Library):
    def load(self) -> Any:
        return load_frontend()

    def get_version(self) -> int | None:
        """Return the library's version, such as 91900 for 9.19.0, or None without a usable one."""
        return self.load().backend_version() if self.is_available() else None

    def is_available(self) -> bool:
        return load_frontend() is not None

    def create_handle(self) -> int:
        return int(self.load().create_handle())

    def destroy_handle(self, handle: object) -> None:
        self.load().destroy_handle(handle)

    def set_stream(self, handle: object, stream_address: int) -> None:
        self.load().set_stream(handle, stream_address)

    def is_library_error(self, error: Exception) -> bool:
        # pybind11 translates C++ exceptions to the built-in types.
        return type(error) in (RuntimeError, ValueError, self.load().cudnnGraphNotSupportedError)


CUDNN = CudnnLibrary("cuDNN", FRONTEND_MODULE, "cudnn")


class GraphBuilder:
    """A graph under construction, whose tensors are identified by their indices in `tensors`."""

    def __init__(self, tensors: Sequence[TensorSpec], capability: int, **target: Any) -> None:
        self.frontend = load_frontend()
        self.specs = {name: (uid, dtype_id, layout) for uid, (name, dtype_id, layout) in enumerate(tensors, 1)}
        self.dtype = DTYPES[tensors[0][1]]
        self.heuristic_modes = ["A", "FALLBACK"]
        # The numerical notes and the behavior notes by which engines are selected
        self.required_notes: list[str] = []
        self.excluded_notes: list[str] = []
        self.excluded_behaviors: list[str] = []
        compute_type = self._get_data_type(self.dtype.compute_dtype.name)
        # Without `sm_version`, the frontend loads the CUDA runtime to find it, and fails if two are installed.
        self.graph = self.frontend.pygraph(
            io_data_type=self._get_data_type(self.dtype.name), intermediate_data_type=compute_type,
            compute_data_type=compute_type, sm_version=capability, **target,
        )  # fmt: skip

    def _get_data_type(self, dtype_name: str) -> Any:
        return getattr(self.frontend.data_type, DATA_TYPE_NAMES[dtype_name])

    def has_tensor(self, name: str) -> bool:
        return name in self.specs

    def add_input(self, name: str) -> Any:
        """Return a node that reads the tensor `name`, or None if the graph has no such tensor."""
        if name not in self.specs:
            return None
        uid, dtype_id, (sizes, strides) = self.specs[name]
        return self.graph._make_tensor(sizes, strides, self._get_data_type(DTYPES[dtype_id].name), name=name, uid=uid)

    def set_layout(self, node: Any, name: str) -> Any:
        sizes, strides = self.specs[name][2]
        return node.set_dim(sizes).set_stride(strides)

    def set_output(self, node: Any, name: str) -> None:
        uid, dtype_id, _ = self.specs[name]
        self.set_layout(node, name).set_output(True).set_uid(uid)
        node._set_data_type(self._get_data_type(DTYPES[dtype_id].name))

    def _compute_workspace_limit(self) -> int:
        extents = (
            max(map(int.__mul__, *layout)) * DTYPES[dtype_id].itemsize for _, dtype_id, layout in self.specs.values()
        )
        return max(MIN_WORKSPACE_LIMIT, 2 * sum(extents))

    def _is_unsupported(self, error: Exception) -> bool:
        """Return whether `error` means "not supported". The frontend raises the same type for a failed build."""
        if status := re.search(r"(?:cudnn_status|code): (CUDNN_STATUS_\w+)", str(error)):
            return "NOT_SUPPORTED" in status[1]
        return isinstance(error, self.frontend.cudnnGraphNotSupportedError)

    def build_candidates(self, max_count: int) -> list[int]:
        """Return the indices of the best execution plans by cuDNN's heuristics, or none if it has no engine."""
        graph, frontend, indices, failures = self.graph, self.frontend, [], []
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([getattr(frontend.heur_mode, name) for name in self.heuristic_modes])
        except Exception as error:
            if self._is_unsupported(error):
                return []
            raise
        graph.select_numeric_notes([getattr(frontend.numerical_note, name) for name in self.required_notes])
        graph.deselect_numeric_notes([getattr(frontend.numerical_note, name) for name in self.excluded_notes])
        graph.deselect_behavior_notes([getattr(frontend.behavior_note, name) for name in self.excluded_behaviors])
        graph.deselect_workspace_greater_than(self._compute_workspace_limit())
        for index in range(graph.get_execution_plan_count()):
            try:
                graph.build_plan_at_index(index)
            except Exception as error:
                if not self._is_unsupported(error):
                    failures.append(str(error))
                continue
            indices.append(index)
            if len(indices) == max_count:
                break
        if failures and not indices:
            raise RuntimeError(failures[0])
        return indices


class Plan:
    """A built graph. If it has several candidates, its first run outside a stream capture keeps the fastest."""

    def __init__(self, graph: Any, indices: list[int]) -> None:
        self.graph = graph
        self.candidates = [(index, graph.get_workspace_size_plan_at_index(index)) for index in indices]

    def execute(self, context: Context, addresses: Sequence[int]) -> None:
        """Enqueue the graph on the tensors at `addresses`, which are aligned to 16 bytes."""
        pointers = dict(enumerate(addresses, 1))
        context.keep_alive(self)
        with CUDNN.use_handle(context) as handle:
            if len(self.candidates) > 1 and not context.is_capturing():
                self.candidates = [
                    min(self.candidates, key=functools.partial(self._time_run, context, handle, pointers))
                ]
            self._run(context, handle, pointers, self.candidates[0])

    def _run(self, context: Context, handle: object, pointers: dict[int, int], candidate: tuple[int, int]) -> None:
        index, workspace_bytes = candidate
        _workspace, address = allocate_workspace(context, workspace_bytes)
        # No graph reads its outputs, so it can run again if loading its kernel ran out of memory.
        CUDNN.call_idempotent(context, self.graph._execute_plan_at_index, pointers, address, index, handle)

    def _time_run(
        self, context: Context, handle: object, pointers: dict[int, int], candidate: tuple[int, int]
    ) -> float:
        stream, start, end = context.get_current_stream(), RawEvent(context, True), RawEvent(context, True)
        try:
            self._run(context, handle, pointers, candidate)
        except OutOfMemoryError:
            return float("inf")
        start.record(stream)
        for _ in range(BENCHMARK_REPETITIONS):
            self._run(context, handle, pointers, candidate)
        end.record(stream)
        end.synchronize()
        return float(start.get_elapsed_milliseconds(end))


_NOT_CACHED = object()
_plans: collections.OrderedDict[Hashable, Plan | None] = collections.OrderedDict()  # the least recently used first
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_plans))  # at exit, and in a forked child, cuDNN must not be called


def get_plan(
    context: Context,
    add_operations: Callable[..., None],
    tensors: tuple[TensorSpec, ...],
    options: tuple[Hashable, ...],
    can_benchmark: bool = False,
) -> Plan | None:
    """Return the plan of the graph that `add_operations(builder, *options)` defines, or None if it is not supported."""
    candidate_count = cudnn_flags.benchmark_limit if can_benchmark and cudnn_flags.benchmark else 1  # 0 means all
    key = context.device_index, add_operations, tensors, options, candidate_count

    def build_plan(handle: object) -> Plan | None:
        while len(_plans) >= MAX_PLAN_COUNT and not context.is_capturing():  # unloading a kernel may synchronize
            _plans.popitem(last=False)
        builder = GraphBuilder(tensors, context.capability, handle=handle)
        add_operations(builder, *options)
        indices = builder.build_candidates(candidate_count)
        return Plan(builder.graph, indices) if indices else None

    plan: Any = _plans.pop(key, _NOT_CACHED)
    if plan is _NOT_CACHED:
        with CUDNN.use_handle(context) as handle:
            plan = CUDNN.call_idempotent(context, build_plan, handle)
    _plans[key] = plan
    return plan
