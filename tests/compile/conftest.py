import math

import pytest

from ctensor.cpu import fused


@pytest.fixture(autouse=True)
def disable_host_compiler():
    """Compile only the programs for which a test lowers the threshold, because each takes a fraction of a second."""
    previous_threshold = fused.set_compile_threshold(math.inf)
    yield
    fused.set_compile_threshold(previous_threshold)
