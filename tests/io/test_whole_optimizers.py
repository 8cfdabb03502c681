"""Optimizers and schedulers that one library saves as objects continue in both."""

import importlib
import io

import pytest
import torch

import ctensor
from tests.io.test_whole_modules import transfer_object
from tests.support.reference import assert_results_close

pytestmark = pytest.mark.filterwarnings("ignore:Seems like")  # PyTorch's warning for an unpickled optimizer

# PyTorch pickles LBFGS incompletely.
OPTIMIZERS = "ASGD Adadelta Adafactor Adagrad Adam AdamW Adamax Muon NAdam RAdam RMSprop Rprop SGD"
SCHEDULERS = """
    ConstantLR(optimizer); CosineAnnealingLR(optimizer,4); CosineAnnealingWarmRestarts(optimizer,2,2);
    ExponentialLR(optimizer,0.5); LinearLR(optimizer); MultiStepLR(optimizer,[1,3]); OneCycleLR(optimizer,0.1,9);
    PolynomialLR(optimizer); ReduceLROnPlateau(optimizer,"max",patience=0); LambdaLR(optimizer,abs);
    MultiplicativeLR(optimizer,abs); ChainedScheduler([StepLR(optimizer,2),ExponentialLR(optimizer,0.5)]);
    SequentialLR(optimizer,[ConstantLR(optimizer),StepLR(optimizer,1)],[3]);
    CyclicLR(optimizer,0.01,0.1,1); CyclicLR(optimizer,0.01,0.1,1,mode="triangular2");
    CyclicLR(optimizer,0.01,0.1,3,mode="exp_range",gamma=0.5); CyclicLR(optimizer,0.01,0.1,3,scale_fn=abs);
    SWALR(optimizer,0.1,5); SWALR(optimizer,0.1,5,"linear")
"""


def train(parameter, optimizer, scheduler):
    def compute_loss():
        optimizer.zero_grad()
        (loss := parameter.sin().sum()).backward()
        return loss

    for _ in range(2):
        loss = optimizer.step(compute_loss)
        scheduler.step(*[loss.item()] * hasattr(scheduler, "patience"))
    return parameter.detach(), optimizer.param_groups[0]["lr"]


@pytest.mark.parametrize("writer", [ctensor, torch])
@pytest.mark.parametrize(
    "optimizer_name, scheduler_expression",
    [(name, "StepLR(optimizer,3)") for name in OPTIMIZERS.split()] + [("SGD", item) for item in SCHEDULERS.split(";")],
)
def test_saved_optimizer_and_scheduler_continue_in_both_libraries(writer, optimizer_name, scheduler_expression):
    parameter = writer.nn.Parameter(writer.tensor([[0.5, -1.0], [2.0, 0.25]]))
    optimizer = getattr(writer.optim, optimizer_name)([parameter], lr=0.01)
    namespace = vars(writer.optim.lr_scheduler) | {"optimizer": optimizer, "SWALR": writer.optim.swa_utils.SWALR}
    train(*(objects := (parameter, optimizer, eval(scheduler_expression.strip(), namespace))))
    writer.save(objects, buffer := io.BytesIO())
    ctensor_objects, torch_objects = (
        library.load(io.BytesIO(buffer.getvalue()), weights_only=False) for library in (ctensor, torch)
    )
    assert type(torch_objects[1]) is getattr(torch.optim, optimizer_name)
    assert type(torch_objects[2]).__module__.startswith("torch.optim.")
    expected = train(*torch_objects)
    for actual in [train(*ctensor_objects)] + [train(*objects)] * (writer is ctensor):
        assert_results_close(actual[0], expected[0], 1e-3 if optimizer_name == "Muon" else None)
        assert actual[1] == pytest.approx(expected[1])


@pytest.mark.parametrize("name", [*OPTIMIZERS.split(), "LBFGS", "SparseAdam"])
def test_optimizer_class_has_pytorch_module_path(name):
    torch_class, cls = getattr(torch.optim, name), getattr(ctensor.optim, name)
    assert getattr(importlib.import_module(torch_class.__module__.replace("torch", "ctensor")), name) is cls
    assert transfer_object(cls, ctensor, torch) is torch_class and transfer_object(torch_class, torch, ctensor) is cls


def test_one_cycle_scheduler_loads_a_state_dict_with_its_annealing_method():
    def create_scheduler(library):
        return library.optim.lr_scheduler.OneCycleLR(library.optim.SGD([library.ones(1)], momentum=0.5), 0.1, 9)

    class BoundMethod:  # what older versions of PyTorch saved
        def __reduce__(self):
            return getattr, (create_scheduler(torch), "_annealing_cos")

    state = create_scheduler(torch).state_dict() | {"anneal_func": BoundMethod(), "last_epoch": 4}
    (scheduler := create_scheduler(ctensor)).load_state_dict(transfer_object(state, torch, ctensor))
    assert scheduler.last_epoch == 4


@pytest.mark.parametrize("writer, reader", [(torch, ctensor), (ctensor, torch)])
def test_saved_scaler_and_incompatible_keys_load_in_the_other_library(writer, reader):
    objects = writer.amp.GradScaler("cpu", 8.0), writer.nn.Linear(1, 1).load_state_dict({}, strict=False)
    scaler, keys = transfer_object(objects, writer, reader)
    assert type(scaler) is reader.amp.GradScaler and scaler.scale(reader.ones(())).item() == 8
    assert type(keys) is reader.nn.modules.module._IncompatibleKeys and keys.missing_keys == ["weight", "bias"]
