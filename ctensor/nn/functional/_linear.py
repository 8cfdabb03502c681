"""Linear and bilinear maps, and grouped products."""

import itertools
from collections.abc import Iterator

import ctensor
from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.matmul import primitives
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._runtime.autograd_graph import Derivative
from ctensor.nn.functional._common import functional_op, register_functional

__all__ = ["bilinear", "grouped_mm", "linear"]

# A bilinear map runs on blocks of samples, whose temporaries have this size, or more if the GEMM needs the rows.
_BLOCK_NUMEL, _MIN_BLOCK_ROWS = 1 << 20, 128

linear = functional_op(out=True, autocast="lower_precision")(primitives.linear)


def _split_rows(numel_per_row: int, *matrices: Tensor) -> Iterator[tuple[Tensor, ...]]:
    row_count = max(_BLOCK_NUMEL // max(numel_per_row, 1), _MIN_BLOCK_ROWS)
    return zip(*(matrix.split(row_count) for matrix in matrices), strict=True)


def _compute_outer_products(left: Tensor, right: Tensor) -> Tensor:
    return (left.unsqueeze(2) * right.unsqueeze(1)).flatten(1)


def _contract_operands(left: Tensor, right: Tensor, weight: Tensor) -> Tensor:
    """Return `einsum("ni,nj,oij->no", left, right, weight)`, through the smaller of two intermediate products."""
    out_size, left_size, right_size = weight.shape
    blocks = _split_rows(left_size * min(out_size, right_size), left.detach(), right.detach())
    if right_size < out_size:
        matrix = weight.detach().flatten(1).T
        results = [_compute_outer_products(a, b) @ matrix for a, b in blocks]
    else:
        matrix = weight.detach().flatten(0, 1).T
        results = [(b @ matrix).view(len(a), out_size, left_size).mul_(a.unsqueeze(1)).sum(2) for a, b in blocks]
    return _BILINEAR_DERIVATIVE.record(ctensor.cat(results), left, right, weight)


def _bilinear_weight_backward(grad: Tensor, left: Tensor, right: Tensor) -> Tensor:
    shape = out_size, left_size, right_size = grad.size(1), left.size(1), right.size(1)
    total = None
    for g, a, b in _split_rows(left_size * min(out_size, right_size), grad, left, right):
        first, second = (
            (g, _compute_outer_products(a, b)) if right_size < out_size else (_compute_outer_products(g, a), b)
        )
        total = first.T @ second if total is None else total.addmm_(first.T, second)
    assert total is not None  # an empty batch is one block
    return total.view(shape)


_BILINEAR_DERIVATIVE = Derivative(
    "trilinear",
    "left right weight",
    holomorphic=True,
    left=lambda grad, right, weight: _contract_operands(grad, right, weight.transpose(0, 1)),
    right=lambda grad, left, weight: _contract_operands(grad, left, weight.permute(2, 0, 1)),
    weight=_bilinear_weight_backward,
)


@functional_op(autocast={"cuda": "promote"})
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input1 @ weight[o] @ input2 + bias[o]` for each output feature `o`, along the last dimensions."""
    if min(input1.ndim, input2.ndim) == 0 or input1.shape[:-1] != input2.shape[:-1]:
        raise RuntimeError(
            "input1 and input2 must have a last dimension and otherwise the same shape, but got "
            f"{list(input1.shape)} and {list(input2.shape)}"
        )
    batch_shape, sizes = input1.shape[:-1], (input1.size(-1), input2.size(-1))
    if weight.shape[1:] != sizes:
        raise RuntimeError(f"weight must have shape [*, {sizes[0]}, {sizes[1]}], but got {list(weight.shape)}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"bias must have shape [{len(weight)}], but got {list(bias.shape)}")
    for name, tensor in (("input2", input2), ("weight", weight), ("bias", bias)):
        if tensor is not None and tensor.dtype is not input1.dtype:
            raise RuntimeError(f"{name} must have the dtype of input1, {input1.dtype}, but got {tensor.dtype}")
    left, right = (upcast_reduced_float(x).reshape(batch_shape.numel(), x.size(-1)) for x in (input1, input2))
    result = _contract_operands(left, right, upcast_reduced_float(weight))
    return (result if bias is None else result.add_(bias)).view(*batch_shape, len(weight)).to(input1.dtype)


@register_functional
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: DType | None = None,
) -> Tensor:
    """Multiply the matrices of each group, as a mixture of experts does. A 3-D operand has one matrix per group.

    `offs` holds the end of each group along the rows of a 2-D `mat_a`, the columns of a 2-D `mat_b`, or their common
    dimension if both are 2-D. It is read on the host. Rows or columns of the result beyond its last value are zero.
    """
    shapes = f"{list(mat_a.shape)} and {list(mat_b.shape)}"
    if not {mat_a.ndim, mat_b.ndim} <= {2, 3} or mat_a.size(-1) != mat_b.size(-2):
        raise RuntimeError(f"mat_a and mat_b must be 2-D or 3-D with a common inner size, but got shapes {shapes}")
    if bias is not None:
        raise RuntimeError(f"bias must be None, but got a tensor of shape {list(bias.shape)}")
    if out_dtype not in (None, mat_a.dtype):
        raise RuntimeError(f"out_dtype must be None or the dtype of mat_a, {mat_a.dtype}, but got {out_dtype}")
    if (offs is None) != (mat_a.ndim == mat_b.ndim == 3):
        raise RuntimeError(f"offs must be given if and only if an operand is 2-D, but got shapes {shapes}")
    if offs is None:
        return mat_a.bmm(mat_b)
    group_count = len(mat_b) if mat_b.ndim == 3 else len(mat_a) if mat_a.ndim == 3 else offs.numel()
    if offs.shape != (group_count,) or offs.dtype.kind not in "iu" or group_count == 0:
        raise RuntimeError(
            f"offs must have one integer for each group, but got {offs.dtype} {list(offs.shape)} for shapes {shapes}"
        )
    length = len(mat_a) if mat_b.ndim == 3 else mat_b.size(1 if mat_a.ndim == 3 else 0)
    ends = [length] * group_count if offs.is_meta else offs.tolist()
    sizes = [end - start for start, end in itertools.pairwise([0, *ends, length])]
    if min(sizes) < 0:
        raise RuntimeError(f"offs must be non-decreasing values in [0, {length}], but got {ends}")
    left = mat_a.unbind() if mat_a.ndim == 3 else mat_a.split(sizes, 0 if mat_b.ndim == 3 else 1)
    right = mat_b.unbind() if mat_b.ndim == 3 else mat_b.split(sizes, 1 if mat_a.ndim == 3 else 0)
    products = [left[group].mm(right[group]) for group in range(group_count)]
    if mat_a.ndim == mat_b.ndim:
        return ctensor.stack(products)
    if mat_a.ndim == 2:
        return ctensor.cat([*products, mat_a.new_zeros(sizes[-1], mat_b.size(2))])
    return ctensor.cat([*products, mat_a.new_zeros(mat_a.size(1), sizes[-1])], 1)
