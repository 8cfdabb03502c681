"""`cuda.make_graphed_callables`, which wraps the graphs of a forward and a backward pass in an autograd function."""

from collections.abc import Callable
from typing import Any

import ctensor
from ctensor import cuda
from ctensor._core import Tensor
from ctensor.autograd import Function, grad
from ctensor.autograd.function import once_differentiable
from ctensor.cuda.graphs import PoolHandle
from ctensor.nn.modules.module import Module
from ctensor.utils._pytree import tree_flatten, tree_leaves, tree_unflatten


class _Replay(Function):
    @staticmethod
    def forward(ctx: Any, graphed: "_GraphedCallable", *inputs: Tensor) -> tuple[Tensor, ...]:
        _copy_to_static(graphed.static_args, inputs)
        graphed.forward_graph.replay()
        graphed.replay_count += 1
        ctx.graphed, ctx.replay_count = graphed, graphed.replay_count
        outputs = tuple(output.detach() for output in graphed.static_outputs)
        pairs = zip(outputs, graphed.static_output_grads, strict=True)
        ctx.mark_non_differentiable(*(output for output, static_grad in pairs if static_grad is None))
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        graphed = ctx.graphed
        if ctx.replay_count != graphed.replay_count:
            raise RuntimeError(
                "a graphed callable keeps the activations of only its last call, until one backward pass; "
                "run each call's backward pass before the next call"
            )
        graphed.replay_count += 1
        _copy_to_static(graphed.static_output_grads, output_grads)
        graphed.backward_graph.replay()
        return None, *graphed.static_input_grads


def _copy_to_static(static_tensors: list[Any], tensors: tuple[Tensor, ...]) -> None:
    for static, tensor in zip(static_tensors, tensors, strict=False):
        if static is not None and not static.is_set_to(tensor):
            static.copy_(tensor)


class _GraphedCallable:
    """The two graphs of one callable, and the tensors at whose addresses they read and write."""

    def __init__(self, function: Callable[..., Any], sample_args: tuple[Any, ...], allow_unused: bool) -> None:
        self.function, self.sample_args, self.allow_unused = function, sample_args, allow_unused
        self.parameters, self.replay_count = [], 0
        if isinstance(function, Module):
            if function._forward_hooks or function._forward_pre_hooks or function._backward_hooks:
                raise AssertionError("Modules must not have hooks registered until after make_graphed_callables()")
            if any(buffer.requires_grad for buffer in function.buffers()):
                raise AssertionError("the buffers of a graphed module must have requires_grad=False")
            self.parameters = list(function.parameters())
        args = tree_leaves(sample_args)
        if other_types := [type(arg).__name__ for arg in args if not isinstance(arg, Tensor)]:
            raise AssertionError(f"sample_args must contain only Tensors, but got {other_types[0]}")
        self.inputs, self.static_args = args + self.parameters, [arg.detach() for arg in args]
        self.forward_graph, self.backward_graph = cuda.CUDAGraph(), cuda.CUDAGraph()

    def _compute_input_grads(self, outputs: list[Tensor], output_grads: list[Any]) -> list[Tensor | None]:
        grads = iter(
            grad(
                [output for output in outputs if output.requires_grad],
                [tensor for tensor in self.inputs if tensor.requires_grad],
                [output_grad for output_grad in output_grads if output_grad is not None],
                allow_unused=self.allow_unused,
            )
        )
        return [next(grads) if tensor.requires_grad else None for tensor in self.inputs]

    def warm_up(self) -> None:
        outputs = tree_leaves(self.function(*self.sample_args))
        if any(output.requires_grad for output in outputs):
            self._compute_input_grads(outputs, _make_output_grads(outputs))

    def capture_forward(self, pool: PoolHandle) -> None:
        with cuda.graph(self.forward_graph, pool):
            self.static_outputs, self.output_spec = tree_flatten(self.function(*self.sample_args))

    def capture_backward(self, pool: PoolHandle) -> None:
        self.static_output_grads = _make_output_grads(self.static_outputs)
        if any(output.requires_grad for output in self.static_outputs):
            with cuda.graph(self.backward_graph, pool):
                self.static_input_grads = self._compute_input_grads(self.static_outputs, self.static_output_grads)
        self.static_outputs = [output.detach() for output in self.static_outputs]

    def __call__(self, *args: Any) -> Any:
        leaves = tree_leaves(args)
        if (shapes := _list_shapes(leaves)) != (expected_shapes := _list_shapes(self.static_args)):
            raise RuntimeError(
                f"the arguments must have the shapes of sample_args, {expected_shapes}, but got {shapes}"
            )
        return tree_unflatten(_Replay.apply(self, *leaves, *self.parameters), self.output_spec)


def _list_shapes(values: list[Any]) -> list[Any]:
    return [list(value.shape) if isinstance(value, Tensor) else type(value).__name__ for value in values]


def _make_output_grads(outputs: list[Tensor]) -> list[Tensor | None]:
    return [ctensor.zeros_like(output) if output.requires_grad else None for output in outputs]


def _replace_forward(module: Module, graphed: _GraphedCallable) -> Module:
    captured_mode, eager_forward = module.training, module.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        return (graphed if module.training == captured_mode else eager_forward)(*args, **kwargs)

    module.forward = forward
    return module


def make_graphed_callables(
    callables: Any,
    sample_args: tuple[Any, ...],
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: PoolHandle | None = None,
) -> Any:
    """Return a version of a function or module, or a tuple of them, whose forward and backward passes replay graphs.

    `sample_args` holds each one's tensors, with the shapes and `requires_grad` of later calls, which overwrite them.
    The callables share one memory pool, so they must run in the given order. A module is changed in place, and runs
    eagerly when its `training` differs from now. `allow_unused_input` permits inputs that get no gradient.
    """
    is_single = not isinstance(callables, tuple)
    if is_single:
        callables, sample_args = (callables,), (sample_args,)
    if len(callables) != len(sample_args):
        raise ValueError(f"sample_args must have {len(callables)} tuples, one per callable, but got {len(sample_args)}")
    pairs = zip(callables, sample_args, strict=True)
    graphed = [_GraphedCallable(function, args, allow_unused_input) for function, args in pairs]
    pool = cuda.graph_pool_handle() if pool is None else pool
    for item in graphed:
        for _ in range(num_warmup_iters):
            item.warm_up()
    for item in graphed:
        item.capture_forward(pool)
    for item in reversed(graphed):
        item.capture_backward(pool)
    results = tuple(
        _replace_forward(item.function, item) if isinstance(item.function, Module) else item for item in graphed
    )
    return results[0] if is_single else results
