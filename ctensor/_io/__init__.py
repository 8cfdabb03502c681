"""File I/O and shared memory. The formats load on the first `save` or `load`, which keeps `import ctensor` fast."""

from ctensor._io import mapped_tensors, serialization  # noqa: F401
from ctensor._io.ipc import shared_memory  # noqa: F401
