"""Device selection, transfers to and from a GPU, and the errors when CUDA is unavailable."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import ctensor
from ctensor import cuda
from ctensor.cuda._driver import bindings
from ctensor.utils.data import DataLoader, TensorDataset
from tests.cuda.support import get_script_output, requires_two_gpus
from tests.support.processes import ROOT, get_python_output


def test_device_properties_are_consistent():
    properties = cuda.get_device_properties(0)
    assert cuda.is_available()
    assert cuda.get_device_name("cuda:0") == properties.name != ""
    assert cuda.get_device_capability() == (properties.major, properties.minor) >= (7, 5)
    assert 0 < cuda.mem_get_info()[0] <= cuda.mem_get_info()[1] <= properties.total_memory


def test_cuda_conversions_are_equivalent():
    x = ctensor.tensor([1.0, 2.0])
    for gpu_tensor in (x.cuda(), x.cuda(0), x.to("cuda"), x.to(0), x.type(cuda.FloatTensor), cuda.FloatTensor([1, 2])):
        assert (gpu_tensor.device, gpu_tensor.get_device(), gpu_tensor.type()) == (
            ctensor.device("cuda:0"),
            0,
            "ctensor.cuda.FloatTensor",
        )
        assert repr(gpu_tensor + 4) == "tensor([5., 6.], device='cuda:0')"
        assert gpu_tensor.cuda() is gpu_tensor
        assert ctensor.equal(gpu_tensor.cpu(), x)


def test_copy_converts_broadcasts_and_preserves_strides():
    x = ctensor.arange(6.0).view(2, 3)
    assert x.T.cuda().stride() == x.T.cuda().cpu().stride() == (1, 3)
    assert ctensor.zeros(2, 4, dtype=ctensor.int16, device="cuda")[:, ::2].copy_(x[1, ::2]).tolist() == [[3, 5]] * 2
    assert ctensor.zeros(2, 3, dtype=ctensor.float64).copy_(x.cuda()[0].flip(0)).tolist() == [[2, 1, 0]] * 2
    assert ctensor.empty(0, 3).cuda().cpu().shape == (0, 3)
    assert x.cuda().resize_(9)[:6].tolist() == list(range(6))


def test_default_device_applies_to_factories():
    with ctensor.device("cuda"):
        assert ctensor.zeros(2).is_cuda
    assert ctensor.zeros(2).is_cpu
    ctensor.set_default_device("cuda")
    assert all(tensor.is_cuda for tensor in (ctensor.tensor(1), ctensor.rand(2), ctensor.arange(3)))
    assert ctensor.ones(2, device="cpu").sum().is_cpu


MIXED_DEVICE_CALLS = [
    lambda a, b: a + b, lambda a, b: a.add_(b), lambda a, b: a @ b, lambda a, b: ctensor.cat([a, b]),
    lambda a, b: ctensor.add(a, a, out=b), lambda a, b: ctensor.sum(a, 0, out=b[0]), lambda a, b: a.where(b > 0, a),
    lambda a, b: a.gather(0, b.long()), lambda a, b: a.scatter(0, a.long(), b), ctensor.searchsorted,
    lambda a, b: a.index_add(0, a[0].long(), b), lambda a, b: ctensor.cumsum(a, 0, out=b),
]  # fmt: skip


@pytest.mark.parametrize("devices", ["cuda cpu", "cpu cuda", pytest.param("cuda:0 cuda:1", marks=requires_two_gpus)])
@pytest.mark.parametrize("function", MIXED_DEVICE_CALLS)
def test_operators_reject_mixed_devices(function, devices):
    with pytest.raises(RuntimeError, match="device"):
        function(*(ctensor.ones(2, 2, device=device) for device in devices.split()))


def test_cpu_scalar_tensor_combines_with_cuda_tensor():
    scale = ctensor.tensor(2.0, requires_grad=True)
    (scale * ctensor.ones(3, device="cuda")).sum().backward()
    assert (scale.grad.item(), scale.grad.is_cpu) == (3, True)


@pytest.mark.parametrize("target_device", ["cpu", pytest.param("cuda:1", marks=requires_two_gpus)])
def test_gradients_flow_across_devices(target_device):
    x = ctensor.tensor([1.0, 2.0], requires_grad=True)
    (x.cuda().square().to(target_device) * 3).sum().backward()
    assert (x.grad.tolist(), x.grad.is_cpu) == ([6, 12], True)


@requires_two_gpus
def test_device_context_and_peer_copy_select_correct_gpu(stream_order):
    with cuda.device(1):
        x = ctensor.arange(4.0, device="cuda").view(2, 2)
        assert ThreadPoolExecutor().submit(cuda.current_device).result() == 0
    assert (x.get_device(), cuda.current_device()) == (1, 0)
    first_gpu_tensor = (x @ x).cuda()
    x.zero_()
    assert (first_gpu_tensor.get_device(), first_gpu_tensor.tolist()) == (0, [[2, 3], [6, 11]])
    assert first_gpu_tensor.T.to("cuda:1", ctensor.int32).tolist() == [[2, 6], [3, 11]]


@requires_two_gpus
def test_operators_preserve_current_device_of_other_libraries():
    """Other libraries treat a thread with no context as using device 0, whose pinned buffers serve every GPU."""

    def get_device_after_work():
        ctensor.ones(2, device="cuda:1").sum().item()
        return int(bindings.call_driver("cuCtxGetCurrent")) and int(bindings.call_driver("cuCtxGetDevice"))

    assert ThreadPoolExecutor().submit(get_device_after_work).result() == 0


def test_invalid_device_index_raises():
    device_count = cuda.device_count()
    for function in (
        cuda.set_device,
        cuda.get_device_name,
        cuda.Stream,
        lambda device_index: ctensor.ones(1, device=device_index),
    ):
        with pytest.raises(RuntimeError, match=rf"must be in \[0, {device_count - 1}\], but got cuda:{device_count}"):
            function(device_count)
    with pytest.raises(ValueError, match="CUDA device"):
        cuda.set_device("cpu")


def test_driver_error_includes_name_and_description(monkeypatch):
    from cuda.bindings import driver

    get_error_string = driver.cuGetErrorString
    # cuda-bindings 13.0 converts the code in this way.
    monkeypatch.setattr(driver, "cuGetErrorString", lambda code: get_error_string(driver.CUresult(code.value)))
    assert str(bindings.make_error(1)) == "CUDA error 1, CUDA_ERROR_INVALID_VALUE: invalid argument"
    assert type(bindings.make_error(2)) is cuda.OutOfMemoryError
    assert "12345" in str(bindings.make_error(12345))


MATMUL_SCRIPT = """
import ctensor
try:
    ctensor.ones(128, 128, device="cuda") @ ctensor.ones(128, 128, device="cuda")
