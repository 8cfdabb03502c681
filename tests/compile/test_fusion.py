"""Which kernels a compiled function launches, what it stores, and when it must not defer."""

import ctypes
import multiprocessing
import threading

import numpy as np
import pytest

import ctensor
import ctensor.nn.functional as F
from tests.support.fusion import fuse_small_tensors, list_kernels
from tests.support.memory import measure_reserved_bytes
from tests.support.reference import assert_results_close


def diffuse_heat(grid):
    for _ in range(4):
        neighbors = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        grid = grid[1:-1, 1:-1] + 0.2 * (neighbors - 4 * grid[1:-1, 1:-1])
    return grid


def compute_gravity(positions):
    offsets = positions[None] - positions[:, None]
    return (offsets * (offsets.square().sum(-1, keepdim=True) + 0.01).rsqrt() ** 3).sum(1)


def compute_gelu(x):
    return 0.5 * x * (1 + (0.7978845608 * (x + 0.044715 * x**3)).tanh())


@pytest.mark.parametrize(
    "function",
    [
        compute_gelu,
        lambda x: (x[:, :1] - x[:1]).exp() * x,
        lambda x: (x.abs() + 1)[::2, 1:].T.log(),
        lambda x: (x + 1)[:, ::-1] * x,
        lambda x: ((x - x[0]).view(-1) * 2).view(20, -1)[3:].sin(),
        lambda x: (x.bfloat16() * 3).double() + (x > 0),
        lambda x: (x * 2).add_(x).relu_(),
        lambda x: (x * x).view(-1, 3).sum(1).sqrt(),
        lambda x: ((y := x.exp()) + 1, y * 2),
        lambda x: (x - 1).square().mean(),
        lambda x: (x * x[0]).amax(0),
        lambda x: (x > x.T).sum(1),
    ],
)
def test_chain_is_one_kernel(function):
    x = ctensor.randn(600, 600)
    (kernel_name,) = list_kernels(ctensor.compile(function), x)
    assert kernel_name.startswith("fused_")
    assert_results_close(ctensor.compile(function)(x), function(x))


def test_pointwise_chain_has_the_bits_of_eager_calls():
    for dtype in (ctensor.float32, ctensor.float64, ctensor.bfloat16, ctensor.float16):
        x = ctensor.randn(100_003).to(dtype)
        assert ctensor.compile(compute_gelu)(x).equal(compute_gelu(x))


def test_unused_results_and_small_tensors_are_not_fused():
    assert list_kernels(ctensor.compile(lambda x: (x + 1).exp().shape), ctensor.ones(1 << 16)) == []
    assert list_kernels(ctensor.compile(lambda x: (x + 1).exp()), ctensor.ones(100)) == ["pointwise.pointwise"] * 2


def test_write_to_existing_tensor_is_fused_with_its_source():
    x, target = ctensor.randn(300, 400), ctensor.zeros(302, 400)
    assert len(list_kernels(ctensor.compile(lambda: target[1:-1].add_(x.exp() * 2)))) == 1
    assert target[1:-1].equal(x.exp() * 2) and not target[[0, -1]].any()


