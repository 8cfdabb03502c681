"""Optimizers and schedulers, compared with PyTorch."""

import collections
import copy
import importlib
import io

import numpy as np
import pytest
import torch

import ctensor
from tests.support.reference import assert_both_raise, assert_matches_torch, assert_results_close, make_random_array

OPTIMIZERS = [
    "SGD(p, 0.1)", "SGD(p, 0.1, 0.9, 0.2, 0.1)", "SGD(p, 0.1, 0.9, nesterov=True, maximize=True)", "Adam(p, 0.1)",
    "Adam(p, 0.1, (0.5, 0.6), 1e-2, 0.1, amsgrad=True)",
    "AdamW(p, 0.1)", "AdamW(p, 0.1, weight_decay=1, maximize=True)",
    "Adamax(p, 0.1, weight_decay=0.1)", "NAdam(p, 0.1, weight_decay=0.1, momentum_decay=0.3)",
    "RAdam(p, 0.1, (0.5, 0.99), weight_decay=0.1, decoupled_weight_decay=True)", "RMSprop(p, maximize=True)",
    "RMSprop(p, 0.01, 0.9, 1e-3, 0.1, 0.5, True)", "Adagrad(p, 0.1, 0.2, 0.1, 0.3)", "Adadelta(p, 0.5, 0.8)",
    "Rprop(p, 0.1, (0.4, 1.5), (0.01, 0.3))", "ASGD(p, 0.1, 0.2, 0.5, 3, 0.1)",
]  # fmt: skip
SCHEDULERS = [
    "StepLR(o, 2)", "MultiStepLR(o, [1, 4, 4], 0.5)", "ExponentialLR(o, 0.9)", "CosineAnnealingLR(o, 3, 0.01)",
    "LambdaLR(o, lambda t: 1 / (t + 2))", "LambdaLR(o, [lambda t: t, lambda t: 2])", "LinearLR(o, 0.1, 0.8, 4)",
    "ConstantLR(o, 0.2, 4)", "PolynomialLR(o, 7, 2)", "MultiplicativeLR(o, lambda t: 0.9 ** t)",
    "CosineAnnealingWarmRestarts(o, 2, 2, 0.001)", "CosineAnnealingWarmRestarts(o, 3)",
    "CyclicLR(o, 0.01, [0.1, 0.2], 2, 3, 'triangular2', cycle_momentum=False)",
    "OneCycleLR(o, 0.1, 12, cycle_momentum=False)",
    "CyclicLR(o, 0.01, 0.1, 2, mode='exp_range', gamma=0.9, cycle_momentum=False)",
]  # fmt: skip


class TrainingRun:
    """An optimizer and a scheduler over a transposed parameter, a 0-d one and one without a gradient."""

    def __init__(self, library, optimizer_code, scheduler_code="StepLR(o, 2)", dtype="float64"):
        rng = np.random.default_rng(0)
        self.library = library
        self.params = [
            library.tensor(make_random_array(rng, shape, dtype)).t().requires_grad_() for shape in [(3, 70), (), (2,)]
        ]
        groups = [{"params": self.params[:1]}, {"params": self.params[1:], "lr": 0.03}]
        self.optimizer = eval(optimizer_code, vars(library.optim) | {"p": groups})
        self.scheduler = eval(scheduler_code, vars(library.optim.lr_scheduler) | {"o": self.optimizer})

    def compute_loss(self):
        self.optimizer.zero_grad(set_to_none=False)
        loss = (self.params[0] * self.params[1] - 1).abs().square().mean()
        loss.backward()
        return loss

    def run_steps(self, step_count):
        history = []
        for _ in range(step_count):
            history.append(self.optimizer.step(self.compute_loss))
            self.scheduler.step()
            history.append([float(rate) for rate in self.scheduler.get_last_lr()])
        state = self.optimizer.state_dict()
        return history, self.params, [sorted(entry.items()) for entry in state["state"].values()]

    def save_checkpoint(self):
        checkpoint = [
            [param.detach() for param in self.params],
            self.optimizer.state_dict(),
            self.scheduler.state_dict(),
        ]
        self.library.save(checkpoint, file := io.BytesIO())
        return file.getvalue()

    def load_checkpoint(self, data):
        values, optimizer_state, scheduler_state = self.library.load(io.BytesIO(data))
        for param, value in zip(self.params, values, strict=True):
            param.detach().copy_(value)
        self.optimizer.load_state_dict(optimizer_state)
        self.scheduler.load_state_dict(scheduler_state)


