"""The driver calls that ctensor makes: how many, with or without the GIL, and beside other libraries in one process."""

import contextlib
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver

import ctensor
from ctensor import cuda
from ctensor.cuda._driver.bindings import call_driver
from ctensor.cuda.devices import get_context
from tests.cuda import mock_driver
from tests.cuda.mock_driver import controls
from tests.cuda.support import delay_stream, get_script_output, requires_mock_driver, requires_two_gpus
from tests.cuda.test_interop import CudaArray

MEBIBYTE = 1 << 20
NON_BLOCKING_CALLS = {"cuCtxGetCurrent", "cuCtxSetCurrent", "cuThreadExchangeStreamCaptureMode", "cuStreamIsCapturing"}


@pytest.fixture
def block_cache(empty_cuda_cache):
    """Enable the streams' caches of freed blocks, which other tests on the mock driver run without."""
    context = get_context(None)
    previous_bytes, context.max_cached_bytes = context.max_cached_bytes, 32 * MEBIBYTE
    yield
    context.max_cached_bytes = previous_bytes
    cuda.empty_cache()


def allocate_bytes(nbytes):
    return ctensor.empty(nbytes, dtype=ctensor.uint8, device="cuda")


@contextlib.contextmanager
def create_external_stream(flags=1):
    ctensor.ones(1, device="cuda")  # makes the context current
    stream = call_driver("cuStreamCreate", flags)
    yield int(stream)
    call_driver("cuStreamDestroy", stream)


