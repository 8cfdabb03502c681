"""A kernel skips an out-of-bounds index or a zero divisor, and a later call raises, with no read to the host."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ctensor
import ctensor.nn.functional as F
from tests.cuda import mock_driver
from tests.cuda.support import get_script_output, requires_mock_driver, requires_two_gpus

# Each function takes a 5 x 3 matrix and a vector of two row indices.
INDEXING_CALLS = {
    "getitem": lambda x, index: x[index],
    "getitem with two indices": lambda x, index: x[index, index % 3],
    "setitem": lambda x, index: x.__setitem__(index, 7),
    "index_select": lambda x, index: x.index_select(0, index),
    "gather": lambda x, index: x.gather(0, index[:, None]),
    "scatter_": lambda x, index: x.scatter_(0, index[:, None], 7),
    "scatter_reduce_": lambda x, index: x.scatter_reduce_(0, index[:, None], x[:2] + 7, "amax"),
    "index_add_": lambda x, index: x.index_add_(0, index, x[:2] + 7),
    "index_copy_": lambda x, index: x.index_copy_(0, index, x[:2] + 7),
    "index_fill_": lambda x, index: x.index_fill_(0, index, 7),
    "index_put_": lambda x, index: x.index_put_((index,), x[:2] + 7, accumulate=True),
    "put_": lambda x, index: x.put_(index * 3, x[0, :2] + 7),
    "take": lambda x, index: x.take(index * 3),
    "embedding": lambda x, index: F.embedding(index, x),
    "one_hot": lambda x, index: F.one_hot(index, 5),
}
HOST_READS = {
    "item": lambda x: x.sum().item(),
    "cpu": lambda x: x.cpu(),
    "numpy": lambda x: x.numpy(),
    "repr": repr,
    "pinned copy": lambda x: x.to("cpu", non_blocking=True).tolist(),
    "dlpack": lambda x: x.__dlpack__(dl_device=(1, 0), copy=True),
    "nonzero": lambda x: x.nonzero(),
    "synchronize": lambda x: ctensor.cuda.synchronize(),
    "stream": lambda x: ctensor.cuda.current_stream().synchronize(),
    "event": lambda x: ctensor.cuda.current_stream().record_event().synchronize(),
}


def gather_out_of_bounds(index=9):
    x, indices = ctensor.ones(5, device="cuda"), ctensor.tensor([0, index], device="cuda")
    return x[indices]


@pytest.mark.parametrize("name", INDEXING_CALLS)
@pytest.mark.parametrize("invalid_index", [5, -6, 2**40])
def test_bad_index_is_raised_once_and_writes_nothing(name, invalid_index):
    buffer, index = ctensor.zeros(15, 3, device="cuda"), ctensor.tensor([1, invalid_index], device="cuda")
    with pytest.raises(IndexError, match="out of bounds"):
        INDEXING_CALLS[name](buffer[5:10], index)
        ctensor.cuda.synchronize()
    buffer[6] = 0
    assert buffer.count_nonzero().item() == 0


def test_error_names_operator_index_and_bound():
    x, index = ctensor.zeros(2, 5, device="cuda"), ctensor.tensor([-1], device="cuda")
    with pytest.raises(IndexError, match="index -1 is out of bounds for dimension 1 with size 5, in index_select"):
        x.index_select(1, index).tolist()


def test_index_into_empty_dimension_reads_no_memory():
    with pytest.raises(IndexError, match="with size 0"):
        ctensor.zeros(0, 3, device="cuda")[ctensor.tensor([0], device="cuda")].tolist()


def test_bad_index_into_large_bfloat16_target_is_skipped():
    x = ctensor.zeros(9000, 4, dtype=ctensor.bfloat16, device="cuda")
    index = ctensor.tensor([7, 9000, 7], device="cuda")
    with pytest.raises(IndexError, match="index 9000"):
        x.index_add_(0, index, x.new_ones(3, 4)).sum().item()
    assert x[:7].count_nonzero().item() == x[8:].count_nonzero().item() == 0


@pytest.mark.parametrize("name", HOST_READS)
def test_read_to_host_raises_first(name):
    with pytest.raises(IndexError, match="index 9"):
        HOST_READS[name](gather_out_of_bounds())
    ctensor.cuda.synchronize()


@requires_two_gpus
def test_read_from_another_device_raises():
    with pytest.raises(IndexError, match="index 9"):
        gather_out_of_bounds().to("cuda:1").tolist()


@requires_mock_driver
def test_launch_raises_once_kernel_has_run():
    result = gather_out_of_bounds()
    gather_out_of_bounds(11)
    ctensor.cuda.empty_cache()  # waits for the kernels, and reads no value
    with pytest.raises(IndexError, match="index 9"):
        result + 1
    assert result.tolist() == [1, 0]


@requires_mock_driver
def test_error_of_finished_thread_is_raised_by_read():
    results = []
    thread = threading.Thread(target=lambda: results.append(gather_out_of_bounds()))
    thread.start()
    thread.join()
    with pytest.raises(IndexError, match="index 9"):
        results[0].tolist()


@requires_mock_driver
def test_each_thread_raises_its_own_error():
    with ThreadPoolExecutor(1) as executor:
        other_result = executor.submit(gather_out_of_bounds, 11).result()
        with pytest.raises(IndexError, match="index 9"):
            gather_out_of_bounds().tolist()
        with pytest.raises(IndexError, match="index 11"):
            other_result.tolist()
        with pytest.raises(IndexError, match="index 11"):
            executor.submit(other_result.tolist).result()
        assert executor.submit(other_result.tolist).result() == [1, 0]


@requires_mock_driver
def test_upload_does_not_raise_error_of_another_thread():
    with ThreadPoolExecutor(1) as executor:
        other_result = executor.submit(gather_out_of_bounds).result()
        uploads = [ctensor.ones(3).cuda() for _ in range(200)]  # enough to wait for a staging buffer
        with pytest.raises(IndexError, match="index 9"):
            executor.submit(other_result.tolist).result()
    assert uploads[-1].tolist() == [1, 1, 1]


def test_launch_blocking_raises_at_call():
    script = """
        x, index = ctensor.ones(5, device="cuda"), ctensor.tensor([0, 9], device="cuda")
        for call in (lambda: x.index_fill_(0, index, 2), lambda: index // index):
            try:
                call()
            except Exception as error:
                print(type(error).__name__)
        print(x.tolist())
    """
    assert get_script_output(script, CUDA_LAUNCH_BLOCKING="1") == f"IndexError\nRuntimeError\n{[2.0] + [1.0] * 4}"


@pytest.mark.parametrize("name", ["floor_divide_", "remainder_", "fmod_"])
def test_zero_divisor_is_raised_and_skipped(name):
    x, divisor = ctensor.tensor([7, 7], device="cuda"), ctensor.tensor([4, 0], device="cuda")
    with pytest.raises(RuntimeError, match=f"ZeroDivisionError.*in {name[:-1]}"):
        getattr(x, name)(divisor).tolist()
    assert x.tolist() == [1 if name == "floor_divide_" else 3, 7]


@requires_mock_driver
@pytest.mark.parametrize("name", INDEXING_CALLS)
def test_indexing_makes_no_read_to_host(name):
    x, index = ctensor.ones(5, 3), ctensor.tensor([4, 1])
    gpu_x, gpu_index = x.cuda(), index.cuda()
    sync_count = mock_driver.get_host_sync_count()
    actual = INDEXING_CALLS[name](gpu_x, gpu_index)
    assert mock_driver.get_host_sync_count() == sync_count
    expected = INDEXING_CALLS[name](x, index)
    assert gpu_x.tolist() == x.tolist()
    assert expected is None or actual.tolist() == expected.tolist()


@requires_mock_driver
def test_masked_assignment_and_bfloat16_accumulation_make_no_read_to_host():
    def run_program(x, index):
        weight = ctensor.full((), 3.0, dtype=x.dtype, device=x.device, requires_grad=True)
        x.index_add_(0, index, x[:300] + 1)
        x[x > 200] = weight
        x[x[:, 0] == 1] = 5
        x[:, x[0] > 0] = -1
        x.sum().backward()
        return x.detach(), weight.grad

    x, index = ctensor.zeros(9000, 4, dtype=ctensor.bfloat16), ctensor.tensor([8999, 2] + [7] * 298)
    gpu_x, gpu_index = x.cuda(), index.cuda()
    sync_count = mock_driver.get_host_sync_count()
    actual = run_program(gpu_x, gpu_index)
    assert mock_driver.get_host_sync_count() == sync_count
    assert [tensor.tolist() for tensor in actual] == [tensor.tolist() for tensor in run_program(x, index)]
