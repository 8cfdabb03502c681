"""`compile`, which fuses the operators that a function calls, and the functions that control it."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ctensor._runtime import hooks, modes

__all__ = [
    "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin", "disable", "is_compiling",
    "is_dynamo_compiling", "is_exporting", "list_backends", "reset", "set_stance",
]  # fmt: skip

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_STANCES = (
    "default", "force_eager", "eager_on_recompile", "fail_on_recompile", "eager_then_compile", "aot_eager_then_compile",
)  # fmt: skip
_stance = "default"


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    shapes_spec: Any = None,
) -> Any:
    """Return a function or module that runs `model` with its operators fused. Without `model`, return a decorator.

    Every call runs the Python code of `model`, so any code works in it. With `disable`, `model` is returned unchanged.
    The other arguments tune PyTorch's tracer, and have no effect.

    Example:
        >>> @ctensor.compile
        ... def compute_length(x, y):
        ...     return (x * x + y * y).sqrt()
        >>> compute_length(ctensor.tensor([3.0]), ctensor.tensor([4.0]))
        tensor([5.])
    """
    if mode is not None and options is not None:
        raise RuntimeError(f"either mode or options can be specified, but got both mode={mode!r} and options={options}")
    if mode is not None and mode not in _MODES:
        raise RuntimeError(f"mode must be one of {list(_MODES)}, but got {mode!r}")
    if not isinstance(backend, str | None):
        raise NotImplementedError(f"backend must be a name, because no graph is traced to pass to {backend!r}")
    if model is None:
        return functools.partial(compile, disable=disable)
    return model if disable else _wrap_callable(model, _enable_fusion, compile)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Return `fn` so that it runs eagerly even inside a compiled function. Without `fn`, return a decorator.

    That includes the functions that it calls, whatever `recursive` is, unless they are compiled themselves.
    """
    return disable if fn is None else _wrap_callable(fn, _disable_fusion, disable)


def _wrap_callable(target: Any, wrap_function: Callable[[Any], Any], decorator: Callable[..., Any]) -> Any:
    """Apply `wrap_function` to a function, or to the calls of a module or of the instances of a class."""
    if not callable(target):
        raise TypeError(f"the argument of {decorator.__name__} must be callable, but got {type(target).__name__}")
    if isinstance(target, type):
        target.__call__ = wrap_function(target.__call__)  # type: ignore[method-assign]
        return target
    if (nn := sys.modules.get("ctensor.nn")) is not None and isinstance(target, nn.Module):
        return hooks.get_optimized_module_class()(target, decorator)
    return functools.wraps(target, updated=())(wrap_function(target))


def _enable_fusion(function: Callable[..., Any]) -> Callable[..., Any]:
    from ctensor._fusion.fuser import call_fused

    def call_compiled(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if _stance == "force_eager" else call_fused(function, args, kwargs)

    return call_compiled


def _disable_fusion(function: Callable[..., Any]) -> Callable[..., Any]:
    def call_eagerly(*args: Any, **kwargs: Any) -> Any:
        was_enabled = modes.swap_mode(modes.FUSION, False)
        try:
            return function(*args, **kwargs)
        finally:
            modes.swap_mode(modes.FUSION, was_enabled)

    return call_eagerly


class set_stance:
    """Set whether compiled functions fuse: "force_eager" says no, and each other stance yes.

    It takes effect at once. As a context manager or a decorator, it restores the previous stance afterward.
    """

    def __init__(self, stance: str = "default", *, skip_guard_eval_unsafe: bool = False, force_backend: Any = None):
        if stance not in _STANCES:
            raise RuntimeError(f"stance must be one of {list(_STANCES)}, but got {stance!r}")
        self.stance, self.previous_stance = stance, _swap_stance(stance)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception_info: object) -> None:
        _swap_stance(self.previous_stance)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        _swap_stance(self.previous_stance)

        @functools.wraps(function)
        def call_with_stance(*args: Any, **kwargs: Any) -> Any:
            with set_stance(self.stance):
                return function(*args, **kwargs)

        return call_with_stance


def _swap_stance(stance: str) -> str:
    global _stance
    stance, _stance = _stance, stance
    return stance


def is_compiling() -> bool:
    """Return False, because code is never traced: a compiled function sees real values."""
    return False


def allow_in_graph(fn: Any) -> Any:
    """Return `fn`. The hint is for PyTorch's tracer."""
    return fn


def list_backends(exclude_tags: Iterable[str] | None = ("debug", "experimental")) -> list[str]:
    """Return PyTorch's common names for the `backend` of `compile`. Each selects the same fusion here."""
    debug_backends = [] if "debug" in (exclude_tags or ()) else ["aot_eager", "eager"]
    return sorted(["cudagraphs", "inductor", *debug_backends])


def reset() -> None:
    """Do nothing, because no graph outlives the call that made it."""


is_dynamo_compiling = is_exporting = is_compiling
assume_constant_result = allow_in_graph
cudagraph_mark_step_begin = reset
