"""Buffer protocol requests, made through the C API with ctypes."""

import ctypes

import pytest

import ctensor

WRITABLE, FORMAT, ND, STRIDES, C_ORDER, F_ORDER, ANY_ORDER, INDIRECT = 1, 4, 8, 0x18, 0x38, 0x58, 0x98, 0x118
get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
release_buffer = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyBuffer_Release", ctypes.pythonapi))
SizePointer = ctypes.POINTER(ctypes.c_ssize_t)


class Buffer(ctypes.Structure):
    _fields_ = (
        ("buf", ctypes.c_void_p),
        ("obj", ctypes.c_void_p),
        ("len", ctypes.c_ssize_t),
        ("itemsize", ctypes.c_ssize_t),
        ("readonly", ctypes.c_int),
        ("ndim", ctypes.c_int),
        ("format", ctypes.c_char_p),
        ("shape", SizePointer),
        ("strides", SizePointer),
        ("suboffsets", SizePointer),
        ("internal", ctypes.c_void_p),
    )


def request_buffer(exporter, flags):
    view = Buffer()
    try:
        get_buffer(exporter, ctypes.byref(view), flags)
    except BufferError:
        return "rejected"
    size_lists = [sizes[: view.ndim] if sizes else None for sizes in (view.shape, view.strides, view.suboffsets)]
    fields = view.buf, view.len, view.itemsize, view.readonly, view.ndim, view.format, *size_lists
    release_buffer(ctypes.byref(view))
    return fields


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize(
    "create_view",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[1, 2],
        lambda x: x[::-1],
        lambda x: x[:, ::2],
        lambda x: x[0].expand(2, 3),
    ],
)
def test_buffer_requests_match_memoryview(create_view, readonly):
    tensor = create_view(ctensor.frombuffer((bytes if readonly else bytearray)(24), dtype=ctensor.int32).view(2, 3))
    for layout_flags in (0, ND, STRIDES, C_ORDER, F_ORDER, ANY_ORDER, INDIRECT):
        for extra_flags in (0, WRITABLE, FORMAT, WRITABLE | FORMAT)[: 4 if layout_flags else 2]:
            assert request_buffer(tensor, layout_flags | extra_flags) == request_buffer(
                memoryview(tensor.numpy()), layout_flags | extra_flags
            )


def test_sparse_tensor_has_no_buffer_or_array_interface():
    sparse_tensor = ctensor.ones(2).to_sparse()
    assert request_buffer(sparse_tensor, STRIDES) == "rejected"
    assert not hasattr(sparse_tensor, "__array_interface__")
