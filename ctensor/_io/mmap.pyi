# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, Self, final

from ctensor._core import Storage, Tensor
from ctensor._typing import (
    Index,
)

@final
class MemoryMap:
    @property
    def shared(self) -> bool: ...
    @property
    def readonly(self) -> bool: ...
    def __new__(
        cls,
        descriptor: builtins.int,
        offset: Index,
        length: Index,
        shared: builtins.bool = ...,
        readonly: builtins.bool = ...,
    ) -> Self: ...
    def get_address_range(self) -> range: ...
    def view_bytes(self, start: Index, nbytes: Index) -> Tensor: ...
    def move_to_file(self, descriptor: Index) -> None: ...
    file: Any
    origin: Any

def create_memory_file() -> builtins.int:
    """Create an empty anonymous file in memory, and return its descriptor. It takes no space in /dev/shm."""

def extend_file(descriptor: Index, old_size: Index, new_size: Index) -> None:
    """Allocate the additional blocks now, so that a full disk raises here and not in a later write."""

def find_private_mapping(address: Index) -> Any:
    """Return the private `MemoryMap` of a file that contains `address`, or None."""

def get_external_storage(tensor: Tensor) -> Any:
    """Return the storage of `tensor` if it is external CPU memory, which may be a mapped file, or else None."""

def get_file_mapping(storage: Storage) -> Any:
    """Return the memory map of `storage` if it maps a file whose path is known, or else None."""

def get_shared_mapping(storage: Storage) -> Any:
    """Return the memory map of `storage` if another process can map it too, or else None."""
