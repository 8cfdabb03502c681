"""Custom operators written in Python, which `ctensor.ops.<namespace>.<name>` calls."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.autograd_graph import is_grad_enabled
from ctensor.autograd.function import Function
from ctensor.autograd.grad_mode import no_grad
from ctensor.utils._pytree import tree_leaves

__all__ = ["CustomOpDef", "custom_op", "register_autograd", "register_fake", "register_kernel"]

DeviceTypes = str | Iterable[str] | None


class CustomOpDef:
    """An operator with a kernel for each device type, which autograd does not look into."""

    def __init__(self, name: str) -> None:
        if not all(part.isidentifier() for part in name.split("::")) or name.count("::") != 1:
            raise ValueError(f'name must have the form "namespace::name", but got {name!r}')
        self._name = name
        self._kernels: dict[str | None, Callable[..., Any]] = {}  # None is for every device that has memory
        self._function_class: type[Function] | None = None

    @property
    def default(self) -> "CustomOpDef":
        """Return the operator's only overload, which is itself."""
        return self

    def register_kernel(self, device_types: DeviceTypes, fn: Any = None) -> Any:
        """Use `fn` for tensors of `device_types`, or of any device if that is None. It may be used as a decorator."""
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        for device_type in [device_types] if isinstance(device_types, str | None) else device_types:
            self._kernels[device_type] = fn
        return fn

    def register_fake(self, fn: Any = None) -> Any:
        """Use `fn` for meta tensors."""
        return self.register_kernel("meta", fn)

    def register_autograd(self, backward: Callable[..., Any], *, setup_context: Any = None) -> None:
        """Differentiate with `backward(ctx, *grads)`, after `setup_context(ctx, inputs, output)` has run."""

        def run_forward(ctx: Any, kernel: Callable[..., Any], *inputs: Any) -> Any:
            ctx.needs_input_grad, output = ctx.needs_input_grad[1:], kernel(*inputs)
            if setup_context is not None:
                keywords = {"keyword_only_inputs": kernel.keywords} if kernel.keywords else {}  # type: ignore[attr-defined]
                setup_context(ctx=ctx, inputs=inputs, output=output, **keywords)
            return output

        def run_backward(ctx: Any, *grads: Any) -> Any:
            input_grads = backward(ctx, *grads)
            return None, *(input_grads if isinstance(input_grads, tuple) else [input_grads])

        methods = {"forward": staticmethod(run_forward), "backward": staticmethod(run_backward)}
        self._function_class = type(self._name.replace("::", "_"), (Function,), methods)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        device_type = next((tensor.device.type for tensor in tensors if not tensor.is_cpu), "cpu")
        kernel = self._kernels.get(device_type) or (device_type != "meta" and self._kernels.get(None))
        if not kernel:
            raise NotImplementedError(
                f"the operator {self._name} has no {device_type} kernel. ctensor runs only kernels that are registered "
                "from Python, and none from an extension that is compiled against libtorch"
            )
        if not (is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
            with no_grad():
                return kernel(*args, **kwargs)
        if self._function_class is None:
            self.register_autograd(self._raise_missing_formula)
        arguments = inspect.signature(kernel).bind(*args, **kwargs)
        arguments.apply_defaults()
        if any(leaf.requires_grad for leaf in tensors if not any(leaf is arg for arg in arguments.args)):
            raise NotImplementedError(f"a tensor that requires grad must be a positional parameter of {self._name}")
        assert self._function_class is not None
        return self._function_class.apply(functools.partial(kernel, **arguments.kwargs), *arguments.args)

    def _raise_missing_formula(self, ctx: Any, *grads: Any) -> None:
        raise RuntimeError(f"the operator {self._name} has no derivative; register one with register_autograd")


class _OperatorNamespace(SimpleNamespace):
    """The operators of one library, as attributes."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"ops has no operator {name!r} in this namespace. It holds only the operators that `library` defines from "
            "Python; for one of `aten`, call the public function"
        )


_rejected_library_paths: list[str] = []


class _Operators:
    """The namespaces of custom operators, each created on first use."""

    def __getattr__(self, name: str) -> _OperatorNamespace:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _OperatorNamespace())

    def load_library(self, path: str) -> None:
        """Raise OSError, because such a library links to libtorch."""
        _rejected_library_paths.append(str(path))
        raise OSError(f"{path} is compiled against libtorch, PyTorch's C++ library, and so cannot work with ctensor")


ops = _Operators()


def _get_operator(op: str | CustomOpDef) -> CustomOpDef:
    """Return the operator `op`. One that only a compiled library would define is created without kernels."""
    if isinstance(op, CustomOpDef):
        return op
    operator, (namespace, _, name) = CustomOpDef(op), op.partition("::")
    return vars(getattr(ops, namespace)).setdefault(name, operator)


def custom_op(
    name: str, fn: Any = None, /, *, mutates_args: Any, device_types: DeviceTypes = None, **compiler_options: Any
) -> Any:
    """Define the operator "namespace::name" from `fn`, or return a decorator that does.

    `mutates_args` and `compiler_options`, such as `schema`, are not needed in eager execution.
    """
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args, device_types=device_types)
    operator = _get_operator(name)
    operator.register_kernel(device_types, fn)
    return operator


def register_kernel(op: str | CustomOpDef, device_types: DeviceTypes, func: Any = None) -> Any:
    """Call `CustomOpDef.register_kernel` for the operator `op`."""
    return _get_operator(op).register_kernel(device_types, func)


def register_fake(op: str | CustomOpDef, func: Any = None) -> Any:
    """Call `CustomOpDef.register_fake` for the operator `op`."""
    return _get_operator(op).register_fake(func)


def register_autograd(op: str | CustomOpDef, backward: Callable[..., Any], *, setup_context: Any = None) -> None:
    """Call `CustomOpDef.register_autograd` for the operator `op`."""
    _get_operator(op).register_autograd(backward, setup_context=setup_context)
