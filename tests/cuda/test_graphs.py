"""CUDA graphs: replays, memory pools, streams, random numbers and errors."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ctensor
from ctensor import cuda
from ctensor.cuda._driver.bindings import call_driver
from ctensor.nn import functional
from ctensor.utils.checkpoint import checkpoint
from tests.cuda import mock_driver
from tests.cuda.mock_driver import controls
from tests.cuda.support import delay_stream, get_script_output, requires_mock_driver, requires_two_gpus

MEBIBYTE = 1 << 20
CAPTURE_ERROR = "not permitted when stream is capturing"


def capture_graph(function, **options):
    graph = cuda.CUDAGraph()
    with cuda.graph(graph, **options):
        result = function()
    return graph, result


def make_vector(value=1.0, size=4):
    return ctensor.full((size,), value, device="cuda")


def test_capture_runs_nothing_and_replay_reads_current_inputs():
    x, total = make_vector(), make_vector(0.0)
    graph, y = capture_graph(lambda: total.add_(x * 2) + 1)
    assert total.tolist() == [0] * 4
    graph.replay()
    assert y.tolist() == [3] * 4
    x.fill_(5)
    graph.replay()
    assert (total.tolist(), y.tolist()) == ([12] * 4, [13] * 4)


def test_is_current_stream_capturing_follows_the_stream():
    assert not cuda.is_current_stream_capturing()
    with cuda.graph(cuda.CUDAGraph()):
        assert cuda.is_current_stream_capturing()
        assert cuda.current_stream().is_capturing()
        with cuda.default_stream():
            assert not cuda.is_current_stream_capturing()
    assert not cuda.is_current_stream_capturing()


@requires_mock_driver
def test_replay_makes_one_launch_and_no_other_call():
    x = make_vector()
    graph, _ = capture_graph(lambda: (x + x) * x + x)
    graph.replay()
    with controls.log_calls() as calls:
        graph.replay()
    assert [call.name for call in calls] == ["cuCtxGetCurrent", "cuGraphLaunch"]


def test_kernels_and_libraries_load_during_capture():
    script = """
        x = ctensor.ones(256, 256).cuda()
        graph = ctensor.cuda.CUDAGraph()
        with ctensor.cuda.graph(graph):
            y = x @ x + x
        graph.replay()
        print(y[0, 0].item())
    """
    assert get_script_output(script, CUDA_LAUNCH_BLOCKING="1") == "257.0"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.interpolate(x[None, None], size=7, mode="linear"),
        lambda x: functional.binary_cross_entropy(x, x),
        lambda x: x[ctensor.tril_indices(3, 3, device=x.device)],
    ],
    ids=["interpolate", "binary_cross_entropy", "tril_indices"],
)
def test_operator_with_tables_or_checks_is_captured(function):
    x, values = make_vector(), ctensor.tensor([0.1, 0.2, 0.4, 0.8])
    graph, y = capture_graph(lambda: function(x))
    x.copy_(values)
    graph.replay()
    np.testing.assert_allclose(y.cpu(), function(values), rtol=1e-5)


@requires_mock_driver
def test_replay_waits_once_for_each_other_stream():
    tensors = [make_vector() for _ in range(20)]
    graph, _ = capture_graph(lambda: [x.add_(1) for x in tensors])
    with cuda.Stream(), controls.log_calls() as calls:
        graph.replay()
    assert [call.name for call in calls].count("cuStreamWaitEvent") == 1


def test_graph_keeps_freed_inputs_alive_until_reset():
    gc.collect()
    initial_bytes, inputs = cuda.memory_allocated(), [make_vector(2.0)]
    graph, y = capture_graph(lambda: inputs[0].add_(1) * 2)
    inputs.clear()
    others = [make_vector(7.0) for _ in range(8)]
    graph.replay()
    assert (y.tolist(), ctensor.cat(others).tolist()) == ([6] * 4, [7] * 32)
    del others
    graph.reset()
    assert cuda.memory_allocated() == initial_bytes + y.nbytes


def test_output_outlives_its_graph_and_then_frees_the_pool(empty_cuda_cache):
    x = ctensor.empty(16 * MEBIBYTE, device="cuda")
    x[:4] = 1
    initial_bytes = cuda.memory_reserved()
    graph, y = capture_graph(lambda: (ctensor.empty_like(x), x[:4] * 3)[1])
    graph.replay()
    del graph
    cuda.empty_cache()
    assert y.tolist() == [3] * 4
    assert cuda.memory_reserved() < initial_bytes + 64 * MEBIBYTE
    del y
    cuda.empty_cache()
    assert cuda.memory_reserved() <= initial_bytes


def test_eager_allocations_never_reuse_the_private_pool():
    x = make_vector()
    graph, address = capture_graph(lambda: (x * 2).data_ptr())
    others = [make_vector(7.0) for _ in range(8)]
    graph.replay()
    assert address not in [other.data_ptr() for other in others]
    assert ctensor.cat(others).tolist() == [7] * 32


def test_shared_pool_reuses_temporaries_and_keeps_outputs():
    x = make_vector(size=MEBIBYTE)
    first, address = capture_graph(lambda: ctensor.empty_like(x).data_ptr())
    second, y = capture_graph(lambda: x[: MEBIBYTE // 2] * 2, pool=first.pool())
    third, z = capture_graph(lambda: y * 2, pool=first.pool())
    assert (y.data_ptr(), z.data_ptr(), third.pool()) == (address, address + y.nbytes, first.pool())
    second.replay()
    third.replay()
    assert (y[-1].item(), z[-1].item()) == (2, 4)


def test_graph_keeps_another_pools_tensor_alive():
    x, pool = make_vector(), cuda.graph_pool_handle()
    producer, outputs = capture_graph(lambda: [x * 2], pool=pool)
    consumer, y = capture_graph(lambda: outputs[0] + 1)
    address = outputs.pop().data_ptr()
    _, other = capture_graph(lambda: x * 9, pool=pool)
    producer.replay()
    consumer.replay()
    assert (other.data_ptr() != address, y.tolist()) == (True, [3] * 4)


@pytest.mark.parametrize("seed", range(3))
def test_pool_blocks_never_overlap_and_free_ranges_merge(seed):
    rng, blocks = np.random.default_rng(seed), []
    with cuda.graph(cuda.CUDAGraph()):
        start = ctensor.empty(64 * MEBIBYTE, dtype=ctensor.uint8, device="cuda").data_ptr()
        for _ in range(200):
            size = int(rng.choice([rng.integers(0, 5000), rng.integers(MEBIBYTE + 1, 3 * MEBIBYTE)]))
            blocks.append(ctensor.empty(size, dtype=ctensor.uint8, device="cuda"))
            if len(blocks) > 10:
                del blocks[rng.integers(len(blocks))]
            ranges = sorted((block.data_ptr(), block.data_ptr() + len(block)) for block in blocks)
            assert all(ranges[index][1] <= ranges[index + 1][0] for index in range(len(ranges) - 1))
        blocks.clear()
        assert ctensor.empty(64 * MEBIBYTE, dtype=ctensor.uint8, device="cuda").data_ptr() == start


def test_replay_is_ordered_with_other_streams(stream_order):
    x, side = make_vector(), cuda.Stream()
    graph, y = capture_graph(lambda: x * 2)
    for value in range(3):
        with side:
            delay_stream()
            x.fill_(value)
        graph.replay()
        with side:
            assert y.tolist() == [2 * value] * 4


def test_replays_that_share_a_pool_do_not_overlap(stream_order):
    inputs, outputs = [make_vector(1.0), make_vector(2.0)], [make_vector(), make_vector()]
    pool = cuda.graph_pool_handle()
    graphs = [
        capture_graph(lambda x=x, y=y: y.copy_(x * 2), pool=pool)[0] for x, y in zip(inputs, outputs, strict=True)
    ]
    for graph in graphs:
        with cuda.Stream():
            graph.replay()
    assert [y[0].item() for y in outputs] == [2, 4]


@pytest.mark.parametrize("is_explicit", [True, False])
def test_side_streams_fork_and_join(stream_order, is_explicit):
    x, side, results = make_vector(), cuda.Stream(), []

    def run_branches():
        main, shared = cuda.current_stream(), x + 1
        if is_explicit:
            side.wait_stream(main)
        left = shared * 3 + 1
        with side:
            right = shared * 5 + 1
            results.append(right * 2)
        del shared
        other = x * 100
        if is_explicit:
            main.wait_stream(side)
        return left + right + other

    graph, y = capture_graph(run_branches)
    assert not side.is_capturing()
    graph.replay()
    assert (y.tolist(), results[0].tolist()) == ([118] * 4, [22] * 4)


def test_kernel_that_forks_a_stream_has_all_its_operands_captured(stream_order):
    x, side = make_vector(), cuda.Stream()

    def run_branch():
        shared = x + 1
        with side:
            right = shared * 5
        return right + 1

    graph, y = capture_graph(run_branch)
    graph.replay()
    assert y.tolist() == [11] * 4


@requires_mock_driver
def test_forked_branches_stay_independent(tmp_path):
    x, side, graph = make_vector(), cuda.Stream(), cuda.CUDAGraph()
    graph.enable_debug_mode()
    with cuda.graph(graph):
        shared = x + 1
        side.wait_stream(cuda.current_stream())
        left = x * 3
        with side:
            right = shared * 5
    graph.debug_dump(tmp_path / "graph.dot")
    assert [line for line in (tmp_path / "graph.dot").read_text().splitlines() if "->" in line] == [
        "0 -> 1;",
        "0 -> 2;",
    ]
    assert left.data_ptr() != right.data_ptr()


def test_eager_work_and_frees_proceed_during_capture(stream_order):
    stream = cuda.Stream()
    with stream:
        delay_stream()
        pending, garbage = make_vector(3.0), [make_vector(), make_vector(size=4 * MEBIBYTE)]
    garbage[0].add_(1)
    graph = cuda.CUDAGraph()
    with stream, ThreadPoolExecutor(1) as pool:
        graph.capture_begin()
        y = pending * 2
        garbage.clear()
        assert (
            pool.submit(lambda: (cuda.synchronize(), (pending + 1).cpu().pin_memory())[1]).result().tolist() == [4] * 4
        )
        cuda.empty_cache()
        graph.capture_end()
    graph.replay()
    assert y.tolist() == [6] * 4


def test_pinned_copies_are_replayed(stream_order):
    source, target = ctensor.ones(4).pin_memory(), ctensor.zeros(4).pin_memory()
    graph, _ = capture_graph(lambda: target.copy_(source.cuda(non_blocking=True) * 2, non_blocking=True))
    for value in (1, 2):
        source.fill_(value)
        delay_stream()
        graph.replay()
        source.zero_()
        assert target.tolist() == [2 * value] * 4


RANDOM_FUNCTIONS = {
    "rand": lambda x: ctensor.rand_like(x) + ctensor.rand_like(x),
    "randn": ctensor.randn_like,
    "randint": lambda x: ctensor.randint_like(x, 1000),
    "randperm": lambda x: ctensor.randperm(len(x), device="cuda"),
    "dropout": lambda x: functional.dropout(x, 0.5),
    "poisson": lambda x: ctensor.poisson(x * 50),
    "multinomial": lambda x: ctensor.multinomial(x.expand(8, -1), 1),
}


@pytest.mark.parametrize("name", RANDOM_FUNCTIONS)
def test_replays_draw_what_eager_calls_would(name):
    x, function = make_vector(size=64), RANDOM_FUNCTIONS[name]
    cuda.manual_seed(1)
    expected = [function(x).tolist() for _ in range(3)]
    cuda.manual_seed(1)
    graph, y = capture_graph(lambda: function(x))

    def replay_and_read():
        graph.replay()
        return y.tolist()

    assert [replay_and_read(), function(x).tolist(), replay_and_read()] == expected
    assert expected[0] != expected[2]
    cuda.manual_seed(2)
    reseeded = replay_and_read()
    cuda.manual_seed(2)
    assert reseeded == function(x).tolist()


def test_replay_advances_each_generator_separately():
    generator, graph = ctensor.Generator("cuda").manual_seed(3), cuda.CUDAGraph()
    reference, default_state = generator.clone_state(), cuda.get_rng_state()
    graph.register_generator_state(generator)
    with cuda.graph(graph):
        y = ctensor.rand(4, device="cuda", generator=generator)
    for _ in range(2):
        graph.replay()
        assert y.tolist() == ctensor.rand(4, device="cuda", generator=reference).tolist()
    assert ctensor.equal(default_state, cuda.get_rng_state())


def test_checkpoint_recomputes_the_same_dropout_mask_in_a_replay():
    x = make_vector(size=64).requires_grad_()

    def run_step():
        y = checkpoint(lambda x: functional.dropout(x, 0.5), x, use_reentrant=False)
        return y, ctensor.autograd.grad(y.sum(), x)[0]

    graph, (y, grad) = capture_graph(run_step)
    masks = []
    for _ in range(2):
        graph.replay()
        masks.append(y.tolist())
        assert grad.tolist() == masks[-1]
    assert masks[0] != masks[1]


def test_bad_index_raises_after_each_replay_in_its_thread():
    x, index = ctensor.arange(4.0, device="cuda"), ctensor.zeros(1, dtype=ctensor.int64, device="cuda")
    graph, y = capture_graph(lambda: x[index])

    def replay_and_read(value):
        index.fill_(value)
        graph.replay()
        return y.item()

    with ThreadPoolExecutor(1) as pool:
        for value in (4, 5):
            with pytest.raises(IndexError, match=f"index {value} is out of bounds"):
                pool.submit(replay_and_read, value).result()
    assert replay_and_read(3) == 3


def read_on_default_stream(x):
    y = x * 2
    with cuda.default_stream():
        y.tolist()


PROHIBITED_CALLS = {
    "item": lambda x: x[0].item(),
    "cpu": lambda x: x.expand(4096, 4).cpu(),
    "nonzero": lambda x: x.nonzero(),
    "pinned read": lambda x: x.to("cpu", non_blocking=True).tolist(),
    "pageable upload": lambda x: x.copy_(ctensor.ones(4)),
    "synchronize": lambda x: cuda.synchronize(),
    "stream synchronize": lambda x: cuda.current_stream().synchronize(),
    "stream query": lambda x: cuda.current_stream().query(),
    "event synchronize": lambda x: cuda.current_stream().record_event().synchronize(),
    "wait for default stream": lambda x: cuda.current_stream().wait_stream(cuda.default_stream()),
    "default stream waits": lambda x: cuda.default_stream().wait_stream(cuda.current_stream()),
    "read on default stream": read_on_default_stream,
    "seed": lambda x: cuda.manual_seed(0),
    "nested capture": lambda x: cuda.CUDAGraph().capture_begin(),
}


@pytest.mark.parametrize("name", PROHIBITED_CALLS)
def test_prohibited_call_raises_and_leaves_everything_usable(name):
    x, graph, side = make_vector(), cuda.CUDAGraph(), cuda.Stream()
    cuda.manual_seed(0)
    state = cuda.get_rng_state()

    def run_failing_capture():
        with cuda.graph(graph):
            y = ctensor.rand_like(x)
            with side:
                y.add_(1)
            PROHIBITED_CALLS[name](x)

    with pytest.raises(RuntimeError, match=CAPTURE_ERROR):
        run_failing_capture()
    assert (cuda.current_stream(), side.is_capturing()) == (cuda.default_stream(), False)
    assert ctensor.equal(state, cuda.get_rng_state())
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()
    with cuda.graph(graph):
        y = x + 1
    graph.replay()
    assert y.tolist() == [2] * 4


def test_capture_that_another_library_invalidates_raises_and_ends():
    x = make_vector()

    def allocate_with_the_driver():
        with pytest.raises(cuda.AcceleratorError, match="CAPTURE_UNSUPPORTED"):
            call_driver("cuMemAlloc", 16)

    with pytest.raises(cuda.AcceleratorError, match="CAPTURE_INVALIDATED"):
        capture_graph(allocate_with_the_driver)
    graph, y = capture_graph(lambda: x + 1)
    graph.replay()
    assert y.tolist() == [2] * 4


def test_graph_rejects_misuse():
    x, graph = make_vector(), cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()
    with pytest.raises(RuntimeError, match="must follow capture_begin"):
        graph.capture_end()
    with pytest.raises(RuntimeError, match="capture_error_mode must be one of"):
        capture_graph(list, capture_error_mode="local")
    with pytest.raises(TypeError, match="pool must be a result of"):
        capture_graph(list, pool=1)
    with pytest.raises(RuntimeError, match="generator must be on a CUDA device"):
        graph.register_generator_state(ctensor.Generator())
    graph, (event, state) = capture_graph(
        lambda: (x.add_(1), cuda.current_stream().record_event(), cuda.get_rng_state())[1:]
    )
    with pytest.raises(RuntimeError, match="already owns a captured graph"), cuda.graph(graph):
        pass
    with pytest.raises(RuntimeError, match=CAPTURE_ERROR):
        capture_graph(graph.replay)
    with pytest.raises(RuntimeError, match=CAPTURE_ERROR):
        capture_graph(lambda: cuda.set_rng_state(state))
    with pytest.raises(RuntimeError, match="valid only in that capture"):
        cuda.set_rng_state(state)
    with pytest.raises(RuntimeError, match="capture that has ended"):
        event.wait()


def test_kept_graph_is_instantiated_by_the_first_replay():
    x, graph = make_vector(), cuda.CUDAGraph(keep_graph=True)
    with cuda.graph(graph):
        x += 1
    with pytest.raises(RuntimeError, match="must follow instantiate"):
        graph.raw_cuda_graph_exec()
    graph.replay()
    graph.instantiate()
    graph.replay()
    assert graph.raw_cuda_graph() != 0 != graph.raw_cuda_graph_exec()
    assert x.tolist() == [3] * 4


@requires_mock_driver
def test_deleted_graph_frees_everything_without_garbage_collection(empty_cuda_cache):
    x = make_vector()
    capture_graph(lambda: x + 1)
    counts = controls.count_graphs(), mock_driver.count_live_allocations()
    resource = type("Plan", (), {})()
    resource_ref, graph = weakref.ref(resource), cuda.CUDAGraph()
    with cuda.graph(graph):
        cuda.devices.get_context(None).keep_alive(resource)
        event = cuda.current_stream().record_event()
        x.add_(ctensor.rand_like(x))
    del resource
    graph.replay()
    assert resource_ref() is not None
    del graph
    assert (resource_ref(), controls.count_graphs(), mock_driver.count_live_allocations()) == (None, *counts)
    del event


@requires_two_gpus
def test_graph_replays_on_its_own_device():
    x = ctensor.ones(4, device="cuda:1")
    graph, y = capture_graph(lambda: x + 1, stream=cuda.Stream(1))
    graph.replay()
    assert (y.device.index, y.tolist()) == (1, [2] * 4)
    with pytest.raises(RuntimeError, match="copying between GPUs"):
        capture_graph(lambda: x.to("cuda:0"), stream=cuda.Stream(1))


@pytest.mark.parametrize(
    ("function", "expected_grad"),
    [(ctensor.prod, [0, 24, 0, 0]), (lambda x: x.cumprod(0).sum(), [1, 32, 0, 0])],
    ids=["prod", "cumprod"],
)
def test_graph_replays_the_gradient_of_a_product_with_a_zero(function, expected_grad):
    x = make_vector().requires_grad_()
    graph, _ = capture_graph(lambda: function(x).backward())
    x.detach().copy_(ctensor.tensor([2.0, 0, 3, 4]))
    graph.replay()
    assert x.grad.tolist() == expected_grad


def test_graphsafe_set_state_switches_a_generator_between_shared_states():
    generator = ctensor.Generator("cuda").manual_seed(1)
    states = [generator.graphsafe_get_state(), ctensor.Generator("cuda").manual_seed(2)]
    copies = [state.clone_state() for state in states]

    def draw_samples():
        previous_state = generator.graphsafe_get_state()
        samples = [ctensor.rand(4, device="cuda", generator=generator.graphsafe_set_state(state)) for state in states]
        generator.graphsafe_set_state(previous_state)
        return samples

    graph, samples = capture_graph(draw_samples)
    for _ in range(2):
        graph.replay()
        for sample, copy in zip(samples, copies, strict=True):
            assert ctensor.equal(sample, ctensor.rand(4, device="cuda", generator=copy))
    assert ctensor.equal(generator.get_state(), copies[0].get_state())
    with pytest.raises(RuntimeError, match="state must be a generator on cuda:0, but got one on cpu"):
        generator.graphsafe_set_state(ctensor.Generator())
    with pytest.raises(NotImplementedError, match="must be on a GPU"):
        ctensor.Generator().graphsafe_get_state()


@pytest.mark.parametrize(
    "function",
    [lambda x: ctensor.cdist(x, x[:3] + 1), lambda x: ctensor.fake_quantize_per_tensor_affine(x, 0.25, 1, -4, 3)],
    ids=["cdist", "fake_quantize"],
)
def test_graph_replays_an_operator_and_its_gradient_as_the_cpu_computes_them(function):
    values = ctensor.linspace(-2, 2, 60).view(30, 2).requires_grad_()
    x = ctensor.zeros(30, 2, device="cuda", requires_grad=True)

    def compute_gradient(input):
        return (output := function(input)), *ctensor.autograd.grad(output.sum(), input)

    graph, results = capture_graph(lambda: compute_gradient(x))
    x.detach().copy_(values.detach())
    graph.replay()
    for result, expected in zip(results, compute_gradient(values), strict=True):
        assert ctensor.allclose(result.cpu(), expected, atol=1e-4)


@pytest.mark.parametrize("is_exported", [False, True])
def test_stream_that_used_a_tensor_before_a_replay_waits_for_it(stream_order, is_exported):
    x, replay_stream = make_vector(), cuda.Stream()
    if is_exported:
        x.__dlpack__()
    graph, _ = capture_graph(lambda: x.add_(1))
    with replay_stream:
        delay_stream()
        graph.replay()
    assert x.tolist() == [2] * 4