@contextlib.contextmanager
def capture_externally(flags=1):
    """Capture in the global mode, as PyTorch does. Ending the capture raises if a call has invalidated it."""
    with create_external_stream(flags) as stream:
        call_driver("cuStreamBeginCapture", stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
        try:
            yield
        finally:
            call_driver("cuGraphDestroy", call_driver("cuStreamEndCapture", stream))


@requires_mock_driver
@pytest.mark.parametrize(
    ("function", "expected_calls"),
    [
        (lambda a: a + a, ["cuCtxGetCurrent", "cuLaunchKernel"]),
        (lambda a: ctensor.empty_like(a), []),
        (lambda a: ctensor.zeros(64, device="cuda"), ["cuCtxGetCurrent", "cuLaunchKernel"]),
        (
            lambda a: a[3].item(),
            [
                "cuCtxGetCurrent", "cuThreadExchangeStreamCaptureMode", "cuMemcpyDtoHAsync", "cuStreamSynchronize",
                "cuThreadExchangeStreamCaptureMode",
            ],
        ),
    ],
)  # fmt: skip
def test_small_call_makes_no_avoidable_driver_call(block_cache, function, expected_calls):
    a = ctensor.ones(256, device="cuda")
    function(a)
    with controls.log_calls() as calls:
        function(a)
    assert [call.name for call in calls] == expected_calls


@requires_mock_driver
def test_cached_blocks_fit_their_requests_and_are_bounded(block_cache):
    rng, initial_bytes = np.random.default_rng(0), cuda.memory_reserved()
    sizes = [(1 << shift) + offset for shift in range(8, 24) for offset in (-1, 0, 1)]
    for size in [*sizes, *np.exp2(rng.uniform(0, 23, 100)).astype(int)]:
        allocate_bytes(size)[-1].fill_(1)  # faults beyond the end of the allocation
    cuda.synchronize()
    call_driver("cuMemPoolTrimTo", get_pool(allocate_bytes(1)), 0)
    assert initial_bytes < cuda.memory_reserved() <= initial_bytes + 32 * MEBIBYTE
    cuda.empty_cache()
    assert cuda.memory_reserved() == initial_bytes


def test_cached_block_is_reused_only_after_its_other_streams(block_cache, stream_order):
    side, x = cuda.Stream(), ctensor.ones(256, device="cuda")
    with side:
        delay_stream()
        y = x * 2
    x[0].add_(0)
    address = x.data_ptr()
    del x
    with side:
        assert ctensor.empty(256, device="cuda").data_ptr() != address
    reused = ctensor.zeros(256, device="cuda")
    assert (reused.data_ptr(), reused[1].item(), y[1].item()) == (address, 0, 2)


@requires_mock_driver
def test_allocation_takes_back_cached_blocks_when_memory_is_full(block_cache):
    previous_capacity = mock_driver.set_capacity(0, cuda.memory_reserved() + 24 * MEBIBYTE)
    try:
        [allocate_bytes(4 * MEBIBYTE) for _ in range(5)]
        assert len(allocate_bytes(20 * MEBIBYTE)) == 20 * MEBIBYTE
    finally:
        mock_driver.set_capacity(0, previous_capacity)


@requires_mock_driver
def test_oversized_allocation_never_reaches_the_pool():
    allocate_bytes(1)
    with controls.log_calls() as calls, pytest.raises(cuda.OutOfMemoryError):
        allocate_bytes(1 << 62)
    assert "cuMemAllocFromPoolAsync" not in [call.name for call in calls]


@requires_mock_driver
def test_module_load_trims_the_pool_and_retries():
    script = """
        x = ctensor.ones(4).cuda()
        mock_driver.set_capacity(0, ctensor.cuda.memory_reserved() + (1 << 20))
        ctensor.empty(1 << 20, dtype=ctensor.uint8, device="cuda")
        assert ctensor.cuda.mem_get_info()[0] == 0
        print((x + x).tolist())
    """
    assert get_script_output(script) == "[2.0, 2.0, 2.0, 2.0]"


@requires_mock_driver
def test_calls_that_can_block_release_the_gil():
    def run_workload():
        side, x = cuda.Stream(), ctensor.ones(8, 8).cuda()
        with side:
            y = x @ x + x
        y.to("cuda:1").cpu()
        y.expand(128, 8, 8).cpu().pin_memory().cuda(non_blocking=True).nonzero()
        side.record_event().synchronize()
        side.query()
        graph = cuda.CUDAGraph()
        with cuda.graph(graph):
            x += x
        graph.replay()
        x[0, 0].item()
        cuda.empty_cache()

    with controls.log_calls() as calls:
        run_workload()
    assert {call.name for call in calls if call.holds_gil} <= NON_BLOCKING_CALLS
    assert {"cuLaunchKernel", "cuMemFreeAsync", "cuGraphLaunch", "cuMemcpyHtoDAsync"} <= {call.name for call in calls}


@requires_mock_driver
def test_full_launch_queue_lets_other_threads_run():
    x = ctensor.zeros(8, device="cuda").add_(1)

    def drain_queue():
        while not controls.count_blocked_calls():
            time.sleep(0.001)
        controls.set_queue_full(False)

    controls.set_queue_full(True)
    thread = threading.Thread(target=drain_queue)
    thread.start()
    x.add_(1)
    thread.join()
    assert x.tolist() == [2] * 8


def make_tensors_to_free(consumer):
    """Return a tensor for each way in which memory is freed."""
    small, large, shared, exported = (allocate_bytes(size).fill_(1) for size in (8, 16 * MEBIBYTE, 8, 8))
    with cuda.Stream():
        shared.fill_(2)
    exported.__dlpack__(stream=consumer)
    imported, reexported = (ctensor.as_tensor(CudaArray(x.__cuda_array_interface__, x)) for x in (small + 1, small + 1))
    reexported.__dlpack__(stream=consumer)
    return [small, large, shared, exported, imported, reexported, ctensor.ones(8).pin_memory()]


@pytest.mark.parametrize("stream_flags", [0, 1], ids=["blocking", "non-blocking"])
def test_external_capture_survives_freeing_tensors(block_cache, stream_flags):
    initial_bytes = cuda.memory_reserved()
    with create_external_stream() as consumer:
        tensors = make_tensors_to_free(consumer)
        with capture_externally(stream_flags):
            tensors.clear()
    cuda.empty_cache()
    cuda.empty_cache()  # the first releases the owner of the imported memory
    assert cuda.memory_reserved() <= initial_bytes


@pytest.mark.parametrize("in_another_thread", [False, True])
def test_external_capture_survives_other_work(in_another_thread):
    def run_workload():
        x = ctensor.ones(8, 8).pin_memory().cuda(non_blocking=True)
        allocate_bytes(16 * MEBIBYTE)
        cuda.memory_reserved()
        return (x @ x)[0, 0].item()

    with create_external_stream() as consumer, ThreadPoolExecutor(1) as pool:
        allocate_bytes(8).__dlpack__(stream=consumer)
        with capture_externally():
            assert (pool.submit(run_workload).result() if in_another_thread else run_workload()) == 8


@requires_mock_driver
def test_freed_exports_are_reclaimed_without_a_wait(empty_cuda_cache):
    initial_bytes, sync_count = cuda.memory_reserved(), mock_driver.get_host_sync_count()
    with create_external_stream() as consumer:
        for _ in range(16):
            allocate_bytes(128 * MEBIBYTE).__dlpack__(stream=consumer)
    assert cuda.memory_reserved() <= initial_bytes + 512 * MEBIBYTE
    assert mock_driver.get_host_sync_count() == sync_count


@requires_mock_driver
def test_reexported_imports_are_released_without_an_allocation(empty_cuda_cache):
    x, owner_refs = ctensor.ones(4, device="cuda"), []
    with create_external_stream() as consumer:
        for _ in range(64):
            owner = CudaArray(x.__cuda_array_interface__, x)
            owner_refs.append(weakref.ref(owner))
            ctensor.as_tensor(owner).__dlpack__(stream=consumer)
    assert sum(ref() is not None for ref in owner_refs) <= 17


def get_pool(tensor):
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
    return call_driver("cuPointerGetAttribute", attribute, tensor.data_ptr())


@requires_two_gpus
@pytest.mark.parametrize(
    "start_peer", ["ctensor.ones(1).cuda(1)", "call_driver('cuDevicePrimaryCtxRetain', 1); x.__dlpack__()"]
)
def test_peer_can_access_the_pool_once_it_is_in_use(start_peer):
    if not cuda.can_device_access_peer(1, 0):
        pytest.skip("the GPUs are not peers")
    script = f"""
        from cuda.bindings import driver
        from ctensor.cuda._driver.bindings import call_driver
        x, location = ctensor.ones(1).cuda(), driver.CUmemLocation()
        location.type, location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, 1
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
        pool = call_driver("cuPointerGetAttribute", attribute, x.data_ptr())
        x.__dlpack__()
        before = call_driver("cuMemPoolGetAccess", pool, location)
        {start_peer}
        print(int(before), int(call_driver("cuMemPoolGetAccess", pool, location)))
    """
    assert get_script_output(script) == "0 3"


@requires_mock_driver
@pytest.mark.parametrize(("old_devices", "is_available"), [([0, 1], False), ([0], True)])
def test_old_gpu_is_unavailable_with_the_reason(old_devices, is_available):
    script = f"""
        from tests.cuda.mock_driver import controls
        for device in {old_devices}:
            controls.set_capability(device, 7, 0)
        try:
            ctensor.ones(1, device="cuda:0")
        except RuntimeError as error:
            print(ctensor.cuda.is_available(), error)
    """
    output = get_script_output(script)
    assert output.startswith(f"{is_available} ")
    assert "cuda:0 is not available: the compute capability must be at least 7.5" in output
    assert output.endswith("Mock GPU 0 has 7.0")


@requires_mock_driver
@pytest.mark.parametrize(("is_inherited", "expected"), [(False, "pinned memory cannot be used"), (True, "4096.0")])
def test_forked_child_reads_pinned_memory_or_raises(is_inherited, expected):
    script = f"""
        import os, warnings
        from tests.cuda.mock_driver import controls
        warnings.simplefilter("ignore")
        controls.set_pinned_memory_inherited({is_inherited})
        x = ctensor.ones(4096).pin_memory()
        if (process_id := os.fork()) == 0:
            try:
                print(x.sum().item(), flush=True)
            except RuntimeError as error:
                print(error, flush=True)
            del x
            os._exit(0)
        assert os.waitpid(process_id, 0)[1] == 0
    """
    assert expected in get_script_output(script)


@pytest.mark.parametrize("typestr", ["<V2", "|V2"])
def test_bfloat16_crosses_the_cuda_array_interface(typestr):
    x = ctensor.tensor([1.5, -2.0], dtype=ctensor.bfloat16).cuda()
    interface = x.__cuda_array_interface__
    shared = ctensor.as_tensor(CudaArray(interface | {"typestr": typestr, "descr": [("", typestr)]}, x))
    assert (interface["typestr"], shared.dtype, shared.tolist()) == ("<V2", ctensor.bfloat16, [1.5, -2.0])
    with pytest.raises(TypeError, match="no dtype"):
        ctensor.as_tensor(CudaArray(interface | {"descr": [("low", "|u1"), ("high", "|u1")]}, x))


@requires_two_gpus
def test_from_dlpack_makes_the_producers_device_current():
    x, devices = ctensor.ones(2).cuda(1), []

    class Producer:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **options):
            devices.append(int(call_driver("cuCtxGetDevice")))
            return x.__dlpack__(**options)

    ctensor.ones(1).cuda(0)
    assert (ctensor.from_dlpack(Producer()).tolist(), devices) == ([1, 1], [1])
    assert int(call_driver("cuCtxGetDevice")) == 0


