"""Compiled functions on a GPU: fused kernels for each layout, and deferral among streams, graphs and exports."""

import gc
import threading

import pytest

import ctensor
from benchmarks.gpu_models import GPTShape, create_gpt_training_step, diffuse_heat, price_options
from ctensor import cuda, nn
from ctensor.cuda._jit import compiler
from tests.cuda import mock_driver
from tests.cuda.mock_driver import controls
from tests.cuda.support import HAS_GPU, IS_EXHAUSTIVE, delay_stream, requires_mock_driver, requires_two_gpus
from tests.support.random_programs import check_random_program

MEBIBYTE = 1 << 20


def make_random(*shape, dtype=ctensor.float32):
    """Return multiples of 1/4 in [-2, 2], whose sums and products are exact in any order."""
    generator = ctensor.Generator().manual_seed(sum(shape))
    return (ctensor.randint(-8, 9, shape, generator=generator) / 4).to(dtype).cuda()


def make_vector(value=1.0):
    return ctensor.full((4,), value, device="cuda")


def apply_affine(x):
    return x * 2 + 1


def run_and_count_launches(function, *args):
    """Return the result, and the number of launches, which only the mock driver counts."""
    initial_count = 0 if HAS_GPU else controls.get_operation_count()
    result = function(*args)
    return result, None if HAS_GPU else controls.get_operation_count() - initial_count


def check_compiled(function, *args, launch_count=1, reference_device="cpu"):
    """Assert that the compiled `function` gives eager's bits in `launch_count` launches."""
    actual, actual_count = run_and_count_launches(ctensor.compile(function), *args)
    expected = function(*(x.to(reference_device) for x in args))
    assert actual_count in (launch_count, None)
    for pair in zip(*(x if isinstance(x, tuple) else (x,) for x in (actual, expected)), strict=True):
        ctensor.testing.assert_close(*(x.cpu() for x in pair), rtol=0, atol=0, equal_nan=True)


# Kernels

LAYOUTS = {
    "dense with a tail": lambda: (make_random(1027), make_random(1028)[:-1]),
    "unaligned": lambda: (make_random(1027), make_random(1028)[1:]),
    "broadcast row": lambda: (make_random(64, 72), make_random(72)),
    "broadcast column": lambda: (make_random(64, 72), make_random(64, 1)),
    "odd rows": lambda: (make_random(65, 67), make_random(65, 134)[:, ::2]),
    "transposed": lambda: (make_random(2, 70, 45), make_random(2, 45, 70).mT),
    "eight dimensions": lambda: (make_random(*[2] * 8), make_random(*[2] * 8).permute(*range(7, -1, -1))),
    "CPU scalar": lambda: (make_random(1027), ctensor.tensor(0.75, dtype=ctensor.float64)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_chain_with_several_outputs_is_one_exact_launch(layout):
    def run_chain(x, y):
        hidden = x * y + 0.1
        return hidden.where(x > 0, -x) / 3, hidden.bfloat16(), hidden < x

    check_compiled(run_chain, *LAYOUTS[layout]())


@pytest.mark.parametrize("dtype", [ctensor.bfloat16, ctensor.float16, ctensor.complex64], ids=str)
def test_chain_rounds_after_each_operator(dtype):
    x = make_random(515, dtype=dtype)
    x[:2] = ctensor.tensor([float("nan"), float("inf")])
    check_compiled(lambda x: (x * 0.3 + 1.7) * x / 0.9 - x, x, reference_device="cuda")


def test_integer_chain_wraps_around():
    x = ctensor.tensor([2**31 - 1, -(2**31), 7], dtype=ctensor.int32, device="cuda")
    check_compiled(lambda x: ((x + 1 > x).to(ctensor.int32) - x * x).to(ctensor.int8), x)


def test_array_programs_are_one_launch():
    check_compiled(diffuse_heat, make_random(40, 51))
    inputs = [make_random(size)[:300] + 3 for size in (300, 301, 302)]
    check_compiled(price_options, *inputs, reference_device="cuda")


def test_chain_with_more_than_32_operands_is_exact():
    def combine_operands(*tensors):
        return sum(tensors[1:], tensors[0]) * tensors[-1].T.contiguous()

    square = make_random(64, 64)
    check_compiled(combine_operands, *[square[i] for i in range(32)], square)


def test_in_place_update_reads_a_deferred_value_in_the_same_launch():
    x, y, expected = (make_random(1027) for _ in range(3))
    _, launch_count = run_and_count_launches(ctensor.compile(lambda: x.add_(y.exp() * 0.5)))
    assert launch_count in (1, None)
    assert ctensor.equal(x, expected + expected.exp() * 0.5)


@pytest.mark.parametrize(
    ("shape", "dims", "launch_count"),
    [
        ((24, 200), (1,), 1), ((24, 201), (1,), 1), ((200, 24), (0,), 1), ((5, 30, 32), (1,), 1),
        ((7, 20, 36), (0, 2), 1), ((5003,), (0,), 1), ((140_003,), (0,), 2), ((20_000, 8), (0,), 2),
    ],
)  # fmt: skip
def test_reduction_ends_the_chain(shape, dims, launch_count):
    x, y = make_random(*shape), make_random(shape[-1] + 4)[4:]
    check_compiled(lambda x, y: (x * y + 0.5).sum(dims), x, y, launch_count=launch_count)


@pytest.mark.parametrize("shape", [(400, 256), (1, 100_003)])
def test_reduction_stores_a_costly_value_that_is_used_again(shape):
    def reduce_twice(x):
        remainders = (x * 17) % 11 % 7 % 5 % 3 % 2
        return remainders.amax(1), remainders.sum(1), remainders

    check_compiled(reduce_twice, make_random(*shape), launch_count=4 if shape[0] == 1 else 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x > 0).sum(1), lambda x: (x.bfloat16() * 2).mean(0), lambda x: (x - 1).abs().amax(1),
        lambda x: (x * x > 5).any(), lambda x: (x[:, :64] * x[:, :64].T).sum(1),
    ],
    ids=["count", "bfloat16 mean", "amax", "any", "transposed"],
)  # fmt: skip
def test_reduction_converts_and_finalizes_as_eager_does(function):
    check_compiled(function, make_random(64, 80))


