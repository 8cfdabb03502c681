"""Read extents of a file on the thread pool. Each thread checksums its data while that is still in its cache."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport uint32_t, uint64_t
from libcpp.vector cimport vector
from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym
from posix.unistd cimport pread

from ctensor._shape cimport Index, ceil_div
from ctensor.cpu.thread_pool cimport NOGIL_COST, parallel_for

import os
from typing import Any

from isal import isal_zlib

cdef enum:
    READ_BYTES = 256 << 10
    READ_OVERHEAD_BYTES = 4096  # the bytes that take as long to copy as a system call takes
    TASK_COUNT = 16  # the number of tasks in a full batch
    BATCH_BYTES = 128 << 20  # the number of bytes read between checks for signals

ctypedef uint32_t (*Crc32Function)(uint32_t crc, const char* data, uint64_t nbytes) noexcept nogil

# ISA-L's own function, since Python's wrapper of it needs the GIL. NULL if a build of isal hides it.
cdef Crc32Function crc32 = <Crc32Function>dlsym(dlopen(os.fsencode(isal_zlib.__file__), RTLD_LAZY), b"crc32_gzip_refl")

cdef struct Chunk:  # a part of one extent
    char* target
    Index offset, nbytes
    Index extent_index
    uint32_t crc  # of this chunk alone
    bint computes_crc, is_complete


cdef void read_chunk(int descriptor, Chunk* chunk) noexcept nogil:
    cdef Index size, offset = 0
    while offset < chunk.nbytes:
        size = pread(descriptor, chunk.target + offset, min(chunk.nbytes - offset, READ_BYTES), chunk.offset + offset)
        if size <= 0:
            return
        if chunk.computes_crc:
            chunk.crc = crc32(chunk.crc, chunk.target + offset, size)
        offset += size
    chunk.is_complete = True


cdef struct Batch:
    int descriptor
    vector[Chunk] chunks
    vector[Index] task_ends  # indices in `chunks`; each task reads consecutive chunks, of about equal total size


cdef void run_tasks(void* context, Index begin, Index end) noexcept nogil:
    cdef Batch* batch = <Batch*>context
    cdef Index i
    for i in range(batch.task_ends[begin - 1] if begin else 0, batch.task_ends[end - 1]):
        read_chunk(batch.descriptor, &batch.chunks[i])


cdef int run_batch(Batch* batch, list crcs) except -1:
    """Read and remove the chunks, and extend the items of `crcs` with them."""
    cdef Chunk chunk
    if <Index>batch.chunks.size() > (0 if batch.task_ends.empty() else batch.task_ends.back()):
        batch.task_ends.push_back(batch.chunks.size())
    if not batch.task_ends.empty():
        parallel_for(run_tasks, batch, batch.task_ends.size(), NOGIL_COST)
    for chunk in batch.chunks:
        crc = crcs[chunk.extent_index]
        if not chunk.is_complete:
            crcs[chunk.extent_index] = None
        elif crc is not None and chunk.computes_crc:
            crcs[chunk.extent_index] = isal_zlib.crc32_combine(crc, chunk.crc, chunk.nbytes) if crc else chunk.crc
    batch.chunks.clear()
    batch.task_ends.clear()
    return PyErr_CheckSignals()


def read_extents_in_parallel(descriptor: Index, start: Index, extents: list[Any],
                             targets: list[Any]) -> list[int | None]:
    """Copy each `reader.Extent`, whose offset is relative to `start`, to its memoryview in `targets`.

    Return the CRC-32 of each, or 0 if it has no checksum. The result is None for one that is compressed, or whose read
    failed. The caller then falls back to a sequential read, which reports the cause.
    """
    cdef Batch batch
    cdef Chunk chunk
    cdef Index remaining_bytes, task_bytes = 0, total_bytes = sum([len(target) for target in targets])
    cdef Index max_task_bytes = max(ceil_div(min(total_bytes, BATCH_BYTES), TASK_COUNT * READ_BYTES), 1) * READ_BYTES
    cdef list crcs = []
    batch.descriptor = descriptor
    for extent in extents:
        target, computes_crc = <memoryview?>targets[len(crcs)], extent.crc != 0
        if extent.stream is not None or (computes_crc and crc32 == NULL):
            crcs.append(None)
            continue
        chunk = Chunk(<char*>PyMemoryView_GET_BUFFER(target).buf, start + extent.offset, 0, len(crcs), 0, computes_crc,
                      False)
        crcs.append(extent.initial_crc if computes_crc else 0)
        remaining_bytes = len(target)
        while remaining_bytes:
            chunk.nbytes = min(remaining_bytes, max_task_bytes - task_bytes)
            batch.chunks.push_back(chunk)
            chunk.target, chunk.offset = chunk.target + chunk.nbytes, chunk.offset + chunk.nbytes
            remaining_bytes -= chunk.nbytes
            task_bytes += chunk.nbytes + READ_OVERHEAD_BYTES
            if task_bytes >= max_task_bytes:
                batch.task_ends.push_back(batch.chunks.size())
                task_bytes = 0
                if <Index>batch.task_ends.size() * max_task_bytes >= BATCH_BYTES:
                    run_batch(&batch, crcs)
    run_batch(&batch, crcs)
    return crcs
