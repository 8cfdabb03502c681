"""Operations with user-defined gradients."""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.creation.factories import zeros
from ctensor._runtime.autograd_graph import Derivative, Node, swap_grad_mode
from ctensor.autograd.function_node import (
    begin_profiler_range,
    create_inplace_output,
    create_node,
    create_output,
    get_storage_id,
    increment_version,
    save_tensor,
    unpack_tensor,
)


def _get_metadata(value: Any) -> tuple[Any, ...] | None:
    return (value.shape, value.dtype, value.device) if isinstance(value, Tensor) else None


def _create_zeros(shape: tuple[int, ...], dtype: Any, device: Any) -> Tensor:
    return zeros(shape, dtype=dtype, device=device)


def _collect_ids(values: tuple[Any, ...]) -> set[int]:
    return set(map(id, values))


class FunctionCtx:
    """Carry state from `forward` to `backward`. Store values other than tensors as plain attributes."""

    def __init__(self, call: "_FunctionCall") -> None:
        self.needs_input_grad = call.needs_input_grad
        self.__call = call  # name-mangled, so that it cannot collide with a user's attribute

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Save `tensors` for `saved_tensors`, which detects in-place changes. The backward pass frees them."""
        for i, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward(): argument {i} must be a tensor or None, but got {type(tensor).__name__}"
                )
        self.__call.to_save = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` modified in place. It must also return them."""
        self.__call.dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the outputs that do not require grad."""
        self.__call.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Set whether `backward` receives zeros (the default) or None as the gradient of an unused output."""
        self.__call.materialize_grads = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """Return the tensors that were passed to `save_for_backward`."""
        return self.__call.unpack_saved_tensors()


def _run_backward(grads: tuple[Any, ...], call: "_FunctionCall", ctx: FunctionCtx) -> tuple[Any, ...]:
    try:
        call.is_in_backward = True
        return call.backward(ctx, grads)
    finally:
        call.is_in_backward, call.unpacked = False, None


@functools.lru_cache(maxsize=1024)
def _get_derivative(node_name: str) -> Derivative:
    return Derivative(node_name, "call ctx args", backward=_run_backward, inputs="*args", outputs="*")


