// Runs a grid, one GPU thread at a time. A fiber runs thread after thread until one stops at a barrier or a shuffle,
// and only then does another fiber take over, so a kernel without those uses just one.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>

#include "driver.h"

constexpr size_t STACK_BYTES = 256 << 10, STACK_GUARD = 64 << 10;
constexpr unsigned WARP_SIZE = 32;

using JumpBuffer = void *[5];

struct Fiber {
    JumpBuffer resume;
    unsigned thread;
    Dimensions coordinates;
    int barrier_line;
    unsigned long exchanged_value;
    unsigned lane_mask;
    int source_lane;
};

struct Warp {
    unsigned live_lanes, waiting_lanes;
    Fiber *fibers[WARP_SIZE];
    unsigned long values[WARP_SIZE];  // of each lane's last completed exchange
};

static struct {
    const Kernel *kernel;
    const void *arguments;
    unsigned thread_count, started_count, finished_count;
    int pending_vote_count, vote_count;  // the true predicates at the current barrier, and at the last completed one
    Warp warps[MAX_BLOCK_THREADS / WARP_SIZE];
} block;

static JumpBuffer scheduler;
static Fiber *fiber;
static auto &free_fibers = *new std::vector<Fiber *>;
static auto &ready_fibers = *new std::vector<Fiber *>, &fibers_at_barrier = *new std::vector<Fiber *>;

// A fixed shuffle: the multiplier is a prime above any count. Index 0 comes neither first nor last, so a missing
// barrier shows whether that thread writes for the others or reads from them.
static size_t shuffle_index(size_t index, size_t count) { return (index * 2654435761ull + count / 2) % count; }

static Dimensions unravel_index(size_t index, Dimensions sizes) {
    if (index < sizes.x) return {unsigned(index), 0, 0};
    return {unsigned(index % sizes.x), unsigned(index / sizes.x % sizes.y), unsigned(index / sizes.x / sizes.y)};
}

// Unlike swapcontext, the built-ins make no system call. They must not be in one function.
[[noreturn]] static __attribute__((noinline)) void jump_to(JumpBuffer target) { __builtin_longjmp(target, 1); }

static __attribute__((noinline)) void switch_fiber(JumpBuffer from, JumpBuffer to) {
    if (!__builtin_setjmp(from)) jump_to(to);
}

// Completes the exchange that `lane` waits in, if every lane of its mask has arrived or returned. The lanes then run
// before any other warp, so that a warp gets as far ahead as the barriers allow.
static void try_complete_exchange(Warp &warp, unsigned lane) {
    const unsigned mask = warp.fibers[lane]->lane_mask, lanes = mask & warp.live_lanes;
    if ((warp.waiting_lanes & lanes) != lanes) return;
    const int kind = std::min(warp.fibers[lane]->source_lane, 0);
    unsigned long ballot = 0, undefined_value;
    fill_with_poison(&undefined_value, sizeof undefined_value);  // the value of a lane that does not take part
    for (unsigned other = 0; other < WARP_SIZE; other++) {
        if (!(lanes >> other & 1)) continue;
        if (warp.fibers[other]->lane_mask != mask || std::min(warp.fibers[other]->source_lane, 0) != kind) return;
        ballot |= warp.fibers[other]->exchanged_value ? 1ul << other : 0;
    }
    for (unsigned other = 0; other < WARP_SIZE; other++)
        if (lanes >> other & 1) warp.values[other] = warp.fibers[other]->exchanged_value;
    warp.waiting_lanes &= ~lanes;
    for (unsigned other = 0; other < WARP_SIZE; other++) {
        if (!(lanes >> other & 1)) continue;
        Fiber *waiter = warp.fibers[other];
        if (kind < 0) waiter->exchanged_value = kind == BALLOT ? ballot : lanes;
        else if (lanes >> waiter->source_lane & 1) waiter->exchanged_value = warp.values[waiter->source_lane];
        else waiter->exchanged_value = undefined_value;
        ready_fibers.push_back(waiter);
    }
}

// Threads that have returned hold up neither a barrier nor a shuffle, as on the hardware.
static void finish_thread() {
    Warp &warp = block.warps[fiber->thread / WARP_SIZE];
    block.finished_count++;
    warp.live_lanes &= ~(1u << fiber->thread % WARP_SIZE);
    for (unsigned lane = 0; lane < WARP_SIZE && warp.waiting_lanes >> lane; lane++)
        if (warp.waiting_lanes >> lane & 1) try_complete_exchange(warp, lane);
}

static void run_fiber() {
    switch_fiber(fiber->resume, scheduler);
    for (;;) {
        while (block.started_count < block.thread_count) {
            ThreadCoordinates &coordinates = *block.kernel->coordinates;
            fiber->thread = shuffle_index(block.started_count++, block.thread_count);
            coordinates.thread = fiber->coordinates = unravel_index(fiber->thread, coordinates.threads);
            block.kernel->call(block.arguments);
            finish_thread();
        }
        free_fibers.push_back(fiber);
        switch_fiber(fiber->resume, scheduler);
    }
}

