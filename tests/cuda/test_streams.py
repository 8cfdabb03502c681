"""Streams, events, threads and non-blocking copies."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import ctensor
from ctensor import cuda
from tests.cuda import mock_driver
from tests.cuda.support import delay_stream, get_script_output, requires_mock_driver, requires_two_gpus

pytestmark = pytest.mark.usefixtures("stream_order")


def make_pending_tensor(value, numel=4):
    """Return a tensor whose fill is still pending on the current stream."""
    x = ctensor.empty(numel, device="cuda")
    delay_stream()
    return x.fill_(value)


def test_current_stream_is_thread_local():
    side_stream, default_stream = cuda.Stream(priority=-1), cuda.default_stream()
    with side_stream:
        with cuda.stream(None):
            assert cuda.current_stream() == side_stream != default_stream
        assert ThreadPoolExecutor().submit(cuda.current_stream).result() == default_stream
    assert (side_stream.priority, default_stream.cuda_stream) == (-1, 1)
    assert len({cuda.Stream() for _ in range(100)}) == 31


@requires_mock_driver
def test_operators_are_asynchronous():
    x, pinned_tensor = ctensor.ones(4, 4, device="cuda"), ctensor.ones(4).pin_memory()
    cuda.synchronize()
    result = (x @ x + pinned_tensor.cuda(non_blocking=True)).sum().to("cpu", non_blocking=True)
    assert mock_driver.get_pending_count() == 5
    assert (result.item(), mock_driver.get_pending_count()) == (80, 0)


def test_stream_waits_on_first_use_of_tensor():
    x = make_pending_tensor(1)
    with cuda.Stream():
        y = x + 1
        z = y.view(2, 2) @ y.view(2, 2)
    assert z.tolist() == [[8, 8], [8, 8]]


def test_explicit_waits_order_later_uses():
    x, side_stream, main_stream = make_pending_tensor(1), cuda.Stream(), cuda.current_stream()
    for step in range(2, 6):
        side_stream.wait_stream(main_stream)
        with side_stream:
            delay_stream()
            x += 1
        main_stream.wait_event(side_stream.record_event())
        assert x.tolist() == [step] * 4


def test_event_covers_only_earlier_work():
    side_stream = cuda.Stream()
    side_stream.wait_stream(cuda.current_stream())
    x = make_pending_tensor(3)
    with side_stream:
        assert x.tolist() == [3] * 4


def test_event_does_not_cover_operator_compiling_in_another_thread():
    """Run in a subprocess, so that the kernel is not loaded yet."""
    output = get_script_output("""
        from concurrent.futures import ThreadPoolExecutor
        from ctensor.cuda import Stream, default_stream
        from ctensor.cuda._jit import compiler
        x, side_stream, load_or_compile_cubin = ctensor.tensor([1, 2]).cuda(), Stream(), compiler.load_or_compile_cubin
        def compile_after_wait(*args):
            print(ThreadPoolExecutor().submit(side_stream.wait_stream, default_stream()).result(), end=" ")
            return load_or_compile_cubin(*args)
        compiler.load_or_compile_cubin = compile_after_wait
        x += 4
        with side_stream:
            print(x.tolist())
    """)
    assert output == "None [5, 6]"


@requires_mock_driver
def test_stream_does_not_wait_again_after_explicit_wait():
    x, side_stream = make_pending_tensor(3), cuda.Stream()
    side_stream.wait_stream(cuda.current_stream())
    make_pending_tensor(4)
    with side_stream:
        assert x.tolist() == [3] * 4
    assert mock_driver.get_pending_count() == 1


def test_free_waits_for_every_stream_that_used_tensor():
    x, side_stream = make_pending_tensor(1), cuda.Stream()
    with side_stream:
        delay_stream()
        y = x + 1
    x.sum()
    del x
    ctensor.zeros(4, device="cuda").tolist()
    assert y.tolist() == [2] * 4


def test_backward_waits_for_forward_on_another_stream():
    x = make_pending_tensor(3).requires_grad_()
    with cuda.Stream():
        delay_stream()
        loss = (x * x).sum()
    loss.backward()
    assert x.grad.tolist() == [6] * 4


def test_event_reports_completion_and_elapsed_time():
    start_event, end_event = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    assert (end_event.query(), end_event.device) == (True, None)
    with pytest.raises(ValueError, match="recorded"):
        start_event.elapsed_time(end_event)
    make_pending_tensor(0)  # loading a kernel may wait for the GPU
    start_event.record()
    make_pending_tensor(1)
    end_event.record()
    assert not end_event.query()
    assert start_event.elapsed_time(end_event) > 0
    assert end_event.query()
    assert cuda.current_stream().query()
    with pytest.raises(ValueError, match="enable_timing"):
        start_event.elapsed_time(cuda.current_stream().record_event())


@requires_two_gpus
def test_stream_context_selects_its_device():
    stream = cuda.Stream(1)
    with stream:
        x = make_pending_tensor(2)
        event = stream.record_event()
    cuda.current_stream().wait_event(event)
    assert (x.get_device(), x.cuda(0).tolist()) == (1, [2] * 4)
    with pytest.raises(RuntimeError, match="event's device cuda:1"):
        event.record()


def test_concurrent_threads_compute_correct_results():
    shared_tensor = make_pending_tensor(1, 64).view(8, 8)

    def run_worker(index):
        with cuda.stream(cuda.Stream() if index % 2 else None):
            total = ctensor.zeros(8, 8, device="cuda")
            for _ in range(20):
                total += shared_tensor @ ctensor.full((8, 8), float(index)).cuda()
            return total.mean().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_worker, range(8))) == [160 * index for index in range(8)]


@pytest.mark.parametrize("is_pinned", [False, True])
def test_upload_allows_source_to_be_modified_or_freed(is_pinned):
    gpu_tensors = []
    delay_stream()
    for index in range(80):
        source = ctensor.full((4,), float(index), pin_memory=is_pinned)
        gpu_tensors.append(source.cuda(non_blocking=True))
        if index % 20 == 19:
            source.zero_()
    assert ctensor.stack(gpu_tensors)[:, 0].tolist() == list(range(80))


@pytest.mark.parametrize(
    "read_values", [ctensor.Tensor.tolist, lambda x: x.numpy().tolist(), lambda x: (x[:] * 1).tolist(),
             lambda x: memoryview(x).tolist(), lambda x: x.cuda().tolist()],
)  # fmt: skip
def test_non_blocking_download_synchronizes_on_first_use(read_values):
    with cuda.Stream():
        result = make_pending_tensor(5).to("cpu", non_blocking=True)
    assert result.is_pinned()
    assert read_values(result) == [5] * 4


def test_discarded_download_does_not_corrupt_reused_buffer():
    make_pending_tensor(5).to("cpu", non_blocking=True)
    buffers = [ctensor.ones(4, pin_memory=True) for _ in range(3)]
    cuda.synchronize()
    assert ctensor.cat(buffers).tolist() == [1] * 12


def test_large_pageable_copy_round_trips():
    source = ctensor.arange((90 << 20) // 8 + 3)
    delay_stream()
    gpu_tensor = source.cuda()
    source.neg_()
    with cuda.Stream():
        assert ctensor.equal(gpu_tensor.cpu(), -source)


def test_staging_buffer_reuse_does_not_replace_wait_for_upload():
    side_stream, source = cuda.Stream(), ctensor.ones(96 << 20, dtype=ctensor.uint8)
    with side_stream:
        other_tensor = ctensor.empty(16 << 20, dtype=ctensor.uint8, device="cuda")
    gpu_tensor = source.cuda()
    with side_stream:
        other_tensor.cpu()
        assert gpu_tensor[-1].item() == 1
