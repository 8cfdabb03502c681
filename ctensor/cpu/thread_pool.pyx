"""A work-stealing thread pool.

A job is partitioned into chunks, and each thread is assigned a contiguous range of them, which keeps the same data on
the same core from job to job. A thread processes its own range from one end, and then steals from the opposite end of
the other ranges. The direction alternates, so a job starts on the data that the previous one left in the cache. The
calling thread also processes chunks, and waits only for claimed ones, so a sleeping or descheduled worker adds no
delay.

A stolen chunk moves its data to another cache, and the next job moves it back, which makes its owner finish late again.
So a thread steals from an owner that started without a sleep only after a delay, of at most its own running time.
"""

from cpython.pylifecycle cimport Py_IsInitialized
from libc.stdint cimport uint16_t, uint64_t
from posix.unistd cimport usleep

from ctensor cimport _memory_guard
from ctensor._clock cimport get_monotonic_ns
from ctensor._memory_guard cimport enter_nogil_section, exit_nogil_section
from ctensor._shape cimport ceil_div, multiply_with_overflow

import os

from ctensor.cpu.resource_limits import get_cpu_limit

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass

    ctypedef struct pthread_mutex_t:
        pass

    ctypedef struct pthread_cond_t:
        pass

    ctypedef struct pthread_attr_t:
        pass

    int pthread_attr_init(pthread_attr_t* attributes)
    int pthread_attr_setstacksize(pthread_attr_t* attributes, size_t nbytes)
    int pthread_attr_destroy(pthread_attr_t* attributes)
    int pthread_create(pthread_t* thread, void* attributes, void* (*start)(void*) noexcept nogil, void* argument)
    int pthread_detach(pthread_t thread)
    int pthread_join(pthread_t thread, void** result)
    int pthread_atfork(void (*prepare)(), void (*parent)(), void (*child)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t* mutex, void* attributes)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)
    int pthread_cond_init(pthread_cond_t* condition, void* attributes)
    int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex)
    int pthread_cond_broadcast(pthread_cond_t* condition)
    int sched_yield()

cdef extern from "<atomic>" nogil:
    """
    #if defined(__x86_64__)
    #define spin_hint() __builtin_ia32_pause()
    #else
    #define spin_hint() __asm__ volatile("" ::: "memory")
    #endif
    struct alignas(64) AtomicCounter : std::atomic<uint64_t> {};
    """
    void spin_hint()

    cppclass AtomicCounter:  # occupies a whole cache line
        uint64_t load()
        void store(uint64_t value)
        uint64_t fetch_add(uint64_t value)
        uint64_t fetch_sub(uint64_t value)
        bint compare_exchange_weak(uint64_t& expected, uint64_t value)

cdef extern from *:
    """
    // threadpoolctl_support.py tells this shared object from others of the same name by this symbol.
    extern "C" __attribute__((visibility("default"))) void ctensor_thread_pool() {}
    """

cdef enum:
    MAX_THREADS = 256
    CHUNK_COST = 16 << 10
    CHUNKS_PER_THREAD = 16
    SPIN_NANOSECONDS = 200_000
    MAX_STEAL_DELAY_NANOSECONDS = 30_000
    STACK_BYTES = 8 << 20  # glibc's usual default, whatever the platform's is: workers also run NumPy's BLAS

cdef uint64_t OWNER_IS_ACTIVE = <uint64_t>1 << 32  # in a chunk range: its owner has started, without a sleep

cdef struct Job:
    TaskFunction function
    void* context
    Index count, chunk_size

cdef Job job  # constant from before the first chunk can be claimed until the last has finished
cdef AtomicCounter chunk_ranges[MAX_THREADS]  # each thread's unclaimed chunks: flags | end << 16 | begin
cdef AtomicCounter finished_chunks, job_sequence, sleeping_workers
cdef AtomicCounter pool_generation  # incremented to stop all workers
cdef AtomicCounter job_thread_count  # the number of threads that share the current job
cdef pthread_mutex_t mutex
cdef pthread_cond_t wake_condition

# The GIL guards these.
cdef int num_threads = 1, started_threads = 1
cdef bint is_busy = False
cdef pthread_t workers[MAX_THREADS]
cdef int worker_count = 0


cdef inline bint has_chunks(uint64_t bounds) noexcept nogil:
    return <uint16_t>bounds < <uint16_t>(bounds >> 16)


