"""PyTorch's private assertion functions, which libraries use so that a compiler sees their checks."""

from collections.abc import Callable
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.validation import is_violated

Message = Callable[[], Any] | None


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_async(condition: Tensor, message: str = "the tensor must be nonzero") -> None:
    _check_tensor_all(condition != 0, lambda: message)


def _check_with(error_type: type[Exception], cond: bool, message: Message = None) -> None:
    if not cond:
        raise error_type("the condition must be True, but got False" if message is None else str(message()))


def _check(cond: bool, message: Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: Message = None) -> None:
    _check_with(error_type, not is_violated(cond), message)


def _check_tensor_all(cond: Tensor, message: Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)
