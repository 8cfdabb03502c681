"""Record one thread's events while its profiler mode is set.

The call path, the autograd engine and `launch` find the recorder in `thread_objects.profiler`. Each `begin_` method
returns a span, on which they call `end`, or None if the event is not recorded.
"""

cimport cython

from ctensor._backend cimport Backend
from ctensor._clock cimport get_monotonic_ns
from ctensor._core cimport Tensor
from ctensor._shape cimport as_list
from ctensor._thread_state cimport DEVICE_CUDA, MODE_PROFILER, exchange_mode, get_modes, thread_objects

import os
import sys
from typing import Any

from ctensor._codegen.program import get_program_name
from ctensor.cpu import memory_allocated
from ctensor.cuda.devices import backends

# These operators only read metadata. PyTorch does not record them either.
cdef frozenset UNRECORDED_OPERATORS = frozenset("""
    broadcast_shapes data_ptr dim element_size get_device is_complex is_contiguous is_floating_point is_signed is_tensor
    ndimension nelement numel result_type size storage_offset stride untyped_storage
""".split())


cdef double get_time() noexcept:
    """Return the monotonic clock in microseconds."""
    return get_monotonic_ns() * 1e-3


cdef list get_input_shape(object value):
    if isinstance(value, Tensor):
        return as_list((<Tensor>value).ndim, (<Tensor>value).sizes)
    if type(value) is list or type(value) is tuple:
        return [get_input_shape(item) for item in value if isinstance(item, Tensor)]
    return []


cdef list get_python_stack():
    """Return the source locations of the calling Python frames, innermost first."""
    stack, frame = [], sys._getframe()
    while frame is not None:
        stack.append(f"{frame.f_code.co_filename}({frame.f_lineno}): {frame.f_code.co_name}")
        frame = frame.f_back
    return stack


cdef object record_timing_event(object stream):
    from ctensor.cuda._driver.driver import RawEvent

    event = RawEvent(stream.context, True)
    event.record(stream)
    return event


@cython.final
@cython.no_gc
cdef class Span:
    """One interval of a thread's time. Times are in microseconds, and memory is in bytes."""

    cdef readonly str name, category
    cdef readonly Py_ssize_t parent_index, cpu_memory_usage, device_memory_usage
    cdef readonly double start_time, end_time, device_start_time, device_end_time
    cdef readonly object input_shapes, stack
    cdef readonly bytes program  # of a fused kernel, or None
    cdef readonly object stream  # the RawStream of a GPU kernel, or None
    cdef object start_event, end_event
    cdef Py_ssize_t index
    cdef Recorder recorder  # None once the span has ended

    def end(self) -> None:
        """End this span, and any that are still open inside it."""
        while self.recorder is not None:
            self.recorder.end_innermost_span()


