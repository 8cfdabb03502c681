"""The sum of the gradients that a backward pass has so far computed for one tensor."""

cimport cython
from cpython.object cimport PyObject

from ctensor cimport _core
from ctensor._core cimport allocate_tensor, get_geometry, is_sparse
from ctensor._dtype cimport get_dtype
from ctensor._runtime.autograd_graph cimport Node, OutputMetadata
from ctensor._runtime.differentiable_copy cimport clone_to_dtype, copy_to_device, ensure_dtype, fill_tensor
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op, run_pointwise
from ctensor._runtime.temporaries cimport is_exclusive
from ctensor._shape cimport as_tuple, have_same_sizes, set_contiguous_strides
from ctensor._thread_state cimport MODE_FUSION, get_modes

from ctensor._layout import contiguous_format

cdef enum:
    MAX_REDUCED_PRECISION_TERMS = 4  # a sum of no more rounds too few times to justify a float32 copy

cdef PointwiseOp ADD = get_pointwise_op("_add")


cdef bint ends_fusion(Tensor grad) noexcept:
    """Return whether a write to `grad` would run at once, where a new result would be deferred."""
    return (get_modes(MODE_FUSION) and grad.storage.data != NULL
            and grad.storage.byte_count >= _core.fuser.min_bytes[<int>grad.storage.backend.device_type])


cdef InputBuffer create_input_buffer(object target, int output_index):
    """Create the buffer of a leaf or of a node's output. That of the first output has those of the others."""
    cdef InputBuffer buffer = InputBuffer.__new__(InputBuffer)
    cdef int i
    buffer.target, buffer.output_index = target, output_index
    if type(target) is not Node:
        buffer.dtype, buffer.backend = (<Tensor>target).dtype, (<Tensor>target).storage.backend
        return buffer
    cdef OutputMetadata* output = &(<Node>target).outputs[output_index]
    if output.backend != NULL:
        buffer.dtype, buffer.backend = get_dtype(output.dtype_id), <Backend>output.backend
    if output_index == 0 and (<Node>target).output_count > 1:
        buffer.other_outputs = [create_input_buffer(target, i) for i in range(1, (<Node>target).output_count)]
    return buffer


@cython.final
@cython.freelist(64)
cdef class InputBuffer:
    """The accumulated gradient of a node's output or of a leaf."""

    cdef list get_output_buffers(self):
        return [self] if self.other_outputs is None else [self, *self.other_outputs]

    cdef Tensor take_grad(self):
        cdef Tensor grad = self.grad
        self.grad = None
        return grad

    cdef int clone_if_stored_in(self, Storage storage) except -1:
        cdef InputBuffer buffer
        for buffer in self.get_output_buffers():
            if buffer.grad is not None and buffer.grad.storage is storage:
                buffer.grad = buffer.grad.clone()
        return 0

    cdef void get_sizes(self, Geometry* geometry) noexcept:
        cdef OutputMetadata* output
        cdef int d
        if type(self.target) is Node:
            output = &(<Node>self.target).outputs[self.output_index]
            geometry.ndim = output.ndim
            for d in range(output.ndim):
                geometry.sizes[d] = output.sizes[d]
        else:
            get_geometry(<Tensor>self.target, geometry)

    cdef Tensor reduce_grad_to_input(self, Tensor grad):
        """Undo the broadcasting, type promotion and device transfer that the operator applied to the operand."""
        cdef Geometry input_geometry
        self.get_sizes(&input_geometry)
        if grad.ndim != input_geometry.ndim or not have_same_sizes(grad.ndim, grad.sizes, input_geometry.sizes):
            shape = as_tuple(input_geometry.ndim, input_geometry.sizes)
            if input_geometry.ndim > grad.ndim:  # an assignment dropped leading dimensions of size 1
                grad = grad[(None,) * (input_geometry.ndim - grad.ndim)]
            grad = grad.sum_to_size(shape)
        if grad.dtype.is_complex and not self.dtype.is_complex:
            grad = grad.real
        if grad.storage.backend is self.backend:
            return ensure_dtype(grad, self.dtype)
        return copy_to_device(grad, self.backend, self.dtype)

    cdef int count_term(self) except -1:
        """Continue a long float16 or bfloat16 sum in float32, until `round_to_dtype`."""
        self.term_count += 1
        if (
            self.term_count == MAX_REDUCED_PRECISION_TERMS + 1 and self.dtype.compute_id != self.dtype.id
            and not is_sparse(self.grad)
        ):
            self.grad = clone_to_dtype(self.grad, get_dtype(self.dtype.compute_id))
        return 0

    cdef int round_to_dtype(self) except -1:
        if self.term_count > MAX_REDUCED_PRECISION_TERMS:
            self.grad = ensure_dtype(self.grad, self.dtype)
        return 0

    cdef int accumulate(self, Tensor grad, bint create_graph) except -1:
        """Add `grad` to the sum. If the caller has the only reference to `grad`, it may be overwritten."""
        self.count_term()
        if self.grad is None:
            self.grad = grad
        elif is_sparse(grad) or is_sparse(self.grad):
            self.grad = self.grad + ensure_dtype(grad, self.grad.dtype)
        elif create_graph or type(self.target) is Node and (ends_fusion(self.grad) or ends_fusion(grad)):
            self.grad = run_pointwise(ADD, None, self.grad, grad)
        elif is_exclusive(<PyObject*>self.grad):
            run_pointwise(ADD, self.grad, self.grad, grad)
        elif grad.dtype is self.grad.dtype and is_exclusive(<PyObject*>grad):
            self.grad = run_pointwise(ADD, grad, self.grad, grad)
        else:
            self.grad = run_pointwise(ADD, None, self.grad, grad)
        return 0

    cdef int call_hooks(self, Hooks hooks) except -1:
        for hook in list(hooks.grad_hooks.values()):
            if (grad := hook(self.grad)) is None:
                continue
            if not isinstance(grad, Tensor):
                raise TypeError(f"a hook must return a tensor or None, but got {type(grad).__name__}")
            if (grad.shape, grad.dtype, grad.device) != (self.grad.shape, self.dtype, self.grad.device):
                raise RuntimeError(
                    f"a hook must return a gradient of {describe_tensor(self.grad)}, but got {describe_tensor(grad)}"
                )
            self.grad = grad
        return 0

    cdef Tensor get_grad_accumulator(self):
        """Return the accumulated gradient, unshared and contiguous, for a formula to add to."""
        cdef Geometry geometry
        self.count_term()
        if self.grad is None:
            self.get_sizes(&geometry)
            set_contiguous_strides(&geometry)
            self.grad = allocate_tensor(self.dtype, &geometry, self.backend)
            fill_tensor(self.grad, 0)
        elif not (self.grad.contiguous and is_exclusive(<PyObject*>self.grad)):
            self.grad = clone_to_dtype(self.grad, self.grad.dtype, contiguous_format)
        return self.grad


cdef str describe_tensor(Tensor tensor):
    return f"{tensor.dtype} with shape {list(tensor.shape)} on {tensor.device}"
