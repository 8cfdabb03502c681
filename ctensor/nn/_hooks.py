"""Register and call the forward and backward hooks of a module."""

import functools
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.matmul.primitives import is_linear_node
from ctensor.autograd.backward_hook import BackwardHook
from ctensor.autograd.engine import get_node_hooks
from ctensor.autograd.hooks import RemovableHandle, add_hook, check_grad_count

Hook = Callable[..., Any]


@dataclass
class LegacyHook:
    """A forward hook in a module that ctensor 0.1 pickled."""

    function: Hook
    with_kwargs: bool


class _WrappedHook:
    """Call `hook`, with `module` as its first argument unless that is None. It refers to `module` weakly."""

    __module__ = "ctensor.nn.modules.module"

    def __init__(self, hook: Hook, module: Any = None) -> None:
        functools.update_wrapper(self, hook, updated=())
        self.__setstate__({"hook": hook, "with_module": module is not None, "module": module})

    def _get_module(self) -> Any:
        if (module := self.module()) is None:
            raise RuntimeError(f"the module of the hook {self.hook!r} must exist, but it has been freed")
        return module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.hook(self._get_module(), *args, **kwargs) if self.with_module else self.hook(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        module = self._get_module() if self.with_module else None
        return {"hook": self.hook, "with_module": self.with_module, "module": module}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.hook, self.with_module = state["hook"], state["with_module"]
        if self.with_module:
            self.module = weakref.ref(state["module"])


def check_backward_hook_kind(is_full: bool, existing_is_full: bool | None) -> None:
    if existing_is_full is not None and existing_is_full != is_full:
        raise RuntimeError("cannot use both regular backward hooks and full backward hooks; register only one kind")


class HookMethods:
    """The methods of `Module` that register its forward and backward hooks."""

    _forward_pre_hooks: OrderedDict[int, Any]
    _forward_pre_hooks_with_kwargs: OrderedDict[int, bool]
    _forward_hooks: OrderedDict[int, Any]
    _forward_hooks_with_kwargs: OrderedDict[int, bool]
    _forward_hooks_always_called: OrderedDict[int, bool]
    _backward_pre_hooks: OrderedDict[int, Hook]
    _backward_hooks: OrderedDict[int, Hook]
    _is_full_backward_hook: bool | None  # the kind of `_backward_hooks`; None until one is registered

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Register `hook(module, args)` to run before `forward`. A result other than None replaces the arguments.

        `prepend` runs it before the existing hooks. With `with_kwargs`, it also takes `kwargs`, and returns both.
        """
        return add_hook(self._forward_pre_hooks, hook, prepend, (self._forward_pre_hooks_with_kwargs, with_kwargs))

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Register `hook(module, args, output)` to run after `forward`. A result other than None is the new output.

        `prepend` runs it before the existing hooks. With `with_kwargs`, it takes `kwargs` after `args`. With
        `always_call`, it also runs when the call raises.
        """
        options = (self._forward_hooks_with_kwargs, with_kwargs), (self._forward_hooks_always_called, always_call)
        return add_hook(self._forward_hooks, hook, prepend, *options)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Register `hook(module, grad_output)` to run on the tuple of the outputs' gradients, which it may replace."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Register `hook(module, grad_input, grad_output)` to run once the inputs' gradients are computed.

        `grad_input` has a gradient or None for each positional argument, and a result other than None replaces it.
        The module's inputs and outputs must then not be modified in place.
        """
        check_backward_hook_kind(True, self._is_full_backward_hook)
        self._is_full_backward_hook = True
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """Register `hook(module, grad_input, grad_output)` on the last operator that `forward` calls.

        `grad_input` belongs to that operator's inputs, not the module's. Prefer `register_full_backward_hook`.
        """
        check_backward_hook_kind(False, self._is_full_backward_hook)
        self._is_full_backward_hook = False
        return add_hook(self._backward_hooks, hook)


def _list_hooks(
    hooks: Mapping[int, Any], with_kwargs: Container[int] = (), always_called: Container[int] = ()
) -> list[tuple[Hook, bool, bool]]:
    """Return each function in `hooks`, whether it takes the keyword arguments, and whether it is always called."""
    return [
        (hook.function, hook.with_kwargs, False)
        if type(hook) is LegacyHook
        else (hook, hook_id in with_kwargs, hook_id in always_called)
        for hook_id, hook in hooks.items()
    ]


def _list_forward_hooks(module: Any, global_hook_dicts: tuple[Any, ...]) -> list[tuple[Hook, bool, bool]]:
    hooks = _list_hooks(*global_hook_dicts) if global_hook_dicts[0] else []
    if module_hooks := module._forward_hooks:
        hooks += _list_hooks(module_hooks, module._forward_hooks_with_kwargs, module._forward_hooks_always_called)
    return hooks


def _call_forward_hook(hook: Hook, with_kwargs: bool, module: Any, args: Any, kwargs: Any, output: Any) -> Any:
    result = hook(module, args, kwargs, output) if with_kwargs else hook(module, args, output)
    return output if result is None else result


def _call_forward_pre_hook(hook: Hook, with_kwargs: bool, module: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    if (result := hook(module, args, kwargs) if with_kwargs else hook(module, args)) is None:
        return args, kwargs
    if not with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError(f"a forward pre-hook must return None or a tuple (args, kwargs), but got {result!r}")
    return result


def call_with_hooks(
    module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], global_pre_hooks: Mapping[int, Hook],
    global_hook_dicts: tuple[Any, ...], has_backward_hooks: bool,
) -> Any:  # fmt: skip
    """Call `module.forward` between the forward pre-hooks and the forward hooks, and attach the backward hooks.

    `global_hook_dicts` has the arguments of `_list_hooks` for the global forward hooks.
    """
    forward = module.forward
    output = backward_hook = node_hooks = pending_hooks = None
    try:
        pre_hooks = _list_hooks(global_pre_hooks) if global_pre_hooks else []
        if module_hooks := module._forward_pre_hooks:
            pre_hooks += _list_hooks(module_hooks, module._forward_pre_hooks_with_kwargs)
        for hook, with_kwargs, _ in pre_hooks:
            args, kwargs = _call_forward_pre_hook(hook, with_kwargs, module, args, kwargs)
        if has_backward_hooks:
            full_hooks, node_hooks = module._get_backward_hooks()
            if (backward_pre_hooks := module._get_backward_pre_hooks()) or full_hooks:
                backward_hook = BackwardHook(module, full_hooks, backward_pre_hooks)
                args = backward_hook.setup_input_hook(args)
        output = forward(*args, **kwargs)
        pending_hooks = iter(_list_forward_hooks(module, global_hook_dicts))
        for hook, with_kwargs, _ in pending_hooks:
            output = _call_forward_hook(hook, with_kwargs, module, args, kwargs, output)
    except Exception:
        for hook, with_kwargs, is_always_called in pending_hooks or _list_forward_hooks(module, global_hook_dicts):
            try:
                if is_always_called:
                    output = _call_forward_hook(hook, with_kwargs, module, args, kwargs, output)
            except Exception as error:  # the original exception must propagate
                warnings.warn(f"a forward hook with always_call=True also raised {error!r}", stacklevel=3)
        raise
    if backward_hook is not None:
        if not isinstance(output, Tensor | tuple):
            message = f"backward hooks run only if the output is a tensor or a tuple, but got {type(output).__name__}"
            warnings.warn(message, stacklevel=3)
        output = backward_hook.setup_output_hook(output)
    if node_hooks:
        _attach_node_hooks(module, node_hooks, args, output)
    return output


def _transpose_grad(grad: Tensor | None) -> Tensor | None:
    return None if grad is None else grad.t()


def _call_as_addmm_hook(hook: Hook, has_bias: bool, grad_inputs: tuple[Any, ...], grad_outputs: Any) -> Any:
    """Call `hook` with the gradients of `linear` in the order of PyTorch's `addmm(bias, input, weight.T)`."""
    grad_input, grad_weight, grad_bias = grad_inputs
    addmm_grads = (*[grad_bias] * has_bias, grad_input, _transpose_grad(grad_weight))
    if (result := hook(addmm_grads, grad_outputs)) is None:
        return None
    check_grad_count(result, len(addmm_grads))
    return result[-2], _transpose_grad(result[-1]), result[0] if has_bias else None


def _attach_node_hooks(module: Any, hooks: list[Hook], args: tuple[Any, ...], output: Any) -> None:
    """Register `hooks` on the node that produced the first tensor in `output`."""
    while not isinstance(output, Tensor):
        output = next(x for x in output.values() if isinstance(x, Tensor)) if isinstance(output, dict) else output[0]
    if (node := output.grad_fn) is None:
        return
    for hook in hooks:
        node_hook: Hook = _WrappedHook(hook, module)
        if is_linear_node(node):
            node_hook = functools.partial(_call_as_addmm_hook, node_hook, getattr(module, "bias", True) is not None)
        add_hook(get_node_hooks(node), node_hook)
    if [source for source, _ in node.next_functions] != [getattr(arg, "grad_fn", None) for arg in args]:
        message = "a non-full backward hook sees only the last operator of forward; use register_full_backward_hook"
        warnings.warn(message, FutureWarning, stacklevel=4)
