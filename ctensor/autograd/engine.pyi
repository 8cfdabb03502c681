# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.autograd_graph import Node
from ctensor._typing import (
    Tensors,
)

GraphTask: Any

def backward(
    tensors: Tensor | Tensors,
    grad_tensors: Any = ...,
    retain_graph: Any = ...,
    create_graph: builtins.bool = ...,
    *,
    inputs: Tensor | Tensors | None = ...,
) -> None:
    """Accumulate the gradients of `tensors` into the `grad` of the leaves that they depend on.

    `grad_tensors` has the incoming gradient of each tensor; it is optional for a real tensor with one element.
    `retain_graph` keeps the saved tensors for another pass, and defaults to `create_graph`, which records the pass for
    higher-order derivatives. If `inputs` is given, only those tensors accumulate a gradient."""

def get_node_hooks(node: Node) -> dict:
    """Return the dict of hooks that are called as `hook(grad_inputs, grad_outputs)` after `node` has run.

    A result other than None replaces `grad_inputs`."""

def grad(
    outputs: Tensor | Tensors,
    inputs: Tensor | Tensors,
    grad_outputs: Any = ...,
    retain_graph: Any = ...,
    create_graph: builtins.bool = ...,
    only_inputs: builtins.bool = ...,
    allow_unused: Any = ...,
    *,
    materialize_grads: builtins.bool = ...,
) -> tuple[Any, ...]:
    """Return the gradients of `outputs` with respect to each of `inputs`, without changing the leaves' `grad`.

    `grad_outputs` has the incoming gradient of each output; it is optional for a real output with one element.
    `retain_graph` keeps the saved tensors for another pass, and defaults to `create_graph`, which records the pass for
    higher-order derivatives. An input that the outputs do not depend on raises an error, or gets None with
    `allow_unused`, or zeros with `materialize_grads`. `only_inputs` must be True.

    Example:
        >>> x = ctensor.tensor([1.0, 2.0], requires_grad=True)
        >>> ctensor.autograd.grad((x**3).sum(), x)[0].tolist()
        [3.0, 12.0]"""

def is_accumulating_all_leaves() -> builtins.bool:
    """Return whether the innermost pass that this thread is running is a `backward` without `inputs`."""

def queue_callback(callback: Any) -> None:
    """Call `callback()` when the outermost pass that this thread is running has succeeded."""

def set_anomaly_detector(detector: Any) -> None:
    """Run each node through `detector.run_node` and each gradient through `detector.check_grad`, unless it is None."""
