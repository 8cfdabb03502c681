"""cuDNN's backend API, which the real frontend calls: descriptors, heuristics with a few engines, and execution."""

import ctypes
import dataclasses
import itertools

import numpy as np

from . import DeviceArray, cudnn_api, enqueue, export, get_current_device, has_free_memory, require
from .cudnn_operations import CONSTRUCTORS, STATUS, evaluate_graph

HANDLE_BYTES = 1 << 16  # of free memory that the creation of a handle requires
MAX_HEAD_SIZE = 256
KINDS = {value: name.removesuffix("_DESCRIPTOR") for value, name in cudnn_api.get_names("CUDNN_BACKEND_").items()}
TYPE_NAMES = cudnn_api.get_names("CUDNN_TYPE_")
ELEMENT_TYPES = {  # the other types are enums
    **dict.fromkeys(["HANDLE", "VOID_PTR", "BACKEND_DESCRIPTOR"], ctypes.c_size_t),
    **{"BOOLEAN": ctypes.c_bool, "INT64": ctypes.c_int64, "FLOAT": ctypes.c_float, "DOUBLE": ctypes.c_double},
}
STATUS_STRINGS = {value: ctypes.create_string_buffer(f"CUDNN_STATUS_{name}".encode()) for name, value in STATUS.items()}
REQUIRED = object()


@dataclasses.dataclass
class Handle:
    device_index: int
    stream: int = 0


@dataclasses.dataclass(frozen=True)
class Engine:
    numerical_notes: tuple[str, ...] = ()
    behavior_notes: tuple[str, ...] = ()
    workspace_bytes: int = 0
    is_fallback: bool = False


class Descriptor:
    def __init__(self, kind):
        self.kind, self.attributes, self.is_finalized, self.value = kind, {}, False, None

    def get_all(self, name):
        require(name in self.attributes, STATUS["BAD_PARAM"])
        return self.attributes[name]

    def get(self, name, default=REQUIRED):
        if name not in self.attributes and default is not REQUIRED:
            return default
        (value,) = self.get_all(name)
        return value

    def get_tensors(self, names):
        """Return the tensors of attributes. One whose name ends in a question mark may be None."""
        descriptors = [self.get(name.rstrip("?"), None if "?" in name else REQUIRED) for name in names.split()]
        return [descriptor and descriptor.value for descriptor in descriptors]


handles, descriptors = {}, {}
_addresses = itertools.count(0x1000, 16)

# For tests
built_plan_count = 0
last_engine = None
rejected_kinds = set()  # no engine supports a graph with one of these operations
build_status = execution_status = 0


def get_handle(address):
    require(address in handles, STATUS["BAD_PARAM"])
    require(handles[address].device_index == get_current_device(), STATUS["BAD_PARAM_STREAM_MISMATCH"])
    return handles[address]


def get_descriptor(address, is_finalized):
    require(address in descriptors, STATUS["BAD_PARAM_NULL_POINTER"])
    require(descriptors[address].is_finalized == is_finalized, STATUS["BAD_PARAM_NOT_FINALIZED"])
    return descriptors[address]


# ---- Graphs and their engines


class Graph:
    def __init__(self, descriptor):
        self.device_index = get_handle(descriptor.get("HANDLE")).device_index
        self.operations = [operation.value for operation in descriptor.get_all("OPS")]
        self.kinds = {operation.kind for operation in self.operations}
        all_tensors = {tensor for op in self.operations for tensor in op.inputs + op.outputs if tensor}
        require(len({tensor.uid for tensor in all_tensors}) == len(all_tensors), STATUS["BAD_PARAM_DUPLICATED_ENTRIES"])
        self.tensors = sorted(
            (tensor for tensor in all_tensors if not tensor.is_virtual), key=lambda tensor: tensor.uid
        )
        self.output_uids = {tensor.uid for operation in self.operations for tensor in operation.outputs if tensor}

    def list_engines(self):
        if self.kinds & rejected_kinds:
            return []
        if self.kinds & {"MATMUL", "ATTENTION"}:
            return [Engine(("TENSOR_CORE",), ("RUNTIME_COMPILATION",), 512)] if self.is_valid_attention() else []
        is_channels_last = all(tensor.is_channels_last() for tensor in self.tensors)
        if len({tensor.dtype for tensor in self.tensors}) > 1 or not (
            is_channels_last or all(tensor.is_contiguous() for tensor in self.tensors)
        ):
            return []
        if self.kinds == {"CONVOLUTION", "ADD"}:
            return [Engine(("TENSOR_CORE",), ("RUNTIME_COMPILATION",)), *[Engine(("TENSOR_CORE",))] * is_channels_last]
        return [
            Engine(("DOWN_CONVERT_INPUTS",)),
            Engine(("REDUCED_PRECISION_REDUCTION",)),
            Engine(workspace_bytes=1 << 40),
            Engine(("TENSOR_CORE", *["NONDETERMINISTIC"] * ("CONVOLUTION" not in self.kinds)), workspace_bytes=1000),
            Engine(is_fallback=True),
        ]

    def is_valid_attention(self):
        """Return whether the matrices meet the requirements of the fused kernels, which use 16-byte accesses."""
        matrices = [tensor for tensor in self.tensors if tensor.dtype.itemsize == 2]
        is_aligned = all(
            [stride for stride in tensor.strides if stride % 8] == [1] and tensor.alignment >= 16 for tensor in matrices
        )
        has_dense_vectors = all(tensor.is_contiguous() for tensor in self.tensors if tensor.dtype.itemsize != 2)
        head_size = self.tensors[0].shape[3]
        return (
            len({tensor.dtype for tensor in matrices}) == 1
            and is_aligned
            and has_dense_vectors
            and head_size <= MAX_HEAD_SIZE
        )