cdef Index run_range(AtomicCounter* chunk_range, bint from_front, uint64_t flags) noexcept nogil:
    """Claim and run chunks until `chunk_range` is empty, adding `flags` to it. Return their number."""
    cdef Index chunk, finished_count = 0
    cdef uint64_t bounds = chunk_range.load()
    while has_chunks(bounds):
        if chunk_range.compare_exchange_weak(bounds, (bounds + 1 if from_front else bounds - (1 << 16)) | flags):
            chunk = <uint16_t>bounds if from_front else <uint16_t>(bounds >> 16) - 1
            job.function(job.context, chunk * job.chunk_size, min((chunk + 1) * job.chunk_size, job.count))
            finished_count += 1
            bounds = chunk_range.load()
    return finished_count


cdef void run_chunks(int thread_index, uint64_t sequence, bint was_spinning) noexcept nogil:
    """Run the thread's own chunks of the job `sequence`, and then steal. `was_spinning` is False after a sleep."""
    cdef int offset, thread_count = job_thread_count.load()
    cdef bint is_forward = sequence & 1
    cdef Index start_time = get_monotonic_ns()
    cdef Index finished_count = run_range(&chunk_ranges[thread_index], is_forward, OWNER_IS_ACTIVE * was_spinning)
    cdef Index deadline = get_monotonic_ns()
    cdef uint64_t bounds
    deadline += min(deadline - start_time, MAX_STEAL_DELAY_NANOSECONDS)
    for offset in range(1, thread_count):
        chunk_range = &chunk_ranges[(thread_index + offset) % thread_count]
        bounds = chunk_range.load()
        while (bounds & OWNER_IS_ACTIVE and has_chunks(bounds) and get_monotonic_ns() < deadline
               and job_sequence.load() == sequence):
            spin_hint()
            bounds = chunk_range.load()
        if has_chunks(bounds):
            finished_count += run_range(chunk_range, not is_forward, 0)
    if finished_count:
        finished_chunks.fetch_add(finished_count)


cdef inline bint spin_until_changed(AtomicCounter* counter, uint64_t value) noexcept nogil:
    """Return True if `counter` differs from `value` within a few microseconds. Otherwise yield the CPU."""
    for _ in range(128):
        if counter.load() != value:
            return True
        spin_hint()
    sched_yield()
    return False


cdef bint wait_for_job(uint64_t last_sequence) noexcept nogil:
    """Wait for the job after `last_sequence`. Return whether it came before the thread had to sleep."""
    cdef Index deadline = get_monotonic_ns() + SPIN_NANOSECONDS
    while get_monotonic_ns() < deadline:
        if spin_until_changed(&job_sequence, last_sequence):
            return True
    pthread_mutex_lock(&mutex)
    sleeping_workers.fetch_add(1)
    while job_sequence.load() == last_sequence:
        pthread_cond_wait(&wake_condition, &mutex)
    sleeping_workers.fetch_sub(1)
    pthread_mutex_unlock(&mutex)
    return False


cdef void* run_worker(void* worker_id) noexcept nogil:
    cdef uint64_t last_sequence
    cdef bint was_spinning = False
    while True:
        last_sequence = job_sequence.load()
        if pool_generation.load() != <size_t>worker_id // MAX_THREADS:
            return NULL
        run_chunks(<size_t>worker_id % MAX_THREADS, last_sequence, was_spinning)
        was_spinning = wait_for_job(last_sequence)


cdef void notify_workers() noexcept nogil:
    job_sequence.fetch_add(1)
    if sleeping_workers.load():
        pthread_mutex_lock(&mutex)
        pthread_mutex_unlock(&mutex)
        pthread_cond_broadcast(&wake_condition)


