// Queues the work of the mock libraries, which are written in Python (libraries/), on the driver's streams.
#include <dlfcn.h>

#include <chrono>
#include <list>
#include <set>
#include <thread>

#include "driver.h"

template <class Function> static Function *find_python_function(const char *name) {
    return reinterpret_cast<Function *>(dlsym(RTLD_DEFAULT, name));
}

static std::atomic<bool> is_running_python;
static auto &python_access_guards = *new std::list<AccessGuard>;
static auto &python_allocations = *new std::set<Allocation *>;
static auto &released_work_ids = *new std::vector<size_t>;
static auto &released_work_lock = *new std::mutex;

// Python work needs the GIL while it holds this lock, so only then does a waiting thread release the GIL.
void DriverLock::lock() {
    static auto holds_gil = find_python_function<int()>("PyGILState_Check");
    static auto release_gil = find_python_function<void *()>("PyEval_SaveThread");
    static auto acquire_gil = find_python_function<void(void *)>("PyEval_RestoreThread");
    while (!try_lock()) {
        void *thread_state = is_running_python && holds_gil() ? release_gil() : nullptr;
        std::this_thread::sleep_for(std::chrono::microseconds(20));
        if (thread_state) acquire_gil(thread_state);
    }
}

// A graph may run the work many times, so Python keeps its closure until the last copy of the work is destroyed.
struct PythonWork {
    size_t id;

    ~PythonWork() {
        std::lock_guard guard(released_work_lock);
        released_work_ids.push_back(id);
    }
};

extern "C" {

void (*mock_run_python_work)(size_t id);

// A library asks this before a launch, and skips the launch in the idle mode.
bool mock_is_idle(bool is_counted) {
    if (!idle.load(std::memory_order_relaxed)) return false;
    if (is_counted) COUNT_OPERATION;
    return true;
}

bool mock_is_device_address(const void *address) { return is_device_address(address); }

bool mock_is_allocation_start(const char *address) {
    std::lock_guard guard(driver_lock);
    Allocation *allocation = find_allocation(uintptr_t(address));
    return allocation && allocation->begin == address;
}

CUresult mock_check_unsafe_call() {
    ENTER;
    return check_unsafe_call();
}

int mock_get_current_device() { return initialized && current_context ? current_context->ordinal : -1; }

CUresult mock_enqueue_python_work(CUstream stream, const char *name, size_t id) {
    auto python_work = std::shared_ptr<PythonWork>(new PythonWork{id});
    ENTER_CONTEXT;
    TRY(resolve_stream(stream));
    if (stream->context != current_context)
        return report_error(CUDA_ERROR_INVALID_CONTEXT, "a library call with a stream of another context");
    COUNT_OPERATION;
    launch_count++;
    enqueue_work(stream, name, true, [python_work](const Work &) {
        static auto is_python_initialized = find_python_function<int()>("Py_IsInitialized");
        if (!is_python_initialized()) return;
        is_running_python = true;
        mock_run_python_work(python_work->id);
        is_running_python = false;
        python_access_guards.clear();
        python_allocations.clear();
    });
    return CUDA_SUCCESS;
}

// Checks that the running Python work may access a range, and unprotects it until that work returns if `unprotects`.
void mock_access_range(uintptr_t begin, size_t size, bool unprotects) {
    Allocation *allocation = find_allocation(begin);
    if (!allocation) abort_with_message("access outside any allocation: an overrun, or a use after free");
    if (begin + size > uintptr_t(allocation->begin) + allocation->size)
        abort_with_message("overrun past the end of an allocation");
    if (!allocation->context) return;
    if (const char *reason = find_access_violation(*allocation, *running_work)) abort_with_message("%s", reason);
    if (unprotects && python_allocations.insert(allocation).second)
        python_access_guards.emplace_back(*running_work, std::vector<uintptr_t>{begin});
}

// Returns the id of a work item that can no longer run, or 0.
size_t mock_pop_released_work_id() {
    std::lock_guard guard(released_work_lock);
    if (released_work_ids.empty()) return 0;
    size_t id = released_work_ids.back();
    released_work_ids.pop_back();
    return id;
}
}
