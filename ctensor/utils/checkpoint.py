"""Activation checkpointing: recompute a function during the backward pass, instead of saving its intermediates."""

import contextlib
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from ctensor import cuda
from ctensor._core import Tensor
from ctensor._device import get_current_device_index, get_default_device
from ctensor._ops.random.primitives import default_generator
from ctensor._runtime.autograd_graph import is_grad_enabled
from ctensor.amp import autocast, get_autocast_dtype, is_autocast_cache_enabled, is_autocast_enabled
from ctensor.autograd.anomaly_mode import capture_forward_stack
from ctensor.autograd.engine import backward, is_accumulating_all_leaves
from ctensor.autograd.function import Function
from ctensor.autograd.function_node import save_tensor, unpack_tensor
from ctensor.autograd.grad_mode import inference_mode
from ctensor.autograd.graph import VersionedTensor, saved_tensors_hooks
from ctensor.cuda.random import get_default_generator_states, set_default_generator_states
from ctensor.utils._pytree import tree_leaves

__all__ = [
    "CheckpointError", "checkpoint", "checkpoint_sequential", "get_device_states", "noop_context_fn",
    "set_checkpoint_early_stop", "set_device_states",
]  # fmt: skip

_ContextPair = tuple[AbstractContextManager[Any], AbstractContextManager[Any]]


class CheckpointError(RuntimeError):
    """Report that the recomputation of a checkpointed function differs from its forward pass."""


class _StopRecomputation(Exception):
    """Leave the checkpointed function, as every saved tensor has been recomputed."""


class _Overrides(threading.local):
    early_stop: bool | None = None


_overrides = _Overrides()


def _get_rng_states() -> tuple[Tensor, Any]:
    return default_generator.get_state(), get_default_generator_states()


def _set_rng_states(cpu_state: Tensor, cuda_states: Any) -> None:
    default_generator.set_state(cpu_state)
    set_default_generator_states(cuda_states)


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """Return the device index and the state of its default generator, for each GPU tensor nested in `args`."""
    devices = [leaf.get_device() for leaf in tree_leaves(args) if isinstance(leaf, Tensor) and leaf.is_cuda]
    return devices, [cuda.get_rng_state(device) for device in devices]


def set_device_states(devices: Iterable[int], states: Iterable[Tensor], *, device_type: str | None = None) -> None:
    """Restore the generator states that `get_device_states` returned. Only CUDA devices have any."""
    for device, state in zip(devices, states, strict=True):
        cuda.set_rng_state(state, device)


class _ForwardState:
    """The state outside its arguments that a function's results depend on."""

    def __init__(self, preserve_rng_state: bool) -> None:
        self.rng_states = _get_rng_states() if preserve_rng_state else None
        self.default_device, self.device_index = get_default_device(), get_current_device_index()
        self.autocast_arguments = [
            (
                device_type,
                get_autocast_dtype(device_type),
                is_autocast_enabled(device_type),
                is_autocast_cache_enabled(),
            )
            for device_type in ("cpu", "cuda")
        ]

    @contextlib.contextmanager
    def restore(self) -> Iterator[None]:
        """Apply this state, with grad mode enabled, inside a `with` block."""
        with contextlib.ExitStack() as stack:
            if self.rng_states is not None:
                stack.callback(_set_rng_states, *_get_rng_states())
                _set_rng_states(*self.rng_states)
            if self.device_index != get_current_device_index():
                stack.enter_context(cuda.device(self.device_index))
            if self.default_device != get_default_device():
                stack.enter_context(self.default_device)
            for arguments in self.autocast_arguments:
                stack.enter_context(autocast(*arguments))
            stack.enter_context(inference_mode(False))
            yield


