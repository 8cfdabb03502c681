"""Record one call of a function, and multiply vectors by its Jacobian from either side.

Under `vmap`, each example gets its own copy of the inputs. The examples are independent, so one backward pass over
the physical tensors gives the gradients of all.
"""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._runtime.autograd_graph import Derivative, find_aliases
from ctensor._runtime.torch_function import call_suspended, convert_to_subclass
from ctensor.func._batched_tensor import METADATA_OPERATORS, expand_physical, get_levels, get_physical, wrap_physical
from ctensor.func._vmap import active_levels
from ctensor.utils._pytree import tree_flatten, tree_leaves, tree_map_only

_ALIAS_DERIVATIVE = Derivative("alias", "input", input=lambda grad: grad)
_LAYOUT_OPERATORS = frozenset(["is_contiguous", "storage_offset", "stride"])
# The plain tensors that the outermost `jvp` has turned into `_ForwardTensor`, or None outside `jvp`.
_converted_tensors: contextvars.ContextVar[list[Tensor] | None] = contextvars.ContextVar("converted", default=None)


class _ForwardTensor(Tensor):
    """A tensor that is computed from the inputs of `jvp` or `jacfwd`.

    PyTorch propagates a tangent even where gradients are disabled. The graph cannot, so that raises.
    """

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        converted_tensors = _converted_tensors.get()
        if converted_tensors is None or func.__name__ in METADATA_OPERATORS:
            return call_suspended(func, args, kwargs)
        leaves = tree_leaves([args, kwargs])
        drops_tangent = not ctensor.is_grad_enabled() and func.__name__ not in _LAYOUT_OPERATORS
        if drops_tangent and any(type(leaf) is cls and leaf.requires_grad for leaf in leaves):
            raise NotImplementedError(
                f"jvp cannot propagate a tangent through {func.__name__}() inside no_grad or an autograd.Function; "
                "detach() the tensor before that, or use reverse mode"
            )
        plain_versions = [(leaf, leaf._version) for leaf in leaves if type(leaf) is Tensor]
        result = call_suspended(func, args, kwargs)
        for destination in [leaf for leaf, version in plain_versions if leaf._version != version]:
            for tensor in find_aliases(destination):
                if type(tensor) is Tensor:
                    tensor.__class__ = cls
                    converted_tensors.append(tensor)
        return convert_to_subclass(result, cls)


@contextlib.contextmanager
def _enable_forward_mode() -> Iterator[None]:
    """Make `_ForwardTensor` intercept operators, and afterward restore the class of the tensors that they wrote."""
    converted_tensors: list[Tensor] = []
    token = _converted_tensors.set(converted_tensors)
    try:
        yield
    finally:
        _converted_tensors.reset(token)
        for tensor in converted_tensors:
            tensor.__class__ = Tensor


def _create_variable(physical: Tensor, keeps_history: bool) -> Tensor:
    """Return an alias with its own gradient. It is not a view, whose history a later write to the base replaces."""
    if keeps_history and physical.requires_grad:
        return _ALIAS_DERIVATIVE.record(physical.detach(), physical)
    return physical.detach().requires_grad_()


def _mark_internal(tensors: Sequence[Tensor]) -> None:
    """Record that no caller can request the gradients of `tensors`."""
    for tensor in tensors:
        vars(tensor)["_is_internal"] = True


def _has_outer_leaf(tensors: Sequence[Tensor]) -> bool:
    """Return whether `tensors` depend on a leaf that requires grad, other than those of `_mark_internal`."""
    if any(tensor.requires_grad and tensor.is_leaf and not hasattr(tensor, "_is_internal") for tensor in tensors):
        return True
    pending_nodes: list[Any] = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
    visited_nodes = set(pending_nodes)
    while pending_nodes:
        for node, _ in pending_nodes.pop().next_functions:
            if hasattr(node, "variable"):
                if not hasattr(node.variable, "_is_internal"):
                    return True
            elif node not in visited_nodes:
                visited_nodes.add(node)
                pending_nodes.append(node)
    return False


def _run_backward_pass(
    roots: Sequence[Tensor], vectors: Sequence[Tensor | None], targets: Sequence[Tensor], create_graph: bool
) -> list[Tensor]:
    """Return the gradients of `targets`, with zeros for those that no root with a vector depends on."""
    pairs = [pair for pair in zip(roots, vectors, strict=True) if pair[0].requires_grad and pair[1] is not None]
    grads: Sequence[Tensor | None] = [None] * len(targets)
    if pairs and targets:
        outputs, grad_outputs = zip(*pairs, strict=True)
        grads = ctensor.autograd.grad(outputs, targets, grad_outputs, True, create_graph, allow_unused=True)
    return [x.new_zeros(x.shape) if grad is None else grad for x, grad in zip(targets, grads, strict=True)]


def _check_tensors(name: str, values: Sequence[Any], error_type: type[Exception]) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            raise error_type(f"{name} must contain only tensors, but got {type(value).__name__}")


