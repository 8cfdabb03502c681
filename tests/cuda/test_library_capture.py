"""NVIDIA's libraries in a captured graph."""

import contextlib

import pytest

import ctensor
from ctensor.cuda._libraries import cufft, loader
from ctensor.cuda.devices import get_context
from tests.cuda.support import get_script_output


def test_graph_replays_library_calls_that_it_first_made_in_the_capture():
    script = """
        def call_libraries(x):
            return ctensor.fft.irfft(ctensor.fft.rfft(ctensor.nn.functional.linear(x @ x, x, x[0])), 71)

        x, graph = ctensor.zeros(72, 72, device="cuda"), ctensor.cuda.CUDAGraph()
        with ctensor.cuda.graph(graph):
            result = call_libraries(x)
        for _ in range(2):
            values = ctensor.randn(72, 72) / 8
            x.copy_(values)
            graph.replay()
            print(ctensor.allclose(result.cpu(), call_libraries(values), atol=1e-4))
    """
    assert get_script_output(script).split() == ["True", "True"]


def test_graph_keeps_a_plan_that_the_cache_evicts(monkeypatch):
    monkeypatch.setattr(cufft, "MAX_PLAN_COUNT", 1)
    for cache in cufft.plan_caches.values():
        cache.plans.clear()
    x, graph = ctensor.ones(9, device="cuda"), ctensor.cuda.CUDAGraph()
    ctensor.fft.rfft(x[:5])
    with ctensor.cuda.graph(graph):
        result = ctensor.fft.rfft(x)
    ctensor.fft.rfft(x[:7])
    graph.replay()
    assert abs(result[0].item() - 9) < 1e-5


def test_capture_survives_the_release_of_many_handles():
    x, graph = ctensor.ones(4, device="cuda"), ctensor.cuda.CUDAGraph()
    with ctensor.cuda.graph(graph), contextlib.ExitStack() as stack:
        result = x + 1
        for _ in range(12):
            stack.enter_context(loader.CUBLAS.use_handle(get_context(None)))
    graph.replay()
    assert result.tolist() == [2] * 4


@pytest.mark.parametrize("dtype", [ctensor.float32, ctensor.complex128])
def test_graph_replays_the_gradient_of_det_for_singular_matrices_too(dtype):
    rows = [[[0, 2, 1], [3, 1, 0], [1, 1, 4]], [[1, 2, 3], [2, 4, 6], [1, 0, 1]], [[1, 1, 1]] * 3, [[0, 0, 0]] * 3]
    values = (ctensor.tensor(rows, dtype=dtype) * (1 + 2j if dtype.is_complex else 1)).requires_grad_()
    A, graph = ctensor.ones(4, 3, 3, dtype=dtype, device="cuda", requires_grad=True), ctensor.cuda.CUDAGraph()
    with ctensor.cuda.graph(graph):
        ctensor.linalg.det(A).real.sum().backward()
    A.detach().copy_(values.detach())
    graph.replay()
    ctensor.linalg.det(values).real.sum().backward()
    assert ctensor.allclose(A.grad.cpu(), values.grad, atol=1e-4)