def test_new_shapes_and_scalars_compile_nothing(monkeypatch):
    function = ctensor.compile(lambda x, y, scale: ((x - y) * scale).sum(1))
    function(make_random(64, 80), make_random(80), 2.0)
    inputs = [(make_random(row_count, width), make_random(width)) for row_count, width in [(99, 64), (20, 404)]]
    monkeypatch.setattr(compiler, "load_or_compile_cubin", None)
    for scale, (x, y) in enumerate(inputs, 3):
        assert ctensor.equal(function(x, y, scale / 2).cpu(), ((x.cpu() - y.cpu()) * (scale / 2)).sum(1))


@requires_mock_driver
def test_autocast_training_step_takes_fewer_launches_than_eager():
    shape, launch_counts, losses = GPTShape(64, 40, 32, 2, 1), [], []
    for is_compiled in (False, True):
        ctensor.manual_seed(0)
        run_step = create_gpt_training_step(ctensor, shape, 1, "autocast", is_compiled=is_compiled)
        run_step()
        loss, launch_count = run_and_count_launches(run_step)
        launch_counts.append(launch_count)
        losses.append(loss.item())
    assert launch_counts[1] < launch_counts[0]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.parametrize("seed", range(200 if IS_EXHAUSTIVE else 3))
def test_random_program_matches_eager(seed):
    dtypes = (ctensor.float32, ctensor.bfloat16, ctensor.int64) if seed % 3 == 2 else (ctensor.float32,)
    check_random_program(seed, "cuda", dtypes)


# Streams


@requires_mock_driver
@pytest.mark.parametrize(
    "order_work",
    [
        cuda.synchronize, lambda: cuda.current_stream().synchronize(), lambda: cuda.current_stream().query(),
        lambda: cuda.Event().record(), lambda: cuda.Stream().wait_stream(cuda.current_stream()),
        lambda: cuda.current_stream().wait_stream(cuda.Stream()), cuda.memory_allocated, cuda.empty_cache,
    ],
    ids=["synchronize", "stream synchronize", "query", "record", "wait for it", "wait", "memory", "empty_cache"],
)  # fmt: skip
def test_ordering_call_launches_deferred_operators(order_work):
    @ctensor.compile
    def count_launches(x):
        result, launch_count = run_and_count_launches(apply_affine, x)
        return result, [launch_count, run_and_count_launches(order_work)[1]]

    result, launch_counts = count_launches(make_vector())
    assert (result.tolist(), launch_counts) == ([3] * 4, [0, 1])


