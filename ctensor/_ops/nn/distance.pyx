"""Launch the distances between all pairs of rows, and record their gradient."""

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_contiguous, make_alias
from ctensor._dtype cimport FLOAT32, FLOAT64
from ctensor._kernels.distance cimport CdistParams, PdistParams
from ctensor._ops.nn.allocation cimport allocate_matrix
from ctensor._ops.nn.operands cimport make_flat_operand
from ctensor._runtime.autograd_graph cimport Derivative
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport Index

from ctensor._ops.nn.higher_order import forbid_derivative

cdef Kernel FORWARD = get_kernel("distance.pdist"), BACKWARD = get_kernel("distance.pdist_backward")
cdef Kernel CDIST = get_kernel("distance.cdist")


cdef Tensor launch_pdist(Kernel kernel, Tensor out, Tensor points, Tensor distances, Tensor grad, PdistParams* params):
    cdef OperandInfo operands[4]
    if params.point_count < 2 or params.feature_count == 0 or kernel is BACKWARD and params.p == 0:
        return out.zero_()
    set_operand(&operands[0], out, WRITE)
    set_operand(&operands[1], points, READ)
    set_operand(&operands[2], distances, READ)
    set_operand(&operands[3], grad, READ)
    launch(kernel, out.storage.backend, operands, 4, params)
    return out


def pdist_backward(grad: Tensor, points: Tensor, points_shape: tuple, result: Tensor, double p) -> Tensor:
    cdef PdistParams params = PdistParams(points_shape[0], points_shape[1], p)
    cdef Tensor out = allocate_matrix(grad, grad.dtype, params.point_count, params.feature_count)
    launch_pdist(BACKWARD, out, make_flat_operand(points, grad.dtype, out.numel),
                 make_flat_operand(result, grad.dtype, grad.numel), make_contiguous_no_grad(grad, grad.dtype), &params)
    return forbid_derivative(out, grad, points)


cdef Derivative DERIVATIVE = Derivative("pdist", "points p", points=pdist_backward)


def compute_pdist(points: Tensor, double p) -> Tensor:
    """Return the condensed `p`-norm distances between the rows of the matrix `points`, in float32 or float64."""
    if points.dtype.id != FLOAT32 and points.dtype.id != FLOAT64:
        raise NotImplementedError(f"input must have a floating-point dtype of 16 bits or more, but got {points.dtype}")
    cdef Tensor source = make_alias(make_contiguous_no_grad(points, points.dtype))
    cdef PdistParams params = PdistParams(source.sizes[0], source.sizes[1], p)
    point_count = <object>params.point_count  # the product may overflow a C integer
    cdef Tensor distances = source.new_empty(point_count * (point_count - 1) // 2)
    return DERIVATIVE.record(launch_pdist(FORWARD, distances, source, None, None, &params), points, p)


def compute_cdist_on_cpu(points: Tensor, others: Tensor, double p) -> Tensor:
    """Return the distances between the rows of two non-empty batches of float32 or float64 matrices, with no gradient.

    `p` is 1 or infinite, since the kernel does not rescale the powers of other norms to avoid overflow.
    """
    cdef OperandInfo operands[3]
    points = make_alias(make_contiguous_no_grad(points, points.dtype))
    cdef Index[3] sizes = [points.sizes[0], points.sizes[1], others.sizes[1]]
    cdef CdistParams params = CdistParams(PdistParams(sizes[1], points.sizes[2], p), sizes[0], sizes[2])
    others = make_flat_operand(others, points.dtype, sizes[0] * sizes[2] * points.sizes[2])
    cdef Tensor result = allocate_contiguous(points, points.dtype, 3, sizes)
    set_operand(&operands[0], result, WRITE)
    set_operand(&operands[1], points, READ)
    set_operand(&operands[2], others, READ)
    launch(CDIST, points.storage.backend, operands, 3, &params)
    return result