def _get_metadata(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, list(tensor.shape), tensor.device


class _Placeholder:
    """What a node stores in place of a tensor. The recomputed tensor is freed with it, or when it is unpacked."""

    def __init__(self, metadata: tuple[Any, ...] | None, location: str | None) -> None:
        self.metadata, self.location = metadata, location
        self.recomputed: dict[int, VersionedTensor] = {}  # by thread id, as threads may run passes over one graph


class _Checkpoint:
    """One call of the non-reentrant form. The nodes that it records own it, through their unpack hook."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        preserve_rng_state: bool,
        recompute_context: AbstractContextManager[Any],
        *,
        checks_metadata: bool,
        debug: bool,
        early_stop: bool,
    ) -> None:
        self.function, self.state, self.recompute_context = (
            function,
            _ForwardState(preserve_rng_state),
            recompute_context,
        )
        self.checks_metadata, self.debug, self.early_stop = checks_metadata, debug, early_stop
        # Saving the arguments applies the hooks of an enclosing checkpoint, which then recomputes them.
        self.saved_args = {i: save_tensor(None, arg, -1) for i, arg in enumerate(args) if isinstance(arg, Tensor)}
        self.args = [None if isinstance(arg, Tensor) else arg for arg in args]
        self.placeholders: list[weakref.ref[_Placeholder]] = []
        self.is_forward_complete = False  # the function may itself run a backward pass

    def pack_tensor(self, tensor: Tensor) -> _Placeholder:
        placeholder = _Placeholder(
            _get_metadata(tensor) if self.checks_metadata else None,
            capture_forward_stack().format_location() if self.debug else None,
        )
        self.placeholders.append(weakref.ref(placeholder))
        return placeholder

    def unpack_tensor(self, placeholder: _Placeholder) -> Tensor:
        if threading.get_ident() not in placeholder.recomputed:
            self.recompute()
        return placeholder.recomputed.pop(threading.get_ident()).get_tensor()

    def recompute(self) -> None:
        """Run the function again, and give each placeholder that is still in use its tensor."""
        saved_count, expected_count = 0, len(self.placeholders)
        stops_early = self.early_stop or not self.is_forward_complete

        def store_tensor(tensor: Tensor) -> VersionedTensor:
            nonlocal saved_count
            stored = VersionedTensor(tensor)
            if saved_count < expected_count and (placeholder := self.placeholders[saved_count]()) is not None:
                _check_metadata(placeholder, saved_count, tensor)
                placeholder.recomputed[threading.get_ident()] = stored
            saved_count += 1
            if stops_early and saved_count >= expected_count:
                raise _StopRecomputation
            return stored

        args = list(self.args)
        for i, saved_tensor in self.saved_args.items():
            args[i] = unpack_tensor(saved_tensor, "checkpoint", None)
        hooks = saved_tensors_hooks(store_tensor, VersionedTensor.get_tensor)
        with contextlib.suppress(_StopRecomputation), self.state.restore(), hooks, self.recompute_context:
            self.function(*args)
        if saved_count < expected_count or (saved_count > expected_count and not stops_early):
            raise CheckpointError(
                "checkpoint(): function must save the same tensors each time, but a different number of tensors was "
                f"saved: {expected_count} in the forward pass and {saved_count} in the recomputation"
            )


def _check_metadata(placeholder: _Placeholder, index: int, tensor: Tensor) -> None:
    if placeholder.metadata is not None and placeholder.metadata != _get_metadata(tensor):
        describe = "{} with shape {} on {}".format
        location = "" if placeholder.location is None else f", at {placeholder.location},"
        raise CheckpointError(
            f"checkpoint(): function must save the same tensors each time, but tensor {index} has different metadata: "
            f"it was {describe(*placeholder.metadata)} in the forward pass{location} "
            f"and is {describe(*_get_metadata(tensor))} in the recomputation"
        )


class CheckpointFunction(Function):
    """The reentrant form, which records nothing in the forward pass and runs a nested backward pass."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        ctx.function, ctx.state = function, _ForwardState(preserve_rng_state)
        ctx.args = [None if isinstance(arg, Tensor) else arg for arg in args]
        ctx.save_for_backward(*[arg if isinstance(arg, Tensor) else None for arg in args])
        return function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if not is_accumulating_all_leaves():
            raise RuntimeError(
                "checkpoint() with use_reentrant=True is incompatible with .grad() and with backward(inputs=...); "
                "pass use_reentrant=False"
            )
        args = [
            arg if tensor is None else tensor.detach().requires_grad_(requires_grad)
            for arg, tensor, requires_grad in zip(ctx.args, ctx.saved_tensors, ctx.needs_input_grad[2:], strict=True)
        ]
        with ctx.state.restore():
            result = ctx.function(*args)
        outputs = result if isinstance(result, tuple) else (result,)
        if len(outputs) != len(grads):
            raise CheckpointError(
                f"checkpoint(): function must return {len(grads)} values, as in the forward pass, "
                f"but got {len(outputs)} in the recomputation"
            )
        indices = [i for i, output in enumerate(outputs) if isinstance(output, Tensor) and output.requires_grad]
        if not indices:
            raise RuntimeError("checkpoint(): an output must require grad, but none of the outputs does")
        backward([outputs[i] for i in indices], [grads[i] for i in indices])
        return None, None, *[arg.grad if isinstance(arg, Tensor) else None for arg in args]


def noop_context_fn() -> _ContextPair:
    """Return two context managers that do nothing: the default `context_fn` of `checkpoint`."""
    return contextlib.nullcontext(), contextlib.nullcontext()


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Override `early_stop` in the current thread's calls of `checkpoint` inside a `with` block."""
    was_enabled, _overrides.early_stop = _overrides.early_stop, enable
    try:
        yield
    finally:
        _overrides.early_stop = was_enabled


def _resolve_use_reentrant(use_reentrant: bool | None) -> bool:
    if use_reentrant is None:
        warnings.warn(
            "the use_reentrant parameter should be passed explicitly; it defaults to True, but False is recommended",
            stacklevel=3,
        )
    return use_reentrant is None or use_reentrant


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], _ContextPair] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, and run it again in the backward pass instead of saving its intermediates.

    The recomputation has the autocast state of this call, and with `preserve_rng_state` the same random numbers.
    `use_reentrant=True` supports only tensors that are direct arguments and results, and only `backward()` without
    `inputs`.

    The other parameters need `use_reentrant=False`. `context_fn` returns two context managers, for the forward pass and
    the recomputation. `determinism_check="none"` skips the comparison of the recomputed tensors' shapes, dtypes and
    devices, and `debug` adds the forward call's location to its error. With `early_stop`, the recomputation ends at the
    last tensor that is saved.

    Example:
        >>> from ctensor.utils.checkpoint import checkpoint
        >>> x = ctensor.tensor([1.0, 2.0], requires_grad=True)
        >>> checkpoint(lambda t: t.square().square(), x, use_reentrant=False).sum().backward()
        >>> x.grad
        tensor([ 4., 32.])
    """
    if _resolve_use_reentrant(use_reentrant):
        names = [*kwargs, *["context_fn"] * (context_fn is not noop_context_fn), *["debug"] * bool(debug)]
        if names:
            raise ValueError(f"Unexpected keyword arguments: {', '.join(names)}; they need use_reentrant=False")
        if is_grad_enabled() and not any(isinstance(arg, Tensor) and arg.requires_grad for arg in args):
            warnings.warn("None of the inputs have requires_grad=True. Gradients will be None", stacklevel=2)
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(f"determinism_check must be 'default' or 'none', but got {determinism_check!r}")
    if not is_grad_enabled():
        return function(*args, **kwargs)
    forward_context, recompute_context = context_fn()
    call = _Checkpoint(
        functools.partial(function, **kwargs),
        args,
        preserve_rng_state,
        recompute_context,
        checks_metadata=determinism_check == "default",
        debug=debug,
        early_stop=early_stop if _overrides.early_stop is None else _overrides.early_stop,
    )
    with saved_tensors_hooks(call.pack_tensor, call.unpack_tensor), forward_context:
        result = function(*args, **kwargs)
        call.is_forward_complete = True
    if not call.is_forward_complete:
        raise RuntimeError("checkpoint(): the forward context of context_fn must not suppress an exception, but did")
    return result


def _call_in_sequence(functions: list[Callable[[Any], Any]], input: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Apply `functions`, such as an `nn.Sequential`, to `input` in order. Checkpoint all `segments` but the last."""
    use_reentrant, functions = _resolve_use_reentrant(use_reentrant), list(functions)
    if not 1 <= segments <= len(functions):
        raise ValueError(f"segments must be in [1, {len(functions)}], the number of functions, but got {segments}")
    segment_size = len(functions) // segments
    last_start = segment_size * (segments - 1)
    for start in range(0, last_start, segment_size):
        segment = functools.partial(_call_in_sequence, functions[start : start + segment_size])
        input = checkpoint(segment, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state)
    return _call_in_sequence(functions[last_start:], input)
