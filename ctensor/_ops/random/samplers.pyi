# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.generator import Generator

BINOMIAL_DERIVATIVE: Any
DIRICHLET_DERIVATIVE: Any
GAMMA_DERIVATIVE: Any
POISSON_DERIVATIVE: Any

def sample_dirichlet(input: Tensor, generator: Generator | None = ...) -> Tensor:
    """Sample from Dirichlet distributions with the concentrations in the last dimension. No component is 0 or 1."""

def sample_standard_gamma(input: Tensor, generator: Generator | None = ...) -> Tensor:
    """Sample from gamma distributions with the concentrations `input` and rate 1. No sample is 0 or subnormal."""
