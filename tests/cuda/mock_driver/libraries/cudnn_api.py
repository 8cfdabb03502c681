"""The part of cudnn_graph.h that the frontend uses. That header comes only with the whole library, so this restates it.

test_cudnn.py compares the constants with the header wherever it is installed.
"""

import ctypes
import functools

from .. import build
from . import shared_objects

VERSION = 91900


def _parse_constants(text):
    """Return the constants of `text`, in which one without a value follows the previous one."""
    constants, value = {}, -1
    for name, _, number in (item.partition("=") for item in text.split()):
        constants[name] = value = int(number) if number else value + 1
    return constants


# By prefix
CONSTANTS = {
    "CUDNN_STATUS_": _parse_constants("""
        NOT_INITIALIZED=1001 BAD_PARAM=2000 BAD_PARAM_NULL_POINTER=2002 BAD_PARAM_MISALIGNED_POINTER
        BAD_PARAM_NOT_FINALIZED BAD_PARAM_STREAM_MISMATCH=2007 BAD_PARAM_SHAPE_MISMATCH BAD_PARAM_DUPLICATED_ENTRIES
        BAD_PARAM_ATTRIBUTE_TYPE NOT_SUPPORTED=3000 INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED=4004 EXECUTION_FAILED=5000
    """),
    "CUDNN_DATA_": _parse_constants("FLOAT DOUBLE HALF INT32=4 BFLOAT16=9 INT64 BOOLEAN"),
    "CUDNN_TYPE_": _parse_constants("""
        HANDLE DATA_TYPE BOOLEAN INT64 FLOAT DOUBLE VOID_PTR CONVOLUTION_MODE HEUR_MODE NAN_PROPOGATION=10
        NUMERICAL_NOTE POINTWISE_MODE=14 BACKEND_DESCRIPTOR REDUCTION_OPERATOR_TYPE=18 BEHAVIOR_NOTE
        TENSOR_REORDERING_MODE INT32=23 RNG_DISTRIBUTION=29
    """),
    "CUDNN_POINTWISE_": _parse_constants("""
        ADD MUL DIV=6 SUB=9 EXP=13 LOG=15 IDENTITY=21 CMP_GT=302 CMP_GE CMP_LT LOGICAL_AND=400 GEN_INDEX=501
        BINARY_SELECT=601
    """),
    "CUDNN_REDUCE_TENSOR_": _parse_constants("ADD MAX=3"),
    "CUDNN_NUMERICAL_NOTE_": _parse_constants(
        "TENSOR_CORE DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION NONDETERMINISTIC=4"
    ),
    "CUDNN_BEHAVIOR_NOTE_": _parse_constants("RUNTIME_COMPILATION"),
    "CUDNN_HEUR_MODE_": _parse_constants("INSTANT B FALLBACK A"),
    "CUDNN_BACKEND_": {
        f"{name}_DESCRIPTOR": value
        for name, value in _parse_constants("""
            POINTWISE CONVOLUTION ENGINE ENGINECFG ENGINEHEUR EXECUTION_PLAN KNOB_CHOICE=7
            OPERATION_CONVOLUTION_FORWARD=10 OPERATION_CONVOLUTION_BACKWARD_FILTER OPERATION_CONVOLUTION_BACKWARD_DATA
            OPERATION_POINTWISE OPERATIONGRAPH=15 VARIANT_PACK TENSOR MATMUL OPERATION_MATMUL REDUCTION=21
            OPERATION_REDUCTION OPERATION_RESHAPE=31 RNG OPERATION_RNG OPERATION_SDPA_FWD=41
        """).items()
    },
}