static __attribute__((noinline)) void add_fiber() {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *stack = mmap(nullptr, STACK_GUARD + STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack, STACK_GUARD, PROT_NONE)) abort_with_message("no memory for a stack: %m");
    static ucontext_t start;
    static size_t fiber_count;
    getcontext(&start);
    // The tops of the stacks are staggered, or they would all compete for the same cache sets.
    start.uc_stack = {stack, 0, STACK_GUARD + STACK_BYTES - fiber_count++ % 64 * 1088};
    makecontext(&start, run_fiber, 0);
    free_fibers.push_back(fiber = new Fiber{});
    if (!__builtin_setjmp(scheduler)) setcontext(&start);
}

extern "C" int mock_barrier(int line, bool predicate) {
    block.pending_vote_count += predicate;
    fiber->barrier_line = line;
    if (!fibers_at_barrier.empty() && fibers_at_barrier[0]->barrier_line != line)
        abort_with_message("divergent barrier: thread %u waits at line %d, thread %u at line %d",
                           fibers_at_barrier[0]->thread, fibers_at_barrier[0]->barrier_line, fiber->thread, line);
    fibers_at_barrier.push_back(fiber);
    switch_fiber(fiber->resume, scheduler);
    return block.vote_count;
}

extern "C" unsigned long mock_exchange_in_warp(unsigned mask, unsigned long value, int source_lane) {
    const unsigned lane = fiber->thread % WARP_SIZE;
    Warp &warp = block.warps[fiber->thread / WARP_SIZE];
    if (!(mask >> lane & 1)) abort_with_message("lane %u is not in the mask %#x of its shuffle", lane, mask);
    fiber->lane_mask = mask, fiber->exchanged_value = value, fiber->source_lane = source_lane;
    warp.fibers[lane] = fiber;
    warp.waiting_lanes |= 1u << lane;
    try_complete_exchange(warp, lane);
    switch_fiber(fiber->resume, scheduler);
    return fiber->exchanged_value;
}

extern "C" unsigned long mock_get_lane_value(int lane) { return block.warps[fiber->thread / WARP_SIZE].values[lane]; }

extern "C" unsigned mock_get_lane() { return fiber->thread % WARP_SIZE; }

static void resume_last_fiber(std::vector<Fiber *> &fibers) {
    fiber = fibers.back();
    fibers.pop_back();
    block.kernel->coordinates->thread = fiber->coordinates;
    switch_fiber(scheduler, fiber->resume);
}

static void run_block() {
    block.started_count = block.finished_count = 0;
    for (unsigned first = 0; first < block.thread_count; first += WARP_SIZE)
        block.warps[first / WARP_SIZE].live_lanes = (1ul << std::min(block.thread_count - first, WARP_SIZE)) - 1;
    while (block.finished_count < block.thread_count) {
        if (!ready_fibers.empty()) {
            resume_last_fiber(ready_fibers);
        } else if (block.started_count < block.thread_count) {
            if (free_fibers.empty()) add_fiber();
            resume_last_fiber(free_fibers);
        } else if (fibers_at_barrier.size() + block.finished_count == block.thread_count) {
            ready_fibers.assign(fibers_at_barrier.rbegin(), fibers_at_barrier.rend());
            fibers_at_barrier.clear();
            block.vote_count = block.pending_vote_count, block.pending_vote_count = 0;
        } else {
            abort_with_message("divergent shuffle: a lane in its mask waits at a barrier, "
                               "or in another intrinsic or mask");
        }
    }
}

// Returns `size` bytes, aligned to 16, that end within 16 bytes of a guard page.
static char *get_dynamic_shared(size_t size) {
    static char *const end = [] {
        void *start = mmap(nullptr, MAX_SHARED_BYTES + 2 * STACK_GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        const size_t usable_bytes = (MAX_SHARED_BYTES / STACK_GUARD + 1) * STACK_GUARD;
        if (start == MAP_FAILED || mprotect(start, usable_bytes, PROT_READ | PROT_WRITE))
            abort_with_message("no memory for shared memory: %m");
        return static_cast<char *>(start) + usable_bytes;
    }();
    return end - (size + 15) / 16 * 16;
}

void run_grid(const Kernel &kernel, const void *arguments, Dimensions blocks, Dimensions threads, size_t shared_bytes) {
    const size_t block_count = size_t(blocks.x) * blocks.y * blocks.z;
    char *const dynamic_shared = get_dynamic_shared(shared_bytes);
    block.kernel = &kernel, block.arguments = arguments, block.thread_count = threads.x * threads.y * threads.z;
    for (size_t index = 0; index < block_count; index++) {
        const Dimensions block_index = unravel_index(shuffle_index(index, block_count), blocks);
        *kernel.coordinates = {{}, block_index, threads, blocks, dynamic_shared};
        fill_with_poison(kernel.shared_begin, kernel.shared_end - kernel.shared_begin);
        fill_with_poison(dynamic_shared, shared_bytes);
        run_block();
    }
}
