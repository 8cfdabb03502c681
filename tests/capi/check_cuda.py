"""Native code on the mock driver's two GPUs."""

import os
import tempfile

import pointers
from cases import run
from expectations import assert_factories_match, assert_raises, assert_results_close

import ctensor
from tests.cuda import mock_driver

os.environ["CTENSOR_NO_CUDA_MEMORY_CACHING"] = "1"  # so that the driver sees each free
mock_driver.install()


def check_example():
    with tempfile.TemporaryFile("w+") as output:
        os.dup2(output.fileno(), 1)
        w, dice = run("run_doc_example()")
        output.seek(0)
        assert_results_close(output.read(), f"{w.cpu()}{dice.float()}")
    assert_results_close([w.shape, w.dtype, str(w.device), w.requires_grad], [(8, 2), ctensor.float64, "cuda:1", True])
    assert_results_close([dice.shape, dice.dtype, dice.unique().tolist()], [(100,), ctensor.int64, [1, 2, 3, 4, 5, 6]])


def check_factories():
    assert_factories_match(run, "device(kCUDA, 1)", device="cuda:1")
    options = ctensor.TensorOptions().device("cuda", 1)
    assert_results_close(
        [ctensor.ones(2, options), ctensor.ones(2).to(options)], [ctensor.ones(2, device="cuda:1")] * 2
    )
    assert_results_close(mock_driver.count_live_allocations(), 0)


def check_devices_and_pointers():
    assert_results_close(
        [str(result.device) for result in run("use_device_guards()")],
        ["cuda:1", "cpu", "cuda:0", "cuda:1", "cuda:0", "cuda:0"],
    )
    with assert_raises(RuntimeError, "7"):
        run("DeviceGuard({kCUDA, 7}), 0")
    cpu_tensor = ctensor.arange(6.0)
    assert_results_close(
        run("x.to({kCUDA, 1}, true).to(kCUDA).to(kCPU, kFloat64, true)", cpu_tensor), cpu_tensor.double()
    )
    x = cpu_tensor.to("cuda:1")
    assert_results_close(run("describe", x), "1;[6];6;ctensor.float32;ctensor.strided;cuda:1;0;")
    assert_results_close([pointers.describe(x)[5], pointers.get_address(x)], [1, x.data_ptr()])
    assert_results_close(pointers.empty(1, 2, 0, "cuda:1").device, x.device)
    assert_results_close(pointers.wrap_alternate_elements(x.data_ptr(), 3, "cuda:1", False, x), x[::2])
    assert_results_close(run("from_blob(x.data_ptr(), x.sizes(), [x](void*) { ++deletion_count; }, kCUDA)", x), x)
    with assert_raises(ValueError, "data must point to memory on cuda:0, but got a pointer on cuda:1"):
        run("from_blob(x.data_ptr(), x.sizes(), device(kCUDA, 0))", x)
    with assert_raises(RuntimeError, "."):
        run("from_blob(allocate_buffer(), 6, delete_buffer, kCUDA)")
    assert_results_close(run("deletion_count"), 2)
    # data_ptr waits for the queued copy to complete.
    assert_results_close(run("*x.data_ptr<const float>()", x[5:].to("cpu", non_blocking=True)), 5.0)
    del x
    assert_results_close(mock_driver.count_live_allocations(), 0)
