# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, final

from ctensor.cuda._driver.driver import Context, RawStream

BlockCache: Any

@final
class DeviceBlock:
    @property
    def pool_range(self) -> Any: ...
    def export_to_stream(self, stream_handle: object) -> int: ...

def allocate_segment(context: Context, nbytes: builtins.int) -> DeviceBlock:
    """Allocate memory for a graph's private pool."""

empty_block_caches: Any
trim_callbacks: Any

def wrap_pool_range(pool_range: object, nbytes: builtins.int, stream: RawStream) -> DeviceBlock:
    """Return the block for a range of a segment. It follows the uses of the blocks that had that memory before."""
