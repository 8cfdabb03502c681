"""Copies and fills that do not record autograd history."""

from ctensor cimport _backend
from ctensor._backend cimport READ, WRITE, Kernel, TensorIterator, get_kernel
from ctensor._core cimport allocate_like, allocate_pinned, allocate_tensor, get_geometry, prepare_data_access
from ctensor._dtype cimport store_scalar
from ctensor._runtime.launch cimport launch_iterator, transfer_to_device
from ctensor._runtime.memory_overlap cimport is_full_overlap, may_have_internal_overlap, may_overlap
from ctensor._runtime.tensor_iterator cimport (
    ScalarBuffer, add_contiguous_operand, add_scalar_operand, add_tensor_operand, init_contiguous_iterator,
    init_iterator, is_cpu_tensor, is_meta_tensor, reorder_and_coalesce_dims,
)
from ctensor._shape cimport (
    Geometry, as_list, have_same_sizes, have_same_strides, is_dense, set_memory_format_strides, set_strides_like,
)

from ctensor._layout import preserve_format

cdef Kernel COPY = get_kernel("copy.copy")
cdef object preserve = preserve_format


cdef Tensor clone_if_overlapping(Tensor target, Tensor source):
    """Return `source`, or a copy if an element-wise write to `target` could overwrite it before it is read."""
    if (is_full_overlap(target, source) and (target.contiguous or not may_have_internal_overlap(target))
            or not may_overlap(target, source)):
        return source
    return clone_no_grad(source, source.dtype)


cdef int check_broadcastable(int ndim, const Index* sizes, Tensor source) except -1:
    """Check that `source` broadcasts to `sizes`, ignoring leading dimensions of size 1."""
    cdef int d, aligned_dim
    for d in range(source.ndim):
        aligned_dim = ndim - source.ndim + d
        if source.sizes[d] != 1 and (aligned_dim < 0 or source.sizes[d] != sizes[aligned_dim]):
            raise RuntimeError(
                f"values of shape {as_list(source.ndim, source.sizes)} do not broadcast "
                f"to the target's shape {as_list(ndim, sizes)}"
            )
    return 0


cdef int copy_between_devices(Tensor target, Tensor source, bint blocking) except -1:
    """Copy between devices with one transfer of dense bytes, in the narrower of the two dtypes."""
    cdef Geometry geometry
    cdef DType dtype = target.dtype if target.dtype.itemsize < source.dtype.itemsize else source.dtype
    get_geometry(source, &geometry)
    if source.dtype is not dtype or not (source.contiguous or is_dense(&geometry)):
        source = clone_no_grad(source, dtype)
        get_geometry(source, &geometry)
    cdef Tensor staging = target
    if not (target.dtype is dtype and target.ndim == source.ndim
            and have_same_sizes(target.ndim, target.sizes, source.sizes)
            and have_same_strides(target.ndim, target.sizes, target.strides, source.strides)):
        staging = allocate_tensor(dtype, &geometry, target.storage.backend)
    transfer_to_device(staging, source, blocking)
    return 0 if staging is target else copy_elements(target, staging)


cdef int copy_elements(Tensor target, Tensor source, bint blocking=True) except -1:
    """Copy `source`, which must broadcast to `target` and not partially overlap it."""
    cdef TensorIterator iterator
    if target.storage.backend is not source.storage.backend and not (is_cpu_tensor(source) and source.numel == 1):
        return copy_between_devices(target, source, blocking) if target.numel and not is_meta_tensor(target) else 0
    if target.contiguous and source.contiguous and source.numel == target.numel:
        init_contiguous_iterator(&iterator, target.numel)
        add_contiguous_operand(&iterator, target, WRITE)
        add_contiguous_operand(&iterator, source, READ)
    else:
        init_iterator(&iterator, target.ndim, target.sizes)
        add_tensor_operand(&iterator, target, WRITE)
        add_tensor_operand(&iterator, source, READ)
        reorder_and_coalesce_dims(&iterator, 0)
    return launch_iterator(COPY, target.storage.backend, &iterator, &iterator) if target.numel else 0


cdef int fill_elements(Tensor target, const Scalar* scalar) except -1:
    cdef TensorIterator iterator
    cdef ScalarBuffer buffer
    if target.contiguous:
        init_contiguous_iterator(&iterator, target.numel)
        add_contiguous_operand(&iterator, target, WRITE)
    else:
        init_iterator(&iterator, target.ndim, target.sizes)
        add_tensor_operand(&iterator, target, WRITE)
        reorder_and_coalesce_dims(&iterator, 0)
    add_scalar_operand(&iterator, scalar, target.dtype.id, &buffer)
    return launch_iterator(COPY, target.storage.backend, &iterator, &iterator) if target.numel else 0


cdef Tensor allocate_as(Tensor like, DType dtype, object memory_format, Backend backend=None,
                        Backend pinning_backend=None):
    """Allocate an uninitialized tensor with the shape of `like`, and by default its dimension order and device."""
    cdef Geometry geometry
    cdef const Index* strides = like.strides
    if like.contiguous and memory_format is None and like.ndim < 4 and backend is None and pinning_backend is None:
        return allocate_like(like, dtype)
    get_geometry(like, &geometry)
    if memory_format is None or memory_format is preserve:
        set_strides_like(&geometry, &strides, 1)
    else:
        set_memory_format_strides(&geometry, memory_format)
    if pinning_backend is not None:
        return allocate_pinned(dtype, &geometry, pinning_backend)
    return allocate_tensor(dtype, &geometry, like.storage.backend if backend is None else backend)


cdef Tensor clone_no_grad(Tensor tensor, DType dtype, object memory_format=None):
    cdef Tensor result = allocate_as(tensor, dtype, memory_format)
    copy_elements(result, tensor)
    return result


cdef Tensor copy_to_device_no_grad(Tensor tensor, Backend backend, DType dtype, object memory_format=None,
                                   bint blocking=True):
    """Return a copy on `backend`. A non-blocking copy from a GPU to the CPU is in pinned memory."""
    cdef bint pin_memory = not blocking and backend is _backend.cpu_backend and tensor.is_cuda
    cdef Tensor result = allocate_as(tensor, dtype, memory_format, backend,
                                     tensor.storage.backend if pin_memory else None)
    copy_elements(result, tensor, blocking)
    return result


cdef Tensor ensure_on_device_no_grad(Tensor tensor, Backend backend):
    """Return `tensor` if it is on `backend`, and otherwise a copy there."""
    return tensor if tensor.storage.backend is backend else copy_to_device_no_grad(tensor, backend, tensor.dtype)


cdef Tensor make_contiguous_no_grad(Tensor tensor, DType dtype):
    """Return `tensor` if it is contiguous and has `dtype`, and otherwise such a copy."""
    if tensor.contiguous and tensor.dtype is dtype:
        return tensor
    cdef Tensor result = allocate_like(tensor, dtype)
    copy_elements(result, tensor)
    return result


cdef Tensor make_scalar_tensor(const Scalar* scalar, DType dtype):
    cdef Geometry geometry
    geometry.ndim = 0
    cdef Tensor result = allocate_tensor(dtype, &geometry, _backend.cpu_backend)
    store_scalar(scalar, dtype.id, prepare_data_access(result))
    return result
