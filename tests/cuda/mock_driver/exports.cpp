// Entry point lookup, error names, and the control functions for tests.
#include <cstring>
#include <utility>

#include "driver.h"

// cuda.h renames some functions to their newest version. The text keeps the plain name, which lookups use.
#define ENTRY(name) {#name, reinterpret_cast<void *>(name)}

static const std::pair<const char *, void *> ENTRIES[] = {
    ENTRY(cuInit), ENTRY(cuDriverGetVersion), ENTRY(cuGetProcAddress), ENTRY(cuGetExportTable),
    ENTRY(cuGetErrorName), ENTRY(cuGetErrorString),
    ENTRY(cuDeviceGetCount), ENTRY(cuDeviceGet), ENTRY(cuDeviceGetName), ENTRY(cuDeviceGetAttribute),
    ENTRY(cuDeviceTotalMem), ENTRY(cuDevicePrimaryCtxRetain),
    ENTRY(cuCtxGetCurrent), ENTRY(cuCtxSetCurrent), ENTRY(cuCtxPushCurrent), ENTRY(cuCtxPopCurrent),
    ENTRY(cuCtxGetDevice), ENTRY(cuCtxSynchronize), ENTRY(cuCtxRecordEvent),
    ENTRY(cuStreamCreate), ENTRY(cuStreamCreateWithPriority), ENTRY(cuStreamDestroy), ENTRY(cuStreamSynchronize),
    ENTRY(cuStreamQuery), ENTRY(cuStreamWaitEvent),
    ENTRY(cuEventCreate), ENTRY(cuEventDestroy), ENTRY(cuEventRecord), ENTRY(cuEventQuery),
    ENTRY(cuEventSynchronize), ENTRY(cuEventElapsedTime),
    ENTRY(cuMemGetInfo), ENTRY(cuMemAlloc), ENTRY(cuMemFree), ENTRY(cuMemHostAlloc), ENTRY(cuMemFreeHost),
    ENTRY(cuMemPoolCreate), ENTRY(cuMemPoolSetAttribute), ENTRY(cuMemPoolGetAttribute), ENTRY(cuMemPoolTrimTo),
    ENTRY(cuMemAllocFromPoolAsync), ENTRY(cuMemFreeAsync), ENTRY(cuPointerGetAttribute),
    ENTRY(cuMemPoolSetAccess), ENTRY(cuMemPoolGetAccess), ENTRY(cuDeviceCanAccessPeer),
    ENTRY(cuDevicePrimaryCtxGetState),
    ENTRY(cuThreadExchangeStreamCaptureMode), ENTRY(cuStreamIsCapturing), ENTRY(cuStreamBeginCapture),
    ENTRY(cuStreamEndCapture), ENTRY(cuGraphInstantiateWithFlags), ENTRY(cuGraphLaunch), ENTRY(cuGraphDestroy),
    ENTRY(cuGraphExecDestroy), ENTRY(cuGraphDebugDotPrint),
    ENTRY(cuMemcpyHtoD), ENTRY(cuMemcpyDtoH), ENTRY(cuMemcpyHtoDAsync), ENTRY(cuMemcpyDtoHAsync),
    ENTRY(cuMemcpyDtoDAsync), ENTRY(cuMemcpyPeerAsync), ENTRY(cuMemsetD8Async),
    ENTRY(cuModuleLoadData), ENTRY(cuModuleGetFunction), ENTRY(cuFuncSetAttribute), ENTRY(cuLaunchKernel),
};

CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult *status) {
    *function = nullptr;
    // From version 13000 these two names stand for functions with another argument.
    bool changed = version >= 13000 && (!strcmp(symbol, "cuCtxSynchronize") || !strcmp(symbol, "cuCtxGetDevice"));
    for (auto [name, address] : ENTRIES)
        if (!changed && !strcmp(name, symbol)) *function = address;
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

// NVRTC calls this without checking that it exists.
CUresult cuGetExportTable(const void **table, const CUuuid *) {
    *table = nullptr;
    return CUDA_ERROR_NOT_SUPPORTED;
}

#define ERROR(code, text) {code, #code, text}

static const struct {
    CUresult code;
    const char *name, *text;
} ERRORS[] = {
    ERROR(CUDA_SUCCESS, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ERROR(CUDA_ERROR_OPERATING_SYSTEM, "OS call failed or operation not supported on this OS"),
    ERROR(CUDA_ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "operation failed due to a previous error during capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE, "operation would result in a merge of separate capture sequences"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "capture was not ended in the same stream as it began"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "dependency created on uncaptured work in another stream"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "operation would make the legacy stream depend on a capturing stream"),
    ERROR(CUDA_ERROR_CAPTURED_EVENT, "operation not permitted on an event last recorded in a capturing stream"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "attempt to terminate a capture sequence from another thread"),
};

CUresult cuGetErrorName(CUresult code, const char **name) {
    *name = nullptr;
    for (auto &error : ERRORS)
        if (error.code == code) *name = error.name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    *text = nullptr;
    for (auto &error : ERRORS)
        if (error.code == code) *text = error.text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

template <class T> static T read_locked(const T &value) {
    std::lock_guard guard(driver_lock);
    return value;
}

template <class T> static T exchange_locked(T &value, T replacement) {
    std::lock_guard guard(driver_lock);
    return std::exchange(value, replacement);
}

extern "C" {
size_t mock_get_pending_count() { return read_locked(pending_count); }
size_t mock_get_launch_count() { return read_locked(launch_count); }
size_t mock_get_host_sync_count() { return read_locked(host_sync_count); }
size_t mock_set_capacity(int ordinal, size_t bytes) { return exchange_locked(devices[ordinal].capacity, bytes); }
bool mock_set_newest_first(bool value) { return exchange_locked(newest_first, value); }
bool mock_set_idle(bool value) { return idle.exchange(value); }
}
