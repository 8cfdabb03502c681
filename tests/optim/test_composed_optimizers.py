"""The optimizers and paths that are not one fused rule: Adafactor, Muon, L-BFGS and sparse gradients."""

import io

import numpy as np
import pytest
import torch

import ctensor
from tests.optim.test_optim import TrainingRun, assert_close
from tests.support.reference import assert_both_raise, assert_matches_torch, assert_results_close, make_random_array

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("optimizer", ["Adafactor(p)", "Adafactor(p, 0.9, -0.5, (0.1, 2), 1.5, 0.1, maximize=True)"])
def test_adafactor_matches_pytorch_across_a_checkpoint(optimizer):
    actual, expected = (TrainingRun(library, optimizer) for library in (ctensor, torch))
    assert_close(actual.run_steps(3), expected.run_steps(3))
    actual.load_checkpoint(expected.save_checkpoint())
    assert_close(actual.run_steps(3), expected.run_steps(3))
    assert repr(actual.optimizer) == repr(expected.optimizer)


@pytest.mark.parametrize("options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}])
def test_muon_matches_pytorch(options):
    def compute_updates(library, *grads):
        params = [library.zeros_like(grad).requires_grad_() for grad in grads]
        optimizer = library.optim.Muon(params, 0.5, **options)
        for step in range(2):
            for param, grad in zip(params, grads, strict=True):
                param.grad = grad.roll(step)
            optimizer.step()
        return params

    assert_matches_torch(compute_updates, *(make_random_array(RNG, s) for s in [(9, 4), (3, 8)]), tolerance=0.05)


def compute_rosenbrock(x, y):
    return (100 * (y.real - x**2) ** 2 + (1 - x) ** 2 + y.imag.cosh()).sum()


@pytest.mark.parametrize("line_search_fn", [None, "strong_wolfe"])
@pytest.mark.parametrize("seed, rate", list(enumerate([1, 0.3, 0.01, 1, 2])))
def test_lbfgs_matches_pytorch_across_a_checkpoint(line_search_fn, seed, rate):
    rng = np.random.default_rng(seed)
    arrays, checkpoints = [make_random_array(rng, (2, 2), dtype) / 3 for dtype in ("float64", "complex128")], []

    def minimize_loss(library):
        params = [library.tensor(array, requires_grad=True) for array in arrays]
        optimizer = library.optim.LBFGS(params, rate, 5, 9, history_size=3, line_search_fn=line_search_fn)

        def compute_loss():
            optimizer.zero_grad()
            (loss := compute_rosenbrock(*params)).backward()
            return loss.detach()

        losses = [optimizer.step(compute_loss)]
        library.save(optimizer.state_dict(), file := io.BytesIO())
        checkpoints.append(file.getvalue())
        optimizer.load_state_dict(library.load(io.BytesIO(checkpoints[0])))
        losses.append(optimizer.step(compute_loss))
        state = optimizer.state[params[0]]
        return losses, params, state["n_iter"], state["func_evals"], sorted(state)

    expected = minimize_loss(torch)
    assert_results_close(minimize_loss(ctensor), expected, 1e-6)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize(
    "optimizer", ["Adagrad(p, 0.1, 0.2, maximize=True)", "SparseAdam(p, 0.1, eps=0.1, maximize=True)"]
)
def test_optimizer_accepts_sparse_gradients(optimizer):
    def compute_results(library, param, values):
        instance = eval(optimizer, vars(library.optim) | {"p": [param.requires_grad_()]})
        for rows in ([0, 3, 0], [3, 1, 2]):
            param.grad = library.sparse_coo_tensor([rows], values, param.shape, check_invariants=True)
            instance.step()
        return param, sorted(instance.state[param].items())

    assert_matches_torch(compute_results, make_random_array(RNG, (5, 2)), make_random_array(RNG, (3, 2)))


@pytest.mark.parametrize(
    "expression",
    [
        "Muon(p)", "Muon(p[:1], adjust_lr_fn='x')", "Adafactor(p, d=0.5)", "Adafactor(p, eps=(None, -1))",
        "LBFGS([{'params': p[:1]}, {'params': p[1:]}])", "Rprop(p, etas=(1, 2))", "Adadelta(p, rho=2)",
        "SparseAdam(p, lr=0)", "SparseAdam([p[0].detach().to_sparse()])",
        "RMSprop(p, alpha=-1)", "NAdam(p, betas=(0.5, 1.0))", "Adagrad(p, initial_accumulator_value=-1)",
    ],
)  # fmt: skip
def test_optimizer_rejects_invalid_options(expression):
    assert_both_raise(
        lambda library: eval(expression, vars(library.optim) | {"p": list(library.nn.Linear(2, 2).parameters())})
    )


def test_sparse_adam_rejects_a_dense_gradient_before_any_update():
    params = [ctensor.ones(2, requires_grad=True) for _ in range(2)]
    params[0].grad, params[1].grad = ctensor.ones(2).to_sparse(), ctensor.ones(2)
    with pytest.raises(RuntimeError, match="dense gradients"):
        ctensor.optim.SparseAdam(params).step()
    assert params[0].tolist() == [1, 1]


def test_adagrad_steps_after_the_model_is_converted():
    def compute_weight(library):
        library.manual_seed(0)
        optimizer = library.optim.Adagrad((model := library.nn.Linear(2, 2)).parameters())
        model.double()(library.ones(2).double()).sum().backward()
        optimizer.step()
        return model.weight

    assert_matches_torch(compute_weight, tolerance=1e-6)


@pytest.mark.parametrize("name", ["ASGD", "NAdam"])
def test_scalar_state_follows_the_default_dtype(name):
    def compute_param(library):
        library.set_default_dtype(library.float64)
        try:
            optimizer = getattr(library.optim, name)([param := library.ones(1, requires_grad=True)], 0.3)
            for _ in range(3):
                param.grad = param.detach().sin()
                optimizer.step()
        finally:
            library.set_default_dtype(library.float32)
        return param

    assert_matches_torch(compute_param, tolerance=1e-13)


@pytest.mark.parametrize(("name", "key"), [("NAdam", "exp_avg"), ("ASGD", "ax")])
def test_failed_step_keeps_scalar_state(name, key):
    param = ctensor.ones(3, requires_grad=True)
    param.grad = ctensor.ones(3)
    optimizer = getattr(ctensor.optim, name)([param], lr=0.5)
    optimizer.step()
    state = optimizer.state[param]
    state[key] = ctensor.zeros(2)
    expected = {entry: value.tolist() for entry, value in state.items()}
    with pytest.raises(RuntimeError, match="shape"):
        optimizer.step()
    assert {entry: value.tolist() for entry, value in state.items()} == expected
