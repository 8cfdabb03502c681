# distutils: define_macros=CYTHON_USE_TYPE_SPECS=1
"""Storage, which owns memory, and Tensor, which views it with a shape and strides.

Only fields and their properties are here. Both are heap types, and _runtime.registry installs their methods and
operators. Every tensor is within the bounds of its storage at all times.
"""

cimport cython
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_WRITABLE
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF

from ctensor cimport _backend
from ctensor._backend cimport copy_bytes, get_current_cuda_backend
from ctensor._buffer_export cimport export_buffer, release_buffer
from ctensor._cpython cimport TypeSlots, destructor, newfunc
from ctensor._device cimport Device
from ctensor._memory_guard cimport defer_free
from ctensor._poison cimport SANITIZED, poison, unpoison
from ctensor._shape cimport (
    MAX_DIMS, as_list, as_size, count_elements, find_extent, multiply_with_overflow, set_contiguous_strides,
)
from ctensor._thread_state cimport DEVICE_CUDA, DEVICE_META, MODE_FUSION, get_modes
from ctensor._typing cimport Layout

from ctensor._layout import strided

ctypedef object Size  # for an annotation

cdef extern from "Python.h":
    object PyObject_GenericGetDict(object instance, void* context)
    int PyObject_GenericSetDict(object instance, object attributes, void* context) except -1
    void PyType_Modified(TypeSlots* cls)
    void PyObject_GC_Track(PyObject* instance)
    void PyObject_GC_UnTrack(PyObject* instance)
    void Py_SET_REFCNT(PyObject* instance, Py_ssize_t count)
    object steal_reference "(PyObject*)"(PyObject* instance)  # steals the caller's reference
    const Py_ssize_t DICT_OFFSET "offsetof(__pyx_obj_7ctensor_5_core_Tensor, attributes)"

cdef enum:
    FREE_LIST_CAPACITY = 1024
    MAX_DECREF_DEPTH = 50

cdef list pending_decrefs = []  # references that the outermost decref_deferred call releases
cdef int decref_depth = 0
cdef Fuser fuser = None


cdef class Version:
    """A counter of in-place writes, with which autograd detects that a saved tensor was modified."""


cdef class Fuser:
    """The interface through which this layer reaches `_fusion`, for storages that are not NOT_IN_GRAPH."""

    cdef int prepare_access(self, Storage storage, Access access) except -1:
        raise NotImplementedError

    cdef bint try_launch(self, Kernel kernel, Backend backend, OperandInfo* operands, int operand_count,
                         void* parameters) except -1:
        """Defer or fuse a launch. If neither is possible, materialize its operands and return False."""
        raise NotImplementedError

    cdef void detach(self, Storage storage) noexcept:
        """Remove `storage`, which is being destroyed, from the graph."""

    cdef int flush(self) except -1:
        raise NotImplementedError


