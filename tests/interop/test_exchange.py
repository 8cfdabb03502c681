"""Sharing memory with NumPy and PyTorch, by arrays, buffers and DLPack."""

import array
import gc
import hashlib
import io
import pickle
import weakref

import numpy as np
import pytest
import torch

import ctensor
from tests.support.processes import get_python_output
from tests.support.reference import ALL_DTYPES, make_random_array

NUMPY_DTYPES = [name for name in ALL_DTYPES if name != "bfloat16"]
IMPORT_FUNCTIONS = [ctensor.from_numpy, ctensor.as_tensor, ctensor.asarray, ctensor.from_dlpack]
EXPORT_FUNCTIONS = [ctensor.Tensor.numpy, np.asarray, np.from_dlpack, lambda tensor: np.asarray(memoryview(tensor))]


class LegacyProducer:
    """A producer that predates DLPack 1.0."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


def get_memory_layout(array):
    return (
        array.ctypes.data,
        array.dtype,
        array.shape,
        [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1],
    )


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_imports_and_exports_share_every_layout(dtype):
    a = make_random_array(np.random.default_rng(0), (4, 6), dtype)
    for view in (a, a.T, a[1:, ::2], a[1, 2, ...], a[:, None, 1], np.broadcast_to(a[0], (3, 6))):
        for import_array in IMPORT_FUNCTIONS:
            tensor = import_array(view)
            assert tensor.tolist() == view.tolist()
            assert [get_memory_layout(export_tensor(tensor)) for export_tensor in EXPORT_FUNCTIONS] == [
                get_memory_layout(view)
            ] * len(EXPORT_FUNCTIONS)
    assert all(
        export_tensor(import_array(a[:0])).shape == (0, 6)
        for import_array in IMPORT_FUNCTIONS
        for export_tensor in EXPORT_FUNCTIONS
    )
    assert not np.shares_memory(ctensor.tensor(a).numpy(), a)


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_dlpack_shares_memory_with_pytorch(dtype):
    torch_tensor = torch.arange(12).to(getattr(torch, dtype)).view(3, 4).t()[1:]
    for source in (torch_tensor, torch.to_dlpack(torch_tensor), LegacyProducer(torch_tensor)):
        imported_tensor = ctensor.from_dlpack(source)
        assert imported_tensor.tolist() == torch_tensor.tolist()
        for result in (
            torch.from_dlpack(imported_tensor),
            torch.from_dlpack(ctensor.utils.dlpack.to_dlpack(imported_tensor)),
        ):
            assert (result.data_ptr(), result.stride(), result.dtype) == (
                torch_tensor.data_ptr(),
                torch_tensor.stride(),
                torch_tensor.dtype,
            )


def test_dlpack_copies_on_request_and_rejects_invalid_arguments():
    tensor = ctensor.ones(2)
    assert (
        np.from_dlpack(tensor, copy=True).ctypes.data
        != tensor.data_ptr()
        != ctensor.from_dlpack(tensor, copy=True).data_ptr()
    )
    capsule = tensor.__dlpack__()
    ctensor.from_dlpack(capsule)
    with pytest.raises(RuntimeError, match="consumed"):
        ctensor.from_dlpack(capsule)
    with pytest.raises(BufferError, match="device"):
        tensor.__dlpack__(dl_device=(2, 0))
    with pytest.raises(BufferError, match="no dtype"):
        ctensor.from_dlpack(torch.zeros(2, dtype=torch.float8_e4m3fnuz))


def test_bfloat16_converts_through_ml_dtypes():
    tensor = ctensor.tensor([1.5, -2], dtype=ctensor.bfloat16)
    assert np.asarray(tensor).dtype.name == "bfloat16"
    assert ctensor.from_numpy(tensor.numpy()).data_ptr() == tensor.data_ptr()
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(tensor)


def test_negative_strides_are_shared_except_by_dlpack_export():
    a = np.arange(12).reshape(3, 4)[::-1, ::-2]
    for import_array in IMPORT_FUNCTIONS:
        tensor = import_array(a)
        assert get_memory_layout(tensor.numpy()) == get_memory_layout(np.asarray(tensor)) == get_memory_layout(a)
        assert torch.from_dlpack(tensor).tolist() == a.tolist()
        with pytest.raises(BufferError, match="negative"):
            np.from_dlpack(tensor, copy=False)


@pytest.mark.parametrize("import_array", IMPORT_FUNCTIONS)
def test_read_only_source_stays_read_only(import_array):
    a = np.zeros(3)
    a.flags.writeable = False
    tensor = import_array(a)
    with pytest.raises(RuntimeError, match="read-only"):
        tensor.add_(1)
    for export_tensor in EXPORT_FUNCTIONS:
        with pytest.raises(ValueError, match="WRITEABLE"):
            export_tensor(tensor).flags.writeable = True
    with pytest.raises(TypeError):
        io.BytesIO(b"x" * 24).readinto(tensor)
    torch.from_dlpack(tensor.__dlpack__()).add_(1)  # a legacy capsule has no flag, so it holds a copy
    assert a.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("a", "reason"),
    [
        (np.arange(3).astype(np.dtype("i4").newbyteorder()), "byte order"),
        (np.frombuffer(bytearray(range(13)), "i4", offset=1), "aligned"),
        (np.array([(1, 2), (3, 4)], "f8,u1")["f0"], "strides"),
    ],
)
def test_unshareable_arrays_are_copied_or_rejected(a, reason):
    for import_array in (ctensor.tensor, ctensor.as_tensor, ctensor.asarray, lambda a: ctensor.tensor([a])[0]):
        assert import_array(a).tolist() == a.tolist()
    for import_array in (ctensor.from_numpy, lambda a: ctensor.asarray(a, copy=False)):
        with pytest.raises(ValueError, match=reason):
            import_array(a)


@pytest.mark.parametrize("export_tensor", [*EXPORT_FUNCTIONS, memoryview, torch.from_dlpack])
@pytest.mark.parametrize(
    "statement", ["tensor.resize_(10**6).zero_()", "tensor.set_()", "tensor.untyped_storage().resize_(10**6)", "0"]
)
def test_export_keeps_memory_alive(export_tensor, statement):
    tensor = ctensor.arange(100)
    exported_array = export_tensor(tensor)
    eval(statement)
    del tensor
    overwriting_tensors = [ctensor.full((100,), -1) for _ in range(50)]
    assert exported_array.tolist() == list(range(len(overwriting_tensors[0])))


@pytest.mark.parametrize("import_array", [*IMPORT_FUNCTIONS, lambda a: ctensor.frombuffer(a, dtype=ctensor.float64)])
@pytest.mark.parametrize(
    "export_tensor", [*EXPORT_FUNCTIONS, torch.from_dlpack, ctensor.to_dlpack, lambda tensor: tensor[1:]]
)
def test_source_is_freed_with_last_consumer(import_array, export_tensor):
    a = np.ones(3)
    array_ref, consumer = weakref.ref(a), export_tensor(import_array(a))
    del a
    assert array_ref() is not None
    del consumer
    gc.collect(0)
    assert array_ref() is None


def test_chain_of_round_trips_is_freed_without_recursion():
    code = """if True:
        import ctensor, numpy, weakref
        t = ctensor.from_numpy(a := numpy.ones(1))
        array_ref = weakref.ref(a)
        for _ in range(100_000):
            t = ctensor.from_dlpack(ctensor.from_numpy(t.numpy()).__dlpack__())
        del a, t
        print(array_ref())
    """
    assert get_python_output(code) == "None"


def test_memoryview_shares_memory():
    tensor = ctensor.arange(6, dtype=ctensor.int16).view(2, 3)
    memoryview(tensor)[1, 2] = 9
    assert memoryview(tensor.t()).tolist() == [[0, 3], [1, 4], [2, 9]]
    assert hashlib.sha256(tensor).digest() == hashlib.sha256(array.array("h", [0, 1, 2, 3, 4, 9])).digest()
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.sha256(tensor.t())


def test_frombuffer_shares_memory_and_validates_range():
    data = bytearray(array.array("h", [1, 2, 3, 4]))
    tensor = ctensor.frombuffer(data, dtype=ctensor.int16, count=2, offset=2).neg_()
    assert array.array("h", data).tolist() == [1, *tensor.tolist(), 4] == [1, -2, -3, 4]
    with pytest.raises(BufferError):
        data.clear()
    for options in [{"count": 5}, {"offset": -2}, {"offset": 10}, {"offset": 1}, {"offset": 1, "count": 1}]:
        with pytest.raises(ValueError, match=r"offset|aligned"):
            ctensor.frombuffer(data, dtype=ctensor.int16, **options)
    assert ctensor.frombuffer(b"", dtype=ctensor.int16).shape == (0,)


def test_frombuffer_rejects_object_pointers():
    for dtype in ("O", "i8,O"):
        with pytest.raises(ValueError, match="objects"):
            ctensor.frombuffer(np.zeros(2, dtype), dtype=ctensor.int64)
    assert ctensor.frombuffer(np.ones(1, [("O", "i8")]), dtype=ctensor.int64).tolist() == [1]


@pytest.mark.parametrize("requires_grad", [True, False])
def test_asarray_sets_requires_grad_of_shared_leaf(requires_grad):
    leaf = ctensor.ones(2, requires_grad=not requires_grad)
    assert ctensor.asarray(leaf, copy=True, requires_grad=requires_grad).requires_grad is requires_grad
    assert leaf.requires_grad is not requires_grad
    assert ctensor.asarray(leaf, requires_grad=requires_grad) is leaf
    assert leaf.requires_grad is requires_grad


def test_asarray_detaches_non_leaf():
    result = ctensor.ones(2, requires_grad=True) * 2
    assert not ctensor.asarray(result, requires_grad=False).requires_grad
    assert result.requires_grad


def test_asarray_follows_copy_argument():
    a = np.ones(2)
    assert ctensor.asarray(a, copy=False).data_ptr() == a.ctypes.data != ctensor.asarray(a, copy=True).data_ptr()
    assert ctensor.asarray(b"ab", dtype=ctensor.uint8).tolist() == [97, 98]
    assert ctensor.asarray(a, requires_grad=True).requires_grad
    for source, dtype in [([1], None), (a, ctensor.int32)]:
        with pytest.raises(ValueError, match="copy must not be False"):
            ctensor.asarray(source, dtype=dtype, copy=False)


def test_ndarray_operands_preserve_gradient():
    a, tensor = np.array([1, 2], np.float32), ctensor.tensor([3.0, 4.0], requires_grad=True)
    total = (a + tensor) + a * tensor + (a - tensor) + np.float64(2) * tensor
    total.sum().backward()
    assert (total.dtype, total.tolist(), tensor.grad.tolist()) == (ctensor.float32, [11, 20], [3, 4])
    assert ((a < tensor).tolist(), (a @ tensor).item()) == ([True, True], 11)
    target = ctensor.zeros(2)
    target[...] = a
    assert np.add(target, 1, out=target) is target
    assert target.tolist() == [2, 3]


@pytest.mark.parametrize(
    "export_tensor", [*EXPORT_FUNCTIONS, torch.from_dlpack, np.cbrt, lambda tensor: np.ones(2).__iadd__(tensor)]
)
def test_export_raises_if_tensor_requires_grad(export_tensor):
    with pytest.raises((RuntimeError, BufferError), match="requires grad"):
        export_tensor(ctensor.ones(2, requires_grad=True))


def test_unpickled_tensor_has_array_interface():
    loaded_tensor = pickle.loads(pickle.dumps(ctensor.arange(3), protocol=5))
    assert loaded_tensor.__array_interface__["data"] == (loaded_tensor.data_ptr(), False)


def test_asarray_copies_misaligned_buffer_unless_copy_is_false():
    view = memoryview(bytearray(b"\0\1\0\2\0"))[1:]
    for copy in (None, True):
        assert ctensor.asarray(view, dtype=ctensor.int16, copy=copy).tolist() == [1, 2]
    with pytest.raises(ValueError, match="aligned"):
        ctensor.asarray(view, dtype=ctensor.int16, copy=False)


def test_astype_skips_unnecessary_copy_and_rejects_swapped_byte_order():
    vector = ctensor.ones(2)
    assert all(vector.astype("f4", order, copy=False) is vector for order in "KACF")
    with pytest.raises(TypeError, match="byte order"):
        vector.astype(">f4")


def test_from_numpy_accepts_numpy_results_of_tensors():
    vector = ctensor.tensor([1.0, 3.0])
    assert ctensor.from_numpy(np.stack([vector, vector])).tolist() == [[1, 3], [1, 3]]
    with pytest.raises(TypeError, match="ndarray"):
        ctensor.from_numpy(vector)
