"""Sample benchmark cases at random: an operator, a dtype, a size, a layout, an interface and a direction."""

import math
import random
import re
from typing import NamedTuple

import numpy as np
from cases import Case

from ctensor import array_api
from ctensor._spec.dtypes import DTYPES as DTYPE_SPECS
from ctensor._spec.pointwise import POINTWISE
from ctensor._spec.pointwise_spec import PointwiseSpec

SIZES = {"tiny": (4, 64), "cache": (4_000, 200_000), "memory": (2_000_000, 8_000_000)}
DTYPES = {"float32": 8, "float64": 3, "int64": 2, "uint8": 1, "bool": 1, "float16": 1, "bfloat16": 1}  # with weights
KINDS = {name: "f" if "float" in name else np.dtype(name).kind for name in DTYPES}
LAYOUTS = {"dense": 4, "transposed": 1, "sliced": 1, "broadcast": 1, "short rows": 1}
NUMPY_NAMES = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "mul": "multiply", "sub": "subtract", "div": "divide", "neg": "negative", "sgn": "sign",
}  # fmt: skip


class OperatorCall(NamedTuple):
    """A call over the matrices `a` and `b`; `d`, a dimension; `n`, an element count; and those of `_OPERAND_SETUPS`."""

    name: str
    arguments: str
    numpy: str = ""  # the equivalent NumPy statement, if there is one
    kinds: str = "buif"
    supports_numpy_dispatch: bool = False  # whether the NumPy statement accepts tensors
    statement: str = ""  # replaces the call of `name` with `arguments`


def _make_pointwise_call(name: str, arity: int, kinds: str) -> OperatorCall:
    operands, numpy_name = "a, b"[: 3 * arity - 2], NUMPY_NAMES.get(name, name)
    return OperatorCall(
        name, operands, f"np.{numpy_name}({operands})" * hasattr(np, numpy_name), kinds, hasattr(np, numpy_name)
    )


def _get_dtype_kinds(spec: PointwiseSpec) -> str:
    return "".join(dtype.kind for dtype in DTYPE_SPECS if spec.get_expression(dtype))


def _make_dim_call(name: str, numpy_name: str = "", kinds: str = "buif") -> OperatorCall:
    return OperatorCall(
        name, "a, d", f"np.{numpy_name or name}(a, axis=d)" * hasattr(np, numpy_name or name), kinds, True
    )


def _make_statement_call(name: str, statement: str, numpy: str | None = None, kinds: str = "buif") -> OperatorCall:
    """Return a call that has only one interface. By default, NumPy runs the same statement."""
    return OperatorCall(name, "", statement if numpy is None else numpy, kinds, statement=statement)