def test_operator_runs_on_the_stream_on_which_it_was_called(stream_order):
    """The default stream has used `x` before, so only the event orders its next read after the side stream's write."""

    @ctensor.compile
    def run_on_two_streams(x, side_stream):
        before = apply_affine(x)
        side_stream.wait_stream(cuda.current_stream())
        with side_stream:
            delay_stream()
            inside = apply_affine(x.add_(1))
        cuda.current_stream().wait_stream(side_stream)
        return before, inside, apply_affine(inside) + x

    results = run_on_two_streams(make_vector(), cuda.Stream())
    assert [result.tolist() for result in results] == [[3] * 4, [5] * 4, [13] * 4]


@requires_mock_driver
def test_waiting_for_a_side_stream_completes_its_deferred_operators():
    @ctensor.compile
    def count_pending_work(x, side_stream):
        with side_stream:
            result = apply_affine(x)
        pending_count = mock_driver.get_pending_count()
        side_stream.synchronize()
        return result, [pending_count, mock_driver.get_pending_count()]

    x = make_vector()
    cuda.synchronize()
    result, pending_counts = count_pending_work(x, cuda.Stream())
    assert (result.tolist(), pending_counts) == ([3] * 4, [1, 0])


@requires_two_gpus
def test_chain_continues_on_another_gpu():
    result = ctensor.compile(lambda x: apply_affine(apply_affine(x).to("cuda:1")))(make_vector())
    assert (result.device.index, result.tolist()) == (1, [7] * 4)


@pytest.mark.parametrize("protocol", ["dlpack", "cuda_array_interface"])
def test_write_through_an_export_follows_deferred_reads(protocol):
    class Exporter:
        def __init__(self, tensor):
            self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__

    @ctensor.compile
    def write_through_alias(x):
        hidden = apply_affine(x)
        before = apply_affine(hidden)
        alias = ctensor.from_dlpack(hidden) if protocol == "dlpack" else ctensor.as_tensor(Exporter(hidden))
        after = apply_affine(hidden)
        alias.add_(1)
        return before, after, hidden

    assert [result.tolist() for result in write_through_alias(make_vector())] == [[7] * 4, [7] * 4, [4] * 4]


# Graphs


def test_capture_around_a_compiled_function_has_one_kernel_for_the_chain():
    x, weight = make_vector(), make_vector(2.0)
    function = ctensor.compile(lambda x: apply_affine(x * weight) - x)
    for value in (2, 3):  # the second capture starts while the first graph holds the same inputs
        graph = cuda.CUDAGraph()
        with cuda.graph(graph):
            x.add_(0)
            result, launch_count = run_and_count_launches(function, x)
        x.fill_(value)
        graph.replay()
        assert launch_count in (1, None)
        assert result.tolist() == [3 * value + 1] * 4


def test_capture_of_a_split_reduction_replays():
    x, graph = ctensor.zeros(140_003, device="cuda"), cuda.CUDAGraph()
    with cuda.graph(graph):
        total = ctensor.compile(lambda x: apply_affine(x).sum())(x)
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert total.item() == (2 * value + 1) * len(x)


def test_capture_inside_a_compiled_function_has_exactly_its_operators():
    @ctensor.compile
    def capture_between_operators(x):
        graph = cuda.CUDAGraph()
        with cuda.Stream():
            before = apply_affine(x)
            graph.capture_begin()
            inside = apply_affine(x) + before
            graph.capture_end()
            after = apply_affine(x)
        return graph, (before, inside, after)

    x = make_vector()
    graph, results = capture_between_operators(x)
    cuda.synchronize()
    x.fill_(2)
    graph.replay()
    assert [result.tolist() for result in results] == [[3] * 4, [8] * 4, [3] * 4]


@pytest.mark.parametrize("in_other_thread", [False, True])
def test_replay_follows_deferred_reads_of_what_it_overwrites(in_other_thread):
    x, graph = make_vector(), cuda.CUDAGraph()
    with cuda.graph(graph):
        output = x.add_(1) * 10
    graph.replay()

    @ctensor.compile
    def read_then_replay():
        results, thread = (apply_affine(x), apply_affine(output)), threading.Thread(target=graph.replay)
        if in_other_thread:
            thread.start()
            thread.join()
        else:
            graph.replay()
        return results

    assert [result.tolist() for result in read_then_replay()] == [[5] * 4, [41] * 4]


