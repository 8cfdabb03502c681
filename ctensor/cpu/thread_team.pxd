"""A sequence of parallel loops within one job of the pool, for an algorithm that runs without the GIL throughout."""

from ctensor._shape cimport Index
from ctensor.cpu.thread_pool cimport TaskFunction

cdef extern from "<atomic>" nogil:
    """
    struct alignas(64) TeamCounter : std::atomic<Py_ssize_t> { TeamCounter() : std::atomic<Py_ssize_t>(0) {} };
    """
    cppclass TeamCounter:  # occupies a whole cache line
        Index load()
        void store(Index value)
        Index fetch_add(Index value)
        bint compare_exchange_weak(Index& expected, Index value)

cdef struct Team:
    int thread_count
    # The items of all loops have consecutive tickets. The current loop's are from `first_ticket` up to `ticket_limit`.
    TaskFunction function
    void* context
    Index first_ticket
    TeamCounter next_ticket, ticket_limit, finished_count

ctypedef void (*LeaderFunction)(void* context, Team* team) noexcept nogil

# Call `function` once, while the pool's other threads wait for its loops. `team` is NULL if there are none.
cdef void run_with_team(LeaderFunction function, void* context, Index cost) noexcept
# Call `function` for each index below `count`, in ascending order of starting. Only the leader may pass its team.
cdef void run_team_loop(Team* team, TaskFunction function, void* context, Index count) noexcept nogil
