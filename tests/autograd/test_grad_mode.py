"""`no_grad`, `enable_grad`, `set_grad_enabled` and `inference_mode`."""

import threading

import pytest
import torch

import ctensor
from tests.autograd.helpers import make_leaf


@pytest.mark.parametrize("library", [ctensor, torch])
def test_grad_modes_nest_decorate_and_restore(library):
    x = make_leaf(library, 1)

    def is_recording():
        return (x * 2).requires_grad

    with library.no_grad():
        assert not is_recording() and not library.is_grad_enabled()
        assert library.enable_grad()(is_recording)() and library.enable_grad(is_recording)()
        with library.set_grad_enabled(True):
            assert is_recording()
        assert not is_recording()
    with library.inference_mode(), library.enable_grad():
        assert not is_recording() and library.is_inference_mode_enabled()
        with library.inference_mode(False):
            assert is_recording()
    context = library.set_grad_enabled(False)
    for decorator in (context, context, library.no_grad, library.no_grad(), library.inference_mode()):
        decorated_function = decorator(is_recording)
        assert is_recording() and not decorated_function() and decorated_function.__name__ == "is_recording"
    with pytest.raises(ZeroDivisionError):
        library.no_grad(lambda: 1 / 0)()
    assert is_recording()


@pytest.mark.parametrize("library", [ctensor, torch])
def test_grad_mode_applies_only_while_generator_runs(library):
    @library.no_grad()
    def generate_grad_modes():
        try:
            yield (yield library.is_grad_enabled())
        except KeyError:
            yield library.is_grad_enabled()

    generator = generate_grad_modes()
    assert [next(generator), generator.send(5), generator.throw(KeyError())] == [False, 5, False]
    assert library.is_grad_enabled()


def test_inference_mode_creates_ordinary_tensors():
    x = make_leaf(ctensor, 2)
    with ctensor.inference_mode():
        result, view = x * 2, x[0]
    (x * result.add_(1)).sum().backward()
    assert x.grad.tolist() == [3, 5] and not view.requires_grad


def test_threads_have_separate_grad_modes_and_share_leaves():
    x = make_leaf(ctensor, 50_000)

    def run_backward_passes():
        for _ in range(20):
            (x * 2).sum().backward()

    with ctensor.inference_mode():
        threads = [threading.Thread(target=run_backward_passes) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert not ctensor.is_grad_enabled()
    assert (x.grad == 120).all()
