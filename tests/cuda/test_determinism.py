"""`use_deterministic_algorithms` and `accelerator` on a GPU."""

import pytest

import ctensor


def test_grid_sample_reports_only_its_input_gradient():
    image = ctensor.ones(1, 1, 2, 2, device="cuda", requires_grad=True)
    grid = ctensor.zeros(1, 1, 1, 2, device="cuda", requires_grad=True)
    try:
        ctensor.use_deterministic_algorithms(True)
        output = ctensor.nn.functional.grid_sample(image.detach(), grid, align_corners=True)
        assert ctensor.autograd.grad(output, grid)[0].flatten().tolist() == [0, 0]
        output = ctensor.nn.functional.grid_sample(image, grid.detach(), align_corners=True)
        with pytest.raises(RuntimeError, match=r"grid_sample.* does not have a deterministic implementation"):
            output.backward(retain_graph=True)
        ctensor.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="deterministic"):
            output.backward()
    finally:
        ctensor.use_deterministic_algorithms(False)


def test_accelerator_is_the_gpu():
    assert ctensor.accelerator.current_accelerator() == ctensor.device("cuda")
    assert (ctensor.get_device_module(), ctensor.get_device_module("cpu")) == (ctensor.cuda, ctensor.cpu)
