"""DLPack's structs, read and written with ctypes in the layout of dlpack.h."""

import ctypes
import threading
import weakref

import numpy as np
import pytest

import ctensor

CAPSULE_NAME, FLAG_READ_ONLY, FLAG_IS_COPIED = b"dltensor_versioned", 1, 2
Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # ctypes releases the GIL around a call
create_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
set_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)


class DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Producer:
    """A producer of the int32 values 0 to 7, by default as a 2 x 3 matrix with NULL strides."""

    def __init__(self, shape=(2, 3), **fields):
        self.memory, self.shape, self.deletions = np.arange(8, dtype="i4"), (ctypes.c_int64 * len(shape))(*shape), []
        defaults = {"major": 1, "minor": 3, "deleter": Deleter(self.deletions.append), "data": self.memory.ctypes.data}
        defaults |= {"device_type": 1, "ndim": len(shape), "bits": 32, "lanes": 1, "shape": self.shape}
        self.managed = DLManagedTensorVersioned(**defaults | fields)

    def __dlpack__(self, **kwargs):
        return create_capsule(ctypes.addressof(self.managed), CAPSULE_NAME, None)


def export_capsule(tensor, **kwargs):
    capsule = tensor.__dlpack__(max_version=(1, 3), **kwargs)
    return capsule, DLManagedTensorVersioned.from_address(get_capsule_pointer(capsule, CAPSULE_NAME))


def test_import_applies_offset_and_calls_deleter_once():
    producer = Producer(byte_offset=8, flags=FLAG_READ_ONLY)
    row = ctensor.from_dlpack(producer)[1]
    assert (row.tolist(), row.readonly, producer.deletions) == ([5, 6, 7], True, [])
    del row
    assert producer.deletions == [ctypes.addressof(producer.managed)]


def test_import_accepts_scalar_empty_tensor_and_null_deleter():
    scalar_producer, empty_producer = Producer((), byte_offset=4, deleter=Deleter()), Producer((0, 3), data=None)
    assert ctensor.from_dlpack(scalar_producer).tolist() == 1
    assert np.asarray(ctensor.from_dlpack(empty_producer)).shape == (0, 3)


@pytest.mark.parametrize(
    "fields",
    [{"major": 2}, {"lanes": 4}, {"bits": 24}, {"device_type": 8}, {"ndim": -1}, {"data": None}, {"shape": (-1, 2)}],
)
def test_rejected_capsule_is_not_consumed(fields):
    producer = Producer(**fields)
    capsule = producer.__dlpack__()
    with pytest.raises((BufferError, RuntimeError)):
        ctensor.from_dlpack(capsule)
    assert get_capsule_pointer(capsule, CAPSULE_NAME)
    assert producer.deletions == []


def test_import_requests_copy_of_unshareable_memory():
    for array in (np.frombuffer(bytearray(range(13)), "i4", offset=1), np.array([(1, 2), (3, 4)], "f8,u1")["f0"]):
        for copy in (None, True):
            assert ctensor.from_dlpack(array, copy=copy).tolist() == array.tolist()
        with pytest.raises((BufferError, ValueError)):
            ctensor.from_dlpack(array, copy=False)

    class RemoteProducer(Producer):
        def __dlpack__(self, dl_device=(8, 0), **kwargs):
            self.managed.device_type = dl_device[0]
            return super().__dlpack__()

    remote_producer = RemoteProducer()
    with pytest.raises(BufferError, match="device"):
        ctensor.from_dlpack(remote_producer)
    assert ctensor.from_dlpack(remote_producer, device="cpu").tolist() == [[0, 1, 2], [3, 4, 5]]


def test_export_fills_struct_fields():
    tensor = ctensor.zeros(3, 4)[1:].T
    _capsule, managed = export_capsule(tensor, copy=False, dl_device=(1, 0))
    assert (managed.major, managed.flags, managed.data, managed.byte_offset) == (1, 0, tensor.data_ptr(), 0)
    assert (managed.shape[:2], managed.strides[:2], managed.code, managed.bits) == ([4, 2], [1, 4], 2, 32)
    readonly_tensor = ctensor.frombuffer(b"ab", dtype=ctensor.uint8)
    for source, copy, flags in [
        (tensor, True, FLAG_IS_COPIED),
        (tensor[::-1], None, FLAG_IS_COPIED),
        (readonly_tensor, None, 1),
        (readonly_tensor, True, FLAG_IS_COPIED),
    ]:
        _capsule, managed = export_capsule(source, copy=copy)
        assert managed.flags == flags
    _capsule, managed = export_capsule(tensor[:0])
    assert managed.data is None
    assert '"dltensor"' in repr(tensor.__dlpack__(max_version=(0, 8)))
    with pytest.raises(BufferError, match="stream"):
        tensor.__dlpack__(stream=1)


def test_deleter_runs_on_any_thread_without_gil():
    array = np.ones(3)
    array_ref = weakref.ref(array)
    capsule, managed = export_capsule(ctensor.from_numpy(array))
    set_capsule_name(capsule, b"used_dltensor_versioned")
    del array, capsule
    assert array_ref() is not None
    deleter = Deleter(ctypes.cast(managed.deleter, ctypes.c_void_p).value)
    thread = threading.Thread(target=deleter, args=(ctypes.addressof(managed),))
    thread.start()
    thread.join()
    assert array_ref() is None


@pytest.mark.parametrize(
    "fields", [{"byte_offset": 2**64 - 16}, {"strides": (ctypes.c_int64 * 2)(-(2**60), 1)}, {"data": 2**64 - 16}]
)
def test_import_rejects_elements_outside_address_space(fields):
    producer = Producer(**fields)
    with pytest.raises((BufferError, ValueError), match="address space"):
        ctensor.from_dlpack(producer.__dlpack__())


def test_exported_strides_are_positive():
    producer = Producer((1, 3), strides=(ctypes.c_int64 * 2)(-(2**63), 1))
    capsule, managed = export_capsule(ctensor.from_dlpack(producer))
    assert min(managed.strides[:2]) > 0
    del capsule


@pytest.mark.parametrize("device", [(3, 0), (13, 0), (1, 1)])
def test_export_rejects_unavailable_device(device):
    with pytest.raises(BufferError, match="device"):
        ctensor.ones(2).__dlpack__(dl_device=device)


def test_capsule_with_restored_name_is_freed():
    array = np.ones(3)
    array_ref = weakref.ref(array)
    capsule, _managed = export_capsule(ctensor.from_numpy(array))
    set_capsule_name(capsule, CAPSULE_NAME)
    del array, capsule
    assert array_ref() is None


def test_export_of_empty_tensor_does_not_copy():
    _capsule, managed = export_capsule(ctensor.ones(2, 3)[:0, ::-1], copy=False)
    assert (managed.flags, managed.shape[:2]) == (0, [0, 3])
