"""The OpInfo sample call classes, and the functions that run a call in ctensor or PyTorch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import ctensor
from tests.support.layouts import randomize_layout, wrap_array
from tests.support.reference import get_dtype_name, make_random_array, make_tensor


class Sample:
    """A random tensor of the dtype under test. `transform` maps its values, for example into an operator's domain."""

    def __init__(self, *shape, transform=None, differentiable=True):
        self.shape, self.transform, self.differentiable = shape, transform, differentiable

    def make_array(self, rng, dtype):
        array = make_random_array(rng, self.shape, dtype)
        if self.transform is None:
            return array
        upcast_array = array.astype(complex if array.dtype.kind == "c" else float)
        return np.asarray(self.transform(upcast_array)).astype(array.dtype)

    def __repr__(self):
        return f"Sample{self.shape}"


def make_positive_sample(*shape):
    return Sample(*shape, transform=lambda a: abs(a) + 1)


def make_distinct_sample(*shape):
    """Return a sample without ties, in any dtype but bool, for up to 120 elements."""
    return Sample(*shape, transform=lambda a: a.argsort(None).reshape(a.shape))


def make_tied_sample(*shape):
    """Return a sample with many ties and some zeros."""
    return Sample(*shape, transform=lambda a: abs(a * 1.5).round() % 3)


def make_sample_with_zeros(*shape):
    return Sample(*shape, transform=lambda a: np.where(a.real > 0.4, 0, a))


class Call(NamedTuple):
    """An operator's name and arguments. An ndarray becomes a tensor unchanged; dtypes and layouts are converted."""

    name: str  # as in "sum" or "linalg.det"
    args: tuple
    kwargs: dict
    kinds: str = "buifc"  # the dtype kinds to try, except dtypes that PyTorch rejects
    transform: Callable[[Any], Any] = lambda result: result  # normalizes unspecified parts, such as signs
    is_random: bool = False  # the values depend on the device's random generator
    derivatives: int = 2  # the highest order to compare; the reference must have it in some dtype
    pytorch_differentiates: bool = True  # otherwise the reference is finite differences
    supports_cuda: bool = True
    is_stride_independent: bool = True  # the result does not depend on the strides

    def replace(self, **fields):
        return self._replace(**fields)

    def __repr__(self):
        return f"{self.name}({', '.join([*map(repr, self.args), *(f'{k}={v!r}' for k, v in self.kwargs.items())])})"


def call(name, /, *args, **kwargs):
    return Call(name, args, kwargs)


def is_in_place(call):
    return call.name.endswith("_") and not call.name.endswith("__")


def list_tensors(result):
    return [item for item in (result if isinstance(result, list | tuple) else [result]) if hasattr(item, "shape")]


def map_tensors(function, value):
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(function, item) for item in value)
    return function(value) if hasattr(value, "requires_grad") else value


def build_arguments(call, library, dtype, *, device="cpu", layout=None, leaves=None):
    """Return reproducible arguments. `layout` seeds ctensor's strides, and tensors in `leaves` require grad."""
    rng, layout_rng = np.random.default_rng(7), np.random.default_rng(layout)

    def convert_array(array):
        if layout is None or array.size == 0 or not call.is_stride_independent:
            return make_tensor(library, array).to(device)
        strided_tensor = wrap_array(randomize_layout(layout_rng, array))
        storage_view = ctensor.empty(0, dtype=strided_tensor.dtype).set_(strided_tensor.untyped_storage()).to(device)
        return storage_view.as_strided(strided_tensor.shape, strided_tensor.stride(), strided_tensor.storage_offset())

    def build_argument(value):
        if isinstance(value, Sample):
            result = convert_array(value.make_array(rng, dtype))
            if leaves is None or not value.differentiable:
                return result
            leaves.append(result.detach().requires_grad_())
            return leaves[-1].clone() if is_in_place(call) else leaves[-1]
        if isinstance(value, np.ndarray):
            return convert_array(value)
        if isinstance(value, ctensor.dtype | ctensor.memory_format | ctensor.layout):
            return getattr(library, str(value).rpartition(".")[2])
        return type(value)(map(build_argument, value)) if type(value) in (list, tuple) else value

    return build_argument(call.args), {key: build_argument(value) for key, value in call.kwargs.items()}


def call_function(library, name, args, kwargs):
    return functools.reduce(getattr, name.split("."), library)(*args, **kwargs)


def call_method(library, name, args, kwargs):
    attribute = getattr(args[0], name)
    return attribute(*args[1:], **kwargs) if callable(attribute) else attribute


def call_in_place(library, name, args, kwargs):
    assert getattr(args[0], f"{name}_")(*args[1:], **kwargs) is args[0]
    return args[0]


def call_with_out(library, name, args, kwargs):
    result = call_function(library, name, args, kwargs)
    out = tuple(output.new_empty(0) for output in result) if isinstance(result, tuple) else result.new_empty(0)
    call_function(library, name, args, kwargs | {"out": out})
    return out


VARIANTS = [call_function, call_method, call_in_place, call_with_out]


def get_default_variant(call):
    """Return `call_function` if the package has a callable named `call.name`, and `call_method` otherwise."""
    is_function = "." in call.name or callable(getattr(ctensor, call.name, None))
    return call_function if is_function else call_method


def run_call(call, library, dtype, variant=None, **options):
    args, kwargs = build_arguments(call, library, dtype, **options)
    library.manual_seed(0)
    return call.transform((variant or get_default_variant(call))(library, call.name, args, kwargs))


def compute_gradients(call, library, dtype, order, *, create_graph=True, device="cpu", layout=None):
    """Return the derivative of that `order` for each random argument, along fixed random directions.

    `create_graph` applies to the last backward pass. Without it, formulas may overwrite the gradients they are given.
    """
    leaves, rng = [], np.random.default_rng(3)
    outputs = run_call(call, library, dtype, device=device, layout=layout, leaves=leaves)
    for remaining_orders in reversed(range(order)):
        outputs = list_tensors(outputs)
        grad_outputs = [
            make_tensor(library, make_random_array(rng, tuple(output.shape), get_dtype_name(output))).to(device)
            for output in outputs
        ]
        pairs = [pair for pair in zip(outputs, grad_outputs, strict=True) if pair[0].requires_grad]
        grads = [None] * len(leaves)
        if pairs and (create_graph or remaining_orders):
            used_outputs, weights = zip(*pairs, strict=True)
            grads = library.autograd.grad(used_outputs, leaves, weights, create_graph=True, allow_unused=True)
        elif pairs:
            # Each product gives its operand a gradient that the engine owns, unlike `weights` themselves.
            used_outputs, weights = zip(*pairs, strict=True)
            library.autograd.backward([output * 1 for output in used_outputs], weights)
            grads = [leaf.grad for leaf in leaves]
        outputs = [leaf.detach() * 0 if grad is None else grad for leaf, grad in zip(leaves, grads, strict=True)]
    return outputs


def list_backward_modes(order):
    """Return the values of `create_graph` to test. With order=2, the first pass already uses create_graph=True."""
    return [False, True] if order == 1 else [False]
