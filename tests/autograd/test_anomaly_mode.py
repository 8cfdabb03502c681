"""Anomaly detection in the backward pass."""

import inspect

import pytest

import ctensor
from ctensor.autograd import detect_anomaly, set_detect_anomaly
from tests.autograd.helpers import make_function, make_leaf
from tests.support.reference import assert_matches_torch


@pytest.mark.parametrize(
    "compute_output",
    [
        lambda library, x: (x - x).sqrt() * 0,
        lambda library, x: x.detach() / (x - x) * 0,
        lambda library, x: library.cat([x.detach(), x * 1]).log() * float("nan"),
        lambda library, x: make_function(library, lambda ctx, a, b: a + b, lambda ctx, g: (g, g * 0 / 0)).apply(x, x),
    ],
)
def test_nan_gradient_error_names_the_node_as_in_pytorch(compute_output, recwarn):
    def compute_gradients(library):
        with library.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError) as exception_info:
            compute_output(library, make_leaf(library, 2)).sum().backward()
        return str(exception_info.value).partition(" The operator")[0].replace("MulBackward1", "MulBackward0")

    assert "returned nan values" in assert_matches_torch(compute_gradients)


def test_nan_gradient_error_names_the_line_outside_the_library():
    x = make_leaf(ctensor, 2)
    with set_detect_anomaly(True):
        y, line_number = ctensor.nn.functional.normalize(x * float("inf"), dim=0), inspect.currentframe().f_lineno
        with pytest.raises(RuntimeError) as exception_info:
            y.sum().backward()
    assert str(exception_info.value).endswith(f"called at {__file__}:{line_number}.")
    assert x.grad is None


def test_backward_error_has_the_forward_traceback():
    with set_detect_anomaly(True, check_nan=False):
        x = make_leaf(ctensor, 2)
        (x * float("nan")).sum().backward()
        modified_output = x.exp()
        with pytest.raises(RuntimeError, match="inplace") as exception_info:
            modified_output.add_(1).sum().backward()
    assert (
        "ExpBackward0" in exception_info.value.__notes__[0]
        and "modified_output = x.exp()" in exception_info.value.__notes__[0]
    )


def test_second_derivative_error_has_the_traceback_of_the_first_forward_call():
    x = ctensor.zeros(1, requires_grad=True)
    with set_detect_anomaly(True):
        power = x**1.5
        (first_order_grad,) = ctensor.autograd.grad(power.sum(), x, create_graph=True)
        with pytest.raises(RuntimeError, match="nan values") as exception_info:
            (first_order_grad * 0).sum().backward()
    assert "power = x**1.5" in exception_info.value.__notes__[0]


def test_graph_recorded_without_detection_is_still_checked():
    loss = (make_leaf(ctensor, 2) * float("nan")).sum()
    with set_detect_anomaly(True), pytest.raises(RuntimeError, match="'MulBackward0' returned nan"):
        loss.backward()


def test_finite_sparse_and_meta_gradients_pass():
    with set_detect_anomaly(True):
        x, meta_tensor = make_leaf(ctensor, 2), ctensor.ones(2, device="meta", requires_grad=True)
        x.to_sparse().to_dense()[0].backward()
        meta_tensor.sin().sum().backward()
    assert x.grad.tolist() == [1, 0] and meta_tensor.grad.is_meta


def test_anomaly_contexts_nest_and_restore():
    with pytest.warns(UserWarning, match="Anomaly Detection has been enabled"):
        context = detect_anomaly(check_nan=False)
    assert not ctensor.is_anomaly_enabled()
    with context:
        with set_detect_anomaly(False):
            assert not ctensor.autograd.is_anomaly_enabled()
        assert ctensor.is_anomaly_enabled() and not ctensor.is_anomaly_check_nan_enabled()
    assert not ctensor.is_anomaly_enabled() and ctensor.is_anomaly_check_nan_enabled()
    with pytest.raises(TypeError, match="enabled must be a bool"):
        ctensor.set_anomaly_enabled(1)