_STATEMENT_CALLS = [
    *(_make_statement_call(name, f"T.{name}(n, dtype=a.dtype)", kinds="if") for name in ("arange", "zeros", "ones")),
    _make_statement_call("full", "T.full(a.shape, 1, dtype=a.dtype)"),
    _make_statement_call("eye", "T.eye(*a.shape, dtype=a.dtype)"),
    *(_make_statement_call(name, f"T.{name}(0, 1, n, dtype=a.dtype)", kinds="f") for name in ("linspace", "logspace")),
    *(_make_statement_call(name, f"T.{name}(n, dtype=a.dtype)", "", "f") for name in ("rand", "randn")),
    _make_statement_call("hann_window", "T.hann_window(n, dtype=a.dtype)", "", "f"),
    _make_statement_call("tril_indices", "T.tril_indices(*a.shape)", "", "i"),
    _make_statement_call("cross", "v.cross(v, 2)", "np.cross(v, v)", "if"),
    _make_statement_call("tensordot", "T.tensordot(a, w, 1)", kinds="f"),
    _make_statement_call("randint", "T.randint(9, (n,))", "rng.integers(9, size=n)", "i"),
    _make_statement_call("randperm", "T.randperm(n)", "rng.permutation(n)", "i"),
    *(
        _make_statement_call("__getitem__", statement)
        for statement in ("a[1]", "a[:, 1]", "a[1:, :-1]", "a[r]", "a[:, c]", "a[r, r % 2]", "for row in a[:999]: pass")
    ),
    *(
        _make_statement_call("__setitem__", statement)
        for statement in ("a[1] = b[0]", "a[:, 1] = 1", "a[1:] = b[0]", "a[r] = b[0]", "a[m] = 1")
    ),
    _make_statement_call("add", "a + b[:, :1]", kinds="uif"),
    _make_statement_call("add_", "a.__iadd__(b)", kinds="uif"),
    _make_statement_call("contiguous", "a.T.contiguous()", "np.ascontiguousarray(a.T)"),
    _make_statement_call("flip", "v.flip(1)", "np.flip(v, 1).copy()"),
    _make_statement_call("topk", "v.reshape(2, -1).topk(min(n // 4, 50))", "", "uif"),
    _make_statement_call("index_copy", "a.index_copy(d, i, a)", ""),
    _make_statement_call("index_fill", "a.index_fill(d, i, 1)", ""),
    _make_statement_call("scatter", "a.scatter(d, j, a)", ""),
    _make_statement_call("scatter_reduce", "a.scatter_reduce(d, j, a, 'amax')", "", "uif"),
    _make_statement_call("take", "a.take(j)"),
    _make_statement_call("take_along_dim", "a.take_along_dim(j, d)", "np.take_along_axis(a, j, d)"),
    _make_statement_call("to_sparse", "(a * m).to_sparse()", ""),
    _make_statement_call("to_dense", "s.to_dense()", ""),
    _make_statement_call("coalesce", "(s + s).coalesce()", "", "uif"),
    _make_statement_call("sparse_mask", "a.sparse_mask(s)", ""),
    _make_statement_call("nn.functional.linear_cross_entropy", "F.linear_cross_entropy(a, w.T, r % 2)", "", "f"),
]
OPERATOR_CALLS = [
    *_STATEMENT_CALLS,
    *(
        _make_pointwise_call(
            spec.name, len(spec.operands.split()), "f" if spec.promotion == "float" else _get_dtype_kinds(spec)
        )
        for spec in POINTWISE
        if not spec.name.startswith("_")
    ),
    *(_make_pointwise_call(name, 2, "uif") for name in ("add", "sub", "div", "pow", "heaviside")),
    _make_pointwise_call("nextafter", 2, "f"),
    *(_make_pointwise_call(name, 1, "f") for name in ("round", "square", "nan_to_num", "logit")),
    OperatorCall("add", "a, 3", "a + 3", "uif"),
    OperatorCall("mul", "a, 0.5", "a * 0.5", "f"),
    OperatorCall("pow", "a, 2", "a ** 2", "uif"),
    OperatorCall("clamp", "a, 1, 2", "np.clip(a, 1, 2)", "uif", True),
    OperatorCall("where", "m, a, b", "np.where(m, a, b)", supports_numpy_dispatch=True),
    OperatorCall("masked_fill", "a, m, 1", "np.where(m, a.dtype.type(1), a)"),
    OperatorCall("lerp", "a, b, 0.25", "a + 0.25 * (b - a)", "f"),
    OperatorCall("addcmul", "a, b, b", "a + b * b", "uif"),
    OperatorCall("isclose", "a, b", "np.isclose(a, b)", "f"),
    *(
        OperatorCall(name, "a", f"np.{name}(a)", supports_numpy_dispatch=True)
        for name in ("sum", "max", "any", "count_nonzero", "nonzero")
    ),
    *(_make_dim_call(name) for name in ("sum", "prod", "amax", "amin", "all", "any", "cumsum", "cumprod")),
    OperatorCall("flip", "a, (d,)", "np.flip(a, d).copy()"),
    *(_make_dim_call(name, kinds="uif") for name in ("argmax", "argmin", "argsort", "median", "cummax")),
    *(_make_dim_call(name, kinds="f") for name in ("mean", "var", "std", "nansum", "nanmean")),
    *(_make_dim_call(name, kinds="f") for name in ("softmax", "log_softmax", "logsumexp")),
    OperatorCall("norm", "a, 2, d", "np.linalg.norm(a, axis=d)", "f"),
    OperatorCall("sort", "a, d", "np.take_along_axis(a, a.argsort(d), d)", "uif"),
    OperatorCall("topk", "a, 2, d", kinds="uif"),
    OperatorCall("unique", "a", "np.unique(a)", "uif"),
    OperatorCall("diff", "a, 1, d", "np.diff(a, axis=d)", "uif", True),
    OperatorCall("clone", "a", "a.copy('K')"),
    OperatorCall("double", "a", "a.astype('d')", "bui"),
    OperatorCall("zeros_like", "a", "np.zeros_like(a)", supports_numpy_dispatch=True),
    OperatorCall("cat", "[a, a], d", "np.concatenate([a, a], d)", supports_numpy_dispatch=True),
    OperatorCall("stack", "[a, a], d", "np.stack([a, a], d)", supports_numpy_dispatch=True),
    OperatorCall("roll", "a, 1, d", "np.roll(a, 1, d)", supports_numpy_dispatch=True),
    OperatorCall("tile", "a, (2, 1)", "np.tile(a, (2, 1))", supports_numpy_dispatch=True),
    OperatorCall("repeat_interleave", "a, 2, d", "np.repeat(a, 2, d)"),
    OperatorCall("tril", "a", "np.tril(a)", supports_numpy_dispatch=True),
    OperatorCall("index_select", "a, d, i", "np.take(a, i, d)"),
    OperatorCall("gather", "a, d, j", "np.take_along_axis(a, j, d)"),
    OperatorCall("scatter_add", "a, d, j, a", kinds="uif"),
    OperatorCall("index_add", "a, d, i, a", kinds="uif"),
    OperatorCall("masked_select", "a, m", "a[m]"),
    OperatorCall("matmul", "a, w", "a @ w", "f", True),
    OperatorCall("einsum", "'ij,ij->i', a, a", "np.einsum('ij,ij->i', a, a)", "f"),
]
NOT_DIFFERENTIABLE = {"nextafter", "heaviside", "unique"}  # with no derivative
FUNCTIONS_ONLY = {"where", "zeros_like", "cat", "stack", "einsum"}

