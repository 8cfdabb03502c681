# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Self, final

from ctensor.cuda._driver.driver import Context

@final
class CudaBackend:
    @property
    def context(self) -> Context: ...
    def __new__(cls, device_index: builtins.int) -> Self: ...
    def get_pointer_device_index(self, address: builtins.int) -> int: ...
