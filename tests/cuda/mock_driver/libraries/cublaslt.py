"""cuBLASLt's descriptors, heuristic and matmul. The constants are those of cublasLt.h.

The algorithm that the heuristic returns demands all that it was offered: the full alignment of each operand, and a
workspace. It runs only the configuration that it was chosen for.
"""

import ctypes
import itertools

import numpy as np
from cuda import pathfinder

from . import DeviceArray, enqueue, export, get_current_device, require

pathfinder.load_nvidia_dynamic_lib("cublas")

from . import cublas  # noqa: E402
from .cublas import EXECUTION_FAILED, INVALID_VALUE, NOT_INITIALIZED, NOT_SUPPORTED, PLAIN  # noqa: E402

EPILOGUE_DEFAULT, EPILOGUE_BIAS = 1, 4
REDUCTION_IN_COMPUTE_TYPE = 2
WORKSPACE_BYTES = 1000
MIN_ALIGNMENT = 4  # below which the heuristic finds no algorithm

# By the value of an attribute: its name, its type and its default.
ATTRIBUTES = {
    "descriptor": {
        3: ("a_operation", ctypes.c_int32, PLAIN),
        4: ("b_operation", ctypes.c_int32, PLAIN),
        7: ("epilogue", ctypes.c_uint32, EPILOGUE_DEFAULT),
        8: ("bias", ctypes.c_size_t, 0),
        10: ("bias_stride", ctypes.c_int64, 0),
    },
    "layout": {5: ("batch_count", ctypes.c_int32, 1), 6: ("batch_stride", ctypes.c_int64, 0)},
    "preference": {
        1: ("workspace_bytes", ctypes.c_uint64, 0),
        3: ("reduction_schemes", ctypes.c_uint32, 7),
        **{5 + index: (f"{name}_alignment", ctypes.c_uint32, 256) for index, name in enumerate("abcd")},
    },
}


class HeuristicResult(ctypes.Structure):
    _fields_ = (
        ("algorithm", ctypes.c_uint64 * 8),
        ("workspace_bytes", ctypes.c_size_t),
        ("status", ctypes.c_int),
        ("wave_count", ctypes.c_float),
        ("reserved", ctypes.c_int * 4),
    )


objects = {kind: {} for kind in ("handle", *ATTRIBUTES)}  # by kind and address
algorithms = []  # for each: its configuration, its alignments, the bias's alignment and the size of its workspace
_addresses = itertools.count(0x1000, 16)


def create_object(kind, pointer, **values):
    address = ctypes.c_size_t.from_address(pointer).value = next(_addresses)
    objects[kind][address] = {name: default for name, _, default in ATTRIBUTES.get(kind, {}).values()} | values


def get_object(kind, address):
    require(address in objects[kind], NOT_INITIALIZED if kind == "handle" else INVALID_VALUE)
    return objects[kind][address]


def export_object_functions(kind, prefix):
    @export(f"{prefix}Destroy")
    def destroy(address):
        get_object(kind, address)
        del objects[kind][address]

    def set_attribute(address, attribute, buffer, nbytes):
        require(attribute in ATTRIBUTES[kind], NOT_SUPPORTED)
        name, value_type, _ = ATTRIBUTES[kind][attribute]
        require(buffer and nbytes == ctypes.sizeof(value_type), INVALID_VALUE)
        get_object(kind, address)[name] = value_type.from_address(buffer).value

    if kind in ATTRIBUTES:
        export(f"{prefix}SetAttribute")(set_attribute)


export("cublasLtGetStatusName")(cublas.describe_status)
export("cublasLtGetStatusString")(cublas.describe_status)
export_object_functions("handle", "cublasLt")
export_object_functions("descriptor", "cublasLtMatmulDesc")
export_object_functions("layout", "cublasLtMatrixLayout")
export_object_functions("preference", "cublasLtMatmulPreference")


@export("cublasLtCreate")
def create(pointer):
    require(get_current_device() >= 0, NOT_INITIALIZED)
    create_object("handle", pointer, device_index=get_current_device())


@export("cublasLtMatmulDescCreate")
def create_descriptor(pointer, compute_type, scale_type):
    create_object("descriptor", pointer, compute_type=compute_type, scale_type=scale_type)


@export("cublasLtMatrixLayoutCreate")
def create_layout(pointer, data_type, row_count, column_count, leading_dim):
    create_object("layout", pointer, type=data_type, shape=(row_count, column_count), leading_dim=leading_dim)


@export("cublasLtMatmulPreferenceCreate")
def create_preference(pointer):
    create_object("preference", pointer)


