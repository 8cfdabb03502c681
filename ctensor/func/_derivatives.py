"""The transforms that differentiate a function. They compose with each other and with `vmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor.func._recording import Recording
from ctensor.func._vmap import vmap
from ctensor.utils._pytree import TreeSpec, tree_flatten

ArgumentIndices = int | tuple[int, ...]


def _record_call(
    func: Callable[..., Any], args: Sequence[Any], argnums: ArgumentIndices, has_aux: bool, is_forward: bool = False
) -> Recording:
    """Record `func(*args)` with respect to the arguments at `argnums`."""
    indices = argnums if isinstance(argnums, tuple) else (argnums,)
    if not indices or not all(isinstance(index, int) and -len(args) <= index < len(args) for index in indices):
        raise RuntimeError(f"argnums must be one or more ints in [{-len(args)}, {len(args)}), but got {argnums!r}")
    indices = tuple(index % len(args) for index in indices)
    if len(set(indices)) != len(indices):
        raise RuntimeError(f"argnums must be distinct, but got {argnums!r}")

    def call_with_variables(*variables: Any) -> Any:
        replacements = dict(zip(indices, variables, strict=True))
        return func(*[replacements.get(index, arg) for index, arg in enumerate(args)])

    return Recording(call_with_variables, tuple(args[index] for index in indices), has_aux, is_forward)


def _unflatten_like_arguments(recording: Recording, values: Sequence[Tensor], argnums: ArgumentIndices) -> Any:
    trees = recording.input_spec.unflatten(values)
    return trees if isinstance(argnums, tuple) else trees[0]


def _flatten_vectors(name: str, tree: Any, like_tensors: list[Tensor], expected_spec: TreeSpec) -> list[Tensor]:
    vectors, spec = tree_flatten(tree)
    if spec != expected_spec:
        raise RuntimeError(f"{name} must have the structure {expected_spec}, but got {spec}")
    shapes = [list(vector.shape) if isinstance(vector, Tensor) else type(vector).__name__ for vector in vectors]
    if shapes != (expected_shapes := [list(tensor.shape) for tensor in like_tensors]):
        raise RuntimeError(f"{name} must have the shapes {expected_shapes}, but got {shapes}")
    return vectors


def _check_dtypes(name: str, tensors: list[Tensor], allows_complex: bool) -> None:
    for tensor in tensors:
        if not (tensor.is_floating_point() or (allows_complex and tensor.is_complex())):
            kinds = "floating-point or complex" if allows_complex else "real floating-point"
            raise RuntimeError(f"{name} must have a {kinds} dtype, but got {tensor.dtype}")


def grad_and_value(func: Callable[..., Any], argnums: ArgumentIndices = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Return a function that returns the gradient, as `grad` describes it, and the result of `func`."""

    @functools.wraps(func, updated=())
    def compute_grad_and_value(*args: Any, **kwargs: Any) -> Any:
        recording = _record_call(functools.partial(func, **kwargs), args, argnums, has_aux)
        if not isinstance(output := recording.output, Tensor) or output.ndim or output.is_complex():
            actual = f"{output.dtype} {list(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise RuntimeError(f"func must return a real scalar tensor, but got {actual}")
        grads = recording.compute_vjp([ctensor.ones((), dtype=output.dtype, device=output.device)])
        return _unflatten_like_arguments(recording, grads, argnums), (output, recording.aux) if has_aux else output

    return compute_grad_and_value


