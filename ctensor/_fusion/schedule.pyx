"""Run the kernels that a set of deferred values needs, in order.

A value that several points of a kernel read, as in a stencil, is too costly to inline. If it is large, and a band of
the kernel's rows reads only a band of it, it becomes a stage: the kernels run band by band, and it stays in the cache.
"""

from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident

from ctensor._core cimport Storage, allocate_heap_storage
from ctensor._dtype cimport itemsizes
from ctensor._fusion.kernel cimport FusedKernel, create_kernel, get_row_bytes, get_row_count
from ctensor._fusion.plan cimport create_plan, should_store_for_reuse
from ctensor._fusion.values cimport (
    PRODUCT, STORED, Input, LoopNest, commit_value, count_points, find_live_values, find_newest_deferred_value,
    find_readers, get_current_stream_slot, get_input_values, have_common_input, is_inlinable,
)
from ctensor._kernels.fused cimport MAX_FUSED_OUTPUTS
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CPU

import os
import sys
import time

cdef enum:
    MIN_BAND_ROWS = 16  # with fewer, the rows that adjacent bands both compute cost more than a stage saves
    MIN_BAND_COUNT = 4

cdef double MAX_STAGE_REDUNDANCY = 1.5
cdef double POLL_SECONDS = 5e-5
cdef Index band_points = 1 << 17
cdef list NO_VALUES = []
# For each plan that has started, its thread and the values that it may still read, which no other thread may overwrite.
cdef dict running_plans = {}


def set_band_points(point_count: Index) -> Index:
    """Set the number of elements in a band, and return the previous one. Tests use it to divide small tensors."""
    global band_points
    previous_count, band_points = band_points, point_count
    return previous_count


cdef int store_values(list values) except -1:
    """Compute `values`, which are ordered from the newest. Those that share their inputs become one kernel."""
    cdef Value root, value
    cdef unsigned char unused_slot = 0
    cdef unsigned char* slot
    cdef Py_ssize_t i
    for value in values:
        value.must_store = True
    for i in range(len(values)):
        root = values[i]
        if root.kind == STORED:
            continue
        siblings = [
            value for value in values[i + 1:i + MAX_FUSED_OUTPUTS]
            if is_inlinable(root) and is_inlinable(value) and value.numel == root.numel
            and have_common_input(root, value)
        ]
        # A thread computes its values before it changes its stream, but another thread may need them sooner.
        slot = &unused_slot
        if root.backend.device_type != DEVICE_CPU and root.target != NULL:
            slot = get_current_stream_slot(root.backend)
        previous_slot, slot[0] = slot[0], root.stream_slot
        try:
            store_value(root, siblings)
        finally:
            slot[0], root.has_failed = previous_slot, root.kind != STORED
    return 0


cdef bint has_deferred_input(Value value) noexcept:
    cdef int k
    for k in range(value.input_count):
        if value.inputs[k].value != NULL and (<Value>value.inputs[k].value).kind != STORED:
            return True
    return False


cdef int store_value(Value value, list siblings) except -1:
    if value.kind != PRODUCT and (siblings or has_deferred_input(value)) and run_plan(create_plan(value), siblings):
        return 0
    _input_refs = get_input_values(value)
    memory = allocate_heap_storage(value.byte_count, value.backend)
    if value.kind != STORED:  # the allocation may have let another thread run
        value.run(memory, NULL)
        commit_value(value, memory)
    return 0


cdef int prepare_overwrite(Value value) except -1:
    """Compute the live values that read the stored `value`, and wait for the kernels of other threads that do.

    No operator on it is deferred meanwhile. A kernel that starts later races with the write, as an eager one does.
    """
    cdef unsigned long thread_id = PyThread_get_thread_ident()
    value.writer_count += 1
    try:
        while readers := find_readers(value, find_live_values(value.sequence_number, 0), NO_VALUES):
            store_values(readers)
        if running_plans:
            for plan, (thread, values) in running_plans.copy().items():
                if thread != thread_id and find_readers(value, values, NO_VALUES):
                    while plan in running_plans and not sys.is_finalizing():  # at exit, daemon threads never resume
                        time.sleep(POLL_SECONDS)
    finally:
        value.writer_count -= 1
    return 0


# Bands

cdef void find_accessed_bytes(Value value, list kernels, Index* first_byte, Index* end_byte) noexcept:
    """Find the range of `value` that the current rows of `kernels` read."""
    cdef FusedKernel kernel
    cdef const LoopNest* loops
    cdef const Input* input
    cdef Index low, high, span
    cdef size_t i
    cdef int d
    first_byte[0], end_byte[0] = value.byte_count, 0
    for kernel in kernels:
        loops = &kernel.plan.loops
        for i in range(kernel.inputs.size()):
            input = &kernel.inputs[i]
            if input.value != <PyObject*>value:
                continue
            low = high = input.map.offset + kernel.first_row * input.map.strides[loops.ndim - 1]
            for d in range(loops.ndim):
                span = loops.sizes[d] if d < loops.ndim - 1 else kernel.end_row - kernel.first_row
                low += min(input.map.strides[d], 0) * (span - 1)
                high += max(input.map.strides[d], 0) * (span - 1)
            first_byte[0], end_byte[0] = min(first_byte[0], low), max(end_byte[0], high + itemsizes[input.dtype_id])


cdef void select_band(list kernels, Index first_row, Index band_rows) noexcept:
    """Set the rows of the first of `kernels`, and for each later one, the rows that those before it read."""
    cdef FusedKernel kernel = kernels[0]
    cdef Index first_byte, end_byte
    cdef Py_ssize_t i
    kernel.first_row, kernel.end_row = first_row, min(first_row + band_rows, get_row_count(kernel.plan))
    for i in range(1, len(kernels)):
        kernel = kernels[i]
        find_accessed_bytes(kernel.plan.root, kernels, &first_byte, &end_byte)
        kernel.first_row = first_byte // get_row_bytes(kernel.plan)
        kernel.end_row = ceil_div(end_byte, get_row_bytes(kernel.plan))