def create_engine_config(graph, index, engine):
    def encode_notes(prefix, names):
        return tuple(cudnn_api.CONSTANTS[prefix][name] for name in names)

    engine_descriptor, config = Descriptor("ENGINE"), Descriptor("ENGINECFG")
    engine_descriptor.attributes = {
        "GLOBAL_INDEX": (index,),
        "NUMERICAL_NOTE": encode_notes("CUDNN_NUMERICAL_NOTE_", engine.numerical_notes),
        "BEHAVIOR_NOTE": encode_notes("CUDNN_BEHAVIOR_NOTE_", engine.behavior_notes),
    }
    config.attributes = {
        "ENGINE": (engine_descriptor,), "KNOB_CHOICES": (), "WORKSPACE_SIZE": (engine.workspace_bytes,),
        "SHARED_MEMORY_USED": (0,),
    }  # fmt: skip
    config.value, config.is_finalized, engine_descriptor.is_finalized = (graph, engine), True, True
    return config


def query_heuristics(descriptor):
    graph = descriptor.get("OPERATION_GRAPH").value
    is_fallback = descriptor.get("MODE") == cudnn_api.CONSTANTS["CUDNN_HEUR_MODE_"]["FALLBACK"]
    engines = [entry for entry in enumerate(graph.list_engines()) if entry[1].is_fallback == is_fallback]
    descriptor.attributes["RESULTS"] = tuple(create_engine_config(graph, *entry) for entry in engines)


def build_plan(descriptor):
    global built_plan_count
    config = descriptor.get("ENGINE_CONFIG")
    require(config.value[0].device_index == get_current_device(), STATUS["BAD_PARAM"])
    descriptor.attributes["WORKSPACE_SIZE"] = config.get_all("WORKSPACE_SIZE")
    require(not build_status, build_status)
    built_plan_count += 1
    return config.value


FINALIZERS = CONSTRUCTORS | {"OPERATIONGRAPH": Graph, "ENGINEHEUR": query_heuristics, "EXECUTION_PLAN": build_plan}


# ---- The C API


@export("cudnnGetVersion")
def get_version():
    return cudnn_api.VERSION


@export("cudnnGetErrorString")
def get_error_string(status):
    return ctypes.addressof(STATUS_STRINGS[status])


@export("cudnnGetLastErrorString")
def get_last_error_string(message, max_size):
    ctypes.memset(message, 0, min(max_size, 1))


@export("cudnnCreate")
def create_handle(result):
    require(get_current_device() >= 0, STATUS["NOT_INITIALIZED"])
    require(has_free_memory(HANDLE_BYTES), STATUS["INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"])
    ctypes.c_size_t.from_address(result).value = address = next(_addresses)
    handles[address] = Handle(get_current_device())


@export("cudnnDestroy")
def destroy_handle(handle):
    get_handle(handle)
    del handles[handle]


@export("cudnnSetStream")
def set_stream(handle, stream):
    get_handle(handle).stream = stream


@export("cudnnGetStream")
def get_stream(handle, result):
    ctypes.c_size_t.from_address(result).value = get_handle(handle).stream


