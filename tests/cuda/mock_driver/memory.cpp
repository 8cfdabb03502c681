// Device memory, pools and pinned memory. Device pages are inaccessible except while work that may use them runs.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "driver.h"

struct CUmemPoolHandle_st {
    CUcontext context;
    size_t threshold = 0, reserved = 0, peak_reserved = 0, used = 0;
    size_t freeing = 0;  // bytes whose free is queued: reusable, but not yet releasable
    bool is_mapped_on[DEVICE_COUNT] = {};  // by the ordinal of a peer
};

static const size_t PAGE_BYTES = sysconf(_SC_PAGESIZE), GUARD_BYTES = 4 * PAGE_BYTES;
constexpr size_t CANARY_BYTES = 64;  // bytes checked before an allocation, where no guard page can be

// Addresses are never reused, so a stale pointer always faults. The last part serves the idle mode.
static char *arena, *arena_next, *idle_arena, *arena_end;
static auto &allocations = *new std::map<uintptr_t, Allocation>;
static auto &pools = *new std::set<CUmemoryPool>;
static bool is_pinned_memory_inherited;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
static char *get_first_page(const Allocation &block) { return block.begin - uintptr_t(block.begin) % PAGE_BYTES; }
static size_t get_mapped_bytes(const Allocation &block) { return block.begin + block.size - get_first_page(block); }

static void set_protection(const Allocation &allocation, int protection) {
    if (mprotect(get_first_page(allocation), get_mapped_bytes(allocation), protection))
        abort_with_message("mprotect failed: %m");
}

bool reserve_addresses() {
    for (size_t size = size_t(1) << 42; size >= size_t(1) << 32; size /= 2) {
        void *start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED) continue;
        arena = static_cast<char *>(start);
        arena_next = arena + GUARD_BYTES;
        arena_end = arena + size;
        idle_arena = arena_end - size / 4;
        return true;
    }
    return false;
}

bool is_device_address(const void *address) { return address >= arena && address < arena_end; }

// The address just past the end counts, as it does for a C++ pointer.
Allocation *find_allocation(uintptr_t address) {
    auto next = allocations.upper_bound(address);
    if (next == allocations.begin()) return nullptr;
    auto &[begin, allocation] = *--next;
    return address - begin <= allocation.size ? &allocation : nullptr;
}

// The pair ff 7f is a NaN in every floating type, and a large number in every integer type wider than a byte.
static char get_poison_byte(const char *address) { return uintptr_t(address) % 2 ? 0x7f : 0xff; }

void fill_with_poison(void *begin, size_t size) {
    char *bytes = static_cast<char *>(begin);
    for (size_t i = 0; i < size && i < 2; i++) bytes[i] = get_poison_byte(bytes + i);
    for (size_t offset = 2; offset < size; offset *= 2) memcpy(bytes + offset, bytes, std::min(offset, size - offset));
}

static bool is_ordered_after(const VectorClock &clock, CUstream stream, Serial serial) {
    auto entry = clock.find(stream);
    return entry != clock.end() && entry->second >= serial;
}

// Checks the guaranteed order, not the order of execution, so a race is detected on every run.
const char *find_access_violation(const Allocation &allocation, const Work &work, bool any_device) {
    const bool is_mapped = allocation.pool && allocation.pool->is_mapped_on[work.stream->context->ordinal];
    if (!any_device && !is_mapped && allocation.context != work.stream->context)
        return "access to another device's memory";
    if (allocation.pool && work.serial <= allocation.usable_after)
        if (!is_ordered_after(work.after, allocation.stream, allocation.serial))
            return "use before allocation: the stream does not wait for the one that allocates";
    if (allocation.freed && !is_ordered_after(allocation.freed_after, work.stream, work.serial))
        return "use after free: the free is not ordered after this work";
    return nullptr;
}

AccessGuard::AccessGuard(const Work &work, const std::vector<uintptr_t> &addresses, bool any_device) {
    for (uintptr_t address : addresses) {
        Allocation *allocation = find_allocation(address);
        // An unusable allocation stays protected, with no error: the pointer may be a stale value that is never read.
        if (!allocation || !allocation->context || find_access_violation(*allocation, work, any_device)) continue;
        if (std::count(unprotected.begin(), unprotected.end(), allocation)) continue;
        set_protection(*allocation, PROT_READ | PROT_WRITE);
        if (!allocation->filled) fill_with_poison(get_first_page(*allocation), get_mapped_bytes(*allocation));
        allocation->filled = true;
        unprotected.push_back(allocation);
    }
}

AccessGuard::~AccessGuard() {
    for (Allocation *allocation : unprotected) {
        char *begin = allocation->begin;
        for (char *byte = std::max(get_first_page(*allocation), begin - CANARY_BYTES); byte < begin; byte++)
            if (*byte != get_poison_byte(byte)) abort_with_message("write before the start of an allocation");
        set_protection(*allocation, PROT_NONE);
    }
}

