"""Exchange with other libraries and processes."""

from ctensor._interop import asarray, buffers, dlpack, pickling  # noqa: F401
from ctensor._interop.numpy import (
    dispatch,  # noqa: F401
    protocols,  # noqa: F401
)
