// Copies and fills. Ranges are checked at the call, and stream order when the work runs.
#include <cstring>

#include "driver.h"

static bool contains_range(const Allocation &allocation, uintptr_t address, size_t size) {
    return size <= uintptr_t(allocation.begin) + allocation.size - address;
}

static CUresult check_device(CUdeviceptr address, size_t size, CUcontext context) {
    Allocation *allocation = find_allocation(address);
    const char *reason = nullptr;
    if (!allocation || !allocation->context || allocation->freed)
        reason = "copy or fill of something that is not live device memory";
    else if (allocation->context != context)
        reason = "copy or fill of another device's memory";
    else if (!contains_range(*allocation, address, size))
        reason = "copy or fill past the end of an allocation";
    return reason ? report_error(CUDA_ERROR_INVALID_VALUE, reason) : CUDA_SUCCESS;
}

static CUresult check_host(const void *address, size_t size, CUstream stream, bool &pinned) {
    if (!address || is_device_address(address))
        return report_error(CUDA_ERROR_INVALID_VALUE, "the host side of a copy is not host memory");
    Allocation *allocation = find_allocation(uintptr_t(address));
    pinned = allocation;
    if (!pinned && stream->capture) return report_error(CUDA_ERROR_NOT_SUPPORTED, "capture of a pageable copy");
    if (pinned && !contains_range(*allocation, uintptr_t(address), size))
        return report_error(CUDA_ERROR_INVALID_VALUE, "copy past the end of pinned memory");
    return CUDA_SUCCESS;
}

static CUresult enqueue_copy(CUstream stream, const char *name, uintptr_t to, uintptr_t from, size_t size,
                             std::shared_ptr<std::string> staged = nullptr) {
    enqueue_work(stream, name, true, [to, from, size, staged](const Work &work) {
        AccessGuard access(work, {to, from}, true);
        memcpy(reinterpret_cast<void *>(to), staged ? staged->data() : reinterpret_cast<void *>(from), size);
    });
    return CUDA_SUCCESS;
}

// A pageable source is read before the call returns, a pinned one when the copy runs.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    SKIP_IF_IDLE;
    ENTER_CONTEXT;
    TRY(resolve_stream(stream));
    if (!size) return CUDA_SUCCESS;
    bool pinned;
    TRY(check_device(to, size, stream->context));
    TRY(check_host(from, size, stream, pinned));
    auto staged = pinned ? nullptr : std::make_shared<std::string>(static_cast<const char *>(from), size);
    return enqueue_copy(stream, "upload", to, uintptr_t(from), size, staged);
}

// The real driver may block for a pageable target, but does not promise to. This one never does.
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    SKIP_IF_IDLE;
    ENTER_CONTEXT;
    TRY(resolve_stream(stream));
    if (!size) return CUDA_SUCCESS;
    bool pinned;
    TRY(check_device(from, size, stream->context));
    TRY(check_host(to, size, stream, pinned));
    host_sync_count++;
    return enqueue_copy(stream, "download", uintptr_t(to), from, size);
}

static CUresult copy_device_to_device(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                                      size_t size, CUstream stream) {
    if (!size) return CUDA_SUCCESS;
    TRY(check_device(to, size, to_context));
    TRY(check_device(from, size, from_context));
    if (to != from && to < from + size && from < to + size)
        return report_error(CUDA_ERROR_INVALID_VALUE, "copy between overlapping ranges, whose result is undefined");
    return enqueue_copy(stream, "device copy", to, from, size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    COUNT_OPERATION;
    SKIP_IF_IDLE;
    ENTER_CONTEXT;
    TRY(resolve_stream(stream));
    return copy_device_to_device(to, stream->context, from, stream->context, size, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size,
                           CUstream stream) {
    COUNT_OPERATION;
    SKIP_IF_IDLE;
    ENTER_CONTEXT;
    TRY(resolve_stream(stream));
    return copy_device_to_device(to, to_context, from, from_context, size, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
    COUNT_OPERATION;
    SKIP_IF_IDLE;
    ENTER_CONTEXT;
    TRY(resolve_stream(stream));
    if (!size) return CUDA_SUCCESS;
    TRY(check_device(to, size, stream->context));
    enqueue_work(stream, "fill", true, [=](const Work &work) {
        AccessGuard access(work, {to});
        memset(reinterpret_cast<void *>(to), value, size);
    });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    TRY(cuMemcpyHtoDAsync(to, from, size, CU_STREAM_LEGACY));
    return cuStreamSynchronize(CU_STREAM_LEGACY);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    TRY(cuMemcpyDtoHAsync(to, from, size, CU_STREAM_LEGACY));
    return cuStreamSynchronize(CU_STREAM_LEGACY);
}
