"""Add a complete gradient to a tensor's `grad`."""

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_get_thread_ident, PyThread_release_lock, PyThread_type_lock,
)

from ctensor._backend cimport READ
from ctensor._core cimport get_geometry, is_sparse, make_alias, materialize
from ctensor._runtime.copy cimport allocate_as, copy_elements
from ctensor._runtime.differentiable_copy cimport clone_to_dtype
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op, run_pointwise
from ctensor._runtime.temporaries cimport is_exclusive
from ctensor._shape cimport Geometry, Index, have_same_sizes, have_same_strides, set_strides_like

import os

cdef PointwiseOp ADD = get_pointwise_op("_add")


@cython.final
cdef class ReentrantLock:
    """Like threading.RLock, whose Python calls would add a fifth to the cost of each small leaf."""

    cdef PyThread_type_lock handle
    cdef long owner
    cdef int depth

    def __cinit__(self):
        self.handle = PyThread_allocate_lock()
        if self.handle == NULL:
            raise MemoryError

    def __dealloc__(self):
        if self.handle != NULL:
            PyThread_free_lock(self.handle)

    cdef inline void acquire(self) noexcept:
        cdef long thread_id = PyThread_get_thread_ident()
        if not (self.depth and self.owner == thread_id) and not PyThread_acquire_lock(self.handle, NOWAIT_LOCK):
            with nogil:
                PyThread_acquire_lock(self.handle, WAIT_LOCK)
        self.owner = thread_id
        self.depth += 1

    cdef inline void release(self) noexcept:
        self.depth -= 1
        if self.depth == 0:
            PyThread_release_lock(self.handle)


cdef ReentrantLock leaf_lock = ReentrantLock()  # passes in several threads may end at the same leaf


def _reset_leaf_lock() -> None:
    global leaf_lock
    leaf_lock = ReentrantLock()


os.register_at_fork(after_in_child=_reset_leaf_lock)


cdef bint has_same_dim_order(Tensor dense, Tensor like) noexcept:
    """Return whether `dense` has the strides that `allocate_as(like)` would choose."""
    cdef Geometry geometry
    cdef const Index* strides = like.strides
    if have_same_strides(dense.ndim, dense.sizes, dense.strides, strides):
        return True
    get_geometry(like, &geometry)
    set_strides_like(&geometry, &strides, 1)
    return have_same_strides(dense.ndim, dense.sizes, dense.strides, geometry.strides)


cdef Tensor steal_or_clone_grad(InputBuffer buffer, Tensor tensor, bint create_graph):
    """Return the gradient in unshared memory, with the dimension order of `tensor`."""
    cdef bint can_steal = is_exclusive(<PyObject*>buffer.grad)
    cdef Tensor grad = buffer.grad
    if grad.ndim != tensor.ndim or not have_same_sizes(grad.ndim, grad.sizes, tensor.sizes):
        raise RuntimeError(
            f"a tensor must keep its shape {list(grad.shape)} during backward, but got {list(tensor.shape)}"
        )
    if is_sparse(grad) or is_sparse(tensor):
        return grad.clone()
    if create_graph:
        return clone_to_dtype(grad, grad.dtype)
    if can_steal and has_same_dim_order(grad, tensor):
        return make_alias(grad)
    cdef Tensor copy = allocate_as(tensor, grad.dtype, None)
    copy_elements(copy, grad)
    return copy


cdef int add_to_grad(InputBuffer buffer, Tensor tensor, bint create_graph) except -1:
    cdef ReentrantLock lock = leaf_lock  # a fork replaces the global
    lock.acquire()
    try:
        if tensor.gradient is None:
            tensor.gradient = steal_or_clone_grad(buffer, tensor, create_graph)
        elif is_sparse(tensor.gradient) or is_sparse(buffer.grad):
            in_place = not create_graph and (is_sparse(buffer.grad) or not is_sparse(tensor.gradient))
            tensor.gradient = tensor.gradient.add_(buffer.grad) if in_place else tensor.gradient + buffer.grad
        else:
            out = None if create_graph else tensor.gradient
            tensor.gradient = run_pointwise(ADD, out, tensor.gradient, buffer.grad)
        materialize(tensor.gradient.storage, READ)  # a deferred gradient would hold the saved tensors
    finally:
        lock.release()
    return 0
