"""Translate the pointwise and reduction specs of _spec into the definitions that kernel templates use."""

import re

from ctensor._codegen.program import get_value_type
from ctensor._dtype import check_arithmetic_dtype
from ctensor._spec.dtypes import BY_NAME, DTYPES, FLOAT8_OPERATORS
from ctensor._spec.pointwise import POINTWISE
from ctensor._spec.reductions import REDUCTIONS

# A polynomial in the operands, whose low bits are the same in unsigned arithmetic. NVRTC has no -fwrapv.
_POLYNOMIAL_PATTERN = re.compile(r"(?:[abcd]\b|multiply_add|[-+*(), ])+")
_IDENTITIES = {"prod": "1", "amax": "get_lowest<T>()", "amin": "get_highest<T>()"}


def avoid_signed_overflow(expression: str) -> str:
    is_polynomial = _POLYNOMIAL_PATTERN.fullmatch(expression)
    return re.sub(r"\b[abcd]\b", r"to_wrapping(\g<0>)", expression) if is_polynomial else expression


def generate_operand_definitions(result_types: list[str], operand_types: dict[int, str]) -> list[str]:
    """Return the aliases and lists that operands.cuh needs. `operand_types` has each input's type by operand index."""
    return [
        *(f"using Result{k} = {result_type};" for k, result_type in enumerate(result_types)),
        *(f"using Operand{k} = {operand_type};" for k, operand_type in operand_types.items()),
        "#undef CT_OUTPUTS",
        "#undef CT_INPUTS",
        f"#define CT_OUTPUTS(X) {' '.join(f'X({k})' for k in range(len(result_types)))}",
        f"#define CT_INPUTS(X) {' '.join(f'X({k})' for k in operand_types)}",
    ]


def generate_pointwise_definitions(values: dict[str, int]) -> list[str]:
    """A SPEC_ID of -1 generates a copy, whose input keeps its storage type until the cast to the output type."""
    spec = POINTWISE[values["SPEC_ID"]] if values["SPEC_ID"] >= 0 else None
    dtype = DTYPES[values["COMPUTE_DTYPE_ID"]]
    if spec is None:
        operand_types, result_type, expression = ["Element1"], "Element1", "a"
    else:
        if spec.name not in FLOAT8_OPERATORS:
            check_arithmetic_dtype(values["COMPUTE_DTYPE_ID"])
        operand_types = ["bool" if name == "condition" else "T" for name in spec.operands.split()]
        result_dtype = {"same": dtype, "bool": BY_NAME["bool"], "real": dtype.real}[spec.result]
        result_type, expression = get_value_type(result_dtype.compute_dtype), str(spec.get_expression(dtype))
    parameters = "".join(f", {operand_type} {name}" for operand_type, name in zip(operand_types, "abcd", strict=False))
    if dtype.is_float8:  # round a 0-d operand of another dtype to float8, before `evaluate` converts it to T
        operand_types = [f"Float8Operand<{get_value_type(dtype)}>" if name == "T" else name for name in operand_types]
    return [
        f"using T = {get_value_type(dtype.compute_dtype)};",
        "template <class Float8> struct Float8Operand;",
        *generate_operand_definitions([result_type], dict(enumerate(operand_types, 1))),
        f"CT_INLINE void evaluate(int, Result0& out{parameters}) {{ out = {avoid_signed_overflow(expression)}; }}",
    ]


def generate_reduction_definitions(values: dict[str, int]) -> list[str]:
    spec = REDUCTIONS[values["SPEC_ID"]]
    combination = avoid_signed_overflow(spec.expression or "a")
    combination_type = "bool" if spec.algorithm == "arg_reduce" else "V"
    return [
        "enum { REDUCE, ARG_REDUCE, VARIANCE };",
        f"constexpr int ALGORITHM = {spec.algorithm.upper()};",
        f"constexpr bool IS_SUM = {str(spec.name == 'sum').lower()};",
        f"using Accumulator = {'double' if spec.algorithm == 'variance' else 'T'};",
        f"CT_INLINE T transform(T a) {{ return {spec.transform}; }}",
        f"template <class V> CT_INLINE {combination_type} combine(V a, V b) {{ return {combination}; }}",
        f"CT_INLINE T get_identity() {{ return {'T(-0.0)' if spec.is_sum else _IDENTITIES.get(spec.name, '0')}; }}",
        f"CT_INLINE Accumulator finalize(Accumulator a, Accumulator b) {{ return {spec.finalize or 'a'}; }}",
    ]


def generate_reduce_operator_definitions(values: dict[str, int]) -> list[str]:
    """Return the definitions with which reduce.cu reduces the elements of one input."""
    return [
        *generate_reduction_definitions(values),
        *generate_operand_definitions(["Element1"], {1: "Element1"}),
        "constexpr bool HAS_STATIC_MASKS = true;",
        "constexpr uint64_t VECTOR_MASK = WIDTH > 1 ? 1 << 1 : 0;",
        "CT_INLINE void evaluate(int, Result0& out, Operand1 a) { out = a; }",
    ]


def generate_scan_definitions(values: dict[str, int]) -> list[str]:
    """A SPEC_ID of -1 generates the cumulative logsumexp, whose combination is too long to inline."""
    if values["SPEC_ID"] >= 0:
        return generate_reduction_definitions(values)
    return [
        "__noinline__ T combine(T a, T b) { return log_add_exp(a, b); }",
        "CT_INLINE T get_identity() { return get_lowest<T>(); }",
    ]
