"""Memory statistics, out-of-memory errors and cache release."""

import pytest

import ctensor
from ctensor import cuda
from tests.cuda import mock_driver
from tests.cuda.support import HAS_GPU, requires_mock_driver

pytestmark = pytest.mark.usefixtures("empty_cuda_cache")
MEBIBYTE = 1 << 20


def allocate_bytes(nbytes):
    return ctensor.empty(nbytes, dtype=ctensor.uint8, device="cuda")


def test_memory_statistics_track_allocations():
    initial_allocated_bytes, initial_reserved_bytes = cuda.memory_allocated(), cuda.memory_reserved()
    cuda.reset_peak_memory_stats()
    view = allocate_bytes(256 * MEBIBYTE)[:1]
    assert cuda.memory_reserved() >= cuda.memory_allocated() == initial_allocated_bytes + 256 * MEBIBYTE
    del view
    cuda.synchronize()
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (
        initial_allocated_bytes,
        initial_allocated_bytes + 256 * MEBIBYTE,
    )
    assert cuda.memory_reserved() >= 256 * MEBIBYTE
    cuda.empty_cache()
    assert cuda.memory_reserved() <= initial_reserved_bytes


@pytest.fixture
def small_device_capacity():
    """Limit the device's capacity, because the mock driver writes to all the memory that it allocates."""
    previous_capacity = None if HAS_GPU else mock_driver.set_capacity(0, cuda.memory_reserved() + 64 * MEBIBYTE)
    yield
    if previous_capacity:
        mock_driver.set_capacity(0, previous_capacity)


def test_out_of_memory_leaves_tensors_unchanged():
    x = ctensor.ones(4, device="cuda")
    initial_allocated_bytes, total_bytes = cuda.memory_allocated(), cuda.mem_get_info()[1]
    for operation in (
        lambda: allocate_bytes(2 * total_bytes),
        lambda: x.resize_(total_bytes),
        lambda: x.expand(total_bytes // 8, 4) + 1,
    ):
        with pytest.raises(cuda.OutOfMemoryError, match=r"tried to allocate [\d,.]+ MiB on cuda:0.* free of"):
            operation()
    assert (cuda.memory_allocated(), (x + 1).tolist()) == (initial_allocated_bytes, [2] * 4)


@pytest.mark.exclusive_gpu
def test_allocator_reuses_memory_freed_on_another_stream(small_device_capacity):
    byte_count = cuda.mem_get_info()[0] * 6 // 10
    for _ in range(3):
        with cuda.Stream():
            assert allocate_bytes(byte_count)[-1].fill_(1).item() == 1
    cuda.empty_cache()


@requires_mock_driver
def test_out_of_memory_inside_operator_frees_workspace(small_device_capacity):
    x = ctensor.empty(7 * MEBIBYTE // 2, device="cuda")  # the results fit, and the workspace does not
    initial_allocation_count = mock_driver.count_live_allocations()
    with pytest.raises(cuda.OutOfMemoryError):
        x.sort()
    assert mock_driver.count_live_allocations() == initial_allocation_count


@requires_mock_driver
def test_operators_do_not_leak_memory():
    ctensor.ones(1, device="cuda")[ctensor.zeros(1, dtype=ctensor.int64, device="cuda")]  # allocates the error records
    cuda.empty_cache()
    initial_allocation_count = mock_driver.count_live_allocations()
    initial_pinned_count = mock_driver.count_pinned_allocations()
    x = ctensor.randn(40, 300).cuda().requires_grad_()
    (x[x > 0].sort().values[:9].cumsum(0).sum() + (x @ x.T).var()).backward()
    x.grad.to("cuda:1").to("cpu", non_blocking=True)
    ctensor.to_dlpack(x)
    del x
    cuda.empty_cache()
    assert mock_driver.count_live_allocations() == initial_allocation_count
    assert mock_driver.count_pinned_allocations() == initial_pinned_count


@requires_mock_driver
def test_staging_buffers_are_bounded_and_reused():
    source, initial_pinned_count = (
        ctensor.zeros(100 * MEBIBYTE, dtype=ctensor.uint8),
        mock_driver.count_pinned_allocations(),
    )
    for _ in range(2):
        source.cuda()
    assert 2 <= mock_driver.count_pinned_allocations() - initial_pinned_count <= 8  # of 8 MiB each


def test_pin_memory_preserves_values_and_strides():
    x = ctensor.arange(6.0).view(2, 3).T
    pinned_tensor = x.pin_memory()
    assert (x.is_pinned(), pinned_tensor.is_pinned(), pinned_tensor[1].is_pinned()) == (False, True, True)
    assert pinned_tensor.pin_memory() is pinned_tensor
    assert (pinned_tensor.tolist(), pinned_tensor.stride()) == (x.tolist(), x.stride())
    assert ctensor.empty(0, pin_memory=True).resize_(5000).is_pinned()
    with pytest.raises(RuntimeError, match="must be on the CPU to be pinned"):
        x.cuda().pin_memory()
