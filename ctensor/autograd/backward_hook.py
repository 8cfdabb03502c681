"""The graph nodes that call a module's full backward hooks."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.autograd_graph import is_grad_enabled
from ctensor.autograd.function import Function

_Grads = tuple[Tensor | None, ...]


class BackwardHookFunction(Function):
    """Return `values` unchanged, and pass their gradients through `transform_grads`."""

    @staticmethod
    def forward(ctx: Any, transform_grads: Callable[[_Grads], _Grads], materialize_grads: bool, *values: Any) -> Any:
        ctx.transform_grads = transform_grads
        ctx.set_materialize_grads(materialize_grads)
        ctx.mark_non_differentiable(*(x for x in values if isinstance(x, Tensor) and not x.requires_grad))
        return values

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        pairs = zip(ctx.transform_grads(grads), ctx.needs_input_grad[2:], strict=True)
        return None, None, *(grad if is_required else None for grad, is_required in pairs)


def _should_record(values: tuple[Any, ...]) -> bool:
    return is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in values)


def _select_grads(result: Any, grads: _Grads, parameter_name: str) -> _Grads:
    """Return a hook's `result`, or `grads` if that is None."""
    if result is not None and len(result) != len(grads):
        raise RuntimeError(
            f"a backward hook must return {len(grads)} gradients, but got an invalid number of {parameter_name}: "
            f"{len(result)}"
        )
    return grads if result is None else tuple(result)


class BackwardHook:
    """Attach the full backward hooks `user_hooks` and the backward pre-hooks `user_pre_hooks` to one call of `module`.

    The positional arguments must pass through `setup_input_hook`, and then the output through `setup_output_hook`.
    """

    def __init__(
        self, module: Any, user_hooks: Sequence[Callable[..., Any]], user_pre_hooks: Sequence[Callable[..., Any]]
    ) -> None:
        self.module, self.user_hooks, self.user_pre_hooks = module, user_hooks, user_pre_hooks
        self.grad_outputs: _Grads | None = None  # from when the output node has run until the input node has
        self.n_inputs, self._has_input_node = 0, False

    def setup_input_hook(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return aliases of `args` whose gradients pass through the full backward hooks."""
        self.n_inputs, self._has_input_node = len(args), _should_record(args)
        return BackwardHookFunction.apply(self._call_hooks, True, *args) if self._has_input_node else args

    def setup_output_hook(self, args: Any) -> Any:
        """Return aliases of the tensor or tuple `args` whose gradients pass through the backward pre-hooks."""
        outputs = args if isinstance(args, tuple) else (args,)
        if not _should_record(outputs):
            return args
        aliases = BackwardHookFunction.apply(self._call_pre_hooks, False, *outputs)
        if outputs is not args:
            return aliases[0]
        return aliases if type(args) is tuple else type(args)(*aliases)

    def _call_pre_hooks(self, grad_outputs: _Grads) -> _Grads:
        for hook in self.user_pre_hooks:
            grad_outputs = _select_grads(hook(self.module, grad_outputs), grad_outputs, "grad_output")
        self.grad_outputs = grad_outputs
        if not self._has_input_node:
            if self.user_hooks:
                message = "Full backward hook is firing with the gradients of the outputs, since no input requires grad"
                warnings.warn(message, stacklevel=2)
            if any(grad is not None for grad in self._call_hooks((None,) * self.n_inputs)):
                raise RuntimeError("a backward hook must return only None if no input requires grad, but got a tensor")
        return grad_outputs

    def _call_hooks(self, grad_inputs: _Grads) -> _Grads:
        grad_outputs, self.grad_outputs = self.grad_outputs, None
        if grad_outputs is not None:  # a second derivative can reach the inputs without passing through the outputs
            for hook in self.user_hooks:
                grad_inputs = _select_grads(hook(self.module, grad_inputs, grad_outputs), grad_inputs, "grad_input")
        return grad_inputs