@cython.final
cdef class Recorder:
    """The spans of one recording, in the order in which they began."""

    cdef readonly list spans
    cdef list open_spans
    cdef bint is_active, record_shapes, profile_memory, with_stack, times_gpu

    def __init__(self, record_shapes: Any, profile_memory: Any, with_stack: Any, times_gpu: Any) -> None:
        self.record_shapes, self.profile_memory = record_shapes, profile_memory
        self.with_stack, self.times_gpu = with_stack, times_gpu
        self.spans, self.open_spans = [], []

    def start(self) -> None:
        if get_recorder() is not None:
            raise RuntimeError("Profiler is already enabled on this thread; stop it before starting another")
        thread_objects.profiler, self.is_active = self, True
        exchange_mode(MODE_PROFILER, True)

    def stop(self) -> None:
        """End the open spans, then wait for the recorded GPU kernels and read their times."""
        self.is_active = False
        get_recorder()
        while self.open_spans:
            self.end_innermost_span()
        self.read_gpu_times()

    def begin_operator(self, name: str, arguments: tuple) -> Any:
        cdef Span parent = self.open_spans[-1] if self.open_spans else None
        # A function that forwards to the method of the same name counts as one call.
        if name in UNRECORDED_OPERATORS or (parent is not None and parent.category == "cpu_op" and parent.name == name):
            return None
        return self.begin_span(name, "cpu_op", arguments)

    def begin_backward(self, name: str) -> Any:
        return self.begin_span(name, "backward", ())

    def begin_range(self, name: str) -> Any:
        return self.begin_span(name, "user_annotation", ())

    def begin_kernel(self, name: str, backend: Any) -> Any:
        if self.open_spans and (<Span>self.open_spans[-1]).category == "kernel":  # part of the enclosing kernel's time
            return None
        if (<Backend?>backend).device_type != DEVICE_CUDA:
            return self.begin_span(name, "kernel", ())
        if not self.times_gpu or backend.context.is_capturing():  # a captured kernel does not run
            return None
        stream = backend.context.get_current_stream()
        start_event = record_timing_event(stream)
        cdef Span span = self.begin_span(name, "kernel", ())
        if span is not None:
            span.stream, span.start_event = stream, start_event
        return span

    def begin_fused_kernel(self, program: bytes, producer_name: str | None, backend: Any) -> Any:
        """Begin the span of a fused `program`, which is the epilogue of `producer_name` unless that is None."""
        name = get_program_name(program)
        cdef Span span = self.begin_kernel(name if producer_name is None else f"{producer_name}+{name}", backend)
        if span is not None:
            span.program = program
        return span

    cdef Span begin_span(self, str name, str category, tuple arguments):
        if not self.is_active:
            get_recorder()
            return None
        cdef Span span = Span.__new__(Span)
        span.name, span.category, span.recorder, span.index = name, category, self, len(self.spans)
        span.parent_index = (<Span>self.open_spans[-1]).index if self.open_spans else -1
        if self.record_shapes:
            span.input_shapes = [get_input_shape(argument) for argument in arguments]
        if self.with_stack and category != "kernel":
            span.stack = get_python_stack()
        self.add_memory_usage(span, -1)
        self.spans.append(span)
        self.open_spans.append(span)
        span.start_time = get_time()
        return span

    cdef int end_innermost_span(self) except -1:
        cdef Span span = self.open_spans.pop()
        span.end_time, span.recorder = get_time(), None
        self.add_memory_usage(span, 1)
        if span.stream is not None:
            span.end_event = record_timing_event(span.stream)
        return 0

    cdef int add_memory_usage(self, Span span, int sign) except -1:
        if self.profile_memory and span.category != "kernel":
            span.cpu_memory_usage += sign * <Py_ssize_t>memory_allocated()
            for backend in backends.values():
                span.device_memory_usage += sign * <Py_ssize_t>backend.context.allocated_bytes
        return 0

    cdef int read_gpu_times(self) except -1:
        """Convert the CUDA events to the host's clock, through an event on each GPU that ends at a known time."""
        cdef Span span
        cdef list gpu_spans = [span for span in self.spans if span.end_event is not None]
        cdef dict references = {}
        for span in gpu_spans:
            span.end_event.synchronize()
        for span in gpu_spans:
            if span.stream.context not in references:
                span.stream.synchronize()
                event = record_timing_event(span.stream)
                event.synchronize()
                references[span.stream.context] = event, get_time()
            event, time = references[span.stream.context]
            span.device_start_time = time - 1000 * span.start_event.get_elapsed_milliseconds(event)
            span.device_end_time = (
                span.device_start_time + 1000 * span.start_event.get_elapsed_milliseconds(span.end_event)
            )
            span.start_event = span.end_event = None
        return 0


cpdef object get_recorder():
    """Return the current thread's recorder, or None. This clears the mode if any thread has stopped the recorder."""
    if get_modes(MODE_PROFILER) and not (<Recorder>thread_objects.profiler).is_active:
        detach_recorder()
    return thread_objects.profiler if get_modes(MODE_PROFILER) else None


def detach_recorder() -> None:
    exchange_mode(MODE_PROFILER, False)
    thread_objects.profiler = None


os.register_at_fork(after_in_child=detach_recorder)  # nothing would read or free a worker's spans
