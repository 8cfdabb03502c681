// Initialization, devices and contexts.
#include <pthread.h>

#include <cstdio>

#include "driver.h"

static bool forked;
static thread_local std::vector<CUcontext> context_stack;  // the contexts beneath the current one

static bool is_device(CUdevice device) { return device >= 0 && device < DEVICE_COUNT; }

static bool is_context(CUcontext context) {
    for (int ordinal = 0; ordinal < DEVICE_COUNT; ordinal++)
        if (context == devices + ordinal) return context->retained;
    return false;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(!forked, NOT_INITIALIZED);
    REQUIRE(flags == 0, INVALID_VALUE);
    std::lock_guard guard(driver_lock);
    if (initialized) return CUDA_SUCCESS;
    REQUIRE(reserve_addresses(), OUT_OF_MEMORY);
    for (int ordinal = 0; ordinal < DEVICE_COUNT; ordinal++) create_stream(devices + ordinal, true);
    install_signal_handlers();
    pthread_atfork(nullptr, nullptr, [] {
        forked = true;
        initialized = idle = false;
        new (&driver_lock) std::mutex;  // the thread that held it does not exist in the child
    });
    initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER;
    *count = DEVICE_COUNT;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER;
    REQUIRE(is_device(ordinal), INVALID_DEVICE);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    REQUIRE(size > 0, INVALID_VALUE);
    snprintf(name, size, "Mock GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    *bytes = devices[device].capacity;
    return CUDA_SUCCESS;
}

static const struct {
    CUdevice_attribute attribute;
    int value;
} ATTRIBUTES[] = {
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 228 << 10},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED_BYTES},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MAX_SHARED_BYTES},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, MAX_BLOCK_THREADS},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 50 << 20},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
};

// Attributes that are not listed read as zero, which mostly means "unsupported".
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, INVALID_VALUE);
    *value = 0;
    for (auto &known : ATTRIBUTES)
        if (known.attribute == attribute) *value = known.value;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = devices[device].capability_major;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = devices[device].capability_minor;
    return CUDA_SUCCESS;
}

extern "C" void mock_set_capability(int ordinal, int major, int minor) {
    devices[ordinal].capability_major = major, devices[ordinal].capability_minor = minor;
}

CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer) {
    ENTER;
    REQUIRE(is_device(device) && is_device(peer), INVALID_DEVICE);
    *can_access = device != peer;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    *flags = 0, *is_active = devices[device].retained;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    devices[device].retained = true;
    *context = devices + device;
    return CUDA_SUCCESS;
}

// The calls on the current context take no lock, as they are part of every launch that a benchmark times.
CUresult cuCtxGetCurrent(CUcontext *context) {
    LOG_CALL;
    REQUIRE(initialized, NOT_INITIALIZED);
    *context = current_context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    LOG_CALL;
    REQUIRE(initialized, NOT_INITIALIZED);
    if (!context) return current_context ? cuCtxPopCurrent(nullptr) : CUDA_SUCCESS;
    REQUIRE(is_context(context), INVALID_CONTEXT);
    current_context = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(initialized, NOT_INITIALIZED);
    REQUIRE(is_context(context), INVALID_CONTEXT);
    if (current_context) context_stack.push_back(current_context);
    current_context = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(initialized, NOT_INITIALIZED);
    REQUIRE(current_context, INVALID_CONTEXT);
    if (context) *context = current_context;
    current_context = context_stack.empty() ? nullptr : context_stack.back();
    if (current_context) context_stack.pop_back();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER_CONTEXT;
    *device = current_context->ordinal;
    return CUDA_SUCCESS;
}
