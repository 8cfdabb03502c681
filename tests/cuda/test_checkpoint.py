"""Checkpointing and `save_on_cpu` on a GPU."""

import pytest

import ctensor
from ctensor.autograd.graph import save_on_cpu
from ctensor.utils.checkpoint import checkpoint


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("has_generator", [False, True])
def test_checkpoint_restores_the_generator_of_a_gpu_that_no_argument_is_on(use_reentrant, has_generator, monkeypatch):
    monkeypatch.setattr(ctensor.cuda.random, "_generators", {})
    ctensor.manual_seed(1)
    if has_generator:
        ctensor.rand(5, device="cuda")
    x = ctensor.ones(20, requires_grad=True)
    y = checkpoint(lambda x: x.cuda() * ctensor.rand(20, device="cuda"), x, use_reentrant=use_reentrant)
    ctensor.manual_seed(2)
    state = ctensor.cuda.get_rng_state()
    y.sum().backward()
    assert x.grad.equal(y.cpu()) and ctensor.cuda.get_rng_state().equal(state)


@pytest.mark.parametrize("pin_memory", [False, True])
def test_save_on_cpu_frees_gpu_memory(pin_memory):
    x = ctensor.linspace(0, 1, 1024, device="cuda").requires_grad_()
    (expected,) = ctensor.autograd.grad(x.sin().exp().sin().sum(), x)
    initial_bytes = ctensor.cuda.memory_allocated()
    with save_on_cpu(pin_memory):
        loss = x.sin().exp().sin().sum()
    assert ctensor.cuda.memory_allocated() - initial_bytes < x.nbytes
    assert ctensor.autograd.grad(loss, x)[0].equal(expected)
