"""The multi-tensor, dropout and embedding kernels on a GPU. The imported tests use this module's `device`."""

import math

import pytest

import ctensor
import ctensor.nn.functional as F
from tests.cuda import mock_driver
from tests.cuda.support import HAS_GPU, requires_mock_driver, requires_two_gpus
from tests.nn.test_dropout_embedding import (  # noqa: F401
    test_dropout_applies_one_mask_to_every_derivative,
    test_embedding_adds_to_the_gradient_of_a_shared_weight,
    test_embedding_gradient_rounds_each_sum_once,
)
from tests.optim.test_fused_optimizers import (  # noqa: F401
    make_parameters,
    test_clip_grad_norm_matches_pytorch_for_each_order,
    test_clip_grad_norm_propagates_nonfinite_values,
    test_clipping_functions_match_pytorch,
    test_grad_scaler_does_not_call_an_overridden_step_when_skipping,
    test_grad_scaler_skips_nonfinite_steps_as_pytorch_does,
    test_reduced_precision_step_rounds_once,
    test_step_matches_pytorch_for_any_layout_and_aliasing,
    test_step_matches_pytorch_for_mixed_dtypes_and_step_counts,
    test_step_reads_tensor_options,
    test_total_norm_neither_overflows_nor_underflows,
)


@pytest.fixture
def device(request):
    dtype = getattr(request.node, "callspec", None) and request.node.callspec.params.get("dtype")
    if dtype in ("float16", "float64", "complex64") and not HAS_GPU:
        pytest.skip("the mock driver compiles each dtype's kernels slowly")
    return "cuda"


def run_scaled_step(params, optimizer, scaler):
    scaler.unscale_(optimizer)
    ctensor.nn.utils.clip_grad_norm_(params, 1)
    scaler.step(optimizer)
    scaler.update()


@requires_mock_driver
def test_step_over_many_tensors_needs_few_launches():
    params, references = (make_parameters(ctensor, device, [(3,)] * 200) for device in ("cuda", "cpu"))
    optimizers = [ctensor.optim.AdamW(group, 0.1) for group in (params, references)]
    for _ in range(2):
        launch_count = mock_driver.get_launch_count()
        for group, optimizer in zip((params, references), optimizers, strict=True):
            ctensor.nn.utils.clip_grad_norm_(group, 1)
            optimizer.step()
    assert mock_driver.get_launch_count() - launch_count == 8  # 3 for the norm, 2 to scale and 3 to update
    ctensor.testing.assert_close(ctensor.stack(params).cpu(), ctensor.stack(references))


@requires_mock_driver
def test_scaled_step_does_not_synchronize():
    (weight,), indices = make_parameters(ctensor, "cuda", [(5, 8)]), ctensor.tensor([1, 4, 1], device="cuda")
    optimizer, scaler = (
        ctensor.optim.AdamW([weight], ctensor.tensor(0.1, device="cuda")),
        ctensor.amp.GradScaler(),
    )
    sync_counts = []
    for factor in (1, math.inf, 1):
        optimizer.zero_grad()
        scaler.scale(F.dropout(F.embedding(indices, weight)).sum() * factor).backward()
        run_scaled_step([weight], optimizer, scaler)
        sync_counts.append(mock_driver.get_host_sync_count())
    assert len(set(sync_counts)) == 1  # the first iteration also creates the state
    assert (optimizer.state[weight]["step"].item(), scaler.get_scale()) == (2, 2**15)


@requires_two_gpus
@pytest.mark.parametrize("devices", [("cuda:0", "cuda:1"), ("cuda:0", "cpu")])
def test_scaled_step_accepts_several_devices_in_one_group(devices):
    def run_steps(devices):
        params = [param for device in devices for param in make_parameters(ctensor, device, [(9,)])]
        optimizer, scaler = (
            ctensor.optim.Adam(params, 0.1),
            ctensor.amp.GradScaler(params[0].device.type, 2.0),
        )
        scaler.scale(params[0])
        run_scaled_step(params, optimizer, scaler)
        params[1].grad[0] = math.inf
        run_scaled_step(params, optimizer, scaler)
        return [[param.cpu(), optimizer.state[param]["step"].cpu()] for param in params], scaler.get_scale()

    ctensor.testing.assert_close(run_steps(devices), run_steps(["cpu"] * 2))


def test_capturable_step_count_is_on_the_device():
    (param,) = make_parameters(ctensor, "cuda", [(3,)])
    optimizer = ctensor.optim.Adam([param], capturable=True)
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
    assert optimizer.state[param]["step"].is_cuda and optimizer.state[param]["step"].item() == 2


def test_dropout_mask_is_that_of_uniform_samples():
    ctensor.manual_seed(1)
    expected = ctensor.rand(1003, device="cuda") < 0.75
    ctensor.manual_seed(1)
    assert F.dropout(ctensor.ones(1003, device="cuda"), 0.25).bool().equal(expected)


def test_embedding_reports_invalid_index_and_skips_its_gradient():
    weight = ctensor.ones(3, 8, device="cuda", requires_grad=True)
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        F.embedding(ctensor.tensor([1, 7], device="cuda"), weight).sum().backward()
        ctensor.cuda.synchronize()
