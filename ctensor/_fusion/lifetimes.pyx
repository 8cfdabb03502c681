"""Decide how long a value that nothing has needed stays deferred.

A deferred value keeps its inputs alive, so waiting can cost more memory than an eager call would.
"""

from cpython.pythread cimport PyThread_get_thread_ident

from ctensor._fusion cimport values as graph
from ctensor._fusion.schedule cimport store_values
from ctensor._fusion.values cimport GraphSize, attach_value, find_live_values, is_inlinable, measure_graph
from ctensor.cpu.tiling cimport get_thread_local

cdef enum:
    # A chain ends before it outgrows one kernel.
    MAX_GRAPH_VALUES = 56
    MAX_GRAPH_OPERANDS = 36
    MAX_RECOMPUTED_VALUES = 16  # in the graph of a saved tensor that the backward pass computes again

    # A recent value may retain this many times its own size, and an older one just its size.
    MAX_RETAINED_RATIO = 3
    NEGLIGIBLE_BYTES = 1 << 17
    SCAN_INTERVAL_BYTES = 1 << 24  # of new tensors, after which values older than MAX_MEASURED_AGE are measured too
    # Ages are in sequence numbers.
    MAX_RECENT_AGE = 16
    MAX_MEASURED_AGE = 48
    MAX_AGE = 256

cdef struct Region:
    # A thread's progress through a compiled call or its backward pass. It starts afresh with each one, so that equal
    # calls run equal kernels.
    Index previous_sequence_number  # of the latest deferred value
    Index expired_sequence_number  # the values up to it have passed MAX_AGE, or precede the region
    Index unscanned_bytes


cdef Index start_region() noexcept:
    """Start a region in this thread, and return the sequence number that precedes its values."""
    get_thread_local[Region]()[0] = Region(graph.last_sequence_number, graph.last_sequence_number, 0)
    return graph.last_sequence_number


cdef bint can_wait_for_backward(Value value) noexcept:
    """Return whether only autograd uses `value`, and its inputs take about as much memory as it would."""
    if not (is_inlinable(value) and value.target != NULL
            and value.saved_count >= (<Storage>value.target).tensor_count > 0):
        return False
    cdef GraphSize size = measure_graph(value)
    return size.value_count <= MAX_RECOMPUTED_VALUES and 2 * size.input_bytes <= 3 * value.byte_count


cdef list find_pending_values(Index after_sequence_number):
    """Return this thread's live values. One that failed may live on in a traceback, so only a use tries it again."""
    cdef list values = find_live_values(after_sequence_number, PyThread_get_thread_ident())
    return [value for value in values if not (<Value>value).has_failed]


cdef list find_visible_values(Index after_sequence_number):
    return [value for value in find_pending_values(after_sequence_number) if not can_wait_for_backward(<Value>value)]


cdef int store_visible_values(Index after_sequence_number) except -1:
    return store_values(find_visible_values(after_sequence_number))


cdef bint exceeds_retention_limit(Value value, Index retained_bytes) noexcept:
    cdef bint is_recent = get_thread_local[Region]().previous_sequence_number - value.sequence_number < MAX_RECENT_AGE
    return retained_bytes > max(value.byte_count * (MAX_RETAINED_RATIO if is_recent else 1), NEGLIGIBLE_BYTES)


cdef int release_retained_memory(Index after_sequence_number) except -1:
    return store_values([
        value for value in find_visible_values(after_sequence_number)
        if exceeds_retention_limit(<Value>value, measure_graph(<Value>value).retained_bytes)
    ])


cdef int count_allocation(Index byte_count) except -1:
    """Record a new tensor. The program may have released the inputs of any value to free memory for it."""
    cdef Region* region = get_thread_local[Region]()
    region.unscanned_bytes += byte_count
    if region.unscanned_bytes < SCAN_INTERVAL_BYTES:
        return 0
    region.unscanned_bytes = 0
    return release_retained_memory(region.expired_sequence_number)


cdef int defer_value(Value value, Storage storage) except -1:
    """Make `value` the contents of `storage`, and compute the values that have become too large or too old."""
    cdef Region* region = get_thread_local[Region]()
    cdef Index sequence_number = value.sequence_number, first_unexpired = region.expired_sequence_number
    cdef bint has_new_input = sequence_number > region.previous_sequence_number + 1
    cdef Value other
    region.previous_sequence_number = sequence_number
    attach_value(value, storage)
    cdef GraphSize size = measure_graph(value)
    if size.value_count >= MAX_GRAPH_VALUES or size.operand_count >= MAX_GRAPH_OPERANDS:
        # The other variables of a loop share this graph, and would compute it again.
        store_values([other for other in find_visible_values(first_unexpired) if other.numel == value.numel])
    elif exceeds_retention_limit(value, size.retained_bytes):
        store_values([value])
    if has_new_input:
        release_retained_memory(sequence_number - MAX_MEASURED_AGE)
        count_allocation(value.byte_count)
    if sequence_number > first_unexpired + 2 * MAX_AGE:
        region.expired_sequence_number = sequence_number - MAX_AGE
        store_values([
            other for other in find_visible_values(first_unexpired)
            if other.sequence_number <= region.expired_sequence_number
        ])
    return 0
