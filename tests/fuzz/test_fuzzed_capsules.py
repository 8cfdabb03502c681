"""A capsule with any fields is either imported as its fields specify, or rejected without being consumed."""

import ctypes
import itertools
import math
import random

import numpy as np

import ctensor
from tests.interop.test_dlpack import (
    CAPSULE_NAME,
    Deleter,
    DLManagedTensorVersioned,
    create_capsule,
    export_capsule,
    get_capsule_pointer,
)
from tests.support.fuzzing import run_fuzzer, run_fuzzer_in_subprocess

MEMORY = np.random.default_rng(0).integers(0, 2, 4096, np.uint8)
CENTER_ADDRESS = MEMORY.ctypes.data + 2048
EXTREME_VALUES = [0, 1, -1, 2, -3, 2**31, 2**40, 2**60, 2**61, 2**62, -(2**62), 2**63 - 1, 1 - 2**63, -(2**63)]
DTYPE_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
UNSIZED_NAMES = {(6, 8): "bool", (10, 8): "float8_e4m3fn", (12, 8): "float8_e5m2"}
DTYPE_CODES = [*UNSIZED_NAMES, (4, 16), (2, 16), (2, 32), (2, 64), (5, 64), (5, 128)]
DTYPE_CODES += itertools.product((0, 1), (8, 16, 32, 64))
FIELD_MUTATIONS = {
    "major": [0, 2, 2**32 - 1],
    "minor": [0, 99, 2**32 - 1],
    "flags": [1, 2, 3, 4, 2**63, 2**64 - 1],
    "data": [None, CENTER_ADDRESS + 1, CENTER_ADDRESS + 4],
    "device_type": [-1, 0, 2, 3, 4, 11, 13, 2**31 - 1],
    "device_id": [-1, 1, 2**31 - 1],
    "ndim": [-1, 0, 1, 64, 65, 2**31 - 1, -(2**31)],
    "code": [*range(19), 255],
    "bits": [0, 1, 4, 8, 16, 24, 32, 64, 128, 255],
    "lanes": [0, 2, 4, 2**16 - 1],
    "byte_offset": [1, 2, 16, 64, 2**40, 2**63, 2**64 - 16, 2**64 - 1],
    "shape": [None],
    "strides": [None],
    "deleter": [None],
    "versioned": [False],
}


class UnversionedManagedTensor(ctypes.Structure):
    _fields_ = (*DLManagedTensorVersioned._fields_[5:], *DLManagedTensorVersioned._fields_[2:4])


def generate_cases(seed):
    rng = random.Random(seed)
    while True:
        ndim, (code, bits) = rng.randrange(5), rng.choice(DTYPE_CODES)
        case = {
            "major": 1,
            "minor": 3,
            "flags": 0,
            "data": CENTER_ADDRESS,
            "device_type": 1,
            "ndim": ndim,
            "code": code,
        }
        case |= {"bits": bits, "lanes": 1, "byte_offset": 0, "deleter": True, "versioned": True}
        for name, typical_values in (("shape", [0, 1, 1, 2, 2, 3, 4]), ("strides", range(-6, 9))):
            case[name] = [rng.choice(EXTREME_VALUES if rng.random() < 0.12 else typical_values) for _ in range(ndim)]
        yield case | {
            name: rng.choice(FIELD_MUTATIONS[name]) for name in rng.sample(list(FIELD_MUTATIONS), rng.randrange(4))
        }


def pad_dims(values):
    """Pad `values` to one more than the maximum number of dimensions."""
    return None if values is None else [*values, *[1] * 65][:65]


def check_imported_tensor(tensor, case):
    shape, itemsize = (pad_dims(case["shape"]) or [])[: case["ndim"]], case["bits"] // 8
    strides = (pad_dims(case["strides"]) or [math.prod(shape[d + 1 :]) for d in range(len(shape))])[: len(shape)]
    assert list(tensor.shape) == shape and case["lanes"] == 1 and (case["major"] == 1 or not case["versioned"])
    dtype_name = UNSIZED_NAMES.get((case["code"], case["bits"])) or f"{DTYPE_KINDS[case['code']]}{case['bits']}"
    assert str(tensor.dtype) == f"ctensor.{dtype_name}"
    assert tensor.readonly == bool(case["versioned"] and case["flags"] & 1)
    first_address = (case["data"] or 0) + case["byte_offset"]
    spans = [(size - 1) * stride * itemsize for size, stride in zip(shape, strides, strict=True)]
    start_address, end_address = (
        first_address + sum(min(span, 0) for span in spans),
        first_address + sum(max(span, 0) for span in spans) + itemsize,
    )
    if tensor.numel():
        assert 0 < start_address < end_address < 2**64, "the elements must lie within the address space"
        assert (tensor.data_ptr(), tensor.untyped_storage().nbytes()) == (first_address, end_address - start_address)
    if tensor.numel() > 1000 or (
        tensor.numel() and not CENTER_ADDRESS - 2048 <= start_address < end_address <= CENTER_ADDRESS + 2048
    ):
        return "unreadable"  # these elements do not exist, so nothing may read them
    if tensor.numel():
        byte_strides = [stride * itemsize * (size > 1) for size, stride in zip(shape, strides, strict=True)]
        expected = np.ndarray(shape, f"V{itemsize}", MEMORY, first_address - MEMORY.ctypes.data, byte_strides)
        assert tensor.reshape(-1).clone().numpy().tobytes() == expected.tobytes()
    _capsule, reexported_struct = export_capsule(tensor)
    assert (
        reexported_struct.shape[: reexported_struct.ndim] == shape
        and min(reexported_struct.strides[: reexported_struct.ndim], default=0) >= 0
    )
    return "read"


def run_case(case):
    deletions = []
    struct_type = DLManagedTensorVersioned if case["versioned"] else UnversionedManagedTensor
    name = CAPSULE_NAME if case["versioned"] else b"dltensor"
    fields = case | {"deleter": Deleter(deletions.append) if case["deleter"] else Deleter()}
    fields |= {
        key: (case[key] is not None and (ctypes.c_int64 * 65)(*pad_dims(case[key]))) or None
        for key in ("shape", "strides")
    }
    managed = struct_type(**{key: fields[key] for key, _ in struct_type._fields_ if key in fields})
    capsule = create_capsule(ctypes.addressof(managed), name, None)
    try:
        tensor = ctensor.from_dlpack(capsule)
    except (BufferError, RuntimeError, ValueError):
        assert get_capsule_pointer(capsule, name) and not deletions
        return "rejected"
    try:
        assert get_capsule_pointer(capsule, b"used_" + name) and not deletions
        outcome = check_imported_tensor(tensor, case)
    except Exception as error:  # the traceback would keep `tensor` alive after `managed` is freed
        raise error.with_traceback(None) from None
    finally:
        del tensor
    assert deletions == [ctypes.addressof(managed)] * bool(case["deleter"])
    return outcome


def test_from_dlpack_imports_or_rejects_mutated_capsules():
    outcomes = run_fuzzer_in_subprocess(__file__, 10_000)
    assert min(outcomes["read"], outcomes["rejected"]) > 2000 and outcomes["unreadable"] > 50


if __name__ == "__main__":
    run_fuzzer(generate_cases, run_case)
