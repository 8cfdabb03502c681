# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from typing_extensions import disjoint_base

Backend: Any

@disjoint_base
class Block:
    def export_to_stream(self, stream: object) -> int: ...

Kernel: Any
RandomEngine: Any

def set_backend_factory(device_type: str, factory: object) -> None:
    """Register the function that creates a backend of `device_type` from a device index."""
