// Shared state of the mock driver. One lock guards all of it. Work runs on the thread that synchronizes with it.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "kernel.h"

// Every piece of work has a serial number, which grows in the order of submission across all streams.
using Serial = uint64_t;

// A vector clock holds, for each stream, the serial of the last work that is ordered earlier.
struct CreationOrder {
    bool operator()(CUstream left, CUstream right) const;
};
using VectorClock = std::map<CUstream, Serial, CreationOrder>;

struct Work {
    std::string name;
    CUstream stream;
    Serial serial;
    VectorClock after;
    bool is_counted;  // kernels, copies and fills, as opposed to bookkeeping
    std::function<void(const Work &)> run;
};

struct Capture;
using NodeSet = std::set<size_t>;  // indices of the nodes of a graph

struct CUstream_st {
    CUcontext context;
    size_t creation_index;
    bool blocking;
    bool destroyed = false;
    std::deque<Work> queue;
    VectorClock clock;  // the work that the next submission is ordered after
    Serial completed_serial = 0;
    int poll_count = 0;
    std::shared_ptr<Capture> capture;  // null unless the stream is being captured
    NodeSet dependencies;              // of the next captured node
};

// A device and its primary context are one object.
struct CUctx_st {
    int ordinal;
    bool retained = false;
    size_t capacity = size_t(8) << 30;
    size_t reserved_bytes = 0;
    int capability_major = 9, capability_minor = 0;
    std::vector<CUstream> streams;  // oldest first, and the oldest is the legacy stream
    std::vector<CUmemoryPool> pools;
};

struct Allocation {
    char *begin;
    size_t size;
    CUcontext context;  // null for pinned host memory
    CUmemoryPool pool = nullptr;
    CUstream stream = nullptr;  // the stream on which a pool allocation was enqueued
    Serial serial = 0;          // the serial of that work
    Serial usable_after = 0;    // the newest serial at the time it ran
    bool freed = false;
    VectorClock freed_after;
    bool filled = false;
};

constexpr int DEVICE_COUNT = 2;
constexpr unsigned MAX_BLOCK_THREADS = 1024, DEFAULT_SHARED_BYTES = 48 << 10, MAX_SHARED_BYTES = 227 << 10;

struct DriverLock : std::mutex {
    void lock();  // libraries.cpp
};

// Objects with destructors are leaked, since the library may call while the process exits.
inline DriverLock &driver_lock = *new DriverLock;
inline CUctx_st *const devices = new CUctx_st[DEVICE_COUNT]{{0}, {1}};
inline std::atomic<bool> initialized, idle, is_logging;
inline thread_local CUcontext current_context;
inline thread_local const Work *running_work;
inline Serial newest_serial;
inline size_t launch_count, pending_count, host_sync_count;
inline std::atomic<size_t> operation_count;  // also in the idle mode
inline bool newest_first;

#define TRY(call) \
    if (CUresult result = (call)) return result
#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error
#define LOG_CALL \
    if (is_logging.load(std::memory_order_relaxed)) log_call(__func__)
#define ENTER                              \
    LOG_CALL;                              \
    REQUIRE(initialized, NOT_INITIALIZED); \
    std::lock_guard guard(driver_lock)
#define ENTER_CONTEXT \
    ENTER;            \
    REQUIRE(current_context, INVALID_CONTEXT)
#define COUNT_OPERATION operation_count.fetch_add(1, std::memory_order_relaxed)
#define SKIP_IF_IDLE \
    if (idle.load(std::memory_order_relaxed)) return CUDA_SUCCESS

// call_log.cpp
void log_call(const char *name);

// faults.cpp
[[noreturn]] void abort_with_message(const char *format, ...) __attribute__((format(printf, 1, 2)));
CUresult report_error(CUresult error, const char *reason);
void install_signal_handlers();

// streams.cpp
CUstream create_stream(CUcontext context, bool blocking);
CUresult find_stream(CUstream &stream);
CUresult resolve_stream(CUstream &stream);  // also checks that a capture does not prohibit its use
void merge_clocks(VectorClock &clock, const VectorClock &other);
const Work &enqueue_work(CUstream stream, std::string name, bool is_counted, std::function<void(const Work &)> run);
void synchronize_context(CUcontext context);

// graphs.cpp. A check that fails also invalidates the captures that the call conflicts with.
CUresult check_unsafe_call();
CUresult check_context_not_capturing(CUcontext context);
CUresult check_stream_not_capturing(CUstream stream);
CUresult check_stream_usable(CUstream stream);
CUresult invalidate_capture(Capture &capture, CUresult error);
CUresult wait_in_capture(CUstream stream, const std::shared_ptr<Capture> &capture, const NodeSet &dependencies);
void add_graph_node(CUstream stream, std::string name, std::function<void(const Work &)> run);

// memory.cpp
bool reserve_addresses();
bool is_device_address(const void *address);
Allocation *find_allocation(uintptr_t address);
const char *find_access_violation(const Allocation &allocation, const Work &work, bool any_device = false);
void fill_with_poison(void *begin, size_t size);
void release_above_thresholds(CUcontext context);

// Unprotects, for its lifetime, the allocations among `addresses` that `work` may use. Only a peer copy may access
// memory outside the device of its stream.
class AccessGuard {
public:
    AccessGuard(const Work &work, const std::vector<uintptr_t> &addresses, bool any_device = false);
    ~AccessGuard();

private:
    std::vector<Allocation *> unprotected;
};

// fibers.cpp
void run_grid(const Kernel &kernel, const void *arguments, Dimensions blocks, Dimensions threads, size_t shared_bytes);