def assert_close(actual, expected, tolerance=1e-9):
    (actual_history, *actual_state), (expected_history, *expected_state) = actual, expected
    assert_results_close([actual_history[::2], actual_state], [expected_history[::2], expected_state], tolerance)
    np.testing.assert_allclose(actual_history[1::2], expected_history[1::2], rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizer_steps_match_pytorch(optimizer, dtype):
    actual, expected = (TrainingRun(library, optimizer, dtype=dtype) for library in (ctensor, torch))
    assert_close(actual.run_steps(6), expected.run_steps(6), 2e-5 if dtype == "float32" else 1e-9)
    assert actual.optimizer.state_dict()["param_groups"] == expected.optimizer.state_dict()["param_groups"]
    assert repr(actual.optimizer) == repr(expected.optimizer)


@pytest.mark.parametrize("writer, reader", [(ctensor, torch), (torch, ctensor)])
@pytest.mark.parametrize("optimizer, scheduler", list(zip(OPTIMIZERS[1:], SCHEDULERS, strict=True)))
def test_checkpoint_resumes_in_the_other_library(optimizer, scheduler, writer, reader):
    runs = {library: TrainingRun(library, optimizer, scheduler) for library in (writer, reader)}
    runs[writer].run_steps(3)
    checkpoint = runs[writer].save_checkpoint()
    for run in runs.values():  # the writer too, because loading converts scalar state to the parameter's dtype
        run.load_checkpoint(checkpoint)
    assert_close(runs[ctensor].run_steps(8), runs[torch].run_steps(8))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("last_epoch", [0, 1, 2, 3])
def test_scheduler_resumes_at_last_epoch(scheduler, last_epoch):
    runs = [TrainingRun(library, OPTIMIZERS[0], scheduler) for library in (ctensor, torch)]
    for run in runs:
        run.run_steps(last_epoch + 1)
        namespace = vars(run.library.optim.lr_scheduler) | {"o": run.optimizer}
        run.scheduler = eval(f"{scheduler[:-1]}, last_epoch={last_epoch})", namespace)
    assert_close(*(run.run_steps(4) for run in runs))


@pytest.mark.parametrize(
    "expression",
    [
        "SGD([])", "SGD(p[0])", "SGD([1])", "SGD([p[0] * 2])", "SGD(p, -1)", "SGD(p, nesterov=True)", "Adam(p, eps=-1)",
        "Adam(p, betas=(1.0, 0.5))", "SGD([{'params': p}, {'params': p}])", "SGD([{'params': set(p)}])",
        "SGD(p).load_state_dict(SGD(p[:1]).state_dict())", "lr_scheduler.StepLR(p, 1)",
        "lr_scheduler.StepLR(SGD(p), 1, last_epoch=3)",
    ],
)  # fmt: skip
def test_optimizer_rejects_invalid_arguments(expression):
    assert_both_raise(
        lambda library: eval(expression, vars(library.optim) | {"p": list(library.nn.Linear(2, 2).parameters())})
    )


def test_optimizer_rejects_group_without_required_option():
    def create_optimizer(library):
        required = importlib.import_module(f"{library.__name__}.optim.optimizer").required
        return library.optim.Optimizer([library.ones(1)], {"lr": required})

    assert_both_raise(create_optimizer, "required")


def test_load_state_dict_rejects_shape_mismatch_atomically():
    run, other_run = TrainingRun(ctensor, "Adam(p)"), TrainingRun(ctensor, "Adam(p, 5)")
    other_run.run_steps(1)
    state = other_run.optimizer.state_dict()
    state["state"] = {0: state["state"][1], 1: state["state"][0]}
    with pytest.raises(ValueError, match=r"(?s)exp_avg of parameter 0.*exp_avg_sq of parameter 1"):
        run.optimizer.load_state_dict(state)
    assert not run.optimizer.state and run.optimizer.param_groups[0]["lr"] == 1e-3


def test_loaded_and_copied_states_share_no_memory():
    source, target = TrainingRun(ctensor, "Adam(p)"), TrainingRun(ctensor, "Adam(p)", dtype="float32")
    source.run_steps(2)
    target.optimizer.load_state_dict(source.optimizer.state_dict())
    target.run_steps(1)
    copy.deepcopy(source.optimizer).step()
    assert [run.optimizer.state[run.params[0]]["step"].item() for run in (source, target)] == [2, 3]
    assert target.optimizer.state[target.params[0]]["exp_avg"].dtype is ctensor.float32


def test_optimizer_stores_parameter_names():
    assert_matches_torch(
        lambda library: library.optim.SGD(library.nn.Linear(2, 2).named_parameters()).state_dict()["param_groups"][0][
            "param_names"
        ]
    )


def test_adam_averages_decay_to_zero_without_subnormals():
    param = ctensor.ones(3, requires_grad=True)
    optimizer = ctensor.optim.Adam([param], betas=(0.6, 0.6))
    for step in range(250):
        param.grad = ctensor.full((3,), float(step == 0))
        optimizer.step()
        averages = [optimizer.state[param][name][0].item() for name in ("exp_avg", "exp_avg_sq")]
        assert all(value == 0 or value >= np.finfo(np.float32).tiny for value in averages)
    assert averages == [0, 0]


def test_backward_detects_optimizer_step():
    layer = ctensor.nn.Linear(2, 2)
    loss = layer(layer(ctensor.ones(2))).sum()
    loss.backward(retain_graph=True)
    ctensor.optim.Adam(layer.parameters()).step()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_optimizer_subclass_can_define_params_attribute():
    run = TrainingRun(ctensor, "Adam(p)")
    run.optimizer._params = run.params  # as PyTorch's LBFGS does
    assert_close(run.run_steps(2), TrainingRun(torch, "Adam(p)").run_steps(2))


@pytest.mark.parametrize("library", [ctensor, torch])
def test_duplicate_parameter_warns(library):
    with pytest.warns(UserWarning, match="group"):
        library.optim.SGD([library.ones(1, requires_grad=True)] * 2)


def create_optimizer(library, name="SGD", **options):
    return getattr(library.optim, name)([library.ones(2, requires_grad=True)], **options)


def test_load_state_dict_calls_setstate():
    def compute_results(library):
        class MigratingSGD(library.optim.SGD):
            def __setstate__(self, state):
                super().__setstate__(state)
                for group in self.param_groups:
                    group["lr"] = group.pop("legacy_lr")
                self.state_keys = list(state)

        optimizer = MigratingSGD([library.ones(1, requires_grad=True)], lr=0.1)
        state = optimizer.state_dict()
        state["param_groups"][0]["legacy_lr"] = 0.5
        optimizer.load_state_dict(state)
        return optimizer.param_groups[0]["lr"], optimizer.state_keys

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_load_state_dict_accepts_integer_step_and_missing_options(name):
    def compute_results(library):
        optimizer = create_optimizer(library, name)
        state = {"step": 5, "exp_avg": library.tensor([0.1, 0.2]), "exp_avg_sq": library.tensor([0.3, 0.4])}
        group = {"lr": 0.1, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.5, "params": [140001]}
        optimizer.load_state_dict({"state": {140001: state}, "param_groups": [group]})
        (parameter,) = optimizer.param_groups[0]["params"]
        parameter.grad = library.ones(2)
        optimizer.step()
        return parameter, optimizer.state[parameter]["step"], state["step"], sorted(optimizer.param_groups[0].items())

    assert_matches_torch(compute_results)


def test_load_state_dict_keeps_integer_step_of_custom_optimizer():
    def compute_results(library):
        optimizer = library.optim.Optimizer([library.ones(1, requires_grad=True)], {"lr": 1})
        optimizer.load_state_dict({"state": {0: {"step": 5}}, "param_groups": [{"lr": 1, "params": [0]}]})
        return optimizer.state_dict()["state"][0]["step"]

    assert_matches_torch(compute_results)


def test_load_state_dict_converts_tensors_in_deque():
    param, history = ctensor.ones(1, requires_grad=True), collections.deque([ctensor.ones(1).double()], maxlen=3)
    optimizer = ctensor.optim.Optimizer([param], {})
    optimizer.load_state_dict({"state": {0: {"history": history}}, "param_groups": [{"params": [0]}]})
    loaded = optimizer.state[param]["history"]
    assert (loaded[0].dtype, loaded.maxlen, history[0].dtype) == (ctensor.float32, 3, ctensor.float64)


def test_add_param_group_rejects_parameter_of_constructor_group():
    def run_operations(library):
        optimizer = create_optimizer(library)
        optimizer.add_param_group({"params": optimizer.param_groups[0]["params"]})

    assert_both_raise(run_operations, "more than one")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("expression", SCHEDULERS)
def test_scheduler_step_accepts_epoch(expression):
    def compute_rates(library):
        scheduler, rates = TrainingRun(library, OPTIMIZERS[0], expression).scheduler, []
        for epoch in (None, 4, None, 1, 2.5, 0, None, 9, None):
            scheduler.step(epoch)
            rates += [scheduler.last_epoch, *scheduler.get_last_lr()]
        return rates, sorted(scheduler.state_dict())

    (actual, actual_keys), (expected, expected_keys) = compute_rates(ctensor), compute_rates(torch)
    assert actual == pytest.approx(expected) and actual_keys == expected_keys


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("expression", SCHEDULERS[:5])
def test_scheduler_updates_tensor_rate_in_place(expression):
    def compute_results(library):
        optimizer = create_optimizer(library, lr=(rate := library.tensor(0.5)))
        scheduler, history = eval(expression, vars(library.optim.lr_scheduler) | {"o": optimizer}), []
        for _ in range(5):
            scheduler.step()
            history += [rate.clone(), scheduler.get_last_lr()]
        return history, scheduler.base_lrs, optimizer.param_groups[0]["initial_lr"]

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("last_epoch", [0, 4, 9, 14])
def test_cosine_scheduler_resumes_with_new_optimizer(last_epoch):
    optimizer = create_optimizer(ctensor, lr=1.0)
    optimizer.param_groups[0]["initial_lr"] = 1.0
    scheduler = ctensor.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10, last_epoch=last_epoch)
    for epoch in range(last_epoch + 1, last_epoch + 4):
        assert scheduler.get_last_lr() == pytest.approx([(1 + np.cos(np.pi * epoch / 10)) / 2])
        scheduler.step()


def test_multi_step_scheduler_loads_list_of_milestones():
    scheduler = ctensor.optim.lr_scheduler.MultiStepLR(create_optimizer(ctensor, lr=1.0), [])
    scheduler.load_state_dict({"milestones": [1, 3], "gamma": 0.5, "base_lrs": [1.0], "last_epoch": 2})
    scheduler.step()
    assert scheduler.get_last_lr() == [0.5]


@pytest.mark.parametrize("with_indices", [False, True])
def test_group_tensors_by_device_and_dtype_matches_pytorch(with_indices):
    def compute_groups(library):
        dtypes = [library.float32, library.float64, library.float32]
        params = [library.full((2,), index, dtype=dtype) for index, dtype in enumerate(dtypes)]
        lists = [params, [None, -params[1], -params[2]], [], [library.tensor(float(index)) for index in range(3)]]
        groups = library.optim.Optimizer._group_tensors_by_device_and_dtype(lists, with_indices=with_indices)
        return len(groups), [groups[library.device("cpu"), dtype] for dtype in dtypes]

    assert_matches_torch(compute_groups)
    assert_both_raise(
        lambda library: library.optim.Optimizer._group_tensors_by_device_and_dtype([[library.ones(1)], [None, None]])
    )
