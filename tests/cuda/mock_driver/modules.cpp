// Modules and launches.
#include <dlfcn.h>

#include <cstring>
#include <set>

#include "driver.h"

struct CUmod_st {
    CUcontext context;
    void *library;
};

struct CUfunc_st {
    CUcontext context;
    std::string name;
    const Kernel *kernel;
    size_t max_shared_bytes;  // of dynamic shared memory
};

static auto &modules = *new std::set<CUmodule>;
static auto &functions = *new std::set<CUfunction>;

// Set from Python: turns a cubin into the handle of its source built for the host, or null.
extern "C" {
void *(*mock_load_image)(const void *image);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    REQUIRE(initialized, NOT_INITIALIZED);
    REQUIRE(current_context, INVALID_CONTEXT);
    REQUIRE(image, INVALID_VALUE);
    // This takes the GIL, whose holder may be waiting for the driver's lock, so it comes before the lock.
    void *library = mock_load_image(image);
    REQUIRE(library, INVALID_IMAGE);
    ENTER;
    TRY(check_unsafe_call());
    REQUIRE(current_context->reserved_bytes < current_context->capacity, OUT_OF_MEMORY);  // code needs memory
    *module = new CUmod_st{current_context, library};
    modules.insert(*module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER_CONTEXT;
    REQUIRE(modules.count(module), INVALID_HANDLE);
    auto kernel = static_cast<const Kernel *>(dlsym(module->library, (std::string("mock_kernel_") + name).c_str()));
    REQUIRE(kernel, NOT_FOUND);
    *function = new CUfunc_st{module->context, name, kernel, DEFAULT_SHARED_BYTES - kernel->static_shared_bytes};
    functions.insert(*function);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER;
    REQUIRE(functions.count(function), INVALID_HANDLE);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, NOT_SUPPORTED);
    REQUIRE(value >= 0 && value + function->kernel->static_shared_bytes <= MAX_SHARED_BYTES, INVALID_VALUE);
    function->max_shared_bytes = value;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void **parameters, void **extra) {
    COUNT_OPERATION;
    SKIP_IF_IDLE;
    ENTER_CONTEXT;
    TRY(resolve_stream(stream));
    REQUIRE(functions.count(function), INVALID_HANDLE);
    if (function->context != current_context || stream->context != current_context)
        return report_error(CUDA_ERROR_INVALID_HANDLE, "launch with a function or a stream of another context");
    REQUIRE(blocks && blocks_y && blocks_z && threads && threads_y && threads_z, INVALID_VALUE);
    REQUIRE(blocks <= INT32_MAX && blocks_y <= 65535 && blocks_z <= 65535, INVALID_VALUE);
    REQUIRE(threads <= MAX_BLOCK_THREADS && threads_y <= MAX_BLOCK_THREADS && threads_z <= 64, INVALID_VALUE);
    if (threads * threads_y * threads_z > function->kernel->max_threads)
        return report_error(CUDA_ERROR_INVALID_VALUE, "the block has more threads than the kernel's launch bound");
    if (shared_bytes > function->max_shared_bytes)
        return report_error(CUDA_ERROR_INVALID_VALUE, "dynamic shared memory exceeds the function's limit");
    if (extra) return report_error(CUDA_ERROR_NOT_SUPPORTED, "a launch must use kernelParams");
    REQUIRE(parameters && parameters[0], INVALID_VALUE);

    // As words, any of which may be a pointer. The heap aligns them to 16 bytes.
    const Kernel *kernel = function->kernel;
    std::vector<uintptr_t> words((kernel->argument_size + sizeof(uintptr_t) - 1) / sizeof(uintptr_t));
    memcpy(words.data(), parameters[0], kernel->argument_size);
    launch_count++;
    enqueue_work(stream, "kernel " + function->name, true, [=, words = std::move(words)](const Work &work) {
        AccessGuard access(work, words);
        run_grid(*kernel, words.data(), {blocks, blocks_y, blocks_z}, {threads, threads_y, threads_z}, shared_bytes);
    });
    return CUDA_SUCCESS;
}
