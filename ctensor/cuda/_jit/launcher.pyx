"""Look up or compile a kernel, and launch it."""

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc
from libc.string cimport memcmp

from ctensor.cuda._driver.deferred_errors cimport check_deferred_errors
from ctensor.cuda._driver.driver cimport OUT_OF_MEMORY, api

import os
import threading

from ctensor.cuda._driver import bindings
from ctensor.cuda._jit import compiler

cdef bint is_launch_blocking = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
cdef object attribute_lock = threading.Lock()


cdef bint try_launch(Context context, Handle function, const LaunchConfig* config, void* args) except -1:
    """Return False if the device is out of memory."""
    cdef Handle previous_context = context.push_current(), stream = context.get_current_stream_handle()
    thread_state = context.begin_launch()
    cdef int status = api.launch(function, config.grid[0], config.grid[1], config.grid[2], config.block[0],
                                 config.block[1], config.block[2], config.shared_bytes, stream, &args, NULL)
    context.end_launch(thread_state)
    context.pop_current(previous_context, 0 if status == OUT_OF_MEMORY else status)
    return status != OUT_OF_MEMORY


cdef int reserve_shared_memory(Context context, CompiledKernel* kernel, unsigned int shared_bytes) except -1:
    """Raise the kernel's limit on dynamic shared memory, whose default is 48 KiB less its static shared memory."""
    context.begin_blocking()
    try:
        with attribute_lock:  # the limit must never decrease, and another thread may be raising it
            if shared_bytes > kernel.max_shared_bytes:
                context.call_in_context(bindings.set_max_shared_bytes, <size_t>kernel.function, shared_bytes)
                kernel.max_shared_bytes = shared_bytes
    finally:
        context.end_blocking()
    return 0


@cython.final
cdef class DeviceKernel:
    """The function `name` of a `KernelTemplate`, which is compiled on its first launch with each list of values."""

    def __cinit__(self, template: object, name: str):
        self.template, self.name, self.value_count = template, name, len(template.value_names)

    cdef CompiledKernel* find_or_add_variant(self, int device_index, const int* values) except NULL:
        """Return the entry with exactly these values. The function of a new entry is NULL."""
        cdef size_t nbytes = self.value_count * sizeof(int)
        cdef uint64_t digest = device_index
        cdef int k
        for k in range(self.value_count):
            digest = 33 * digest + <uint64_t>values[k]
        cdef CompiledKernel** link = &self.buckets[digest * 0x9e3779b97f4a7c15ULL >> (64 - BUCKET_BITS)]
        while link[0] != NULL:
            if link[0].device_index == device_index and (nbytes == 0 or memcmp(link[0].values, values, nbytes) == 0):
                return link[0]
            link = &link[0].next
        link[0] = <CompiledKernel*>calloc(1, sizeof(CompiledKernel) + nbytes)
        if link[0] == NULL:
            raise MemoryError
        link[0].device_index = device_index
        for k in range(self.value_count):
            link[0].values[k] = values[k]
        return link[0]

    cdef Handle load_function(self, Context context, const int* values) except NULL:
        value_list = [values[k] for k in range(self.value_count)]
        context.begin_blocking()
        try:
            source = self.template.generate_source(self.name, value_list)
            cubin = compiler.load_or_compile_cubin(source, context.capability, self.template.options)
            module = context.call_with_trim(bindings.call_driver, "cuModuleLoadData", cubin)
            entry_point = f"{self.name}_kernel".encode()
            function = context.call_with_trim(bindings.call_driver, "cuModuleGetFunction", module, entry_point)
        finally:
            context.end_blocking()
        return <Handle><size_t>int(function)

    cdef int launch(self, Context context, const int* values, LaunchConfig config, void* args) except -1:
        """Enqueue the kernel on the current stream, unless the grid is empty.

        `values` has the template's dtype ids, then its constants. `args` is the kernel's parameter struct.
        """
        cdef CompiledKernel* kernel = self.find_or_add_variant(context.device_index, values)
        cdef Handle function
        if kernel.function == NULL:
            function = self.load_function(context, values)
            if kernel.function == NULL:
                kernel.function = function
        if not (config.grid[0] and config.grid[1] and config.grid[2]):
            return 0
        if config.shared_bytes > kernel.max_shared_bytes:
            reserve_shared_memory(context, kernel, config.shared_bytes)
        check_deferred_errors(False)
        if not try_launch(context, kernel.function, &config, args):
            context.trim_pool()  # a launch may allocate code and local memory, outside the pool
            if not try_launch(context, kernel.function, &config, args):
                raise bindings.make_error(OUT_OF_MEMORY)
        if is_launch_blocking and not context.is_capturing():
            context.get_current_stream().synchronize()
            check_deferred_errors(False)
        return 0