@cython.no_gc
@cython.freelist(64)
cdef class Storage:
    """Hold a buffer of bytes on one device, which any number of tensors can share."""

    def __cinit__(self):
        self.backend = _backend.cpu_backend

    def __dealloc__(self):
        self.conjugates = None  # first, because a ConjugateSet has the address of this storage until then
        if self.fusion_state == DEFERRED:
            fuser.detach(self)
        elif self.owner is None and self.data and not is_inline(self):
            self.backend.release(self.data, self.byte_count)
        elif self.owner is not None:
            owner = incref(self.owner)
            self.owner = self.block = None
            decref_deferred(owner)

    cdef object retain_memory(self):
        """Return an object that keeps the current memory alive, even if the storage is resized."""
        cdef Storage owner_ref
        materialize(self, READ_WRITE)
        if self.is_external or is_inline(self):
            return self
        if self.owner is None:
            owner_ref = Storage.__new__(Storage)
            owner_ref.data, owner_ref.byte_count = self.data, self.byte_count
            owner_ref.backend, owner_ref.is_external = self.backend, True
            self.owner = owner_ref
        return self.owner

    cdef int reallocate(self, Index nbytes, bint force=False) except -1:
        if nbytes == self.byte_count and not force:
            return 0
        if self.is_external:
            raise RuntimeError(f"cannot resize {self.byte_count} bytes of borrowed or mapped memory to {nbytes}")
        if nbytes < 0 or (self.tensor_count and nbytes < self.byte_count):
            raise RuntimeError(f"cannot shrink a storage that tensors use from {self.byte_count} bytes to {nbytes}")
        cdef Storage replacement
        if self.block is not None and self.backend is _backend.cpu_backend:
            replacement = wrap_block(get_current_cuda_backend().allocate_pinned_block(nbytes), nbytes, self.backend)
            replacement.block.prepare_access()
        else:
            replacement = allocate_heap_storage(nbytes, self.backend)
        if self.byte_count:  # the writes of a running kernel must be part of the copy
            _backend.cpu_backend.wait_for_kernels()
        _old_owner_ref = self.retain_memory()
        if self.backend.device_type != DEVICE_META:
            if self.block is not None:
                self.block.prepare_access()
            copy_bytes(self.backend, replacement.data, self.data, min(nbytes, self.byte_count))
        if self.byte_count:
            _backend.cpu_backend.wait_for_kernels()
        if self.is_external:  # another thread moved it to shared memory during the wait, so this raises
            return self.reallocate(nbytes, force)
        if nbytes < self.byte_count and self.tensor_count:  # another thread grew it during the wait
            return 0
        defer_free(self.retain_memory())
        self.data, self.byte_count = replacement.data, nbytes
        self.owner, self.block = replacement.owner, replacement.block
        replacement.data = NULL
        return 0

    @property
    def device(self) -> Device:
        """Return the device that holds the memory."""
        return self.backend.device

    @property
    def is_cuda(self) -> bool:
        """Return whether the memory is on a GPU."""
        return self.backend.device_type == DEVICE_CUDA

    def is_pinned(self) -> bool:
        """Return whether the memory is page-locked host memory."""
        return self.block is not None and self.backend is _backend.cpu_backend

    def nbytes(self) -> int:
        """Return the size in bytes."""
        return self.byte_count

    def data_ptr(self) -> int:
        """Return the address of the first byte, or 0 on the meta device."""
        materialize(self, READ_WRITE)
        self.is_address_exposed = True
        if self.block is not None and self.backend.device_type != DEVICE_META:
            self.block.prepare_access()
        return <size_t>self.data

    def resize_(self, nbytes: Index) -> Storage:
        """Resize to `nbytes` bytes, preserving the contents. Exported buffers keep the old memory."""
        self.reallocate(nbytes)
        return self

    def _swap_memory(self, other: Storage) -> None:
        """Swap memory with the new storage `other`. `UntypedStorage.__init__` obtains its memory this way."""
        if self.tensor_count or other.tensor_count or self.is_external or other.is_external:
            raise RuntimeError("a storage that is in use cannot be initialized again")
        for storage in (self, other):
            materialize(storage, READ_WRITE)
            if is_inline(storage):
                (<Storage>storage).reallocate((<Storage>storage).byte_count, True)
        self.data, other.data = other.data, self.data
        self.byte_count, other.byte_count = other.byte_count, self.byte_count
        self.owner, self.block, other.owner, other.block = other.owner, other.block, self.owner, self.block
        self.backend, other.backend = other.backend, self.backend

    def resizable(self) -> bool:
        """Return whether the storage can be resized, which external and mapped memory cannot."""
        return not self.is_external


cdef inline char* get_inline_data(Storage storage) noexcept:
    return <char*>(<size_t>(storage.inline_buffer + 63) & ~<size_t>63)


cdef inline bint is_inline(Storage storage) noexcept:
    return storage.data == get_inline_data(storage)


cdef inline PyObject* incref(object reference) noexcept:
    Py_INCREF(reference)
    return <PyObject*>reference


cdef void decref_deferred(PyObject* reference) noexcept:
    """Undo `incref` with bounded recursion. Ownership chains can be long: each `from_numpy(t.numpy())` extends one."""
    global decref_depth
    if decref_depth >= MAX_DECREF_DEPTH:
        pending_decrefs.append(<object>reference)
    decref_depth += 1
    Py_XDECREF(reference)
    while decref_depth == 1 and pending_decrefs:
        pending_decrefs.pop()
    decref_depth -= 1