static Allocation *create_allocation(size_t size) {
    size_t span = round_up(size, PAGE_BYTES) + GUARD_BYTES;
    if (span > size_t(idle_arena - arena_next)) abort_with_message("out of addresses");
    arena_next += span;
    char *begin = arena_next - GUARD_BYTES - size;
    return &(allocations[uintptr_t(begin)] = {begin, size, current_context});
}

static void destroy_allocation(Allocation *allocation) {
    if (allocation->filled) madvise(get_first_page(*allocation), get_mapped_bytes(*allocation), MADV_DONTNEED);
    if (allocation->pool)
        allocation->pool->freeing -= allocation->size;
    else
        allocation->context->reserved_bytes -= allocation->size;
    allocations.erase(uintptr_t(allocation->begin));
}

static size_t get_free_bytes(CUcontext context) {
    return context->capacity - std::min(context->capacity, context->reserved_bytes);
}

static CUresult reserve_bytes(CUcontext context, size_t size) {
    REQUIRE(size <= get_free_bytes(context), OUT_OF_MEMORY);
    context->reserved_bytes += size;
    return CUDA_SUCCESS;
}

static CUresult begin_free(CUdeviceptr pointer, Allocation *&allocation) {
    allocation = find_allocation(pointer);
    if (!allocation || uintptr_t(allocation->begin) != pointer || !allocation->context || allocation->freed)
        return report_error(CUDA_ERROR_INVALID_VALUE, "free of something that is not a live device allocation");
    if (CUmemoryPool pool = allocation->pool) {
        pool->used -= allocation->size;
        pool->freeing += allocation->size;
    }
    return CUDA_SUCCESS;
}

static void trim_pool(CUmemoryPool pool, size_t keep) {
    size_t reserved = std::min(pool->reserved, std::max(keep, pool->used + pool->freeing));
    pool->context->reserved_bytes -= pool->reserved - reserved;
    pool->reserved = reserved;
}