@export("cudnnBackendCreateDescriptor")
def create_descriptor(kind, result):
    ctypes.c_size_t.from_address(result).value = address = next(_addresses)
    descriptors[address] = Descriptor(KINDS[kind])


@export("cudnnBackendDestroyDescriptor")
def destroy_descriptor(address):
    require(descriptors.pop(address, None), STATUS["BAD_PARAM_NULL_POINTER"])


def access_elements(descriptor, attribute, element_type, count, address):
    """Return the attribute's name, and the caller's array."""
    kind, name = cudnn_api.ATTRIBUTES[attribute]
    require(kind == descriptor.kind and count >= 0, STATUS["BAD_PARAM"])
    return name, (ELEMENT_TYPES.get(TYPE_NAMES[element_type], ctypes.c_int) * (count if address else 0)).from_address(
        address
    )


@export("cudnnBackendSetAttribute")
def set_attribute(address, attribute, element_type, count, array):
    descriptor = get_descriptor(address, is_finalized=False)
    name, elements = access_elements(descriptor, attribute, element_type, count, array)
    if TYPE_NAMES[element_type] == "BACKEND_DESCRIPTOR":
        elements = [get_descriptor(element, is_finalized=True) for element in elements]
    descriptor.attributes[name] = tuple(elements)


@export("cudnnBackendGetAttribute")
def get_attribute(address, attribute, element_type, requested_count, actual_count, array):
    descriptor = get_descriptor(address, is_finalized=True)
    name, elements = access_elements(descriptor, attribute, element_type, requested_count, array)
    values = descriptor.get_all(name)
    if actual_count:
        ctypes.c_int64.from_address(actual_count).value = min(len(values), len(elements) or len(values))
    for index, value in enumerate(values[: len(elements)]):
        if TYPE_NAMES[element_type] == "BACKEND_DESCRIPTOR":  # the caller's descriptors receive the contents
            vars(descriptors[elements[index]]).update(vars(value))
        else:
            elements[index] = value


@export("cudnnBackendFinalize")
def finalize(address):
    descriptor = get_descriptor(address, is_finalized=False)
    if descriptor.kind in FINALIZERS:
        descriptor.value = FINALIZERS[descriptor.kind](descriptor)
    descriptor.is_finalized = True


@export("cudnnBackendExecute", is_launch=True)
def execute(handle_address, plan, variant_pack):
    global last_engine
    handle, pack = get_handle(handle_address), get_descriptor(variant_pack, is_finalized=True)
    graph, engine = get_descriptor(plan, is_finalized=True).value
    require(graph.device_index == handle.device_index, STATUS["BAD_PARAM"])
    require(not execution_status, execution_status)
    addresses = dict(zip(pack.get_all("UNIQUE_IDS"), pack.get_all("DATA_POINTERS"), strict=True))
    constants, arrays = {}, {}
    for tensor in graph.tensors:
        require(address := addresses.get(tensor.uid), STATUS["BAD_PARAM_NULL_POINTER"])
        if tensor.is_by_value:
            constants[tensor.uid] = np.frombuffer(ctypes.string_at(address, tensor.dtype.itemsize), tensor.dtype)
            continue
        is_written = tensor.uid in graph.output_uids
        arrays[tensor.uid] = DeviceArray(address, tensor.dtype, tensor.shape, tensor.strides, is_written=is_written)
        # The frontend places its own tensors in the workspace, and does not align all of them as it declares.
        alignment = tensor.alignment if tensor.dtype.itemsize == 2 or not is_written else None
        require(arrays[tensor.uid].is_valid(alignment), STATUS["BAD_PARAM_MISALIGNED_POINTER"])
    workspace = DeviceArray(pack.get("WORKSPACE"), "u1", [engine.workspace_bytes], is_written=True)
    require(workspace.is_valid(), STATUS["BAD_PARAM"])
    for first, second in itertools.combinations([workspace, *arrays.values()], 2):
        require(not ((first.is_written or second.is_written) and first.overlaps(second)), STATUS["BAD_PARAM"])
    rounds_to_tf32 = "TENSOR_CORE" in engine.numerical_notes and graph.tensors[0].dtype == "f4"

    def compute(scratch, *memory):
        scratch[...] = 0xFF
        evaluate_graph(graph.operations, constants | dict(zip(arrays, memory, strict=True)), rounds_to_tf32)

    require(enqueue(handle.stream, "cudnn", compute, workspace, *arrays.values()), STATUS["EXECUTION_FAILED"])
    last_engine = engine