# By the prefix of an attribute's name: the rest of each name
_ATTRIBUTES = {
    "POINTWISE": "MODE MATH_PREC NAN_PROPAGATION AXIS=9",
    "CONVOLUTION": "COMP_TYPE=100 CONV_MODE DILATIONS FILTER_STRIDES POST_PADDINGS PRE_PADDINGS SPATIAL_DIMS",
    "ENGINEHEUR": "MODE=200 OPERATION_GRAPH RESULTS",
    "ENGINECFG": "ENGINE=300 KNOB_CHOICES=302 WORKSPACE_SIZE SHARED_MEMORY_USED",
    "EXECUTION_PLAN": "HANDLE=400 ENGINE_CONFIG WORKSPACE_SIZE",
    "OPERATION_CONVOLUTION_FORWARD": "ALPHA=700 BETA CONV_DESC W X Y",
    "OPERATION_CONVOLUTION_BWD_DATA": "ALPHA=706 BETA CONV_DESC W DX DY",
    "OPERATION_CONVOLUTION_BWD_FILTER": "ALPHA=712 BETA CONV_DESC DW X DY",
    "OPERATION_POINTWISE": "PW_DESCRIPTOR=750 XDESC BDESC YDESC ALPHA1 ALPHA2 TDESC=758",
    "OPERATIONGRAPH": "HANDLE=800 OPS ENGINE_GLOBAL_COUNT IS_DYNAMIC_SHAPE_ENABLED",
    "TENSOR": "BYTE_ALIGNMENT=900 DATA_TYPE DIMENSIONS STRIDES UNIQUE_ID=906 IS_VIRTUAL IS_BY_VALUE REORDERING_MODE",
    "VARIANT_PACK": "UNIQUE_IDS=1000 DATA_POINTERS WORKSPACE=1003",
    "ENGINE": "OPERATION_GRAPH=1300 GLOBAL_INDEX KNOB_INFO NUMERICAL_NOTE BEHAVIOR_NOTE=1305",
    "MATMUL": "COMP_TYPE=1500 PADDING_VALUE=1503",
    "OPERATION_MATMUL": """ADESC=1520 BDESC CDESC DESC GEMM_M_OVERRIDE_DESC=1525 GEMM_N_OVERRIDE_DESC
        GEMM_K_OVERRIDE_DESC""",
    "REDUCTION": "OPERATOR=1600 COMP_TYPE IS_DETERMINISTIC",
    "OPERATION_REDUCTION": "XDESC=1610 YDESC DESC",
    "OPERATION_RESHAPE": "XDESC=2200 YDESC",
    "RNG": """DISTRIBUTION=2300 NORMAL_DIST_MEAN NORMAL_DIST_STANDARD_DEVIATION UNIFORM_DIST_MAXIMUM
        UNIFORM_DIST_MINIMUM BERNOULLI_DIST_PROBABILITY""",
    "OPERATION_RNG": "YDESC=2310 SEED DESC OFFSET_DESC",
    "OPERATION_SDPA_FWD": "QDESC=2800 KDESC VDESC ODESC STATSDESC SCALEDESC SEQ_LEN_QDESC=2809 SEQ_LEN_KVDESC",
}
CONSTANTS |= {f"CUDNN_ATTR_{prefix}_": _parse_constants(text) for prefix, text in _ATTRIBUTES.items()}


def get_names(prefix):
    """Return the names of the constants of `prefix`, by value."""
    return {value: name for name, value in CONSTANTS[prefix].items()}


# By value: the kind of descriptor that has the attribute, and its short name
ATTRIBUTES = {
    value: (prefix.replace("_BWD_", "_BACKWARD_"), name)
    for prefix in _ATTRIBUTES
    for value, name in get_names(f"CUDNN_ATTR_{prefix}_").items()
}

# The result type, then the type of each parameter. Pointers have the type size_t.
SIGNATURES = {
    "cudnnGetVersion": "size_t",
    "cudnnGetErrorString": "size_t int",
    "cudnnGetLastErrorString": "int size_t size_t",
    "cudnnCreate": "int size_t",
    "cudnnDestroy": "int size_t",
    "cudnnSetStream": "int size_t size_t",
    "cudnnGetStream": "int size_t size_t",
    "cudnnBackendCreateDescriptor": "int int size_t",
    "cudnnBackendDestroyDescriptor": "int size_t",
    "cudnnBackendSetAttribute": "int size_t int int long size_t",
    "cudnnBackendGetAttribute": "int size_t int int long size_t size_t",
    "cudnnBackendFinalize": "int size_t",
    "cudnnBackendExecute": "int size_t size_t size_t",
}


@functools.cache
def load_shared_object():
    declarations = [
        (name, types[0], dict(enumerate(types[1:]))) for name in SIGNATURES if (types := SIGNATURES[name].split())
    ]
    text = shared_objects.PRELUDE + "".join(shared_objects._generate_function(*entry) for entry in declarations)
    target = build.BUILD_DIRECTORY / "libraries" / build.compute_digest(text) / "libcudnn.so"
    shared_object = ctypes.CDLL(str(build.compile_once(target, text, ["-O0", "-w"])))
    shared_objects._declarations.update({name: (shared_object, *types) for name, *types in declarations})
    return shared_object
