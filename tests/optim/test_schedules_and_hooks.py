"""Schedulers that follow a metric, move the momentum or combine others; weight averaging; and optimizer hooks."""

import pytest
import torch

import ctensor
from tests.optim.test_optim import TrainingRun, assert_close, create_optimizer
from tests.support.reference import assert_both_raise, assert_matches_torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("optimizer", ["SGD(p, 0.1, 0.5)", "Adam(p, 0.1)"])
@pytest.mark.parametrize(
    "scheduler",
    [
        "OneCycleLR(o, [0.1, 0.2], epochs=3, steps_per_epoch=4)", "CyclicLR(o, 0.01, 0.1, 3, scale_fn=lambda x: 1 / x)",
        "OneCycleLR(o, 0.1, 12, anneal_strategy='linear', three_phase=True)",
        "SequentialLR(o, [LinearLR(o, 0.1, 1, 3), CosineAnnealingLR(o, 5), ExponentialLR(o, 0.5)], [3, 8])",
        "SequentialLR(o, [ConstantLR(o, 0.1), StepLR(o, 2)], [0])",
        "ChainedScheduler([ConstantLR(o, 0.1, 6), ExponentialLR(o, 0.9)])",
    ],
)  # fmt: skip
@pytest.mark.parametrize("writer, reader", [(ctensor, torch), (torch, ctensor)])
def test_scheduler_resumes_in_the_other_library(optimizer, scheduler, writer, reader):
    runs = {library: TrainingRun(library, optimizer, scheduler) for library in (writer, reader)}
    assert_close(runs[ctensor].run_steps(2), runs[torch].run_steps(2))
    runs[writer].run_steps(2)
    runs[reader].load_checkpoint(runs[writer].save_checkpoint())
    assert_close(runs[ctensor].run_steps(8), runs[torch].run_steps(8))
    assert sorted(runs[ctensor].scheduler.state_dict()) == sorted(runs[torch].scheduler.state_dict())


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
def test_plateau_scheduler_matches_pytorch(mode, threshold_mode):
    def compute_states(library):
        optimizer = create_optimizer(library, lr=1.0)
        scheduler = library.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode, 0.5, 1, 0.1, threshold_mode, 2, 0.1)
        states = []
        for metric in [5, 4.8, 4.7, 5.2, 3, 3, 7, 7, 7, 2.95, 2, 2, 2, 2, float("nan"), 9, 9, 9, 9, 9]:
            scheduler.step(library.tensor(metric))
            states.append(sorted(scheduler.state_dict().items()))
        return states

    assert_matches_torch(compute_states)


@pytest.mark.parametrize("options", [(4, "cos"), (4, "linear"), (0, "cos")])
def test_swa_scheduler_matches_pytorch(options):
    def compute_rates(library):
        scheduler, rates = library.optim.swa_utils.SWALR(create_optimizer(library, lr=1.0), 0.2, *options), []
        for _ in range(6):
            rates += scheduler.get_last_lr()
            scheduler.step()
        return rates

    assert compute_rates(ctensor) == pytest.approx(compute_rates(torch))


@pytest.mark.parametrize(
    "options", ["", "use_buffers=True", "avg_fn=get_ema_avg_fn(0.7)", "multi_avg_fn=get_ema_multi_avg_fn(0.7)"]
)
def test_averaged_model_matches_pytorch(options):
    def compute_state(library):
        library.manual_seed(0)
        model, swa_utils = (
            library.nn.Sequential(library.nn.Linear(3, 4), library.nn.BatchNorm1d(4)),
            library.optim.swa_utils,
        )
        averaged_model = eval(f"AveragedModel(model, {options})", vars(swa_utils) | {"model": model})
        for _ in range(3):
            model[0].reset_parameters()
            model(library.rand(5, 3))
            averaged_model.update_parameters(model)
        state = [tensor.clone() for tensor in averaged_model.state_dict().values()]
        swa_utils.update_bn([(library.rand(5, 3), None), library.rand(4, 3)], averaged_model)
        return state, list(averaged_model.state_dict().items()), averaged_model.module[1].momentum

    assert_matches_torch(compute_state)


def test_optimizer_hooks_match_pytorch():
    def record_calls(library):
        class LoggingSGD(library.optim.Optimizer):
            def step(self, closure=None):
                calls.append(closure)

        calls, optimizer = [], LoggingSGD([library.ones(1, requires_grad=True)], {"lr": 1})
        handles = [
            optimizer.register_step_pre_hook(lambda optimizer, args, kwargs: (args, {"closure": "replaced"})),
            optimizer.register_step_post_hook(lambda optimizer, args, kwargs: calls.append(list(kwargs))),
            optimizer.register_state_dict_pre_hook(lambda optimizer: calls.append("second")),
            optimizer.register_state_dict_pre_hook(lambda optimizer: calls.append("first"), prepend=True),
            optimizer.register_state_dict_post_hook(lambda optimizer, state: {"wrapped": state}),
            optimizer.register_load_state_dict_pre_hook(lambda optimizer, state: state["wrapped"]),
            optimizer.register_load_state_dict_post_hook(lambda optimizer: calls.append("loaded")),
        ]
        for _ in range(2):
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
            for handle in handles:
                handle.remove()
        return calls

    assert_matches_torch(record_calls)


def test_global_step_hook_runs_once_for_nested_steps():
    class NestedSGD(ctensor.optim.SGD):
        def step(self):
            super().step()

    calls, optimizer = [], NestedSGD([ctensor.ones(1, requires_grad=True)])
    with ctensor.optim.optimizer.register_optimizer_step_post_hook(lambda *arguments: calls.append(arguments[0])):
        optimizer.step()
    optimizer.step()
    assert calls == [optimizer]


@pytest.mark.parametrize(
    "expression",
    [
        "LinearLR(o, 0)", "ConstantLR(o, 2)", "OneCycleLR(o, 0.1)", "OneCycleLR(o, [1, 2], 5)",
        "ReduceLROnPlateau(o, 'x')", "SequentialLR(o, [StepLR(o, 1)], [1])", "ChainedScheduler([ReduceLROnPlateau(o)])",
        "CosineAnnealingWarmRestarts(o, 0)", "CosineAnnealingWarmRestarts(o, 1).step(-1)", "MultiplicativeLR(o, 1)",
        "[scheduler.step() for scheduler in [OneCycleLR(o, 0.1, 5)] * 6]", "CyclicLR(o, 0, 1, mode='x')",
    ],
)  # fmt: skip
def test_scheduler_rejects_invalid_arguments(expression):
    assert_both_raise(
        lambda library: eval(expression, vars(library.optim.lr_scheduler) | {"o": create_optimizer(library)})
    )
