"""Pickling and copying of modules, optimizers and schedulers, including PyTorch's state and ctensor 0.1.1's."""

import copy
import io
import pickle
import threading
from pathlib import Path

import pytest
import torch

import ctensor
from ctensor import nn
from tests.nn.test_nn import LAYERS
from tests.optim.test_optim import OPTIMIZERS, SCHEDULERS
from tests.support.reference import assert_matches_torch, assert_results_close

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "io" / "fixtures"


class TensorPickler(pickle.Pickler):
    def persistent_id(self, value):
        if isinstance(value, torch.Tensor):
            return id(value), value.detach().numpy(), isinstance(value, torch.nn.Parameter)
        return None


class ClassMappingUnpickler(pickle.Unpickler):
    def __init__(self, file):
        super().__init__(file)
        self.tensors = {}

    def persistent_load(self, persistent_id):
        key, array, is_parameter = persistent_id
        tensor = ctensor.tensor(array)
        return self.tensors.setdefault(key, nn.Parameter(tensor) if is_parameter else tensor)

    def find_class(self, module, name):
        for namespace in (ctensor.optim.lr_scheduler, ctensor.optim, nn):
            if module.startswith(namespace.__name__.replace("ctensor", "torch")):
                return getattr(namespace, name)
        return super().find_class(module, name)


def convert_to_ctensor(value):
    """Pickle a PyTorch object, and unpickle it with ctensor's classes."""
    TensorPickler(file := io.BytesIO()).dump(value)
    return ClassMappingUnpickler(io.BytesIO(file.getvalue())).load()


def restore_without(cls, module, *names, **attributes):
    """Restore `module` from the state that an older PyTorch, without the attributes `names`, would have pickled."""
    missing_names = ("_non_persistent_buffers_set", "_forward_pre_hooks", "_forward_hooks_with_kwargs", *names)
    state = {name: value for name, value in convert_to_ctensor(vars(module)).items() if name not in missing_names}
    state["_buffers"] = {name: value for name, value in state["_buffers"].items() if name not in names}
    restored_module = cls.__new__(cls)
    restored_module.__setstate__(state | attributes)
    return restored_module


@pytest.mark.parametrize("expression", LAYERS)
def test_setstate_accepts_pytorch_layer(expression):
    expected = torch.nn.Sequential(eval(expression, vars(torch.nn).copy()))
    actual = convert_to_ctensor(expected)

    def compute_results(library):
        model = actual if library is ctensor else expected
        library.manual_seed(0)
        outputs = [model.train(mode)(library.randn(5, 4, 4)) for mode in (True, False)]
        return outputs, repr(model), list(model.state_dict().items())

    assert_matches_torch(compute_results, tolerance=1e-4)


@pytest.mark.parametrize(
    "name, missing_names, attributes",
    [
        ("CrossEntropyLoss", ["label_smoothing", "ignore_index"], {}),
        ("CrossEntropyLoss", ["reduction"], {"size_average": True, "reduce": True}),
        ("NLLLoss", ["ignore_index"], {"reduction": "elementwise_mean"}),
        ("BCEWithLogitsLoss", ["pos_weight"], {}),
        ("SmoothL1Loss", ["beta"], {}),
        *((name, [], {}) for name in ("MSELoss", "L1Loss", "HuberLoss", "BCELoss")),
    ],
)
def test_setstate_accepts_older_pytorch_loss(name, missing_names, attributes):
    expected = getattr(torch.nn, name)()
    actual = restore_without(getattr(nn, name), expected, *missing_names, **attributes)

    def compute_results(library):
        target = library.tensor([0, 2]) if name in ("CrossEntropyLoss", "NLLLoss") else library.ones(2, 3)
        return (actual if library is ctensor else expected)(library.linspace(0.1, 0.9, 6).view(2, 3), target)

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("size_average, reduce, expected", [(False, True, "sum"), (True, False, "none")])
def test_setstate_converts_legacy_reduction_flags(size_average, reduce, expected):
    loss = restore_without(nn.MSELoss, torch.nn.MSELoss(), "reduction", size_average=size_average, reduce=reduce)
    assert loss.reduction == expected


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name, args, missing_names",
    [
        ("GELU", (), ["approximate"]),
        ("Softmax", (), ["dim"]),
        ("Embedding", (3, 2), ["sparse"]),
        ("BatchNorm1d", (2,), ["track_running_stats", "num_batches_tracked"]),
    ],
)
def test_setstate_accepts_older_pytorch_layer(name, args, missing_names):
    expected = getattr(torch.nn, name)(*args)
    actual = restore_without(getattr(nn, name), expected, *missing_names)

    def compute_results(library):
        layer, input = actual if library is ctensor else expected, library.tensor([[0, 1], [2, 2]])
        return layer(input if name == "Embedding" else input.float()), list(layer.state_dict().items())

    assert_matches_torch(compute_results)


