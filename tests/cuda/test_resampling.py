"""The interpolation, grid sampling and padding kernels on a GPU."""

import pytest

import ctensor
from ctensor.nn import functional as F
from tests.nn.test_resampling import make_array

FUNCTIONS = {
    "lanczos": lambda x: F.interpolate(x, (4, 11), mode="lanczos", antialias=True),
    "replicate": lambda x: F.pad(x, (9, -2, 1, 2), "replicate"),
    "circular": lambda x: F.pad(x, (3, -2, 7, 1), "circular"),
    "reflect": lambda x: F.pad(x, (5, 4, -6, 3), "reflect"),
    "bicubic": lambda x: F.grid_sample(x, x[..., :2], "bicubic", "border", False),
    "nearest": lambda x: F.grid_sample(x, x[..., :2].logit(), "nearest", "reflection", True),  # includes NaN
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_channels_last_result_and_gradient_match_cpu(name):
    def compute_gradient(device):
        x = ctensor.tensor(make_array((2, 7, 6, 3)), device=device).movedim(-1, 1).requires_grad_()
        result = FUNCTIONS[name](x)
        return [result.cpu(), ctensor.autograd.grad(result, x, result.detach())[0].cpu()]

    ctensor.testing.assert_close(compute_gradient("cuda"), compute_gradient("cpu"), equal_nan=True)


def test_antialiased_uint8_equals_cpu():
    image = ctensor.tensor(make_array((1, 3, 30, 41), "uint8"))
    results = [F.interpolate(x, (11, 50), mode="bicubic", antialias=True).cpu() for x in (image.cuda(), image)]
    assert results[0].equal(results[1])