def get_configuration(handle, descriptor, *layouts):
    """Check that the descriptors agree, and return copies of them. The descriptor's has no bias pointer."""
    require(get_object("handle", handle)["device_index"] == get_current_device(), EXECUTION_FAILED)
    descriptor = get_object("descriptor", descriptor) | {"bias": None}
    a, b, c, d = layouts = [get_object("layout", layout).copy() for layout in layouts]
    require(all(layout["leading_dim"] >= layout["shape"][0] for layout in layouts), INVALID_VALUE)
    require(len({layout["batch_count"] for layout in layouts}) == 1, INVALID_VALUE)
    a["shape"] = a["shape"][:: 1 if descriptor["a_operation"] == PLAIN else -1]
    b["shape"] = b["shape"][:: 1 if descriptor["b_operation"] == PLAIN else -1]
    (m, k), (b_row_count, n) = a["shape"], b["shape"]
    require(k == b_row_count and c["shape"] == d["shape"] == (m, n), INVALID_VALUE)
    require(descriptor["epilogue"] in (EPILOGUE_DEFAULT, EPILOGUE_BIAS), NOT_SUPPORTED)
    require(a["type"] == b["type"] and c["type"] == d["type"], NOT_SUPPORTED)
    scale_dtype = cublas.SCALE_DTYPES.get((descriptor["compute_type"], a["type"], d["type"]))
    require(scale_dtype == cublas.DTYPES.get(descriptor["scale_type"], ""), NOT_SUPPORTED)
    return descriptor, *layouts


@export("cublasLtMatmulAlgoGetHeuristic")
def get_heuristic(handle, descriptor, a, b, c, d, preference, requested_count, results, count_pointer):
    configuration, preference = get_configuration(handle, descriptor, a, b, c, d), get_object("preference", preference)
    require(requested_count > 0 and results and count_pointer, INVALID_VALUE)
    # The other schemes are valid, but round partial sums to the output's dtype.
    require(preference["reduction_schemes"] == REDUCTION_IN_COMPUTE_TYPE, INVALID_VALUE)
    alignments = [preference[f"{name}_alignment"] for name in "abcd"]
    require(min(alignments) >= MIN_ALIGNMENT, NOT_SUPPORTED)
    bias = get_object("descriptor", descriptor)["bias"] | 256
    workspace_bytes = min(preference["workspace_bytes"], WORKSPACE_BYTES)
    algorithms.append((configuration, alignments, max(bias & -bias, 16), workspace_bytes))
    result = HeuristicResult.from_address(results)
    result.algorithm[0], result.workspace_bytes, result.status = len(algorithms) - 1, workspace_bytes, 0
    ctypes.c_int.from_address(count_pointer).value = 1


# fmt: off
@export("cublasLtMatmul", is_launch=True)
def matmul(handle, descriptor, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, algorithm, workspace,
           workspace_bytes, stream):
    # fmt: on
    bias = get_object("descriptor", descriptor)["bias"]
    descriptor, *layouts = configuration = get_configuration(handle, descriptor, a_layout, b_layout, c_layout, d_layout)
    require(algorithm, INVALID_VALUE)
    algorithm_index = ctypes.c_uint64.from_address(algorithm).value
    expected_configuration, alignments, bias_alignment, required_bytes = algorithms[algorithm_index]
    # The real library may fault in these cases, and so they are no errors that a caller can recover from.
    assert configuration == expected_configuration, "the algorithm was chosen for another configuration"
    workspace = DeviceArray(workspace, "u1", [workspace_bytes], is_written=True)
    assert workspace_bytes >= required_bytes and workspace.is_valid(256), "the workspace is too small or misaligned"
    operations, arrays = (descriptor["a_operation"], descriptor["b_operation"], PLAIN, PLAIN), []
    for address, layout, operation, alignment in zip((a, b, c, d), layouts, operations, alignments, strict=True):
        shape, dtype = (layout["batch_count"], *layout["shape"]), np.dtype(cublas.DTYPES[layout["type"]])
        assert (address | layout["batch_stride"] * dtype.itemsize) % alignment == 0, "misaligned operand"
        strides = layout["leading_dim"], layout["batch_stride"]
        arrays.append(cublas.describe_matrices(address, dtype, shape, *strides, operation, is_written=len(arrays) == 3))
    assert (c, c_layout) == (d, d_layout) or not arrays[2].overlaps(arrays[3]), "C overlaps D"
    if descriptor["epilogue"] == EPILOGUE_BIAS:
        arrays.append(DeviceArray(bias, dtype, (*shape[:2], 1), (descriptor["bias_stride"], 1, 0)))
        assert arrays[-1].is_valid(bias_alignment) and descriptor["bias_stride"] * dtype.itemsize % 16 == 0, "bad bias"
    scale_dtype = cublas.DTYPES[descriptor["scale_type"]]
    alpha, beta = cublas.read_host_scalar(alpha, scale_dtype), cublas.read_host_scalar(beta, scale_dtype)

    def compute(workspace, a, b, c, d, bias=None):
        workspace[:] = 0xFF
        result = alpha * cublas.multiply_matrices(a, b, scale_dtype, descriptor["compute_type"])
        result = result + beta * c.astype(scale_dtype) if beta else result
        d[...] = result if bias is None else result + bias.astype(scale_dtype)

    require(enqueue(stream, "cublasLtMatmul", compute, workspace, *arrays), EXECUTION_FAILED)
