"""`einsum` and its special cases. A plan of pairwise contractions is cached for each equation and set of shapes."""

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ctensor._core import Tensor
from ctensor._dtype import promote_types
from ctensor._ops.pointwise.composite import freeze_operand, upcast_reduced_float
from ctensor._runtime.autocast import is_autocast_enabled
from ctensor._runtime.registry import op
from ctensor._shape import normalize_dim, parse_int_list

_Label: TypeAlias = str | int  # a letter, or the negative index of a dimension within the ellipsis
_Shapes: TypeAlias = tuple[tuple[int, ...], ...]
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class _Term:
    """A node of the plan: the labels of its dimensions, and the calls that compute it from its source."""

    def __init__(self, labels: Iterable[_Label], source: "int | _Contraction") -> None:
        self.labels, self.source = list(labels), source
        self.calls: list[tuple[Callable[..., Tensor], tuple[Any, ...]]] = []

    def take_diagonals(self) -> None:
        for label in dict.fromkeys(self.labels):
            while len(dims := [d for d, other in enumerate(self.labels) if other == label][:2]) == 2:
                self.calls.append((Tensor.diagonal, (0, *dims)))
                self.labels = [*(other for d, other in enumerate(self.labels) if d not in dims), label]

    def remove_dims(self, labels: set[_Label], method: Callable[..., Tensor]) -> None:
        if dims := tuple(d for d, label in enumerate(self.labels) if label in labels):
            self.calls.append((method, (dims,)))
            self.labels = [label for label in self.labels if label not in labels]

    def group_dims(self, groups: Sequence[Sequence[_Label]], sizes: dict[_Label, int]) -> None:
        """Permute and reshape so that each group of labels becomes one dimension."""
        order = [self.labels.index(label) for group in groups for label in group]
        if order != sorted(order):
            self.calls.append((Tensor.permute, (order,)))
        if any(len(group) != 1 for group in groups):
            self.calls.append((Tensor.reshape, ([math.prod(sizes[label] for label in group) for group in groups],)))

    def count_roundings(self) -> int:
        """Return the number of sums and products that lead to this term."""
        count = sum(method is Tensor.sum for method, _ in self.calls)
        if isinstance(source := self.source, int):
            return count
        return count + 1 + source.left.count_roundings() + source.right.count_roundings()

    def evaluate(self, operands: Sequence[Tensor]) -> Tensor:
        if isinstance(source := self.source, int):
            value = operands[source]
        else:
            a, b = source.left.evaluate(operands), source.right.evaluate(operands)
            if a.dtype is not b.dtype:
                a, b = a.to(dtype := promote_types(a.dtype, b.dtype)), b.to(dtype)
            value = source.contract(a, b)
        for method, arguments in self.calls:
            value = method(value, *arguments)
        return value


class _Contraction(NamedTuple):
    contract: Callable[[Tensor, Tensor], Tensor]
    left: _Term
    right: _Term


@op("vecdot", function=False, method=False, autocast={"cpu": "lower_precision"})
def _contract_last_dim(a: Tensor, b: Tensor) -> Tensor:
    """Contract the last dimension. `matmul` is faster only for long contiguous vectors."""
    if a.itemsize <= 2 or (a.size(-1) >= 256 and a.is_cpu and a.stride(-1) == b.stride(-1) == 1):
        return (a.unsqueeze(-2) @ b.unsqueeze(-1)).squeeze(-2, -1)
    return (a * b).sum(-1, dtype=a.dtype)


