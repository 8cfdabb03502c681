"""Memory that other processes can map. `transport` sends it to them."""

from libc.errno cimport EINTR, errno
from posix.unistd cimport pwrite

from ctensor cimport _backend
from ctensor._core cimport Storage, Tensor
from ctensor._memory_guard cimport defer_free
from ctensor._shape cimport Index

import os

from ctensor._io.mmap import get_shared_mapping
from ctensor._runtime.registry import op, set_storage_attribute


cdef int write_bytes(int descriptor, const char* data, Index nbytes) except -1:
    """Write to the start of a file. Unlike `os.pwrite`, this keeps the GIL."""
    cdef Index written_bytes, offset = 0
    while offset < nbytes:
        written_bytes = pwrite(descriptor, data + offset, nbytes - offset, offset)
        if written_bytes < 0 and errno != EINTR:
            raise OSError(errno, f"cannot copy {nbytes} bytes to shared memory: {os.strerror(errno)}")
        offset += max(written_bytes, 0)
    return 0


def _share_storage(storage: Storage) -> Storage:
    """Move the bytes to shared memory, for every tensor on this storage. Earlier exports keep the old memory."""
    if storage.backend is not _backend.cpu_backend:
        raise NotImplementedError(f"storage must be on the CPU to be shared, but got {storage.device}; use cpu()")
    if get_shared_mapping(storage) is not None:
        return storage
    from ctensor._io.ipc.transport import create_shared_memory

    mapping = create_shared_memory(storage.byte_count, storage.readonly)
    cdef Tensor shared_bytes = mapping.view_bytes(0, storage.byte_count)
    cdef int descriptor = mapping.origin.descriptor
    origin, owner_ref = mapping.origin, storage.retain_memory()
    if storage.block is not None:
        storage.block.prepare_access()
    # The GIL is held from the wait on. A queue shares on its own thread, and must not lose a write of the sender.
    _backend.cpu_backend.wait_for_kernels()
    if get_shared_mapping(storage) is not None:  # another thread has shared it
        return storage
    if storage.retain_memory() is not owner_ref or storage.byte_count != shared_bytes.numel:
        raise RuntimeError("another thread resized the storage while it was moved to shared memory")
    write_bytes(descriptor, storage.data, storage.byte_count)
    if storage.is_external:  # exports reference the storage, so it must keep its previous memory alive
        origin.previous_owner = storage.owner
    defer_free(owner_ref)
    storage.data, storage.owner, storage.block, storage.is_external = shared_bytes.storage.data, mapping, None, True
    return storage


def _is_shared(storage: Storage) -> bool:
    return get_shared_mapping(storage) is not None


set_storage_attribute("share_memory_", _share_storage)
set_storage_attribute("is_shared", _is_shared)


@op(function=False)
def share_memory_(input: Tensor) -> Tensor:
    """Move the storage to memory that `multiprocessing` sends without a copy. It can then no longer be resized."""
    _share_storage(input.storage)
    return input


@op(function=False)
def is_shared(input: Tensor) -> bool:
    """Return whether the tensor is in shared memory or in a shared mapping of a file."""
    return _is_shared(input.storage)
