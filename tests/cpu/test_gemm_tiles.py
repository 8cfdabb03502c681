"""The single-threaded interface of cpu/gemm.pxd, called through the function pointers that Cython exports."""

import ctypes
import mmap

import numpy as np
import pytest

import ctensor
from ctensor._spec.dtypes import BY_NAME, DTYPES
from ctensor.cpu import gemm

pytestmark = pytest.mark.each_instruction_set
Index = ctypes.c_int64


class Tile(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("dtype_id", ctypes.c_int), ("step", Index), ("pitch", Index))


def load_function(name, result_type, *argument_types):
    capsule = gemm.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(result_type, *argument_types)(get_pointer(capsule, get_name(capsule)))


gemm_add = load_function("gemm_add", None, *[Tile] * 3, *[Index] * 3, ctypes.c_double, Tile, ctypes.c_double)
pack_right = load_function("pack_right", Tile, ctypes.c_void_p, Tile, Index, Index)
get_packed_nbytes = load_function("get_packed_nbytes", Index, ctypes.c_int, Index, Index)
offset_packed = load_function("offset_packed", Tile, Tile, Index, Index)


def make_tile(matrix):
    dtype_id = DTYPES.index(BY_NAME[matrix.dtype.name])
    return Tile(matrix.data_ptr(), dtype_id, matrix.stride(1) * matrix.itemsize, matrix.stride(0) * matrix.itemsize)


def allocate_guarded(nbytes):
    """Return bytes that end at an inaccessible page, so that an access past their end faults."""
    size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    return ctensor.from_numpy(memory[size - nbytes : size])


def make_matrix(rng, row_count, column_count):
    """Return small integers, with a random dtype and order."""
    dtype = [ctensor.float32, ctensor.float32, ctensor.float16, ctensor.bfloat16][rng.integers(4)]
    values = allocate_guarded(row_count * column_count * dtype.itemsize).view(dtype)
    values.copy_(ctensor.from_numpy(rng.integers(-2, 3, len(values), np.int8)))
    return values.view(row_count, column_count) if rng.random() < 0.5 else values.view(column_count, row_count).T


def compute_expected(left, right, alpha, addend, beta):
    product = left.double().numpy() @ right.double().numpy()
    return ctensor.from_numpy(alpha * product + beta * addend.double().numpy()).to(addend.dtype)


def test_gemm_add_accumulates_in_place_with_mixed_dtypes_and_orders():
    rng = np.random.default_rng(0)
    for _ in range(300):
        m, n, k = map(int, rng.choice([1, 3, 8, 13, 33, 70, 150, 277], 3))
        left, right, out = make_matrix(rng, m, k), make_matrix(rng, k, n), make_matrix(rng, m, n)
        alpha, beta = rng.choice([1, -0.5]).item(), rng.choice([0, 1, 2]).item()
        depth = k if rng.random() < 0.9 else 0
        expected = compute_expected(left[:, :depth], right[:depth], alpha, out, beta)
        gemm_add(make_tile(out), make_tile(left), make_tile(right), m, n, depth, alpha, make_tile(out), beta)
        assert out.equal(expected), (m, n, depth, left.stride(), right.stride(), out.stride())


def test_gemm_add_reads_any_part_of_packed_operand():
    rng = np.random.default_rng(1)
    for _ in range(20):
        right = make_matrix(rng, 300, 141)
        buffer = allocate_guarded(get_packed_nbytes(make_tile(right).dtype_id, 300, 141))
        packed = pack_right(buffer.data_ptr(), make_tile(right), 300, 141)
        for row, k, column, n in [(0, 300, 0, 141), (7, 40, 64, 77), (299, 1, 128, 1), (20, 280, 0, 30)]:
            m = int(rng.choice([1, 8, 101]))
            left, out = make_matrix(rng, m, k), make_matrix(rng, m, n)
            expected = compute_expected(left, right[row : row + k, column : column + n], 1, out, 1)
            gemm_add(make_tile(out), make_tile(left), offset_packed(packed, row, column), m, n, k, 1, make_tile(out), 1)
            assert out.equal(expected), (m, row, k, column, n)
