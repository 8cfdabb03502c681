"""Reductions. The expressions are C++, as in pointwise.py."""

from typing import Literal, NamedTuple


class ReductionSpec(NamedTuple):
    """One reduction, computed by one of three algorithms.

    "reduce" applies `transform` to each element a, and combines the results with the associative `expression`.
    "arg_reduce" returns the first extreme element and its index; `expression` is true if a replaces b.
    "variance" sums the squared deviations from the mean, in float64. `finalize` computes the result from the
    accumulator a and a divisor b.
    """

    name: str
    algorithm: Literal["reduce", "arg_reduce", "variance"]
    dtypes: tuple[str, ...]
    expression: str = ""
    finalize: str = ""
    value_reduction: str = ""  # for "arg_reduce": the reduction that returns the same value
    transform: str = "a"
    is_sum: bool = False  # `expression` is an addition, so kernels may start from zero and sum pairwise


FLOAT_DTYPES = ("float32", "float64")
FLOAT_AND_COMPLEX_DTYPES = (*FLOAT_DTYPES, "complex64", "complex128")
ORDERED_DTYPES = ("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", *FLOAT_DTYPES)

REDUCTIONS = (
    ReductionSpec("sum", "reduce", ("int64", *FLOAT_AND_COMPLEX_DTYPES), "a + b", "a + T(0)", is_sum=True),  # no -0.0
    ReductionSpec("mean", "reduce", FLOAT_AND_COMPLEX_DTYPES, "a + b", "a / b", is_sum=True),
    ReductionSpec("nansum", "reduce", FLOAT_DTYPES, "a + b", "a + T(0)", transform="a == a ? a : T(0)", is_sum=True),
    ReductionSpec("count_non_nan", "reduce", FLOAT_DTYPES, "a + b", transform="a == a ? T(1) : T(0)", is_sum=True),
    ReductionSpec("norm", "reduce", FLOAT_DTYPES, "a + b", "sqrt(a)", transform="a * a", is_sum=True),
    ReductionSpec("prod", "reduce", ("int64", *FLOAT_AND_COMPLEX_DTYPES), "a * b"),
    ReductionSpec("amax", "reduce", ORDERED_DTYPES, "max_propagate_nan(a, b)"),
    ReductionSpec("amin", "reduce", ORDERED_DTYPES, "min_propagate_nan(a, b)"),
    ReductionSpec("argmax", "arg_reduce", ORDERED_DTYPES, "!(a <= b) & (b == b)", value_reduction="amax"),
    ReductionSpec("argmin", "arg_reduce", ORDERED_DTYPES, "!(a >= b) & (b == b)", value_reduction="amin"),
    ReductionSpec("var", "variance", FLOAT_DTYPES, finalize="a / b"),
    ReductionSpec("std", "variance", FLOAT_DTYPES, finalize="sqrt(a / b)"),
)
REDUCTION_IDS = {spec.name: id for id, spec in enumerate(REDUCTIONS)}
SCAN_REDUCTIONS = ("sum", "prod", "amax", "amin")  # the reductions that scan and scatter kernels also support
