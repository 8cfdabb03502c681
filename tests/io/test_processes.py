"""Sending tensors to other processes: pickle 5, shared memory and shared files."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest

import ctensor
import ctensor.multiprocessing
from tests.support.processes import get_python_output
from tests.support.reference import ALL_DTYPES

TIMEOUT_SECONDS = 60


def round_trip_out_of_band(tensor, convert=lambda buffer: buffer):
    buffers = []
    data = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    assert len(data) < 200
    return pickle.loads(data, buffers=map(convert, buffers))


@pytest.mark.parametrize("dtype", ALL_DTYPES)
def test_pickle_5_sends_elements_out_of_band(dtype):
    tensor = ctensor.arange(600).to(getattr(ctensor, dtype)).view(20, 30)
    for view in (tensor, tensor[3:], tensor[2, 1]):
        assert round_trip_out_of_band(view).data_ptr() == view.data_ptr()
    misalign_buffer = lambda buffer: memoryview(bytearray(b"." + bytes(buffer)))[1:]  # noqa: E731
    for view in (tensor, tensor.T, tensor[::-2], tensor[2, 1], tensor[20:]):
        for restored_tensor in (
            round_trip_out_of_band(view, bytes),
            round_trip_out_of_band(view, misalign_buffer),
            pickle.loads(pickle.dumps(view, 5)),
        ):
            assert (
                restored_tensor.dtype,
                restored_tensor.shape,
                restored_tensor.tolist(),
                restored_tensor.readonly,
            ) == (
                tensor.dtype,
                view.shape,
                view.tolist(),
                False,
            )
            assert restored_tensor.resize_(1000).numel() == 1000


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_equal_tensors_have_equal_pickles(protocol):
    tensor = ctensor.tensor([1, 2], dtype=ctensor.uint8)
    equal_tensors = [
        ctensor.frombuffer(b"\1\2", dtype=tensor.dtype),
        tensor.flip(0)[::-1],
        tensor.repeat(2)[2:],
        tensor.clone().share_memory_(),
    ]
    assert {pickle.dumps(equal_tensor, protocol) for equal_tensor in equal_tensors} == {pickle.dumps(tensor, protocol)}


def test_unpickling_rejects_buffer_of_wrong_length():
    with pytest.raises(ValueError, match="7 bytes"):
        round_trip_out_of_band(ctensor.ones(2), lambda buffer: bytearray(7))


@pytest.mark.parametrize("create_tensor", [lambda: ctensor.arange(9), lambda: ctensor.from_numpy(np.arange(9))])
def test_share_memory_moves_views_and_preserves_exports(create_tensor):
    tensor = create_tensor()
    view, array = tensor[2:], tensor.numpy()
    assert not tensor.is_shared()
    assert tensor.share_memory_() is tensor
    address = tensor.data_ptr()
    assert view.is_shared()
    assert view.untyped_storage().is_shared()
    assert view.storage().share_memory_().is_shared()
    assert view.share_memory_().data_ptr() == address + 16
    tensor.neg_()
    new_allocations = [(ctensor.zeros(9).long(), np.zeros(9)) for _ in range(50)]
    assert (view[0].item(), array.tolist()) == (-2, list(range(len(new_allocations[0][0]))))
    assert not tensor.clone().is_shared()
    with pytest.raises(RuntimeError, match="resize"):
        tensor.resize_(100)


def round_trip_forking_pickler(value):
    return pickle.loads(ForkingPickler.dumps(value))


def count_shared_memory_uses(pid="self"):
    """Return the number of descriptors and mappings of shared memory in a process."""
    links = [os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
    return sum("memfd:ctensor" in line for line in [*links, *Path(f"/proc/{pid}/maps").read_text().splitlines()])


def wait_for_shared_memory_uses(expected_count):
    """Poll, because the thread that sends descriptors closes its copy asynchronously."""
    deadline = time.monotonic() + 5
    while count_shared_memory_uses() != expected_count and time.monotonic() < deadline:
        time.sleep(0.01)
    assert count_shared_memory_uses() == expected_count


def test_sending_shared_tensor_preserves_storage_class_and_attributes():
    global TensorSubclass
    initial_count, tensor = count_shared_memory_uses(), ctensor.arange(6.0).share_memory_()
    TensorSubclass = type("TensorSubclass", (ctensor.Tensor,), {"__module__": __name__})
    subclass_tensor = tensor[::-2].as_subclass(TensorSubclass).requires_grad_()
    subclass_tensor.tag = "x"
    readonly_tensor = ctensor.frombuffer(b"ab", dtype=ctensor.uint8).share_memory_()
    restored_base, restored_tensor, restored_readonly, empty_tensor, unshared_tensor = round_trip_forking_pickler(
        [tensor, subclass_tensor, readonly_tensor, ctensor.ones(0).share_memory_(), ctensor.ones(2)]
    )
    assert (type(restored_tensor), restored_tensor.tag, restored_tensor.requires_grad, restored_tensor.tolist()) == (
        TensorSubclass,
        "x",
        True,
        [5, 3, 1],
    )
    assert restored_base.untyped_storage() is restored_tensor.untyped_storage()
    assert (
        round_trip_forking_pickler(tensor.untyped_storage()).data_ptr() == restored_base.data_ptr() == tensor.data_ptr()
    )
    assert (
        restored_readonly.readonly,
        restored_readonly.tolist(),
        empty_tensor.is_shared(),
        unshared_tensor.is_shared(),
    ) == (
        True,
        [97, 98],
        True,
        False,
    )
    del tensor, subclass_tensor, readonly_tensor, restored_base, restored_tensor, restored_readonly, empty_tensor
    wait_for_shared_memory_uses(initial_count)


# Workers run this script, because a function of this module would make each of them import PyTorch.
WORKER_SCRIPT = """
t = input_queue.get()
t += 1
argument += 1
output_queue.put(t.new_ones(2).share_memory_())
input_queue.get()
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_workers_write_to_shared_memory_and_files(start_method, tmp_path):
    context, initial_count = ctensor.multiprocessing.get_context(start_method), count_shared_memory_uses()
    initial_shm_names = set(os.listdir("/dev/shm"))
    shared_tensor = ctensor.zeros(3, 2).share_memory_()
    mapped_tensor = ctensor.from_file(tmp_path / "data", shared=True, size=2, offset=8)
    with context.Pool(1) as pool:
        results = pool.starmap_async(ctensor.Tensor.add_, [(shared_tensor[0], 1), (mapped_tensor, 2)]).get(
            TIMEOUT_SECONDS
        )
    assert [tensor.data_ptr() for tensor in results] == [shared_tensor.data_ptr(), mapped_tensor.data_ptr()]

    input_queue, output_queue = context.Queue(), context.Queue()
    namespace = {
        "input_queue": input_queue,
        "output_queue": output_queue,
        "argument": shared_tensor[1],
        "same_storage": shared_tensor,
    }
    worker = context.Process(target=exec, args=(WORKER_SCRIPT, namespace), daemon=True)
    worker.start()
    input_queue.put(shared_tensor[2])
    received_tensor = output_queue.get(timeout=TIMEOUT_SECONDS)
    worker.kill()
    worker.join()
    input_queue.close()
    input_queue.join_thread()
    assert (shared_tensor.tolist(), received_tensor.tolist(), received_tensor.is_shared()) == (
        [[1, 1]] * 3,
        [1, 1],
        True,
    )
    assert np.fromfile(tmp_path / "data", "f4").tolist() == [0, 0, 2, 2]
    del shared_tensor, results, namespace, worker, received_tensor, pool
    wait_for_shared_memory_uses(initial_count)
    assert {name for name in os.listdir("/dev/shm") if not name.startswith("sem.")} <= initial_shm_names