cdef Index choose_band_rows(Plan plan) noexcept:
    """Return the number of rows in a band of `plan`, or 0 if it cannot run band by band."""
    cdef Index row_count = get_row_count(plan)
    cdef Index band_rows = max(band_points * row_count // count_points(&plan.loops), MIN_BAND_ROWS)
    if (plan.root.backend.device_type != DEVICE_CPU or plan.product is not None or get_row_bytes(plan) == 0
            or row_count < MIN_BAND_COUNT * band_rows):
        return 0
    return band_rows


cdef bint can_be_stage(Value value, list kernels, Index band_rows) noexcept:
    cdef Index row_count = get_row_count((<FusedKernel>kernels[0]).plan), first_row, first_byte, end_byte
    if (not is_inlinable(value) or value.must_store or value.numel < band_points
            or should_store_for_reuse(value, value.numel, True)):
        return False
    for first_row in (0, row_count - band_rows):
        select_band(kernels, first_row, band_rows)
        find_accessed_bytes(value, kernels, &first_byte, &end_byte)
        # A stage computes whole rows.
        end_byte += value.byte_count // value.loops.sizes[value.loops.ndim - 1]
        if <double>(end_byte - first_byte) * row_count > MAX_STAGE_REDUNDANCY * value.byte_count * band_rows:
            return False
    return True


cdef list add_stages(list kernels, Index band_rows, list used_values):
    """Append the stages to `kernels`, each after its readers. Return the values to store first, from the newest."""
    cdef Plan plan = (<FusedKernel>kernels[0]).plan
    cdef list loaded_values = list(plan.loaded_values), stored_values = []
    cdef Value newest = plan.root
    cdef FusedKernel stage
    while (newest := find_newest_deferred_value(loaded_values, newest)) is not None:
        if not (band_rows and can_be_stage(newest, kernels, band_rows)):
            stored_values.append(newest)
            continue
        plan = create_plan(newest)
        plan.allows_side_outputs = False
        plan.inline_values(NO_VALUES)
        stage = create_kernel(plan)
        stage.is_stage, stage.results = True, [None]
        kernels.append(stage)
        newest.evaluation_count += newest.numel
        loaded_values += plan.loaded_values if plan.product is None else [*plan.loaded_values, plan.product]
        used_values += plan.values
    return stored_values


cdef int run_bands(list kernels, Index band_rows) except -1:
    cdef FusedKernel kernel = kernels[0]
    cdef Index band, byte_count
    for band in range(ceil_div(get_row_count(kernel.plan), band_rows)):
        select_band(kernels, band * band_rows, band_rows)
        for kernel in reversed(kernels):
            byte_count = (kernel.end_row - kernel.first_row) * get_row_bytes(kernel.plan)
            if kernel.is_stage and (kernel.results[0] is None or (<Storage>kernel.results[0]).byte_count < byte_count):
                kernel.results[0] = allocate_heap_storage(byte_count, kernel.plan.root.backend)
            kernel.run(kernels)
    return 0


# One plan

cdef Storage choose_product_result(FusedKernel kernel):
    """Return the memory for the product: that of the first output, if nothing else needs the product."""
    cdef Plan plan = kernel.plan
    cdef Value product = plan.product
    if (plan.destination is None and product.byte_count == plan.root.byte_count
            and not find_readers(product, find_live_values(product.sequence_number - 1, 0), plan.output_values)):
        return kernel.results[0]
    return allocate_heap_storage(product.byte_count, product.backend)


cdef int run_kernels(list kernels, Index band_rows) except -1:
    """Allocate the outputs of the first of `kernels`, launch them all, and commit the outputs."""
    cdef FusedKernel kernel = kernels[0]
    cdef Plan plan = kernel.plan
    cdef Value value
    for value in plan.output_values:
        if value is plan.root and plan.destination is not None:
            kernel.results.append(plan.destination)
        else:
            kernel.results.append(allocate_heap_storage(value.byte_count, value.backend))
    if len(kernels) > 1:
        run_bands(kernels, band_rows)
    else:
        if plan.product is not None and plan.product.kind == PRODUCT:
            kernel.product_result = choose_product_result(kernel)
        kernel.first_row, kernel.end_row = 0, get_row_count(plan)
        kernel.run(NO_VALUES)
        if kernel.product_result is not None and kernel.product_result is not kernel.results[0]:
            commit_value(plan.product, kernel.product_result)
    for value, memory in zip(plan.output_values, kernel.results):
        if memory is not plan.destination:
            commit_value(value, memory)
    return 0


cdef bint run_plan(Plan plan, list siblings) except -1:
    """Compute the root of `plan`. If there is nothing to fuse it with, store only its inputs, and return False."""
    plan.inline_values(siblings)
    cdef list kernels = [create_kernel(plan)], used_values = list(plan.values)
    if plan.product is not None:
        used_values += get_input_values(plan.product)
    cdef Index band_rows = choose_band_rows(plan) if plan.loaded_values else 0
    cdef list stored_values = add_stages(kernels, band_rows, used_values)
    cdef bint is_fused = plan.inlined_count > 1 or plan.product is not None or len(kernels) > 1
    running_plans[plan] = PyThread_get_thread_ident(), used_values
    try:
        store_values(stored_values)
        if is_fused:
            run_kernels(kernels, band_rows)
    finally:
        running_plans.pop(plan, None)
    return is_fused


os.register_at_fork(after_in_child=running_plans.clear)
