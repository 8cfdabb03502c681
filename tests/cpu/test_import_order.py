"""The CPU's kernels work whichever of their modules is imported first."""

import pytest

from tests.support.processes import get_python_output


@pytest.mark.parametrize("module", ["ctensor", "ctensor.cpu.convolution"])
def test_convolution_runs_after_importing_module(module):
    source = f"import {module}; x = ctensor.ones(1, 2, 5, 5); print(ctensor.conv2d(x, x[..., :3, :3]).sum().item())"
    assert float(get_python_output(source)) == 9 * 18
