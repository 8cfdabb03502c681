# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from typing_extensions import disjoint_base

@disjoint_base
class GlobalUse:
    @property
    def module(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...
    @property
    def is_called(self) -> bool: ...
    @property
    def is_modified(self) -> bool: ...
    @property
    def is_result_called(self) -> bool: ...
    @property
    def is_result_subscripted(self) -> bool: ...

Scanner: Any

def scan_pickle(
    data: bytes, checks_limits: builtins.bool
) -> tuple[builtins.int, list[GlobalUse], list[tuple[builtins.int, builtins.int]]]:
    """Check the pickle at the start of `data`, and with `checks_limits` also its nesting and its cost to load.

    Return its length, its globals in the order of lookup, and the byte range of each FRAME opcode.
    Raise EOFError if `data` ends before the pickle does."""