@pytest.mark.skip_asan
@pytest.mark.parametrize(
    ("function", "shape", "max_element_count"),
    [
        (diffuse_heat, (1500, 1400), 1500 * 1400 * 4 // 3),  # the result, and a third of one intermediate
        (compute_gravity, (1100, 3), 1100 * 1100),  # a third of the pairwise offsets
    ],
)
def test_intermediates_that_several_points_read_are_not_stored_whole(function, shape, max_element_count):
    x = ctensor.randn(shape)
    assert_results_close(ctensor.compile(function)(x), function(x), 1e-3)
    assert measure_reserved_bytes(ctensor.compile(function), x) < max_element_count * x.itemsize


def test_expensive_value_is_stored_once_it_has_been_computed_twice():
    def compute_statistics(x):
        y = x.sin().exp()
        return [(y * power).sum() for power in range(6)]

    kernel_names = list_kernels(ctensor.compile(compute_statistics), ctensor.ones(1 << 16))
    assert ["sin" in name for name in kernel_names] == [True, True, False, False, False, False]


def sum_scans(x, results):
    results[:] = [(results[0] if results else x) + x.cumsum(0) * x.cumsum(0)]


def collect_scans(x, results):
    results.append(x.cumsum(0) * x.cumsum(0) + x.cumsum(0))


def collect_products(x, results):
    results.append(x[:, None].repeat(1, 32) @ x[:32])


def collect_slices(x, results):
    results.append(x.repeat(32)[: len(x)] + 1)


@pytest.mark.parametrize("step", [sum_scans, collect_scans, collect_products, collect_slices])
def test_loop_holds_little_more_memory_than_eager_calls(step):
    def run_loop():
        results, initial_bytes, byte_counts = [], ctensor.cpu.memory_allocated(), []
        for _ in range(60):
            step(x, results)
            byte_counts.append(ctensor.cpu.memory_allocated() - initial_bytes)
        return np.array(byte_counts), results[-1]

    x = ctensor.ones(1 << 15)
    (eager_bytes, expected), (compiled_bytes, actual) = run_loop(), ctensor.compile(run_loop)()
    assert actual.equal(expected) and (compiled_bytes - eager_bytes).max() <= 32 * x.nbytes


def test_released_inputs_are_freed_before_a_large_allocation():
    def replace_tensors():
        initial_bytes = ctensor.cpu.memory_allocated()
        tensors = [ctensor.ones(1 << 22) for _ in range(2)]
        _slices = [tensor[: 1 << 15] * 2 for tensor in tensors]
        del tensors
        _tensor = ctensor.ones(1 << 22)
        return ctensor.cpu.memory_allocated() - initial_bytes

    assert ctensor.compile(replace_tensors)() == replace_tensors()


def test_value_is_stored_once_many_kernels_have_read_parts_of_it():
    def read_rows(x):
        y = x * 2 + 1
        return [row + 1 for row in y[:500]]

    kernel_names = list_kernels(ctensor.compile(read_rows), ctensor.ones(4096, 16))
    assert sum(name.startswith("fused_") for name in kernel_names) < 50


def test_cheap_value_is_stored_if_computing_it_again_reads_more_memory():
    def compute_statistics(x, y):
        total = x + y
        return [(total * factor).sum() for factor in range(4)]

    kernel_names = list_kernels(ctensor.compile(compute_statistics), ctensor.ones(1 << 16), ctensor.ones(1 << 16))
    assert ["add" in name for name in kernel_names] == [True, True, False, False]


@pytest.mark.parametrize("dtype", [ctensor.float32, ctensor.bfloat16, ctensor.int32])
def test_casts_of_comparison_results_count_toward_the_instruction_limit(dtype):
    def compare_repeatedly(x, y):
        x = x.clone()
        for _ in range(50):
            x.lt_(y)
        return ctensor.addcmul(x[:100], x[100:200], x[200:300])

    x, y = ctensor.randint(3, (2, 1 << 16)).to(dtype)
    assert ctensor.compile(compare_repeatedly)(x, y).equal(compare_repeatedly(x, y))


def test_long_chain_is_divided_into_kernels():
    def increment_repeatedly(x):
        for _ in range(5000):
            x = x + 1
        return x

    with fuse_small_tensors():
        assert ctensor.compile(increment_repeatedly)(ctensor.zeros(5)).tolist() == [5000] * 5
        assert len(list_kernels(ctensor.compile(increment_repeatedly), ctensor.zeros(5))) < 200


def test_backward_pass_is_fused_and_recomputes_saved_tensors():
    x, grad = ctensor.randn(1 << 16, requires_grad=True), ctensor.randn(1 << 16)
    (expected_grad,) = ctensor.autograd.grad(compute_gelu(x), x, grad)
    initial_bytes = ctensor.cpu.memory_allocated()
    y = ctensor.compile(compute_gelu)(x)
    assert ctensor.cpu.memory_allocated() - initial_bytes < 2 * x.nbytes
    assert len(list_kernels(y.backward, grad)) == 1
    assert_results_close(x.grad, expected_grad)


def test_saved_tensor_keeps_its_value_when_its_input_is_overwritten():
    x, weight = ctensor.ones(1 << 16), ctensor.ones(1 << 16, requires_grad=True)
    y = ctensor.compile(lambda: (x + 1) * weight)()
    x.numpy()[:] = 7
    y.sum().backward()
    assert (weight.grad == 2).all()


def test_product_applies_its_consumers_as_an_epilogue():
    x, weight, bias = ctensor.randn(200, 300), ctensor.randn(300, 300), ctensor.randn(300)
    function = lambda: F.gelu(x @ weight + bias) + x  # noqa: E731
    (kernel_name,) = list_kernels(ctensor.compile(function))
    assert kernel_name.startswith("matmul+fused_") and ctensor.compile(function)().equal(function())


def write_through_address(tensor):
    address = tensor.data_ptr()
    return lambda: ctypes.memset(address, 0, tensor.nbytes)


def write_through_export(export):
    return lambda tensor: (lambda array: lambda: array.fill(0))(export(tensor))


@pytest.mark.parametrize("size", [4, 1 << 10, 1 << 16])
@pytest.mark.parametrize("is_exported_first", [False, True])
@pytest.mark.parametrize(
    "make_writer",
    [
        write_through_address,
        *map(write_through_export, [ctensor.Tensor.numpy, np.from_dlpack, lambda x: np.asarray(memoryview(x))]),
        lambda x: lambda: x.data.zero_(),
        lambda x: lambda: x.untyped_storage().fill_(0),
        lambda x: lambda: x.share_memory_().zero_(),
        lambda x: lambda: x.resize_(2 * len(x)).zero_(),
    ],
)
def test_later_write_does_not_change_a_deferred_result(make_writer, is_exported_first, size):
    x = ctensor.ones(size)
    early_writer = make_writer(x) if is_exported_first else None

    @ctensor.compile
    def compute_result():
        y = x.expand((1 << 16) // size, -1) + 1
        (early_writer or make_writer(x))()
        return y * 2

    assert (compute_result() == 4).all() and not x.any()


def test_write_in_another_thread_waits_for_a_running_kernel():
    def compute_result(x):
        y = x.sin().exp().cos()
        writer = threading.Thread(target=write_in_place, args=(x,))
        writer.start()
        barrier.wait()
        total = y.sum().item()
        writer.join()
        return total

    def write_in_place(x):
        barrier.wait()
        x.zero_()

    barrier = threading.Barrier(2)
    expected = compute_result(ctensor.ones(1 << 21))
    for _ in range(20):
        assert ctensor.compile(compute_result)(ctensor.ones(1 << 21)) == pytest.approx(expected)


def test_export_does_not_wait_for_kernels_that_start_later():
    @ctensor.compile
    def read_repeatedly():
        barrier.wait()
        while not is_done.is_set():
            (x.sin() + 1).sum()

    x, barrier, is_done = ctensor.ones(1 << 20), threading.Barrier(5), threading.Event()
    readers = [threading.Thread(target=read_repeatedly) for _ in range(4)]
    exporter = threading.Thread(target=lambda: (barrier.wait(), [x.numpy().shape for _ in range(5)]))
    for thread in (*readers, exporter):
        thread.start()
    exporter.join(30)
    has_timed_out = exporter.is_alive()
    is_done.set()
    for thread in (*readers, exporter):
        thread.join()
    assert not has_timed_out


@pytest.mark.skip_tsan
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_computes_deferred_values():
    @ctensor.compile
    def compute_result(x):
        y = (x + 1) * 3
        child = multiprocessing.get_context("fork").Process(target=lambda: exit(int(y[-1].item())))
        child.start()
        child.join()
        return child.exitcode

    assert compute_result(ctensor.ones(1 << 16)) == 6
