"""Memory maps of files and of anonymous memory."""

cimport cython
from libc.errno cimport EINTR, errno
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap,
)
from posix.unistd cimport pwrite

from ctensor cimport _backend
from ctensor._core cimport Storage, Tensor, wrap_external_memory
from ctensor._dtype cimport UINT8, get_dtype
from ctensor._shape cimport Geometry, Index

import os
import weakref
from typing import Any

cdef extern from "<unistd.h>":
    long syscall(long number, ...)

cdef extern from "<sys/syscall.h>":
    long SYS_memfd_create "__NR_memfd_create"

cdef enum:
    CLOSE_ON_EXEC = 1  # MFD_CLOEXEC

cdef Index PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
cdef object private_mappings = weakref.WeakValueDictionary()  # the private mappings of files, by start address


@cython.final
cdef class MemoryMap:
    """Map `length` bytes of a file from `offset`, or zeros if `descriptor` is -1. It keeps no descriptor open."""

    def __cinit__(self, descriptor: int, offset: Index, length: Index, shared: bool = False, readonly: bool = False):
        # Without MAP_NORESERVE, the kernel rejects a private mapping that is larger than memory.
        cdef int flags = (MAP_SHARED if shared else MAP_PRIVATE | MAP_NORESERVE) | MAP_ANONYMOUS * (descriptor < 0)
        self.page_offset, self.length, self.shared, self.readonly = offset % PAGE_SIZE, length, shared, readonly
        cdef void* pages = mmap(NULL, max(self.page_offset + length, 1),
                                PROT_READ if readonly else PROT_READ | PROT_WRITE, flags, descriptor,
                                offset - self.page_offset)
        if pages == MAP_FAILED:
            raise OSError(errno, f"cannot map {length} bytes: {os.strerror(errno)}")
        self.pages = <char*>pages
        if descriptor >= 0 and not shared:
            private_mappings[<size_t>pages] = self

    def __dealloc__(self):
        if self.pages:
            munmap(self.pages, max(self.page_offset + self.length, 1))

    def get_address_range(self) -> range:
        """Return the addresses of the requested bytes."""
        return range(<size_t>self.pages + self.page_offset, <size_t>self.pages + self.page_offset + self.length)

    def view_bytes(self, start: Index, nbytes: Index) -> Tensor:
        """Return `nbytes` bytes from `start` as a uint8 vector with its own storage."""
        cdef Geometry geometry
        if not 0 <= start <= self.length or not 0 <= nbytes <= self.length - start:
            raise ValueError(f"the byte range must be within [0, {self.length}], but got [{start}, {start + nbytes}]")
        geometry.ndim, geometry.sizes[0], geometry.strides[0] = 1, nbytes, 1
        cdef char* data = self.pages + self.page_offset + start
        return wrap_external_memory(data, get_dtype(UINT8), &geometry, self, self.readonly)

    def move_to_file(self, descriptor: Index) -> None:
        """Copy this private mapping to an empty file, and map that file at the same address."""
        cdef Index written_bytes, offset = 0, nbytes = self.page_offset + self.length
        cdef int protection = PROT_READ if self.readonly else PROT_READ | PROT_WRITE
        # The GIL is held from here on, so no other thread's write is lost between the copy and the remapping.
        _backend.cpu_backend.wait_for_kernels()
        while offset < nbytes:
            written_bytes = pwrite(descriptor, self.pages + offset, nbytes - offset, offset)
            if written_bytes < 0 and errno != EINTR:
                raise OSError(errno, f"cannot copy {nbytes} mapped bytes to a temporary file: {os.strerror(errno)}")
            offset += max(written_bytes, 0)
        if mmap(self.pages, max(nbytes, 1), protection, MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, descriptor,
                0) == MAP_FAILED:
            raise OSError(errno, f"cannot map {nbytes} bytes: {os.strerror(errno)}")
        self.file = None


def find_private_mapping(address: Index) -> Any:
    """Return the private `MemoryMap` of a file that contains `address`, or None."""
    cdef MemoryMap mapping
    for reference in private_mappings.valuerefs():
        mapping = reference()
        if mapping is not None and 0 <= address - <Index>mapping.pages < max(mapping.page_offset + mapping.length, 1):
            return mapping
    return None


def extend_file(descriptor: Index, old_size: Index, new_size: Index) -> None:
    """Allocate the additional blocks now, so that a full disk raises here and not in a later write."""
    try:
        os.posix_fallocate(descriptor, old_size, new_size - old_size)
    except OSError:
        os.ftruncate(descriptor, old_size)
        raise


def create_memory_file() -> int:
    """Create an empty anonymous file in memory, and return its descriptor. It takes no space in /dev/shm."""
    # A Python or C library built for glibc before 2.27, such as conda-forge's, has no wrapper for this system call.
    cdef long descriptor = syscall(SYS_memfd_create, <const char*>b"ctensor", <unsigned int>CLOSE_ON_EXEC)
    cdef int error_code = errno
    if descriptor < 0:
        raise OSError(error_code, f"cannot create shared memory: {os.strerror(error_code)}")
    return descriptor


def get_shared_mapping(storage: Storage) -> Any:
    """Return the memory map of `storage` if another process can map it too, or else None."""
    return storage.owner if type(storage.owner) is MemoryMap and storage.owner.origin is not None else None


def get_file_mapping(storage: Storage) -> Any:
    """Return the memory map of `storage` if it maps a file whose path is known, or else None."""
    return storage.owner if type(storage.owner) is MemoryMap and storage.owner.file is not None else None


def get_external_storage(tensor: Tensor) -> Any:
    """Return the storage of `tensor` if it is external CPU memory, which may be a mapped file, or else None."""
    cdef Storage storage = tensor.storage
    is_external = storage.is_external and storage.backend is _backend.cpu_backend and storage.block is None
    return storage if is_external and storage.byte_count and storage.data else None