cdef void run_parallel(TaskFunction function, void* context, Index count, Index item_cost,
                       int thread_count) noexcept nogil:
    cdef Index items_per_thread = ceil_div(count, thread_count)
    cdef Index chunks_per_thread = min(ceil_div(items_per_thread, ceil_div(CHUNK_COST, item_cost)), CHUNKS_PER_THREAD)
    cdef Index chunk_size = ceil_div(items_per_thread, chunks_per_thread)
    cdef uint64_t finished_count, chunk_count = ceil_div(count, chunk_size)
    cdef int i
    job.function, job.context, job.count, job.chunk_size = function, context, count, chunk_size
    finished_chunks.store(0)
    job_thread_count.store(thread_count)
    for i in range(thread_count):
        chunk_ranges[i].store(chunk_count * (i + 1) // thread_count << 16 | chunk_count * i // thread_count)
    notify_workers()
    run_chunks(0, job_sequence.load(), True)
    while (finished_count := finished_chunks.load()) < chunk_count:
        spin_until_changed(&finished_chunks, finished_count)


cdef void start_workers() noexcept:
    """Start the missing workers. If one cannot start, the other threads steal its chunks."""
    global started_threads, worker_count
    cdef pthread_attr_t attributes
    while started_threads < num_threads:
        pthread_attr_init(&attributes)
        pthread_attr_setstacksize(&attributes, STACK_BYTES)
        worker_id = <void*>(pool_generation.load() * MAX_THREADS + started_threads)
        worker_count += pthread_create(&workers[worker_count], &attributes, run_worker, worker_id) == 0
        pthread_attr_destroy(&attributes)
        started_threads += 1


cdef void stop_workers() noexcept:
    """Make the workers exit, and wait for that unless another thread's job is using them."""
    global started_threads, worker_count
    cdef int i
    pool_generation.fetch_add(1)
    notify_workers()
    for i in range(worker_count):
        if is_busy:
            pthread_detach(workers[i])
        else:
            pthread_join(workers[i], NULL)
    started_threads, worker_count = 1, 0


def _stop_idle_workers_before_fork() -> None:
    """Leave no thread for Python 3.12 and later to warn about. The next job starts the workers again."""
    if not is_busy:
        stop_workers()


cdef inline void run_job(TaskFunction function, void* context, Index count, Index item_cost,
                         int thread_count) noexcept nogil:
    if thread_count > 1:
        run_parallel(function, context, count, item_cost, thread_count)
    else:
        function(context, 0, count)


cdef void parallel_for(TaskFunction function, void* context, Index count, Index item_cost) noexcept:
    """Call `function` on ranges that partition [0, count). Its results must not depend on the partition."""
    global is_busy
    cdef Index cost
    if multiply_with_overflow(count, item_cost, &cost):
        cost = NOGIL_COST
    cdef int thread_count = 1 if is_busy or count == 1 or cost < PARALLEL_COST else num_threads
    if thread_count > 1:
        start_workers()
        is_busy = True
    if cost < NOGIL_COST or _memory_guard.kernel_waiter_count:
        run_job(function, context, count, item_cost, thread_count)
    else:
        _memory_guard.nogil_kernel_count += 1
        enter_nogil_section()
        with nogil:
            run_job(function, context, count, item_cost, thread_count)
        exit_nogil_section()
        _memory_guard.nogil_kernel_count -= 1
    if thread_count > 1:
        is_busy = False


def wait_for_kernels() -> None:
    """Wait until no other thread is in a kernel or a launch, or between two kernels of one primitive."""
    _memory_guard.kernel_waiter_count += 1
    while _memory_guard.nogil_kernel_count and Py_IsInitialized():  # at exit, daemon threads never resume
        with nogil:
            usleep(50)
    _memory_guard.kernel_waiter_count -= 1


cdef void reset_pool() noexcept nogil:
    """Reset the pool to no workers. This runs at import, and in the child process after a fork."""
    global started_threads, worker_count, is_busy
    cdef int i
    pthread_mutex_init(&mutex, NULL)
    pthread_cond_init(&wake_condition, NULL)
    sleeping_workers.store(0)
    for i in range(MAX_THREADS):
        chunk_ranges[i].store(0)
    started_threads, worker_count, is_busy = 1, 0, False
    _memory_guard.nogil_kernel_count = _memory_guard.kernel_waiter_count = 0


def get_num_threads() -> int:
    """Return the number of threads that a large CPU operation uses, including the calling thread."""
    return num_threads


def set_num_threads(count: Index) -> None:
    """Set the number of threads that a large CPU operation uses, including the calling thread.

    `count` must be positive, and is capped at 256. The thread count of NumPy's BLAS is not affected.
    """
    global num_threads
    if count < 1:
        raise RuntimeError(f"set_num_threads(): count must be a positive integer, but got {count}")
    if count < started_threads:
        stop_workers()
    num_threads = min(count, MAX_THREADS)


def get_default_thread_count() -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise the number of cores that the process may use."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested):
        return min(int(requested), len(os.sched_getaffinity(0)))
    return get_cpu_limit()


reset_pool()
pthread_atfork(NULL, NULL, reset_pool)
os.register_at_fork(before=_stop_idle_workers_before_fork)
set_num_threads(get_default_thread_count())
