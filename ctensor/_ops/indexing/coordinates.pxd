"""Convert flat indices to coordinates."""

from libc.string cimport memcpy

from ctensor cimport _backend
from ctensor._backend cimport READ, WRITE, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_like, allocate_tensor, make_alias, prepare_data_access
from ctensor._kernels.indexing cimport UnravelParams
from ctensor._ops.shape.views cimport reshape_tensor
from ctensor._runtime.copy cimport ensure_on_device_no_grad, make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.pointwise cimport get_pointwise_op, run_pointwise
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._shape cimport MAX_DIMS, Geometry, Index, set_contiguous_strides


cdef inline Tensor unravel_on_cpu(Tensor flat_indices, int ndim, const Index* sizes, int axis):
    cdef Geometry geometry
    cdef Index private_sizes[MAX_DIMS]  # the kernel may run without the GIL
    cdef OperandInfo operands[2]
    memcpy(private_sizes, sizes, ndim * sizeof(Index))
    flat_indices = make_contiguous_no_grad(flat_indices, flat_indices.dtype)
    geometry.ndim, geometry.sizes[axis], geometry.sizes[1 - axis] = 2, ndim, flat_indices.numel
    set_contiguous_strides(&geometry)
    cdef Tensor result = allocate_tensor(flat_indices.dtype, &geometry, _backend.cpu_backend)
    cdef UnravelParams params = UnravelParams(
        flat_indices.numel, geometry.strides[1 - axis], geometry.strides[axis], ndim, &private_sizes[0]
    )
    set_operand(&operands[0], result, WRITE)
    set_operand(&operands[1], flat_indices, READ)
    if result.numel:
        launch(get_kernel("indexing.unravel"), _backend.cpu_backend, operands, 2, &params)
    return result


cdef inline Tensor unravel_flat_indices(Tensor flat_indices, int ndim, const Index* sizes, int axis):
    """Convert `flat_indices` to a matrix of coordinates, in which `axis` enumerates the dimensions."""
    cdef Geometry geometry
    cdef Index step = 1
    cdef int d
    if ndim > 1 and is_cpu_tensor(flat_indices):
        return unravel_on_cpu(flat_indices, ndim, sizes, axis)
    geometry.ndim, geometry.sizes[axis], geometry.sizes[1 - axis] = 2, ndim, 1
    set_contiguous_strides(&geometry)
    cdef Tensor strides = allocate_tensor(flat_indices.dtype, &geometry, _backend.cpu_backend)
    cdef Tensor dim_sizes = allocate_like(strides, strides.dtype)
    for d in reversed(range(ndim)):
        (<Index*>prepare_data_access(strides))[d], (<Index*>prepare_data_access(dim_sizes))[d] = step, max(sizes[d], 1)
        step *= max(sizes[d], 1)
    geometry.sizes[axis], geometry.sizes[1 - axis] = 1, flat_indices.numel
    reshaped_indices = reshape_tensor(flat_indices, &geometry, True)
    if ndim == 1:
        return make_alias(reshaped_indices)
    strides = ensure_on_device_no_grad(strides, flat_indices.storage.backend)
    dim_sizes = ensure_on_device_no_grad(dim_sizes, flat_indices.storage.backend)
    if step >> 53:
        return reshaped_indices // strides % dim_sizes
    return run_pointwise(get_pointwise_op("_unravel_coordinate"), None, reshaped_indices, strides, dim_sizes)
