"""Copy bytes between the host and a GPU, or between two GPUs.

Pageable host memory is staged through pinned blocks in chunks: the thread pool fills or drains one chunk while
the next is in flight. The driver's own path for pageable memory is single-threaded and blocking.
"""

from ctensor cimport _backend
from ctensor._backend cimport copy_bytes
from ctensor._shape cimport ceil_div
from ctensor.cuda._driver.allocator cimport DeviceBlock
from ctensor.cuda._driver.driver cimport DriverCall, Handle, RawEvent, RawStream, api, record_event
from ctensor.cuda._driver.pinned_memory cimport PinnedBlock, allocate_pinned_host_block

cdef enum:
    MIN_CHUNK_BYTES = 1 << 20  # which takes longer to transfer than its driver calls take
    MAX_CHUNK_BYTES = 8 << 20
    MIN_CHUNK_COUNT = 8  # the first chunk's copy and the last one's transfer overlap nothing


cdef Index get_chunk_bytes(Index nbytes) noexcept:
    """Return a power of two, so that transfers of all sizes share a few sizes of pinned blocks."""
    cdef Index chunk_bytes = 4096, limit = min(nbytes // MIN_CHUNK_COUNT, MAX_CHUNK_BYTES)
    while chunk_bytes < min(nbytes, MIN_CHUNK_BYTES) or 2 * chunk_bytes <= limit:
        chunk_bytes *= 2
    return chunk_bytes


cdef int enqueue_pinned_copy(RawStream stream, PinnedBlock pinned, char* target, char* source, Index nbytes,
                             bint is_upload) except -1:
    cdef RawEvent event, prior_event = pinned.event
    cdef DriverCall call
    cdef Handle stream_handle = stream.handle
    if prior_event is not None:
        stream.wait_event(prior_event)
    stream.context.begin_call(&call, False)
    cdef int status = (api.upload if is_upload else api.download)(target, source, nbytes, stream_handle)
    stream.context.end_call(&call, status)
    event = record_event(stream)
    while pinned.event is not None and pinned.event is not prior_event:  # cover another thread's copy as well
        prior_event = pinned.event
        stream.wait_event(prior_event)
        event = record_event(stream)
    pinned.event = event
    return 0


cdef int upload_pageable(RawStream stream, char* target, char* source, Index nbytes) except -1:
    cdef PinnedBlock buffer
    cdef Index chunk, start, size, chunk_bytes = get_chunk_bytes(nbytes)
    for chunk in range(ceil_div(nbytes, chunk_bytes)):
        start = chunk * chunk_bytes
        size = min(nbytes - start, chunk_bytes)
        buffer = None
        buffer = allocate_pinned_host_block(stream.context, chunk_bytes)
        buffer.wait_for_copies()  # not `prepare_access`, which raises other threads' deferred errors
        copy_bytes(_backend.cpu_backend, buffer.data, source + start, size)
        enqueue_pinned_copy(stream, buffer, target + start, buffer.data, size, True)
    return 0


cdef PinnedBlock start_chunk_download(RawStream stream, char* source, Index start, Index nbytes):
    if start >= nbytes:
        return None
    cdef Index chunk_bytes = get_chunk_bytes(nbytes)
    cdef PinnedBlock buffer = allocate_pinned_host_block(stream.context, chunk_bytes)
    enqueue_pinned_copy(stream, buffer, buffer.data, source + start, min(nbytes - start, chunk_bytes), False)
    return buffer


cdef int download_pageable(RawStream stream, char* target, char* source, Index nbytes) except -1:
    cdef PinnedBlock buffer, next_buffer = start_chunk_download(stream, source, 0, nbytes)
    cdef Index chunk, start, chunk_bytes = get_chunk_bytes(nbytes)
    for chunk in range(ceil_div(nbytes, chunk_bytes)):
        start, buffer = chunk * chunk_bytes, next_buffer
        next_buffer = start_chunk_download(stream, source, start + chunk_bytes, nbytes)
        buffer.prepare_access()
        copy_bytes(_backend.cpu_backend, target + start, buffer.data, min(nbytes - start, chunk_bytes))
    return 0


cdef int copy_peer(RawStream target_stream, char* target, RawStream source_stream, char* source,
                   Index nbytes) except -1:
    cdef Handle target_context = target_stream.context.handle, source_context = source_stream.context.handle
    cdef Handle stream_handle = source_stream.handle
    cdef DriverCall call
    source_stream.wait_stream(target_stream)
    source_stream.context.begin_call(&call, False)
    cdef int status = api.copy_peer(target, target_context, source, source_context, nbytes, stream_handle)
    source_stream.context.end_call(&call, status)
    return target_stream.wait_stream(source_stream)


cdef int run_transfer(Block target_block, char* target, Block source_block, char* source, Index nbytes,
                      bint blocking) except -1:
    cdef bint is_upload = type(target_block) is DeviceBlock
    cdef DeviceBlock device_block = target_block if is_upload else source_block
    cdef Block other_block = source_block if is_upload else target_block
    cdef RawStream stream = device_block.context.get_current_stream()
    device_block.prepare_access()
    if type(other_block) is DeviceBlock:
        other_block.prepare_access()
        return copy_peer(stream, target, (<DeviceBlock>other_block).context.get_current_stream(), source, nbytes)
    if other_block is not None:
        enqueue_pinned_copy(stream, other_block, target, source, nbytes, is_upload)
        return other_block.prepare_access() if blocking else 0
    stream.context.begin_blocking()
    try:
        if not is_upload:
            return download_pageable(stream, target, source, nbytes)
        upload_pageable(stream, target, source, nbytes)
    finally:
        stream.context.end_blocking()
    # The source is already reusable, and a stream that first uses the block later will wait for the copy. Only a
    # stream that has already used the block could observe an incomplete copy.
    if blocking and (device_block.is_exported or device_block.stream_mask & (device_block.stream_mask - 1)):
        stream.synchronize()
    return 0
