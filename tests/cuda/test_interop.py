"""DLPack and __cuda_array_interface__, with mock producers and, on a real GPU, with other libraries."""

import weakref

import numpy as np
import pytest
import torch

import ctensor
from ctensor import cuda
from ctensor.cuda._driver.bindings import call_driver
from tests.cuda import mock_driver
from tests.cuda.support import delay_stream, requires_gpu, requires_mock_driver, requires_two_gpus

pytestmark = pytest.mark.usefixtures("stream_order")


class CudaArray:
    def __init__(self, interface, owner=None):
        self.__cuda_array_interface__, self.owner = interface, owner


class DLPackProducer:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def make_pending_tensor(device="cuda"):
    x = ctensor.arange(6.0).view(2, 3).to(device)
    delay_stream()
    return x.add_(1)


def download_floats(address, stream):
    """Download 6 floats from `address` on `stream`, as another library would."""
    destination = ctensor.zeros(6, pin_memory=True)
    call_driver("cuMemcpyDtoHAsync", destination.data_ptr(), address, 24, stream)
    call_driver("cuStreamSynchronize", stream)
    return destination.tolist()


@pytest.fixture
def external_stream():
    ctensor.ones(1, device="cuda")  # makes the CUDA context current
    stream = call_driver("cuStreamCreate", 1)
    yield int(stream)
    call_driver("cuStreamDestroy", stream)


def test_dlpack_makes_consumer_stream_wait(external_stream):
    x = make_pending_tensor()
    address = x.data_ptr()
    capsule = x.__dlpack__(stream=external_stream)
    del x
    assert download_floats(address, external_stream) == [1, 2, 3, 4, 5, 6]
    del capsule


@requires_mock_driver
def test_exported_tensor_is_freed_after_the_consumer_without_blocking(external_stream):
    cuda.empty_cache()
    allocation_count, destination = mock_driver.count_live_allocations(), ctensor.zeros(6, pin_memory=True)
    x = make_pending_tensor()
    x.__dlpack__(stream=external_stream)
    call_driver("cuMemcpyDtoHAsync", destination.data_ptr(), x.data_ptr(), 24, external_stream)
    pending_count = mock_driver.get_pending_count()
    del x
    ctensor.empty(6, device="cuda")
    assert mock_driver.get_pending_count() == pending_count
    cuda.synchronize()
    assert mock_driver.count_live_allocations() == allocation_count
    assert destination.tolist() == [1, 2, 3, 4, 5, 6]


def test_dlpack_copy_to_the_cpu_accepts_the_source_stream():
    """PyTorch 2.11 passes `stream` together with `dl_device`."""
    capsule = make_pending_tensor().__dlpack__(stream=1, dl_device=(1, 0), max_version=(1, 0))
    assert ctensor.from_dlpack(capsule).numpy().tolist() == [[1, 2, 3], [4, 5, 6]]


def test_dlpack_rejects_stream_zero():
    with pytest.raises(BufferError, match=r"stream must be .* but got 0"):
        make_pending_tensor().__dlpack__(stream=0)


def test_dlpack_copies_to_the_cpu_on_request():
    assert np.from_dlpack(make_pending_tensor(), device="cpu").tolist() == [[1, 2, 3], [4, 5, 6]]


def test_cuda_array_interface_stream_covers_pending_work():
    with cuda.Stream():
        x = make_pending_tensor()
    interface = x.__cuda_array_interface__
    assert download_floats(interface["data"][0], interface["stream"]) == [1, 2, 3, 4, 5, 6]
    assert [interface[key] for key in ("version", "shape", "strides", "typestr")] == [3, (2, 3), None, "<f4"]


def test_cuda_array_import_synchronizes_with_producer_in_both_directions(external_stream):
    memory = call_driver("cuMemAlloc", 4)
    call_driver("cuMemsetD8Async", memory, 7, 4, external_stream)
    array = CudaArray(
        {"version": 3, "shape": (4,), "typestr": "|u1", "data": (int(memory), False), "stream": external_stream}
    )
    finalizer = weakref.finalize(array, call_driver, "cuMemsetD8Async", memory, 0, 4, external_stream)
    x = ctensor.as_tensor(array)
    del array
    delay_stream()
    y = x + 1
    del x
    assert not finalizer.alive
    call_driver("cuStreamSynchronize", external_stream)
    assert y.tolist() == [8] * 4
    call_driver("cuMemFree", memory)