def _multiply_small_matrices(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b` for a large batch of tiny matrices, where the per-matrix overhead of `matmul` would dominate."""
    if a.itemsize <= 2:  # the products must not be rounded before the sum
        return a @ b
    return (a.unsqueeze(-2) * b.mT.unsqueeze(-3)).sum(-1, dtype=a.dtype)


def _contract_terms(
    a: _Term, b: _Term, remaining_labels: set[_Label], sizes: dict[_Label, int], output: Sequence[_Label]
) -> _Term:
    def sort_as_output(labels: list[_Label]) -> list[_Label]:
        """Order `labels` as `output` does, so that the result is contiguous wherever PyTorch's is."""
        return sorted(labels, key=output.index) if remaining_labels == set(output) else labels

    shared = [label for label in a.labels if label in b.labels]
    batch, summed = (
        [label for label in shared if label in remaining_labels],
        [label for label in shared if label not in remaining_labels],
    )
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    batch, rows, columns = map(sort_as_output, (batch, rows, columns))
    if not summed:
        labels = sort_as_output(a.labels + columns)
        for term in (a, b):
            term.group_dims([[label] * (label in term.labels) for label in labels], sizes)
        return _Term(labels, _Contraction(Tensor.mul, a, b))
    if batch and not rows and not columns:
        for term in (a, b):
            term.group_dims([*zip(batch), summed], sizes)
        return _Term(batch, _Contraction(_contract_last_dim, a, b))
    a.group_dims([*zip(batch), rows, summed], sizes)
    b.group_dims([*zip(batch), summed, columns], sizes)
    product_count, batch_size = (math.prod(map(sizes.__getitem__, dims)) for dims in (rows + summed + columns, batch))
    multiply = _multiply_small_matrices if product_count <= 32 and batch_size >= 64 else Tensor.matmul
    result = _Term(batch + rows + columns, _Contraction(multiply, a, b))
    if len(rows) != 1 or len(columns) != 1:
        result.calls.append((Tensor.reshape, ([sizes[label] for label in result.labels],)))
    return result


def _infer_label_sizes(inputs: Sequence[Sequence[_Label]], shapes: _Shapes) -> dict[_Label, int]:
    sizes: dict[_Label, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            known_size = sizes.get(label, 1)
            if size != shape[labels.index(label)] or (size != known_size and 1 not in (size, known_size)):
                description = f"subscript {label}" if isinstance(label, str) else "a pair of dimensions"
                raise RuntimeError(
                    f"the sizes for {description} must broadcast, but got shapes {[list(s) for s in shapes]}"
                )
            sizes[label] = known_size if size == 1 else size
    return sizes


def _build_plan(inputs: Sequence[Sequence[_Label]], output: Sequence[_Label], shapes: _Shapes) -> _Term:
    sizes = _infer_label_sizes(inputs, shapes)
    terms = [_Term(labels, i) for i, labels in enumerate(inputs)]

    def get_remaining_labels(*consumed: _Term) -> set[_Label]:
        return set(output).union(*(term.labels for term in terms if term not in consumed))

    def estimate_cost(pair: tuple[_Term, _Term]) -> tuple[bool, int, int]:
        """Return a sort key: outer products last, then by result size, then by operation count."""
        a, b = (set(term.labels) for term in pair)
        return (
            not a & b,
            math.prod(sizes[k] for k in (a | b) & get_remaining_labels(*pair)),
            math.prod(sizes[k] for k in a | b),
        )

    for term, shape in zip(terms, shapes, strict=True):
        singleton_labels = {
            label for label, size in zip(term.labels, shape, strict=True) if size == 1 and len(terms) > 1
        }
        term.take_diagonals()
        term.remove_dims(
            {label for label in singleton_labels if sizes[label] != 1 or label not in output}, Tensor.squeeze
        )
    for term in terms:
        term.remove_dims(set(term.labels) - get_remaining_labels(term), Tensor.sum)
    while len(terms) > 1:
        pair = min(itertools.combinations(terms, 2), key=estimate_cost)
        contracted = _contract_terms(*pair, get_remaining_labels(*pair), sizes, output)
        terms = [contracted if term is pair[0] else term for term in terms if term is not pair[1]]
    (result,) = terms
    result.group_dims([*zip(output)], sizes)
    if len(inputs) == 1 and not result.calls:  # a view, never the operand itself
        result.calls.append((Tensor.view, (shapes[0],)))
    return result


def _evaluate_plan(plan: _Term, operands: Sequence[Tensor]) -> Tensor:
    """Evaluate `plan`, in float32 if an intermediate result would be rounded to float16 or bfloat16."""
    for operand in operands:
        if operand.itemsize == 2 and operand.is_floating_point() and plan.count_roundings() > 1:
            if operands[0].is_cpu and is_autocast_enabled("cpu"):  # each contraction converts its own operands
                break
            dtype = functools.reduce(promote_types, [tensor.dtype for tensor in operands])
            return plan.evaluate([upcast_reduced_float(tensor) for tensor in operands]).to(dtype)
    return plan.evaluate(operands)


def _parse_subscripts(subscripts: str) -> tuple[str, str, str]:
    """Return the letters before the ellipsis, the ellipsis or an empty string, and the letters after it."""
    if not (match := re.fullmatch(r"([a-zA-Z]*)((?:\.\.\.)?)([a-zA-Z]*)", subscripts)):
        raise RuntimeError(f"subscripts must be letters, with at most one ellipsis, but got {subscripts!r}")
    return match[1], match[2], match[3]


@functools.lru_cache(1024)
def _build_einsum_plan(equation: str, shapes: _Shapes) -> _Term:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(subscript_groups := left.split(",")) != len(shapes):
        raise RuntimeError(
            f"equation {equation!r} must be given {len(subscript_groups)} operands, but got {len(shapes)}"
        )
    inputs: list[list[_Label]] = []
    max_ellipsis_ndim = 0
    for subscripts, shape in zip(subscript_groups, shapes, strict=True):
        prefix, ellipsis, suffix = _parse_subscripts(subscripts)
        if (ellipsis_ndim := len(shape) - len(prefix + suffix)) < 0 or (ellipsis_ndim and not ellipsis):
            raise RuntimeError(f"subscripts {subscripts!r} must match the operand's ndim, but got shape {list(shape)}")
        inputs.append([*prefix, *range(-ellipsis_ndim, 0), *suffix])
        max_ellipsis_ndim = max(max_ellipsis_ndim, ellipsis_ndim)
    prefix, ellipsis, suffix = _parse_subscripts(
        right if arrow else "..." + "".join(k for k in _LETTERS if left.count(k) == 1)
    )
    if len(set(prefix + suffix) & set(left)) != len(prefix + suffix):
        raise RuntimeError(f"output subscripts must be distinct and occur in an operand, but got {right!r}")
    return _build_plan(inputs, [*prefix, *range(-max_ellipsis_ndim if ellipsis else 0, 0), *suffix], shapes)


def _format_sublist(sublist: Sequence[Any]) -> str:
    if not all(item is ... or 0 <= item < len(_LETTERS) for item in sublist):
        raise ValueError(f"a subscript must be an ellipsis or an integer in [0, {len(_LETTERS)}), but got {sublist}")
    return "".join("..." if item is ... else _LETTERS[item] for item in sublist)


@op(method=False, autocast={"cpu": "composite", "cuda": "lower_precision"})
def einsum(*args: Any) -> Tensor:
    """Sum products of the operands as specified in Einstein notation.

    Call it as `einsum("ij,jk->ik", a, b)`, or with lists of subscripts as `einsum(a, [0, 1], b, [1, 2])`.

    Example:
        >>> x = ctensor.tensor([[1, 2], [3, 4]])
        >>> ctensor.einsum("ij,ij->i", x, x)
        tensor([ 5, 25])
    """
    if len(args) < 2:
        raise ValueError("args must be an equation and operands, or operands each followed by its subscripts")
    if isinstance(equation := args[0], str):
        operands = args[1] if len(args) == 2 and isinstance(args[1], (list, tuple)) else args[1:]
    else:
        equation = ",".join(map(_format_sublist, args[1::2])) + (
            f"->{_format_sublist(args[-1])}" if len(args) % 2 else ""
        )
        operands = args[:-1:2]
    shapes, requires_grad = [], False
    for operand in operands:
        if not isinstance(operand, Tensor):
            raise TypeError(f"operands must be tensors, but got {type(operand).__name__}")
        shapes.append(operand.shape)
        requires_grad |= operand.requires_grad
    if requires_grad:  # as in PyTorch, views are saved, which do not follow a later assignment to `.data`
        operands = [operand[...] for operand in operands]
    return _evaluate_plan(_build_einsum_plan(equation, tuple(shapes)), operands)


@functools.lru_cache(1024)
def _build_tensordot_plan(left_dims: tuple[int, ...], right_dims: tuple[int, ...], shapes: _Shapes) -> _Term:
    left, right = list(range(len(shapes[0]))), list(range(-len(shapes[1]), 0))
    left_dims, right_dims = (
        tuple(normalize_dim(d, len(side)) for d in dims) for dims, side in ((left_dims, left), (right_dims, right))
    )  # fmt: skip
    if (
        not len(left_dims)
        == len(right_dims)
        == len(set(left_dims))
        == len(set(right_dims))
        <= min(len(left), len(right))
    ):
        raise RuntimeError(
            f"dims must be two equal-length lists of distinct dimensions, but got {left_dims} and {right_dims}"
        )
    for left_dim, right_dim in zip(left_dims, right_dims, strict=True):
        right[right_dim] = left_dim
    return _build_plan([left, right], [label for label in left + right if label not in left_dims], shapes)


def check_same_dtype(a: Tensor, b: Tensor) -> None:
    if a.dtype is not b.dtype:
        raise RuntimeError(f"operands must have the same dtype, but got {a.dtype} and {b.dtype}")


@op(method=False, out=True, autocast={"cpu": "lower_precision", "cuda": "promote"})
def tensordot(input: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Contract the last `dims` dimensions of `input` with the first `dims` of `b`.

    `dims` may instead be a pair of lists, which name the contracted dimensions of `input` and of `b`.
    """
    check_same_dtype(input, b)
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(dims, (list, tuple)):
        if not 0 <= operator.index(dims) <= min(input.ndim, b.ndim):
            raise RuntimeError(f"dims must be in [0, {min(input.ndim, b.ndim)}], but got {dims}")
        dims = tuple(range(-dims, 0)), tuple(range(dims))
    left_dims, right_dims = map(parse_int_list, dims)
    plan = _build_tensordot_plan(left_dims, right_dims, (input.shape, b.shape))
    return _evaluate_plan(plan, (input, b)).to(input.dtype).contiguous()


@op(out=True, autocast={"cpu": "composite", "cuda": "promote"})
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Contract the last dimensions of `input` and `other`, without conjugation. A 0-d operand scales the other."""
    if input.ndim == 0 or other.ndim == 0:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"other.shape must end with {input.shape[-1]}, as input does, but got {list(other.shape)}")
    input, other = freeze_operand(input), freeze_operand(other)
    return input @ other if other.ndim == 1 else tensordot(input, other, (-1, -1))