def grad(func: Callable[..., Any], argnums: ArgumentIndices = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Return a function that computes the gradient of the scalar `func` with respect to the arguments at `argnums`.

    Each is a tensor, or nested tuples, lists and dicts of tensors. With `has_aux`, `func` returns `(output, aux)`, and
    the new function `(gradient, aux)`.

    Example:
        >>> ctensor.vmap(ctensor.func.grad(lambda x: x**3))(ctensor.tensor([1.0, 2.0]))
        tensor([ 3., 12.])
    """
    compute_grad_and_value = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def compute_grad(*args: Any, **kwargs: Any) -> Any:
        grads, value = compute_grad_and_value(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return compute_grad


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `func(*primals)`, and a function that maps the output's cotangents to a gradient for each primal.

    With `has_aux`, `func` returns `(output, aux)`, and `aux` is a third result.
    """
    recording = Recording(func, primals, has_aux, is_forward=False)
    _check_dtypes("the output of func", recording.outputs, allows_complex=True)

    def compute_vjp(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> tuple[Any, ...]:
        vectors = _flatten_vectors("cotangents", cotangents, recording.outputs, recording.output_spec)
        with ctensor.set_grad_enabled(ctensor.is_grad_enabled() if create_graph is None else create_graph):
            return recording.input_spec.unflatten(recording.compute_vjp(vectors))

    return (recording.output, compute_vjp, recording.aux)[: 3 if has_aux else 2]


def jvp(
    func: Callable[..., Any], primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """Return `func(*primals)`, and the product of its Jacobian and `tangents`, which takes two backward passes.

    `strict` raises for an output that has no gradient. With `has_aux`, `func` returns `(output, aux)`, and `aux` is a
    third result.
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"primals must be a tuple, but got {type(primals).__name__}")
    vectors = _flatten_vectors("tangents", tangents, *tree_flatten(primals))
    recording = Recording(func, primals, has_aux, is_forward=True)
    if strict and (indices := recording.list_constant_outputs()):
        raise RuntimeError(f"each output must depend on primals with strict=True, but output {indices[0]} does not")
    products = recording.output_spec.unflatten(recording.compute_jvp(vectors))
    return (recording.output, products, recording.aux)[: 3 if has_aux else 2]


def _multiply_basis(multiply: Callable[..., Any], tensors: list[Tensor], index: int, dim: int) -> list[Tensor]:
    """Call `multiply` with each basis vector of `tensors[index]`, and stack each of its results along `dim`."""
    like = tensors[index]
    basis = ctensor.eye(like.numel(), dtype=like.dtype, device=like.device).view(like.numel(), *like.shape)
    return vmap(lambda vector: multiply([vector if i == index else None for i in range(len(tensors))]), 0, dim)(basis)


def _create_jacobian_function(
    func: Callable[..., Any], argnums: ArgumentIndices, has_aux: bool, is_forward: bool
) -> Callable[..., Any]:
    @functools.wraps(func, updated=())
    def compute_jacobian(*args: Any) -> Any:
        recording = _record_call(func, args, argnums, has_aux, is_forward)
        inputs, outputs = recording.inputs, recording.outputs
        _check_dtypes("each input and output", inputs + outputs, allows_complex=False)
        rows: Any
        if is_forward:
            columns = [_multiply_basis(recording.compute_jvp, inputs, index, -1) for index in range(len(inputs))]
            rows = zip(*columns, strict=True)
        else:
            rows = [_multiply_basis(recording.compute_vjp, outputs, index, 0) for index in range(len(outputs))]
        jacobian = recording.output_spec.unflatten(
            _unflatten_like_arguments(
                recording, [block.reshape(y.shape + x.shape) for block, x in zip(row, inputs, strict=True)], argnums
            )
            for row, y in zip(rows, outputs, strict=True)
        )
        return (jacobian, recording.aux) if has_aux else jacobian

    return compute_jacobian


def jacrev(
    func: Callable[..., Any], argnums: ArgumentIndices = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """Return a function that computes the Jacobian of `func`, with a backward pass for each element of the output.

    Each pair of an output and an input has a block of shape `output.shape + input.shape`. `grad` describes `argnums`
    and `has_aux`. `chunk_size` has no effect, because the rows are computed one at a time.
    """
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"chunk_size must be None or positive, but got {chunk_size}")
    return _create_jacobian_function(func, argnums, has_aux, is_forward=False)


def jacfwd(
    func: Callable[..., Any], argnums: ArgumentIndices = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Callable[..., Any]:
    """Return what `jacrev` does, but with a pass for each element of the inputs. All share `func`'s random numbers."""
    if randomness not in ("error", "same"):
        raise NotImplementedError(f"randomness must be 'error' or 'same', but got {randomness!r}")
    return _create_jacobian_function(func, argnums, has_aux, is_forward=True)


def hessian(func: Callable[..., Any], argnums: ArgumentIndices = 0) -> Callable[..., Any]:
    """Return a function that computes the Hessian of `func` with respect to the arguments at `argnums`."""
    return jacfwd(jacrev(func, argnums), argnums)
