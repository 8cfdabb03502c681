"""Errors that a kernel records in mapped host memory, and that a later call raises.

Each host thread has its own record, so a bad index in one thread is raised in that thread even if another sees it
first. A read to the host also raises the errors of other threads that nobody has raised yet, because it may depend on
their results.
"""

cimport cython
from libc.string cimport memset

import itertools
import os
import threading
import weakref

from ctensor.cuda._driver import bindings

cdef enum:
    RECORD_COUNT = 1024
    PORTABLE_AND_MAPPED = 1 | 2  # with unified addressing, every device accesses such memory by its host address

cdef struct MappedErrors:
    ErrorRecord records[RECORD_COUNT]
    int has_error


@cython.final
cdef class ThreadErrors:
    """The record of one thread or graph, which is free again when the thread exits or the graph is reset."""

    cdef int record_index
    cdef tuple pending_error  # (type, message), if this thread has yet to raise it
    cdef object replaying_thread  # in a graph's record: a weak reference to the ThreadErrors of its last replay
    cdef object __weakref__

    def prepare_replay(self) -> None:
        self.replaying_thread = weakref.ref(get_thread_errors())


cdef MappedErrors* mapped = NULL
cdef object thread_locals = threading.local()
cdef object record_owners = weakref.WeakValueDictionary()  # the ThreadErrors of each record index
cdef object record_indices = itertools.cycle(range(RECORD_COUNT))
cdef set reporting_contexts = set()
cdef list unraised_errors = []  # those that no thread has raised
cdef list owners_with_errors = []  # weak references to the ThreadErrors that have a pending error
cdef bint has_pending_errors = False


def _detach_after_fork() -> None:
    """The child does not inherit the driver's mappings."""
    global mapped
    mapped = NULL


os.register_at_fork(after_in_child=_detach_after_fork)


cdef int allocate_records(Context context) except -1:
    global mapped
    cdef char* data = <char*><size_t>context.call_with_trim(
        bindings.call_driver, "cuMemHostAlloc", sizeof(MappedErrors), PORTABLE_AND_MAPPED
    )
    if mapped == NULL:  # else another thread allocated them meanwhile
        mapped = <MappedErrors*>memset(data, 0, sizeof(MappedErrors))
    return 0


cdef ThreadErrors claim_record():
    cdef ThreadErrors errors = ThreadErrors.__new__(ThreadErrors)
    for _ in range(RECORD_COUNT):  # beyond this many owners, records are shared
        errors.record_index = next(record_indices)
        if record_owners.setdefault(errors.record_index, errors) is errors:
            break
    return errors


cdef ThreadErrors get_thread_errors():
    errors = getattr(thread_locals, "errors", None)
    if errors is None:
        errors = thread_locals.errors = claim_record()
    return errors


cdef ThreadErrors get_graph_errors(object capture):
    if ThreadErrors not in capture.replay_states:
        capture.replay_states[ThreadErrors] = claim_record()
    return capture.replay_states[ThreadErrors]


cdef ErrorReporter make_error_reporter(Context context, const char* operator_name, int dim,
                                       const char* message=NULL) except *:
    """Return the member of a kernel's parameter struct through which it reports a bad index or a zero divisor.

    Both strings must outlive the kernel. `message` is that of a bad index, with the fields {index}, {bound} and {dim}.
    """
    cdef ErrorReporter reporter
    if mapped == NULL:
        allocate_records(context)
    cdef ThreadErrors errors = (
        get_graph_errors(context.get_current_stream().capture) if context.is_capturing() else get_thread_errors()
    )
    reporting_contexts.add(context)
    reporter.record, reporter.has_error = &mapped.records[errors.record_index], &mapped.has_error
    reporter.source.operator_name, reporter.source.message, reporter.source.dim = operator_name, message, dim
    return reporter


cdef tuple describe_error(ErrorRecord record):
    suffix = (
        f", in {record.source.operator_name.decode()} on the GPU. Kernels run asynchronously, so that may be an "
        "earlier call; set CUDA_LAUNCH_BLOCKING=1 to raise at the call"
    )
    if record.kind == ZERO_DIVISOR:
        return RuntimeError, f"ZeroDivisionError: integer division by zero{suffix}"
    message = "index {index} is out of bounds for dimension {dim} with size {bound}"
    if record.source.message != NULL:
        message = record.source.message.decode()
    error_type = RuntimeError if record.kind == BAD_VALUE else IndexError
    return error_type, message.format(index=record.index, bound=record.bound, dim=record.source.dim) + suffix


cdef int collect_errors() except -1:
    """Move the records to their threads. Waiting first lets every queued kernel report, so one mistake raises once."""
    global has_pending_errors
    cdef Context context
    cdef ThreadErrors owner
    cdef ErrorRecord record
    cdef int index
    for context in list(reporting_contexts):
        context.synchronize_streams()
    owners = dict(record_owners.items())  # this may switch threads, which the loop below must not
    mapped.has_error, has_pending_errors = 0, True
    for index in range(RECORD_COUNT):
        if mapped.records[index].kind != NO_ERROR:
            record = mapped.records[index]
            mapped.records[index].kind = NO_ERROR
            owner = owners.get(index)
            if owner is not None and owner.replaying_thread is not None:
                owner = owner.replaying_thread()
            if owner is None or owner.pending_error is None:
                unraised_errors.append(describe_error(record))
                if owner is not None:
                    owner.pending_error = unraised_errors[len(unraised_errors) - 1]
                    owners_with_errors.append(weakref.ref(owner))
    return 0


cdef tuple take_error(bint is_host_read):
    """Remove and return the error that this thread must raise, if there is one."""
    global has_pending_errors
    cdef ThreadErrors errors = getattr(thread_locals, "errors", None)
    cdef tuple error = None
    if errors is not None and errors.pending_error is not None:
        error, errors.pending_error = errors.pending_error, None
    elif is_host_read and unraised_errors:
        error = unraised_errors[0]
    unraised_errors[:] = [other for other in unraised_errors if other is not error]
    owners_with_errors[:] = [
        ref for ref in owners_with_errors if ref() is not None and (<ThreadErrors>ref()).pending_error is not None
    ]
    has_pending_errors = bool(unraised_errors or owners_with_errors)
    return error


cpdef int check_deferred_errors(bint is_host_read) except -1:
    """Raise an error that a kernel has recorded. With `is_host_read`, call this after waiting for the device."""
    if mapped == NULL:
        return 0
    if (<volatile int*>&mapped.has_error)[0]:
        collect_errors()
    if not has_pending_errors:
        return 0
    cdef tuple description = take_error(is_host_read)
    if description is None:
        return 0
    error = description[0](description[1])
    error.is_deferred = True  # callers that translate or suppress their own errors must let this one pass
    raise error