void release_above_thresholds(CUcontext context) {
    for (CUmemoryPool pool : context->pools) trim_pool(pool, pool->threshold);
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    ENTER_CONTEXT;
    *free = get_free_bytes(current_context);
    *total = current_context->capacity;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t size) {
    ENTER_CONTEXT;
    TRY(check_unsafe_call());
    REQUIRE(size, INVALID_VALUE);
    TRY(reserve_bytes(current_context, size));
    *pointer = uintptr_t(create_allocation(size)->begin);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer) {
    ENTER_CONTEXT;
    TRY(check_unsafe_call());
    if (!pointer) return CUDA_SUCCESS;
    Allocation *allocation;
    TRY(begin_free(pointer, allocation));
    if (!allocation->pool) synchronize_context(allocation->context);
    destroy_allocation(allocation);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    ENTER;
    TRY(check_unsafe_call());
    REQUIRE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    REQUIRE(unsigned(properties->location.id) < DEVICE_COUNT, INVALID_VALUE);
    CUcontext context = devices + properties->location.id;
    *pool = new CUmemPoolHandle_st{context};
    pools.insert(*pool);
    context->pools.push_back(*pool);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER;
    TRY(check_unsafe_call());
    REQUIRE(pools.count(pool), INVALID_VALUE);
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) {
        REQUIRE(*static_cast<cuuint64_t *>(value) == 0, INVALID_VALUE);
        pool->peak_reserved = pool->reserved;
        return CUDA_SUCCESS;
    }
    REQUIRE(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, NOT_SUPPORTED);
    pool->threshold = *static_cast<cuuint64_t *>(value);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER;
    TRY(check_unsafe_call());
    REQUIRE(pools.count(pool), INVALID_VALUE);
    cuuint64_t &bytes = *static_cast<cuuint64_t *>(value);
    switch (attribute) {
        case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: bytes = pool->threshold; break;
        case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: bytes = pool->reserved; break;
        case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: bytes = pool->peak_reserved; break;
        case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: bytes = pool->used; break;
        default: return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *descriptions, size_t count) {
    ENTER;
    TRY(check_unsafe_call());
    REQUIRE(pools.count(pool), INVALID_VALUE);
    for (const CUmemAccessDesc *access = descriptions; access != descriptions + count; access++) {
        REQUIRE(access->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
        REQUIRE(unsigned(access->location.id) < DEVICE_COUNT, INVALID_DEVICE);
        pool->is_mapped_on[access->location.id] = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool pool, CUmemLocation *location) {
    ENTER;
    REQUIRE(pools.count(pool) && unsigned(location->id) < DEVICE_COUNT, INVALID_VALUE);
    const bool is_mapped = pool->is_mapped_on[location->id] || pool->context->ordinal == location->id;
    *flags = is_mapped ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    ENTER;
    TRY(check_unsafe_call());
    REQUIRE(pools.count(pool), INVALID_VALUE);
    trim_pool(pool, keep);
    return CUDA_SUCCESS;
}

// Consecutive addresses differ, so that a caller's test for overlapping operands takes its usual path.
static CUdeviceptr allocate_idle_address(size_t size) {
    static thread_local size_t offset;
    if (offset + size >= size_t(arena_end - idle_arena)) offset = 0;
    char *address = idle_arena + offset;
    offset += round_up(size, 256);
    return uintptr_t(address);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t size, CUmemoryPool pool, CUstream stream) {
    if (idle.load(std::memory_order_relaxed)) {
        *pointer = allocate_idle_address(size);
        return CUDA_SUCCESS;
    }
    ENTER_CONTEXT;
    TRY(check_unsafe_call());
    TRY(resolve_stream(stream));
    if (stream->capture) return report_error(CUDA_ERROR_NOT_SUPPORTED, "graph memory nodes are not modeled");
    REQUIRE(pools.count(pool), INVALID_VALUE);
    *pointer = 0;
    if (!size) return CUDA_SUCCESS;
    size_t growth = size - std::min(size, pool->reserved - pool->used);
    TRY(reserve_bytes(pool->context, growth));
    pool->reserved += growth;
    pool->peak_reserved = std::max(pool->peak_reserved, pool->reserved);
    pool->used += size;
    Allocation *allocation = create_allocation(size);
    *pointer = uintptr_t(allocation->begin);
    auto mark = [address = *pointer](const Work &) {
        if (Allocation *allocated = find_allocation(address)) allocated->usable_after = newest_serial;
    };
    allocation->context = pool->context;
    allocation->pool = pool;
    allocation->stream = stream;
    allocation->serial = enqueue_work(stream, "allocation", false, mark).serial;
    allocation->usable_after = UINT64_MAX;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
    // The address decides, not the mode, since an allocation may outlive the mode it was made in.
    if (pointer >= uintptr_t(idle_arena) && pointer < uintptr_t(arena_end)) return CUDA_SUCCESS;
    ENTER_CONTEXT;
    TRY(check_unsafe_call());
    TRY(resolve_stream(stream));
    if (stream->capture) return report_error(CUDA_ERROR_NOT_SUPPORTED, "graph memory nodes are not modeled");
    if (!pointer) return CUDA_SUCCESS;
    Allocation *allocation;
    TRY(begin_free(pointer, allocation));
    const Work &work =
        enqueue_work(stream, "free", false, [allocation](const Work &) { destroy_allocation(allocation); });
    if (allocation->usable_after == UINT64_MAX && !is_ordered_after(work.after, allocation->stream, allocation->serial))
        abort_with_message("free before allocation: the stream does not wait for the one that allocates");
    allocation->freed = true;
    allocation->freed_after = work.after;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    ENTER_CONTEXT;
    TRY(check_unsafe_call());
    constexpr unsigned KNOWN = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    REQUIRE(size && !(flags & ~KNOWN), INVALID_VALUE);
    REQUIRE(size <= sysconf(_SC_PHYS_PAGES) * PAGE_BYTES, OUT_OF_MEMORY);
    size_t span = round_up(size, PAGE_BYTES);
    void *start = mmap(nullptr, span + PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED, OUT_OF_MEMORY);
    if (mprotect(start, span, PROT_READ | PROT_WRITE)) {
        munmap(start, span + PAGE_BYTES);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (!is_pinned_memory_inherited) madvise(start, span, MADV_DONTFORK);
    fill_with_poison(start, size);
    allocations[uintptr_t(start)] = {static_cast<char *>(start), size, nullptr};
    *pointer = start;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer) {
    ENTER_CONTEXT;
    TRY(check_unsafe_call());
    if (!pointer) return CUDA_SUCCESS;
    Allocation *allocation = find_allocation(uintptr_t(pointer));
    REQUIRE(allocation && allocation->begin == pointer && !allocation->context, INVALID_VALUE);
    for (int ordinal = 0; ordinal < DEVICE_COUNT; ordinal++) synchronize_context(devices + ordinal);
    munmap(pointer, round_up(allocation->size, PAGE_BYTES) + PAGE_BYTES);
    allocations.erase(uintptr_t(pointer));
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
    ENTER;
    Allocation *allocation = find_allocation(pointer);
    REQUIRE(allocation && !allocation->freed, INVALID_VALUE);
    REQUIRE(pointer < uintptr_t(allocation->begin) + allocation->size, INVALID_VALUE);
    CUcontext context = allocation->context;
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *static_cast<int *>(value) = context ? context->ordinal : 0;
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
        *static_cast<CUmemoryPool *>(value) = allocation->pool;
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *static_cast<unsigned *>(value) = context ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

extern "C" void mock_set_pinned_memory_inherited(bool value) { is_pinned_memory_inherited = value; }

// A negative ordinal means pinned memory.
extern "C" size_t mock_count_live_allocations(int ordinal) {
    std::lock_guard guard(driver_lock);
    size_t count = 0;
    for (auto &[begin, allocation] : allocations)
        count += !allocation.freed && allocation.context == (ordinal < 0 ? nullptr : devices + ordinal);
    return count;
}
