from ctensor._backend cimport READ_WRITE, Access, Backend, Block, Kernel, OperandInfo
from ctensor._dtype cimport DType
from ctensor._shape cimport Geometry, Index
from ctensor._thread_state cimport DEVICE_TYPE_COUNT

cdef enum:
    INLINE_DIMS = 5
    INLINE_BUFFER_BYTES = 256

cdef enum FusionState:
    NOT_IN_GRAPH
    UNALLOCATED  # it has no memory yet, and its contents are undefined
    DEFERRED  # it has no memory yet, and `Storage.value` computes its contents
    READ_BY_GRAPH  # a deferred value will read its memory


cdef class Version:
    cdef Index version  # the number of in-place writes


cdef class Storage:
    cdef Index version
    cdef char* data
    cdef Index byte_count
    cdef Backend backend
    cdef object owner  # keeps `data` alive; None where this storage frees it itself
    cdef Block block  # of device or pinned memory; else None
    cdef bint is_external  # the memory is owned externally, so it cannot be resized
    cdef Index tensor_count  # tensors that use this storage; it cannot shrink while there are any
    cdef readonly bint readonly
    cdef bint is_address_exposed  # `data_ptr` has returned its address, so other code may write at any time
    cdef FusionState fusion_state
    cdef void* value  # its node in the graph of `_fusion`, unless the state is NOT_IN_GRAPH or UNALLOCATED
    cdef object conjugates  # its ConjugateLink or ConjugateSet from _runtime.conjugate_view, or None
    cdef char inline_buffer[INLINE_BUFFER_BYTES + 56]  # holds small allocations, from its first aligned address

    cdef object retain_memory(self)
    cdef int reallocate(self, Index nbytes, bint force=*) except -1


cdef class Fuser:
    cdef Index min_bytes[<int>DEVICE_TYPE_COUNT]  # a smaller storage is allocated at once, and so never deferred

    cdef int prepare_access(self, Storage storage, Access access) except -1
    cdef bint try_launch(self, Kernel kernel, Backend backend, OperandInfo* operands, int operand_count,
                         void* parameters) except -1
    cdef void detach(self, Storage storage) noexcept
    cdef int flush(self) except -1


cdef class Tensor:
    cdef Storage storage
    cdef readonly DType dtype
    cdef Index offset, numel
    cdef Index* sizes
    cdef Index* strides
    cdef readonly int ndim
    cdef bint contiguous
    cdef Index inline_dims[2 * INLINE_DIMS]

    # Autograd metadata, maintained by _runtime.autograd_graph.
    cdef bint needs_grad
    cdef bint untracked_view  # created under no_grad from a tensor that requires grad
    cdef Index history_version  # number of history rewrites; in a view, the base's value when last synchronized
    cdef object grad_node  # the gradient's destination: a Node, a leaf that this tensor aliases, or None in a leaf
    cdef int output_index  # among the outputs of `grad_node`
    cdef Tensor base, gradient
    cdef object hooks  # a leaf's Hooks, or those that implement `retain_grad`
    cdef Version own_version  # replaces the storage's counter, for `.data`

    cdef object assigned_data  # the AssignedData that it shares with its SavedTensors, or None
    cdef object attributes  # __dict__, or NULL until first used
    cdef object __weakref__


cdef Fuser fuser  # None until `_fusion` is imported

cdef inline int materialize(Storage storage, Access access) except -1:
    """Give `storage` its memory and contents. Before a write, also compute the deferred values that read it."""
    return 0 if storage.fusion_state == NOT_IN_GRAPH else fuser.prepare_access(storage, access)

cdef inline int flush_deferred_values() except -1:
    """Compute every deferred value, before a point that must follow the operators called so far."""
    return 0 if fuser is None else fuser.flush()

cdef inline char* get_data_address(Tensor tensor) noexcept:
    """Return the data address, which is relative to NULL while the storage has no memory."""
    return tensor.storage.data + tensor.offset * tensor.dtype.itemsize

cdef inline char* prepare_data_access(Tensor tensor, Access access=READ_WRITE) except? NULL:
    """Return the data address, after synchronizing for an access by the host or on the current stream."""
    materialize(tensor.storage, access)
    if tensor.storage.block is not None:
        tensor.storage.block.prepare_access()
    return get_data_address(tensor)

cdef inline bint is_sparse(Tensor tensor) except -1:
    return tensor is not None and type(tensor) is not Tensor and tensor.is_sparse

cdef inline Index* get_version_counter(Tensor tensor) noexcept:
    return &tensor.storage.version if tensor.own_version is None else &tensor.own_version.version

cdef inline int propagate_write(Tensor target) except -1:
    """Update the conjugate views of the elements of `target`, which has been written, or their source."""
    if target.storage.conjugates is not None:
        target.storage.conjugates.propagate_write(target)
    return 0


cdef inline void share_version(Tensor alias, Tensor origin) noexcept:
    if origin.own_version is not None:
        alias.own_version = origin.own_version

cdef inline void get_geometry(Tensor tensor, Geometry* geometry) noexcept:
    cdef int d
    geometry.ndim, geometry.offset = tensor.ndim, tensor.offset
    for d in range(tensor.ndim):
        geometry.sizes[d], geometry.strides[d] = tensor.sizes[d], tensor.strides[d]

cdef Storage new_storage(Index nbytes, Backend backend)
cdef Storage allocate_heap_storage(Index nbytes, Backend backend)
cdef Storage wrap_block(Block block, Index nbytes, Backend backend)
cdef Tensor new_tensor(Storage storage, DType dtype, const Geometry* geometry)
cdef Tensor wrap_external_memory(char* data, DType dtype, Geometry* geometry, object owner, bint readonly)
cdef Tensor allocate_tensor(DType dtype, Geometry* geometry, Backend backend)
cdef Tensor allocate_pinned(DType dtype, Geometry* geometry, Backend gpu)
cdef Tensor allocate_contiguous(Tensor like, DType dtype, int ndim, const Index* sizes)
cdef Tensor allocate_like(Tensor like, DType dtype)
cdef Tensor make_alias(Tensor tensor, type cls=*)
cdef int set_memory(Tensor tensor, Storage storage, DType dtype, const Geometry* geometry) except -1
cdef int check_bounds(Storage storage, DType dtype, const Geometry* geometry) except -1
cdef int resize_tensor(Tensor tensor, Storage storage, const Geometry* geometry) except -1