@cython.no_gc_clear
cdef class Tensor:
    """Represent an n-dimensional array of one dtype as an offset, sizes and strides into a storage.

    `Tensor(2, 3)` is uninitialized and `Tensor([1, 2])` holds those values, both in the default dtype.
    """

    def __dealloc__(self):
        if self.storage is not None:
            self.storage.tensor_count -= 1
        if self.sizes != self.inline_dims:
            PyMem_Free(self.sizes)

    @property
    def __dict__(self):
        return PyObject_GenericGetDict(self, NULL)

    @__dict__.setter
    def __dict__(self, attributes):
        PyObject_GenericSetDict(self, attributes, NULL)

    @property
    def shape(self) -> Size:
        """Return the size of each dimension."""
        return as_size(self.ndim, self.sizes)

    @property
    def device(self) -> Device:
        """Return the device that holds the elements."""
        return self.storage.backend.device

    @property
    def layout(self) -> Layout:
        """Return the layout: `strided` or `sparse_coo`."""
        return strided

    @property
    def itemsize(self) -> int:
        """Return the size of one element in bytes."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """Return `numel() * itemsize`, the size of the elements in bytes."""
        return <object>self.numel * self.dtype.itemsize

    @property
    def is_cpu(self) -> bool:
        """Return whether the tensor is on the CPU."""
        return self.storage.backend is _backend.cpu_backend

    @property
    def is_cuda(self) -> bool:
        """Return whether the tensor is on a GPU."""
        return self.storage.backend.device_type == DEVICE_CUDA

    @property
    def is_meta(self) -> bool:
        """Return whether the tensor is on the meta device, where it has a shape and a dtype but no values."""
        return self.storage.backend.device_type == DEVICE_META

    @property
    def is_sparse(self) -> bool:
        """Return whether the layout is `sparse_coo`."""
        return False

    @property
    def readonly(self) -> bool:
        """Return whether the memory is read-only, as that of a read-only array or file mapping is."""
        return self.storage.readonly

    @property
    def _base(self) -> Tensor | None:
        """Return the tensor that this one is a view of, or None."""
        return self.base

    @property
    def _version(self) -> int:
        """Return the version counter, which each in-place write increments."""
        return get_version_counter(self)[0]

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("len() of a 0-d tensor")
        return self.sizes[0]

    def __hash__(self) -> int:
        return <size_t><PyObject*>self >> 4

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.requires_grad:
            raise BufferError("cannot export a tensor that requires grad; use tensor.detach()")
        if is_sparse(self):
            raise BufferError("cannot export the sparse_coo layout as a buffer; use tensor.to_dense()")
        if self.storage.backend is not _backend.cpu_backend:
            raise BufferError(f"cannot export a tensor on {self.device} as a buffer; use tensor.cpu()")
        if not self.dtype.format:
            raise BufferError(f"the buffer protocol has no format for {self.dtype}; use tensor.view(ctensor.uint8)")
        if flags & PyBUF_WRITABLE and self.storage.readonly:
            raise BufferError("the tensor is read-only")
        if multiply_with_overflow(self.numel, self.dtype.itemsize, &view.len):
            raise BufferError(f"the bytes in a tensor of size {as_list(self.ndim, self.sizes)} overflow 64 bits")
        prepare_data_access(self)
        owner_ref = self.storage.retain_memory()
        view.buf, view.itemsize, view.readonly = get_data_address(self), self.dtype.itemsize, self.storage.readonly
        view.format = <char*>self.dtype.format if flags & PyBUF_FORMAT else NULL
        export_buffer(view, flags, self.ndim, self.sizes, self.strides, owner_ref)
        view.obj = self

    def __releasebuffer__(self, Py_buffer* view):
        release_buffer(view)


# Creating and destroying a tensor is most of the cost of a small operation, so some type slots are replaced.
# Destroyed tensors go to a free list for `allocate_tensor_object`. __new__ is `construct_tensor`, so Python callers
# never see a tensor without a storage. The instance dict is created on first use, unlike Cython's.

cdef newfunc base_tp_new = (<TypeSlots*>Tensor).tp_new
cdef destructor base_tp_dealloc = (<TypeSlots*>Tensor).tp_dealloc
cdef PyObject* tensor_free_list[FREE_LIST_CAPACITY]  # each has refcount 1, is untracked, and has no storage
cdef int free_tensor_count = 0


cdef inline PyObject** get_field_address(PyObject* tensor, Py_ssize_t offset) noexcept:
    return <PyObject**>(<char*>tensor + offset)


cdef Tensor create_tensor_object(object cls):
    cdef tuple no_arguments = ()
    cdef Tensor tensor = <Tensor>base_tp_new(<PyTypeObject*>cls, <PyObject*>no_arguments, NULL)
    Py_XDECREF(get_field_address(<PyObject*>tensor, DICT_OFFSET)[0])
    get_field_address(<PyObject*>tensor, DICT_OFFSET)[0] = NULL
    tensor.sizes = tensor.inline_dims
    return tensor


cdef inline Tensor allocate_tensor_object():
    global free_tensor_count
    if free_tensor_count == 0:
        return create_tensor_object(Tensor)
    free_tensor_count -= 1
    PyObject_GC_Track(tensor_free_list[free_tensor_count])
    return <Tensor>steal_reference(tensor_free_list[free_tensor_count])


cdef void release_to_free_list(PyObject* instance) noexcept:
    global free_tensor_count
    if (instance.ob_type != <PyTypeObject*>Tensor or (<Tensor>instance).storage is None
            or (<Tensor>instance).sizes != (<Tensor>instance).inline_dims
            or get_field_address(instance, DICT_OFFSET)[0]
            or get_field_address(instance, (<TypeSlots*>Tensor).tp_weaklistoffset)[0]
            or (<Tensor>instance).gradient is not None or (<Tensor>instance).hooks is not None):
        gradient = incref((<Tensor>instance).gradient)
        base_tp_dealloc(instance)
        decref_deferred(gradient)
        return
    PyObject_GC_UnTrack(instance)
    Py_SET_REFCNT(instance, 1)
    (<Tensor>instance).needs_grad = (<Tensor>instance).untracked_view = (<Tensor>instance).history_version = 0
    (<Tensor>instance).output_index = 0
    (<Tensor>instance).storage.tensor_count -= 1
    (<Tensor>instance).storage = None
    if (<Tensor>instance).base is not None:
        (<Tensor>instance).base = None
    if (<Tensor>instance).grad_node is not None or (<Tensor>instance).own_version is not None:
        (<Tensor>instance).grad_node = (<Tensor>instance).own_version = None
    if (<Tensor>instance).assigned_data is not None:
        (<Tensor>instance).assigned_data = None
    if free_tensor_count < FREE_LIST_CAPACITY and not SANITIZED:
        tensor_free_list[free_tensor_count] = instance
        free_tensor_count += 1
    else:
        Py_SET_REFCNT(instance, 0)
        base_tp_dealloc(instance)


cdef int clear_tensor(PyObject* instance) noexcept:
    """Break a reference cycle. A cycle of tensors alone includes a gradient; the other fields must stay valid."""
    (<Tensor>instance).gradient = None
    return 0


cdef object construct_tensor(PyTypeObject* cls, PyObject* args, PyObject* kwargs):
    cdef Tensor tensor = (<object>cls)._construct(*<tuple>args, **(<dict>kwargs if kwargs else {}))
    return tensor if type(tensor) is <object>cls else tensor.as_subclass(<object>cls)


(<TypeSlots*>Tensor).tp_new = construct_tensor
(<TypeSlots*>Tensor).tp_dealloc = release_to_free_list
(<TypeSlots*>Tensor).tp_clear = clear_tensor
(<TypeSlots*>Tensor).tp_vectorcall = NULL
(<TypeSlots*>Tensor).tp_dictoffset = DICT_OFFSET
PyType_Modified(<TypeSlots*>Tensor)


cdef destructor base_storage_tp_dealloc = (<TypeSlots*>Storage).tp_dealloc
cdef PyObject* storage_free_list[FREE_LIST_CAPACITY]  # each with one reference, and with data in its inline buffer
cdef int free_storage_count = 0


cdef void release_storage_to_free_list(PyObject* instance) noexcept:
    global free_storage_count
    if (instance.ob_type == <PyTypeObject*>Storage and is_inline(<Storage>instance)
            and not (<Storage>instance).is_external and (<Storage>instance).owner is None
            and (<Storage>instance).conjugates is None and free_storage_count < FREE_LIST_CAPACITY and not SANITIZED):
        Py_SET_REFCNT(instance, 1)
        storage_free_list[free_storage_count] = instance
        free_storage_count += 1
    else:
        unpoison((<Storage>instance).inline_buffer, sizeof((<Storage>instance).inline_buffer))
        base_storage_tp_dealloc(instance)


(<TypeSlots*>Storage).tp_dealloc = release_storage_to_free_list


cdef Storage allocate_heap_storage(Index nbytes, Backend backend):
    if backend is not _backend.cpu_backend:
        return wrap_block(backend.allocate_block(nbytes), nbytes, backend)
    cdef Storage storage = Storage.__new__(Storage)
    storage.data = backend.allocate(nbytes)
    storage.byte_count = nbytes
    return storage


cdef Storage new_storage(Index nbytes, Backend backend):
    global free_storage_count
    cdef Storage storage
    if get_modes(MODE_FUSION) and nbytes >= fuser.min_bytes[<int>backend.device_type]:
        storage = Storage.__new__(Storage)
        storage.byte_count, storage.backend, storage.fusion_state = nbytes, backend, UNALLOCATED
        return storage
    if <size_t>nbytes > INLINE_BUFFER_BYTES or backend is not _backend.cpu_backend:
        return allocate_heap_storage(nbytes, backend)
    if free_storage_count:
        free_storage_count -= 1
        storage = <Storage>steal_reference(storage_free_list[free_storage_count])
    else:
        storage = Storage.__new__(Storage)
    storage.data, storage.byte_count, storage.version, storage.readonly = get_inline_data(storage), nbytes, 0, False
    storage.is_address_exposed = False
    poison(storage.inline_buffer, storage.data - storage.inline_buffer)
    poison(storage.data + nbytes, storage.inline_buffer + sizeof(storage.inline_buffer) - storage.data - nbytes)
    return storage


cdef Storage wrap_block(Block block, Index nbytes, Backend backend):
    cdef Storage storage = Storage.__new__(Storage)
    storage.data, storage.byte_count, storage.backend = block.data, nbytes, backend
    storage.owner = storage.block = block
    return storage


cdef inline int set_tensor_fields(Tensor tensor, Storage storage, DType dtype, int ndim, const Index* sizes,
                                  const Index* strides, Index offset) except -1:
    cdef Index* dims = tensor.inline_dims
    cdef Index numel = 1
    cdef bint contiguous = True
    cdef int d
    if ndim > INLINE_DIMS:
        dims = <Index*>PyMem_Malloc(2 * ndim * sizeof(Index))
        if dims == NULL:
            raise MemoryError
    if tensor.sizes != tensor.inline_dims:
        PyMem_Free(tensor.sizes)
    for d in reversed(range(ndim)):
        dims[d], dims[ndim + d] = sizes[d], strides[d]
        contiguous &= strides[d] == numel or sizes[d] == 1
        numel *= sizes[d]
    tensor.ndim, tensor.sizes, tensor.strides, tensor.offset = ndim, dims, dims + ndim, offset
    tensor.numel, tensor.contiguous = numel, contiguous or numel == 0
    storage.tensor_count += 1
    if tensor.storage is not None:
        tensor.storage.tensor_count -= 1
    if tensor.dtype is not dtype:
        tensor.dtype = dtype
    tensor.storage = storage
    return 0


cdef Tensor new_tensor(Storage storage, DType dtype, const Geometry* geometry):
    """Create a tensor on `storage`. The caller guarantees that `geometry` is within its bounds."""
    cdef Tensor tensor = allocate_tensor_object()
    set_tensor_fields(tensor, storage, dtype, geometry.ndim, geometry.sizes, geometry.strides, geometry.offset)
    return tensor


cdef Tensor wrap_external_memory(char* data, DType dtype, Geometry* geometry, object owner, bint readonly):
    """Wrap memory that stays valid while `owner` lives. Its first element is at `data`; strides may be negative."""
    cdef Index low, high
    geometry.offset = 0
    find_extent(geometry, &low, &high)
    if high and <size_t>data % dtype.real.itemsize:
        raise ValueError(f"cannot share memory that is not aligned for {dtype}; ctensor.tensor() would copy it")
    cdef size_t nbytes = compute_nbytes(<size_t>high - low, dtype), start = <size_t>data + low * dtype.itemsize
    if start > <size_t>data or start + nbytes < start:
        raise ValueError(f"the strides {as_list(geometry.ndim, geometry.strides)} lead out of the address space")
    geometry.offset = -low
    cdef Storage storage = Storage.__new__(Storage)
    storage.data, storage.byte_count = <char*>start, nbytes
    storage.owner, storage.is_external, storage.readonly = owner, True, readonly
    return new_tensor(storage, dtype, geometry)


cdef inline Index compute_nbytes(Index count, DType dtype) except -1:
    cdef Index nbytes
    if multiply_with_overflow(count, dtype.itemsize, &nbytes) or nbytes < 0:
        raise RuntimeError(f"the bytes in {count} elements of {dtype} overflow 64 bits")
    return nbytes


cdef Tensor allocate_tensor(DType dtype, Geometry* geometry, Backend backend):
    """Allocate an uninitialized tensor. `geometry` must have dense strides."""
    cdef Index nbytes = compute_nbytes(count_elements(geometry.ndim, geometry.sizes), dtype)
    geometry.offset = 0
    return new_tensor(new_storage(nbytes, backend), dtype, geometry)


cdef Tensor allocate_pinned(DType dtype, Geometry* geometry, Backend gpu):
    """Like `allocate_tensor`, but in page-locked host memory, which a GPU can copy asynchronously."""
    cdef Index nbytes = compute_nbytes(count_elements(geometry.ndim, geometry.sizes), dtype)
    geometry.offset = 0
    return new_tensor(wrap_block(gpu.allocate_pinned_block(nbytes), nbytes, _backend.cpu_backend), dtype, geometry)


cdef Tensor allocate_contiguous(Tensor like, DType dtype, int ndim, const Index* sizes):
    """Allocate an uninitialized, contiguous tensor of `sizes` on the device of `like`."""
    cdef Geometry geometry
    cdef int d
    geometry.ndim = ndim
    for d in range(ndim):
        geometry.sizes[d] = sizes[d]
    set_contiguous_strides(&geometry)
    return allocate_tensor(dtype, &geometry, like.storage.backend)


cdef Tensor allocate_like(Tensor like, DType dtype):
    """Allocate an uninitialized, contiguous tensor with the sizes and device of `like`."""
    cdef Index strides[MAX_DIMS]
    cdef Index step = 1
    cdef int d
    for d in reversed(range(like.ndim)):
        strides[d], step = step, step * max(like.sizes[d], 1)
    cdef Storage storage = new_storage(compute_nbytes(like.numel, dtype), like.storage.backend)
    cdef Tensor tensor = allocate_tensor_object()
    set_tensor_fields(tensor, storage, dtype, like.ndim, like.sizes, strides, 0)
    return tensor


cdef Tensor make_alias(Tensor tensor, type cls=None):
    """Return a new tensor that shares the elements of `tensor` and has no autograd history."""
    cdef Tensor alias = allocate_tensor_object() if cls is None else create_tensor_object(cls)
    set_tensor_fields(alias, tensor.storage, tensor.dtype, tensor.ndim, tensor.sizes, tensor.strides, tensor.offset)
    share_version(alias, tensor)
    return alias


cdef int set_memory(Tensor tensor, Storage storage, DType dtype, const Geometry* geometry) except -1:
    """Replace the storage, dtype and geometry of `tensor`. `geometry` must be within the bounds of `storage`."""
    if storage is not tensor.storage:
        defer_free(tensor.storage)
    return set_tensor_fields(tensor, storage, dtype, geometry.ndim, geometry.sizes, geometry.strides, geometry.offset)


cdef int check_bounds(Storage storage, DType dtype, const Geometry* geometry) except -1:
    cdef Index low, high, available = storage.byte_count // dtype.itemsize
    find_extent(geometry, &low, &high)
    if low < 0 or (high > low and high > available):
        raise RuntimeError(
            f"the size {as_list(geometry.ndim, geometry.sizes)} with strides "
            f"{as_list(geometry.ndim, geometry.strides)} and offset {geometry.offset} "
            f"is out of bounds for a storage of {available} elements"
        )
    return 0


cdef int resize_tensor(Tensor tensor, Storage storage, const Geometry* geometry) except -1:
    """Like `set_memory`, but grow `storage` if `geometry` exceeds its bounds."""
    cdef Index low, high
    find_extent(geometry, &low, &high)
    if 0 <= low < high and compute_nbytes(high, tensor.dtype) > storage.byte_count:
        storage.reallocate(compute_nbytes(high, tensor.dtype))
    _backend.cpu_backend.wait_for_kernels()
    check_bounds(storage, tensor.dtype, geometry)
    return set_memory(tensor, storage, tensor.dtype, geometry)


Tensor.__module__ = Storage.__module__ = "ctensor"
Tensor.__name__ = "Tensor"
Storage.__name__ = Storage.__qualname__ = "UntypedStorage"
