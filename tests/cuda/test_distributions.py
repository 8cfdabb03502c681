"""Distributions on the GPU. Each kernel that they launch compiles for the mock driver, so the cases are few."""

import pytest

import ctensor
from tests.distributions.cases import CASES, Parameters


@pytest.mark.parametrize("name", ["Categorical-logits", "MultivariateNormal-precision", "Normal"])
def test_distribution_matches_cpu(name):
    results, samples = [], None
    for device in ("cuda", "cpu"):
        parameters = Parameters(ctensor, "float32", device)
        distribution = CASES[name](ctensor.distributions, parameters)
        samples = distribution.sample((4,)) if samples is None else samples.cpu()
        assert samples.device.type == device
        log_probs = distribution.log_prob(samples)
        results.append([log_probs, *ctensor.autograd.grad(log_probs.sum(), parameters.leaves)])
    ctensor.testing.assert_close(*results, rtol=1e-3, atol=1e-3, check_device=False)


def test_dirichlet_sample_gradient_matches_cpu():
    concentrations = ctensor.tensor([[0.5, 3.0], [80.0, 90.0]], device="cuda", requires_grad=True)
    samples = ctensor.distributions.Dirichlet(concentrations).rsample()
    (grad,) = ctensor.autograd.grad(samples[:, 0].sum(), concentrations)
    x, alpha = samples.detach().cpu(), concentrations.detach().cpu()
    expected = ctensor._dirichlet_grad(x, alpha, alpha.sum(1, keepdim=True))[:, 0] * x[:, 1]
    ctensor.testing.assert_close(grad[:, 0].cpu(), expected, rtol=1e-4, atol=1e-6)