_SETUP = """
def make_operand(rows, columns, layout="dense"):
    shape = {{"transposed": (columns, rows), "sliced": (rows, 2 * columns)}}.get(layout, (rows, columns))
    x = make_typed(rng.random(shape, "f") * {scale} + {shift}, "{dtype}")
    return x.T if layout == "transposed" else x[:, ::2] if layout == "sliced" else x
a, d, n = make_operand({rows}, {columns}, "{layout}"), {dim}, {rows} * {columns}
"""
_OPERAND_SETUPS = {
    "b": "b = make_operand({other_rows}, {columns})",
    "m": "m = make_tensor(rng.random(({rows}, {columns})) < 0.5)",
    "i": "i = make_integers(a.shape[d], a.shape[d])",
    "j": "j = make_integers(a.shape[d], {rows}, {columns})",
    "r": "r = make_integers({rows}, {rows})",
    "c": "c = make_integers({columns}, {columns})",
    "v": "v = make_operand(n // 4 * 2, 3).reshape(2, -1, 3)",
    "s": "s = (a * make_tensor(rng.random(a.shape) < 0.1)).to_sparse()",
    "F": "F = T.nn.functional",
    "w": "w = make_operand({columns}, min({columns}, 64))",
}


def _choose_weighted(rng: random.Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def _is_supported_by_numpy(name: str, dtype: str) -> bool:
    """Return whether NumPy has `dtype` and, if `name` is a ufunc, a loop for it."""
    if dtype == "bfloat16":
        return False
    if isinstance(ufunc := getattr(np, name, None), np.ufunc):
        try:
            ufunc.resolve_dtypes((np.dtype(dtype),) * ufunc.nin + (None,) * ufunc.nout)
        except TypeError:
            return False
    return True


def sample_case(rng: random.Random, call: OperatorCall, sizes: list[str]) -> Case:
    dtype = _choose_weighted(rng, {name: weight for name, weight in DTYPES.items() if KINDS[name] in call.kinds})
    size, layout = rng.choice(sizes), _choose_weighted(rng, LAYOUTS)
    numel = math.exp(rng.uniform(*map(math.log, SIZES[size])))
    columns = rng.randint(2, 5) if layout == "short rows" else max(round(numel ** rng.uniform(0.3, 0.7)), 2)
    rows, dim = max(round(numel / columns), 2), rng.randint(0, 1)
    scale, shift = (0.8, 0.1 + (call.name == "acosh")) if KINDS[dtype] == "f" else (2, 0) if dtype == "bool" else (6, 1)
    used_names = re.findall(r"\w+", call.statement or call.arguments)
    setup = "\n".join([_SETUP, *(text for name, text in _OPERAND_SETUPS.items() if name in used_names)])
    setup = setup.format(other_rows=1 if layout == "broadcast" else rows, **locals())

    numpy_name = NUMPY_NAMES.get(call.name, call.name)
    numpy = call.numpy * _is_supported_by_numpy(numpy_name, dtype)
    if call.statement:
        return Case(
            f"{call.statement} {dtype} {rows}x{columns} {layout} d={dim}, function", setup, call.statement, numpy
        )
    function = f"T.{call.name}({call.arguments})"
    calls = {"function": function} if call.name != "double" else {}
    if call.name not in FUNCTIONS_ONLY:
        calls["method"] = f"a.{call.name}({call.arguments[3:]})"
    if call.supports_numpy_dispatch and numpy:
        calls["np.*"] = numpy
        if call.arguments in ("a", "a, b") and hasattr(array_api, numpy_name):
            calls["array API"] = f"xp.{numpy_name}({call.arguments})"
    if call.arguments in ("a", "a, b") and isinstance(getattr(np, numpy_name, None), np.ufunc):
        calls["out="] = f"{function[:-1]}, out=c)"
    interface = rng.choice(list(calls))
    ctensor_statement = calls[interface]
    pytorch_statement = function if interface in ("np.*", "array API") else ctensor_statement
    if interface == "out=":
        setup += f"\nc = {numpy or 0} if T is np else {function}"
        numpy = numpy and f"{numpy[:-1]}, out=c)"
    elif (
        dtype in ("float32", "float64")
        and interface in ("function", "method")
        and call.name not in NOT_DIFFERENTIABLE
        and rng.random() < 0.3
    ):
        setup += "\na.requires_grad_(); get_first_output = lambda y: y[0] if isinstance(y, tuple) else y"
        setup += f"\ny = get_first_output({ctensor_statement}); g = T.ones_like(y)"
        interface, numpy = "backward", ""
        ctensor_statement = pytorch_statement = (
            f"T.autograd.grad(get_first_output({ctensor_statement}), a, g) if y.requires_grad else {ctensor_statement}"
        )
    title = f"{call.name}({call.arguments.replace(', d', f', {dim}')}) {dtype} {rows}x{columns} {layout}, {interface}"
    return Case(title, setup, pytorch_statement, numpy, ctensor_statement)
