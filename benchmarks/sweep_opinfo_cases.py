"""Sample benchmark cases for the operators that sweep_cases.py lacks, by enlarging their calls in tests/opinfo."""

import functools
import math
import random
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import sweep_cases
from cases import Case

import ctensor

sys.path.append(str(Path(__file__).parent.parent))

from tests.opinfo import CALLS_BY_NAME
from tests.opinfo.calls import (
    Call,
    Sample,
    build_arguments,
    call_function,
    get_default_variant,
    is_in_place,
    list_tensors,
    run_call,
)

# These read or change only metadata.
METADATA_OPERATORS = re.compile(
    r"is_\w+|ndim|dim|ndimension|numel|itemsize|element_size|nbytes|stride|storage_offset|size|data|broadcast_shapes"
    r"|(resize|resize_as|as_strided|transpose|swapdims|swapaxes|t|squeeze|unsqueeze|detach)_"
)
# Only dimension 0 of these is enlarged, since the others include a window, a gate count or a coordinate count.
BATCHED_OPERATORS = re.compile(r"conv|fold|lstm|gru|rnn|histogramdd")
NUMEL_RANGES = sweep_cases.SIZES | {"memory": (1_000_000, 3_000_000)}  # of the operands and the results
CUBIC_NUMEL_DIVISOR = 30  # for the operators of ctensor.linalg
PROBE_FACTORS = (2, 4)


def get_definition(name: str) -> Any:
    """Return the object that the operator `name` shares with its aliases and variants."""
    owner = ctensor if get_default_variant(Call(name, (), {})) is call_function else ctensor.Tensor
    operator = functools.reduce(getattr, name.split("."), owner)
    return getattr(operator, "definition", operator)


def list_operator_names() -> list[str]:
    """Return one name for each operator that has a sample call, computes something and has no case elsewhere."""
    names = {id(get_definition(call.name)): "" for call in sweep_cases.OPERATOR_CALLS}
    for name in CALLS_BY_NAME:
        if not METADATA_OPERATORS.fullmatch(name):
            names.setdefault(id(get_definition(name)), name)
    return [name for name in names.values() if name]


