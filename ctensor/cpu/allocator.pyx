"""Allocate CPU memory aligned to 64 bytes. Freed blocks are cached for reuse, which avoids page faults.

The GIL guards all state in this module.
"""

from libc.stdlib cimport free
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap, munmap
from posix.stdlib cimport posix_memalign

from ctensor._poison cimport poison, unpoison

from ctensor.cpu.resource_limits import get_memory_limit

cdef extern from "<sys/mman.h>":
    int MADV_HUGEPAGE
    int count_leading_zeros "__builtin_clzl"(size_t value)

cdef enum:
    ALIGNMENT = 64
    HUGE_PAGE_BYTES = 2 << 20  # blocks of at least this size use mmap and request huge pages
    SUBDIVISION_BITS = 3  # eight size classes for each power of two
    SIZE_CLASS_COUNT = 64 << SUBDIVISION_BITS
    MAX_FREE_BLOCKS = 1024

cdef struct SizeClass:
    void* free_list  # a free block starts with the address of the next
    size_t free_count, size

cdef SizeClass size_classes[SIZE_CLASS_COUNT]
cdef size_t allocated_bytes = 0, peak_bytes = 0, cached_bytes = 0
cdef size_t cache_limit = min(1 << 30, get_memory_limit() // 16)
cdef int next_eviction_index = 0


cdef inline SizeClass* get_size_class(size_t nbytes) noexcept:
    cdef size_t units = (max(nbytes, <size_t>1) - 1) // ALIGNMENT
    cdef int shift = max(63 - count_leading_zeros(units | 1) - SUBDIVISION_BITS, 0)
    cdef SizeClass* size_class = &size_classes[(shift << SUBDIVISION_BITS) + (units >> shift)]
    size_class.size = (((units >> shift) + 1) << shift) * ALIGNMENT
    return size_class


cdef char* allocate_from_system(size_t size) noexcept:
    cdef void* block
    if size < HUGE_PAGE_BYTES:
        return <char*>(NULL if posix_memalign(&block, ALIGNMENT, size) else block)
    block = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if block == MAP_FAILED:
        return NULL
    cdef size_t padding = -<size_t>block % HUGE_PAGE_BYTES
    cdef char* start = <char*>block + padding
    if padding:
        munmap(block, padding)
    munmap(start + size, HUGE_PAGE_BYTES - padding)
    madvise(start, size, MADV_HUGEPAGE)
    return start


cdef void release_to_system(void* block, size_t size) noexcept:
    unpoison(block, size)
    if size < HUGE_PAGE_BYTES:
        free(block)
    else:
        munmap(block, size)


cdef inline void* pop_free_block(SizeClass* size_class) noexcept:
    global cached_bytes
    cdef void* block = size_class.free_list
    unpoison(block, size_class.size)
    size_class.free_list = (<void**>block)[0]
    size_class.free_count -= 1
    cached_bytes -= size_class.size
    return block


cdef void shrink_cache(size_t target_bytes) noexcept:
    global next_eviction_index
    while cached_bytes > target_bytes:
        next_eviction_index = (next_eviction_index + 1) % SIZE_CLASS_COUNT
        if size_classes[next_eviction_index].free_count:
            release_to_system(pop_free_block(&size_classes[next_eviction_index]),
                              size_classes[next_eviction_index].size)


cdef char* allocate_block(Index nbytes) except NULL:
    global allocated_bytes, peak_bytes
    cdef SizeClass* size_class = get_size_class(nbytes)
    cdef size_t new_allocated = allocated_bytes + size_class.size, new_peak = max(peak_bytes, new_allocated)
    cdef char* block
    if size_class.free_count:
        block = <char*>pop_free_block(size_class)
    else:
        # The cache raises peak memory use by at most 25%.
        shrink_cache(new_peak + new_peak // 4 - new_allocated + HUGE_PAGE_BYTES)
        block = allocate_from_system(size_class.size)
        if block == NULL:
            shrink_cache(0)
            block = allocate_from_system(size_class.size)
        if block == NULL:
            raise RuntimeError(f"not enough memory to allocate {nbytes} bytes "
                               f"({allocated_bytes} are in use by tensors)")
    allocated_bytes, peak_bytes = new_allocated, new_peak
    poison(block + nbytes, size_class.size - nbytes)
    return block


cdef void free_block(char* data, Index nbytes) noexcept:
    global allocated_bytes, cached_bytes
    cdef SizeClass* size_class = get_size_class(nbytes)
    allocated_bytes -= size_class.size
    if size_class.size > cache_limit or size_class.free_count == MAX_FREE_BLOCKS:
        release_to_system(data, size_class.size)
        return
    if cached_bytes + size_class.size > cache_limit:
        shrink_cache(cache_limit - size_class.size)
    unpoison(data, sizeof(void*))
    (<void**>data)[0] = size_class.free_list
    poison(data, size_class.size)
    size_class.free_list = data
    size_class.free_count += 1
    cached_bytes += size_class.size


def empty_cache() -> None:
    """Release all cached CPU memory blocks to the operating system."""
    global peak_bytes
    shrink_cache(0)
    peak_bytes = allocated_bytes


def memory_allocated() -> int:
    """Return the number of bytes in the CPU memory blocks that storages own.

    A storage of up to 256 bytes holds its data inline, and is not counted.
    """
    return allocated_bytes


def memory_reserved() -> int:
    """Return `memory_allocated()` plus the number of bytes in cached CPU memory blocks."""
    return allocated_bytes + cached_bytes
