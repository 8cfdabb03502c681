"""Check the dtype of an argument, and its values on the devices that have values."""

from collections.abc import Callable

from ctensor._core import Tensor


def check_floating_point(tensor: Tensor, name: str = "input") -> None:
    if not tensor.dtype.is_floating_point:
        raise NotImplementedError(f"{name} must have a floating-point dtype, but got {tensor.dtype}")


def is_captured(tensor: Tensor) -> bool:
    """Return whether the work on `tensor` is being captured into a CUDA graph, so that its values cannot be read."""
    if not tensor.is_cuda:
        return False
    from ctensor.cuda.devices import get_context

    return get_context(tensor.device).is_capturing()


def is_violated(condition: Tensor) -> bool:
    """Return whether an element of the bool tensor `condition` is false. A meta tensor violates nothing."""
    return not (condition.is_meta or condition.all())


def check_condition(
    condition: Tensor, operator_name: str, requirement: str, get_actual: Callable[[], object] | None = None
) -> None:
    """Raise RuntimeError with the constant text `requirement` unless all of the bool tensor `condition` is true.

    On a GPU the error is deferred, so the caller must be memory-safe for invalid values.
    """
    if condition.is_cuda:
        condition._defer_check(operator_name, requirement)
    elif is_violated(condition):
        raise RuntimeError(requirement if get_actual is None else f"{requirement}, but got {get_actual()}")
