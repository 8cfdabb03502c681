"""Page cache hints for the operating system. They do not change the data that a program reads or writes."""

from libc.errno cimport EFAULT, errno
from posix.mman cimport MADV_DONTNEED, MADV_HUGEPAGE, MADV_RANDOM, MADV_WILLNEED, madvise, mincore

from ctensor._io.mmap cimport MemoryMap
from ctensor._shape cimport Index

import contextlib
import os
from typing import Any

cdef extern from "<fcntl.h>" nogil:
    int SYNC_FILE_RANGE_WRITE
    int sync_file_range(int descriptor, long offset, long nbytes, unsigned int flags)

cdef enum:
    MADVISE_PAGEOUT = 21  # Linux 5.4; older headers lack this and the next, and older kernels reject them
    MADVISE_POPULATE_READ = 22  # Linux 5.14
    READAHEAD_BYTES = 128 << 10  # the size that one MADV_WILLNEED is guaranteed to cover
    HUGE_PAGE_BYTES = 2 << 20

cdef size_t PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")


def start_writeback(descriptor: int, offset: Index, nbytes: Index) -> None:
    """Start writing part of a file to the disk, without waiting."""
    cdef int c_descriptor = descriptor
    with nogil:
        sync_file_range(c_descriptor, offset, nbytes, SYNC_FILE_RANGE_WRITE)


cdef inline int advise_pages(const char* start, Index nbytes, int advice) noexcept nogil:
    """Apply `advice` to the pages that contain `nbytes` bytes from `start`. Return 0 or the error number."""
    return errno if madvise(<void*>(<size_t>start & -PAGE_SIZE), nbytes + <size_t>start % PAGE_SIZE, advice) else 0


cdef bint is_resident(const char* address) noexcept nogil:
    cdef unsigned char residency_flags = 1
    mincore(<void*>(<size_t>address & -PAGE_SIZE), 1, &residency_flags)
    return residency_flags & 1


cdef void prefetch_pages(const char* start, Index nbytes) noexcept nogil:
    """Start reading exactly the pages that contain `nbytes` mapped bytes from `start`."""
    cdef Index step_bytes
    while nbytes > 0:
        step_bytes = min(nbytes, <Index>(READAHEAD_BYTES - <size_t>start % PAGE_SIZE))
        advise_pages(start, step_bytes, MADV_WILLNEED)
        start, nbytes = start + step_bytes, nbytes - step_bytes


def is_past_end_of_file(address: Index) -> bool:
    """Return whether reading `address` would raise SIGBUS."""
    cdef int error_code
    with nogil:
        prefetch_pages(<char*>address, 1)  # a fault alone would read the surrounding pages too
        error_code = advise_pages(<char*>address, 1, MADVISE_POPULATE_READ)
    return error_code == EFAULT


cdef int read_huge_pages(MemoryMap mapping, const char* start, Index nbytes) except -1:
    """Read the aligned huge pages within a range of `mapping` into the page cache.

    MADV_WILLNEED reads into small pages, which cost ten times the CPU time to read and to map, and slow every later
    access by TLB misses. The advice for huge pages cannot be undone, and would make a later random access read
    megabytes, so it goes to a temporary mapping.
    """
    cdef Index offset = mapping.file.offset + (start - mapping.pages - mapping.page_offset)
    cdef Index first = (offset + HUGE_PAGE_BYTES - 1) & -HUGE_PAGE_BYTES
    cdef Index length = ((offset + nbytes) & -HUGE_PAGE_BYTES) - first
    cdef Index tail_offset = max(length - 2 * HUGE_PAGE_BYTES, 0)
    cdef MemoryMap temporary_mapping
    if length > 0:
        with contextlib.suppress(OSError, RuntimeError), mapping.file.open_descriptor() as descriptor:
            temporary_mapping = MemoryMap(descriptor, first, length, True, True)
            with nogil:
                if advise_pages(temporary_mapping.pages, length, MADV_HUGEPAGE) == 0:
                    # The kernel's readahead must stop at the end of the range.
                    advise_pages(temporary_mapping.pages + tail_offset, length - tail_offset, MADV_RANDOM)
                    advise_pages(temporary_mapping.pages, length, MADVISE_POPULATE_READ)
    return 0


cdef inline bint is_file_mapping(object owner):
    return type(owner) is MemoryMap and (<MemoryMap>owner).file is not None


def load_extents(extents: list) -> None:
    """Read each `(owner, address, nbytes)` from the disk, and map it. Return when all of them are resident."""
    cdef Index address, nbytes
    for owner, address, nbytes in extents:
        if nbytes >= HUGE_PAGE_BYTES and is_file_mapping(owner):
            read_huge_pages(owner, <char*>address, nbytes)
        with nogil:
            prefetch_pages(<char*>address, nbytes)
    for _, address, nbytes in extents:
        with nogil:
            advise_pages(<char*>address, nbytes, MADVISE_POPULATE_READ)


def load_enclosing_huge_pages(owner: Any, address: Index, nbytes: Index) -> None:
    """Read the huge pages that contain a range of a mapped file. A page fault would fill them with small pages."""
    if not is_file_mapping(owner):
        return
    cdef MemoryMap mapping = owner
    cdef Index file_address = <Index>mapping.pages + mapping.page_offset - mapping.file.offset  # of the file's byte 0
    cdef Index start = (address - file_address) & -HUGE_PAGE_BYTES
    cdef Index end = min(address + nbytes - file_address + HUGE_PAGE_BYTES - 1, mapping.file.offset + mapping.length)
    read_huge_pages(mapping, <char*>(file_address + start), end - start)


def release_extent(owner: Any, address: Index, nbytes: Index, evict: bool) -> None:
    """Remove a range of a mapped file from the resident set, and with `evict` from the page cache too."""
    if not is_file_mapping(owner):
        return
    cdef MemoryMap mapping = owner
    cdef Index offset = address - <Index>mapping.pages - mapping.page_offset
    if not 0 <= offset <= offset + nbytes <= mapping.length:
        raise ValueError(f"the byte range must be within [0, {mapping.length}], but got [{offset}, {offset + nbytes}]")
    if mapping.shared or mapping.readonly:
        with nogil:
            advise_pages(<char*>address, nbytes, MADV_DONTNEED)
    elif evict:  # MADV_DONTNEED would discard private writes
        with nogil:
            advise_pages(<char*>address, nbytes, MADVISE_PAGEOUT)
    if evict:
        with contextlib.suppress(OSError, RuntimeError), mapping.file.open_descriptor() as descriptor:
            os.posix_fadvise(descriptor, mapping.file.offset + offset, max(nbytes, 1), os.POSIX_FADV_DONTNEED)