class _FunctionCall:
    """The state of one `apply`. The node owns the context, which owns this, so this must not own either."""

    node_ref: "weakref.ref[Node]"
    saved: tuple[Any, ...] = ()
    is_in_backward = False
    unpacked: tuple[Any, ...] | None = None  # during `backward`, so that an unpack hook runs once for each tensor

    def __init__(self, function: type["Function"], args: tuple[Any, ...]) -> None:
        self.function, self.name, self.materialize_grads = function, function.__name__, True
        self.needs_input_grad = tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args)
        self.to_save: tuple[Tensor | None, ...] = ()
        self.dirty: tuple[Tensor, ...] = ()
        self.non_differentiable: tuple[Tensor, ...] = ()

    def unpack_saved_tensors(self) -> tuple[Any, ...]:
        tensors = self.unpacked
        if tensors is None:
            tensors = tuple([saved and unpack_tensor(saved, self.name, self.node_ref()) for saved in self.saved])
            self.unpacked = tensors if self.is_in_backward else None
        return tensors

    def finish_unrecorded(self, outputs: tuple[Any, ...]) -> list[Any]:
        """Return the outputs of a call that needs no gradient, without any history that `forward` gave them."""
        for tensor in self.dirty:
            increment_version(tensor)
        dirty_ids = _collect_ids(self.dirty)
        return [
            output.detach()
            if isinstance(output, Tensor) and output.requires_grad and id(output) not in dirty_ids
            else output
            for output in outputs
        ]

    def record_outputs(self, ctx: FunctionCtx, args: tuple[Any, ...], outputs: tuple[Any, ...]) -> list[Any]:
        operands = [arg for arg, needs_grad in zip(args, self.needs_input_grad, strict=True) if needs_grad]
        arg_ids = _collect_ids(args)
        dirty_ids = _collect_ids(self.dirty)
        non_differentiable_ids = _collect_ids(self.non_differentiable)
        if dirty_ids and not dirty_ids <= arg_ids & _collect_ids(outputs):
            raise RuntimeError(f"{self.name} must pass to mark_dirty only tensors that are both inputs and outputs")
        node = create_node(_get_derivative(f"{self.name}Backward"), (self, ctx, args), len(outputs))
        if node is None:  # the operands that require grad are batched tensors, which have no history of their own
            raise NotImplementedError(f"vmap cannot differentiate {self.name}, which is an autograd.Function")
        storage_owners = {get_storage_id(operand): operand for operand in operands}
        results, output_indices = list(outputs), {}
        for output_index, output in enumerate(outputs):
            if not isinstance(output, Tensor):
                continue
            if id(output) in non_differentiable_ids:
                if id(output) in dirty_ids:
                    increment_version(output)
                is_constant_input = id(output) in dirty_ids and not output.requires_grad
                results[output_index] = output if is_constant_input else output.detach()
            elif id(output) in dirty_ids:
                results[output_index] = create_inplace_output(node, output_index, output)
                output_indices[id(output)] = output_index
            elif id(output) in arg_ids:
                results[output_index] = create_output(
                    node, output_index, output.detach(), storage_owners.get(get_storage_id(output))
                )
            else:
                results[output_index] = create_output(
                    node, output_index, output, storage_owners.get(get_storage_id(output))
                )
                output_indices[id(output)] = output_index
            if results[output_index].requires_grad:
                storage_owners.setdefault(get_storage_id(output), results[output_index])
        output_indices = {key: index for key, index in output_indices.items() if results[index].requires_grad}
        self.saved = tuple(
            None if tensor is None else save_tensor(node, tensor, output_indices.get(id(tensor), -1))
            for tensor in self.to_save
        )
        self.to_save = self.dirty = self.non_differentiable = ()
        self.node_ref = weakref.ref(node)
        self.input_shapes = [arg.shape if isinstance(arg, Tensor) else None for arg in args]
        self.output_metadata = [*map(_get_metadata, outputs)]
        return results

    def backward(self, ctx: FunctionCtx, output_grads: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_outputs = [
            _create_zeros(*metadata) if grad is None and metadata and self.materialize_grads else grad
            for grad, metadata in zip(output_grads, self.output_metadata, strict=True)
        ]
        backward = self.function.vjp if self.function.backward is Function.backward else self.function.backward
        returned = backward(ctx, *grad_outputs)
        grads = list(returned) if isinstance(returned, tuple) else [returned]
        name, input_count = f"{self.name}.backward", len(self.input_shapes)
        if len(grads) < input_count or any(grad is not None for grad in grads[input_count:]):
            raise RuntimeError(
                f"{name} must return {input_count} gradients, one per argument, but got {len(grads)} gradients"
            )
        for i, (grad, shape) in enumerate(zip(grads, self.input_shapes, strict=False)):
            if grad is None:
                continue
            if shape is None:
                raise RuntimeError(
                    f"{name} must return None for argument {i}, which is not a tensor, but got a gradient"
                )
            if not isinstance(grad, Tensor):
                raise TypeError(f"{name} must return a tensor or None as gradient {i}, but got {type(grad).__name__}")
            if self.needs_input_grad[i] and shape != grad.shape and not _can_broadcast_to(shape, grad.shape):
                raise RuntimeError(
                    f"{name} must return shape {list(shape)} for argument {i}, but got {list(grad.shape)}"
                )
        return tuple(grads[:input_count])


def _can_broadcast_to(shape: tuple[int, ...], target_shape: tuple[int, ...]) -> bool:
    return len(shape) <= len(target_shape) and all(
        size in (1, target_size) for size, target_size in zip(shape[::-1], target_shape[::-1], strict=False)
    )


def _bind_arguments(
    function: type["Function"], has_setup_context: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """Return the arguments of `forward` by position. Those that `setup_context` receives include the defaults."""
    forward = function.forward if has_setup_context else functools.partial(function.forward, None)
    bound = inspect.signature(forward).bind(*args, **kwargs)
    if has_setup_context:
        bound.apply_defaults()
    if names := [name for name in bound.kwargs if name in kwargs]:
        raise TypeError(
            f"{function.__name__}.apply(): keywords must name consecutive positional parameters of forward, "
            f"but got {names}"
        )
    return bound.args


class Function:
    """Define an operation with a custom gradient.

    A subclass defines the static methods `forward(ctx, *args)` and `backward(ctx, *grads)`, and is called through
    `apply`. If it also defines `setup_context(ctx, inputs, output)`, its `forward` takes no `ctx`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. It runs with grad mode disabled."""
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Save in `ctx` what `backward` needs from the `inputs` and the `output` of `forward`."""
        raise NotImplementedError("this Function does not define setup_context")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """Return a gradient or None for each input of `forward`, given the gradient of each output."""
        raise NotImplementedError("a Function must define backward to be differentiated")

    vjp = backward  # a subclass may define either

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"a Function instance is not callable; call {type(self).__name__}.apply(...)")

    @classmethod
    def apply(cls, /, *args: Any, **kwargs: Any) -> Any:
        """Run `forward` on the arguments, and record the call in the autograd graph."""
        has_setup_context = cls.setup_context is not Function.setup_context
        if kwargs or (has_setup_context and getattr(cls.forward, "__defaults__", None)):
            args = _bind_arguments(cls, has_setup_context, args, kwargs)
        ctx = FunctionCtx(call := _FunctionCall(cls, args))
        event = begin_profiler_range(call.name)
        was_grad_enabled = swap_grad_mode(False)
        try:
            if has_setup_context:
                cls.setup_context(ctx, args, output := cls.forward(*args))
            else:
                output = cls.forward(ctx, *args)
        finally:
            swap_grad_mode(was_grad_enabled)
            if event is not None:
                event.end()
        outputs = output if isinstance(output, tuple) else (output,)
        results = (
            call.record_outputs(ctx, args, outputs)
            if was_grad_enabled and any(call.needs_input_grad)
            else call.finish_unrecorded(outputs)
        )
        if not isinstance(output, tuple):
            return results[0]
        return tuple.__new__(type(output) if hasattr(output, "_fields") else tuple, results)


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a `backward` that autograd cannot record, so that differentiating it raises an error."""

    class Undifferentiable(Function):
        @staticmethod
        def forward(ctx: Any, compute_grads: Callable[[], Any], *dependencies: Any) -> Any:
            return compute_grads()

        @staticmethod
        def backward(ctx: Any, *grads: Any) -> Any:
            raise RuntimeError(f"{backward.__qualname__} is marked @once_differentiable, but was differentiated")

    @functools.wraps(backward)
    def run_backward(ctx: Any, *grads: Any) -> Any:
        return Undifferentiable.apply(lambda: backward(ctx, *grads), *grads, *ctx.saved_tensors)

    return run_backward