@pytest.mark.parametrize("device", ["cuda:0", pytest.param("cuda:1", marks=requires_two_gpus)])
@pytest.mark.parametrize(
    "share_memory",
    [
        lambda x: ctensor.from_dlpack(DLPackProducer(x)),
        lambda x: ctensor.from_dlpack(ctensor.to_dlpack(x)),
        lambda x: ctensor.as_tensor(CudaArray(x.__cuda_array_interface__, x)),
    ],
)
def test_round_trips_share_memory(share_memory, device):
    x = make_pending_tensor(device).T[1:]
    with cuda.Stream(device):
        imported_tensor = share_memory(x)
        assert (imported_tensor.device, imported_tensor.data_ptr(), imported_tensor.stride()) == (
            x.device,
            x.data_ptr(),
            x.stride(),
        )
        del x
        assert imported_tensor.tolist() == [[2, 5], [3, 6]]


def test_record_stream_delays_free():
    x, side_stream = make_pending_tensor(), cuda.Stream()
    address = x.data_ptr()
    x.record_stream(side_stream)
    destination = ctensor.zeros(6, pin_memory=True)
    call_driver("cuMemcpyDtoHAsync", destination.data_ptr(), address, 24, side_stream.cuda_stream)
    del x
    ctensor.zeros(6, device="cuda").tolist()
    side_stream.synchronize()
    assert destination.tolist() == [1, 2, 3, 4, 5, 6]


def test_numpy_functions_keep_result_on_gpu():
    x = ctensor.tensor([3.0, 1.0], device="cuda")
    results = np.concatenate([x, x]), np.sort(a=x), np.where(x > 2, x, 0), np.maximum(x, np.float64(2))
    assert all(result.is_cuda for result in results)
    assert [result.tolist() for result in results] == [[3, 1, 3, 1], [1, 3], [3, 0], [3, 2]]


def test_numpy_returns_read_only_copy():
    array = make_pending_tensor().numpy()
    assert (array.tolist(), array.flags.writeable) == ([[1, 2, 3], [4, 5, 6]], False)


@requires_gpu
@pytest.mark.parametrize("module_name", ["torch", "cupy", "jax.numpy"])
@pytest.mark.parametrize("use_side_stream", [False, True])
def test_dlpack_round_trips_with_other_libraries(module_name, use_side_stream):
    library = pytest.importorskip(module_name)
    if module_name == "torch" and not torch.cuda.is_available():
        pytest.skip("this PyTorch is for the CPU")
    with cuda.stream(cuda.Stream() if use_side_stream else None):
        external_array = library.from_dlpack(make_pending_tensor()) * 2
        imported_tensor = ctensor.from_dlpack(external_array)
        assert (imported_tensor.is_cuda, (imported_tensor + 1).tolist()) == (True, [[3, 5, 7], [9, 11, 13]])


@requires_gpu
def test_cuda_array_interface_shares_memory_with_cupy():
    cupy = pytest.importorskip("cupy")
    x = make_pending_tensor()
    with cupy.cuda.Stream(non_blocking=True):
        external_array = cupy.asarray(x)
        external_array *= 2
        imported_tensor = ctensor.as_tensor(CudaArray(external_array.__cuda_array_interface__, external_array))
    assert (imported_tensor.data_ptr(), imported_tensor.tolist()) == (x.data_ptr(), [[2, 4, 6], [8, 10, 12]])


@requires_gpu
def test_cuda_array_interface_shares_memory_with_pytorch():
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch is for the CPU")
    x = make_pending_tensor()
    external_array = torch.as_tensor(CudaArray(x.__cuda_array_interface__, x), device="cuda").mul_(2)
    imported_tensor = ctensor.as_tensor(CudaArray(external_array.__cuda_array_interface__, external_array))
    assert (imported_tensor.data_ptr(), imported_tensor.tolist()) == (x.data_ptr(), [[2, 4, 6], [8, 10, 12]])


def test_conjugate_view_shares_writes_with_its_source():
    def run(device):
        x = ctensor.view_as_complex(ctensor.arange(24.0, device=device).view(3, 4, 2))
        adjoint = x[:, 1:].mH
        x[1] += 1j
        adjoint[0] *= 2j
        return x.tolist(), adjoint.tolist(), adjoint.conj().tolist()

    assert run("cuda") == run("cpu")
