"""The arithmetic that the two forms of weight normalization and of spectral normalization share."""

from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn.normalization import normalize_groups
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._runtime.autograd_graph import Derivative
from ctensor.nn import functional as F
from ctensor.nn.modules.conv import _ConvTransposeNd
from ctensor.nn.modules.module import Module
from ctensor.nn.parameter import is_lazy


def get_weight(module: Module, name: str) -> Tensor:
    """Return the initialized tensor `name` of `module`."""
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{module._get_name()} has no parameter or buffer with name {name!r}")
    if is_lazy(weight):
        raise ValueError(f"{name} must be initialized, but got an uninitialized parameter; call the module first")
    return weight


def find_hook_id(hooks: dict[int, Any], cls: type[Any], name: str) -> int | None:
    """Return the id of the hook of class `cls` for the tensor `name`, or None."""
    return next((hook_id for hook_id, hook in hooks.items() if isinstance(hook, cls) and hook.name == name), None)


def compute_slice_norms(weight: Tensor, dim: int) -> Tensor:
    """Return the norm of each slice of `weight` along `dim`, in a shape that broadcasts. -1 selects the total norm."""
    if dim == -1:
        return ctensor.linalg.vector_norm(weight)
    other_dims = list(range(weight.ndim))
    if not -weight.ndim <= dim < weight.ndim:
        raise IndexError(f"dim must be in [{-weight.ndim}, {weight.ndim}), but got {dim}")
    del other_dims[dim]
    return ctensor.linalg.vector_norm(weight, dim=other_dims, keepdim=True) if other_dims else weight.abs()


def _scale_to_norms_backward(grad: Tensor, direction: Tensor, norms: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    grad, direction = upcast_reduced_float(grad), upcast_reduced_float(direction)
    direction_norms = compute_slice_norms(direction, dim)
    grad_norms = (grad * direction.conj()).real.sum_to_size(direction_norms.shape) / direction_norms
    scales = norms / direction_norms
    return (grad * scales).addcmul_(direction, scales * grad_norms / direction_norms, value=-1), grad_norms


_SCALE_TO_NORMS_DERIVATIVE = Derivative(
    "weight_norm_interface", "direction norms dim", backward=_scale_to_norms_backward, inputs="direction norms"
)


def scale_to_norms(direction: Tensor, norms: Tensor, dim: int) -> Tensor:
    """Return `direction` with each slice along `dim` scaled to the norm in `norms`."""
    is_dense = direction.is_floating_point() and direction.is_contiguous() and direction.numel() > 0
    if (
        dim == 0
        and is_dense
        and norms.dtype is direction.dtype
        and norms.shape == (len(direction), *[1] * (direction.ndim - 1))
    ):
        slices = direction.view(1, len(direction), -1)
        scales = upcast_reduced_float(norms.reshape(-1)) * slices.size(2) ** -0.5
        return normalize_groups(slices, len(direction), scales, None, 0, False).view(direction.shape)
    values = upcast_reduced_float(direction.detach())
    result = values * (upcast_reduced_float(norms.detach()) / compute_slice_norms(values, dim))
    return _SCALE_TO_NORMS_DERIVATIVE.record(result.to(direction.dtype), direction, norms, dim)


def rename_weight_norm_keys(name: str, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
    """Convert the entries that a module with the hook-based `weight_norm` saved."""
    old_keys = f"{prefix}{name}_g", f"{prefix}{name}_v"
    if all(key in state_dict for key in old_keys):
        for index, key in enumerate(old_keys):
            state_dict[f"{prefix}parametrizations.{name}.original{index}"] = state_dict.pop(key)


def get_output_dim(module: Module) -> int:
    """Return the dimension of the weight of `module` that indexes the output features."""
    return 1 if isinstance(module, _ConvTransposeNd) else 0


def check_iteration_count(n_power_iterations: int) -> None:
    if n_power_iterations <= 0:
        raise ValueError(f"n_power_iterations must be positive, but got {n_power_iterations}")


def reshape_to_matrix(weight: Tensor, dim: int) -> Tensor:
    """Return `weight` as a matrix with one row for each index of `dim`."""
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def draw_unit_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    """Return random initial estimates of the left and the right singular vector of `matrix`."""
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


@ctensor.no_grad()
def run_power_iterations(matrix: Tensor, left: Tensor, right: Tensor, iteration_count: int, eps: float) -> None:
    """Refine the estimates of the first singular vectors of `matrix` in place, starting with `left`."""
    for _ in range(iteration_count):
        left.copy_(F.normalize(matrix.mv(right), dim=0, eps=eps))
        right.copy_(F.normalize(matrix.mH.mv(left), dim=0, eps=eps))


def estimate_spectral_norm(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # The backward pass needs these vectors even if another forward pass updates them first.
    return left.clone().vdot(matrix.mv(right.clone()))
