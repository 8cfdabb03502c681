"""`python -m ctensor info`. The tests of `inspect` are in tests/io."""

import platform

import numpy as np
import pytest

import ctensor
from tests.support.processes import get_output, run_python


@pytest.mark.uninstrumented
def test_info_prints_versions_and_hardware():
    output = get_output(run_python("-m", "ctensor", "info", CTENSOR_ISA="baseline", OMP_NUM_THREADS="1"))
    info = dict(line.split(": ", 1) for line in output.splitlines())
    assert info["ctensor"].split()[0] == ctensor.__version__
    assert info["Python"].endswith(platform.python_version())
    assert (info["platform"], info["numpy"]) == (platform.platform(), np.__version__)
    assert (info["instruction set"], info["CTENSOR_ISA"]) == ("baseline", "'baseline'")
    assert info["threads"].startswith("1, ")
    assert info["BLAS"].split()[0] in str(np.show_config(mode="dicts"))
    assert info["CUDA"] == f"not available: {ctensor.cuda._driver.bindings.initialize_driver()[1]}"