@pytest.mark.parametrize("missing_names", [(), ("_size", "_keys")])
def test_setstate_accepts_pytorch_parameter_containers(missing_names):
    weights = restore_without(nn.ParameterList, torch.nn.ParameterList([torch.ones(1)]), *missing_names)
    parameter_dict = restore_without(nn.ParameterDict, torch.nn.ParameterDict({"a": torch.ones(1)}), *missing_names)
    parameter_dict["b"] = weights.append(ctensor.zeros(1))[-1]
    assert [value.item() for value in weights] == [value.item() for value in parameter_dict.values()] == [1, 0]


def scale_output(module, args, kwargs, output):
    return output * 3


def test_setstate_keeps_pytorch_hooks_ties_and_non_persistent_buffers():
    expected = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    expected[1].weight = expected[0].weight
    expected.register_buffer("scratch", torch.ones(1), persistent=False)
    expected.register_forward_hook(scale_output, with_kwargs=True)
    actual = convert_to_ctensor(expected)
    assert actual[1].weight is actual[0].weight and actual.scratch.item() == 1
    assert list(actual.state_dict()) == list(expected.state_dict())
    assert_results_close(actual(ctensor.ones(2)), expected(torch.ones(2)))


def test_register_hook_keeps_unpickled_hook_with_the_next_id():
    layer = nn.Identity()
    next_id = layer.register_forward_hook(lambda module, args, output: output + 1).id + 1
    layer._forward_hooks[next_id] = lambda module, args, output: output + 10
    layer.register_forward_hook(lambda module, args, output: output + 100)
    assert layer(0) == 111


def run_steps(optimizer, scheduler, step_count):
    (parameter,) = optimizer.param_groups[0]["params"]
    for _ in range(step_count):
        parameter.grad = parameter.detach().cos()
        optimizer.step()
        scheduler.step()
    return parameter


@pytest.mark.parametrize("optimizer_expression", OPTIMIZERS)
@pytest.mark.parametrize("scheduler_expression", SCHEDULERS[:4])
def test_setstate_accepts_pytorch_optimizer_and_scheduler(optimizer_expression, scheduler_expression):
    optimizer = eval(optimizer_expression, vars(torch.optim) | {"p": [torch.nn.Parameter(torch.ones(2))]})
    scheduler = eval(scheduler_expression, vars(torch.optim.lr_scheduler) | {"o": optimizer})
    run_steps(optimizer, scheduler, 2)
    assert_results_close(run_steps(*convert_to_ctensor((optimizer, scheduler)), 4), run_steps(optimizer, scheduler, 4))


@pytest.mark.parametrize("name, options", [("SGD", {"momentum": 0.9}), ("Adam", {}), ("AdamW", {})])
@pytest.mark.parametrize("has_defaults", [True, False])
def test_setstate_accepts_older_pytorch_optimizer(name, options, has_defaults):
    optimizer = getattr(torch.optim, name)([torch.nn.Parameter(torch.ones(2))], 0.1, weight_decay=0.5, **options)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    run_steps(optimizer, scheduler, 2)
    state, scheduler_state = convert_to_ctensor((optimizer.__getstate__(), scheduler.state_dict()))
    for group in (state["defaults"], *state["param_groups"]):
        for key in ("maximize", "amsgrad", "nesterov", "foreach", "fused", "capturable", "decoupled_weight_decay"):
            group.pop(key, None)
    for parameter_state in state["state"].values():
        if "step" in parameter_state:
            parameter_state["step"] = 2
    if not has_defaults:
        del state["defaults"]
    restored_optimizer = object.__new__(getattr(ctensor.optim, name))
    restored_optimizer.__setstate__(state)
    restored_scheduler = ctensor.optim.lr_scheduler.StepLR(restored_optimizer, 2)
    restored_scheduler.load_state_dict(scheduler_state)
    assert_results_close(run_steps(restored_optimizer, restored_scheduler, 3), run_steps(optimizer, scheduler, 3))