def test_shared_memory_is_anonymous():
    script = "import ctensor; t = ctensor.ones(9).share_memory_(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert count_shared_memory_uses(process.pid) == 2
        assert "/dev/shm" not in Path(f"/proc/{process.pid}/maps").read_text()
        process.kill()
    assert process.returncode == -signal.SIGKILL


def test_sending_mapping_of_replaced_file_raises(tmp_path):
    path = tmp_path / "data"
    tensor = ctensor.from_file(path, shared=True, size=2)
    assert round_trip_forking_pickler(ctensor.from_file(path, shared=True, readonly=True)).readonly
    assert not ctensor.from_file(path).is_shared()
    path.unlink()
    path.write_bytes(bytes(8))
    with pytest.raises(RuntimeError, match="replaced"):
        round_trip_forking_pickler(tensor)


def test_multiprocessing_module_wraps_standard_library():
    assert ctensor.multiprocessing.Process is multiprocessing.Process
    ctensor.multiprocessing.set_sharing_strategy(ctensor.multiprocessing.get_sharing_strategy())
    ctensor.multiprocessing.set_sharing_strategy("file_system")
    assert ctensor.multiprocessing.get_sharing_strategy() == "file_descriptor"
    with pytest.raises(AssertionError, match="new_strategy must be one of"):
        ctensor.multiprocessing.set_sharing_strategy("files")


def test_import_does_not_load_multiprocessing():
    script = "import sys, ctensor; print(*{'multiprocessing', 'dask', 'ml_dtypes', 'numpy.fft'} & set(sys.modules))"
    assert get_python_output(script) == ""


def test_share_memory_works_without_os_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    shared_tensor = ctensor.arange(3).share_memory_()
    assert (shared_tensor.is_shared(), shared_tensor.tolist()) == (True, [0, 1, 2])


def test_share_memory_loses_no_write_of_another_thread():
    counts, write_count = ctensor.zeros(1 << 22), 0
    (thread := threading.Thread(target=counts.share_memory_)).start()
    while thread.is_alive():
        counts[0] += 1
        write_count += 1
    assert counts.is_shared()
    assert counts[0].item() == write_count
