"""The headers for native code, and the function table that they call."""

import os

from ctensor._runtime.registry import op


@op(method=False)
def get_include() -> str:
    """Return the compiler include directory for `<ctensor/ctensor.hpp>` and `ctensor.capi`."""
    return os.path.dirname(os.path.abspath(__file__))