class Recording:
    """The graph of `func(*primals)`, with respect to the tensors in the nested containers of `primals`.

    A result has autograd history only if it may depend on a tensor that requires grad outside the recording.
    """

    def __init__(self, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool, is_forward: bool) -> None:
        self.inputs, self.input_spec = tree_flatten(primals)
        _check_tensors("the differentiated arguments", self.inputs, ValueError)
        self._levels, was_grad_enabled = active_levels.get(), ctensor.is_grad_enabled()
        physical_inputs = [expand_physical(tensor, self._levels) for tensor in self.inputs]
        with ctensor.inference_mode(False):
            if self._levels:  # batched views use `as_strided`, whose gradient mixes the elements that share memory
                physical_inputs = [tensor.contiguous() for tensor in physical_inputs]
            self._variables = [_create_variable(tensor, was_grad_enabled) for tensor in physical_inputs]
            result = self._call_function(func, is_forward)
            if has_aux and not (isinstance(result, tuple) and len(result) == 2):
                raise RuntimeError(
                    f"func must return a tuple (output, aux) with has_aux=True, but got {type(result).__name__}"
                )
            output, aux = result if has_aux else (result, None)
            self.outputs, self.output_spec = tree_flatten(output)
            _check_tensors("the output of func", self.outputs, RuntimeError)
            self._roots = [expand_physical(tensor, self._levels) for tensor in self.outputs]
        _mark_internal(self._variables)
        self._has_outer_history = was_grad_enabled and _has_outer_leaf(self._roots)
        self.output = self._export_tensors(output, self._has_outer_history)
        aux_tensors = [get_physical(leaf) for leaf in tree_leaves(aux) if isinstance(leaf, Tensor)]
        self.aux = self._export_tensors(aux, was_grad_enabled and _has_outer_leaf(aux_tensors))
        self._transposed_graph: tuple[list[Tensor], list[Tensor]] | None = None

    def _call_function(self, func: Callable[..., Any], is_forward: bool) -> Any:
        arguments = [x.as_subclass(_ForwardTensor) if is_forward else x for x in self._variables]
        versions = [variable._version for variable in self._variables]
        with _enable_forward_mode() if is_forward and _converted_tensors.get() is None else contextlib.nullcontext():
            result = func(*self.input_spec.unflatten(wrap_physical(x, self._levels) for x in arguments))
        if versions != [variable._version for variable in self._variables]:
            raise RuntimeError("func must not modify a differentiated argument in place; clone() it first")
        return result

    def _export_tensors(self, tree: Any, keeps_history: bool) -> Any:
        def export_tensor(tensor: Tensor) -> Tensor:
            physical = get_physical(tensor) if keeps_history else get_physical(tensor).detach()
            if type(physical) is _ForwardTensor and _converted_tensors.get() is None:
                physical = physical.as_subclass(Tensor)
            return wrap_physical(physical, get_levels(tensor))

        return tree_map_only(Tensor, export_tensor, tree)

    def _multiply_vectors(self, roots: list[Tensor], vectors: Sequence[Any], targets: list[Tensor]) -> list[Tensor]:
        """Run a backward pass for each example of the `vmap` calls that began after the recording."""
        depth = len(self._levels)
        new_levels = sorted({level for vector in vectors for level in get_levels(vector)}.difference(self._levels))
        levels, sizes = (*self._levels, *new_levels), [level.size for level in new_levels]
        vectors = [None if vector is None else expand_physical(vector, levels) for vector in vectors]
        create_graph = ctensor.is_grad_enabled() and (
            self._has_outer_history or any(vector is not None and vector.requires_grad for vector in vectors)
        )
        rows = []
        for index in itertools.product(*map(range, sizes)):
            examples = [None if vector is None else vector[(*[slice(None)] * depth, *index)] for vector in vectors]
            rows.append(_run_backward_pass(roots, examples, targets, create_graph))
        if not new_levels:
            products = rows[0]
        elif rows:
            products = [ctensor.stack(column, depth).unflatten(depth, sizes) for column in zip(*rows, strict=True)]
        else:
            products = [x.new_zeros((*x.shape[:depth], *sizes, *x.shape[depth:])) for x in targets]
        return self._export_tensors([wrap_physical(product, levels) for product in products], True)

    def compute_vjp(self, cotangents: Sequence[Tensor | None]) -> list[Tensor]:
        """Return a gradient for each input, given a cotangent for each output. None means zeros."""
        return self._multiply_vectors(self._roots, cotangents, self._variables)

    def compute_jvp(self, tangents: Sequence[Tensor | None]) -> list[Tensor]:
        """Return a tangent for each output, given one for each input. None means zeros."""
        # A backward pass is linear in the cotangents, so its own backward pass multiplies by the transpose.
        if self._transposed_graph is None:
            with ctensor.inference_mode(False):
                cotangents = [root.new_zeros(root.shape).requires_grad_(root.requires_grad) for root in self._roots]
                _mark_internal(cotangents)
                self._transposed_graph = cotangents, _run_backward_pass(self._roots, cotangents, self._variables, True)
        cotangents, grads = self._transposed_graph
        products = iter(self._multiply_vectors(grads, tangents, [x for x in cotangents if x.requires_grad]))
        return [next(products) if x.requires_grad else wrap_physical(x.clone(), self._levels) for x in cotangents]

    def list_constant_outputs(self) -> list[int]:
        """Return the indices of the outputs that have no gradient."""
        return [index for index, root in enumerate(self._roots) if not root.requires_grad]
