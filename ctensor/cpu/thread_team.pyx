"""Share the loops of one long task among the pool's threads. thread_team.pxd documents the interface.

The first thread to arrive is the leader. Like the caller of `parallel_for`, it waits only for items that another thread
has claimed, so it finishes even if no other thread ever starts.
"""

from posix.unistd cimport usleep

from ctensor.cpu.thread_pool cimport parallel_for

from ctensor.cpu.thread_pool import get_num_threads

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef enum:
    MIN_TEAM_COST = 512 << 10
    SPIN_COUNT = 2048  # polls between two yields
    YIELD_COUNT = 256  # after this many, an idle thread sleeps between polls

cdef struct TeamTask:
    Team team
    LeaderFunction function
    void* context
    TeamCounter arrival_count, is_finished


cdef bint run_next_item(Team* team) noexcept nogil:
    """Claim and run an item of the current loop. Return False if all are claimed."""
    cdef Index ticket = team.next_ticket.load()
    while ticket < team.ticket_limit.load():
        if team.next_ticket.compare_exchange_weak(ticket, ticket + 1):
            team.function(team.context, ticket - team.first_ticket, ticket - team.first_ticket + 1)
            team.finished_count.fetch_add(1)
            return True
    return False


cdef inline void back_off(Index poll_count) noexcept nogil:
    if poll_count > SPIN_COUNT * YIELD_COUNT:
        usleep(50)
    elif poll_count % SPIN_COUNT == 0:
        sched_yield()


cdef void run_team_loop(Team* team, TaskFunction function, void* context, Index count) noexcept nogil:
    cdef Index poll_count = 0
    if team == NULL or count == 1:
        function(context, 0, count)
        return
    team.function, team.context, team.first_ticket = function, context, team.ticket_limit.load()
    team.ticket_limit.store(team.first_ticket + count)
    while run_next_item(team):
        pass
    while team.finished_count.load() < team.first_ticket + count:
        poll_count += 1
        back_off(poll_count)


cdef void run_member(void* context, Index begin, Index end) noexcept nogil:
    cdef TeamTask* task = <TeamTask*>context
    cdef Index poll_count = 0
    if task.arrival_count.fetch_add(1) == 0:
        task.function(task.context, &task.team if end - begin < task.team.thread_count else NULL)
        task.is_finished.store(True)
    while not task.is_finished.load():
        poll_count = 1 if run_next_item(&task.team) else poll_count + 1
        back_off(poll_count)


cdef void run_with_team(LeaderFunction function, void* context, Index cost) noexcept:
    cdef TeamTask task
    task.function, task.context = function, context
    task.team.thread_count = min(<Index>get_num_threads(), cost // MIN_TEAM_COST + 1) if cost >= MIN_TEAM_COST else 1
    parallel_for(run_member, &task, task.team.thread_count, cost // task.team.thread_count + 1)