def load_fixture_objects(suffix):
    path = FIXTURE_DIRECTORY / f"0.1.1-modules.{suffix}"
    return pickle.loads(path.read_bytes()) if suffix == "pickle" else ctensor.load(path, weights_only=False)


@pytest.mark.parametrize("suffix", ["pickle", "pt"])
@pytest.mark.parametrize("convert", [lambda objects: objects, copy.deepcopy], ids=["loaded", "copied"])
def test_ctensor_0_1_1_pickle_resumes_training(suffix, convert):
    objects = convert(load_fixture_objects(suffix))
    losses = []
    for _ in range(3):
        objects["optimizer"].zero_grad()
        loss = objects["criterion"](objects["model"](ctensor.tensor([1, 2, 3, 1])), ctensor.arange(4))
        loss.backward()
        objects["optimizer"].step()
        objects["scheduler"].step()
        losses.append(loss.item())
    assert losses == pytest.approx([3.3237138, 2.4071758, 1.9086523], rel=1e-4)  # computed by ctensor 0.1.1


@pytest.mark.parametrize("suffix", ["pickle", "pt"])
def test_ctensor_0_1_1_pickle_keeps_members_and_hook_handles(suffix):
    objects = load_fixture_objects(suffix)
    model, containers = objects["model"], objects["containers"]
    expected_keys = ["assigned.gain", "assigned.offset", "updated.gain", "updated.offset", "scales.0", "scales.1"]
    assert list(model.state_dict())[9:] == expected_keys
    assert next(model.named_buffers())[0] == "scratch" and model.linear.weight is model.embedding.weight
    assert (len(containers["list"]), len(containers["weights"]), list(containers["named"])) == (2, 1, ["a", "b"])
    assert model.linear(ctensor.zeros(4)).tolist() == [1] * 4
    model.handle.remove()
    assert model.linear(ctensor.zeros(4)).tolist() == [0] * 4


@pytest.mark.parametrize("copy_function", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("uses_base_methods", [True, False])
def test_copy_calls_getstate_and_setstate_overrides(copy_function, uses_base_methods):
    def compute_results(library):
        class Student(library.nn.Module):
            def __getstate__(self):
                state = super().__getstate__() if uses_base_methods else vars(self).copy()
                state["_modules"] = {name: child for name, child in state["_modules"].items() if name != "teacher"}
                del state["lock"]
                return state

            def __setstate__(self, state):
                super().__setstate__(state) if uses_base_methods else vars(self).update(state)
                self.lock = "restored"

        model = Student()
        model.teacher, model.head, model.lock = library.nn.ReLU(), library.nn.Tanh(), threading.Lock()
        copied_model = copy_function(model)
        return (
            hasattr(copied_model, "teacher"),
            repr(copied_model.head),
            copied_model.lock,
            repr(copied_model),
            repr(model),
        )

    assert_matches_torch(compute_results)


def test_deepcopy_of_module_keeps_references_to_the_parent():
    model = nn.Sequential(nn.Linear(1, 1))
    model[0].parents = [model]
    copied_model = copy.deepcopy(model)
    assert copied_model[0].parents[0] is copied_model and copied_model[0].weight is not model[0].weight


def test_deepcopy_of_parameter_keeps_gradient_attributes_and_aliasing():
    weight = nn.Parameter(ctensor.ones(2, 2))
    tied_weight = nn.Parameter(weight.detach().t())
    weight.group_name = "encoder"
    weight.square().sum().backward(create_graph=True)
    weight_copy, tied_weight_copy = copy.deepcopy((weight, tied_weight))
    assert weight_copy.data_ptr() == tied_weight_copy.data_ptr() != weight.data_ptr()
    assert (weight_copy.grad.tolist(), weight_copy.group_name) == ([[2, 2], [2, 2]], "encoder")


def test_deepcopy_of_optimizer_omits_instance_attributes():
    def compute_results(library):
        optimizer = library.optim.SGD([library.ones(1, requires_grad=True)])
        optimizer.lock = threading.Lock()
        return hasattr(copy.deepcopy(optimizer), "lock"), sorted(optimizer.__getstate__())

    assert_matches_torch(compute_results)