def test_generic_stream_and_event_select_the_device():
    stream, event = ctensor.Stream(priority=-1), ctensor.Event("cuda", enable_timing=True, blocking=True)
    assert (type(stream), type(event), stream.priority) == (cuda.Stream, cuda.Event, -1)
    assert isinstance(cuda.current_stream(), ctensor.Stream)
    assert isinstance(event, ctensor.Event)
    assert stream.record_event(event).elapsed_time(event) == 0
    with ctensor.Stream("cpu") as cpu_stream:
        assert (cpu_stream.query(), cpu_stream.device_index, cpu_stream) == (True, -1, ctensor.Stream("cpu"))
    with pytest.raises(RuntimeError, match="doesn't support events"):
        cpu_stream.record_event()


@pytest.mark.parametrize("thread_count", [1, 3])
def test_cached_blocks_keep_their_values_across_random_streams_and_replays(block_cache, stream_order, thread_count):
    streams = [cuda.default_stream(), cuda.Stream(), cuda.Stream()]

    def capture_increment():
        source, graph = ctensor.zeros(64, device="cuda"), cuda.CUDAGraph()
        with cuda.graph(graph):
            return graph, source, source + 1

    def run_random_steps(seed, captured):
        generator, (graph, source, result) = np.random.default_rng(seed), captured
        pairs, outputs = [(ctensor.full((64,), float(index), device="cuda"), index) for index in range(4)], []
        for action, stream_index, source_index, target_index in generator.integers((4, 3, 4, 4), size=(150, 4)):
            tensor, value = pairs[source_index]
            with streams[stream_index]:
                if action == 0:
                    outputs.append((tensor.to("cpu", non_blocking=True), value))
                elif action == 1:
                    source.copy_(tensor)
                    graph.replay()
                    pairs[target_index] = result.clone(), value + 1
                else:
                    pairs[target_index] = tensor + 2, value + 2
        return all(tensor.tolist() == [value] * 64 for tensor, value in outputs + pairs)

    with ThreadPoolExecutor(thread_count) as executor:
        assert all(executor.map(run_random_steps, range(3), [capture_increment() for _ in range(3)]))