except RuntimeError as error:
    print(ctensor.cuda.is_available(), error)
"""


def test_missing_gpu_raises_with_reason():
    assert re.fullmatch(r"False .*not available.*driver.*", get_python_output(MATMUL_SCRIPT, CUDA_VISIBLE_DEVICES=""))


def test_missing_cuda_extra_raises_with_install_hint():
    output = get_script_output(f"import sys; sys.modules['cuda.bindings'] = None{MATMUL_SCRIPT}")
    assert re.fullmatch(r'False .*cuda-python is not installed.*pip install "\.\[cuda\]"', output)


def test_missing_cublas_raises_with_install_hint():
    hide_cublas = """
from cuda import pathfinder
load_library = pathfinder.load_nvidia_dynamic_lib
def load_library_except_cublas(name):
    if name == "cublas":
        raise pathfinder.DynamicLibNotFoundError(name)
    return load_library(name)
pathfinder.load_nvidia_dynamic_lib = load_library_except_cublas"""
    assert re.fullmatch(r"True .*cuBLAS.*not found.*pip install.*", get_script_output(hide_cublas + MATMUL_SCRIPT))


def test_old_driver_raises_with_required_version():
    mock_old_driver = "from cuda.bindings import driver; driver.cuDriverGetVersion = lambda: (0, 12080)"
    assert re.fullmatch(r"False .*CUDA 12.*driver 580 or later", get_script_output(mock_old_driver + MATMUL_SCRIPT))


def test_forked_child_raises_and_parent_continues():
    output = get_script_output("""
        import os, warnings
        warnings.simplefilter("ignore")
        x, pinned = ctensor.ones(2, device="cuda"), ctensor.ones(2).pin_memory()
        if os.fork() == 0:
            for action in (lambda: x + 1, x.cpu, ctensor.cuda.synchronize, ctensor.cuda.get_device_name):
                try:
                    action()
                except RuntimeError as error:
                    print("spawn" in str(error), end=" ", flush=True)
            del x, pinned, action
            os._exit(ctensor.ones(2).sum().item() != 2)
        print(os.wait()[1], (x + 1).tolist())
    """)
    assert output == "True True True True 0 [2.0, 2.0]"


def test_import_and_seeding_do_not_initialize_cuda():
    assert get_script_output("import sys; ctensor.manual_seed(1); print('cuda.bindings' in sys.modules)") == "False"


def test_exit_succeeds_with_pending_work():
    assert get_script_output("x = ctensor.ones(9, device='cuda').to('cpu', non_blocking=True); y = x.cuda() + 1") == ""


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_save_and_load_respect_map_location(tmp_path, suffix):
    pytest.importorskip("isal")
    path, x = tmp_path / f"x{suffix}", ctensor.arange(6.0, device="cuda").view(2, 3)
    ctensor.save({"x": x.T}, path)
    assert ctensor.load(path)["x"].is_cuda == (suffix == ".pt")
    for device in ("cpu", "cuda:0"):
        for mmap in (False, True):
            loaded_tensor = ctensor.load(path, map_location=device, mmap=mmap)["x"]
            assert (str(loaded_tensor.device), loaded_tensor.tolist()) == (device, x.T.tolist())


def test_pickle_preserves_device():
    loaded_tensor = pickle.loads(pickle.dumps(ctensor.arange(6, device="cuda")[::2]))
    assert (loaded_tensor.is_cuda, loaded_tensor.tolist()) == (True, [0, 2, 4])


@pytest.mark.parametrize("worker_count", [0, 2])
def test_data_loader_pins_batches(worker_count):
    loader = DataLoader(TensorDataset(ctensor.arange(10.0)), batch_size=3, pin_memory=True, num_workers=worker_count)
    gpu_batches = [batch.cuda(non_blocking=True) for (batch,) in loader if batch.is_pinned()]
    assert ctensor.cat(gpu_batches).tolist() == list(range(10))


def test_documentation_examples_run():
    """The examples in docs/cuda.md are not doctests, because those also run without a GPU."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "cuda.md").read_text(), re.S)
    assert len(blocks) >= 4
    exec("\n".join(blocks), {})