def map_operands(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_operands(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_operands(function, item) for item in value)
    return function(value) if isinstance(value, Sample | np.ndarray) else value


def list_shapes(call: Call) -> list[tuple[int, ...]]:
    shapes: list[tuple[int, ...]] = []
    map_operands(lambda operand: shapes.append(operand.shape), (call.args, call.kwargs))
    return shapes


def enlarge_call(call: Call, dims: str, factor: int) -> Call:
    """Multiply sizes other than 1 by `factor`. A fixed array is tiled.

    `dims` is "all"; "first" for dimension 0 of the first operand; or "equal" for every size that equals that one.
    """
    first_shape = next(iter(list_shapes(call)), ())
    remaining_operands = iter([True])

    def enlarge_operand(operand: Sample | np.ndarray) -> Sample | np.ndarray:
        is_first = next(remaining_operands, False)
        factors = [
            factor if {"all": size > 1, "equal": (size,) == first_shape[:1], "first": is_first and not dim}[dims] else 1
            for dim, size in enumerate(operand.shape)
        ]
        if isinstance(operand, np.ndarray):
            return np.tile(operand, factors)
        shape = map(math.prod, zip(operand.shape, factors, strict=True))
        return Sample(*shape, transform=operand.transform, differentiable=operand.differentiable)

    args, kwargs = map_operands(enlarge_operand, (call.args, call.kwargs))
    return call.replace(args=args, kwargs=kwargs, transform=lambda result: result)


def count_elements(call: Call, dtype: str) -> int | None:
    """Return the element count of the operands and the results, or None if ctensor rejects the call."""
    try:
        with warnings.catch_warnings(action="ignore"):
            results = list_tensors(run_call(call, ctensor, dtype))
    except (RuntimeError, TypeError, ValueError, IndexError):
        return None
    return sum(map(math.prod, [*list_shapes(call), *(result.shape for result in results)]))


def choose_enlargement(rng: random.Random, call: Call, dtype: str, numel: float) -> tuple[str, int]:
    """Return arguments of `enlarge_call` that keep `call` valid and give it about `numel` elements, if any do."""
    choices = ["equal", "first"] if rng.random() < 0.2 else ["all", "equal", "first"]
    for dims in ["first"] if BATCHED_OPERATORS.search(call.name) else choices:
        low, high = (count_elements(enlarge_call(call, dims, factor), dtype) for factor in PROBE_FACTORS)
        if low and high and high > low:
            exponent = math.ceil(math.log2(high / low) - 0.01)
            return dims, max(round(PROBE_FACTORS[1] * (numel / high) ** (1 / exponent)), 1)
    return "all", 1


def build_operands(library: Any, name: str, index: int, dims: str, factor: int, dtype: str, leaves: list | None) -> Any:
    """Return the arguments and keywords of a case. This runs in the process of `library`."""
    return build_arguments(enlarge_call(CALLS_BY_NAME[name][index], dims, factor), library, dtype, leaves=leaves)


def format_statement(call: Call) -> str:
    arguments = [*(f"x{index}" for index in range(len(call.args))), *(f"{key}=_{key}" for key in call.kwargs)]
    if get_default_variant(call) is call_function:
        return f"function({', '.join(arguments)})"
    return f"x0.{call.name}" + f"({', '.join(arguments[1:])})" * callable(getattr(ctensor.Tensor, call.name))


def sample_case(rng: random.Random, name: str, sizes: list[str]) -> Case:
    calls = CALLS_BY_NAME[name]
    indices = [index for index, call in enumerate(calls) if all(math.prod(shape) for shape in list_shapes(call))]
    index, size = rng.choice(indices or [0]), rng.choice(sizes)
    call = calls[index]
    weights = {dtype: weight for dtype, weight in sweep_cases.DTYPES.items() if sweep_cases.KINDS[dtype] in call.kinds}
    dtypes = [*sorted(weights, key=lambda dtype: rng.expovariate(weights[dtype])), "complex64"]
    dtype = next(dtype for dtype in dtypes if count_elements(enlarge_call(call, "all", 1), dtype) is not None)
    numel = math.exp(rng.uniform(*map(math.log, NUMEL_RANGES[size])))
    if getattr(get_definition(name), "__module__", "").startswith("ctensor.linalg"):
        numel /= CUBIC_NUMEL_DIVISOR
    dims, factor = choose_enlargement(rng, call, dtype, numel)
    is_differentiable = call.derivatives and call.pytorch_differentiates and not is_in_place(call)
    is_backward = is_differentiable and dtype in ("float32", "float64") and rng.random() < 0.3
    statement = format_statement(call)
    setup = (
        "from sweep_opinfo_cases import build_operands, list_tensors\n"
        f"leaves = {[] if is_backward else None}\n"
        f"args, kwargs = build_operands(T, {name!r}, {index}, {dims!r}, {factor}, {dtype!r}, leaves)\n"
        "globals().update({f'x{index}': value for index, value in enumerate(args)})\n"
        "globals().update({f'_{key}': value for key, value in kwargs.items()})\n"
    ) + f"function = T.{name}\n" * statement.startswith("function")
    if is_backward:
        setup += f"outputs = [y for y in list_tensors({statement}) if y.requires_grad][:1]\n"
        setup += "grads = [T.rand_like(y) for y in outputs]"
        statement = f"T.autograd.grad(outputs, leaves, grads, True, allow_unused=True) if outputs else {statement}"
    description = re.sub(
        r"array\(.*?\)|Sample|nn\.functional\.", "", repr(enlarge_call(call, dims, factor)), flags=re.S
    )
    return Case(f"{description[:70]} {dtype}, {'backward' if is_backward else 'function'}", setup, statement, "")
