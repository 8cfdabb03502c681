"""The only caller of kernels, and the only code that moves a tensor's bytes between devices."""

from libc.string cimport memcpy

from ctensor cimport _core
from ctensor._backend cimport READ, WRITE
from ctensor._core cimport NOT_IN_GRAPH, Storage, get_data_address, prepare_data_access
from ctensor._thread_state cimport DEVICE_CPU, DEVICE_META, MODE_PROFILER, get_modes, thread_objects

from ctensor._device import create_device_mismatch_error


cdef int check_operand(Backend backend, const OperandInfo* operand) except -1:
    cdef Storage storage = <Storage>operand.storage
    if storage.backend is not backend and not (operand.is_cpu and storage.backend.device_type == DEVICE_CPU):
        raise create_device_mismatch_error(backend.device, storage.backend.device)
    if storage.readonly and operand.access & WRITE:
        raise RuntimeError("the output must be writable, but got a read-only tensor; clone() it first")
    return 0


cdef list retain_storages(const OperandInfo* operands, int operand_count):
    """Return references to the storages, for a step in which other threads may detach them from their tensors."""
    return [<object>operands[k].storage for k in range(operand_count) if operands[k].storage != NULL]


cdef int check_storages_in_use(const OperandInfo* operands, int operand_count) except -1:
    """Check that the storages will outlive the result of `retain_storages`."""
    cdef int k
    for k in range(operand_count):
        if operands[k].storage != NULL and operands[k].storage.ob_refcnt == 1:
            raise RuntimeError("another thread replaced the memory of an operand during the call")
    return 0


cdef int load_kernel(Kernel kernel, Backend backend, const OperandInfo* operands, int operand_count) except -1:
    _storage_refs = retain_storages(operands, operand_count)
    backend.load_kernels(kernel.name.partition(".")[0])
    if kernel.functions[<int>backend.device_type] == NULL:
        raise NotImplementedError(f"the kernel {kernel.name} is not implemented for {backend.device.type}")
    return check_storages_in_use(operands, operand_count)


cdef bint try_fuse(Kernel kernel, Backend backend, OperandInfo* operands, int operand_count,
                   void* parameters) except -1:
    _storage_refs = retain_storages(operands, operand_count)
    return (_core.fuser.try_launch(kernel, backend, operands, operand_count, parameters)
            or check_storages_in_use(operands, operand_count))


cdef int launch(Kernel kernel, Backend backend, OperandInfo* operands, int operand_count, void* parameters) except -1:
    """Run `kernel` on `backend`, or enqueue it on the current stream. On the meta device it only checks the operands.

    Each operand's address is resolved here, after the work that the kernel must follow. The kernel may modify both
    `operands` and `parameters`. Inside a compiled function, the launch may be deferred.
    """
    cdef OperandInfo* operand
    cdef bint is_meta = backend.device_type == DEVICE_META, is_in_graph = False
    cdef int k
    if kernel.functions[<int>backend.device_type] == NULL and not is_meta:
        load_kernel(kernel, backend, operands, operand_count)
    for k in range(operand_count):
        operand = &operands[k]
        if operand.storage == NULL:
            continue
        if (<Storage>operand.storage).backend is not backend or (<Storage>operand.storage).readonly:
            check_operand(backend, operand)
        is_in_graph |= (<Storage>operand.storage).fusion_state != NOT_IN_GRAPH
    if is_in_graph and not is_meta and try_fuse(kernel, backend, operands, operand_count, parameters):
        return 0
    for k in range(operand_count):
        operand = &operands[k]
        if operand.storage == NULL:
            continue
        if (<Storage>operand.storage).block is not None and not is_meta:
            if (<Storage>operand.storage).block.prepare_access():  # the stream joined a capture, which missed operands
                return launch(kernel, backend, operands, operand_count, parameters)
        operand.data = (<Storage>operand.storage).data + operand.byte_offset
    if is_meta:
        return 0
    if get_modes(MODE_PROFILER):
        return profile_kernel(kernel, backend, operands, parameters)
    return kernel.functions[<int>backend.device_type](backend, operands, parameters)


cdef int profile_kernel(Kernel kernel, Backend backend, OperandInfo* operands, void* parameters) except -1:
    event = thread_objects.profiler.begin_kernel(kernel.name, backend)
    try:
        return kernel.functions[<int>backend.device_type](backend, operands, parameters)
    finally:
        if event is not None:
            event.end()


cdef int transfer_bytes(str name, Backend backend, Block target_block, char* target, Tensor source,
                        bint blocking) except -1:
    event = thread_objects.profiler.begin_kernel(name, backend) if get_modes(MODE_PROFILER) else None
    try:
        return backend.transfer(target_block, target, source.storage.block, get_data_address(source),
                                source.numel * source.dtype.itemsize, blocking)
    finally:
        if event is not None:
            event.end()


cdef inline int check_has_memory(Storage storage) except -1:
    """Raise for a sparse or meta storage, whose block says why it has no bytes."""
    return storage.block.prepare_access() if storage.data == NULL and storage.block is not None else 0


cdef int read_to_host(char* target, Block target_block, Tensor source, bint blocking) except -1:
    """Copy the bytes of `source`, which is dense and not empty, to host memory.

    `target_block` is None unless that memory is pinned. Only then can the copy be asynchronous.
    """
    cdef Storage storage = source.storage
    if storage.backend.device_type == DEVICE_CPU:
        memcpy(target, prepare_data_access(source, READ), source.numel * source.dtype.itemsize)
        return 0
    check_has_memory(storage)
    _owner_ref = storage.retain_memory()
    return transfer_bytes("Memcpy DtoH", storage.backend, target_block, target, source, blocking)


cdef int transfer_to_device(Tensor target, Tensor source, bint blocking) except -1:
    """Copy the bytes of `source`, which is dense and not empty, to `target`, of the same layout on another device."""
    cdef Storage target_storage = target.storage, source_storage = source.storage
    check_has_memory(target_storage)
    _target_ref = target_storage.retain_memory()
    if target_storage.backend.device_type == DEVICE_CPU:
        return read_to_host(get_data_address(target), target_storage.block, source, blocking)
    check_has_memory(source_storage)
    _source_ref = source_storage.retain_memory()
    return transfer_bytes("Memcpy HtoD" if source_storage.backend.device_type == DEVICE_CPU else "Memcpy PtoP",
                          target_storage.backend, target_storage.block, get_data_address(target), source, blocking)
