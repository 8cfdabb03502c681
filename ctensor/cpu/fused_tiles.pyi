# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, Self, final

DTYPES: Any

@final
class NativeSchedule:
    @property
    def is_compiled(self) -> bool: ...
    def __new__(cls, schedule: object, function_addresses: list[builtins.int]) -> Self: ...

def has_loop(opcode: builtins.int, dtype: object) -> builtins.bool: ...