def test_replay_preserves_a_value_that_waits_for_the_backward_pass():
    x, weight, graph = make_vector(), make_vector().requires_grad_(), cuda.CUDAGraph()
    with cuda.graph(graph):
        x.add_(1)
    loss = ctensor.compile(lambda: (apply_affine(x) * weight).sum())()
    graph.replay()
    loss.backward()
    assert weight.grad.tolist() == [3] * 4


def test_graphed_compiled_module_matches_eager_gradients():
    class Gate(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(make_random(8))

        def forward(self, x):
            return apply_affine(x) * self.weight + x * x

    module, reference = Gate(), Gate()
    graphed = cuda.make_graphed_callables(ctensor.compile(module), (ctensor.zeros(6, 8).cuda().requires_grad_(),))
    for offset in range(2):
        inputs = [(make_random(6, 8) + offset).requires_grad_() for _ in range(2)]
        outputs = graphed(inputs[0]), reference(inputs[1])
        assert ctensor.equal(*outputs)
        ctensor.autograd.backward([output.sum() for output in outputs])
        assert ctensor.equal(inputs[0].grad, inputs[1].grad)
        assert ctensor.equal(module.weight.grad, reference.weight.grad)


def test_reduce_overhead_mode_runs_the_function_on_each_call():
    scales = [2.0]
    function = ctensor.compile(lambda x: x * scales[-1] + 1, mode="reduce-overhead")
    first = function(make_vector())
    scales.append(3.0)
    assert (function(make_vector(2.0)).tolist(), first.tolist()) == ([7] * 4, [3] * 4)


# Errors


def test_bad_index_raises_before_a_fused_result_is_read():
    function, x = ctensor.compile(lambda x, indices: apply_affine(apply_affine(x)[indices]).tolist()), make_vector()
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        function(x, ctensor.tensor([0, 9], device="cuda"))
    assert function(x, ctensor.tensor([0, 3], device="cuda")) == [7, 7]


def test_integer_division_by_a_deferred_zero_raises():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        ctensor.compile(lambda x: ((x + 1) // (x - 1) + 2).tolist())(make_vector().long())


def make_oversized_view():
    return make_vector().expand(cuda.mem_get_info()[1] // 8, 4)


def test_out_of_memory_releases_the_chain():
    x = make_oversized_view()
    gc.collect()
    initial_bytes = cuda.memory_allocated()
    with pytest.raises(cuda.OutOfMemoryError):
        ctensor.compile(apply_affine)(x)
    assert cuda.memory_allocated() == initial_bytes
    cuda.synchronize()
    assert ctensor.compile(apply_affine)(x[0]).tolist() == [3] * 4


def test_out_of_memory_handler_can_empty_the_cache():
    @ctensor.compile
    def retry_with_one_row(x):
        try:
            result = apply_affine(x)
            cuda.synchronize()
        except cuda.OutOfMemoryError:
            cuda.empty_cache()
            result = apply_affine(x[0])
        return result

    assert retry_with_one_row(make_oversized_view()).tolist() == [3] * 4


@pytest.mark.parametrize("is_captured", [False, True])
def test_out_of_memory_at_the_end_of_a_block_restores_the_stream(is_captured):
    @ctensor.compile
    def run_block(x):
        with pytest.raises(cuda.OutOfMemoryError), cuda.graph(cuda.CUDAGraph()) if is_captured else cuda.Stream():
            result = apply_affine(x)
        return cuda.current_stream(), apply_affine(x[0]), result

    stream, result, failed_result = run_block(make_oversized_view())
    cuda.synchronize()
    assert (stream, result.tolist()) == (cuda.default_stream(), [3] * 4)
    with pytest.raises(cuda.OutOfMemoryError):
        failed_result.data_ptr()


def test_chain_allocates_only_its_result():
    x = ctensor.zeros(MEBIBYTE // 16, device="cuda")
    cuda.reset_peak_memory_stats()
    initial_bytes = cuda.memory_allocated()
    result = ctensor.compile(lambda x: apply_affine(apply_affine(x)))(x)
    assert cuda.max_memory_allocated() - initial_bytes == result.nbytes
